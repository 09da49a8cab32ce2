"""Which generated scripts are cached."""

import pytest

from npubook.generation import script_cache
from npubook.generation.client import GenerationJob
from npubook.model.plan import GeneratedScript
from npubook.runtime.launcher.devices import DeviceSelection

SCRIPT = GeneratedScript(name="test_abs.py", code="", cases=(), strength="behaviour", on_device=True)


@pytest.mark.parametrize(
    ("obstacle", "device_problem", "second_tests", "expected_count"),
    [
        (None, None, "", 1),
        (None, None, "def test_a(self): ...", 2),
        ("no_call", None, "", 1),
        ("needs_server", None, "", 2),
        ("unfinished", None, "", 2),
        (None, "no g++", "", 2),
    ],
)
def test_only_complete_script_of_same_job_is_reused(
    torch_analysis, tmp_path, monkeypatch, obstacle, device_problem, second_tests, expected_count
):
    selections = []

    def generate_scripts(interpreter, jobs, select_device, fingerprints):
        selections.append(select_device())
        return {"torch.abs": SCRIPT.copy_with(obstacle=obstacle)}

    selection = DeviceSelection("rehearsal", problem=device_problem)
    monkeypatch.setenv("NPUBOOK_CACHE", str(tmp_path))
    monkeypatch.setattr(script_cache, "generate_scripts", generate_scripts)
    monkeypatch.setattr(script_cache, "select_requested_device", lambda *_: selection)
    for authored_tests in ("", second_tests):
        job = GenerationJob("torch.abs", authored_tests=authored_tests)
        script = script_cache.get_or_generate_script(torch_analysis.version, torch_analysis.fingerprints, job)
        assert script == SCRIPT.copy_with(obstacle=obstacle)
    assert len(selections) == expected_count
