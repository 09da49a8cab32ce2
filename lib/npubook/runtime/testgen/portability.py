"""Finds the cases that pass on the CPU only because the device under test is the CPU."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping

from .cases import CandidateCase
from .executor import SnippetEnvironment, SnippetExecutor, run_in_isolation
from .inputs.recipes import Recipes

_VALUE_ASSERTION = re.compile(r"self\.assert(?!Raises|Warns|Logs).*")
"""An assertion that cannot run on the meta device, whose tensors have no elements."""


def remove_value_assertions(body: Iterable[str]) -> list[str]:
    """Return the test `body` with `pass` for each assertion that cannot run on the meta device."""
    return [_VALUE_ASSERTION.sub("pass", line) for line in body]


def find_cpu_only_cases(
    recipes: Recipes, environment: SnippetEnvironment, cases: Mapping[str, CandidateCase]
) -> dict[str, str]:
    """Return, by name, the error of each of `cases` that fails on the meta device because it needs the CPU.

    Cases with `assertion_lines` are not run, since the observer has tried their calls on the meta device.
    """
    bodies = {
        name: case.body
        for name, case in cases.items()
        if not case.assertion_lines and "device_type" in "".join(case.body)
    }

    def run_bodies() -> Iterator[tuple[str, str]]:
        """Yield the name and the first line of the error of each body that matches the rule `needs_cpu`."""
        for name, body in bodies.items():
            with contextlib.suppress(Exception), SnippetExecutor(environment, "meta") as executor:
                try:
                    executor.run_lines(remove_value_assertions(body))
                except Exception as error:
                    if recipes.matches_rule("needs_cpu", str(error)):
                        yield name, str(error).partition("\n")[0][:200]

    return dict(run_in_isolation(run_bodies)) if bodies else {}
