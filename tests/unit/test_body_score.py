"""The notebook reports the mutation score and the branch coverage of a script."""

import pytest

from npubook.model.base import TreeOrigin
from npubook.model.plan import BodyScore, GeneratedScript, Plan, ScriptCase
from npubook.model.record import Record
from npubook.model.source import SourceAnalysis
from npubook.report.templating import Renderer

CASE = ScriptCase(name="test_a", scenario="parameter", subject="dim", checks=("value",), faults=("noop",))


def create_record(body_score):
    """Return a record that delivers a script with `body_score`."""
    fields = {"name": "t.py", "code": "", "cases": (CASE,), "strength": "behaviour", "on_device": True}
    script = GeneratedScript(**fields, path="test/t.py", body_score=body_score)
    plan = Plan(outcome="new_test", script=script, files=("a/v/test/t.py",))
    source = SourceAnalysis(status="active", basis="observed", origin=TreeOrigin(kind="folder"), public=True)
    return Record(api="torch.abs", asked="torch.abs", version="v2.7.1", source=source, plan=plan)


def render_evidence(body_score):
    """Return the notebook's evidence for a script with `body_score`."""
    return Renderer().get_macros("plan_evidence").render_evidence(create_record(body_score))


def test_score_is_reported():
    score = BodyScore(branch_count=6, covered_branch_count=5, mutant_count=9, survivors=("a.py:3: return None",))
    assert "做了 9 个变异（每个只改一处），用例检出 8 个。用例覆盖了这些源码 6 个分支中的 5 个。\n" in render_evidence(
        score
    )


@pytest.mark.parametrize(
    "score", [None, BodyScore(branch_count=0, covered_branch_count=0, mutant_count=0, survivors=())]
)
def test_unmeasured_or_native_api_has_no_score(score):
    assert "变异" not in render_evidence(score)


def test_chapter_has_no_score():
    score = BodyScore(branch_count=6, covered_branch_count=5, mutant_count=9, survivors=("a.py:3: return None",))
    assert "a.py:3: return None" in render_evidence(score)
    assert "变异" not in Renderer().get_macros("plan").render_delivery(create_record(score))
