"""The progress display of a batch."""

import io

import pytest
from rich.console import Console

from npubook.cli.progress import BatchProgress


def test_estimate_ignores_skipped_notebooks():
    progress = BatchProgress()
    progress.job_count = 100
    for _ in range(90):
        progress.count_job(is_skipped=True)
    assert progress.estimate_seconds_left(1) is None
    progress.count_job(is_skipped=False)
    progress.count_job(is_skipped=False)
    assert progress.estimate_seconds_left(20) == 80


@pytest.mark.parametrize("is_terminal", [True, False])
def test_steps_are_shown_as_text_only_on_a_terminal(is_terminal):
    console = Console(file=io.StringIO(), force_terminal=is_terminal, _environ={"TERM": "xterm"})
    progress = BatchProgress()
    progress.job_count = 2
    with progress.show_on(console):
        progress.set_steps({"torch.abs [v2.7.1]": "generating tests"})
        progress.count_job(is_skipped=False)
    assert ("torch.abs [v2.7.1]: generating tests" in console.file.getvalue()) == is_terminal
    assert "1/2" in console.file.getvalue()
