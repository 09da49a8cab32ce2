"""Compares the source and the run results of an API between consecutive versions."""

import ast
import difflib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from npubook.model.record import Record
from npubook.model.source import SourceAnalysis
from npubook.util import python_ast

VersionDiffKind = Literal[
    "identical", "moved", "comments", "changed", "signature", "added", "removed", "absent", "unknown"
]
"""`comments`: only comments, docstrings, annotations or layout differ."""


@dataclass(frozen=True)
class BehaviorDifference:
    """A test or traced call that ran in both versions, with the `old` and the `new` result, which differ."""

    test_name: str
    device: str
    old: str
    new: str


@dataclass(frozen=True)
class VersionDiff:
    """The differences between the records of one API in an `old` and a `new` version."""

    old: Record
    new: Record
    kind: VersionDiffKind
    line_offset: int = 0
    """The number of lines that the definition moved down within its file; negative if it moved up."""
    diff: str = ""
    """A unified diff of the code, with long docstrings elided."""
    changed_callees: tuple[str, ...] = ()
    """The functions that the API calls in both versions and whose code differs."""
    behavior_differences: tuple[BehaviorDifference, ...] = ()


def compute_version_diffs(records: Sequence[Record]) -> list[VersionDiff]:
    """Compare each of `records` with the next one, skipping those that have no source analysis."""
    return [_compare_records(*pair) for pair in itertools.pairwise(record for record in records if record.source)]


def _compare_records(old: Record, new: Record) -> VersionDiff:
    """Return the differences between two records of one API, both of which must have a source analysis.

    If either lacks the API, only the kind is set: `added`, `removed` or `absent`. It is `unknown` if the absence is not
    due to the version, or if only static analysis reports a native API as absent.
    """
    before, after = old.source, new.source
    assert before and after
    if absent := [source for source in (before, after) if source.status == "absent"]:
        # Static analysis alone misses names that only native code defines.
        may_be_missed = (before.native or after.native) and any(source.basis == "inferred" for source in absent)
        if may_be_missed or any(source.absent_from != "version" for source in absent):
            return VersionDiff(old, new, "unknown")
        return VersionDiff(old, new, "absent" if len(absent) == 2 else "added" if absent[0] is before else "removed")
    old_digests = dict(zip(before.chain, before.chain_digests, strict=True))
    new_digests = zip(after.chain, after.chain_digests, strict=True)
    changed_names = (name for name, digest in new_digests if old_digests.get(name, digest) != digest)
    callees = tuple(name for name in changed_names if not f"{name}.".startswith(f"{after.canonical}."))
    old_text, new_text = (python_ast.elide_long_docstrings(_get_comparable_text(source)) for source in (before, after))
    lines = difflib.unified_diff(old_text.split("\n"), new_text.split("\n"), old.version, new.version, lineterm="", n=2)
    diff = "\n".join(lines) if old_text and new_text else ""
    offset = after.lines[0] - before.lines[0] if before.lines and after.lines and before.file == after.file else 0
    kind = _classify_change(before, after)
    return VersionDiff(old, new, kind, offset, diff, callees, _find_behavior_differences(old, new))


def _get_comparable_text(source: SourceAnalysis) -> str:
    """Return the text to compare: the operator schemas of native code, otherwise the code; empty if there is none."""
    return "\n".join(operator.schema_text for operator in source.operators) or source.code or ""


def _classify_change(before: SourceAnalysis, after: SourceAnalysis) -> VersionDiffKind:
    """Return the kind of change to an API that exists in both versions; `unknown` if either has no text to compare.

    Equal text is `identical`, or `moved` if Python code changed location. Otherwise it is `signature` if operator
    schemas or parameters differ, `comments` if only comments, docstrings, annotations or layout do, or else `changed`.
    """
    old_text, new_text = _get_comparable_text(before), _get_comparable_text(after)
    if not (old_text and new_text):
        return "unknown"
    if old_text == new_text:
        return "identical" if before.native or (before.file, before.lines) == (after.file, after.lines) else "moved"
    parameters = [[(arg.name, arg.kind, arg.default) for arg in source.parameters] for source in (before, after)]
    if before.operators or after.operators or (before.signature and after.signature and parameters[0] != parameters[1]):
        return "signature"
    return "comments" if _normalize_code(old_text) == _normalize_code(new_text) else "changed"


def _normalize_code(code: str) -> str:
    """Return an AST dump of `code` without docstrings and signature annotations, or `code` if it does not parse."""
    try:
        tree = python_ast.parse_module(code)
    except python_ast.PARSE_ERRORS:
        return code
    for node in ast.walk(tree):
        if isinstance(node, (*python_ast.FUNCTION_NODES, ast.ClassDef)) and ast.get_docstring(node) is not None:
            del node.body[0]
        if isinstance(node, python_ast.FUNCTION_NODES):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.dump(tree)


def _find_behavior_differences(old: Record, new: Record) -> tuple[BehaviorDifference, ...]:
    """Return the identical tests whose results differ, and the traced calls with equal inputs whose outcomes differ.

    Tests are compared for the same device and script, ignoring stale runs and skipped results. Calls differ only if the
    two versions have no outcome in common.
    """
    old_results, new_results = (
        {
            (name, run.device, run.device_key, run.script_hash): result
            for run in record.runs
            for name, result in run.results.items()
            if not run.stale and result != "skipped"
        }
        for record in (old, new)
    )
    differences = [
        BehaviorDifference(key[0], key[1], result, new_results[key])
        for key, result in old_results.items()
        if new_results.get(key, result) != result
    ]
    # By test and inputs: the exceptions that the calls raised, or "returned".
    call_outcomes: list[dict[tuple[str, str], set[str]]] = [{}, {}]
    for record, outcomes in zip((old, new), call_outcomes, strict=True):
        for call in record.search.calls if record.search else ():
            outcomes.setdefault((call.test, repr(call.inputs)), set()).add(call.error or "returned")
    for key, old_outcomes in call_outcomes[0].items():
        if old_outcomes.isdisjoint(new_outcomes := call_outcomes[1].get(key, old_outcomes)):
            differences.append(BehaviorDifference(key[0], "cpu", min(old_outcomes), min(new_outcomes)))
    return tuple(dict.fromkeys(differences))
