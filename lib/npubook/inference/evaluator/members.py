"""The evaluator's first layer: the values of symbols, attributes and container elements."""

import ast
from collections.abc import Sequence

from npubook.inference import native_functions
from npubook.inference.annotations import evaluate_annotation, is_informative
from npubook.inference.atoms import AMBIGUOUS, ANY, Atom, ExternalInstance, ExternalSymbol, Map, Seq, Value, get_literal
from npubook.inference.callables import BoundCallable, CallArguments, ExternalMethod, NativeCallable
from npubook.inference.constants import INT, NDARRAY, NONE, PLAIN_OBJECT, STR, make_external_symbol
from npubook.inference.evaluator.context import BaseEvaluator
from npubook.inference.models import torch_api
from npubook.inference.models.stdlib import is_torch_free, may_have_member
from npubook.inference.models.torch_api import MODULE_CLASS, TENSOR_CLASS
from npubook.inference.namespaces import Class, Function, Instance, Module, Scope, Super, Symbol, is_instance_of
from npubook.inference.values import get_type_name, join_pair, join_values, make_collection, mark_alternatives
from npubook.util import python_ast

PROPERTY_DECORATORS = frozenset(("property", "cached_property", "lazy_property", "classproperty", "abstractproperty"))


def build_function(nodes: Sequence[ast.stmt], scope: Scope) -> Function:
    """Return the function that the `def` statements in `nodes` define, with its overloads, or a property's getter.

    The last definition that is not an overload, setter or deleter is used; failing that, the last definition.
    """
    definitions = [node for node in nodes if isinstance(node, python_ast.FUNCTION_NODES)]
    decorators = {node: frozenset(map(python_ast.get_last_name, node.decorator_list)) for node in definitions}
    overloads = tuple(node for node in definitions if "overload" in decorators[node])
    implementations = [node for node in definitions if not decorators[node] & {"overload", "setter", "deleter"}]
    implementation = (implementations or definitions)[-1]
    return Function(implementation, scope, decorators[implementation], overloads)


class MemberEvaluator(BaseEvaluator):
    """Infers symbols, attributes, iteration and indexing."""

    def infer_symbol(self, symbol: Symbol) -> Value:
        """Return the value that `symbol` is bound to, and cache it in the symbol. A recursive reference gets `ANY`."""
        if symbol.value is None:
            symbol.value = ANY  # the value that a recursive definition sees
            assert symbol.owner
            # The value is cached, so it must not depend on the depth or step count of the first caller.
            context = self.call_context
            saved = context.call_depth, context.tracked_stack, context.step_count
            context.call_depth, context.tracked_stack, context.step_count = 0, [], 0
            try:
                symbol.value = self._infer_binding(symbol.name, symbol.nodes, symbol.owner.scope) or ANY
            finally:
                context.call_depth, context.tracked_stack, context.step_count = saved
        return symbol.value

    def _infer_binding(self, name: str, nodes: Sequence[ast.stmt], scope: Scope) -> Value:
        """Return the value of `name` after the last of `nodes`, the statements that bind it in `scope`.

        A `def`, `class` or import replaces earlier values. Any other statement is executed, and joined with earlier
        values if it is nested in a block. An annotated assignment that has no value, assigns None or is in a stub gives
        its declared type, also joined with earlier values.
        """
        node = nodes[-1]
        if isinstance(node, python_ast.FUNCTION_NODES):
            return (build_function(nodes, scope),)
        if isinstance(node, ast.ClassDef):
            return (self.define_class(node, scope),)
        if isinstance(node, ast.Import | ast.ImportFrom):
            symbol = self.program.resolve_imported_name(scope.module, node, name)
            return self.infer_symbol(symbol) if symbol else ANY
        local_scope = Scope(scope.module, scope)
        previous: Value = ()
        if len(nodes) > 1:
            local_scope.vars[name] = previous = self._infer_binding(name, nodes[:-1], scope)
        self.execute_block([node], local_scope)
        value = local_scope.vars.get(name, ANY)
        if isinstance(node, ast.AnnAssign) and (node.value is None or value == NONE or scope.module.is_stub):
            return join_pair(previous, evaluate_annotation(self, node.annotation, scope))
        if node.col_offset > (scope.owner.node.col_offset + 4 if scope.owner else 0):
            return mark_alternatives(join_pair(previous, value))  # bound under a condition
        return value

    def define_class(self, node: ast.ClassDef, scope: Scope) -> Class:
        """Return the class that `node` defines; its bases are inferred lazily from a snapshot of `scope.vars`."""
        # Bases are inferred lazily, so snapshot the variables as they are at the class statement.
        snapshot = Scope(scope.module, scope, dict(scope.vars))
        return Class(node, scope, lambda: [self.infer_expression(base, snapshot) for base in node.bases])

    def resolve_member(self, cls: Class, name: str) -> Symbol | None:
        """Return the member `name` of `cls`, or None.

        Unlike `Class.find_member`, this finds members copied from another class and Tensor methods that no stub
        declares. An undeclared Tensor method is also registered as a member of the `TensorBase` class.
        """
        symbol = cls.find_member(name)
        for source_name in () if symbol else filter(None, map(torch_api.MEMBER_SOURCE_CLASSES.get, cls.mro_names)):
            source_class = self.resolve_name(source_name)[0]
            is_copied = not name.startswith("__")
            symbol = source_class.get_own_member(name) if is_copied and isinstance(source_class, Class) else None
        if symbol is None and native_functions.TENSOR_BASE_CLASS in cls.mro_names:
            native = self.program.find_native_symbol(native_functions.TENSOR_BASE_CLASS, name)
            base = cls.mro[cls.mro_names.index(native_functions.TENSOR_BASE_CLASS)]
            if native and isinstance(base, Class):
                native.owner = base
                return base.add_member(native)
        return symbol

    def infer_attribute(self, receiver: Value, name: str) -> Value:
        """Return the joined values of the attribute `name` of each atom of `receiver`; `ANY` if none has it."""
        if len(receiver) == 1:
            return self._infer_atom_attribute(receiver[0], name) or ANY
        value = join_values([self._infer_atom_attribute(atom, name) for atom in receiver])
        return value if value and value != (AMBIGUOUS,) else ANY

    def _infer_atom_attribute(self, atom: Atom, name: str) -> Value:
        """Return the value of `atom.name`; empty if the attribute is known not to exist, `ANY` if it is unknown."""
        if isinstance(atom, Instance):
            return self._infer_instance_attribute(atom, name)
        if isinstance(atom, Module):
            symbol = self.program.find_symbol(atom, name)
            return self.infer_symbol(symbol) if symbol else torch_api.infer_native_class(self, atom, name)
        if isinstance(atom, Class):
            return self._infer_class_attribute(atom, name)
        if isinstance(atom, ExternalSymbol):
            return ANY if atom.name == "sys.modules" else make_external_symbol(f"{atom.name}.{name}")
        if isinstance(atom, Super):
            cls = atom.receiver.cls if isinstance(atom.receiver, Instance) else atom.receiver
            bases = cls.mro if isinstance(cls, Class) and atom.current_class in cls.mro else atom.current_class.mro
            symbol = Class.find_in_bases(bases[bases.index(atom.current_class) + 1 :], name)
            return self._bind_descriptor(self.infer_symbol(symbol), atom.receiver) if symbol else ANY
        if isinstance(atom, NativeCallable):
            return (NativeCallable(f"{atom.name}.{name}", atom.return_type),) if atom.return_type == "?" else ANY
        if type_name := get_type_name(atom):
            return (ExternalMethod(atom, name),) if may_have_member(type_name, name) else ()
        if isinstance(atom, ExternalMethod) and is_torch_free(atom.receiver):
            return (ExternalMethod(NDARRAY[0] if atom.receiver is NDARRAY[0] else PLAIN_OBJECT[0], name),)
        return (AMBIGUOUS,) if atom is AMBIGUOUS else ANY

    def _infer_class_attribute(self, cls: Class, name: str) -> Value:
        """Return the value of the attribute `name` read from the class `cls` itself.

        A class method is bound to `cls`, an enum member is an instance of `cls`, and `__name__` and similar attributes
        are `STR`. A missing member or an instance field gives `ANY`, or a `NativeCallable` if `cls` is declared in a
        stub.
        """
        if name in ("__name__", "__qualname__", "__module__", "__doc__"):
            return STR
        symbol = self.resolve_member(cls, name)
        if symbol is None or symbol.is_field:
            return (NativeCallable(f"{cls.name}.{name}"),) if cls.module.is_stub else ANY
        is_enum = "enum.Enum" in cls.mro_names or "enum.IntEnum" in cls.mro_names
        if is_enum and symbol.nodes and not isinstance(symbol.nodes[-1], python_ast.FUNCTION_NODES):
            return cls.exact_instance
        return self._bind_descriptor(self.infer_symbol(symbol), cls)

    def _infer_instance_attribute(self, instance: Instance, name: str) -> Value:
        """Return the value of `instance.name`: an assigned field, a model, a member or the result of `__getattr__`.

        `__getattr__` is evaluated only for an `nn.Module`. Otherwise a missing attribute gives `ANY` if `__getattr__`,
        an opaque base or a subclass may define it, and an empty value if not.
        """
        if instance.fields and name in instance.fields:
            return instance.fields[name]
        cls = instance.cls
        if name == "__class__":
            return (cls,) if instance.exact else ANY
        if modeled := torch_api.infer_torch_attribute(self, instance, name):
            return modeled
        symbol = self.resolve_member(cls, name)
        if symbol is None:
            fallback = cls.find_member("__getattr__")
            if fallback and fallback.nodes and is_instance_of(instance, MODULE_CLASS):
                method = self._bind_descriptor(self.infer_symbol(fallback), instance)
                return self.infer_call(method, CallArguments([STR]))
            return ANY if fallback or cls.has_opaque_base or not instance.exact else ()
        if symbol.owner is None:
            return (ExternalMethod(instance, name),)
        if symbol.is_field or (symbol.nodes and isinstance(symbol.nodes[-1], ast.Assign | ast.AnnAssign)):
            return self._infer_field(instance, symbol)
        return self._bind_descriptor(self.infer_symbol(symbol), instance)

    def _infer_field(self, instance: Instance, symbol: Symbol) -> Value:
        """Return the value of a data attribute from the constructor's arguments, its assignments or its declaration.

        A dataclass or named tuple without `__init__` uses the matching constructor argument. The declaration alone is
        used in a stub, or if it is an informative annotation and the constructor's arguments are unknown. Otherwise the
        methods that assign the field are evaluated: an informative result other than None replaces an annotation, and
        any result is joined with an unannotated class-level value.
        """
        name, cls = symbol.name, instance.cls
        if instance.arguments and not any("__init__" in base.bindings for base in cls.source_mro):
            field_names, arguments = get_record_fields(cls), instance.arguments
            index = field_names.index(name) if name in field_names else None
            if index is not None and (name in arguments.keywords or index < len(arguments.positional)):
                return arguments.get_value(index, name)
        declared = () if symbol.is_field else self._bind_descriptor(self.infer_symbol(symbol), instance)
        if isinstance(symbol.owner, Class) and symbol.owner.module.is_stub:
            return declared
        is_annotated = not symbol.is_field and isinstance(symbol.nodes[-1], ast.AnnAssign)
        if is_annotated and is_informative(declared) and not instance.arguments:
            return declared
        assigned = join_values(
            self.infer_assigned_field(build_function([method], base.scope), instance, name)
            for base in cls.source_mro
            for method in base.fields.get(name, ())
        )
        if is_annotated:
            return assigned if is_informative(assigned) and assigned != NONE else declared
        return join_pair(declared, assigned) or ANY

    def _bind_descriptor(self, value: Value, receiver: Atom) -> Value:
        """Apply the descriptor protocol to the member `value`: bind a method to `receiver`, or call a property.

        A class method is bound to the receiver's class. A static method, a non-function and a plain method read from a
        class are returned unchanged. A property read from a class gives `ANY`, unless it is a `classproperty`.
        """
        function = value[0]
        if not isinstance(function, Function) or "staticmethod" in function.decorators:
            return value
        if "classmethod" in function.decorators:
            cls = receiver.cls if isinstance(receiver, Instance) else receiver
            return (BoundCallable(function, CallArguments([(cls,)])),)
        if function.decorators & PROPERTY_DECORATORS:
            is_readable = isinstance(receiver, Instance) or "classproperty" in function.decorators
            return self.infer_call((function,), CallArguments([(receiver,)])) if is_readable else ANY
        return (BoundCallable(function, CallArguments([(receiver,)])),) if isinstance(receiver, Instance) else value

    def infer_elements(self, value: Value) -> Value:
        """Return the joined values of the elements that iterating over each atom of `value` yields."""
        return join_values([self._infer_atom_elements(atom) for atom in value])

    def _infer_atom_elements(self, atom: Atom) -> Value:
        """Return the value of the elements that iterating over `atom` yields; empty for None, `ANY` if unknown.

        For an instance other than a tensor or named tuple, evaluate its `__iter__`, or else its `__getitem__`.
        """
        if isinstance(atom, Seq):
            return atom.element
        if isinstance(atom, Map):
            return atom.keys
        if isinstance(atom, Instance):
            if is_instance_of(atom, TENSOR_CLASS):
                return self.tensor_value
            if items := self.infer_namedtuple_items(atom):
                return join_values(items)
            if (symbol := atom.cls.find_member("__iter__")) and symbol.nodes:
                iterators = self.infer_call(self.infer_attribute((atom,), "__iter__"), CallArguments())
                return join_values(iterator.element if isinstance(iterator, Seq) else ANY for iterator in iterators)
            if (symbol := atom.cls.find_member("__getitem__")) and symbol.nodes:
                return self.infer_call(self.infer_attribute((atom,), "__getitem__"), CallArguments([INT]))
            return ANY
        if isinstance(atom, Class) and "enum.Enum" in atom.mro_names:
            return atom.exact_instance
        if get_type_name(atom) == "builtins.str":
            return STR
        if atom is NONE[0]:
            return ()
        if atom is NDARRAY[0]:
            return NDARRAY
        if is_torch_free(atom):
            return PLAIN_OBJECT
        return (AMBIGUOUS,) if atom is AMBIGUOUS else ANY

    def infer_namedtuple_items(self, instance: Instance) -> list[Value]:
        """Return the values of the fields of a named tuple in order; empty if `instance` is not one."""
        if "builtins.tuple" not in instance.cls.mro_names:
            return []
        return [self.infer_attribute((instance,), name) for name in get_record_fields(instance.cls)]

    def infer_item(self, atom: Atom, index: Value, is_slice: bool) -> Value:
        """Return the value of `atom[index]`. `is_slice` says whether the subscript is a slice.

        A known literal index or key selects that item of a container; any other index gives all its elements as
        alternatives. A subscripted class or external symbol is itself, and an instance other than a tensor or named
        tuple has its `__getitem__` evaluated. Remaining atoms give the elements that iteration yields, or an unknown
        value.
        """
        key = get_literal(index)
        if isinstance(atom, Seq):
            if is_slice:
                return make_collection(atom.kind, atom.element)
            if atom.items is not None and isinstance(key, int) and -len(atom.items) <= key < len(atom.items):
                return atom.items[key]
            return mark_alternatives(atom.element) or ANY
        if isinstance(atom, Map):
            return (atom.entries or {}).get(key) or mark_alternatives(atom.values) or ANY
        if isinstance(atom, Class | ExternalSymbol):
            return ANY if isinstance(atom, ExternalSymbol) and atom.name == "sys.modules" else (atom,)
        if isinstance(atom, Instance) and not is_instance_of(atom, TENSOR_CLASS):
            if items := self.infer_namedtuple_items(atom):
                return self.infer_item(Seq("tuple", join_values(items), tuple(items)), index, is_slice)
            argument = (ExternalInstance("builtins.slice"),) if is_slice else index
            return self.infer_call(self.infer_attribute((atom,), "__getitem__"), CallArguments([argument]))
        if isinstance(atom, ExternalMethod):
            return PLAIN_OBJECT if is_torch_free(atom.receiver) else ANY
        return self._infer_atom_elements(atom)


def get_record_fields(cls: Class) -> list[str]:
    """Return the field names of a dataclass or named tuple, in the order of its constructor's parameters."""
    names: dict[str, None] = {}
    for base in reversed(cls.source_mro):
        for name, nodes in base.bindings.items():
            node = nodes[-1]
            if base.module.name == torch_api.RETURN_TYPES_MODULE:
                if isinstance(node, python_ast.FUNCTION_NODES) and node.decorator_list:
                    names[name] = None
            elif isinstance(node, ast.AnnAssign) and python_ast.get_last_name(node.annotation) != "ClassVar":
                names[name] = None
    return list(names)
