"""Abridges the source of a definition to the lines that do the work."""

import ast
from collections.abc import Iterator, Sequence

from npubook.runtime.syntax import is_override_dispatch
from npubook.source.explanation.results import is_diagnostic
from npubook.util.python_ast import (
    FUNCTION_NODES,
    PARSE_ERRORS,
    get_child_blocks,
    get_first_line,
    get_last_line,
    get_last_name,
    iter_statements,
    parse_module,
)

PREFERRED_LINE_COUNT = 30
MAX_LINE_COUNT = 60
_MAIN_METHODS = frozenset(("__init__", "__new__", "__post_init__", "__call__", "__enter__", "__exit__", "forward"))
_DEFINITION_NODES = (*FUNCTION_NODES, ast.ClassDef)


class _Listing:
    """The lines of a definition, of which some are removed or replaced with `...`."""

    def __init__(self, code: str) -> None:
        self.lines: dict[int, str] = dict(enumerate(code.split("\n"), 1))
        self._original_lines = dict(self.lines)

    def replace_statements(self, nodes: Sequence[ast.stmt], text: str | None = "...") -> None:
        """Replace the consecutive `nodes` with `text`, or remove them if it is None, unless they share a line."""
        first_line, indent = get_first_line(nodes[0]), nodes[0].col_offset
        if first_line in self.lines and not self._original_lines[first_line][:indent].strip():
            for number in range(first_line, get_last_line(nodes[-1]) + 1):
                self.lines.pop(number, None)
            self.lines |= {first_line: " " * indent + text} if text else {}

    def list_lines(self) -> list[str]:
        """Return the remaining lines, without a repeated `...` or blank line, or a blank line that starts a block."""
        result: list[str] = []
        for _, line in sorted(self.lines.items()):
            previous = result[-1] if result else ""
            is_repeated = line == previous and line.strip() in ("", "...")
            if not (is_repeated or (not line.strip() and previous.endswith(":"))):
                result.append(line)
        return result


def build_listing(code: str) -> str:
    """Return the definition `code` without docstrings, in about `MAX_LINE_COUNT` lines.

    Beyond `PREFERRED_LINE_COUNT` it loses its comments and logging. Beyond `MAX_LINE_COUNT` it loses other statements,
    from the least important. A function keeps its last statement.
    """
    try:
        tree = parse_module(code)
    except PARSE_ERRORS:
        tree = ast.Module([], [])
    listing, statements = _Listing(code), list(iter_statements(tree.body, include_nested=True))
    for node in statements:
        if isinstance(node, _DEFINITION_NODES) and ast.get_docstring(node, clean=False) is not None:
            listing.replace_statements(node.body[:1], None if node.body[1:] else "...")
    if len(listing.list_lines()) > PREFERRED_LINE_COUNT:
        _remove_comments(listing, tree)
        for node in filter(is_diagnostic, statements):
            listing.replace_statements([node])
        for node in filter(is_override_dispatch, statements):
            listing.replace_statements([node], "...  # __torch_function__")
    for nodes in _iter_omissions(tree.body[0]) if tree.body else ():
        if len(listing.list_lines()) <= MAX_LINE_COUNT:
            break
        listing.replace_statements(nodes)
    lines = listing.list_lines()
    if len(lines) > MAX_LINE_COUNT + PREFERRED_LINE_COUNT:
        lines[MAX_LINE_COUNT // 2 : -MAX_LINE_COUNT // 2] = ["    # ..."]
    return "\n".join(lines).rstrip()


def _remove_comments(listing: _Listing, tree: ast.Module) -> None:
    """Remove the comment lines and the blank lines of `listing`, except inside the strings of its `tree`."""
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.JoinedStr))
    string_lines = {number for node in strings for number in range(node.lineno + 1, get_last_line(node) + 1)}
    for number, line in list(listing.lines.items()):
        if line.lstrip()[:1] in ("", "#") and number not in string_lines:
            del listing.lines[number]


def _is_check(node: ast.stmt) -> bool:
    """Return whether `node` only validates, warns, logs or imports."""
    if isinstance(node, ast.If):
        return all(map(_is_check, node.body + node.orelse))
    is_warning = isinstance(node, ast.Expr) and get_last_name(node.value) in ("warn", "_check")
    is_import = isinstance(node, ast.Import | ast.ImportFrom)
    return isinstance(node, ast.Raise | ast.Assert) or is_import or is_warning or is_diagnostic(node)


def _iter_omissions(definition: ast.stmt) -> Iterator[Sequence[ast.stmt]]:
    """Yield the runs of statements of `definition` that may be replaced with `...`, from the least important."""
    if isinstance(definition, ast.ClassDef):
        methods = [node for node in reversed(definition.body) if isinstance(node, FUNCTION_NODES)]
        other_methods = [node for node in methods if node.name not in _MAIN_METHODS]
        yield from ([node] for node in other_methods if node.name.startswith("_"))
        yield from (node.body[-len(node.body) + bool(ast.get_docstring(node)) :] for node in other_methods)
        yield from ([node] for node in other_methods)
        for method in (node for node in reversed(methods) if node.name in _MAIN_METHODS):
            yield from _iter_omissions(method)
        yield from ([node] for node in reversed(definition.body) if node not in methods)
    elif isinstance(definition, FUNCTION_NODES):
        statements = list(iter_statements(definition.body))
        statements.sort(key=lambda node: node.lineno - get_last_line(node))
        yield from ([node] for node in statements if _is_check(node) and node is not definition.body[-1])
        yield from ([node] for node in statements if isinstance(node, _DEFINITION_NODES))
        yield from _iter_block_omissions(definition.body)


def _iter_block_omissions(block: Sequence[ast.stmt]) -> Iterator[Sequence[ast.stmt]]:
    """Yield the parts of `block` other than its last statement: inner blocks, longest first, then the statements."""
    inner_blocks = [inner for node in block[:-1] for inner in get_child_blocks(node) if inner]
    inner_blocks.sort(key=lambda inner: inner[0].lineno - get_last_line(inner[-1]))
    yield from (inner[:-1] for inner in inner_blocks if inner[1:])
    yield from (inner for inner in inner_blocks if get_last_line(inner[-1]) > inner[0].lineno)
    yield from ([node] for node in block[:-1])
    for inner in filter(None, get_child_blocks(block[-1])):
        yield from _iter_block_omissions(inner)
