"""Forecasts what a hardware family does with an operator call. `emulation.cpp` applies the verdicts.

The options come from the environment variables of `RehearsalOptions`. Code that runs during an operator call does
not use torch, so that neither Dynamo nor a dispatch mode sees it.
"""

from __future__ import annotations

import ctypes
import json
import os
from typing import Any

from .emulator import Emulator
from .refused_dtypes import parse_refused_dtypes
from .verdicts import Scope

FAMILY = os.environ.get("NPUBOOK_REHEARSAL_FAMILY", "")
"""`A2`, `A3` or `A5`; empty without emulation."""
_callbacks: list[Any] = []  # C++ holds only their addresses


def create_emulator() -> Emulator | None:
    """Return the emulator that the environment variables describe, or None if they ask for no rule.

    Raises `ValueError` for an unknown operator or dtype in `NPUBOOK_REHEARSAL_REFUSES`.
    """
    refused_dtypes = parse_refused_dtypes(os.environ.get("NPUBOOK_REHEARSAL_REFUSES", ""))
    operators = {}
    if FAMILY and (rules_path := os.environ.get("NPUBOOK_REHEARSAL_RULES")):
        with open(rules_path, "rb") as file:
            operators = json.load(file)["operators"]
    return Emulator(FAMILY, operators, refused_dtypes) if FAMILY or refused_dtypes else None


def register_callbacks(library: ctypes.CDLL, emulator: Emulator) -> None:
    """Make the compiled device `library` ask `emulator` for verdicts. Call it before the device starts."""

    def is_unregistered(overload: bytes, scope: int) -> bool:
        """Return whether torch_npu is known to have no kernel for `overload` in `scope`."""
        return emulator.is_unregistered(_decode_overload(overload), Scope(scope))

    def uses_parameter(overload: bytes, scope: int, parameter: bytes) -> bool:
        """Return whether the verdicts on `overload` in `scope` depend on `parameter`."""
        return emulator.uses_parameter(_decode_overload(overload), Scope(scope), parameter.decode())

    def evaluate_call(overload: bytes, scope: int, summary: bytes, exact_arguments: bytes | None) -> int:
        """Report the error of the described call, if it is refused, and return its actions."""
        verdict = emulator.evaluate_call(_decode_overload(overload), Scope(scope), summary, exact_arguments)
        if verdict.error:
            library.rehearsal_report_error(verdict.error.encode())
        return verdict.actions

    common_types = ctypes.c_char_p, ctypes.c_int
    _callbacks[:] = [
        ctypes.CFUNCTYPE(ctypes.c_bool, *common_types)(is_unregistered),
        ctypes.CFUNCTYPE(ctypes.c_bool, *common_types, ctypes.c_char_p)(uses_parameter),
        ctypes.CFUNCTYPE(ctypes.c_int, *common_types, ctypes.c_char_p, ctypes.c_char_p)(evaluate_call),
    ]
    library.rehearsal_set_callbacks(*_callbacks)


def intercept_operators(library: ctypes.CDLL, emulator: Emulator) -> None:
    """Apply the rules of `emulator` also to operators without a CPU kernel. Call it after the device has started."""
    for overload in emulator.list_dense_overloads():
        name, _, overload_name = overload.partition(".")
        library.rehearsal_intercept_composite(f"aten::{name}".encode(), overload_name.encode())
    if "sparse" in emulator.operators:
        library.rehearsal_register_sparse_fallback()


def _decode_overload(overload: bytes) -> str:
    """Return the name of `overload` without the namespace `aten`."""
    return overload.decode().removeprefix("aten::")
