"""Runs the body of a test with probes, to decide whether an edit keeps its path through the API."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..api_body import ApiBody
from ..executor import SnippetEnvironment, SnippetExecutor, exit_when_blocked
from ..feedback.coverage import Probe, install_probes

Lines = tuple[str, ...]


def split_setup(body: Lines) -> tuple[Lines, Lines]:
    """Return the lines of `body` before its first empty line, and the rest. Without one there is no setup."""
    index = body.index("") if "" in body else 0
    return body[:index], body[index:]


@contextlib.contextmanager
def run_test_body(environment: SnippetEnvironment, body: Lines) -> Iterator[SnippetExecutor]:
    """Run `body` with torch's `TestCase` as `self`, and yield its executor before the cleanups run."""
    from torch.testing._internal.common_utils import TestCase

    with SnippetExecutor(environment) as executor:
        executor.namespace["self"] = test_case = TestCase()
        executor.callback(test_case.doCleanups)
        executor.run_lines(body)
        yield executor


class BodyTracer:
    """Runs test bodies in `environment` with probes in `api_body`. Create it only in a forked process."""

    def __init__(self, api_body: ApiBody, environment: SnippetEnvironment) -> None:
        """Install the probes, and make this process exit if a body blocks, as it may without a part of its setup."""
        exit_when_blocked()
        self._probes, self._environment = install_probes(api_body), environment
        self._traces: dict[Lines, frozenset[Probe] | None] = {}

    @contextlib.contextmanager
    def run_body(self, body: Lines) -> Iterator[SnippetExecutor]:
        """Run the test `body`, and yield its executor before the cleanups run. Only its setup records no probes."""
        setup, rest = split_setup(body)
        with run_test_body(self._environment, setup) as executor:
            self._probes.clear()
            executor.run_lines(rest)
            yield executor

    def _trace_body(self, body: Lines) -> frozenset[Probe] | None:
        """Run the test `body`, and return the probes that it hits after its setup, or None if it fails."""
        with contextlib.suppress(BaseException), self.run_body(body):
            return frozenset(self._probes)
        return None

    def has_same_path(self, body: Lines, reference: Lines) -> bool:
        """Return whether the test `body` passes, and hits the same probes as the test `reference`."""
        trace = self._traces[body] = self._trace_body(body)
        if trace is not None and trace != self._traces.get(reference):  # a cache may have changed the reference's path
            self._traces[reference] = self._trace_body(reference)
        return trace is not None and trace == self._traces[reference]
