"""Executing a notebook, and saving it and its page after it finishes, fails or is killed."""

import contextlib
import json
import logging
from pathlib import Path

import nbformat
import papermill

from npubook.batch import engine
from npubook.batch.fingerprints import get_notebook_template
from npubook.batch.investigation_page import render_investigation_page
from npubook.batch.jobs import NotebookJob
from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.report import html_pages
from npubook.report.i18n import TEMPLATES
from npubook.report.templating import Renderer
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import write_file_atomically
from npubook.util.redaction import redact_text


def run_notebook(name: str, target: Path, parameters: dict[str, str]) -> None:
    """Execute the template `name` with `parameters` into the file `target`. A cell error is stored, not raised."""
    logging.getLogger("papermill").setLevel(logging.ERROR)
    paths = _escape_braces(get_notebook_template(name)), _escape_braces(target)
    with contextlib.suppress(papermill.PapermillExecutionError):
        papermill.execute_notebook(*paths, parameters, engine_name=engine.ENGINE_NAME, progress_bar=False)


def warm_up_engine() -> None:
    """Create the IPython shell, compile the templates and the schemas, and render the notebook's constant cells."""
    engine.get_shell()
    Record.model_rebuild()
    for path in TEMPLATES.glob("*.j2"):
        Renderer().get_template(path.name)
    html_pages.render_notebook_page(nbformat.read(get_notebook_template("investigate.ipynb"), 4), "", None)


def finalize_job(job: NotebookJob, exit_reason: str | None = None) -> str | None:
    """Save the job's executed notebook and its HTML page. Return the error message if the job failed, else None.

    A job failed if it left no finished record or, for an issue job, no issue. Its notebook then starts with a failure
    notice, and a version's record is saved as unfinished. `exit_reason` describes an abnormal end of the job's process,
    and is used if no cell raised an error.
    """
    notebook = read_draft(job.draft_path, job.notebook_path.name)
    record, outputs, error = job.record, job.outputs, None
    if not (record.finished if record else outputs.get_generated_path(outputs.get_issue_path(job.api)).exists()):
        error = find_first_error(notebook) or f"the notebook's process {exit_reason or 'stopped early'}"
        notebook.cells.insert(0, nbformat.v4.new_markdown_cell(html_pages.render_failure_notice(error)))
        if job.version:
            job.save_unfinished(redact_text(error))
    save_notebook(notebook, job.draft_path, job.notebook_path, outputs)
    if record and record.finished:
        page = render_investigation_page(record)
    else:
        page = html_pages.render_notebook_page(notebook, job.api, job.record)
    write_file_atomically(job.notebook_path.with_suffix(".html"), page)
    return error


def read_draft(draft: Path, name: str) -> nbformat.NotebookNode:
    """Return the notebook in the file `draft`, or the unexecuted template `name` if that is missing or truncated."""
    try:
        return nbformat.v4.to_notebook(json.loads(draft.read_bytes()))  # type: ignore[no-any-return]
    except (OSError, ValueError):  # killed before or while it was written
        return nbformat.read(get_notebook_template(name), 4)  # type: ignore[no-any-return]


def save_notebook(notebook: nbformat.NotebookNode, draft: Path, target: Path, outputs: OutputDirectory) -> None:
    """Write `notebook` to `target` as a generated file of `outputs`, and delete the file `draft`."""
    outputs.write_file(target, nbformat.v4.writes(notebook) + "\n")
    draft.unlink(missing_ok=True)


def get_or_create_workbook(outputs: OutputDirectory, api: str, parameters: dict[str, str]) -> Path:
    """Return the path of the user's own copy of the investigation notebook of `api`.

    If it is missing, copy the executed notebook or else the template, with `parameters` in its parameter cell.
    """
    executed_path = outputs.get_notebook_path(api, parameters["version"])
    path = executed_path.with_name("workbook.ipynb")
    if not path.exists():
        source_path = executed_path if executed_path.exists() else get_notebook_template(executed_path.name)
        notebook = nbformat.read(source_path, 4)
        for cell in notebook.cells:
            cell.metadata.pop("papermill", None)
        notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
        parameter_cell = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
        values = {**parameters, "out": str(outputs.root), "adapt": "", "emulate": ""}
        parameter_cell.source = "\n".join(f"{key} = {value!r}" for key, value in values.items())
        write_file_atomically(path, nbformat.writes(notebook) + "\n")
    return path


def find_first_error(notebook: nbformat.NotebookNode) -> str | None:
    """Return the first cell error of `notebook` as one line, or None if there is none."""
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        if output.output_type == "error":
            is_expected = output.ename == NpubookError.__name__
            return " ".join((output.evalue if is_expected else f"{output.ename}: {output.evalue}").split())
    return None


def _escape_braces(path: Path) -> str:
    """Return `path` with its braces doubled, since papermill substitutes parameters for `{name}` in a path."""
    return str(path).replace("{", "{{").replace("}", "}}")
