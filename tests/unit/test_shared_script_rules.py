"""When the generated test and the outcome of one version may be used for another."""

import pytest

from npubook.deliver.shared_script import adopt_outcome, copy_script, find_donor
from npubook.model.plan import GeneratedScript, Plan, ScriptCase
from npubook.model.record import Record
from support import create_run

AUTHORED_CODE = "def make_input():\n    return 1\n\ndef test_own(self):\n    self.assertEqual(make_input(), 1)\n"
SCRIPT_CODE = (
    "def make_input():\n    return 1\n\nclass T:\n    def test_own(self):\n        self.assertEqual(make_input(), 1)\n"
)


def create_record(version, has_run=True, outcome="new_test", **script_fields):
    fields = {"name": "t.py", "code": "", "cases": (), "strength": "behaviour", "on_device": False} | script_fields
    plan, runs = Plan(outcome=outcome, script=GeneratedScript(**fields)), (create_run("cpu"),) * has_run
    return Record(api="torch.f", asked="f", version=version, plan=plan, runs=runs, finished=True)


@pytest.mark.parametrize(
    ("version", "has_interpreter", "expected_donor"),
    [("v2.6.0", True, None), ("v2.7.1", True, None), ("v2.12.0", True, "v2.7.1"), ("master", False, "v2.11.0")],
)
def test_donor_has_run_a_test_of_behaviour(version, has_interpreter, expected_donor):
    records = [create_record("v2.5.0", strength="exists"), create_record("v2.7.1"), create_record("v2.11.0")]
    donor = find_donor([*records, create_record("v2.13.0", has_run=False)], version, has_interpreter)
    assert (donor and donor.version) == expected_donor


@pytest.mark.parametrize(
    ("authored_code", "is_copied"),
    [(AUTHORED_CODE, True), (AUTHORED_CODE.replace("return 1", "return 2"), False), ("", False)],
)
def test_script_is_copied_only_with_current_authored_tests(authored_code, is_copied):
    case = ScriptCase(name="test_own", scenario="authored", checks=(), origin="author")
    script = copy_script(create_record("v2.7.1", code=SCRIPT_CODE, cases=(case,), path="test/t.py"), authored_code)
    assert (script and (script.generated_for, script.path)) == (("v2.7.1", None) if is_copied else None)


@pytest.mark.parametrize(
    ("gaps", "donor_outcome", "expected_outcome"),
    [
        (("no_test_tree",), "new_test", "new_test"),
        (("no_test_tree",), "patch_upstream", "undecided"),
        (("no_test_tree", "hardware_unknown"), "new_test", "undecided"),
    ],
)
def test_outcome_is_adopted_only_for_missing_test_tree(gaps, donor_outcome, expected_outcome):
    plan = Plan(outcome="undecided", gaps=gaps, without_tests="new_test")
    assert adopt_outcome(plan, create_record("v2.7.1", outcome=donor_outcome)).outcome == expected_outcome


def test_version_without_interpreter_prefers_a_full_script_to_a_newer_brief_one():
    records = [create_record("v2.7.1"), create_record("v2.11.0", is_brief=True)]
    assert find_donor(records, "master", has_interpreter=False).version == "v2.7.1"
    assert find_donor(records[1:], "master", has_interpreter=False).version == "v2.11.0"
