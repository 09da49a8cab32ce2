"""Finds the operator for which a Python function is registered as a decomposition or a meta kernel."""

from __future__ import annotations

import inspect
import sys
from dataclasses import replace
from typing import Any

import torch

from ..live_api import LiveApi, Signature


def find_registered_operator(api: LiveApi) -> Any:
    """Return the overload with the fewest arguments among those that the function `api` implements, or None."""
    if api.owner_class or not api.code_object:
        return None
    tables = getattr(sys.modules.get("torch._decomp"), "global_decomposition_table", {})
    overloads = [
        overload
        for table in tables.values()
        for overload, function in table.items()
        if isinstance(overload, torch._ops.OpOverload)
        if getattr(inspect.unwrap(function), "__code__", None) is api.code_object
    ]
    return min(overloads, key=lambda overload: (len(overload._schema.arguments), str(overload)), default=None)


def add_schema_types(api: LiveApi, signature: Signature) -> Signature:
    """Return `signature` with each missing annotation taken from the schema of the operator that `api` implements."""
    overload = None if all(parameter.annotation for parameter in signature) else find_registered_operator(api)
    type_names = [str(argument.type) for argument in overload._schema.arguments] if overload else []
    typed = (replace(item, annotation=item.annotation or name) for item, name in zip(signature, type_names))
    return (*typed, *signature[len(type_names) :])
