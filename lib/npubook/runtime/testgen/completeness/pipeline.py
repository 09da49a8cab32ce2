"""Applies each check of completeness to the selected cases."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from ..api_body import ApiBody
from ..cases import CandidateCase
from ..naming import name_case
from ..numeric import relax_convolution_tolerance
from ..scenarios import ScenarioGenerator
from .device_tensors import generate_device_case, generate_metaclass_case, generate_tensor_lookup_case
from .errors import generate_documented_error_cases, generate_native_error_cases, generate_rejected_receiver_case
from .input_kinds import (
    generate_closure_case,
    generate_container_cases,
    generate_enum_case,
    generate_several_items_case,
    generate_transformation_case,
)
from .interfaces import generate_implementation_cases
from .module_runs import add_module_run
from .parameters import generate_forwarded_keyword_case, generate_parameter_cases
from .result_assertions import add_device_assertions, call_getters
from .selected_cases import SelectedCases

_CASE_GENERATORS = (
    generate_metaclass_case,
    generate_implementation_cases,
    generate_device_case,
    generate_tensor_lookup_case,
    generate_container_cases,
    generate_several_items_case,
    generate_closure_case,
    generate_enum_case,
    generate_transformation_case,
    generate_parameter_cases,
    generate_forwarded_keyword_case,
    generate_documented_error_cases,
    generate_native_error_cases,
    generate_rejected_receiver_case,
)


def _prepare_cases(generator: ScenarioGenerator, cases: Iterable[CandidateCase]) -> Iterator[CandidateCase]:
    """Yield `cases` with names and tolerances, except those that expect elements of a nondeterministic result."""
    basic = generator.basic_behavior
    is_nondeterministic = basic and basic.is_nondeterministic and basic.is_tensor_like
    for case in map(relax_convolution_tolerance, cases):
        if not (is_nondeterministic and case.checks_variable("torch.tensor(")):
            yield case if case.name else name_case(generator.api.short_name, case)


def complete_cases(
    generator: ScenarioGenerator,
    body: ApiBody,
    cases: Sequence[CandidateCase],
    select_valid: Callable[[list[CandidateCase]], list[CandidateCase]],
) -> list[CandidateCase]:
    """Return `cases` with those for the parameters, inputs and errors that they omit, even if these kill no mutant.

    `select_valid` returns those of its named cases that pass mutation testing.
    """
    selected = SelectedCases(generator, body, [call_getters(generator.environment, case) for case in cases])
    for generate_cases in _CASE_GENERATORS if generator.api.is_callable else ():
        if additions := list(_prepare_cases(generator, generate_cases(selected))):
            selected = SelectedCases(generator, body, [*selected.cases, *select_valid(additions)])
    return add_module_run(SelectedCases(generator, body, add_device_assertions(selected)))
