"""Parsing the test methods of a script."""

import ast

from npubook.util.python_ast import FUNCTION_NODES, PARSE_ERRORS, parse_module


def get_case_names(tests: list[str]) -> dict[str, str]:
    """Return the case name of each `Class.method` in `tests`: the method name, or the full name if ambiguous."""
    methods = [test.rpartition(".")[2] for test in tests]
    return {test: method if methods.count(method) == 1 else test for test, method in zip(tests, methods, strict=True)}


def parse_tests(code: str) -> tuple[dict[str, str], str]:
    """Return the AST dump of each test in `code` by `Class.method`, and the dump of all other code.

    The module docstring is ignored. Both results are empty if `code` has a syntax error.
    """
    try:
        tree = parse_module(code)
    except PARSE_ERRORS:
        return {}, ""
    tests: dict[str, str] = {}
    for class_node in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        functions = [node for node in class_node.body if isinstance(node, FUNCTION_NODES)]
        methods = [node for node in functions if node.name.startswith("test")]
        tests |= {f"{class_node.name}.{method.name}": ast.dump(method) for method in methods}
        class_node.body = [node for node in class_node.body if node not in methods]
    return tests, "".join(ast.dump(node) for node in tree.body[bool(ast.get_docstring(tree)) :])


def is_selected(test: str, selection: tuple[str, ...]) -> bool:
    """Return whether `selection` is empty or contains `test`, a `Class.method` name, or its class."""
    return not selection or test in selection or test.partition(".")[0] in selection
