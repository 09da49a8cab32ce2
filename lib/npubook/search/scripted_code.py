"""Recognizes code in a test that TorchScript compiles and Python never executes."""

import ast
import re

from npubook.search.test_outline import CodeUnit, FileOutline
from npubook.util.python_ast import FUNCTION_NODES, get_last_line, get_last_name

SCRIPT_DECORATORS = frozenset(("script", "script_method"))
_PYTHON_DECORATORS = frozenset(("ignore", "unused"))


def is_scripted_line(outline: FileOutline, unit: CodeUnit, line: int) -> bool:
    """Return whether `line` of `unit` is in the body of a function that runs only as TorchScript.

    That function or its class has a TorchScript decorator, or `unit` defines its class and passes each instance
    directly to `torch.jit.script`. The constructor of such a class runs in Python.
    """
    source = outline.get_source(unit)
    if "script" not in source:
        return False
    definitions = (node for node in ast.walk(unit.node) if isinstance(node, (*FUNCTION_NODES, ast.ClassDef)))
    enclosing = [node for node in definitions if node.body[0].lineno <= line <= get_last_line(node)]
    decorator_names = {get_last_name(decorator) for node in enclosing for decorator in node.decorator_list}
    if decorator_names & _PYTHON_DECORATORS or not enclosing:
        return False
    if decorator_names & SCRIPT_DECORATORS:
        return True
    cls, function = enclosing[-2:] if enclosing[1:] else (None, None)
    if not (isinstance(cls, ast.ClassDef) and isinstance(function, FUNCTION_NODES)) or function.name == "__init__":
        return False
    script_calls = re.findall(rf"(jit\.script\(\s*)?(?<!class )(?<!super\()\b{cls.name}\b", source)
    is_called_by_constructor = any(
        isinstance(node, FUNCTION_NODES) and node.name == "__init__" and f".{function.name}(" in ast.unparse(node)
        for node in cls.body
    )
    return bool(script_calls) and all(script_calls) and not is_called_by_constructor
