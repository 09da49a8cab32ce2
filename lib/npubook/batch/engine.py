"""A papermill engine whose kernel is the current process.

A batch forks one process per notebook from a parent that has done the imports, so a notebook needs
no kernel start-up and no sockets, and still shares no state with the next.
"""

import json
import sys
import traceback
from pathlib import Path
from typing import Any

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from papermill.engines import Engine, papermill_engines
from traitlets.config import Config

from npubook.errors import NpubookError

ENGINE_NAME = "npubook"


class _NotebookShell(InteractiveShell):
    """An IPython shell that prints no traceback."""

    def _showtraceback(self, *details: Any) -> None:
        """Do nothing, since `_execute_cell` stores an error as a cell output."""


def get_shell() -> InteractiveShell:
    """Return this process's IPython shell, which is created on first use without history or colors."""
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
    return _NotebookShell.instance(config=config)


class InProcessEngine(Engine):  # type: ignore[misc]
    """The papermill engine that executes the cells in this process."""

    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, **options: Any) -> None:
        """Execute the code cells of papermill's notebook manager `nb_man` in order, up to the first error.

        The notebook is saved without validation before each cell that is not only a display, for the case that the
        process is killed. `kernel_name` and `options` are ignored.
        """
        nb_man.save = lambda **_: None  # papermill would validate and write the whole notebook twice per cell
        code_cells = [(index, cell) for index, cell in enumerate(nb_man.nb.cells) if cell.cell_type == "code"]
        for execution_count, (index, cell) in enumerate(code_cells, 1):
            nb_man.cell_start(cell, index)
            cell.execution_count = execution_count
            if not cell.source.startswith("show."):
                Path(nb_man.output_path).write_text(json.dumps(nb_man.nb))
            if error := _execute_cell(cell):
                nb_man.cell_exception(cell, cell_index=index)
            nb_man.cell_complete(cell, cell_index=index)
            if error:
                break


def _execute_cell(cell: Any) -> BaseException | None:
    """Execute `cell` and replace its outputs. Return the exception that it raised, or None."""
    with capture_output() as captured:
        get_shell().display_trap.hook = sys.displayhook  # the shell would otherwise print a cell's result as text
        result = get_shell().run_cell(cell.source)
    new_output: Any = nbformat.v4.new_output
    streams = {"stdout": captured.stdout, "stderr": captured.stderr}
    cell.outputs = [new_output("stream", name=name, text=text) for name, text in streams.items() if text]
    cell.outputs += [new_output("display_data", data=item.data, metadata=item.metadata) for item in captured.outputs]
    error: BaseException | None = result.error_before_exec or result.error_in_exec
    if error:
        lines = [str(error)] if isinstance(error, NpubookError) else traceback.format_exception(error)
        cell.outputs.append(new_output("error", ename=type(error).__name__, evalue=str(error), traceback=lines))
    return error


papermill_engines.register(ENGINE_NAME, InProcessEngine)
