"""The rules of the setting `rehearsal_refuses`."""

from __future__ import annotations

from collections.abc import Collection

from .arguments import Arguments
from .evaluation import DTYPES, TensorValue
from .verdicts import Verdict, format_aclnn_error

_CPU_DISPATCH_KEYS = ("CPU", "SparseCPU", "SparseCsrCPU")
_REFUSABLE_DTYPES = [name for name in DTYPES if name not in ("uint16", "uint32", "uint64", "complex32")]


def get_operator_name(overload: str) -> str:
    """Return the name that `overload` shares with its in-place, private and other variants: `add` for `add_.Tensor`."""
    return overload.partition(".")[0].strip("_")


def parse_refused_dtypes(setting: str) -> dict[str, list[str]]:
    """Return the dtypes by operator name in `setting`, which has space-separated `operator:dtype,dtype` entries.

    Raises `ValueError` if an operator has no kernel of its own or a dtype is unknown.
    """
    if not setting:
        return {}
    import torch

    registrations = map(torch._C._dispatch_get_registrations_for_dispatch_key, _CPU_DISPATCH_KEYS)
    names = {get_operator_name(name.removeprefix("aten::")) for overloads in registrations for name in overloads}
    refused_dtypes: dict[str, list[str]] = {}
    for entry in setting.split():
        operator, _, dtypes = entry.partition(":")
        if operator.strip("_") not in names:
            raise ValueError(
                f"`rehearsal_refuses:` names {operator}, which is no aten operator with a kernel of its own"
            )
        if unknown_dtypes := [name for name in dtypes.split(",") if name not in _REFUSABLE_DTYPES]:
            choices = ", ".join(_REFUSABLE_DTYPES)
            raise ValueError(f"`rehearsal_refuses:` names the dtype {unknown_dtypes[0]}; choose from {choices}")
        refused_dtypes.setdefault(operator.strip("_"), []).extend(dtypes.split(","))
    return refused_dtypes


def check_refused_dtypes(operator: str, dtypes: Collection[str], arguments: Arguments) -> Verdict | None:
    """Return CANN's unsupported-dtype error if a device tensor in the `arguments` of `operator` has one of `dtypes`."""
    for argument in arguments.values():
        for value in argument if isinstance(argument, tuple) else (argument,):
            if isinstance(value, TensorValue) and value.device == "npu" and value.dtype in dtypes:
                accepted = "".join(f"{DTYPES[name].cann_name}," for name in _REFUSABLE_DTYPES if name not in dtypes)
                detail = (
                    f"Tensor self not implemented for {DTYPES[value.dtype].cann_name}, "
                    f"should be in dtype support list [{accepted}]."
                )
                return Verdict(error=format_aclnn_error(f"aclnn{operator.title().replace('_', '')}", detail))
    return None
