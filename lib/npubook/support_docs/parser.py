"""Parses the entries of one support page, in the section format or the table format."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

from npubook.model.docs import DocEntry

ALL_HARDWARE = "*"
"""The key in `DocEntry.support` for the status of all hardware that the entry does not name."""

_HEADING = re.compile(r"#{3,} |> <font")
_FIELD = re.compile(r"\*\*(原生文档|NPU ?形式名称|是否支持|限制与说明)\*\*[：:]\s*(.*)")
_HARDWARE_ROW = re.compile(r"\|\s*<term>(.+?)</term>\s*\|\s*(\S+)\s*\|")
HARDWARE_LIST_ITEM = re.compile(r"- <term>([^<]+)</term>\s*[：:]\s*(支持|不支持)\s*$")
_TABLE_ROW = re.compile(r"\|(?P<name>[^|]+)\|(?:(?P<npu>[^|]*)\|)??\s*(?P<status>[是否][^|]*)\|(?P<note>.*?)\|?\s*$")


@dataclass
class SupportPage:
    """An editable support page. `lines` keep their line endings, so unedited lines are written back unchanged."""

    version: str
    path: str
    lines: list[str]

    @classmethod
    def from_bytes(cls, content: bytes, version: str, path: str) -> "SupportPage":
        """Decode the UTF-8 `content` of the page at `path`, which documents `version`."""
        return cls(version, path, re.findall(r"[^\n]*\n|[^\n]+", content.decode(errors="replace")))

    @property
    def text(self) -> str:
        """Return the content of the page, including any edits to `lines`."""
        return "".join(self.lines)

    def parse_entries(self) -> Iterator[DocEntry]:
        """Return an iterator over the entries in the current `lines`, ignoring a byte order mark."""
        return parse_page_entries(self.text.removeprefix("\ufeff"), self.version, self.path)


def parse_page_entries(text: str, version: str, path: str) -> Iterator[DocEntry]:
    """Yield the section entries, then the table rows, of the page `text`. `version` and `path` are copied to each."""
    lines = [line.strip() for line in text.split("\n")]
    headings = [index for index, line in enumerate(lines) if _HEADING.match(line)]
    for start, next_heading in zip(headings, [*headings[1:], len(lines)], strict=False):
        if entry := _parse_section(lines, start, next_heading, version, path):
            yield entry
    for number, line in enumerate(lines, 1):
        row = _TABLE_ROW.match(line)
        if row and not row["status"].startswith("是否") and (name := _parse_name(row["name"])).isascii():
            yield DocEntry(
                version=version,
                name=name,
                path=path,
                lines=(number, number),
                support=_parse_support_status(row["status"]),
                note="" if row["note"].strip() == "-" else row["note"].strip(),
                link=_parse_link(row["name"]),
                npu_name=_parse_name(row["npu"] or "").strip("-"),
            )


def _parse_section(lines: list[str], start: int, next_heading: int, version: str, path: str) -> DocEntry | None:
    """Return the entry under the heading at index `start` of `lines`, or None if the section documents no API.

    Its fields end at its closing `</div>` or at the index `next_heading`, which may be that of its first member. The
    name comes from the link field or, in a section with only a support status, from the heading.
    """
    name, link, npu_name, support = "", "", "", {}
    note_lines: list[str] | None = None
    for line in lines[start + 1 : next_heading]:
        if line.startswith(("</div", "## ")):
            break
        if field := _FIELD.match(line):
            if field[1] == "原生文档":
                name, link = _parse_name(field[2]), _parse_link(field[2])
            elif field[1].startswith("NPU"):
                npu_name = _parse_name(field[2])
            elif field[1] == "是否支持":
                support = _parse_support_status(field[2])
            else:
                note_lines = [field[2]]
        elif row := _HARDWARE_ROW.match(line):
            support[row[1]] = html.unescape(row[2]) in ("✔", "✓", "√", "是")
        elif note_lines is None and (row := HARDWARE_LIST_ITEM.match(line)):
            support[row[1]] = row[2] == "支持"
        elif note_lines is not None and not line.startswith(("<!--", "<a class=")):
            note_lines.append(line)
    if support and not name:  # a private API has no link
        name = _parse_name(re.sub(r"<code>.*</code>|<[^>]*>|^[#>]+", "", lines[start]))
    if not name:
        return None
    span = (start + 1, _find_closing_line(lines, start, next_heading))
    note = "\n".join(filter(None, note_lines or ()))
    return DocEntry(
        version=version, name=name, path=path, lines=span, support=support, note=note, link=link, npu_name=npu_name
    )


def _find_closing_line(lines: list[str], start: int, next_heading: int) -> int:
    """Return the one-based number of the last line of the section at index `start`, including nested members.

    That is the `</div>` that closes it, or else the line before the index `next_heading`.
    """
    depth = 0
    for index in range(start + 1, len(lines)):
        depth += lines[index].startswith("<div") - lines[index].startswith("</div")
        if depth <= 0 and (lines[index].startswith("</div") or index + 1 == next_heading):
            return index + 1
    return next_heading


def _parse_name(cell: str) -> str:
    """Return the API name in the Markdown `cell`, without link syntax, backslashes or a trailing `()`."""
    link = re.match(r"\s*\[(.+?)\]\(", cell)
    return (link[1] if link else cell).replace("\\", "").strip().removesuffix("()")


def _parse_link(cell: str) -> str:
    """Return the URL of the Markdown link in `cell`, or an empty string if it has none."""
    match = re.search(r"\]\((\S+)\)", cell)
    return match[1] if match else ""


def _parse_support_status(text: str) -> dict[str, bool]:
    """Parse a yes/no status `text` into support by hardware: `ALL_HARDWARE`, plus any unsupported exceptions."""
    unsupported_hardware = re.findall(r"<term>(.+?)</term>", text.partition("不支持")[2])
    return {ALL_HARDWARE: text.startswith("是"), **dict.fromkeys(unsupported_hardware, False)}
