"""Limits the iterations of the loops in a function, which a mutation or an unusual input may make infinite."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from typing import Any

MAX_ITERATION_COUNT = 500
"""The limit on the iterations of a `while` loop, and on the items that are appended to a list during a loop over it."""
_COUNTER_NAME, _LIST_LIMITER_NAME = "__count_iterations__", "__limit_list__"


def _count_iterations(initial_length: int = 0) -> Iterator[None]:
    """Yield `initial_length + MAX_ITERATION_COUNT` times, and then raise `RecursionError`."""
    yield from [None] * (initial_length + MAX_ITERATION_COUNT)
    raise RecursionError(f"a loop exceeded {MAX_ITERATION_COUNT} iterations")


def _limit_list(iterable: Any) -> Any:
    """Return `iterable`, or for a list an iterator that raises once the list has grown too much."""
    if type(iterable) is not list:
        return iterable
    return (item for item, _ in zip(iterable, _count_iterations(len(iterable))))


class _LoopLimiter(ast.NodeTransformer):
    """Inserts the limit into each loop statement."""

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        """Return the statement that creates a counter, and `node` with a step of that counter."""
        self.generic_visit(node)
        counter = f"iterations_{node.lineno}"
        statements = ast.parse(f"{counter} = {_COUNTER_NAME}(); {counter}.__next__()")
        start, step = ast.increment_lineno(statements, node.lineno - 1).body
        node.body.insert(0, step)
        return [start, node]

    def visit_For(self, node: ast.For) -> ast.For:
        """Return `node` with its iterable passed through `_limit_list`."""
        self.generic_visit(node)
        node.iter = ast.Call(ast.Name(_LIST_LIMITER_NAME, ast.Load()), [node.iter], [])
        return node


def limit_loops(definition: ast.FunctionDef) -> None:
    """Insert the limits into `definition`, and add the functions that they call to this process's builtins."""
    vars(builtins).update({_COUNTER_NAME: _count_iterations, _LIST_LIMITER_NAME: _limit_list})
    _LoopLimiter().visit(definition)
