"""Generates cases that a constant, identity or truthiness stub of the API fails, if the selected cases do not."""

from __future__ import annotations

import contextlib
import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..api_body import ApiBody
from ..assertions import Assertion, build_leaf_assertions
from ..attempts import attempt_call
from ..call_spec import CallSpec
from ..cases import SCORE_EMPTY, CandidateCase
from ..executor import SnippetExecutor, run_in_isolation
from ..feedback.conditions import NeighbourGenerator
from ..naming import describe_difference
from ..scenarios import ScenarioGenerator

MAX_CANDIDATE_COUNT, MAX_OBSERVED_COUNT, MAX_VALUE_COUNT = 30, 3, 10


def generate_contrast_case(
    generator: ScenarioGenerator, body: ApiBody, cases: Sequence[CandidateCase]
) -> Iterator[CandidateCase]:
    """Yield a case whose result differs from that of the basic call, if all of `cases` expect the same one."""
    call, behavior = generator.basic_call, generator.basic_behavior
    expectations = {case.assertion_lines for case in cases if case.assertion_lines and case.scenario != "method"}
    if not (call and behavior) or len(expectations) != 1 or behavior.is_random or behavior.is_nondeterministic:
        return
    if behavior.has_handle or behavior.call.is_context or behavior.call.state_expressions:
        return
    (basic_lines,) = expectations
    identities = re.findall(r"(?m)^self\.assertIs\(result(?:\[\w+\])*, (\w+)", text := "\n".join(basic_lines))
    stores_arguments = cases[0].outcome in ("stores_arguments", "initializes_state")
    if stores_arguments or "torch.tensor(" in text or set(identities) & set(call.setup_variables):
        return  # no plausible constant equals an argument or a tensor
    neighbours = NeighbourGenerator(generator.call_generator, body).iter_neighbours(call)
    recipe_calls = generator.generate_recipe_calls()[:MAX_CANDIDATE_COUNT]
    calls = [
        *recipe_calls,
        *itertools.islice((item.call for item in neighbours if item.is_plausible), MAX_CANDIDATE_COUNT),
    ]
    calls = [other for other in dict.fromkeys(calls) if other != call and not generator.adds_unusual_tensor(other)]
    calls = [
        other for other in calls if {*other.argument_names[:1]} <= {*(call.argument_names or other.argument_names)}
    ]

    def rank_call(other: CallSpec) -> tuple[bool, bool, float]:
        """Return a key that prefers an omitted argument, then the values of the recipes, then a similar source."""
        similarity = difflib.SequenceMatcher(None, other.source, call.source).quick_ratio()
        return len(other.argument_names) >= len(call.argument_names), other not in recipe_calls, -similarity

    calls.sort(key=rank_call)
    differing = run_in_isolation(
        lambda: itertools.islice(_iter_differing_calls(generator, call, calls), MAX_OBSERVED_COUNT)
    )
    checked = [item for item in behavior.result if item.line in basic_lines]
    checked = checked or [item for item in behavior.effects if item.line in basic_lines]
    for case, other in generator.observe_calls("other_inputs", differing):
        assertions = [item for item in (*other.result, *other.effects) if item.line not in basic_lines]
        lines = [item.line for item in assertions if any(_is_comparable(item, old) for old in checked)]
        if case.assertion_lines.intersection(lines) and (case.score > SCORE_EMPTY or not behavior.effects):
            extra_lines = [line for line in lines if line in case.spare_assertions]
            yield replace(case, body=(*case.body, *extra_lines), label=describe_difference(other.call, call).words)
            return


def _is_comparable(assertion: Assertion, other: Assertion) -> bool:
    """Return whether both assertions check one expression, and expect a container in both cases or in neither."""
    is_container = {item.expected.startswith(("[", "(", "{", "set(")) for item in (assertion, other) if item.expected}
    return assertion.expression == other.expression and len(is_container) < 2


def _is_relation(cls: type) -> bool:
    """Return whether `cls` is the class of a sympy comparison, which cannot stand in for a numeric expression."""
    return bool(getattr(cls, "is_Relational", False))


def _iter_differing_calls(generator: ScenarioGenerator, call: CallSpec, calls: list[CallSpec]) -> Iterator[CallSpec]:
    """Yield the valid ones of `calls` that have the argument types of `call`, or None, and contradict its behavior."""

    def get_argument_types(other: CallSpec) -> dict[str, type]:
        """Run the setup of `other`, and return the class of each argument that is not None, by name."""
        with SnippetExecutor(generator.environment) as executor:
            executor.run_lines(other.setup_lines)
            values = zip(other.argument_names, map(executor.eval_expression, other.argument_sources))
            return {name: type(value) for name, value in values if value is not None}

    types, lines = get_argument_types(call), generator.observer.collect_assertion_lines(call)
    for other in calls:
        with contextlib.suppress(Exception):
            pairs = [(cls, types[name]) for name, cls in get_argument_types(other).items() if name in types]
            is_similar = all(new is old or "builtins" not in (new.__module__, old.__module__) for new, old in pairs)
            is_similar &= all(_is_relation(new) == _is_relation(old) for new, old in pairs)
            is_similar = is_similar and attempt_call(generator.api, generator.environment, other).error is None
            if is_similar and not lines <= generator.observer.collect_assertion_lines(other):
                yield other


def generate_union_case(generator: ScenarioGenerator, cases: Sequence[CandidateCase]) -> Iterator[CandidateCase]:
    """Yield a case that passes a predicate a value of each type of its annotation, if `cases` lack several of them."""
    call, call_generator = generator.basic_call, generator.call_generator
    if not (call and len(call.argument_names) == 1) or call.setup:
        return
    name, source = call.argument_names[0], "\n".join(line for case in cases for line in case.body)
    annotations = [item.annotation for item in call_generator.signatures[0] if item.name == name]
    values = [
        value for text in annotations for value in call_generator.argument_generator.generate_for_annotation(text)
    ]
    values = [value for value in dict.fromkeys(values) if "\n" not in value and "device_type" not in value]

    def iter_assertion_lines() -> Iterator[str]:
        """Yield an assertion for one value of each pair of a type and a boolean result."""
        seen = set()
        for value in values:
            with contextlib.suppress(Exception), SnippetExecutor(generator.environment) as executor:
                expression = f"{call.function}({value})"
                key = type(executor.eval_expression(value)), executor.eval_expression(expression)
                if isinstance(key[1], bool) and key not in seen:
                    seen.add(key)
                    yield from (item.line for item in build_leaf_assertions(expression, key[1], "cpu") or ())

    if "assertIs(result, " in source and len(values) > 4 and len(lines := run_in_isolation(iter_assertion_lines)) > 3:
        body = tuple(lines[:MAX_VALUE_COUNT])
        yield CandidateCase("other_inputs", body, ("value",), ("noop", "wrong"), label=f"classifies_each_{name}_type")
