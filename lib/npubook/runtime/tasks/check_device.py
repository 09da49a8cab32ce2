"""Task: list the accelerators of this host, or check that one works by running an operator on it."""

import contextlib
import importlib.util
import os
import re
import subprocess
import sys
import traceback
from typing import Any

from .. import audit_hook
from ..device_names import get_backend_name
from ..garbage_collection import disable_gc
from ..introspection import format_root_cause
from ..launcher.devices import VISIBILITY_VARIABLES
from ..protocol import CHECK_DEVICE, CheckDeviceReply, CheckDeviceRequest, TaskContext


class UnusableDeviceError(Exception):
    """The device cannot be used, for a reason that the message explains without a traceback."""


def get_device_module(device: str) -> Any:
    """Return the module of `device`, such as `torch.npu`.

    Raises `UnusableDeviceError` unless the device is available and is the one that `torch.accelerator` selects.
    """
    backend = get_backend_name(device)
    if device == "npu" and importlib.util.find_spec("torch_npu") is None:
        raise UnusableDeviceError("torch_npu is not installed in this interpreter")
    with disable_gc():
        import torch

    if backend == "npu" and hasattr(importlib.import_module("torch_npu"), "REHEARSAL") != (device == "rehearsal"):
        raise UnusableDeviceError(f"the torch_npu that this interpreter loads is not that of the {device} device")
    if not (hasattr(torch, backend) and getattr(torch, backend).is_available()):
        raise UnusableDeviceError(f"torch finds no usable {backend} device")
    if hasattr(torch, "accelerator") and getattr(torch.accelerator.current_accelerator(), "type", None) != backend:
        raise UnusableDeviceError(f"torch.accelerator does not lead to {backend}")
    return getattr(torch, backend)


def diagnose_error(error: Exception) -> str:
    """Return a one-line message for `error`, which is being handled.

    For anything but an `UnusableDeviceError`, print the traceback and describe the root cause.
    """
    if isinstance(error, UnusableDeviceError):
        return str(error)
    traceback.print_exc()
    return format_root_cause(error)


def _get_ascend_versions() -> dict[str, str]:
    """Return the version of torch_npu, and those of npu-smi and CANN where they can be queried."""
    torch_npu, versions = sys.modules["torch_npu"], {}
    with contextlib.suppress(OSError, subprocess.SubprocessError):  # a container may lack npu-smi
        output = subprocess.run(["npu-smi", "info"], capture_output=True, text=True, timeout=30, check=False).stdout
        versions["npu-smi"] = "".join(re.findall(r"npu-smi +(\S+)", output)[:1])
    with contextlib.suppress(Exception):  # older releases lack this function
        versions["CANN"] = torch_npu.npu.utils.get_cann_version("CANN")
    return {**versions, "torch_npu": torch_npu.__version__}


def start_device(device: str) -> Any:
    """Run one operator on the first visible device of the type `device`, and return the device module."""
    module = get_device_module(device)
    sys.modules["torch"].ones(2, device=get_backend_name(device)).sum().item()
    return module


def _list_device_ids(device: str) -> list[str]:
    """Return the IDs of the visible devices, as values for `VISIBILITY_VARIABLES`, without initializing any.

    They come from that environment variable, or else are numbered from 0. The rehearsal device has none.
    """
    device_count = get_device_module(device).device_count()
    if device == "rehearsal":
        return []
    visible_ids = re.findall(r"[^,\s]+", os.environ.get(VISIBILITY_VARIABLES[device], ""))
    return visible_ids[:device_count] or list(map(str, range(device_count)))


@CHECK_DEVICE.check_handler
def main(request: CheckDeviceRequest, context: TaskContext[CheckDeviceReply]) -> None:
    """Report the IDs of the visible devices, or start the first one and report its details, as `kind` requests.

    An exception is reported as the `problem`.
    """
    audit_hook.install_hook()
    device = request["device"]
    try:
        if request["kind"] == "list":
            context.report({"device_ids": _list_device_ids(device)})
        else:
            details = {"device_name": start_device(device).get_device_name(0)}
            context.report({"details": details | (_get_ascend_versions() if device == "npu" else {})})
    except Exception as error:
        context.report({"problem": diagnose_error(error)})
