"""The key of each cache. A key holds every input of the result, apart from npubook's own code.

The fields that are fingerprints come from `workspace.fingerprints`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class CacheKey:
    """Base class of cache keys; each subclass is one cache. Fields must have the same `repr` in every process."""


@dataclass(frozen=True)
class SourceOutputKey(CacheKey):
    """The output of `npubook source` for one name."""

    version: str
    requested_name: str
    api: str
    torch_source: str
    environment: str
    upstream_commit: str
    torch_npu_source: str


@dataclass(frozen=True)
class SitesOutputKey(CacheKey):
    """The output of `npubook sites --no-run` for one name."""

    version: str
    requested_name: str
    api: str
    torch_source: str
    tests: str
    torch_npu_tests: str


@dataclass(frozen=True)
class ForecastOutputKey(CacheKey):
    """The output of `npubook forecast` for one name."""

    version: str
    requested_name: str
    api: str
    torch_source: str
    environment: str
    torch_npu_source: str


@dataclass(frozen=True)
class CompositesKey(CacheKey):
    """The operators that each aten operator calls on OpInfo samples."""

    environment: str


@dataclass(frozen=True)
class RecordedFailuresKey(CacheKey):
    """The failure lists of torch_npu's `ci-test` branch."""

    lists: str


@dataclass(frozen=True)
class SearchKey(CacheKey):
    """The test search (chapter 2) of an investigation."""

    api: str
    source: str
    """The source analysis (chapter 1), as JSON."""
    verdict_overrides: tuple[tuple[tuple[str, int], str], ...]
    confirm_seconds: float
    torch_source: str
    environment: str
    tests: str
    torch_npu_tests: str


@dataclass(frozen=True)
class ObservationKey(CacheKey):
    """What a run of tests showed: the traced calls, the detected faults, or the results."""

    request: str
    torch_source: str
    environment: str
    tests: str
    """The digest of the upstream test file; empty for a generated test."""


@dataclass(frozen=True)
class ScriptKey(CacheKey):
    """The generated test file of one API."""

    job: str
    rehearsal_options: str
    """The path of the emulation rules in them is a digest of their sources."""
    year: int
    """The year of the file's copyright line."""
    torch_source: str
    environment: str
    tests: str


@dataclass(frozen=True)
class StepKey(CacheKey):
    """The result of one step of an investigation that notes do not affect."""

    step: str
    api: str
    arguments: str
    inputs: str
    """The combined digest of the version's inputs."""


@dataclass(frozen=True)
class LiveObjectKey(CacheKey):
    """The description of one API's live object."""

    api: str
    torch_source: str
    environment: str


@dataclass(frozen=True)
class RehearsalCheckKey(CacheKey):
    """The successful start check of the rehearsal device."""

    variables: str
    """They name the build directory, which is a digest of the device's sources, and the emulation rules."""
    environment: str


@dataclass(frozen=True)
class GenerationKey(CacheKey):
    """The result of one job of the test generator: a trace, a file without the author's tests, or mutation tests."""

    job: str
    task: str
    variables: str
    """The environment variables of the device."""
    year: int
    """The year of a file's copyright line."""
    torch_source: str
    environment: str
    tests: str


@dataclass(frozen=True)
class UsageKey(CacheKey):
    """The usages in one test file. Each stored variant names its `DependenciesKey`, which is checked on reading."""

    path: str
    content_digest: str


@dataclass(frozen=True)
class DependenciesKey(CacheKey):
    """The digests of the files, missing ones included, that a variant of usages was inferred from."""

    content_digest: str


@dataclass(frozen=True)
class AssignmentsKey(CacheKey):
    """The names of torch that torch_npu assigns to."""

    torch_npu_source: str


@dataclass(frozen=True)
class BindingsKey(CacheKey):
    """The location of each name's binding in PyTorch's C++ source."""

    cpp_source: str


@dataclass(frozen=True)
class HistoryKey(CacheKey):
    """The commits of torch_npu, indexed by the API that they name."""

    commit: str
    commit_count: str
    """It grows when a shallow clone is deepened."""


@dataclass(frozen=True)
class TemplateKey(CacheKey):
    """The bytecode of a template."""

    name: str
    checksum: str


@dataclass(frozen=True)
class ExtractedTestsKey(CacheKey):
    """The directory that holds a commit's test tree."""

    tests: str


@dataclass(frozen=True)
class WorkerKey(CacheKey):
    """The directory in which a cluster worker keeps one job's notes and outputs."""

    workspace_path: str
    hardware: str
    api: str
    version: str


@dataclass(frozen=True)
class CannKey(CacheKey):
    """The aclnn functions that CANN's repositories define."""

    revisions: tuple[str, ...]


@dataclass(frozen=True)
class OpPluginKey(CacheKey):
    """The implementations of op-plugin's overloads for one series of torch."""

    revision: str
    series: str


@dataclass(frozen=True)
class RegisteredOverloadsKey(OpPluginKey):
    """The dense overloads that op-plugin registers."""


@dataclass(frozen=True)
class SourceProblemsKey(CacheKey):
    """The files of op-plugin and CANN that cannot be read."""

    op_plugin: OpPluginKey
    cann: CannKey


@dataclass(frozen=True)
class OperatorSupportKey(CacheKey):
    """The implementations of op-plugin's overloads on one hardware family, linked with CANN's checks."""

    op_plugin: OpPluginKey
    cann: CannKey
    family: str


@dataclass(frozen=True)
class EmulationRulesKey(CacheKey):
    """The directory that holds the rules file of the emulating rehearsal device."""

    support: OperatorSupportKey
    torch_source: str
    code_version: str
