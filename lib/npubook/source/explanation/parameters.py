"""Explains the parameters of an API from its signatures, its docstring and its body."""

import ast
import builtins
import re
from collections.abc import Iterator, Sequence
from typing import get_args

from npubook.model.explanation import ExplainedParameter, ParameterUse, UseKind
from npubook.model.source import SourceParameter
from npubook.runtime.syntax import is_override_dispatch
from npubook.source.explanation.callees import CalleeResolver, bind_arguments
from npubook.source.explanation.docstrings import Docstring, parse_docstring
from npubook.source.explanation.errors import iter_calls
from npubook.source.explanation.expressions import (
    format_expression,
    join_types,
    list_parameter_names,
    list_tested_types,
)
from npubook.source.explanation.results import is_diagnostic
from npubook.util.python_ast import (
    FUNCTION_NODES,
    PARSE_ERRORS,
    FunctionNode,
    get_child_blocks,
    get_dotted_name,
    get_root_name,
    parse_module,
)

MAX_USE_COUNT = 2
MAX_TARGET_COUNT = 3
_ITERATING_FUNCTIONS = frozenset(("enumerate", "zip", "reversed", "sorted", "iter"))
Signature = tuple[SourceParameter, ...]


def parse_signature(text: str | None) -> FunctionNode | None:
    """Parse a documented signature such as `($self, key[, default]) -> int`; return None if it is not Python."""
    text = re.sub(r"\$(?:module|type|self)", "self", text or "").replace("<unrepresentable>", "...")
    text = re.sub(r"\[, ?(\w+)\](?=\))", r", \1=...", text).replace("\\*", "*")
    for candidate in (text, text.partition("->")[0]):
        try:
            node = parse_module(f"def function{candidate}: ...").body[0]
        except PARSE_ERRORS:
            continue
        return node if isinstance(node, ast.FunctionDef) else None
    return None


def explain_parameters(
    signatures: Sequence[Signature], docstrings: Sequence[Docstring], body: FunctionNode | None
) -> tuple[ExplainedParameter, ...]:
    """Return each parameter of the overloads `signatures` once, described by the first of `docstrings` that has it.

    `body` is the Python function that receives them; without one, a documented type is preferred to a stub's.
    """
    declarations: dict[str, list[SourceParameter]] = {}
    for declaration in (item for signature in signatures for item in signature):
        declarations.setdefault(declaration.name, []).append(declaration)
    documented_names = _match_documented_names(list(declarations), docstrings, is_native=body is None)
    explained = []
    for name, overloads in declarations.items():
        key, first = documented_names.get(name, name), overloads[0]
        declared_type = join_types(
            item.annotation for item in overloads if item.annotation and item.annotation != "..."
        )
        documented_type = next((item.types[key] for item in docstrings if key in item.types), None)
        is_container_type = first.kind in ("rest", "options") and documented_type in ("tuple", "list", "dict")
        types = [declared_type, None if is_container_type else documented_type][:: 1 if body else -1]
        descriptions = [item.descriptions.get(key) for item in docstrings]
        descriptions += [item.find_mention(key) for item in docstrings[:1]]
        parameter = ExplainedParameter(
            name={"rest": "*", "options": "**"}.get(first.kind, "") + (key if is_unnamed(name) else name),
            is_keyword_only=all(item.kind == "keyword" for item in overloads),
            is_in_all_overloads=len(overloads) == len(signatures),
            type=next(filter(None, types), None),
            default=next((item.default for item in overloads if item.default is not None), None),
            description=next(filter(None, descriptions), None),
            documented_values=docstrings[0].list_quoted_values(key) if docstrings else (),
        )
        explained.append(_add_uses(parameter, body) if body else parameter)
    return tuple(sorted(explained, key=lambda item: item.is_keyword_only or item.name.startswith("**")))


def add_callee_descriptions(
    parameters: Sequence[ExplainedParameter], body: FunctionNode, resolve_callee: CalleeResolver
) -> tuple[ExplainedParameter, ...]:
    """Return `parameters`, an undescribed one with the description in a function that `body` passes it to.

    The callee's parameter must have the same name, unless `body` does nothing else with the value.
    """
    described = {item.name: item for item in parameters}
    for call, guards in iter_calls(body):
        names = map(get_dotted_name, [*call.args, *(keyword.value for keyword in call.keywords)])
        pending = {name for name in names if name in described and not described[name].description} - guards.rebound
        if not (pending and (callee := resolve_callee(call.func))):
            continue
        descriptions = parse_docstring(ast.get_docstring(callee.node), callee.node.name).descriptions
        for key, argument in bind_arguments(call, callee.node).items():
            name = get_dotted_name(argument)
            if name in pending and descriptions.get(key) and (name == key or len([*_iter_references(body, name)]) == 1):
                described[name] = described[name].copy_with(description=descriptions[key], described_by=callee.name)
    return tuple(described.values())


def _match_documented_names(names: list[str], docstrings: Sequence[Docstring], is_native: bool) -> dict[str, str]:
    """Map the parameters of a declaration to their names in the docstring, if one differs or if they have none."""
    documented = list(docstrings[0].descriptions) if docstrings and is_native else []
    differences = [(name, other) for name, other in zip(names, documented, strict=False) if name != other]
    is_certain = len(differences) == 1 or all(map(is_unnamed, names))
    return dict(differences) if len(names) == len(documented) and is_certain else {}


def is_unnamed(name: str) -> bool:
    """Return whether `name` is pybind11's placeholder for a parameter without a name."""
    return bool(re.fullmatch(r"arg\d+", name))


def _add_uses(parameter: ExplainedParameter, body: FunctionNode) -> ExplainedParameter:
    """Return `parameter` with its uses in `body`, and the constants and classes for which `body` tests it."""
    name = parameter.name.lstrip("*")
    choices: list[str] = []
    tested_types: list[str] = []
    targets: dict[UseKind, list[str]] = {}
    for ancestors in _iter_references(body, name):
        parent = ancestors[-2]
        if isinstance(parent, ast.Call) and parent.args[:1] == ancestors[-1:] and list_tested_types(parent):
            tested_types += list_tested_types(parent)
        elif isinstance(parent, ast.Compare) and parent.left is ancestors[-1] and (values := _list_choices(parent)):
            choices += values
        else:
            kind, target = _classify_use(ancestors)
            targets.setdefault(kind, []).append(target)
    if not any(isinstance(node, ast.Name) and node.id in (name, "locals") for node in ast.walk(body)):
        targets["unused"] = []
    uses = [
        ParameterUse(kind=kind, targets=tuple(dict.fromkeys(filter(None, targets[kind])))[:MAX_TARGET_COUNT])
        for kind in get_args(UseKind)
        if kind in targets and (kind != "operand" or len(targets) == 1)
    ]
    return parameter.copy_with(
        choices=tuple(dict.fromkeys(choices)),
        tested_types=tuple(dict.fromkeys(tested_types)),
        uses=tuple(uses[:MAX_USE_COUNT]),
    )


def _iter_references(node: ast.AST, name: str, ancestors: Sequence[ast.AST] = ()) -> Iterator[list[ast.AST]]:
    """Yield the path from `node` to each read of the variable `name`, outside checks, logs and rebinding scopes."""
    path = [*ancestors, node]
    if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load):
        yield path
    if ancestors and isinstance(node, (*FUNCTION_NODES, ast.Lambda)) and name in list_parameter_names(node):
        return
    if not (isinstance(node, ast.stmt) and (_is_validation(node) or is_diagnostic(node))):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(child, ast.stmt) and is_override_dispatch(child)):
                yield from _iter_references(child, name, path)


def _is_validation(node: ast.stmt) -> bool:
    """Return whether `node` can only raise an exception, so that the errors of the API describe it."""
    body = node.body if isinstance(node, ast.If) and not node.orelse else [node]
    return all(isinstance(statement, ast.Raise | ast.Assert) for statement in body)


def _list_choices(comparison: ast.Compare) -> list[str]:
    """Return the strings and numbers that `comparison` tests its left operand for with `==`, `!=` or `in`."""
    operand = comparison.comparators[0]
    values = operand.elts if isinstance(operand, ast.Tuple | ast.List | ast.Set) else [operand]
    is_constant = all(isinstance(value, ast.Constant) for value in values)
    is_equality = isinstance(comparison.ops[0], ast.Eq | ast.NotEq | ast.In | ast.NotIn)
    return list(map(ast.unparse, values)) if is_constant and is_equality else []


def _classify_use(ancestors: list[ast.AST]) -> tuple[UseKind, str]:
    """Return how the variable at the end of the path `ancestors` is used, and the expression that the use refers to."""
    node, parent = ancestors[-1], ancestors[-2]
    if isinstance(parent, ast.keyword | ast.Starred):
        node, parent = parent, ancestors[-3]
    if isinstance(parent, ast.Assign | ast.AnnAssign):
        target = parent.targets[0] if isinstance(parent, ast.Assign) else parent.target
        if isinstance(target, ast.Attribute | ast.Subscript):
            return "stored", format_expression(target)
    if isinstance(parent, ast.Call):
        if parent.func is node:
            return "called", ""
        if get_dotted_name(parent.func) in _ITERATING_FUNCTIONS:
            return "iterated", ""
        if get_root_name(parent) and get_dotted_name(parent.func) not in vars(builtins):
            return "passed", format_expression(parent.func)
    if isinstance(parent, ast.For | ast.comprehension) and parent.iter is node:
        return "iterated", ""
    if isinstance(parent, ast.Subscript) and parent.slice is node:
        return "key", format_expression(parent.value)
    if isinstance(parent, ast.Attribute) and isinstance(parent.ctx, ast.Load):
        return "read", parent.attr
    if isinstance(parent, ast.Return):
        return "returned", ""
    if isinstance(parent, ast.IfExp) and parent.test is node:
        return "selects", format_expression(parent.body)
    if isinstance(parent, ast.If) and len(parent.body) == 1 and not get_child_blocks(parent.body[0]):
        return "enables", format_expression(parent.body[0])
    for outer, inner in zip(ancestors[-2::-1], ancestors[::-1], strict=False):
        if getattr(outer, "test", None) is inner:
            return "tested", format_expression(inner)
    return "operand", format_expression(ancestors[-3] if isinstance(parent, ast.FormattedValue) else parent)
