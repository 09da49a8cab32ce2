"""Removes the comments of C++ text, and splits it into tokens."""

import re
from array import array
from collections.abc import MutableSequence
from itertools import accumulate, islice

STRING_PATTERN = r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"|'(?:\\.[^'\n]*|[^'\\\n])'"""
CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
"""The closing bracket of each opening one."""
DEPTH_CHANGES = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
"""The effect of each bracket on the nesting depth."""

_COMMENT_OR_LITERAL_PATTERN = re.compile(rf"{STRING_PATTERN}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TOKEN_PATTERN = re.compile(
    rf"([A-Za-z_]\w*+(?:::\w++)*+|[(),;{{}}]|::[A-Za-z_]\w*(?:::\w+)*|\.?\d(?:[eE][-+]|[\w.'])*|{STRING_PATTERN}"
    r"|->|\+\+|--|&&|\|\||<<=?|##|[-+*/%&|^!=<>]=|[^\s\\])(\s*)"
)


def keep_line_breaks(text: str) -> str:
    """Return the line breaks of `text`."""
    return "\n" * text.count("\n")


def remove_comments(text: str, keep_literals: bool = False) -> str:
    """Return `text` without comments and with the same line numbers; literals are emptied unless `keep_literals`."""

    def replace_match(match: re.Match[str]) -> str:
        """Return the replacement of one comment or literal."""
        matched_text = match[0]
        if matched_text[0] == "/":
            return keep_line_breaks(matched_text) or " "
        return matched_text if keep_literals else '""' + keep_line_breaks(matched_text)

    return _COMMENT_OR_LITERAL_PATTERN.sub(replace_match, text)


def locate_tokens(text: str) -> tuple[list[str], MutableSequence[int]]:
    """Return the tokens of the comment-free `text`, and their offsets followed by the length of `text`."""
    parts = _TOKEN_PATTERN.split(text)  # for each token: skipped text, the token, whitespace
    return parts[1::3], array("I", islice(accumulate(map(len, parts)), 0, None, 3))


def split_tokens(text: str) -> list[str]:
    """Return the tokens of the comment-free `text`. A qualified name is one token."""
    return _TOKEN_PATTERN.split(text)[1::3]


def split_arguments(tokens: list[str], brackets: tuple[str, ...] = ()) -> list[list[str]]:
    """Split `tokens` at the commas outside brackets. `brackets` is a further pair, such as `("<", ">")`."""
    arguments: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        if token == "," and not depth:
            arguments.append([])
            continue
        depth += DEPTH_CHANGES.get(token, 0) + (token in brackets[:1]) - (token in brackets[1:])
        arguments[-1].append(token)
    return arguments if tokens else []


def is_identifier(token: str) -> bool:
    """Return whether `token` is a keyword or a name, which may be qualified."""
    return token[:1].isidentifier() or token[:2] == "::"


def remove_qualifiers(name: str) -> str:
    """Return the last component of the qualified `name`."""
    return name.rpartition(":")[2]
