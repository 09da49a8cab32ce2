"""Generates mutants of an API's body, each with one small change to its source, and installs them."""

from __future__ import annotations

import ast
import functools
import itertools
import random
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from ...syntax import get_callee_name, is_override_dispatch
from ..api_body import ApiBody, NodeId

MAX_MUTANT_COUNT = 80
MINOR_OPERATORS = ("change constant", "remove call", "remove operand", "ignore argument", "skip assignment")
"""The operators whose mutants are most often equivalent to the original, and so have the lowest priority."""
_OPERATOR_PAIRS = "And:Or Add:Sub Mult:Div FloorDiv:Mod Lt:LtE Gt:GtE Eq:NotEq Is:IsNot In:NotIn"
_OPERATOR_REPLACEMENTS = {
    getattr(ast, old): getattr(ast, new)
    for pair in _OPERATOR_PAIRS.split()
    for old, new in itertools.permutations(pair.split(":"))
}
_DELETABLE_TYPES = (ast.Expr, ast.AugAssign, ast.Raise, ast.Assert, ast.Delete, ast.Break, ast.Continue)
_STRING_SEARCH_METHODS = ("split", "rsplit", "partition", "rpartition", "startswith", "endswith")
_MESSAGE_CALL = re.compile(r"(?i)(^|[._])(log(ger|ging)?|warn(ings?)?)([._]|$)")


class SourceMutant(NamedTuple):
    """The change `operator` to the node `node_id`, which only a test that reaches `statement_id` can detect."""

    node_id: NodeId
    statement_id: NodeId
    operator: str
    """`negate condition`, `return None`, `delete statement`, `replace operator`, `change constant`, `remove call`,
    which replaces a call by its only argument, `remove operand`, of a returned `and` or `or`, `skip assignment`, of a
    local variable in a branch, or for a parameter `return argument` or `ignore argument`."""


def _get_callee(node: Any) -> str:
    """Return the source of the function that the statement `node` calls, or `""` if it is not a call statement."""
    return ast.unparse(node.value.func) if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else ""


def is_diagnostic_call(name: str) -> bool:
    """Return whether the function `name` only logs, warns, or records a trace or an event."""
    return bool(re.search(r"trace_|log|warn|_event", name))


def _is_deletable(node: Any) -> bool:
    """Return whether the statement `node` has an effect other than to bind a local variable or to log details."""
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        return isinstance(target, (ast.Attribute, ast.Subscript)) and node.value is not None
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return False
    callee = _get_callee(node)
    return isinstance(node, _DELETABLE_TYPES) and (
        callee.endswith((".warn", ".warning")) or not _MESSAGE_CALL.search(callee)
    )


def _is_conversion(node: Any) -> bool:
    """Return whether `node` calls a function or a class with one variable, and nothing else, as `sorted(x)` does."""
    is_unary_call = isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords
    return is_unary_call and isinstance(node.args[0], ast.Name)


def _iter_operators(node: Any, parent: Any, statement: Any) -> Iterator[str]:
    """Yield the mutation operators that apply to `node`, a child of `parent` in `statement`."""
    is_condition = node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ())
    if isinstance(node, ast.Constant):
        is_separator = isinstance(node.value, str) and get_callee_name(parent) in _STRING_SEARCH_METHODS
        if is_separator or (type(node.value) in (bool, int, float) and not is_condition):
            yield "change constant"
        return
    if is_condition:
        yield "negate condition"
    if isinstance(node, ast.Return) and node.value and ast.unparse(node.value) != "None":
        yield "return None"
    is_result = isinstance(statement, ast.Return) and statement.value is parent
    if is_result and isinstance(parent, ast.BoolOp) and node in parent.values:
        yield "remove operand"
    if _is_deletable(node):
        yield "delete statement"
    elif isinstance(node, ast.Assign) and isinstance(parent, ast.If):
        yield "skip assignment"
    if _is_conversion(node) and isinstance(parent, (ast.Assign, ast.Return, ast.Call)):
        yield "remove call"
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        if not is_condition or isinstance(node.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE)):
            yield "replace operator"
    elif isinstance(node, (ast.BoolOp, ast.BinOp)) and type(node.op) in _OPERATOR_REPLACEMENTS:
        yield "replace operator"


def _iter_mutable_nodes(parent: Any, statement: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each node below `parent`, which is in `statement`, with its parent and its innermost statement.

    Signatures, annotations, the dispatch to `__torch_function__`, and the messages of exceptions, logs and warnings
    are skipped.
    """
    if isinstance(parent, (ast.Raise, ast.arguments)) or _MESSAGE_CALL.search(_get_callee(parent)):
        return
    skipped_nodes = [getattr(parent, name, None) for name in ("annotation", "returns", "msg")]
    for node in ast.iter_child_nodes(parent):
        if node not in skipped_nodes and not is_override_dispatch(node):
            node_statement = node if isinstance(node, ast.stmt) else statement
            yield node, parent, node_statement
            yield from _iter_mutable_nodes(node, node_statement)


def _get_defaults(definition: Any) -> dict[Any, Any]:
    """Return the node of the default, or None, of each named parameter of `definition` other than its receiver."""
    arguments = definition.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    pairs = zip([*positional, *arguments.kwonlyargs], defaults)
    return {node: default for node, default in pairs if node.arg not in ("self", "cls")}


def _iter_stub_operators(nodes: list[Any]) -> Iterator[tuple[Any, str]]:
    """Yield each parameter of the function with `nodes` that a stub could return or ignore, with that operator.

    Only the first can be returned, and only if the function returns something else. One that the function reads can
    be ignored if its default is a constant.
    """
    results = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Return) and node.value}
    read_names = {node.id for node in nodes if isinstance(node, ast.Name)}
    for index, (node, default) in enumerate(_get_defaults(nodes[0]).items()):
        is_computed = any(
            re.match(rf"{node.arg}\b", ast.unparse(item)) for item in nodes if isinstance(item, ast.Assign)
        )
        if not index and results and (is_computed or results != {node.arg}):
            yield node, "return argument"
        if isinstance(default, ast.Constant) and node.arg in read_names:
            yield node, "ignore argument"


def generate_mutants(body: ApiBody) -> list[SourceMutant]:
    """Return up to `MAX_MUTANT_COUNT` mutants of `body` in source order: a fixed sample, with helpers taken last."""
    mutants = []
    for function_index, function in enumerate(body.functions):
        node_ids = {id(node): NodeId(function_index, index) for index, node in enumerate(function.nodes)}
        for node, parent, statement in _iter_mutable_nodes(function.nodes[0], function.nodes[0]):
            operators = (
                () if body.is_internal_assertion(node_ids[id(statement)]) else _iter_operators(node, parent, statement)
            )
            mutants += [SourceMutant(node_ids[id(node)], node_ids[id(statement)], name) for name in operators]
        if not (function_index or body.members):
            start_id = node_ids[id(function.nodes[0].body[0])]
            stubs = _iter_stub_operators(function.nodes)
            mutants += [SourceMutant(node_ids[id(node)], start_id, name) for node, name in stubs]
    shuffled = random.Random(0).sample(mutants, len(mutants))
    shuffled.sort(
        key=lambda mutant: (mutant.node_id.function_index >= body.own_count, mutant.operator in MINOR_OPERATORS)
    )
    return sorted(shuffled[:MAX_MUTANT_COUNT], key=mutants.index)


def is_major_mutant(body: ApiBody, mutant: SourceMutant) -> bool:
    """Return whether `mutant` is in the API's own code of `body`, and its operator is not one of `MINOR_OPERATORS`."""
    return mutant.node_id.function_index < body.own_count and mutant.operator not in MINOR_OPERATORS


def is_diagnostic_mutant(body: ApiBody, mutant: SourceMutant) -> bool:
    """Return whether `mutant` of `body` is in a statement that only logs, or records a trace or an event."""
    callee = _get_callee(body.get_node(mutant.statement_id))
    return is_diagnostic_call(callee) and "warn" not in callee


def _mutate_node(node: Any, operator: str) -> Any:
    """Return the node or the statements that replace `node` under `operator`. `node` may be modified."""
    if operator == "negate condition":
        return ast.UnaryOp(ast.Not(), node)
    if operator == "return None":
        return [ast.Expr(node.value), ast.Return(None)]
    if operator == "remove call":
        return node.args[0]
    if operator == "delete statement":
        return ast.Pass()
    if operator == "skip assignment":  # the variable must stay local
        return ast.If(ast.Constant(False), [node], [])
    if operator == "change constant":
        increment = "#" if isinstance(node.value, str) else 1
        return ast.Constant(not node.value if isinstance(node.value, bool) else node.value + increment)
    if isinstance(node, ast.Compare):
        node.ops = [_OPERATOR_REPLACEMENTS[type(node.ops[0])]()]
    else:
        node.op = _OPERATOR_REPLACEMENTS[type(node.op)]()
    return node


class _Mutator(ast.NodeTransformer):
    """Applies `operator` to the node `target`."""

    def __init__(self, target: Any, operator: str) -> None:
        """Store the `target` node and the name of the mutation `operator`."""
        self.target, self.operator = target, operator

    def visit(self, node: Any) -> Any:
        """Return the replacement of `node`."""
        if self.operator == "remove operand" and isinstance(node, ast.BoolOp) and self.target in node.values:
            node.values[node.values.index(self.target)] = ast.Constant(isinstance(node.op, ast.And))
        self.generic_visit(node)
        return _mutate_node(node, self.operator) if node is self.target else node


@functools.cache
def compile_mutant(body: ApiBody, mutant: SourceMutant) -> CodeType:
    """Return the code of the function of `body` that `mutant` changes."""
    function = body.functions[mutant.node_id.function_index]
    nodes = function.parse_nodes()
    target = nodes[mutant.node_id.node_index]
    if isinstance(target, ast.arg):
        default = _get_defaults(nodes[0])[target]
        is_returned = mutant.operator == "return argument"
        nodes[0].body[:0] = ast.parse(
            f"return {target.arg}" if is_returned else f"{target.arg} = {default.value!r}"
        ).body
        target = None
    return function.compile_definition(_Mutator(target, mutant.operator).visit(nodes[0]))


def install_mutant(body: ApiBody, mutant: SourceMutant) -> None:
    """Replace the code of the function of `body` that `mutant` changes, in this process."""
    body.functions[mutant.node_id.function_index].install_code(compile_mutant(body, mutant))


def describe_mutant(body: ApiBody, mutant: SourceMutant) -> str:
    """Return `FILE:LINE: OPERATOR` for `mutant` of `body`."""
    location = body.functions[mutant.node_id.function_index].format_location(body.get_node(mutant.node_id))
    return f"{location}: {mutant.operator}"
