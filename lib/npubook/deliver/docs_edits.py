"""The minimal edits that make an API's entries in the support docs match the evidence."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from npubook.deliver import product_lists
from npubook.deliver.dtype_notes import DTYPE_LIST_PATTERN, apply_dtype_measurement
from npubook.model.docs import DocEntry
from npubook.model.hardware import HARDWARE_FAMILIES
from npubook.model.names import ApiName, Release
from npubook.model.npu_findings import measure_dtypes
from npubook.model.record import Record
from npubook.support_docs.conclusion import (
    DocsConclusion,
    build_docs_conclusion,
    list_mismatched_socs,
    list_supporting_socs,
    select_records,
)
from npubook.support_docs.index import ALL_VERSIONS, SupportDocs
from npubook.support_docs.parser import HARDWARE_LIST_ITEM
from npubook.workspace.diffs import create_temporary_repository

DocsEditKind = Literal["entry", "support", "link", "dtypes", "dtype_list"]
"""A new entry, a support mark, a corrected manual link, the removal of a dtype note that does not apply, or a dtype
note from NPU runs."""
DocsSkipReason = Literal["no_page", "format", "no_npu_run", "dtype_note"]
"""No page suits the entry, its format is unknown, no NPU run shows support, or its dtype note is not one list."""

_LINK_LINE = re.compile(r"(\*\*.+\*\*\W\s*)\[(.+?)\]\((\S+)\)")
_MANUAL_VERSION = re.compile(r"(?<=pytorch\.org/docs/)\d+\.\d+(?=/)")
_TABLE_ROW = re.compile(r"(\|\s*<term>(.+?)</term>\s*\|\s*)(\S+)(\s*\|)")
_DTYPE_ONLY_NOTE = re.compile(rf"(?:`\w+`)?[^\x00-\x7f]{{2,3}}{DTYPE_LIST_PATTERN}\W?")


@dataclass(frozen=True)
class DocsEntryEdit:
    """The description of one edit of the docs page at `path`."""

    path: str
    kind: DocsEditKind
    supported: tuple[str, ...] = ()
    """The hardware that the edit marks as supported."""
    unverified: tuple[str, ...] = ()
    """The hardware that a new entry marks as unsupported because it has no run."""
    other_models: tuple[tuple[str, str], ...] = ()
    """The `DocsConclusion.mismatched_socs` pairs for the added rows."""


@dataclass(frozen=True)
class DocsEdits:
    """All docs edits for one API, with the conclusion that they follow from and their combined diff."""

    conclusion: DocsConclusion
    edits: tuple[DocsEntryEdit, ...]
    skipped: tuple[tuple[str, DocsSkipReason], ...]
    """The versions that need an edit which could not be made, each with the reason."""
    diff: str


def build_docs_edits(records: Sequence[Record], docs: SupportDocs) -> DocsEdits:
    """Return the edits that correct and add the API's entries in `docs`. `records` are the API's finished records."""
    editor = _DocsEditor(records, docs)
    # Edit from the end of each page, so that the line numbers of the remaining entries stay valid.
    for entry in sorted(editor.conclusion.entries, key=lambda entry: -entry.lines[0]):
        if entry.version != ALL_VERSIONS:
            editor.correct_entry(entry)
    if editor.conclusion.verdict == "involved":
        for version in editor.conclusion.missing_versions:
            editor.add_entry(version)
    conclusion = dataclasses.replace(editor.conclusion, verdict="involved") if editor.edits else editor.conclusion
    edits = tuple(sorted(editor.edits, key=lambda edit: list(map(int, re.findall(r"\d+", edit.path)))))
    return DocsEdits(conclusion, edits, tuple(dict.fromkeys(editor.skipped)), editor.build_diff())


class _InsertionPoint(NamedTuple):
    """A position for a new entry named `api`: inside or after the entry `anchor`. The highest `rank` is best."""

    rank: tuple[int, ...]
    api: ApiName
    anchor: DocEntry
    is_inside: bool


class _DocsEditor:
    """Edits in-memory copies of docs pages, and collects the descriptions of the edits."""

    def __init__(self, records: Sequence[Record], docs: SupportDocs) -> None:
        """Compute the docs conclusion for one API's finished `records`, and start with no edits of `docs`."""
        self.records, self.docs = records, docs
        self.sources = [record.source for record in records if record.source and record.source.status != "absent"]
        self.conclusion = build_docs_conclusion(records)
        self.edits: list[DocsEntryEdit] = []
        self.skipped: list[tuple[str, DocsSkipReason]] = []
        self._pages: dict[str, list[str]] = {}

    def _get_page_lines(self, path: str) -> list[str]:
        """Return the mutable lines of the page at `path`, including the edits made so far."""
        if path not in self._pages:
            self._pages[path] = self.docs.read_page(path).lines
        return self._pages[path]

    def _get_entry_range(self, entry: DocEntry) -> range:
        """Return the indices of the lines of `entry`, without those of its members."""
        lines, (first, last) = self._get_page_lines(entry.path), entry.lines
        ends = (index for index in range(first, last) if lines[index].startswith(("> <font", "#", "</div")))
        return range(first - 1, next(ends, last))

    def correct_entry(self, entry: DocEntry) -> None:
        """Correct the existing `entry` in the in-memory page, and append each change to `edits`.

        Marks hardware that runs show to be supported, sets the manual link to the entry's version, and removes a
        dtype-only note if the API is not a compute API, or else corrects it from NPU runs. Support that cannot be
        marked is added to `skipped`. Does nothing if the docs no longer contain `entry`.
        """
        short_name = entry.prefixed_name.short_name
        if not self.docs.tree.has_path(entry.path) or entry not in self.docs.iter_entries(short_name):
            return  # the page has changed since the record was made
        lines, entry_range = self._get_page_lines(entry.path), self._get_entry_range(entry)
        refuted_rows = {hardware for version, hardware in self.conclusion.refuted_rows if version == entry.version}
        series = str(Release.from_version(entry.version).series)
        marked_rows, closing_index = [], entry.lines[1] - 1
        for index in entry_range:
            if (row := _TABLE_ROW.match(lines[index])) and row[2] in refuted_rows:
                lines[index] = _TABLE_ROW.sub(r"\1✔\4", lines[index])
                marked_rows.append(row[2])
            elif (row := HARDWARE_LIST_ITEM.match(lines[index])) and row[1] in refuted_rows:
                lines[index] = lines[index].replace("不支持", "支持")
                marked_rows.append(row[1])
            elif _LINK_LINE.match(lines[index]) and (link := _MANUAL_VERSION.sub(series, lines[index])) != lines[index]:
                lines[index] = link
                self.edits.append(DocsEntryEdit(entry.path, "link"))
        unlisted_rows = dict.fromkeys(self.conclusion.unlisted_rows)
        unlisted_families = [family for version, family in unlisted_rows if version == entry.version]
        has_list = any(HARDWARE_LIST_ITEM.match(lines[index]) for index in entry_range)
        other_models = []
        for family in unlisted_families if has_list else ():
            line_count, product = len(lines), HARDWARE_FAMILIES[family].product_name
            product_lists.add_product(lines, entry_range, closing_index, family)
            entry_range = range(entry_range.start, entry_range.stop + len(lines) - line_count)
            closing_index += len(lines) - line_count
            marked_rows.append(product)
            other_models += list_mismatched_socs(select_records(self.records, entry.version), product)
        if marked_rows:
            edit = DocsEntryEdit(entry.path, "support", tuple(marked_rows), other_models=tuple(other_models))
            self.edits.append(edit)
        if refuted_rows - set(marked_rows) or (unlisted_families and not has_list):
            self.skipped.append((entry.version, "format"))
        is_non_compute = self.sources and all(source.is_non_compute for source in self.sources)
        if is_non_compute and _DTYPE_ONLY_NOTE.fullmatch(entry.note):
            for index in entry_range[1:]:
                if lines[index].startswith("**") and entry.note in lines[index]:
                    del lines[index : index + 1 + (not lines[index + 1].strip())]
                    self.edits.append(DocsEntryEdit(entry.path, "dtypes"))
                    break
        else:
            entry_lines = lines[entry_range.start : entry_range.stop]
            lines[entry_range.start : entry_range.stop] = self._edit_dtype_note(entry_lines, entry.path, entry.version)

    def _edit_dtype_note(self, entry_lines: list[str], path: str, version: str) -> list[str]:
        """Return `entry_lines`, of an entry on the page `path`, with the dtypes that NPU runs of `version` measured."""
        measurements = (measure_dtypes(record) for record in select_records(self.records, version))
        if not (measurement := next(filter(None, measurements), None)):
            return entry_lines
        edited_lines = apply_dtype_measurement(entry_lines, measurement)
        if edited_lines is None:
            self.skipped.append((version, "dtype_note"))
        elif edited_lines != entry_lines:
            self.edits.append(DocsEntryEdit(path, "dtype_list"))
        return edited_lines or entry_lines

    def add_entry(self, version: str) -> None:
        """Insert an entry for the API, formatted like a neighbouring one, into the in-memory docs of `version`.

        The change is appended to `edits`. If there is no related entry, its format is not recognized, or no NPU run
        shows support, the reason is appended to `skipped` instead.
        """
        entries = list(self.docs.iter_entries(version=version))
        names = dict.fromkeys(filter(None, [self.records[0].api, *(source.canonical for source in self.sources)]))
        points = [point for name in names for point in _find_insertion_points(ApiName(name), entries)]
        if not points:
            self.skipped.append((version, "no_page"))
            return
        _, api, anchor, is_inside = max(points, key=lambda point: point.rank)
        lines = self._get_page_lines(anchor.path)
        siblings = [entry for entry in entries if (entry.path, entry.prefixed_name.parent) == (anchor.path, api.parent)]
        template = siblings[-1] if is_inside and siblings else anchor
        template_lines = [lines[index].rstrip() for index in self._get_entry_range(template)]
        has_list = any(map(HARDWARE_LIST_ITEM.match, template_lines))
        has_rows = has_list or any(map(_TABLE_ROW.match, template_lines))
        if not (has_rows and any(map(_LINK_LINE.match, template_lines)) and "</div" in lines[anchor.lines[1] - 1]):
            self.skipped.append((version, "format"))
            return
        records = select_records(self.records, version)
        rows = [family.product_name for family in HARDWARE_FAMILIES.values()] if has_list else list(template.support)
        supported = tuple(row for row in rows if list_supporting_socs(records, row))
        if not supported:  # the pages define ✘ as unsupported, which nothing has shown
            self.skipped.append((version, "no_npu_run"))
            return
        if is_inside or template_lines[0].startswith(">"):
            heading = f'> <font size="3">{_escape_dunders(api.short_name)}()</font>'
        else:
            heading = f"### <code><i>class</i></code> {api}" if self.sources[0].kind == "class" else f"### {api}"
        opening_lines = [heading, *_format_entry_body(template_lines, template.prefixed_name, api, supported)]
        block, position = [*opening_lines, "", "</div>"], anchor.lines[1] - is_inside
        if has_list:
            families = [key for key, family in HARDWARE_FAMILIES.items() if family.product_name in supported]
            block = product_lists.format_entry(lines, api, opening_lines, families)
            find_position = product_lists.find_filter_start if is_inside else product_lists.skip_filter_ends
            position = find_position(lines, position) or position
        block = self._edit_dtype_note(block, anchor.path, version)
        line_ending = product_lists.get_line_ending(lines)
        lines[position - 1] = lines[position - 1].rstrip("\r\n") + line_ending
        lines[position:position] = [line + line_ending for line in ([*block, ""] if is_inside else ["", *block])]
        unverified = () if has_list else tuple(row for row in rows if row not in supported)
        other_models = tuple(pair for row in supported for pair in list_mismatched_socs(records, row))
        self.edits.append(DocsEntryEdit(anchor.path, "entry", supported, unverified, other_models))

    def build_diff(self) -> str:
        """Return the git diff of all edited pages."""
        diffs = []
        for path in sorted({edit.path for edit in self.edits}):
            with create_temporary_repository(path, "".join(self.docs.read_page(path).lines)) as repository:
                diffs.append(repository.create_verified_diff("".join(self._pages[path])))
        return "".join(diffs)


def _escape_dunders(name: str) -> str:
    """Return `name` with double underscores escaped for Markdown."""
    return name.replace("__", r"\_\_")


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the length of the common prefix of `first` and `second`."""
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (left, right) in enumerate(pairs) if left != right), len(pairs))


def _find_insertion_points(api: ApiName, entries: Sequence[DocEntry]) -> Iterator[_InsertionPoint]:
    """Yield each position for an entry of `api`: inside its class, after a sibling, or after a related entry."""
    parent_parts = api.parts[:-1]
    for entry in entries:
        name, (first_line, last_line) = entry.prefixed_name, entry.lines
        shared_count = _count_common_prefix(name.parts, parent_parts)
        if name.parts == parent_parts:  # a class on two pages has its members on the page where its entry is longer
            yield _InsertionPoint((3, last_line - first_line), api, entry, True)
        elif name.parts[:-1] == parent_parts:
            yield _InsertionPoint((2, _count_common_prefix(name, api), first_line), api, entry, False)
        elif shared_count > 1 and not any(part[0].isupper() for part in name.parts[:-1]):
            yield _InsertionPoint((1, shared_count, -len(name.parts), first_line), api, entry, False)


def _format_entry_body(
    template_lines: list[str], template_api: str, api: ApiName, supported: Sequence[str]
) -> Iterator[str]:
    """Yield the lines of a new entry for `api`, from below its heading to its support table or list label.

    They are copied from `template_lines`, the entry of `template_api`, with the name and link replaced and only the
    table rows in `supported` marked as supported.
    """
    template_lines = [line for line in template_lines if not line.startswith("<!--")]
    matches = (_TABLE_ROW.match(line) or HARDWARE_LIST_ITEM.match(line) for line in template_lines)
    last_row = max(index for index, match in enumerate(matches) if match)
    field_indices = [index for index, line in enumerate(template_lines[:last_row]) if line.startswith("**")]
    # A product list is not copied; `product_lists.format_entry` writes it.
    last_index = last_row if _TABLE_ROW.match(template_lines[last_row]) else field_indices[-1]
    for index, line in enumerate(template_lines[1 : last_index + 1], 1):
        if link := _LINK_LINE.match(line):
            link_text = api if link[2].startswith("torch.") else api.removeprefix("torch.")
            yield f"{link[1]}[{_escape_dunders(link_text)}]({_build_manual_url(link[3], template_api, api)})"
        elif row := _TABLE_ROW.match(line):
            yield f"{row[1]}{'✔' if row[2] in supported else '✘'}{row[4]}"
        elif not (len(field_indices) > 2 and field_indices[1] <= index < field_indices[-1]):
            yield line  # the omitted fields are specific to the template, such as its NPU name


def _build_manual_url(template_url: str, template_api: str, api: ApiName) -> str:
    """Return the URL of `api` in the PyTorch manual, derived from `template_url`, the URL of `template_api`.

    The manual gives a function either its own page or an anchor on the page of its class or module.
    """
    page_url = template_url.partition("#")[0]
    if page_url.endswith(f"/{template_api}.html") and not api.startswith(template_api + "."):
        base_url = page_url.removesuffix(f"{template_api}.html")
        is_other_class = api.parent.short_name[:1].isupper() and not template_api.startswith(api.parent + ".")
        return f"{base_url}{api.parent}.html#{api}" if is_other_class else f"{base_url}{api}.html"
    return f"{page_url}#{api}"
