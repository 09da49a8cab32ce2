"""Lists the statements of a short function body, so that a sentence can state all that the body does."""

import ast
from collections.abc import Iterator, Sequence

from npubook.model.condition import Clause, Condition
from npubook.model.purpose import Step
from npubook.runtime.syntax import is_override_dispatch
from npubook.source.explanation.control_flow import always_exits
from npubook.source.explanation.errors import read_message
from npubook.source.explanation.expressions import format_expression, list_parameter_names, split_test
from npubook.source.explanation.results import is_diagnostic, is_predicate, list_local_names, list_yields
from npubook.util.python_ast import FunctionNode, get_dotted_name, get_function_body, get_last_name, is_placeholder

MAX_STEP_COUNT = 5
MAX_CODE_LENGTH = 200
MAX_TOTAL_LENGTH = 320


def list_steps(function: FunctionNode) -> tuple[Step, ...] | None:
    """Return the statements of `function` in order; None if it is abstract or long, or if one of them is not simple.

    A loop, a `with` or `try` statement, a nested definition and an `if` inside a branch are not simple.
    """
    is_abstract = is_placeholder(function) or "abstractmethod" in map(get_last_name, function.decorator_list)
    if is_abstract or isinstance(function, ast.AsyncFunctionDef) or list_yields(function):
        return None
    variables = list_local_names(function) | list_parameter_names(function)
    candidates = list(_iter_steps(get_function_body(function), (), variables))
    steps = tuple(step for step in candidates if step)
    texts = [text for step in steps for text in (step.code, *(clause.subject for clause in step.condition.clauses))]
    is_short = len(steps) <= MAX_STEP_COUNT and len("".join(dict.fromkeys(texts))) <= MAX_TOTAL_LENGTH
    sources = (text for step in steps if step.kind != "raise" for text in (step.code, step.target))
    subjects = (clause.subject for step in steps for clause in step.condition.clauses)
    is_abbreviated = any("…" in text or "(...)" in text for text in (*sources, *subjects))
    return steps if len(steps) == len(candidates) and is_short and not is_abbreviated else None


def _iter_steps(block: Sequence[ast.stmt], clauses: tuple[Clause, ...], variables: set[str]) -> Iterator[Step | None]:
    """Yield the step of each statement of `block`, which runs under `clauses`, or None for one that is not simple.

    `variables` are the names of the function's parameters and local variables.
    """
    for node in block:
        is_empty = isinstance(node, ast.Pass | ast.Import | ast.ImportFrom | ast.Global) or is_diagnostic(node)
        if is_empty or is_override_dispatch(node):
            continue
        if not isinstance(node, ast.If):
            step = _build_step(node, variables)
            yield step and step.copy_with(condition=Condition(clauses=clauses))
        elif clauses:
            yield None
        else:
            branch = list(_iter_steps(node.body, split_test(node.test, True), variables))
            yield from branch
            negation = () if always_exits(node.body) else split_test(node.test, False)
            for step in _iter_steps(node.orelse, negation, variables):
                yield step and step.copy_with(is_alternative=bool(negation and branch))


def _build_step(node: ast.stmt, variables: set[str]) -> Step | None:
    """Return the step of the simple statement `node` in a function with `variables`; None for any other statement."""
    value = getattr(node, "value", None)
    code = format_expression(value, MAX_CODE_LENGTH) if value else "None"
    if isinstance(node, ast.Return):
        return Step(kind="test" if value and is_predicate(value) else "return", code=code)
    if isinstance(node, ast.Raise) and node.exc:
        return Step(kind="raise", target=get_last_name(node.exc), code=read_message(node.exc))
    if isinstance(node, ast.Assert):
        return Step(kind="assert", code=format_expression(node.test, MAX_CODE_LENGTH))
    if isinstance(node, ast.AugAssign | ast.Delete):
        return Step(kind="execute", code=format_expression(node, MAX_CODE_LENGTH))
    if isinstance(node, ast.Expr) and isinstance(value, ast.Call):
        if get_dotted_name(value.func) == "print" and len(value.args) == 1 and not value.keywords:
            return Step(kind="print", code=format_expression(value.args[0], MAX_CODE_LENGTH))
        return Step(kind="warn") if get_dotted_name(value.func) == "warnings.warn" else Step(kind="call", code=code)
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    if len(targets) != 1 or not value:
        return None
    target = ast.unparse(targets[0])
    return Step(kind="bind" if target in variables else "assign", target=target, code=code)
