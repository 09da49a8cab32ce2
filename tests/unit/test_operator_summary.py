"""Chapter 3 summarizes an operator's test file by its table of cases."""

from typing import get_args

from npubook.deliver.edited_files import apply_script_edit
from npubook.model.operator_table import CaseCategory, OperatorCase, OperatorTable
from npubook.model.plan import GeneratedScript, Plan, ScriptCase
from npubook.model.record import Record
from npubook.report.templating import Renderer, load_labels

CODE = """\
CASES = {"basic": 1, "alpha_negative": 2, "empty": 3}
ERROR_CASES = {"mismatched": 4}
class TestAdd:
    def test_matches_cpu(self):
        self.compare_with_cpu("basic")
    def test_rejects(self):
        self.check_errors()
"""
DTYPES = ("float32", "int64")


def create_case(name, category, input_class, dtypes=DTYPES, **fields):
    """Return the row `name` of a table."""
    return OperatorCase(name=name, call="", category=category, input_class=input_class, dtypes=dtypes, **fields)


TABLE = OperatorTable(
    cases=(
        create_case("basic", "basic", "basic", shapes={"input": (3, 5)}, options={"dtype": "make.dtype"}),
        create_case("alpha_negative", "option", "option", options={"alpha": "-2"}),
        create_case("empty", "shape", "empty", dtypes=("float32",), shapes={"input": (0, 50)}),
        create_case("mismatched", "error", "invalid_shape", dtypes=(), error="RuntimeError", options={"alpha": "9"}),
    ),
    dtypes=DTYPES,
    tolerances={"float32": 0.001},
    checks=("value", "dtype"),
    refused_dtypes=("float64",),
)
SCRIPT = GeneratedScript(
    name="t.py",
    code=CODE,
    cases=(
        ScriptCase(name="test_matches_cpu", scenario="matches_cpu", checks=TABLE.checks, origin="operator"),
        ScriptCase(name="test_rejects", scenario="raises", checks=("error",), origin="operator"),
    ),
    strength="behaviour",
    on_device=True,
    operator_table=TABLE,
)


def render_cases(script):
    """Return the Chinese description of the tests of `script`."""
    record = Record(api="torch.add", asked="", version="v2.7.1", plan=Plan(outcome="new_test", script=script))
    return Renderer().get_macros("cases").render_cases(record)


def test_summary_states_what_the_table_covers():
    text = render_cases(SCRIPT)
    for expected in (
        "对 3 组输入",
        "传入 1 组非法输入（形状非法），验证与 CPU 一样抛出 `RuntimeError`",
        "| float32、int64（部分输入只取其中适用的类型） |",
        "| 显式传入的参数 | `alpha` 取 `-2` |",
        "| 形状 | 空张量 |",
        "比较结果时 float32 取 0.001",
        "float64 在 CPU 上可用，但预计 NPU 不支持（非实测）",
    ):
        assert expected in text
    assert "广播" not in text


def test_added_test_keeps_the_summary():
    script = apply_script_edit(SCRIPT, CODE + '    def test_own(self):\n        """Check the sign."""\n')
    assert "| `test_own` | Check the sign. |" in render_cases(script)
    assert "对 3 组输入" in render_cases(script)


def test_edited_table_is_read_from_the_file():
    text = render_cases(apply_script_edit(SCRIPT, CODE.replace(', "empty": 3', "")))
    assert "`CASES` 包含 2 组输入：`basic`、`alpha_negative`。" in text
    assert "空张量" not in text


def test_every_category_has_a_label():
    assert set(get_args(CaseCategory)) - {"basic", "error"} <= set(load_labels("zh")["case_category"])
