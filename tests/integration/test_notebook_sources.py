"""The checked-in notebooks match the Python files that they are generated from."""

import runpy

import pytest

from support import ROOT


@pytest.mark.parametrize("name", ["investigate", "issue", "campaign"])
def test_notebook_matches_python_source(name):
    generate_notebook = runpy.run_path(str(ROOT / "scripts" / "notebooks.py"))["generate_notebook"]
    source = ROOT / "notebooks" / f"{name}.py"
    assert source.with_suffix(".ipynb").read_text(encoding="utf-8") == generate_notebook(source)
