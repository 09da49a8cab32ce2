"""Finds assertions on the very attributes and items that the statements of surviving mutants write."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ..api_body import ApiBody
from ..assertions import build_leaf_assertions, build_type_assertions
from ..call_spec import find_assigned_names
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor, exit_when_blocked, map_in_isolation
from ..literals import format_literal
from ..setup_search.derived_values import iter_reachable_objects
from .selection import KillMatrix
from .source_mutants import SourceMutant, generate_mutants, is_major_mutant
from .state_differences import list_differing_lines

MAX_WRITE_COUNT, MAX_PATH_LENGTH = 2, 50
"""The limits on the recorded executions of one statement, and on the expression that leads to an object."""
MAX_OTHER_CASE_COUNT, MAX_SURVIVOR_COUNT = 6, 12
_ATTRIBUTE_CHAIN = re.compile(r"(\w+)((?:\.\w+)*)")
_MISSING = object()


class StoreSite(NamedTuple):
    """A statement writes `attributes`, such as `.a.b`, of the local `variable`, or the item `key` of that container."""

    variable: str
    attributes: str
    key: str = ""
    """The source of the key or the added item, if that calls nothing."""


class _Write(NamedTuple):
    """One execution of `site`, with the values of its variable and its key."""

    site: StoreSite
    owner: Any
    key: Any


def find_store_site(statement: Any) -> StoreSite | None:
    """Return what `statement` assigns, deletes or calls a method of, if that is a part of a local variable."""
    target: Any
    key = None
    if isinstance(statement, ast.Expr) and isinstance(getattr(statement.value, "func", None), ast.Attribute):
        target, key = statement.value.func.value, next(iter(statement.value.args), None)  # type: ignore[attr-defined]
        if isinstance(target, ast.Subscript):  # as in `table[key].append(item)`
            target, key = target.value, target.slice
    elif isinstance(statement, (ast.Assign, ast.Delete, ast.AugAssign, ast.AnnAssign)):
        target = getattr(statement, "target", None) or statement.targets[0]  # type: ignore[union-attr]
        if isinstance(target, ast.Name):
            return None
        if isinstance(target, ast.Subscript):
            target, key = target.value, target.slice
    else:
        return None
    match = _ATTRIBUTE_CHAIN.fullmatch(ast.unparse(target))
    is_pure = key and not any(isinstance(node, (ast.Call, ast.Slice, ast.Starred)) for node in ast.walk(key))
    return StoreSite(match[1], match[2], ast.unparse(key) if key and is_pure else "") if match else None


def _find_sites(body: ApiBody, mutants: Collection[SourceMutant]) -> dict[tuple[str, int], StoreSite]:
    """Return the sites in the statements of `mutants` of `body`, by file name and line."""
    return {
        (body.functions[mutant.node_id.function_index].code.co_filename, node.lineno): site
        for mutant in mutants
        for node in ast.walk(body.get_node(mutant.statement_id))
        if isinstance(node, ast.stmt) and (site := find_store_site(node))
    }


def _record_writes(
    executor: SnippetExecutor, lines: Sequence[str], sites: dict[tuple[str, int], StoreSite]
) -> list[_Write]:
    """Run `lines` in `executor`, and return the last executions of each of `sites`."""
    writes: dict[StoreSite, list[_Write]] = {site: [] for site in sites.values()}
    filenames = {filename for filename, _ in sites}

    def record_line(frame: Any, event: str, _: Any) -> Any:
        """Record the site on the current line of `frame`, if there is one."""
        if event == "line" and (site := sites.get((frame.f_code.co_filename, frame.f_lineno))):
            with contextlib.suppress(Exception):
                key = eval(site.key, frame.f_globals, frame.f_locals) if site.key else _MISSING
                writes[site].append(_Write(site, eval(site.variable, frame.f_globals, frame.f_locals), key))
        return record_line

    sys.settrace(lambda frame, *_: record_line if frame.f_code.co_filename in filenames else None)
    try:
        executor.run_test_body(lines)
    finally:
        sys.settrace(None)
    return [write for group in writes.values() for write in group[-MAX_WRITE_COUNT:]]


class _StateInspector:
    """Builds assertions on the state that the variables of the test `lines` reach after `executor` has run them."""

    def __init__(self, executor: SnippetExecutor, lines: Sequence[str]) -> None:
        """Find the short public expressions of each reachable object."""
        self._executor = executor
        self._names = names = find_assigned_names("\n".join(lines))
        self._objects = list(iter_reachable_objects({name: executor.namespace[name] for name in names}))
        self._objects = [item for item in self._objects if len(item.expression) <= MAX_PATH_LENGTH]

    def _find_source(self, value: Any, excluded_prefix: str) -> str | None:
        """Return an expression for the object `value` that does not start with `excluded_prefix`, or None."""
        paths = (item.expression for item in self._objects if item.value is value)
        return next((path for path in paths if excluded_prefix not in path), None)

    def _iter_value_lines(self, expression: str) -> Iterator[str]:
        """Yield assertions on the value of `expression`: its literal, or another expression for it, or its class."""
        value = self._executor.eval_expression(expression)
        has_literal, source = format_literal(value), self._find_source(value, expression)
        if source and not (has_literal or isinstance(value, (torch.Tensor, str, int, float))):
            yield f"self.assertIs({expression}, {source})"
        assertions = build_leaf_assertions(expression, value, "cpu") or build_type_assertions(expression, value)[:1]
        yield from (item.line for item in assertions if item.kind not in ("device", "line"))
        if source and isinstance(value, str) and value:  # it may differ between runs, as a UUID does
            yield f"self.assertEqual({expression}, {source})"
        if isinstance(value, os.PathLike):
            names = (name for name in self._names if str(self._executor.namespace[name]) == os.fspath(value))
            yield from (f"self.assertEqual(os.fspath({expression}), {name})" for name in names)
        last_items = value[-1:] if isinstance(value, list) and not has_literal else []
        for item_source in filter(None, (self._find_source(item, expression) for item in last_items)):
            yield f"self.assertIs({expression}[-1], {item_source})"
        if not has_literal:
            yield f"self.assertIsNotNone({expression})"

    def iter_lines(self, write: _Write) -> Iterator[str]:
        """Yield assertions on what `write` has changed, the most specific first."""
        if not (owner := self._find_source(write.owner, "\n")):
            return
        expression = owner + write.site.attributes
        value = self._executor.eval_expression(expression)
        key = write.key is not _MISSING and (format_literal(write.key) or self._find_source(write.key, expression))
        if key and isinstance(value, (dict, list, set)):
            if isinstance(value, dict) and write.key in value:
                yield from self._iter_value_lines(f"{expression}[{key}]")
            yield f"self.assert{'In' if write.key in value else 'NotIn'}({key}, {expression})"
        elif write.site.attributes:
            yield from self._iter_value_lines(expression)
        if isinstance(value, (dict, list, set)):
            yield f"self.assertEqual(len({expression}), {len(value)})"


def _list_stable_lines(
    environment: SnippetEnvironment, sites: dict[tuple[str, int], StoreSite], case: CandidateCase
) -> list[str]:
    """Return the assertions on the writes of `sites` that hold after each of two runs of `case` with other seeds."""
    runs: list[list[str]] = [[], []]
    for seed, lines in enumerate(runs):
        with contextlib.suppress(Exception), SnippetExecutor(environment, seed=seed) as executor:
            writes = _record_writes(executor, case.body, sites)
            inspector = _StateInspector(executor, case.body if writes else ())
            for write in writes:
                with contextlib.suppress(Exception):
                    lines += inspector.iter_lines(write)
        if not lines:
            break
    return [line for line in dict.fromkeys(runs[0]) if line in runs[1] and line not in case.body]


def find_method_owner(executor: SnippetExecutor, lines: Sequence[str], filename: str, statement: Any) -> Any:
    """Run `lines`, and return the object whose method the `statement` of the file `filename` calls, or None."""
    site = find_store_site(ast.Expr(statement.value))
    for write in _record_writes(executor, lines, {(filename, statement.lineno): site}) if site else ():
        return eval(f"owner{write.site.attributes}", {"owner": write.owner})
    return None


def add_store_assertions(
    body: ApiBody,
    environment: SnippetEnvironment,
    cases: list[CandidateCase],
    other_cases: Sequence[CandidateCase],
    survivors: frozenset[SourceMutant],
) -> tuple[list[CandidateCase], frozenset[SourceMutant]]:
    """Return `cases` with the assertions on written state that kill major `survivors`, and the remaining survivors.

    One of the last `other_cases` is added if only it kills a survivor with such an assertion.
    """
    mutants = [mutant for mutant in generate_mutants(body) if mutant in survivors and is_major_mutant(body, mutant)]
    sites, names = _find_sites(body, mutants), {(case.name, case.body[:3]) for case in cases}
    others = [
        case
        for case in other_cases
        if case.scenario in ("branch", "method") and (case.name, case.body[:3]) not in names
    ]
    candidates = [case for case in cases if case.scenario not in ("raises", "message", "delegation")]
    candidates = [*candidates, *others[-MAX_OTHER_CASE_COUNT:]] if mutants else []

    def list_lines(case: CandidateCase) -> list[str]:
        """Return the assertions on what `case` writes at `sites`, and then on other state that `mutants` change."""
        exit_when_blocked()
        lines = _list_stable_lines(environment, sites, case) if sites else []
        return list(
            dict.fromkeys([*lines, *list_differing_lines(body, environment, mutants[:MAX_SURVIVOR_COUNT], case)])
        )

    results = map_in_isolation(lambda case: (case, list_lines(case)), candidates, bool, len(candidates))
    extended = {case: replace(case, spare_assertions=tuple(lines)) for case, lines in results if lines}
    if not extended:
        return cases, survivors
    matrix = KillMatrix(body, environment)
    matrix.mutants = mutants
    matrix.add_cases(list(extended.values()))
    selected = matrix.select_cases([extended[case] for case in cases if case in extended], len(extended))
    stronger = {case: new for case, old in extended.items() if (new := selected.get(old, old)).body != case.body}
    stronger = {
        case: replace(new, faults=("noop",), outcome="") if case.faults == ("not_none",) else new
        for case, new in stronger.items()
    }
    remaining = survivors.difference(mutants).union(matrix.list_survivors())
    return [stronger.get(case, case) for case in dict.fromkeys([*cases, *stronger])], remaining
