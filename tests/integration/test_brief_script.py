"""A plan that relies on an upstream test gets a brief script, which is replaced once generated tests are needed."""

from npubook.deliver.pins import add_pins
from npubook.workflow.investigation import Investigation

API = "torch.nn.modules.utils._reverse_repeat_tuple"
UPSTREAM_TEST = """
import unittest
from torch.nn.modules.utils import _reverse_repeat_tuple

class TestUtils(unittest.TestCase):
    def test_reverse_repeat_tuple(self):
        self.assertEqual(_reverse_repeat_tuple((1, 2), 2), (2, 2, 1, 1))
"""


def test_pinned_brief_script_is_replaced_when_the_plan_delivers_a_file(create_suite_config, tmp_path):
    config = create_suite_config({"test_utils.py": UPSTREAM_TEST})
    study = Investigation(API, config=config, device="cpu", out=tmp_path / "out")
    record = study.run()
    script = record.plan.script
    assert record.plan.outcome == "upstream_as_is"
    assert (script.is_brief, script.strength, script.body_score) == (True, "behaviour", None)
    add_pins(record, record.checks, "bundle", study.outputs)

    plan = study.note(decision="new_test", reason="The upstream test has one input.").plan
    assert (plan.outcome, plan.script.is_brief, plan.newer) == ("new_test", False, ())
    assert plan.script.body_score.killed_count > 0
    assert (study.outputs.root / plan.files[0]).read_text() == plan.script.code
    assert [path.read_text() for path in study.outputs.root.glob("**/replaced/*/*.py")] == [script.code]
