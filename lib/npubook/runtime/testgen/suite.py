"""Collects the candidate cases of an API, validates them, and selects those of its test file."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from .api_body import ApiBody
from .cases import CandidateCase, build_weak_case
from .class_patches import restore_patched_classes
from .consumers import CONSUMER_HELPERS
from .contracts import generate_contract_cases, generate_stateless_class_case
from .defining_cases import DEFINING_HELPERS
from .executor import run_in_isolation
from .feedback.injection.search import InjectionStage
from .feedback.protocols import build_override_case, generate_context_cases, generate_transfer_cases
from .feedback.search import BodySearch
from .feedback.selection import KillMatrix
from .feedback.shared_variables import add_variable_cleanups, select_named_variables
from .feedback.source_mutants import SourceMutant, is_diagnostic_mutant, is_major_mutant
from .feedback.stored_values import add_store_assertions
from .formatter import format_test_file
from .live_api import LiveApi, is_context_manager
from .mutation import get_rejection_reasons
from .naming import index_by_name, name_case
from .numeric import relax_convolution_tolerance
from .portability import find_cpu_only_cases
from .scenarios import ScenarioGenerator

MAX_CASE_COUNT, MAX_CLASS_CASE_COUNT = 14, 24
TARGET_CASE_COUNT = 9
"""The size up to which a file is filled with cases that kill no further mutant."""
MAX_MEMBER_COUNT, MAX_SEARCHED_MEMBER_COUNT, MAX_SPY_COUNT = 20, 2, 3
MAX_SEARCH_CALL_COUNT, MAX_SEARCH_CASE_COUNT = 1000, 120
"""The numbers of trial calls and of valid cases, for the API and its members, after which no search starts."""
MAX_BRIEF_SURVIVOR_RATIO = 0.15
_REQUIRED_SCENARIOS = (
    *("basic", "gradient", "matches_cpu", "statistics", "nan_input"),
    *(
        "consumer",
        "near_miss",
        "reverse",
        "independent_copy",
        "hook_order",
        "modes",
        "equality",
        "special_values",
        "fields",
        "protocol",
        "override",
    ),
)
_SECONDARY_SCENARIOS = ("raises", "delegation", "override")
"""The scenarios that do not make a test file by themselves."""
_BUILTIN_CALLS = {
    r"(\w+)\.__(str|repr|len|iter|next|bool|int|float|reversed)__\(\)": r"\2(\1)",
    r"(\w+)\.__call__\(": r"\1(",
    r"(\w+)\.__getitem__\((.*)\)$": r"\1[\2]",
    r"(\w+)\.__contains__\((.*)\)$": r"\2 in \1",
    r"(\w+)\.__eq__\((.*)\)$": r"\1 == \2",
    r"^(\w+)\.__setitem__\(([^,]*), (.*)\)$": r"\1[\2] = \3",
    r"^(\w+)\.__delitem__\((.*)\)$": r"del \1[\2]",
    r"(\w+)\.__deepcopy__\(.*\)$": r"copy.deepcopy(\1)",
}
"""The usual syntax for the call of a special method, as a pattern and its replacement."""
_IMPLICIT_METHOD = re.compile(r"__(\w*init\w*|new|del|enter|exit|[gs]etattr\w*|reduce\w*|torch_\w+|class_getitem)__")
"""The special methods that only the interpreter or torch calls."""


class SuiteBuilder:
    """Builds the cases of the API of `generator`.

    Attributes:
        body: The Python functions of the API.
        dropped: The reason for each case that failed validation, by name.
    """

    def __init__(self, generator: ScenarioGenerator) -> None:
        """Parse the body of the API, generate its mutants, and register the helpers of its cases."""
        self.generator, self.api, self.body = generator, generator.api, ApiBody(generator.api)
        generator.environment.helper_sources.update(CONSUMER_HELPERS | DEFINING_HELPERS)
        self.dropped: dict[str, str] = {}
        self._matrix = KillMatrix(self.body, generator.environment)
        self._cases: list[CandidateCase] = []
        self._member_search_counter = itertools.count()
        self._searches: list[BodySearch] = []

    @property
    def _may_search(self) -> bool:
        """Whether the work so far is within `MAX_SEARCH_CALL_COUNT` and `MAX_SEARCH_CASE_COUNT`."""
        call_count = sum(search.explored_count for search in self._searches)
        return call_count < MAX_SEARCH_CALL_COUNT and len(self._cases) < MAX_SEARCH_CASE_COUNT

    def build_cases(self, is_brief: bool = False) -> list[CandidateCase]:
        """Return the cases of the test file; none unless one checks a result or an effect, if the API can have any.

        With `is_brief`, the search stops after the simple inputs, if they give such a check and leave no more than
        `MAX_BRIEF_SURVIVOR_RATIO` of the major mutants.
        """
        self._add_cases(self.generator, [*self.generator.generate_cases(), *generate_contract_cases(self.generator)])
        self._add_cases(self.generator, self._generate_protocol_cases())
        if is_brief and self._is_informative(self._cases) and self._matrix.list_survivors():
            search = BodySearch(self.generator, self.body)
            self._add_cases(self.generator, search.generate_path_cases(search.list_simple_seeds()))
        major_count = sum(is_major_mutant(self.body, item) for item in self._matrix.mutants)
        is_brief = is_brief and len(self._list_major_survivors()) <= MAX_BRIEF_SURVIVOR_RATIO * major_count
        if not (is_brief and self._is_informative(self._cases)):
            self._add_searched_cases()
        cases, survivors = self._select_cases(), frozenset(self._matrix.list_survivors())
        if not is_brief:
            cases, survivors = add_store_assertions(
                self.body, self.generator.environment, cases, self._cases, survivors
            )
        self.body.settled_survivors = survivors
        return cases if self.body.always_raises or self._is_informative(cases) or self._reports_absence(cases) else []

    def _reports_absence(self, cases: list[CandidateCase]) -> bool:
        """Return whether one of `cases` expects the API's own error for a missing resource, at which all calls end."""
        failures = [item for item in self.generator.failures if item.error]
        is_unavailable = all(self.generator.recipes.matches_rule("missing_resource", item.message) for item in failures)
        expects_message = any("assertRaisesRegex(" in line for case in cases for line in case.body)
        return bool(failures) and is_unavailable and expects_message and not self.generator.valid_calls

    def _add_searched_cases(self) -> None:
        """Add the cases that the searches find for the surviving mutants of the API, and of its members if a class."""
        if self._matrix.list_survivors() or self.body.is_empty:
            self._add_body_cases(self.generator)
        members = sorted(
            filter(self._is_testable_member, self.body.members),
            key=lambda name: (_is_private(name), -self._count_survivors(name)),
        )
        self._add_member_cases(members)
        if self.api.is_constructor and not self.generator.basic_call:
            self._add_cases(self.generator, generate_stateless_class_case(self.generator))
            for name in filter(lambda name: not name.startswith("_"), members[:MAX_MEMBER_COUNT]):
                self._add_empty_member_case(name)
        elif self.api.is_abstract and not self._is_informative(self._cases):  # torch's implementations do nothing
            self._add_empty_case(self.generator)

    def _is_informative(self, cases: list[CandidateCase]) -> bool:
        """Return whether `cases` can make a test file: one checks a result or an effect, if the API can have any."""
        primary = (case for case in cases if case.faults and case.scenario not in _SECONDARY_SCENARIOS)
        primary = (case for case in primary if "empty" not in case.scenario)
        # That a call returns None shows something only if it could raise or return a value, or is meant to do nothing.
        is_validator = (self.body.can_reject or self.body.returns_value) and not self.body.find_stored_attributes()
        has_errors = any(case.scenario == "raises" for case in cases)
        accepts_none = is_validator or has_errors or self.body.is_empty
        return any(case.faults != ("not_none",) or accepts_none for case in primary)

    def _generate_protocol_cases(self) -> Iterator[CandidateCase]:
        """Yield the cases for a `__torch_function__` override, `with` and `cpu()`, where they apply."""
        behavior, environment = self.generator.basic_behavior, self.generator.environment
        if first_call := self.generator.basic_call or next(iter(self.generator.valid_calls), None):
            yield from filter(None, [build_override_case(self.body, environment, first_call)])
        for call in self.generator.valid_calls[:1] if self.api.short_name == "cpu" else ():
            yield from run_in_isolation(generate_transfer_cases, environment, call) if call.receiver else ()
        is_context = "__enter__" in self.body.members or is_context_manager(self.api.raw_object)
        if behavior.call.is_context if behavior else is_context:
            for call in [behavior.call] if behavior else self.generator.valid_calls[:2]:
                yield from run_in_isolation(generate_context_cases, environment, call) if self.body.functions else ()

    def _add_body_cases(self, generator: ScenarioGenerator) -> None:
        """Add the cases of the API of `generator` that take new paths, then those that kill surviving mutants.

        The search is shorter for a member of the class, and for an API with only minor survivors.
        """
        list_survivors = self._matrix.list_survivors
        is_thorough = generator is self.generator and any(is_major_mutant(self.body, item) for item in list_survivors())
        search = BodySearch(generator, self.body, is_thorough)
        self._searches.append(search)
        self._add_cases(generator, search.generate_path_cases(search.list_simple_seeds()))
        if self.api.is_operator and generator.basic_behavior and generator.basic_behavior.is_tensor_like:
            return  # its scenarios already vary the inputs
        if self._may_search and self._needs_setup_search(generator):
            self._add_cases(generator, search.generate_path_cases(search.list_searched_seeds()))
        survivors = list_survivors() if self._may_search else []
        self._add_cases(
            generator, [*search.generate_survivor_cases(survivors), *search.generate_message_cases(survivors)]
        )
        self._add_cases(generator, itertools.islice(search.generate_spy_cases(list_survivors()), MAX_SPY_COUNT))
        self._add_injected_cases(search)
        survivors = self._list_major_survivors() if generator is self.generator or self._may_search else []
        indices = [self.body.members.get(generator.api.short_name)] if generator is not self.generator else None
        survivors = [item for item in survivors if not indices or item.node_id.function_index in indices]
        self._add_cases(generator, search.generate_compound_cases(survivors))

    def _list_major_survivors(self) -> list[SourceMutant]:
        """Return the major mutants that survive, other than those in the logging of the API."""
        survivors = [item for item in self._matrix.list_survivors() if is_major_mutant(self.body, item)]
        return [item for item in survivors if not is_diagnostic_mutant(self.body, item)]

    def _add_injected_cases(self, search: BodySearch) -> None:
        """Add cases with injected state for the major survivors of the API of `search`.

        While none of its cases checks a result or an effect, doubles replace the arguments and then the receiver,
        unless the API is a computation on tensors. Of a class, no private member is searched, and no method is called
        on a double.
        """
        generator, is_member = search.generator, search.generator is not self.generator
        if is_member and _is_private(generator.api.short_name):
            return

        def is_tested() -> bool:
            """Return whether a case of the API of `search` checks a result or an effect."""
            cases = [case for case in self._cases if not is_member or case.subject == generator.api.short_name]
            return self._is_informative(
                [case for case in cases if case.scenario == "raises" or case.checks != ("error",)]
            )

        def add_stage(stage: InjectionStage, mutants: list[SourceMutant]) -> None:
            """Add the cases that `stage` gives for the major ones of `mutants`."""
            major_mutants = [item for item in mutants if is_major_mutant(self.body, item)]
            self._add_cases(generator, search.generate_injected_cases(major_mutants, stage))

        if self.body.always_raises or is_tested():
            add_stage("state", self._matrix.list_survivors())
            return
        add_stage("arguments", self._matrix.mutants)
        is_stuck = not (is_member or is_tested()) and self._matrix.list_survivors()
        is_computation = generator.api.is_operator or generator.api.short_name == "forward"
        if is_stuck and generator.call_generator.has_receiver and not (generator.api.is_abstract or is_computation):
            add_stage("receiver", self._matrix.mutants)

    def _needs_setup_search(self, generator: ScenarioGenerator) -> bool:
        """Return whether the API of `generator` has a major survivor outside its logging.

        A member of a class needs several that no case reaches, and only `MAX_SEARCHED_MEMBER_COUNT` are searched.
        """
        survivors = self._list_major_survivors()
        if generator is self.generator:
            return bool(survivors)
        indices = [item.node_id.function_index for item in survivors if not self._matrix.is_reached(item)]
        has_several = indices.count(self.body.members[generator.api.short_name]) > 1
        return has_several and next(self._member_search_counter) < MAX_SEARCHED_MEMBER_COUNT

    def _count_survivors(self, name: str) -> int:
        """Return the number of surviving mutants in the member `name` of the class."""
        return sum(item.node_id.function_index == self.body.members[name] for item in self._matrix.list_survivors())

    def _is_testable_member(self, name: str) -> bool:
        """Return whether a test may call the member `name` of the class."""
        rules, recipes = ("never_call", "needs_device", "of_host"), self.generator.recipes
        is_excluded = any(recipes.matches_rule(rule, f"{self.api.name}.{name}") for rule in rules)
        return not (is_excluded or _IMPLICIT_METHOD.fullmatch(name))

    def _add_member_cases(self, names: list[str]) -> None:
        """Add a basic case for each of the first members `names` of the class that have survivors, then search them.

        The members with the most survivors are searched first, as long as the limits allow.
        """
        generators: dict[str, ScenarioGenerator] = {}
        for name in itertools.islice(filter(self._count_survivors, names), MAX_MEMBER_COUNT):
            with contextlib.suppress(Exception):
                api = LiveApi(f"{self.api.name}.{name}")
                generator = ScenarioGenerator(api, self.generator.recipes, self.generator.environment, [], [])
                if api.is_abstract:
                    self._add_cases(generator, generate_contract_cases(generator))
                else:
                    self._add_cases(generator, filter(None, [generator.generate_basic_case()]))
                    generators[name] = generator
        for name in sorted(generators, key=lambda name: (_is_private(name), -self._count_survivors(name))):
            if self._may_search and self._count_survivors(name):
                with contextlib.suppress(Exception):
                    self._add_body_cases(generators[name])

    def _add_empty_member_case(self, name: str) -> None:
        """Add a required case that calls the method `name` of the class, if it is empty by design."""
        with contextlib.suppress(Exception):
            api = LiveApi(f"{self.api.name}.{name}")
            if ApiBody(api).is_empty and not api.is_abstract:
                self._add_empty_case(ScenarioGenerator(api, self.generator.recipes, self.generator.environment, [], []))

    def _add_empty_case(self, generator: ScenarioGenerator) -> None:
        """Add a required case that the first valid call of the API of `generator` returns None, if it does."""
        for call in generator.find_valid_calls(generator.generate_recipe_calls(), 1):
            cases = filter(None, (build_weak_case("protocol", item) for item in generator.observe_behavior(call)))
            name = f"test_{generator.api.short_name}_returns_none"
            named_cases = [replace(case, name=name) for case in cases if case.faults == ("not_none",)]
            self._cases += self._validate_cases(generator.api, named_cases)

    def _validate_cases(self, api: LiveApi, cases: Iterable[CandidateCase]) -> list[CandidateCase]:
        """Return those of `cases` that pass mutation testing against `api` and need no CPU; drop the others."""
        named_cases, environment = index_by_name(cases), self.generator.environment
        if not named_cases:
            return []
        code = format_test_file(api.name, environment, {name: case.body for name, case in named_cases.items()}, "")
        faults = {name: case.faults for name, case in named_cases.items()}
        reasons = get_rejection_reasons(api, self.generator.recipes, environment, code, faults)
        cpu_only_errors = find_cpu_only_cases(self.generator.recipes, environment, named_cases)
        reasons.update({name: f"fails: {error}" for name, error in cpu_only_errors.items()})
        for name, case in named_cases.items():
            # A path may return only the receiver, or have its effect elsewhere. Source mutants judge its case.
            if case.scenario == "branch" and reasons.get(name) in ("blind: idle", "blind: wrong"):
                named_cases[name] = replace(case, faults=("noop",))
                del reasons[name]
        self.dropped.update(reasons)
        return [case for name, case in named_cases.items() if name not in reasons]

    def _add_cases(self, generator: ScenarioGenerator, cases: Iterable[CandidateCase]) -> None:
        """Name and validate `cases`, of the API of `generator`, and run the valid ones on the surviving mutants."""
        api = generator.api
        if not self.body.returns_value and any(generator.call_generator.signatures):
            cases = (replace(case, outcome="accepts") if case.faults == ("not_none",) else case for case in cases)
        cases = [restore_patched_classes(generator.environment, case) for case in cases]
        variables = select_named_variables(self.body, generator.observer.state_accessors)
        cases = add_variable_cleanups(generator.environment, variables, cases)
        cases = self._validate_cases(api, [name_case(api.short_name, case) for case in cases])
        if api is not self.api:
            cases = [_convert_member_case(api.short_name, case) for case in cases]
        self._matrix.add_cases(cases)
        self._cases += cases

    def _select_cases(self) -> list[CandidateCase]:
        """Return the required cases, those that add kills or branches, and others up to `TARGET_CASE_COUNT`.

        Cases that only repeat a call with other inputs are among the others only if the API has no mutants, and
        does more than store its arguments.
        """
        gaps = self.generator.gaps
        optional_scenarios = ("branch", "method", "message", "delegation")
        scenario_cases = [case for case in self._cases if not (case.is_optional or case.scenario in optional_scenarios)]
        required = [
            case
            for case in scenario_cases
            if case.scenario in _REQUIRED_SCENARIOS or case.subject in gaps or any(gap in case.scenario for gap in gaps)
        ][:TARGET_CASE_COUNT]
        others = [case for case in self._cases if case.scenario != "raises"]
        required = required or sorted(others, key=lambda case: case.faults == ("not_none",))[:1]
        errors = [case for case in self._cases if case.scenario == "raises" and "mock." not in "".join(case.body)]
        if required and not (self.body.returns_value or self.body.members):  # the plainest rejection of a validator
            required += sorted(errors, key=lambda case: (len(case.body), len(case.body[-1])))[:1]
        max_count = MAX_CLASS_CASE_COUNT if self.body.members else MAX_CASE_COUNT
        selected = {**{case: case for case in required}, **self._matrix.select_cases(required, max_count)}
        only_stores = any(case.outcome == "stores_arguments" for case in required)
        for case in scenario_cases:
            is_repetition = (self._matrix.mutants or only_stores) and case.scenario.endswith("_inputs")
            if len(selected) < TARGET_CASE_COUNT and not is_repetition:
                selected.setdefault(case, case)
        cases = [relax_convolution_tolerance(selected[case]) for case in dict.fromkeys(self._cases) if case in selected]
        return sorted(cases, key=lambda case: case.scenario in ("raises", "message"))


def _is_private(name: str) -> bool:
    """Return whether `name` starts with an underscore and is not that of a special method."""
    return name.startswith("_") and not name.endswith("__")


def _convert_member_case(name: str, case: CandidateCase) -> CandidateCase:
    """Return `case`, of the member `name`, as a case of its class, with a special method in its usual syntax."""
    body = case.body
    for pattern, replacement in _BUILTIN_CALLS.items():
        body = tuple(re.sub(pattern, replacement, line) for line in body)
    if case.scenario in ("raises", "message"):
        return replace(case, body=body, is_optional=True)
    return replace(case, body=body, scenario="method", subject=name)
