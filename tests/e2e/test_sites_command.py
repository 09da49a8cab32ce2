"""Call-site search through the command, including confirmation by running the tests."""

import textwrap

from search_helpers import IMPORT_HEADER, TOLIST_API
from support import TINY_TORCH, commit_files, run_npubook, write_workspace


def test_sites_records_entered_branches(create_suite_config):
    api = "torch._utils._get_device_index"
    config = create_suite_config(
        {"test_a.py": IMPORT_HEADER + f"class T(TestCase):\n    def test_a(self):\n        {api}(3)\n"}
    )
    (record,) = run_npubook("sites", "--config", config, "--json", api).records
    entered = [bool(scenario["tests"]) for scenario in record["search"]["scenarios"] if scenario["kind"] == "branch"]
    assert entered == [False, False, True, False]  # a string, a torch.device, an int, none of them


def test_sites_cache_is_invalidated_by_test_file_change(create_suite_config):
    def list_verdicts(line):
        config = create_suite_config({"test_a.py": IMPORT_HEADER + f"{line}.tolist()\n"})
        (record,) = run_npubook("sites", "--config", config, "--json", "--no-run", TOLIST_API).records
        return [site["verdict"] for site in record["search"]["sites"]]

    assert [list_verdicts("np.zeros(100)"), list_verdicts("torch.ones(1)")] == [["excluded"], ["accepted"]]


def test_sites_confirms_unknown_receivers_by_running(create_suite_config, tmp_path):
    text = IMPORT_HEADER + textwrap.dedent(f"""\
        import ctypes, pickle
        def hidden(x):
            return pickle.loads(pickle.dumps(x))
        class T(TestCase):
            def test_a_tensor(self):
                self.assertEqual(hidden(torch.ones(0, 2)).tolist(), [])
            def test_b_array(self):
                hidden(np.ones(1)).tolist()
            def test_c_writes(self):
                open({str(tmp_path / "stray_file")!r}, "w")
                hidden(np.ones(1)).tolist()
            def test_d_crashes(self):
                ctypes.string_at(0)
                hidden(np.ones(1)).tolist()
            def test_e_loops(self):
                hidden(torch.ones(1)).tolist
                while hidden(1):
                    pass
            def test_f_sets_state(self):
                torch.leaked_state = True
                hidden(np.ones(1)).tolist()
            def test_g_sees_no_state(self):
                hidden(torch.ones(1) if hasattr(torch, "leaked_state") else np.ones(1)).tolist()
        """)
    config = create_suite_config({"test_hidden.py": text})
    (static_record,) = run_npubook("sites", "--config", config, "--json", "--no-run", TOLIST_API).records
    (runtime_record,) = run_npubook("sites", "--config", config, "--json", TOLIST_API).records
    assert [site["verdict"] for site in static_record["search"]["sites"]] == ["unconfirmed"] * 7
    assert [(site["verdict"], site["basis"]) for site in runtime_record["search"]["sites"]] == [
        ("accepted", "observed"),
        ("excluded", "observed"),
        ("unconfirmed", "inferred"),
        ("unconfirmed", "inferred"),
        ("accepted", "observed"),
        ("excluded", "observed"),
        ("excluded", "observed"),
    ]
    assert not runtime_record["search"]["confirmation"]["interrupted"]
    (call,) = runtime_record["search"]["calls"]
    assert call["receiver"]["shape"] == [0, 2]
    assert call["result"]["length"] == 0
    assert [path.name for path in tmp_path.rglob("*") if path.is_file() and path != config] == ["test_hidden.py"]


def test_sites_does_not_credit_calls_of_skipped_test_to_next_test(create_suite_config):
    text = IMPORT_HEADER + textwrap.dedent("""\
        class T(TestCase):
            def test_a_skips(self):
                torch.ones(7).tolist()
                self.skipTest("after the call")
            def test_b_passes(self):
                torch.ones(2).tolist()
        """)
    (record,) = run_npubook("sites", "--config", create_suite_config({"test_a.py": text}), "--json", TOLIST_API).records
    assert [call["receiver"]["shape"] for call in record["search"]["calls"]] == [[2]]


def test_run_reports_indirect_and_torch_npu_tests_separately(tmp_path):
    caller = TINY_TORCH["torch/boxes.py"].replace("return Box()", "return Box().open()")
    root = commit_files(tmp_path / "clone", TINY_TORCH | {"torch/boxes.py": caller})
    npu_test = "import torch\nclass T:\n    def test_open(self):\n        assert torch.Box().open()\n"
    npu_clone = commit_files(tmp_path / "npu", {"test/test_own.py": npu_test}, branch="master")
    config = write_workspace(tmp_path, pytorch=root, torch_npu=npu_clone, versions={"main": {}})
    (record,) = run_npubook("run", "--config", config, "--out", tmp_path / "out", "--json", "torch.Box.open").records
    search = record["search"]
    assert search["coverage"] == "none"
    assert [(usage["chain"], usage["tests"]) for usage in search["indirect"]] == [
        (["torch.Crate.open", "torch.Box.open"], ["test/test_boxes.py::TestBoxes.test_crate"])
    ]
    assert search["existing"]["dedicated"] == ["test/test_own.py::T.test_open"]
    issue_text = (tmp_path / "out" / record["plan"]["issue"]).read_text(encoding="utf-8")
    assert "请先确认任务是否已经完成" in issue_text


def test_sites_observes_generated_autograd_node_as_node(create_suite_config):
    text = """\
class TestNode(TestCase):
    def test_name(self):
        self.assertIn("Mul", (torch.ones(1, requires_grad=True) * 2).grad_fn.name())
"""
    config = create_suite_config({"test_node.py": IMPORT_HEADER + text})
    (record,) = run_npubook("sites", "--config", config, "--json", "torch.autograd.graph.Node.name").records
    assert [(site["verdict"], site["basis"]) for site in record["search"]["sites"]] == [("accepted", "observed")]
