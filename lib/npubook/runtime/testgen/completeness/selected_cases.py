"""The cases that were selected for a file, with the calls of the API that they make and the traits of its arguments."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..api_body import ApiBody
from ..call_spec import CallSpec
from ..cases import CandidateCase
from ..executor import SnippetExecutor, exit_when_blocked, run_in_isolation
from ..feedback.coverage import Probe, select_branches
from ..feedback.exploration import CallTracer
from ..live_api import LiveParameter
from ..scenarios import ScenarioGenerator, reset_call

MAX_ITEM_COUNT, MAX_DEPTH = 8, 4
"""The limits on the items of each container, and on the levels, that are searched for tensors."""


class TracedCall(NamedTuple):
    """A valid `call`, the `branches` of the API that it takes, and the `traits` of each input by name."""

    call: CallSpec
    branches: frozenset[Probe]
    traits: dict[str, frozenset[str]]


def _list_items(value: Any) -> list[Any]:
    """Return the first items of `value` if it is a list or a tuple, or the first values of a mapping."""
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, (list, tuple)) else ()
    return list(itertools.islice(items, MAX_ITEM_COUNT))


def _holds_tensor(value: Any, depth: int = MAX_DEPTH) -> bool:
    """Return whether `value` is a tensor or a module, or has one in its containers down to `depth` levels."""
    if isinstance(value, (torch.Tensor, torch.nn.Module)):
        return True
    return depth > 0 and any(_holds_tensor(item, depth - 1) for item in _list_items(value))


def find_traits(value: Any) -> frozenset[str]:
    """Return those of `tensor`, `sequence`, `mapping`, `several` (items) and `nested` that describe `value`."""
    items = _list_items(value)
    traits = {
        "tensor": _holds_tensor(value),
        "sequence": isinstance(value, (list, tuple)),
        "mapping": isinstance(value, Mapping),
        "several": len(items) > 1,
        "nested": any(map(_list_items, items)),
    }
    return frozenset(name for name, holds in traits.items() if holds)


@dataclass
class SelectedCases:
    """The `cases` of the file of the API of `generator`, whose implementation is `body`."""

    generator: ScenarioGenerator
    body: ApiBody
    cases: list[CandidateCase]

    @property
    def parameters(self) -> list[LiveParameter]:
        """The parameters of the first signature that fits the basic call."""
        names = set(self.generator.basic_call.argument_names if self.generator.basic_call else ())
        signatures = self.generator.call_generator.signatures
        return next((list(row) for row in signatures if names <= {item.name for item in row}), [])

    @property
    def checks_device(self) -> bool:
        """Whether a case has an assertion on the device of a tensor."""
        return any(".device.type" in line for case in self.cases for line in case.body)

    def list_calls(self, is_valid: bool = True) -> list[CallSpec]:
        """Return the calls of the API without test doubles that succeed, or that raise if not `is_valid`.

        If no case was built from a valid call, that is the basic call.
        """
        name = self.generator.api.expression.rpartition(".")[2]
        cases = [case for case in self.cases if (case.scenario != "raises") == is_valid]
        calls = [case.call for case in cases if case.call and not case.uses_test_double]
        if is_valid and self.generator.basic_call and not any(case.call for case in cases):
            return [self.generator.basic_call]
        return list(dict.fromkeys(reset_call(call) for call in calls if call.function.rpartition(".")[2] == name))

    @functools.cached_property
    def traced_calls(self) -> list[TracedCall]:
        """The valid calls of `cases`."""
        return self.trace_calls(self.list_calls())

    def collect_traits(self, name: str) -> frozenset[str]:
        """Return the traits that the input `name` has in any of `traced_calls`."""
        return frozenset().union(*(item.traits.get(name, ()) for item in self.traced_calls))

    def trace_calls(self, calls: Iterable[CallSpec]) -> list[TracedCall]:
        """Run `calls` in a forked process, and return those that are valid and portable."""
        calls = list(dict.fromkeys(calls))
        return run_in_isolation(self._iter_traced_calls, calls) if calls else []

    def _iter_traced_calls(self, calls: Sequence[CallSpec]) -> Iterator[TracedCall]:
        """Yield the result of `trace_calls` for each of `calls`, in this process."""
        validator = CallValidator(self)
        for call in filter(validator.is_valid, calls):
            sources = dict(zip(call.argument_names, call.argument_sources), self=call.receiver or "None")
            with contextlib.suppress(Exception), SnippetExecutor(self.generator.environment) as executor:
                executor.run_lines(call.setup_lines)
                traits = {name: find_traits(executor.eval_expression(text)) for name, text in sources.items()}
                yield TracedCall(call, validator.branches, traits)


class CallValidator:
    """Runs further calls of the API of `selected`, which may block. Create it only in a forked process.

    Attributes:
        branches: The branches of the API's own functions that the last call took.
    """

    def __init__(self, selected: SelectedCases) -> None:
        """Install the probes, and run the first selected call, which decides whether others may query the host."""
        exit_when_blocked()
        self._selected, self._tracer = selected, CallTracer(selected.generator, selected.body)
        self.branches: frozenset[Probe] = frozenset()
        for call in selected.list_calls()[:1]:
            self.is_valid(call)

    def is_valid(self, call: CallSpec) -> bool:
        """Return whether `call` succeeds, with inputs and an outcome that are the same on each host and device."""
        if self._selected.generator.adds_unusual_tensor(call):
            return False
        attempt, own_count = self._tracer.trace_call(call), self._selected.body.own_count
        self.branches = frozenset(item for item in select_branches(self._tracer.probes) if item.node_id[0] < own_count)
        return attempt.error is None and self._tracer.is_portable(attempt)
