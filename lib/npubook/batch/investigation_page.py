"""The page of an investigation, which shows the stored record rather than its state when each cell was executed."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

from npubook.batch.fingerprints import get_notebook_template
from npubook.model.record import Record
from npubook.report import html_pages, show
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import write_file_atomically

_DISPLAY_CALL_PATTERN = re.compile(r"^show\.(\w+)\(.*\)\Z", re.MULTILINE)


@functools.cache
def _load_template_cells() -> list[dict[str, Any]]:
    """Return the cells of `investigate.ipynb`, each with its `source` as one string."""
    cells = json.loads(get_notebook_template("investigate.ipynb").read_bytes())["cells"]
    return [cell | {"source": "".join(cell["source"])} for cell in cells]


def _render_cell(cell: Mapping[str, Any], record: Record) -> Mapping[str, Any]:
    """Return `cell` with the output that the `show` function on its last line gives for `record`, if it calls one."""
    if not (match := _DISPLAY_CALL_PATTERN.search(cell["source"])):
        return cell
    view = getattr(show, match[1])(record)
    return {**cell, "outputs": [{"output_type": "execute_result", "data": {"text/html": view.html}}]}


def render_investigation_page(record: Record) -> str:
    """Return the HTML of the investigation notebook, with every display rendered from the finished `record`."""
    cells = [_render_cell(cell, record) for cell in _load_template_cells()]
    return html_pages.render_notebook_page({"cells": cells}, record.api, record)


def refresh_investigation_pages(outputs: OutputDirectory, api: str) -> None:
    """Rewrite the page of each finished record of `api` in `outputs`, unless it was rendered from that record."""
    for record in (record for record in outputs.load_records(api) if record.finished):
        path = outputs.get_notebook_path(api, record.version).with_suffix(".html")
        if not (path.exists() and html_pages.compute_record_digest(record).encode() in path.read_bytes()):
            write_file_atomically(path, render_investigation_page(record))
