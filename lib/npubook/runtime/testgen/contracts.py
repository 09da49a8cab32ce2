"""Generates the cases that a kind of API needs even without a Python body: a predicate or a setter, for example."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import enum
import functools
import inspect
import itertools
import re
from collections.abc import Iterator

from .attempts import attempt_call
from .call_spec import ArgumentSpec, CallSpec
from .cases import CandidateCase, build_case, build_error_case, build_exit_case
from .consumers import generate_consumer_cases
from .defining_cases import generate_defining_cases, generate_descriptor_cases
from .executor import SnippetEnvironment, SnippetExecutor, map_in_isolation, run_in_isolation
from .hooks import generate_hook_cases
from .literals import format_literal
from .live_api import LiveApi, get_public_name
from .naming import describe_difference
from .observer import ObservedBehavior
from .purposes import generate_move_cases, generate_profiled_case, generate_traced_case
from .scenarios import ScenarioGenerator
from .variations import iter_near_misses, iter_rescaled_calls, list_literal_modes, repeat_call, vary_default
from .varying_results import generate_varying_result_case

MAX_PREDICATE_CALL_COUNT = 60
_COPY_NAME = re.compile(r"(^|_)(clone|(deep)?copy)(_[a-z]|__$|$)")
_LOOKUP_METHODS = ("index", "pop", "remove", "__getitem__", "__getattr__", "__getattribute__")
_STATE_METHODS = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}
_MODIFICATIONS = ("{}.fill_(0)", "{}.manual_seed(0)", "{}.clear()")
"""Templates of statements that change an object in place."""


def generate_contract_cases(generator: ScenarioGenerator) -> Iterator[CandidateCase]:
    """Yield the cases of each kind to which the API belongs, judging by the basic behavior that `generator` found."""
    behavior, call = generator.basic_behavior, generator.basic_call
    if generator.api.is_abstract:
        yield from _generate_base_method_case(generator)
    if generator.api.is_constructor and getattr(generator.api.callee, "_is_protocol", False):
        yield _build_protocol_case(generator.api)
    elif generator.api.is_constructor and inspect.isabstract(generator.api.callee):
        yield _build_abstract_class_case(generator.api)
    if generator.api.is_constructor and hasattr(generator.api.callee, "__enter__") and "profil" in generator.api.name:
        for valid_call in generator.valid_calls[:1]:
            yield from run_in_isolation(generate_profiled_case, generator, valid_call)
    yield from generate_descriptor_cases(generator)
    if generator.api.is_enum and isinstance(generator.api.raw_object, enum.EnumMeta):
        yield from _generate_enum_cases(generator.api)
    if not generator.valid_calls:
        yield from _generate_removal_case(generator)
    if behavior is None or call is None:
        for valid_call in generator.valid_calls[: generator.api.is_callable]:
            yield from run_in_isolation(generate_varying_result_case, generator.environment, valid_call)
        return
    yield from generate_defining_cases(generator, call, behavior)
    if behavior.call.is_context:
        yield build_exit_case(behavior)
    yield from generate_consumer_cases(generator, behavior)
    if generator.api.is_constructor and hasattr(generator.api.callee, "_fields"):
        yield from _generate_named_tuple_case(generator, call)
    if generator.api.is_constructor and issubclass(generator.api.callee, type):
        yield from _generate_metaclass_case(generator.api, call)
    if generator.api.is_constructor and _STATE_METHODS & vars(generator.api.callee).keys():
        yield from _generate_copy_case(behavior)
    values = [item.expected for item in behavior.result if item.expression == "result"]
    if values in (["True"], ["False"]):
        yield from _generate_predicate_cases(generator, call, values == ["True"])
        if call.arguments == () and not call.receiver and (not call.setup or "mock.patch" in call.source):
            plain_result = (values == ["True"]) != bool(call.setup)  # the setup patches a flag to invert the result
            yield from run_in_isolation(generate_traced_case, generator, call.copy_with(setup=()), plain_result)
    if generator.api.short_name == "to" and call.receiver:
        yield from run_in_isolation(generate_move_cases, generator, call)
    if behavior.effects and not behavior.is_tensor_like and not behavior.call.is_context:
        yield from _generate_reverse_case(generator, call)
    if _COPY_NAME.search(generator.api.short_name) and call.setup_variables:
        yield from run_in_isolation(_generate_independence_case, generator.environment, behavior)
    if generator.api.is_constructor and dataclasses.is_dataclass(generator.api.callee):
        yield from _generate_dataclass_cases(generator, call)
    if generator.api.short_name in _LOOKUP_METHODS and call.arguments:
        missing_call = call.bind_argument(call.argument_names[0], '"missing"')
        yield from _generate_lookup_error_case(generator, missing_call, "rejects_missing_item")
    if generator.api.short_name == "index" and len(call.argument_names) == 1 and "".join(values).isdigit():
        yield _build_index_bounds_case(call, int(values[0]))
    if generator.api.short_name.startswith("pop") and call.arguments == () and call.setup[1:]:
        yield from _generate_lookup_error_case(generator, call.copy_with(setup=call.setup[:1]), "raises_when_empty")
    if behavior.has_handle and call.records_hook_calls and behavior.call.follow_up:
        yield from generate_hook_cases(generator, behavior)
    if not (behavior.is_random or behavior.is_nondeterministic):
        yield from _generate_mode_cases(generator, call)


def generate_stateless_class_case(generator: ScenarioGenerator) -> Iterator[CandidateCase]:
    """Yield a case for the base class and the public constants of a class whose instances show no state."""
    cls = generator.api.callee
    names = list(filter(None, map(get_public_name, cls.__mro__)))[:2]
    constants = {
        name: format_literal(value) for name, value in vars(cls).items() if name[0] != "_" and not callable(value)
    }
    lines = [f"self.assertIsInstance(instance, {name})" for name in names[-1:]]
    lines += [f"self.assertEqual(instance.{name}, {literal})" for name, literal in constants.items() if literal][:6]
    label = f"derives_from_{names[1].rpartition('.')[2]}" if names[1:] else "creates_instance"
    label = "defines_constants" if lines[1:] else label
    for call in generator.valid_calls[: bool(lines)]:
        body = (*call.setup_lines, *[""] * bool(call.setup_lines), f"instance = {call.expression}", "", *lines)
        if dataclasses.is_dataclass(cls) and not dataclasses.fields(cls):
            body, label = (*body, f"self.assertEqual(instance, {call.expression})"), "instances_compare_equal"
            yield from _generate_frozen_case(generator, call)
        yield CandidateCase("basic", body, ("type",), ("noop",), call.origin, label=label)


def _iter_shorter_calls(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CallSpec]:
    """Yield `call` after each removal of a keyword argument with which it remains valid."""
    for argument in [item for item in call.arguments or () if item.by_keyword]:
        shorter = call.copy_with(arguments=tuple(item for item in call.arguments or () if item != argument))
        if attempt_call(generator.api, generator.environment, shorter).error is None:
            call = shorter
            yield call


def _generate_dataclass_cases(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield the cases for the equality and the immutability of a dataclass, and for its defaults if `call` has many."""
    has_many_keywords = sum(item.by_keyword for item in call.arguments or ()) > 2
    if has_many_keywords and (shorter_calls := run_in_isolation(_iter_shorter_calls, generator, call)):
        call = shorter_calls[-1]
        for case, _ in generator.observe_calls("fields", [call]):
            yield dataclasses.replace(case, outcome="has_defaults", label="for_omitted_arguments")
    yield from run_in_isolation(_generate_equality_case, generator, call)
    yield from _generate_frozen_case(generator, call)


def _generate_frozen_case(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case that the instance from `call` rejects an assignment, if its class is a frozen dataclass."""
    cls = generator.api.callee
    if cls.__dataclass_params__.frozen:
        name = next((field.name for field in dataclasses.fields(cls)), "attribute")
        block = ('with self.assertRaisesRegex(AttributeError, "cannot assign"):', f"    instance.{name} = None")
        body = (*call.setup_lines, f"instance = {call.expression}", "", *block)
        yield CandidateCase("raises", body, ("error",), ("noop",), call.origin, "AttributeError", outcome="is_frozen")


def _generate_copy_case(behavior: ObservedBehavior) -> Iterator[CandidateCase]:
    """Yield a case that a copy of the instance from `behavior`, by the pickle protocol, has its state."""
    call, name = behavior.call, behavior.call.result_name
    if not call.follow_up and (case := build_case("protocol", behavior)):
        lines = [line for line in case.body if line in case.assertion_lines]
        statements = (f"original = {call.wrapped_expression}", "", f"{name} = copy.copy(original)", "")
        checks = (f"self.assertIsNot({name}, original)", f"self.assertIs(type({name}), type(original))")
        body = (*call.setup_lines, *statements, *checks, *lines)
        yield CandidateCase("protocol", body, ("value",), ("noop",), call.origin, label="keeps_state_when_copied")


def _generate_metaclass_case(api: LiveApi, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case that `call` creates a class of the metaclass `api`, with the bases and attributes that it passes."""
    if len(call.argument_sources) == 3:
        name, bases, namespace = call.argument_sources
        checks = (
            f"self.assertIs(type(new_class), {api.expression})",
            f"self.assertEqual(new_class.__name__, {name})",
            f"self.assertEqual(new_class.__bases__, {'(object,)' if bases == '()' else bases})",
            f"self.assertEqual({{name: getattr(new_class, name) for name in {namespace}}}, {namespace})",
        )
        body = (*call.setup_lines, "", f"new_class = {call.expression}", "", *checks)
        yield CandidateCase("protocol", body, ("value",), ("noop",), call.origin, label="creates_class")


def _generate_lookup_error_case(generator: ScenarioGenerator, call: CallSpec, outcome: str) -> Iterator[CandidateCase]:
    """Yield a case, named for `outcome`, that `call` raises the usual exception for an absent item, if it does."""
    errors = ["AttributeError"] if "attr" in generator.api.short_name else ["IndexError", "KeyError", "ValueError"]
    run_call = functools.partial(attempt_call, generator.api, generator.environment)
    for attempt in map_in_isolation(run_call, [call], bool, 1):
        if attempt.error in errors:
            yield dataclasses.replace(build_error_case(attempt), outcome=outcome)


def _build_index_bounds_case(call: CallSpec, index: int) -> CandidateCase:
    """Build the case that the method `index`, whose `call` gives `index`, searches only from `start` to `stop`."""
    prefix = call.expression.removesuffix(")")
    lines = [*call.setup_lines, "", f"self.assertEqual({prefix}, {index}, {index + 1}), {index})"]
    for bounds in (f"{index + 1}", f"0, {index}"):
        lines += ["with self.assertRaises(ValueError):", f"    {prefix}, {bounds})"]
    label = "searches_only_from_start_to_stop"
    return CandidateCase("protocol", tuple(lines), ("value", "error"), ("noop",), call.origin, label=label)


def _generate_base_method_case(generator: ScenarioGenerator) -> Iterator[CandidateCase]:
    """Yield a case that the abstract method itself raises `NotImplementedError`, if it does."""
    api = generator.api
    function = f"{api.expression}.fget" if isinstance(api.raw_object, property) else api.expression
    required = [
        item for signature in generator.call_generator.signatures[:1] for item in signature if item.default is None
    ]
    arguments = [ArgumentSpec(item.name, f"mock.sentinel.{item.name}", item.is_keyword_only) for item in required]
    call = CallSpec(function, (ArgumentSpec("instance", f"mock.Mock(spec={api.parent_name})"), *arguments))
    for attempt in map_in_isolation(functools.partial(attempt_call, api, generator.environment), [call], bool, 1):
        if attempt.error == "NotImplementedError":
            yield dataclasses.replace(build_error_case(attempt), outcome="is_not_implemented_in_base_class")


def _generate_removal_case(generator: ScenarioGenerator) -> Iterator[CandidateCase]:
    """Yield a case for the first failure of `generator` that reports the removal of the API, if there is one."""
    matches = (
        (item, re.search(generator.recipes.data["names"]["removed"], item.message)) for item in generator.failures
    )
    for failure, pattern in [(item, match[0]) for item, match in matches if item.error and match][:1]:
        yield dataclasses.replace(build_error_case(failure, pattern), scenario="basic", outcome="reports_its_removal")


def _generate_enum_cases(api: LiveApi) -> Iterator[CandidateCase]:
    """Yield the cases in which the enumeration `api` looks up its members, and rejects another value."""
    name = api.expression
    checks = (f"{name}(member.value)", f"{name}[member.name]", f"{name}(member)")
    body = (f"for member in {name}:", *(f"    self.assertIs({lookup}, member)" for lookup in checks))
    yield CandidateCase("protocol", body, ("identity",), ("noop",), label="looks_up_members_by_value_and_name")
    body = ('with self.assertRaisesRegex(ValueError, "is not a valid"):', f'    {name}("unknown")')
    yield CandidateCase("raises", body, ("error",), ("noop",), subject="ValueError", outcome="rejects_unknown_value")


def _build_abstract_class_case(api: LiveApi) -> CandidateCase:
    """Build the case that the abstract class `api` has no instances, and which methods a subclass must implement."""
    names = format_literal(sorted(api.callee.__abstractmethods__))
    lines = ['with self.assertRaisesRegex(TypeError, "abstract"):', f"    {api.expression}()"]
    lines += [f"self.assertEqual(sorted({api.expression}.__abstractmethods__), {names})"] if names else []
    return CandidateCase("basic", tuple(lines), ("error", "value"), ("noop",), label="requires_abstract_methods")


def _build_protocol_case(api: LiveApi) -> CandidateCase:
    """Build the case that the protocol `api` has no instances, and that `isinstance`, if allowed, is structural."""
    lines = ["with self.assertRaises(TypeError):", f"    {api.expression}()"]
    if getattr(api.callee, "_is_runtime_protocol", False):
        declared = {name for name in (*vars(api.callee), *api.callee.__annotations__) if not name.startswith("_abc")}
        members = sorted(name for name in declared if name == "__call__" or not re.match(r"__|_is_.*protocol", name))
        lines += [
            f'conforming_class = type("Conforming", (), dict.fromkeys({format_literal(members)}, mock.Mock()))',
            f"self.assertIsInstance(conforming_class(), {api.expression})",
            f"self.assertNotIsInstance(object(), {api.expression})",
        ]
    label = "matches_by_structure" if lines[2:] else "cannot_be_instantiated"
    return CandidateCase("protocol", tuple(lines), ("error", "type")[: 1 + bool(lines[2:])], ("noop",), label=label)


def _generate_named_tuple_case(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case for the names and the order of the fields of the named tuple that `call` creates."""
    fields = list(generator.api.callee._fields)
    lines = (
        f"self.assertEqual(list(instance._asdict()), {format_literal(fields)})",
        f'self.assertEqual(instance._replace({fields[0]}="replaced")[0], "replaced")',
        f"self.assertIs(copy.copy(instance)[-1], instance.{fields[-1]})",
        f'self.assertIn("{generator.api.callee.__name__}({fields[0]}=", repr(instance))',
    )
    body = (*call.setup_lines, *[""] * bool(call.setup_lines), f"instance = {call.expression}", "", *lines)
    yield CandidateCase("fields", body, ("value",), ("noop",), call.origin, label="is_tuple_with_named_fields")


def _iter_calls_with_result(environment: SnippetEnvironment, calls: list[CallSpec], value: bool) -> Iterator[CallSpec]:
    """Run `calls`, and yield those that return `value`."""
    for call in calls:
        with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
            executor.run_lines(call.setup_lines)
            if executor.eval_expression(call.expression) is value:
                yield call


def _generate_predicate_cases(generator: ScenarioGenerator, call: CallSpec, result: bool) -> Iterator[CandidateCase]:
    """Yield a case with the opposite of the boolean `result` of `call`, with inputs as similar as possible."""
    candidates = itertools.islice(generator.generate_recipe_calls(), MAX_PREDICATE_CALL_COUNT)
    calls = [other for other in (*iter_near_misses(call), *candidates) if not generator.adds_unusual_tensor(other)]
    calls = run_in_isolation(_iter_calls_with_result, generator.environment, calls, not result)
    calls.sort(key=lambda other: -difflib.SequenceMatcher(None, other.source, call.source).ratio())
    for case, behavior in itertools.islice(generator.observe_calls("near_miss", calls[:3]), 1):
        difference = describe_difference(behavior.call, call)
        omitted = [
            name for name in re.findall(r"\)\.(\w+)\(\)", call.source) if f".{name}()" not in behavior.call.source
        ]
        label = f"without_{omitted[0]}" if omitted else difference.words * difference.is_specific
        yield dataclasses.replace(case, outcome=f"returns_{not result}", label=label)


def _generate_reverse_case(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case that follows `call` by a call with its only argument, a flag, negated, and checks after each."""
    if not (call.arguments and len(call.arguments) == 1 and call.arguments[0].value in ("True", "False")):
        return
    value = str(call.arguments[0].value == "False")
    reverse_call = repeat_call(call).bind_argument(call.arguments[0].name, value)
    for case, behavior in generator.observe_calls("reverse", [reverse_call]):
        expressions = [item.expression for item in behavior.effects if item.line in case.assertion_lines]
        lines = [item.line for item in behavior.inputs if item.expression in expressions]
        index = len(behavior.call.setup_lines)
        yield dataclasses.replace(
            case, body=(*case.body[:index], *lines, *case.body[index:]), outcome="switches", label=f"back_to_{value}"
        )


def _generate_independence_case(environment: SnippetEnvironment, behavior: ObservedBehavior) -> Iterator[CandidateCase]:
    """Yield a case that the result of `behavior` is not its source, and that modifying it keeps the source intact."""
    call = behavior.call
    source = call.receiver or call.setup_variables[-1]
    lines = [*call.setup_lines, "", f"result = {call.expression}"]
    assertions = [item for item in behavior.unchanged if item.kind == "value" and not item.is_private]
    modification, sensitive_lines = [], []
    for template in _MODIFICATIONS:
        with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
            executor.run_lines(lines)
            old_texts = [str(executor.eval_expression(item.expression)) for item in assertions]
            executor.run_lines([template.format(source)])
            pairs = zip(assertions, old_texts)
            sensitive_lines = [
                item.line for item, text in pairs if str(executor.eval_expression(item.expression)) != text
            ]
            if sensitive_lines:
                modification = [template.format("result")]
                break
    identity = (f"self.assertIsInstance(result, type({source}))", f"self.assertIsNot(result, {source})")
    body = (*lines, *modification, "", *identity, *sensitive_lines[:2])
    yield CandidateCase(
        "independent_copy", body, ("identity",), ("noop",), call.origin, label="returns_independent_copy"
    )


def _generate_equality_case(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case for which arguments of the dataclass constructor `call` affect `==`, if equal ones give True."""
    variants = [call]
    for parameter in generator.call_generator.signatures[0]:
        bound_calls = map(functools.partial(call.bind_argument, parameter.name), generator.list_values(parameter))
        variants += [other for other in bound_calls if other != call and other.setup_lines == call.setup_lines][:1]
    lines, assertions = [*call.setup_lines, f"instance = {call.expression}"], []
    with SnippetExecutor(generator.environment) as executor:
        executor.run_lines(lines)
        for comparison in (
            f"instance == {variant.expression}" for variant in variants[: 6 if len(call.expression) < 120 else 2]
        ):
            with contextlib.suppress(Exception):
                assertions.append(f"self.assert{bool(executor.eval_expression(comparison))}({comparison})")
    if assertions[1:] and assertions[0].startswith("self.assertTrue"):
        yield CandidateCase("equality", (*lines, "", *assertions), ("value",), ("wrong_once",), call.origin)


def _generate_mode_cases(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield one case for each omitted parameter of `call` with documented literal values, which passes each of them.

    A parameter `NAME_mode` gets a value for `NAME` too. The inputs are rescaled if more of the results then differ.
    """
    parameters = {parameter.name: parameter for parameter in generator.select_optional_parameters(call)}
    for name, parameter in parameters.items():
        variants = [call.bind_argument(name, mode) for mode in list_literal_modes(generator.api, parameter)]
        if not variants or generator.find_valid_calls([call.bind_argument(name, '"invalid"')], 1):
            continue
        modes = [item.arguments[-1].value for item in generator.find_valid_calls(variants, 5) if item.arguments]
        base_call, amount = call, parameters.get(name.removesuffix("_mode"), parameter)
        for value in vary_default(amount.default)[:1]:
            base_call = call.bind_argument(amount.name, value)
        base_call = [base_call, *run_in_isolation(_iter_discriminating_calls, generator, base_call, name, modes)][-1]
        behaviors = [item for mode in modes for item in generator.observe_behavior(base_call.bind_argument(name, mode))]
        if cases := [case for behavior in behaviors if (case := build_case("modes", behavior, name, brief=True))]:
            shared_count = 0 if any(behavior.effects for behavior in behaviors) else len(base_call.setup_lines)
            lines = [line for case in cases for line in ("", *filter(None, case.body[shared_count:]))]
            body = (*cases[0].body[:shared_count], *lines[not shared_count :])
            yield dataclasses.replace(cases[0], body=body, spare_assertions=(), label=f"with_each_{name}")


def _iter_discriminating_calls(
    generator: ScenarioGenerator, call: CallSpec, name: str, modes: list[str]
) -> Iterator[CallSpec]:
    """Yield `call` and other inputs, each time that more `modes` of the parameter `name` differ than before."""
    best_count = 0
    for base_call in (call, *iter_rescaled_calls(call)):
        with contextlib.suppress(Exception):
            variants = [base_call, *(base_call.bind_argument(name, mode) for mode in modes)]
            count = len(set(map(generator.observer.collect_assertion_lines, variants)))
            if count > best_count:
                best_count = count
                yield base_call
        if best_count > len(modes):
            return
