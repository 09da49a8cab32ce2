"""Reads the comment that describes a definition without a docstring."""

import ast
import itertools
import re
from collections.abc import Iterable

from npubook.inference.namespaces import Module
from npubook.source.explanation.docstrings import shorten_prose, strip_markup
from npubook.util.python_ast import FUNCTION_NODES, get_first_line, get_last_line

MIN_WORD_COUNT = 5
_SELF_REFERENCE = re.compile(r"This (function|method|class|helper)\b")
_TOOL_COMMENT = re.compile(r"(type|mypy|pyre|pylint|noqa|fmt|TODO|FIXME|XXX|NB|NOTE|Note|HACK|WARNING)\b|[-=#~*]{3}")


def read_comment(module: Module | None, node: ast.stmt) -> str | None:
    """Return the prose that describes `node` in `module`, unless it is a directive, a to-do or a heading.

    It is the comment directly above `node`, the string statement beside it, or a comment that opens its body.
    """
    if not module:
        return None
    texts = _join_comment(_list_comment_lines(module, node)), _read_string(module, node), _read_opening(module, node)
    for text in map(strip_markup, texts):
        if len(re.findall(r"(?<!\S)\S*[A-Za-z]", text)) >= MIN_WORD_COUNT and not _TOOL_COMMENT.match(text):
            return shorten_prose(text) if text[0].isupper() else None
    return None


def _list_comment_lines(module: Module, node: ast.stmt, skipped_count: int = 0) -> list[str]:
    """Return the comment lines that end `skipped_count` lines above `node`, in source order."""
    preceding = map(str.strip, reversed(module.lines[: get_first_line(node) - 1 - skipped_count]))
    return list(itertools.takewhile(lambda line: line.startswith("#"), preceding))[::-1]


def _join_comment(lines: Iterable[str]) -> str:
    """Return the text of the first paragraph of the comment `lines`."""
    return " ".join(itertools.takewhile(bool, (line[1:].strip() for line in lines)))


def _read_string(module: Module, node: ast.stmt) -> str:
    """Return the first paragraph of the string after the top-level assignment `node`, or before a definition."""
    body = module.tree.body
    is_definition = isinstance(node, (*FUNCTION_NODES, ast.ClassDef))
    index = body.index(node) + (-1 if is_definition else 1) if node in body else 0
    neighbor = body[index] if 0 < index < len(body) else None
    if not (isinstance(neighbor, ast.Expr) and isinstance(text := getattr(neighbor.value, "value", None), str)):
        return ""
    follows_assignment = isinstance(body[index - 1], ast.Assign | ast.AnnAssign)
    is_attached = follows_assignment and neighbor.lineno == get_last_line(body[index - 1]) + 1
    return text.strip().partition("\n\n")[0] if is_attached != is_definition else ""


def _read_opening(module: Module, node: ast.stmt) -> str:
    """Return the comment that opens the body of `node`, if a blank line follows it or it is about the definition."""
    if not isinstance(node, (*FUNCTION_NODES, ast.ClassDef)):
        return ""
    is_separate = not module.lines[get_first_line(node.body[0]) - 2].strip()
    text = _join_comment(_list_comment_lines(module, node.body[0], int(is_separate)))
    return text if is_separate or _SELF_REFERENCE.match(text) else ""
