"""Arranges the validated cases as the methods of one class, whose tests must also pass beside each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from .cases import CandidateCase
from .executor import SnippetEnvironment
from .formatter import format_test_file
from .inputs.recipes import Recipes
from .live_api import LiveApi
from .mutation import UNFINISHED_REASON, get_rejection_reasons
from .shared_setup import extract_shared_setup

Bodies = Mapping[str, tuple[str, ...]]
"""The lines of each method of a test class, by name."""


def _find_conflicting_tests(bodies: Bodies, find_failures: Callable[[Bodies], dict[str, str]]) -> dict[str, str]:
    """Return the tests to remove from `bodies`, each with its reason, so that the others pass in one process.

    That is one test without which all pass, since it leaks state, or else the failing tests unless all fail.
    """

    def find_errors(subset: Bodies) -> dict[str, str]:
        """Return the failures of `subset`, other than a leak of a known setting or an unfinished run."""
        return {name: text for name, text in find_failures(subset).items() if text not in ("leaks", UNFINISHED_REASON)}

    failures = find_errors(bodies) if len(bodies) > 1 else {}
    # The failing tests come last, since removing one of them could leave the leak in the file.
    for name in sorted(bodies, key=failures.__contains__) if failures else ():
        if not find_errors({other: body for other, body in bodies.items() if other != name}):
            return {name: failures.get(name, "leaks")}
    return failures if len(failures) < len(bodies) else {}


def arrange_bodies(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, cases: Mapping[str, CandidateCase]
) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """Return the methods of the test class by name, and the reason for each of `cases` that conflicts with another.

    The methods are helpers for the repeated setup, then the tests. There are no helpers if a test fails with them, as
    when it needs an object that only a variable keeps alive.
    """

    def find_failures(bodies: Bodies) -> dict[str, str]:
        """Run the file with `bodies` in one process, and return the reason for each rejected test."""
        code = format_test_file(api.name, environment, bodies, "")
        return get_rejection_reasons(api, recipes, environment, code, {name: () for name in cases if name in bodies})

    inline_bodies = {name: case.body for name, case in cases.items()}
    bodies, conflicts = extract_shared_setup(inline_bodies), {}
    if bodies == inline_bodies or find_failures(bodies):
        conflicts = _find_conflicting_tests(inline_bodies, find_failures)
        bodies = {name: body for name, body in inline_bodies.items() if name not in conflicts}
    summaries = {name: case.summary for name, case in cases.items() if case.summary and name in bodies}
    return bodies | {name: (f'"""{summary}"""', *bodies[name]) for name, summary in summaries.items()}, conflicts
