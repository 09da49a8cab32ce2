"""Runs tests on a series of mutants in as few forked processes as keep the results independent of each other."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from ..api_body import ApiBody
from ..executor import IDLE_TIMEOUT_SECONDS, exit_when_blocked, run_in_isolation
from .source_mutants import SourceMutant, compile_mutant, install_mutant

T = TypeVar("T")


def _summarize_shared_state(body: ApiBody) -> list[object]:
    """Return a value that changes with the globals that `body` names, and with the attributes of its class."""
    values: list[Any] = list(vars(body.owner).values()) if body.owner else []
    for function in body.functions:
        variables = function.function.__globals__
        values += (variables[name] for name in function.code.co_names if name in variables)
    containers = [value for value in values if isinstance(value, (dict, list, set))]
    objects = [value for value in values if not (callable(value) or inspect.ismodule(value))]
    attributes = [item for value in objects for item in getattr(value, "__dict__", {}).values()]
    return [*map(id, values), *map(len, containers), *map(id, attributes)]


def run_mutants(
    body: ApiBody,
    mutants: Sequence[SourceMutant],
    find_failures: Callable[[SourceMutant], T],
    repeats_failure: Callable[[T], bool],
    idle_timeout_seconds: float = IDLE_TIMEOUT_SECONDS,
    secondary_mutants: Collection[SourceMutant] = (),
) -> dict[SourceMutant, T | None]:
    """Return `find_failures(mutant)` with each of `mutants` of `body` installed, or None if that crashes or times out.

    A fork costs more than most tests, so a process continues with the next mutant. An earlier mutant may have corrupted
    it, so such later failures are accepted unless `repeats_failure(failures)`, which runs on the original code. An
    earlier test may have filled a cache, so a later survival is accepted only if the state that `body` shares between
    calls is unchanged, or for one of `secondary_mutants`. Any other mutant runs again as the first of a new process.
    """

    def run_series(series: Sequence[SourceMutant]) -> Iterator[T]:
        """Yield the results of the first mutants of `series`, as long as they are accepted."""
        exit_when_blocked(idle_timeout_seconds)
        initial_state = _summarize_shared_state(body)
        for index, mutant in enumerate(series):
            is_state_trusted = mutant in secondary_mutants or _summarize_shared_state(body) == initial_state
            install_mutant(body, mutant)
            failures = find_failures(mutant)
            body.restore_code()
            if index and (repeats_failure(failures) if failures else not is_state_trusted):
                return
            yield failures

    for mutant in mutants:
        with contextlib.suppress(Exception):  # here, so that all later processes inherit the code
            compile_mutant(body, mutant)
    results: list[T | None] = []
    while len(results) < len(mutants):
        results += run_in_isolation(run_series, mutants[len(results) :]) or [None]
    return dict(zip(mutants, results))
