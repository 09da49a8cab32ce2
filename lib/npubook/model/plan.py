"""Chapter 3: the decision, and what it delivers."""

from typing import Literal

from npubook.model.base import FrozenModel, TreeOrigin
from npubook.model.search import CommunityTest

Outcome = Literal["upstream_as_is", "patch_upstream", "issue_only", "new_test", "absent", "undecided"]
ScriptStrength = Literal["behaviour", "smoke", "exists"]
"""A script checks values or effects; only that a call returns; or only that the name exists."""
GenerationObstacle = Literal[
    "never_call",
    "needs_device",
    "of_host",
    "not_found",
    "abstract",
    "no_receiver",
    "no_argument",
    "no_call",
    "nothing_seen",
    "unproven",
    "unfinished",
]
EvidenceGap = Literal["no_test_tree", "table_tests", "coverage_unknown", "hardware_unknown", "not_importable"]


class OutcomeLabel(FrozenModel):
    """The programme's name for a situation."""

    number: str
    wording: str
    inferred: bool = False


class ScriptCase(FrozenModel):
    """One test of a generated script."""

    name: str
    scenario: str
    checks: tuple[str, ...]
    subject: str = ""
    """The parameter or exception that the scenario is about."""
    origin: str = "recipe"
    """Where its call came from."""
    faults: tuple[str, ...] = ()
    """The ways of breaking the API under which it was seen to fail."""


class GeneratedScript(FrozenModel):
    name: str
    code: str
    cases: tuple[ScriptCase, ...]
    strength: ScriptStrength
    on_device: bool
    """It puts data on the device."""
    obstacle: GenerationObstacle | None = None
    """Why there is no test of behaviour."""
    detail: str = ""
    dropped: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """What spoke against each test that was left out."""
    doubts: dict[str, str] = {}  # noqa: RUF012
    """What speaks against each of the author's tests, which are never left out."""
    needs_npu: bool = False
    """Some of the author's tests cannot pass on the CPU, so the rehearsal device takes its place."""
    path: str | None = None
    """The path in torch_npu's repository, once the script has been written as a file."""
    file_text: str | None = None
    """The delivered file, if `code` was added to a file of torch_npu's."""
    selection: tuple[str, ...] = ()
    """The classes or tests of such a file that are run."""
    accepts_standalone_runs: bool = False
    """Runs of `code` alone count for `file_text`, since npubook 0.1 made no others."""
    lint_violations: tuple[str, ...] = ()
    """What ruff's E and F rules report for the delivered file."""
    removed_tests: tuple[str, ...] = ()
    """The tests of torch_npu's file that the author's edit deletes."""
    original: "GeneratedScript | None" = None
    """The script that npubook wrote, if the author has edited its file."""

    @property
    def delivered_text(self) -> str:
        return self.file_text or self.code


class Plan(FrozenModel):
    outcome: Outcome
    label: OutcomeLabel | None = None
    gaps: tuple[EvidenceGap, ...] = ()
    """Why the outcome is undecided."""
    without_tests: Outcome | None = None
    """What an undecided outcome becomes if the community has no test dedicated to the API."""
    reason: str | None = None
    """The author's, if the outcome is theirs."""
    upstream_test: str | None = None
    script: GeneratedScript | None = None
    extends: bool = False
    """The script's tests are delivered inside a file that torch_npu has already."""
    files: tuple[str, ...] = ()
    base: TreeOrigin | None = None
    """The state of torch_npu's repository that the files were made for."""
    target: str | None = None
    """The branch of that repository that they are for. None in a record of npubook 0.1."""
    issue: str | None = None
    current_outcome: Outcome | None = None
    """Set if evidence pins an earlier decision: the outcome that the analysis gives now."""
    pinned_tests: tuple[CommunityTest, ...] = ()
    """Upstream tests that evidence pins, as an earlier search described them."""
    newer: tuple[str, ...] = ()
    """The pinned or edited files and tests that `--regenerate` would replace."""
    conflicts: tuple[str, ...] = ()
    """The pinned or edited files that have changed on the target branch since `base`."""

    @property
    def files_by_repository_path(self) -> dict[str, str]:
        """Each of `files` by its path in torch_npu's repository, which follows the API's and the version's folder."""
        return {file.split("/", 2)[2]: file for file in self.files}

    @property
    def patch_paths(self) -> list[str]:
        return [path for path in self.files_by_repository_path if path.startswith("test_upstream/")]
