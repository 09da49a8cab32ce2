"""Assembly of a task list from table rows and YAML values, with a warning for each part that is not used."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from npubook.errors import NpubookError
from npubook.model.names import normalize_api_name
from npubook.util.files import read_input_file
from npubook.workspace.settings import MAX_INPUT_BYTES
from npubook.workspace.task_lists import formats
from npubook.workspace.task_lists.formats import NumericCell, Table, TableRow
from npubook.workspace.task_lists.headers import SAMPLE_ROW_COUNT, TableHeader, detect_header
from npubook.workspace.task_lists.labels import MAX_LABEL_LENGTH, VERSION_LABELS, FieldLabel, classify_label
from npubook.workspace.task_lists.markup import strip_list_marker
from npubook.workspace.task_lists.model import ApiEntry, TaskList, VersionRange, VersionSelector
from npubook.workspace.task_lists.names import extract_names, find_name_mentions, has_qualified_name
from npubook.workspace.task_lists.selectors import (
    VersionSyntaxError,
    find_version_mentions,
    intersect_half_open_ranges,
    parse_selector,
)
from npubook.workspace.task_lists.version_lines import split_version_clauses
from npubook.workspace.task_lists.yaml_format import YamlValue, read_yaml_values

_EMPTY_VERSION_CELL = re.compile(r"(?i)[-–—/\\]*|n/?a|none|无|同上|ditto")
_OTHER_VERSION_HEADING = re.compile(r"(?i)(?:版本|分支|versions?|branch(?:es)?|cann|python):?$")


def read_task_list(path: Path) -> TaskList:
    """Read the task list at `path`: an xlsx, YAML, JSON, CSV, TSV or plain text file.

    Raises `NpubookError` if the file is unreadable or malformed. Errors in version expressions are stored in the
    result.
    """
    content, suffix = read_input_file(path, MAX_INPUT_BYTES), path.suffix.lower()
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise NpubookError(f"{path} is an old or encrypted Excel file; save it as .xlsx or .csv")
    builder = _TaskListBuilder()
    tables: list[Table] = []
    if content.startswith(b"PK\x03\x04"):
        tables, hidden_titles = formats.read_xlsx_tables(content, path)
        builder.task_list.warnings += (f"{path}, sheet {name}: not read, since it is hidden" for name in hidden_titles)
    elif suffix in (".yaml", ".yml", ".json"):
        builder.add_yaml_values(read_yaml_values(formats.decode_text(content, path), path))
    elif suffix in (".csv", ".tsv"):
        tables = [formats.read_csv_table(formats.decode_text(content, path), path)]
    else:
        tables = formats.read_text_tables(formats.decode_text(content, path), path)
    for table in tables:
        builder.add_table(table)
    return builder.build_task_list()


@dataclass(slots=True)
class _RowReport:
    """The source of one row's warning: whether the row was used, and the names and versions that it only mentions."""

    location: str
    text: str
    is_used: bool = False
    name_mentions: list[str] = field(default_factory=list)
    version_mentions: list[str] = field(default_factory=list)

    def add_mentions(self, text: str) -> None:
        """Record the API names and versions in `text` as mentioned but not used."""
        self.name_mentions += find_name_mentions(text)
        self.version_mentions += find_version_mentions(text)


class _TaskListBuilder:
    """Accumulates the entries, selectors and warnings of one file, row by row."""

    def __init__(self) -> None:
        self.task_list = TaskList()
        self.reports: list[_RowReport] = []
        self.pending_label: FieldLabel | None = None
        """The label of a preceding line such as `版本:`, whose values are on the following lines."""
        self.is_under_other_heading = False
        """A preceding line such as `CANN 版本:` claims the versions on the following lines."""

    def build_task_list(self) -> TaskList:
        """Return the task list, after adding a warning for each unused row and each row with unused mentions."""
        used_names = {name for entry in self.task_list.entries for name in entry.spellings}
        for report in self.reports:
            messages = [] if report.is_used else [f"no API name in {report.text[:80]!r}"]
            names = [name for name in report.name_mentions if name not in used_names]
            for kind, mentions in (("an API", names), ("a version", report.version_mentions)):
                if mentions:
                    messages.append(f"not used as {kind}: {', '.join(dict.fromkeys(mentions))}")
            if messages:
                self.task_list.warnings.append(f"{report.location}: {'; '.join(messages)}")
        return self.task_list

    def add_yaml_values(self, values: Sequence[YamlValue]) -> None:
        """Add each of `values` as API names, a version selector or mentions, according to its label."""
        for location, label, text in values:
            report = self._start_report(location, text)
            report.is_used = True
            if label is FieldLabel.API:
                self._add_yaml_names(text, report)
            elif label is None or (label is FieldLabel.POSSIBLE_VERSION and not find_version_mentions(text)):
                report.add_mentions(text)
            else:
                self._add_selector(text, label, report)

    def _add_yaml_names(self, text: str, report: _RowReport) -> None:
        """Add the API names in the YAML scalar `text` as entries, and mark `report` as used.

        Undotted words are split at spaces. If a name is invalid, `text` is scanned as an API field; if that finds
        nothing either, the invalid names become entries, so that they are rejected later.
        """
        names = text.split() if re.fullmatch(r"[\w. ]+", text, re.ASCII) and "." not in text else [text]
        if not all(map(_is_valid_name, names)):
            report.is_used = False
            self._add_lines(text, report, is_api_field=True)
            if report.is_used:
                return
            report.is_used = True  # the entry is rejected later with exit code 2
        for name in names:
            self.task_list.entries.setdefault(ApiEntry((name,)), report.location)

    def add_table(self, table: Table) -> None:
        """Add each row of `table` as free text, a version row, a header or a data row."""
        header = None
        for index, row in enumerate(table):
            if not any(row.cells):
                continue
            report = self._start_report(row.location, " ".join(filter(None, row.cells)))
            if row.is_free_text:
                self._add_lines(row.cells[0], report)
            elif self._add_version_row(row, header, report):
                continue
            elif new_header := detect_header(row.cells, table[index + 1 : index + 1 + SAMPLE_ROW_COUNT], header):
                header, self.pending_label, report.is_used = new_header, None, True
                report.name_mentions += (name for name in find_name_mentions(report.text) if "." in name)
                report.version_mentions += find_version_mentions(report.text)
            elif header:
                self._add_data_row(row, header, report)
            else:
                self._add_headerless_row(row, report)

    def _start_report(self, location: str, text: str) -> _RowReport:
        """Register and return the report of the row `text` at `location`."""
        self.reports.append(_RowReport(location, text))
        return self.reports[-1]

    def _add_version_row(self, row: TableRow, header: TableHeader | None, report: _RowReport) -> bool:
        """Add the versions of a row such as `版本,2.7.1,2.10` or `版本:2.7.1,2.10`, and return whether `row` is one.

        It needs a version label, a value, and no other title or qualified name. Under a `header`, only the label
        `VERSION` is accepted. An ambiguous numeric cell records an error instead of the versions.
        """
        first_cell, *other_cells = filter(None, row.cells)
        title, colon, value = strip_list_marker(first_cell)[0].partition(":")
        label = classify_label(title)
        if label not in VERSION_LABELS or any(classify_label(cell) or has_qualified_name(cell) for cell in other_cells):
            return False
        has_value = value or any(map(find_version_mentions, other_cells)) or (colon and other_cells)
        if not has_value or (header and label is not FieldLabel.VERSION):
            return False
        if not any(self._reject_numeric_cell(cell, report) for cell in other_cells):
            self._add_lines(f"{title}:{', '.join(filter(None, [value, *other_cells]))}", report)
        return True

    def _add_headerless_row(self, row: TableRow, report: _RowReport) -> None:
        """Add each cell of a `row` that precedes any header as free text.

        Only a single cell may be a version without a label. After a pending version label, a single ambiguous numeric
        cell records an error instead.
        """
        cells = list(filter(None, row.cells))
        if len(cells) == 1 and self.pending_label in VERSION_LABELS and self._reject_numeric_cell(cells[0], report):
            return
        for cell in cells:
            self._add_lines(cell, report, allows_unlabelled_versions=len(cells) == 1)

    def _add_data_row(self, row: TableRow, header: TableHeader, report: _RowReport) -> None:
        """Add the names and versions in the columns of `row` that `header` identifies; other cells are mentions."""
        version_cells = []
        has_api_text = False
        for index, cell in enumerate(_join_overflow_cells(row.cells, header)):
            if not cell:
                continue
            if index in header.api_columns:
                has_api_text = True
                self._add_lines(cell, report, is_api_field=True, allows_unlabelled_versions=False)
            elif index in header.version_columns and not _EMPTY_VERSION_CELL.fullmatch(cell):
                version_cells.append((cell, header.version_columns[index]))
            else:
                report.add_mentions(cell)
        is_task = report.is_used or not has_api_text  # a merged API cell is empty after its first row
        for cell, label in version_cells:
            if not (is_task and (report.is_used or find_version_mentions(cell))):
                report.add_mentions(cell)
            elif not self._reject_numeric_cell(cell, report):
                self._add_selector(cell, label, report, is_row_scoped=True)

    def _add_lines(
        self, text: str, report: _RowReport, *, is_api_field: bool = False, allows_unlabelled_versions: bool = True
    ) -> None:
        """Add the version clauses and API names of each line of `text`, tracking labels that apply to later lines.

        With `is_api_field`, a plain word is an API name. With `allows_unlabelled_versions`, a line that consists of a
        version expression needs no label.
        """
        for line in filter(None, text.split("\n")):
            line, is_list_item = strip_list_marker(line)
            label = classify_label(line) if not is_api_field else None
            if label in (FieldLabel.API, *VERSION_LABELS) and not find_version_mentions(line):
                self.pending_label, self.is_under_other_heading, report.is_used = label, False, True
                continue
            allows_unlabelled = allows_unlabelled_versions and not self.is_under_other_heading
            clauses, remainder = split_version_clauses(line, self.pending_label, allows_unlabelled)
            for clause in clauses:
                self._add_selector(clause.text, clause.label, report)
            if remainder:
                is_api_item = self.pending_label is FieldLabel.API and (is_list_item or line.isidentifier())
                self._add_names(remainder, report, is_api_field or is_api_item, is_list_item)
                if self.pending_label is not FieldLabel.API or not report.is_used:
                    self.pending_label = None
                if not find_version_mentions(line):
                    self.is_under_other_heading = bool(_OTHER_VERSION_HEADING.search(line[-MAX_LABEL_LENGTH:]))

    def _add_names(self, text: str, report: _RowReport, is_api_field: bool, is_list_item: bool) -> None:
        """Add the APIs that `text` requests, after an optional `API:` label, and record its mentions in `report`."""
        title, colon, value = text.partition(":")
        if colon and classify_label(title) is FieldLabel.API:
            text, is_api_field = value.strip(), True
        entries, mentions = extract_names(text, is_api_field=is_api_field, is_list_item=is_list_item)
        for entry in entries:
            self.task_list.entries.setdefault(entry, report.location)
        report.is_used = report.is_used or bool(entries)
        report.name_mentions += mentions
        report.version_mentions += find_version_mentions(text)

    def _reject_numeric_cell(self, cell: str, report: _RowReport) -> bool:
        """Return whether `cell` is a `NumericCell` with one decimal, from which Excel may have dropped a zero (2.10).

        If so, add a version error to the task list and mark `report` as used.
        """
        if not (isinstance(cell, NumericCell) and re.fullmatch(r"\d+\.\d", cell)):
            return False
        report.is_used = True
        message = f"the number {cell} may have been {cell}0; write the version as text, such as v{cell}"
        self.task_list.version_errors.append(f"{report.location}: {message}")
        return True

    def _add_selector(self, text: str, label: FieldLabel, report: _RowReport, *, is_row_scoped: bool = False) -> None:
        """Parse the version expression `text` and add its selector, or record a version error; mark `report` as used.

        The `label` `EXCLUDED_VERSION` makes every term an exclusion. Otherwise, with `is_row_scoped`, an exclusion
        means all other versions and does not affect other rows; without it, an open range merges with an opposite bound
        in the previous selector. Remarks in `text` are recorded as mentions.
        """
        report.is_used = True
        try:
            selector, remarks = parse_selector(text)
        except VersionSyntaxError as error:
            report.name_mentions += filter(has_qualified_name, find_name_mentions(text))
            hint = "write a list or range such as 2.7.1、2.10 or >=2.7.1, or pass --version"
            message = f"cannot parse the versions {text[:80]!r}: {error}; {hint}"
            self.task_list.version_errors.append(f"{report.location}: {message}")
            return
        for remark in remarks:
            report.add_mentions(remark)
        report.name_mentions += filter(has_qualified_name, selector.unknown_words)
        if label is FieldLabel.EXCLUDED_VERSION:
            selector = replace(selector, included=(), excluded=selector.included + selector.excluded)
        elif is_row_scoped and not selector.included:
            selector = replace(selector, included=(VersionRange(),))
        elif not is_row_scoped:
            selector = self._merge_previous_bound(selector)
        self.task_list.selectors.setdefault(selector, report.location)

    def _merge_previous_bound(self, selector: VersionSelector) -> VersionSelector:
        """Return `selector` intersected with the previous one, which is removed, if they are opposite bounds.

        The union of consecutive items such as `>=2.7.1` and `<2.13` would be every version.
        """
        previous = next(reversed(self.task_list.selectors), None)
        if previous is None or len(previous.included) != 1 or len(selector.included) != 1:
            return selector
        if not (intersection := intersect_half_open_ranges(previous.included[0], selector.included[0])):
            return selector
        self.task_list.selectors.popitem()
        excluded, unknown_words = previous.excluded + selector.excluded, previous.unknown_words + selector.unknown_words
        return VersionSelector(f"{previous.text}, {selector.text}", (intersection,), excluded, unknown_words)


def _join_overflow_cells(cells: list[str], header: TableHeader) -> list[str]:
    """Return `cells` with an unquoted list in the last column rejoined, if it was split into cells beyond `header`."""
    last_index = header.column_count - 1
    overflow = list(filter(None, cells[header.column_count :]))
    is_version_list = last_index in header.version_columns and all(map(find_version_mentions, overflow))
    is_api_list = last_index in header.api_columns and all(map(find_name_mentions, overflow))
    if overflow and (is_version_list or is_api_list):
        return [*cells[:last_index], ", ".join(filter(None, cells[last_index:]))]
    return cells


def _is_valid_name(text: str) -> bool:
    """Return whether `text` normalizes to a syntactically valid API name."""
    try:
        normalize_api_name(text)
    except NpubookError:
        return False
    return True
