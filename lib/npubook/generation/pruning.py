"""Removes tests from a generated file, together with the helpers that only they use."""

import ast
import re
from collections.abc import Collection

from npubook.util import lint


def _get_helper_name(node: ast.stmt) -> str | None:
    """Return the name that `node` defines, unless it is a test, a test class or a method that the framework calls."""
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    name = getattr(node, "name", "")
    return None if re.match("[Tt]est|setUp|tearDown|$", name) else name


def remove_tests(code: str, names: Collection[str]) -> str:
    """Return the generated file `code` without the test methods `names`, and without what is then unused."""
    while True:
        module = ast.parse(code)
        test_class = [node for node in module.body if isinstance(node, ast.ClassDef)][-1]
        used_names = {getattr(node, "attr", None) for node in ast.walk(module)}
        used_names |= {
            node.id for node in ast.walk(module) if isinstance(node, ast.Name) and type(node.ctx) is ast.Load
        }
        for node in (*test_class.body, *module.body):
            helper_name = _get_helper_name(node)
            if getattr(node, "name", None) in names or (helper_name and helper_name not in used_names):
                lines = code.split("\n")
                first_line = min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))
                code = "\n".join(lines[: first_line - 1] + lines[node.end_lineno :])
                break
        else:
            return lint.format_code(lint.fix_new_violations(code))
