"""Derives calls by one edit inside the source of their inputs: a nested flag, an enum member, an index or a key."""

from __future__ import annotations

import ast
import enum
import itertools
import re
from collections.abc import Iterator

from ..api_body import ApiBody
from ..call_spec import CallSpec
from ..inputs.recipes import Recipes
from ..live_api import get_public_name
from .values import iter_global_values

MAX_MEMBER_COUNT, MAX_INTEGER_COUNT = 5, 4
_EXTREME_INTEGERS = ("9", "-9")
_LISTED_INTEGER = re.compile(r"(?<![\w)\]])(?<=[\[( ])\d+(?=(, \d+)*(\]|\)$))(?<!\w\[\d)")
Edit = tuple[str, str]
"""A regular expression, and the replacement of its first match."""


def list_source_edits(body: ApiBody, recipes: Recipes) -> list[Edit]:
    """Return the edits that may decide a condition of `body`.

    They select another member of an enum that `body` names, invert a keyword flag that it reads as an attribute, or
    select another item of a list.
    """
    edits: list[Edit] = []
    for cls in dict.fromkeys(type(value) for value in iter_global_values(body) if isinstance(value, enum.Enum)):
        if name := get_public_name(cls):
            members = list(cls.__members__)[:MAX_MEMBER_COUNT]
            edits += ((rf"{re.escape(name)}\.\w+", f"{name}.{member}") for member in members)
    tests = (node.test for node in body.iter_nodes(ast.If, ast.IfExp))
    attributes = (node.attr.lstrip("_") for test in tests for node in ast.walk(test) if isinstance(node, ast.Attribute))
    for name in dict.fromkeys(attributes):
        if not recipes.matches_rule("left_alone", name):
            edits += ((rf"\b{name}={not value}\b", f"{name}={value}") for value in (True, False))
    return edits + [(r"(\blist\(.*\)|\b[a-z_]+s|^[a-z_]+)\[-?\d\]", rf"\1[{index}]") for index in (0, 1, 2, 3, -1)]


def iter_integer_edits(body: ApiBody, call: CallSpec) -> Iterator[CallSpec]:
    """Yield copies of `call` with one integer of a list in an argument made large or negative, if `body` orders any."""
    if not any(body.iter_nodes(ast.Lt, ast.LtE, ast.Gt, ast.GtE)):
        return
    for replacement, argument in itertools.product(_EXTREME_INTEGERS, call.arguments or ()):
        matches = [] if "torch.tensor(" in argument.value else list(_LISTED_INTEGER.finditer(argument.value))
        for match in matches[:MAX_INTEGER_COUNT]:
            value = argument.value[: match.start()] + replacement + argument.value[match.end() :]
            yield call.bind_argument(argument.name, value)


def iter_edited_calls(call: CallSpec, edits: list[Edit]) -> Iterator[CallSpec]:
    """Yield copies of `call` with one of `edits` applied to an argument, or to the last setup line that it changes."""
    for pattern, replacement in edits:
        for argument in call.arguments or ():
            if (value := re.sub(pattern, replacement, argument.value, count=1)) != argument.value:
                yield call.bind_argument(argument.name, value)
        lines = [re.sub(pattern, replacement, line, count=1) for line in call.setup]
        for index in [index for index, line in enumerate(lines) if line != call.setup[index]][-1:]:
            yield call.copy_with(setup=(*call.setup[:index], lines[index], *call.setup[index + 1 :]))
