"""Task lists: file formats, API names and version selectors."""

import contextlib
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from npubook import NpubookError
from npubook.model.names import normalize_api_name
from npubook.workspace.task_lists import read_task_list, select_versions
from npubook.workspace.task_lists.markup import normalize_text
from npubook.workspace.task_lists.names import extract_names

AVAILABLE_VERSIONS = ["v2.6.0", "v2.7.1", "v2.9.0", "v2.10.0", "v2.12.0", "master", "nightly"]
EXPECTED_APIS = ["torch.Tensor.add_", "torch.jit.script", "torch.jit.trace", "rebind_unbacked"]
TABLE_ROWS = [
    ["一致性任务清单"],
    [],
    ["序号", "API名称", "适用版本", "备注"],
    ["1", "torch.Tensor.add_", "V2.7.1", "参考 torch.add"],
    ["2", "torch.jit.script、torch.jit.trace", "2.10", ""],
    ["3", "待定", "", ""],
    ["4", "rebind_unbacked", "", ""],
    ["5", "torch.jit.script", "", "重复"],
]


@pytest.fixture(scope="module")
def read_tasks(tmp_path_factory):
    """Return a function that parses `text` as a task list file with the extension `suffix`."""
    directory = tmp_path_factory.mktemp("tasks")

    def read_task_text(text, suffix="txt"):
        path = directory / f"tasks.{suffix}"
        path.write_text(text, encoding="utf-8")
        return read_task_list(path)

    return read_task_text


def write_workbook(path, rows, number_format="General"):
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.active["B2"].number_format = number_format
    workbook.save(path)
    return path


def get_warning_lines(tasks):
    return [int(re.search(r", (?:line|row) (\d+): ", message)[1]) for message in tasks.warnings]


def format_selected_versions(tasks):
    return " ".join(name.removeprefix("v") for name in select_versions(tasks, AVAILABLE_VERSIONS))


# File formats


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_read_task_list_reads_csv(tmp_path, encoding, separator):
    path = tmp_path / "任务.csv"
    path.write_bytes("".join(separator.join(row) + "\r\n" for row in TABLE_ROWS).encode(encoding))
    tasks = read_task_list(path)
    assert tasks.apis == EXPECTED_APIS
    assert tasks.versions == ["V2.7.1", "2.10"]
    assert get_warning_lines(tasks) == [1, 4, 6]


def test_read_task_list_does_not_decode_utf8_as_gbk(read_tasks):
    assert read_tasks("torch.Ax和torch.Ax").apis == ["torch.Ax"]


def test_read_task_list_skips_json_comment_line(read_tasks):
    assert read_tasks('// tasks\n{"apis": ["torch.sin"]}', "json").apis == ["torch.sin"]


def test_read_task_list_reads_xlsx(tmp_path):
    tasks = read_task_list(write_workbook(tmp_path / "a.xlsx", TABLE_ROWS))
    assert tasks.apis == EXPECTED_APIS
    assert tasks.versions == ["V2.7.1", "2.10"]
    assert get_warning_lines(tasks) == [1, 4, 6]


def test_read_task_list_reports_hidden_sheet(tmp_path):
    workbook = Workbook()
    workbook.active.append(["torch.sin"])
    workbook.create_sheet("archive").append(["torch.cos"])
    workbook["archive"].sheet_state = "hidden"
    workbook.save(tmp_path / "a.xlsx")
    tasks = read_task_list(tmp_path / "a.xlsx")
    assert tasks.apis == ["torch.sin"]
    assert "sheet archive: not read" in tasks.warnings[0]


@pytest.mark.parametrize("rows", [[["API", "版本"], ["torch.sin", 2.1]], [["torch.sin"], ["版本", 2.1]]])
def test_select_versions_rejects_ambiguous_numeric_cell(tmp_path, rows):
    assert format_selected_versions(read_task_list(write_workbook(tmp_path / "a.xlsx", rows, "0.00"))) == "2.10.0"
    with pytest.raises(NpubookError, match=r"row 2: the number 2\.1 may have been 2\.10"):
        format_selected_versions(read_task_list(write_workbook(tmp_path / "a.xlsx", rows)))


def test_read_task_list_reads_markdown(read_tasks):
    tasks = read_tasks(
        "适用版本：v2.7.1、2.10\n\n"
        "| 序号 | API | 说明 |\n| --- | :-: | --- |\n"
        "| 1 | [torch.Tensor.add\\_](https://example.invalid/torch.Tensor.add_.html) | 同 torch.add |\n\n"
        "请补齐ｔｏｒｃｈ．jit．script（见 test/test_jit.py）、`torch.jit.trace()`。\n"
        "- [ ] `rebind_unbacked`\n"
        "__import__('os').system('x') 截止到下周\n",
        "md",
    )
    assert tasks.apis == EXPECTED_APIS
    assert tasks.versions == ["v2.7.1", "2.10"]
    assert get_warning_lines(tasks) == [5, 9]


@pytest.mark.parametrize(
    "text",
    [
        "apis: [torch.sin, torch.cos]\nversions: ['>=2.9', '<2.12']",
        '```json\n{"apis": ["torch.sin", "torch.cos"], "versions": [2.9, 2.10]}\n```',
        "API: torch.sin/cos\n目标分支: 2.9~2.10",
        "apis:\n  - torch.sin: like torch.tan\n  - torch.cos：余弦\nbranch:\n  - 2.9 to 2.12\n  - !=2.12.0\n",
        "apis: |\n  torch.sin\n  torch.cos\nversions: 2.9 2.10",
        "- {api: torch.sin, version: 2.9, name: alice}\n- {name: torch.cos, version: 2.10}",
        "apis: &a [torch.sin, torch.cos, *a]\nversions: 2.7.1~2.10\nexclude: [2.7.1]",
    ],
)
def test_read_task_list_reads_yaml(read_tasks, text):
    tasks = read_tasks(text, "yaml")
    assert tasks.apis == ["torch.sin", "torch.cos"]
    assert format_selected_versions(tasks) == "2.9.0 2.10.0"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("apis: [torch.sin]\nverison: 2.9", "line 2: unknown key 'verison'; did you mean 'versions'"),
        ("apis: [torch.sin]\napis: [torch.cos]", "line 2: 'apis' is given twice"),
        ("apis: [torch.sin]\nversions: >=2.9", "line 2: quote a YAML value"),
        ("apis: [torch.sin]\nversions: {min: 2.9}", "line 2: expected a version or a list"),
        ("apis: [torch.sin\nversions: 2.9", "line 2: expected ','"),
    ],
)
def test_read_task_list_rejects_invalid_yaml(read_tasks, text, expected_message):
    with pytest.raises(NpubookError, match=expected_message):
        read_tasks(text, "yaml")


@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_read_task_list_enforces_row_limit(read_tasks, suffix):
    with pytest.raises(NpubookError, match="more than 100000 rows"):
        read_tasks("a\n" * 100_001, suffix)


# Headers


@pytest.mark.parametrize(
    "text",
    [
        "接口,类别\ntorch.sin,接口\ntorch.cos,名称",
        "API,Kind\nsin,API\ncos,operator",
        "API,类别\n待定,算子\ntorch.sin,函数\ntorch.cos,算子",
        "torch.sin,API\ntorch.cos,算子",
        "名称,接口名称\nj.doe,torch.sin\nli_lei,torch.cos",
        "Name,API\ntorch.sin,yes\ntorch.cos,no",
        "Name,Subject\nalice,torch.sin\nbob,torch.cos",
        "模块,API\ntorch.nn,sin\ntorch.nn,cos",
        "API,Kind,Module\nsin,API,torch\ncos,接口,torch.nn",
        "API,算子\ntorch.sin,torch.tan\ntorch.cos,torch.tan",
        "API 1,API 2\ntorch.sin,torch.cos",
        "API,Kind\ntorch.sin,op\nAPI,Kind\ntorch.cos,op",
        "API,Kind\ntorch.sin,op\n\nOwner,API\nalice,torch.cos",
        "API,Kind\ntorch.sin,op\n\nid,API\n1,torch.cos",
        "API\nsin\nTBD\nN/A\ncos",
        "API\ntorch.sin,torch.cos",
        "```csv\nAPI\n<b>sin</b>&nbsp;\n\x1b[31mcos\x1b[0m\n```",
        'API,Notes\n"torch.sin: like torch.tan\ntorch.cos",x',
        "API (e.g. torch.tan),Notes\ntorch.sin,torch.tan\ntorch.cos,",
    ],
)
def test_read_task_list_chooses_api_column(read_tasks, text):
    assert [name.removeprefix("torch.") for name in read_tasks(text, "csv").apis] == ["sin", "cos"]


def test_read_task_list_starts_new_markdown_table(read_tasks):
    tasks = read_tasks("|Id|API|\n|-|--|\n|1|torch.sin|\n\n|对象|说明|\n|--|--|\n|torch.cos|x|\n", "md")
    assert tasks.apis == ["torch.sin", "torch.cos"]


# API names


@pytest.mark.parametrize(
    ("line", "expected_names"),
    [
        ("torch.sin/torch.cos / torch.tan", "torch.sin torch.cos torch.tan"),
        ("补齐torch.sin与nn.ReLU以及fx.wrap的测试", "torch.sin nn.ReLU fx.wrap"),
        ("Add tests for torch.sin, torch.cos, and nn.ReLU.", "torch.sin torch.cos nn.ReLU"),
        ("torch.sin torch.cos", "torch.sin torch.cos"),
        ("①torch.sin ②torch.cos", "torch.sin torch.cos"),
        ("1.torch.sin 2.torch.cos", "torch.sin torch.cos"),
        ("torch.add(input, other_input)、torch.cos（余弦）、torch.tan", "torch.add torch.cos torch.tan"),
        ("torch.sin：正弦；torch.cos：余弦", "torch.sin torch.cos"),
        ("- torch.sin是正弦；torch.cos是余弦", "torch.sin torch.cos"),
        ("torch.sin 缺少用例，另外补充 torch.cos", "torch.sin torch.cos"),
        ("两个接口（torch.sin、torch.cos）", "torch.sin torch.cos"),
        ("接口：sin、cos", "sin cos"),
        ("- TODO: cover torch.sin", "torch.sin"),
        ("见 https://example.invalid/a，torch.sin", "torch.sin"),
        ("torch._functorch.config.patch 在 torch/_functorch/config.py", "torch._functorch.config.patch"),
        ("torch.version.cuda、torch.all、torch.Tensor.to", "torch.version.cuda torch.all torch.Tensor.to"),
    ],
)
def test_read_task_list_extracts_every_name(read_tasks, line, expected_names):
    tasks = read_tasks(line)
    assert tasks.apis == expected_names.split()
    assert tasks.warnings == []


@pytest.mark.parametrize(
    ("line", "expected_names"),
    [
        ("- torch.Tensor.sin/cos/tan_求三角函数", "torch.Tensor.sin torch.Tensor.cos torch.Tensor.tan_"),
        ("Module.train / to / eval need tests", "Module.train Module.to Module.eval"),
        ("`torch.Tensor.sin` / `.cos()`", "torch.Tensor.sin torch.Tensor.cos"),
        ("Graph.lint、erase_node和output", "Graph.lint Graph.erase_node Graph.output"),
        ("Graph.lint, output and owning_module", "Graph.lint Graph.output Graph.owning_module"),
        ("Graph.lint/output、Node.next/prev", "Graph.lint Graph.output Node.next Node.prev"),
        ("torch.Tensor.{sin, cos}", "torch.Tensor.sin torch.Tensor.cos"),
        ("nn.Conv1d/2d/3d", "nn.Conv1d nn.Conv2d nn.Conv3d"),
        ("nn.RNN/LSTM", "nn.RNN nn.LSTM"),
    ],
)
def test_read_task_list_expands_member_shorthand(read_tasks, line, expected_names):
    tasks = read_tasks(line)
    assert tasks.apis == expected_names.split()
    assert tasks.warnings == []


@pytest.mark.parametrize(
    ("line", "expected_name", "expected_mentions"),
    [
        ("- Graph.lint：检查节点（例如 torch.sin、torch.cos）", "Graph.lint", "torch.sin, torch.cos"),
        ("1. `Graph.lint` - checks torch.sin/cos. torch.tan too", "Graph.lint", "torch.sin/cos, torch.tan"),
        ("Graph.lint 检查 torch.sin 节点", "Graph.lint", "torch.sin"),
        ("- Graph.lint 检查节点，torch.sin 也适用", "Graph.lint", "torch.sin"),
        ("【P0】Graph.lint：检查 torch.sin", "Graph.lint", "torch.sin"),
        ("- torch.sin 内部调用 torch.cos", "torch.sin", "torch.cos"),
        ("- sinc：调用 torch.sin", "sinc", "torch.sin"),
        ("guard_int: calls torch.sin", "guard_int", "torch.sin"),
        ("Cover torch.sin (not torch.cos)", "torch.sin", "torch.cos"),
        ("补充 torch.sin，参考 torch.cos", "torch.sin", "torch.cos"),
        ("补充 torch.sin 的用例和 guard_int 的用例", "torch.sin", "guard_int"),
        ("补充 cos 和 torch.sin", "torch.sin", "cos"),
        ("torch.sin and cos need tests", "torch.sin", "cos"),
        ("torch.fx.Graph: lint, output", "torch.fx.Graph", "lint, output"),
        ("torch.sin、torch.fx.*", "torch.sin", "torch.fx.*"),
        ("torch.sin、torch._foreach_*", "torch.sin", "torch._foreach_*"),
        ("torch.sin、torch.nn.3d", "torch.sin", "torch.nn.3d"),
        ("torch.sin、torch.Event().query", "torch.sin", "torch.Event, .query"),
    ],
)
def test_read_task_list_reports_unused_name(read_tasks, line, expected_name, expected_mentions):
    tasks = read_tasks(f"\n{line}")
    assert tasks.apis == [expected_name]
    assert [message.partition(", ")[2] for message in tasks.warnings] == [
        f"line 2: not used as an API: {expected_mentions}"
    ]


# Versions


@pytest.mark.parametrize(
    ("expression", "expected_versions"),
    [
        ("2.7.1、V2.10/master", "2.7.1 2.10.0 master"),
        ("master/v2.9.0 和 nightly", "master 2.9.0 nightly"),
        ("2.7", "2.7.1"),
        ("2.7.x + 2.9.*", "2.7.1 2.9.0"),
        ("v2.8.0", "2.8.0"),
        ("v2.9.0-rc1", "2.9.0-rc1"),
        ("feature/x", "feature/x"),
        ("release/2.9", "2.9.0"),
        ("main", "master"),
        ("主干", "master"),
        ("`fix/a-v2.7.1` → Ascend/pytorch:`v2.9.0`", "2.9.0"),
        ("本PR合入 `v2.9.0` 分支", "2.9.0"),
        ("`Ascend/pytorch:v2.7.1-26.1.0`（MR 12）。", "2.7.1"),
        ("torch 2.9.0+cpu、torch_npu 2.9.0rc1", "2.9.0"),
        ("全部版本", "2.6.0 2.7.1 2.9.0 2.10.0 2.12.0 master nightly"),
        *(
            (text, "2.7.1 2.9.0 2.10.0")
            for text in (
                "2.7.1～2.10.0",
                "v2.7.1-v2.10.0",
                "2.7.1-2.11.0",
                "2.7 – 2.11",
                "2.7.1..2.10",
                "从2.7.1到2.10的所有版本",
                "2.7.1和2.10之间",
                "from 2.7.1 through 2.10",
                "2.7.1 up to 2.10",
                "2.6 < version <= 2.10",
                "2.7.x~2.10.x",
                "between 2.7.1 and 2.10",
                ">=2.7.1,<2.12",
                "after 2.6 and before 2.12",
                "2.7.1以上，2.10以下",
                "2.7.1~2.12.0（不含）",
                "2.6（不含）至 2.10（含）",
            )
        ),
        *(
            (text, "2.10.0 2.12.0 master")
            for text in (
                "2.10及以上",
                "2.10.0 及之后的所有版本",
                "2.10或更高版本",
                "2.10（含）以后",
                "2.10以上（含2.10）",
                "自 2.10 起",
                "不低于2.10",
                "2.9之后",
                "≥ v2.10",
                ">2.9",
                "2.10+",
                "2.10~",
                "2.10 – latest",
                "2.10~master",
                "2.10 and later",
                "2.10 (or newer)",
                "2.10 onwards",
                "all releases since 2.10",
            )
        ),
        *((text, "2.6.0 2.7.1") for text in ("<=2.7", "2.7.1及以下", "2.9之前", "up to 2.7.1", "2.7 or earlier")),
        *(
            (text, "2.7.1 2.12.0 master")
            for text in (
                "2.7.1+（除 2.9、2.10 外）",
                "2.7.1及以上，2.9、2.10除外",
                "2.7.1及以上（2.9, 2.10 不涉及）",
                "除2.9和2.10以外的2.7.1及以上版本",
                "2.7.1及以上；但不包括2.9~2.10",
                "2.7.1及以上\n排除版本：2.9、2.10",
                "2.7.1及以上\n不含 2.9、2.10",
                ">=2.7.1, !=2.9.0, !=2.10.*",
                "2.7.1 and above, except for 2.9 and 2.10",
                ">= 2.7.1 (2.9 and 2.10 excluded)",
                "2.7.1+ but not 2.9 or 2.10",
                "all except 2.6, 2.9-2.10, nightly",
                "除 2.6、2.9、2.10、nightly 外",
            )
        ),
    ],
)
def test_select_versions_resolves_expression(read_tasks, expression, expected_versions):
    tasks = read_tasks(f"版本：{expression}\ntorch.sin")
    assert tasks.apis == ["torch.sin"]
    assert format_selected_versions(tasks) == expected_versions
    assert tasks.warnings == []


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        ("**合入目标分支**：`v2.9.0`、`v2.10.0`\ntorch.sin", "md"),
        ("4. 需合入的分支：2.9；2.10\ntorch.sin", "md"),
        ("Target branch(es): 2.9, 2.10\ntorch.sin", "txt"),
        ("PyTorch 版本范围 2.9~2.10\ntorch.sin", "txt"),
        ("PyTorch 2.9 至 2.10\ntorch.sin", "txt"),
        ("【版本】2.9/2.10\ntorch.sin", "txt"),
        ("API：torch.sin。目标版本为 2.9、2.10。", "txt"),
        ("分支：2.9、2.10，补充torch.sin的用例", "txt"),
        ("torch.sin，版本：2.9、2.10", "txt"),
        ("## 适用版本\n- 2.9\n- v2.10.0\n## API\n- torch.sin", "md"),
        ("## v2.9.0 分支\ntorch.sin\n## v2.10.0 分支", "md"),
        ("| 版本 | 2.9、2.10 |\n|--|--|\n| API | torch.sin |", "md"),
        ("API,Branch\ntorch.sin,2.9~2.10", "txt"),
        ("版本,2.9,2.10\nAPI\ntorch.sin", "csv"),
        ("版本：2.9,2.10\nAPI,备注\ntorch.sin,", "csv"),
        ("API,版本/分支\ntorch.sin,2.9,2.10", "csv"),
        ("PyTorch,API\n2.9,torch.sin\n2.10,\n-,torch.sin", "csv"),
        ("对象,Target Version\ntorch.sin,2.9~2.10", "csv"),
        ("API,版本,排除版本\ntorch.sin,2.9~2.12,2.12", "csv"),
        ("API,版本\ntorch.sin,2.9~2.10（不含2.10）\ntorch.sin,2.10", "csv"),
    ],
)
def test_read_task_list_finds_version_label(read_tasks, text, suffix):
    tasks = read_tasks(text, suffix)
    assert tasks.apis == ["torch.sin"]
    assert format_selected_versions(tasks) == "2.9.0 2.10.0"
    assert tasks.warnings == []


@pytest.mark.parametrize(
    ("text", "suffix", "expected_version"),
    [
        ("torch.sin\ntorch.cos（v2.9.0 新增）", "txt", "v2.9.0"),
        ("torch.sin\nCANN 版本：8.0.0", "txt", "8.0.0"),
        ("CANN 版本：\n- 8.0.0\ntorch.sin", "txt", "8.0.0"),
        ("API,引入版本\ntorch.sin,2.9", "csv", "2.9"),
        ("torch.sin\ntorch.cos,master", "csv", "master"),
        ("API,版本\n待定,2.9\ntorch.sin,", "csv", "2.9"),
        ("- api: torch.sin\n  added: 2.9", "yaml", "2.9"),
    ],
)
def test_read_task_list_reports_unused_version(read_tasks, text, suffix, expected_version):
    tasks = read_tasks(text, suffix)
    assert not tasks.selectors
    assert re.search(f"line 2: .*not used as a version: {expected_version}$", tasks.warnings[-1])


@pytest.mark.parametrize(
    ("expression", "expected_cause"),
    [
        ("2.1~2.3", "matches no version; the available versions are v2.6.0"),
        ("2.12~2.9", "matches no version"),
        ("2.9（不含2.9）", "leaves no version"),
        ("待定", "unexpected '待定'"),
        ("2.9左右", "unexpected '左右'"),
        ("2.9（不稳定）", "unexpected '不稳定"),
        ("2.9 or thereabouts", "'thereabouts', which is not a version"),
        (">=", "'>=' has no version"),
        ("2", "unexpected '2'"),
    ],
)
def test_select_versions_rejects_expression(read_tasks, expression, expected_cause):
    tasks = read_tasks(f"torch.sin\n版本：{expression}")
    with pytest.raises(NpubookError, match=f"line 2: .*{re.escape(expected_cause)}"):
        format_selected_versions(tasks)


def test_select_versions_defaults_to_all(read_tasks):
    assert select_versions(read_tasks("torch.sin"), AVAILABLE_VERSIONS) == AVAILABLE_VERSIONS


# Properties

QUALIFIED_NAMES = st.from_regex(r"torch(\.[A-Za-z_][a-z0-9_]{0,5}x){1,3}", fullmatch=True)
FRAGMENTS = st.sampled_from(
    [
        *" \n\t,;:/|()`*~-+.、。和\"'{}[]#&!",
        *(
            "API",
            "版本",
            "除",
            "外",
            "以上",
            "含",
            " and ",
            " to ",
            ">=",
            "<",
            "2.9",
            "v2.7.1",
            "master",
            "a_b",
            "A.b",
            "c",
        ),
    ]
)
RANDOM_TEXTS = st.lists(FRAGMENTS, max_size=12).map("".join)


@given(st.text(max_size=150) | RANDOM_TEXTS, st.booleans())
def test_extract_names_returns_valid_names(text, is_api_field):
    entries, _ = extract_names(normalize_text(text), is_api_field=is_api_field)
    assert all(normalize_api_name(name) == name for entry in entries for name in entry.spellings)


@given(st.lists(st.tuples(QUALIFIED_NAMES, st.sampled_from(["/", " / ", "、", "和", ", ", "；", " and "])), min_size=1))
def test_read_task_list_splits_joined_names(read_tasks, pairs):
    line = "".join(name + joiner for name, joiner in pairs).removesuffix(pairs[-1][1])
    assert read_tasks(line).apis == list(dict.fromkeys(name for name, _ in pairs))


@given(RANDOM_TEXTS, RANDOM_TEXTS, st.sampled_from(["txt", "csv", "yaml"]))
def test_read_task_list_uses_or_reports_every_name(read_tasks, prefix, suffix, file_type):
    with contextlib.suppress(NpubookError):
        tasks = read_tasks(f"{prefix} torch.marker {suffix}", file_type)
        is_yaml_comment = file_type == "yaml" and "#" in prefix
        assert is_yaml_comment or "torch.marker" in " ".join([*tasks.apis, *tasks.warnings])
        format_selected_versions(tasks)


@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 20), st.sampled_from(["~", "-", "至", " to "]))
def test_select_versions_matches_integer_range(read_tasks, first, second, excluded, operator):
    low, high = sorted((first, second))
    expected_versions = [f"v2.{minor}.1" for minor in range(low, high + 1) if minor != excluded]
    tasks = read_tasks(f"版本：2.{low}{operator}2.{high}，不含 2.{excluded}")
    with contextlib.nullcontext() if expected_versions else pytest.raises(NpubookError):
        assert select_versions(tasks, [f"v2.{minor}.1" for minor in range(21)]) == expected_versions


@pytest.mark.parametrize("unit", ["(", "b.", "b/", "b,", "b(", " ", "- ", "1.", "版本:2.9;", "A.b(", "A.b:c,", "b.{"])
def test_read_task_list_takes_linear_time(read_tasks, unit):
    start = time.process_time()
    read_tasks("版本 torch.sin " + unit * (100_000 // len(unit)) + ")" * 50_000)
    assert time.process_time() - start < 5
