"""Generates the cases for a defining behavior that neither the basic call nor a source mutant leads to."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace

from .api_body import ApiBody
from .call_spec import CallSpec
from .cases import INJECTED_MESSAGE, CandidateCase
from .executor import SnippetExecutor, run_in_isolation
from .inputs.definitions import list_subclasses
from .literals import TO_DEVICE, format_literal
from .live_api import LiveApi
from .observer import ObservedBehavior
from .scenarios import ScenarioGenerator
from .setup_search.hidden_effects import generate_log_case
from .setup_search.instances import InstanceSearch
from .variations import build_failing_call, list_registry_keys, substitute_source, vary_last_symbolic_size

MAX_VARIANT_COUNT = 4
DEFINING_HELPERS = {"raise_error": f'def raise_error(*args):\n    raise ValueError("{INJECTED_MESSAGE}")'}
_TENSOR = rf"torch\.tensor\(\[[^()]*\]\){re.escape(TO_DEVICE)}"
_TENSOR_LIST_EDITS = {
    "tensors_of_different_ranks": (rf"\[({_TENSOR}), ", r"[\1.unsqueeze(1), "),
    "empty_tensor": (rf"\[({_TENSOR}), ", rf"[\1, torch.empty(0){TO_DEVICE}, "),
    "float16_tensors": (re.escape(TO_DEVICE), ".to(device_type, torch.float16)"),
}
"""For a label, the pattern and the replacement that give a list of tensors that property."""


def _generate_failing_function_case(call: CallSpec) -> Iterator[CandidateCase]:
    """Yield the case that the wrapper from `call` propagates an exception of the function that it wraps."""
    if failing_call := build_failing_call(call):
        statements = (*failing_call.setup_lines, f"{call.result_name} = {failing_call.expression}")
        body, outcome = (*statements, "", *failing_call.follow_up), "propagates_exception_of_wrapped_function"
        yield CandidateCase("raises", body, ("error",), ("noop",), call.origin, "ValueError", outcome=outcome)


def _generate_text_flag_cases(
    generator: ScenarioGenerator, call: CallSpec, names: list[str]
) -> Iterator[CandidateCase]:
    """Yield a case for each flag of `names` that extends the text from `call` by something without a literal."""
    checks = ("self.assertIn(default_text, result)", "self.assertGreater(len(result), len(default_text))")
    for name in names:
        flagged_call = call.bind_argument(name, "True")
        lines = (*call.setup_lines, f"default_text = {call.expression}", "", f"result = {flagged_call.expression}")
        with contextlib.suppress(Exception), SnippetExecutor(generator.environment) as executor:
            executor.run_lines(lines)
            text, default_text = executor.namespace["result"], executor.namespace["default_text"]
            if text != default_text and default_text in text and not format_literal(text):
                case = CandidateCase("parameter", (*lines, "", *checks), ("text",), ("noop",), call.origin, name)
                yield replace(case, outcome="extends_text", label=f"with_{name}_True")


def _generate_descriptor_case(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case that reads a function through the descriptor into which `call` turns it, if it does."""
    decorator = call.bind_argument(call.argument_names[0], "lambda owner: (owner, 3)").expression
    lines = ("class Owner:", f"    value = {decorator}", "", "instance = Owner()", "")
    with SnippetExecutor(generator.environment) as executor:
        executor.run_lines(lines)
        checks = [
            f"self.assertEqual({reader}.value, ({owner}, 3))"
            for reader in ("Owner", "instance")
            for owner in ("Owner", "instance")
            if executor.eval_expression(f"{reader}.value == ({owner}, 3)")
        ]
    if checks:
        label = "calls_function_on_attribute_access"
        yield CandidateCase("protocol", (*lines, *checks), ("value",), ("noop",), call.origin, label=label)


def _generate_log_cases(generator: ScenarioGenerator, body: ApiBody, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield the case for what `call` logs, and one for each parameter that selects the logger from a registry."""
    yield from run_in_isolation(generate_log_case, body, generator.environment, [call])
    for parameter in generator.select_optional_parameters(call):
        calls = [call.bind_argument(parameter.name, key) for key in list_registry_keys(generator.api, parameter)]
        for case in run_in_isolation(generate_log_case, body, generator.environment, calls) if calls else ():
            yield replace(case, label=f"with_{parameter.name}")


def _generate_tensor_list_cases(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield the cases in which the list of tensors that `call` passes has other ranks, an empty item or float16."""
    for label, (pattern, replacement) in _TENSOR_LIST_EDITS.items():
        variant = substitute_source(call, pattern, replacement)
        for case, _ in generator.observe_calls("special_values", [variant] * (variant != call)):
            if not re.search(r"\.\d{3}", "".join(case.assertion_lines)):  # rounded values may differ on a device
                yield replace(case, label=f"with_{label}")


def _generate_matching_state_case(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case in which `call` changes its receiver once an argument is a string that the setup has stored."""
    stored = [text for text in re.findall(r'"\w+"', "".join(call.setup)) if text not in call.argument_sources]
    names = [item.name for item in call.arguments or () if item.value.startswith('"')]
    variants = [call.bind_argument(name, text) for name in names[1:] for text in stored]
    for case, behavior in generator.observe_calls("special_values", variants[:MAX_VARIANT_COUNT]):
        if any(item.line in case.assertion_lines for item in behavior.effects):
            yield replace(case, label="when_argument_matches_stored_value")
            return


def _generate_symbolic_size_cases(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield cases with equal and with unequal symbolic sizes, other than `call`, if the API accepts several."""
    calls = [call] if vary_last_symbolic_size(call) else []
    if not calls and "SymInt" in getattr(generator.api.code_object, "co_names", ()):
        symbolic_call = substitute_source(call, r"^(\d+|True|False)$", "symbolic_int(4)")
        calls = generator.find_valid_calls([symbolic_call], 1) if vary_last_symbolic_size(symbolic_call) else []
    for equal_call in calls:
        variants = {"with_equal_sizes": equal_call, "with_unequal_sizes": vary_last_symbolic_size(equal_call)}
        for label, variant in variants.items():
            for case, _ in generator.observe_calls("special_values", [variant] if variant and variant != call else []):
                yield replace(case, label=label)


def uses_overriding_subclass(api: LiveApi, call: CallSpec) -> bool:
    """Return whether the receiver of `call` is of a subclass that overrides a class attribute that `api` reads."""
    if not (call.receiver and api.code_object) or api.is_abstract:
        return False
    defaults = {name: value for cls in reversed(api.owner_class.__mro__) for name, value in vars(cls).items()}
    names = {
        name
        for name in defaults.keys() & api.code_object.co_names
        if isinstance(defaults[name], property) or not hasattr(defaults[name], "__get__")
    }
    class_names = re.findall(rf"(?m)^{call.receiver} = [\w.]*?(\w+)\(", "\n".join(call.setup))
    subclasses = [cls for cls in list_subclasses(api.owner_class) if cls.__name__ in class_names] if names else []
    namespaces = [vars(base) for cls in subclasses for base in cls.__mro__ if base not in api.owner_class.__mro__]
    initializers = [item["__init__"].__code__ for item in namespaces if hasattr(item.get("__init__"), "__code__")]
    return not all(map(names.isdisjoint, [*namespaces, *(code.co_names for code in initializers)]))


def _generate_base_default_case(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case that repeats `call` on an instance of a subclass that implements only the abstract methods."""
    search = InstanceSearch(generator.api, generator.recipes, generator.environment)
    setups = map(generator.call_generator.build_setup, search.generate_stub_calls(generator.api.owner_class))
    calls = generator.find_valid_calls([call.copy_with(setup=setup) for setup in setups], 1)
    for case, _ in generator.observe_calls("special_values", calls):
        yield replace(case, label="with_base_class_defaults")


def generate_descriptor_cases(generator: ScenarioGenerator) -> Iterator[CandidateCase]:
    """Yield the case of an API that takes only a function, and turns it into a kind of property."""
    for call in generator.valid_calls[:1] if "property" in generator.api.short_name.lower() else ():
        if len(call.argument_names) == 1 and not call.receiver:
            yield from run_in_isolation(_generate_descriptor_case, generator, call)


def generate_defining_cases(
    generator: ScenarioGenerator, call: CallSpec, behavior: ObservedBehavior
) -> Iterator[CandidateCase]:
    """Yield the cases that apply to the basic `call` of `generator` with `behavior`. Most APIs get none."""
    api, body = generator.api, ApiBody(generator.api)
    if behavior.call.follow_up and any(body.iter_nodes(ast.Try)):
        yield from _generate_failing_function_case(behavior.call)
    if not body.members and re.search(
        r"\.info\(.*\)$", ast.unparse(body.functions[0].nodes[0]) if body.functions else ""
    ):
        yield from _generate_log_cases(generator, body, behavior.call)
    yield from _generate_symbolic_size_cases(generator, call)
    if uses_overriding_subclass(api, call):
        yield from _generate_base_default_case(generator, call)
    flags = [item.name for item in generator.select_optional_parameters(call) if item.default == "False"]
    if behavior.result_noun == "str" and flags:
        yield from run_in_isolation(_generate_text_flag_cases, generator, call, flags)
    has_tensor_list = re.search(rf"\[{_TENSOR}, torch", call.source) and not call.receiver
    if has_tensor_list and not behavior.is_random and any(item.has_tensor_literal for item in behavior.result):
        yield from _generate_tensor_list_cases(generator, call)
    if call.receiver and not (api.code_object or api.is_operator or behavior.effects):
        yield from _generate_matching_state_case(generator, call)
