"""A campaign as tables, a page and spreadsheets. `campaign.ipynb` calls these steps in order."""

import contextlib
import typing
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from npubook.campaign.rows import build_campaign_row
from npubook.errors import NpubookError
from npubook.model.campaign import Action, CampaignRow, load_campaign
from npubook.model.names import get_version_sort_key
from npubook.model.record import load_record
from npubook.report import html_pages, spreadsheets
from npubook.report.templating import Renderer
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import write_file_atomically

ACTION_ORDER = typing.get_args(Action)
_CHANGE_COLUMNS = ("api", "version", "item", "before", "after")
get_label = Renderer().get_label


class Overview:
    """The results that `npubook campaign` saved in the output directory `out`, updated from its current records.

    `compare` is the file or directory of the baseline campaign; the default is the previous campaign in `out`.
    """

    def __init__(self, out: Path | str = "outputs", compare: Path | str = "") -> None:
        """Load the campaign in the output directory `out` and its baseline, and build the table in priority order.

        `compare` is the baseline's file or directory; if empty, the previous campaign in `out` is used, if any. Raises
        `NpubookError` if `out` has no campaign.
        """
        self.outputs = OutputDirectory(out)
        if not self.outputs.campaign_path.exists():
            raise NpubookError(f"{self.outputs.root} holds no campaign; run `npubook campaign` first")
        self.campaign = load_campaign(self.outputs.campaign_path)
        baseline_path = Path(compare).expanduser() if compare else self.outputs.previous_campaign_path
        baseline_path = baseline_path / self.outputs.campaign_path.name if baseline_path.is_dir() else baseline_path
        self.previous_campaign = load_campaign(baseline_path) if compare or baseline_path.exists() else None
        self.rows = sorted(_update_rows(self.campaign.rows, self.outputs), key=_get_priority_key)
        self.table = _build_table(self.rows)
        """One row for each API and version, in priority order."""

    def counts(self, column: str, by: str) -> pd.DataFrame:
        """Return the number of rows for each pair of values of the columns `by` and `column`.

        For example, `counts("coverage", by="module")`. The columns are `module`, `version` and those of a row.
        """
        return pd.crosstab(self.table[get_label(by, "column")], self.table[get_label(column, "column")])

    def changes(self) -> pd.DataFrame:
        """Return the cells that differ from the baseline campaign, for the APIs and versions that both have."""
        previous_table = _build_table(list(self.previous_campaign.rows) if self.previous_campaign else [])
        api, version, item, *value_columns = (get_label(name, "column") for name in _CHANGE_COLUMNS)
        before, after = (table.melt([api, version], var_name=item) for table in (previous_table, self.table))
        joined = before.merge(after, on=[api, version, item]).set_axis([api, version, item, *value_columns], axis=1)
        return joined[joined.iloc[:, -1] != joined.iloc[:, -2]].reset_index(drop=True)

    def list_contradictions(self) -> pd.DataFrame:
        """Return the docs' ✘ marks that the forecast contradicts, those with the most supported dtypes first."""
        items = [(row, family, dtypes) for row in self.rows for family, dtypes in row.contradicted.items()]
        items.sort(key=lambda item: -len(item[2]))
        columns = [get_label(name, "column") for name in ("api", "version", "hardware", "forecast_dtypes")]
        return pd.DataFrame(
            [(row.api, row.version, family, " ".join(dtypes)) for row, family, dtypes in items], columns=columns
        )

    def write(self) -> list[Path]:
        """Write the HTML page and the table as CSV and xlsx, and return the three paths."""
        page, csv, xlsx = (self.outputs.campaign_path.with_suffix(suffix) for suffix in (".html", ".csv", ".xlsx"))
        html = html_pages.render_campaign_page(self.campaign.made, self.rows, self.previous_campaign)
        write_file_atomically(page, html)
        self.outputs.write_file(csv, spreadsheets.render_csv(self.table))
        self.outputs.write_file(xlsx, spreadsheets.render_xlsx(self.table))
        return [page, self.outputs.get_generated_path(csv), self.outputs.get_generated_path(xlsx)]


def _update_rows(rows: Iterable[CampaignRow], outputs: OutputDirectory) -> list[CampaignRow]:
    """Return `rows`, each rebuilt from its record in `outputs` if that is readable.

    A surveyed row is replaced only by a finished record. A record without a row adds none.
    """
    rows_by_key = {(row.api, row.version): row for row in rows}
    for path in outputs.root.glob("*/*/record.json"):
        with contextlib.suppress(NpubookError):
            record = load_record(path)
            if (row := rows_by_key.get((record.api, record.version))) and (record.finished or row.report):
                page_path = outputs.get_relative_path(path.with_name("investigate.html"))
                rows_by_key[record.api, record.version] = build_campaign_row(record, page_path)
    return list(rows_by_key.values())


def _get_priority_key(row: CampaignRow) -> tuple[object, ...]:
    """Return the sort key of `row`: by action, dtypes forecast against a ✘, most ✘, active status, fewest tests."""
    unsupported_count = sum(not supported for supported in (row.docs or {}).values())
    contradiction_count = sum(map(len, row.contradicted.values()))
    priority = (
        ACTION_ORDER.index(row.action),
        -contradiction_count,
        -unsupported_count,
        row.status != "active",
        row.tests,
    )
    return *priority, row.api, get_version_sort_key(row.version)


def _build_table(rows: list[CampaignRow]) -> pd.DataFrame:
    """Return `rows` as a table with localized labels, and a column for each documented hardware and each device."""
    hardware = dict.fromkeys(name for row in rows for name in row.docs or ())
    devices = dict.fromkeys(["A2", "A3", "A5", *sorted(name for row in rows for name in row.verified)])
    columns = {
        "api": [row.api for row in rows],
        "module": [html_pages.get_module_group(row.api) for row in rows],
        "version": [row.version for row in rows],
        "status": [get_label(row.status, "status") for row in rows],
        "hardware_related": [get_label(row.hardware_related, "related") for row in rows],
        "coverage": [get_label(row.coverage, "coverage") if row.coverage else "" for row in rows],
        "count": [row.tests for row in rows],
        "outcome": [get_label(row.outcome, "outcome") if row.outcome else "" for row in rows],
        "action": [get_label(row.action, "action") for row in rows],
    }
    labeled_columns: dict[str, object] = {get_label(key, "column"): values for key, values in columns.items()}
    for name in hardware:
        marks = ("unsearched" if row.docs is None else row.docs.get(name, "no_entry") for row in rows)
        column = f"{get_label('docs', 'column')} {get_label(name, 'hardware')}"
        labeled_columns[column] = [get_label(mark, "mark") for mark in marks]
    for name in devices:
        results = [get_label(row.verified.get(name, "not_run"), "verified") for row in rows]
        labeled_columns[f"{get_label('runs', 'column')} {get_label(name, 'device')}"] = results
    if any(row.contradicted for row in rows):
        labeled_columns[get_label("contradicted", "column")] = [" ".join(row.contradicted) for row in rows]
    return pd.DataFrame(labeled_columns)
