"""Generates the cases that the branches and the surviving mutants of an API's body call for."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ..api_body import ApiBody, NodeId, is_check_call, list_plain_phrases
from ..assertions import build_line_assertions
from ..call_spec import CallSpec
from ..cases import INJECTED_MESSAGE, CandidateCase, build_case, build_error_case, build_exit_case, build_weak_case
from ..executor import run_in_isolation
from ..live_api import is_context_manager
from ..naming import Difference, describe_difference
from ..scenarios import ScenarioGenerator
from ..setup_search.search import SetupSearch
from ..variations import build_failing_call
from .branch_names import Condition, find_deciding_condition, find_guard, is_about_inputs
from .compound_edits import explore_compound_edits
from .coverage import Probe, select_branches
from .differences import find_distinguishing_calls
from .doubles import generate_spy_case
from .exploration import ExploredCall, explore_calls
from .injection.search import InjectionSearch, InjectionStage
from .messages import build_silence_case
from .source_mutants import SourceMutant, is_major_mutant
from .tensor_edits import has_tensor_input

MAX_SEED_COUNT, MAX_START_COUNT = 20, 8
MAX_ATTEMPT_COUNT = 120
"""The limit on the calls that one exploration derives from novel calls."""
MAX_CASE_COUNT = 18
"""The limit on the cases for new paths, and on those for errors."""
MAX_WARNING_CASE_COUNT, MAX_ERROR_VARIANT_COUNT = 10, 4
MAX_SURVIVOR_COUNT, MAX_COMPARISON_COUNT = 12, 15
"""The limits on the survivors to compare with the original, and on the calls for each. Most minor ones get a third."""
_FULLY_COMPARED_OPERATORS = ("remove operand", "ignore argument")
_SETTING_CHANGE = re.compile(r'(?:^torch[\w.]*\.set_|\.patch\(")(\w+)(?:\(|", )(True|False)\)')
"""A call of a setter or of the `patch` of a config module, with the name and the value of the setting."""


class BodySearch:
    """Explores `body` with calls of the API of `generator`, and builds cases from them."""

    def __init__(self, generator: ScenarioGenerator, body: ApiBody, is_thorough: bool = False) -> None:
        """Store the arguments. Nothing is explored yet. `is_thorough` doubles the limits on seeds and derived calls."""
        self._max_attempt_count = MAX_ATTEMPT_COUNT * (1 + is_thorough)
        self._max_seed_count = MAX_SEED_COUNT * (1 + is_thorough)
        self.generator, self.body, self._reference = generator, body, generator.basic_call
        self._explored: dict[CallSpec, ExploredCall] = {}
        self._valid_calls: list[ExploredCall] = []
        self._used_calls = {generator.basic_call}
        self._known_probes: dict[bool, set[Probe]] = {True: set(), False: set()}

    @property
    def explored_count(self) -> int:
        """The number of calls that were explored, or that the generator tried before."""
        return len(self._explored) + len(self.generator.valid_calls) + len(self.generator.failures)

    def list_simple_seeds(self) -> list[CallSpec]:
        """Return the basic call of the generator, if it has one, its valid calls and its first candidate calls.

        The first of them is also made on receivers with the constructor options that the API reads.
        """
        generator = self.generator
        candidates = itertools.islice(generator.call_generator.generate_calls(), self._max_seed_count)
        calls = [*filter(None, [generator.basic_call]), *generator.valid_calls[-self._max_seed_count :], *candidates]
        return calls + [
            item for call in calls[:1] for item in SetupSearch(generator.call_generator).vary_constructor(call)
        ]

    def list_searched_seeds(self) -> list[CallSpec]:
        """Return the first calls of each strategy of the setup search, which have a longer setup."""
        search = SetupSearch(self.generator.call_generator)
        groups = [
            *search.iter_call_groups(list),
            *map(search.substitute_workload_values, filter(None, [self._reference])),
        ]
        return [call for calls in groups for call in calls[: self._max_seed_count // 2]]

    def _explore(self, seeds: list[CallSpec]) -> list[ExploredCall]:
        """Explore from those of `seeds` that are new, record the calls, and return them."""
        seeds = [call for call in seeds if call not in self._explored]
        return self._record_calls(
            run_in_isolation(
                explore_calls, self.generator, self.body, seeds, self._known_probes, self._max_attempt_count
            )
        )

    def _record_calls(self, calls: list[ExploredCall]) -> list[ExploredCall]:
        """Add `calls` and their probes to the known ones, and return `calls`."""
        for item in calls:
            self._explored.setdefault(item.attempt.call, item)
            self._known_probes[item.attempt.error is None] |= item.probes
        self._valid_calls += (item for item in calls if item.attempt.error is None)
        self._reference = self._reference or next((item.attempt.call for item in self._valid_calls), None)
        return calls

    def _rank_call(self, explored: ExploredCall) -> tuple[int, ...]:
        """Return a key that prefers no stubs, plausible inputs, the reference, its device and neighbours, brevity."""
        call = explored.attempt.call
        return (
            call.source.count("mock."),
            not explored.is_plausible,
            call != self._reference,
            bool(self._reference and self._reference.uses_device and not call.uses_device),
            explored.parent != self._reference,
            len(call.setup_lines),
            len(call.argument_names),
        )

    def _get_difference(self, call: CallSpec) -> Difference:
        """Describe how the explored `call` differs from the one that it was derived from.

        If only one of its arguments differs from the reference call, describe that instead.
        """
        reference = self._explored[call].parent or self._reference
        setting = _SETTING_CHANGE.search(call.setup[-1]) if call.setup else None
        if setting and reference and call.setup[-1] not in reference.setup:
            return Difference(setting[1], f"with_{setting[1]}_{setting[2]}", True)
        if self._reference and call.setup == self._reference.setup:
            changed = set(call.arguments or ()) ^ set(self._reference.arguments or ())
            reference = self._reference if len({item.name for item in changed}) == 1 else reference
        return describe_difference(call, reference)

    def _find_new_condition(self, explored: ExploredCall) -> Condition | None:
        """Return the API's first condition, preferably one with words, that has one new outcome for `explored`."""
        branches = [
            item
            for item in select_branches(explored.new_probes)
            if Probe(item.node_id, not item.outcome) not in explored.probes and item.node_id[0] < self.body.own_count
        ]
        branches.sort(key=lambda item: (item.node_id.function_index, self.body.get_node(item.node_id).lineno))
        conditions = [find_deciding_condition(self.body, branch, explored.probes) for branch in branches]
        return min(conditions, key=lambda condition: not condition.words, default=None)

    def _summarize_condition(self, introduction: str, condition: Condition) -> str:
        """Return a test's docstring of `introduction` and `condition`, or `""` if that is long or about internals."""
        is_readable = condition.clause and is_about_inputs(self.body, condition)
        return f"{introduction} {condition.clause}." if is_readable else ""

    def _label_case(self, case: CandidateCase, call: CallSpec) -> CandidateCase:
        """Return `case` labelled with what is special about its `call`: its input, or else the branch that it takes."""
        if condition := self._explored[call].condition:
            summary = "" if condition.words else self._summarize_condition("Take the branch in which", condition)
            label, suffix = (
                f"when_{condition.words}" * bool(condition.words),
                "_".join(re.findall(r"\w+", ast.unparse(condition.node))[:4]),
            )
            is_descriptive = any(len(name) > 1 for name in condition.variable_names)
            return replace(case, label=label, summary=summary, name_suffix=f"for_{suffix}" * is_descriptive)
        difference = self._get_difference(call)
        condition = self._find_new_condition(self._explored[call]) if call != self._reference else None
        words = f"when_{condition.words}" if condition and condition.words else ""
        if difference.is_specific or not (condition and is_about_inputs(self.body, condition)):
            return replace(case, label=difference.words, name_suffix=words)
        summary = "" if words else self._summarize_condition("Take the branch in which", condition)
        return replace(case, label=words or difference.words, name_suffix=difference.words, summary=summary)

    def _build_error_case(self, explored: ExploredCall) -> CandidateCase:
        """Build the case of the rejected call `explored`, named for the condition that guards its `raise`."""
        failure, site = explored.attempt, explored.error_site
        assert site
        pattern = self.body.find_message_pattern(explored.error_text)
        if isinstance(self.body.get_node(site), ast.Expr) or INJECTED_MESSAGE in failure.message:
            pattern = pattern or "".join(list_plain_phrases(failure.message.partition(": ")[2])[:1])
        case, difference = build_error_case(failure, pattern), self._get_difference(failure.call)
        if failure.error == "TypeError":  # the type of the number is the cause, not its sign
            difference = difference._replace(words=re.sub("^with_(negative|zero)_", "with_numeric_", difference.words))
        case = replace(case, is_optional=True, name_suffix=difference.words)
        if explored.error_text.strip().count("\n") > 1:  # each further line may show the effect of a mutant
            assertions = build_line_assertions("str(caught.exception)", explored.error_text)
            body = (*case.body[:-2], f"{case.body[-2][:-1]} as caught:", case.body[-1])
            case = replace(case, body=body, spare_assertions=tuple(item.line for item in assertions))
        if "side_effect=" in failure.call.source:
            return replace(case, outcome="propagates_error", label=difference.words)
        guard = find_guard(self.body, site)
        if guard not in explored.probes:
            return case
        condition = find_deciding_condition(self.body, guard, explored.probes)
        if pattern and case.outcome.startswith("reports_") and not is_about_inputs(self.body, condition):
            return case
        summary = self._summarize_condition(f"Raise {case.subject} if", condition)
        if isinstance(self.body.get_node(guard.node_id), ast.If) and not guard.outcome and pattern:
            return case  # the last condition of an `elif` chain is not the cause
        is_cause = difference.is_specific and difference.name in condition.variable_names and condition.tests_value
        if is_cause and difference.words.startswith("with_"):
            return replace(
                case,
                outcome=difference.words.replace("with", "rejects", 1),
                summary=summary,
                name_suffix=f"as_{condition.words}",
            )
        if (
            pattern
            and isinstance(getattr(self.body.get_node(guard.node_id).test, "op", None), ast.And)
            and guard.outcome
        ):
            return case  # one operand of a conjunction is not the whole cause
        return (
            replace(case, outcome=f"raises_when_{condition.words}")
            if condition.words
            else replace(case, summary=summary)
        )

    def _build_cases(self, call: CallSpec) -> Iterator[CandidateCase]:
        """Observe the valid `call`, unless that was done before, and yield its cases."""
        if call not in self._used_calls:
            self._used_calls.add(call)
            for behavior in self.generator.observe_behavior(call):
                if case := build_case("branch", behavior) or build_weak_case("branch", behavior):
                    yield self._label_case(case, call)
                if behavior.call.is_context:
                    yield replace(
                        build_exit_case(behavior), is_optional=True, name_suffix=self._get_difference(call).words
                    )

    def generate_path_cases(self, seeds: list[CallSpec]) -> Iterator[CandidateCase]:
        """Explore from `seeds`, and yield a case for each new path, and each distinct message and error of the body."""
        yield from self._build_path_cases(self._explore(seeds))

    def _build_path_cases(self, calls: list[ExploredCall]) -> Iterator[CandidateCase]:
        """Yield the cases for the new paths, messages and errors of `calls`, each with its simplest call."""
        valid_calls = [item for item in calls if item.attempt.error is None]
        for novel in [item for item in valid_calls if item.new_probes][:MAX_CASE_COUNT]:
            explored = min((item for item in valid_calls if item.probes == novel.probes), key=self._rank_call)
            self._explored[explored.attempt.call] = replace(explored, new_probes=novel.new_probes)
            if novel.attempt.call not in self._used_calls:
                yield from self._build_cases(explored.attempt.call)
        calls.sort(key=self._rank_call)
        messages = {
            message.context: (message, item)
            for item in reversed(calls)
            if not item.error_site
            for message in item.messages
        }
        for message, explored in messages.values():
            call = explored.attempt.call
            yield self._label_case(message.build_case(call), call)
        failures = [item for item in calls if item.error_site and not self.body.is_internal_assertion(item.error_site)]
        first_failures = {(item.error_site, item.attempt.error): item for item in reversed(failures)}
        novel_failures = [item for item in failures if item.new_probes and item not in first_failures.values()]
        yield from map(self._build_error_case, [*first_failures.values(), *novel_failures][:MAX_CASE_COUNT])

    def _list_simplest_calls(self) -> list[ExploredCall]:
        """Return the simplest explored call of each path, if its inputs are plausible, simplest first."""
        paths = {item.probes: item for item in sorted(self._explored.values(), key=self._rank_call, reverse=True)}
        return [item for item in sorted(paths.values(), key=self._rank_call) if item.is_plausible]

    def generate_compound_cases(self, survivors: list[SourceMutant]) -> Iterator[CandidateCase]:
        """Yield the cases for `survivors` that calls with other tensors, or with two changes, give."""
        targets = {Probe(item.statement_id) for item in survivors}
        starts = [item for item in self._list_simplest_calls() if item.condition or has_tensor_input(item.attempt.call)]
        starts.sort(key=lambda item: (not item.probes & targets, bool(item.error_site)))
        arguments = (self.generator, self.body, starts[:MAX_START_COUNT], self._known_probes, targets)
        calls = run_in_isolation(explore_compound_edits, *arguments) if starts and survivors else []
        calls = self._record_calls([item for item in calls if item.attempt.call not in self._explored])
        yield from self._build_path_cases([item for item in calls if item.new_probes])
        yield from itertools.islice(self._iter_isolated_error_cases(calls, survivors), MAX_CASE_COUNT)
        yield from self.generate_survivor_cases(survivors, [item for item in calls if item.attempt.error is None])

    def generate_injected_cases(self, survivors: list[SourceMutant], stage: InjectionStage) -> Iterator[CandidateCase]:
        """Yield cases that reach `survivors` with injected state or test doubles, as far as `stage` allows."""
        api, body = self.generator.api, self.body
        index = body.members.get("__init__" if api.is_constructor else api.short_name, 0)
        if not any(item.node_id.function_index == index for item in survivors):
            return
        starts = [item.attempt.call for item in self._list_simplest_calls()]
        starts = starts[:MAX_START_COUNT] or [failure.call for failure in self.generator.failures if failure.error][:1]
        calls = run_in_isolation(
            lambda: InjectionSearch(self.generator, body, index, survivors).generate_calls(starts, stage)
        )
        probes = {Probe(item.statement_id) for item in survivors}
        calls = [item for item in calls if item.probes & probes and item.attempt.call not in self._used_calls]
        for explored in calls[:MAX_CASE_COUNT]:
            call = explored.attempt.call
            self._explored[call] = explored
            self._known_probes[explored.attempt.error is None] |= explored.probes
            if explored.error_site:
                yield from () if body.is_internal_assertion(explored.error_site) else [self._build_error_case(explored)]
                continue
            for case in self._build_cases(call):  # every input of an inferred call is another one
                yield replace(case, label="") if case.label.startswith("with_other_") else case
            yield from (self._label_case(item.build_case(call), call) for item in explored.messages)

    def _generate_spy_case(self, node_id: NodeId) -> Iterator[CandidateCase]:
        """Yield a case that spies on the call that is the value of the statement `node_id`, if that is possible."""
        node, basic = self.body.get_node(node_id), self.generator.basic_behavior
        reaching = sorted((item for item in self._valid_calls if Probe(node_id) in item.probes), key=self._rank_call)
        is_context = is_context_manager(self.generator.api.raw_object)
        calls = [item.attempt.call.copy_with(is_context=is_context) for item in reaching[:3]]
        if basic and (basic.call.follow_up or basic.call.is_context):  # exploration does not use the result
            is_handler = any(node in item.body for item in self.body.iter_nodes(ast.ExceptHandler))
            calls.insert(0, (is_handler and build_failing_call(basic.call)) or basic.call)
        if calls and isinstance(node.value, ast.Call) and not is_check_call(ast.unparse(node.value.func)):
            for case in run_in_isolation(generate_spy_case, self.body, self.generator.environment, node_id, calls):
                yield replace(case, label="when_function_raises" * ("raise_error" in "".join(case.body)))

    def generate_spy_cases(self, survivors: list[SourceMutant]) -> Iterator[CandidateCase]:
        """Yield a case that spies on each call statement of the API that one of `survivors` deletes, where possible.

        A context manager without a visible effect gets one for each method call whose result it assigns.
        """
        for mutant in survivors:
            is_call = isinstance(self.body.get_node(mutant.node_id), ast.Expr)
            if is_call and mutant.operator == "delete statement" and is_major_mutant(self.body, mutant):
                yield from self._generate_spy_case(mutant.node_id)
        if not self.generator.basic_behavior and is_context_manager(self.generator.api.raw_object):
            index = self.body.members.get(self.generator.api.short_name, 0)
            for node_index, node in enumerate(self.body.functions[index].nodes):
                if isinstance(node, ast.Assign) and isinstance(getattr(node.value, "func", None), ast.Attribute):
                    cases = self._generate_spy_case(NodeId(index, node_index))
                    yield from (replace(case, scenario="basic") for case in cases)

    def _iter_warning_cases(self, calls: list[ExploredCall], survivors: list[SourceMutant]) -> Iterator[CandidateCase]:
        """Yield a case for each warning of the body on each path of `calls` that has one of `survivors`."""
        probes = {Probe(item.statement_id) for item in survivors if is_major_mutant(self.body, item)}
        paths = {item.probes: item for item in reversed(calls) if not item.error_site and item.probes & probes}
        warnings = [node for node in self.body.iter_nodes(ast.Call) if ast.unparse(node.func) == "warnings.warn"]
        phrases = [text for node in warnings for text in list_plain_phrases("\n".join(_list_strings(node)))[:1]]
        for explored in reversed(paths.values()):
            call, messages = explored.attempt.call, [item for item in explored.messages if item.verb == "warns"]
            yield from (self._label_case(item.build_case(call), call) for item in messages)
            for phrase in () if messages else phrases:
                yield replace(build_silence_case(call, phrase), name_suffix=self._get_difference(call).words)

    def _iter_isolated_error_cases(
        self, calls: list[ExploredCall], survivors: list[SourceMutant]
    ) -> Iterator[CandidateCase]:
        """Yield cases for `calls` that a statement with one of `survivors` rejects, each one input from a valid call.

        A call with several faults may raise the same error on the mutant.
        """
        valid_calls = {item.attempt.call for item in self._valid_calls}
        for site in dict.fromkeys(item.statement_id for item in survivors if is_major_mutant(self.body, item)):
            failures = [item for item in calls if item.error_site == site and item.parent in valid_calls]
            yield from map(self._build_error_case, _order_by_diversity(failures)[:MAX_ERROR_VARIANT_COUNT])

    def generate_message_cases(self, survivors: list[SourceMutant]) -> Iterator[CandidateCase]:
        """Yield cases for those of `survivors` that change the message of an error or the condition of a warning.

        The first expect the text of the mutated statement in the message. The second expect, on each path through a
        survivor, that each warning of the body is given or is not. Other inputs for a surviving check follow them.
        """
        calls = sorted(self._explored.values(), key=self._rank_call)
        yield from itertools.islice(self._iter_warning_cases(calls, survivors), MAX_WARNING_CASE_COUNT)
        yield from itertools.islice(self._iter_isolated_error_cases(calls, survivors), MAX_CASE_COUNT)
        for statement_id in dict.fromkeys(item.statement_id for item in survivors):
            node = self.body.get_node(statement_id)
            if isinstance(node, (ast.Raise, ast.AugAssign)):
                for item in [item for item in calls if item.error_site and Probe(statement_id) in item.probes][:1]:
                    lines = (line for text in _list_strings(node) for line in text.split("\n"))
                    text = max((line[:80] for line in lines if line in item.error_text), key=len, default="")
                    pattern = re.sub(r"[^\w ,:'`-]", lambda match: re.escape(match[0]), text)
                    yield replace(
                        self._build_error_case(item),
                        body=build_error_case(item.attempt, pattern).body,
                        spare_assertions=(),
                    )

    def generate_survivor_cases(
        self, survivors: list[SourceMutant], candidates: list[ExploredCall] | None = None
    ) -> Iterator[CandidateCase]:
        """Yield, for each of `survivors`, the case of a call that behaves differently on it, if there is one.

        The call is one of `candidates`, by default of all the valid calls that were explored.
        """
        unused = [
            item
            for item in (self._valid_calls if candidates is None else candidates)
            if item.attempt.call not in self._used_calls
        ]
        calls = [item.attempt.call for item in _order_by_diversity(sorted(unused, key=self._rank_call))]
        comparisons: dict[SourceMutant, list[CallSpec]] = {}
        for mutant in sorted(survivors, key=lambda item: not is_major_mutant(self.body, item)):
            divisor = 1 if is_major_mutant(self.body, mutant) or mutant.operator in _FULLY_COMPARED_OPERATORS else 3
            reaching = [call for call in calls if Probe(mutant.statement_id) in self._explored[call].probes]
            if mutant.operator == "ignore argument":
                reaching = [call for call in reaching if self.body.get_node(mutant.node_id).arg in call.argument_names]
            if reaching and len(comparisons) < MAX_SURVIVOR_COUNT // divisor:
                comparisons[mutant] = reaching[: MAX_COMPARISON_COUNT // divisor]
        yield from itertools.chain.from_iterable(
            map(self._build_cases, find_distinguishing_calls(self.generator.observer, self.body, comparisons))
        )


def _list_strings(root: ast.AST) -> list[str]:
    """Return the string constants below the syntax node `root`."""
    return [node.value for node in ast.walk(root) if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _order_by_diversity(calls: list[ExploredCall]) -> list[ExploredCall]:
    """Return `calls`, those first whose receiver, path and arguments are rarest among the earlier ones."""
    counts: Counter[object] = Counter()
    ranks = []
    for item in calls:
        setup, arguments = item.attempt.call.setup, item.attempt.call.arguments or ()
        features = [setup, item.probes, *arguments]
        ranks.append((min(counts[feature] for feature in features), counts[setup], counts[setup, item.probes]))
        counts.update([*features, (setup, item.probes)])
    return [calls[index] for index in sorted(range(len(calls)), key=ranks.__getitem__)]
