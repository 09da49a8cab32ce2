"""Summaries of records, for the result table in the terminal and for the index page."""

from npubook.model.base import FrozenModel
from npubook.model.names import encode_api_directory, encode_version_directory
from npubook.model.record import Record
from npubook.model.support import assess_npu_support


class SummaryRow(FrozenModel):
    """The conclusions for one API and version. Rows are stored in `.rows.json` under these field names."""

    api: str
    version: str
    error: str | None
    status: str | None
    coverage: str | None
    outcome: str | None
    runs: tuple[tuple[str, str, bool], ...]
    """The distinct `(device, status, calls_api)` of the observed runs that are not stale."""
    stated: tuple[str, ...] = ()
    """The distinct statuses of pasted NPU logs that call the API and are not stale."""
    qualified: bool = False
    """Whether some NPU hardware has a pass that is insufficient evidence of support."""
    patch_verification: str | None = None
    """The record's `patch_verification`."""

    @property
    def api_directory(self) -> str:
        """Return `api` encoded as the name of its subdirectory in the output directory."""
        return encode_api_directory(self.api)

    @property
    def page_path(self) -> str:
        """The path of the investigation's HTML page, relative to the output directory."""
        return f"{self.api_directory}/{encode_version_directory(self.version)}/investigate.html"


def build_summary_row(record: Record) -> SummaryRow:
    """Summarize `record`, ignoring its stale runs."""
    runs = [run for run in record.runs if not run.stale]
    return SummaryRow(
        api=record.api,
        version=record.version,
        error=record.error,
        status=record.source.status if record.source else None,
        coverage=record.search.coverage if record.search else None,
        outcome=record.plan.outcome if record.plan else None,
        runs=tuple(dict.fromkeys((run.device, run.status, run.calls_api) for run in runs if run.basis == "observed")),
        stated=tuple(dict.fromkeys(run.status for run in runs if run.basis == "stated" and run.calls_api)),
        patch_verification=record.patch_verification,
        qualified=any(support.state == "qualified" for support in assess_npu_support(record).values()),
    )
