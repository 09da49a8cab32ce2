"""Restores the module and class variables that the body names, between trial calls and after tests."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..api_body import ApiBody
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor, map_in_isolation
from ..global_state import GlobalStateAccessor, snapshot_state


def select_named_variables(body: ApiBody, accessors: Iterable[GlobalStateAccessor]) -> list[GlobalStateAccessor]:
    """Return those of `accessors` that read a variable which `body` names, and can restore it."""
    variables = (item for item in accessors if item.cleanup and not item.is_setting)
    return [item for item in variables if body.mentions(rf"\b{item.expression.rpartition('.')[2]}\b")]


@contextlib.contextmanager
def preserve_variables(
    environment: SnippetEnvironment, accessors: list[GlobalStateAccessor]
) -> Iterator[SnippetExecutor]:
    """Restore the variables of `accessors` after the block, and yield an executor that can read them."""
    with SnippetExecutor(environment) as executor:
        executor.run_lines(line for accessor in accessors for line in accessor.cleanup)
        yield executor


def add_variable_cleanups(
    environment: SnippetEnvironment, accessors: list[GlobalStateAccessor], cases: list[CandidateCase]
) -> list[CandidateCase]:
    """Return `cases`, each with a cleanup for those variables of `accessors` that it would leave changed."""

    def list_cleanups(case: CandidateCase) -> tuple[CandidateCase, list[str]]:
        """Run `case`, and return it with the statements that restore what it has changed."""
        with preserve_variables(environment, accessors) as reader:
            old_state = snapshot_state(reader, accessors)
            with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
                executor.run_test_body(case.body)
            changed = [
                item for item, state in snapshot_state(reader, accessors).items() if state != old_state.get(item)
            ]
        return case, [line for item in changed for line in item.cleanup]

    cleanups = dict(map_in_isolation(list_cleanups, cases, bool, len(cases))) if accessors else {}
    return [replace(case, body=(*cleanups.get(case, ()), *case.body)) for case in cases]
