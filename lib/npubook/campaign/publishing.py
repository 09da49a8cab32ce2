"""Saving a campaign's rows, and running the notebook that generates its page and spreadsheets."""

import json
from datetime import UTC, datetime
from pathlib import Path

from npubook.batch import disable_iri_validation
from npubook.batch.index_page import write_index
from npubook.errors import NpubookError
from npubook.model.campaign import Campaign, CampaignRow, load_campaign
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import write_file_atomically


def publish_campaign(rows: list[CampaignRow], outputs: OutputDirectory, baseline_path: Path | None) -> None:
    """Save `rows` as the campaign of `outputs`, and run `campaign.ipynb`, which writes the page, CSV and xlsx.

    If the rows changed, the replaced campaign is kept. It is the baseline of the comparison unless `baseline_path`
    names another campaign's file or directory. An error in the notebook is raised as `NpubookError`.
    """
    disable_iri_validation()
    from npubook.batch.notebooks import find_first_error, read_draft, run_notebook, save_notebook

    sorted_rows = tuple(sorted(rows, key=lambda row: (row.api, row.version)))
    notebook_path, draft_path = outputs.campaign_path.with_suffix(".ipynb"), outputs.root / ".running-campaign.ipynb"
    parameters = {"out": str(outputs.root), "compare": str(baseline_path.absolute()) if baseline_path else ""}
    with outputs.hold_lock():
        previous = load_campaign(outputs.campaign_path) if outputs.campaign_path.exists() else None
        if not previous or previous.rows != sorted_rows:
            if previous:
                write_file_atomically(outputs.previous_campaign_path, outputs.campaign_path.read_bytes())
            timestamp = datetime.now(UTC).astimezone().strftime("%Y-%m-%d %H:%M")
            write_file_atomically(outputs.campaign_path, Campaign(made=timestamp, rows=sorted_rows).model_dump_json())
        write_index(outputs)  # it links to the campaign
        run_notebook(notebook_path.name, draft_path, parameters)
        notebook = read_draft(draft_path, notebook_path.name)
        save_notebook(notebook, draft_path, notebook_path, outputs)
    if error := find_first_error(notebook):
        raise NpubookError(f"{notebook_path}: {error}")


def refresh_campaign(outputs: OutputDirectory) -> None:
    """Rewrite the campaign's page and spreadsheets from the current records, if a batch has run since.

    It does nothing if `outputs` has no campaign. `campaign.json` is kept, since it is the next campaign's baseline.
    """
    page_path = outputs.campaign_path.with_suffix(".html")
    if not all(path.exists() for path in (outputs.campaign_path, page_path, outputs.index_path)):
        return
    if page_path.stat().st_mtime_ns < outputs.index_path.stat().st_mtime_ns:
        from npubook.campaign.overview import Overview

        with outputs.hold_lock():
            Overview(outputs.root, _find_requested_baseline(outputs)).write()


def _find_requested_baseline(outputs: OutputDirectory) -> str:
    """Return the `compare` parameter of the executed campaign notebook, or "" if either file is missing."""
    try:
        notebook = json.loads(outputs.get_generated_path(outputs.campaign_path.with_suffix(".ipynb")).read_bytes())
        baseline_path = str(notebook["metadata"]["papermill"]["parameters"]["compare"])
    except (OSError, ValueError, KeyError):
        return ""
    return baseline_path if Path(baseline_path).exists() else ""
