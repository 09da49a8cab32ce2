"""Selects the scenarios of an API's test file, and finds a case for each."""

from __future__ import annotations

import contextlib
import difflib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from . import global_state, numeric
from .api_body import ApiBody
from .attempts import CallAttempt, attempt_call
from .call_spec import CallSpec
from .cases import SCORE_EMPTY, SCORE_MAX, SCORE_SHAPE_ONLY, SCORE_WEAK, CandidateCase, build_case, build_error_case
from .discrimination import MAX_VARIANT_COUNT, iter_discriminating_inputs, remove_duplicate_indices
from .executor import SnippetEnvironment, SnippetExecutor, map_in_isolation, run_in_isolation
from .inputs import samples
from .inputs.arguments import ArgumentGenerator
from .inputs.candidates import CallGenerator
from .inputs.recipes import Recipes
from .literals import TO_DEVICE
from .live_api import LiveApi, LiveParameter, find_signatures
from .naming import describe_difference
from .observer import BehaviorObserver, ObservedBehavior
from .setup_search.collaborators import build_delegation_calls
from .setup_search.hidden_effects import generate_log_case, iter_foreign_accessors
from .setup_search.novelty import PathLimiter
from .setup_search.search import SetupSearch
from .variations import insert_nan, keep_on_cpu, list_literal_modes, list_registry_keys, vary_default

MAX_PARAMETER_CASE_COUNT = 3
MAX_FALLBACK_CALL_COUNT = 4
"""The number of valid calls without a visible result or effect that are searched for hidden effects."""
MAX_THOROUGH_CALL_COUNT = 16
"""The number of valid calls after which the search for a basic case observes only two of each further list.

After twice as many, it observes one."""
_DEVICE_TENSOR_LITERAL = re.compile(rf"torch\.tensor\(.*\){re.escape(TO_DEVICE)}")
_VALIDATOR_NAME = re.compile(r"_*(check|assert|validate|verify)(_|$)")
ObservedCase = tuple[CandidateCase, ObservedBehavior]


@dataclass
class ScenarioGenerator:
    """Finds a basic case for `api`, and derives the other cases from its call.

    Attributes:
        recorded_calls: The serialized calls that upstream tests were observed to make.
        gaps: The scenarios, parameters and exceptions that upstream tests do not cover, which are tried first.
        failures: The attempts that raised, from which error cases are selected.
        valid_calls: The calls that were run and succeeded.
        basic_call: The call of the basic case, without what the observer added. None until one is found.
        basic_behavior: The behavior of that call.
    """

    api: LiveApi
    recipes: Recipes
    environment: SnippetEnvironment
    recorded_calls: list[samples.CallRecord]
    gaps: list[str]

    def __post_init__(self) -> None:
        """Create the observer and the call generator, which runs any receiver setups, and reset the search state."""
        self.call_generator = CallGenerator(self.api, self.recipes, self.environment)
        if self.recipes.is_tested_on_cpu(self.api):
            self.call_generator.adapt_call = keep_on_cpu
        self.observer = BehaviorObserver(self.api, self.recipes, self.environment)
        self._limiter = PathLimiter(self.api, self.environment)
        self.failures: list[CallAttempt] = []
        self.valid_calls: list[CallSpec] = []
        self._seen_assertions: set[frozenset[str]] = set()
        self.basic_call: CallSpec | None = None
        self.basic_behavior: ObservedBehavior | None = None
        self._required_names: list[str] = []  # variables that the basic case checks, and so must the others
        self._max_score = SCORE_MAX

    def iter_call_groups(self) -> Iterator[list[CallSpec]]:
        """Yield the lists of candidate calls from the recipes, recorded calls, docstring examples and sample tables.

        Each list is built on demand, because the sample tables take seconds to load.
        """
        yield self.generate_recipe_calls()
        yield from self._iter_upstream_calls()

    def _iter_upstream_calls(self) -> Iterator[list[CallSpec]]:
        """Yield the successful recorded calls, then the docstring examples, then the samples of upstream's tables."""
        successful_calls = [record for record in self.recorded_calls if not record["error"]]
        yield samples.build_recorded_calls(self.call_generator, successful_calls)
        yield samples.build_docstring_calls(self.call_generator)
        yield self._table_calls

    @functools.cached_property
    def _table_calls(self) -> list[CallSpec]:
        """Return the shortest calls of the API among the samples of its OpInfo, ModuleInfo or OptimizerInfo."""
        return samples.build_table_calls(self.call_generator)

    def generate_recipe_calls(self) -> list[CallSpec]:
        """Return the calls built from the recipes. For a getter, the first ones call its setter beforehand."""
        calls = []
        setter = not global_state.is_setter(self.api) and global_state.find_paired_accessor(self.api)
        if setter and not self.recipes.matches_rule("never_call", setter):
            function = SnippetExecutor(self.environment).eval_expression(setter)
            cleanup = (f"self.addCleanup({setter}, {self.api.expression}())",)
            for signature in find_signatures(function, setter.rpartition(".")[2]):
                for arguments in ArgumentGenerator(self.recipes, setter, function).generate_arguments(signature, 4):
                    setter_call = CallSpec(setter, arguments)
                    setup = (*setter_call.setup_lines, setter_call.expression)
                    calls.append(CallSpec(self.api.expression, (), setup, cleanup=cleanup))
        return [*calls, *self.call_generator.generate_calls()]

    def find_valid_calls(
        self, calls: list[CallSpec], max_count: int, limiter: PathLimiter | None = None
    ) -> list[CallSpec]:
        """Run `calls` in a forked process, and return the first `max_count` that succeed and that `limiter` selects.

        Add the attempts that raise to `failures`, and the returned calls to `valid_calls`.
        """
        with contextlib.suppress(ImportError):  # import here once, instead of in each forked process
            self.environment.load_globals("\n".join(call.source for call in calls[:3]))
        calls = [remove_duplicate_indices(self.api, call) for call in calls]
        if limiter:
            attempts = limiter.run_calls(calls, max_count)
        else:
            run_call = functools.partial(attempt_call, self.api, self.environment)
            attempts = map_in_isolation(run_call, calls, lambda attempt: attempt.error is None, max_count)
        self.failures += (attempt for attempt in attempts if attempt.error is not None)
        valid_calls = [attempt.call for attempt in attempts if attempt.error is None]
        self.valid_calls += valid_calls
        return valid_calls

    def observe_behavior(self, call: CallSpec) -> Iterator[ObservedBehavior]:
        """Observe `call` in its own process, and yield its behavior if it has one.

        Nothing is yielded if the API matches the rule `changes_state`, is not a class member, and shows no effect,
        context or follow-up, because a test cannot restore global state whose change was not observed.
        """
        changes_state = self.recipes.matches_rule("changes_state", self.api.short_name)
        call = remove_duplicate_indices(self.api, call)
        for behavior in filter(None, run_in_isolation(self.observer.observe_call, call)[-1:]):
            is_observable = behavior.call.is_context or behavior.effects or behavior.call.follow_up
            if is_observable or self.api.owner_class or not changes_state:
                yield behavior

    def observe_calls(self, scenario: str, calls: Iterable[CallSpec], subject: str = "") -> Iterator[ObservedCase]:
        """Yield the case for `scenario` and `subject`, and the behavior, of each of `calls` that has both."""
        for behavior in itertools.chain.from_iterable(map(self.observe_behavior, calls)):
            if case := build_case(scenario, behavior, subject):
                yield case, behavior

    def _find_basic_case(self) -> ObservedCase | None:
        """Run and observe the candidate calls, and return the basic case with its behavior.

        That is the first case with `SCORE_MAX` or with a random or nondeterministic tensor result, or else the one with
        the highest score above `SCORE_EMPTY`. Return None if there is none.
        """
        best: ObservedCase | None = None

        def iter_calls_with_options() -> Iterator[list[CallSpec]]:
            """Yield one list of variants of the best call so far, or nothing if there is no such call.

            The list has up to two variants for each selected optional parameter, since some APIs do nothing by default.
            """
            if best:
                call = reset_call(best[1].call)
                parameters = self.select_optional_parameters(call)
                yield [variant for parameter in parameters for variant in self._vary_parameter(call, parameter)[:2]]

        def iter_searched_calls() -> Iterator[list[CallSpec]]:
            """Yield the lists of calls of the setup search, unless the API is an operator that already has a case."""
            if not (best and self.api.is_operator):
                yield from search.iter_call_groups(lambda: self.failures)
            if not best and self._observe_foreign_variables():
                self._limiter.forget_paths()
                yield self._list_fallback_calls()
            for calls in search.iter_costly_call_groups(lambda: bool(self.valid_calls)) if not best else ():
                yield calls
                if best:
                    return
            # What a validator rejects is a better test than a mock.
            if not (best or _VALIDATOR_NAME.match(self.api.short_name) or ApiBody(self.api).can_reject):
                yield build_delegation_calls(self.api, self._list_fallback_calls())

        search = SetupSearch(self.call_generator)
        is_limited = self.api.code_object and not self.api.is_operator and not self.api.is_constructor
        search.find_instances()
        call_groups = itertools.chain(self.iter_call_groups(), iter_searched_calls())
        for calls in itertools.chain(itertools.islice(call_groups, 1), iter_calls_with_options(), call_groups):
            max_count = 7 if calls and len(calls[0].argument_names) > 1 else 16
            if len(self.valid_calls) >= MAX_THOROUGH_CALL_COUNT:
                max_count = 1 if len(self.valid_calls) >= 2 * MAX_THOROUGH_CALL_COUNT else 2
            valid_calls = self.find_valid_calls(calls, max_count, self._limiter if is_limited else None)
            for case, behavior in self.observe_calls("basic", valid_calls):
                has_varying_values = behavior.is_tensor_like and (behavior.is_random or behavior.is_nondeterministic)
                if case.score == SCORE_MAX or (has_varying_values and not (best and case.origin == "carved")):
                    return case, behavior
                if case.score > (best[0].score if best else SCORE_EMPTY):
                    best = case, behavior
            if best and best[0].origin == "captured" and best[0].score != SCORE_WEAK:
                break  # torch's own input gives this result, so a search is unlikely to find a more informative one
        return best

    def _list_fallback_calls(self) -> list[CallSpec]:
        """Return a few valid calls: one for each path, then others. Captured calls come first, and spies last."""
        groups = [self._limiter.first_calls.values(), self.valid_calls]
        calls = (call for group in groups for call in sorted(group, key=lambda call: call.origin != "captured"))
        return sorted(dict.fromkeys(calls), key=lambda call: " as spy" in call.source)[:MAX_FALLBACK_CALL_COUNT]

    def _observe_foreign_variables(self) -> bool:
        """Make the observer read the globals that the first valid calls rebind, and return whether any is new to it."""
        calls, known = self._list_fallback_calls(), self.observer.state_accessors
        accessors = run_in_isolation(iter_foreign_accessors, self.environment, calls) if calls else []
        new_accessors = [accessor for accessor in dict.fromkeys(accessors) if accessor not in known]
        known += new_accessors
        return bool(new_accessors)

    def adds_unusual_tensor(self, call: CallSpec) -> bool:
        """Return whether `call` puts a tensor of a type that it may lack on the device, and the basic call does not."""
        sources = (call.source, self.basic_behavior.call.source if self.basic_behavior else "")
        conversion = f".to({self.api.receiver_dtype})"
        is_unusual, is_usual_for_api = (
            self.recipes.matches_rule("unusual", item.replace(conversion, "")) for item in sources
        )
        return is_unusual and call.uses_device and not is_usual_for_api

    def _is_as_portable_as_basic(self, call: CallSpec) -> bool:
        """Return whether `call` uses the device if the basic call does, and adds no tensor type a device may lack."""
        needs_device = self.basic_behavior and self.basic_behavior.call.uses_device
        return (call.uses_device or not needs_device) and not self.adds_unusual_tensor(call)

    def _find_new_case(
        self, scenario: str, calls: list[CallSpec], min_score: int, subject: str = ""
    ) -> Iterator[CandidateCase]:
        """Run those of `calls` that are as portable as the basic call, and yield the first acceptable case, if any.

        Up to two valid calls are observed, or three for a parameter. A case is acceptable if its score is from
        `min_score` to `_max_score`, it checks `_required_names`, and its assertions are not in `_seen_assertions`, to
        which they are then added. Assertions may repeat for an input with NaN.
        An operator's result must not be uniform unless the basic one is.
        """
        calls = list(filter(self._is_as_portable_as_basic, calls))
        calls = self.find_valid_calls(calls, 3 if scenario == "parameter" else 2) if len(calls) > 1 else calls
        for case, behavior in self.observe_calls(scenario, calls, subject):
            is_thorough = all(map(case.checks_variable, self._required_names))
            is_new = case.assertion_lines not in self._seen_assertions or 'float("nan")' in behavior.call.source
            is_uniform = self.api.is_operator and _is_uniform(behavior) and not _is_uniform(self.basic_behavior)
            if min_score <= case.score <= self._max_score and is_thorough and is_new and not is_uniform:
                self._seen_assertions.add(case.assertion_lines)
                difference = describe_difference(behavior.call, self.basic_call)
                is_about_subject = difference.is_specific and difference.name == subject
                is_labelled = scenario == "other_inputs" or is_about_subject
                yield replace(case, label=difference.words) if is_labelled else case
                return

    def generate_basic_case(self) -> CandidateCase | None:
        """Return the basic case, if there is one, and set `basic_call` and `basic_behavior`."""
        if (basic := self._find_basic_case()) is None:
            return None
        case, self.basic_behavior = basic
        self.basic_call = reset_call(self.basic_behavior.call)
        return case

    def generate_cases(self) -> list[CandidateCase]:
        """Run candidate calls, and return the basic case, then variant, parameter, numeric, upstream and error cases.

        Without a basic case, return the case for what the API logs, if it does.
        """
        if not (basic_case := self.generate_basic_case()):
            calls = self._list_fallback_calls()
            return run_in_isolation(generate_log_case, ApiBody(self.api), self.environment, calls) if calls else []
        call, behavior = self.basic_call, self.basic_behavior
        assert call and behavior
        self._seen_assertions.add(basic_case.assertion_lines)
        if behavior.is_nondeterministic and behavior.is_tensor_like:
            self._max_score = SCORE_SHAPE_ONLY  # the values of another case could be stable by chance
        self._required_names = list(filter(basic_case.checks_variable, ("output", "calls")))
        min_score = min(basic_case.score, SCORE_WEAK)
        cases = [basic_case, *self._generate_variant_cases(call, min_score)]
        variants = self._find_discriminating_calls(call, behavior)
        for label, variant in variants.items():
            cases += (
                replace(case, label=f"with_{label}") for case, _ in self.observe_calls("special_values", [variant])
            )
        # Options such as `return_counts` show their effect only on such inputs.
        cases += self._generate_parameter_cases(variants.get("repeated_elements", call), min_score)
        cases += self._generate_numeric_cases(behavior)
        for calls in self._iter_upstream_calls() if call.origin == "recipe" else ():
            if case := next(self._find_new_case("", calls[::-1][:4], basic_case.score), None):
                cases.append(replace(case, scenario=f"{case.origin}_inputs"))
                break
        return cases + list(self._generate_error_cases(call))

    def _generate_variant_cases(self, call: CallSpec, min_score: int) -> Iterator[CandidateCase]:
        """Yield new cases that vary the receiver or the first tensor of `call`, its other inputs, and its overload.

        Only the receiver is varied if `call` is not from the recipes. A case needs a score of at least `min_score`,
        unless its scenario has an empty input or a NaN.
        """
        is_from_recipe = call.origin == "recipe"
        tensors = [arg.name for arg in call.arguments or () if _DEVICE_TENSOR_LITERAL.fullmatch(arg.value)]
        is_tensor_operator = tensors and self.api.is_operator
        variants = {}
        if call.receiver:
            recipe, used_names = self.call_generator.class_recipe, getattr(self.api.code_object, "co_names", ())
            groups = [group for name, group in recipe.get("attribute_variants", {}).items() if name in used_names]
            for scenario, value in (item for group in (recipe.get("variants", {}), *groups) for item in group.items()):
                variants[scenario] = call.copy_with(setup=self.call_generator.build_setup(value))
        elif is_tensor_operator and is_from_recipe:
            for scenario, value in self.recipes.data["receivers"]["torch.Tensor"]["variants"].items():
                variants[scenario] = call.bind_argument(tensors[0], value)
        if self._has_nan_semantics() and insert_nan(call) != call:
            variants["nan_input"] = insert_nan(call)
        for scenario, variant in variants.items():
            is_degenerate = "empty" in scenario or scenario == "nan_input"
            yield from self._find_new_case(scenario, [variant], SCORE_EMPTY if is_degenerate else min_score)
        if is_from_recipe and call.receiver != "tensor" and not is_tensor_operator:
            calls = [other for other in self.generate_recipe_calls() if other.source != call.source]
            calls = [other for other in calls if len(other.argument_names) == len(call.argument_names)]
            calls.sort(key=lambda other: other.setup != call.setup)
            yield from self._find_new_case("other_inputs", calls[:12], min_score)
        if is_from_recipe and len(self.call_generator.signatures) > 1:
            calls = [other for other in self.call_generator.generate_calls() if other.setup == call.setup]
            overloads = [other for other in calls if _get_tensor_mask(other) != _get_tensor_mask(call)]
            yield from self._find_new_case("other_overload", overloads[:12], min_score)

    def _find_discriminating_calls(self, call: CallSpec, behavior: ObservedBehavior) -> dict[str, CallSpec]:
        """Return variants of `call`, by label, that rule out wrong operators which give the result of `behavior`."""
        is_stable = not (behavior.is_random or behavior.is_nondeterministic)
        if not (self.api.is_operator and is_stable and call.arguments is not None and call.has_tensor_literal):
            return {}
        variants = run_in_isolation(iter_discriminating_inputs, self.api, self.recipes, self.environment, call)
        is_covered = self._has_nan_semantics()  # by the scenario `nan_input`
        return dict([item for item in variants if not (is_covered and item[0] == "nan_element")][:MAX_VARIANT_COUNT])

    def _has_nan_semantics(self) -> bool:
        """Return whether the API is an operator whose name or docstring mentions NaN."""
        return self.api.is_operator and bool(
            re.search(r"nan|\bNaN", self.api.short_name) or "NaN" in str(self.api.callee.__doc__)
        )

    def select_optional_parameters(self, call: CallSpec) -> list[LiveParameter]:
        """Return up to seven parameters that `call` omits and the recipes allow to vary, those in `gaps` first."""
        omitted = self.call_generator.get_omitted_parameters(call)
        omitted.sort(key=lambda parameter: parameter.name not in self.gaps)
        return [parameter for parameter in omitted if not self.recipes.matches_rule("left_alone", parameter.name)][:7]

    def list_values(self, parameter: LiveParameter) -> list[str]:
        """Return source for values of `parameter` other than its default and None."""
        values = [*vary_default(parameter.default), *list_registry_keys(self.api, parameter)]
        values += self.call_generator.argument_generator.generate_values(parameter)
        return [value for value in dict.fromkeys(values) if value.replace('"', "'") not in (parameter.default, "None")]

    def _vary_parameter(self, call: CallSpec, parameter: LiveParameter) -> list[CallSpec]:
        """Return up to eight copies of `call` that pass `parameter` a value other than its default and None.

        If the parameter is about NaN, the inputs contain one.
        """
        call = insert_nan(call) if "nan" in parameter.name.split("_") else call
        return [call.bind_argument(parameter.name, value) for value in self.list_values(parameter)][:8]

    def _generate_parameter_cases(self, call: CallSpec, min_score: int) -> Iterator[CandidateCase]:
        """Yield up to `MAX_PARAMETER_CASE_COUNT` new cases with at least `min_score` that add a parameter to `call`.

        A case for `out` may follow if the API's docstring has `out=None`, and `call` has arguments and no receiver.
        """
        cases = itertools.chain.from_iterable(
            self._find_new_case("parameter", self._vary_parameter(call, parameter), min_score, parameter.name)
            for parameter in self.select_optional_parameters(call)
            if not list_literal_modes(self.api, parameter)
        )
        yield from itertools.islice(cases, MAX_PARAMETER_CASE_COUNT)
        if "out=None" in (self.api.callee.__doc__ or "") and call.arguments and not call.receiver:
            result = self.basic_behavior.result if self.basic_behavior else []
            dtypes = [item.expected for item in result if item.kind == "dtype" and item.expected != "torch.float32"]
            out_call = call.bind_argument("out", f"torch.empty({', dtype='.join(['0', *dtypes[:1]])}){TO_DEVICE}")
            for case in self._find_new_case("parameter", [out_call], SCORE_WEAK, "out"):
                yield replace(case, outcome="", label="writes_to_out")

    def _generate_numeric_cases(self, behavior: ObservedBehavior) -> Iterator[CandidateCase]:
        """Yield the seed and statistics cases of a random call, or else its gradient and CPU parity cases.

        The latter two need an assertion on `result` or `output` in `behavior`, and CPU parity also a tensor literal.
        """
        if behavior.is_random:
            yield from run_in_isolation(numeric.generate_random_cases, self.environment, behavior.call)
        elif any(assertion.expression.partition(".")[0] in ("result", "output") for assertion in behavior.result):
            yield from run_in_isolation(numeric.generate_gradient_case, self.environment, behavior.call)
            if any(assertion.has_tensor_literal for assertion in (*behavior.result, *behavior.effects)):
                yield from run_in_isolation(numeric.generate_cpu_parity_case, self.environment, behavior.call)

    def _generate_error_cases(self, call: CallSpec) -> Iterator[CandidateCase]:
        """Yield up to two cases for errors that upstream tests met, or for a dimension of `call` that is out of range.

        `failures` is filtered and extended. An attribute read yields nothing.
        """
        if call.arguments is None:
            return
        names = call.argument_names + [parameter.name for parameter in self.select_optional_parameters(call)]
        failed_records = [record for record in self.recorded_calls if record["error"]]
        recorded_errors = {record["error"] for record in failed_records}
        calls = [call.bind_argument(name, "9") for name in names if name in ("dim", "dim0")]
        calls += samples.build_recorded_calls(self.call_generator, failed_records)
        portable = (failure for failure in self.failures if self._is_as_portable_as_basic(failure.call))
        self.failures = [item for item in portable if item.call.setup == call.setup or item.error in recorded_errors]
        self.failures.sort(key=lambda item: -difflib.SequenceMatcher(None, item.call.source, call.source).quick_ratio())
        self.find_valid_calls(calls, len(calls))
        distinct_failures: dict[str, CallAttempt] = {}
        for failure in sorted(self.failures, key=lambda failure: failure.error not in self.gaps):
            differs_in_receiver = failure.call.setup != call.setup and failure.call.arguments == call.arguments
            is_like_upstream = failure.call.origin == "recorded" or differs_in_receiver
            is_recorded = failure.error in recorded_errors and is_like_upstream
            is_intended = is_recorded or "Dimension out of range" in failure.message
            if failure.error and is_intended and not self.recipes.matches_rule("about_devices", failure.message):
                distinct_failures.setdefault(failure.error, failure)
        for failure in list(distinct_failures.values())[:2]:
            case = build_error_case(failure)
            yield replace(case, outcome="rejects_out_of_range_dim") if "Dimension out of" in failure.message else case


def _is_uniform(behavior: ObservedBehavior | None) -> bool:
    """Return whether the result of `behavior` is one tensor, whose elements are equal."""
    return any(
        item.expression == "result" and item.expects_uniform_tensor for item in (behavior.result if behavior else ())
    )


def reset_call(call: CallSpec) -> CallSpec:
    """Return `call` without what the observer added. A follow-up that came with its inputs is kept, as a template."""
    lines = (
        line for line in call.follow_up if call.origin in ("moduleinfo", "closure") and not re.match(r"for | ", line)
    )
    template = tuple(re.sub(rf"\b{call.result_name}\b", "{it}", line) for line in lines)
    cleanup = () if call.state_expressions else call.cleanup
    return call.copy_with(cleanup=cleanup, state_expressions=(), result_name="result", wrapper="{}", follow_up=template)


def _get_tensor_mask(call: CallSpec) -> list[bool]:
    """Return for each positional argument of `call` whether it moves something to the device, as a tensor does."""
    return [TO_DEVICE in argument.value for argument in call.arguments or () if not argument.by_keyword]
