"""Adds the cases for kinds of input that the API distinguishes: containers, several items, and members of an enum."""

from __future__ import annotations

import ast
import contextlib
import enum
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..assertions import Assertion, build_leaf_assertions
from ..call_spec import CallSpec, combine_values
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor, exit_when_blocked, run_in_isolation
from ..feedback.values import join_single_items
from ..literals import TO_DEVICE, format_literal
from ..live_api import LiveParameter
from .device_tensors import FIRST_TENSOR, SECOND_TENSOR, is_generic
from .selected_cases import CallValidator, SelectedCases

MAX_KIND_CASE_COUNT, MAX_VALUE_COUNT, MAX_MEMBER_COUNT, MAX_MEMBERS_PER_RESULT = 3, 6, 40, 3
_CONTAINER_TEMPLATES = {
    "dict": '{{"input": {}, "label": {}}}',
    "list": "[{}, {}]",
    "tuple": "({}, {})",
    "named_tuple": 'sample_class = collections.namedtuple("Sample", ["input", "label"])\nsample_class({}, {})',
}
"""For each kind of container, the template of one with a tensor and an integer."""
_CLOSURE_ARGUMENTS = ("2", "(1, 3)", "[4, 5, 6]", '{"size": 3}')


def _list_tested_names(selected: SelectedCases) -> list[str]:
    """Return the source of each value whose class the API's own functions test with `isinstance`."""
    nodes = (node for function in selected.body.functions[: selected.body.own_count] for node in function.nodes)
    calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance")
    return [ast.unparse(call.args[0]) for call in calls]


def _iter_container_values(name: str, tests_items: bool) -> Iterator[tuple[str, str]]:
    """Yield the source and a label of each kind of container for the input `name`, or with `tests_items` in a list."""
    for kind, template in _CONTAINER_TEMPLATES.items():
        first, second = template.format(FIRST_TENSOR, 1), template.format(SECOND_TENSOR, 0)
        batch = combine_values("[{}, {}]", [first, second])
        yield (batch, f"with_{kind}s_in_{name}") if tests_items else (first, f"with_{kind}_{name}")


def generate_container_cases(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case for each kind of container with which a generic parameter takes a branch that `selected` misses."""
    tested_names, labels = _list_tested_names(selected), {}
    for parameter in filter(is_generic, selected.parameters if tested_names else ()):
        tests_items = parameter.name not in tested_names and "sequence" in selected.collect_traits(parameter.name)
        for value, label in _iter_container_values(parameter.name, tests_items):
            labels.update({call.bind_argument(parameter.name, value): label for call in selected.list_calls()[:1]})
    if not labels:
        return
    known_branches = set().union(*(item.branches for item in selected.traced_calls))
    case_count = 0
    for item in selected.trace_calls(labels):
        if item.branches - known_branches and case_count < MAX_KIND_CASE_COUNT:
            for case, _ in selected.generator.observe_calls("special_values", [item.call]):
                known_branches, case_count = known_branches | item.branches, case_count + 1
                yield replace(case, label=labels[item.call])


def _has_only_single_items(selected: SelectedCases, parameter: LiveParameter) -> bool:
    """Return whether `selected` passes `parameter` a container that the API reads, but never one of several items."""
    traits = selected.collect_traits(parameter.name)
    is_passed_through = any(re.search(rf", {parameter.name}\)$", line) for line in selected.cases[0].assertion_lines)
    return bool(traits & {"sequence", "mapping"}) and "several" not in traits and not is_passed_through


def _list_longer_containers(values: Sequence[str]) -> list[str]:
    """Return those of the sources `values` that may have several items, after a list that joins their single items."""
    return [value for value in (*join_single_items(values), *values[:MAX_VALUE_COUNT]) if "," in value]


def generate_several_items_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case with several items in a container, if `selected` passes at most one and they change the outcome."""
    generator, known_lines = selected.generator, {case.assertion_lines for case in selected.cases}
    names = {
        call.bind_argument(parameter.name, value): parameter.name
        for parameter in selected.parameters
        if _has_only_single_items(selected, parameter) and not generator.api.is_constructor
        for call in [call for call in selected.list_calls() if parameter.name in call.argument_names][:1]
        for value in _list_longer_containers(generator.list_values(parameter))
    }
    calls = [item.call for item in selected.trace_calls(names) if "several" in item.traits[names[item.call]]]
    for call in calls[:2]:
        for case, _ in generator.observe_calls("special_values", [call]):
            if case.assertion_lines not in known_lines:
                yield replace(case, label=f"with_several_items_in_{names[call]}")
                return


def _iter_transforming_calls(selected: SelectedCases, calls: Sequence[CallSpec]) -> Iterator[CallSpec]:
    """Yield the valid ones of `calls` that return no existing object. Run it in a forked process."""
    for call in filter(CallValidator(selected).is_valid, calls):
        with contextlib.suppress(Exception):
            lines = selected.generator.observer.collect_assertion_lines(call)
            yield from [call] * (not any(re.match(r"self\.assertIs(None)?\(result[,)]", line) for line in lines))


def generate_transformation_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case whose result is a new object, if each call of `selected` returns one of its inputs as it is.

    It has a float16 receiver, or another value for one argument.
    """
    generator = selected.generator
    outcomes = [case.outcome for case in selected.cases if case.call and case.scenario != "raises"]
    returns = [node.value for node in selected.body.iter_nodes(ast.Return)]
    is_trivial = len(returns) == 1 and isinstance(returns[0], ast.Name)
    if is_trivial or not all(re.match("returns_(self|same_)", outcome) for outcome in outcomes):
        return
    for base in selected.list_calls()[: bool(outcomes)]:
        setup = (line.replace(TO_DEVICE, ".to(device_type, torch.float16)") for line in base.setup)
        half_call = base.copy_with(setup=tuple(line for line in setup if line != base.expression))
        calls = [half_call] * (not base.arguments) + [
            base.bind_argument(parameter.name, value)
            for parameter in selected.parameters
            if parameter.name in base.argument_names
            for value in generator.list_values(parameter)[:MAX_KIND_CASE_COUNT]
        ]
        calls = run_in_isolation(_iter_transforming_calls, selected, calls[:MAX_VALUE_COUNT])[:1]
        yield from (case for case, _ in generator.observe_calls("other_inputs", calls))


def _iter_literal_assertions(
    environment: SnippetEnvironment, setup: Sequence[str], expressions: Sequence[str]
) -> Iterator[Assertion]:
    """Yield an assertion on each of `expressions` that has a literal value after `setup`. Run it in a fork."""
    exit_when_blocked()
    with SnippetExecutor(environment) as executor:
        executor.run_lines(setup)
        for expression in expressions:
            with contextlib.suppress(Exception):
                if format_literal(value := executor.eval_expression(expression)):
                    yield from (build_leaf_assertions(expression, value, "cpu") or [])[:1]


def _build_table_case(setup: Sequence[str], lines: Sequence[str], label: str) -> CandidateCase:
    """Build the case, named `label`, that runs `lines` after `setup`."""
    body = (*setup, *[""] * bool(setup), *lines)
    return CandidateCase("special_values", body, ("value",), ("noop",), label=label)


def generate_closure_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case that passes a returned function a scalar and containers, if it tests the class of its argument."""
    closures = [node for node in selected.body.iter_nodes(ast.FunctionDef) if len(node.args.args) == 1]
    closures = [node for node in closures if all(node is not item.nodes[0] for item in selected.body.functions)]
    if not any(f"isinstance({node.args.args[0].arg}," in ast.unparse(node) for node in closures):
        return
    for call in [case.call for case in selected.cases if case.call and case.call.follow_up_uses_result][:1]:
        setup = (*call.setup_lines, f"function = {call.expression}")
        expressions = [f"function({value})" for value in _CLOSURE_ARGUMENTS]
        if assertions := run_in_isolation(_iter_literal_assertions, selected.generator.environment, setup, expressions):
            lines = [item.line for item in assertions[:3]]
            yield _build_table_case(setup, lines, "returns_function_for_scalars_and_containers")


def _iter_enum_inputs(environment: SnippetEnvironment, call: CallSpec) -> Iterator[tuple[CallSpec, list[str]]]:
    """Yield `call` with the variable `member` for an input that is a member of an enum, and source for all members."""
    with SnippetExecutor(environment) as executor:
        executor.run_lines(call.setup_lines)
        if call.receiver and len(call.setup_lines) == 1:
            inputs = {
                call.copy_with(setup=(), function=call.function.replace(call.receiver, "member", 1)): call.receiver
            }
        else:
            sources = zip(call.argument_names, call.argument_sources) if not call.receiver else ()
            inputs = {call.bind_argument(name, "member"): source for name, source in sources}
        for template, source in inputs.items():
            if isinstance(value := executor.eval_expression(source), enum.Enum):
                yield template, list(filter(None, map(format_literal, type(value))))[:MAX_MEMBER_COUNT]


def generate_enum_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case with each result that the members of an enum give, if `selected` has fewer distinct results."""
    environment = selected.generator.environment
    calls = [call for call in selected.list_calls()[:1] if re.search(r"(?m)\.[A-Z]\w+\.\w+($|[,)])", call.source)]
    for template, members in run_in_isolation(_iter_enum_inputs, environment, calls[0])[:1] if calls else ():
        expressions = {f"(lambda member: {template.expression})({member})": member for member in members}
        members_by_line: dict[str, list[str]] = {}
        for item in run_in_isolation(_iter_literal_assertions, environment, template.setup_lines, list(expressions)):
            line = item.line.replace(item.expression, template.expression)
            members_by_line.setdefault(line, []).append(expressions[item.expression])
        if len(members_by_line) > len({case.assertion_lines for case in selected.cases if case.assertion_lines}):
            lines: list[str] = []
            for line, (first, *others) in list(members_by_line.items())[:MAX_VALUE_COUNT]:
                values = ", ".join([first, *others][:MAX_MEMBERS_PER_RESULT])
                lines += (f"for member in ({values}):", f"    {line}") if others else (f"member = {first}", line)
            yield _build_table_case(template.setup_lines, lines, "distinguishes_enum_members")
