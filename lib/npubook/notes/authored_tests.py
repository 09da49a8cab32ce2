"""Parsing the tests that the author submits, as top-level functions or as a complete unittest file."""

import ast
import re
import textwrap

from npubook.errors import NpubookError
from npubook.util.python_ast import FUNCTION_NODES, get_first_line, get_last_line

_BOILERPLATE = re.compile(r"if __name__ == '__main__':|device_type = .*current_accelerator\(")
"""The statements that the delivered file already has."""


def parse_code(code: str, origin: object) -> ast.Module:
    """Return the syntax tree of `code`. Raises `NpubookError`, which names `origin`, for invalid syntax."""
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError) as error:
        raise NpubookError(f"{origin} is not Python: {error}".replace("<unknown>, ", "")) from error


def extract_tests(code: str, origin: object) -> str:
    """Return `code` in the form of the notes: its test methods at the top level, without boilerplate.

    Raises `NpubookError`, which names `origin`, for invalid syntax, for a test class with other members than tests,
    and if there is no test.
    """
    code = textwrap.dedent(code).strip()
    lines, test_count = code.split("\n"), 0
    for node in reversed(parse_code(code, origin).body):
        line_range = slice(get_first_line(node) - 1, get_last_line(node))
        if _BOILERPLATE.match(ast.unparse(node)):
            del lines[line_range]
        elif isinstance(node, ast.ClassDef) and any(map(_is_test, node.body)):
            lines[line_range] = _extract_methods(node, lines, origin)
            test_count += 1
        test_count += _is_test(node)
    if not test_count:
        raise NpubookError(f"{origin} has no test; write `def test_...(self):` at the top level")
    return "\n".join(lines).strip()


def _is_test(node: ast.stmt) -> bool:
    """Return whether `node` defines a test function."""
    return isinstance(node, FUNCTION_NODES) and node.name.startswith("test")


def _extract_methods(test_class: ast.ClassDef, lines: list[str], origin: object) -> list[str]:
    """Return the `lines` of the test methods of `test_class`, dedented. Raises `NpubookError` if that changes them."""
    methods = test_class.body[bool(ast.get_docstring(test_class)) :]
    text = textwrap.dedent("\n".join(lines[get_first_line(methods[0]) - 1 : get_last_line(test_class)]))
    has_custom_base = any(not ast.unparse(base).endswith("TestCase") for base in test_class.bases)
    if test_class.decorator_list or has_custom_base or not all(map(_is_test, methods)) or text[0].isspace():
        problem = (
            f"{origin}: only the test methods of class {test_class.name} can be added, and they depend on the rest"
        )
        raise NpubookError(f"{problem}; write `def test_...(self):` and its helper functions at the top level")
    return text.split("\n")
