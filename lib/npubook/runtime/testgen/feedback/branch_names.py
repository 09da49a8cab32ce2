"""Describes the condition of a branch of the body, for the name and the docstring of the test that takes it."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from ..api_body import ApiBody, NodeId
from .coverage import Probe

MAX_CONDITION_LENGTH, MAX_WORDS_LENGTH = 70, 56
_STRING_WORDS: dict[Any, str] = {"": "empty", ".": "dot", " ": "space"}
_OPERATOR_WORDS = {
    ast.Eq: ("is", "is_not"),
    ast.NotEq: ("is_not", "is"),
    ast.Is: ("is", "is_not"),
    ast.IsNot: ("is_not", "is"),
    ast.In: ("in", "not_in"),
    ast.NotIn: ("not_in", "in"),
    ast.Lt: ("below", "at_least"),
    ast.GtE: ("at_least", "below"),
    ast.Gt: ("above", "at_most"),
    ast.LtE: ("at_most", "above"),
}
"""The words for each comparison if it is true, and if it is false."""


def _describe_operand(node: Any) -> str:
    """Return words for the variable, attribute, literal or call `node`, or `""` for any other expression."""
    if isinstance(node, ast.Constant):
        return str(node.value) if str(node.value).replace("_", "").isalnum() else _STRING_WORDS.get(node.value, "")
    if isinstance(node, (ast.Name, ast.Attribute)):
        return str(getattr(node, "attr", None) or node.id).strip("_")  # type: ignore[union-attr]
    if isinstance(node, ast.Tuple) and len(node.elts) < 3 and all(words := list(map(_describe_operand, node.elts))):
        return "_or_".join(words)
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("len", "type"):
        operand = _describe_operand(node.args[0])
        return operand and f"{operand}_{ast.unparse(node.func).replace('len', 'length')}"
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
        return _describe_operand(node.args[1])
    if isinstance(node, ast.NamedExpr):
        return _describe_operand(node.target)
    return _describe_operand(node.func) if isinstance(node, ast.Call) else ""


class Condition(NamedTuple):
    """The expression `node` of the body, which has the truth value `outcome`."""

    node: Any
    outcome: bool

    @property
    def words(self) -> str:
        """Words such as `size_is_none`, or `""` if the expression is too complex for a name."""
        node, outcome = self
        if isinstance(getattr(node, "op", None), ast.Not):
            return Condition(node.operand, not outcome).words
        if isinstance(node, ast.BoolOp):
            parts = [Condition(operand, outcome).words for operand in node.values]
            text = ("_and_" if isinstance(node.op, ast.And) == outcome else "_or_").join(parts)
            return text if all(parts) and len(text) <= MAX_WORDS_LENGTH else ""
        callee = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if match := re.fullmatch(r"len\(([\w.]+)\) (>|!=|==) 0", ast.unparse(node)):
            return f"{_describe_operand(node.left.args[0])}_is_{'not_' * (outcome != (match[2] == '=='))}empty"
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            verb, operands = _OPERATOR_WORDS[type(node.ops[0])][not outcome], [node.left, *node.comparators]
        elif callee in ("isinstance", "issubclass"):
            verb, operands = "is" if outcome else "is_not", node.args
        elif callee == "hasattr":
            verb, operands = "has" if outcome else "lacks", node.args
        elif callee == "callable":
            verb, operands = "is" if outcome else "is_not", [node.args[0], node.func]
        elif isinstance(node, ast.Attribute) and node.attr.startswith("is_"):
            verb, operands = "is" if outcome else "is_not", [node.value, ast.Name(node.attr[3:])]
        else:
            operand = "" if callee in ("any", "all") else _describe_operand(node)
            if re.match(r"_?(is|has|should|can)_", operand):
                return operand if outcome else f"not_{operand}"
            return (
                operand
                and f"{operand}_is_{('true' if outcome else 'false') if callee else 'set' if outcome else 'unset'}"
            )
        words = list(map(_describe_operand, operands))
        if len(words) == 2 and words[0] and words[1] in (words[0], "self") and verb in ("is", "is_not"):
            return f"{words[0]}_{'matches' if verb == 'is' else 'differs'}"
        is_cryptic = all(isinstance(operand, ast.Name) and len(operand.id) == 1 for operand in operands)
        return f"_{verb}_".join(words) if all(words) and not is_cryptic else ""

    @property
    def clause(self) -> str:
        """A clause such as "`size is None` is true", or `""` if the source is too long or needs escaping."""
        source = ast.unparse(self.node)
        is_plain = len(source) <= MAX_CONDITION_LENGTH and not {"\\", '"'} & set(source)
        return f"`{source}` is {str(self.outcome).lower()}" * is_plain

    @property
    def tests_value(self) -> bool:
        """Whether the expression tests a value as such, and not its type or its presence in another object."""
        source = ast.unparse(self.node)
        return not re.search(r"^(isinstance|callable|type|hasattr)\(| in [a-z_]", source)

    @property
    def variable_names(self) -> set[str]:
        """The variables and attributes that the expression reads."""
        return {_describe_operand(node) for node in ast.walk(self.node) if isinstance(node, (ast.Name, ast.Attribute))}


def _list_parameters(body: ApiBody) -> set[str]:
    """Return the parameters of the API's own functions in `body`."""
    definitions = (function.nodes[0] for function in body.functions[: body.own_count])
    return {node.arg for item in definitions for node in ast.walk(item.args) if isinstance(node, ast.arg)}


def list_local_names(body: ApiBody) -> set[str]:
    """Return the variables of `body` that a caller of the API does not see."""
    names = {node.id for node in body.iter_nodes(ast.Name) if isinstance(node.ctx, ast.Store)}
    return (names | {node.arg for node in body.iter_nodes(ast.arg)}) - _list_parameters(body)


def is_about_inputs(body: ApiBody, condition: Condition) -> bool:
    """Return whether a reader can understand `condition` without the source of `body`.

    It then reads no local variable other than a parameter of the API that still has its argument, and calls no method
    that takes arguments.
    """
    function_nodes = (node for item in body.functions if condition.node in item.nodes for node in item.nodes)
    targets = (node for node in function_nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    local_names = list_local_names(body) | {node.id for node in targets if node.lineno < condition.node.lineno}
    nodes = list(ast.walk(condition.node))
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.args)
    reads_local = {getattr(node, "id", "") for node in nodes} & local_names
    return not (reads_local or any(isinstance(node.func, ast.Attribute) for node in calls))


def convert_to_membership(condition: Condition, loops: Collection[Any]) -> Condition:
    """Return `a in items` for a true `condition` `a is b` in one of `loops` that binds `b`, or else `condition`."""
    node = condition.node
    if not (condition.outcome and isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is)):
        return condition
    for loop in (loop for loop in loops if node in ast.walk(loop)):
        is_item = ast.unparse(node.comparators[0]) in map(ast.unparse, getattr(loop.target, "elts", [loop.target]))
        if is_item and _describe_operand(loop.iter) not in ("", "enumerate", "items", "reversed", "values", "zip"):
            return Condition(ast.Compare(node.left, [ast.In()], [loop.iter]), True)
    return condition


def find_deciding_condition(body: ApiBody, branch: Probe, probes: Collection[Probe]) -> Condition:
    """Return the operand that decides `branch` in a call that hits `probes`: the last one that is evaluated.

    A true conjunction or a false disjunction is returned whole, since no single operand decides it.
    """
    node, outcome = body.get_node(branch.node_id).test, bool(branch.outcome)
    index, nodes = branch.node_id.function_index, body.functions[branch.node_id.function_index].nodes
    while isinstance(node, ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not):
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) == outcome:
            break
        if isinstance(node, ast.BoolOp):
            node = [item for item in node.values if Probe(NodeId(index, nodes.index(item))) in probes][-1]
        else:
            node, outcome = node.operand, not outcome
    return Condition(node, outcome)


def find_guard(body: ApiBody, statement_id: NodeId) -> Probe | None:
    """Return the branch on which the `raise` or `assert` statement `statement_id` directly depends, or None."""
    statement = body.get_node(statement_id)
    if isinstance(statement, ast.Assert):
        return None if isinstance(statement.test, ast.Constant) else Probe(statement_id, False)
    for index, node in enumerate(body.functions[statement_id.function_index].nodes):
        if isinstance(node, ast.If) and statement in (*node.body, *node.orelse):
            return Probe(NodeId(statement_id.function_index, index), statement in node.body)
    return None
