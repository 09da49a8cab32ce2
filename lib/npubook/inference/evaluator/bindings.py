"""The evaluator's fifth layer: the statements that bind names.

Each `_execute_*` handler returns True, because control continues after its statement.
"""

import ast

from npubook.inference.annotations import evaluate_annotation
from npubook.inference.atoms import AMBIGUOUS, ANY, UNKNOWN, Atom, Const, Map, Seq, Value, get_literal
from npubook.inference.callables import CallArguments
from npubook.inference.constants import NONE
from npubook.inference.evaluator.expressions import ExpressionEvaluator
from npubook.inference.evaluator.members import build_function
from npubook.inference.evaluator.operators import OPERATOR_NAMES
from npubook.inference.models.torch_transforms import JIT_SCRIPT_FUNCTION
from npubook.inference.namespaces import Instance, Scope, find_defining_scope
from npubook.inference.values import (
    join_pair,
    join_values,
    make_collection,
    mark_alternatives,
)
from npubook.util import python_ast


class BindingEvaluator(ExpressionEvaluator):
    """Evaluates assignments, imports and definitions."""

    def _execute_nonlocal(self, node: ast.Nonlocal, scope: Scope) -> bool:
        """Make later assignments to the declared names update the enclosing function's variables too."""
        scope.nonlocal_names += tuple(node.names)
        return True

    def _execute_assign(self, node: ast.Assign, scope: Scope) -> bool:
        """Assign the value to each target."""
        value = self.infer_expression(node.value, scope) or ANY
        for target in node.targets:
            self.assign_target(target, value, scope)
        return True

    def _execute_ann_assign(self, node: ast.AnnAssign, scope: Scope) -> bool:
        """Assign the value, or the annotated type if the value is unknown, an empty container or a field's None."""
        value = self.infer_expression(node.value, scope) if node.value else ANY
        atom = value[0] if len(value) == 1 else None
        is_empty = (isinstance(atom, Seq) and not atom.element) or (isinstance(atom, Map) and not atom.values)
        if UNKNOWN in value or is_empty or (value == NONE and isinstance(node.target, ast.Attribute)):
            declared = evaluate_annotation(self, node.annotation, scope)
            value = value if UNKNOWN in declared else declared
        self.assign_target(node.target, value, scope)
        return True

    def _execute_aug_assign(self, node: ast.AugAssign, scope: Scope) -> bool:
        """Evaluate an augmented assignment, and report the in-place method such as `__iadd__`."""
        previous, name = self.infer_expression(node.target, scope), OPERATOR_NAMES[type(node.op)]
        self.notify_attribute_access(node.target, f"__i{name}__", previous, scope)
        value = self.apply_operator(previous, name, self.infer_expression(node.value, scope))
        self.assign_target(node.target, value, scope)
        return True

    def assign_target(self, target: ast.expr, value: Value, scope: Scope) -> None:
        """Bind a name, unpack into a tuple or list, or store a field or item; report a store to the listener."""
        if isinstance(target, ast.Name):
            scope.vars[target.id] = value
            scope.binding_lines[target.id] = target.lineno
            if target.id in scope.nonlocal_names and (outer := find_defining_scope(target.id, scope.parent)):
                # The assignment may be conditional, so the enclosing function keeps the old value as an alternative.
                outer.vars[target.id] = mark_alternatives(join_pair(outer.vars[target.id], value))
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack_value(target.elts, value, scope)
        elif isinstance(target, ast.Attribute):
            receiver = self.infer_expression(target.value, scope)
            self.notify_attribute_access(target, target.attr, receiver, scope)
            self.store_field(receiver, target.attr, value)
        elif isinstance(target, ast.Subscript):
            container, key = self.infer_expression(target.value, scope), self.infer_expression(target.slice, scope)
            self.notify_attribute_access(target, "__setitem__", container, scope)
            if any(isinstance(atom, Seq | Map) for atom in container):
                updated = tuple(_copy_with_item(atom, key, value) for atom in container)
                self.rebind_container(target.value, updated, scope)

    def _unpack_value(self, targets: list[ast.expr], value: Value, scope: Scope) -> None:
        """Assign the items of the iterable `value` to `targets`, joined over its atoms; a starred target gets a list.

        Sequences and named tuples with known items are unpacked by index and, unless a target is starred, ignored if
        their length differs. Any other atom gives each target its element value. A target without a value becomes
        unknown.
        """
        star_index = next((index for index, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        columns: list[list[Value]] = [[] for _ in targets]
        for atom in value:
            items = atom.items if isinstance(atom, Seq) else None
            if isinstance(atom, Instance):
                items = tuple(self.infer_namedtuple_items(atom)) or None
            if items is not None and star_index is None and len(items) != len(targets):
                continue
            element = self.infer_elements((atom,))
            for index, column in enumerate(columns):
                if items is None or index == star_index or len(items) < len(targets) - 1:
                    column.append(mark_alternatives(element))
                else:
                    column.append(items[index if star_index is None or index < star_index else index - len(targets)])
        for target, column in zip(targets, columns, strict=True):
            joined = join_values(column)
            joined = joined if joined and joined != (AMBIGUOUS,) else ANY
            if isinstance(target, ast.Starred):
                self.assign_target(target.value, make_collection("list", joined), scope)
            else:
                self.assign_target(target, joined, scope)

    def _execute_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> bool:
        """Bind the names of a local import statement, ignoring a star import."""
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            if name != "*":
                symbol = self.program.resolve_imported_name(scope.module, node, name)
                scope.vars[name] = self.infer_symbol(symbol) if symbol else ANY
                scope.binding_lines[name] = node.lineno
                scope.imports[name] = symbol
        return True

    def _execute_function_def(self, node: python_ast.FunctionNode, scope: Scope) -> bool:
        """Bind the function. In a tracked scope, also register it and evaluate its decorators and defaults.

        Only `torch.jit.script` is applied; other decorators count as transparent
        """
        function = build_function([node], scope)
        scope.vars[node.name] = (function,)
        scope.binding_lines[node.name] = node.lineno
        if scope.is_tracked:
            self.call_context.definitions.append(function)
            for expression in (*node.decorator_list, *node.args.defaults, *filter(None, node.args.kw_defaults)):
                value = self.infer_expression(expression, scope)
                is_script = [getattr(atom, "name", "") for atom in value] == [JIT_SCRIPT_FUNCTION]
                if is_script and expression in node.decorator_list:
                    scope.vars[node.name] = self.infer_call(value, CallArguments([(function,)]))
        return True

    def _execute_class_def(self, node: ast.ClassDef, scope: Scope) -> bool:
        """Bind the class. In a tracked scope, also register it and evaluate its decorators, bases and keywords."""
        cls = self.define_class(node, scope)
        scope.vars[node.name] = (cls,)
        scope.binding_lines[node.name] = node.lineno
        if scope.is_tracked:
            self.call_context.definitions.append(cls)
            for expression in (*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)):
                self.infer_expression(expression, scope)
        return True


def _copy_with_item(atom: Atom, key: Value, value: Value) -> Atom:
    """Return a copy of the container `atom` after `atom[key] = value`; any other atom is returned unchanged."""
    if isinstance(atom, Seq):
        items, index = list(atom.items or ()), get_literal(key)
        if not (isinstance(index, int) and -len(items) <= index < len(items)):
            return Seq(atom.kind, join_pair(atom.element, value))
        items[index] = value
        return Seq(atom.kind, join_values(items), tuple(items))
    if not isinstance(atom, Map):
        return atom
    entries = None
    if len(key) == 1 and isinstance(key[0], Const) and atom.entries is not None:
        entries = atom.entries | {key[0].value: value}
    return Map(atom.kind, join_pair(atom.keys, key), join_pair(atom.values, value), entries)
