"""Replacing a generated file in the output directory."""

from pathlib import Path

import pytest

from npubook.storage.output_directory import OutputDirectory


def test_interrupted_write_leaves_file_unedited(tmp_path, monkeypatch):
    outputs, path = OutputDirectory(tmp_path), tmp_path / "issue.md"
    outputs.write_file(path, "old")
    original_replace = Path.replace

    def interrupt_replace(source, target):
        if target == path:
            raise KeyboardInterrupt
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupt_replace)
    with pytest.raises(KeyboardInterrupt):
        outputs.write_file(path, "new")
    assert path.read_text() == "old"
    assert not outputs.is_edited(path)
