"""Selects the NPU runs that the issue and the pull request show, and builds the commands that repeat them."""

import ast
import re
import shlex
from typing import Literal, NamedTuple

from npubook.model.names import TestId
from npubook.model.patch import UpstreamPatch
from npubook.model.record import Record
from npubook.model.run import Run
from npubook.patching.siblings import list_sibling_tests
from npubook.patching.trial_results import find_skip_reason, find_trial_obstacle
from npubook.runtime.shared_libraries import MISSING_LIBRARY_NOTICE
from npubook.search.shared_tests import is_shared_path
from npubook.util import python_ast

_DEVICE_IN_TEST_NAME = re.compile(r"(?i)(cpu|cuda|npu|privateuse1)(\b|_)")
_TORCH_PARENT_DIRECTORY = "\"$(python -c 'import torch; print(torch.__path__[0])')/..\""


class RunCommand(NamedTuple):
    """The shell commands that run one subject of a record."""

    kind: Literal["delivered", "script", "upstream", "patched"]
    """`delivered`: a file in torch_npu's repository. `script`: the issue's script. The others run in PyTorch's."""
    text: str
    needs_repair: bool = False
    """Whether `git apply` rejects the existing patch that `text` applies, until its hunks are corrected."""


def list_npu_runs(record: Record, delivered_only: bool = False) -> list[Run]:
    """Return the current NPU runs of `record` that have a result, by hardware and with the required subject first.

    With `delivered_only`, passing runs of a script that the pull request does not contain are omitted.
    """
    runs = [run for run in record.runs if run.device == "npu" and not run.stale]
    runs = [run for run in runs if run.has_failed or run.status == "passed"]
    subjects = list_required_subjects(record)
    if delivered_only:
        runs = [run for run in runs if run.subject in subjects or run.has_failed or not run.subject]
    return sorted(runs, key=lambda run: (run.sort_key, run.subject not in subjects))


def list_required_subjects(record: Record) -> list[str]:
    """Return the `Run.subject` of each test that verifies the plan of `record`.

    The script is one if it is delivered, or if it calls the API and the plan relies on no upstream test.
    """
    test, script = record.required_test, record.plan.script if record.plan else None
    has_script = script and (_find_delivered_path(record) or (not test and script.strength != "exists"))
    tests = test, *list_sibling_tests(record)
    return [*([script.name] if script and has_script else []), *(item.id for item in tests if item)]


def list_upstream_runs(record: Record) -> list[Run]:
    """Return the unedited trial run and the current runs of the upstream test that `record` relies on."""
    test, runs = record.required_test, (record.patch and record.patch.before, *record.runs)
    return [run for run in runs if test and run and run.subject == test.id and not run.stale]


def find_host_skip_reason(record: Record) -> str:
    """Return why the upstream test of `record` was skipped, if the reason names no device; otherwise empty."""
    runs = (run for run in list_upstream_runs(record) if find_trial_obstacle(run) == "skipped_on_host")
    return next(map(find_skip_reason, runs), "")


def list_skipped_libraries(record: Record) -> list[str]:
    """Return the missing shared libraries whose loading was skipped in a run of the upstream test of `record`."""
    logs = "\n".join(run.log for run in list_upstream_runs(record))
    return list(dict.fromkeys(re.findall(rf"{MISSING_LIBRARY_NOTICE}(\S+)", logs)))


def _find_delivered_path(record: Record) -> str | None:
    """Return the repository path of the test file that the plan of `record` delivers, or None."""
    plan = record.plan
    return (
        next((path for path in plan.files_by_repository_path if path not in plan.patch_paths), None) if plan else None
    )


def build_run_command(record: Record, subject: str, run: Run | None = None) -> RunCommand | None:
    """Return the commands that repeat `run` or, without one, that run `subject` on an NPU; None if they are unknown."""
    plan = record.plan
    requirements = (item for item in record.checks if item.subject == subject and not item.is_substitute)
    required_command = next((item.command for item in requirements), "")
    exact_command = "" if required_command.startswith("pytest ") else _find_exact_command(record, subject)
    command = run.command if run else exact_command or required_command
    if TestId(subject).qualified_name:
        return _build_upstream_command(record, TestId(subject), command, run)
    if not (plan and plan.script and subject == plan.script.name):
        return None
    variables = command.partition("python ")[0]
    if path := _find_delivered_path(record):
        return RunCommand("delivered", variables + shlex.join(["python", path, "-v", *plan.script.selection]))
    return RunCommand("script", variables + shlex.join(["python", subject, "-v"]))


def list_pending_commands(record: Record, delivered_only: bool) -> list[RunCommand]:
    """Return the commands of the required tests of `record` that have no NPU run. A patch is applied only once.

    `delivered_only` is as for `list_npu_runs`.
    """
    run_subjects = {run.subject for run in list_npu_runs(record, delivered_only)}
    subjects = (subject for subject in list_required_subjects(record) if subject not in run_subjects)
    commands: dict[str, RunCommand] = {}
    for command in filter(None, (build_run_command(record, subject) for subject in subjects)):
        previous_lines = commands[command.kind].text.split("\n") if command.kind in commands else []
        lines = dict.fromkeys([*previous_lines, *command.text.split("\n")])
        commands[command.kind] = command._replace(text="\n".join(lines))
    return list(commands.values())


def _find_exact_command(record: Record, subject: str) -> str:
    """Return the command, without variables, of a passed run of the upstream test `subject`; empty if there is none.

    It names the test exactly, unlike `-k`. It is also empty if the test's names depend on the device.
    """
    test = record.find_test(subject)
    runs = (run for run in record.runs if run.subject == subject and run.status == "passed" and not run.stale)
    commands = ("".join(run.command.partition("python ")[1:]) for run in runs) if test and not test.opinfo else ()
    return next((command for command in commands if not _DEVICE_IN_TEST_NAME.search(command)), "")


def _build_upstream_command(record: Record, test_id: TestId, command: str, run: Run | None) -> RunCommand | None:
    """Return `command`, or if it is empty one that selects `test_id`, after the command that applies its patch."""
    if not command and is_shared_path(test_id.path):
        return None
    if not command and record.plan and (test := record.required_test) and test.id == test_id:
        command = record.plan.upstream_command
    command = command or shlex.join(["python", test_id.path, "-v", "-k", test_id.method_name])
    patch = record.patch if record.patch and record.patch.is_required else None
    patch = patch if patch and test_id in (patch.test, *patch.sibling_tests) else None
    existing = patch.existing if patch and patch.state != "written" else None
    path = existing.path if existing else patch.target if patch else None
    if not (patch and patch.diff and path) or (run and not run.patched):
        return RunCommand("upstream", command)
    has_transfer = "transfer_to_npu" in patch.diff
    if has_transfer and not run:
        command = _select_npu_variants(command, patch)
    variables = {"TORCH_NPU_DEVICE_CAPABILITY": "0.0"} if has_transfer else {}
    apply_command = "git apply"
    if is_shared_path(test_id.path):
        variables |= {"BACKEND": "nccl" if has_transfer else "gloo", "WORLD_SIZE": "2", "TEMP_DIR": "/tmp"}
        apply_command = f"patch -p1 -d {_TORCH_PARENT_DIRECTORY}"
    prefix = "".join(f"{name}={value} " for name, value in variables.items() if f"{name}=" not in command)
    patch_file, repairs = f'"$TORCH_NPU/{path}"', existing.repairs if existing else ()
    apply_line = (
        f"tr -d '\\r' < {patch_file} | {apply_command}" if "crlf" in repairs else f"{apply_command} < {patch_file}"
    )
    return RunCommand("patched", f"{apply_line}\n{prefix}{command}", any(repair != "crlf" for repair in repairs))


def _select_npu_variants(command: str, patch: UpstreamPatch) -> str:
    """Return `command` with its `-k` pattern limited to `npu` variants, if the trial run of `patch` had only those."""
    trial_run = patch.after or patch.before
    has_npu_variants = trial_run and trial_run.results and all("_npu" in name for name in trial_run.results)
    return re.sub(r"^(python .* -k )(\w+)$", r"\1'*\2*_npu*'", command) if has_npu_variants else command


def strip_file_header(code: str) -> str:
    """Return the script `code` without the leading comments and the docstring that a file in the repository needs."""
    try:
        module = python_ast.parse_module(code)
    except python_ast.PARSE_ERRORS:
        return code
    body = module.body[ast.get_docstring(module) is not None :]
    return "\n".join(re.split(r"\r\n|\n|\r", code)[python_ast.get_first_line(body[0]) - 1 :]) if body else code
