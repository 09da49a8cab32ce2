"""IPython integration: the `%%verify` cell magic, and the display of records and links."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.notes.store import NoteStore
from npubook.runtime.device_names import DEVICE_CHOICES
from npubook.storage.output_directory import OutputDirectory
from npubook.workspace.versions import Version, Workspace

_USAGE = (
    f"%%verify [--version NAME]... [--device {'|'.join(DEVICE_CHOICES)}] [--remove TEST]... [--regenerate] [--api API]"
)


class MagicTarget(Protocol):
    """The members of an `Investigation` that `%%verify` uses."""

    record: Record
    notes: NoteStore
    version: Version
    workspace: Workspace

    def export(self, versions: list[str], device: str | None, regenerate: bool) -> list[Record]:
        """Run the API's notebooks in `versions` on `device`, and return the records."""


_investigations: dict[str, MagicTarget] = {}
"""The latest investigation of each API in this kernel."""


class _MagicArgumentParser(argparse.ArgumentParser):
    """An argument parser that raises `NpubookError` instead of exiting the kernel."""

    def error(self, message: str) -> NoReturn:
        """Raise `NpubookError` with `message` and the usage text."""
        raise NpubookError(f"{message}; write {_USAGE}")


def _parse_options(line: str) -> argparse.Namespace:
    """Parse the options that follow `%%verify` on its `line`."""
    parser = _MagicArgumentParser(add_help=False)
    parser.add_argument("--version", action="append", default=[])
    parser.add_argument("--device", choices=DEVICE_CHOICES)
    parser.add_argument("--remove", action="append", default=[])
    parser.add_argument("--regenerate", action="store_true")
    parser.add_argument("--api")
    return parser.parse_args(shlex.split(line))


def _choose_investigation(api: str | None, notebook_study: object) -> MagicTarget:
    """Return the registered investigation whose full or requested name is `api`.

    If `api` is None, return `notebook_study` if it is an investigation, or else the only registered one. Otherwise
    raise `NpubookError`.
    """
    for name, investigation in _investigations.items():
        if api in (name, investigation.record.asked):
            return investigation
    if api is None and isinstance(notebook_study, type(latest := list(_investigations.values())[-1])):
        return notebook_study
    if api is None and len(_investigations) == 1:
        return latest
    raise NpubookError(f"say which API these tests are for with --api, one of {', '.join(_investigations)}")


def _get_shell() -> Any:
    """Return the active IPython shell, or None outside IPython."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def display_report_links(outputs: OutputDirectory, api: str, versions: Sequence[str]) -> None:
    """Display links to the issue page of `api`, its pages for `versions`, and the index. Do nothing outside IPython."""
    if shell := _get_shell():
        from npubook.report import show

        pages = {name or "Issue": outputs.get_notebook_path(api, name).with_suffix(".html") for name in ("", *versions)}
        view = show.render_page_links(pages, outputs.index_path)
        shell.display_pub.publish(*shell.display_formatter.format(view))


def register_ipython_magic(investigation: MagicTarget) -> None:
    """Register `%%verify` for `investigation`, and the display of records. Do nothing outside IPython."""
    if (shell := _get_shell()) is None:
        return
    from npubook.report import show

    _investigations[investigation.record.api] = investigation

    def verify(line: str, cell: str = "") -> show.View:
        """%%verify [--version NAME]... [--device DEVICE] [--remove TEST]... [--regenerate] [--api API]

        Save the cell's `def test_...(self):` functions in your notes, run them, and add them to the issue
        and the delivered file. They may use `torch` and `device_type`."""
        options = _parse_options(line)
        target = _choose_investigation(options.api, shell.user_ns.get("study"))
        target.workspace.select_versions(options.version or [target.version.name])  # validate before saving
        target.notes.update_tests(cell, options.remove)
        records = target.export(options.version, options.device, options.regenerate)
        print(f"Your tests of {target.record.api}: {', '.join(target.notes.list_test_names()) or 'none'}")
        return show.verified(records)

    shell.register_magic_function(verify, "line_cell")
    html_formatter, text_formatter = map(shell.display_formatter.formatters.get, ("text/html", "text/plain"))
    html_formatter.for_type(Record, lambda record: show.summary(record)._repr_html_())
    text_formatter.for_type(Record, lambda record, printer, _: printer.text(f"<{record.api} {record.version}>"))
