"""Splits Python identifiers into words."""

import re


def split_identifier(name: str, attach_digits: bool = True) -> list[str]:
    """Split a CamelCase or snake_case `name`: `LazyConv2d` gives `Lazy` and `Conv2d`.

    With `attach_digits` false, each number is a separate word: `Lazy`, `Conv`, `2` and `d`.
    """
    words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*(?:d(?![a-z]))?|\d+", name)
    return [part for word in words for part in ([word] if attach_digits else re.findall(r"\d+|\D+", word))]


def to_snake_case(text: str) -> str:
    """Return the words of the identifiers in `text`, in lower case and joined by underscores."""
    return "_".join(split_identifier(re.sub(r"[^A-Za-z0-9]+", "_", text))).lower()
