"""Derives argument values that have no literal from the names in the body, and from the current argument."""

from __future__ import annotations

import ast
import contextlib
import enum
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ..api_body import ApiBody
from ..call_spec import combine_values
from ..literals import TO_DEVICE, format_literal, quote_string
from ..live_api import get_public_name

MAX_SYMPY_CLASS_COUNT, MAX_MEMBER_COUNT = 6, 2000
_SYMPY_TEMPLATES = ("sympy.Integer(4)", "{0}", "2 * {0}", "{0} > 2", "sympy.Eq({0}, 4)", "sympy.Ne({0}, 1)", "{0} % 2")
_SYMPY_CALL_TEMPLATES = ("{1}({0}, 2)", "{1}({0} > 2, {0} < 8)", "{1}(2 * {0} + 2, 1)", "{1}(1, {0} + {0} ** 2)")
_TENSOR_SUFFIXES = (".requires_grad_()", ".long()", ".half()", "[0]", ".unsqueeze(0)", ".flatten()[0]", "[:0]", "[:1]")
_STRING_TEMPLATES = {
    "startswith": "{}name",
    "endswith": "name{}",
    **dict.fromkeys(("split", "rsplit", "partition", "rpartition", "replace"), "first{}second"),
}
"""For a method of `str`, the template of a string in which it finds its argument."""
_STRING_SAMPLES = {
    **dict.fromkeys(("isidentifier", "isdigit", "isnumeric", "isalpha"), ("0", "name")),
    **dict.fromkeys(("isupper", "islower", "lower", "upper"), ("NAME", "camelCase")),
    **dict.fromkeys(("strip", "lstrip", "rstrip"), (" name ",)),
}
"""For a method of `str` without arguments, strings for which its results differ."""
_MAPPING_VALUES = ("2", "None", "True", f"torch.tensor([0.5, -1.5]){TO_DEVICE}")
_FUNCTIONS = ("lambda x, *args, **kwargs: x", "lambda x, scale=2: x * scale", "lambda x, *, scale=2: x * scale")


def iter_global_values(body: ApiBody, root: Any = None) -> Iterator[Any]:
    """Yield the value of each dotted name in `body`, or only below its node `root`, that starts with a global."""
    for function in body.functions:
        nodes = function.nodes if root is None else list(ast.walk(root)) * (root in function.nodes)
        for source in (ast.unparse(node) for node in nodes if isinstance(node, (ast.Name, ast.Attribute))):
            if re.fullmatch(r"[\w.]+", source) and source.partition(".")[0] not in function.code.co_varnames:
                with contextlib.suppress(Exception):
                    yield eval(source, function.function.__globals__)


def _list_compared_constants(owner: Any, comparison: ast.Compare) -> list[str]:
    """Return the dotted names of the constants of the class `owner`, if `comparison` reads one as an enum's member."""
    is_named = isinstance(owner, type) and (class_name := get_public_name(owner))
    names = [name for name, item in vars(owner).items() if type(item) in (int, str)] if is_named else []
    names = [name for name in names if not name.startswith("_")]
    is_compared = any(getattr(node, "attr", None) in names for node in ast.walk(comparison))
    return [f"{class_name}.{name}" for name in names[:6]] if is_compared else []


def iter_named_constants(body: ApiBody, comparison: ast.Compare) -> Iterator[str]:
    """Yield source for the global constants and enum members in `comparison` of `body`, and for their other members.

    A global collection that it searches, or the getter of one, gives two of its members.
    """
    for value in iter_global_values(body, comparison):
        is_group = isinstance(value, (enum.EnumMeta, list, tuple))
        if not is_group and (constants := _list_compared_constants(value, comparison)):
            yield from constants
        else:
            yield from filter(None, map(format_literal, list(value)[:6] if is_group else [value]))
    if re.fullmatch(r"\w+ (not )?in (_?get_\w+\(\)|\w+)", ast.unparse(comparison)):
        for value in list(iter_global_values(body, comparison))[-1:]:
            with contextlib.suppress(Exception):
                members = value() if isinstance(comparison.comparators[0], ast.Call) else value
                sources = filter(None, map(format_literal, members if len(members) <= MAX_MEMBER_COUNT else ()))
                yield from sorted(sources, key=lambda source: ("._" in source, len(source), source))[:2]


def iter_named_functions(body: ApiBody, name: str) -> Iterator[str]:
    """Yield source for functions that have the `__name__` with which `body` compares its parameter `name`."""
    for node in body.iter_nodes(ast.Compare):
        if match := re.fullmatch(rf"{name}\.__name__ [=!]= '(.*)'", ast.unparse(node)):
            owners = {"torch.Tensor": torch.Tensor, "torch.Tensor.shape": torch.Tensor.shape}
            yield from (f"{source}.{match[1]}" for source, owner in owners.items() if hasattr(owner, match[1]))


def iter_marked_strings(body: ApiBody, name: str) -> Iterator[str]:
    """Yield source for strings with a prefix, suffix or separator that `body` looks for in its parameter `name`.

    If `body` calls a method of that parameter, others decide its tests of character classes and case.
    """
    texts = {}
    for node in body.iter_nodes(ast.Call, ast.Compare):
        source = re.sub(rf"^{name}\[0\] [=!]= (.*)", rf"{name}.startswith(\1)", ast.unparse(node))
        if match := re.fullmatch(rf"{name}\.(\w+)\('([^']+)'(?:, .*)?\)|'([^']+)' (?:not )?in {name}", source):
            template = _STRING_TEMPLATES.get(match[1] or "split", "")
            text = template.format(ast.literal_eval(f"'{match[2] or match[3]}'")) if template else ""
            texts[match[1]] = text
            yield from filter(None, [text and format_literal(text)])
    if texts or name in (ast.unparse(node.value) for node in body.iter_nodes(ast.Attribute)):
        samples = (sample for method, sample in _STRING_SAMPLES.items() if body.mentions(rf"(?m)\.{method}$"))
        yield from map(quote_string, itertools.chain.from_iterable(samples))
    if {"startswith", "endswith"} <= texts.keys():
        yield from filter(None, [format_literal(texts["startswith"] + texts["endswith"].removeprefix("name"))])


def iter_containers_of_argument(body: ApiBody, name: str, sources: Mapping[str, str]) -> Iterator[str]:
    """Yield source for values of the parameter `name` that hold another argument, which `body` looks for in it.

    `sources` has the source of each argument by name.
    """
    subscripts = set(map(ast.unparse, body.iter_nodes(ast.Subscript)))
    for node in body.iter_nodes(ast.Compare):
        if (match := re.fullmatch(rf"(\w+) (?:not )?in {name}", ast.unparse(node))) and match[1] in sources:
            is_mapping = f"{name}[{match[1]}]" in subscripts
            templates = [f"{{{{{{}}: {value}}}}}" for value in _MAPPING_VALUES] if is_mapping else ["[{}]"]
            yield from (combine_values(template, [sources[match[1]]]) for template in templates)


def iter_enclosing_sequences(source: str, is_tuple: bool) -> Iterator[str]:
    """Yield source for a list, or with `is_tuple` a tuple, of two items `source` and of one, unless that is one too."""
    expression = source.rpartition("\n")[2]
    templates = ("({0}, {0})", "({0},)") if is_tuple else ("[{0}, {0}]", "[{0}]")
    if expression and not expression.startswith(("(", "[", "lambda")):
        yield from (combine_values(template, [source]) for template in templates)


def join_single_items(values: Sequence[str]) -> list[str]:
    """Return source for one list with the items of those `values` that are lists of one constructed object."""
    items = [re.sub(r"(?m)^\[(.*)\]\Z", r"\1", value) for value in values if re.search(r"(?m)^\[[\w.]+\(.*\]\Z", value)]
    return [combine_values(f"[{', '.join(['{}'] * len(items[:3]))}]", items[:3])] if len(items) > 1 else []


def list_sympy_classes(body: ApiBody) -> list[str]:
    """Return the dotted names of the classes of sympy expressions that `body` refers to."""
    classes = (item for item in iter_global_values(body) if isinstance(item, type) and hasattr(item, "free_symbols"))
    return list(dict.fromkeys(get_public_name(cls) or f"sympy.{cls.__name__}" for cls in classes))[
        :MAX_SYMPY_CLASS_COUNT
    ]


def iter_related_values(source: str, sympy_classes: Sequence[str], item_values: Sequence[str]) -> Iterator[str]:
    """Yield source for values of the same kind as the argument `source` that have another structure.

    An expression on a symbol gives others, with each of `sympy_classes` too. A tensor gets another dtype or rank, a
    function another signature or origin, a symbolic number a constant value, and a sequence one of `item_values`.
    """
    *statements, expression = source.split("\n")
    values: list[str] = []
    if match := re.fullmatch(r"(\w+) [>+] \d+", expression):
        values += (template.format(match[1], name) for template in _SYMPY_CALL_TEMPLATES for name in sympy_classes)
        values[len(sympy_classes) : len(sympy_classes)] = (template.format(match[1]) for template in _SYMPY_TEMPLATES)
    elif match := re.match(r"symbolic_int\(\d+\)", expression):
        values += (expression.replace(match[0], f"({match[0]} * 0)"), expression.replace(match[0], "symbolic_int(1)"))
    elif expression.startswith(("torch.tensor(", "torch.linspace(")) and expression.endswith(TO_DEVICE):
        values += (expression + suffix for suffix in _TENSOR_SUFFIXES)
    elif re.fullmatch(r"lambda x: .*|scaled_relu", expression):
        values += _FUNCTIONS
    elif expression == "torch.neg":
        values += ("torch.nn.functional.relu", "torch.Tensor.abs", "operator.neg", "abs", "torch.ops.aten.neg.default")
    elif re.fullmatch(r"torch\.nn\.[A-Z]\w+", expression):
        values.append("int")
    elif expression.startswith("{") and ": " in expression:
        values.append("{}")
    elif expression.startswith(("[", "(")):
        values += [re.sub(r"symbolic_int\(", r"-\g<0>", expression)] * ("symbolic_int(" in expression)
        values.append("[]" if expression[0] == "[" else "()")
        yield from (combine_values("[{}]" if expression[0] == "[" else "({},)", [item]) for item in item_values)
    yield from ("\n".join([*statements, value]) for value in values)
