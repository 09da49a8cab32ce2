"""The evaluator's sixth layer: blocks and control flow.

Each `_execute_*` handler returns whether control can continue after its statement.
"""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from npubook.inference.atoms import AMBIGUOUS, ANY, Atom, Const, Seq, Value
from npubook.inference.callables import CallArguments
from npubook.inference.constants import NONE
from npubook.inference.evaluator.bindings import BindingEvaluator
from npubook.inference.namespaces import Instance, Scope
from npubook.inference.narrowing import narrow_scope
from npubook.inference.program import Program
from npubook.inference.slicing import get_defined_names
from npubook.inference.values import (
    get_declared_instances,
    get_type_name,
    join_pair,
    join_values,
)
from npubook.util import python_ast

_SLICEABLE_NODES = (ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign)


class StatementEvaluator(BindingEvaluator):
    """Evaluates statements in order, and joins the values of variables where control flow paths merge."""

    def __init__(self, program: Program) -> None:
        """Initialize the expression evaluator for `program`, and map each statement node type to its handler."""
        super().__init__(program)
        self._statement_handlers: dict[type, Callable[[Any, Scope], bool]] = {
            ast.Expr: self._execute_expression,
            ast.Assign: self._execute_assign,
            ast.AnnAssign: self._execute_ann_assign,
            ast.AugAssign: self._execute_aug_assign,
            ast.Return: self._execute_return,
            ast.If: self._execute_if,
            ast.Assert: self._execute_assert,
            ast.ClassDef: self._execute_class_def,
            ast.Nonlocal: self._execute_nonlocal,
            ast.Match: self._execute_match,
            **dict.fromkeys(python_ast.FUNCTION_NODES, self._execute_function_def),
            **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), self._execute_loop),
            **dict.fromkeys((ast.Break, ast.Continue), self._execute_loop_exit),
            **dict.fromkeys((ast.With, ast.AsyncWith), self._execute_with),
            **dict.fromkeys((ast.Try, ast.TryStar), self._execute_try),
            **dict.fromkeys((ast.Import, ast.ImportFrom), self._execute_import),
        }

    def execute_block(self, body: Sequence[ast.stmt], scope: Scope) -> bool:
        """Evaluate `body` in `scope`, and return whether control can reach its end.

        Expression statements and assignments that define no name in `scope.slice_names` are skipped. In a tracked
        scope, each statement counts as a step, and unreachable statements are evaluated for the listener only.
        """
        for index, node in enumerate(body):
            if scope.slice_names is not None and isinstance(node, _SLICEABLE_NODES) and not _is_in_slice(node, scope):
                continue
            if scope.is_tracked:
                self.call_context.current_statement = node
                self.call_context.step_count += 1
            if not self._statement_handlers.get(type(node), self._execute_generic)(node, scope):
                self._execute_unreachable(body[index + 1 :], scope)
                return False
        return True

    def _execute_unreachable(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        """Evaluate the unreachable `body` for the listener only, and discard its effects on `scope`.

        Nothing is evaluated unless `scope` is tracked and `body` spans a tracked line.
        """
        if not (scope.is_tracked and body):
            return
        first_line, last_line = python_ast.get_first_line(body[0]), python_ast.get_last_line(body[-1])
        if self.file_context.listener.overlaps_tracked_lines(first_line, last_line):
            saved = scope.vars, scope.binding_lines, scope.return_value, scope.yield_value, scope.loop_exits
            scope.vars, scope.binding_lines, scope.loop_exits = dict(scope.vars), dict(scope.binding_lines), []
            self.call_context.unreachable_depth += 1
            self.execute_block(body, scope)
            self.call_context.unreachable_depth -= 1
            scope.vars, scope.binding_lines, scope.return_value, scope.yield_value, scope.loop_exits = saved

    def _execute_generic(self, node: ast.stmt, scope: Scope) -> bool:
        """Visit the child expressions of `node` if `scope` is tracked. Return False for `raise`, otherwise True."""
        self.visit_child_expressions(node, scope)
        return not isinstance(node, ast.Raise)

    def _execute_expression(self, node: ast.Expr, scope: Scope) -> bool:
        """Evaluate an expression statement, whose result is unused. Return True: control continues."""
        if isinstance(node.value, ast.Call):
            self.infer_call_node(node.value, scope, is_result_unused=True)
        else:
            self.infer_expression(node.value, scope)
        return True

    def _execute_return(self, node: ast.Return, scope: Scope) -> bool:
        """Join the returned value into `scope.return_value`, unless it is outside the slice.

        Return False: control does not reach the next statement.
        """
        if scope.slice_names is None or "return" in scope.slice_names:
            value = self.infer_expression(node.value, scope) if node.value else NONE
            scope.return_value = join_pair(scope.return_value, value)
        return False

    def _execute_assert(self, node: ast.Assert, scope: Scope) -> bool:
        """Narrow the variables by the asserted condition. Return True: control is assumed to continue."""
        self.visit_child_expressions(node, scope)
        narrow_scope(self, node.test, True, scope)
        return True

    def _execute_if(self, node: ast.If, scope: Scope) -> bool:
        """Evaluate each branch with narrowed variables, and merge the branches that reach their end.

        Return whether any branch does.
        """
        if scope.is_tracked:
            self.infer_expression(node.test, scope)
        entry_state = scope.vars
        exit_states = []
        for body, outcome in ((node.body, True), (node.orelse, False)):
            scope.vars = dict(entry_state)
            if not narrow_scope(self, node.test, outcome, scope):
                self._execute_unreachable(body, scope)
            elif self.execute_block(body, scope):
                exit_states.append(scope.vars)
        scope.vars = _merge_branches(exit_states) if exit_states else entry_state
        return bool(exit_states)

    def _execute_loop(self, node: ast.For | ast.AsyncFor | ast.While, scope: Scope) -> bool:
        """Evaluate a loop body once, and a second time if the first pass gave a variable a new type; then its `else`.

        A `for` target gets the iterable's elements. Each changed variable is joined with its value before the loop.
        Return True: control is assumed to continue after every loop.
        """
        element: Value = ()
        if not isinstance(node, ast.While) and _is_in_slice(node, scope):
            iterable = self.infer_expression(node.iter, scope)
            self.notify_attribute_access(node.iter, "__iter__", iterable, scope)
            element = self.infer_elements(iterable)
        outer_exits = scope.loop_exits
        for _ in range(2):  # the second pass sees the values that the first pass assigned
            before, scope.vars, scope.loop_exits = scope.vars, dict(scope.vars), []
            if not isinstance(node, ast.While):
                self.assign_target(node.target, element or ANY, scope)
            elif scope.is_tracked:
                self.infer_expression(node.test, scope)
            initial = dict(scope.vars)
            exit_states = [scope.vars] if self.execute_block(node.body, scope) else []
            after = _merge_branches([*exit_states, *scope.loop_exits] or [scope.vars])
            changed = [name for name, value in before.items() if initial[name] is value is not after.get(name, value)]
            scope.vars = after | {name: join_pair(before[name], after[name]) for name in changed}
            if all(_get_type_keys(after[name]) <= _get_type_keys(before[name]) for name in changed):
                break
        scope.loop_exits = outer_exits
        self.execute_block(node.orelse, scope)
        return True

    def _execute_loop_exit(self, node: ast.Break | ast.Continue, scope: Scope) -> bool:
        """Record the variables at a `break` or `continue` for the enclosing loop to merge.

        Return False: control does not reach the next statement.
        """
        scope.loop_exits.append(dict(scope.vars))
        return False

    def _execute_with(self, node: ast.With | ast.AsyncWith, scope: Scope) -> bool:
        """Evaluate a `with` block, and return whether control continues after it.

        It does if the body reaches its end, and always after `assertRaises` or `pytest.raises`.
        """
        expects_error = False
        for item in node.items:
            expects_error |= "aises" in python_ast.get_last_name(item.context_expr)
            if scope.is_tracked or (item.optional_vars and _is_in_slice(node, scope)):
                manager = self.infer_expression(item.context_expr, scope)
                self.notify_attribute_access(item.context_expr, "__enter__", manager, scope)
                self.notify_attribute_access(item.context_expr, "__exit__", manager, scope)
                if item.optional_vars:
                    value = join_values(map(self._infer_enter_result, manager))
                    self.assign_target(item.optional_vars, value or ANY, scope)
        self.call_context.raises_depth += expects_error
        reaches_end = self.execute_block(node.body, scope)
        self.call_context.raises_depth -= expects_error
        return reaches_end or expects_error

    def _infer_enter_result(self, manager: Atom) -> Value:
        """Return the value that `with manager as name` binds: the result of `__enter__` for an `Instance`.

        A `Seq` gives its element. A constant, mapping, external instance or `AMBIGUOUS` gives itself, and any other
        atom an unknown value.
        """
        if isinstance(manager, Seq):
            return manager.element
        if isinstance(manager, Instance):
            return self.infer_call(self.infer_attribute((manager,), "__enter__"), CallArguments())
        return (manager,) if get_type_name(manager) or manager is AMBIGUOUS else ANY

    def _execute_try(self, node: ast.Try | ast.TryStar, scope: Scope) -> bool:
        """Evaluate a `try` statement. Handlers see the variables from both before and after the body.

        Return whether control continues: the body with its `else`, or a handler, reaches its end, and so does
        `finally`.
        """
        entry_state = dict(scope.vars)
        exit_states = [scope.vars] if self.execute_block(node.body + node.orelse, scope) else []
        handler_state = _merge_branches([entry_state, scope.vars])
        for handler in node.handlers:
            scope.vars = dict(handler_state)
            exception_types = self.infer_expression(handler.type, scope) if handler.type else ANY
            if handler.name:
                scope.vars[handler.name] = get_declared_instances(exception_types)
            if self.execute_block(handler.body, scope):
                exit_states.append(scope.vars)
        scope.vars = _merge_branches(exit_states) if exit_states else handler_state
        return self.execute_block(node.finalbody, scope) and bool(exit_states)

    def _execute_match(self, node: ast.Match, scope: Scope) -> bool:
        """Evaluate every case with its captured names unknown, and merge them with the path on which none matches.

        Return True: control continues at least on that path.
        """
        self.infer_expression(node.subject, scope)
        exit_states = [scope.vars]
        for case in node.cases:
            captured = (getattr(part, "name", None) for part in ast.walk(case.pattern))
            scope.vars = exit_states[0] | {name: ANY for name in captured if name}
            if self.execute_block(case.body, scope):
                exit_states.append(scope.vars)
        scope.vars = _merge_branches(exit_states)
        return True


def _is_in_slice(node: ast.stmt, scope: Scope) -> bool:
    """Return whether `node` defines a name in the slice of `scope`, or `scope` has no slice."""
    return scope.slice_names is None or not scope.slice_names.isdisjoint(get_defined_names(node))


def _merge_branches(states: list[dict[str, Value]]) -> dict[str, Value]:
    """Return the variables of all `states`, with the values of each variable joined."""
    merged = dict(states[0])
    for state in states[1:]:
        for name, value in state.items():
            previous = merged.get(name, ())
            if previous is not value:
                merged[name] = join_pair(previous, value)
    return merged


def _get_type_keys(value: Value) -> set[object]:
    """Return a key for each type in `value`, to tell whether a second pass over a loop can differ from the first.

    True and False have separate keys, as do sequences of one kind with and without an element value.
    """
    keys: set[object] = set()
    for atom in value:
        if isinstance(atom, Instance):
            keys.add(atom.cls)
        elif isinstance(atom, Seq):
            keys.add((atom.kind, bool(atom.element)))
        else:
            is_bool = isinstance(atom, Const) and isinstance(atom.value, bool)
            keys.add(atom if is_bool else get_type_name(atom) or type(atom))
    return keys
