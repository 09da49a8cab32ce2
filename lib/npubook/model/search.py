"""Chapter 2: the usages of the API in a test tree."""

from typing import Any, Literal

from npubook.model.base import Basis, FrozenModel, TreeOrigin
from npubook.model.community_test import CommunityTest, DecisiveSite
from npubook.model.coverage import CoverageScenario, IndirectUsage
from npubook.model.existing_work import ExistingWork

Verdict = Literal["accepted", "excluded", "unconfirmed"]
VerdictReason = Literal[
    "reaches",
    "namesake",
    "other_class",
    "unknown_receiver",
    "ambiguous",
    "maybe_subclass",
    "other_object",
    "in_text",
    "unparsed",
    "stated",
    "forwarded",
    "mocked",
    "unique_name",
    "maybe_overridden",
    "override",
    "scripted",
]


class GrepQuery(FrozenModel):
    """A `git grep` search of the test tree."""

    command: str
    """The shell command that repeats the search."""
    exit_code: int
    """The exit code of the command: 0 if a line matched, 1 if none did."""
    hits: int
    """The number of matching lines."""
    patterns: tuple[str, ...] = ()
    """The fixed strings of which a matching line contains one; empty in a record of an earlier release."""


class Site(FrozenModel):
    """A line of the test tree that may use the API, and its classification."""

    file: str
    """The path of the file, such as `test/test_nn.py`."""
    line: int
    """The 1-based line number."""
    verdict: Verdict
    """`accepted`: the line uses the API. `excluded`: it uses something else. `unconfirmed`: undecided."""
    resolves_to: tuple[str, ...] = ()
    """The dotted names to which the usage can resolve; empty if unknown."""
    tests: tuple[str, ...] = ()
    """The IDs of the tests that reach the line."""
    reason: VerdictReason
    """The reason for `verdict`.

    - `reaches`: the usage resolves to the API.
    - `forwarded`: it calls a wrapper in `torch.testing._internal` that forwards its arguments to the API.
    - `unique_name`: the receiver is unknown, but no other definition of the name was found in torch or the file.
    - `mocked`: it replaces the API with `mock.patch` or `mock.patch.object`, and so does not test it.
    - `namesake`: it resolves to another definition of the same name.
    - `override`: it resolves to the definition that overrides the API in a subclass of the API's class.
    - `scripted`: the API is a member of an eager module, and the usage is in code that runs only as TorchScript.
    - `other_class`: it resolves to the same definition, but through another class.
    - `other_object`: it resolves to the same definition, but on another object than the API's.
    - `unknown_receiver`: the type of the receiver could not be inferred.
    - `ambiguous`: it resolves to the API or to something else.
    - `maybe_subclass`: the receiver is known only as an instance of a base class of the API's class.
    - `maybe_overridden`: the API is a placeholder that must be overridden, and the receiver may override it.
    - `in_text`: the usage is in source code inside a string literal.
    - `unparsed`: the file could not be parsed.
    - `stated`: the author gave the verdict in a note.
    """
    decided_at: int
    """The number of the line in `file` that gave the receiver its value."""
    basis: Basis = "inferred"
    """The origin of `verdict`: a test run (`observed`), static analysis (`inferred`) or a note (`stated`)."""
    code: str
    """The text of the line."""
    context: str = ""
    """The hash of the enclosing function or statement."""
    receiver_code: str = ""
    """The text of the line `decided_at`, if that differs from `line`."""
    excerpt: str = ""
    """The dedented source lines around `line`; empty if they were not read."""
    excerpt_line: int = 0
    """The line number of the first line of `excerpt`."""


class ObservedCall(FrozenModel):
    """A call of the API that was recorded while a community test ran on the CPU.

    Each value is described by its `type` and, where applicable, `shape`, `dtype`, `layout`, `device`, `nbytes`,
    `length`, `items` or `repr`.
    """

    test: str
    """The ID of the test."""
    line: int
    """The line number of the call."""
    receiver: dict[str, Any] | None = None
    """The description of the object on which a member was used."""
    arguments: tuple[dict[str, Any], ...] = ()
    """The descriptions of the positional arguments."""
    keywords: dict[str, dict[str, Any]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The descriptions of the keyword arguments, by name."""
    result: dict[str, Any] | None = None
    """The description of the return value."""
    error: str | None = None
    """The class name of the exception that the call raised, if any."""
    executed: tuple[int, ...] = ()
    """The numbers of the executed lines in the API's own body."""

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """The descriptions of the receiver and of all arguments."""
        return [*filter(None, [self.receiver]), *self.arguments, *self.keywords.values()]


class ConfirmationProgress(FrozenModel):
    """The progress of running community tests to confirm the verdicts of sites."""

    seconds: float
    """The limit on the CPU time in seconds."""
    candidates: int
    """The number of tests that were scheduled."""
    ran: int
    """The number of tests that ran."""
    interrupted: bool = False
    """Whether a time limit or a crash left a scheduled test without a result."""


class SearchResult(FrozenModel):
    """The result of searching PyTorch's test tree for the API."""

    coverage: Literal["none", "partial", "full", "unknown"]
    """How well community tests cover the API.

    - `full`: every scenario has a test.
    - `partial`: tests use the API, but some scenario has none.
    - `none`: no test uses the API.
    - `unknown`: no usage was accepted, but the search cannot rule one out.
    """
    origin: TreeOrigin | None = None
    """The test tree that was searched; null if the version has none."""
    queries: tuple[GrepQuery, ...] = ()
    """The text searches that were run."""
    sites: tuple[Site, ...] = ()
    """Every line under `test/` that may use the API."""
    shared_sites: tuple[Site, ...] = ()
    """Every such line of the test classes in `torch/testing/_internal`, which files under `test/` instantiate."""
    tests: tuple[CommunityTest, ...] = ()
    """The tests that use the API, the highest-ranked first."""
    scenarios: tuple[CoverageScenario, ...] = ()
    """The scenarios, each with the tests that cover it."""
    calls: tuple[ObservedCall, ...] = ()
    """Up to 200 recorded calls of the API."""
    confirmation: ConfirmationProgress | None = None
    """The progress of confirming sites by running tests; null if no test was run."""
    existing: ExistingWork | None = None
    """torch_npu's own tests and patches; null if they were not searched."""
    indirect: tuple[IndirectUsage, ...] = ()
    """The tests that may reach the API through another API."""
    unreadable: tuple[str, ...] = ()
    """The paths of the test files that could not be read or parsed."""
    tables: tuple[str, ...] = ()
    """The `file:line` of each OpInfo, ModuleInfo or OptimizerInfo entry that names the API."""
    scope_word: str = ""
    """The text that a file had to contain to be searched for `sites`; empty if all files were searched."""
    implicit: bool = False
    """Whether tests can reach the API without naming it, as with a dunder method."""
    is_injection_interrupted: bool = False
    """Whether a time limit or a crash stopped a run with the API corrupted."""
    decisive_sites: tuple[DecisiveSite, ...] = ()
    """The unconfirmed sites that could change the outcome; empty if a reliable test is known."""

    @property
    def is_complete(self) -> bool:
        """Whether every file was read and no run of upstream tests was interrupted."""
        return not (self.unreadable or self.is_interrupted)

    @property
    def is_interrupted(self) -> bool:
        """Whether the runtime confirmation or the fault injection was interrupted."""
        return self.is_injection_interrupted or bool(self.confirmation and self.confirmation.interrupted)

    @property
    def adaptable_tests(self) -> tuple[CommunityTest, ...]:
        """The tests that use the API or, if there are none, the best of those that may reach it indirectly."""
        indirect = {test.id: test for usage in self.indirect for test in usage.best}
        return self.tests or tuple(indirect.values())

    def find_test(self, test_id: str | None) -> CommunityTest | None:
        """Return the test `test_id` among `adaptable_tests`, or None."""
        return next((test for test in self.adaptable_tests if test.id == test_id), None)

    def filter_sites(self, verdict: Verdict) -> list[Site]:
        """Return those of `sites` and `shared_sites` whose verdict is `verdict`."""
        return [site for site in (*self.sites, *self.shared_sites) if site.verdict == verdict]
