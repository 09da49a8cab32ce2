"""Finds the evidence that a whole definition, rather than one of its arguments, is deprecated."""

import ast
import re
from collections.abc import Iterator

from npubook.inference.namespaces import Class, Module
from npubook.source.api_definition import ApiDefinition
from npubook.util.python_ast import FUNCTION_NODES, get_last_name

_DEPRECATION_NOTICE = re.compile(
    r"^\s*\.\. deprecated::.*|^\s*(?:This|The) (?:function|method|class|API|module) (?:is|has been) deprecated.*",
    re.MULTILINE,
)
_DEPRECATION_WORD = re.compile("deprecat|removal", re.IGNORECASE)


def find_deprecation_message(definition: ApiDefinition, docstring: str | None) -> str | None:
    """Return the message that deprecates the entire `definition`, or None if it is not deprecated.

    The message comes from a decorator, from `docstring` before its parameter list, or from a warning that every call
    emits. For a class, the decorators and warnings of its own or inherited constructor count too.
    """
    description = re.split(r"^\s*(?:Args|Arguments|Parameters|Keyword \w+):", docstring or "", flags=re.MULTILINE)[0]
    nodes = [(definition.node, definition.module)]
    if isinstance(definition.atom, Class):
        constructors = filter(None, map(definition.atom.find_member, ("__new__", "__init__")))
        nodes += (
            (symbol.nodes[-1], symbol.owner.scope.module) for symbol in constructors if symbol.owner and symbol.nodes
        )
    if decorator := next(filter(None, (find_deprecating_call(node) for node, _ in nodes)), None):
        return _extract_message(decorator)
    if match := _DEPRECATION_NOTICE.search(description):
        return match[0].strip()
    calls = ((call, module) for node, module in nodes for call in _iter_unconditional_calls(node))
    messages = (_extract_message(call) for call, module in calls if _is_deprecation_warning(call, module))
    # A class whose instantiation is deprecated is still meant to be subclassed.
    return next((message for message in messages if "instantiat" not in message), None)


def find_deprecating_call(node: ast.stmt | None) -> ast.expr | None:
    """Return the decorator that deprecates `node`, also in the form `old = deprecated(...)(new)`, or None."""
    value = node.value if isinstance(node, ast.Assign) else None
    decorators = [value.func] if isinstance(value, ast.Call) else getattr(node, "decorator_list", ())
    return next((decorator for decorator in decorators if "deprecated" in get_last_name(decorator).lower()), None)


def _iter_unconditional_calls(node: ast.stmt | None) -> Iterator[ast.Call]:
    """Yield the call statements of the function `node` that are unconditional, or skipped only by a private flag."""
    parameters = {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)} if node else set()
    for statement in node.body if isinstance(node, FUNCTION_NODES) else ():
        block = [statement]
        if isinstance(statement, ast.If) and isinstance(statement.test, ast.UnaryOp):
            flag = ast.unparse(statement.test.operand)
            block = statement.body if flag.startswith("_") and flag in parameters else []
        yield from (child.value for child in block if isinstance(child, ast.Expr) and isinstance(child.value, ast.Call))


def _is_deprecation_warning(call: ast.Call, module: Module | None) -> bool:
    """Return whether `call` warns of a deprecation: itself, or through a helper in `module` that takes no value."""
    name = get_last_name(call)
    if re.search("warn|deprecat", name) and _DEPRECATION_WORD.search(_extract_message(call)):
        return True
    helper = module.bindings.get(name, [None])[-1] if module and isinstance(call.func, ast.Name) else None
    if not isinstance(helper, FUNCTION_NODES) or not all(isinstance(value, ast.Constant) for value in call.args):
        return False
    return any(_is_deprecation_warning(inner, None) for inner in _iter_unconditional_calls(helper))


def _extract_message(node: ast.expr) -> str:
    """Return the first argument of the call `node` if it is a literal, or else the source of `node`, as one line."""
    argument = node.args[0] if isinstance(node, ast.Call) and node.args else None
    return " ".join(str(argument.value if isinstance(argument, ast.Constant) else ast.unparse(node)).split())[:300]
