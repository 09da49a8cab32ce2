"""The checks of `npubook doctor`."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from npubook.errors import NpubookError
from npubook.execution import runner
from npubook.execution.host_errors import diagnose_host_error
from npubook.forecast.support import OperatorSupport
from npubook.model.run import Run
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.runtime.protocol import ScriptRequest
from npubook.runtime.tasks.build_rehearsal import get_compiler_command
from npubook.workflow.context import BatchContext
from npubook.workspace.forecast_sources import CANN_REPOSITORIES, OP_PLUGIN_NAME, get_repository_name
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.torch_npu import CI_BRANCH
from npubook.workspace.trees import GitTree
from npubook.workspace.versions import Version, Workspace

_SMOKE_TEST = """\
import torch
from torch.testing._internal.common_utils import TestCase, run_tests

class TestSum(TestCase):
    def test_sum(self):
        accelerator = getattr(torch, "accelerator", None)
        device = accelerator.current_accelerator() if accelerator and accelerator.is_available() else "cpu"
        self.assertEqual(torch.ones(2, device=device).sum().item(), 2)

if __name__ == "__main__":
    run_tests()
"""


@dataclass(frozen=True)
class Diagnostic:
    """The result of checking the component `name`, with any advice in `fix`."""

    name: str
    state: Literal["ok", "missing", "broken"]
    detail: str
    fix: str = ""


def check_workspace(workspace: Workspace, names: Sequence[str]) -> Iterator[tuple[str | None, list[Diagnostic]]]:
    """Yield None with the diagnostics of `workspace` itself, then each version's name with its diagnostics.

    Only the versions in `names` are checked, or all of them if `names` is empty.
    """
    versions = [workspace.get_version(name) for name in names] or list(workspace.versions.values())
    diagnostics = [_check_docs(workspace), _check_rehearsal_compiler()]
    if not versions:
        problem = "none is listed, and this environment has no torch"
        diagnostics.append(Diagnostic("versions", "broken", problem, "run `npubook init`"))
    yield None, diagnostics
    for version in versions:
        yield version.name, list(_check_version(version))


def _check_docs(workspace: Workspace) -> Diagnostic:
    """Check that torch_npu's API support pages can be read, and list the versions that they cover."""
    fix = "set `torch_npu:` to a clone of Ascend/pytorch that has its master branch"
    try:
        docs = BatchContext(workspace).support_docs
        versions = docs.scope.versions if docs else ()
    except NpubookError as error:
        return Diagnostic("docs", "broken", str(error), fix)
    if not versions:
        return Diagnostic("docs", "broken" if docs else "missing", "no support pages, so chapter 4 stays open", fix)
    return Diagnostic("docs", "ok", ", ".join(versions))


def _check_version(version: Version) -> Iterator[Diagnostic]:
    """Yield the diagnostics of the source, tests, target branch and interpreter of `version`.

    If the source cannot be read, the other checks are skipped.
    """
    try:
        origin = version.source.origin
        detail = f"torch {origin.torch}" if origin.torch else f"{origin.ref} at {origin.commit}"
        yield Diagnostic("source", "ok", detail)
    except NpubookError as error:
        yield Diagnostic("source", "broken", str(error), "correct this version in the workspace file")
        return
    fix = "set `pytorch:` to a clone that has this version's ref, or `tests:` to its test/ directory"
    try:
        if tests := version.tests:
            yield Diagnostic("tests", "ok", f"{len(tests.list_paths('test', '.py'))} files in {tests.root}")
        else:
            yield Diagnostic("tests", "missing", "no community tests, so chapters 2 and 3 stay open", fix)
    except NpubookError as error:
        yield Diagnostic("tests", "broken", str(error), fix)
    with contextlib.suppress(NpubookError):  # the `docs` check reports a clone that cannot be read
        if version.target_branch.is_missing:
            name = version.target_branch.name
            problem = f"the `torch_npu:` clone has no branch {name}, so no patch is written"
            yield Diagnostic("branch", "missing", problem, f"in that clone, run `git fetch REMOTE {name}:{name}`")
    yield from _check_forecast(version)
    if version.interpreter is None:
        problem = "nothing can run; results are inferred"
        yield Diagnostic("interpreter", "missing", problem, "set `python:` for this version")
    else:
        yield _check_cpu(version.interpreter)
        yield _check_npu(version.interpreter)


def _check_forecast(version: Version) -> Iterator[Diagnostic]:
    """Check the clones from which `version` is forecast, and yield a diagnostic for each file that cannot be read."""
    fix = "run `npubook init --clone`, or set `op_plugin:` and `cann:` to clones"
    try:
        sources = version.forecast_sources
        if isinstance(version.npu_branch, GitTree) and not version.ci_branch:
            problem = f"`torch_npu:` has no branch {CI_BRANCH}, so recorded failures are not cited"
            yield Diagnostic(
                CI_BRANCH, "missing", problem, f"in a clone, run `git fetch REMOTE {CI_BRANCH}:{CI_BRANCH}`"
            )
    except NpubookError as error:
        yield Diagnostic("forecast", "broken", str(error), "correct the path in the workspace file")
        return
    trees = {get_repository_name(tree): tree for tree in sources.cann}
    missing_names = [OP_PLUGIN_NAME] * (not sources.op_plugin) + [
        name for name in CANN_REPOSITORIES if name not in trees
    ]
    if missing_names:
        consequence = "their operators have no forecast" if sources.op_plugin and trees else "dtypes are not forecast"
        yield Diagnostic("forecast", "missing", f"no clone of {', '.join(missing_names)}, so {consequence}", fix)
    if not sources.op_plugin:
        return
    support = OperatorSupport(version)
    commits = ", ".join(
        f"{name} {tree.commit[:9]}" for name, tree in ({OP_PLUGIN_NAME: sources.op_plugin} | trees).items()
    )
    overload_count = len(support.registered_overloads)
    state: Literal["ok", "broken"] = "ok" if overload_count else "broken"
    yield Diagnostic("forecast", state, f"{overload_count} overloads from {commits}", "" if overload_count else fix)
    if commit := sources.missing_pin:
        detail = f"the op-plugin clone lacks {commit[:9]}, which torch_npu pins, so its HEAD is read"
        yield Diagnostic("forecast", "missing", detail, f"in that clone, run `git fetch origin {commit}`")
    for source_problem in support.problems:
        detail = f"{source_problem.repository}/{source_problem.file}: {source_problem.reason}"
        yield Diagnostic("forecast", "missing", detail)


def _check_cpu(interpreter: Interpreter) -> Diagnostic:
    """Check that `interpreter` has the dependencies of PyTorch's test framework, and passes a test on the CPU."""
    if packages := [name for name in interpreter.installation.missing if name != "torch_npu"]:
        fix = f"{interpreter.python} -m pip install {' '.join(packages)}"
        return Diagnostic("interpreter", "broken", f"PyTorch's test framework needs {' and '.join(packages)}", fix)
    run = _run_smoke_test(interpreter, DeviceSelection("cpu"))
    if run.status != "passed":
        detail = f"a CPU test did not pass: {run.problem or run.status}"
        return Diagnostic("interpreter", "broken", detail, "reinstall torch there")
    return Diagnostic("interpreter", "ok", f"Python {interpreter.installation.python}; a CPU test passes")


def _run_smoke_test(interpreter: Interpreter, selection: DeviceSelection) -> Run:
    """Run `_SMOKE_TEST` on the device of `selection`, and return the run."""
    request = ScriptRequest(kind="script", name="test_sum.py", code=_SMOKE_TEST)
    return runner.run_target(interpreter, selection, runner.TestTarget("test_sum.py", "", _SMOKE_TEST, request))[0]


def _check_rehearsal_compiler() -> Diagnostic:
    """Check that the C++ compiler that builds the rehearsal device is on PATH."""
    if compiler := shutil.which(get_compiler_command()[0]):
        return Diagnostic("rehearsal", "ok", f"{compiler} is there to build the device on first use")
    problem = f"the rehearsal device needs a C++ compiler, and {get_compiler_command()[0]} is not on PATH"
    return Diagnostic("rehearsal", "missing", problem, diagnose_host_error(problem, "")[1])


def _check_npu(interpreter: Interpreter) -> Diagnostic:
    """Check that a test passes on an NPU, by the same steps as any run: device check, lock, test and log analysis."""
    if "torch_npu" in interpreter.installation.missing:
        problem = "torch_npu is not installed, so tests run on CPU"
        return Diagnostic("npu", "missing", problem, diagnose_host_error(problem, "")[1])
    run = _run_smoke_test(interpreter, runner.select_requested_device(interpreter, "npu"))
    if run.status != "passed" or not run.used_device:
        detail = run.problem or f"a test that must pass on the device did not: {run.log[-300:]}"
        return Diagnostic("npu", "broken", detail, run.fix or "check the device with `npu-smi info`")
    environment = ", ".join(f"{key} {value or 'unknown'}" for key, value in run.environment.items())
    return Diagnostic("npu", "ok", f"a test passes on the device; {environment}")
