"""Call-site search in a miniature clone without an interpreter."""

from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Workspace
from support import TINY_TORCH, commit_files, run_git, write_workspace


def search_box_open(config):
    """Return the search result of `torch.Box.open` in the version `main` of the workspace file `config`."""
    analysis = VersionAnalysis(Workspace(config).select_single_version("main"))
    return analysis.search_tests({"torch.Box.open": analysis.analyze_declaration("torch.Box.open")})["torch.Box.open"]


def list_site_verdicts(config):
    return [site.verdict for site in search_box_open(config).sites]


def test_search_cache_tracks_torch_changes_and_survives_corruption(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUBOOK_CACHE", str(tmp_path / "cache"))
    root = commit_files(tmp_path / "clone", TINY_TORCH)
    config = write_workspace(tmp_path, pytorch=root, versions={"main": {}})
    assert list_site_verdicts(config) == ["excluded"]
    commit_files(root, {"torch/__init__.py": "from torch.boxes import Box, Box as Crate\n"})
    assert list_site_verdicts(config) == ["accepted"]
    for entry in (path for path in (tmp_path / "cache").rglob("*") if path.is_file()):
        entry.write_bytes(entry.read_bytes()[:9])
    assert list_site_verdicts(config) == ["accepted"]


def test_search_reports_missing_blob(tmp_path):
    root = commit_files(tmp_path / "clone", TINY_TORCH)
    blob = run_git(root, "rev-parse", "main:test/test_boxes.py")
    (root / ".git" / "objects" / blob[:2] / blob[2:]).unlink()
    result = search_box_open(write_workspace(tmp_path, pytorch=root, versions={"main": {}}))
    assert result.coverage == "unknown"
    assert result.unreadable == ("test/test_boxes.py",)


def test_helper_in_other_file_is_mapped_to_importing_tests(tmp_path):
    files = {
        "test/tools.py": "import torch\n\ndef check():\n    assert torch.Box().open()\n",
        "test/test_a.py": "\nfrom tools import check\n\ndef test_uses():\n    check()\n\ndef test_other():\n    pass\n",
        "test/test_b.py": "\nimport tools\n\ndef check():\n    pass\n\ndef test_own():\n    check()\n",
    }
    root = commit_files(tmp_path / "clone", TINY_TORCH | files)
    result = search_box_open(write_workspace(tmp_path, pytorch=root, versions={"main": {}}))
    assert result.filter_sites("accepted")[0].tests == ("test/test_a.py::test_uses",)
    assert [(test.id, test.roles) for test in result.tests] == [("test/test_a.py::test_uses", ("asserted",))]
