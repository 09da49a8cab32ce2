"""Finds the documented Python function that only forwards its parameters to an undocumented native one."""

import ast
import itertools

from npubook.inference.namespaces import Module
from npubook.source.api_definition import ApiDefinition
from npubook.source.explanation.docstrings import Docstring, parse_docstring
from npubook.util.python_ast import FUNCTION_NODES, FunctionNode, get_function_body, get_last_name

MAX_MODULE_COUNT = 6


def find_wrapper_docstring(definition: ApiDefinition, parameter_names: list[str]) -> tuple[str, Docstring] | None:
    """Return the name and docstring of a wrapper of the native function `definition`, or None if none is found.

    The docstring's parameters are renamed to `parameter_names`, those of `definition`.
    """
    modules = definition.symbol_index.find_modules_containing(f".{definition.target.name}", definition.target.key)
    for module in itertools.islice(modules, MAX_MODULE_COUNT):
        for node in (node for node in module.tree.body if isinstance(node, FUNCTION_NODES)):
            if (text := ast.get_docstring(node)) and _is_wrapper(definition, module, node):
                docstring = parse_docstring(text, node.name)
                names = dict(zip(_list_positional_names(node), parameter_names, strict=False))
                docstring.descriptions = {
                    names[key]: text for key, text in docstring.descriptions.items() if key in names
                }
                docstring.types = {}
                return f"{module.name}.{node.name}", docstring
    return None


def _list_positional_names(function: FunctionNode) -> list[str]:
    """Return the names of the parameters of `function` that can be passed by position."""
    return [item.arg for item in function.args.posonlyargs + function.args.args]


def _is_wrapper(definition: ApiDefinition, module: Module, function: FunctionNode) -> bool:
    """Return whether the body of `function` in `module` is one call of `definition` with its parameters in order."""
    body = get_function_body(function)
    call = body[0].value if len(body) == 1 and isinstance(body[0], ast.Return | ast.Expr) else None
    if not (isinstance(call, ast.Call) and get_last_name(call) == definition.target.name) or call.keywords:
        return False
    callee_names = [
        getattr(atom, "name", None) for atom in definition.evaluator.infer_expression(call.func, module.scope)
    ]
    is_same_function = callee_names == [getattr(definition.atom, "name", "")]
    return is_same_function and list(map(ast.unparse, call.args)) == _list_positional_names(function)
