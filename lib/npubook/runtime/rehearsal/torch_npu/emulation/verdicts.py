"""What the device does with an operator call, and the wording of torch_npu's errors."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Scope(enum.IntEnum):
    """The kind of kernel that a call reaches. In lowercase, the first three are the layouts of a rules file."""

    DENSE = 0
    SPARSE = 1
    COMPRESSED = 2
    NESTED = 3
    """Any kernel that torch's decomposition of an operator calls, if torch_npu implements that operator otherwise."""


class Action:
    """The bits of `Verdict.actions`."""

    DECOMPOSE = 1
    """Run torch's composite kernel, and apply the rules of the operators that it calls."""
    RUN_SHARED_KERNEL = 2
    """Run the CPU's kernel, which torch shares between devices, on device tensors, so that the same rules apply."""
    DOWNCAST_FLOAT64 = 4
    """Replace the argument `dtype` by float32."""
    IGNORE_MEMORY_FORMAT = 8
    """Replace the argument `memory_format` by `contiguous_format`."""
    NEEDS_EXACT_ARGUMENTS = 16
    """The summary of the arguments does not decide the call."""


class Verdict(NamedTuple):
    """The forecast for one call."""

    actions: int = 0
    error: str = ""
    """The message of the `RuntimeError` that refuses the call; empty if it is accepted."""
    warning: str = ""
    """The warning to print, once per process."""
    source: str = ""
    """The location of the code that raises `error`, if it is known."""


def format_aclnn_error(function: str, detail: str) -> str:
    """Return torch_npu's error for a call whose arguments the aclnn `function` rejects with `detail`."""
    return (
        f"call {function} failed, error code is 161002\n"
        "[ERROR] ERR00100 PTA call acl api failed (rehearsal device).\n"
        f"AclNN_Parameter_Error(EZ1001): {detail}"
    )


def format_unsupported_error(message: str) -> str:
    """Return `message` with torch_npu's error code for a feature that is not supported."""
    return f"{message}\n[ERROR] ERR01007 OPS feature not supported"
