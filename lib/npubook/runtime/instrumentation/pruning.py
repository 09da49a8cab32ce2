"""Empties the tests of a file that will not run: parsing and instantiating them takes longer than running one test."""

import ast
import collections
import re
from collections.abc import Callable, Collection, Iterator

_TOKEN = re.compile(
    r"\n(?P<indent> {4})?(?=[^\s#)\]}])(?:def (?P<test>test\w*)\(|(?P<keyword>@|class ))?"
    r"|#[^\n]*"
    r'|"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
    r"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'",
    re.DOTALL,
)
"""Matches the start of a statement that is indented by at most one level, a comment, or a string literal."""


def prune_tests(text: str, kept_methods: Collection[str], parse: Callable[[str], ast.Module] = ast.parse) -> ast.Module:
    """Parse `text` with `parse`, without the body and decorators of each test that is neither kept nor referenced.

    Line numbers are unchanged. The names remain, since PyTorch's test framework treats the first test of a class
    differently from the rest. Nothing is pruned if the layout of `text` misleads the scan for methods.
    """
    mention_counts = collections.Counter(re.findall(r"test(?<!\wtest)\w*", text))
    definition_counts = collections.Counter(re.findall(r"def (test\w*)\(", text))
    unused = {name for name, count in definition_counts.items() if mention_counts[name] <= count} - set(kept_methods)
    # A decorator derives the names of a test's variants, which the file may read from the class.
    variants = set(re.findall(r"\.(test_\w+)", text)) - set(definition_counts)
    unused = {name for name in unused if not any(variant.startswith(f"{name}_") for variant in variants)}
    parts, position = [], 0
    for name, start, definition_start, end in _iter_test_methods(text):
        if name in unused:
            leading, trailing = text.count("\n", start, definition_start), text.count("\n", definition_start + 1, end)
            parts += [text[position:start], "\n" * leading, f"\n    def {name}(self): pass", "\n" * trailing]
            position = end
    try:
        return parse("".join([*parts, text[position:]]))
    except SyntaxError:
        return parse(text)


def _iter_test_methods(text: str) -> Iterator[tuple[str, int, int, int]]:
    """Yield the name of each test method of a top-level class, and three offsets in `text`.

    They are those of the newlines before its first decorator, before its `def`, and before the next statement.
    """
    is_in_class, decorator_start, method = False, 0, None
    for match in _TOKEN.finditer(f"\n{text}"):
        if match[0][0] != "\n":
            continue
        offset = match.start() - 1
        if method:
            yield (*method, offset)
        is_in_class = is_in_class if match["indent"] else match["keyword"] == "class "
        is_test = is_in_class and match["indent"] and match["test"]
        method = (match["test"], decorator_start or offset, offset) if is_test else None
        decorator_start = (decorator_start or offset) if match["keyword"] == "@" else 0
    if method:
        yield (*method, len(text))
