"""The failure lists of torch_npu's `ci-test` branch."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npubook.model.community_test import CommunityTest
from npubook.npu.recorded_failures import find_recorded_failures, iter_node_ids
from npubook.report.templating import Renderer
from npubook.search.ranking import rank_tests
from npubook.workspace.trees import GitTree
from support import commit_files, run_git

TEST = CommunityTest(
    id="test/test_a.py::TestA.test_spin", line=1, roles=(), dedicated=True, portability="generic", runnable=True
)
NODE_ID = "test/test_a.py::TestRenamedPRIVATEUSE1::test_spin_npu_float64"
OTHER_NODE_IDS = [NODE_ID.replace(old, new) for old, new in (("spin", "spin_fast"), ("npu", "cpu"), ("_a.", "_b."))]


def find_failures(directory, lists):
    files = {f".github/config/{name}": text for name, text in lists.items()}
    commit_files(directory, {"test/test_a.py": "def test_spin(): ...\ndef test_spin_fast(): ...\n", **files})
    tree = GitTree(directory, "main")
    return find_recorded_failures(tree, tree, TEST)


@pytest.mark.parametrize(
    ("name", "documents", "reason"),
    [
        ("skip_list.json", [{"skip_nodeids": [NODE_ID, *OTHER_NODE_IDS]}], ""),
        ("pr_skip_list.jsonl", [{"_meta": {}}, {"nodeid": NODE_ID}], ""),
        ("disabled_testcases.json", [{NODE_ID: {"category": "device", "reason": "no double"}}], "no double"),
        ("conf/dtype_unsupported_testcases.json", [[{"category": "dtype", "nodeids": {NODE_ID: {}}}]], "dtype"),
        ("conf/temporary_skiped_grouped.json", [{"groups": [{"reason": "hangs", "nodes": [NODE_ID]}]}], "hangs"),
    ],
)
def test_each_list_format_gives_the_variants_of_one_test_with_its_date(tmp_path, name, documents, reason):
    (failure,) = find_failures(tmp_path, {name: "\n".join(map(json.dumps, documents))})
    assert (failure.variants, failure.reason) == (("test_spin_npu_float64",), reason)
    assert failure.date == run_git(tmp_path, "log", "--format=%cs")
    test = TEST.copy_with(recorded_failures=(failure,))
    assert failure.date in Renderer().get_macros("forecast").render_recorded_failures(test)
    assert rank_tests([test, TEST], is_operator=False) == [TEST, test]


def test_passes_self_skips_and_truncated_lists_are_ignored(tmp_path):
    names = ("npu_passed_testcases.json", "running_skiped_testcases.json", "skip_list.json")
    lists = dict.fromkeys(names, json.dumps([NODE_ID])) | {"disabled_testcases.json": f'["{NODE_ID}'}
    assert [failure.file for failure in find_failures(tmp_path, lists)] == [".github/config/skip_list.json"]


JSON_LEAVES = st.sampled_from([None, 1, "", "reason", "test/a.py"])


@given(st.recursive(JSON_LEAVES, lambda item: st.lists(item) | st.dictionaries(JSON_LEAVES, item), max_leaves=8))
def test_node_id_is_found_beside_any_json_value(value):
    assert list(iter_node_ids({"other": value, "nodes": [NODE_ID]})) == [
        ("test/test_a.py", "test_spin_npu_float64", "")
    ]
