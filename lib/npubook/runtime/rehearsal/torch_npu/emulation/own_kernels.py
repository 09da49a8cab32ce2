"""The rules of the dense kernels in torch_npu's own source, `torch_npu/csrc/aten`, on its release branches."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .arguments import Arguments
from .evaluation import TensorValue
from .verdicts import Action, Verdict, format_unsupported_error

_CHANNELS_LAST_FORMATS = ("channels_last", "channels_last_3d")
_DECOMPOSED = Verdict(Action.DECOMPOSE)

UNCHECKED_OPERATORS = frozenset(
    (
        *(
            "_copy_from_and_resize",
            "_lazy_clone",
            "_pin_memory",
            "_reshape_alias",
        ),
        *("as_strided", "as_strided_", "bartlett_window", "blackman_window", "empty_strided", "flatten_dense_tensors"),
        *("full", "hamming_window", "hann_window", "is_pinned", "is_set_to", "new_empty_strided"),
        *("record_stream", "set_", "squeeze", "tril_indices", "triu_indices", "unfold", "unsqueeze", "view"),
    )
)
"""The operators that torch_npu implements as torch does. Only the rules of the operators that they call apply."""


class OwnRule(NamedTuple):
    """The rule of one overload."""

    parameters: tuple[str, ...]
    """The parameters that `evaluate` reads."""
    evaluate: Callable[[Arguments], Verdict]


def _refuse_channels_last(message: str, file_name: str, arguments: Arguments) -> Verdict:
    """Refuse the call with `message`, from `file_name`, if its `memory_format` is a channels-last one."""
    if arguments["memory_format"] not in _CHANNELS_LAST_FORMATS:
        return _DECOMPOSED
    return Verdict(error=format_unsupported_error(message), source=f"torch_npu/csrc/aten/common/{file_name}")


def _evaluate_to_copy(arguments: Arguments) -> Verdict:
    """Refuse channels-last formats, and downcast a conversion to float64 that names no device and no layout."""
    message = "Only contiguous_format or preserve_format is supported."
    verdict = _refuse_channels_last(message, "ToKernelNpu.cpp", arguments)
    is_conversion = arguments["dtype"] == "float64" and getattr(arguments["self"], "dtype", "float64") != "float64"
    if verdict.error or not is_conversion or arguments["device"] or arguments["layout"]:
        return verdict
    warning = "Device do not support double dtype now, dtype cast replace with float."
    return Verdict(Action.DECOMPOSE | Action.DOWNCAST_FLOAT64, warning=warning)


def _evaluate_contiguous(arguments: Arguments) -> Verdict:
    """Refuse channels-last formats for a real tensor. torch calls the kernel only if the format must change."""
    if not isinstance(arguments["self"], TensorValue):
        return _DECOMPOSED
    message = "NPU contiguous operator only supported contiguous memory format."
    return _refuse_channels_last(message, "TensorProperties.cpp", arguments)


def _evaluate_empty(arguments: Arguments) -> Verdict:
    """Refuse channels-last formats."""
    message = "Only c10::MemoryFormat::Contiguous is supported for creating a npu tensor"
    return _refuse_channels_last(message, "TensorFactories.cpp", arguments)


def _evaluate_resize_as(arguments: Arguments) -> Verdict:
    """Refuse channels-last formats, and ignore `preserve_format`."""
    message = "NPU only support format is contiguous_format or preserve_format."
    verdict = _refuse_channels_last(message, "ResizeNpu.cpp", arguments)
    return verdict._replace(actions=Action.DECOMPOSE | Action.IGNORE_MEMORY_FORMAT * bool(arguments["memory_format"]))


def _evaluate_local_scalar(arguments: Arguments) -> Verdict:
    """Refuse complex32, which the kernel's dtype dispatch omits."""
    if getattr(arguments["self"], "dtype", None) != "complex32":
        return Verdict()
    error = "\"_local_scalar_dense_npu\" not implemented for 'ComplexHalf'"
    return Verdict(error=error, source="torch_npu/csrc/aten/common/LocalScalarDenseNpu.cpp")


def _ignore_channels_last(arguments: Arguments) -> Verdict:
    """Make the result contiguous if a channels-last format is requested on the device."""
    is_ignored = arguments["memory_format"] in _CHANNELS_LAST_FORMATS and arguments.get("device") in (None, "npu")
    return Verdict(Action.DECOMPOSE | Action.IGNORE_MEMORY_FORMAT * is_ignored)


_SHARED_KERNEL_RULE = OwnRule((), lambda _: Verdict(Action.RUN_SHARED_KERNEL))
OWN_RULES = {
    "_local_scalar_dense": OwnRule(("self",), _evaluate_local_scalar),
    "_to_copy": OwnRule(("self", "dtype", "layout", "device", "memory_format"), _evaluate_to_copy),
    "_to_sparse": _SHARED_KERNEL_RULE,
    "_to_sparse.sparse_dim": _SHARED_KERNEL_RULE,
    "clone": OwnRule(("memory_format",), _ignore_channels_last),
    "contiguous": OwnRule(("self", "memory_format"), _evaluate_contiguous),
    "empty.memory_format": OwnRule(("memory_format",), _evaluate_empty),
    "empty_like": OwnRule(("device", "memory_format"), _ignore_channels_last),
    "isnan": _SHARED_KERNEL_RULE,
    "resize_": OwnRule(("memory_format",), _ignore_channels_last),
    "resize_as_": OwnRule(("memory_format",), _evaluate_resize_as),
}


def is_host_copy(overload: str, arguments: Arguments) -> bool:
    """Return whether the call of `overload` copies from or to the CPU, for which torch_npu needs no aclnn function."""
    return overload == "copy_" and any(getattr(arguments[name], "device", None) != "npu" for name in ("self", "src"))
