"""Orders the combinations of candidate values, so that a limited search tries the best and most varied first."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def select_combinations(columns: Sequence[Sequence[Any]], max_count: int) -> list[tuple[Any, ...]]:
    """Return up to `max_count` tuples of one item per column, preferring low indices and equal indices."""
    if not all(columns):
        return []
    max_length = max(map(len, columns), default=1)
    # The initial entries are sorted, and so form a heap.
    queue = [(index, tuple(min(index, len(column) - 1) for column in columns)) for index in range(max_length)]
    combinations: dict[tuple[int, ...], tuple[Any, ...]] = {}
    while queue and len(combinations) < max_count:
        cost, indices = heapq.heappop(queue)
        if indices not in combinations:
            combinations[indices] = tuple(column[index] for column, index in zip(columns, indices))
            for axis, column in enumerate(columns):
                if indices[axis] + 1 < len(column):
                    heapq.heappush(queue, (cost + 2, (*indices[:axis], indices[axis] + 1, *indices[axis + 1 :])))
    return list(combinations.values())


def interleave_groups(groups: Iterable[Iterable[T]]) -> list[T]:
    """Return the distinct items of `groups`: the first of each group, then the second of each, and so on."""
    items = itertools.chain.from_iterable(itertools.zip_longest(*groups))
    return [item for item in dict.fromkeys(items) if item is not None]
