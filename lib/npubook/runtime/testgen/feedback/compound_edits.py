"""Searches further from known calls for surviving mutants: with other tensors, and with two changed arguments."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from ..api_body import ApiBody
from ..call_spec import CallSpec
from ..executor import exit_when_blocked
from ..scenarios import ScenarioGenerator
from .conditions import Neighbour, NeighbourGenerator
from .coverage import Probe
from .exploration import ExploredCall, Explorer
from .tensor_edits import iter_tensor_edits, list_named_dtypes

MAX_TENSOR_EDIT_COUNT, MAX_INJECTED_NEIGHBOUR_COUNT, MAX_REPAIR_COUNT = 200, 60, 240
"""The limits on the calls with another tensor, on the neighbours of calls with injected state, and on the repairs."""
MAX_REPAIR_COUNT_PER_CALL, MAX_CALL_COUNT_PER_ERROR = 24, 3


def _list_changed_names(call: CallSpec, parent: CallSpec) -> list[str]:
    """Return the parameters for which `call` has another argument than `parent`, or builds another."""
    statements = tuple(line.partition(" = ")[0] for line in call.setup if line not in parent.setup)
    return [
        item.name for item in call.arguments or () if item not in (parent.arguments or ()) or item.value in statements
    ]


def _iter_repairs(neighbours: NeighbourGenerator, call: CallSpec, parent: CallSpec) -> Iterator[Neighbour]:
    """Yield copies of the failing `call` that keep its difference from `parent`, and change another argument."""
    kept_names = set(_list_changed_names(call, parent))
    repairs = (
        item for item in neighbours.vary_arguments(call) if kept_names.isdisjoint(_list_changed_names(item, call))
    )
    return map(Neighbour, itertools.islice(repairs, MAX_REPAIR_COUNT_PER_CALL))


def explore_compound_edits(
    generator: ScenarioGenerator,
    body: ApiBody,
    starts: Sequence[ExploredCall],
    known_probes: dict[bool, set[Probe]],
    targets: set[Probe],
) -> Iterator[ExploredCall]:
    """Yield the portable calls that are derived from `starts`, the simplest calls of their paths. Run it in a fork.

    Each tensor input is replaced in turn. While one of `targets` is not reached, the calls with injected state get
    their neighbours, and a call that fails with another tensor gets a second change, as a scalar needs `dim=0`.
    `known_probes` are as in `Explorer`.
    """
    exit_when_blocked()
    explorer, dtypes = Explorer(generator, body, known_probes), list_named_dtypes(body)
    neighbours = NeighbourGenerator(generator.call_generator, body)

    def edit_tensors(explored: ExploredCall) -> Iterator[Neighbour]:
        """Return the copies of the call of `explored` with another tensor."""
        return map(Neighbour, iter_tensor_edits(generator.environment, explored.attempt.call, dtypes))

    def vary_inputs(explored: ExploredCall) -> Iterator[Neighbour]:
        """Return the neighbours of the call of `explored`."""
        return neighbours.iter_neighbours(explored.attempt.call)

    groups = [(item.attempt.call, edit_tensors(item)) for item in starts]
    yield from explorer.explore_neighbours(groups, edit_tensors, MAX_TENSOR_EDIT_COUNT)
    failures, counts = [], Counter[tuple[str, ...]]()
    for attempt, parent in explorer.failures:
        counts[key := (attempt.message, *_list_changed_names(attempt.call, parent))] += 1
        failures += [(counts[key], attempt.call, parent)] * (counts[key] <= MAX_CALL_COUNT_PER_ERROR)
    if not targets <= explorer.hit_probes:
        injected = [item for item in starts if item.condition]
        groups = [(item.attempt.call, itertools.islice(vary_inputs(item), 20)) for item in injected]
        yield from explorer.explore_neighbours(groups, vary_inputs, MAX_INJECTED_NEIGHBOUR_COUNT)
    if not targets <= explorer.hit_probes:
        failures.sort(key=lambda item: item[0])
        groups = [(parent, _iter_repairs(neighbours, call, parent)) for _, call, parent in failures]
        yield from explorer.explore_neighbours(groups, vary_inputs, MAX_REPAIR_COUNT)
