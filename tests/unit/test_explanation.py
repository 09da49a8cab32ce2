"""The explanation of an API: docstring parsing, facts from the body, listings, examples and observations."""

import ast
import functools
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npubook.model.base import TreeOrigin
from npubook.model.explanation import Explanation
from npubook.model.plan import GeneratedScript
from npubook.model.record import Record
from npubook.model.source import SourceAnalysis
from npubook.report.merging import merge_versions
from npubook.report.templating import Renderer
from npubook.source.explanation.callees import Callee
from npubook.source.explanation.docstrings import parse_docstring
from npubook.source.explanation.errors import has_failure_statement, iter_callee_errors, list_errors
from npubook.source.explanation.examples import build_examples
from npubook.source.explanation.listing import MAX_LINE_COUNT, build_listing
from npubook.source.explanation.observations import build_request, merge_observations
from npubook.source.explanation.parameters import add_callee_descriptions, explain_parameters, parse_signature
from npubook.source.explanation.results import list_effects, list_returns
from npubook.source.signatures import get_parameters

DOCSTRINGS = {
    "google": """Scale the input by a constant factor.

Args:
    factor (float, optional): the ``multiplier``,
        never zero.

Returns:
    the scaled input

Raises:
    ValueError: if it is zero
""",
    "numpy": """Scale the input by a constant factor.

Parameters
----------
factor : float, optional
    the ``multiplier``,
    never zero.

Returns
-------
the scaled input

Raises
------
ValueError
    if it is zero
""",
    "rest": """Scale the input by a constant factor.

:param factor: the :attr:`multiplier`,
    never zero.
:type factor: float
:returns: the scaled input
:raises ValueError: if it is zero
""",
}


def parse_function(code):
    """Return the syntax tree of the function in `code`."""
    return ast.parse(textwrap.dedent(code)).body[0]


def create_source(explanation, kind="function"):
    """Return the source analysis of an API of `kind` with `explanation`."""
    origin = TreeOrigin(kind="folder")
    return SourceAnalysis(
        status="active", basis="observed", origin=origin, public=True, kind=kind, explanation=explanation
    )


def explain_function(code):
    """Return the explanation that the body of the function in `code` yields."""
    node = parse_function(code)
    effects, modified = list_effects(node)
    return Explanation(
        form="plain",
        parameters=explain_parameters([get_parameters(node, False)], [], node),
        returns=list_returns(node),
        effects=effects,
        modified=modified,
        has_raise=has_failure_statement(node),
        errors=tuple(list_errors(node, "torch/a.py")),
    )


def render_item(item, explanation):
    """Return the Chinese text of the `item` of chapter 1, such as `errors`, for a function with `explanation`."""
    record = Record(api="torch.f", asked="torch.f", version="v1", source=create_source(explanation))
    return getattr(Renderer().get_macros("purpose" if item == "purpose" else "explanation"), f"render_{item}")(
        record
    ).strip()


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_each_docstring_style_yields_the_same_parts(style):
    docstring = parse_docstring(DOCSTRINGS[style], "scale")
    assert docstring.summary == "Scale the input by a constant factor."
    assert docstring.descriptions == {"factor": "the `multiplier`, never zero."}
    assert docstring.types == {"factor": "float"}
    assert docstring.result == "the scaled input"
    assert docstring.list_errors() == [("ValueError", "if it is zero")]


def test_docstring_yields_its_signature_and_the_errors_in_its_prose():
    docstring = parse_docstring(
        "pick(x, *, n=1) -> Tensor\n\nPick the first entries of the given tensor.\n\n"
        ".. warning::\n  Raises IndexError if ``x`` is empty. It does not raise an error for ``n=0``.",
        "pick",
    )
    assert [item.name for item in get_parameters(parse_signature(docstring.signature), False)] == ["x", "n"]
    assert docstring.list_errors() == [("IndexError", "Raises IndexError if `x` is empty.")]


DOCSTRING_LINES = [*"\n".join(DOCSTRINGS.values()).split("\n"), "f(x", ">>> f()", ".. note::", "  `a", ":param:", "---"]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(DOCSTRING_LINES) | st.text(max_size=8), max_size=12))
def test_any_docstring_parses_into_single_lines(lines):
    docstring = parse_docstring("\n".join(lines), "f")
    texts = [docstring.overview or "", docstring.result or "", *docstring.descriptions.values()]
    assert not any("\n" in text for text in texts + [text for _, text in docstring.list_errors()])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if not x and y is None:\n raise ValueError", "| `x` 为假，且 `y` 为 `None` |"),
        ("if x == 1:\n return 1\nraise ValueError", "| `x != 1` |"),
        ("if x:\n raise KeyError\nraise ValueError", "| `ValueError` | `x` 为假 |"),
        ("for item in x:\n if item:\n  return 1\nraise ValueError", "| 执行完前面的各分支仍未返回结果 |"),
        ("assert isinstance(x, (int, str)), f'bad {x}'", "| `x` 不是 `int` 或 `str` | `bad {x}` |"),
        ("x = y\nif x < 0:\n raise ValueError", "有内部检查，不满足时抛出 `ValueError`"),
        ("key = x.name()\nassert isinstance(x, Source), 'no source'", "有内部检查，不满足时抛出 `AssertionError`"),
        ("z = g(x)\nassert z, 'empty'", "有内部检查"),
        ("if y:\n x = 0\nelse:\n assert x > 0", "| `y` 为假，且 `x > 0` 不成立 |"),
        ("torch._check(x > 0, lambda: 'small')", "| `RuntimeError` | `x > 0` 不成立 | `small` |"),
        ("z = g(x)\nassert z", "有内部检查"),
        ("if x:\n raise y('bad')", "| `y('bad')` | `x` 为真 |"),
        ("if x and y:\n x = 1\nelif y < 0:\n raise ValueError", "| `y < 0` 时可能抛出 |"),
    ],
)
def test_error_is_stated_with_its_whole_condition(body, expected):
    assert expected in render_item("errors", explain_function("def f(x, y):\n" + textwrap.indent(body, " ")))


def test_error_that_a_handler_may_catch_is_not_listed():
    assert explain_function("def f():\n try:\n  raise KeyError\n except KeyError:\n  pass").errors == ()


def test_callee_error_counts_only_if_it_checks_an_argument():
    callee = parse_function(
        "def g(name, size):\n assert name, 'name'\n assert size, 'size'\n if name:\n  assert size, 'fixed'"
    )
    errors = iter_callee_errors(parse_function("def f(x):\n g('a', x)"), "", lambda _: Callee(callee, "", "g"))
    assert [error.message for error in Explanation(form="plain", errors=tuple(errors)).main_errors] == ["size"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if x:\n return self", "`x` 为真时返回对象自身（`self`）；否则返回 `None`。"),
        ("items = []\nitems.append(x)\nreturn items", "返回新建的 `list`（`items`）。"),
        ("x += 1\nreturn x", "返回计算得到的 `x`。"),
        ("try:\n return g(x)\nexcept KeyError:\n pass\nreturn 0", "视情况返回 `g(x)`；否则返回 `0`。"),
        ("g(x)", "无返回值（`None`）。"),
    ],
)
def test_result_follows_the_body(body, expected):
    explanation = explain_function("def f(self, x):\n" + textwrap.indent(body, " "))
    assert render_item("result", explanation.copy_with(summary="Do it.")) == expected


def test_list_of_modified_attributes_leaves_the_purpose_to_the_author():
    setter = explain_function("def f(self, x):\n first, *rest = x\n self.value = x")
    assert render_item("purpose", setter) == "调用时会更新 `self.value`。"
    assert create_source(setter).needs_description
    assert create_source(explain_function("def f(x):\n y = g(x)\n return h(y)")).needs_description
    assert not create_source(None).needs_description


def test_parameter_has_its_default_values_and_use():
    explanation = explain_function("def f(x, unused, *, mode='a'):\n if mode in ('a', 'b'):\n  g(x)")
    assert render_item("parameters", explanation).split("\n")[2:] == [
        "| `x` | 未标注 | 必填 | 传给 `g`。 |",
        "| `unused` | 未标注 | 必填 | 函数体未使用。 |",
        "| `mode` | 未标注 | `'a'` | 取 `'a'`、`'b'` 时有专门的处理；只能以关键字传入。 |",
    ]


def test_long_listing_keeps_the_work_and_stays_python():
    checks = "".join(f"    if x == {number}:\n        raise ValueError\n" for number in range(30))
    listing = build_listing(f'def f(x):\n    """Doc."""\n{checks}    y = g(x)\n    return work(y)')
    assert listing.endswith("    y = g(x)\n    return work(y)")
    assert "Doc" not in listing
    assert listing.count("\n") < MAX_LINE_COUNT
    assert ast.parse(listing)


def test_example_is_a_test_without_its_framework_and_device():
    script = """
import os
import torch
device_type = get_device()
class TestNeg(TestCase):
    def test_needs_fixture(self):
        self.assertEqual(torch.neg(load(self)), 1)
    def test_values(self):
        x = torch.ones(2).to(device_type)
        expected = -x
        result = torch.neg(x)
        self.assertEqual(result.cpu(), expected)
        self.assertEqual(result.device.type, device_type)
"""
    assert build_examples(script, "neg") == ["import torch\nx = torch.ones(2)\ntorch.neg(x)"]


@pytest.mark.parametrize(
    ("api", "code", "is_observed"),
    [
        ("torch.f", "import torch\ntorch.f()", True),
        ("torch.remote.fetch", "", False),
        ("torch.f", "import torch.remote as alias\nalias.fetch()", False),
        ("torch.f", "from torch.remote import fetch", False),
    ],
)
def test_script_with_a_never_call_name_is_not_run(api, code, is_observed):
    script = GeneratedScript(name="test_f.py", code=code, cases=(), strength="behaviour", on_device=False)
    assert bool(build_request(api, create_source(None), script, r"^torch\.remote\.fetch")) == is_observed


def test_observed_error_confirms_only_its_own_statement():
    explanation = explain_function("def f(x):\n if x == 1:\n  raise ValueError\n if x == 2:\n  raise ValueError")
    calls = [
        {
            "arguments": [{"key": 0, "type": "int", "text": text}],
            "error": {"exception": "ValueError", "message": "", "frames": [(path, 5)]},
        }
        for text, path in (("2", "/site/torch/a.py"), ("3", "/site/torch/b.py"))
    ]
    merged = merge_observations(create_source(explanation), "torch.f", {"calls": calls})
    assert render_item("errors", merged).split("\n")[4:] == [
        "| `ValueError` | `x == 1` | 源码 |",
        "| `ValueError` | `x == 2` | 源码，CPU 上已复现 |",
        "| `ValueError` | 例如 `f(3)` | CPU 实测 |",
    ]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("assert x > 0, x", ""),
        ("text = f'bad size {x}'; raise AssertionError(text)", "bad size {x}"),
        ("other = 'bad size'; raise AssertionError(x)", ""),
    ],
)
def test_message_is_that_of_the_source_and_not_of_an_observed_call(body, expected):
    frames = [("/site/torch/a.py", line) for line in (2, 3)]
    error = {"exception": "AssertionError", "message": "bad size -1", "frames": frames}
    source = create_source(explain_function("def f(x):\n " + body.replace("; ", "\n ")))
    merged = merge_observations(source, "torch.f", {"calls": [{"arguments": [], "error": error}]})
    assert [(item.is_confirmed, item.message) for item in merged.errors] == [(True, expected)]


@pytest.mark.parametrize(
    ("receivers", "expected"),
    [
        ([{"receiver_subclass": "Traced"}], "CPU：实测只涉及子类 `Traced` 的实例，调用正常返回；"),
        ([{"receiver_subclass": "Traced"}, {}], "CPU：实测中已有调用正常返回；"),
        ([], "CPU：在子类"),
    ],
)
def test_cpu_conclusion_names_the_subclasses_that_were_called(receivers, expected):
    error = {"exception": "RuntimeError", "message": "", "frames": []}
    calls = [{"arguments": [], "result_type": "int", "changed_keys": [], **receiver} for receiver in receivers]
    calls.append({"arguments": [], "subclass": "Scripted", "error": error})
    source = create_source(explain_function("def f(): return g()"))
    source = source.copy_with(explanation=merge_observations(source, "torch.f", {"calls": calls}))
    text = Renderer().get_macros("npu").render_conclusion(Record(api="torch.f", asked="", version="v1", source=source))
    assert expected in text
    assert "在子类 `Scripted` 的实例上调用会抛出异常。" in text


@pytest.mark.parametrize(("other_test", "table_count"), [("x == 1", 1), ("x == 2", 2)])
def test_version_without_a_run_shares_observations_only_if_its_source_shows_the_same(other_test, table_count):
    first, second = (explain_function(f"def f(x):\n if {test}:\n  raise ValueError") for test in ("x == 1", other_test))
    first = first.copy_with(errors=(first.errors[0].copy_with(is_confirmed=True),))
    records = [
        Record(api="torch.f", asked="torch.f", version=version, source=create_source(explanation))
        for version, explanation in (("v1", first), ("v2", second))
    ]
    text = (
        Renderer().get_macros("api_chapter").render_behaviour(records, functools.partial(merge_versions, Renderer(), 2))
    )
    assert text.count("| 异常 |") == table_count
    assert ("CPU 上的结果取自 v1。" in text) == (table_count == 1)


def test_failure_for_none_is_a_sentence_and_not_a_table():
    error = {"exception": "TypeError", "message": "not a tensor", "frames": []}
    calls = [{"arguments": [], "probed_key": 0, "error": error}, {"arguments": [], "probed_key": "y"}]
    merged = merge_observations(create_source(explain_function("def f(x, y): g(x)")), "torch.f", {"calls": calls})
    assert render_item("errors", merged).endswith("一次调用中，把 `x` 换成 `None` 后抛出 `TypeError`。")


@pytest.mark.parametrize(("observed_type", "is_stated"), [("list", False), ("tuple", True)])
def test_observed_result_type_is_stated_if_it_contradicts_the_stub(observed_type, is_stated):
    explanation = Explanation(form="native", result_type="list[Tensor]", observed_types=(observed_type,))
    assert (f"返回过 `{observed_type}`" in render_item("result", explanation)) == is_stated


def test_callable_value_does_not_have_the_type_of_its_result():
    explanation = Explanation(form="data", observed_types=("Factory", "Product"))
    assert render_item("result", explanation) == "它是 `Factory` 对象（CPU 实测）。"


def test_argument_that_a_constructor_only_stores_shows_neither_its_type_nor_an_example():
    source = create_source(explain_function("def f(queue):\n self.queue = queue"), "class")
    call = {"arguments": [{"key": 0, "type": "Tensor", "text": ""}], "result_type": "f", "changed_keys": []}
    merged = merge_observations(source, "torch.f", {"calls": [call], "example": ">>> f(torch.ones(1))"})
    assert (merged.parameters[0].observed_types, merged.example) == ((), None)


def test_flag_is_explained_by_what_it_selects():
    assert "为真时取 `x.source`" in render_item(
        "parameters", explain_function("def f(flag): g(x.source if flag else 0)")
    )


@pytest.mark.parametrize(("summary", "expected"), [("Add row dim.", True), ("Add a leading dimension.", False)])
def test_summary_that_repeats_the_name_needs_a_description(summary, expected):
    source = create_source(Explanation(form="native", summary=summary)).copy_with(canonical="torch._add_row_dim")
    assert source.needs_description == expected


def test_type_alias_has_no_result_and_needs_a_description():
    alias = Explanation(form="data", value="int | str", observed_types=("UnionType",))
    assert render_item("purpose", alias) == "它是类型别名，定义为 `int | str`。"
    assert not render_item("result", alias)
    assert create_source(alias).needs_description
    assert not create_source(Explanation(form="data", value="sizes[0]")).needs_description


@pytest.mark.parametrize(("source", "expected"), [("flag", "把 `flag` 恢复为原值"), ("g()", "更新 `flag`")])
def test_finally_block_restores_only_a_saved_value(source, expected):
    code = f"def f(x):\n global flag\n saved = {source}\n try:\n  flag = x\n  yield\n finally:\n  flag = saved"
    explanation = explain_function(code).copy_with(form="context_manager")
    assert render_item("purpose", explanation) == f"进入上下文时把 `flag` 设为 `x`，退出时{expected}。"


@pytest.mark.parametrize("body", ["if x is None:\n  g(x)", "assert x\n g(x)", "g(h(x))", "x = h(x)\n g(x)"])
def test_callee_error_that_the_caller_may_exclude_is_not_listed(body):
    callee = Callee(parse_function("def g(size):\n if not size:\n  raise ValueError('empty')"), "", "g")
    errors = iter_callee_errors(
        parse_function(f"def f(x):\n {body}"), "", lambda node: callee if node.id == "g" else None
    )
    assert Explanation(form="plain", errors=tuple(errors)).main_errors == []


def test_forwarded_parameter_has_the_description_of_its_callee():
    callee = Callee(parse_function('def g(size, mode):\n """Args:\n    size: the row count"""'), "", "Table.g")
    node = parse_function("def f(count, mode):\n g(count, mode)")
    parameters = add_callee_descriptions(
        explain_parameters([get_parameters(node, False)], [], node), node, lambda _: callee
    )
    assert [(item.description, item.described_by) for item in parameters] == [
        ("the row count", "Table.g"),
        (None, None),
    ]


def test_unnamed_native_parameters_take_their_documented_names():
    docstring = parse_docstring("Args:\n    key (str): the key\n    value (str): the value", "f")
    signature = get_parameters(parse_signature("(arg0: str, arg1: str)"), False)
    assert [item.name for item in explain_parameters([signature], [docstring], None)] == ["key", "value"]


def test_tests_with_mocks_are_not_observed():
    code = """
def replace(test, name):
    return mock.patch.object(module, name).start()
class TestF(TestCase):
    def test_real(self):
        with mock.patch.object(module, "g", wraps=module.g):
            f(config.patch(1))
    def test_helper(self):
        replace(self, "g")
    def test_double(self):
        f(mock.Mock())
"""
    script = GeneratedScript(name="test_f.py", code=code, cases=(), strength="behaviour", on_device=False)
    observed = build_request("torch.f", create_source(None), script, "^$x")["code"]
    assert re.findall(r"def (test_\w+)", observed) == ["test_real"]


def test_error_of_a_tensor_method_shows_its_receiver():
    call = {
        "arguments": [],
        "receiver": "<Tensor [3]>",
        "error": {"exception": "KeyError", "message": "", "frames": []},
    }
    merged = merge_observations(
        create_source(Explanation(form="native"), "method"), "torch.Tensor.f", {"calls": [call]}
    )
    assert merged.errors[0].call == "<Tensor [3]>.f()"


def test_example_with_an_empty_argument_is_tried_last():
    bodies = ("self.assertEqual(f(()), ())", "x = make_table(1)\n  y = x.first\n  self.assertEqual(f(y), 1)")
    script = "class TestF(TestCase):\n" + "".join(f" def test_{i}(self):\n  {body}\n" for i, body in enumerate(bodies))
    assert build_examples(script, "f")[-1] == "f(())"


def test_heading_of_an_overload_is_not_the_summary():
    text = "f(*args)\nOverloaded function.\n\n1. f(arg0: str) -> None\n\nWait for the key."
    assert parse_docstring(text, "f").summary == "Wait for the key."


def test_end_of_a_chain_of_type_tests_is_an_unsupported_type():
    tests = ("isinstance(x, int)", "g(x)", "x is None", "isinstance(x, str)", "h(x)")
    chain = " el".join(f"if {test}:\n  pass\n" for test in tests)
    explanation = explain_function(f"def f(x):\n {chain} else:\n  raise TypeError")
    assert "| `x` 的类型不受支持 |" in render_item("errors", explanation)


def test_callee_error_that_depends_on_its_state_is_not_listed():
    callee = Callee(parse_function("def g(self, key):\n assert key in self.keys, 'unknown'"), "", "Table.g")
    caller = parse_function("def f(self, key):\n self.g(key)")
    errors = list(iter_callee_errors(caller, "", lambda _: callee))
    assert [error.is_internal for error in errors] == [True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Register a hook. It has this signature::\n\n  hook()", "Register a hook. It has this signature: `hook()`."),
        ("Register a hook. Use the following code::\n\n  start()\n  stop()", "Register a hook."),
        (r"Test :math:`\text{a\_b} \leq 2 \times n` here.", "Test `a_b <= 2 * n` here."),
        ("D.f(key) -> v, remove the key from the table", "remove the key from the table"),
    ],
)
def test_summary_has_no_literal_block_marker_or_signature(text, expected):
    assert parse_docstring(text, "f").summary == expected


def test_bulleted_parameter_is_described():
    assert parse_docstring("Do it.\n\nArgs:\n  * `mode` (str): the mode", "f").descriptions == {"mode": "the mode"}


@given(st.lists(st.sampled_from([">>> x = f(", "... 1)", ">>> x", "1", "", "Text::", "  code", ">>>"]), max_size=8))
@settings(max_examples=60, derandomize=True, deadline=None)
def test_documented_example_has_only_prompted_lines(lines):
    example = parse_docstring("\n".join(lines), "f").example
    assert set(example.split("\n") if example else ()) <= {"x = f(", "1)", "x"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (">>> f(torch.ones(1))\n1\n\nText.\n\n>>> g()", "import torch\nfrom torch.tools import f\nf(torch.ones(1))"),
        (">>> # xdoctest: +SKIP\n>>> f()", None),
        (">>> f(", None),
        (">>> f(torch.remote.fetch())", None),
    ],
)
def test_documented_example_is_run_only_if_it_is_valid_and_allowed(text, expected):
    source = create_source(Explanation(form="plain", documented_example=parse_docstring(text, "f").example))
    script = GeneratedScript(name="test_f.py", code="", cases=(), strength="behaviour", on_device=False)
    assert build_request("torch.tools.f", source, script, r"^torch\.remote\.fetch")["documented_example"] == expected


def test_unknown_option_is_not_tried_for_a_host_or_a_file():
    source = create_source(
        explain_function("def f(x, mode='sum', host='localhost', file='log', sep=',', out=None): pass")
    )
    script = GeneratedScript(name="test_f.py", code="", cases=(), strength="behaviour", on_device=False)
    assert build_request("torch.f", source, script, "^$x")["substitutions"] == [
        (1, "mode", "unknown"),
        (5, "out", None),
    ]


def test_none_is_not_reported_as_invalid_for_an_optional_parameter():
    error = {"exception": "AttributeError", "message": "", "frames": []}
    calls = [{"arguments": [], "probed_key": key, "error": error} for key in (0, 1)]
    source = create_source(explain_function("def f(module: dict[Any, int], graph=None): g(module, graph)"))
    merged = merge_observations(source, "torch.f", {"calls": calls})
    assert [parameter.none_error for parameter in merged.parameters] == ["AttributeError", None]


def test_effect_follows_only_the_yield_of_its_own_branch():
    explanation = explain_function(
        """
        def f(enable):
            global mode
            if not enable:
                yield
            else:
                saved = mode
                try:
                    mode = True
                    yield
                finally:
                    mode = saved
        """
    ).copy_with(form="context_manager")
    expected = "`enable` 为真时生效：进入上下文时把 `mode` 设为 `True`，退出时把 `mode` 恢复为原值。"
    assert render_item("purpose", explanation) == expected


def test_short_listing_keeps_the_dispatch_to_overrides():
    code = "def f(x):\n    if has_torch_function(x):\n        return handle_torch_function(f, x)\n    return g(x)"
    assert build_listing(code) == code


def test_error_of_a_method_without_arguments_depends_on_its_state():
    call = {"arguments": [], "error": {"exception": "KeyError", "message": "", "frames": []}}
    merged = merge_observations(create_source(Explanation(form="native"), "method"), "torch.Table.f", {"calls": [call]})
    assert "| `KeyError` | 取决于对象的状态 |" in render_item("errors", merged)


@pytest.mark.parametrize(("statement", "expected"), [("check(x[0])", True), ("return check", False)])
def test_error_of_nested_function_is_internal_unless_the_function_escapes(statement, expected):
    function = parse_function(f"def f(x):\n def check(op):\n  if op != '==':\n   raise ValueError\n {statement}")
    assert [error.is_internal for error in iter_callee_errors(function, "", lambda _: None)] == [expected]


def test_last_sentence_that_announces_a_list_is_not_quoted():
    text = "Stage the data. The order (defined in `torch.save`) is the following:\n\n1. Copy it."
    assert parse_docstring(text, "stage").summary == "Stage the data."


def test_documented_container_type_is_not_the_type_of_a_variadic_parameter():
    node = parse_function("def f(**kwargs): g(kwargs)")
    docstring = parse_docstring("Run.\n\nArgs:\n    kwargs (tuple): the options", "f")
    assert explain_parameters([get_parameters(node, False)], [docstring], node)[0].type is None


def test_observed_types_of_a_branching_function_are_not_given_as_complete():
    explanation = explain_function("def f(x):\n y = g(x)\n if x:\n  return dict(y)\n return list(y)")
    text = render_item("result", explanation.copy_with(summary="Convert it.", observed_types=("list",)))
    assert text == "`x` 为真时返回 `dict(y)`；否则返回 `list(y)`。在 CPU 上实测的调用中，返回过 `list` 类型的值。"


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([("True", "False True"), ("False", "True False")], "调用后 `torch.is_on()` 返回所传入的值"),
        ([("", "True True False True")], "在 `with` 块内 `torch.is_on()` 返回 `False`，退出后恢复原值"),
        ([("True", "False True"), ("False", "True True")], "没有说明功能"),
        ([("True", "True True")], "没有说明功能"),
        ([("", "True True False False")], "没有说明功能"),
    ],
)
def test_setting_is_the_purpose_only_if_every_call_shows_it(calls, expected):
    observed_calls = [
        {
            "arguments": [{"key": 0, "type": "bool", "text": argument}] if argument else [],
            "result_type": "None",
            "changed_keys": [],
            "settings": [{"torch.is_on": value} for value in values.split()],
        }
        for argument, values in calls
    ]
    merged = merge_observations(create_source(Explanation(form="native")), "torch.f", {"calls": observed_calls})
    assert expected in render_item("purpose", merged)


@pytest.mark.parametrize(("parameter", "has_example"), [("code", False), ("file_name", True)])
def test_placeholder_for_a_value_that_is_not_a_name_gives_no_example(parameter, has_example):
    source = create_source(explain_function(f"def f({parameter}: str):\n self.value = {parameter}"), "class")
    call = {"arguments": [{"key": 0, "type": "str", "text": "'name'"}], "result_type": "f", "changed_keys": []}
    assert bool(merge_observations(source, "torch.f", {"calls": [call], "example": ">>> f"}).example) == has_example


def test_function_that_an_assignment_defines_is_not_said_to_return_none():
    assert "无返回值" not in render_item("result", Explanation(form="plain", value="make_in_place(exp)"))


def test_hook_is_described_by_its_signature_and_not_by_an_assigned_attribute():
    node = parse_function("def f(hook):\n hook.is_public = True")
    text = "Register a hook that runs after each step of the optimizer, and return a handle with which the caller can "
    text += "remove that hook again.\n\nIt has the signature::\n    hook(module, state_dict) -> None"
    (parameter,) = explain_parameters([get_parameters(node, False)], [parse_docstring(text, "f")], node)
    assert parameter.description == "It has the signature: `hook(module, state_dict) -> None`."
    assert "read" not in [use.kind for use in parameter.uses]


def test_joined_example_does_not_repeat_a_call():
    tests = " def test_a(self):\n  self.assertTrue(f(1))\n"
    tests += " def test_b(self):\n  self.assertTrue(f(1))\n  self.assertTrue(f(2))"
    assert build_examples(f"class TestF(TestCase):\n{tests}", "f")[0] == "f(1)\nf(2)"
