"""The progress display of a batch: finished notebooks, the time left and the step of each running notebook."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

MAX_STEP_COUNT = 8
"""The number of running notebooks that are listed."""


class BatchProgress:
    """The state of a batch of `job_count` notebooks, which rich can render."""

    def __init__(self) -> None:
        self.job_count, self.executed_count, self.skipped_count = 0, 0, 0
        self._start_time = time.monotonic()
        self._steps: Mapping[str, str] = {}
        self._live: Live | None = None

    @contextlib.contextmanager
    def show_on(self, console: Console) -> Iterator[None]:
        """Display the progress on `console` during the block. A console that is no terminal gets only the end state."""
        # No refresh thread: jobs are forked from this process.
        with Live(self, console=console, auto_refresh=False, redirect_stdout=False) as self._live:
            self._live.refresh()
            yield
            self._steps = {}

    def set_steps(self, steps: Mapping[str, str]) -> None:
        """Display `steps`, the current step of each running notebook by its title."""
        self._steps = steps
        if self._live:
            self._live.refresh()

    def count_job(self, is_skipped: bool) -> None:
        """Count one finished notebook. A skipped one took no time, so it does not affect the estimate."""
        self.skipped_count += is_skipped
        if not is_skipped:
            self.executed_count += 1
            self.set_steps(self._steps)

    def estimate_seconds_left(self, elapsed_seconds: float) -> float | None:
        """Return the time that the remaining notebooks take at the rate so far; None if none has been executed."""
        remaining_count = self.job_count - self.executed_count - self.skipped_count
        return elapsed_seconds / self.executed_count * remaining_count if self.executed_count else None

    def __rich__(self) -> Group:
        """Return the bar with the counts and times, above the steps."""
        finished_count, elapsed_seconds = self.executed_count + self.skipped_count, time.monotonic() - self._start_time
        summary = f"{finished_count}/{self.job_count} {timedelta(seconds=round(elapsed_seconds))}"
        if seconds_left := self.estimate_seconds_left(elapsed_seconds):
            summary += f", about {timedelta(seconds=round(seconds_left))} left"
        bar = Table.grid(padding=(0, 1))
        bar.add_row("Notebooks", ProgressBar(self.job_count, finished_count, width=30), summary)
        steps = itertools.islice(self._steps.items(), MAX_STEP_COUNT)
        return Group(bar, *(Text(f"  {title}: {step}", no_wrap=True, overflow="ellipsis") for title, step in steps))
