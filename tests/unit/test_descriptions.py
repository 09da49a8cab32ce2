"""The description of a test is derived from its code."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npubook.deliver.edited_files import apply_script_edit
from npubook.model.base import TreeOrigin
from npubook.model.plan import GeneratedScript, ScriptCase
from npubook.model.source import SourceAnalysis, SourceParameter
from npubook.report.descriptions.cases import describe_cases
from npubook.report.descriptions.wording import Wording
from npubook.report.templating import load_labels

SOURCE = SourceAnalysis(
    status="active",
    basis="inferred",
    origin=TreeOrigin(kind="installed"),
    public=True,
    parameters=tuple(SourceParameter(name=name, kind="either") for name in ("value", "factor", "offset")),
)


def create_script(*bodies, helpers="", scenario="basic", origin="recipe"):
    """Return a script that has `helpers`, and the test `test_INDEX` for each of `bodies`."""
    methods = [f"def test_{index}(self):\n{textwrap.indent(body, '    ')}\n" for index, body in enumerate(bodies)]
    code = f"{helpers}\nclass TestScale(TestCase):\n{textwrap.indent(''.join(methods), '    ')}"
    cases = (ScriptCase(name=f"test_{i}", scenario=scenario, checks=(), origin=origin) for i in range(len(bodies)))
    return GeneratedScript(name="t.py", code=code, cases=tuple(cases), strength="behaviour", on_device=True)


def describe_script(script, lang="zh"):
    """Return the descriptions for `script`, which tests `torch.scale`."""
    labels = load_labels(lang)
    return describe_cases(script, "torch.scale", SOURCE, Wording(labels["description"]), labels["case"])


def describe_body(body, **options):
    """Return the Chinese description of the test with `body`."""
    return describe_script(create_script(body, **options))["test_0"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("n = 2\nresult = scale(n)\nself.assertEqual(result, 4)", "传入 `value=2`，验证返回值为 `4`。"),
        (
            "base = mock.Mock(spec=Base)\nwith self.assertRaises(NotImplementedError):\n    Base.scale(base, 2)",
            "对 mock 对象调用 `scale`，传入 `value=2`，验证抛出 `NotImplementedError`。",
        ),
        (
            "result = scale(x)\n"
            "self.assertNotEqual(result.untyped_storage().data_ptr(), x.untyped_storage().data_ptr())",
            "传入 `x`，验证返回值与 `x` 不共享存储。",
        ),
        (
            "result = scale(x)\nself.assertEqual(result[0].sizes, [2, 3])",
            "传入 `x`，验证返回值的第 1 项的 `sizes` 为 `[2, 3]`。",
        ),
        ("self.assertEqual(4, scale(2))", "验证 `scale(2)` 为 `4`。"),
        (
            "x = torch.tensor([0, 255], dtype=torch.uint8).to(device_type).untyped_storage()\nresult = x.scale()\n"
            "self.assertEqual(result.tolist(), [0, 255])\nself.assertEqual(result.device.type, 'cpu')",
            "对目标设备上的 uint8 张量 `[0, 255]` 的无类型存储调用 `scale`，"
            "验证返回值的内容为 `[0, 255]`，且返回值位于 CPU。",
        ),
        (
            "x = torch.empty(0, 2)\nwith self.assertRaisesRegex(ValueError, 'is empty'):\n    scale(x)",
            "传入空张量，验证抛出 `ValueError`（信息含 `is empty`）。",
        ),
        (
            "self.assertEqual(get_factor(), 1)\nscale(2)\nself.assertEqual(get_factor(), 2)",
            "传入 `value=2`，验证 `get_factor()` 由 `1` 变为 `2`。",
        ),
        (
            "with self.assertRaises(KeyError), scale(2):\n    raise KeyError\nself.assertIsNone(get_factor())",
            "在 `scale(2)` 上下文中主动抛出 `KeyError`，验证该异常继续向外抛出；退出后验证 `get_factor()` 为 `None`。",
        ),
        (
            "def compute(device):\n    return scale(torch.ones(2).to(device))\n"
            "a, b = compute(device_type), compute('cpu')\nself.assertEqual(a.cpu(), b, atol=0.1)",
            "分别在目标设备和 CPU 上传入形状为 `(2,)` 的全 1 张量，验证两者的结果一致。",
        ),
        (
            "scale(1)\nself.assertEqual(set(list(registry._scaled_values.values())[0].parts), {one})",
            "传入 `value=1`，验证 `registry._scaled_values` 符合预期。",
        ),
        (
            "parts = [torch.tensor([1]), torch.tensor([2])]\nresult = scale(parts)\nassert result",
            "传入 2 个张量组成的列表，验证返回值为真。",
        ),
        (
            "spy = patch_with_mock(self, module, 'resize')\nscale(Table())\nspy.assert_called_once_with(mock.ANY)",
            "先用 mock 替换 `resize`，再调用 `scale`，传入 `Table` 对象，验证 `resize` 恰好被调用一次。",
        ),
        (
            "with mock.patch.object(Row, 'scale', side_effect=Row.scale) as spy:\n    scale(Table())\n"
            "self.assertEqual(spy.call_count, 2)",
            "传入 `Table` 对象，验证 `Row.scale` 的调用次数为 `2`。",
        ),
        (
            "table = Table()\ntable.add(1)\ntable.add(2)\nresult = table.scale()\nself.assertIs(result, table)",
            "先调用 `table.add(1)`、`table.add(2)`，再对 `Table` 对象调用 `scale`，验证返回值就是 `table` 本身。",
        ),
        (
            "x = torch.ones(1, 2)\nself.assertEqual(scale(x).cpu(), torch.tensor([[2.0, 2.0]]))",
            "传入形状为 `(1, 2)` 的全 1 张量，验证返回值的数值符合预期。",
        ),
        (
            "for dtype, limit in ((torch.half, 1), (torch.float, 2)):\n"
            "    result = scale(torch.ones(2), torch.ones(2))\n    self.assertLess(result, limit)",
            "让 `dtype` 依次取 `torch.half`、`torch.float`，"
            "传入形状为 `(2,)` 的全 1 张量（共 2 个），验证返回值小于 `limit`。",
        ),
        (
            "for size in Sizes:\n    self.assertTrue(scale(size))",
            "对 `Sizes` 中的每个 `size`，验证 `scale(size)` 为真。",
        ),
        (
            "x = torch.tensor([0.5, 1.5], dtype=torch.int32).abs().flip(0)\nresult = scale(x)\n"
            "self.assertEqual(result[0].device.type, 'cpu')\nself.assertEqual(result[0], 1)",
            "传入形状为 `(2,)` 的 int32 张量（经 `abs().flip(0)` 转换），验证返回值的第 1 项位于 CPU，且为 `1`。",
        ),
        (
            "spy = patch_with_mock(self, torch, 'scale')\nTable().scale()\nspy.assert_called_once_with(mock.ANY)",
            "先用 mock 替换 `torch.scale`，再对 `Table` 对象调用 `scale`，验证 `torch.scale` 恰好被调用一次。",
        ),
        (
            "result = scale(1)\nself.assertEqual(len(result[Table]), 6)",
            "传入 `value=1`，验证返回值的 `Table` 项的长度为 `6`。",
        ),
        ("pass", ""),
    ],
)
def test_description_states_inputs_and_assertions(body, expected):
    assert describe_body(body) == expected


@pytest.mark.parametrize(
    "body",
    [
        "result = scale(1)\nself.assertEqual(result, 1)\nresult = scale(2)\nself.assertEqual(result, 2)",
        "scale(1)\nif rank == 0:\n    self.assertEqual(x, 1)\nelse:\n    self.assertEqual(x, 2)",
        "scale(1)\nself.assertEqual(x, first)\nscale(2)\nself.assertEqual(x, second)",
    ],
)
def test_change_is_stated_only_for_constants_of_one_object(body):
    assert "变为" not in describe_body(body)


def test_unknown_tensor_method_is_quoted_as_code():
    assert "（经 `long()` 转换）" in describe_body("x = torch.ones(2).long()\nscale(x)\nassert x")


def test_check_of_each_rank_is_described():
    helpers = "def check_sum(test, rank):\n    test.assertEqual(scale(rank), 1)"
    assert describe_body("spawn_ranks(check_sum)", helpers=helpers) == "在每个 rank 上验证 `scale(rank)` 为 `1`。"


def test_later_test_states_only_the_arguments_that_differ():
    calls = ("scale(Table(), 2, 3)", "scale(Table(), 2, 4)", "scale(Table(), 2)", "scale(Table(), 2, 3, mode='sum')")
    descriptions = describe_script(create_script(*(f"result = {call}\nassert result" for call in calls)))
    assert [text.partition("，验证")[0] for text in descriptions.values()] == [
        "传入 `Table` 对象、`factor=2`、`offset=3`",
        "改为传入 `offset=4`",
        "省略 `offset`",
        "额外传入 `mode='sum'`",
    ]


def test_equal_arguments_are_distinguished_by_the_origin_of_their_variable():
    bodies = (f"size = {name}()\nresult = scale(size + 1)\nassert result" for name in ("create_size", "guess_size"))
    assert "（`size` 来自 `guess_size`）" in describe_script(create_script(*bodies))["test_1"]


def test_setup_of_all_tests_is_stated_once():
    descriptions = describe_script(create_script(*(f"reset()\nscale({n})\nassert done" for n in range(2))))
    assert ["reset" in text for text in descriptions.values()] == [True, False]


def test_long_list_of_checks_states_new_ones_and_names_others():
    common = "result = scale()\n" + "".join(f"self.assertEqual(result.field_{i}, {i})\n" for i in range(3))
    descriptions = describe_script(create_script(common, common + "self.assertIsNone(result.extra)"))
    assert descriptions["test_1"].endswith("返回值的 `extra` 为 `None`，并核对其 `field_0`、`field_1`、`field_2`。")


def test_branch_is_named_by_its_condition():
    body = '"""Take the branch in which `dim is None` is false."""\nself.assertEqual(scale(0), 0)'
    assert describe_body(body, scenario="branch").startswith("`dim is None` 不成立的情形：")


def test_authored_test_is_described_by_escaped_docstring():
    body = '"""Scaling by `0` gives <zeros>.\n\nDetails."""\nself.assertEqual(scale(0), 0)'
    assert describe_body(body, origin="author") == "Scaling by `0` gives \\<zeros\\>."


def test_edited_test_is_described_by_its_new_code():
    script = create_script('"""Take the branch in which `n > 0` is true."""\nself.assertEqual(scale(1), 2)')
    edited = apply_script_edit(script, script.code.replace("scale(1), 2", "scale(-1), 0"))
    assert describe_script(edited) == {"test_0": "验证 `scale(-1)` 为 `0`。"}


def test_long_argument_is_named_and_not_truncated():
    body = "result = scale(Table(create_rows(1000, 2000, 3000), create_rows(1, 2, 3), mode='area'))\nassert result"
    assert describe_body(body) == "传入 `Table` 对象（`mode='area'`），验证返回值为真。"


EXPRESSIONS = st.recursive(
    st.sampled_from(
        ["x", "result", "1", "'a|`b'", "[]", "None", "device_type", "torch.ones(2)", "torch.tensor([[1]])"]
    ),
    lambda operands: st.builds(
        str.format,
        st.sampled_from(["scale({}, k={})", "({}).to({})", "({})[{}]", "[{}, {}]", "torch.zeros({}, dtype={})"]),
        operands,
        operands,
    ),
    max_leaves=4,
)
STATEMENTS = st.builds(
    str.format,
    st.sampled_from(
        [
            *("x = {}", "result = {}", "x, result = {}, {}", "x += {}", "x.a = {}", "{}", "del x", "assert {}"),
            *("self.assertEqual({}, {})", "self.assertIn({}, {})", "self.assertEqual(*{})", "x.assert_not_called()"),
            *("self.assertEqual(({}).device.type, {})", "for x in {}:\n    {}", "if {}:\n    pass\nelse:\n    {}"),
            *("with self.assertRaises({}):\n    {}", "with {} as x:\n    pass", "try:\n    {}\nfinally:\n    {}"),
            *("with mock.patch() as x:\n    {}", "def f():\n    return {}", "x = self.test_0()", "return"),
        ]
    ),
    EXPRESSIONS,
    EXPRESSIONS,
)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.lists(STATEMENTS, min_size=1, max_size=5))
def test_any_test_is_described_on_one_line(statements):
    assert "\n" not in describe_body("\n".join(statements))


def test_receiver_without_the_setup_of_the_first_test_is_called_new():
    bodies = (
        f"table = Table()\n{setup}\nresult = list(table.scale())\nassert result" for setup in ("table.add(1)", "")
    )
    assert describe_script(create_script(*bodies))["test_1"] == "对新建的 `Table` 对象调用 `scale`，验证遍历结果为真。"


@pytest.mark.parametrize("expression", ["symbolic_int(4)", 'create_size(shape_env, "size0", 4)'])
def test_symbolic_size_is_described_by_its_hint(expression):
    body = f"size = {expression}\nresult = scale(size)\nself.assertEqual(result, 8)"
    assert "示例值为 `4` 的符号整数" in describe_body(body)


def test_similar_input_is_described_by_what_builds_it():
    body = "items = [torch.tensor([1.0, 2.0, 3.0]).to(device_type){}]\nresult = scale(items)\nself.assertIsNone(result)"
    descriptions = describe_script(create_script(body.format(".t()"), body.format(".unsqueeze(1)")))
    assert "（构造时用到 `unsqueeze(1)`）" in descriptions["test_1"]
