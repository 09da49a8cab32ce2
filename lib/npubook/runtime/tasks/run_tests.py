"""Task: run a test script or one upstream test, and report each result."""

from __future__ import annotations

import ast
import contextlib
import os
import platform
import re
import sys
import unittest
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .. import audit_hook
from ..cpu_time import measure_cpu_seconds
from ..device_apis import always_uses_device, get_called_form
from ..device_names import REHEARSAL_NOTICE, get_backend_name
from ..garbage_collection import disable_gc
from ..instrumentation.child_processes import ChildMonitor, ModuleOverride
from ..instrumentation.pruning import prune_tests
from ..instrumentation.result_recorder import ResultRecorder
from ..introspection import iter_test_cases
from ..isolation import hide_accelerator
from ..loopback import restrict_to_loopback
from ..protocol import RUN_TESTS, RunTestsReply, RunTestsRequest, ScriptRequest, TaskContext, UpstreamTestRequest
from ..shared_libraries import skip_missing_libraries
from .check_device import diagnose_error, get_device_module, start_device

_CAPABILITY_VARIABLE = "TORCH_NPU_DEVICE_CAPABILITY"
RunContext = TaskContext[RunTestsReply]


def create_overlay_tree(root: str, path: str, text: str, overlay_root: str) -> str:
    """Create and return `overlay_root`, a tree of symlinks into `root` in which the file `path` contains `text`."""
    source, destination = root, overlay_root
    for part in path.split("/"):
        os.mkdir(destination)
        for name in set(os.listdir(source)) - {part}:
            os.symlink(os.path.join(source, name), os.path.join(destination, name))
        source, destination = os.path.join(source, part), os.path.join(destination, part)
    with open(destination, "w", encoding="utf-8") as file:
        file.write(text)
    return overlay_root


def set_default_capability(device: str, code: str, context: RunContext) -> None:
    """Set `TORCH_NPU_DEVICE_CAPABILITY` to `0.0` if it is unset, and report its value to `context`.

    This applies only if `device` is an NPU or the rehearsal device and `code` mentions `transfer_to_npu`. torch_npu's
    own default is None, which PyTorch's test framework cannot compare once CUDA appears to be available.
    """
    if get_backend_name(device) == "npu" and "transfer_to_npu" in code:
        context.report({"variables": {_CAPABILITY_VARIABLE: os.environ.setdefault(_CAPABILITY_VARIABLE, "0.0")}})


def run_script(script: ScriptRequest, device: str, context: RunContext, children: ChildMonitor) -> None:
    """Write `script` into the working directory and execute it as `__main__`, suppressing `SystemExit`.

    Unless `device` is the CPU, the usages of the script's `api` are tracked, and `reach` is reported if the API was
    seen with data on the CPU or on `device`, here or by `children`, or if it is a device API that was called.
    """
    from ..instrumentation.device_tracker import HOOK_NAME, create_tracker

    with open(script["name"], "w", encoding="utf-8", newline="") as file:
        file.write(script["code"])
    set_default_capability(device, script["code"], context)
    api = script.get("api") or ""
    tracker = create_tracker(get_called_form(api, script["code"], get_backend_name(device)), device)
    tree = ast.parse(script["code"], script["name"])
    if tracker:
        tracker.instrument_tree(tree, None)
    runtime_main, module = sys.modules["__main__"], ModuleType("__main__")
    vars(module).update({"__file__": os.path.abspath(script["name"]), HOOK_NAME: tracker})
    sys.modules["__main__"] = module
    with contextlib.suppress(SystemExit):
        exec(compile(tree, script["name"], "exec", dont_inherit=True), vars(module))
    sys.modules["__main__"] = runtime_main
    # The lower levels prove nothing: a script may reach the API without naming it or passing it a tensor.
    if tracker and tracker.reach_level != "not_seen" and always_uses_device(api):
        context.report({"reach": "device_call", "used_device": True})
    elif tracker and (reach := _merge_reach(tracker.reach_level, children)) in ("cpu", "device"):
        context.report({"reach": reach})


def _merge_reach(reach: str, children: ChildMonitor) -> str | None:
    """Return the highest of `reach` and the levels that `children` reported.

    A child does not observe every kind of API, so after a child has reported, `not_seen` becomes None: unknown.
    """
    from ..instrumentation.device_tracker import REACH_LEVELS

    child_levels = children.read_events("reach")
    level: str = max([reach, *child_levels], key=REACH_LEVELS.index)
    return None if child_levels and level == "not_seen" else level


def prepare_test_files(target: UpstreamTestRequest, device: str, context: RunContext, children: ChildMonitor) -> str:
    """Put the `text` of `target` in place of its file, also for `children`, and return the test directory to use."""
    root, text, shared_path = target["root"], target["text"], target.get("shared_path")
    if text is not None:
        set_default_capability(device, text, context)
        if shared_path:
            children.override = ModuleOverride.write_module(shared_path, text, context.temp_directory)
        else:
            root = create_overlay_tree(root, target["path"], text, os.path.join(context.temp_directory, "test"))
    if shared_path:
        # The files that instantiate shared distributed tests take these from the environment.
        uses_accelerator = "transfer_to_npu" in (text or "") or device == "cuda"
        variables = {"BACKEND": "nccl" if uses_accelerator else "gloo", "WORLD_SIZE": "2"}
        variables = {name: os.environ.setdefault(name, value) for name, value in variables.items()}
        os.environ.setdefault("TEMP_DIR", context.temp_directory)
        capability = {name: os.environ[name] for name in [_CAPABILITY_VARIABLE] if name in os.environ}
        context.report({"variables": {**capability, **variables, "TEMP_DIR": "/tmp"}})
    return root


def run_upstream_test(target: UpstreamTestRequest, device: str, context: RunContext, children: ChildMonitor) -> None:
    """Import the file of the upstream test `target`, and run the test's variants for `device`.

    The target's `text` replaces its file, and its `opinfo` filters the variants. Report the `selected` variants and
    the `reach` of its `api`, here or in `children`. On the CPU and the rehearsal device, other tests are pruned, and
    the audit hook denies subprocesses and writes outside the temporary directory.
    """
    from ..instrumentation.device_tracker import HOOK_NAME, create_tracker
    from ..instrumentation.step_limit import seed_generators
    from ..instrumentation.upstream_files import import_test_file

    root = prepare_test_files(target, device, context, children)
    backend, path, tracker = get_backend_name(device), target["path"], create_tracker(target.get("api"), device)
    is_accelerator, method = device not in ("cpu", "rehearsal"), target["test"].rpartition(".")[2]
    with open(os.path.join(root, path), encoding="utf-8-sig") as file:
        tree = ast.parse(file.read()) if is_accelerator else prune_tests(file.read(), [method])
    if tracker:
        tracker.instrument_tree(tree, method)
    if not is_accelerator:
        skip_missing_libraries()
    seed_generators()
    module = import_test_file(root, path, tree, {HOOK_NAME: tracker})
    if not is_accelerator:  # CANN and CUDA start compilers and write caches of their own
        audit_hook.install_hook(context.temp_directory)
        children.is_sandboxed = True
    tests = list(iter_test_cases(module, target["test"], backend, target["opinfo"]))
    context.report({"selected": [test.id().partition(".")[2] for test in tests]})
    if tracker:
        tracker.reach_level = "not_seen"  # calls made while importing the file do not count for the test
        if target["indirect"] or tracker.is_name_shadowed(module):
            tracker.track_indirect_calls()
    unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(tests))
    sys.setprofile(None)
    context.report({"reach": _merge_reach(tracker.reach_level, children) if tracker else None})


def get_os_name() -> str:
    """Return the name of the Linux distribution, or else that of the operating system."""
    with contextlib.suppress(OSError), open("/etc/os-release", encoding="utf-8") as file:
        if match := re.search(r'(?m)^PRETTY_NAME="?([^"\n]+)', file.read()):
            return match[1]
    return platform.system()


def prepare_device(device: str) -> Any:
    """Make `device` the one that tests select. Return its module, such as `torch.npu`, or None for the CPU.

    For the CPU, the accelerator is hidden. The rehearsal device prints `REHEARSAL_NOTICE`, and any other device runs
    one operator. Raises `UnusableDeviceError` if the device is unavailable.
    """
    with disable_gc():  # PyTorch's `TestCase` collects garbage around each test, which then skips these objects
        import torch  # noqa: F401 (an import error takes precedence over the checks below)

    if device == "cpu":
        hide_accelerator()
        return None
    if device == "rehearsal":
        print(REHEARSAL_NOTICE)
        return get_device_module(device)
    return start_device(device)


@contextlib.contextmanager
def detect_fallbacks(device: str, context: RunContext, children: ChildMonitor) -> Iterator[None]:
    """Report the operators of `device` that compute on the CPU without a warning inside the block.

    On an NPU they are observed, in this process or in `children`. The rehearsal device forecasts them if it emulates.
    """
    operators: list[str | None] = []

    def add_operator(name: str | None) -> None:
        """Append `name` to `operators` if it is new, and then report the whole list as `silent_fallbacks`."""
        if name not in operators:
            operators.append(name)
            context.report({"silent_fallbacks": operators})

    if device == "rehearsal" and (emulator := sys.modules["torch_npu"].kernels.emulator):
        emulator.on_silent_fallback = add_operator
    if device != "npu":
        yield
        return
    with disable_gc():
        from ..instrumentation.fallbacks import FallbackDetector

    with FallbackDetector("npu", add_operator).intercept_copies():
        yield
    for name in children.read_events("fallback"):
        add_operator(name)


@RUN_TESTS.check_handler
def main(request: RunTestsRequest, context: RunContext) -> None:
    """Run the target. A device that does not start, or a missing package other than torch, is a `host_problem`."""
    audit_hook.install_hook()
    target, device = request["target"], request["device"]
    context.report({"environment": {"OS": get_os_name(), "architecture": platform.machine()}})
    # Some versions of the test framework parse it on import.
    sys.argv[:] = [target["name"] if target["kind"] == "script" else "test", "-v", *target.get("selection", ())]
    children = ChildMonitor(device, target.get("api"), context.temp_directory)
    try:
        recorder = ResultRecorder(context.report, device, prepare_device(device), children)
    except Exception as error:
        context.report({"host_problem": diagnose_error(error), "start_failed": True})
        return
    recorder.install_hooks()
    restrict_to_loopback(device)
    is_simulated_script = target["kind"] == "script" and device in ("cpu", "rehearsal")
    if is_simulated_script or target.get("multiprocess") or "card_count" in target:
        children.start_monitoring()
    sys.dont_write_bytecode = True  # keeps `__pycache__` out of the user's test directory
    try:
        with detect_fallbacks(device, context, children):
            if target["kind"] == "script":
                run_script(target, device, context, children)
            else:
                run_upstream_test(target, device, context, children)
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] == "torch":
            raise
        context.report({"host_problem": diagnose_error(error)})
    context.report({"cpu_seconds": measure_cpu_seconds()})
    recorder.check_pending_errors()
