"""The index of runs of upstream tests, and the selection of the tests to trace."""

import multiprocessing
import time
from types import SimpleNamespace

import pytest

from npubook.model import names
from npubook.model.community_test import DecisiveSite
from npubook.model.names import ApiName
from npubook.model.search import SearchResult, Site
from npubook.runtime.protocol import build_trace_id
from npubook.search import runtime_confirmation
from npubook.search.observation_index import ObservationIndex, RunKey, RunResult
from npubook.search.trace_selection import FILE_COST, MAX_LIKELY_SITES_COST, Trace, TraceSelector
from npubook.workspace.trees import DirectoryTree

KEY = RunKey("test/test_a.py", "run")


@pytest.fixture
def create_index(tmp_path):
    """Return a function that opens an index on the current files of a new test directory."""
    for name in ("test_a.py", "helper.py", "other.py"):
        (tmp_path / name).write_text("", encoding="utf-8")
    fingerprints = SimpleNamespace(torch_source="", environment=str(tmp_path), tests="")
    return lambda interpreter=None: ObservationIndex(interpreter, DirectoryTree(tmp_path, mount="test/"), fingerprints)


@pytest.mark.parametrize(
    ("changed_name", "expected"), [("test_a.py", 2), ("helper.py", 2), ("new.py", 2), ("other.py", 1)]
)
def test_result_is_invalidated_only_by_files_that_run_tried_to_read(create_index, tmp_path, changed_name, expected):
    create_index().collect_result(KEY, lambda: RunResult(1, True, ["test/helper.py", "test/new.py"]))
    (tmp_path / changed_name).write_text("changed = True", encoding="utf-8")
    assert create_index().collect_result(KEY, lambda: RunResult(2, True)).value == expected


def test_concurrent_process_waits_for_result(create_index):
    context = multiprocessing.get_context("fork")
    has_started = context.Event()

    def run_slowly():
        has_started.set()
        time.sleep(0.1)
        return RunResult("first", True)

    process = context.Process(target=lambda: create_index().collect_result(KEY, run_slowly))
    process.start()
    assert has_started.wait(30)
    assert create_index().collect_result(KEY, lambda: RunResult("second", True)).value == "first"
    process.join()


def test_trace_that_timed_out_or_did_not_start_is_run_again(create_index):
    traces = [Trace(names.TestId(f"test/test_a.py::T.test_{name}")) for name in "abc"]
    requested_tests = []

    def run_task(_task, request, _timeout_seconds):
        requested_tests.append(request["files"][0]["tests"])
        observations = (
            {"outcome": outcome, "read_paths": [], "cpu_seconds": 1} for outcome in ("step_limit", "timeout")
        )
        trace_ids = (build_trace_id(request["files"][0], name) for name in requested_tests[-1])
        return SimpleNamespace(data=dict(zip(trace_ids, observations, strict=False)))

    for expected_count in (1, 2):
        tracer = runtime_confirmation.TestTracer(create_index(SimpleNamespace(run_task=run_task)), 2)
        assert set(tracer.collect_observations(traces)) == set(traces[:expected_count])
        tracer.collect_observations(traces)
    assert requested_tests == [["T.test_a", "T.test_b", "T.test_c"], ["T.test_b", "T.test_c"]]


def create_selector(site_counts, decisive_sites=()):
    """Return a selector for `torch.Box.open`, with `site_counts` unconfirmed sites by file, each in its own test."""
    properties = SimpleNamespace(
        is_runnable=True, portability="cpu_only", subsystems=(), iterates_opinfo=False, line_count=1
    )
    files, sites = {}, []
    for path, count in site_counts.items():
        usages = [SimpleNamespace(line=line, form="attribute") for line in range(count)]
        files[path] = SimpleNamespace(
            usages={"open": usages}, tests={f"T.test_{line}": properties for line in range(count)}
        )
        fields = {"file": path, "verdict": "unconfirmed", "reason": "unknown_receiver", "decided_at": 0, "code": ""}
        sites += [Site(line=line, tests=(f"{path}::T.test_{line}",), **fields) for line in range(count)]
    search = SearchResult(coverage="unknown", sites=sites, decisive_sites=decisive_sites)
    tree = SimpleNamespace(read_bytes=lambda path: b"Box" if "box" in path else b"")
    return TraceSelector(tree, SimpleNamespace(name="open", api_name=ApiName("torch.Box.open")), files, search)


@pytest.mark.parametrize(
    ("site_counts", "resolves_all_sites", "expected_paths"),
    [
        ({"test/test_a.py": 2}, False, ["test/test_a.py"] * 2),
        ({"test/test_a.py": 30, "test/test_box.py": 1}, False, ["test/test_box.py"]),
        ({"test/test_box.py": 30}, False, ["test/test_box.py"] * (MAX_LIKELY_SITES_COST - FILE_COST)),
        ({"test/test_a.py": 30, "test/test_box.py": 1}, True, ["test/test_box.py", *["test/test_a.py"] * 30]),
        ({"test/inductor/test_box.py": 1}, True, []),
    ],
)
def test_site_traces_are_limited_to_likely_sites(site_counts, resolves_all_sites, expected_paths):
    traces = create_selector(site_counts).select_site_traces(resolves_all_sites)
    assert [trace.test_id.path for trace in traces] == expected_paths


def test_only_stopped_trace_of_open_site_is_extended():
    stopped_traces = [Trace("test/test_a.py::T.test_0"), Trace("test/test_a.py::T.test_resolved")]
    (trace,) = create_selector({"test/test_a.py": 1}).select_extended_traces(stopped_traces)
    assert trace.test_id == stopped_traces[0].test_id
    assert trace.max_step_count > stopped_traces[0].max_step_count


def test_decisive_site_is_traced_once():
    site = DecisiveSite(file="test/test_a.py", line=29, code="", test="test/test_a.py::T.test_29", likely=False)
    selector = create_selector({"test/test_a.py": 30}, [site])
    assert selector.select_decisive_traces(()) == [Trace(site.test)]
    assert selector.select_decisive_traces([Trace(site.test)]) == []
