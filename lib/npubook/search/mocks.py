"""Resolves the attribute that a call of `mock.patch` or `mock.patch.object` replaces."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from npubook.inference.atoms import ExternalSymbol, Value
from npubook.inference.callables import CallArguments
from npubook.inference.evaluator import Evaluator
from npubook.inference.namespaces import Module
from npubook.inference.values import get_string_constants
from npubook.source.target import resolve_dotted_path


class PatchedAttribute(NamedTuple):
    """The attribute `name` of `receiver`, which the argument `node` names."""

    node: ast.expr
    name: str
    receiver: Value

    @property
    def is_setting(self) -> bool:
        """Whether the receiver is a config module, for which patching is the ordinary way to set a value."""
        return any(isinstance(atom, Module) and atom.name.endswith("config") for atom in self.receiver)


def iter_patched_attributes(
    evaluator: Evaluator, module: Module, call: ast.Call, callee: Value, arguments: CallArguments
) -> Iterator[PatchedAttribute]:
    """Yield the attributes that `call`, in `module`, replaces; none unless `callee` is `patch` or `patch.object`."""
    function = callee[0].name.removeprefix("unittest.") if callee and isinstance(callee[0], ExternalSymbol) else ""
    if function == "mock.patch.object":
        for name in get_string_constants(arguments.get_value(1, "attribute")) or ():
            yield PatchedAttribute(_get_argument_node(call, 1, "attribute"), name, arguments.get_value(0, "target"))
    elif function == "mock.patch":
        for dotted_name in get_string_constants(arguments.get_value(0, "target")) or ():
            parent, _, name = dotted_name.rpartition(".")
            receiver = _resolve_parent(evaluator, module, parent)
            yield PatchedAttribute(_get_argument_node(call, 0, "target"), name, receiver)


def _get_argument_node(call: ast.Call, index: int, name: str) -> ast.expr:
    """Return the argument of `call` at `index`, or else the keyword argument `name`, or else `call` itself."""
    return next(iter([*call.args[index:], *(item.value for item in call.keywords if item.arg == name)]), call)


def _resolve_parent(evaluator: Evaluator, module: Module, dotted_name: str) -> Value:
    """Return the module, class or object that `dotted_name` gives when `module` imports it; empty if there is none."""
    root, *parts = dotted_name.split(".")
    if root == "torch":
        return tuple(resolve_dotted_path(evaluator, evaluator.program.torch_module, parts))[:1]
    value = evaluator.infer_symbol(evaluator.program.resolve_import(root, module))
    for part in parts:
        value = evaluator.infer_attribute(value, part)
    return value
