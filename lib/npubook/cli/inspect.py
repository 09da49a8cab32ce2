"""`npubook source`, `sites` and `docs`: print one chapter of an investigation, without a notebook."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from npubook.cli.options import CommandRequest, add_api_options, get_suggestions, print_error, read_request
from npubook.errors import NpubookError
from npubook.storage.cache.keys import CacheKey, SitesOutputKey, SourceOutputKey

if TYPE_CHECKING:
    from npubook.workflow.analysis import VersionAnalysis
    from npubook.workspace.fingerprints import Fingerprints

RecordFields = Iterator[Mapping[str, Any]]
"""The record fields of each API in a list, in the same order."""


class _FormattedResult(NamedTuple):
    """The cached output for one API and version, and the `get_suggestions` of its record."""

    json: bytes
    text: str
    suggestions: Sequence[str] | None


def print_results(
    request: CommandRequest,
    as_json: bool,
    analyze_apis: Callable[[VersionAnalysis, list[str]], RecordFields],
    build_key: Callable[[str, str, str, Fingerprints], CacheKey] | None = None,
) -> dict[str, list[bytes]]:
    """Print the record that `analyze_apis` fills for each requested API and version, as JSON or as text.

    With `build_key`, which takes the version, requested name, API and fingerprints, cached output is reused and
    complete results are cached. An `NpubookError` in a version's analysis, and whether each API was found, are recorded
    in `request`. Returns the JSON records of each requested name, in version order.
    """
    from npubook.storage.cache.store import load_entry, save_entry
    from npubook.workspace.fingerprints import Fingerprints

    json_records: dict[str, list[bytes]] = {}
    for version in request.versions:
        fingerprints, pairs = Fingerprints(version), request.requested_names
        keys = {pair: build_key(version.name, *pair, fingerprints) for pair in pairs} if build_key else {}
        results = {pair: load_entry(keys[pair]) if keys else None for pair in pairs}
        if uncached := [pair for pair, result in results.items() if not result]:
            from npubook.model.record import Record
            from npubook.report.terminal import format_chapter

            apis = list(dict.fromkeys(api for _, api in uncached))
            try:
                fields = dict(zip(apis, analyze_apis(request.context.get_analysis(version), apis), strict=True))
                for name, api in uncached:
                    record = Record(api=api, asked=name, version=version.name, **fields[api])
                    json_record = record.model_dump_json().encode()
                    results[name, api] = _FormattedResult(json_record, format_chapter(record), get_suggestions(record))
                    if keys and (record.search is None or record.search.is_complete):
                        save_entry(keys[name, api], results[name, api])
            except NpubookError as error:
                request.report_error(f"{version.name}: {error}")
        for (name, api), result in results.items():
            if result:
                click.echo(result.json if as_json else result.text)
                request.record_lookup(api, result.suggestions)
                json_records.setdefault(name, []).append(result.json)
    return json_records


@click.command()
@add_api_options
def source(as_json: bool, **options: Any) -> None:
    """Chapter 1: each API's status, definition, hardware relevance and NPU implementation, and how versions differ."""

    def analyze_sources(analysis: VersionAnalysis, apis: list[str]) -> RecordFields:
        """Inspect the live objects of `apis`, and return an iterator over the `source` record field of each."""
        analysis.inspect_apis(apis)
        return ({"source": analysis.analyze_source(api)} for api in apis)

    def build_key(version: str, name: str, api: str, inputs: Fingerprints) -> CacheKey:
        """Return the cache key of the output, which covers the sources, the environment and the upstream commit."""
        fingerprints = inputs.torch_source, inputs.environment, inputs.upstream_commit, inputs.torch_npu_source
        return SourceOutputKey(version, name, api, *fingerprints)

    request = read_request(**options)
    json_records = print_results(request, as_json, analyze_sources, build_key)
    for api_records in json_records.values() if len(request.versions) > 1 and not as_json else ():
        _print_version_diffs(api_records)
    request.exit_command()


def _print_version_diffs(json_records: Sequence[bytes]) -> None:
    """Print how one API changes between the consecutive versions in `json_records`.

    It also runs when every result is cached, so it does not import `npubook.report`.
    """
    from npubook.model.record import Record
    from npubook.source.version_diff import compute_version_diffs

    for diff in compute_version_diffs([Record.model_validate_json(record) for record in json_records]):
        offset = f" by {diff.line_offset:+} lines" if diff.kind == "moved" and diff.line_offset else ""
        callees = f"; changed in its chain: {', '.join(diff.changed_callees)}" if diff.changed_callees else ""
        click.echo(f"{diff.new.api} {diff.old.version} -> {diff.new.version}: {diff.kind}{offset}{callees}")
        for line in diff.diff.split("\n")[2:] if diff.kind != "comments" else ():
            click.echo(f"  {line}")


@click.command()
@add_api_options
@click.option("--no-run", is_flag=True, help="Use only static analysis: do not import torch or run tests.")
def sites(as_json: bool, no_run: bool, **options: Any) -> None:
    """Chapter 2: every usage of each API's name in the community tests, with a verdict.

    Candidate tests are run on CPU for up to the workspace's `confirm_seconds` per API (default 20).
    """

    def search_tests(analysis: VersionAnalysis, apis: list[str]) -> RecordFields:
        """Yield the `search` record field of each of `apis`, with `source` set only if the API is absent."""
        if not no_run:
            analysis.inspect_apis(apis)
        declarations = {api: analysis.analyze_declaration(api) for api in apis}
        searches = analysis.search_tests(declarations, 0 if no_run else request.workspace.settings.confirm_seconds)
        for api, declaration in declarations.items():
            yield {"search": searches[api], "source": declaration if declaration.status == "absent" else None}

    def build_key(version: str, name: str, api: str, inputs: Fingerprints) -> CacheKey:
        """Return the cache key of the `--no-run` output, which covers the torch source and both test trees."""
        return SitesOutputKey(version, name, api, inputs.torch_source, inputs.tests, inputs.torch_npu_tests)

    request = read_request(**options)
    print_results(request, as_json, search_tests, build_key if no_run else None)
    request.exit_command()


@click.command()
@add_api_options
@click.option("--audit", is_flag=True, help="List the problems of all entries; takes no API. Exit code 1 if any.")
def docs(as_json: bool, audit: bool, **options: Any) -> None:
    """Chapter 4: each API's entries in torch_npu's support docs."""
    if audit:
        if options["names"] or options["params"]:
            raise NpubookError("--audit covers every entry; leave out the API names")
        raise click.exceptions.Exit(_print_audit(options["config"], options["versions"], as_json))
    request = read_request(**options)
    support_docs = request.context.require_support_docs()

    def find_entries(analysis: VersionAnalysis, apis: list[str]) -> RecordFields:
        """Yield the docs record fields of each of `apis`, with `source` set only if it is absent and has no entry."""
        analysis.inspect_apis([api for api in apis if analysis.analyze_declaration(api).status == "absent"])
        for api in apis:
            declaration = analysis.analyze_declaration(api)
            entries = analysis.find_doc_entries(api, support_docs, declaration)
            is_unknown = declaration.status == "absent" and not entries  # such as a mistyped name
            yield {"docs": entries, "docs_scope": support_docs.scope, "source": declaration if is_unknown else None}

    print_results(request, as_json, find_entries)
    request.exit_command()


def _print_audit(config: Path | None, versions: Sequence[str], as_json: bool) -> bool:
    """Print the problems in the support docs of `versions` (default: all), and return whether there are any."""
    from npubook.model.names import normalize_version
    from npubook.report.terminal import describe_audit
    from npubook.workflow.context import BatchContext
    from npubook.workflow.docs_audit import audit_entries

    context = BatchContext.open_workspace(config)
    support_docs, has_problems = context.require_support_docs(), False
    requested_versions = map(normalize_version, versions or support_docs.scope.versions)
    for name in dict.fromkeys(map(support_docs.resolve_version, requested_versions)):
        version = context.workspace.find_version(name)
        entries = [entry for entry in support_docs.iter_entries() if entry.version == name]
        problems = list(audit_entries(name, entries, context.get_analysis(version) if version else None))
        for problem in problems:
            click.echo(problem.model_dump_json() if as_json else problem.format_line())
        click.echo(describe_audit(name, len(entries), [problem.kind for problem in problems], bool(version)), err=True)
        has_problems |= bool(problems)
    for path in support_docs.scope.unreadable:
        print_error(f"{path} could not be read, so its APIs count as having no entry")
    return has_problems
