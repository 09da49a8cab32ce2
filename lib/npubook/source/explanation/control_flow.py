"""Lists the statements of a function with the conditions under which they run."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npubook.model.condition import Clause, Condition
from npubook.runtime.syntax import is_override_dispatch
from npubook.source.explanation.expressions import (
    MAX_EXPRESSION_LENGTH,
    format_expression,
    list_parameter_names,
    split_test,
)
from npubook.util.python_ast import (
    FunctionNode,
    get_child_blocks,
    get_dotted_name,
    get_function_body,
    iter_statements,
    iter_targets,
)

MAX_CLAUSE_COUNT = 4


@dataclass(frozen=True)
class Guards:
    """What has to hold for a statement to run."""

    enclosing: tuple[Clause, ...] = ()
    """From the blocks around it."""
    preceding: tuple[Clause, ...] = ()
    """From earlier branches that always leave the block."""
    may_have_exited: bool = False
    """Whether an earlier statement may leave the block under a condition that `preceding` does not express."""
    is_handled: bool = False
    """Whether it is in a `try` block with a handler."""
    rebound: frozenset[str] = frozenset()
    """The parameters that earlier statements assign to."""

    def add_clauses(self, clauses: Sequence[Clause]) -> "Guards":
        """Return the guards inside a block that requires `clauses`."""
        return replace(self, enclosing=(*self.enclosing, *clauses))

    def build_condition(self, includes_preceding: bool = True) -> Condition:
        """Return the condition with at most `MAX_CLAUSE_COUNT` clauses, preferring the innermost ones."""
        clauses, is_partial = _merge_clauses(self.enclosing), includes_preceding and self.may_have_exited
        if includes_preceding and self.preceding:
            all_clauses = _merge_clauses((*self.preceding, *self.enclosing))
            is_partial = is_partial or len(all_clauses) >= MAX_CLAUSE_COUNT
            is_partial |= any(len(clause.subject) > MAX_EXPRESSION_LENGTH for clause in self.preceding)
            clauses = clauses if is_partial else all_clauses
        is_partial, clauses = is_partial or len(clauses) > MAX_CLAUSE_COUNT, clauses[-MAX_CLAUSE_COUNT:]
        rebound = tuple(sorted(self.rebound & list_clause_names(clauses)))
        return Condition(clauses=clauses, is_partial=is_partial, rebound=rebound)


def list_clause_names(clauses: Sequence[Clause]) -> set[str]:
    """Return the identifiers in the subjects of `clauses`, other than attribute names."""
    return set(re.findall(r"(?<![\w.'])\w+", " ".join(clause.subject for clause in clauses)))


def _merge_clauses(clauses: Sequence[Clause]) -> tuple[Clause, ...]:
    """Return `clauses` without duplicates, and with consecutive `not_instance` clauses on one subject joined."""
    merged: list[Clause] = []
    for clause in dict.fromkeys(clauses):
        if merged and clause.kind == merged[-1].kind == "not_instance" and clause.subject == merged[-1].subject:
            merged[-1] = clause.copy_with(types=(*merged[-1].types, *clause.types))
        else:
            merged.append(clause)
    return tuple(merged)


def always_exits(block: Sequence[ast.stmt]) -> bool:
    """Return whether control never reaches the end of `block`."""
    last = block[-1] if block else None
    if isinstance(last, ast.If | ast.With):
        return all(map(always_exits, get_child_blocks(last)))
    if isinstance(last, ast.Try):
        return all(map(always_exits, [last.body + last.orelse, *(handler.body for handler in last.handlers)]))
    if isinstance(last, ast.While) and not split_test(last.test, True):
        return not any(isinstance(node, ast.Break) for node in iter_statements(last.body))
    return isinstance(last, ast.Return | ast.Raise | ast.Continue | ast.Break) or (
        isinstance(last, ast.Assert) and not split_test(last.test, False)
    )


def _may_skip_rest(block: Sequence[ast.stmt]) -> bool:
    """Return whether `block` can skip the statements after it other than by an exception."""
    for node in block:
        if isinstance(node, ast.For | ast.While):
            if any(isinstance(child, ast.Return) for child in iter_statements([node])):
                return True
        elif isinstance(node, ast.Return | ast.Continue | ast.Break) or any(
            map(_may_skip_rest, get_child_blocks(node))
        ):
            return True
    return False


def iter_guarded_statements(function: FunctionNode) -> Iterator[tuple[ast.stmt, Guards]]:
    """Yield each statement of `function` with its guards, except in nested definitions and override dispatch."""
    parameters = list_parameter_names(function)
    for node, guards in _iter_block(get_function_body(function), Guards()):
        yield node, replace(guards, rebound=guards.rebound & parameters)


def _add_assignments(guards: Guards, node: ast.stmt) -> Guards:
    """Return `guards` with the variables that `node`, or a statement in it, assigns to as rebound."""
    targets = (target for statement in iter_statements([node]) for target in iter_targets(statement))
    return replace(guards, rebound=guards.rebound.union(map(get_dotted_name, targets)))


def _iter_block(block: Sequence[ast.stmt], guards: Guards) -> Iterator[tuple[ast.stmt, Guards]]:
    """Yield each statement in `block` at any depth with its guards, given the `guards` of the block."""
    passed_checks: tuple[Clause, ...] = ()
    pending = [node for node in block if not is_override_dispatch(node)]
    while pending:
        node = pending.pop(0)
        yield node, guards.add_clauses(passed_checks) if isinstance(node, ast.Raise) else guards
        if isinstance(node, ast.If) and always_exits(node.body) and _may_skip_rest(node.body):
            yield from _iter_block(node.body, guards.add_clauses(split_test(node.test, True)))
            guards = replace(guards, preceding=(*guards.preceding, *split_test(node.test, False)))
            pending[:0] = node.orelse
            continue
        entry_guards, guards = guards, _add_assignments(guards, node)
        is_sequential = isinstance(node, ast.If | ast.With)  # a loop or a handler may follow any of the assignments
        for child_block, child_guards in _iter_child_blocks(node, entry_guards if is_sequential else guards):
            yield from _iter_block(child_block, child_guards)
        if _may_skip_rest([node]):
            guards = replace(guards, may_have_exited=True)
        elif isinstance(node, ast.If) and always_exits(node.body):
            passed_checks += split_test(node.test, False)


def _iter_child_blocks(node: ast.stmt, guards: Guards) -> Iterator[tuple[list[ast.stmt], Guards]]:
    """Yield each block directly inside `node` with its guards, given the `guards` of `node`."""
    uncertain_guards = replace(guards, may_have_exited=True)
    if isinstance(node, ast.If | ast.While):
        yield node.body, guards.add_clauses(split_test(node.test, True))
        yield node.orelse, guards.add_clauses(split_test(node.test, False))
    elif isinstance(node, ast.For):
        yield node.body, guards.add_clauses([Clause(kind="each", subject=format_expression(node.iter))])
        yield node.orelse, uncertain_guards
    elif isinstance(node, ast.Try):
        yield node.body, replace(guards, is_handled=guards.is_handled or bool(node.handlers))
        for handler in node.handlers:
            exception = format_expression(handler.type) if handler.type else "BaseException"
            yield handler.body, guards.add_clauses([Clause(kind="caught", subject=exception)])
        yield node.orelse + node.finalbody, guards
    else:
        for block in get_child_blocks(node):
            yield block, guards if isinstance(node, ast.With) else uncertain_guards
