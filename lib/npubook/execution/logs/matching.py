"""Matches the sessions of a pasted log to one of a record's run requirements."""

import re
from collections.abc import Sequence

from npubook.errors import NpubookError
from npubook.execution.logs.session_builder import LogSession, merge_results
from npubook.model.names import TestId
from npubook.model.record import Record
from npubook.model.run import RunRequirement

_DEVICE_SUFFIX = re.compile(r"_(cpu|cuda|npu|privateuse1|meta|xpu|mps|hpu|xla)(?=_|$)")
_COMPARISON = re.compile(r"_(?:to|on|vs|with|from|as|and|against|like|equals?|match(?:es)?|empty)$")
_OWN_SCRIPT_HINT = "if it is of a test of your own, pass --own-script"


def match_run_requirement(record: Record, sessions: Sequence[LogSession]) -> RunRequirement:
    """Return the run requirement of `record` whose file and tests `sessions` ran.

    Raises `NpubookError` with the reason if none matches.
    """
    files = {name for session in sessions for name in session.files}
    candidates = [requirement for requirement in record.checks if files <= _get_file_names(requirement)]
    if record.checks and not candidates:
        expected_files = {name for requirement in record.checks for name in _get_file_names(requirement)}
        if other_files := files - expected_files:
            expected = " or ".join(sorted(expected_files))
            raise NpubookError(f"the log names another script, {min(other_files)}, not {expected}; {_OWN_SCRIPT_HINT}")
        raise NpubookError(f"the log holds runs of {' and '.join(sorted(files))}; import each file's log separately")
    candidates.sort(key=lambda requirement: not files <= _find_file_names(requirement.command))
    errors = []
    for requirement in candidates:
        is_match = _is_upstream_log if requirement.is_upstream else _is_script_log
        try:
            if is_match(record, requirement, sessions):
                return requirement
        except NpubookError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    targets = " or ".join(dict.fromkeys(requirement.subject for requirement in candidates)) or "a script of this record"
    verbose_hint = "" if any(session.classes for session in sessions) else "run it with -v, or "
    raise NpubookError(f"the log's tests are not those of {targets}; {verbose_hint}{_OWN_SCRIPT_HINT}")


def find_variant_devices(record: Record, sessions: Sequence[LogSession]) -> set[str | None]:
    """Return the device types, such as `npu`, of the named tests in `sessions` that were not skipped.

    The set contains None if one of these tests is not a per-device variant.
    """
    methods = {name for requirement in record.checks for name in _get_test_names(record, requirement)}
    results = merge_results(sessions)
    return {
        None if name in methods else _get_variant_device(name, class_name)
        for session in sessions
        for name, class_name in session.classes.items()
        if results.get(name) != "skipped"
    }


def _get_variant_device(name: str, class_name: str) -> str | None:
    """Return the device type in the test method `name`, or None if the test is not a per-device variant.

    `instantiate_device_type_tests` appends the device to the names of the class and of the method. The last accepted
    suffix is returned: `npu`, `privateuse1` and one that ends `class_name` in upper case are always accepted. Any other
    is rejected if `class_name` (empty if unknown) starts with `Test`, or after a word such as `to`, as in
    `test_copy_to_cpu`.
    """
    for suffix in reversed(list(_DEVICE_SUFFIX.finditer(name))):
        is_certain = class_name.endswith(suffix[1].upper()) or suffix[1] in ("npu", "privateuse1")
        if is_certain or not (class_name.startswith("Test") or _COMPARISON.search(name[: suffix.start()][-20:])):
            return suffix[1]
    return None


def _find_file_names(text: str) -> set[str]:
    """Return the base names of the `.py` files in `text`."""
    return set(re.findall(r"[^\s/\\'\"]+\.py\b", text))


def _get_file_names(requirement: RunRequirement) -> set[str]:
    """Return the base names of the `.py` files in the command and the target name of `requirement`."""
    return _find_file_names(f"{requirement.command} {requirement.subject}")


def _get_test_names(record: Record, requirement: RunRequirement) -> list[str]:
    """Return the names of the test methods that `requirement` runs, without device suffixes.

    For a script whose requirement lists no tests, they are read from the script of `record`.
    """
    if requirement.is_upstream:
        return [TestId(requirement.subject).method_name]
    script = record.plan and record.plan.script
    return list(requirement.tests) or re.findall(r"(?m)^ +def (test\w*)\(", script.code if script else "")


def _remove_device_suffix(name: str) -> str:
    """Return the test method `name` up to its last device suffix: `test_add` for `test_add_npu_float32`."""
    suffixes = list(_DEVICE_SUFFIX.finditer(name))
    return name[: suffixes[-1].start()] if suffixes else name


def _is_script_log(record: Record, requirement: RunRequirement, sessions: Sequence[LogSession]) -> bool:
    """Return whether the test names and counts in `sessions` fit the script that `requirement` runs.

    Every named test must be in the script or be a device variant of such a test. A run that failed, crashed or has no
    test count need not be complete. A passing log that names neither a test nor a file must have the script's test
    count. Raises `NpubookError` if a log that names one shows a pass of only some of the script's tests.
    """
    expected = _get_test_names(record, requirement)
    names = {name for session in sessions for name in session.classes}
    methods = {name if name in expected else _remove_device_suffix(name.partition("[")[0]) for name in names}
    total = max((total for session in sessions for total in session.test_counts), default=0)
    has_variants = methods != names
    if not methods <= set(expected) or (total > len(expected) and not has_variants):
        return False
    is_identified = bool(names) or any(session.files for session in sessions)
    if not total or any(session.problem or session.has_failed for session in sessions):
        return is_identified or total in (0, len(expected))
    has_all_names = methods == set(expected) and len(names) >= len(expected)
    is_complete = has_all_names or (total == len(expected) and not has_variants)
    if is_identified and not is_complete:
        counts = f"{len(methods) or total} of the {len(expected)}"
        raise NpubookError(f"the log shows only {counts} tests of {requirement.subject}; run the whole script")
    return is_complete


def _is_upstream_log(record: Record, requirement: RunRequirement, sessions: Sequence[LogSession]) -> bool:
    """Return whether `sessions` ran the upstream test of `requirement`.

    A log without test names matches only if it executed no test. Raises `NpubookError` if the log has only the
    test's variants for a device other than NPU or CUDA.
    """
    (method,) = _get_test_names(record, requirement)
    names = {name for session in sessions for name in session.classes}
    if not names:
        return not any(session.executed_count for session in sessions)
    selector = re.search(rf"-k ({re.escape(method)}\w*)", requirement.command)
    prefix = selector[1] if selector else method
    variants = {name for name in names if re.match(rf"{re.escape(prefix)}(?:$|[_\[])", name)}
    # `-k` also selects other tests with longer names. An observed run shows which names are this test's variants.
    observed_runs = [run for run in record.runs if run.subject == requirement.subject and run.basis == "observed"]
    if base_names := {_remove_device_suffix(name.rpartition(".")[2]) for run in observed_runs for name in run.results}:
        variants = {name for name in variants if _remove_device_suffix(name) in {*base_names, prefix} or name == prefix}
    is_match = bool(variants) and all(method in name for name in names)
    devices = {match[1] for name in variants for match in _DEVICE_SUFFIX.finditer(name[len(prefix) :])}
    if is_match and devices and devices.isdisjoint(("npu", "privateuse1", "cuda")):
        raise NpubookError(f"the log's tests are variants for another device ({min(devices)}), not for npu")
    return is_match
