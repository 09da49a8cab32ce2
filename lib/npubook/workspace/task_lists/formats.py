"""Parsing of text, CSV and xlsx files into tables of normalized cells."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from npubook.errors import NpubookError
from npubook.util.files import decode_bytes
from npubook.workspace.task_lists.labels import MAX_LABEL_LENGTH, classify_label
from npubook.workspace.task_lists.markup import normalize_text

MAX_ROW_COUNT = 100_000
_MAX_CELL_COUNT = 20_000_000
_MAX_UNPACKED_BYTES = 200_000_000
_HEADER_SEARCH_ROW_COUNT = 100
_CODE_FENCE = re.compile(r"^[ \t]*+```\w*+[ \t]*+$", re.MULTILINE | re.ASCII)
_HORIZONTAL_RULE = re.compile(r"[\s|:=`+-]*+")
_CELL_SEPARATOR = re.compile(r"(?<!\\)[|｜\t]")


class TableRow(NamedTuple):
    """One row of normalized cells."""

    location: str
    """The file and line, or the file, sheet and row."""
    cells: list[str]
    is_free_text: bool = False
    """A line outside any table, to which no header applies."""


Table = list[TableRow]


class NumericCell(str):
    """A cell that Excel stored as a number, which drops trailing zeros."""


def decode_text(content: bytes, path: Path) -> str:
    """Decode `content` and blank the delimiter lines of Markdown code fences. `path` is for error messages."""
    return _CODE_FENCE.sub("", decode_bytes(content, path))


def check_row_count(row_count: int, path: Path) -> None:
    """Raise `NpubookError` for the file `path` if `row_count` exceeds `MAX_ROW_COUNT`."""
    if row_count > MAX_ROW_COUNT:
        raise NpubookError(f"{path} has more than {MAX_ROW_COUNT} rows")


def read_text_tables(text: str, path: Path) -> list[Table]:
    """Parse `text` into tables, splitting each line at bars and tabs, and skipping blank lines and horizontal rules.

    The delimiter row of a Markdown table starts a new table with the row above it. If the first line has two or more
    comma-separated known titles, `text` is one CSV table instead. `path` is used in row locations and errors.
    """
    if _count_titles(text.lstrip().partition("\n")[0].split(",")[:_HEADER_SEARCH_ROW_COUNT]) > 1:
        return [read_csv_table(text, path)]
    tables: list[Table] = [[]]
    row_count = 0
    for row_number, line in enumerate(text.split("\n"), 1):
        if _HORIZONTAL_RULE.fullmatch(line):
            if "|" in line and "--" in line and tables[-1]:
                tables.append([tables[-1].pop()])
            continue
        row_count += 1
        check_row_count(row_count, path)
        cells = _CELL_SEPARATOR.split(line.strip().removeprefix("|") if line.lstrip().startswith("|") else line)
        tables[-1].append(TableRow(f"{path}, line {row_number}", list(map(normalize_text, cells)), len(cells) == 1))
    return tables


def read_csv_table(text: str, path: Path) -> Table:
    """Parse `text` as CSV, with the separator that gives the widest header or, without a header, the most cells."""
    text = re.sub(r"\Asep=.$", "", text, flags=re.MULTILINE)

    def split_records(separator: str) -> Iterator[tuple[int, list[str]]]:
        """Yield the first line number and the cells of each non-empty record."""
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        first_line = 1
        for cells in reader:
            if any(cells):
                yield first_line, cells
            first_line = reader.line_num + 1

    def score_separator(separator: str) -> tuple[int, int]:
        """Return the cell count of the widest header under `separator` and, without a header, of all sampled rows."""
        records = [cells for _, cells in islice(split_records(separator), _HEADER_SEARCH_ROW_COUNT)]
        header_width = max((len(cells) for cells in records if _count_titles(cells)), default=0)
        return header_width, 0 if header_width else sum(map(len, records))

    try:
        records = list(islice(split_records(max(",;\t|，", key=score_separator)), MAX_ROW_COUNT + 1))
    except csv.Error as error:
        raise NpubookError(f"{path} is not CSV: {error}") from error
    check_row_count(len(records), path)
    return [TableRow(f"{path}, line {row_number}", list(map(normalize_text, cells))) for row_number, cells in records]


def _count_titles(cells: Iterable[str]) -> int:
    """Return how many of `cells` are known column titles."""
    return sum(classify_label(normalize_text(cell)) is not None for cell in cells if len(cell) <= MAX_LABEL_LENGTH)


def read_xlsx_tables(content: bytes, path: Path) -> tuple[list[Table], list[str]]:
    """Parse the workbook `content`; return the non-empty rows of each visible sheet, and the hidden sheets' titles.

    `path` is used in row locations and errors. Raises `NpubookError` if `content` is not a workbook or exceeds the
    limit on unpacked bytes, cells or rows.
    """
    from openpyxl import load_workbook

    tables: list[Table] = []
    hidden_titles: list[str] = []
    row_count = cell_count = 0
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > _MAX_UNPACKED_BYTES:
            raise NpubookError(f"{path} unpacks to more than {_MAX_UNPACKED_BYTES // 1_000_000} MB")
        for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                hidden_titles.append(sheet.title)
                continue
            sheet.reset_dimensions()  # some writers store wrong dimensions
            tables.append([])
            for row_number, row in enumerate(sheet.iter_rows(), 1):
                cell_count += len(row)
                if cell_count > _MAX_CELL_COUNT:
                    raise NpubookError(f"{path} has more than {_MAX_CELL_COUNT} cells")
                if any(cells := list(map(_format_cell, row))):
                    row_count += 1
                    check_row_count(row_count, path)
                    tables[-1].append(TableRow(f"{path}, sheet {sheet.title}, row {row_number}", cells))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise NpubookError(f"{path} is not an xlsx workbook") from error
    return tables, hidden_titles


def _format_cell(cell: Any) -> str:
    """Return the normalized text of an openpyxl `cell`, or "" if it is empty.

    A float in the format `0.00` gives a plain string with two decimals; any other float gives a `NumericCell`.
    """
    if isinstance(cell.value, float):
        return f"{cell.value:.2f}" if cell.number_format == "0.00" else NumericCell(cell.value)
    return "" if cell.value is None else normalize_text(str(cell.value))
