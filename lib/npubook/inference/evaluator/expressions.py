"""The evaluator's fourth layer: expressions."""

import ast
import re
from collections.abc import Callable
from typing import Any

from npubook.inference.atoms import ANY, ExternalSymbol, Map, Seq, Value
from npubook.inference.callables import BoundCallable, CallArguments, ExternalMethod
from npubook.inference.constants import (
    BOOL,
    NDARRAY,
    NONE,
    STR,
    make_const,
    make_external_instance,
)
from npubook.inference.evaluator.operators import OPERATOR_NAMES, OperatorEvaluator, apply_unary_operator
from npubook.inference.models import stdlib
from npubook.inference.models.torch_api import MODULE_CLASS, TENSOR_CLASS
from npubook.inference.namespaces import (
    Class,
    Function,
    Instance,
    Module,
    Scope,
    Super,
    find_defining_scope,
    is_instance_of,
)
from npubook.inference.narrowing import get_truth_value, narrow_scope, narrow_to_class
from npubook.inference.program import Program
from npubook.inference.values import (
    get_string_constants,
    get_type_name,
    join_pair,
    join_values,
    make_collection,
)
from npubook.util import python_ast
from npubook.util.assertions import get_raising_argument_index

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_DUNDER_BUILTINS = frozenset(("len", "iter", "next", "abs", "repr", "str", "hash", "int", "float", "bool", "reversed"))
_CONTAINER_KINDS = {ast.List: "list", ast.Tuple: "tuple", ast.Set: "set", ast.ListComp: "list", ast.SetComp: "set"}


class ExpressionEvaluator(OperatorEvaluator):
    """Infers expressions, with one handler for each type of node, and reports them to the listener."""

    def __init__(self, program: Program) -> None:
        """Initialize the evaluator for `program`, and build the table of expression handlers by AST node type."""
        super().__init__(program)
        self._expression_handlers: dict[type, Callable[[Any, Scope], Value]] = {
            ast.Name: self._infer_name,
            ast.Attribute: self._infer_attribute_node,
            ast.Constant: self._infer_constant,
            ast.Call: self.infer_call_node,
            ast.Subscript: self._infer_subscript,
            ast.BinOp: self._infer_binary_op,
            ast.UnaryOp: self._infer_unary_op,
            ast.Compare: self._infer_comparison,
            ast.BoolOp: self._infer_bool_op,
            ast.IfExp: self._infer_conditional,
            ast.Dict: self._infer_dict_literal,
            ast.Lambda: self._infer_lambda,
            ast.NamedExpr: self._infer_named_expression,
            **dict.fromkeys((ast.List, ast.Tuple, ast.Set), self._infer_sequence_literal),
            **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), self._infer_comprehension),
            **dict.fromkeys((ast.Yield, ast.YieldFrom), self._infer_yield),
        }

    def infer_expression(self, node: ast.expr, scope: Scope) -> Value:
        """Return the value of `node` in `scope`, from the handler for its node type or else the generic handler."""
        return self._expression_handlers.get(type(node), self._infer_generic)(node, scope)

    def notify_attribute_access(self, node: ast.expr, name: str, receiver: Value, scope: Scope) -> None:
        """Report that `node` accesses `receiver.name`, if `scope` is tracked and the listener asks for `name`."""
        listener = self.file_context.listener
        if scope.is_tracked and (listener.names is None or name in listener.names):
            listener.handle_attribute(node, name, receiver, scope)

    def visit_child_expressions(self, node: ast.AST, scope: Scope) -> None:
        """Evaluate the direct subexpressions of `node` if `scope` is tracked, so that the listener sees them."""
        if scope.is_tracked:
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    self.infer_expression(child, scope)

    def _infer_generic(self, node: ast.expr, scope: Scope) -> Value:
        """Infer an expression that has no handler: `STR` for an f-string, otherwise `ANY`.

        If `scope` is tracked, its subexpressions are evaluated so that the listener sees them.
        """
        self.visit_child_expressions(node, scope)
        return STR if isinstance(node, ast.JoinedStr) else ANY

    def _infer_constant(self, node: ast.Constant, scope: Scope) -> Value:
        """Return the interned value of a literal."""
        return make_const(node.value)

    def _infer_name(self, node: ast.Name, scope: Scope) -> Value:
        """Look up a variable in the enclosing scopes and class bodies, then in the module and the built-ins.

        Return its value, or `ANY` if it is undefined. If `scope` is tracked and the listener asks for the name, report
        the read.
        """
        name, listener = node.id, self.file_context.listener
        if scope.is_tracked and (listener.names is None or name in listener.names):
            listener.handle_variable(node, scope)
        current: Scope | None = scope
        while current is not None:
            if name in current.vars:
                return current.vars[name]
            if current.owner and (symbol := current.owner.get_own_member(name)) and symbol.value is not ANY:
                return self.infer_symbol(symbol)
            current = current.parent
        symbol = self.program.find_global(scope.module, name)
        return self.infer_symbol(symbol) if symbol else ANY

    def _infer_attribute_node(self, node: ast.Attribute, scope: Scope) -> Value:
        """Infer `receiver.name`, and report the access."""
        receiver = self.infer_expression(node.value, scope)
        self.notify_attribute_access(node, node.attr, receiver, scope)
        return self.infer_attribute(receiver, node.attr)

    def infer_arguments(self, node: ast.Call, scope: Scope) -> CallArguments:
        """Return the arguments of the call `node`, expanding `*` and `**` arguments whose items are known.

        A `*` argument of unknown length and all positional arguments after it are joined into `varargs`. A `**`
        argument with unknown entries sets `has_unknown_kwargs`.
        """
        arguments = CallArguments(line=node.lineno)
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                value = self.infer_expression(argument.value, scope) or ANY
                items = value[0].items if len(value) == 1 and isinstance(value[0], Seq) else None
                if items is not None and not arguments.varargs:
                    arguments.positional += items
                else:
                    arguments.varargs = join_pair(arguments.varargs, self.infer_elements(value) or ANY)
            elif arguments.varargs:
                arguments.varargs = join_pair(arguments.varargs, self.infer_expression(argument, scope) or ANY)
            else:
                arguments.positional.append(self.infer_expression(argument, scope) or ANY)
        for keyword in node.keywords:
            value = self.infer_expression(keyword.value, scope) or ANY
            if keyword.arg:
                arguments.keywords[keyword.arg] = value
            elif len(value) == 1 and isinstance(value[0], Map) and value[0].entries is not None:
                arguments.keywords |= {str(key): entry for key, entry in value[0].entries.items()}
            else:
                arguments.has_unknown_kwargs = True
        return arguments

    def infer_call_node(self, node: ast.Call, scope: Scope, is_result_unused: bool = False) -> Value:
        """Infer the call `node`, including its effect on a container that it mutates.

        If `is_result_unused` and the call cannot reach tracked code, skip the callee and return `ANY`. In a tracked
        scope, the call and the attributes that it accesses or patches are reported to the listener. An `assert...`
        method defined outside the tracked module is evaluated only for its effects, and is not reported as a call.
        """
        function = node.func
        if isinstance(function, ast.Attribute):
            receiver, name = self.infer_expression(function.value, scope), function.attr
            self.notify_attribute_access(function, name, receiver, scope)
            if name.startswith("assert") and self._is_library_assertion(receiver, name):
                return self._infer_assertion_call(node, name, scope)
            callee = self.infer_attribute(receiver, name)
        else:
            receiver, name, callee = (), "", self.infer_expression(function, scope)
        arguments = self.infer_arguments(node, scope)
        if scope.is_tracked:
            self.file_context.listener.handle_call(node, callee, arguments, scope)
        external = callee[0].name if callee and isinstance(callee[0], ExternalSymbol) else None
        if external and (result := self._infer_special_call(node, external, arguments, scope)):
            return result
        if scope.is_tracked and name == "patch":
            self._notify_patched_attributes(node, receiver, arguments, scope)
        if name in stdlib.INSERTION_METHODS and any(isinstance(atom, Seq | Map) for atom in receiver):
            assert isinstance(function, ast.Attribute)
            updated = tuple(stdlib.apply_insertion(self, atom, name, arguments) for atom in receiver)
            self.rebind_container(function.value, updated, scope)
        if is_result_unused and not self._may_call_tracked_code(callee, arguments):
            return ANY
        return self.infer_call(callee, arguments)

    def _notify_patched_attributes(self, node: ast.Call, target: Value, arguments: CallArguments, scope: Scope) -> None:
        """Report the attributes of the module or class `target` that the call `node` patches.

        The forms are `target.patch(name=...)`, `target.patch("name", ...)` and `target.patch({"name": ...})`.
        """
        if all(isinstance(atom, Module | Class) for atom in target):
            for keyword in node.keywords:
                self.notify_attribute_access(keyword.value, keyword.arg or "", target, scope)
            for argument, value in zip(node.args[:2], arguments.positional, strict=False):
                for name in get_string_constants(value) or get_string_constants(getattr(value[0], "keys", ())) or ():
                    self.notify_attribute_access(argument, name, target, scope)

    def _is_library_assertion(self, receiver: Value, name: str) -> bool:
        """Return whether `receiver` is one instance whose method `name` is missing or outside the tracked module.

        The result is False if there is no tracked module.
        """
        module = self.file_context.listener.module
        if module is None or len(receiver) != 1 or not isinstance(receiver[0], Instance):
            return False
        symbol = receiver[0].cls.find_member(name)
        return not (symbol and symbol.owner and symbol.owner.scope.module is module)

    def _infer_assertion_call(self, node: ast.Call, name: str, scope: Scope) -> Value:
        """Evaluate `self.assert...()` for its effects, which are to call or narrow an argument.

        Return unittest's context manager for `assertRaises` and `assertWarns`, otherwise `ANY`.
        """
        callable_index = get_raising_argument_index(name)
        self.call_context.raises_depth += callable_index is not None
        arguments = self.infer_arguments(node, scope)
        if callable_index is not None:
            if len(arguments.positional) > callable_index:
                self.infer_call(arguments.positional[callable_index], arguments.drop_positional(callable_index + 1))
            self.call_context.raises_depth -= 1
        elif name == "assertIsInstance" and len(arguments.positional) > 1:
            narrow_to_class(self, node.args[0], arguments.positional[1], True, scope)
        elif name == "assertTrue" and node.args:
            narrow_scope(self, node.args[0], True, scope)
        if context := re.match("assert(Raises|Warns)", name):
            return make_external_instance(f"unittest.case._Assert{context[1]}Context")
        return ANY

    def _may_call_tracked_code(self, callee: Value, arguments: CallArguments) -> bool:
        """Return whether calling `callee`, or a callable among the positional `arguments`, may run tracked code.

        That is true for a function of the tracked module, bound or not, and for an `nn.Module`. It is also assumed for
        an unbound callee that is neither a Python function nor an external method.
        """
        for atom in (*callee, *(atom for value in arguments.positional for atom in value)):
            while isinstance(atom, BoundCallable):
                atom = atom.callee
            if isinstance(atom, Function):
                if atom.scope.module is self.file_context.listener.module:
                    return True
            elif is_instance_of(atom, MODULE_CLASS) or (atom in callee and not isinstance(atom, ExternalMethod)):
                return True
        return False

    def _infer_special_call(self, node: ast.Call, name: str, arguments: CallArguments, scope: Scope) -> Value:
        """Infer `super()` and `namedtuple()`, which need `scope`, and return an empty value for any other function.

        Also report the attribute that a built-in such as `getattr` or `len` accesses implicitly.
        """
        short_name = name.removeprefix("builtins.")
        if short_name == "super":
            method_scope: Scope | None = scope
            while method_scope and not method_scope.receiver:
                method_scope = method_scope.parent
            owner = method_scope.function.scope.owner if method_scope and method_scope.function else None
            return tuple(Super(owner, atom) for atom in method_scope.receiver) if method_scope and owner else ANY
        if short_name == "collections.namedtuple":
            return stdlib.build_namedtuple_class(self, arguments, scope)
        if short_name in ("getattr", "setattr"):
            for attribute in get_string_constants(arguments.get_value(1)) or ():
                self.notify_attribute_access(node, attribute, arguments.get_value(0), scope)
        elif short_name in _DUNDER_BUILTINS and arguments.positional:
            self.notify_attribute_access(node, f"__{short_name}__", arguments.positional[0], scope)
        return ()

    def rebind_container(self, node: ast.expr, value: Value, scope: Scope) -> None:
        """Assign the updated container `value` to the variable or field `node`, in the scope that defines it.

        A variable is set in `scope` itself unless both `scope` and the defining scope are tracked. A field is joined
        with its previous value, and any other kind of `node` is ignored.
        """
        if isinstance(node, ast.Name):
            outer = find_defining_scope(node.id, scope)
            # An untracked call must not modify the variables of an enclosing function, which other calls share.
            (outer if outer and outer.is_tracked and scope.is_tracked else scope).vars[node.id] = value
        elif isinstance(node, ast.Attribute):
            self.store_field(self.infer_expression(node.value, Scope(scope.module, scope)), node.attr, value)

    def store_field(self, receiver: Value, name: str, value: Value) -> None:
        """Join `value` into the field `name` of each mutable instance in `receiver`, unless the code is unreachable."""
        for atom in receiver:
            if isinstance(atom, Instance) and atom.fields is not None and not self.call_context.unreachable_depth:
                atom.fields[name] = join_pair(atom.fields.get(name, ()), value)

    def _infer_subscript(self, node: ast.Subscript, scope: Scope) -> Value:
        """Infer `container[index]`, and report `__getitem__`."""
        container = self.infer_expression(node.value, scope)
        index = self.infer_expression(node.slice, scope)
        self.notify_attribute_access(node, "__getitem__", container, scope)
        is_slice = isinstance(node.slice, ast.Slice)
        return join_values([self.infer_item(atom, index, is_slice) for atom in container]) or ANY

    def _infer_binary_op(self, node: ast.BinOp, scope: Scope) -> Value:
        """Infer a binary operation. Report its method, and the reflected one if the left operand is external."""
        left, right = self.infer_expression(node.left, scope), self.infer_expression(node.right, scope)
        name = OPERATOR_NAMES[type(node.op)]
        self.notify_attribute_access(node, f"__{name}__", left, scope)
        if all(get_type_name(atom) or isinstance(atom, ExternalSymbol) for atom in left):
            self.notify_attribute_access(node, f"__r{name}__", right, scope)
        return self.apply_operator(left, name, right)

    def _infer_unary_op(self, node: ast.UnaryOp, scope: Scope) -> Value:
        """Infer a unary operation, and report the special method that it accesses.

        `not` gives `BOOL`. The other operators are applied to each numeric constant, and keep any other atom.
        """
        value = self.infer_expression(node.operand, scope)
        self.notify_attribute_access(node, f"__{OPERATOR_NAMES[type(node.op)]}__", value, scope)
        if isinstance(node.op, ast.Not):
            return BOOL
        return join_values(apply_unary_operator(node.op, atom) for atom in value)

    def _infer_comparison(self, node: ast.Compare, scope: Scope) -> Value:
        """Infer a comparison by its first operator, and report the special method that it accesses, if any.

        `is`, `in` and their negations give `BOOL`. Other operators give a tensor if an operand is a tensor or optional
        tensor, else `ANY` unless all operands have external types, else an array if one is an array, else `BOOL`.
        """
        operands = [self.infer_expression(operand, scope) for operand in (node.left, *node.comparators)]
        operator = type(node.ops[0])
        if operator in (ast.In, ast.NotIn):
            self.notify_attribute_access(node, "__contains__", operands[1], scope)
        if operator not in OPERATOR_NAMES:
            return BOOL
        self.notify_attribute_access(node, f"__{OPERATOR_NAMES[operator]}__", operands[0], scope)
        for operand in operands:
            non_null = [atom for atom in operand if atom is not NONE[0]]
            if non_null and all(is_instance_of(atom, TENSOR_CLASS) for atom in non_null):
                return self.tensor_value
        atoms = join_values(operands)
        return ANY if not all(map(get_type_name, atoms)) else NDARRAY if NDARRAY[0] in atoms else BOOL

    def _infer_bool_op(self, node: ast.BoolOp, scope: Scope) -> Value:
        """Infer `and` or `or`, evaluating each operand with the narrowing that the preceding ones imply.

        Return the join of the last operand and the atoms of earlier ones that can short-circuit. In an untracked
        `scope`, stop at an operand that always does. Names that the operands bind with `:=` are copied to `scope`.
        """
        is_and = isinstance(node.op, ast.And)
        child_scope = self.create_child_scope(scope)
        results = []
        for operand in node.values:
            value = self.infer_expression(operand, child_scope)
            is_last = operand is node.values[-1]
            if not is_last:  # only a value that short-circuits the expression becomes its result
                value = tuple(atom for atom in value if get_truth_value((atom,)) is not is_and)
            results.append(value)
            if not is_last and not narrow_scope(self, operand, is_and, child_scope) and not scope.is_tracked:
                break
        assigned_names = _get_named_expression_targets(node)
        scope.vars |= {name: child_scope.vars[name] for name in assigned_names if name in child_scope.vars}
        return join_values(results) or ANY

    def _infer_conditional(self, node: ast.IfExp, scope: Scope) -> Value:
        """Infer `a if test else b` as the join of the branches that can be taken.

        If `scope` is tracked, a branch that cannot be taken is still evaluated, as unreachable code.
        """
        self.infer_expression(node.test, scope)
        result: Value = ()
        for branch, outcome in ((node.body, True), (node.orelse, False)):
            child_scope = self.create_child_scope(scope)
            if narrow_scope(self, node.test, outcome, child_scope):
                result = join_pair(result, self.infer_expression(branch, child_scope))
            elif scope.is_tracked:
                self.call_context.unreachable_depth += 1
                self.infer_expression(branch, child_scope)
                self.call_context.unreachable_depth -= 1
        return result or ANY

    @staticmethod
    def create_child_scope(scope: Scope) -> Scope:
        """Return a scope nested in `scope`, whose narrowed or assigned variables do not affect `scope`."""
        return Scope(scope.module, scope, function=scope.function, is_tracked=scope.is_tracked)

    def _infer_sequence_literal(self, node: ast.List | ast.Tuple | ast.Set, scope: Scope) -> Value:
        """Infer a list, tuple or set display. Its items are known unless one is starred."""
        items, is_length_known = [], True
        for item in node.elts:
            if isinstance(item, ast.Starred):
                is_length_known = False
                items.append(self.infer_elements(self.infer_expression(item.value, scope)))
            else:
                items.append(self.infer_expression(item, scope))
        return (Seq(_CONTAINER_KINDS[type(node)], join_values(items), tuple(items) if is_length_known else None),)

    def _infer_dict_literal(self, node: ast.Dict, scope: Scope) -> Value:
        """Infer a dict display. Its entries are known if every key is a literal."""
        keys, values = [], []
        for key, item in zip(node.keys, node.values, strict=True):
            value = self.infer_expression(item, scope)
            keys.append(self.infer_expression(key, scope) if key else ANY)
            values.append(value if key else join_values(getattr(atom, "values", ANY) for atom in value))
        literal_keys: list[object] = [key.value for key in node.keys if isinstance(key, ast.Constant)]
        entries = dict(zip(literal_keys, values, strict=True)) if len(literal_keys) == len(values) else None
        return (Map("dict", join_values(keys), join_values(values), entries),)

    def _infer_comprehension(self, node: _Comprehension, scope: Scope) -> Value:
        """Infer a comprehension or generator expression by evaluating its element once."""
        child_scope = self.create_child_scope(scope)
        for loop in node.generators:
            iterable = self.infer_expression(loop.iter, child_scope)
            self.notify_attribute_access(loop.iter, "__iter__", iterable, child_scope)
            self.assign_target(loop.target, self.infer_elements(iterable) or ANY, child_scope)
            for condition in loop.ifs:
                if scope.is_tracked:
                    self.infer_expression(condition, child_scope)
                narrow_scope(self, condition, True, child_scope)
        if isinstance(node, ast.DictComp):
            keys = self.infer_expression(node.key, child_scope)
            return (Map("dict", keys, self.infer_expression(node.value, child_scope)),)
        element = self.infer_expression(node.elt, child_scope)
        return make_collection(_CONTAINER_KINDS.get(type(node), "iterator"), element)

    def _infer_lambda(self, node: ast.Lambda, scope: Scope) -> Value:
        """Return the lambda as a function; if `scope` is tracked, queue it for analysis and evaluate its defaults."""
        function = Function(node, scope)
        if scope.is_tracked:
            self.call_context.definitions.append(function)
            for default in node.args.defaults:
                self.infer_expression(default, scope)
        return (function,)

    def _infer_named_expression(self, node: ast.NamedExpr, scope: Scope) -> Value:
        """Assign and return the value of `name := value`."""
        value = self.infer_expression(node.value, scope)
        self.assign_target(node.target, value, scope)
        return value

    def _infer_yield(self, node: ast.Yield | ast.YieldFrom, scope: Scope) -> Value:
        """Join the yielded value into `scope.yield_value`, and return `ANY` for the value that is sent back."""
        value = self.infer_expression(node.value, scope) if node.value else NONE
        yielded = self.infer_elements(value) if isinstance(node, ast.YieldFrom) else value
        scope.yield_value = join_pair(scope.yield_value or (), yielded)
        return ANY


def _get_named_expression_targets(node: ast.BoolOp) -> list[str]:
    """Return the names that `:=` binds in the direct operands of `node`, or on the left of their comparisons."""
    parts = [part.left if isinstance(part, ast.Compare) else part for part in node.values]
    return [python_ast.get_dotted_name(part.target) for part in parts if isinstance(part, ast.NamedExpr)]
