"""Finds the top-level declarations of a C++ file without parsing their bodies, and parses parameter lists."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from npubook.forecast.cpp.expressions import ExpressionParser
from npubook.forecast.cpp.lexer import STRING_PATTERN, split_arguments, split_tokens
from npubook.forecast.cpp.syntax import UNKNOWN_NODE, MalformedSourceError, Node

_DELIMITER_PATTERN = re.compile(rf"{STRING_PATTERN}|[{{}};]")
_BRACE_PATTERN = re.compile(rf"{STRING_PATTERN}|[{{}}]")
_NAMESPACE_PATTERN = re.compile(r'(?:\bnamespace\b\s*([\w:]*)|\bextern\s*"C?")\s*\Z')
_FUNCTION_KEYWORD_PATTERN = re.compile(r"\b(?:template|operator)\b")


class Parameter(NamedTuple):
    """A parameter of a C++ function."""

    name: str
    """Empty if it has none."""
    type_name: str
    """The tokens of the type, separated by spaces."""
    default: Node | None


def _is_initializer(header: str) -> bool:
    """Return whether the brace after `header` opens a part of an argument or of an initial value."""
    prefix = header.partition("(")[0]
    return header.count("(") > header.count(")") or ("=" in prefix and not _FUNCTION_KEYWORD_PATTERN.search(prefix))


def _find_closing_brace(code: str, offset: int) -> int:
    """Return the offset after the brace that closes the one at `offset`; raise `MalformedSourceError` if none does."""
    depth = 0
    for match in _BRACE_PATTERN.finditer(code, offset):
        depth += (match[0] == "{") - (match[0] == "}")
        if not depth:
            return match.end()
    line = code.count("\n", 0, offset) + 1
    raise MalformedSourceError(f"the brace on line {line} is not closed")


def scan_declarations(code: str) -> Iterator[tuple[str, str, int, int]]:
    """Yield the namespace, the header, and the start and end offsets of the body of each top-level declaration.

    A declaration without a body has an empty one. Raises `MalformedSourceError` if the braces are unbalanced.
    """
    namespaces: list[str] = []
    start = offset = 0
    while match := _DELIMITER_PATTERN.search(code, offset):
        header, offset = code[start : match.start()], match.end()
        if match[0] == "}":
            if not namespaces:
                raise MalformedSourceError("a closing brace has no opening brace")
            namespaces.pop()
        elif match[0] == "{" and not header.rstrip().endswith(")") and (namespace := _NAMESPACE_PATTERN.search(header)):
            namespaces.append(namespace[1] or "")
        elif match[0] in ("{", ";"):
            offset = _find_closing_brace(code, match.start()) if match[0] == "{" else offset
            if match[0] == "{" and _is_initializer(header):
                continue
            yield "::".join(filter(None, namespaces)), header, match.start(), offset - (match[0] == ";")
        else:
            continue
        start = offset
    if namespaces:
        raise MalformedSourceError("the file ends inside a namespace")


def parse_value(text: str) -> Node:
    """Return the expression with which `text` starts; an `unknown` node if it cannot be parsed."""
    try:
        return ExpressionParser(text).parse_expression()
    except (MalformedSourceError, RecursionError):
        return UNKNOWN_NODE


def parse_parameters(text: str) -> tuple[Parameter, ...]:
    """Return the parameters in `text`, the comment-free text between the parentheses of a signature."""
    parameters = []
    for tokens in split_arguments(split_tokens(text), ("<", ">")):
        words, default = tokens, None
        if "=" in tokens:
            index = tokens.index("=")
            words, default = tokens[:index], parse_value(" ".join(tokens[index + 1 :]))
        if words and words != ["void"]:
            index = (words.index("[") if words[-1] == "]" and "[" in words else len(words)) - 1
            name = words.pop(index) if index > 0 and words[index].isidentifier() else ""
            parameters.append(Parameter(name, " ".join(words), default))
    return tuple(parameters)
