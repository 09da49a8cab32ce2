"""The conversion of type annotations to abstract values."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from npubook.inference.atoms import ANY, UNKNOWN, ExternalSymbol, Map, Value, get_contents
from npubook.inference.constants import BOOL, NONE, make_const, make_external_instance
from npubook.inference.namespaces import Class, Module, Scope, Symbol, load_stdlib_class
from npubook.inference.protocol import EvaluatorProtocol
from npubook.inference.values import join_values, make_collection, make_sequence, mark_alternatives
from npubook.util import python_ast

_SEQUENCE_KINDS = {
    **dict.fromkeys(("list", "List", "Sequence", "MutableSequence"), "list"),
    **dict.fromkeys(("set", "Set", "frozenset", "FrozenSet", "AbstractSet"), "set"),
    **dict.fromkeys(("Iterator", "Iterable", "Generator", "Collection", "KeysView", "ValuesView"), "iterator"),
    **dict.fromkeys(("tuple", "Tuple"), "tuple"),
    **dict.fromkeys(("deque", "Deque"), "collections.deque"),
    **dict.fromkeys(("ContextManager", "AbstractContextManager"), "context"),
}
_MAPPING_KINDS = {
    **dict.fromkeys(("dict", "Dict", "Mapping", "MutableMapping"), "dict"),
    **dict.fromkeys(("defaultdict", "DefaultDict"), "collections.defaultdict"),
    "OrderedDict": "collections.OrderedDict",
}
_TYPE_QUALIFIERS = ("ClassVar", "Final", "Annotated", "InitVar", "Required", "NotRequired")
_MAX_ANNOTATION_DEPTH = 8


def evaluate_annotation(
    evaluator: EvaluatorProtocol, node: ast.expr | None, scope: Scope, type_variables: Mapping[str, Value] | None = None
) -> Value:
    """Return the value that the annotation `node` declares; `ANY` if it is missing or not understood.

    `type_variables` holds the values of `Self` and of type variables, by name.
    """
    return _AnnotationEvaluator(evaluator, type_variables or {}, scope.module.is_stub).evaluate_node(node, scope, 0)


def is_informative(value: Value) -> bool:
    """Return whether `value` is non-empty and neither it nor its containers' direct contents have `UNKNOWN`."""
    return bool(value) and not any(atom is UNKNOWN or UNKNOWN in get_contents(atom) for atom in value)


@dataclass(slots=True)
class _AnnotationEvaluator:
    """Evaluates one annotation. `is_stub` says whether it declares native code."""

    evaluator: EvaluatorProtocol
    type_variables: Mapping[str, Value]
    is_stub: bool

    def evaluate_node(self, node: ast.expr | None, scope: Scope, depth: int) -> Value:
        """Return the value that the annotation `node` declares, following aliases, `TypeVar` bounds and quoted names.

        `depth` is the current nesting level. The result is `ANY` if `depth` exceeds `_MAX_ANNOTATION_DEPTH`, or if
        `node` is None or not understood.
        """
        if node is None or depth > _MAX_ANNOTATION_DEPTH:
            return ANY
        if isinstance(node, ast.Constant):
            if node.value is None:
                return NONE
            return self.evaluate_node(_parse_forward_reference(node.value), scope, depth + 1)
        if isinstance(node, ast.BinOp):
            members = [self.evaluate_node(side, scope, depth) for side in (node.left, node.right)]
            return mark_alternatives(join_values(members))
        if isinstance(node, ast.Name) and node.id in self.type_variables:
            return self.type_variables[node.id]
        base_type = node.value if isinstance(node, ast.Subscript) else node
        subscript = node.slice if isinstance(node, ast.Subscript) else None
        type_args = subscript.elts if isinstance(subscript, ast.Tuple) else [subscript] if subscript else []
        symbol = self._resolve_symbol(base_type, scope)
        if symbol and isinstance(symbol.owner, Module) and symbol.nodes:
            definition = symbol.nodes[-1]
            if isinstance(definition, ast.Assign | ast.AnnAssign):
                if not isinstance(definition.value, ast.Call):
                    return self.evaluate_node(definition.value, symbol.owner.scope, depth + 1)
                if python_ast.get_last_name(definition.value) == "TypeVar":
                    keywords = {keyword.arg: keyword.value for keyword in definition.value.keywords}
                    return self.evaluate_node(keywords.get("bound"), symbol.owner.scope, depth + 1)
        if symbol:
            value = self.evaluator.infer_symbol(symbol)
        else:
            value = self.evaluator.infer_expression(base_type, Scope(scope.module, scope))
        atom = value[0] if value else None
        if isinstance(atom, Class):
            # Native code returns exactly the annotated class; Python code may return any subclass.
            return atom.exact_instance if self.is_stub else atom.declared_instance
        if isinstance(atom, ExternalSymbol):
            return self._evaluate_generic(atom.name, type_args, scope, depth + 1)
        return ANY

    def _resolve_symbol(self, node: ast.expr, scope: Scope) -> Symbol | None:
        """Return the definition of the global or dotted name `node`; None if it is undefined or not a name."""
        path = python_ast.get_dotted_name(node)
        if "." in path:
            return self.evaluator.program.resolve_dotted_name(path, scope.module)
        return self.evaluator.program.find_global(scope.module, path) if path else None

    def _evaluate_generic(self, name: str, type_args: list[ast.expr], scope: Scope, depth: int) -> Value:
        """Return the value that the external type `name`, such as `typing.Optional`, declares with `type_args`.

        Literals, unions, qualifiers, containers and type guards are interpreted. Any other concrete class of the
        standard library, numpy or sympy gives an instance; the rest, including `type[...]`, give `ANY`.
        """
        short_name = name.rpartition(".")[2]
        if short_name == "Literal":
            return join_values(make_const(node.value) if isinstance(node, ast.Constant) else ANY for node in type_args)
        values = [self.evaluate_node(node, scope, depth) for node in type_args] or [ANY, ANY]
        if short_name in ("Union", "Optional"):
            return mark_alternatives(join_values([*values, NONE] if short_name == "Optional" else values))
        if short_name in _TYPE_QUALIFIERS:
            return values[0]
        if short_name in ("type", "Type"):
            return ANY  # may be any subclass, which a `Class` atom cannot express
        if short_name in ("tuple", "Tuple") and type_args and getattr(type_args[-1], "value", None) is not Ellipsis:
            return make_sequence("tuple", values)
        if short_name in _SEQUENCE_KINDS:
            return make_collection(_SEQUENCE_KINDS[short_name], values[0])
        if short_name in _MAPPING_KINDS:
            return (Map(_MAPPING_KINDS[short_name], values[0], values[-1]),)
        if short_name in ("TypeGuard", "TypeIs"):
            return BOOL
        is_concrete = load_stdlib_class(name) and not name.startswith(("typing", "collections.abc", "builtins.object"))
        return make_external_instance(name) if is_concrete or name.startswith(("numpy.", "sympy.")) else ANY


def _parse_forward_reference(text: object) -> ast.expr | None:
    """Parse a quoted annotation; return None if `text` is not a string or not an expression."""
    try:
        return ast.parse(text.strip(), mode="eval").body if isinstance(text, str) else None
    except python_ast.PARSE_ERRORS:
        return None
