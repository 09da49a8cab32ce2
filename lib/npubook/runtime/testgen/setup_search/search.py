"""Orders the strategies of the setup search, from the shortest test to the longest."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from ..api_body import ApiBody
from ..attempts import CallAttempt
from ..call_spec import CallSpec, Setup, find_assigned_names
from ..executor import map_in_isolation, run_in_isolation
from ..inputs.candidates import CallGenerator
from ..inputs.combinations import interleave_groups
from ..inputs.samples import build_registered_calls
from ..literals import TO_DEVICE
from ..variations import list_literal_modes
from .ambient_state import (
    build_config_calls,
    iter_clock_setups,
    iter_context_setups,
    iter_switch_setups,
    iter_variable_setups,
)
from .callers import slice_caller_arguments
from .capture import Capture, capture_inputs
from .closures import build_closure_calls
from .derived_values import DerivedValue, iter_derived_values, select_derived_values
from .hill_climbing import iter_climbed_calls
from .instances import INIT_PROCESS_GROUP, InstanceSearch
from .inverses import build_inverse_calls
from .reduction import carve_workloads, convert_to_call
from .replay import iter_replayed_calls
from .sequences import SequenceSearch
from .stabilization import has_unstable_literal, merge_captures
from .use_cases import select_use_cases
from .workloads import build_caller_workloads, list_callers, list_recipe_workloads, prune_setup

MAX_CONSTRUCTOR_DEPTH, MAX_SETUP_COUNT, MAX_CALL_COUNT = 3, 8, 120
MAX_DERIVED_CALL_COUNT, MAX_REPLAY_COUNT = 6, 3
MAX_FULL_SEARCH_COUNT, MAX_SLOW_SEARCH_COUNT = 4, 2
_OPPOSITE_FLAGS: dict[str | None, list[str]] = {"True": ["False"], "False": ["True"]}
_INTEGER_DEVICE_TENSOR = re.compile(rf"(torch\.tensor\([][\d, ]+\)){re.escape(TO_DEVICE)}")


class SetupSearch:
    """Generates calls of the API of `generator` that need more setup than the recipes give."""

    def __init__(self, generator: CallGenerator) -> None:
        """Store `generator`. Nothing is run yet."""
        self.generator, self.api = generator, generator.api
        self.instance_search = InstanceSearch(generator.api, generator.recipes, generator.environment)
        self._sequence_search: SequenceSearch | None = None

    def find_instances(self) -> None:
        """Give the generator verified instances for the API's parameters, and receivers if it has none.

        An abstract method gets receivers that have one of torch's implementations of it.
        """
        api, generator, search = self.api, self.generator, self.instance_search
        search.find_parameter_instances(api.name, api.callee, generator.signatures, MAX_CONSTRUCTOR_DEPTH)
        if generator.has_receiver and (api.is_abstract or not generator.receiver_setups):
            is_suitable = api.is_implemented_by if api.is_abstract else api.is_defined_for
            setups = generator.select_valid_setups(generator.recipe_setups, is_suitable) if api.is_abstract else []
            sources = search.find_instances(api.owner_class, MAX_CONSTRUCTOR_DEPTH - 1, is_suitable)
            setups += map(generator.build_deterministic_setup, sources)
            setups.sort(key=lambda setup: f".{api.short_name}(" in "".join(setup))
            generator.receiver_setups = setups or generator.receiver_setups
        if self._may_search and not api.is_operator and generator.has_guessed_input():
            groups = self._iter_captured_groups(self._iter_workloads(), only_observed=True)
            generator.prefer_calls(next(filter(None, groups), []))

    @functools.cached_property
    def _may_search(self) -> bool:
        """Whether a setup can change what the API does, and the API cannot block, so that each call times out."""
        body = ApiBody(self.api)
        is_constant = not (self.api.is_abstract or self.api.is_constructor) and (body.is_empty or body.always_raises)
        matches_rule = functools.partial(self.generator.recipes.matches_rule, text=self.api.name)
        return not (is_constant or (matches_rule("no_setup") and not matches_rule("ends_lifetime")))

    @functools.cached_property
    def _is_full_search(self) -> bool:
        """Whether this is one of the first `MAX_FULL_SEARCH_COUNT` searches of the job to need a strategy."""
        return next(self.generator.recipes.search_counter) < MAX_FULL_SEARCH_COUNT

    def iter_call_groups(self, get_failures: Callable[[], list[CallAttempt]]) -> Iterator[list[CallSpec]]:
        """Yield a list of calls for each strategy. `get_failures` returns the failed attempts so far.

        There are none for an API that may block, or that has failed for lack of a package.
        """
        messages = [failure.message for failure in get_failures()]
        if not self._may_search or (messages and all(text.startswith("ModuleNotFoundError") for text in messages)):
            return
        results = self.generator.search_results
        results["call groups"], groups = itertools.tee(results.get("call groups") or self._iter_strategy_groups())
        yield from groups
        failures = (item for item in get_failures() if self.generator.recipes.matches_rule("needs_group", item.message))
        calls = dict.fromkeys(failure.call for failure in failures if INIT_PROCESS_GROUP not in failure.call.source)
        yield [call.copy_with(setup=(INIT_PROCESS_GROUP, *call.setup)) for call in calls][:MAX_CALL_COUNT]

    def _iter_strategy_groups(self) -> Iterator[list[CallSpec]]:
        """Yield the calls of each strategy that is independent of earlier attempts. Later searches reuse them.

        After `MAX_FULL_SEARCH_COUNT` searches of a job, only the use cases are tried.
        """
        if not self._is_full_search:
            yield from self._iter_captured_groups(self._get_use_cases())
            return
        setups: list[Setup] = self.generator.receiver_setups[:3] if self.generator.has_receiver else [()]
        is_tensor_method = self.api.is_operator and self.generator.has_receiver
        if setups and self.api.is_callable:
            yield self._build_calls(setups, only_derived=True)
            yield self._build_option_calls(setups)
            yield build_inverse_calls(self.generator)
            yield build_closure_calls(self.generator)
            yield build_config_calls(self.generator)
            yield self._build_calls([(*line, *setups[0]) for line in iter_clock_setups(ApiBody(self.api))])
        yield from () if is_tensor_method else self._iter_captured_groups(self._iter_workloads())
        yield from self._iter_generated_groups(setups) if setups else ()
        yield from () if is_tensor_method else self._iter_ambient_groups(setups[:1])

    def iter_costly_call_groups(self, has_valid_call: Callable[[], bool]) -> Iterator[list[CallSpec]]:
        """Yield a list of calls for each strategy that takes seconds or gives a long test, for an API without a case.

        Carving and the slow workloads are used for the first `MAX_SLOW_SEARCH_COUNT` APIs of a job that no other
        workload reaches. Hill climbing is used unless `has_valid_call()`.
        """
        if not (self._may_search and self._is_full_search):
            return
        workloads = [] if self.api.is_operator and self.generator.has_receiver else list(self._iter_workloads())
        if self._sequence_search:
            yield self._build_calls(self._sequence_search.list_pair_setups()[:MAX_SETUP_COUNT])
        yield build_registered_calls(self.generator)
        yield from self._iter_replayed_groups(workloads)
        if self.api.code_object and self.api.is_callable and not has_valid_call():
            yield run_in_isolation(iter_climbed_calls, self.generator)
        is_reached = any(self._capture_inputs(workload).is_reached for workload in workloads)
        if not is_reached and next(self.generator.recipes.slow_search_counter) < MAX_SLOW_SEARCH_COUNT:
            yield from self._iter_carved_groups()
            for workload in list_recipe_workloads(self.generator, "slow_workloads"):
                yield self._build_rebuilt_calls(self._capture_inputs(workload))
                yield from self._iter_replayed_groups([workload])

    def substitute_workload_values(self, call: CallSpec) -> list[CallSpec]:
        """Return copies of `call` in which one argument is an object that a workload of the recipes has built."""
        generator, calls, own_names = self.generator, [], find_assigned_names("\n".join(call.setup))
        parameters = [item for item in itertools.chain(*generator.signatures[:1]) if item.default in (None, "None")]
        parameters = [item for item in parameters if not generator.argument_generator.is_excluded(item)]
        for workload in list_recipe_workloads(generator, "workloads") if parameters and self._may_search else ():
            values = self._find_derived_values([workload])[workload]
            values = [item for item in values if re.split(r"\W", item.expression)[0] not in own_names]
            for parameter in parameters:
                for value in select_derived_values(values, parameter):
                    prefix = prune_setup(CallSpec(value, None, workload), False).setup
                    calls.append(call.copy_with(setup=(*prefix, *call.setup)).bind_argument(parameter.name, value))
        return calls

    def vary_constructor(self, call: CallSpec) -> list[CallSpec]:
        """Return copies of `call` whose receiver has one more constructor option that the API reads."""
        if not call.receiver or self.api.is_operator:
            return []
        setups = SequenceSearch(self.generator, self.instance_search).iter_constructor_options(call.setup)
        return [call.copy_with(setup=setup) for setup in setups]

    def _find_derived_values(self, setups: list[Setup]) -> dict[Setup, list[DerivedValue]]:
        """Return the values that are reachable from the variables of each of `setups`, which is run only once."""
        results = self.generator.search_results.setdefault("derived values", {(): []})

        def list_values(setup: Setup) -> tuple[Setup, list[DerivedValue]]:
            """Return `setup` with its values, of which it has none if it raises."""
            with contextlib.suppress(Exception):
                return setup, list(iter_derived_values(self.generator, setup))
            return setup, []

        new_setups = [setup for setup in setups if setup not in results]
        results.update(map_in_isolation(list_values, new_setups, bool, len(new_setups)))
        return {setup: results.setdefault(setup, []) for setup in setups}

    def _iter_carved_groups(self) -> Iterator[list[CallSpec]]:
        """Yield the calls that are carved from upstream tests, then calls on carved instances of the API's class."""
        api, generator = self.api, self.generator
        qualifier = api.parent_name.rpartition(".")[2]
        if api.is_callable:
            workloads = carve_workloads(generator, api.expression.rpartition(".")[2], qualifier)
            yield [call for workload in workloads if (call := convert_to_call(generator, workload))]
        for workload in carve_workloads(generator, qualifier, qualifier) if generator.has_receiver else ():
            receiver_source = "\n".join([*workload[:-1], workload[-1].partition(" = ")[2]])
            yield [
                call.copy_with(origin="carved") for call in self._build_calls([generator.build_setup(receiver_source)])
            ]

    def _get_use_cases(self) -> list[Setup]:
        """Return the use cases that reach the API, which are selected only once."""
        results: dict[str, list[Setup]] = self.generator.search_results
        if "use cases" not in results:
            results["use cases"] = select_use_cases(self.generator)
        return results["use cases"]

    def _iter_workloads(self) -> Iterator[Setup]:
        """Yield the use cases that reach the API, the recipes' workloads, and without such use cases its callers."""
        yield from self._get_use_cases()
        yield from list_recipe_workloads(self.generator, "workloads")
        yield from list_recipe_workloads(self.generator, "contexts")
        results = self.generator.search_results
        for name in () if self._get_use_cases() else list_callers(self.generator):
            if name not in results:
                results[name] = build_caller_workloads(self.generator, name)
            yield from results[name]

    def _capture_inputs(self, workload: Setup) -> Capture:
        """Return the reproducible inputs that `workload` gives, and import its modules here for all later forks."""
        results: dict[Setup, Capture] = self.generator.search_results

        def run_workload() -> Capture:
            """Run `workload` in a forked process, and return its capture, which is empty after a crash."""
            return next(iter(run_in_isolation(capture_inputs, self.generator, workload)), Capture())

        if workload not in results:
            capture = run_workload()
            for name in capture.module_names:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
            is_rerun = has_unstable_literal(capture, workload)
            results[workload] = merge_captures(capture, run_workload()) if is_rerun else capture
        return results[workload]

    def _build_rebuilt_calls(self, capture: Capture) -> list[CallSpec]:
        """Return the calls of `capture` that do not need its workload, or else generated ones on its receivers.

        The arguments of each call are also passed to the first receiver of the class recipe.
        """
        setups = self.generator.receiver_setups[: "make" in self.generator.class_recipe]
        calls = [*capture.calls, *map(_keep_integers_on_cpu, capture.calls)]
        calls += [call.copy_with(setup=setup) for setup in setups for call in capture.calls]
        return list(dict.fromkeys(calls)) or self._build_calls(capture.receiver_setups)

    def _iter_captured_groups(
        self, workloads: Iterable[Setup], only_observed: bool = False
    ) -> Iterator[list[CallSpec]]:
        """Yield for each of `workloads` the calls that are rebuilt or resumed from it, and those after its end.

        A resumed call of a method comes first, because its receiver has the state that torch gave it. A use case with
        resumed calls needs none after its end.
        """
        for workload in workloads:
            capture = self._capture_inputs(workload)
            resumed = (prune_setup(call, True) for call in capture.resumed_calls)
            groups = [self._build_rebuilt_calls(capture), list(dict.fromkeys(resumed))]
            yield interleave_groups(groups[:: -1 if self.generator.has_receiver else 1])
            if not (only_observed or (capture.resumed_calls and workload in self._get_use_cases())):
                derived = self._build_calls(capture.dependent_setups, only_derived=not self.generator.has_receiver)
                calls = [*capture.dependent_calls, *derived[:MAX_DERIVED_CALL_COUNT]]
                yield list(dict.fromkeys(prune_setup(call, keeps) for keeps in (False, True) for call in calls))

    def _iter_replayed_groups(self, workloads: Iterable[Setup]) -> Iterator[list[CallSpec]]:
        """Yield the replayed calls of the first `workloads` that reach the API."""
        api = self.api
        if api.is_callable and inspect.isfunction(api.callee.__init__ if api.is_constructor else api.raw_object):
            reaching = (workload for workload in workloads if self._capture_inputs(workload).is_reached)
            for workload in itertools.islice(reaching, MAX_REPLAY_COUNT):
                importer_name = self._capture_inputs(workload).importer_name
                yield run_in_isolation(iter_replayed_calls, self.generator, workload, importer_name)

    def _iter_ambient_groups(self, setups: list[Setup]) -> Iterator[list[CallSpec]]:
        """Yield calls on `setups` after a change of a global setting or a module variable, and inside a context."""
        generator, search = self.generator, self.instance_search
        sources = [iter_variable_setups(generator, search), list_recipe_workloads(generator, "contexts")]
        if not generator.has_receiver:
            sources = [iter_switch_setups(generator), *sources, iter_context_setups(generator, search)]
        for prefixes in sources:
            yield self._build_calls([(*prefix, *setup) for prefix in prefixes for setup in setups][:MAX_SETUP_COUNT])

    def _iter_generated_groups(self, setups: list[Setup]) -> Iterator[list[CallSpec]]:
        """Yield a list of calls on `setups` for each strategy that needs no workload.

        They are the arguments of torch's own callers, inferred types, calls that populate the state first, and
        receivers other than the recipe's.
        """
        if self.api.is_callable:
            yield self._build_caller_calls(setups)
            yield self._build_inferred_calls(setups[0])
        self._sequence_search = SequenceSearch(self.generator, self.instance_search)
        for extended_setups in self._sequence_search.iter_setup_groups(setups[0]):
            yield self._build_calls(extended_setups[:MAX_SETUP_COUNT])
        if "make" in self.generator.class_recipe and self.generator.has_receiver and not self.api.is_operator:
            sources = self.instance_search.find_instances(self.api.owner_class, 1, self.api.is_defined_for)
            yield self._build_calls(list(map(self.generator.build_deterministic_setup, sources)))

    def _build_caller_calls(self, setups: list[Setup]) -> list[CallSpec]:
        """Return calls on each of `setups` with the arguments that torch's own callers pass."""
        api, generator = self.api, self.generator
        name = api.expression.rpartition(".")[2]
        owner_name = api.owner_class.__name__ if api.owner_class else ""
        rows = slice_caller_arguments(generator.argument_generator, name, generator.signatures[0], owner_name)
        return [generator.build_call(row, setup) for setup in setups for row in rows if row][:MAX_CALL_COUNT]

    def _build_calls(self, setups: list[Setup], only_derived: bool = False) -> list[CallSpec]:
        """Return calls on each of `setups` in turn, which prefer arguments that are derived from that setup.

        With `only_derived`, a setup that offers no such argument gives no calls.
        """
        generator, groups = self.generator, []
        if not self.api.is_callable:
            return [generator.build_call(None, setup) for setup in setups]
        parameters = [item for item in itertools.chain(*generator.signatures) if item.default in (None, "None")]
        values_by_setup = self._find_derived_values(setups if parameters else [])
        max_count = 40 if len(setups) < 3 else 16
        for setup in setups:
            values = values_by_setup.get(setup, [])
            derived = {parameter.name: select_derived_values(values, parameter) for parameter in parameters}
            if any(derived.values()) or not only_derived:
                generate = generator.argument_generator.generate_arguments
                optional = any(derived[item.name] for item in parameters if item.default)
                options = itertools.product(generator.signatures[:3], (False, True)[: 1 + optional])
                rows = interleave_groups(generate(item, max_count, is_full, derived) for item, is_full in options)
                groups.append([generator.build_call(row, setup) for row in rows])
        return interleave_groups(groups)[:MAX_CALL_COUNT]

    def _build_inferred_calls(self, setup: Setup) -> list[CallSpec]:
        """Return calls on `setup` whose unannotated parameters get inferred values, a peer of the receiver or None."""
        generator, signature = self.generator.argument_generator, self.generator.signatures[0]
        parameters = [item for item in signature if item.default is None and not item.annotation]
        peers = [self._build_peer(setup)] if self.generator.has_receiver else []
        inferred = {item.name: [*generator.generate_inferred_values(item), *peers, "None"] for item in parameters}
        rows = generator.generate_arguments(signature, MAX_CALL_COUNT, False, inferred) if inferred else []
        return [self.generator.build_call(row, setup) for row in rows]

    def _build_peer(self, setup: Setup) -> str:
        """Return source for another instance of the class of the receiver of `setup`, or else for the receiver."""
        prefix = f"{self.generator.receiver_name} = "
        others = (other[0] for other in self.generator.receiver_setups if other != setup and len(other) == 1)
        return next(others, prefix + self.generator.receiver_name).removeprefix(prefix)

    def _build_option_calls(self, setups: list[Setup]) -> list[CallSpec]:
        """Return the first calls on `setups` with each boolean option inverted, and with each documented mode."""
        calls = (call for call in self.generator.generate_calls() if call.setup in setups)
        return [
            call.bind_argument(parameter.name, value)
            for call in itertools.islice(calls, 12)
            for parameter in self.generator.get_omitted_parameters(call)
            if not self.generator.recipes.matches_rule("left_alone", parameter.name)
            for value in _OPPOSITE_FLAGS.get(parameter.default) or list_literal_modes(self.api, parameter)
        ][:MAX_CALL_COUNT]


def _keep_integers_on_cpu(call: CallSpec) -> CallSpec:
    """Return `call` with the integer tensors of its arguments left on the CPU, as lengths and sizes must be."""
    for argument in call.arguments or ():
        call = call.bind_argument(argument.name, _INTEGER_DEVICE_TENSOR.sub(r"\1", argument.value))
    return call
