"""The outcome after the patch search, the state of an unverified patch, and what decides whether a test may run."""

import pytest

from npubook.execution.packages import find_missing_package
from npubook.model.base import TreeOrigin
from npubook.model.community_test import DecisiveSite
from npubook.model.patch import FailedAttempt, UpstreamPatch
from npubook.model.plan import Plan
from npubook.model.record import Record
from npubook.model.search import SearchResult
from npubook.model.source import HardwareDoubt, SourceAnalysis
from npubook.patching.selection import _rank_result
from npubook.patching.source_file import UpstreamTestFile
from npubook.patching.test_source import is_device_free, may_leave_host
from npubook.plan.decision import build_override_plan, decide_plan
from npubook.report.templating import Renderer
from npubook.report.todo import list_todo_items
from npubook.verify.reconciliation import reconcile_plan
from npubook.workspace.settings import OutcomeLabels
from support import create_run

FIRST_TEST, SECOND_TEST = "test/test_a.py::T.test_a", "test/test_a.py::T.test_b"


def create_source(is_pure_python=False):
    fields = {"pure_python": is_pure_python, "hardware_related": not is_pure_python}
    return SourceAnalysis(status="active", basis="observed", origin=TreeOrigin(kind="folder"), public=True, **fields)


@pytest.mark.parametrize(
    ("provisional", "state", "is_pure_python", "expected"),
    [
        ("upstream_as_is", "written", False, ("patch_upstream", SECOND_TEST)),
        ("patch_upstream", "written", False, ("patch_upstream", SECOND_TEST)),
        ("patch_upstream", "existing_suffices", False, ("upstream_as_is", SECOND_TEST)),
        ("patch_upstream", "on_device", False, ("upstream_as_is", SECOND_TEST)),
        ("patch_upstream", "device_free", False, ("upstream_as_is", SECOND_TEST)),
        ("patch_upstream", "no_edit_works", False, ("new_test", None)),
        ("patch_upstream", "existing_broken", False, ("new_test", None)),
        ("upstream_as_is", "no_edit_works", True, ("issue_only", None)),
    ],
)
def test_outcome_follows_patch_search(provisional, state, is_pure_python, expected):
    plan, patch = Plan(outcome=provisional, upstream_test=FIRST_TEST), UpstreamPatch(state=state, test=SECOND_TEST)
    arguments = patch, create_source(is_pure_python), OutcomeLabels()
    result = reconcile_plan(plan, *arguments)
    assert (result.outcome, result.upstream_test) == expected
    assert (result.provisional_outcome, result.provisional_test) == (provisional, FIRST_TEST)
    assert reconcile_plan(result, *arguments) == result
    assert reconcile_plan(plan.copy_with(reason="requested"), *arguments).outcome == provisional


def test_failed_search_does_not_require_its_test():
    attempts = (FailedAttempt(test=FIRST_TEST, reason="fails"),)
    assert not UpstreamPatch(state="no_edit_works", test=FIRST_TEST, failed_attempts=attempts).is_required


@pytest.mark.parametrize(
    ("device", "run_fields", "expected"),
    [
        ("npu", {}, "verified"),
        ("npu", {"status": "failed"}, "failed"),
        ("npu", {"status": "skipped"}, "unverified"),
        ("npu", {"reach": "cpu"}, "unverified"),
        ("npu", {"stale": True}, "unverified"),
        ("rehearsal", {}, "unverified"),
    ],
)
def test_only_current_npu_pass_verifies_patch(device, run_fields, expected):
    patch = UpstreamPatch(state="written", test=FIRST_TEST, obstacle="multiprocess")
    runs = (create_run(device, subject=FIRST_TEST, **run_fields),)
    assert Record(api="torch.a", asked="", version="v2.7.1", patch=patch, runs=runs).patch_verification == expected


def test_label_of_overridden_decision_is_explained():
    plan = build_override_plan("new_test", "requested", None, None, OutcomeLabels())
    record = Record(api="torch.a", asked="", version="v2.7.1", source=create_source(is_pure_python=True), plan=plan)
    text = Renderer().get_macros("decision").render_decision(record)
    assert "本 API 匹配" not in text
    assert "是纯 Python 且与硬件无关，归入该类别只是因为" in text


def test_undecided_plan_states_question_with_recommended_note():
    site = DecisiveSite(file="test/test_a.py", line=3, code="x.f()", test=FIRST_TEST, likely=True)
    doubt = HardwareDoubt(reason="abstract", recommended=False)
    source = create_source().copy_with(pure_python=None, hardware_related=None, hardware_doubt=doubt)
    search = SearchResult(coverage="unknown", origin=source.origin, decisive_sites=(site,))
    plan = decide_plan(source, search, OutcomeLabels())
    record = Record(api="torch.a", asked="", version="v2.7.1", source=source, search=search, plan=plan, finished=True)
    evidence = Renderer().get_macros("plan_evidence").render_evidence(record)
    questions = [line for line in evidence.split("\n") if "吗？" in line]
    assert [line.rpartition("：")[2] for line in questions] == ["是。", "不是。"]
    assert [item.format_commands() for item in list_todo_items([record])[:2]] == [
        ["npubook note torch.a --site test/test_a.py:3 --verdict accepted --reason - --version v2.7.1"],
        ["npubook note torch.a --decision issue_only --reason - --version v2.7.1"],
    ]


def parse_test(setup):
    return UpstreamTestFile(
        f"class T:\n    def setUp(self):\n        {setup}\n    def test_a(self): pass\n", "T.test_a"
    )


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("dist.FileStore(self.file_name, 2)", False),
        ("dist.TCPStore('localhost', 0)", False),
        ("init_process_group('gloo', 'tcp://127.0.0.1:1')  # see https://example.invalid", False),
        ("dist.TCPStore('node.invalid', 0)", True),
        ("init_process_group('gloo', 'tcp://192.0.2.1:1')", True),
        ("os.environ['MASTER_ADDR'] = 'node.invalid'", True),
        ("self.host = socket.gethostname()", True),
        ("EtcdServer().start()", True),
        ("subprocess.run(self.command)", True),
    ],
)
def test_only_loopback_and_files_stay_on_host(setup, expected):
    assert may_leave_host("test/distributed/test_a.py", parse_test(setup)) is expected


@pytest.mark.parametrize(
    ("setup", "ignores_cpu_data", "expected"),
    [
        ("dist.HashStore()", False, True),
        ("torch.load(f)", False, False),
        ("torch.load(f)", True, True),
        ("x.cuda()", True, False),
    ],
)
def test_device_free_test_names_no_device_or_data(setup, ignores_cpu_data, expected):
    assert is_device_free(parse_test(setup), ignores_cpu_data) is expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("ModuleNotFoundError: No module named 'etcd'", "python-etcd"),
        ("ModuleNotFoundError: No module named 'jit_helpers'", None),
        ("test_a (T.test_a) ... skipped 'Skip the test since TensorBoard is not installed'", "tensorboard"),
        ("test_a (T.test_a) ... skipped 'Scipy not found'", "scipy"),
        ("test_a (T.test_a) ... skipped 'NumPy not found'", "scipy"),
        ("test_a (T.test_a) ... skipped 'requires scipy >= 1.4'", None),
    ],
)
def test_missing_package_is_named(log, expected):
    assert find_missing_package(log) == expected


@pytest.mark.parametrize(("used_device", "expected_state"), [(True, "no_data"), (False, "existing_broken")])
def test_test_that_uses_device_outranks_failed_adaptation(used_device, expected_state):
    runs = [create_run("rehearsal", reach="no_data", used_device=used_device), create_run("rehearsal", reach="cpu")]
    states = ("no_data", "existing_broken")
    results = [UpstreamPatch(state=state, test="t", before=run) for state, run in zip(states, runs, strict=True)]
    assert min(results, key=lambda result: _rank_result(result, results)).state == expected_state
