"""Derives the returned values and the effects of a function from its body."""

import ast
import re
from collections.abc import Iterator

from npubook.model.condition import Clause, Condition
from npubook.model.explanation import Effect, ReturnCase
from npubook.source.explanation.control_flow import Guards, always_exits, iter_guarded_statements
from npubook.source.explanation.expressions import format_expression, list_parameter_names, split_test
from npubook.util.python_ast import (
    FUNCTION_NODES,
    FunctionNode,
    get_dotted_name,
    get_last_name,
    get_root_name,
    iter_statements,
    iter_targets,
    list_names,
)

MAX_SOURCE_COUNT = 4
_CONTAINER_NAMES = {
    **dict.fromkeys((ast.List, ast.ListComp), "list"),
    **dict.fromkeys((ast.Dict, ast.DictComp), "dict"),
    **dict.fromkeys((ast.Set, ast.SetComp), "set"),
}
_PREDICATE_FUNCTIONS = frozenset(("isinstance", "issubclass", "hasattr", "callable", "any", "all", "bool"))
_MUTATING_METHODS = frozenset(
    ("append", "extend", "insert", "add", "update", "clear", "pop", "remove", "discard", "setdefault", "move_to_end")
)
_DIAGNOSTIC_CALL = re.compile(r"(?i)(^|[._])(log|logger|logging)\.|_log_api_usage|^trace_structured|^dtrace_")


def is_diagnostic(node: ast.stmt) -> bool:
    """Return whether `node` only writes to a log."""
    call = node.value if isinstance(node, ast.Expr) else None
    return isinstance(call, ast.Call) and bool(_DIAGNOSTIC_CALL.search(get_dotted_name(call.func)))


def list_local_names(function: FunctionNode) -> set[str]:
    """Return the variables and functions that `function` binds, without its parameters and global variables."""
    statements = list(iter_statements(function.body))
    nodes = (child for child in ast.walk(function) if isinstance(child, ast.Name))
    names = {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
    names |= {node.name for node in statements if isinstance(node, (*FUNCTION_NODES, ast.ClassDef))}
    names -= {name for node in statements if isinstance(node, ast.Global) for name in node.names}
    return names - list_parameter_names(function)


def list_yields(function: FunctionNode) -> tuple[ReturnCase, ...]:
    """Return the values that `function` yields, in source order; empty if it is not a generator."""
    return tuple(
        ReturnCase(
            condition=guards.build_condition(),
            kind="call" if isinstance(value, ast.YieldFrom) else "expression" if value.value else "none",
            code=format_expression(value.value) if value.value else "None",
        )
        for node, guards in iter_guarded_statements(function)
        if isinstance(value := getattr(node, "value", None), ast.Yield | ast.YieldFrom)
    )


def list_returns(function: FunctionNode) -> tuple[ReturnCase, ...]:
    """Return the values that `function` returns, in source order; empty if it can return only None."""
    cases: list[ReturnCase] = []
    for node, guards in iter_guarded_statements(function):
        if isinstance(node, ast.Return):
            cases += _iter_cases(function, node.value or ast.Constant(None), guards)
    if all(case.kind == "none" for case in cases):
        return ()
    cases += [] if always_exits(function.body) else [ReturnCase(kind="none", code="None")]
    while len(cases) > 1 and cases[-2].code == cases[-1].code and not cases[-1].condition.clauses:
        del cases[-2]
    uncertain = Condition(is_partial=True)  # an earlier unconditional `return` is in a `try` block
    earlier_cases = (case if case.condition.clauses else case.copy_with(condition=uncertain) for case in cases[:-1])
    return (*earlier_cases, cases[-1])


def _iter_cases(function: FunctionNode, value: ast.expr, guards: Guards) -> Iterator[ReturnCase]:
    """Yield the case in which `function` returns `value` under `guards`, or both cases of a conditional expression."""
    local_names = list_local_names(function) | guards.rebound
    loop_names = {
        name for node in ast.walk(value) if isinstance(node, ast.comprehension) for name in list_names(node.target)
    }
    case = ReturnCase(
        condition=guards.build_condition(includes_preceding=False),
        kind="call" if isinstance(value, ast.Call) else "expression",
        code=format_expression(value, 120),
        uses_locals=bool(set(list_names(value)) & local_names - loop_names),
    )
    if isinstance(value, ast.IfExp):
        yield from _iter_cases(function, value.body, guards.add_clauses(split_test(value.test, True)))
        yield from _iter_cases(function, value.orelse, guards)
    elif case.code in ("self", "None"):
        yield case.copy_with(kind="receiver" if case.code == "self" else "none")
    elif case.code in local_names:
        yield case.copy_with(kind="variable") if case.code in guards.rebound else _explain_variable(function, case)
    else:
        yield case.copy_with(kind="predicate") if is_predicate(value) else case


def is_predicate(value: ast.expr) -> bool:
    """Return whether `value` is a truth value whatever its operands are. `a < b` is not one for tensors."""
    if isinstance(value, ast.BoolOp):
        return all(map(is_predicate, value.values))
    if isinstance(value, ast.Compare):
        return all(isinstance(operator, ast.Is | ast.IsNot | ast.In | ast.NotIn) for operator in value.ops)
    is_negation = isinstance(value, ast.UnaryOp) and isinstance(value.op, ast.Not)
    return is_negation or (isinstance(value, ast.Call) and get_dotted_name(value.func) in _PREDICATE_FUNCTIONS)


def _explain_variable(function: FunctionNode, case: ReturnCase) -> ReturnCase:
    """Return `case`, in which `function` returns a local variable, with the kind and sources of that variable."""
    name, statements = case.code, list(iter_statements(function.body))
    if any(isinstance(node, FUNCTION_NODES) and node.name == name for node in statements):
        return case.copy_with(kind="function")
    values = [
        node.value
        for node in statements
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        if name in map(get_dotted_name, node.targets if isinstance(node, ast.Assign) else [node.target])
    ]
    stores = [node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    if len(values) != sum(node.id == name for node in stores) or len(values) > MAX_SOURCE_COUNT + 1:
        return case.copy_with(kind="variable")
    containers = {_CONTAINER_NAMES.get(type(value)) or ast.unparse(value).removesuffix("()") for value in values}
    if len(containers) == 1 and containers <= set(_CONTAINER_NAMES.values()):
        return case.copy_with(kind="container", sources=tuple(containers))
    sources = tuple(text for text in dict.fromkeys(map(format_expression, values)) if text != "None")
    return case.copy_with(kind="variable", sources=sources)


def list_effects(function: FunctionNode) -> tuple[tuple[Effect, ...], tuple[str, ...]]:
    """Return the effects of `function` in source order, and the objects that they may change."""
    local_names = list_local_names(function)
    effects: list[Effect] = []
    modified: list[str] = []
    yield_branches: list[set[Clause]] = []
    for node, guards in iter_guarded_statements(function):
        branch = set(guards.enclosing)
        yield_branches += [branch] if isinstance(getattr(node, "value", None), ast.Yield) else []
        is_on_exit = any(other <= branch or branch <= other for other in yield_branches)
        for effect, target in _iter_statement_effects(function, node, local_names):
            effects.append(effect.copy_with(condition=guards.build_condition(), is_on_exit=is_on_exit))
            modified += [_format_container(target)] if target and ast.unparse(target) != "self" else []
    return tuple(dict.fromkeys(effects)), tuple(dict.fromkeys(modified))


def has_unlisted_effects(function: FunctionNode) -> bool:
    """Return whether `function` has a `while` loop, or acts on a local variable by a call or by assigning to a part."""
    local_names = list_local_names(function)
    for node in iter_statements(function.body):
        targets = [target for target in iter_targets(node) if isinstance(target, ast.Attribute | ast.Subscript)]
        calls = [node.value] if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else []
        if isinstance(node, ast.While) or not local_names.isdisjoint(map(get_root_name, [*targets, *calls])):
            return True
    return False


def _iter_statement_effects(
    function: FunctionNode, node: ast.stmt, local_names: set[str]
) -> Iterator[tuple[Effect, ast.expr | None]]:
    """Yield each effect of the statement `node` of `function`, with the object that it changes if that is known."""
    if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and not is_diagnostic(node):
        is_mutating = get_last_name(call) in _MUTATING_METHODS and isinstance(call.func, ast.Attribute)
        if get_dotted_name(call.func) == "warnings.warn":
            yield Effect(kind="warn"), None
        elif get_root_name(call) not in local_names:
            receiver = getattr(call.func, "value", None) if is_mutating else None
            yield Effect(kind="call", target=format_expression(call)), receiver
    if isinstance(node, ast.For) or (isinstance(node, ast.AnnAssign) and not node.value):
        return
    parameters = list_parameter_names(function)
    for target in node.targets if isinstance(node, ast.Delete) else iter_targets(node):
        if (
            isinstance(target, ast.Starred)
            or get_root_name(target) in local_names
            or get_dotted_name(target) in parameters
        ):
            continue
        value = getattr(node, "value", None)
        is_direct = isinstance(node, ast.AnnAssign) or (isinstance(node, ast.Assign) and target in node.targets)
        if isinstance(node, ast.Delete):
            yield Effect(kind="delete", target=format_expression(target)), target
        elif _restores_target(function, node, target):
            yield Effect(kind="restore", target=format_expression(target)), target
        elif value and is_direct and not {*list_names(value), *list_names(target)} & local_names:
            yield Effect(kind="assign", target=format_expression(target), value=format_expression(value)), target
        else:
            yield Effect(kind="modify", target=_format_container(target)), target


def _restores_target(function: FunctionNode, node: ast.stmt, target: ast.expr) -> bool:
    """Return whether `node` assigns to `target`, after a `yield` or in `finally`, a variable saved from it."""
    if not (isinstance(node, ast.Assign) and isinstance(variable := node.value, ast.Name) and target in node.targets):
        return False
    statements = list(iter_statements(function.body))
    assignments = (item for item in statements if variable.id in map(get_dotted_name, iter_targets(item)))
    sources = [ast.unparse(item.value) if isinstance(item, ast.Assign) else "" for item in assignments]
    earlier_values = (getattr(item, "value", None) for item in statements[: statements.index(node)])
    is_final = any(node in getattr(item, "finalbody", ()) for item in statements)
    return sources == [ast.unparse(target)] and (
        is_final or any(isinstance(item, ast.Yield) for item in earlier_values)
    )


def _format_container(target: ast.expr) -> str:
    """Return the source of `target` up to its first subscript."""
    return ast.unparse(target).partition("[")[0]
