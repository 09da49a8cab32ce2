"""The evaluator's third layer: the results of unary and binary operators."""

import ast

from npubook.inference.atoms import AMBIGUOUS, ANY, Atom, Map, Seq, Value, get_literal
from npubook.inference.callables import CallArguments
from npubook.inference.constants import (
    FLOAT,
    NDARRAY,
    NONE,
    PLAIN_OBJECT,
    STR,
    make_const,
    make_external_instance,
)
from npubook.inference.evaluator.calls import CallEvaluator
from npubook.inference.models.torch_api import TENSOR_CLASS
from npubook.inference.namespaces import (
    Instance,
    is_instance_of,
)
from npubook.inference.values import (
    get_string_constants,
    get_type_name,
    join_pair,
    join_values,
    make_collection,
    make_sequence,
)

OPERATOR_NAMES = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.BitAnd: "and",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Not: "bool",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_NUMERIC_TYPES = {"builtins.bool", "builtins.int", "builtins.float"}


class OperatorEvaluator(CallEvaluator):
    """Applies operators to values."""

    def apply_operator(self, left: Value, operator: str, right: Value) -> Value:
        """Return the result of the binary `operator`, a name such as `add`, over all pairs of atoms.

        With more than 16 pairs, both operands are generalized first. The result is `ANY` if no pair gives a value.
        """
        if len(left) * len(right) > 16:
            left, right = self._generalize_value(left), self._generalize_value(right)
        results = [self._apply_atom_operator(first, operator, second) for first in left for second in right]
        return join_values(results) or ANY

    def _apply_atom_operator(self, left: Atom, operator: str, right: Atom) -> Value:
        """Return the result of the binary `operator` on two atoms; empty if an operand is None and it would raise.

        A string on the left gives a string, and a sequence on the left a sequence unless `right` is a tensor. Otherwise
        a tensor operand gives a tensor, and an instance on the left has its special method evaluated. Two external
        operands give a container, array or scalar according to their types, and other operands give `ANY`. `AMBIGUOUS`
        propagates.
        """
        if left is AMBIGUOUS or right is AMBIGUOUS:
            return (AMBIGUOUS,)
        left_type = get_type_name(left)
        if left_type == "builtins.str":
            strings = get_string_constants((left, right)) if operator == "add" else None
            return make_const("".join(strings)) if strings and len(strings[0]) < 80 else STR
        if left is NONE[0] or right is NONE[0]:
            return ()
        if isinstance(left, Seq) and not is_instance_of(right, TENSOR_CLASS):
            count = get_literal((right,))
            if operator == "mul" and left.items and isinstance(count, int) and 0 < len(left.items) * count <= 8:
                return make_sequence(left.kind, left.items * count)
            if operator == "mul":
                return make_collection(left.kind, left.element)
            if isinstance(right, Seq) and operator == "add" and left.items is not None and right.items is not None:
                return make_sequence(left.kind, left.items + right.items)
            return make_collection(left.kind, join_pair(left.element, self.infer_elements((right,))))
        if is_instance_of(left, TENSOR_CLASS) or is_instance_of(right, TENSOR_CLASS):
            return self.tensor_value
        if isinstance(left, Instance):
            return self.infer_call(self.infer_attribute((left,), f"__{operator}__"), CallArguments([(right,)]))
        if not left_type or not get_type_name(right):
            return ANY
        if isinstance(right, Seq):
            return make_collection(right.kind, right.element)
        if isinstance(left, Map):
            return (Map(left.kind, ANY, join_pair(left.values, getattr(right, "values", ANY))),)
        if NDARRAY[0] in (left, right):
            return NDARRAY
        if left_type == get_type_name(right):
            return make_external_instance(left_type)
        return FLOAT if {left_type, get_type_name(right)} <= _NUMERIC_TYPES else PLAIN_OBJECT


def apply_unary_operator(operator: ast.unaryop, atom: Atom) -> Value:
    """Return the result of `-`, `+` or `~` on a numeric constant, or `atom` itself if it is not one."""
    constant = get_literal((atom,))
    if isinstance(operator, ast.Invert):
        return make_const(~int(constant)) if isinstance(constant, int) else (atom,)
    if isinstance(constant, int | float | complex):
        return make_const(-constant if isinstance(operator, ast.USub) else +constant)
    return (atom,)
