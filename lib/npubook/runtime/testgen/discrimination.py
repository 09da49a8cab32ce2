"""Finds operator inputs on which each argument matters, and on which similar operators give other results."""

from __future__ import annotations

import ast
import contextlib
import difflib
import inspect
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from .call_spec import CallSpec
from .executor import SnippetEnvironment, SnippetExecutor
from .inputs.recipes import Recipes
from .live_api import LiveApi

MAX_SIMILAR_COUNT, MAX_VARIANT_COUNT = 8, 3
_TENSOR_LITERAL = re.compile(r"(?<=torch\.tensor\()\[[-\d., \[\]]*\](?=\))")
_VARIATIONS: dict[str, Callable[[list[Any]], list[Any]]] = {
    "zero_elements": lambda items: [*items[:-1], type(items[0])(0)],
    "repeated_elements": lambda items: [items[0], *items[:-1]],
    "negative_elements": lambda items: [-item for item in items],
    "nan_element": lambda items: [float("nan"), *items[1:]],
    "infinite_element": lambda items: [float("inf"), *items[1:]],
    "complex_input": lambda items: [complex(item, index + 1) for index, item in enumerate(items)],
}
"""The changes to the elements of the first tensor, by the words for them, from the most to the least portable."""
_SHAPES = {"non_square_input": (2, 3), "three_dimensional_input": (2, 1, 4), "zero_dimensional_input": ()}
"""The shapes for an operator that does not read the elements of its first tensor, by the words for them."""
_SOURCE_NAMES = {"src", "source", "values"}


def _vary_first_tensor(
    call: CallSpec, vary: Callable[[list[Any]], list[Any]], shape: tuple[int, ...] | None = None
) -> CallSpec:
    """Return `call` with `vary` applied to the elements of its first tensor literal, which repeat to fill `shape`."""

    def replace_literal(match: re.Match[str]) -> str:
        """Return the matched nested list with varied elements."""
        tensor = torch.tensor(ast.literal_eval(match[0]))
        size = tensor.shape if shape is None else torch.Size(shape)
        elements = itertools.islice(itertools.cycle(vary(tensor.flatten().tolist())), size.numel())
        values = torch.tensor(list(elements)).reshape(size).tolist()
        return re.sub(r"nan|inf", r'float("\g<0>")', re.sub(r"[()]", "", str(values)))

    if call.receiver:
        return call.copy_with(setup=tuple(_TENSOR_LITERAL.sub(replace_literal, line, 1) for line in call.setup))
    first = next((item for item in call.arguments or () if _TENSOR_LITERAL.search(item.value)), None)
    return call.bind_argument(first.name, _TENSOR_LITERAL.sub(replace_literal, first.value, 1)) if first else call


def _compute_result(environment: SnippetEnvironment, call: CallSpec) -> str | None:
    """Return the text of the result of `call`, or None if it raises."""
    with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
        executor.run_lines(call.setup_lines)
        return str(executor.eval_expression(call.expression))
    return None


def _list_similar_names(api: LiveApi, recipes: Recipes) -> list[str]:
    """Return the tensor operators beside `api` that its docstring mentions, or whose names resemble its name."""
    names = [
        name
        for name in dir(api.parent)
        if "_" not in (name[0], name[-1]) and inspect.isroutine(getattr(torch.Tensor, name, None))
    ]
    stem, docstring = api.short_name.rstrip("_"), getattr(torch, api.short_name, api.callee).__doc__ or ""
    related = [name for name in names if len(name) > 2 and (name in stem or re.search(rf"\.{name}\b", docstring))]
    related += difflib.get_close_matches(stem, names, 4, 0.7)
    return [
        name
        for name in dict.fromkeys(related)
        if name != stem and inspect.isroutine(getattr(api.parent, name))
        if not any(
            recipes.matches_rule(rule, f"{api.parent_name}.{name}")
            for rule in ("never_call", "needs_device", "changes_state")
        )
    ][:MAX_SIMILAR_COUNT]


def _list_wrong_calls(call: CallSpec, similar_names: list[str]) -> list[CallSpec]:
    """Return what a wrong implementation might compute in place of `call`.

    That is a similar operator, the first tensor itself, transposed or flattened, or the call with other
    elements in a tensor argument.
    """
    prefix, tensor = call.function.rpartition(".")[0], call.receiver or call.setup_variables[0]
    calls = [call.copy_with(function=f"{prefix}.{name}") for name in similar_names]
    calls += (CallSpec(f"{tensor}{suffix}", None, tuple(call.setup_lines)) for suffix in ("", ".mT", ".flatten()"))
    for argument in (call.arguments or ())[not call.receiver :]:
        if _TENSOR_LITERAL.search(argument.value):
            calls.append(call.bind_argument(argument.name, f"{argument.value} + 1"))
    return calls


def iter_shape_variants(environment: SnippetEnvironment, call: CallSpec) -> Iterator[tuple[str, CallSpec]]:
    """Yield named variants of `call` with other results, if these depend on a tensor's shape and not its elements."""
    results = [_compute_result(environment, call)]
    value_variants = (_vary_first_tensor(call, vary) for label, vary in _VARIATIONS.items() if "complex" not in label)
    if all(_compute_result(environment, variant) == results[0] for variant in value_variants):
        for label, shape in _SHAPES.items():
            variant = _vary_first_tensor(call, list, shape)
            if (result := _compute_result(environment, variant)) not in (None, *results):
                results.append(result)
                yield label, variant


def iter_discriminating_inputs(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, call: CallSpec
) -> Iterator[tuple[str, CallSpec]]:
    """Yield named variants of `call` that expose a wrong implementation that gives the same result for `call`.

    Those of `iter_shape_variants` come first. If the result is a boolean tensor of equal elements, the first variant
    that gives both values is yielded too.
    """
    names, result = _list_similar_names(api, recipes), _compute_result(environment, call)
    wrong_calls = enumerate(_list_wrong_calls(call, names))
    indices = {index for index, wrong_call in wrong_calls if _compute_result(environment, wrong_call) == result}
    is_uniform = len(set(re.findall("True|False", result or ""))) == 1
    yield from iter_shape_variants(environment, call)
    for label, vary in _VARIATIONS.items():
        variant = _vary_first_tensor(call, vary)
        if (indices or is_uniform) and (expected := _compute_result(environment, variant)):
            wrong_calls = enumerate(_list_wrong_calls(variant, names))
            results = {index: _compute_result(environment, other) for index, other in wrong_calls if index in indices}
            exposed = {index for index, text in results.items() if text not in (None, expected)}
            if exposed or (is_uniform and "True" in expected and "False" in expected):
                indices, is_uniform = indices - exposed, False
                yield label, variant


def remove_duplicate_indices(api: LiveApi, call: CallSpec) -> CallSpec:
    """Return `call` with distinct indices if the operator `api` writes a source tensor to them without a reduction.

    The element that such an operator keeps for a repeated index is unspecified. Each row and each column of a new
    index matrix is distinct, and for an operator without `dim` all elements are.
    """
    names = set(call.argument_names)
    has_source = names & _SOURCE_NAMES or "unpool" in api.short_name  # the source of unpooling is its input
    if not (api.is_operator and has_source) or re.search("add|reduce", api.short_name):
        return call

    def replace_literal(match: re.Match[str]) -> str:
        """Return the matched nested list of indices, or one of the same shape if it has a duplicate."""
        index = torch.tensor(ast.literal_eval(match[0]))
        if index.is_floating_point() or index.unique().numel() == index.numel():
            return match[0]
        distinct = torch.arange(index.numel()).flip(0).reshape(index.shape)
        if "dim" in names and index.dim() == 2:
            distinct = (torch.arange(len(index))[:, None] + torch.arange(index.shape[1]) + 1) % max(index.shape)
        return str(distinct.tolist())

    def replace_indices(source: str) -> str:
        """Return `source` with distinct indices in its literal, or without the wrap-around of its range."""
        return re.sub(r"\.remainder\(\d+\)", "", _TENSOR_LITERAL.sub(replace_literal, source))

    arguments = (
        replace(item, value=replace_indices(item.value)) if item.name.startswith("ind") else item
        for item in call.arguments or ()
    )
    return call.copy_with(arguments=tuple(arguments))
