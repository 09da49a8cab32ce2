"""Builds assertions on the calls that the mocks of a test have recorded."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from .assertions import Assertion, is_mock
from .literals import format_literal

MAX_RECORDED_CALL_COUNT = 4
_IMPLICIT_CALL = re.compile(r"__(?!enter)\w+__$")


def _format_argument(value: Any, inputs: Mapping[str, Any]) -> str:
    """Return the source of the recorded argument `value`: a literal, one of `inputs` or its method, or `mock.ANY`."""
    for source, item in inputs.items():
        if inspect.ismethod(value) and value.__self__ is item:
            return f"{source}.{value.__name__}"
        if item is value or (type(item) is type(value) and hasattr(value, "free_symbols") and item == value):
            return source
    return format_literal(value) or "mock.ANY"


def _iter_recorded_calls(inputs: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield the expression of the callee, the arguments and the keywords of the calls of the mocks in `inputs`."""
    mocks = [value for value in inputs.values() if is_mock(value)]
    for name, value in inputs.items():
        if is_mock(value) and any(value._mock_new_parent is other for other in mocks):
            continue  # its parent has recorded its calls too
        calls = [item for item in value.mock_calls if not _IMPLICIT_CALL.search(item[0])] if is_mock(value) else []
        for path, args, kwargs in calls[:MAX_RECORDED_CALL_COUNT]:
            yield f"{name}.{path}".replace("()", ".return_value").replace("..", ".").rstrip("."), args, kwargs


def build_mock_assertions(inputs: Mapping[str, Any], receiver: str | None, result: Any) -> list[Assertion]:
    """Return assertions on the calls of the mocks among `inputs`, and on where their return values end up.

    That may be the `result` of the API, or an attribute of the variable `receiver`. `inputs` has the values of
    the variables and arguments by their source.
    """
    recorded_calls = list(_iter_recorded_calls(inputs))
    if not recorded_calls:
        return []
    attributes = getattr(inputs.get(receiver or ""), "__dict__", {})
    destinations = {"result": result, **{f"{receiver}.{name}": value for name, value in attributes.items()}}
    counts, assertions = Counter(callee for callee, _, _ in recorded_calls), []
    for callee, args, kwargs in recorded_calls:
        sources = [_format_argument(value, inputs) for value in args]
        sources += (f"{keyword}={_format_argument(value, inputs)}" for keyword, value in kwargs.items())
        method = "assert_called_once_with" if counts[callee] == 1 else "assert_any_call"
        arguments, returned = ", ".join(sources), f"{callee}.return_value"
        assertions.append(Assertion("value", callee, f"{callee}.{method}({arguments})", f"mock.call({arguments})"))
        assertions += (
            Assertion("identity", expression, f"self.assertIs({expression}, {returned})", returned)
            for expression, value in destinations.items()
            if value is eval(returned, dict(inputs))
        )
    return assertions
