"""Line normalization: removes what a terminal, a launcher, a CI system or Markdown added to a program's output."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from npubook.execution.logs.commands import parse_command

_TERMINAL_WIDTHS = (80, 100, 120, 132)
_MIN_WRAP_WIDTH = 40
_TIMESTAMP = (
    r"(?:\d{4}[-/]\d\d[-/]\d\d[T _-]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
)
_PREFIX = re.compile(
    rf"(?:\[{_TIMESTAMP}\]|{_TIMESTAMP}|\[ *\d+\.\d{{3,6}}\])(?::| [|-](?= ))?"
    r"(?: \[?(?:INFO|stdout|stderr)\]?(?::| -)?)?(?:[ \t]|$)"
    r"|(?P<stream>\[(?i:rank|default|worker|node)[ _]?\d{1,4}\]:?|\[(?:\d+,)?\d{1,4}\](?:<std(?:out|err)>)?:"
    r"|\d{1,4}:(?= |$)|(?i:rank) ?\d{1,4}:|\(\w{1,40} pid=\d+\)|[a-z][\w-]{0,40}[-_]\d{1,3} +\|) ?"
    r"|#{1,6}(?: |$)"
)
_QUOTE = re.compile(r" {0,3}(?:> ?)++")
_MARKUP = re.compile(r"</?(?:br|pre|code|p|details|summary)\b ?/?>|`++|\*\*|\\(?=[_*\[\]#=.()-])|[\u200b\ufeff]")
_LINE_START = re.compile(
    r"\s*$|  |[-=_]{10}|[.sxFEu]+ *(?:\[|$)|(?:ok|OK|FAIL|FAILED|ERROR|PASSED|skipped|Traceback|Ran \d+|master)\b"
    r"|test\w+ (?:\(|\.\.\.)|\[[WEI]\d{3}|[WEI]\d{4} |E  |[\w.]+Error\b|v\d+\.\d+\.\d+\W*$|\d+ (?:passed|failed)"
    r"|Segmentation fault|Fatal Python|Aborted|Killed|\$ "
)
_COMPLETE_LINE = re.compile(r"(?:\d%\]|[-=_]{3}|\.\.\. ok|PASSED|\(function operator\(\)\)|[|+])$")
_COMMAND_TAIL = re.compile(r"(?!.*Warning).*?(?:\.py(?!:\d)\b|(?:^| )--?[a-z])")


class LogLine(NamedTuple):
    """One logical line of a log, after normalization."""

    number: int
    """The zero-based index in the original text."""
    text: str
    stream: str = ""
    """The prefix that identifies the rank or process, if any."""


def split_lines(text: str) -> list[LogLine]:
    """Return the non-blank lines of `text`, unwrapped and without quoting, timestamps and rank prefixes."""
    lines = [line for row in _unwrap_rows(_remove_quoting(text)) if (line := _parse_row(*row)).text]
    return list(_join_continuations(lines))


def normalize_text(text: str) -> str:
    """Return `text` as `split_lines` normalizes it, with a newline after each line."""
    return "".join(f"{line.text}\n" for line in split_lines(text))


def remove_line_breaks(text: str) -> str:
    """Return `text` without line breaks and indentation, for matching by `compile_wrapped_pattern`."""
    return re.sub(r"\n[ \t]*+", "", text)


def compile_wrapped_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` with optional spaces, because wrapping may have replaced any space by a line break."""
    return re.compile(pattern.replace(" ", r"\s{0,2}"))


def _remove_quoting(text: str) -> list[str]:
    """Split `text` into rows, without their common indentation and Markdown's `>` quote markers."""
    rows = textwrap.dedent(text).split("\n")
    quotes = [None, *map(_QUOTE.match, rows), None]
    for index, row in enumerate(rows):
        # pytest marks the failing source line with an isolated `>` and indentation.
        if (quote := quotes[index + 1]) and (quotes[index] or quotes[index + 2] or not row.startswith(">   ")):
            rows[index] = row[quote.end() :]
    return rows


def _unwrap_rows(rows: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the first row's index and the text of each logical line, joining `rows` wrapped at the terminal's width.

    The width is that of the longest row that is not a horizontal rule. Rows are joined only if it is in
    `_TERMINAL_WIDTHS`, or is at least `_MIN_WRAP_WIDTH` and shared by rows that differ in more than digits. A row that
    looks complete, or whose successor looks like the start of a line, is not continued.
    """
    width = max((len(row) for row in rows if row.strip("-= ")), default=0)
    distinct_rows = {re.sub(r"\d", "", row) for row in rows if len(row) == width}
    is_wrapped = width in _TERMINAL_WIDTHS or (width >= _MIN_WRAP_WIDTH and len(distinct_rows) > 1)
    start = 0
    for index, row in enumerate(rows):
        is_continued = is_wrapped and len(row) == width and index + 1 < len(rows) and not _COMPLETE_LINE.search(row)
        if not is_continued or _is_line_start(rows[index + 1]):
            yield start, "".join(rows[start : index + 1])
            start = index + 1


def _is_line_start(row: str) -> bool:
    """Return whether `row` looks like the start of a line, and not the continuation of a wrapped one."""
    command = parse_command(row)
    return bool(_LINE_START.match(row) or _PREFIX.match(row) or (command and command.has_prompt))


def _parse_row(number: int, row: str) -> LogLine:
    """Return `row` as the line at index `number`, NFKC-normalized and without timestamp, rank prefix and markup."""
    position, stream = 0, ""
    while prefix := _PREFIX.match(row, position):
        position, stream = prefix.end(), stream or prefix["stream"] or ""
    text = _MARKUP.sub("", row[position:])
    text = re.sub(r"&(?:gt|lt|amp|quot|nbsp|#39);", lambda entity: html.unescape(entity[0]), text)
    return LogLine(number, unicodedata.normalize("NFKC", text).rstrip(), stream)


def _join_continuations(lines: list[LogLine]) -> Iterator[LogLine]:
    """Yield `lines`, joining those that continue a command, a test header or a verdict to their first line."""
    start_index, parts = 0, []
    for index, line in enumerate(lines):
        separator = _get_separator(line.text, lines[index + 1].text) if index + 1 < len(lines) else None
        if separator is not None:
            parts += [line.text.removesuffix("\\"), separator]
            continue
        yield lines[start_index]._replace(text="".join([*parts, line.text])) if parts else line
        start_index, parts = index + 1, []


def _get_separator(text: str, next_text: str) -> str | None:
    """Return the string that joins the line `next_text` to the line `text`, or None if they are separate lines."""
    if text.endswith(" \\") or (next_text.startswith("(") and re.fullmatch(r" *(?:(?:ERROR|FAIL): )?test\w+", text)):
        return " "
    if re.fullmatch(r" *(?:OK|FAILED) \([a-z\d=, ]*", text):
        return " " if text.endswith((",", "expected")) else ""
    # readline wraps a long command even where the terminal does not wrap the output.
    if len(text) >= 70 and parse_command(text) and not _is_line_start(next_text) and _COMMAND_TAIL.match(next_text):
        is_separate = parse_command(next_text) or re.search(r"::.* [A-Z]{5}|%\]$", next_text[-300:])
        return None if is_separate else " " * text.endswith(("python", "python3", "pytest", ".py"))
    return None
