"""Resolves the calls in an API's body to the Python functions of torch that they run."""

import ast
from collections.abc import Callable
from typing import NamedTuple

from npubook.inference.atoms import Value
from npubook.inference.namespaces import Class, Function, Module
from npubook.source.api_definition import ApiDefinition
from npubook.source.explanation.expressions import list_parameter_names
from npubook.source.explanation.results import list_local_names
from npubook.util.python_ast import FUNCTION_NODES, FunctionNode, get_dotted_name


class Callee(NamedTuple):
    """A function with Python source."""

    node: FunctionNode
    path: str
    name: str
    """Its name, after that of its class if it is a method."""


CalleeResolver = Callable[[ast.expr], Callee | None]
"""Returns the function that a called expression names, or None if it is not known."""


def resolve_callee(definition: ApiDefinition, module: Module, caller: FunctionNode, node: ast.expr) -> Callee | None:
    """Return the function that `node` names in `caller`, a function of `definition` in `module`; None if unknown.

    It resolves a global or imported function, a method of `self` or of an attribute of it, and a method of `super()`.
    """
    value = _infer_callee(definition, module, caller, node)
    function = value[0] if len(value) == 1 else None
    if not (isinstance(function, Function) and isinstance(function.node, FUNCTION_NODES)):
        return None
    owner, source = function.scope.owner, function.scope.module
    name = f"{owner.node.name}.{function.node.name}" if isinstance(owner, Class) else function.node.name
    return None if source.is_stub else Callee(function.node, source.path, name)


def _infer_callee(definition: ApiDefinition, module: Module, caller: FunctionNode, node: ast.expr) -> Value:
    """Return the possible values of the called expression `node` in `caller`; empty if it depends on a variable."""
    evaluator, (root, *members) = definition.evaluator, get_dotted_name(node).split(".")
    owner = definition.atom if isinstance(definition.atom, Class) else definition.target.owner
    if owner and isinstance(node, ast.Attribute) and ast.unparse(node.value) == "super()":
        classes = owner.source_mro
        start = next((index for index, cls in enumerate(classes) if caller in cls.node.body), len(classes))
        owner, root, members = next(iter(classes[start + 1 :]), None), "self", [node.attr]
    elif owner and root == "self" and len(members) == 2:
        receivers = evaluator.infer_attribute(owner.declared_instance, members.pop(0))
        classes = list({cls for item in receivers if isinstance(cls := getattr(item, "cls", None), Class)})
        owner = classes[0] if len(classes) == 1 else None
    if root in ("self", "cls"):
        symbol = owner.find_member(members[0]) if owner and len(members) == 1 else None
        return evaluator.infer_symbol(symbol) if symbol and not symbol.is_field else ()
    for statement in (item for item in caller.body if isinstance(item, ast.ImportFrom) and not members):
        if any((alias.asname or alias.name) == root for alias in statement.names):
            symbol = evaluator.program.resolve_imported_name(module, statement, root)
            return evaluator.infer_symbol(symbol) if symbol else ()
    is_global = root and root not in list_parameter_names(caller) | list_local_names(caller)
    return evaluator.infer_expression(node, module.scope) if is_global else ()


def bind_arguments(call: ast.Call, callee: FunctionNode) -> dict[str, ast.expr]:
    """Return the arguments of `call` by the parameter of `callee` that takes them, as far as no `*` hides that."""
    names = [item.arg for item in callee.args.posonlyargs + callee.args.args if item.arg not in ("self", "cls")]
    first_unpacked = next((index for index, item in enumerate(call.args) if isinstance(item, ast.Starred)), None)
    is_unbound = "self" in list_parameter_names(callee) and not ast.unparse(call.func).startswith(("self.", "super()."))
    arguments = dict(zip(names, call.args[is_unbound:first_unpacked], strict=False))
    return arguments | {item.arg: item.value for item in call.keywords if item.arg}
