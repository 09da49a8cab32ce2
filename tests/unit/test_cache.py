"""The cache: every input is part of its key, and damaged or unused entries are discarded."""

import dataclasses
import os
import time

import pytest

from npubook.storage.cache import eviction, keys, store
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace import trees
from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.versions import Workspace
from support import TINY_TORCH, commit_files, run_git, write_workspace

KEY_FIELDS = [(cls, field.name) for cls in keys.CacheKey.__subclasses__() for field in dataclasses.fields(cls)]
KEY = keys.HistoryKey("commit", "1")
DAY_SECONDS = 86400


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUBOOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def find_entry(cache_directory):
    (path,) = cache_directory.glob("entries/*/HistoryKey/*")
    return path


def set_age(path, days):
    os.utime(path, (time.time() - days * DAY_SECONDS,) * 2)


@pytest.mark.parametrize(("key_class", "field_name"), KEY_FIELDS)
def test_load_entry_misses_if_one_key_field_differs(key_class, field_name):
    key = key_class(*(field.name for field in dataclasses.fields(key_class)))
    store.save_entry(key, "value")
    assert store.load_entry(key) == "value"
    assert store.load_entry(dataclasses.replace(key, **{field_name: "other"})) is None


def test_restored_blob_changes_fingerprint_and_extracted_tests(tmp_path):
    clone = commit_files(tmp_path / "clone", TINY_TORCH | {"test/late.py": "LATE = 1\n"}, tag="v1.0.0")
    blob = run_git(clone, "rev-parse", "HEAD:test/late.py")
    (clone / ".git/objects" / blob[:2] / blob[2:]).unlink()
    config = write_workspace(tmp_path, pytorch="clone", versions={"v1.0.0": {}})
    incomplete_version = Workspace(config).select_single_version("")
    fingerprint = Fingerprints(incomplete_version).tests
    assert not (trees.ensure_test_directory(incomplete_version.tests) / "late.py").exists()
    run_git(clone, "hash-object", "-w", "test/late.py")
    complete_version = Workspace(config).select_single_version("")
    assert Fingerprints(complete_version).tests != fingerprint
    assert (trees.ensure_test_directory(complete_version.tests) / "late.py").exists()


@pytest.mark.parametrize(("module", "path"), [("helpers", "test/helpers.py"), ("torch.extra", "torch/extra.py")])
def test_usages_are_recomputed_when_missing_module_appears(tmp_path, module, path):
    test_source = (
        f"from {module} import make\n\nclass TestIt:\n    def test_open(self):\n        assert make().open()\n"
    )
    clone = commit_files(tmp_path / "clone", TINY_TORCH | {"test/test_it.py": test_source})
    config = write_workspace(tmp_path, pytorch="clone", versions={"master": {"ref": "main"}})

    def list_accepted_files():
        analysis, api = VersionAnalysis(Workspace(config).select_single_version("")), "torch.Box.open"
        return [
            site.file
            for site in analysis.search_tests({api: analysis.analyze_declaration(api)})[api].filter_sites("accepted")
        ]

    assert list_accepted_files() == []
    commit_files(clone, {path: "import torch\n\ndef make():\n    return torch.Box()\n"})
    assert list_accepted_files() == ["test/test_it.py"]


def test_load_entry_misses_on_damaged_entry(cache_directory):
    store.save_entry(KEY, KEY)
    path = find_entry(cache_directory)
    content = path.read_bytes()
    for damaged in (b"", content[:-3], content.replace(b"HistoryKey", b"MysteryKey"), content.replace(b"mit", b"mat")):
        path.write_bytes(damaged)
        assert store.load_entry(KEY) is None


def test_incomplete_result_is_not_stored():
    assert store.get_or_compute(KEY, lambda: "partial", is_complete=lambda _: False) == "partial"
    assert store.get_or_compute(KEY, lambda: "complete") == "complete"
    assert store.get_or_compute(KEY, lambda: "unused") == "complete"


def test_refresh_ignores_only_earlier_entries():
    store.save_entry(KEY, "earlier")
    with store.refresh_entries():
        assert store.load_entry(KEY) is None
        time.sleep(0.02)  # file times have a coarser clock
        store.save_entry(KEY, "later")
        assert store.load_entry(KEY) == "later"


def test_eviction_removes_unused_directories_and_no_foreign_ones(cache_directory):
    ages = {"entries/" + "a" * 12: 2, "uses/" + "b" * 12: 0, "rehearsal/" + "c" * 16: 31}
    kept_ages = {"entries/" + "d" * 12: 0, "rehearsal/" + "e" * 16: 5, "uses/my notes": 400}
    for name, days in (ages | kept_ages).items():
        (cache_directory / name).mkdir(parents=True)
        set_age(cache_directory / name, days)
    store.save_entry(KEY, "value")
    assert [name for name in ages | kept_ages if (cache_directory / name).exists()] == list(kept_ages)


@pytest.mark.parametrize(("days", "max_bytes", "is_kept"), [(5, 10**6, True), (31, 10**6, False), (0, 10, False)])
def test_eviction_bounds_entries_by_age_and_size(cache_directory, monkeypatch, days, max_bytes, is_kept):
    monkeypatch.setattr(eviction, "MAX_ENTRIES_BYTES", max_bytes)
    store.save_entry(KEY, "value")
    set_age(path := find_entry(cache_directory), days)
    set_age(next(cache_directory.glob("entries/*/last-eviction")), 0.5)
    store.save_entry(keys.AssignmentsKey("other"), "value")
    assert path.exists() is is_kept
