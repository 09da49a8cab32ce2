"""Recognizes host errors (CANN, driver, installation) by their log messages. They are no evidence about an API."""

import re

from npubook.execution.logs.lines import compile_wrapped_pattern, normalize_text, remove_line_breaks
from npubook.model.run import HostErrorKind

# The first match wins, so a cause precedes the errors that wrap it.
_MESSAGES: dict[HostErrorKind, str] = {
    "source_checkout": r"No module named 'torch_npu\._C'",
    "atb_library": r"undefined symbol: _ZNK?3atb|in the NNAL installation path",
    "version_mismatch": r"libtorch_npu\.so.{0,200}undefined symbol:? _Z\w{0,4}(3c10|5torch|2at)",
    "no_cann": r"lib(hccl|ascendcl|acl\w{0,40})\.so: cannot open shared object file|Please run 'source set_env\.sh'",
    "device_busy": r"dcmi module initialize failed\. ret is -8005",
    "visible_devices": r"set ASCEND_RT_VISIBLE_DEVICES:\S{0,100} error",
    "operator_package": r"\bE30006\b",
    "device_memory": r"(?s)\A(?=.*?\bEL0004\b).*?(error code is 507033|Failed to start the device)",
    "device_start": r"error code is 507033|Failed to start the device",
    "cann_python": r"AclSetCompileopt\(.{0,300}error code is 500001|No module named 'tbe\b",
    "runtime_init": r"aclInit(\([^)]{0,80}\))?,? (failed,? )?error code is|error code is 507008"
    r"|Failed to obtain the (SOC|soc) version",
    "hccl_init": r"\bE(J0001|J0003|I0019|I0020)\b|Failed to initialize the HCCP process"
    # The codes 1, 2 and 5 (invalid parameter, null pointer, unsupported) may come from the test's own options.
    r"|[Hh]ccl(CommInit\w{0,30}|GetRootInfo)\(.{0,200}\), error code is (?![125]\b)\d",
    "kernel_load": r"Parse dynamic kernel config fail",
    "backend_import": r"Failed to load the backend extension: torch_npu",
    "no_torch_npu": r"torch_npu is not installed",
    "no_device": r"torch finds no usable \w+ device",
    "framework_unpatched": r"has no attribute '_cuda_(getCompiledVersion|setDevice|setStream)'"
    r"|cannot import name '\w{0,80}NPU\w{0,80}' from 'torch\.testing\._internal",
    "no_compiler": r"needs a C\+\+ compiler",
}
_FIXES: dict[HostErrorKind, str] = {
    "source_checkout": "Python found torch_npu's source instead of the installed package; leave that directory or "
    "remove it from PYTHONPATH",
    "atb_library": "install the NNAL (ATB) package that matches CANN, and source its set_env.sh",
    "version_mismatch": "install the torch_npu release that was built for this torch",
    "no_cann": "install CANN, and set `setup:` (for a bundle, --setup) to its set_env.sh",
    "device_busy": "the device is probably held by another container; free it or choose another with "
    "ASCEND_RT_VISIBLE_DEVICES",
    "visible_devices": "set ASCEND_RT_VISIBLE_DEVICES to indices from 0 to N-1, in ascending order; in a container, "
    "CANN numbers the N devices from 0 whatever `npu-smi info` shows",
    "operator_package": "reinstall CANN's operator package for this SoC",
    "device_memory": "the device has no memory left to start; list the processes that use it with `npu-smi info`",
    "device_start": "check the device's health and driver with `npu-smi info`",
    "cann_python": "repair CANN's Python environment: source set_env.sh, install its Python packages, and use numpy<2 "
    "with CANN 8.2",
    "runtime_init": "CANN's runtime did not initialize; check the driver with `npu-smi info`, and that a container "
    "mounts the devices and the driver",
    "hccl_init": "HCCL did not initialize; stop the processes left on the device, wait a few seconds and run again",
    "kernel_load": "an operator's kernel did not load; check that CANN's kernels package matches this SoC and CANN "
    "release",
    "backend_import": "torch_npu does not import; the first error in the log is the cause",
    "no_torch_npu": "on an Ascend host, install torch_npu there and set `setup:` to CANN's set_env.sh; elsewhere, "
    "use --device rehearsal, or `npubook bundle` to transfer the tests to one",
    "no_device": "check the driver (`npu-smi info`, `nvidia-smi`), that torch was built for it, and which devices are "
    "visible",
    "framework_unpatched": "apply the patches in test_upstream/torch/ of torch_npu's version branch to the installed "
    "torch (on v2.7.1, run torch_env_patch.sh)",
    "no_compiler": "install g++, or name a compiler in CXX",
}
_ERROR_PATTERNS = {kind: compile_wrapped_pattern(pattern) for kind, pattern in _MESSAGES.items()}
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)")


def find_host_error(text: str) -> HostErrorKind | None:
    """Return the first kind of host error whose message is in `text`, line-wrapped or not; None if there is none."""
    text = f"{text}\n{remove_line_breaks(text)}"
    return next((kind for kind, pattern in _ERROR_PATTERNS.items() if pattern.search(text)), None)


def diagnose_host_error(problem: str, log: str) -> tuple[HostErrorKind | None, str]:
    """Return the kind of host error that the run's error message `problem` or its `log` shows, and a suggested fix.

    Without a known message, the kind is `missing_package` if `problem` has a `ModuleNotFoundError`, and otherwise None
    with generic advice. Call it only for a run that is already attributed to the host.
    """
    if kind := find_host_error(f"{problem}\n{normalize_text(log)}"):
        return kind, _FIXES[kind]
    if missing_module := _MISSING_MODULE.search(problem):
        return "missing_package", f"install the package that provides {missing_module[1]} in this interpreter"
    return None, "read the log, and check the interpreter with `npubook doctor`"
