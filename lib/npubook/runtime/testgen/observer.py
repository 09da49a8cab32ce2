"""Runs valid calls, and records the reproducible assertions that hold after them."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import re
from collections.abc import Callable, Collection, ItemsView, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, get_origin

import torch

from .api_body import ApiBody
from .assertions import TENSOR_LIKE_TYPES, Assertion, build_equality, build_type_assertions, is_mock
from .call_spec import CallSpec, find_assigned_names
from .collector import AssertionCollector
from .executor import SnippetEnvironment, SnippetExecutor, get_other_device
from .getters import list_getter_expressions
from .global_state import find_registry_keys, get_setting_accessors, iter_variable_accessors, snapshot_state
from .inputs.recipes import Recipes
from .literals import format_literal
from .live_api import LiveApi, find_signatures
from .mock_records import build_mock_assertions
from .offloading import iter_offload_assertions
from .tensor_properties import iter_tensor_property_assertions

_MALLOC_PERTURB = -6  # glibc's `M_PERTURB`, which sets the byte that fills new allocations


@dataclass
class ObservedBehavior:
    """The assertions that hold after `call`, and the facts from which a test case is built."""

    call: CallSpec
    result: list[Assertion] = field(default_factory=list)
    """Assertions on the result, and on the `output` of a follow-up that uses it."""
    effects: list[Assertion] = field(default_factory=list)
    """Assertions on variables and global state that hold only with the call."""
    inputs: list[Assertion] = field(default_factory=list)
    """Assertions on variables and global state that hold in a control run, which omits the call."""
    unchanged: list[Assertion] = field(default_factory=list)
    """Those of `inputs` that also hold with the call."""
    after_exit: list[Assertion] = field(default_factory=list)
    """Assertions on the global state, and on the restored attributes of variables, after a `with` block."""
    stored_attributes: frozenset[str] = frozenset()
    """The names of the attributes that the API's source writes."""
    parameter_names: frozenset[str] = frozenset()
    """The parameters of the constructor, if the API is one."""
    is_random: bool = False
    """The call or its follow-up advances the default random generator."""
    result_text: str = ""
    """The elements of a tensor-like result, for comparison between runs."""
    result_noun: str = ""
    """Words for the type of the result, such as `list_of_tensors`."""
    is_nondeterministic: bool = False
    """The result's elements differ from run to run."""
    follow_up_failed: bool = False
    """The recipes have follow-ups that use such an object or trigger such a hook, and none had an effect."""
    has_handle: bool = False
    """The result is a `RemovableHandle`."""
    is_tensor_like: bool = False
    """The result is a tensor or a storage, or a module without parameters that outputs a random one."""


class BehaviorObserver:
    """Runs valid calls of `api` repeatedly to find assertions that are reproducible and independent of the device."""

    def __init__(self, api: LiveApi, recipes: Recipes, environment: SnippetEnvironment) -> None:
        """Store the arguments, and collect the accessors of the settings and variables that `api` may change."""
        self.api, self.recipes, self.environment = api, recipes, environment
        self._is_device_api = recipes.matches_rule("about_devices", api.short_name)
        self._body = ApiBody(api)
        self._stored_attributes = self._body.find_stored_attributes()
        signatures = find_signatures(api.callee, api.short_name) if api.is_constructor else []
        is_module = api.is_constructor and issubclass(api.callee, torch.nn.Module)
        self._parameter_names = frozenset(item.name for row in signatures[: not is_module] for item in row)
        self._registry_keys: dict[str, set[Any]] = {}  # of the global containers that have entries before any test
        self.state_accessors = [*get_setting_accessors(api, recipes), *iter_variable_accessors(api)]

    def observe_call(self, call: CallSpec) -> Iterator[ObservedBehavior | None]:
        """Run `call` repeatedly, and yield its behavior with the first follow-up that has an effect, or a fallback.

        Use the last item. The behavior on the CPU comes first, because the run on another device that refines it for a
        call that uses the device may crash. That run disables the argument validation of distributions in this process.
        Nothing is yielded if every observation raises.
        """
        call, follow_ups = self._prepare_call(call)
        best = None
        for follow_up in follow_ups:
            with contextlib.suppress(Exception):
                behavior = self._observe_once(call.copy_with(follow_up=follow_up), "cpu", 0)
                best = best if best and (follow_up or not best.call.follow_up) else behavior
                if _has_follow_up_effect(behavior) and _has_follow_up_effect(self._drop_unstable_assertions(behavior)):
                    best = behavior
                    break
        else:
            if best and not best.effects and all(item.kind == "none" for item in best.result):
                yield best  # it has nothing that could be unstable or depend on the device
                return
            best = best and replace(self._drop_unstable_assertions(best), follow_up_failed=len(follow_ups) > 1)
        if best:
            keeps_device = self.api.is_operator and not self._is_device_api
            yield (portable := _filter_portable_assertions(best, None, self._is_device_api, keeps_device))
            yield from self._refine_on_other_device(best, portable) if best.call.uses_device else ()

    def _refine_on_other_device(
        self, behavior: ObservedBehavior, portable: ObservedBehavior
    ) -> Iterator[ObservedBehavior | None]:
        """Yield `behavior` with the assertions that hold on `get_other_device()` too, and any on a copy to the CPU.

        If the call fails there, yield None if it needs the CPU, and otherwise at most an extension of `portable`.
        """
        call, device = behavior.call, get_other_device()
        torch.distributions.Distribution.set_default_validate_args(False)  # validation reads tensor values
        try:
            portable = _filter_portable_assertions(behavior, self._observe_once(call, device, 0), False)
            yield portable
            may_offload = device != "meta"
        except Exception as error:
            may_offload = "copy out of meta" in str(error)
            yield from [None] * self.recipes.matches_rule("needs_cpu", str(error))
        if may_offload and self.api.short_name != "cpu":
            offloads = iter_offload_assertions(self.environment, call, portable.result)
            yield replace(portable, result=[*offloads, *portable.result])

    def collect_assertion_lines(self, call: CallSpec) -> frozenset[str]:
        """Run `call` without a follow-up, and return the assertions on its result and effects, even unstable ones."""
        return self.create_line_collector(call)()

    def create_line_collector(self, call: CallSpec) -> Callable[[], frozenset[str]]:
        """Return a function that does what `collect_assertion_lines(call)` does, with one shared control run."""
        call = self._prepare_call(call)[0].copy_with(follow_up=())
        inputs = self._observe_control(call, "cpu", 0)

        def collect_lines() -> frozenset[str]:
            """Run `call`, and return the lines of its assertions, even unstable ones."""
            behavior = self._observe_with_control(call, "cpu", 0, inputs)
            return frozenset(assertion.line for assertion in (*behavior.result, *behavior.effects))

        return collect_lines

    def _prepare_call(self, call: CallSpec) -> tuple[CallSpec, list[tuple[str, ...]]]:
        """Run `call`, and return it with the cleanup, wrapper and result name that a test needs, and its follow-ups.

        The follow-ups are ordered best first, and include the empty one.
        """
        with SnippetExecutor(self.environment) as executor:
            accessors = list(snapshot_state(executor, self.state_accessors))
            self._registry_keys = find_registry_keys(executor, accessors)
            executor.run_lines(line for accessor in accessors for line in accessor.cleanup)
            executor.run_lines(call.setup_lines)
            old_state = snapshot_state(executor, accessors)
            value = executor.eval_expression(call.expression)
            recipe = self.recipes.get_class_recipe(type(value))
            is_context = hasattr(type(value), "__enter__") and self.api.is_callable and "use" not in recipe
            is_variable = any(value is executor.namespace[name] for name in call.setup_variables)
            is_handle = isinstance(value, torch.utils.hooks.RemovableHandle)
            is_context = is_context and not (is_variable or is_handle or is_mock(value))
            with value if is_context else contextlib.nullcontext():
                new_state = snapshot_state(executor, accessors)
            receiver_recipe = self.recipes.data["alone"]
            if call.receiver:
                receiver_recipe = self.recipes.get_class_recipe(type(executor.eval_expression(call.receiver)))
            is_new_object = id(value) not in self._inspect_variables(executor, call).paths
        changed = [accessor for accessor, state in new_state.items() if state != old_state.get(accessor)]
        # A context manager restores the settings that it changes.
        unrestored = (accessor for accessor in changed if not (is_context and accessor.is_setting))
        missing = (accessor for accessor in unrestored if not set(accessor.cleanup) <= set(call.setup))
        cleanup = (*call.cleanup, *(line for accessor in missing for line in accessor.cleanup))
        call = call.copy_with(cleanup=cleanup, state_expressions=tuple(accessor.expression for accessor in changed))
        if is_context or call.records_hook_calls:
            triggers = _expand_templates(receiver_recipe.get("trigger", ()), call.receiver or "")
            is_direct = is_context and (changed or not call.receiver)
            return call.copy_with(is_context=is_context), [(), *triggers] if is_direct else [*triggers, ()]
        is_plain = isinstance(value, (Sequence, Mapping, Set, type, *TENSOR_LIKE_TYPES)) or "use" in recipe
        is_view = isinstance(value, Collection) and not (is_plain or self.api.is_constructor or is_mock(value))
        if isinstance(value, ItemsView) and isinstance(self.api.parent, dict):  # a registry, whose order is arbitrary
            return call.copy_with(wrapper="dict({})"), [()]
        is_iterator = isinstance(value, (Iterator, MappingView)) and not is_mock(value)
        if is_iterator or (is_view and type(value).__module__ != "numpy"):
            is_short = len(list(itertools.islice(value, 50))) < 50
            return call.copy_with(wrapper="list({})" if is_short else "list(itertools.islice({}, 4))"), [()]
        if self.api.is_constructor and recipe["name"] not in find_assigned_names(call.source):
            call = call.copy_with(result_name=recipe["name"], wrapper="{}" + recipe.get("suffix", ""))
        if call.follow_up:
            templates = ["\n".join(call.follow_up)]
        else:
            is_function = callable(value) and not (isinstance(value, type) or is_mock(value) or get_origin(value))
            templates = recipe.get("use", self.recipes.data["callables"] if is_function else [])
        follow_ups = _expand_templates(templates if is_new_object else (), call.result_name)
        if self.api.is_constructor and isinstance(value, torch.nn.Module) and list(value.parameters()):
            (set_weights,) = _expand_templates([recipe["settle"]], call.result_name)
            if any(map(torch.nn.parameter.is_lazy, value.parameters())):  # the first forward pass creates them
                call = call.bind_argument("device", "device_type").copy_with(wrapper="{}")
                with_weights = [(*lines, last.partition(" = ")[2], *set_weights, last) for *lines, last in follow_ups]
            else:
                with_weights = [(*set_weights, *lines) for lines in follow_ups]
            follow_ups = [*with_weights, *follow_ups]
        return call, [*follow_ups, ()]

    def _list_views(self, value: Any, name: str) -> list[str]:
        """Return the expressions that inspect `value`, held by the variable `name`: the recipe's, then getters."""
        views = [view.replace("{it}", name) for view in self.recipes.get_class_recipe(type(value)).get("views", ())]
        return [*views, *list_getter_expressions(value, name, self._stored_attributes)]

    def _inspect_variables(self, executor: SnippetExecutor, call: CallSpec) -> AssertionCollector:
        """Collect assertions on the current values of the setup variables and the global state of `call`."""
        collector, namespace = AssertionCollector(executor.device), executor.namespace
        names = call.setup_variables
        for name in names:
            collector.paths.setdefault(id(namespace[name]), name)
        views = [view for name in call.setup_variables for view in self._list_views(namespace[name], name)]
        for expression in (*call.state_expressions, *(() if "calls" in names else views)):  # a view could fire the hook
            with contextlib.suppress(Exception):
                value = executor.eval_expression(expression)
                if old_keys := self._registry_keys.get(expression):
                    collector.add_registry(expression, value, old_keys, namespace)
                else:
                    collector.add_value(expression, value, 1)
                    is_variable = expression in call.state_expressions and not format_literal(value)
                    collector.assertions += build_type_assertions(expression, value)[:1] if is_variable else ()
        for name in names:
            collector.paths.pop(id(namespace[name]), None)
            collector.add_value(name, namespace[name], 5)
        variables = {name: namespace[name] for name in names}
        if any(map(is_mock, variables.values())):
            inputs = {source: executor.eval_expression(source) for source in call.argument_sources} | variables
            collector.assertions[:0] = build_mock_assertions(inputs, call.receiver, namespace.get("result"))
        return collector

    def _observe_once(self, call: CallSpec, device: str, seed: int) -> ObservedBehavior:
        """Run the code of `call` on `device` with `seed`, without the call and then with it, and compare the runs."""
        return self._observe_with_control(call, device, seed, self._observe_control(call, device, seed))

    def _observe_control(self, call: CallSpec, device: str, seed: int) -> list[Assertion]:
        """Run the code of `call` on `device` with `seed` without the call, and return the assertions that then hold."""
        with SnippetExecutor(self.environment, device, seed) as executor:
            executor.run_lines(call.setup_lines)
            if not call.follow_up_uses_result:
                with contextlib.suppress(Exception):
                    executor.run_lines(call.follow_up)
            control = self._inspect_variables(executor, call)
            if "output" in executor.namespace:
                control.add_value("output", executor.namespace["output"], 3)
        return control.assertions

    def _observe_with_control(
        self, call: CallSpec, device: str, seed: int, inputs: list[Assertion]
    ) -> ObservedBehavior:
        """Run `call` on `device` with `seed`, and compare it with the assertions `inputs` of a control run."""
        behavior = ObservedBehavior(call, inputs=inputs, stored_attributes=self._stored_attributes)
        with SnippetExecutor(self.environment, device, seed) as executor:
            executor.run_lines(call.setup_lines)
            rng_state = torch.get_rng_state()
            value = executor.namespace[call.result_name] = executor.eval_expression(call.wrapped_expression)
            with value if call.is_context else contextlib.nullcontext():
                split_index = -1 if self.api.is_constructor and call.output_expression else 0
                executor.run_lines(call.follow_up[:split_index])
                if self.api.is_constructor:  # weight initialization does not make the API random
                    rng_state = torch.get_rng_state()
                executor.run_lines(call.follow_up[split_index:])
                behavior.is_random = not torch.equal(rng_state, torch.get_rng_state())
                self._collect_assertions(executor, behavior)
            if call.is_context:
                assertions = self._inspect_variables(executor, call).assertions
                behavior.after_exit = [item for item in assertions if item.expression in call.state_expressions]
                changed = {item.expression for item in behavior.effects} - set(call.state_expressions)
                restored = (item for item in assertions if item.expression in changed and item in behavior.inputs)
                behavior.after_exit += [item for item in restored if not item.is_private][:2]
                reverted = _negate_stale_assertions(behavior.effects, assertions, self._stored_attributes)
                behavior.after_exit = behavior.after_exit or reverted[:1]
        return behavior

    def _collect_assertions(self, executor: SnippetExecutor, behavior: ObservedBehavior) -> None:
        """Set the result, effect and unchanged assertions of `behavior`, and its fields that describe the result.

        They are read from the namespace of `executor`, in which the call of `behavior` has just run.
        """
        call, name, namespace = behavior.call, behavior.call.result_name, executor.namespace
        value, variables = namespace[name], self._inspect_variables(executor, call)
        behavior.has_handle = isinstance(value, torch.utils.hooks.RemovableHandle)
        behavior.result_noun, behavior.parameter_names = _describe_type(value), self._parameter_names
        is_random_module = behavior.is_random and isinstance(value, torch.nn.Module) and not list(value.parameters())
        behavior.is_tensor_like = isinstance(namespace.get("output") if is_random_module else value, TENSOR_LIKE_TYPES)
        # A path through the API itself would only compare the API with itself.
        api_access = re.compile(rf"\.{self.api.short_name}\b")
        paths = {object_id: path for object_id, path in variables.paths.items() if not api_access.search(path)}
        known_paths = {} if self._is_device_api and behavior.is_tensor_like else paths
        collector = AssertionCollector(executor.device, known_paths, is_result=True)
        if "output" in namespace:
            (collector if call.follow_up_uses_result else variables).add_value("output", namespace["output"], 3)
        if self.api.is_enum:
            collector.add_value(f"list({name}.__members__)", list(value.__members__)[:40], 1)
        elif self.api.is_enum_member:
            collector.add_value(f"({name}.name, {name}.value)", (value.name, value.value), 1)
        elif not (call.is_context or behavior.has_handle):
            if self.recipes.matches_rule("up_to_sign", self.api.short_name) and isinstance(value, tuple):
                for index, part in enumerate(value):
                    collector.add_value(f"{name}[{index}].abs()", part.abs(), 1)
            else:
                for view in self._list_views(value, name) if id(value) not in known_paths else ():
                    with contextlib.suppress(Exception):
                        collector.add_value(view, executor.eval_expression(view), 1)
                probe = AssertionCollector(executor.device, known_paths, is_result=True)
                probe.add_value(name, value, 3)
                is_shallow = self.api.is_constructor or any(item.is_strong for item in probe.assertions)
                collector.add_value(name, value, 3 if is_shallow else 7)
        if isinstance(value, str) and not format_literal(value):  # a path has no literal, but may equal a variable
            equal_names = (other for other in call.setup_variables if str(namespace[other]) == value)
            collector.assertions += (build_equality("value", name, other) for other in equal_names)
        behavior.result = collector.assertions + list(_build_memory_assertions(executor, call, collector.assertions))
        behavior.result += iter_tensor_property_assertions(self._body, name, value) if id(value) not in paths else ()
        if any(isinstance(item, (dict, set)) and item for item in (self.api.parent, self.api.raw_object)):  # a registry
            behavior.result = [
                item for item in behavior.result if item.expression not in (f"len({name})", f"list({name})")
            ]
        with contextlib.suppress(Exception):
            behavior.result_text = str(value.tolist()) if behavior.is_tensor_like and executor.device == "cpu" else ""
        if self.api.short_name == "cpu" and behavior.is_tensor_like:
            behavior.result = [*collector.assertions, build_equality("device", f"{name}.device.type", '"cpu"')]
        inputs = set(behavior.inputs)
        behavior.result += (item for item in variables.assertions if item.expression == name)  # from a mock
        behavior.effects = [item for item in variables.assertions if item not in inputs and item.expression != name]
        behavior.unchanged = [assertion for assertion in variables.assertions if assertion in inputs]
        checked = {item.expression for item in variables.assertions}
        unchecked = [item for item in behavior.inputs if item.expression not in checked and "[" not in item.expression]
        for item in _negate_stale_assertions(unchecked, (), self._stored_attributes):
            with contextlib.suppress(Exception):  # the new value has no literal, as a time or a function has none
                executor.run_lines([item.line])
                behavior.effects += [item] * all(item.expression not in other for other in checked)

    def _drop_unstable_assertions(self, behavior: ObservedBehavior) -> ObservedBehavior:
        """Rerun the call with other seeds, memory contents and autograd counters, and remove the unstable assertions.

        `behavior` is modified in place and returned, with `is_nondeterministic` set if the result's elements vary.
        Deterministic algorithms are left disabled.
        """
        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)  # only glibc has it
        for seed in range(1, 6 if behavior.is_random else 3):
            _advance_autograd_counter()
            mallopt(_MALLOC_PERTURB, 255 - (seed - 1) * 37)  # 255 fills with zeros, which a boolean reads as False
            is_deterministic = seed == 2 and not behavior.call.state_expressions  # this mode fills empty tensors
            torch._C._set_deterministic_algorithms(is_deterministic, warn_only=is_deterministic)
            try:
                rerun = self._observe_once(behavior.call, "cpu", seed)
            finally:
                mallopt(_MALLOC_PERTURB, 0)
                torch._C._set_deterministic_algorithms(False)
            behavior.is_nondeterministic |= behavior.result_text != rerun.result_text
            behavior.result = [assertion for assertion in behavior.result if assertion in rerun.result]
            behavior.effects = [assertion for assertion in behavior.effects if assertion in rerun.effects]
            behavior.unchanged = [assertion for assertion in behavior.unchanged if assertion in rerun.unchanged]
        return behavior


def _advance_autograd_counter() -> None:
    """Increment this thread's sequence number of autograd nodes, as any earlier test in the process may."""
    with contextlib.suppress(Exception), torch.enable_grad():
        torch.ones(1, device="cpu", requires_grad=True).neg()


def _negate_stale_assertions(
    old: Iterable[Assertion], new: Collection[Assertion], attributes: Collection[str]
) -> list[Assertion]:
    """Return the negations of those `old` assertions on one of `attributes` that are not among the `new` ones."""
    negations = {"assertEqual": "assertNotEqual", "assertIs": "assertIsNot", "assertIsNone": "assertIsNotNone"}
    return [
        Assertion("value", item.expression, item.line.replace(method, negations[method], 1))
        for item in old
        if item not in new and item.expression.rpartition(".")[2] in attributes and not item.has_tensor_literal
        if (method := item.line.removeprefix("self.").partition("(")[0]) in negations
    ]


def _describe_type(value: Any) -> str:
    """Return the name of the class of `value`, with that of its items if it is a list or tuple of one class."""
    items = value if type(value) in (list, tuple) else ()
    item_names = {"module" if isinstance(item, torch.nn.Module) else type(item).__name__ for item in items}
    name = "expression" if hasattr(value, "free_symbols") else type(value).__name__
    return f"{name}_of_{item_names.pop().removesuffix('s')}s" if len(item_names) == 1 else name


def _expand_templates(templates: Iterable[str], name: str) -> list[tuple[str, ...]]:
    """Return the lines of each of the recipe `templates`, with the variable `name` substituted for `{it}`."""
    return [tuple(template.replace("{it}", name).split("\n")) for template in templates]


def _has_follow_up_effect(behavior: ObservedBehavior) -> bool:
    """Return whether `behavior` shows a context's effect, a fired hook, a random tensor, or an `output` without NaN."""
    if behavior.call.is_context or behavior.call.records_hook_calls:
        return any(effect.expression == "calls" or behavior.call.is_context for effect in behavior.effects)
    outputs = [assertion for assertion in behavior.result if assertion.kind == "value" and assertion.reads_output]
    return (behavior.is_random and behavior.is_tensor_like) or (bool(outputs) and not outputs[0].mentions_nan)


def _build_memory_assertions(executor: SnippetExecutor, call: CallSpec, result: list[Assertion]) -> Iterator[Assertion]:
    """Yield assertions on the device of a new tensor or storage from `call`, and on the inputs that it aliases.

    For a container or another object, that is the first public tensor that the assertions `result` check.
    """
    name = "output" if call.follow_up else call.result_name
    value = executor.namespace.get(name)
    members = [item.tensor_expression for item in result if item.kind == "shape" and not item.is_private]
    if not isinstance(value, TENSOR_LIKE_TYPES) and any(members):
        name = next(filter(None, members)).removesuffix(".abs()")
        value = executor.eval_expression(name)
    inputs = {variable: executor.namespace[variable] for variable in call.setup_variables}
    if not isinstance(value, TENSOR_LIKE_TYPES) or any(value is input_value for input_value in inputs.values()):
        return
    if value.device.type == "meta" and 'device="meta"' in call.expression:
        yield build_equality("value", f"{name}.device.type", '"meta"')
    elif call.uses_device and value.device.type == executor.device:
        yield build_equality("device", f"{name}.device.type", "device_type")
    for variable, tensor in inputs.items():
        with contextlib.suppress(Exception):
            if value.numel() and value.untyped_storage()._cdata == tensor.untyped_storage()._cdata:
                accessor = ".untyped_storage().data_ptr()"
                yield build_equality("alias", name + accessor, variable + accessor)


def _filter_portable_assertions(
    behavior: ObservedBehavior, other_behavior: ObservedBehavior | None, is_device_api: bool, keeps_device: bool = False
) -> ObservedBehavior:
    """Return a copy of `behavior` without the result and effect assertions that may hold only on the CPU.

    If the call does not use the device, drop only the result assertions that refer to it. Otherwise drop those that
    expect a device-specific class, and more. With `other_behavior`, from another device, drop those that it
    contradicts, and those on aliasing, identity or device that it does not confirm. Without it, drop those on aliasing
    and, unless `keeps_device`, on the device under test, and with `is_device_api` those on identity.
    """

    def is_portable(assertion: Assertion, other_assertions: Sequence[Assertion]) -> bool:
        """Return whether `assertion` is expected to hold beyond the CPU, judging by `other_assertions` or its kind.

        An assertion that expects a device-specific class is never portable.
        """
        kind, expression = assertion.kind, assertion.expression
        if assertion.expects_device_class:
            return False
        if other_behavior:
            lines = (item.line for item in other_assertions if item.kind == kind and item.expression == expression)
            line = next(lines, None)
            return line == assertion.line or (line is None and kind not in ("alias", "identity", "device"))
        if kind == "device":
            return keeps_device or not assertion.uses_device
        return not (kind == "alias" or (kind == "identity" and is_device_api))

    if not behavior.call.uses_device:
        return replace(behavior, result=[assertion for assertion in behavior.result if not assertion.uses_device])
    reference = other_behavior or behavior
    result = [assertion for assertion in behavior.result if is_portable(assertion, reference.result)]
    effects = [assertion for assertion in behavior.effects if is_portable(assertion, reference.effects)]
    return replace(behavior, result=result, effects=effects)
