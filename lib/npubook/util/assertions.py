"""Parses assertion statements into relations between operands."""

import ast
from dataclasses import dataclass

from npubook.util.python_ast import get_last_name, is_literal

_BINARY_RELATIONS = {
    **dict.fromkeys(("assertEqual", "assertListEqual", "assertTupleEqual", "assertDictEqual"), "equal"),
    **dict.fromkeys(("assertRtolEqual", "assertAlmostEqual", "assert_close", "assert_allclose"), "close"),
    "assertNotEqual": "not_equal",
    "assertIs": "identical",
    "assertIsNot": "not_identical",
    "assertIsInstance": "instance",
    "assertNotIsInstance": "not_instance",
    "assertIn": "contained",
    "assertNotIn": "not_contained",
    "assertGreater": "greater",
    "assertGreaterEqual": "greater_equal",
    "assertLess": "less",
    "assertLessEqual": "less_equal",
    "assertRegex": "matches",
}
_UNARY_RELATIONS = {"assertTrue": "true", "assertFalse": "false", "assertIsNone": "none", "assertIsNotNone": "not_none"}
_MOCK_RELATIONS = {
    "assert_called_once_with": "called_once_with",
    "assert_called_with": "last_called_with",
    "assert_any_call": "called_with",
    "assert_not_called": "not_called",
}


@dataclass(frozen=True)
class Assertion:
    """An assertion, as a relation between the operands `actual` and `expected`."""

    relation: str
    """A value of the relation tables of this module, or `passes` if `actual` is the call of another assertion."""
    actual: ast.expr
    expected: ast.expr | None = None
    tolerances: tuple[ast.keyword, ...] = ()
    is_precondition: bool = False
    """Whether the assertion precedes the API's call, and is stated only as the old value in a later one."""


def parse_assertion(statement: ast.stmt) -> Assertion | None:
    """Return the assertion that `statement` makes with `assert`, unittest, `torch.testing` or a mock; else None."""
    if isinstance(statement, ast.Assert):
        return Assertion("true", statement.test)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not (isinstance(call, ast.Call) and (name := get_last_name(call.func)).startswith("assert")):
        return None
    if name in _MOCK_RELATIONS and isinstance(call.func, ast.Attribute):
        return Assertion(_MOCK_RELATIONS[name], call.func.value, ast.Call(ast.Name(""), call.args, call.keywords))
    if name in _UNARY_RELATIONS and call.args:
        return Assertion(_UNARY_RELATIONS[name], call.args[0])
    if name not in _BINARY_RELATIONS or len(call.args) < 2 or any(isinstance(item, ast.Starred) for item in call.args):
        return Assertion("passes", call)
    relation, (actual, expected) = _BINARY_RELATIONS[name], call.args[:2]
    if relation == "equal" and is_literal(actual):
        actual, expected = expected, actual
    tolerances = tuple(keyword for keyword in call.keywords if keyword.arg in ("atol", "rtol"))
    return Assertion(relation, actual, expected, tolerances)


def get_raising_argument_index(name: str) -> int | None:
    """Return the index of the callable that the assertion method `name` expects to raise; None if it expects no error.

    The names are those of unittest and of PyTorch's test framework, such as `assertExpectedRaisesInline`.
    """
    return (2 if "Regex" in name else 1) if name.startswith("assert") and "Raises" in name else None


def is_raises_call(call: ast.Call) -> bool:
    """Return whether `call` is `assertRaises`, a variant of it or `pytest.raises`, with a positional argument."""
    name = get_last_name(call)
    return bool(call.args) and (name == "raises" or get_raising_argument_index(name) is not None)


def list_raises_contexts(statement: ast.stmt) -> list[ast.Call]:
    """Return the calls by which `statement`, if it is a `with`, expects an exception."""
    contexts = (item.context_expr for item in getattr(statement, "items", ()))
    return [call for call in contexts if isinstance(call, ast.Call) and is_raises_call(call)]
