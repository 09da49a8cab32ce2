"""Accepts the usages with an unknown receiver of a method whose name no other definition has."""

import functools
import itertools
import re

from npubook.inference.evaluator import Evaluator
from npubook.inference.resolution import ResolvedTarget
from npubook.search.classification import ClassifiedUsage
from npubook.search.usage_cache import UsageCache
from npubook.source.symbol_index import SymbolIndex
from npubook.source.target import ApiTarget

ClassifiedLine = tuple[str, list[ClassifiedUsage]]
"""The path of a file, and the classified usages on one of its lines."""


def accept_unique_name(cache: UsageCache, target: ApiTarget, lines: list[ClassifiedLine]) -> list[ClassifiedLine]:
    """Return `lines` with each usage of an unknown receiver accepted, if only `target` has its name.

    The name must have several words, torch must define it only in the class of `target`, no usage in `lines` may
    resolve to another definition, and no file with such a usage may define it.
    """
    items = [(path, item) for path, group in lines for item in group]
    paths = {path for path, item in items if item.reason == "unknown_receiver"}
    if not (paths and "_" in target.name.strip("_") and target.symbol and target.owner):
        return lines
    has_namesake = any(other.name and other.key != target.key for _, item in items for other, _ in item.usage.targets)
    if has_namesake or target.symbol.owner is not target.owner or not _is_defined_once(cache.evaluator, target):
        return lines
    if any(_count_definitions(cache.test_suite.test_tree.read_text(path), target.name) for path in paths):
        return lines

    def accept_usage(item: ClassifiedUsage) -> ClassifiedUsage:
        """Return `item` accepted and resolved to `target` if its receiver is unknown, otherwise unchanged."""
        if item.reason != "unknown_receiver":
            return item
        targets = (*item.usage.targets, (ResolvedTarget(target.api, target.key), item.tests))
        return item._replace(verdict="accepted", reason="unique_name", usage=item.usage._replace(targets=targets))

    return [(path, list(map(accept_usage, group))) for path, group in lines]


def _is_defined_once(evaluator: Evaluator, target: ApiTarget) -> bool:
    """Return whether every `def` of the name of `target` in torch's source and stubs belongs to `target`."""
    assert target.symbol
    candidates = _get_symbol_index(evaluator).find_modules_containing(f"def {target.name}", target.key)
    modules = list(itertools.islice(candidates, 2))
    if len(modules) != 1 or target.symbol.is_field or not target.owner or modules[0] is not target.owner.module:
        return False
    return _count_definitions(modules[0].text, target.name) == len(target.symbol.nodes)


def _count_definitions(text: str, name: str) -> int:
    """Return the number of functions called `name` that the source `text` defines."""
    return len(re.findall(rf"def {name}\b", text))


@functools.lru_cache(maxsize=4)
def _get_symbol_index(evaluator: Evaluator) -> SymbolIndex:
    """Return the cached text index of the torch source of `evaluator`."""
    return SymbolIndex(evaluator)
