"""Searches for calls with injected state and test doubles that reach the surviving mutants of an API."""

from __future__ import annotations

import ast
import contextlib
import heapq
import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ...api_body import ApiBody, NodeId
from ...call_spec import ArgumentSpec, CallSpec, move_inputs_to_setup
from ...executor import SnippetExecutor, exit_when_blocked
from ...live_api import Signature
from ...scenarios import ScenarioGenerator
from ..branch_names import Condition, convert_to_membership, find_deciding_condition
from ..coverage import Probe
from ..exploration import CallTracer, ExploredCall
from ..source_mutants import SourceMutant, is_diagnostic_call
from .call_editor import CallEditor, resolve_global
from .conditions import iter_calls_with_content, iter_calls_with_value, iter_longer_loops, iter_satisfying_calls
from .data_flow import DataFlow, get_access_path, get_callee_source
from .inferred_values import MOCK, ValueInference, get_value_name
from .repairs import iter_own_expressions, iter_repaired_calls

MAX_ATTEMPT_COUNT, MAX_GOAL_ATTEMPT_COUNT, MAX_ALTERNATIVE_COUNT, MAX_EDIT_COUNT = 160, 24, 5, 8
_PRIVATE_NAME = re.compile(r'(?:\.|, ")(_[A-Za-z]\w*)')
"""A private attribute, or its name as an argument of a patch."""
_TENSOR_ANNOTATION = re.compile(r"((typing\.)?Optional\[)?(torch\.)?Tensor\]?")

InjectionStage = Literal["state", "arguments", "receiver"]
"""What a search may replace: the state of inputs that work, the arguments too, or also the receiver."""


class _Goal(NamedTuple):
    """The search needs a call that hits `probe`. `key` tells goals with the same probe apart."""

    probe: Probe
    key: Hashable = None


class _Candidate(NamedTuple):
    """A `call` for `goal` that is `edit_count` edits away from a start."""

    call: CallSpec
    goal: _Goal
    condition: Condition | None = None
    """What the edits establish."""
    edit_count: int = 0


def is_forced_error(call: CallSpec, statement: Any) -> bool:
    """Return whether `call` fails at `statement` with a stubbed callee, or with any double if that is an `assert`."""
    has_double = bool(re.search(r"\bmock\.|SimpleNamespace\(", call.source))
    return "patch_with_mock(" in call.source or (has_double and isinstance(statement, ast.Assert))


def has_tensor_double(call: CallSpec, signatures: Sequence[Signature]) -> bool:
    """Return whether `call` passes a mock or a namespace for a parameter that `signatures` declare as a tensor."""
    names = {item.name for row in signatures for item in row if _TENSOR_ANNOTATION.fullmatch(item.annotation)}
    sources = (source for name, source in zip(call.argument_names, call.argument_sources) if name in names)
    return any(re.search(rf"(?m)^{re.escape(source)} = (mock|types)\.", call.source) for source in sources)


def _iter_elif_branches(node: Any) -> Iterator[ast.If]:
    """Yield the `elif` branches of the statement `node`. A value that one tests for usually fails the earlier tests."""
    if isinstance(node, ast.If) and len(node.orelse) == 1 and isinstance(branch := node.orelse[0], ast.If):
        yield branch
        yield from _iter_elif_branches(branch)


class InjectionSearch:
    """Derives calls of the API of `generator` from the function `function_index` of `body`. Use it in a forked process.

    Each step makes one edit: it changes an operand of a condition that has had only one outcome, or it supplies what
    the statement at which a call failed lacks. `survivors` are the mutants that no case kills yet.
    """

    def __init__(
        self, generator: ScenarioGenerator, body: ApiBody, function_index: int, survivors: Sequence[SourceMutant]
    ) -> None:
        """Analyze the function, and install the probes."""
        self.generator, self.body, self._function_index = generator, body, function_index
        self._function, self._tracer = body.functions[function_index], CallTracer(generator, body)
        self._flow, self._scope = DataFlow(self._function.nodes[0]), self._function.function.__globals__
        self._survivors = [item for item in survivors if item.node_id.function_index == function_index]
        self._known_probes: set[Probe] = set()
        self._solved_goals: set[_Goal] = set()
        self._queue: list[tuple[int, int, _Candidate]] = []
        self._counter = itertools.count()
        self._needs_first_case = False

    def _calls_forbidden_api(self) -> bool:
        """Return whether the function calls one that matches the rule `never_call`, which an edit could reach."""
        for source in filter(None, map(get_callee_source, self._function.nodes)):
            root, dot, rest = source.partition(".")
            with contextlib.suppress(KeyError):
                source = resolve_global(root, self._scope) + dot + rest
            if self.generator.recipes.matches_rule("never_call", source):
                return True
        return False

    def _iter_inferred_calls(self, mocks_receiver: bool) -> Iterator[CallSpec]:
        """Yield a call with inferred arguments, on a mock if `mocks_receiver` is set, or else on any real receiver."""
        generator, api = self.generator.call_generator, self.generator.api
        calls = [generator.build_call((), setup) for setup in generator.receiver_setups[:1] or [()]]
        if mocks_receiver:
            name, values = next(iter(self._flow.parameters)), ValueInference(self._flow, generator.argument_generator)
            uses_super = "super" in self._function.code.co_names  # it requires an instance of the class
            constructor = f"mock.MagicMock(__class__={api.parent_name})" if uses_super else MOCK
            double = values.build_double(name, 0, generator.receiver_name, constructor)
            calls = [CallSpec(api.expression, (ArgumentSpec(name, double),))]
        for call in calls if api.is_callable else ():
            with contextlib.suppress(IndexError):  # the recipes allow no value
                for parameter in (item for item in generator.signatures[0] if item.default is None):
                    values = ValueInference(self._flow, generator.argument_generator, call.source)
                    value = values.list_values(parameter.name)[0]
                    argument = ArgumentSpec(parameter.name, value, parameter.is_keyword_only)
                    call = move_inputs_to_setup(call.copy_with(arguments=(*(call.arguments or ()), argument)))
                yield move_inputs_to_setup(call)

    def generate_calls(self, starts: Sequence[CallSpec], stage: InjectionStage) -> Iterator[ExploredCall]:
        """Yield the calls that reach a goal from `starts`, and from the inferred inputs that `stage` allows."""
        exit_when_blocked()
        if self._calls_forbidden_api():
            return
        self._needs_first_case, mocks_receiver = stage != "state", stage == "receiver"
        starts = [] if mocks_receiver else list(map(move_inputs_to_setup, starts))
        calls = [*starts, *(self._iter_inferred_calls(mocks_receiver) if self._needs_first_case else ())]
        for index, call in enumerate(calls):
            goal = _Goal(Probe(self._get_node_id(self._flow.root.body[0])), ("start", index))
            self._enqueue(_Candidate(call, goal), 0)
        sources: set[str] = set()
        attempt_counts: dict[_Goal, int] = {}
        while self._queue and len(sources) < MAX_ATTEMPT_COUNT:
            cost, _, candidate = heapq.heappop(self._queue)
            goal, attempt_count = candidate.goal, attempt_counts.get(candidate.goal, 0)
            if self._is_open(goal) and attempt_count < MAX_GOAL_ATTEMPT_COUNT and candidate.call.source not in sources:
                sources.add(candidate.call.source)
                attempt_counts[goal] = attempt_count + 1
                yield from self._try_candidate(candidate, cost)

    def _get_node_id(self, node: Any) -> NodeId:
        """Return the identifier of the syntax `node` of the function."""
        return NodeId(self._function_index, self._function.nodes.index(node))

    def _enqueue(self, candidate: _Candidate, cost: int) -> None:
        """Add `candidate` to the queue, which is ordered by `cost` and then by age."""
        heapq.heappush(self._queue, (cost, next(self._counter), candidate))

    def _is_open(self, goal: _Goal) -> bool:
        """Return whether no call has reached `goal` yet."""
        return goal not in self._solved_goals if goal.key else goal.probe not in self._known_probes

    def _try_candidate(self, candidate: _Candidate, cost: int) -> Iterator[ExploredCall]:
        """Run `candidate`, yield it if it reaches its goal or a new probe, and queue the calls derived from it."""
        tracer, call = self._tracer, candidate.call
        attempt = tracer.trace_call(call)
        probes, site = tracer.probes, tracer.error_site
        is_rejected = bool(attempt.error and site and not isinstance(self.body.get_node(site), ast.Expr))
        if attempt.error is not None and not is_rejected:
            if failure := self._find_failed_statement():
                self._derive_calls(candidate, cost, lambda editor: iter_repaired_calls(editor, *failure))
            return
        if not tracer.is_portable(attempt):
            return
        if site and is_forced_error(call, statement := self.body.get_node(site)):
            if isinstance(statement, ast.Assert) and site.function_index == self._function_index:
                condition = self._flow.expand_locals(statement.test)
                self._derive_calls(candidate, cost, lambda editor: iter_satisfying_calls(editor, condition, True))
            return
        new_probes, is_solved = probes - self._known_probes, candidate.goal.probe in probes
        self._known_probes |= probes
        self._solved_goals |= {candidate.goal} if is_solved else set()
        if new_probes or is_solved:
            condition = candidate.condition if is_solved else None
            messages = tuple(tracer.messages)
            yield ExploredCall(attempt, probes, new_probes, messages, None, site, tracer.error_text, True, condition)
        if new_probes or not candidate.edit_count:
            for goal, condition, derive in self._iter_goals(probes):
                if self._is_open(goal):
                    self._derive_calls(_Candidate(call, goal, condition, candidate.edit_count), cost, derive)

    def _find_failed_statement(self) -> tuple[Any, str] | None:
        """Return the statement of the function at which the last call failed, and the name of any Python callee."""
        frames, root = self._tracer.error_frames, self._flow.root
        for index, frame in reversed(list(enumerate(frames))):
            if frame.filename == self._function.code.co_filename and root.lineno < frame.lineno <= root.end_lineno:
                statements = [node for node in self._function.nodes[1:] if isinstance(node, ast.stmt)]
                statement = [node for node in statements if node.lineno <= frame.lineno <= (node.end_lineno or 0)][-1]
                return statement, "".join(item.name for item in frames[index + 1 : index + 2])
        return None

    def _derive_calls(self, parent: _Candidate, cost: int, derive: Callable[[CallEditor], Iterator[CallSpec]]) -> None:
        """Queue the first calls that `derive` makes of that of `parent`, each at a higher cost than the one before."""
        generator = self.generator.call_generator
        with contextlib.suppress(Exception), SnippetExecutor(generator.environment) as executor:
            executor.run_lines(parent.call.setup_lines)
            calls = derive(CallEditor(generator, self._flow, self._scope, parent.call, executor))
            calls = (call for call in calls if call != parent.call and not self.generator.adds_unusual_tensor(call))
            calls = (call for call in calls if not self._adds_private_access(call, parent.call))
            calls = (call for call in calls if not has_tensor_double(call, generator.signatures))
            for index, call in enumerate(itertools.islice(calls, MAX_ALTERNATIVE_COUNT)):
                if parent.edit_count < MAX_EDIT_COUNT:
                    self._enqueue(parent._replace(call=call, edit_count=parent.edit_count + 1), cost + 1 + index)

    def _adds_private_access(self, call: CallSpec, parent: CallSpec) -> bool:
        """Return whether `call` uses a private name that `parent` does not, for a public API that has a case."""
        if self._needs_first_case or self.generator.api.short_name.startswith("_"):
            return False
        return not set(_PRIVATE_NAME.findall(call.source)) <= set(_PRIVATE_NAME.findall(parent.source))

    def _iter_goals(self, probes: frozenset[Probe]) -> Iterator[tuple[_Goal, Condition | None, Any]]:
        """Yield each goal next to the path `probes`, with the condition to establish and the function that edits."""
        for probe in sorted(probes, key=lambda probe: (probe.node_id, probe.outcome is None, bool(probe.outcome))):
            node = self.body.get_node(probe.node_id)
            if probe.node_id.function_index != self._function_index or isinstance(node, ast.While):
                continue
            if probe.outcome is not None:
                opposite = Probe(probe.node_id, not probe.outcome)
                decider = find_deciding_condition(self.body, probe, probes)
                yield from self._iter_condition_goals(opposite, decider)
                for branch in _iter_elif_branches(node) if probe.outcome else ():
                    goal = _Goal(Probe(self._get_node_id(branch), True))
                    yield from self._build_goal(goal, Condition(branch.test, True))
            elif isinstance(node, ast.For):
                iterable = node.iter.func.value if get_callee_source(node.iter).endswith(".items") else node.iter  # type: ignore[attr-defined]
                goal = _Goal(Probe(self._get_node_id(node.body[0])))
                yield from self._build_goal(goal, Condition(iterable, True))
        for mutant in self._survivors:
            if mutant.node_id == mutant.statement_id and Probe(mutant.statement_id) in probes:
                statement = self.body.get_node(mutant.statement_id)
                goal = _Goal(Probe(mutant.statement_id), mutant.node_id)
                yield goal, None, lambda editor, statement=statement: self._expose_statement(editor, statement)
            if Probe(mutant.statement_id) in probes:
                yield from self._iter_operand_goals(mutant)

    def _iter_operand_goals(self, mutant: SourceMutant) -> Iterator[tuple[_Goal, Condition, Any]]:
        """Yield goals that give each operand of the survivor `mutant` either value, if no probe shows its outcome.

        That is a returned comparison, a filter of a comprehension, or `and` and `or` in a simple statement.
        """
        node = self.body.get_node(mutant.node_id)
        is_predicate = isinstance(node, ast.Return) and isinstance(node.value, ast.Compare)
        is_condition = isinstance(node, ast.BoolOp) or mutant.operator == "negate condition"
        if (is_predicate or is_condition) and not hasattr(self.body.get_node(mutant.statement_id), "test"):
            operands = [node.value] if is_predicate else node.values if isinstance(node, ast.BoolOp) else [node]
            for operand, outcome in itertools.product(operands, (True, False)):
                goal = _Goal(Probe(mutant.statement_id), (self._get_node_id(operand), outcome))
                yield from self._build_goal(goal, Condition(operand, outcome))

    def _iter_condition_goals(self, probe: Probe, decider: Condition) -> Iterator[tuple[_Goal, Condition, Any]]:
        """Yield the goals that reverse `decider` to hit `probe`: one per operand if its operator has a survivor."""
        node, outcome = decider
        if not isinstance(node, ast.BoolOp):
            yield from self._build_goal(_Goal(probe), Condition(node, not outcome))
            return
        has_survivor = any(mutant.node_id == self._get_node_id(node) for mutant in self._survivors)
        for operand in node.values:
            goal = _Goal(probe, self._get_node_id(operand) if has_survivor else None)
            yield from self._build_goal(goal, Condition(operand, not outcome))

    def _build_goal(self, goal: _Goal, condition: Condition) -> Iterator[tuple[_Goal, Condition, Any]]:
        """Yield `goal` with `condition` and the function that establishes it, unless it is about devices."""
        loops = [node for node in self._function.nodes if isinstance(node, ast.For)]
        iterables = [loop.iter for loop in loops if loop.lineno < condition.node.lineno <= (loop.end_lineno or 0)]

        def derive_calls(editor: CallEditor) -> Iterator[CallSpec]:
            """Yield the calls that change an operand of `condition`, then those that repeat a loop around it."""
            yield from iter_satisfying_calls(editor, self._flow.expand_locals(condition.node), condition.outcome)
            for iterable in iterables:
                yield from iter_longer_loops(editor, self._flow.expand_locals(iterable))

        is_type_test = get_callee_source(condition.node) == "isinstance"
        if is_type_test or not self.generator.recipes.matches_rule("about_devices", ast.unparse(condition.node)):
            yield goal, convert_to_membership(condition, loops), derive_calls

    def _expose_statement(self, editor: CallEditor, statement: Any) -> Iterator[CallSpec]:
        """Yield calls in which the effect of `statement` is visible: it changes a value, or it calls a mock.

        A callee whose result is returned, or that is private while the API is not, is stubbed only for a first case.
        """
        if isinstance(statement, ast.Assign) and isinstance(value := getattr(statement.value, "value", 0), bool):
            yield from editor.assign_values(self._flow.expand_locals(statement.targets[0]), [str(not value)])
        elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Attribute):
            yield from editor.assign_values(self._flow.expand_locals(statement.targets[0]), ["None"])
        for node in iter_own_expressions(statement) if isinstance(statement, ast.Assign) else ():
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                yield from iter_calls_with_content(editor, self._flow.expand_locals(node))
        if isinstance(statement, ast.AugAssign):  # an empty container adds nothing
            added = statement.value
            added = added.func.value if get_callee_source(added).endswith(".values") else added  # type: ignore[attr-defined]
            yield from iter_satisfying_calls(editor, self._flow.expand_locals(added), True)
        if isinstance(statement, (ast.Return, ast.Expr)) and statement.value:
            yield from iter_calls_with_value(editor, self._flow.expand_locals(statement.value))
        blocks = [node for node in self._function.nodes if isinstance(node, ast.With) and statement in node.body]
        expressions = [item.context_expr for block in blocks for item in block.items if self._needs_first_case]
        if isinstance(statement, ast.Expr) or (isinstance(statement, ast.Return) and self._needs_first_case):
            expressions += list(iter_own_expressions(statement))[-1:]
        for node in (self._flow.expand_locals(node) for node in expressions if isinstance(node, ast.Call)):
            name = get_value_name(get_access_path(node.func) or "callee")
            is_private = re.search(r"(^|\.)_\w+$", get_callee_source(node)) and self.generator.api.short_name[0] != "_"
            if self._needs_first_case or not (is_private or is_diagnostic_call(name)):
                with contextlib.suppress(Exception):
                    yield from editor.stub_callee(node)
