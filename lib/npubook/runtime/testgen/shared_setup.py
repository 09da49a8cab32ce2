"""Moves the setup statements that several tests repeat into helper methods."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence

from .call_spec import find_assigned_names

MAX_HELPER_COUNT, MAX_RETURNED_COUNT = 3, 3
MIN_SAVED_LENGTH = 120
"""The number of repeated characters, without long module paths, from which a helper method is worth its definition."""
Lines = tuple[str, ...]


def _list_used_names(names: Sequence[str], lines: Sequence[str]) -> list[str]:
    """Return those of the variables `names` that `lines` refer to."""
    nodes = ast.walk(ast.parse("\n".join(lines)))
    identifiers = {node.id for node in nodes if isinstance(node, ast.Name)}
    return [name for name in names if name in identifiers]


def _list_prefixes(body: Lines) -> list[Lines]:
    """Return each sequence of whole statements with which the setup of `body`, up to its first empty line, starts."""
    prefixes = []
    for index, line in enumerate(body[:-1] if "" in body else ()):
        if not line or re.match(r"def |class |with self\.|self\.assert|.*\bcalls = ", line):
            break
        if not body[index + 1].startswith(" "):
            prefixes.append(body[: index + 1])
    return prefixes


def _list_returned_names(prefix: Lines, bodies: Sequence[Lines]) -> list[str]:
    """Return the variables of `prefix` that the rest of one of `bodies`, which start with it, refers to."""
    rest = [line for body in bodies for line in body[len(prefix) :]]
    source = "\n".join(prefix)
    block_names = re.findall(r"(?m)(?:^ +(?=\w+ = )|^with .* as )(\w+)", source)
    return _list_used_names(list(dict.fromkeys([*find_assigned_names(source), *block_names])), rest)


def _find_best_prefix(bodies: Mapping[str, Lines]) -> tuple[Lines, list[str]] | None:
    """Return the prefix whose extraction saves the most text, with the tests that have it, or None if none is worth it.

    A single statement qualifies only if it is too long for one line.
    """
    tests_by_prefix: dict[Lines, list[str]] = {}
    for name, body in bodies.items():
        for prefix in _list_prefixes(body):
            tests_by_prefix.setdefault(prefix, []).append(name)
    savings = {
        prefix: (len(re.sub(r"torch(\.\w+){2,}\.", "", "".join(prefix))) - 30) * (len(names) - 1)
        for prefix, names in tests_by_prefix.items()
        if len(prefix) > 1 or len(prefix[0]) > 110
        if len(_list_returned_names(prefix, [bodies[name] for name in names])) <= MAX_RETURNED_COUNT
    }
    best = max(savings, key=savings.__getitem__, default=())
    return (best, tests_by_prefix[best]) if savings.get(best, 0) >= MIN_SAVED_LENGTH else None


def _build_helper_name(names: Sequence[str], body: Lines) -> str:
    """Return the name of a helper method that returns the variables `names`: for the receiver in the test `body`."""
    calls = "\n".join(body[body.index("") :] if "" in body else body)
    receivers = (name for name in names if len(names) == 1 or re.search(rf"(?m)^\s*(\w+ = |with )?{name}\.", calls))
    return f"make_{next(receivers, 'inputs')}" if names else "prepare_global_state"


def extract_shared_setup(bodies: Mapping[str, Lines]) -> dict[str, Lines]:
    """Return the bodies of new helper methods, followed by `bodies` with calls of them in place of repeated setup."""
    helpers: dict[str, Lines] = {}
    tests, remaining = dict(bodies), dict(bodies)
    while len(helpers) < MAX_HELPER_COUNT and (best := _find_best_prefix(remaining)):
        prefix, names = best
        returned = _list_returned_names(prefix, [remaining.pop(name) for name in names])
        helper_name = _build_helper_name(returned, bodies[names[0]])
        alternatives = (f"make_{'_and_'.join(returned) or 'state'}", f"{helper_name}_{len(helpers) + 1}")
        helper_name = next(name for name in (helper_name, *alternatives) if name not in helpers)
        helpers[helper_name] = (*prefix, f"return {', '.join(returned)}") if returned else prefix
        for name in names:
            rest = bodies[name][len(prefix) :]
            used = _list_used_names(returned, rest)
            targets = ", ".join(variable if variable in used else "_" for variable in returned)
            tests[name] = (f"{targets} = " * bool(used) + f"self.{helper_name}()", *rest)
    return {**helpers, **tests}
