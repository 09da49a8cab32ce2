"""Which of the scenarios that community tests miss are covered by the tests of a script."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from npubook.model.coverage import CoverageScenario
from npubook.model.names import ApiName
from npubook.model.operator_table import OperatorTable
from npubook.model.plan import GeneratedScript
from npubook.model.record import Record
from npubook.model.source import SourceAnalysis
from npubook.report.cited_tests import list_relevant_scenarios
from npubook.report.descriptions.cases import list_positional_names
from npubook.report.descriptions.operator_cases import get_current_table
from npubook.report.descriptions.statements import parse_test_methods
from npubook.util.python_ast import FunctionNode, get_last_name, parse_module

_FEATURES_BY_SCENARIO = {
    "empty_tensor": ("empty", ""),
    "empty_storage": ("empty", ""),
    "empty": ("empty", ""),
    "storage_slice": ("view", ""),
    "integers": ("dtype", "integer"),
    "gradient": ("dtype", "floating"),
}
Feature = tuple[str, str]
"""The `kind` and `subject` of a `CoverageScenario`."""


class GapReport(NamedTuple):
    """The specific scenarios that no community test exercises."""

    closed: list[CoverageScenario]
    """Those that a test of the script is known to cover."""
    remaining: list[CoverageScenario]
    """Those that no test of the script covers. A scenario for which neither is known is in no field."""


def partition_gaps(record: Record, script: GeneratedScript) -> GapReport:
    """Split the missing scenarios of `record` by whether `script` covers them."""
    is_untested = record.search is not None and record.search.coverage == "none"
    specific = (scenario for scenario in list_relevant_scenarios(record) if scenario.kind != "result")
    gaps = [scenario for scenario in specific if scenario.state == "missing" or is_untested]
    if not (source := record.source):
        return GapReport([], gaps)
    api_name = ApiName(record.api).called_name
    features = set(_iter_features(script, api_name, source))
    score = script.body_score if not script.generated_for else None
    if score and 0 < score.branch_count == score.covered_branch_count:
        features.update((gap.kind, gap.subject) for gap in gaps if gap.kind == "branch")
    closed = [gap for gap in gaps if (gap.kind, gap.subject) in features]
    return GapReport(closed, [gap for gap in gaps if gap not in closed and _is_absent(gap, script, api_name, source)])


def _is_absent(gap: CoverageScenario, script: GeneratedScript, api_name: str, source: SourceAnalysis) -> bool:
    """Return whether no code of `script` can cover `gap`: it expects no such error, or never passes the parameter."""
    if gap.kind in ("error", "raises"):
        return not (re.search("(?i)raises|except", script.code) and gap.subject in script.code)
    if gap.kind != "parameter" or source.overloads or not parse_test_methods(script.code):
        return False
    calls = [node for node in ast.walk(parse_module(script.code)) if _is_api_call(node, api_name)]
    has_unpacking = any(
        ast.unparse(argument).startswith("*") for call in calls for argument in (*call.args, *call.keywords)
    )
    is_passed = any(gap.subject in _list_passed_parameters(call, source) for call in calls)
    return bool(calls) and not (has_unpacking or is_passed)


def _is_api_call(node: ast.AST, api_name: str) -> TypeGuard[ast.Call]:
    """Return whether `node` calls a function or class named `api_name`."""
    return isinstance(node, ast.Call) and not isinstance(node.func, ast.Call) and get_last_name(node.func) == api_name


def _iter_features(script: GeneratedScript, api_name: str, source: SourceAnalysis) -> Iterator[Feature]:
    """Yield the scenarios that the cases of `script` cover. A case that is in doubt covers none."""
    tests = parse_test_methods(script.code)
    if table := get_current_table(script):
        yield from _iter_table_features(table, {case.scenario for case in script.cases if case.origin == "operator"})
    for case in (case for case in script.cases if case.name in tests and case.name not in script.doubts):
        if case.scenario in _FEATURES_BY_SCENARIO and case.origin != "operator":
            yield _FEATURES_BY_SCENARIO[case.scenario]
        if case.scenario == "parameters" and "_accepts_" in case.name:  # it shows no effect of its parameters
            continue
        for statement in tests[case.name].list_statements():
            yield from _iter_statement_features(statement, api_name, source, tests[case.name].helpers)


def _iter_table_features(table: OperatorTable, scenarios: set[str]) -> Iterator[Feature]:
    """Yield the scenarios that the cases of `table` cover, given the `scenarios` of the tests that run them."""
    for case in table.cases:
        if case.error and "raises" in scenarios:
            yield from (("error", ""), ("raises", case.error))
        elif not case.error and "matches_cpu" in scenarios:
            yield from (("parameter", name) for name in (*case.shapes, *case.options))
            yield from (("dtype", "floating") for dtype in case.dtypes if "float" in dtype)
            yield from (("dtype", "integer") for dtype in case.dtypes if "int" in dtype)
            if case.input_class == "empty":
                yield "empty", ""


def _iter_statement_features(
    node: ast.AST, api_name: str, source: SourceAnalysis, helpers: dict[str, FunctionNode]
) -> Iterator[Feature]:
    """Yield the exceptions that `node` expects of the API, and the parameters that it passes in other calls."""
    if isinstance(node, ast.With) and (errors := _list_expected_errors(node)):
        is_injected = any(isinstance(child, ast.Raise) for child in ast.walk(node))
        if not is_injected and any(get_last_name(child) == api_name for child in ast.walk(node)):
            yield "error", ""
            yield from (("raises", error) for error in errors)
        return
    if _is_api_call(node, api_name):
        yield from (("parameter", name) for name in _list_passed_parameters(node, source))
    children = [helpers[node.id]] if isinstance(node, ast.Name) and node.id in helpers else ast.iter_child_nodes(node)
    for child in children:
        remaining_helpers = {name: helper for name, helper in helpers.items() if helper is not child}
        yield from _iter_statement_features(child, api_name, source, remaining_helpers)


def _list_expected_errors(statement: ast.With) -> list[str]:
    """Return the name of the exception class of each `assertRaises` or `assertRaisesRegex` in `statement`."""
    calls = (item.context_expr for item in statement.items if isinstance(item.context_expr, ast.Call))
    return [get_last_name(call.args[0]) for call in calls if "assertRaises" in get_last_name(call) and call.args]


def _list_passed_parameters(call: ast.Call, source: SourceAnalysis) -> list[str]:
    """Return the parameters that `call` passes by keyword and, if the API has a single signature, by position."""
    names = [keyword.arg for keyword in call.keywords if keyword.arg]
    has_unpacking = any(isinstance(argument, ast.Starred) for argument in call.args)
    return names if has_unpacking else names + list_positional_names(source)[: len(call.args)]
