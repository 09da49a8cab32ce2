"""Records which statements, branches and operands of an API's body run, by inserting probes into its code."""

from __future__ import annotations

import ast
import builtins
import functools
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

from ...syntax import is_override_dispatch
from ..api_body import ApiBody, NodeId

_PROBE_NAME = "__probe__"
_CONDITIONAL_TYPES = (ast.If, ast.IfExp, ast.While, ast.Assert)


class Probe(NamedTuple):
    """An event at a node. `outcome` is the value of the node's condition, or None if the node is only reached."""

    node_id: NodeId
    outcome: bool | None = None

    def __hash__(self) -> int:
        """Return a hash without that of None, which before Python 3.12 is an address and would order a set."""
        return hash((self.node_id, 2 if self.outcome is None else self.outcome))


class _ProbeInserter(ast.NodeTransformer):
    """Inserts a probe before each statement and each operand of `and` and `or`, and two at each condition."""

    def __init__(self, function_index: int, nodes: list[Any]) -> None:
        """Index the `nodes` of the function `function_index`."""
        self.node_ids = {id(node): (function_index, index) for index, node in enumerate(nodes)}

    def _build_probe(self, node_id: tuple[int, int], outcome: bool | None = None) -> Any:
        """Build the call that records `outcome` at `node_id`. It returns `outcome`."""
        return ast.Call(ast.Name(_PROBE_NAME, ast.Load()), [ast.Constant(item) for item in (*node_id, outcome)], [])

    def visit(self, node: Any) -> Any:
        """Return `node` with probes, after the probe of its own if it is a statement."""
        node_id = self.node_ids[id(node)]
        operand_ids = [self.node_ids[id(operand)] for operand in node.values] if isinstance(node, ast.BoolOp) else []
        self.generic_visit(node)
        for index, operand_id in enumerate(operand_ids):
            node.values[index] = ast.BoolOp(ast.Or(), [self._build_probe(operand_id), node.values[index]])
        if _has_branches(node):
            node.test = ast.IfExp(node.test, self._build_probe(node_id, True), self._build_probe(node_id, False))
        if isinstance(node, ast.stmt) and node_id[1]:
            return [ast.copy_location(ast.Expr(self._build_probe(node_id)), node), node]
        return node


def _has_branches(node: Any) -> bool:
    """Return whether `node` has a condition, other than a constant or the test for `__torch_function__`."""
    is_conditional = isinstance(node, _CONDITIONAL_TYPES) and not isinstance(node.test, ast.Constant)
    return is_conditional and not is_override_dispatch(node)


@functools.cache
def compile_probes(body: ApiBody) -> list[CodeType]:
    """Return the code of each function of `body` with probes."""
    codes = []
    for index, function in enumerate(body.functions):
        nodes = function.parse_nodes()
        codes.append(function.compile_definition(_ProbeInserter(index, nodes).visit(nodes[0])))
    return codes


def install_probes(body: ApiBody) -> set[Probe]:
    """Replace the code of `body` in this process, and return the set to which it adds each probe that it hits."""
    probes: set[Probe] = set()

    def record_probe(function_index: int, node_index: int, outcome: bool | None) -> bool | None:
        """Add the probe to `probes`, and return `outcome`."""
        probes.add(Probe(NodeId(function_index, node_index), outcome))
        return outcome

    setattr(builtins, _PROBE_NAME, record_probe)
    for function, code in zip(body.functions, compile_probes(body)):
        function.install_code(code)
    return probes


def count_branches(body: ApiBody) -> int:
    """Return the number of branches of `body`: two for each `if`, conditional expression, `while` and `assert`."""
    return 2 * sum(map(_has_branches, body.iter_nodes(*_CONDITIONAL_TYPES)))


def select_branches(probes: Iterable[Probe]) -> set[Probe]:
    """Return those of `probes` that are branches."""
    return {probe for probe in probes if probe.outcome is not None}
