"""Reads the signature and the dtypes of an aclnn function from its page (`docs/aclnn*.md`)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from npubook.forecast.cann.domains import DTYPES_BY_CANN_NAME
from npubook.forecast.cann.facts import FAMILIES
from npubook.forecast.cann.units import FormalParameter, parse_parameters
from npubook.forecast.cpp.lexer import remove_comments
from npubook.forecast.cpp.syntax import MalformedSourceError

_DTYPES_BY_WORD = DTYPES_BY_CANN_NAME | {
    "FLOAT32": "float32",
    "FP32": "float32",
    "FP16": "float16",
    "FLOAT64": "float64",
    "BFLOAT16": "bfloat16",
}
_ANY_SIGNATURE = re.compile(r"aclnn\w+\s*\([^()]*\)")
_WORD = re.compile(r"\w+", re.ASCII)
_HTML_ROW = re.compile(r"<tr\b.*?</tr>", re.DOTALL)
_HTML_CELL = re.compile(r"<td[^>]*>(.*?)</td>", re.DOTALL)
_TAG = re.compile(r"<[^<>]*>")
_BULLET = re.compile(r"\s*[-*]\s+[`*]*(\w+)[`*]*\s*[(（]\s*(?:const )?acl", re.ASCII)
_PRODUCT = re.compile(r"<term>(.*?)</term>")
_FAMILY_MARKERS = {"A2": "Atlas A2", "A3": "Atlas A3", "A5": "Ascend 950"}
_SECTION_END = re.compile(r"^(?:## |[-*] *\**返回[值码])", re.MULTILINE)
_REFERENCE_WORDS = ("一致", "相同", "推导", "转换")
"""Words by which an entry may define its dtypes in terms of another parameter's."""


@dataclass(frozen=True)
class Page:
    """What a page says about one function."""

    line: int
    """The line of the signature."""
    parameters: list[FormalParameter]
    dtypes: dict[str, tuple[dict[str, frozenset[str]], int]]
    """For each parameter that lists dtypes, the dtypes by family and the line."""


def parse_page(text: str, function: str) -> Page | None:
    """Return what `text` says about `function`, or None if it describes only other functions.

    Raises `MalformedSourceError` if the page ends before the end of the description of the parameters.
    """
    signature = re.search(rf"aclnnStatus\s+{function}GetWorkspaceSize\s*\(([^()]*)\)", text)
    if signature is None:
        if _ANY_SIGNATURE.search(text):
            return None
        raise MalformedSourceError("the page has no signature")
    parameters = parse_parameters(remove_comments(signature[1]))
    heading = re.search(rf"^#+\s*{function}GetWorkspaceSize\s*$", text, re.MULTILINE)
    dtypes = {}
    if heading:
        end = _SECTION_END.search(text, heading.end())
        if end is None:
            raise MalformedSourceError(f"the description of the parameters of {function} is incomplete")
        names = {parameter.name for parameter in parameters}
        dtypes = _read_dtypes(text[heading.start() : end.start()], text.count("\n", 0, heading.start()) + 1, names)
    return Page(text.count("\n", 0, signature.start()) + 1, parameters, dtypes)


def _find_dtypes(text: str) -> frozenset[str]:
    """Return the dtypes that `text` names."""
    words = (word.upper().removeprefix("DT_") for word in _WORD.findall(text))
    return frozenset(_DTYPES_BY_WORD[word] for word in words if word in _DTYPES_BY_WORD)


def _iterate_rows(section: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line offset and the cells of each row of the HTML and Markdown tables in `section`."""
    for row in _HTML_ROW.finditer(section):
        yield section.count("\n", 0, row.start()), [_TAG.sub(" ", cell) for cell in _HTML_CELL.findall(row[0])]
    for offset, line in enumerate(section.split("\n")):
        if line.lstrip().startswith("|"):
            yield offset, line.strip().strip("|").split("|")


def _read_table_entries(section: str, names: set[str]) -> dict[str, tuple[frozenset[str], int]]:
    """Return the dtypes in the row of each of the parameters `names` that lists some, and the row's line offset."""
    entries = {}
    for offset, cells in _iterate_rows(section):
        name = _WORD.search(cells[0]) if cells else None
        is_list = (_find_dtypes(cell) and not any(word in cell for word in _REFERENCE_WORDS) for cell in cells[4:])
        if name and name[0] in names and any(is_list):
            entries[name[0]] = _find_dtypes(" ".join(cells[1:])), offset
    return entries


def _read_dtypes(section: str, first_line: int, names: set[str]) -> dict[str, tuple[dict[str, frozenset[str]], int]]:
    """Return the dtypes of the parameters `names` in `section`: the union of the entry and of each note on it."""
    entries = _read_table_entries(section, names)
    additions = {(name, family): set[str]() for name in names for family in FAMILIES}
    owners, families = names, FAMILIES
    for offset, line in enumerate(_HTML_ROW.sub(lambda row: "\n" * row[0].count("\n"), section).split("\n")):
        if not line or line.lstrip().startswith("|"):
            continue
        dtypes = _find_dtypes(line)
        if (bullet := _BULLET.match(line)) and bullet[1] in names:
            owners, families = {bullet[1]}, FAMILIES
            if dtypes:
                entries[bullet[1]] = dtypes, offset
            continue
        if products := " ".join(_PRODUCT.findall(line)):
            families = tuple(family for family in FAMILIES if _FAMILY_MARKERS[family] in products)
        if dtypes:
            for name in names.intersection(_WORD.findall(line)) or owners:
                for family in families if products or line.startswith("    ") else FAMILIES:
                    additions[name, family] |= dtypes
    return {
        name: ({family: dtypes | additions[name, family] for family in FAMILIES}, first_line + offset)
        for name, (dtypes, offset) in entries.items()
    }
