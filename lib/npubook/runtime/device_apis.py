"""The names of device APIs, and their forms on an NPU. This module is cheap to import."""

import re

_ACCELERATOR_API = re.compile(
    r"torch\.(cuda|npu|accelerator|Stream|Event)(\.[\w.]+)?"
    r"|torch\.[\w.]*(Tensor|Storage|Module)\.((is_)?(cuda|npu)|pin_memory|is_pinned|record_stream|get_device)"
)
_DEVICE_GENERIC_API = re.compile(r"torch\.(Generator|autocast|GradScaler|amp)(\.[\w.]+)?")
_IMPLEMENTATION_MODULE = re.compile(r"\.(memory|random|streams|graphs|autocast_mode|grad_scaler)(?=\.)")


def requires_accelerator(api: str) -> bool:
    """Return whether `api` can be tested only with an accelerator."""
    return bool(_ACCELERATOR_API.fullmatch(api))


def always_uses_device(api: str) -> bool:
    """Return whether a call of `api` uses the accelerator even if no argument or result is on it."""
    return requires_accelerator(api) and not api.endswith((".get_device", ".is_cuda", ".is_npu"))


def is_device_api(api: str) -> bool:
    """Return whether `api` requires an accelerator, or is a generator or mixed-precision API that takes a device."""
    return requires_accelerator(api) or bool(_DEVICE_GENERIC_API.fullmatch(api))


def get_npu_form(api: str) -> str:
    """Return the public name of the device API `api` on an NPU: `torch.cuda.CUDAGraph` gives `torch.npu.NPUGraph`."""
    return _IMPLEMENTATION_MODULE.sub("", api).replace("cuda", "npu").replace("CUDA", "NPU")


def get_called_form(api: str, code: str, backend: str) -> str:
    """Return the name by which the test file `code` calls `api` on the device type `backend`.

    That is the NPU form of a device API on an NPU, unless `code` redirects CUDA calls with `transfer_to_npu`.
    """
    return get_npu_form(api) if backend == "npu" and is_device_api(api) and "transfer_to_npu" not in code else api
