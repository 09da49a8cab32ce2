"""Executes one test run: selects the device, starts the task, and converts its reply to a `Run`."""

import functools
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from npubook.errors import NpubookError
from npubook.execution.failure_analysis import extract_findings, is_host_failure
from npubook.execution.host_errors import diagnose_host_error
from npubook.execution.npu_failures import classify_failures, parse_reproducers
from npubook.execution.packages import find_missing_package, format_install_command
from npubook.model.community_test import CommunityTest
from npubook.model.plan import GeneratedScript
from npubook.model.run import Emulation, LogFinding, Run, RunRequirement, RunStatus
from npubook.runtime.device_names import DEVICE_CHOICES
from npubook.runtime.launcher import devices
from npubook.runtime.launcher.devices import (
    TASK_TIMEOUT_SECONDS,
    VISIBILITY_VARIABLES,
    DeviceSelection,
    RehearsalOptions,
)
from npubook.runtime.launcher.process import CPU_ONLY_VARIABLES, RUNTIME_ENTRY_POINT, TaskReply, truncate_log
from npubook.runtime.protocol import RunTestsReply, ScriptRequest, TargetRequest, UpstreamTestRequest
from npubook.search.observation_index import ObservationIndex, RunKey, RunResult
from npubook.search.shared_tests import build_test_command, find_entry_path, find_instantiating_paths, is_shared_path
from npubook.util.files import compute_digest
from npubook.util.redaction import redact_text, strip_ansi_escapes
from npubook.workspace.interpreter import Installation, Interpreter
from npubook.workspace.trees import Tree, ensure_test_directory

MAX_FAILED_CASE_COUNT = 30
MAX_EXCERPT_LINE_COUNT = 120
MAX_EXCERPT_LINE_LENGTH = 600
_CARD_COUNT_DECLARATION = re.compile(r"(?m)^(?:WORLD_SIZE = |\s*@skipIfUnsupportMultiNPU\()(\d+)")
_COPIED_REPLY_KEYS = (
    "started",
    "basis",
    "used_device",
    "on_device",
    "reach",
    "needs",
    "required_card_count",
    "synchronized",
)


@dataclass(frozen=True)
class TestTarget:
    """A script or an upstream test to run. `RunRequirement` describes the fields that it shares."""

    name: str
    """The script's file name, or the upstream test's ID."""
    command: str
    """The shell command that reproduces the run."""
    content: str
    """The text of the test file, whose digest identifies the runs that are current."""
    request: TargetRequest
    calls_api: bool = True
    api: str | None = None
    """The API that it calls by name."""
    is_patched: bool = False
    required_backend: str | None = None
    """The only device type on which the result is meaningful, or several joined by " or "."""
    test_names: tuple[str, ...] = ()
    is_substitute: bool = False

    @property
    def requirement(self) -> RunRequirement:
        """The form of this target that a record stores."""
        return RunRequirement(
            subject=self.name,
            script_hash=compute_digest(self.content)[:16],
            command=self.command,
            api=self.api,
            patched=self.is_patched,
            calls_api=self.calls_api,
            tests=self.test_names,
            is_substitute=self.is_substitute,
        )


def validate_device_name(device: str) -> None:
    """Raise `NpubookError` if `device` is not in `DEVICE_CHOICES`."""
    if device not in DEVICE_CHOICES:
        raise NpubookError(f"device {device!r} is not one of {', '.join(DEVICE_CHOICES)}")


def select_requested_device(
    interpreter: Interpreter, requested_device: str, options: RehearsalOptions | None = None
) -> DeviceSelection:
    """Return the selection that the batch shares for `requested_device`, or else that of `devices.select_device`.

    `auto` gives the CPU without a device check if torch_npu is not installed. `options` configure the rehearsal
    device, whose shared selection is used only if it has the same ones. Raises `NpubookError` if `requested_device`
    is not in `DEVICE_CHOICES`.
    """
    validate_device_name(requested_device)
    if requested_device == "auto" and "torch_npu" in interpreter.installation.missing:
        return DeviceSelection("cpu")
    options = options or RehearsalOptions()
    shared = interpreter.shared_devices.get(requested_device)
    if shared and (shared.device != "rehearsal" or options.variables.items() <= shared.variables.items()):
        return shared
    return devices.select_device(interpreter, requested_device, options)


def count_required_cards(code: str) -> int:
    """Return the number of devices that `code` declares, with `WORLD_SIZE = N` or `skipIfUnsupportMultiNPU(N)`."""
    return max((int(count) for count in _CARD_COUNT_DECLARATION.findall(code)), default=1)


def build_script_target(script: GeneratedScript, api: str | None = None) -> TestTarget:
    """Return the target that runs the delivered file of `script`; in a file of torch_npu, only the added tests."""
    path = script.path if script.path and script.selection else script.name
    code, calls_api = script.delivered_text, script.strength != "exists"
    request = ScriptRequest(kind="script", name=path.rpartition("/")[2], code=code, selection=script.selection)
    if calls_api:
        request["api"] = api
    if (card_count := count_required_cards(script.code)) > 1:
        request["card_count"] = card_count
    if script.switches_device:
        request["switches_device"] = True
    command = shlex.join(["python", path, "-v", *script.selection])
    test_names = tuple(case.name.rpartition(".")[2] for case in script.cases)
    return TestTarget(script.name, command, code, request, calls_api, api, test_names=test_names)


def build_upstream_target(
    tests: Tree, upstream: CommunityTest, api: str | None = None, text: str | None = None
) -> TestTarget:
    """Return the target that runs the test `upstream` of `tests`, extracting a git tree's tests to the cache if needed.

    `text` is the patched content of the test's file, or None to run it unpatched. `api` is the API whose calls are
    tracked; it is ignored for a test that has an `opinfo` entry. A shared test of the torch package runs through the
    first file that instantiates it.
    """
    test_id, api = upstream.test_id, None if upstream.opinfo else api
    is_shared = is_shared_path(test_id.path)
    run_path = next(iter(find_instantiating_paths(tests, test_id)), test_id.path) if is_shared else test_id.path
    request: UpstreamTestRequest = {
        "kind": "upstream",
        "root": str(ensure_test_directory(tests)),
        "path": run_path.removeprefix("test/"),
        "test": test_id.qualified_name,
        "opinfo": upstream.opinfo,
        "api": api,
        "indirect": bool(upstream.through) or not upstream.roles,  # no roles: the search saw no usage in the test
        "text": text,
        "shared_path": test_id.path if is_shared else None,
        "multiprocess": not upstream.runnable,
    }
    pattern = "_".join(filter(None, [test_id.method_name, upstream.opinfo]))
    entry_path = run_path if is_shared else find_entry_path(tests, test_id)
    command, content = build_test_command(tests, entry_path, pattern), text or tests.read_text(test_id.path)
    return TestTarget(upstream.id, command, content, request, api=api, is_patched=text is not None)


def run_target(
    interpreter: Interpreter,
    selection: DeviceSelection,
    target: TestTarget,
    timeout_seconds: float = TASK_TIMEOUT_SECONDS,
    index: ObservationIndex | None = None,
) -> tuple[Run, str]:
    """Run `target` on the device of `selection`. Return the run, without a `log_file`, and its redacted log.

    The run of an upstream test on the CPU or the rehearsal device comes from `index` if it has one. A crash, a problem
    of the host and a failure of a multi-process test are not stored there, since they may not recur.
    """
    request = target.request

    def run_tests() -> RunResult[TaskReply[RunTestsReply]]:
        """Run the task, and return its reply."""
        reply = devices.run_tests(interpreter, selection, request, target.required_backend, timeout_seconds)
        status = _classify_status(reply, reply.data.get("results", {}).values(), truncate_log(reply.log))
        is_final_failure = status == "failed" and not request.get("multiprocess")
        return RunResult(reply, is_final_failure or status in ("passed", "skipped"))

    if index and request["kind"] == "upstream" and selection.device in ("cpu", "rehearsal"):
        untracked_fields = {"api": None, "indirect": False} if selection.device == "cpu" else {}
        inputs = {**request, **untracked_fields}, selection.device, dict(selection.variables), target.required_backend
        result = index.collect_result(RunKey(f"test/{request['path']}", repr(inputs)), run_tests)
    else:
        result = run_tests()
    test_root = request["root"] if request["kind"] == "upstream" else ""
    run, log = parse_run_reply(target.requirement, selection, result.value, interpreter.installation, test_root)
    return run.copy_with(cpu_seconds=0) if result.is_stored else run, log


def parse_run_reply(
    requirement: RunRequirement,
    selection: DeviceSelection,
    reply: TaskReply[RunTestsReply],
    installation: Installation | None,
    test_root: str = "",
    host_name: str | None = None,
) -> tuple[Run, str]:
    """Convert `reply`, from this host or another, to a run of `requirement`. Return the run and its redacted log.

    The run gets its status, findings and caveats from the reply and its log, and a diagnosis for a host error or an
    unusable NPU. `installation` is None for a pasted log. Its paths, the test directory `test_root` and `host_name`
    (default: this host) are redacted.
    """
    data = reply.data
    placeholders = {reply.scratch: "<scratch>", f"{reply.scratch}/test": "test", test_root: "test"}
    placeholders[selection.variables.get("PYTHONPATH", "")] = "<site-packages>"
    placeholders[str(RUNTIME_ENTRY_POINT.parent)] = "<npubook>"
    environment = {**data.get("environment", {}), **selection.details}
    if installation:
        placeholders |= {str(installation.prefix): "<env>", str(installation.site): "<site-packages>"}
        environment |= {"Python": installation.python, "torch": installation.torch or ""}
    raw_log = strip_ansi_escapes(truncate_log(reply.log))  # classified unredacted: redaction can alter a known message
    log = redact_text(raw_log, placeholders, host_name)
    results = data.get("results", {})
    outcomes = data.get("outcomes", results.values())
    status = _classify_status(reply, outcomes, raw_log)
    problem = data.get("host_problem") or reply.problem
    npu_problem = selection.problem if selection.device == "cpu" else None
    fault = fix = None
    if status == "host_error":
        fault, fix = diagnose_host_error(problem or "", raw_log)
    elif npu_problem:
        fault, fix = diagnose_host_error(npu_problem, selection.log)
    missing_package = find_missing_package(f"{problem}\n{raw_log}") if status != "passed" else None
    if missing_package and fault in (None, "missing_package"):
        python = shlex.quote(str(installation.prefix / "bin" / "python")) if installation else "python"
        fix = redact_text(format_install_command(missing_package, python), {}, host_name)
    findings = extract_findings(raw_log, requirement.api, selection.device == "rehearsal")
    # An NPU's detector also sees the fallbacks that warn, under other names; the rehearsal device's does not.
    if selection.device == "rehearsal" or not any(finding.kind == "cpu_fallback" for finding in findings):
        findings += tuple(LogFinding(kind="cpu_fallback", operator=name) for name in data.get("silent_fallbacks", ()))
    caveats = {*collect_caveats(findings, outcomes if status == "passed" else ()), *data.get("caveats", ())}
    if status == "passed" and data.get("basis") != "stated" and _has_missing_tests(requirement, results):
        caveats.add("tests_not_run")
    is_npu_failure = (
        selection.device == "npu" and status == "failed" and requirement.api and not requirement.is_upstream
    )
    redact = functools.partial(redact_text, path_placeholders=placeholders, hostname=host_name)
    has_torch_npu = installation is not None and "torch_npu" not in installation.missing
    fields = {
        "device": selection.device,
        "emulation": _describe_emulation(selection),
        "status": status,
        "tests": data.get("count", sum(outcome != "skipped" for outcome in results.values())),
        **requirement.model_dump(exclude={"api", "tests", "is_substitute"}),
        "command": _format_command(requirement.command, data, has_torch_npu and selection.device == "cpu"),
        "environment": environment,
        "results": results,
        "used_device": bool(data.get("on_device")),
        "caveats": sorted(caveats),
        "findings": findings,
        **(_describe_npu_failures(requirement, data, raw_log, redact) if is_npu_failure else {}),
        "problem": problem and redact_text(problem, placeholders, host_name),
        "npu_problem": npu_problem and redact_text(npu_problem, placeholders, host_name),
        "fault": fault,
        "fix": fix,
        "missing_package": missing_package,
        "duration_seconds": round(data.get("duration", 0), 2),
        "cpu_seconds": round(data["cpu_seconds"], 2) if "cpu_seconds" in data else None,
        "log": _build_log_excerpt(log),
        **{key: value for key, value in data.items() if key in _COPIED_REPLY_KEYS},
    }
    return Run.model_validate(fields), log


def _describe_npu_failures(
    requirement: RunRequirement, data: RunTestsReply, log: str, redact: Callable[[str], str]
) -> dict[str, object]:
    """Return the `Run` fields about the failures of the script `requirement` in `log`, after `redact`."""
    refused_dtypes, failed_cases = classify_failures(log, requirement.api)
    reproducers = data.get("reproducers")
    return {
        "refused_dtypes": refused_dtypes,
        "failed_cases": [redact(name) for name in failed_cases[:MAX_FAILED_CASE_COUNT]],
        "failed_case_count": len(failed_cases),
        "reproducers": None if reproducers is None else parse_reproducers(reproducers, redact),
    }


def _describe_emulation(selection: DeviceSelection) -> Emulation | None:
    """Return what the device of `selection` emulates, or None if it emulates nothing."""
    family, digest = selection.emulated_family, selection.rules_digest
    return Emulation(family=family, has_operator_rules=digest is not None, rules_digest=digest) if family else None


def collect_caveats(findings: Collection[LogFinding], outcomes: Collection[str]) -> set[str]:
    """Return the caveats for CPU fallbacks and float64 downcasts in `findings`, and for the tests' `outcomes`.

    `skipped` gives `skipped_tests`, and `expected_failure` gives `expected_failures`.
    """
    caveats_by_outcome = {"skipped": "skipped_tests", "expected_failure": "expected_failures"}
    log_caveats = {finding.kind for finding in findings} & {"cpu_fallback", "float64_downcast"}
    return {*log_caveats, *(caveat for outcome, caveat in caveats_by_outcome.items() if outcome in outcomes)}


def _has_missing_tests(requirement: RunRequirement, results: Collection[str]) -> bool:
    """Return whether a test of `requirement` is not in `results`, as when it is defined after `run_tests()`.

    A variant appends `_` and its parameters to the test's name, so a result belongs to the test with the longest name
    that matches. A name that `requirement` lists several times needs as many results.
    """
    missing_counts = Counter(requirement.tests)
    for result in results:
        names = [name for name in missing_counts if f"{result.rpartition('.')[2]}_".startswith(f"{name}_")]
        if names:
            missing_counts[max(names, key=len)] -= 1
    return any(count > 0 for count in missing_counts.values())


def _format_command(command: str, data: RunTestsReply, is_npu_hidden: bool) -> str:
    """Return `command` prefixed with the environment variables of the run in `data`.

    If `is_npu_hidden`, the variables that hide the NPU are used instead. If the run selected one to six tests, their
    exact names replace everything after the first three words of `command`; for more, their common prefix does.
    A pytest command keeps its arguments.
    """
    selected = [] if command.startswith("pytest ") else data.get("selected", [])
    if 0 < len(selected) <= 6:  # `-k` would also match longer names
        command = shlex.join([*shlex.split(command)[:3], *selected])
    elif method_names := [name.rpartition(".")[2] for name in selected]:
        command = shlex.join([*shlex.split(command)[:3], "-k", os.path.commonprefix(method_names)])  # noqa: RUF071
    cpu_variables = {name: value for name, value in CPU_ONLY_VARIABLES.items() if name != VISIBILITY_VARIABLES["cuda"]}
    variables = cpu_variables if is_npu_hidden else data.get("variables", {})
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), command])


def _classify_status(reply: TaskReply[RunTestsReply], outcomes: Collection[str], log: str) -> RunStatus:
    """Return the first status that applies: `host_error`, `crashed`, `failed`, `passed` or `skipped`.

    `host_error` needs a `host_problem` in the reply, or a failure or crash that `log` attributes to the host. `crashed`
    needs `reply.problem`, `failed` a `failed` or `error` among `outcomes`, and `passed` one passed test.
    """
    has_failed = "failed" in outcomes or "error" in outcomes
    if "host_problem" in reply.data or ((has_failed or reply.problem) and is_host_failure(log)):
        return "host_error"
    if reply.problem:
        return "crashed"
    return "failed" if has_failed else "passed" if "passed" in outcomes else "skipped"


def _build_log_excerpt(log: str) -> str:
    """Return `log` with long lines truncated, and without its middle if it has too many lines."""
    lines = log.strip("\n").split("\n")
    lines = [line[:MAX_EXCERPT_LINE_LENGTH] + "..." * (len(line) > MAX_EXCERPT_LINE_LENGTH) for line in lines]
    if len(lines) > MAX_EXCERPT_LINE_COUNT:
        half = MAX_EXCERPT_LINE_COUNT // 2
        lines[half:-half] = [f"[... {len(lines) - MAX_EXCERPT_LINE_COUNT} lines left out; see the log file ...]"]
    return "\n".join(lines)
