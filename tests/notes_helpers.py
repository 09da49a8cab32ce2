"""A workspace and constructed records for the tests of the author's notes."""

from npubook.model.base import TreeOrigin
from npubook.model.plan import GeneratedScript, Plan, ScriptCase
from npubook.model.record import Record
from npubook.model.run import RunRequirement
from npubook.model.source import SourceAnalysis
from npubook.notes.store import NoteStore
from support import TINY_TORCH, commit_files, run_npubook, write_workspace

API = "torch.Box.open"
UPSTREAM_TEST = (
    "import torch\n\nclass TestIt:\n    def test_open(self):\n        thing = load()\n        assert thing.open()\n"
)


class NotesProject:
    """A source-only workspace in `directory`, with the notes of `API`."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        self.clone = commit_files(directory / "clone", TINY_TORCH | {"test/test_it.py": UPSTREAM_TEST}, tag="v1.0.0")
        self.config = write_workspace(directory, pytorch="clone", versions={"v1.0.0": {}, "master": {"ref": "main"}})
        self.store = NoteStore(directory / "params" / "notes", API)

    def run_api(self, *options, **variables):
        result = run_npubook(
            "run", "--config", self.config, "--out", self.directory / "out", "--json", API, *options, **variables
        )
        assert result.code == 0, result.err
        return {record["version"]: record for record in result.records}

    def write_notes(self, text, encoding="utf-8"):
        self.store.notes_path.parent.mkdir(parents=True, exist_ok=True)
        self.store.notes_path.write_text(text, encoding=encoding)

    @property
    def issue_text(self):
        return next((self.directory / "out").glob("*/issue.md")).read_text(encoding="utf-8")


TEST_FILE = """\
import torch


def make_input():
    return torch.ones(2)


class TestAbs(TestCase):
    def test_basic(self):
        self.assertEqual(torch.abs(torch.zeros(1)), [0])

    def test_ones(self):
        self.assertEqual(torch.abs(make_input()), [1, 1])
"""
SCRIPT = GeneratedScript(
    name="t.py",
    code=TEST_FILE,
    cases=tuple(ScriptCase(name=name, scenario="basic", checks=()) for name in ("test_basic", "test_ones")),
    strength="behaviour",
    on_device=False,
    path="test/t.py",
)


def create_planned_record(script=SCRIPT, version="v2.7.1", **fields):
    """Return a finished record of `torch.abs` that delivers `script`, with `fields` replaced."""
    source = SourceAnalysis(status="active", basis="observed", origin=TreeOrigin(kind="folder"), public=True, code="x")
    plan = Plan(outcome="new_test", script=script, files=(f"torch.abs/{version}/test/t.py",))
    defaults = {
        "source": source,
        "plan": plan,
        "checks": (RunRequirement(subject="t.py", script_hash="a", command=""),),
    }
    return Record(api="torch.abs", asked="abs", version=version, finished=True, **defaults | fields)
