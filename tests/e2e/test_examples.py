"""The three example APIs, end to end on the real PyTorch v2.7.1."""

import re
import shlex
import subprocess
import sys

import nbformat

from support import SHARED, needs_shared, run_npubook, write_workspace


def test_untyped_is_defined_in_base_class(examples):
    source = examples[1]["torch.UntypedStorage.untyped"]["source"]
    assert source["file"] == "torch/storage.py"
    assert source["lines"] == [414, 415]
    assert source["defined_in"]["name"] == "_StorageBase"
    assert source["defined_in"]["lines"][0] == 41
    assert source["inherited_by"]["name"] == "UntypedStorage"
    assert source["inherited_by"]["lines"][0] == 462
    assert source["pure_python"] is True
    assert source["hardware_related"] is False
    assert [definition["name"] for definition in source["namesakes"]] == ["torch.TypedStorage.untyped"]


def test_untyped_sites_all_resolve_to_other_class(examples):
    record = examples[1]["torch.UntypedStorage.untyped"]
    search = record["search"]
    assert [(query["exit_code"], query["hits"]) for query in search["queries"]] == [(0, 37), (0, 17), (1, 0)]
    verdicts = [(site["verdict"], site["resolves_to"]) for site in search["sites"]]
    assert verdicts == [("excluded", ["torch.TypedStorage.untyped"])] * 17
    assert search["coverage"] == "none"
    assert record["plan"]["outcome"] == "issue_only"
    assert record["plan"]["files"] == []
    assert [(run["device"], run["status"], run["tests"]) for run in record["runs"]] == [("cpu", "passed", 5)]


def test_grep_commands_reproduce_recorded_counts(examples, torch_analysis):
    for query in examples[1]["torch.UntypedStorage.untyped"]["search"]["queries"]:
        process = subprocess.run(
            shlex.split(query["command"]), cwd=torch_analysis.version.tests.root, capture_output=True
        )
        assert process.returncode == query["exit_code"]
        assert len(process.stdout.splitlines()) == query["hits"]


def test_tolist_requires_new_test(examples):
    record = examples[1]["torch.UntypedStorage.tolist"]
    accepted_sites = [site for site in record["search"]["sites"] if site["verdict"] == "accepted"]
    assert {test.rpartition(".")[2] for site in accepted_sites for test in site["tests"]} == {
        "test_bytes_to_scalar",
        "test_storage_byteswap",
    }
    uncovered = {item["kind"]: item["checked"] for item in record["search"]["scenarios"] if not item["tests"]}
    assert {"empty": False, "view": False, "error": True}.items() <= uncovered.items()
    assert record["source"]["hardware_related"] is True
    assert record["search"]["coverage"] == "partial"
    assert record["plan"]["outcome"] == "new_test"


def test_delivered_test_passes_standalone_and_detects_broken_api(examples, tmp_path):
    output_directory, records = examples
    (path,) = records["torch.UntypedStorage.tolist"]["plan"]["files"]
    assert path.endswith("test/test_untyped_storage_tolist.py")
    scenarios = {case["scenario"] for case in records["torch.UntypedStorage.tolist"]["plan"]["script"]["cases"]}
    assert {"empty_storage", "byte_boundaries", "all_byte_values", "storage_slice"} <= scenarios
    assert subprocess.run([sys.executable, output_directory / path], cwd=tmp_path, capture_output=True).returncode == 0
    mutant_path = tmp_path / "broken.py"
    mutant_path.write_text(
        "import torch\ntorch.UntypedStorage.tolist = lambda self: []\n" + (output_directory / path).read_text()
    )
    process = subprocess.run([sys.executable, mutant_path], cwd=tmp_path, capture_output=True, text=True)
    assert "FAILED (failures=4)" in process.stderr


def test_indices_patches_test_basic_to_run_in_float32(examples):
    record = examples[1]["torch.Tensor.indices"]
    assert record["asked"] == "Tensor.indices"
    assert record["plan"]["outcome"] == "patch_upstream"
    assert list(record["patch"]["after"]["results"]) == ["test_basic_npu_float32"]
    assert "@dtypesIfPRIVATEUSE1(torch.float)" in (examples[0] / record["plan"]["issue"]).read_text(encoding="utf-8")
    assert record["plan"]["upstream_test"] == "test/test_sparse.py::TestSparse.test_basic"
    assert record["runs"][1]["results"] == {"test_basic_cpu_complex128": "passed", "test_basic_cpu_float64": "passed"}
    helper_site = next(site for site in record["search"]["sites"] if "test_type_promotion" in site["file"])
    assert len(helper_site["tests"]) == 4


def test_issue_has_six_chapters_and_claims_no_npu_pass(examples):
    output_directory, records = examples
    text = (output_directory / records["torch.UntypedStorage.untyped"]["plan"]["issue"]).read_text(encoding="utf-8")
    assert re.findall(r"^## (.)、", text, re.MULTILINE) == list("一二三四五六")
    assert "1.2-1 PyTorch社区无用例或覆盖不完整，纯Python且不涉及硬件" in text
    verification = text.partition("## 六、功能验证")[2]
    assert "尚无 NPU 上的运行结果" in verification
    assert "python test_untyped_storage_untyped.py -v" in verification
    assert "Ran 5 tests" not in text
    assert sys.prefix not in text
    for page in output_directory.rglob("*.html"):
        assert str(output_directory) not in page.read_text(encoding="utf-8"), page


def test_issue_describes_inputs_and_assertions_of_cited_tests(examples):
    output_directory, records = examples
    text = (output_directory / records["torch.Tensor.indices"]["plan"]["issue"]).read_text(encoding="utf-8")
    assert "断言 `x.indices()` 抛出 `RuntimeError`" in text
    assert "断言 `x.indices()` 与 `x._indices()` 相等" in text


def test_notebook_code_cells_have_one_output_each(examples):
    notebooks = list(examples[0].rglob("*.ipynb"))
    assert len(notebooks) == 6
    for path in notebooks:
        notebook = nbformat.read(path, 4)
        nbformat.validate(notebook)
        cells = [cell for cell in notebook.cells if cell.cell_type == "code" and not cell.metadata.tags]
        assert [[output.output_type for output in cell.outputs] for cell in cells] == [["display_data"]] * len(cells)


@needs_shared
def test_untyped_has_docs_entry_in_every_version(tmp_path):
    config = write_workspace(tmp_path, torch_npu=SHARED / "data" / "torch_npu_docs")
    (record,) = run_npubook("docs", "--config", config, "--json", "torch.UntypedStorage.untyped").records
    assert [entry["version"] for entry in record["docs"]] == ["v2.7.1", "v2.11.0", "v2.12.0", "v2.13.0"]
    for entry in record["docs"]:
        assert entry["path"].rpartition("/")[2] == "torch-Storage.md"
        assert entry["lines"] == [720, 734]
        assert list(entry["support"].values()) == [True, True, False]
