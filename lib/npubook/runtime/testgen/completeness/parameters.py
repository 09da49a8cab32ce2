"""Adds the cases that pass each optional parameter a value other than its default, and each flag both values."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..call_spec import ArgumentSpec, CallSpec
from ..cases import CandidateCase, build_case, build_weak_case
from ..executor import run_in_isolation
from ..live_api import LiveParameter
from ..naming import PLACEHOLDERS
from ..variations import list_literal_modes
from .selected_cases import CallValidator, SelectedCases

MAX_PARAMETER_COUNT, MAX_VALUE_COUNT, MAX_BASE_COUNT, MAX_TRIAL_CALL_COUNT = 12, 3, 6, 8
MAX_SEPARATE_CASE_COUNT, MAX_ADDED_ASSERTION_COUNT = 3, 2
_PLACEHOLDER = re.compile(rf'"({"|".join(PLACEHOLDERS)})"')
_ORDER_GUARANTEES = ("sorted", "stable")
"""The flags that permit another order of a result, which a device may use even if the CPU does not."""


class _Binding(NamedTuple):
    """An `argument` with which the call `base` is valid, and the assertions that hold only with it."""

    base: CallSpec
    argument: ArgumentSpec
    new_lines: frozenset[str]


def _add_arguments(call: CallSpec, arguments: Sequence[ArgumentSpec]) -> CallSpec:
    """Return `call` with `arguments`, which replace those of the same names."""
    for item in arguments:
        is_new = item.name not in call.argument_names
        extended_call = call.copy_with(arguments=(*(call.arguments or ()), item))
        call = extended_call if is_new else call.bind_argument(item.name, item.value)
    return call


def _default_to_passed_flag(parameter: LiveParameter, arguments: Sequence[ArgumentSpec]) -> LiveParameter:
    """Return `parameter`, if it is required and `arguments` give it one boolean, with that boolean as its default."""
    values = {item.value for item in arguments if item.name == parameter.name}
    is_constant_flag = parameter.default is None and values in ({"True"}, {"False"})
    return replace(parameter, default=values.pop()) if is_constant_flag else parameter


def _list_unpassed_parameters(selected: SelectedCases) -> list[LiveParameter]:
    """Return the public parameters that may vary, and have their default or one boolean in each valid call."""
    valid_cases = [case for case in selected.cases if case.scenario != "raises"]
    arguments = [item for case in valid_cases if case.call for item in case.call.arguments or ()]
    templates = "\n".join(
        line for case in valid_cases for line in case.body if not case.call or case.scenario == "modes"
    )
    template_words = {word for case in valid_cases if not case.call for word in case.label.split("_")}
    has_other_calls = templates or any(case.scenario == "reverse" for case in valid_cases)  # with the other boolean
    parameters = [item if has_other_calls else _default_to_passed_flag(item, arguments) for item in selected.parameters]
    return [
        parameter
        for parameter in parameters
        if parameter.default is not None and not parameter.name.startswith("_")
        if f"{parameter.name}=" not in templates and parameter.name not in template_words
        if not selected.generator.recipes.matches_rule("left_alone", parameter.name)
        if all(item.value.replace('"', "'") == parameter.default for item in arguments if item.name == parameter.name)
    ]


def _iter_arguments(selected: SelectedCases, call: CallSpec, parameter: LiveParameter) -> Iterator[ArgumentSpec]:
    """Yield arguments for `parameter` in `call`, of its annotated or else its documented type.

    A native API gets its next parameter by position.
    """
    generator, count = selected.generator, len(call.argument_names)
    if parameter.name == "out":  # its rule gives an empty tensor, whereas its type would give the first input
        parameter = replace(parameter, annotation="")
    elif parameter.name == "memory_format":  # an operator schema declares it as an integer
        parameter = replace(parameter, annotation=parameter.name)
    elif match := re.search(rf"(?m)^\s*{parameter.name} \(([\w.\[\]]+)[,) ]", str(generator.api.callee.__doc__)):
        parameter = replace(parameter, annotation=parameter.annotation or match[1])
    values = [*list_literal_modes(generator.api, parameter), *generator.list_values(parameter)]
    if (argument_generator := generator.call_generator.argument_generator).is_excluded(parameter):
        values = argument_generator.generate_values(parameter)  # a port or a path gets no derived value
    elif not (values or parameter.annotation):
        values = generator.recipes.data["types"]["Any"][:1]
    is_next = selected.parameters[count : count + 1] == [parameter] and not parameter.is_keyword_only
    by_position = is_next and not (generator.api.code_object or any(item.by_keyword for item in call.arguments or ()))
    return (ArgumentSpec(parameter.name, value, not by_position) for value in values[:MAX_VALUE_COUNT])


def _is_realistic(parameter: LiveParameter, argument: ArgumentSpec) -> bool:
    """Return whether `argument` suits `parameter` even if it has no visible effect: it is no guess or placeholder."""
    is_typed = parameter.annotation or parameter.default != "None" or not argument.value.isdigit()
    is_placeholder = _PLACEHOLDER.match(argument.value.rpartition("\n")[2].lstrip("[({"))
    return bool(is_typed) and not (is_placeholder or parameter.name in _ORDER_GUARANTEES)


class _BindingSearch:
    """Finds valid arguments for the optional parameters of the API of `selected`. Create it in a forked process."""

    def __init__(self, selected: SelectedCases) -> None:
        """Store `selected`, and prepare to run calls in this process."""
        self._selected, self._validator = selected, CallValidator(selected)
        self._collect_lines = functools.cache(selected.generator.observer.collect_assertion_lines)

    def _iter_bindings(self, parameter: LiveParameter, bases: Iterable[CallSpec]) -> Iterator[_Binding]:
        """Yield the valid bindings of `parameter` in `bases` that add assertions or keep all of them."""
        failing_calls = self._selected.list_calls(is_valid=False)
        for base in dict.fromkeys(bases):
            for argument in _iter_arguments(self._selected, base, parameter):
                with contextlib.suppress(Exception):
                    if self._validator.is_valid(call := _add_arguments(base, [argument])):
                        old_lines = frozenset() if base in failing_calls else self._collect_lines(base)
                        if not (lines := self._collect_lines(call)) < old_lines:
                            yield _Binding(base, argument, lines - old_lines)

    def find_binding(self, parameter: LiveParameter) -> _Binding | None:
        """Return a binding of `parameter` that changes the behavior, or else a realistic one, or None.

        It tries the selected calls, for a flag other receivers too, and other valid calls only if none accepts a value.
        """
        selected, trial_calls = self._selected, self._selected.generator.valid_calls
        bases = selected.list_calls()[:MAX_BASE_COUNT]
        if is_flag := parameter.default in ("True", "False"):
            setups = selected.generator.call_generator.receiver_setups[:MAX_TRIAL_CALL_COUNT]
            bases += [bases[0].copy_with(setup=setup) for setup in setups]
        for calls in (
            [*bases, *selected.list_calls(is_valid=False)[:1]],
            trial_calls[: MAX_TRIAL_CALL_COUNT * is_flag],
        ):
            accepted = []
            for binding in self._iter_bindings(parameter, calls):
                if binding.new_lines:
                    return binding
                accepted += [binding] * _is_realistic(parameter, binding.argument)
            if accepted:
                return accepted[0]
        return None


def _find_bindings(selected: SelectedCases, parameters: Sequence[LiveParameter]) -> Iterator[_Binding]:
    """Yield a binding for each of `parameters` that has one. Run it in a forked process."""
    return filter(None, map(_BindingSearch(selected).find_binding, parameters))


def _iter_compatible_bindings(selected: SelectedCases, bindings: Sequence[_Binding]) -> Iterator[_Binding]:
    """Yield each of `bindings` with which their common base call remains valid. Run it in a forked process."""
    validator, call = CallValidator(selected), bindings[0].base
    for binding in bindings:
        if validator.is_valid(extended_call := _add_arguments(call, [binding.argument])):
            call = extended_call
            yield binding


def _list_changed_assertions(case: CandidateCase, binding: _Binding) -> list[str]:
    """Return the public spare assertions of `case` that show the effect of `binding`, unless its own do."""
    lines = [line for line in case.spare_assertions if line in binding.new_lines and "._" not in line]
    stored = [line for line in lines if re.search(rf"\b{binding.argument.name}\b", line)]
    return stored[:1] or ([] if case.assertion_lines & binding.new_lines else lines[:MAX_ADDED_ASSERTION_COUNT])


def _generate_case(selected: SelectedCases, bindings: Sequence[_Binding]) -> Iterator[CandidateCase]:
    """Yield the case that passes the compatible `bindings` of one call, and asserts what each of them changes."""
    generator = selected.generator
    bindings = run_in_isolation(_iter_compatible_bindings, selected, bindings) if bindings[1:] else bindings
    names = [item.argument.name for item in bindings]
    calls = [_add_arguments(item.base, [other.argument for other in bindings]) for item in bindings[:1]]
    is_validator = any(case.faults == ("not_none",) for case in selected.cases)
    for behavior in itertools.chain.from_iterable(map(generator.observe_behavior, calls)):
        case = build_case("parameter", behavior) or (build_weak_case("parameter", behavior) if is_validator else None)
        if case is None:
            return
        is_extensible = not (behavior.call.is_context or behavior.has_handle)
        lines = [line for item in bindings if is_extensible for line in _list_changed_assertions(case, item)]
        case = replace(case, body=(*case.body, *dict.fromkeys(lines)), subject=names[0])
        has_effect = bool(lines) or any(case.assertion_lines & item.new_lines for item in bindings)
        if not has_effect and set(names) <= set(bindings[0].base.argument_names):
            return  # another value of a required flag is no further parameter
        if names[1:] or not has_effect:
            label = f"with_{'_and_'.join(names)}" if len(names) <= 2 else "with_optional_arguments"
            case = replace(case, scenario="parameters", label=label, outcome=case.outcome if has_effect else "accepts")
        yield case


def generate_parameter_cases(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield cases that pass the parameters which `selected` leaves at their defaults.

    The parameters without a visible effect share one case. So do the others if the API stores them or has many.
    """
    generator, parameters = selected.generator, _list_unpassed_parameters(selected)[:MAX_PARAMETER_COUNT]
    bindings = run_in_isolation(_find_bindings, selected, parameters) if parameters and selected.list_calls() else []
    is_shared = generator.api.is_constructor or not selected.body.returns_value
    is_shared = is_shared or sum(bool(item.new_lines) for item in bindings) > MAX_SEPARATE_CASE_COUNT
    groups: dict[tuple[CallSpec, bool, str], list[_Binding]] = {}
    for item in bindings:
        name = item.argument.name if item.new_lines and not is_shared else ""
        groups.setdefault((item.base, bool(item.new_lines), name), []).append(item)
    for group in groups.values():
        yield from _generate_case(selected, group)


def generate_forwarded_keyword_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case that forwards the only item of `args` in `kwargs`, if `selected` always leaves that dict empty."""
    rows = [(call, {item.name: item.value for item in call.arguments or ()}) for call in selected.list_calls()]
    if not rows or any(values.get("kwargs") != "{}" and "kwargs = {}" not in call.setup for call, values in rows):
        return
    base, values = rows[0]
    if match := re.fullmatch(r"((?:.*\n)*)\((.*),\)", values.get("args", "")):
        base = base.bind_argument("args", "()")
        calls = [base.bind_argument("kwargs", f'{match[1]}{{"{name}": {match[2]}}}') for name in ("input", "x")]
        valid_calls = [item.call for item in selected.trace_calls(calls)[:1]]
        for case, _ in selected.generator.observe_calls("parameters", valid_calls, "kwargs"):
            body = (*case.body, *[line for line in case.spare_assertions if ".kwargs" in line][:1])
            if case.checks_variable("torch.tensor(") or any(".kwargs" in line for line in body):
                yield replace(case, body=body, label="with_kwargs")
