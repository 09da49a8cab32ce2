"""Header detection, and the choice of the API and version columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from npubook.workspace.task_lists.formats import TableRow
from npubook.workspace.task_lists.labels import VERSION_LABELS, FieldLabel, classify_label
from npubook.workspace.task_lists.markup import strip_list_marker
from npubook.workspace.task_lists.selectors import parse_known_selector

SAMPLE_ROW_COUNT = 20
_MAX_SAMPLE_LENGTH = 200
_LEADING_NAME = re.compile(r"[`\[\"']*+(?P<root>[A-Za-z_]\w*+)(?P<attribute>\.[A-Za-z_]\w)?", re.ASCII)


class _CellKind(IntEnum):
    """How closely a cell resembles an API name."""

    OTHER = 0
    IDENTIFIER = 1
    DOTTED_NAME = 2
    QUALIFIED_NAME = 3


@dataclass(frozen=True)
class TableHeader:
    """The layout of a table: its width, and the indices of its API columns and of its labelled version columns."""

    column_count: int
    api_columns: frozenset[int]
    version_columns: dict[int, FieldLabel]


def detect_header(
    cells: Sequence[str], sample_rows: Sequence[TableRow], current_header: TableHeader | None
) -> TableHeader | None:
    """Return the header that `cells` form, or None for a data row. `current_header` is the header in effect, if any.

    A header needs a known title and no dotted name. Its API columns are chosen from the titles and from `sample_rows`,
    which follow it, and default to those titled `API`. Words such as `API` and `算子` are also values of a category
    column, so replacing `current_header` takes more: the same API titles, both API and version columns, or a name under
    the new title in the next row.
    """
    labels = {index: label for index, cell in enumerate(cells) if (label := classify_label(cell))}
    if not labels or any(_classify_cell(cell) >= _CellKind.DOTTED_NAME for cell in cells):
        return None
    column_kinds: dict[int, _CellKind] = {}
    for row in sample_rows:
        for index, cell in enumerate(row.cells[: len(cells)]):
            column_kinds[index] = max(column_kinds.get(index, _CellKind.OTHER), _classify_cell(cell))
    version_columns = {
        index: label
        for index, label in labels.items()
        if label in VERSION_LABELS and (label is FieldLabel.VERSION or _has_version(sample_rows, index))
    }
    column_kinds = {index: kind for index, kind in column_kinds.items() if index not in version_columns}
    api_columns = _choose_api_columns(labels, column_kinds)
    titled_columns = frozenset(index for index, label in labels.items() if label is FieldLabel.API)
    if current_header is None:
        api_columns = api_columns or titled_columns
        return TableHeader(len(cells), api_columns, version_columns) if api_columns else None
    if titled_columns == current_header.api_columns or (titled_columns and version_columns):
        return TableHeader(len(cells), api_columns or titled_columns, version_columns)
    # `neg,API` is a data row unless the names move to the titled column.
    has_name = any(_classify_cell(cell) for index, cell in enumerate(cells) if index in current_header.api_columns)
    minimum_kind = _CellKind.DOTTED_NAME if has_name else _CellKind.IDENTIFIER
    first_cells = sample_rows[0].cells if sample_rows else []
    named_columns = {index for index in api_columns if labels.get(index) in (FieldLabel.API, FieldLabel.GENERIC_NAME)}
    first_kinds = (_classify_cell(cell) for index, cell in enumerate(first_cells) if index in named_columns)
    is_header = any(kind >= minimum_kind for kind in first_kinds) or (api_columns and version_columns and not has_name)
    return TableHeader(len(cells), api_columns, version_columns) if is_header else None


def _choose_api_columns(labels: dict[int, FieldLabel], column_kinds: dict[int, _CellKind]) -> frozenset[int]:
    """Return the indices of the columns that hold API names, from their title `labels` and their `column_kinds`.

    Columns titled `API` are preferred, then `Name`, then any; dotted names outrank plain words under a better title. A
    match by `Name` or by plain words gives only the first such column. The set is empty if none matches.
    """
    preferences = (
        (FieldLabel.API, _CellKind.DOTTED_NAME),
        (FieldLabel.GENERIC_NAME, _CellKind.QUALIFIED_NAME),
        (FieldLabel.API, _CellKind.IDENTIFIER),
        (None, _CellKind.QUALIFIED_NAME),
        (FieldLabel.GENERIC_NAME, _CellKind.DOTTED_NAME),
        (None, _CellKind.DOTTED_NAME),
        (FieldLabel.GENERIC_NAME, _CellKind.IDENTIFIER),
    )
    for label, minimum_kind in preferences:
        candidates = (index for index, kind in column_kinds.items() if kind >= minimum_kind)
        if columns := [index for index in candidates if label in (None, labels.get(index))]:
            is_single = label is FieldLabel.GENERIC_NAME or minimum_kind is _CellKind.IDENTIFIER
            return frozenset(columns[:1] if is_single else columns)
    return frozenset()


@lru_cache(maxsize=4096)
def _classify_cell(cell: str) -> _CellKind:
    """Classify the start of `cell`, after any list marker, by how closely it resembles an API name.

    `torch.x` and `Tensor.x` are `QUALIFIED_NAME`, other dotted names `DOTTED_NAME`, and a word `IDENTIFIER`. An
    undotted column title, `No` and text that starts with no identifier are `OTHER`.
    """
    match = _LEADING_NAME.match(strip_list_marker(cell[:_MAX_SAMPLE_LENGTH])[0]) if cell else None
    if match is None or match["root"] == "No":
        return _CellKind.OTHER
    if match["attribute"]:
        return _CellKind.QUALIFIED_NAME if match["root"] in ("torch", "Tensor") else _CellKind.DOTTED_NAME
    return _CellKind.OTHER if classify_label(cell) else _CellKind.IDENTIFIER


def _has_version(sample_rows: Sequence[TableRow], index: int) -> bool:
    """Return whether column `index` holds a version expression in any of `sample_rows`."""
    return any(index < len(row.cells) and parse_known_selector(row.cells[index]) for row in sample_rows)
