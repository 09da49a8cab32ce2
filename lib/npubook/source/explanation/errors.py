"""Derives the exceptions of a function, and their conditions, from its body and from the functions that it calls."""

import ast
from collections.abc import Iterator

from npubook.model.condition import Condition
from npubook.model.explanation import ExplainedError
from npubook.model.names import is_class_name
from npubook.source.explanation.callees import CalleeResolver, bind_arguments
from npubook.source.explanation.control_flow import Guards, iter_guarded_statements, list_clause_names
from npubook.source.explanation.docstrings import shorten_prose
from npubook.source.explanation.expressions import format_expression, list_parameter_names, split_test
from npubook.source.explanation.results import is_diagnostic, list_local_names
from npubook.util.python_ast import (
    FUNCTION_NODES,
    FunctionNode,
    get_dotted_name,
    get_last_line,
    get_last_name,
    is_placeholder,
    iter_statements,
    list_names,
)

MAX_MESSAGE_LENGTH = 110
MAX_EXCEPTION_LENGTH = 48
_CHECK_EXCEPTIONS = {
    "torch._check": "RuntimeError",
    "torch._check_index": "IndexError",
    "torch._check_value": "ValueError",
    "torch._check_type": "TypeError",
    "torch._assert": "AssertionError",
}
"""torch's functions that act as an `assert` statement, with the class that each raises."""


def list_errors(function: FunctionNode, path: str) -> list[ExplainedError]:
    """Return the exceptions that `function`, in the file `path`, raises outside a `try` block with a handler."""
    errors = []
    statements = list(iter_guarded_statements(function))
    for index, (node, guards) in enumerate(statements):
        if not guards.is_handled and (failure := _read_failure(node, guards)):
            exception, message, guards = failure
            message = _resolve_message(message, statements[index - 1][0], node) if index else message
            condition, computed_names = guards.build_condition(), list_local_names(function) | guards.rebound
            condition = _remove_compound_negations(condition)
            is_invariant = isinstance(node, ast.Assert) and not computed_names.isdisjoint(list_names(node.test))
            errors.append(
                ExplainedError(
                    exception=exception,
                    origin="body",
                    condition=condition,
                    message=_shorten_message(message),
                    is_internal=is_invariant or bool(condition.rebound) or _is_preempted(function, node, condition),
                    file=path,
                    lines=(node.lineno, get_last_line(node)),
                )
            )
    return errors


def _resolve_message(message: ast.expr | None, previous: ast.stmt, failure: ast.stmt) -> ast.expr | None:
    """Return the value that `previous` assigns to the variable `message` in the block of `failure`, or `message`."""
    if not (isinstance(message, ast.Name) and isinstance(previous, ast.Assign)):
        return message
    is_assigned = previous.col_offset == failure.col_offset and get_dotted_name(previous.targets[0]) == message.id
    return previous.value if is_assigned else message


def _remove_compound_negations(condition: Condition) -> Condition:
    """Return `condition` without the compound tests of earlier branches that failed, and as partial if it had one."""
    earlier = (item for item in condition.clauses[:-1] if not (item.kind == "fails" and " and " in item.subject))
    clauses = (*earlier, *condition.clauses[-1:])
    return condition if clauses == condition.clauses else condition.copy_with(clauses=clauses, is_partial=True)


def _is_preempted(function: FunctionNode, check: ast.stmt, condition: Condition) -> bool:
    """Return whether `function` accesses a member of a value before `check` rejects its type, and so may fail first."""
    subjects = {clause.subject for clause in condition.clauses[-1:] if clause.kind in ("not_instance", "none")}
    accesses = (node for node in ast.walk(function) if isinstance(node, ast.Attribute | ast.Subscript))
    return any(node.lineno < check.lineno and get_dotted_name(node.value) in subjects - {"self"} for node in accesses)


def _read_failure(node: ast.stmt, guards: Guards) -> tuple[str, ast.expr | None, Guards] | None:
    """Return the exception class, the message and the guards of the failure of `node`, if it raises or asserts."""
    if isinstance(node, ast.Assert):
        return "AssertionError", node.msg, guards.add_clauses(split_test(node.test, False))
    if isinstance(node, ast.Raise) and is_class_name(name := get_last_name(node.exc)):
        return name, next(iter(getattr(node.exc, "args", ())), None), guards
    caught = [clause.subject for clause in guards.enclosing if clause.kind == "caught"]
    if isinstance(node, ast.Raise) and caught and not node.exc and caught[-1] not in ("Exception", "BaseException"):
        return caught[-1], None, guards
    if isinstance(node, ast.Raise) and node.exc and not caught:  # a variable, or the call of a factory
        return format_expression(node.exc, MAX_EXCEPTION_LENGTH), None, guards
    call = node.value if isinstance(node, ast.Expr) else None
    if isinstance(call, ast.Call) and call.args and (exception := _CHECK_EXCEPTIONS.get(get_dotted_name(call.func))):
        return exception, call.args[1] if call.args[1:] else None, guards.add_clauses(split_test(call.args[0], False))
    return None


def read_message(exception: ast.expr) -> str:
    """Return the start of the message in the expression `exception` of a `raise` statement; empty if it has none."""
    return _shorten_message(next(iter(getattr(exception, "args", ())), None))


def _shorten_message(node: ast.expr | None) -> str:
    """Return the message `node` on one line of at most `MAX_MESSAGE_LENGTH` characters."""
    return shorten_prose(" ".join(_format_message(node).split()), MAX_MESSAGE_LENGTH)


def _format_message(node: ast.expr | None) -> str:
    """Return the text of the message `node`, with interpolated expressions in braces; empty if it is no string."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_format_message, node.values))
    if isinstance(node, ast.FormattedValue):
        return "{" + format_expression(node.value) + "}"
    if isinstance(node, ast.BinOp) and (start := _format_message(node.left)):
        return start + (_format_message(node.right) or "…") if isinstance(node.op, ast.Add) else start
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "format":
        return _format_message(node.func.value)
    return _format_message(node.body) if isinstance(node, ast.Lambda) else ""


def has_failure_statement(function: FunctionNode) -> bool:
    """Return whether `function` has a `raise` or `assert` statement at any depth."""
    return any(isinstance(node, ast.Raise | ast.Assert) for node in ast.walk(function))


def iter_calls(function: FunctionNode) -> Iterator[tuple[ast.Call, Guards]]:
    """Yield the calls that `function` makes outside logging statements and `try` blocks with a handler, with guards."""
    for node, guards in iter_guarded_statements(function):
        if not (guards.is_handled or is_diagnostic(node) or isinstance(node, FUNCTION_NODES)):
            parts = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr | ast.withitem))
            yield from ((child, guards) for part in parts for child in ast.walk(part) if isinstance(child, ast.Call))


def iter_callee_errors(function: FunctionNode, path: str, resolve_callee: CalleeResolver) -> Iterator[ExplainedError]:
    """Yield the exceptions of the functions that `function`, in the file `path`, defines or calls directly.

    Abstract callees are left out. An exception is internal unless it depends only on arguments of `function` that
    reach the callee untested and unchanged.
    """
    yield from _iter_nested_errors(function, path)
    own_clauses = [clause for error in list_errors(function, path) for clause in error.condition.clauses]
    for call, guards in iter_calls(function):
        callee = None if ast.unparse(call.func) in _CHECK_EXCEPTIONS else resolve_callee(call.func)
        if callee is None or callee.node is function or is_placeholder(callee.node):
            continue
        tested_names = list_clause_names([*own_clauses, *guards.enclosing, *guards.preceding]) | guards.rebound
        free_names = list_parameter_names(function) - tested_names - {"self", "cls"}
        forwarded_names = _list_forwarded_parameters(free_names, callee.node, call)
        unknown_names = (list_parameter_names(callee.node) | list_local_names(callee.node)) - forwarded_names
        for error in list_errors(callee.node, callee.path):
            names = list_clause_names(error.condition.clauses)
            is_internal = forwarded_names.isdisjoint(names) or not unknown_names.isdisjoint(names)
            yield error.copy_with(origin="callee", callee=callee.name, is_internal=is_internal or error.is_internal)


def _iter_nested_errors(function: FunctionNode, path: str) -> Iterator[ExplainedError]:
    """Yield the exceptions of the functions that `function`, in the file `path`, defines.

    An exception is internal if it is an assertion, or depends on a variable of a nested function that is only called
    inside `function`. One that is returned or passed on, such as a decorator's wrapper, may get the user's arguments.
    """
    for nested in (node for node in iter_statements(function.body) if isinstance(node, FUNCTION_NODES)):
        callees = {node.func for node in ast.walk(function) if isinstance(node, ast.Call)}
        references = {node for node in ast.walk(function) if isinstance(node, ast.Name) and node.id == nested.name}
        own_names = list_parameter_names(nested) | list_local_names(nested) if references <= callees else set()
        for error in list_errors(nested, path):
            is_internal = error.is_internal or error.exception == "AssertionError"
            is_internal |= not own_names.isdisjoint(list_clause_names(error.condition.clauses))
            yield error.copy_with(origin="callee", callee=nested.name, is_internal=is_internal)


def _list_forwarded_parameters(free_names: set[str], callee: FunctionNode, call: ast.Call) -> set[str]:
    """Return the parameters of `callee` to which `call` passes one of `free_names`, directly or by `**`."""
    arguments = bind_arguments(call, callee)
    forwarded = {name for name, value in arguments.items() if get_dotted_name(value) in free_names}
    if any(item.arg is None and get_dotted_name(item.value) in free_names for item in call.keywords):
        return forwarded | (list_parameter_names(callee) - {"self", "cls"} - arguments.keys())
    return forwarded
