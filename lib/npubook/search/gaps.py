"""Reads the accepted call sites of an API to establish that none of them exercises a scenario."""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npubook.errors import UnreadableFileError
from npubook.inference.test_suite import TestSuite
from npubook.model.coverage import CoverageScenario
from npubook.model.names import TestId
from npubook.model.search import SearchResult, Site, Verdict
from npubook.model.source import SourceAnalysis
from npubook.search.call_syntax import find_calls_at_line, is_name_at_line
from npubook.search.test_outline import FileOutline
from npubook.source.target import ApiTarget
from npubook.util.python_ast import FUNCTION_NODES, get_last_line

MAX_FILE_COUNT = 12
"""The number of files whose sites are read. With more, no scenario is reported as missing."""
_HINT_PATTERNS = {
    "error": re.compile(r"(?i)raises|\bexcept\b|error|fail|throw"),
    "device": re.compile(r"def \w+\([^)]*device|self\.device|(?i:device_type|gpu_type)|for \w*dev\w* in"),
}
"""For a kind of scenario, a pattern for the source of a test that might exercise it."""


class _SiteSyntax(NamedTuple):
    """What the source of one accepted site shows."""

    location: str
    parameters: frozenset[str]
    """The names of the API's parameters that the site passes explicitly."""
    is_explicit: bool
    """Whether the site only calls the API, and each argument maps to a parameter."""
    context: str | None
    """The source of the enclosing function and of its callers; None if some of them are unknown."""


def list_all_sites(search: SearchResult, verdict: Verdict | None = None) -> list[Site]:
    """Return the `sites` and `shared_sites` of `search` that have `verdict`, or all of them if that is None."""
    return [site for site in (*search.sites, *search.shared_sites) if verdict in (None, site.verdict)]


def confirm_gaps(
    test_suite: TestSuite, target: ApiTarget, source: SourceAnalysis, search: SearchResult
) -> SearchResult:
    """Return `search` with each `unchecked` scenario about parameters, errors or devices resolved by its sites.

    A scenario is missing only if every accepted site was read and rules it out, and no table drives tests of the API.
    A parameter that a site without tests passes is exercised.
    """
    sites = list_all_sites(search, "accepted")
    open_kinds = {scenario.kind for scenario in search.scenarios if scenario.state == "unchecked"}
    if not (sites and open_kinds & {"parameter", *_HINT_PATTERNS}):
        return search
    # The arguments of the other sites are already in `CommunityTest.arguments`.
    paths = list(dict.fromkeys(site.file for site in sorted(sites, key=lambda site: bool(site.tests))))
    has_table_tests = search.tables or any(test.opinfo for test in search.tests)
    is_exhaustive = len(paths) <= MAX_FILE_COUNT and not (has_table_tests or search.implicit or search.unreadable)
    selected = [site for site in sites if site.file in paths[:MAX_FILE_COUNT] and (is_exhaustive or not site.tests)]
    syntaxes = list(_read_sites(test_suite, target, source, selected))
    is_exhaustive = is_exhaustive and len(syntaxes) == len(sites)
    scenarios = (
        _resolve_scenario(scenario, source, syntaxes, is_exhaustive) if scenario.state == "unchecked" else scenario
        for scenario in search.scenarios
    )
    return search.copy_with(scenarios=tuple(scenarios))


def _resolve_scenario(
    scenario: CoverageScenario, source: SourceAnalysis, sites: Sequence[_SiteSyntax], is_exhaustive: bool
) -> CoverageScenario:
    """Return `scenario` as exercised or missing if `sites` show that. `is_exhaustive` means that none is omitted."""
    if scenario.kind == "parameter":
        # Another overload may take the parameter at another index.
        is_keyword_only = any(item.name == scenario.subject and item.kind == "keyword" for item in source.parameters)
        is_decidable = all(site.is_explicit for site in sites) and (is_keyword_only or not source.overloads)
        locations = tuple(site.location for site in sites if scenario.subject in site.parameters)
        return scenario.copy_with(exercised_by=locations, checked=is_exhaustive and is_decidable)
    if pattern := _HINT_PATTERNS.get(scenario.kind):
        is_ruled_out = all(site.context is not None and not pattern.search(site.context) for site in sites)
        return scenario.copy_with(checked=is_exhaustive and is_ruled_out)
    return scenario


def _read_sites(
    test_suite: TestSuite, target: ApiTarget, source: SourceAnalysis, sites: Sequence[Site]
) -> Iterator[_SiteSyntax]:
    """Yield the syntax of each of `sites`, except those whose file cannot be read."""
    for path in dict.fromkeys(site.file for site in sites):
        with contextlib.suppress(UnreadableFileError):
            outline = FileOutline(test_suite.get_test_module(path, use_cache=False))
            yield from (_read_site(outline, site, target.name, source) for site in sites if site.file == path)


def _read_site(outline: FileOutline, site: Site, name: str, source: SourceAnalysis) -> _SiteSyntax:
    """Return the syntax of `site`, a usage of `name` in the file of `outline`.

    A site that reaches the API through a wrapper, an alias or a reference shows neither its arguments nor its context.
    """
    location, unit = f"{site.file}:{site.line}", outline.get_unit_at(site.line)
    if unit is None or site.reason not in ("reaches", "stated"):
        return _SiteSyntax(location, frozenset(), False, None)
    calls = find_calls_at_line(unit.node, name, site.line)
    usage_count = sum(is_name_at_line(node, name, site.line) for node in ast.walk(unit.node))
    is_direct = usage_count > 0 and (len(calls) == usage_count or source.kind in ("property", "attribute"))
    bindings = [_bind_arguments(call, source) for call in calls]
    units = {unit, *outline.find_callers(unit), *outline.find_calling_tests(unit)}
    # A callback may run under a helper's `assertRaises`, or on a device that the helper selects.
    is_in_callback = any(
        isinstance(node, (ast.Lambda, *FUNCTION_NODES)) and node.lineno <= site.line <= get_last_line(node)
        for node in ast.walk(unit.node)
        if node is not unit.node
    )
    has_local_tests = site.tests and all(TestId(test_id).path == site.file for test_id in site.tests)
    return _SiteSyntax(
        location,
        frozenset(name for names, _ in bindings for name in names),
        is_direct and all(is_complete for _, is_complete in bindings),
        "\n".join(map(outline.get_source, units)) if is_direct and has_local_tests and not is_in_callback else None,
    )


def _bind_arguments(call: ast.Call, source: SourceAnalysis) -> tuple[list[str], bool]:
    """Return the parameters of `source` that `call` passes, and whether it cannot pass any other.

    It can with `*args`, `**kwargs`, or a keyword that the signature lacks, such as NumPy's `axis` for `dim`.
    """
    positional_names = [item.name for item in source.parameters if item.kind in ("positional", "either")]
    count = next((index for index, item in enumerate(call.args) if isinstance(item, ast.Starred)), len(call.args))
    declared_names = {item.name for item in source.parameters}
    keywords = [keyword.arg for keyword in call.keywords if keyword.arg and keyword.arg in declared_names]
    return positional_names[:count] + keywords, count == len(call.args) and len(keywords) == len(call.keywords)
