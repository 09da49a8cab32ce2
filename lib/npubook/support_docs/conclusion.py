"""Decides, by the programme's rules, whether a task has to change the support docs."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from npubook.model.docs import DocEntry, DocsScope
from npubook.model.hardware import HARDWARE_FAMILIES
from npubook.model.names import Release, get_version_sort_key
from npubook.model.record import Record
from npubook.model.support import assess_npu_support
from npubook.support_docs.index import ALL_VERSIONS
from npubook.support_docs.parser import ALL_HARDWARE

DocsVerdict = Literal["involved", "not_involved", "unknown"]


@dataclass(frozen=True)
class DocsConclusion:
    """The comparison of one API's support entries with its source and its NPU runs, across versions."""

    verdict: DocsVerdict
    """`involved` if the docs must change; `unknown` if the evidence is incomplete."""
    scope: DocsScope | None
    entries: tuple[DocEntry, ...]
    is_public: bool
    missing_versions: tuple[str, ...] = ()
    """Docs versions without an entry, in whose source the API exists."""
    unchecked_versions: tuple[str, ...] = ()
    """Docs versions without an entry, that no record investigated."""
    absent_api_versions: tuple[str, ...] = ()
    """Docs versions with an entry, whose interpreter lacks the API."""
    refuted_rows: tuple[tuple[str, str], ...] = ()
    """Version and hardware that are marked unsupported, although a run on that family passed."""
    unsupported_rows: tuple[tuple[str, str], ...] = ()
    """The other versions and hardware that are marked unsupported."""
    unlisted_rows: tuple[tuple[str, str], ...] = ()
    """Version and hardware family that an entry has no row for, although runs show support."""
    mismatched_socs: tuple[tuple[str, str], ...] = ()
    """SoC and row for each of `refuted_rows` that names another model of the SoC's family."""
    versions_without_page: tuple[str, ...] = ()
    """Docs versions without an entry, that get none because the programme adds no pages."""


def build_docs_conclusion(records: Sequence[Record]) -> DocsConclusion:
    """Compare the support entries in `records` with their evidence. `records` are of one API and must not be empty.

    The verdict is `involved` if runs show support on hardware that an entry marks unsupported or omits, or if all pages
    are readable and a version that has the public API lacks an entry. Otherwise it is `unknown` if there is no docs
    version, a page is unreadable, a version without an entry for a public API was not analyzed, or a version with an
    entry lacks an API that torch_npu does not add. In any other case it is `not_involved`. A version without a page for
    the API needs no entry.
    """
    scope = next((record.docs_scope for record in records if record.docs_scope), None)
    entries_by_location = {(entry.path, entry.lines): entry for record in records for entry in record.docs}
    entries = tuple(sorted(entries_by_location.values(), key=lambda entry: get_version_sort_key(entry.version)))
    is_public = records[0].api_name.is_public
    if scope is None or not scope.versions:
        return DocsConclusion("unknown", scope, entries, is_public)
    get_records = functools.partial(select_records, records)

    def has_api(version: str) -> bool:
        """Return whether a record of `version` has a source analysis whose status is not `absent`."""
        return any(record.source and record.source.status != "absent" for record in get_records(version))

    listed = {entry.version for entry in entries}
    undocumented = [version for version in scope.versions if is_public and not listed & {version, ALL_VERSIONS}]
    pageless = tuple(version for version in undocumented if version in scope.versions_without_page)
    undocumented = [version for version in undocumented if version not in pageless]
    missing = tuple(filter(has_api, undocumented))
    unchecked = tuple(version for version in undocumented if not get_records(version))
    absent = tuple(name for name in scope.versions if name in listed and get_records(name) and not has_api(name))
    absent = tuple(name for name in absent if not any(record.is_npu_extension for record in get_records(name)))
    negative_rows = [(entry.version, row) for entry in entries for row in entry.support if not entry.support[row]]
    refuted = tuple((version, row) for version, row in negative_rows if list_supporting_socs(get_records(version), row))
    unsupported = tuple(pair for pair in dict.fromkeys(negative_rows) if pair not in refuted)
    mismatched = tuple(pair for version, row in refuted for pair in list_mismatched_socs(get_records(version), row))
    unlisted = tuple(
        (entry.version, family)
        for entry in entries
        for family, (_, keyword, *_) in HARDWARE_FAMILIES.items()
        if entry.support and ALL_HARDWARE not in entry.support and not any(keyword in row for row in entry.support)
        if list_supporting_socs(get_records(entry.version), keyword)
    )
    needs_change = refuted or unlisted or (missing and not scope.unreadable)
    is_uncertain = unchecked or absent or scope.unreadable
    verdict: DocsVerdict = "involved" if needs_change else "unknown" if is_uncertain else "not_involved"
    rows = refuted, unsupported, unlisted, mismatched
    return DocsConclusion(verdict, scope, entries, is_public, missing, unchecked, absent, *rows, pageless)


def list_supporting_socs(records: Sequence[Record], row: str) -> list[str]:
    """Return the SoCs of the hardware in the docs' `row` on which `records` show support.

    The list is empty if `records` also show a failure on that hardware.
    """
    supports = [
        support
        for record in records
        for hardware, support in assess_npu_support(record).items()
        if hardware in HARDWARE_FAMILIES and (HARDWARE_FAMILIES[hardware].row_keyword in row or row == ALL_HARDWARE)
    ]
    if any(support.state == "failed" for support in supports):
        return []
    return sorted({run.device_key[1] for support in supports if support.state == "passed" for run in support.runs})


def list_mismatched_socs(records: Sequence[Record], row: str) -> list[tuple[str, str]]:
    """Return `(soc, row)` for each supporting SoC if `row` names a model, such as 950DT, that none of them is."""
    model, socs = re.sub(r"[^A-Za-z0-9]", "", row), list_supporting_socs(records, row)
    is_mismatch = model.startswith("Ascend") and not any(soc.replace(" ", "").startswith(model) for soc in socs)
    return [(soc, row) for soc in socs if is_mismatch]


def select_records(records: Sequence[Record], docs_version: str) -> list[Record]:
    """Return the `records` with a source analysis of the release `docs_version`; none for `ALL_VERSIONS`."""
    if not (release := Release.from_version(docs_version)):
        return []
    return [
        record for record in records if record.source and Release.from_version(record.version).padded_release == release
    ]
