"""Type narrowing: restricting the values of variables under a condition."""

import ast

from npubook.inference.atoms import AMBIGUOUS, ANY, UNKNOWN, Atom, Const, ExternalSymbol, Map, Seq, Value
from npubook.inference.constants import NONE, make_external_instance
from npubook.inference.models import torch_api
from npubook.inference.models.torch_api import TENSOR_CLASS
from npubook.inference.namespaces import Class, Instance, Scope, load_stdlib_class
from npubook.inference.protocol import EvaluatorProtocol
from npubook.inference.values import get_type_name, join_values, make_collection, mark_alternatives
from npubook.util import python_ast


def get_truth_value(value: Value) -> bool | None:
    """Return the truth value on which all atoms agree, or None. Only None and booleans count: loops change numbers."""
    constants = (atom.value if isinstance(atom, Const) else atom for atom in value)
    truth_values = {bool(constant) if isinstance(constant, bool | None) else None for constant in constants}
    return truth_values.pop() if len(truth_values) == 1 else None


def narrow_scope(evaluator: EvaluatorProtocol, test: ast.expr, outcome: bool, scope: Scope) -> bool:
    """Narrow the variables of `scope` assuming that `test` evaluates to `outcome`; return whether that is possible.

    Names, `not`, `and`, `or`, `isinstance`, torch's predicates and comparisons of a name with None, strings or classes
    are understood. Any other test leaves `scope` unchanged and returns True.
    """
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return narrow_scope(evaluator, test.operand, not outcome, scope)
    if isinstance(test, ast.BoolOp):
        if isinstance(test.op, ast.And) == outcome:  # no short circuit: every operand narrows
            return all([narrow_scope(evaluator, part, outcome, scope) for part in test.values])  # noqa: C419
        return any(narrow_scope(evaluator, part, outcome, Scope(scope.module, scope)) for part in test.values)
    untracked_scope = Scope(scope.module, scope)
    if isinstance(test, ast.Name):
        value = evaluator.infer_expression(test, untracked_scope)
        remaining = tuple(atom for atom in value if get_truth_value((atom,)) in (None, outcome))
        return _apply_narrowing(test, remaining, ANY, scope)
    if isinstance(test, ast.Call) and test.args:
        name = python_ast.get_last_name(test.func)
        if name.startswith(torch_api.FALSE_PREDICATE_PREFIXES):
            return not outcome
        if name == "isinstance" and len(test.args) == 2:
            classes = evaluator.infer_expression(test.args[1], untracked_scope)
            return narrow_to_class(evaluator, test.args[0], classes, outcome, scope)
        if class_name := torch_api.TYPE_PREDICATES.get(name):
            return narrow_to_class(evaluator, test.args[0], evaluator.resolve_name(class_name), outcome, scope)
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.left, ast.Name):
        return _narrow_comparison(evaluator, test.left, test.ops[0], test.comparators[0], outcome, scope)
    return True


def _narrow_comparison(
    evaluator: EvaluatorProtocol, name: ast.Name, op: ast.cmpop, other: ast.expr, outcome: bool, scope: Scope
) -> bool:
    """Narrow `name` for a comparison such as `x is None` or `cls in (A, B)`; return whether `outcome` is possible.

    Only identity, equality and membership tests against classes, string constants or None narrow. Any other comparison
    leaves `scope` unchanged and returns True.
    """
    if not isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq | ast.In | ast.NotIn):
        return True
    members = other.elts if isinstance(other, ast.Tuple | ast.List | ast.Set) else None
    parts = members if isinstance(op, ast.In | ast.NotIn) else [other]
    if not parts or not all(isinstance(part, ast.Constant) or python_ast.get_dotted_name(part) for part in parts):
        return True
    untracked_scope = Scope(scope.module, scope)
    options = [evaluator.infer_expression(part, untracked_scope) for part in parts]
    if not all(len(option) == 1 and _is_singleton(option[0]) for option in options):
        return True
    expected = join_values(options)
    is_equal = outcome == isinstance(op, ast.Is | ast.Eq | ast.In)
    remaining: list[Atom] = []
    for atom in evaluator.infer_expression(name, untracked_scope):
        if _is_singleton(atom):
            remaining += [atom] if (atom in expected) == is_equal else []
        elif not is_equal or expected != NONE:
            remaining.append(atom)
        elif atom is UNKNOWN or get_type_name(atom) == "builtins.object":
            remaining += NONE
    return _apply_narrowing(name, tuple(dict.fromkeys(remaining)), expected if is_equal else ANY, scope)


def _is_singleton(atom: Atom) -> bool:
    """Return whether `atom` can be compared by identity: a class, a string constant or None."""
    return isinstance(atom, Class) or (isinstance(atom, Const) and isinstance(atom.value, str | None))


def narrow_to_class(evaluator: EvaluatorProtocol, node: ast.expr, classes: Value, outcome: bool, scope: Scope) -> bool:
    """Narrow `node` assuming that `isinstance(node, classes)` is `outcome`; return whether that is possible.

    The variable is rebound in `scope`. If `node` is not a plain name, nothing is narrowed and the result is True.
    """
    if not isinstance(node, ast.Name):
        return True
    options = [part for atom in classes for part in (atom.element if isinstance(atom, Seq) else (atom,))]
    declared = mark_alternatives(join_values(map(_get_declared_instance, options))) or ANY
    remaining: list[Value] = []
    for atom in evaluator.infer_expression(node, Scope(scope.module, scope)):
        matches = [_is_instance(atom, option) for option in options]
        is_match = True if True in matches else None if None in matches else False
        if is_match is None and outcome and (atom is UNKNOWN or isinstance(atom, Instance)):
            remaining.append(declared)
        elif is_match in (None, outcome):
            remaining.append((atom,))
    return _apply_narrowing(node, join_values(remaining), declared if outcome else ANY, scope)


def _get_declared_instance(option: Atom) -> Value:
    """Return the value of an object that passed an `isinstance` check for the class `option`.

    The result is `ANY` unless `option` is a source class, a common built-in container or scalar type, or `ndarray`.
    """
    if isinstance(option, Class):
        return option.declared_instance
    if not isinstance(option, ExternalSymbol):
        return ANY
    short_name = option.name.removeprefix("builtins.")
    if short_name in ("list", "tuple", "set"):
        return make_collection(short_name, ANY)
    if short_name == "dict":
        return (Map("dict", ANY, ANY),)
    is_concrete = short_name in ("str", "int", "float", "bool", "complex", "bytes", "numpy.ndarray")
    return make_external_instance(option.name) if is_concrete else ANY


def _is_instance(atom: Atom, option: Atom) -> bool | None:
    """Return the result of `isinstance(atom, option)`, or None if it cannot be decided."""
    if not isinstance(option, Class | ExternalSymbol):
        return None
    type_name = get_type_name(atom)
    if isinstance(atom, Instance):
        if option.name in atom.cls.mro_names:
            return True
        if isinstance(option, ExternalSymbol):
            is_disjoint = TENSOR_CLASS in atom.cls.mro_names and option.name.startswith(("builtins", "numpy"))
            return False if is_disjoint else None
        # A metaclass may override `isinstance`, as those of Parameter and the legacy storages do.
        may_be_subclass = not atom.exact or atom.cls.has_opaque_base or option.node.keywords
        return None if may_be_subclass and atom.cls in option.mro else False
    if not type_name or type_name == "builtins.object":
        return None
    if isinstance(option, Class):
        return None if type_name.startswith("torch.") or "builtins.tuple" in option.mro_names else False
    actual, expected = load_stdlib_class(type_name), load_stdlib_class(option.name)
    if actual and expected and issubclass(actual, expected):
        return True
    return False if actual and expected and isinstance(atom, Const) else type_name == option.name or None


def _apply_narrowing(node: ast.Name, remaining: Value, fallback: Value, scope: Scope) -> bool:
    """Bind the variable `node` to `remaining`, or to `fallback` if no atom remains; return whether any remains."""
    is_possible = bool(remaining) and remaining != (AMBIGUOUS,)
    value = remaining if is_possible else fallback
    if scope.vars.get(node.id) != value:
        scope.vars[node.id] = value
        scope.binding_lines[node.id] = node.lineno
    return is_possible
