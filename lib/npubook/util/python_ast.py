"""Queries on Python syntax trees."""

import ast
import warnings
from collections.abc import Iterator, Sequence

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef)
PARSE_ERRORS = (SyntaxError, ValueError, RecursionError)


def parse_module(text: str) -> ast.Module:
    """Parse the Python source `text`, suppressing compiler warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # invalid escape sequences in third-party code
        return ast.parse(text)


def get_dotted_name(node: ast.AST | None) -> str:
    """Return `a.b.c` for a chain of attributes on a name, and the empty string for any other node."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (base := get_dotted_name(node.value)):
        return f"{base}.{node.attr}"
    return ""


def get_last_name(node: ast.AST | None) -> str:
    """Return `c` for `a.b.c`, `a.b.c(...)` or `a.b.c[...]`; empty if the expression does not end in a name."""
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def get_root_name(node: ast.AST) -> str:
    """Return `a` for `a.b(...)[0].c`; empty if the expression does not start with a name."""
    while isinstance(node, ast.Call | ast.Subscript | ast.Attribute):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def list_names(node: ast.AST) -> list[str]:
    """Return the identifier of each `ast.Name` in `node`, with repetitions."""
    return [child.id for child in ast.walk(node) if isinstance(child, ast.Name)]


def is_literal(node: ast.expr) -> bool:
    """Return whether `node` is a constant, or a container of constants."""
    try:
        ast.literal_eval(node)
    except (*PARSE_ERRORS, TypeError):
        return False
    return True


def list_assigned_names(node: ast.AST) -> list[str]:
    """Return the variables that `node` or a node in it binds, with repetitions."""
    return [child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)]


def get_child_blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    """Return the statement lists directly inside a compound statement other than a def or a class."""
    if isinstance(node, ast.If | ast.For | ast.AsyncFor | ast.While):
        return [node.body, node.orelse]
    if isinstance(node, ast.With | ast.AsyncWith):
        return [node.body]
    if isinstance(node, ast.Try | ast.TryStar):
        return [node.body, node.orelse, *(handler.body for handler in node.handlers), node.finalbody]
    return [case.body for case in node.cases] if isinstance(node, ast.Match) else []


def iter_statements(body: Sequence[ast.stmt], include_nested: bool = False) -> Iterator[ast.stmt]:
    """Yield the statements of `body` recursively, entering function and class definitions only if `include_nested`."""
    for node in body:
        yield node
        if isinstance(node, ast.Expr | ast.Assign):
            continue
        if isinstance(node, (*FUNCTION_NODES, ast.ClassDef)):
            if include_nested:
                yield from iter_statements(node.body, include_nested)
        else:
            for block in get_child_blocks(node):
                yield from iter_statements(block, include_nested)


def iter_targets(node: ast.stmt) -> Iterator[ast.expr]:
    """Yield the targets of an assignment or a `for` statement, with tuples and lists flattened."""
    if isinstance(node, ast.Assign):
        pending = list(node.targets)
    elif isinstance(node, ast.AnnAssign | ast.AugAssign | ast.For):
        pending = [node.target]
    else:
        return
    for target in pending:
        if isinstance(target, ast.Tuple | ast.List):
            pending += target.elts
        else:
            yield target


def get_first_line(node: ast.stmt) -> int:
    """Return the number of the first line of `node`, including its decorators."""
    decorators = getattr(node, "decorator_list", None)
    return int(decorators[0].lineno) if decorators else node.lineno


def get_last_line(node: ast.stmt | ast.expr) -> int:
    """Return the number of the last line of `node`."""
    return node.end_lineno or node.lineno


def get_function_body(node: FunctionNode) -> list[ast.stmt]:
    """Return the statements of a function without its docstring."""
    return node.body[1:] if ast.get_docstring(node, clean=False) is not None else node.body


def is_placeholder(node: FunctionNode) -> bool:
    """Return whether the function body, docstring aside, is only a constant (`...`) or `raise NotImplementedError`."""
    body = get_function_body(node)
    if len(body) != 1:
        return False
    if isinstance(body[0], ast.Raise):
        return get_last_name(body[0].exc) == "NotImplementedError"
    return isinstance(body[0], ast.Expr) and isinstance(body[0].value, ast.Constant)


def elide_long_docstrings(source: str) -> str:
    """Return `source` with each function or class docstring of more than three lines shortened to `...`.

    Source that does not parse is returned unchanged.
    """
    lines = source.split("\n")
    try:
        statements = list(iter_statements(parse_module(source).body, include_nested=True))
    except PARSE_ERRORS:
        return source
    for node in reversed(statements):
        if isinstance(node, (*FUNCTION_NODES, ast.ClassDef)) and ast.get_docstring(node):
            docstring = node.body[0]
            if get_last_line(docstring) - docstring.lineno > 2:
                lines[docstring.lineno - 1 : docstring.end_lineno] = [" " * docstring.col_offset + '"""..."""']
    return "\n".join(lines)
