"""Which jobs of the test generator are cached, and how authored tests are added to a cached draft."""

from types import SimpleNamespace

import pytest

from npubook.errors import NpubookError
from npubook.generation import trial_calls
from npubook.generation.client import GenerationJob, generate_scripts, run_generation_jobs
from npubook.generation.script_cache import is_script_final
from npubook.runtime.launcher.devices import DeviceSelection

API = "torch.fx.Graph.lint"
FINGERPRINTS = SimpleNamespace(torch_source="source", environment="packages", tests="tests")
CPU = DeviceSelection("cpu")


class FakeInterpreter:
    """Answers each job with `create_result(job)`, and records the jobs."""

    def __init__(self, create_result):
        self.create_result, self.jobs = create_result, []

    def run_task(self, task, request, timeout_seconds, variables):
        self.jobs += request["jobs"]
        results = {job["api"]: self.create_result(job) for job in request["jobs"]}
        return SimpleNamespace(problem=None, scratch="/scratch", data=results)


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUBOOK_CACHE", str(tmp_path))


def build_case(name, origin):
    return {"name": name, "scenario": "basic" if origin == "recipe" else "authored", "checks": (), "origin": origin}


@pytest.mark.parametrize(
    ("result", "expected_job_count"),
    [
        ({"obstacle": "no_call"}, 1),
        ({"doubts": {"test_a": "blind: noop"}}, 1),
        ({"doubts": {"test_a": "fails: OSError"}}, 2),
        ({"obstacle": "unfinished"}, 2),
        ({"obstacle": "needs_server"}, 2),
    ],
)
def test_only_reproducible_result_is_cached(result, expected_job_count):
    interpreter = FakeInterpreter(lambda job: dict(result))
    for _ in range(2):
        results = run_generation_jobs(interpreter, [GenerationJob(API)], CPU, fingerprints=FINGERPRINTS)
        assert results[API].items() >= result.items()
    assert len(interpreter.jobs) == expected_job_count


def test_new_authored_test_reuses_draft():
    def create_result(job):
        origin = "author" if job["draft"] else "recipe"
        return {"code": "", "cases": [build_case(name, origin) for name in ("test_a", "test_b")], "draft": {"id": 1}}

    interpreter = FakeInterpreter(create_result)
    for source, expected_origins in (("", ["recipe", "recipe"]), ("def test_b(self): ...", ["recipe", "author"])):
        job = GenerationJob(API, authored_tests=source)
        script = generate_scripts(interpreter, [job], fingerprints=FINGERPRINTS)[API]
        assert [case.origin for case in script.cases] == expected_origins
    assert [job["draft"] for job in interpreter.jobs] == [None, {"id": 1}]


def test_operator_job_that_is_cut_short_has_no_fallback():
    interpreter = FakeInterpreter(lambda job: {"obstacle": "unfinished"} if job["is_operator_job"] else {"code": ""})
    scripts = generate_scripts(interpreter, [GenerationJob("torch.frac")], lambda: DeviceSelection("cpu", problem="no"))
    assert scripts["torch.frac"].obstacle == "unfinished"
    assert not is_script_final(scripts["torch.frac"])


def test_trial_that_is_cut_short_gives_no_verdict():
    source = SimpleNamespace(hardware_related=True, findings=())
    with pytest.raises(NpubookError, match="timed out"):
        trial_calls.run_trial_calls(FakeInterpreter(lambda job: {"obstacle": "unfinished"}), API, source, pytest.fail)
