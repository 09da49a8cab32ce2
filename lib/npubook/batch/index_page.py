"""The index page. Each API's row is cached in its directory, so that no record has to be loaded."""

import contextlib

from npubook.errors import NpubookError
from npubook.model.names import get_version_sort_key
from npubook.model.record import load_record
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import write_file_atomically


def save_row(outputs: OutputDirectory, api: str) -> None:
    """Cache the index row of `api`, built from all its records, for `write_index`."""
    from npubook.report.index_rows import build_index_row

    row = build_index_row(outputs.load_records(api))
    write_file_atomically(outputs.get_directory(api) / ".rows.json", row.model_dump_json())


def write_index(outputs: OutputDirectory) -> None:
    """Write the index page of all APIs in `outputs`. An API without a valid cached row is read from its records."""
    from npubook.report.html_pages import render_index_page
    from npubook.report.index_rows import IndexRow, build_index_row

    rows: list[IndexRow] = []
    for directory in {path.parents[1] for path in outputs.root.glob("*/*/record.json")}:
        try:
            rows.append(IndexRow.model_validate_json((directory / ".rows.json").read_bytes()))
        except (OSError, ValueError):  # a copy of the output directory may lack hidden files
            with contextlib.suppress(NpubookError):
                records = map(load_record, directory.glob("*/record.json"))
                rows.append(build_index_row(sorted(records, key=lambda record: get_version_sort_key(record.version))))
    rows = sorted((row for row in rows if row.versions), key=lambda row: row.versions[0].summary.api)
    write_file_atomically(outputs.index_path, render_index_page(rows, outputs.campaign_path.exists()))
