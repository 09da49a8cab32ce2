"""Changes a field of a named tuple or a frozen dataclass in the constructor call that builds it."""

from __future__ import annotations

import ast
import inspect
from typing import Any

from ...call_spec import CallSpec


def is_immutable_record(value: Any) -> bool:
    """Return whether `value` is a named tuple or an instance of a frozen dataclass."""
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return is_frozen or (isinstance(value, tuple) and hasattr(value, "_fields"))


def rebuild_record(call: CallSpec, variable: str, record: Any, name: str, value: str) -> CallSpec | None:
    """Return `call` with the source `value` for the field `name` of `record`, which `variable` holds.

    Return None unless the setup assigns a constructor call to `variable`, and that constructor takes `name`.
    """
    names, prefix = list(inspect.signature(type(record)).parameters), f"{variable} = "
    index = next((index for index, line in enumerate(call.setup) if line.startswith(prefix)), None)
    source = "None" if index is None else call.setup[index].removeprefix(prefix)
    node = ast.parse(source, mode="eval").body
    if index is None or name not in names or not isinstance(node, ast.Call):
        return None
    if ast.unparse(node.func).rpartition(".")[2] != type(record).__name__:
        return None
    *statements, expression = value.split("\n")
    old = {**dict(zip(names, node.args)), **{str(item.arg): item.value for item in node.keywords}}.get(name)
    if old:
        source = source[: old.col_offset] + expression + source[old.end_col_offset :]
    else:
        source = f"{source[:-1]}{', ' * bool(node.args or node.keywords)}{name}={expression})"
    new_lines = [line for line in statements if line not in call.setup[:index]]
    return call.copy_with(setup=(*call.setup[:index], *new_lines, prefix + source, *call.setup[index + 1 :]))
