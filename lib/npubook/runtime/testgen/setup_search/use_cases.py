"""Selects, among the recipes' use cases of a package, the few that make torch run most of an API's lines."""

from __future__ import annotations

import contextlib
import dis
import re
import sys
from typing import Any, NamedTuple

from ..call_spec import Setup
from ..executor import SnippetExecutor, map_in_isolation
from ..inputs.candidates import CallGenerator
from .workloads import get_module_name

MAX_USE_CASE_COUNT, MAX_DELEGATING_LINE_COUNT = 4, 4


class _Coverage(NamedTuple):
    """The names of the functions that `workload` calls, and the `lines` of the API that it runs."""

    workload: Setup
    function_names: frozenset[str]
    lines: frozenset[tuple[str, int]]


def list_use_cases(generator: CallGenerator) -> list[Setup]:
    """Return a workload for each use case of the recipes whose pattern matches the module of the API of `generator`."""
    module_name = get_module_name(generator.api)
    entries = [entry for entry in generator.recipes.data["use_cases"] if re.search(entry["in"], module_name)]
    return [tuple(f"{entry['setup']}\n{run}".split("\n")) for entry in entries for run in entry["run"]]


def _measure_coverage(generator: CallGenerator, workload: Setup) -> _Coverage:
    """Run `workload` in this process. The lines of an abstract API are those of the functions that have its name.

    For a short API, which only delegates, they include the lines of the functions that it calls or enters.
    """
    api, function_names, lines = generator.api, set(), set()
    abstract_name = api.short_name if api.is_abstract else None
    is_short = len({line for _, line in dis.findlinestarts(api.code_object)}) <= MAX_DELEGATING_LINE_COUNT

    def record_line(frame: Any, *_: Any) -> Any:
        """Add the current line of `frame` to `lines`."""
        lines.add((frame.f_code.co_name, frame.f_lineno))
        return record_line

    def record_call(frame: Any, *_: Any) -> Any:
        """Add the name of the function of `frame`, and trace its lines if they count."""
        code, caller = frame.f_code, frame.f_back
        function_names.add(code.co_name)
        if is_short and caller.f_code.co_name == "__enter__":
            caller = caller.f_back
        is_callee = is_short and caller.f_code is api.code_object
        return record_line if code is api.code_object or code.co_name == abstract_name or is_callee else None

    with contextlib.suppress(BaseException), SnippetExecutor(generator.environment) as executor:
        sys.settrace(record_call)
        try:
            executor.run_lines(workload)
        finally:
            sys.settrace(None)
    return _Coverage(workload, frozenset(function_names), frozenset(lines))


def select_use_cases(generator: CallGenerator) -> list[Setup]:
    """Return up to `MAX_USE_CASE_COUNT` use cases, each of which runs the most lines of the API that no earlier does.

    All are run in one forked process, except those that an earlier API of the job showed not to call this one.
    """
    code, known_names = generator.api.code_object, generator.recipes.called_names
    workloads = list_use_cases(generator) if code else []
    workloads = [item for item in workloads if item not in known_names or code.co_name in known_names[item]]
    generator.environment.load_globals("\n".join(line for workload in workloads for line in workload))
    coverages = map_in_isolation(lambda item: _measure_coverage(generator, item), workloads, bool, len(workloads))
    known_names.update({item.workload: item.function_names for item in coverages})
    selected: list[Setup] = []
    covered_lines: set[tuple[str, int]] = set()
    while coverages and len(selected) < MAX_USE_CASE_COUNT:
        best = max(coverages, key=lambda item: len(item.lines - covered_lines))
        if best.lines <= covered_lines:
            break
        selected.append(best.workload)
        covered_lines |= best.lines
    return selected
