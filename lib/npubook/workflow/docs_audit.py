"""Consistency checks for torch_npu's support docs."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from npubook.model.base import FrozenModel
from npubook.model.docs import DocEntry
from npubook.model.names import ApiName, Release
from npubook.source.public_api import list_public_apis
from npubook.support_docs.forecast_conflicts import describe_dtype_conflicts
from npubook.workflow.analysis import VersionAnalysis

_DTYPE_PATTERN = re.compile(r"(?<![a-zA-Z])(bf16|fp(16|32|64)|u?int(8|16|32|64)|complex(64|128))")
_MANUAL_URL_PATTERN = re.compile(r"pytorch\.org/docs/(\d+\.\d+)/")

DocsProblemKind = Literal["absent", "duplicate", "link", "dtypes", "forecast", "conflict", "no_entry"]


class DocsProblem(FrozenModel):
    """One problem in the support docs. `path` and `line` locate the entry, and are None for a missing entry."""

    kind: DocsProblemKind
    version: str
    api: str
    path: str | None = None
    line: int | None = None
    detail: str = ""

    def format_line(self) -> str:
        """Return the problem as one line of `npubook docs --audit`."""
        location = f"  {self.path}:{self.line}  {self.detail}" if self.path else ""
        return f"{self.kind:10} {self.version} {self.api}{location}"


def audit_entries(version: str, entries: Sequence[DocEntry], analysis: VersionAnalysis | None) -> Iterator[DocsProblem]:
    """Yield the problems of the `entries` of `version`.

    Those are duplicates, links to another release's manual, and members supported where their class is not. With
    `analysis`, they also include absent APIs, dtype notes on hardware-independent APIs or against the forecast, and
    public APIs without an entry.
    """
    first_entries: dict[str, DocEntry] = {}
    for entry in entries:
        if (first := first_entries.setdefault(entry.api, entry)) is not entry:
            yield _build_problem("duplicate", entry, f"also at {first.path}:{first.lines[0]}")
        manual_match = _MANUAL_URL_PATTERN.search(entry.link)
        if manual_match and Release.from_version(manual_match[1]) != Release.from_version(version).series:
            yield _build_problem("link", entry, f"links to the manual of {manual_match[1]}")
    for entry in entries:
        class_support = parent.support if (parent := first_entries.get(ApiName(entry.api).parent)) else {}
        if rows := [row for row, supported in entry.support.items() if supported and class_support.get(row) is False]:
            yield _build_problem("conflict", entry, f"supported on {', '.join(rows)}, where its class is not")
    if analysis:
        yield from _audit_against_source(list(first_entries.values()), analysis)
        for api in find_undocumented_apis(entries, analysis):
            yield DocsProblem(kind="no_entry", version=version, api=api)


def _build_problem(kind: DocsProblemKind, entry: DocEntry, detail: str) -> DocsProblem:
    """Return a problem located at the first line of `entry`."""
    path, line = entry.path, entry.lines[0]
    return DocsProblem(kind=kind, version=entry.version, api=entry.api, path=path, line=line, detail=detail)


def _audit_against_source(entries: Sequence[DocEntry], analysis: VersionAnalysis) -> Iterator[DocsProblem]:
    """Yield a problem for each entry whose API is absent, or whose dtype note the source or forecast contradicts."""
    analysis.inspect_apis([entry.api for entry in entries])
    for entry in entries:
        lists_dtypes = _DTYPE_PATTERN.search(entry.note)
        if lists_dtypes or analysis.analyze_declaration(entry.api).status == "absent":
            source = analysis.analyze_source(entry.api)
            if source.absent_from == "version" and not (source.npu and source.npu.replacements):
                hint = f"; nearest: {source.suggestions[0]}" if source.suggestions else ""
                basis = "the interpreter" if source.basis == "observed" else "the source, read without an interpreter"
                yield _build_problem("absent", entry, f"not found in {basis}{hint}")
            elif lists_dtypes and source.hardware_related is False:
                yield _build_problem("dtypes", entry, "its note lists dtypes, but no tensor operation was found in it")
            elif conflicts := describe_dtype_conflicts(entry, analysis.forecast_api(entry.api)):
                yield _build_problem("forecast", entry, conflicts)


def find_undocumented_apis(entries: Sequence[DocEntry], analysis: VersionAnalysis) -> list[str]:
    """Return the public APIs without an entry, in the modules and classes that have other members in `entries`."""
    names = list(dict.fromkeys(entry.api for entry in entries))
    linked_names = filter(None, (entry.linked_api for entry in entries))
    documented_keys = {analysis.resolve_target(name).key for name in (*names, *linked_names)}
    api_by_key: dict[str, str] = {}
    for namespace in dict.fromkeys(parent for name in names if (parent := ApiName(name).parent).is_public):
        for api in list_public_apis(analysis.evaluator, namespace):
            api_by_key.setdefault(analysis.resolve_target(api).key, api)
    missing = [api for key, api in api_by_key.items() if key not in documented_keys and api not in names]
    analysis.inspect_apis(missing)
    return [api for api in missing if analysis.analyze_declaration(api).status != "absent"]
