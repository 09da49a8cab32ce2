"""The tasks of the runtime, and the types of their requests and replies, which cross the process boundary as JSON.

A task reports its reply in parts, which the launcher merges like `dict.update`. The reply of a task that did not
finish may therefore lack any key. Bundle result files store `FindTorchReply` and `RunTestsReply`, so their keys
cannot be renamed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, Literal, TypedDict, TypeVar, Union

RequestT = TypeVar("RequestT", bound=Mapping[str, Any])
ReplyT = TypeVar("ReplyT", bound=Mapping[str, Any])


class TaskContext(Generic[ReplyT]):
    """What a running task gets besides its request: its temporary directory, and a callback that sends a reply part."""

    def __init__(self, temp_directory: str, report: Callable[[ReplyT], None]) -> None:
        self.temp_directory, self.report = temp_directory, report


class RuntimeTask(Generic[RequestT, ReplyT]):
    """Ties the `name` of a module of `tasks` to the request and reply types of its `main` function."""

    def __init__(self, name: str) -> None:
        self.name = name

    def check_handler(self, handler: Callable[[RequestT, TaskContext[ReplyT]], None]) -> Callable[..., None]:
        """Return `handler` unchanged. As a decorator of `main`, this makes mypy check it against the task's types."""
        return handler


class EmptyMessage(TypedDict):
    """A request or reply without fields."""


class ForkServerRequest(TypedDict):
    """Starts the servers from which later tasks are forked."""

    preload_test_tables: bool
    """Import torch, the test framework and its tables at once instead of on first use."""


class FindTorchReply(TypedDict):
    """The interpreter's installation. `workspace.interpreter.Installation` describes the fields."""

    prefix: str
    python: str
    site: str | None
    torch: str | None
    packages: str
    missing: list[str]


class BuildRehearsalRequest(TypedDict):
    """Where to build the rehearsal device."""

    cache_directory: str


class BuildRehearsalReply(TypedDict, total=False):
    """Either the `directory` to put on PYTHONPATH to load the rehearsal device, or why it could not be built."""

    directory: str
    problem: str


class CheckDeviceRequest(TypedDict):
    """Lists the visible devices of the type `device` without initializing any, or starts the first one."""

    kind: Literal["list", "start"]
    device: str


class CheckDeviceReply(TypedDict, total=False):
    """`device_ids` for `list`, the device's name and software versions for `start`, or why the device is unusable."""

    device_ids: list[str]
    details: dict[str, str]
    problem: str


class InspectObjectsRequest(TypedDict):
    """The dotted names to resolve."""

    names: Sequence[str]


class ResolvedObject(TypedDict):
    """The description of an object that exists."""

    exists: Literal[True]
    kind: str
    """A `model.source.DefinitionKind`."""
    native: bool
    """It is a function, method or property without Python code."""
    file: str | None
    """The file of its Python code, relative to site-packages."""
    line: int | None
    defined_as: str | None
    """The qualified name of the Python function or class behind descriptors and decorators."""
    owner: str | None
    """The qualified name of the class in the MRO that defines it."""
    doc: str | None
    references: list[tuple[str, str]]
    """The name and docstring of the API to which `doc` only refers, then of the one to which that refers."""
    is_read_only: bool
    """It is a `property` object without a setter."""
    text_signature: str | None
    """The signature of a Python function, or the `__text_signature__` of a built-in one."""


class UnresolvedObject(TypedDict, total=False):
    """A name that leads to no torch object. It has `near` if `reason` is `missing`, and `error` if it is `error`."""

    exists: Literal[False]
    reason: Literal["missing", "external", "error"]
    near: list[str]
    """Similar names that exist."""
    error: str


class MutationTestSpec(TypedDict):
    """A test file's `code`, and for each test to check, the kinds of fault that it must detect."""

    code: str
    faults: Mapping[str, Sequence[str]]
    measures_score: bool
    """Whether to run the tests on the source mutants too."""


class TrialSpec(TypedDict):
    """The lines that a trial call watches, each as `torch/path.py:line`."""

    open_lines: list[str]
    """The lines that static analysis could not resolve."""
    callback_lines: list[str]
    """The lines that call a callable of the caller, whose operators are not the API's."""
    excludes_callees: bool
    """Whether the operators of a native function that was passed as an argument are not the API's either."""


class GenerationSpec(TypedDict):
    """The work for one API. `generation.client.GenerationJob` describes the fields."""

    api: str
    calls: list[dict[str, Any]]
    gaps: list[str]
    authored_tests: str
    test_directory: str
    mutation_test: MutationTestSpec | None
    trial: TrialSpec
    is_brief: bool
    is_operator_job: bool
    refused_dtypes: list[str]
    excluded_dtypes: list[str]
    excluded_cases: list[str]
    draft: dict[str, Any] | None


class GenerationRequest(TypedDict):
    """The jobs of `GENERATE_TESTS`, or with `only_operators`, of `TRACE_OPERATORS`."""

    jobs: list[GenerationSpec]
    recipes: dict[str, Any]
    only_operators: bool
    device: str


class GenerationResult(TypedDict, total=False):
    """The result for one API: a trace (`operators` to `call_count`), or fields of `model.plan.GeneratedScript`."""

    operators: list[str]
    natives: list[str]
    decompositions: list[tuple[str, str]]
    device_calls: list[str]
    executed_lines: list[str]
    call_count: int
    code: str
    cases: list[dict[str, Any]]
    is_abstract: bool
    is_brief: bool
    obstacle: str
    detail: str
    dropped: dict[str, str]
    doubts: dict[str, str]
    body_score: dict[str, Any]
    operator_table: dict[str, Any]
    draft: dict[str, Any]
    """What a later job needs to add the author's tests to this result."""
    needs_accelerator: bool
    """The API has a path that only a host with an accelerator can run."""


class TracedFile(TypedDict):
    """The `tests` to run in the file `path`, each as `Class.method`, and what to record."""

    path: str
    tests: list[str]
    name: str
    """The identifier whose receivers and calls to record; empty for the receivers of all attributes, without calls."""
    lines: list[int]
    """The lines on which to record `name`."""
    max_step_count: int
    """The number of calls of Python functions after which a test is stopped."""


class TraceCallsRequest(TypedDict):
    """The files of the test directory `root` to trace, in order."""

    root: str
    files: list[TracedFile]
    max_cpu_seconds: float
    """The CPU time of all files after which no further test starts."""


def build_trace_id(file: TracedFile, test_name: str) -> str:
    """Return the key in a reply of `TRACE_CALLS` for `test_name`, one of the tests of `file`."""
    return f"{file['path']}::{test_name} {file['name']} {file['lines']} {file['max_step_count']}"


class ObservedReceiver(TypedDict):
    """An object whose attribute `name` was accessed at `line`."""

    line: int
    name: str
    module: str | None
    """The object's name if it is a module, in which case `classes` is empty."""
    classes: list[str]
    """The qualified names of the classes in which the attribute is looked up, in MRO order."""
    owner: str | None
    """The first of `classes` that defines the attribute."""


TraceOutcome = Literal["passed", "failed", "skipped", "step_limit", "timeout"]


class ObservedTest(TypedDict):
    """What one test did at the traced lines."""

    outcome: TraceOutcome
    """`skipped` includes a file that cannot be imported, and `failed` a crash. Only `timeout` depends on the host."""
    receivers: list[ObservedReceiver]
    calls: list[dict[str, Any]]
    """For each call, the callee's `name` and the fields of `model.search.ObservedCall` other than `test`."""
    read_paths: list[str]
    """The files of the test directory that the test may depend on."""
    cpu_seconds: float
    """The CPU time of the test and, for the first of a file, of the import."""


class InjectFaultsRequest(TypedDict):
    """The tests of the file `path` in the test directory `root` to run with `api` corrupted."""

    root: str
    path: str
    api: str
    tests: Mapping[str, str | None]
    """The table entry whose variants to run, or None for all, by `Class.method`. The best test comes first."""
    requires_assertion: bool
    """Whether only a failed assertion counts as a detection, and not an error."""


class InjectFaultsReply(TypedDict, total=False):
    """What the tests of one file did with the API corrupted."""

    detections: dict[str, str]
    """By `Class.method`, a `model.community_test.FaultDetection` or `step_limit`. It is absent for a constant."""
    timed_out: bool
    """A time limit stopped a run."""
    read_paths: list[str]
    """The files of the test directory that the tests may depend on."""


class ObserveApiRequest(TypedDict):
    """Runs the tests in `code` on the CPU to record the calls of `api`, then the `examples` until one is usable."""

    api: str
    code: str
    examples: list[str]
    documented_example: str | None
    """The program in the docstring, which is preferred to `examples`."""
    substitutions: list[tuple[int, str, str | None]]
    """The index and name of a parameter, and a value with which one call is repeated to see if it fails."""


class ObservedArgument(TypedDict):
    """An argument of an observed call."""

    key: int | str
    """Its position, not counting the receiver, or its keyword."""
    type: str
    """The name of its class; empty for a mock or a class of the test."""
    text: str
    """Its literal, or a placeholder such as `<Node>`."""


class ObservedError(TypedDict):
    """An exception that torch, and not the test, raised."""

    exception: str
    message: str
    frames: list[tuple[str, int]]
    """The file and line of each Python frame below the script."""


class ObservedApiCall(TypedDict, total=False):
    """One call of the API. It has either `error`, or `result_type` and the fields after it."""

    arguments: list[ObservedArgument]
    receiver: str
    """The literal or placeholder of the receiver, if it is a tensor."""
    subclass: str
    """The class of the receiver, if that replaces the API with a method that only raises."""
    probed_key: int | str
    """The key of the argument that was replaced with None; 0 for the assignment of a property."""
    error: ObservedError
    result_type: str
    receiver_subclass: str
    """The nearest class of torch that the receiver has, if that is a subclass of the API's class."""
    returned_key: int | str
    """The key of the argument that is the result, or `self`."""
    program: str
    """A program that repeats the call, if the receiver and all arguments have short literals."""
    changed_keys: list[int | str]
    """The keys of the arguments that changed, and `self.NAME` for an attribute of the receiver."""
    settings: list[dict[str, str]]
    """The values of the script's getters before and after the call and, for a context manager, inside and after it."""


class ObserveApiReply(TypedDict, total=False):
    """The recorded `calls`, and the first usable example as an interactive session."""

    calls: list[ObservedApiCall]
    example: str
    is_example_documented: bool


class _RunOptions(TypedDict, total=False):
    """The optional fields of `ScriptRequest` and `UpstreamTestRequest`."""

    api: str | None
    """The API for which to report whether it gets data that is on the device."""
    selection: Sequence[str]
    """The classes or tests of a script to run; by default, all."""
    card_count: int
    """The number of devices that the script needs; by default, one."""
    switches_device: bool
    """The script selects the last device, and gets two if the host has them."""
    multiprocess: bool
    """The upstream test may start local processes, and gets all devices of the host."""
    shared_path: str | None
    """The file of the torch package that defines the upstream test, and that `text` replaces."""


class ScriptRequest(_RunOptions):
    """Runs `code` as the main module, from a file called `name`."""

    kind: Literal["script"]
    name: str
    code: str


class UpstreamTestRequest(_RunOptions):
    """Runs all variants of `test`, given as `Class.method`, of the file `path` under the test directory `root`."""

    kind: Literal["upstream"]
    root: str
    path: str
    test: str
    opinfo: str | None
    """Run only the variants for this entry of an OpInfo, ModuleInfo or OptimizerInfo table."""
    indirect: bool
    """The test reaches `api` through another API, without naming it."""
    text: str | None
    """The content to use in place of the file's own."""


TargetRequest = Union[ScriptRequest, UpstreamTestRequest]


class RunTestsRequest(TypedDict):
    """What to run, and on which type of device."""

    target: TargetRequest
    device: str


class RunTestsReply(TypedDict, total=False):
    """The raw result of a run. Fields without a description are those of `model.run.Run`."""

    environment: dict[str, str]
    results: dict[str, str]
    on_device: list[str]
    synchronized: bool | None
    reach: str | None
    selected: list[str]
    """The variants of the upstream test that were run."""
    variables: dict[str, str]
    """The environment variables that the task set, and that the reproducing command needs."""
    silent_fallbacks: list[str | None]
    """The operators that computed on the CPU without a warning; None for one whose name is unknown."""
    host_problem: str
    """Why the host could not run the tests."""
    start_failed: bool
    """The device did not initialize, so another one is worth trying."""
    cpu_seconds: float
    # Added by the launcher.
    started: str
    duration: float
    needs: str
    required_card_count: int
    failure_reports: list[str]
    """The shortened report of each failed test or subtest of a script on an NPU, since the log may be truncated."""
    reproducers: list[dict[str, Any]]
    # Only in the reply that is reconstructed from a pasted log, which need not name every test.
    basis: str
    outcomes: Collection[str]
    count: int
    caveats: list[str]
    used_device: bool


class ReduceFailuresRequest(TypedDict):
    """Derives standalone scripts from the `failure_reports` of the script `code`, called `name`, which tests `api`."""

    name: str
    code: str
    api: str
    device: str
    failure_reports: list[str]


class ReduceFailuresReply(TypedDict, total=False):
    """The scripts that reproduce the failures."""

    reproducers: list[dict[str, Any]]
    """The fields of each `model.run.Reproducer`."""


ObjectInfoByName = dict[str, Union[ResolvedObject, UnresolvedObject]]
CalleesByOperator = dict[str, dict[str, list[list[str]]]]
"""By API or aten operator, and input dtype, the operators to which it passed that dtype: one list per call."""

FORK_SERVER = RuntimeTask[ForkServerRequest, EmptyMessage]("fork_server")
FIND_TORCH = RuntimeTask[EmptyMessage, FindTorchReply]("find_torch")
BUILD_REHEARSAL = RuntimeTask[BuildRehearsalRequest, BuildRehearsalReply]("build_rehearsal")
CHECK_DEVICE = RuntimeTask[CheckDeviceRequest, CheckDeviceReply]("check_device")
INSPECT_OBJECTS = RuntimeTask[InspectObjectsRequest, ObjectInfoByName]("inspect_objects")
GENERATE_TESTS = RuntimeTask[GenerationRequest, dict[str, GenerationResult]]("generate_tests")
TRACE_OPERATORS = RuntimeTask[GenerationRequest, dict[str, GenerationResult]]("trace_operators")
TRACE_COMPOSITES = RuntimeTask[EmptyMessage, CalleesByOperator]("trace_composites")
TRACE_CALLS = RuntimeTask[TraceCallsRequest, dict[str, ObservedTest]]("trace_calls")
INJECT_FAULTS = RuntimeTask[InjectFaultsRequest, InjectFaultsReply]("inject_faults")
OBSERVE_API = RuntimeTask[ObserveApiRequest, ObserveApiReply]("observe_api")
RUN_TESTS = RuntimeTask[RunTestsRequest, RunTestsReply]("run_tests")
REDUCE_FAILURES = RuntimeTask[ReduceFailuresRequest, ReduceFailuresReply]("reduce_failures")
