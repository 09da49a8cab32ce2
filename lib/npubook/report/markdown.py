"""Escaping and formatting untrusted text so that Markdown renders it literally."""

import re

from npubook.model.base import LineRange
from npubook.util.python_ast import elide_long_docstrings

MAX_LISTING_LINE_COUNT = 40
PROTECTED_SPACE = "\ue000"
"""A marker that survives trimming in templates. `normalize_spacing` replaces it with a space where one is needed."""


def _build_delimiter(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than in any run of backticks in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def format_code(text: str) -> str:
    """Return `text` as an inline code span, on one line. Runs of spaces are kept, as they may be in a literal."""
    text = re.sub(r"\s+", lambda match: " " if match[0].strip(" ") else match[0], str(text).strip())
    delimiter = _build_delimiter(text, 1)
    return f"{delimiter} {text} {delimiter}" if "`" in text else f"{delimiter}{text}{delimiter}"


def format_code_block(text: str, language: str = "") -> str:
    """Return `text` as a fenced code block that backticks in `text` cannot close."""
    delimiter = _build_delimiter(text, 3)
    return f"{delimiter}{language}\n{text.rstrip()}\n{delimiter}"


def escape_text(text: str) -> str:
    """Collapse `text` to one line and escape all Markdown syntax in it except single-backtick code spans."""
    parts = re.split(r"((?<![`\\])`[^`]+`(?!`))", " ".join(str(text).split()))
    pattern = r"[\\`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-]"
    return "".join(part if index % 2 else re.sub(pattern, r"\\\g<0>", part) for index, part in enumerate(parts))


def escape_cell(markdown: str) -> str:
    """Escape the pipes in `markdown` so that it can be used in a table cell."""
    return markdown.replace("|", "\\|")


def format_line_range(lines: LineRange) -> str:
    """Format `lines` as `3-7`, or as `3` if it is a single line."""
    return str(lines[0]) if lines[0] == lines[1] else f"{lines[0]}-{lines[1]}"


def abridge_source(source: str) -> str:
    """Return the Python `source` with long docstrings elided, truncated to `MAX_LISTING_LINE_COUNT` lines."""
    return truncate_listing(elide_long_docstrings(source))


def truncate_listing(text: str) -> str:
    """Return the first `MAX_LISTING_LINE_COUNT` lines of `text`, followed by `# ...` if any were omitted."""
    lines = text.split("\n")
    return "\n".join(lines if len(lines) <= MAX_LISTING_LINE_COUNT else [*lines[:MAX_LISTING_LINE_COUNT], "# ..."])


def normalize_spacing(markdown: str) -> str:
    """Collapse consecutive blank lines outside fenced code, and end `markdown` with one newline.

    Each `PROTECTED_SPACE` becomes a space, or is removed if whitespace or the end of the text follows it.
    """
    markdown = re.sub(rf"{PROTECTED_SPACE}+(?=\s|$)", "", markdown).replace(PROTECTED_SPACE, " ")
    pattern = r"^(?: *(?:-|\d+[.)]))* *(`{3,})[^`\n]*$.*?^ *\1$|\n{3,}"
    text = re.sub(pattern, lambda match: match[0] if match[1] else "\n\n", markdown, flags=re.M | re.S)
    return text.strip() + "\n"
