"""Generate each notebook from its source, `notebooks/NAME.py`."""

from pathlib import Path

import jupytext
import nbformat

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "notebooks"


def generate_notebook(source_path: Path) -> str:
    """Convert the jupytext script `source_path` to the JSON text of a notebook with deterministic cell IDs."""
    notebook = jupytext.read(source_path, fmt="py:percent")
    del notebook.metadata["jupytext"]
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
    return str(nbformat.writes(notebook)) + "\n"


if __name__ == "__main__":
    for source_path in NOTEBOOK_DIRECTORY.glob("*.py"):
        source_path.with_suffix(".ipynb").write_text(generate_notebook(source_path), encoding="utf-8")
