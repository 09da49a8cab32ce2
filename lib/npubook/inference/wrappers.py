"""Recognizes the functions of PyTorch's test framework that only forward their arguments to another function."""

import ast

from npubook.inference.namespaces import Module, Symbol
from npubook.inference.program import Program
from npubook.inference.test_suite import TEST_FRAMEWORK_DIRECTORY
from npubook.util import python_ast


def find_wrapped_symbol(program: Program, symbol: Symbol) -> Symbol | None:
    """Return the function that the wrapper `symbol` forwards to; None if `symbol` is not a wrapper.

    A wrapper is a module-level function in `TEST_FRAMEWORK_DIRECTORY` whose only `return` is its last statement, and
    returns a call to which each of its parameters is passed. It may change default values before that.
    """
    module, node = symbol.owner, symbol.nodes[-1] if symbol.nodes else None
    if not (isinstance(module, Module) and module.path.startswith(TEST_FRAMEWORK_DIRECTORY)):
        return None
    if not isinstance(node, ast.FunctionDef):
        return None
    returns = [item for item in python_ast.iter_statements(node.body) if isinstance(item, ast.Return)]
    if returns != node.body[-1:] or not isinstance(call := returns[0].value, ast.Call):
        return None
    arguments = [item.value if isinstance(item, ast.Starred) else item for item in call.args]
    arguments += [item.value for item in call.keywords]
    parameter_names = {item.arg for item in ast.walk(node.args) if isinstance(item, ast.arg)}
    callee_name = python_ast.get_dotted_name(call.func)
    if callee_name and parameter_names <= set(map(python_ast.get_dotted_name, arguments)):
        return program.resolve_dotted_name(callee_name, module)
    return None
