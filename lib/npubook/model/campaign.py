"""The results of a campaign: one row for each API and version."""

from pathlib import Path
from typing import Literal

from npubook.model.base import FrozenModel
from npubook.model.plan import Outcome
from npubook.model.record import load_versioned_model

Action = Literal[
    "fix_failure",
    "fix_error",
    "run_on_npu",
    "write_test",
    "patch_test",
    "file_issue",
    "add_entry",
    "decide",
    "check_existing",
    "none",
]
"""The next step for an API, the most urgent first."""
VerificationState = Literal["passed", "qualified", "failed", "not_run"]


class CampaignRow(FrozenModel):
    """The summary of one API in one version."""

    api: str
    """The full dotted name of the API."""
    version: str
    """The name of the workspace version."""
    status: Literal["active", "deprecated", "absent", "error"]
    """The record's `source.status`, or `error` if the analysis did not finish."""
    hardware_related: bool | None = None
    """The record's `source.hardware_related`; null if undecided."""
    coverage: Literal["none", "partial", "full", "unknown"] | None = None
    """The record's `search.coverage`; null if no search was made."""
    outcome: Outcome | None = None
    """The record's `plan.outcome`; null after an error."""
    tests: int = 0
    """The number of community tests that use the API."""
    docs: dict[str, bool] | None = None
    """The documented support by hardware row; empty if the version's docs have no entry, null if not searched."""
    contradicted: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """For each hardware family that the docs mark ✘, the dtypes that the forecast finds supported, if there are any."""
    verified: dict[str, VerificationState] = {}  # noqa: RUF012 (pydantic copies defaults)
    """What the runs show, by NPU family or, for other hardware, by device.

    - `passed`: support is shown.
    - `qualified`: the runs passed, but miss a condition of the support rule.
    - `failed`: a current run failed.
    - `not_run`: there is no run.
    """
    action: Action = "none"
    """The next step.

    - `fix_failure`: a current run failed.
    - `fix_error`: the analysis stopped with an error.
    - `run_on_npu`: the tests are ready to run on an NPU.
    - `write_test`: a new test is needed.
    - `patch_test`: an upstream test needs a patch.
    - `file_issue`: only an issue is needed.
    - `add_entry`: support is shown, but the docs have no entry for the public API.
    - `decide`: the outcome is undecided.
    - `check_existing`: torch_npu already has a dedicated test, or a patch that changes a test of the API.
    - `none`: nothing is left to do.
    """
    report: str | None = None
    """The path of the investigation's page, relative to the output directory; null if the API was only surveyed."""


class Campaign(FrozenModel):
    """The stored results of a campaign."""

    format: int = 1
    """The version of the campaign format."""
    made: str
    """The local time at which the results were written, as `YYYY-MM-DD HH:MM`."""
    rows: tuple[CampaignRow, ...]
    """One row for each API and version."""


def load_campaign(path: Path | str) -> Campaign:
    """Load the campaign file at `path`. Raises `NpubookError` if it is invalid or has a newer format."""
    return load_versioned_model(path, Campaign, 1, "campaign")
