"""Imports a pasted log as a stated NPU run, and rejects a log that contradicts the statement."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from npubook.errors import NpubookError
from npubook.execution.failure_analysis import find_warnings
from npubook.execution.host_errors import find_host_error
from npubook.execution.logs import statements
from npubook.execution.logs.lines import LogLine, compile_wrapped_pattern, remove_line_breaks, split_lines
from npubook.execution.logs.matching import find_variant_devices, match_run_requirement
from npubook.execution.logs.selection import AmbiguousLabelsError, select_ranges
from npubook.execution.logs.sessions import LogSession, merge_results, parse_sessions
from npubook.execution.logs.statements import EnvironmentLabel
from npubook.execution.runner import parse_run_reply
from npubook.model.names import Release
from npubook.model.record import Record
from npubook.model.run import Run, RunRequirement
from npubook.runtime.device_names import REHEARSAL_NOTICE
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.runtime.launcher.process import TaskReply
from npubook.runtime.protocol import RunTestsReply
from npubook.util.redaction import find_private_names, redact_text, replace_private_names, strip_ansi_escapes
from npubook.verify import run_history

MAX_LOG_LENGTH = 5_000_000
_REHEARSAL_MARKER = compile_wrapped_pattern(
    re.escape(REHEARSAL_NOTICE).replace("\\ ", " ")
    + r"|rehearsal device does not implement|/rehearsal/[\da-f]{16}/torch_npu/"
)
_TRANSFER_BANNER = compile_wrapped_pattern(r"contrib/transfer_to_npu\.py:\d|cuda are replaced with torch\.Tensor\.npu")
_CPU_SETTINGS = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "ASCEND_RT_VISIBLE_DEVICES": "|-1"}
_WARNING_SETTINGS = {
    "TORCH_NPU_DISABLED_WARNING": "1",
    "TORCH_NPU_WARNING_DISABLE": "1",
    "PYTHONWARNINGS": r"i(gnore)?(::(User)?Warning)?(,.*)?",
    "TORCH_CPP_LOG_LEVEL": "(?i)error|fatal|2|3",
}
"""For each environment variable, the pattern of the values that have the effect."""
_LabelMatcher = Callable[[Sequence[EnvironmentLabel]], bool | None]


@dataclass(frozen=True)
class _PastedLog:
    """A pasted log, or the section of it that concerns one version and SoC, with its parsed test sessions."""

    lines: list[LogLine]
    sessions: list[LogSession]
    line_numbers: Sequence[int]
    """The lines of the original text that it covers, including blank ones."""

    @property
    def text(self) -> str:
        """Return the text of `lines`, joined by line feeds."""
        return "\n".join(line.text for line in self.lines)


def import_log(record: Record, text: str, soc: str, own_script: bool) -> tuple[Run, str]:
    """Convert the log `text` to a stated run of `record` on the NPU `soc`. Return the run and its redacted log.

    Only the sessions of the record's version and of the SoC's family are used. With `own_script`, the log is of
    the author's own test and is not matched to a run requirement. Raises `NpubookError` if the log is rejected.
    """
    if len(text) > MAX_LOG_LENGTH:
        raise NpubookError(f"the log is larger than {MAX_LOG_LENGTH // 1_000_000} MB")
    soc = _parse_soc(soc)
    text = re.sub(r"\r+\n?", "\n", strip_ansi_escapes(text))
    raw_lines, lines = text.split("\n"), split_lines(text)
    full_log = _PastedLog(lines, parse_sessions(lines), range(len(raw_lines)))
    if not any(session.has_test_output for session in full_log.sessions) and not find_host_error(full_log.text):
        reason = "it has no test results and no summary such as `Ran 6 tests` or `6 passed`"
        raise NpubookError(f"the text is no unittest or pytest log: {reason}")
    section = _restrict_log(full_log, _select_release(full_log, record) & _select_soc(full_log, soc))
    if section is not full_log and not section.sessions:
        raise NpubookError(f"the log's runs of {record.version} are on another SoC family than --soc {soc}")
    _require_npu(full_log, section, record)

    log = "\n".join(raw_lines[number] for number in section.line_numbers)
    reply = _build_reply(full_log, section, log)
    requirement = RunRequirement(subject="", script_hash="", command="", api=record.api)
    if not own_script:
        requirement = match_run_requirement(record, section.sessions)
    run, redacted_log = parse_run_reply(requirement, DeviceSelection("npu", {"device_name": soc}), reply, None)

    # `parse_run_reply` sees neither the other sections nor the middle of a long log, which may reveal private names.
    names = find_private_names(text)
    problem = run.problem and replace_private_names(run.problem, names)
    run = run.copy_with(log=replace_private_names(run.log, names), problem=problem)
    is_truncated = "\n[... left out ...]\n" in redacted_log
    return run, replace_private_names(redact_text(log) if is_truncated else redacted_log, names)


def _parse_soc(text: str) -> str:
    """Return the SoC name `text` in the form `Ascend910B3`. Raises `NpubookError` if it is not one."""
    match = re.fullmatch(r"(?i)(?:Ascend ?)?(\d{3}[\w-]{0,20})(?: NPU)?", text.strip(), re.ASCII)
    if not match:
        command = 'python3 -c "import acl; print(acl.get_soc_name())"'
        raise NpubookError(f"{text!r} is not a SoC name such as Ascend910B3; on the host, {command} prints it")
    return f"Ascend{match[1].upper()}"


def _select_release(section: _PastedLog, record: Record) -> set[int]:
    """Return the numbers of the lines of `section` that belong to the version of `record`.

    All lines are selected if the log names no other version. Raises `NpubookError` if it names only other versions, or
    if it is ambiguous which sessions match.
    """
    labels = statements.find_releases(section.lines)
    expected = run_history.get_record_release(record)
    is_branch_labelled = any(label.value == record.version for label in labels)
    releases = {Release.from_version(label.value).series for label in labels} - {Release()}

    def is_expected_label(label: EnvironmentLabel) -> bool:
        """Return whether `label` equals `record.version`, or either of its release and `expected` includes the other.

        If `expected` is unknown, accept the log's only release series, unless it is in a heading or another label
        equals `record.version`.
        """
        release = Release.from_version(label.value)
        if label.value == record.version or not release:
            return label.value == record.version
        if expected:
            return expected.includes_release(release) or release.includes_release(expected)
        return label.source != "heading" and not is_branch_labelled and len(releases) == 1

    def is_expected(group: Sequence[EnvironmentLabel]) -> bool | None:
        """Return whether the most specific labels of `group` match the record's version; None if they conflict.

        Among conflicting labels from a path, one match suffices.
        """
        # A branch name is less specific than a release, unless the record's release is unknown.
        preferred = [label for label in group if bool(Release.from_version(label.value)) == bool(expected)]
        headings = [label for label in group if label.source == "heading" and not expected]
        matches = set(map(is_expected_label, [*preferred, *headings] if preferred else group))
        return any(matches) if len(matches) == 1 or group[0].source == "path" else None

    return _select_sessions(section, labels, is_expected, "version", record.version)


def _select_soc(section: _PastedLog, soc: str) -> set[int]:
    """Return the numbers of the lines of `section` that belong to the hardware family of `soc`.

    All lines are selected if the log names no other family. Raises `NpubookError` if it names only other families, or
    if it is ambiguous which sessions match.
    """
    families = statements.get_soc_families(soc)

    def is_expected(group: Sequence[EnvironmentLabel]) -> bool | None:
        """Return whether the labels of `group` share a hardware family with `soc`; None if only some do."""
        matches = {not families.isdisjoint(statements.get_soc_families(label.value)) for label in group}
        return matches.pop() if len(matches) == 1 else None

    return _select_sessions(section, statements.find_socs(section.lines), is_expected, "SoC family", f"--soc {soc}")


def _select_sessions(
    section: _PastedLog, labels: Sequence[EnvironmentLabel], is_expected: _LabelMatcher, label_kind: str, expected: str
) -> set[int]:
    """Return the numbers of the lines of `section` whose `labels` are accepted by `is_expected`.

    `is_expected` returns None for a group of labels that conflict. All lines are returned if there are no labels or all
    are accepted, and also for ambiguous labels if the first is from a path, or if there is one session and they are
    accepted as a group. Otherwise raises `NpubookError`, with `label_kind` and `expected` in the message, if no session
    matches or the labels are ambiguous.
    """
    distinct = list({(label.value, label.source): label for label in labels}.values())
    matches = [is_expected([label]) for label in distinct]
    if all(matches):
        return set(section.line_numbers)
    names = ", ".join(list(dict.fromkeys(label.value for label in distinct))[:8])
    origin = " in a path" if distinct[0].source == "path" else ""
    mismatch = NpubookError(f"the log names {names}{origin}, which is another {label_kind} than {expected}")
    if not (any(matches) and section.sessions):
        raise mismatch
    try:
        ranges = select_ranges(section.sessions, labels, is_expected, len(section.line_numbers))
    except AmbiguousLabelsError:
        if origin or (len(section.sessions) == 1 and is_expected(labels)):
            return set(section.line_numbers)
        problem = f"the log names more than one {label_kind} ({names}) and does not show which runs are"
        raise NpubookError(f"{problem} of {expected}; paste only those runs") from None
    if not ranges:
        raise mismatch
    return {number for numbers in ranges for number in numbers}


def _restrict_log(section: _PastedLog, numbers: set[int]) -> _PastedLog:
    """Return `section` parsed again with only the line `numbers`, or `section` itself if those are all its lines."""
    if len(numbers) == len(section.line_numbers):
        return section
    lines = [line for line in section.lines if line.number in numbers]
    return _PastedLog(lines, parse_sessions(lines), sorted(numbers))


def _find_setting(full_log: _PastedLog, section: _PastedLog, settings: dict[str, str]) -> str | None:
    """Return a `NAME=value` of `full_log` that matches `settings` and applies to a session of `section`, or None.

    `settings` maps environment variable names to regular expressions for their whole values. An inline assignment
    applies to the next session only, and any other one until it is overridden. An assignment after the last session
    applies to that session.
    """
    ends = [session.end_line for session in full_log.sessions] or [len(full_log.line_numbers)]
    selected = {session.end_line for session in section.sessions} or set(ends)
    assignments: list[list[statements.EnvironmentAssignment]] = [[] for _ in ends]
    for assignment in statements.find_assignments(full_log.lines, list(settings)):
        index = bisect_left(ends, assignment.line_number)
        if index < len(ends) or assignment.value is not None:  # the environment may be printed after the last session
            assignments[min(index, len(ends) - 1)].append(assignment)
    exported: dict[str, str | None] = {}
    for end, group in zip(ends, assignments, strict=True):
        values = exported | {assignment.name: assignment.value for assignment in group if assignment.line_number <= end}
        exported |= {assignment.name: assignment.value for assignment in group if not assignment.is_inline}
        trailing = [(assignment.name, assignment.value) for assignment in group if assignment.line_number > end]
        for name, value in [*values.items(), *trailing] if end in selected else ():
            if value is not None and re.fullmatch(settings[name], value):
                return f"{name}={value}"
    return None


def _require_npu(full_log: _PastedLog, section: _PastedLog, record: Record) -> None:
    """Raise `NpubookError` if the log shows that `section` ran on the rehearsal device or another non-NPU device."""
    text = remove_line_breaks(full_log.text)
    if _REHEARSAL_MARKER.search(text):
        raise NpubookError("the log is of the rehearsal device, which is no NPU")
    if cause := _find_setting(full_log, section, _CPU_SETTINGS) or statements.find_cpu_statement(section.lines):
        raise NpubookError(f"the log is of a CPU run: it shows `{redact_text(cause)}`")
    npu_devices = {None, "npu", "privateuse1"}
    if (record.patch and "transfer_to_npu" in record.patch.diff) or _TRANSFER_BANNER.search(text):
        npu_devices.add("cuda")
    devices = find_variant_devices(record, section.sessions)
    if devices and devices.isdisjoint(npu_devices):
        names = ", ".join(sorted(map(str, devices)))
        raise NpubookError(f"the log's tests are variants for another device ({names}), not for npu")


def _build_reply(full_log: _PastedLog, section: _PastedLog, log: str) -> TaskReply[RunTestsReply]:
    """Reconstruct a task reply from `section`, whose original text is `log`.

    `full_log` contains `section`, and is searched for commands and settings that disable its warnings. Raises
    `NpubookError` if a session is cut off before its verdict, unless a session of `section` has failed or has a
    `problem`.
    """
    sessions, text = section.sessions, section.text
    problem = next((session.problem for session in sessions if session.problem), None)
    has_failed = any(session.has_failed for session in sessions)
    if any(session.lacks_verdict for session in sessions) and not (problem or has_failed):
        raise NpubookError("the log is incomplete: a `Ran N tests` line has no `OK` or `FAILED` after it")
    results = merge_results(sessions)
    caveats: set[str] = {finding.kind for finding in find_warnings(text)}
    ends = {session.end_line for session in sessions}  # a command may precede the label of its section
    is_filtered = any(session.hides_warnings for session in [*sessions, *full_log.sessions] if session.end_line in ends)
    if is_filtered or _find_setting(full_log, section, _WARNING_SETTINGS):
        caveats.add("warnings_disabled")
    named_count = sum(outcome != "skipped" for outcome in results.values())
    data: RunTestsReply = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "basis": "stated",
        "results": results,
        "outcomes": {outcome for session in sessions for outcome in session.outcomes},
        "count": max([named_count, *(session.executed_count for session in sessions)]),
        "caveats": sorted(caveats),
        # Only torch_npu's allocator prints this, so device memory was in use.
        "used_device": "NPUCachingAllocator.cpp" in text,
    }
    if not sessions:
        data["host_problem"] = section.lines[-1].text[:300]
    elif problem and problem.startswith("ModuleNotFoundError") and not data["outcomes"]:
        data["host_problem"] = problem
    return TaskReply(data, log, "", problem)
