"""Selecting a campaign's APIs by pattern or from the support docs."""

import fnmatch
from collections.abc import Sequence

from npubook.errors import NpubookError
from npubook.model.docs import DocEntry
from npubook.model.hardware import HARDWARE_FAMILIES
from npubook.model.names import Release
from npubook.source.public_api import find_matching_apis
from npubook.support_docs.parser import ALL_HARDWARE
from npubook.workflow.context import BatchContext
from npubook.workflow.docs_audit import find_undocumented_apis
from npubook.workspace.versions import Version


def select_by_pattern(context: BatchContext, pattern: str, versions: Sequence[Version]) -> list[str]:
    """Return the public and the documented APIs that match the glob `pattern` and exist in any of `versions`.

    The prefix `torch.` is optional. A public name is omitted if its definition is already selected under another name.
    Raises `NpubookError` if nothing matches.
    """
    docs = context.support_docs
    pattern = pattern if pattern.startswith("torch.") else f"torch.{pattern}"
    entries = docs.iter_entries() if docs else ()
    documented = [entry.api for entry in entries if fnmatch.fnmatchcase(entry.api, pattern)]
    selected: dict[str, None] = {}
    for analysis in map(context.get_analysis, versions):
        candidates = map(analysis.resolve_target, dict.fromkeys([*selected, *documented]))
        targets = [target for target in candidates if target.symbol]
        selected_keys = {target.key for target in targets}
        selected |= dict.fromkeys(target.api for target in targets)
        public_apis = find_matching_apis(analysis.evaluator, pattern)
        selected |= dict.fromkeys(api for api in public_apis if analysis.resolve_target(api).key not in selected_keys)
    if not selected:
        raise NpubookError(f"no public or documented API fits {pattern}")
    return list(selected)


def select_documented(context: BatchContext, versions: Sequence[Version], unsupported_on: str | None) -> list[str]:
    """Return the APIs that have an entry in the docs of any of `versions`.

    With `unsupported_on`, a hardware name such as A3 or 950, return only those marked ✘ on it. Raises `NpubookError` if
    that name matches no hardware row, or matches several without being a hardware family.
    """
    entries = [entry for version in versions for entry in _list_version_entries(context, version)]
    if not unsupported_on:
        return list(dict.fromkeys(entry.api for entry in entries))
    rows = {row for entry in entries for row in entry.support} - {ALL_HARDWARE}
    family = HARDWARE_FAMILIES.get(unsupported_on.upper())
    keyword = (family.row_keyword if family else unsupported_on).lower()
    matching_rows = [row for row in rows if keyword in row.lower()]
    if not matching_rows or (len(matching_rows) > 1 and not family):
        raise NpubookError(f"{unsupported_on!r} must name one of the docs' hardware rows: {', '.join(sorted(rows))}")

    def is_unsupported(entry: DocEntry) -> bool:
        """Return whether `entry` marks any of `matching_rows` ✘; a missing row defaults to `ALL_HARDWARE`."""
        return any(entry.support.get(row, entry.support.get(ALL_HARDWARE)) is False for row in matching_rows)

    return list(dict.fromkeys(entry.api for entry in filter(is_unsupported, entries)))


def select_undocumented(context: BatchContext, versions: Sequence[Version]) -> list[str]:
    """Return the public APIs that lack an entry in any of `versions`; see `find_undocumented_apis`."""
    apis = []
    for version in versions:
        apis += find_undocumented_apis(_list_version_entries(context, version), context.get_analysis(version))
    return list(dict.fromkeys(apis))


def _list_version_entries(context: BatchContext, version: Version) -> list[DocEntry]:
    """Return the entries of the newest docs version that is not newer than `version`, or else of the oldest."""
    docs, release = context.require_support_docs(), Release.from_version(version.name).padded_release
    candidates = [name for name in docs.scope.versions if not release or Release.from_version(name) <= release]
    docs_version = candidates[-1] if candidates else docs.scope.versions[0]
    return list(docs.iter_entries(version=docs_version))
