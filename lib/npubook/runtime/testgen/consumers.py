"""Generates a case in which other code observes the state that an API changes, instead of a flag or a private field."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from ..introspection import unwrap_implementation
from .assertions import Assertion, build_leaf_assertions
from .call_spec import CallSpec
from .cases import CandidateCase
from .collector import AssertionCollector
from .executor import SnippetExecutor, exit_when_blocked, run_in_isolation
from .inputs.arguments import ArgumentGenerator
from .inputs.combinations import interleave_groups
from .literals import TO_DEVICE
from .live_api import find_signatures
from .observer import ObservedBehavior
from .scenarios import ScenarioGenerator

MAX_READER_COUNT, MAX_CALLS_PER_READER, MAX_READ_DEPTH = 8, 3, 4
_TENSOR = f"torch.tensor([0.5, -1.5]){TO_DEVICE}"
_SETTING_CONSUMERS = {
    "subclass_dispatch": (f"x = {_TENSOR}.as_subclass(TensorSubclass)", "isinstance(x + 1, TensorSubclass)"),
    "gradient_tracking": (f"x = {_TENSOR}.requires_grad_()", "(x * 2).requires_grad"),
    "dtype_of_new_tensors": ("", "torch.tensor(0.5).dtype"),
    "repeated_warnings": ("", "count_repeated_warnings()"),
}
"""For each behavior that a global setting may control: a setup statement, and an expression that shows it."""
CONSUMER_HELPERS = {
    "count_repeated_warnings": '''\
def count_repeated_warnings():
    """Return how often two further calls repeat a native warning that is given only once by default."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.frombuffer(b"read-only", dtype=torch.uint8)
        caught.clear()
        torch.frombuffer(b"read-only", dtype=torch.uint8)
        torch.frombuffer(b"read-only", dtype=torch.uint8)
    return len(caught)''',
}


def _generate_setting_case(generator: ScenarioGenerator, behavior: ObservedBehavior) -> Iterator[CandidateCase]:
    """Yield a case for the first of `_SETTING_CONSUMERS` that the call of `behavior` changes. Run it in a fork."""
    call = behavior.call
    for subject, (statement, expression) in _SETTING_CONSUMERS.items():
        setup = [*call.setup_lines, *filter(None, [statement])]
        with contextlib.suppress(Exception), SnippetExecutor(generator.environment) as executor:
            executor.run_lines(setup)
            old_value = executor.eval_expression(expression)
            result = executor.eval_expression(call.expression)
            with result if call.is_context else contextlib.nullcontext():
                values = (old_value, executor.eval_expression(expression))
            before, after = ((build_leaf_assertions(expression, value, "cpu") or [])[0].line for value in values)
            if before != after:
                block = (f"with {call.expression}:", f"    {after}", before)
                body = (*setup, before, "", *(block if call.is_context else (call.expression, "", after)))
                yield CandidateCase("consumer", body, ("effect",), ("noop",), call.origin, label=f"controls_{subject}")
                return


def _find_read_depth(function: Any, scope: Any, names: frozenset[str]) -> int:
    """Return through how many calls of members of `scope` the `function` reaches one of `names`, up to the limit."""
    functions = [function]
    seen: set[str] = set()
    for depth in range(MAX_READ_DEPTH):
        codes = [code for item in functions if (code := getattr(unwrap_implementation(item), "__code__", None))]
        codes += [item for code in codes for item in code.co_consts if isinstance(item, types.CodeType)]
        used_names = {name for code in codes for name in code.co_names} - seen
        if used_names & names:
            return depth
        seen |= used_names
        functions = [inspect.getattr_static(scope, name, None) for name in used_names]
    return MAX_READ_DEPTH


def _list_reader_calls(generator: ScenarioGenerator, behavior: ObservedBehavior) -> list[CallSpec]:
    """Return calls of the public members of the API's class or module that read what `behavior` changes."""
    api, recipes, call = generator.api, generator.recipes, behavior.call
    scope: Any = api.owner_class or sys.modules.get(str(getattr(api.callee, "__module__", "")))
    prefix = call.receiver or (api.parent_name if api.owner_class else scope.__name__)
    changed = {name for item in behavior.effects for name in re.findall(r"(?<=\.)\w+", item.expression)}
    global_names = {expression.rpartition(".")[2] for expression in call.state_expressions}
    names = (behavior.stored_attributes & changed) | global_names
    depths = {}
    for name in dir(scope):
        member = inspect.getattr_static(scope, name)
        rules = ("never_call", "no_setup", "needs_device", "of_host")
        is_excluded = any(recipes.matches_rule(rule, f"{api.parent_name}.{name}") for rule in rules)
        is_own = api.owner_class or getattr(member, "__module__", None) == scope.__name__
        if name[0] != "_" and name != api.short_name and is_own and inspect.isroutine(member) and not is_excluded:
            depths[name] = _find_read_depth(member, scope, names)
    groups = []
    for name in sorted(depths, key=depths.__getitem__)[:MAX_READER_COUNT]:
        function, argument_rules = getattr(scope, name), generator.call_generator.argument_rules
        generate = ArgumentGenerator(recipes, f"{api.parent_name}.{name}", function, argument_rules).generate_arguments
        is_method = bool(call.receiver) and not isinstance(
            inspect.getattr_static(scope, name), (staticmethod, classmethod)
        )
        for signature in find_signatures(function, name, is_method)[: depths[name] < MAX_READ_DEPTH]:
            groups.append([CallSpec(f"{prefix}.{name}", item) for item in generate(signature, MAX_CALLS_PER_READER)])
    return list(interleave_groups(groups))


def _observe_reader(generator: ScenarioGenerator, lines: list[str], receiver: str | None, seed: int) -> list[Assertion]:
    """Run `lines`, and return the public value assertions on `output` and on the recipe's views of `receiver`."""
    with SnippetExecutor(generator.environment, seed=seed) as executor:
        executor.run_lines(lines)
        variables = {id(executor.namespace[name]): name for name in re.findall(r"(?m)^(\w+) = ", "\n".join(lines[:-1]))}
        collector = AssertionCollector("cpu", variables, is_result=True)
        collector.add_value("output", executor.namespace["output"], 3)
        for view in generator.call_generator.class_recipe.get("views", ()) if receiver else ():
            expression = view.replace("{it}", str(receiver))
            collector.add_value(expression, executor.eval_expression(expression), 1)
    return [item for item in collector.assertions if item.kind in ("value", "identity") and not item.is_private]


def _generate_reader_case(generator: ScenarioGenerator, behavior: ObservedBehavior) -> Iterator[CandidateCase]:
    """Yield a case in which another public member gives a result that depends on the call of `behavior`.

    A reader that also works without the call is preferred. Run it in a forked process.
    """
    exit_when_blocked()
    call, cases = behavior.call, []
    for reader in _list_reader_calls(generator, behavior):
        reader = reader.copy_with(setup=tuple(call.setup_lines))
        setup, statement = reader.setup_lines, f"output = {reader.expression}"
        with contextlib.suppress(Exception):
            lines = [*setup, call.expression, statement]
            first, second = (_observe_reader(generator, lines, call.receiver, seed) for seed in range(2))
            control: list[Assertion] = []
            with contextlib.suppress(Exception):
                control = _observe_reader(generator, [*setup, statement], call.receiver, 0)
            known = {*control, *behavior.effects}
            if assertions := [item.line for item in first if item in second and item not in known][:3]:
                action = statement if "output" in "".join(assertions) else reader.expression
                body = (*setup, "", call.expression, action, "", *assertions)
                label = f"affects_later_{reader.function.rpartition('.')[2]}"
                cases.append(CandidateCase("consumer", body, ("effect",), ("noop",), call.origin, label=label))
                if control:
                    break
    yield from cases[-1:]


def _generate_cache_case(generator: ScenarioGenerator, behavior: ObservedBehavior) -> Iterator[CandidateCase]:
    """Yield a case for the hits and the reset of a cache, if the call of `behavior` gives a memoizing decorator."""
    call = behavior.call
    expression = call.expression.replace("scaled_relu", "double")
    setup = [*call.setup_lines, "calls = []", "", "def double(x):", "    calls.append(x)", "    return 2 * x", ""]
    setup.append(f"cached = {expression if expression != call.expression else f'{expression}(double)'}")
    checks = [
        "self.assertEqual([cached(x) for x in (3, 3, 4)], [6, 6, 8])",
        "self.assertEqual(calls, [3, 4])",
        "self.assertEqual(cached.cache_info()[:2], (1, 2))",
        "",
        "cached.cache_clear()",
        "self.assertEqual(cached(3), 6)",
        "self.assertEqual(calls, [3, 4, 3])",
    ]
    with SnippetExecutor(generator.environment) as executor:
        executor.run_lines(setup)
        if hasattr(executor.namespace["cached"], "cache_info"):
            executor.run_lines(checks)
            for name in [name for name in vars(executor.namespace["cached"]) if name.endswith("cache_info")]:
                counts = f"cached.{name}()[:2]"
                checks.append(f"self.assertEqual({counts}, {executor.eval_expression(counts)})")
            label = "caches_results_until_cleared"
            yield CandidateCase("consumer", (*setup, "", *checks), ("effect",), ("noop",), call.origin, label=label)


def generate_consumer_cases(generator: ScenarioGenerator, behavior: ObservedBehavior) -> Iterator[CandidateCase]:
    """Yield the cases in which a consumer observes what the call of `behavior` sets, stores or caches."""
    call = behavior.call
    if "scaled_relu" in call.source and call.follow_up_uses_result and "cache" in generator.api.name.lower():
        yield from run_in_isolation(_generate_cache_case, generator, behavior)
    if any(expression.endswith("()") for expression in call.state_expressions):
        yield from run_in_isolation(_generate_setting_case, generator, behavior)
    elif behavior.effects and all(item.kind == "none" for item in behavior.result):
        is_observed = any(item.has_tensor_literal or item.expression[0] == "[" for item in behavior.effects)
        if not (is_observed or call.is_context or call.follow_up or behavior.has_handle or behavior.is_random):
            yield from run_in_isolation(_generate_reader_case, generator, behavior)
