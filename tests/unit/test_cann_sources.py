"""Which of CANN's files give a function's facts, and what an unreadable file costs."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cann_helpers import SOURCE_PATH, TRAILING_PARAMETERS, build_source, read_files
from npubook.forecast.cann import SPARSE_PATTERNS, read_cann_functions
from npubook.workspace import git
from npubook.workspace.trees import GitTree
from support import commit_files, run_git

DEFINITION_PATH = "toy/twirl_fast/op_host/twirl_fast_def.cpp"
DEFINITION = """class TwirlFast : public OpDef {
  explicit TwirlFast(const char* name) : OpDef(name) {
    std::vector<ge::DataType> usual = {ge::DT_FLOAT, ge::DT_INT8};
    this->Input("source").ParamType(DYNAMIC).DataType(usual);
    this->Output("result").DataType({ge::DT_BOOL, ge::DT_BOOL});
    this->Attr("turns").Int(1);
    this->AICore().AddConfig("ascend910b");
    OpAICoreConfig newer;
    newer.Input("source").DataType({ge::DT_BF16});
    this->AICore().AddConfig("ascend950", newer);
  }
};
"""
BUILD_PATH = "toy/twirl_fast/CMakeLists.txt"
PAGE_PATH = "toy/wobble/docs/aclnnWobble&aclnnInplaceWobble.md"
HTML_ENTRY = "<table><tr>\n<td>x（aclTensor*）</td><td>in</td><td>-</td><td>-</td><td>DOUBLE、INT16</td></tr></table>"
HEADER_PATH = "common/inc/op_api/toy_checks.h"
FILES = {
    SOURCE_PATH: '#include "op_api/toy_checks.h"\n' + build_source("CHECK_RET(IsFlat(x), 1);"),
    HEADER_PATH: '#include "toy/shared/op_api/ranks.h"\nbool IsFlat(const aclTensor* t) { return HasRank(t, 1); }',
    "toy/shared/op_api/ranks.h": "bool HasRank(const aclTensor* t, size_t rank);",
    "toy/shared/op_api/ranks.cpp": "bool HasRank(T t, size_t n) { return t->GetViewShape().GetDimNum() == n; }",
    DEFINITION_PATH: DEFINITION,
    BUILD_PATH: "add_sources(OPTYPE twirl_fast ACLNNTYPE aclnn)",
}


def build_page(entry=HTML_ENTRY):
    """Return the page of `aclnnWobble`, whose parameters `entry` describes."""
    return f"""# aclnnWobble
aclnnStatus aclnnWobbleGetWorkspaceSize(const aclTensor *x, const aclTensor *y, const aclTensorList *items,
  int64_t mode, aclTensor *out, {TRAILING_PARAMETERS})
## aclnnWobbleGetWorkspaceSize
{entry}
- <term>Ascend 950</term>: x also UINT8
- <term>Atlas 训练系列产品</term>: x also BOOL
- **返回值**
INT64
"""


def get_dtypes(facts, family, name, index=0):
    """Return the accepted dtypes of the parameter `index` of the function `name` and their source, or None."""
    limit = facts.functions[family][name].parameters[index].dtypes
    return limit and (limit.accepted, limit.source)


def test_check_is_followed_through_headers_and_their_implementations():
    limit = read_files(FILES).functions["A2"]["aclnnWobble"].parameters[0].ranks
    assert (limit.accepted, limit.citation.file) == ({1}, "toy/shared/op_api/ranks.cpp")


def test_definition_gives_a_generated_function_by_family():
    facts = read_files(FILES)
    parameters = facts.functions["A2"]["aclnnTwirlFast"].parameters
    assert [(one.name, one.kind) for one in parameters] == [
        ("source", "tensor_list"),
        ("turns", "other"),
        ("result", "tensor"),
    ]
    assert [parameters[index].dtypes.citation.line for index in (0, 2)] == [4, 5]
    assert get_dtypes(facts, "A2", "aclnnTwirlFast") == ({"float32", "int8"}, "definition")
    assert get_dtypes(facts, "A5", "aclnnTwirlFast") == ({"bfloat16"}, "definition")
    assert get_dtypes(facts, "A3", "aclnnTwirlFast") is None


def test_definition_that_generates_no_function_applies_only_to_its_callers():
    source = build_source("return aclnnInnerTwirlFastGetWorkspaceSize(items, mode, out, workspaceSize, executor);")
    facts = read_files(FILES | {BUILD_PATH: "add_sources(ACLNNTYPE aclnn_inner)", SOURCE_PATH: source})
    assert set(facts.functions["A2"]) == {"aclnnWobble"}
    assert get_dtypes(facts, "A2", "aclnnWobble", 2) == ({"float32", "int8"}, "definition")


@pytest.mark.parametrize(
    "entry", [HTML_ENTRY, "| x | in | - | - | DOUBLE、INT16 | ND |", "  - x(aclTensor*, in): DOUBLE、INT16"]
)
@pytest.mark.parametrize("sources", [{}, {SOURCE_PATH: build_source("CHECK_RET(Rule()->Verify(x), 1);")}])
def test_page_gives_the_dtypes_that_the_source_does_not(entry, sources):
    facts = read_files(sources | {PAGE_PATH: build_page(entry)})
    assert get_dtypes(facts, "A3", "aclnnWobble") == ({"float64", "int16"}, "docs")
    assert get_dtypes(facts, "A5", "aclnnWobble") == ({"float64", "int16", "uint8"}, "docs")
    assert facts.functions["A3"]["aclnnWobble"].parameters[0].dtypes.citation.line == 5


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("OP_CHECK_DTYPE_NOT_SUPPORT(x, NARROW, return 1);", ({"float32", "float16"}, "check")),
        ("OP_CHECK_DTYPE_NOT_SUPPORT(out, NARROW, return 1);", None),
        ("if (IsRegBase()) { OP_CHECK_DTYPE_NOT_SUPPORT(x, NARROW, return 1); }", None),
    ],
)
def test_followed_checks_overrule_the_page(body, expected):
    facts = read_files({SOURCE_PATH: build_source(body), PAGE_PATH: build_page()})
    assert get_dtypes(facts, "A3", "aclnnWobble") == expected


def test_experimental_and_test_directories_are_skipped():
    paths = (f"experimental/{SOURCE_PATH}", "toy/wobble/tests/ut/op_api/aclnn_wobble.cpp")
    assert read_files(dict.fromkeys(paths, build_source(""))).functions["A2"] == {}


@pytest.mark.parametrize(
    ("path", "remaining"),
    [
        (SOURCE_PATH, {"aclnnWobble": {"docs"}, "aclnnTwirlFast": {"definition"}}),
        (HEADER_PATH, {"aclnnWobble": {"docs"}, "aclnnTwirlFast": {"definition"}}),
        (PAGE_PATH, {"aclnnWobble": {"check"}, "aclnnTwirlFast": {"definition"}}),
        (DEFINITION_PATH, {"aclnnWobble": {"check", "docs"}}),
    ],
)
@pytest.mark.parametrize("damage", [lambda text: text[: len(text) * 3 // 4], lambda text: "", lambda text: "\0" + text])
def test_damaged_file_costs_only_its_own_facts(path, remaining, damage):
    files = FILES | {PAGE_PATH: build_page()}
    facts = read_files(files | {path: damage(files[path])})
    assert [(problem.repository, problem.file) for problem in facts.problems] == [("ops-toy", path)]
    functions = facts.functions["A2"]
    assert {name: {one.source for one in function.rejections} for name, function in functions.items()} == remaining


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_arbitrary_edit_leaves_other_operators_intact(data):
    files = FILES | {PAGE_PATH: build_page()}
    path = data.draw(st.sampled_from([SOURCE_PATH, HEADER_PATH, PAGE_PATH, DEFINITION_PATH]))
    start = data.draw(st.integers(0, len(files[path])))
    end = start + data.draw(st.sampled_from([0, 1, 5, 1000]))
    inserted = data.draw(
        st.lists(st.sampled_from([*'(){}[];,<>"#*&=.', "if", "for", "case", "::", "/*", "\n"]), max_size=3)
    )
    facts = read_files(files | {path: files[path][:start] + " ".join(inserted) + files[path][end:]})
    assert {problem.file for problem in facts.problems} <= {path}
    other = "aclnnWobble" if path == DEFINITION_PATH else "aclnnTwirlFast"
    assert get_dtypes(facts, "A2", other) is not None


def test_sparse_blobless_clone_has_every_file_that_is_read(tmp_path):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    commit_files(origin, FILES | {PAGE_PATH: build_page(), "CMakeLists.txt": "set(PKG_NAME toy)"})
    run_git(origin, "config", "uploadpack.allowFilter", "true")
    arguments = ("clone", "-q", "--filter=blob:none", "--no-checkout", origin.as_uri(), str(clone))
    git.run_command(tmp_path, *arguments, online=True).check_returncode()

    without_blobs = read_cann_functions([GitTree(clone, "HEAD")])
    assert without_blobs.functions["A2"] == {}
    assert {SOURCE_PATH, PAGE_PATH} <= {problem.file for problem in without_blobs.problems}

    git.run_command(clone, "sparse-checkout", "set", "--no-cone", *SPARSE_PATTERNS, online=True).check_returncode()
    git.run_command(clone, "checkout", "-q", online=True).check_returncode()
    assert read_cann_functions([GitTree(clone, "HEAD")]) == read_cann_functions([GitTree(origin, "HEAD")])


@pytest.mark.skipif(not os.environ.get("NPUBOOK_TEST_CANN"), reason="NPUBOOK_TEST_CANN names no clones of CANN")
def test_real_repositories_resolve_most_functions():
    roots = os.environ["NPUBOOK_TEST_CANN"].split(os.pathsep)
    facts = read_cann_functions([GitTree(Path(root), "HEAD") for root in roots])
    assert facts.problems == ()
    for functions in facts.functions.values():
        implemented = [function for function in functions.values() if "/op_api/" in function.citation.file]
        checked = [one for one in implemented if any(rejection.source == "check" for rejection in one.rejections)]
        assert len(checked) > 0.9 * len(implemented)
