"""The inputs and assertions that are extracted from a community test, and the sentences that describe them."""

import ast
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npubook.report.markdown import normalize_spacing
from npubook.report.templating import Renderer
from npubook.search.test_excerpts import MAX_CODE_LENGTH, extract_usage


def extract_last_usage(body):
    """Return the excerpt of the last line that mentions `api` in a test with the statements `body`."""
    source = "def test_it(self):\n" + textwrap.indent(body, "    ")
    line = max(number for number, text in enumerate(source.split("\n"), 1) if "api" in text)
    return extract_usage(ast.parse(source).body[0], line, "api")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x = 1\nself.assertEqual(api(x), 2, 'text')", "给定 `x = 1`，断言 `api(x)` 与 `2` 相等"),
        ("self.assertEqual(api(), 2, atol=1, rtol=0)", "断言 `api()` 与 `2` 在容差内一致"),
        ("self.assertEqual(3, api())", "断言 `api()` 与 `3` 相等"),
        ("y = api()\nassert y > 0", "执行 `y = api()` 后断言 `y > 0` 为真"),
        ("m.buf = api()\ndel m.buf\nself.assertFalse(m.n)", "执行 `m.buf = api()`、`del m.buf` 后断言 `m.n` 为假"),
        ("y = api()\nf()\ng()\nh()\nself.assertTrue(y)", "先执行 `y = api()`，经过其他操作后断言 `y` 为真"),
        ("y = api()\ny = other()\nself.assertTrue(y)", "执行 `y = api()`"),
        ("with self.assertRaises(KeyError):\n    api(0)", "断言 `api(0)` 抛出 `KeyError`"),
        ("with self.assertRaises(KeyError):\n    api(0)\n    other()", "执行 `api(0)`"),
        ("self.assertRaisesRegex(KeyError, 'a', lambda: api(0))", "断言 `api(0)` 抛出 `KeyError`"),
        ("self.assertEqual(*api())", "以 `self.assertEqual(*api())` 校验"),
        ("m = M()\nm.a = 1\nself.assertTrue(api(m))", "给定 `m = M()` 等，断言 `api(m)` 为真"),
        ("x = 1\nif flag:\n    x = 2\napi(x)", "执行 `api(x)`"),
        ("x = 0\nfor n in sizes:\n    api(n, x)\n    x = n", "对 `sizes` 中的每个 `n`，执行 `api(n, x)`"),
        ("x = 1\ndef run(x):\n    return 1 + api(x)", "在 `run` 中，执行 `api(x)`"),
        ("if not a:\n    pass\nelse:\n    api()", "当 `a` 时，执行 `api()`"),
        ("if a or b:\n    pass\nelse:\n    api()", "当 `not (a or b)` 时，执行 `api()`"),
        ("self.assertExpectedRaisesInline(E, lambda: a.api(b), 'text')", "断言 `a.api(b)` 抛出 `E`"),
        ("with self.assertRaises(E):\n    with api():\n        f()", "在 `with api()` 内执行 `f()`，断言抛出 `E`"),
        ("with self.assertRaises(api):\n    f()", "断言 `f()` 抛出 `api`"),
        ("assert not api()", "断言 `api()` 为假"),
        ("self.assertIsNone(api())", "断言 `api()` 为 `None`"),
        (f"y = api(1, {'x' * 120})", "执行 `api(1, ...)`"),
        (f"self.assertEqual(api(), {list(range(60))})", "断言 `api()` 等于预期值"),
        ("assert f(), api()", "`api()` 只用于断言失败时的提示信息"),
        ("y = api()\nprint(y)\nassert y", "执行 `y = api()` 后断言 `y` 为真"),
        ("@api(True)\ndef run():\n    pass", "以 `@api(True)` 作装饰器"),
        ("with api():\n    self.assertTrue(flag())", "在 `with api()` 内断言 `flag()` 为真"),
    ],
)
def test_usage_is_described_by_its_inputs_and_assertion(body, expected):
    text = Renderer().get_macros("coverage_chapter").render_usage(extract_last_usage(body))
    assert normalize_spacing(text).strip() == expected


STATEMENTS = st.sampled_from(
    [
        "x = api(x)",
        "api(" + "x, " * 60 + ")",
        "x: int = 1",
        "self.assertEqual(x, api())",
        "assert x",
        "x.y = 2",
        "x += 1",
    ]
)
HEADERS = st.sampled_from(["if api(x):", "for x in api():", "with self.assertRaises(E):", "while x:", "def f(x):"])
BLOCKS = st.recursive(
    STATEMENTS,
    lambda blocks: (
        st.builds("{}\n{}".format, HEADERS, blocks.map(lambda block: textwrap.indent(block, "    ")))
        | st.lists(blocks, min_size=2, max_size=3).map("\n".join)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(BLOCKS.filter(lambda block: "api" in block))
def test_excerpt_quotes_the_usage_in_bounded_single_lines(body):
    usage = extract_last_usage(body)
    pieces = [*usage.inputs, usage.statement, *(usage.steps or ()), *usage.operands]
    assert any("api" in piece for piece in (usage.statement, *usage.operands))
    assert all("\n" not in piece and len(piece) <= MAX_CODE_LENGTH for piece in pieces)
