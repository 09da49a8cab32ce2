"""Finds tests that reach an API only through other functions of torch."""

import ast
import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from npubook.errors import UnreadableFileError
from npubook.inference.namespaces import Module
from npubook.inference.test_suite import TestSuite
from npubook.model.coverage import IndirectUsage, LinkKind
from npubook.model.names import ApiName, TestId, is_dunder
from npubook.search.call_syntax import find_calls_at_line, is_name_at_line
from npubook.search.classification import ClassifiedUsage, SiteClassifier
from npubook.search.ranking import rank_indirect_tests
from npubook.search.subjects import count_shared_stems, split_words
from npubook.search.subsystems import classify_context
from npubook.search.test_outline import CodeUnit, FileOutline
from npubook.search.usage_cache import UsageCache
from npubook.search.usages import collect_usages
from npubook.source.symbol_index import SymbolIndex
from npubook.source.target import ApiTarget, locate_api
from npubook.util.python_ast import FUNCTION_NODES, get_last_name, list_names

MAX_CANDIDATE_MODULE_COUNT = 200
MAX_MODULE_COUNT = 12
"""The number of modules that are searched for callers, first those that mention the API's class or module."""
MAX_CALLER_COUNT = 6
MAX_FILE_COUNT = 4
"""The number of test files that are searched for each caller."""
MAX_CANDIDATE_COUNT = 3
MAX_CALL_DEPTH = 2

_Link = tuple[Module, CodeUnit, LinkKind, int]
"""The module, code unit, kind and line of one usage inside torch."""


class _Chain(NamedTuple):
    """The names from `caller` to the searched API, how each uses the next, and the `file:line` of the last link."""

    caller: ApiTarget
    names: tuple[str, ...]
    links: tuple[LinkKind, ...] = ()
    location: str = ""


def find_indirect_usages(
    symbol_index: SymbolIndex, test_suite: TestSuite, target: ApiTarget
) -> Iterator[IndirectUsage]:
    """Yield the callers of `target` in torch that tests use, from the smallest call depth that has any.

    The search is bounded by this module's limits, so the result is a sample and not complete.
    """
    chains = [_Chain(target, (target.api,))]
    for _ in range(MAX_CALL_DEPTH):
        extended_chains = (
            _Chain(caller, (caller.api, *chain.names), (link, *chain.links), chain.location or location)
            for chain in chains
            for caller, link, location in _find_callers(symbol_index, chain.caller)
            if caller.api not in chain.names
        )
        chains = list(itertools.islice(extended_chains, MAX_CALLER_COUNT))
        names = [chain.caller.name for chain in chains]
        paths = dict.fromkeys(path for name in names for path in _select_test_paths(test_suite, name, target))
        files = UsageCache(symbol_index.evaluator, test_suite).find_usages(names, paths) if names else {}
        has_tests = False
        for caller, chain_names, links, location in chains:
            tests = {
                TestId.from_parts(path, test): file_usages.tests[test]
                for path, file_usages in files.items()
                for primary, *_ in SiteClassifier(caller).classify_file(file_usages, caller.name)
                if primary.verdict == "accepted"
                for test in primary.tests
            }
            if tests:
                has_tests = True
                best_tests = rank_indirect_tests(tests, caller, target)[:MAX_CANDIDATE_COUNT]
                yield IndirectUsage(
                    chain=chain_names, links=links, place=location, tests=tuple(tests), best=tuple(best_tests)
                )
        if has_tests:
            return


def _select_test_paths(test_suite: TestSuite, name: str, target: ApiTarget) -> list[str]:
    """Return up to `MAX_FILE_COUNT` test files that mention `name`, the likeliest to test its callee `target` first.

    They are ordered by context, by the word stems that their path shares with the name of `target`, and by mentions.
    """
    mention_counts = {}
    for path in test_suite.searched_paths:
        with contextlib.suppress(UnreadableFileError):
            mention_counts[path] = test_suite.test_tree.read_bytes(path).count(name.encode())

    def get_sort_key(path: str) -> tuple[bool, int, int]:
        """Return a key that sorts `path` in the order described above."""
        context, _ = classify_context(path, {}, (target.api, target.key))
        return context != "plain", -count_shared_stems(path, target), -mention_counts[path]

    return sorted(filter(mention_counts.get, mention_counts), key=get_sort_key)[:MAX_FILE_COUNT]


def _find_callers(symbol_index: SymbolIndex, target: ApiTarget) -> Iterator[tuple[ApiTarget, LinkKind, str]]:
    """Yield each function or class of torch that uses `target`, with the kind and the `file:line` of the link.

    A usage in a private or dunder method is attributed to the class, since tests do not name such methods.
    """
    if is_dunder(target.name):
        return
    seen_apis = set()
    modules = symbol_index.find_modules_containing(f".{target.name}" if target.is_member else target.name, target.key)
    parent_name = target.api_name.parent.short_name
    candidates = (module for module in itertools.islice(modules, MAX_CANDIDATE_MODULE_COUNT) if not module.is_stub)
    sources = sorted(candidates, key=lambda module: parent_name not in module.name + module.text)[:MAX_MODULE_COUNT]
    code_links = (link for module in sources for link in _iter_code_links(symbol_index, module, target))
    for module, unit, link, line in itertools.chain(code_links, _iter_annotation_links(target)):
        if isinstance(definition := unit.owner or unit.node, (*FUNCTION_NODES, ast.ClassDef)):
            api = symbol_index.resolver.get_public_name(f"{module.name}.{definition.name}")
            if unit.owner and isinstance(unit.node, FUNCTION_NODES) and not unit.node.name.startswith("_"):
                api += f".{unit.node.name}"
            if api not in seen_apis and not is_dunder(ApiName(api).short_name):
                seen_apis.add(api)
                yield locate_api(symbol_index.evaluator, api), link, f"{module.path}:{line}"


def _iter_code_links(symbol_index: SymbolIndex, module: Module, target: ApiTarget) -> Iterator[_Link]:
    """Yield each call, access and subclass of `target` in `module`."""
    file_usages, outline = collect_usages(symbol_index.resolver, module, [target.name]), FileOutline(module)
    classifier = SiteClassifier(target)
    for primary, *_ in classifier.classify_file(file_usages, target.name):
        line = primary.usage.line
        is_certain = primary.verdict == "accepted" and not classifier.has_unrelated_target(primary.usage)
        is_usage = is_certain or _is_named_after_owner(primary, target)
        unit = outline.get_unit_at(line) if is_usage else None
        if unit and (link := _classify_link(unit, line, target)):
            yield module, unit, link, line


def _is_named_after_owner(item: ClassifiedUsage, target: ApiTarget) -> bool:
    """Return whether the receiver of `item` has an unknown type and the multi-word name of the class of `target`."""
    words = split_words(item.usage.receiver_name)
    is_owner_name = len(words) > 1 and words == split_words(target.api_name.parent.short_name)
    return is_owner_name and item.reason == "unknown_receiver"


def _iter_annotation_links(target: ApiTarget) -> Iterator[_Link]:
    """Yield each annotation that names `target` in its own module, if `target` may be a type alias."""
    symbol = target.symbol
    value = getattr(symbol.nodes[0], "value", None) if symbol and symbol.nodes else None
    if not (symbol and symbol.owner and isinstance(value, ast.Subscript | ast.BinOp)):
        return
    module = symbol.owner.scope.module
    outline = FileOutline(module)
    for node in ast.walk(module.tree):
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        if annotation and target.name in list_names(annotation) and (unit := outline.get_unit_at(annotation.lineno)):
            yield module, unit, "annotation", annotation.lineno


def _classify_link(unit: CodeUnit, line: int, target: ApiTarget) -> LinkKind | None:
    """Return how the function or class `unit` uses `target` on `line`.

    The result is None for a mere reference, such as a list item, an annotation, a decorator or an `isinstance` check.
    """
    node = unit.node
    if isinstance(node, ast.ClassDef):
        bases = (base.value if isinstance(base, ast.Subscript) else base for base in node.bases)
        return (
            "subclass" if not unit.owner and any(is_name_at_line(base, target.name, line) for base in bases) else None
        )
    if not isinstance(node, FUNCTION_NODES) or line < node.body[0].lineno:
        return None
    if find_calls_at_line(node, target.name, line):
        return "method_call" if unit.owner and node.name.startswith("_") else "call"
    calls = (item.func for item in ast.walk(node) if isinstance(item, ast.Call))
    receivers = (callee.value for callee in calls if isinstance(callee, ast.Attribute))
    if target.name[:1].isupper() and any(is_name_at_line(receiver, target.name, line) for receiver in receivers):
        return "access"  # a call of a class method or static method, as in `Identity.apply(...)`
    return "access" if _is_data(target) else None


def _is_data(target: ApiTarget) -> bool:
    """Return whether `target` is a property, a field or an annotated or constant variable, which needs no call."""
    if not target.symbol:
        return False
    node = next(iter(target.symbol.nodes), None)
    if isinstance(node, FUNCTION_NODES):
        return any("property" in get_last_name(decorator) for decorator in node.decorator_list)
    is_constant = isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant | ast.Dict | ast.List | ast.Set)
    return target.symbol.is_field or isinstance(node, ast.AnnAssign) or is_constant
