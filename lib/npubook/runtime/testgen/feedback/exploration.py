"""Searches the neighbours of known calls for those that take new paths through the body, raise or warn."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import os
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Callable, Optional

import torch

from ..api_body import ApiBody, NodeId
from ..attempts import CallAttempt, attempt_call
from ..call_spec import CallSpec
from ..cases import INJECTED_MESSAGE
from ..executor import SnippetExecutor, exit_when_blocked
from ..literals import TO_META
from ..scenarios import ScenarioGenerator
from ..variations import empty_fillers, keep_on_cpu
from .branch_names import Condition
from .conditions import Neighbour, NeighbourGenerator
from .coverage import Probe, install_probes, select_branches
from .doubles import iter_stubbed_calls
from .messages import ExpectedMessage, capture_messages
from .shared_variables import preserve_variables, select_named_variables

MAX_NEIGHBOUR_COUNT, MAX_PAIR_COUNT, MAX_STUB_COUNT = 120, 60, 30
"""The limits on the neighbours of one novel call, on those of all other calls, and on the calls with a stub."""
_INCIDENTAL_ERRORS = (AttributeError, LookupError, NameError, TypeError)
_ACCELERATOR_QUERIES = (("cuda", "is_available"), ("accelerator", "is_available"), ("_C", "_get_accelerator"))


@dataclass(frozen=True)
class ExploredCall:
    """A call that succeeds, or that the body rejects with its own `raise` or `assert`."""

    attempt: CallAttempt
    probes: frozenset[Probe]
    new_probes: frozenset[Probe]
    """The probes that no earlier call with the same kind of outcome hit."""
    messages: tuple[ExpectedMessage, ...]
    parent: CallSpec | None
    """The call of which it is a neighbour; None for a seed."""
    error_site: NodeId | None
    """The statement that rejects the call; None if it succeeds."""
    error_text: str
    """The whole message of the exception at `error_site`."""
    is_plausible: bool
    """Its inputs fit the API's signature or conditions."""
    condition: Condition | None = None
    """The condition that its setup was edited to establish."""


NeighbourGroup = tuple[Optional[CallSpec], Iterator[Neighbour]]
"""A call, or None for the seeds, with its neighbours."""
Expansion = Callable[[ExploredCall], Iterator[Neighbour]]


class CallTracer:
    """Runs calls of the API of `generator` with probes in `body`. Create it only in a forked process.

    Attributes:
        probes: The probes that the last call hit, excluding its setup.
        messages: The messages of the last call.
        error_site: The statement of the body that rejected the last call on purpose, or None.
        error_text: The message of the last exception.
        error_frames: The traceback of the exception of the last call; empty if it has none.
    """

    def __init__(self, generator: ScenarioGenerator, body: ApiBody) -> None:
        """Install the probes, and wrap the functions that ask whether the host has an accelerator."""
        self.generator, self.body, self._hit_probes = generator, body, install_probes(body)
        self.probes: frozenset[Probe] = frozenset()
        self.messages: list[ExpectedMessage] = []
        self.error_site: NodeId | None = None
        self.error_text = ""
        self.error_frames: list[Any] = []
        self._variables = select_named_variables(body, generator.observer.state_accessors)
        self._queries_host = False
        self._may_query_host: bool | None = None
        conditions = " ".join(ast.unparse(node.test) for node in body.iter_nodes(ast.If, ast.IfExp, ast.Assert))
        self._branches_on_device = generator.recipes.matches_rule("about_devices", conditions)
        for module_name, name in _ACCELERATOR_QUERIES:
            if function := getattr(getattr(torch, module_name, None), name, None):
                setattr(getattr(torch, module_name), name, self._wrap_query(function))

    def _wrap_query(self, function: Any) -> Any:
        """Return a function that sets `_queries_host` and calls `function`."""

        def record_query(*args: Any, **kwargs: Any) -> Any:
            """Set `_queries_host`, and return the result of `function`."""
            self._queries_host = True
            return function(*args, **kwargs)

        return record_query

    def _evaluate_call(self, executor: SnippetExecutor, expression: str) -> None:
        """Evaluate `expression`, run any generator or function that it returns, and record the probes and messages."""
        self._hit_probes.clear()
        self._queries_host = False
        try:
            with capture_messages(self.body) as self.messages:
                value = executor.eval_expression(expression)
                if inspect.isgenerator(value):
                    list(itertools.islice(value, 50))
                elif isinstance(value, contextlib._GeneratorContextManager):
                    with value:
                        pass
                elif inspect.isfunction(value) and (basic := self.generator.basic_behavior):
                    executor.namespace[basic.call.result_name] = value
                    executor.run_lines(basic.call.follow_up * basic.call.follow_up_uses_result)
        except BaseException as error:
            self.error_frames = traceback.extract_tb(error.__traceback__)
            self.error_site, self.error_text = self._find_error_site(error), str(error)
            raise
        finally:
            self.probes = frozenset(self._hit_probes)

    def trace_call(self, call: CallSpec) -> CallAttempt:
        """Run `call`, set `probes` and `messages` for it, and return its outcome.

        The variables that the body names are restored afterwards, so that the path of a call depends on no earlier one.
        """
        self.probes, self.messages, self.error_site, self.error_frames = frozenset(), [], None, []
        with preserve_variables(self.generator.environment, self._variables):
            return attempt_call(self.generator.api, self.generator.environment, call, self._evaluate_call)

    def _find_error_site(self, error: BaseException) -> NodeId | None:
        """Return the statement of the body that raised `error` on purpose, or None if `error` is incidental.

        That is a `raise`, a failed `assert`, or a call statement whose callee in torch has the `raise`.
        """
        frames = self.error_frames
        is_explicit = (frames[-1].line or "").startswith("raise ") and f"{os.sep}torch{os.sep}" in frames[-1].filename
        for probe in sorted(self._hit_probes, key=lambda probe: probe.node_id, reverse=True):
            node, path = self.body.get_node(probe.node_id), self.body.functions[probe.node_id[0]].code.co_filename
            lines = range(node.lineno, node.end_lineno + 1)
            is_here = [frame.filename == path and frame.lineno in lines for frame in frames[-3:]]
            if isinstance(node, ast.Raise):
                is_named = not isinstance(error, _INCIDENTAL_ERRORS) or type(error).__name__ in ast.unparse(node)
                is_named = is_named or isinstance(node.exc, ast.Name)
                is_site = (is_here[-1] and is_named) or INJECTED_MESSAGE in str(error)
            elif isinstance(node, ast.Assert):
                is_site = is_here[-1] and probe.outcome is False and isinstance(error, AssertionError)
            else:
                is_site = isinstance(node, ast.Expr) and is_explicit and any(is_here[:-1])
            if is_site:
                return probe.node_id
        return None

    def is_portable(self, attempt: CallAttempt) -> bool:
        """Return whether the outcome `attempt` of the last call is expected on other hosts and devices too.

        It is not if the call asks for the host's accelerator and the first call did not, if its error is about the
        device under test, or if it takes another branch on the meta device.
        """
        if self._may_query_host is None:
            self._may_query_host = self._queries_host
        if self._queries_host and not self._may_query_host:
            return False
        if not attempt.call.uses_device:
            return True
        if self.generator.recipes.matches_rule("about_devices", attempt.message) and TO_META not in attempt.call.source:
            return False
        self._hit_probes.clear()
        if self._branches_on_device:
            with contextlib.suppress(Exception), SnippetExecutor(self.generator.environment, "meta") as executor:
                executor.run_lines(attempt.call.setup_lines)
                self._hit_probes.clear()
                executor.eval_expression(attempt.call.expression)
        return self._hit_probes <= self.probes


class Explorer:
    """Tries calls of the API of `generator`, and keeps those from which others are derived.

    Attributes:
        valid_calls: The portable calls that succeeded, in order.
        failures: The plausible neighbours that raised by accident, each with the call that it was derived from.
        known_probes: The probes that were hit by the valid calls under True, and by the rejected calls under False.
    """

    def __init__(self, generator: ScenarioGenerator, body: ApiBody, known_probes: dict[bool, set[Probe]]) -> None:
        """Install the probes in `body`, and start from `known_probes`. Create it only in a forked process."""
        self.generator, self.tracer = generator, CallTracer(generator, body)
        self.valid_calls: list[ExploredCall] = []
        self.known_probes = known_probes
        self.failures: list[tuple[CallAttempt, CallSpec]] = []
        self._sources: set[str] = set()

    @property
    def hit_probes(self) -> set[Probe]:
        """The probes that any call has hit."""
        return self.known_probes[True] | self.known_probes[False]

    def explore_neighbours(
        self, starts: Iterable[NeighbourGroup], expand: Expansion, limit: int
    ) -> Iterator[ExploredCall]:
        """Try about `limit` calls, those of `starts` and then what `expand` gives for each novel one, breadth first."""
        queue, limit = deque(starts), limit + len(self._sources)
        while queue and len(self._sources) < limit:
            parent, neighbours = queue.popleft()
            for call, is_plausible in itertools.islice(neighbours, MAX_NEIGHBOUR_COUNT if parent else None):
                if call.source in self._sources or self.generator.adds_unusual_tensor(call):
                    continue
                self._sources.add(call.source)
                if explored := self._try_call(call, parent, is_plausible):
                    if explored.new_probes and is_plausible:
                        queue.append((explored.attempt.call, expand(explored)))
                    yield explored

    def _try_call(self, call: CallSpec, parent: CallSpec | None, is_plausible: bool) -> ExploredCall | None:
        """Run and record `call`, and return it if it is valid or rejected on purpose, and portable.

        One that takes a new path only while the device under test is the CPU is tried with its inputs on the CPU.
        """
        tracer = self.tracer
        attempt = tracer.trace_call(call)
        is_valid = attempt.error is None
        if not (is_plausible if is_valid else attempt.error and tracer.error_site):
            self.failures += [(attempt, parent)] if attempt.error and parent and is_plausible else []
            return None
        new_probes = tracer.probes - self.known_probes[is_valid]
        if not tracer.is_portable(attempt):
            cpu_call = keep_on_cpu(call)
            is_retried = is_valid and new_probes and call.uses_device and not cpu_call.uses_device
            return self._try_call(cpu_call, parent, is_plausible) if is_retried else None
        self.known_probes[is_valid] |= new_probes
        error = tracer.error_site, tracer.error_text
        explored = ExploredCall(
            attempt, tracer.probes, new_probes, tuple(tracer.messages), parent, *error, is_plausible
        )
        self.valid_calls += [explored] * is_valid
        return explored


def _has_unreached_statement(body: ApiBody, function_index: int, probes: set[Probe]) -> bool:
    """Return whether `probes` lack a statement of the function `function_index` of `body`."""
    nodes = enumerate(body.functions[function_index].nodes) if body.functions else ()
    indices = (index for index, node in nodes if index and isinstance(node, ast.stmt))
    return any(Probe(NodeId(function_index, index)) not in probes for index in indices)


def explore_calls(
    generator: ScenarioGenerator,
    body: ApiBody,
    seeds: Sequence[CallSpec],
    known_probes: dict[bool, set[Probe]],
    max_count: int,
) -> Iterator[ExploredCall]:
    """Try `seeds` and about `max_count` neighbours of the novel calls, and yield the portable ones.

    While a reached condition of the API has only one outcome, it goes on with neighbours of a few other valid calls,
    while a statement is unreached with pairs of earlier methods, and then with stubs.
    `known_probes` are those of an earlier exploration, as in `Explorer`. Run it in a forked process.
    """
    exit_when_blocked()
    explorer, neighbour_generator = (
        Explorer(generator, body, known_probes),
        NeighbourGenerator(generator.call_generator, body),
    )

    def vary_inputs(explored: ExploredCall) -> Iterator[Neighbour]:
        """Return the neighbours of the call of `explored`."""
        return neighbour_generator.iter_neighbours(explored.attempt.call)

    def add_stubs(explored: ExploredCall) -> Iterator[Neighbour]:
        """Yield the call of `explored` with each stub that may reach a new path."""
        call, known = explored.attempt.call, explorer.hit_probes
        if call.source.count("mock.patch.object") < 2:
            yield from map(Neighbour, iter_stubbed_calls(body, generator.recipes, call, explored.probes, known))

    yield from explorer.explore_neighbours([(None, map(Neighbour, seeds))], vary_inputs, len(seeds) + max_count)
    branches = {probe for probe in select_branches(explorer.hit_probes) if probe.node_id[0] < body.own_count}
    if any(
        isinstance(body.get_node(item.node_id), ast.If) and Probe(item.node_id, not item.outcome) not in branches
        for item in branches
    ):
        others = [item for item in explorer.valid_calls if not item.new_probes]
        starts = [
            (item.attempt.call, itertools.islice(vary_inputs(item), 10)) for item in others[:: len(others) // 8 + 1]
        ]
        yield from explorer.explore_neighbours(starts, vary_inputs, MAX_PAIR_COUNT)
    if _has_unreached_statement(body, body.members.get(generator.api.short_name, 0), explorer.hit_probes):
        calls = [empty_fillers(item.attempt.call) for item in explorer.valid_calls[:1]]
        starts = [
            (call, itertools.islice(neighbour_generator.iter_method_pairs(call), MAX_PAIR_COUNT)) for call in calls
        ]
        yield from explorer.explore_neighbours(starts, vary_inputs, MAX_PAIR_COUNT)
    stub_starts = [(item.attempt.call, add_stubs(item)) for item in explorer.valid_calls if item.new_probes]
    yield from explorer.explore_neighbours(stub_starts, add_stubs, MAX_STUB_COUNT)
