"""Outlines the functions that show what an API does, or that can be mistaken for it."""

import ast
from collections.abc import Iterator

from npubook.inference.namespaces import Class, Function
from npubook.model.explanation import Explanation
from npubook.model.names import is_dunder
from npubook.model.purpose import Outline, OutlineKind
from npubook.source.api_definition import ApiDefinition
from npubook.source.explanation.relations import find_delegate, read_summary
from npubook.source.explanation.steps import list_steps
from npubook.source.symbol_index import get_module_name
from npubook.source.unknown_values import find_overrides
from npubook.util.python_ast import FUNCTION_NODES, iter_statements

MAX_METHOD_COUNT = 3
MAX_OVERRIDE_COUNT = 2
_DEFINING_METHODS = ("__init__", "__call__", "__enter__", "__exit__", "__iter__", "__next__", "__get__")
"""The special methods that show what a class is for."""


def list_own_outlines(definition: ApiDefinition, explanation: Explanation) -> list[Outline]:
    """Return the methods of a small class, the overrides of an abstract method, or a delegate that always raises.

    `explanation` is that of `definition`. A class has outlines only if each method has one.
    """
    atom = definition.atom
    if isinstance(atom, Class):
        methods = [node for node in atom.node.body if isinstance(node, FUNCTION_NODES) and not atom.module.is_stub]
        methods = [node for node in methods if node.name in _DEFINING_METHODS or not is_dunder(node.name)]
        outlines = [_build_outline("method", node.name, node) for node in methods[: MAX_METHOD_COUNT + 1]]
        has_behavior = any(node.name != "__init__" for node in methods)
        is_complete = len(methods) <= MAX_METHOD_COUNT and all(outlines) and has_behavior
        return [item for item in outlines if item and is_complete]
    if explanation.form == "abstract" and isinstance(atom, Function) and atom.scope.owner:
        overrides = find_overrides(definition.symbol_index, atom)
        overrides = [item for item in overrides if item.scope.module is definition.module] or overrides
        outlines = [_build_outline("override", ".".join(item.name.split(".")[-2:]), item.node) for item in overrides]
        return list(filter(None, outlines))[:MAX_OVERRIDE_COUNT]
    callee = find_delegate(definition)
    steps = list_steps(callee.node) if callee else None
    if callee and steps and steps[0].kind == "raise" and not steps[0].condition.clauses:
        return [Outline(kind="delegate", name=callee.name, steps=steps)]
    return []


def iter_namesake_outlines(definition: ApiDefinition) -> Iterator[Outline]:
    """Yield the outlines of the namesakes of `definition` that are in its file, or of all if there are at most two."""
    namesakes = definition.symbol_index.find_same_name_definitions(definition.target)
    for location in namesakes:
        module = definition.evaluator.program.get_module(get_module_name(location.file))
        if module and not module.is_stub and (module is definition.module or len(namesakes) <= 2):
            nodes = iter_statements(module.tree.body, include_nested=True)
            node = next((node for node in nodes if node.lineno == location.lines[0]), None)
            if outline := _build_outline("namesake", location.name, node):
                yield outline


def _build_outline(kind: OutlineKind, name: str, node: ast.AST | None) -> Outline | None:
    """Return the outline of the definition `node`; None if it has neither a docstring nor a short body."""
    summary, steps = read_summary(node), list_steps(node) if isinstance(node, FUNCTION_NODES) else None
    return Outline(kind=kind, name=name, summary=summary, steps=steps) if summary or steps is not None else None
