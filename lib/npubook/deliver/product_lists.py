"""Edits of docs entries whose support is a list of products, each between filter comments.

Such an entry leaves out a product that has not been verified. Its heading and its closing tag are then between filter
comments too, which hide the whole entry for that product.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from npubook.model.hardware import HARDWARE_FAMILIES
from npubook.support_docs.parser import HARDWARE_LIST_ITEM

_FILTER_START = re.compile(r'<!-- npu="([^"]*)" id\d+ -->')
_FILTER_END = "<!-- end id"


def get_line_ending(page: Sequence[str]) -> str:
    """Return the line ending of the first line of `page`: CRLF or LF."""
    return "\r\n" if page[0].endswith("\r\n") else "\n"


def _generate_filter_ids(page: Sequence[str]) -> Iterator[int]:
    """Return an iterator over the filter IDs above the highest one in `page`."""
    return itertools.count(max(map(int, re.findall(r" id(\d+) -->", "".join(page))), default=0) + 1)


def _wrap_in_filter(lines: list[str], families: Sequence[str], ids: Iterator[int]) -> list[str]:
    """Return `lines` between filter comments for `families`, or unchanged if those are all the families."""
    if len(families) == len(HARDWARE_FAMILIES):
        return lines
    filter_id, codes = next(ids), ",".join(HARDWARE_FAMILIES[family].filter_code for family in families)
    return [f'<!-- npu="{codes}" id{filter_id} -->', *lines, f"{_FILTER_END}{filter_id} -->"]


def _format_row(family: str, ids: Iterator[int]) -> list[str]:
    """Return the lines of a list item that marks `family` as supported, with its filter comments."""
    return _wrap_in_filter([f"- <term>{HARDWARE_FAMILIES[family].product_name}</term>：支持"], [family], ids)


def find_filter_start(page: Sequence[str], index: int) -> int | None:
    """Return the index of the filter comment that is open at line `index` of `page`, or None."""
    depth = 0
    for other_index in range(index - 1, -1, -1):
        depth += page[other_index].startswith(_FILTER_END) - bool(_FILTER_START.match(page[other_index]))
        if depth < 0:
            return other_index
    return None


def skip_filter_ends(page: Sequence[str], index: int) -> int:
    """Return the index of the first line of `page`, at or after `index`, that does not close a filter."""
    return next((other for other in range(index, len(page)) if not page[other].startswith(_FILTER_END)), len(page))


def add_product(page: list[str], entry_range: range, closing_index: int, family: str) -> None:
    """Add `family` as supported to an entry of `page`, in place, and to the filters that enclose the entry.

    `entry_range` has the indices of the entry's lines without its members; `closing_index` is that of its `</div>`.
    """
    for start in {find_filter_start(page, index) for index in (entry_range.start, closing_index)}:
        if start is not None and (match := _FILTER_START.match(page[start])):
            codes = [*match[1].split(","), HARDWARE_FAMILIES[family].filter_code]
            page[start] = page[start].replace(match[1], ",".join(dict.fromkeys(codes)), 1)
    rows = [index for index in entry_range if HARDWARE_LIST_ITEM.match(page[index])]
    later_keywords = [HARDWARE_FAMILIES[other].row_keyword for other in HARDWARE_FAMILIES if other > family]
    if later_rows := [index for index in rows if any(keyword in page[index] for keyword in later_keywords)]:
        position = later_rows[0] - bool(_FILTER_START.match(page[later_rows[0] - 1]))
    else:
        position = rows[-1] + 1 + page[rows[-1] + 1].startswith(_FILTER_END)
    page[position:position] = [line + get_line_ending(page) for line in _format_row(family, _generate_filter_ids(page))]


def format_entry(page: Sequence[str], api: str, opening_lines: list[str], families: Sequence[str]) -> list[str]:
    """Return the lines of a new entry for `page` that marks `api` as supported on `families`; `page` is not modified.

    `opening_lines` are the entry's lines from its heading to the label of the product list; a member also gets an HTML
    anchor. Unless `families` are all the families, filter comments hide the entry for the others.
    """
    ids = _generate_filter_ids(page)
    if opening_lines[0].startswith(">"):  # the heading of a member
        opening_lines = [f'<a class="method_anchor" id="{api.replace(".", "_")}"></a>', "", *opening_lines]
    heading = _wrap_in_filter(opening_lines, families, ids)
    rows = [line for family in families for line in _format_row(family, ids)]
    return [*heading, "", *rows, "", *_wrap_in_filter(["</div>"], families, ids)]
