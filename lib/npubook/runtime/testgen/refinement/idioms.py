"""Rewrites test bodies in a maintainer's idioms: public paths, named nodes, constructor options and no filler."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence

from ..api_body import ApiBody
from ..executor import SnippetEnvironment, SnippetExecutor, run_in_isolation
from ..literals import format_literal
from ..variations import FILLER_ARGUMENT
from .expectations import (
    Replacement,
    iter_container_comparisons,
    iter_copy_assertions,
    iter_evaluated_inputs,
    iter_shared_symbols,
    iter_state_assertions,
    iter_symbolic_comparisons,
)
from .tracing import BodyTracer, Lines

MAX_REPLACEMENT_COUNT = 20
"""The number of replacements of each kind that are tried in one test."""
_NODE_GETTER_SOURCE = """\
def get_node(graph, name):
    return next(node for node in graph.nodes if node.name == name)"""


def _iter_public_paths(_: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each assertion of `body` on a private attribute with that attribute skipped, or with its public name."""
    for line in body:
        if match := re.match(r"\s*self\.assert\w+\((?:len\()?(?!torch\.)\w+(\._[a-z]\w*)(\.)?", line):
            yield line, line.replace(match[1], "" if match[2] else f".{match[1][2:]}", 1)


def _iter_named_nodes(executor: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each expression of `body` that selects a graph's node by index, with one that selects it by name."""
    for match in re.finditer(
        r"list\(([\w.]+|torch\.fx\.symbolic_trace\(\w+\)\.graph)\.nodes\)\[-?\d\]", "\n".join(body)
    ):
        with contextlib.suppress(Exception), SnippetExecutor(executor.environment) as setup_executor:
            setup_executor.run_lines(match.string[: match.start()].split("\n")[:-1])  # the test may edit the graph
            yield match[0], f'get_node({match[1]}, "{setup_executor.eval_expression(match[0]).name}")'
    for name, graph in re.findall(r"(?m)^(\w+) = list\(([\w.]+)\.nodes\)$", text := "\n".join(body)):
        for item in re.findall(rf"(?<![\w.]){name}\[-?\d\]", text):
            yield item, f'get_node({graph}, "{executor.eval_expression(item).name}")'


def _iter_constructor_options(executor: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each construction in `body` that an attribute assignment follows, with the value as an argument instead."""
    for match in re.finditer(r"(?m)^(\w+) = (.*)\)\n\1\.(\w+) = (.*)$", "\n".join(body)):
        name, head, attribute, value = match.groups()
        with contextlib.suppress(TypeError, ValueError):
            if attribute in inspect.signature(type(executor.namespace[name])).parameters:
                yield match[0], f"{name} = {head}{'' if head.endswith('(') else ', '}{attribute}={value})"


def _iter_empty_fillers(_: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each placeholder dict that the setup of `body` builds or passes to a constructor or mock, with `{}`."""
    for line in body[: body.index("")] if "" in body else ():
        if FILLER_ARGUMENT.match(line):
            yield line, FILLER_ARGUMENT.sub(r"\1{}", line)
        elif match := re.fullmatch(r"(\w+) = \{(.*: .*)\}", line):
            has_unrelated_keys = "]: " in match[2] or any(other.startswith(f"{match[1]}[") for other in body)
            yield from [(line, f"{match[1]} = {{}}")] * has_unrelated_keys
        elif re.match(r"\w+ = (mock\.\w*Mock|types\.SimpleNamespace)\(", line):
            displays = (node for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Dict) and node.keys)
            yield from ((f"={ast.get_source_segment(line, node)}", "={}") for node in displays)


def _iter_unused_triggers(_: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield the backward pass that follows a call in `body` to fire a hook, with nothing, if no hook is registered."""
    match = re.search(r"\nx = .*\.requires_grad_\(\)\n.*\.backward\(\)", text := "\n".join(body))
    if match and "calls = []" in body and not re.search("handle|hook", text):
        yield match[0], ""


def _iter_unused_recorders(_: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each callback of `body` that appends to the list `calls`, with an empty one, if nothing reads that list."""
    text = "\n".join(body)
    recorders = re.findall(r'lambda \*args: calls\.append\((?:"\w+"|args|len\(args\))\)', text)
    if len(re.findall(r"\bcalls\b", text)) == len(recorders) + 1:
        yield from ((recorder, "lambda *args: None") for recorder in recorders)


def _iter_sentinels(_: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each string of `body` that only stands for an opaque object, with a `mock.sentinel` of that name."""
    text = "\n".join(body)
    for name in re.findall(r'"([a-z]\w*)"', text):
        is_placeholder = name.endswith(("_item", "_result")) or re.search(rf'(?i)[.( _]{name} ?= ?"{name}"', text)
        if is_placeholder and not re.search(r"(name|key|prefix|label|message|text|id|str)$", name):
            yield f'"{name}"', f"mock.sentinel.{name}"


def _iter_cleared_registries(_: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each patch of a global dict whose whole content `body` checks, with one that empties it first.

    Otherwise the test would depend on the entries that earlier tests in the process have left.
    """
    for name in re.findall(r"(?m)^patch_dict\(self, ([\w.]+)\)$", text := "\n".join(body)):
        if re.search(rf"assertEqual\((\w+\()?{re.escape(name)}\)?,", text):
            yield f"patch_dict(self, {name})", f"enter_context(self, mock.patch.dict({name}, clear=True))"


def _iter_enum_values(executor: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each assertion of `body` on the names of an enum's members, with one on their literal values too."""
    for match in re.finditer(r"(?m)^self\.assertEqual\(list\((\w+)\.__members__\), .*", "\n".join(body)):
        actual = f"{{name: member.value for name, member in {match[1]}.__members__.items()}}"
        if expected := format_literal(executor.eval_expression(actual)):
            yield match[0], f"self.assertEqual({actual}, {expected})"


_REWRITERS = (
    _iter_enum_values,
    _iter_cleared_registries,
    _iter_public_paths,
    iter_container_comparisons,
    iter_symbolic_comparisons,
    iter_evaluated_inputs,
    iter_shared_symbols,
    iter_copy_assertions,
    _iter_empty_fillers,
    _iter_sentinels,
    _iter_named_nodes,
    _iter_constructor_options,
    _iter_unused_triggers,
    _iter_unused_recorders,
)


def _iter_rewritten_bodies(
    api_body: ApiBody, environment: SnippetEnvironment, bodies: Mapping[str, Lines]
) -> Iterator[tuple[str, Lines]]:
    """Yield the name and the new body of each of `bodies` after each replacement that keeps it passing on its path."""
    tracer = BodyTracer(api_body, environment)
    reference: Lines = ()
    for name, body in bodies.items():
        rewriters = (*_REWRITERS, functools.partial(iter_state_assertions, reference=reference))
        replacements: list[Replacement] = []
        with contextlib.suppress(Exception), tracer.run_body(body) as executor:
            for iter_replacements in rewriters:
                with contextlib.suppress(Exception):
                    replacements += list(dict.fromkeys(iter_replacements(executor, body)))[:MAX_REPLACEMENT_COUNT]
        for old_text, new_text in replacements:
            new_body = tuple("\n".join(body).replace(old_text, new_text).split("\n"))
            if new_body != body and tracer.has_same_path(new_body, bodies[name]):
                body = new_body
                yield name, body
        reference = reference or body


def apply_idioms(api_body: ApiBody, environment: SnippetEnvironment, bodies: Mapping[str, Lines]) -> dict[str, Lines]:
    """Return `bodies`, by name, with the replacements under which each takes the same path through `api_body`."""
    environment.helper_sources.setdefault("get_node", _NODE_GETTER_SOURCE)
    return {**bodies, **dict(run_in_isolation(_iter_rewritten_bodies, api_body, environment, bodies))}
