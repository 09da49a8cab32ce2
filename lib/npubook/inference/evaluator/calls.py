"""The evaluator's second layer: calls.

A tracked function is evaluated in full, once per set of arguments. For any other function only the result is inferred:
from its annotation if that is informative, otherwise from the statements in its backward slice.
"""

import ast

from npubook.inference.annotations import evaluate_annotation, is_informative
from npubook.inference.atoms import AMBIGUOUS, ANY, UNKNOWN, Atom, Const, ExternalSymbol, Map, Seq, Value, get_contents
from npubook.inference.callables import BoundCallable, CallArguments, ExternalMethod, NativeCallable
from npubook.inference.constants import NONE, STR, make_external_instance
from npubook.inference.evaluator.members import MemberEvaluator
from npubook.inference.models import stdlib, torch_api, torch_transforms
from npubook.inference.models.torch_api import MODULE_CLASS, TENSOR_CLASS
from npubook.inference.namespaces import Class, Function, Instance, Module, Scope, is_instance_of
from npubook.inference.slicing import compute_backward_slice
from npubook.inference.values import get_type_name, join_pair, join_values, make_collection, mark_alternatives
from npubook.util.python_ast import FUNCTION_NODES, FunctionNode, get_dotted_name, get_last_name, is_placeholder

MAX_CALL_DEPTH = 5
"""The limit on nested calls into untracked code."""
MAX_TRACKED_DEPTH = 8
MAX_STEP_COUNT = 60_000
"""The number of statements per entry point after which tracked calls evaluate to `ANY`."""
_CALLABLE_ATOMS = (Function, BoundCallable, ExternalMethod, NativeCallable)


class CallEvaluator(MemberEvaluator):
    """Binds arguments and infers the results of calls."""

    def infer_call(self, callee: Value, arguments: CallArguments) -> Value:
        """Return the joined results of calling each atom of `callee` with `arguments`; `ANY` if there is no result."""
        if len(callee) == 1:
            return self._infer_atom_call(callee[0], arguments) or ANY
        return join_values([self._infer_atom_call(atom, arguments) for atom in callee]) or ANY

    def _infer_atom_call(self, atom: Atom, arguments: CallArguments) -> Value:
        """Return the result of calling `atom`; empty if it is known not to be callable, `ANY` if it is unknown.

        A function of the tracked module is evaluated in full unless untracked code calls it; any other function uses
        its model or its inferred return value. A class is instantiated, an instance is called through `wraps`,
        `forward` or `__call__`, and external and native callables use their models.
        """
        if isinstance(atom, BoundCallable):
            bound = atom.arguments
            merged = CallArguments(
                bound.positional + ([] if bound.varargs else arguments.positional),
                bound.keywords | arguments.keywords if bound.keywords else arguments.keywords,
                ANY if bound.varargs else arguments.varargs,
                bound.has_unknown_kwargs or arguments.has_unknown_kwargs,
                arguments.line,
            )
            return self._infer_atom_call(atom.callee, merged)
        if isinstance(atom, Function):
            if atom.scope.module is self.file_context.listener.module and not self.call_context.call_depth:
                return self._infer_tracked_call(atom, arguments)
            modeled = torch_transforms.infer_modeled_call(self, atom, arguments)
            return modeled or self._infer_untracked_call(atom, arguments)
        if isinstance(atom, Class):
            return self._instantiate_class(atom, arguments)
        if isinstance(atom, Instance):
            if atom.wraps:
                return self.infer_call(atom.wraps, arguments)
            symbol = atom.cls.find_member("__call__")
            if symbol is None:
                return () if is_instance_of(atom, TENSOR_CLASS) else ANY
            if symbol.key == f"{MODULE_CLASS}.__call__":
                return torch_api.infer_module_call(self, atom, arguments)
            return self.infer_call(self.infer_attribute((atom,), "__call__"), arguments)
        if isinstance(atom, ExternalSymbol):
            return stdlib.infer_external_call(self, atom.name, arguments)
        if isinstance(atom, ExternalMethod):
            return stdlib.infer_method_call(self, atom.receiver, atom.name, arguments)
        if isinstance(atom, NativeCallable):
            return torch_api.infer_native_return(self, atom.return_type)
        return (AMBIGUOUS,) if atom is AMBIGUOUS else () if atom is NONE[0] else ANY

    def _instantiate_class(self, cls: Class, arguments: CallArguments) -> Value:
        """Return the result of calling `cls`: a shared instance for `Tensor` or a stub class, otherwise a new one.

        A tensor constructor such as `Variable` gives a plain tensor. Only an instance that tracked code creates
        directly has mutable fields, and has its `__init__` evaluated if the tracked module defines that method.
        """
        if torch_api.is_tensor_constructor(cls):
            return self.tensor_value
        if cls.name == TENSOR_CLASS or cls.module.is_stub:
            return cls.exact_instance
        is_mutable = self.call_context.tracked_stack and not self.call_context.call_depth
        instance = Instance(cls, True, arguments, {} if is_mutable else None)
        init = cls.find_member("__init__") if is_mutable else None
        if init and isinstance(init.owner, Class) and init.owner.module is self.file_context.listener.module:
            self.infer_call(self.infer_symbol(init), arguments.prepend_positional((instance,)))
        return (instance,)

    def _infer_tracked_call(self, function: Function, arguments: CallArguments) -> Value:
        """Evaluate a tracked function, cached unless it is a closure; return `ANY` past a step or recursion limit."""
        node, context = function.node, self.call_context
        stack = context.tracked_stack
        if context.step_count > MAX_STEP_COUNT or len(stack) > MAX_TRACKED_DEPTH or stack.count(node) > 1:
            return ANY
        if function.scope.function is not None:  # a closure: its variables may have changed
            return self.enter_function(function, arguments)
        argument_key = (*arguments.positional, *arguments.keywords.items(), arguments.varargs)
        key = (node, context.unreachable_depth > 0, argument_key)
        if key not in context.cache:
            context.cache[key] = self.enter_function(function, arguments)
        return context.cache[key]

    def enter_function(self, function: Function, arguments: CallArguments) -> Value:
        """Evaluate the whole body of `function` as tracked code, reporting to the listener, and return its result.

        Unless the call is unreachable, `function` is marked as visited. A result that contains `UNKNOWN` is replaced by
        the return annotation if there is one.
        """
        scope = self._bind_parameters(function, arguments)
        scope.is_tracked = True
        context = self.call_context
        if not context.unreachable_depth:
            self.file_context.visited_nodes.add(function.node)
        saved = context.current_statement, context.raises_depth
        if context.tracked_stack and function.scope.function is None:  # only closures inherit `assertRaises`
            context.raises_depth = 0
        context.tracked_stack.append(function.node)
        try:
            result = self._execute_function_body(function, scope)
        finally:
            context.tracked_stack.pop()
            context.current_statement, context.raises_depth = saved
        if UNKNOWN in result and not isinstance(function.node, ast.Lambda) and function.node.returns:
            return evaluate_annotation(self, function.node.returns, function.scope)
        return result

    def _execute_function_body(self, function: Function, scope: Scope) -> Value:
        """Evaluate the body in `scope`; return its return value, or for a generator an iterator or context manager."""
        node = function.node
        if isinstance(node, ast.Lambda):
            return self.infer_expression(node.body, scope)
        if self.execute_block(node.body, scope):
            scope.return_value = join_pair(scope.return_value, NONE)
        if scope.yield_value is not None:
            kind = "context" if "contextmanager" in function.decorators else "iterator"
            return make_collection(kind, scope.yield_value)
        return scope.return_value

    def _infer_untracked_call(self, function: Function, arguments: CallArguments) -> Value:
        """Return the result of an untracked function, cached by its generalized arguments.

        The result comes from the return annotation or the body. If a method returns its generalized receiver, the
        original receiver is returned, with its arguments and fields.
        """
        positional = [self._generalize_value(value) for value in arguments.positional]
        keywords = {name: self._generalize_value(value) for name, value in arguments.keywords.items()}
        varargs = self._generalize_value(arguments.varargs)
        generalized = CallArguments(positional, keywords, varargs, arguments.has_unknown_kwargs)
        is_closure = function.scope.function is not None
        argument_key = (*positional, *keywords.items(), varargs, arguments.has_unknown_kwargs)
        key = (function if is_closure else function.node, self.call_context.call_depth, argument_key)
        is_library = function.scope.module.is_library and _is_library_only(*positional, *keywords.values())
        cache = self.shared_cache if is_library and not is_closure else self.file_context.cache
        if key not in cache:
            result = self._infer_declared_return(function, generalized)
            cache[key] = result or self._infer_body_return(function, generalized)
        result = cache[key]
        # A method that returns `self` returns the original instance, with its arguments and fields.
        if positional and result == positional[0] and isinstance(result[0], Instance):
            return arguments.positional[0] if function.scope.owner else result
        return result

    def _infer_declared_return(self, function: Function, arguments: CallArguments) -> Value:
        """Return the result by the annotations of the matching overloads, refined from the body if they are imprecise.

        The result is empty for a lambda or a context manager, whose body the caller must evaluate. If no overload
        matches, a stub uses all its overloads and other functions their own annotation. If neither the annotation nor
        the body is informative, the annotation of an overridden method is tried.
        """
        node = function.node
        if isinstance(node, ast.Lambda):
            return ()
        is_stub = function.scope.module.is_stub
        matches = [overload for overload in function.overloads if self._matches_overload(overload, function, arguments)]
        annotations = [
            evaluate_annotation(self, match.returns, function.scope, _bind_type_variables(match, function, arguments))
            for match in matches or (function.overloads if is_stub else ()) or [node]
        ]
        declared = mark_alternatives(join_values(annotations))
        if "contextmanager" in function.decorators:
            return ()
        if is_stub or is_placeholder(node):
            return declared
        if not is_informative(declared):
            inferred = self._infer_body_return(function, arguments)
            if is_informative(inferred):
                return inferred
            return self._infer_inherited_return(function) or (inferred if declared == ANY else declared)
        # The body often gives a narrower result than `-> Base` or `-> A | B`.
        has_base_class = any(isinstance(atom, Instance) and atom.cls.name != TENSOR_CLASS for atom in declared)
        is_broad = AMBIGUOUS in declared or has_base_class
        if is_broad and is_informative(inferred := self._infer_body_return(function, arguments)) and inferred != NONE:
            return inferred
        return declared

    def _infer_inherited_return(self, function: Function) -> Value:
        """Return the first informative return annotation of a method that `function` overrides, or `()`."""
        owner = function.scope.owner
        for base in owner.source_mro[1:] if owner else ():
            node = base.bindings.get(function.short_name, [None])[-1]
            value = evaluate_annotation(self, node.returns, base.scope) if isinstance(node, FUNCTION_NODES) else ()
            if is_informative(value):
                return value
        return ()

    def _infer_body_return(self, function: Function, arguments: CallArguments) -> Value:
        """Return the result by evaluating the backward slice of the return value; `ANY` past `MAX_CALL_DEPTH`."""
        if self.call_context.call_depth >= MAX_CALL_DEPTH:
            return ANY
        return mark_alternatives(self._execute_backward_slice(function, arguments)) or ANY

    def _execute_backward_slice(self, function: Function, arguments: CallArguments, field: str = "") -> Value:
        """Evaluate the backward slice of `self.field` one call level deeper, and return the result of `function`.

        If `field` is empty, the slice is that of the return value. It is evaluated as reachable even if the call is
        not, since the result is cached for every caller.
        """
        scope = self._bind_parameters(function, arguments)
        scope.slice_names = compute_backward_slice(function.node, field)
        context = self.call_context
        saved = context.call_depth, context.unreachable_depth
        context.call_depth, context.unreachable_depth = context.call_depth + 1, 0
        try:
            return self._execute_function_body(function, scope)
        finally:
            context.call_depth, context.unreachable_depth = saved

    def infer_assigned_field(self, method: Function, instance: Instance, name: str) -> Value:
        """Evaluate the backward slice of `self.name` in `method`, and cache and return the value that it assigns.

        The value is empty if `method` does not assign the field, and `ANY` at `MAX_CALL_DEPTH`.
        """
        if self.call_context.call_depth >= MAX_CALL_DEPTH:
            return ANY
        constructor = instance.cls.find_member("__init__")
        arguments = instance.arguments if constructor and method.node in constructor.nodes else None
        key = (method.node, self.call_context.call_depth, name, instance if arguments else instance.cls, instance.exact)
        cache = self.shared_cache if not arguments and instance.cls.module.is_library else self.file_context.cache
        if key not in cache:
            receiver = Instance(instance.cls, instance.exact, None, {})
            arguments = (arguments or CallArguments.make_unknown()).prepend_positional((receiver,))
            self._execute_backward_slice(method, arguments, name)
            assert receiver.fields is not None
            cache[key] = receiver.fields.get(name, ())
        return cache[key]

    def _bind_parameters(self, function: Function, arguments: CallArguments) -> Scope:
        """Return a new scope for a call, with parameters bound from `arguments`, defaults and annotations."""
        outer = function.scope
        while outer.owner and outer.parent:  # a method does not see its class's body
            outer = outer.parent
        scope = Scope(outer.module, outer, function=function)
        signature, positional, keywords = function.node.args, arguments.positional, arguments.keywords
        parameters = signature.posonlyargs + signature.args
        defaults = [*[None] * (len(parameters) - len(signature.defaults)), *signature.defaults, *signature.kw_defaults]
        unknown_keyword = ANY if arguments.has_unknown_kwargs else ()
        line = arguments.line or function.node.lineno
        for index, (parameter, default) in enumerate(zip(parameters + signature.kwonlyargs, defaults, strict=True)):
            is_positional = index < len(parameters)
            value = positional[index] if is_positional and index < len(positional) else keywords.get(parameter.arg)
            if value is None:
                value = join_pair(arguments.varargs if is_positional else (), unknown_keyword)
                if default is not None:
                    value = join_pair(value, self.infer_expression(default, Scope(outer.module, function.scope)))
            if parameter.annotation and (not value or UNKNOWN in value):
                value = evaluate_annotation(self, parameter.annotation, function.scope)
            scope.vars[parameter.arg] = value or ANY
            scope.binding_lines[parameter.arg] = line
        if signature.vararg:
            extra = tuple(positional[len(parameters) :])
            element = join_values([*extra, arguments.varargs])
            scope.vars[signature.vararg.arg] = (Seq("tuple", element, None if arguments.varargs else extra),)
        if signature.kwarg:
            entries: dict[object, Value] = {name: value for name, value in keywords.items() if name not in scope.vars}
            values = join_values([*entries.values(), unknown_keyword])
            scope.vars[signature.kwarg.arg] = (Map("dict", STR, values, None if unknown_keyword else entries),)
        if parameters and function.scope.owner:
            scope.receiver = scope.vars[parameters[0].arg]
        return scope

    def _matches_overload(self, overload: FunctionNode, function: Function, arguments: CallArguments) -> bool:
        """Return whether `overload` can accept `arguments`, judging by their number, names and type categories."""
        signature = overload.args
        positional = signature.posonlyargs + signature.args
        parameters, keywords = positional + signature.kwonlyargs, arguments.keywords
        if len(arguments.positional) > len(positional) and not signature.vararg:
            return False
        if not signature.kwarg and not keywords.keys() <= {parameter.arg for parameter in parameters}:
            return False
        required = positional[len(arguments.positional) : len(positional) - len(signature.defaults)]
        has_required = all(parameter.arg in keywords for parameter in required)
        if not (has_required or arguments.varargs or arguments.has_unknown_kwargs):
            return False
        pairs = [*zip(positional, arguments.positional, strict=False)]
        pairs += [(parameter, keywords[parameter.arg]) for parameter in parameters if parameter.arg in keywords]
        for parameter, value in pairs:
            expected = evaluate_annotation(self, parameter.annotation, function.scope)
            is_known = UNKNOWN not in expected and UNKNOWN not in value
            if is_known and _get_type_categories(value).isdisjoint(_get_type_categories(expected)):
                return False
        return True

    def _generalize_value(self, value: Value, is_nested: bool = False) -> Value:
        """Return a less precise form of `value`, so that similar calls share a cache entry.

        Instances become the shared instance of their class, and constants other than None and booleans become their
        type. Functions, methods and test modules become `UNKNOWN`. Containers lose their length and keys and keep one
        level of generalized contents, or none if `is_nested`.
        """
        generalized: dict[Atom, None] = {}
        for atom in value:
            if isinstance(atom, Instance):
                atom = (atom.cls.exact_instance if atom.exact else atom.cls.declared_instance)[0]
            elif isinstance(atom, Const):
                if not (atom.value is None or isinstance(atom.value, bool)):
                    atom = make_external_instance(get_type_name(atom))[0]
            elif isinstance(atom, Seq):
                element = ANY if is_nested else self._generalize_value(atom.element, is_nested=True)
                atom = self._intern_container(Seq, atom.kind, element)
            elif isinstance(atom, Map):
                values = ANY if is_nested else self._generalize_value(atom.values, is_nested=True)
                atom = self._intern_container(Map, atom.kind, ANY, values)
            elif isinstance(atom, _CALLABLE_ATOMS) or (isinstance(atom, Module) and not atom.is_library):
                atom = UNKNOWN
            generalized[atom] = None
        return tuple(generalized)

    def _intern_container(self, container_type: type[Seq] | type[Map], kind: str, *parts: Value) -> Atom:
        """Return the one atom `container_type(kind, *parts)`, so that equal containers give equal cache keys."""
        cache = self.shared_cache if _is_library_only(*parts) else self.file_context.cache
        key = (kind, *parts)
        if key not in cache:
            cache[key] = (container_type(kind, *parts),)  # type: ignore[arg-type]
        return cache[key][0]


def _is_library_only(*values: Value) -> bool:
    """Return whether `values` contain no class, or instance of a class, that a test file defines."""
    for value in values:
        for atom in value:
            cls = atom.cls if isinstance(atom, Instance) else atom
            if isinstance(cls, Class) and not cls.module.is_library:
                return False
            if isinstance(atom, Seq | Map) and not _is_library_only(get_contents(atom)):
                return False
    return True


def _get_type_categories(value: Value) -> set[str]:
    """Return the set of coarse type categories that the atoms of `value` may have, to tell overloads apart.

    The categories are `tensor`, `sequence`, `None`, `True`, `False` and `other`. An unknown bool has both boolean
    categories, a plain object has all but `tensor` and `None`, and `AMBIGUOUS` has no category.
    """
    categories = set()
    for atom in value:
        if is_instance_of(atom, TENSOR_CLASS):
            categories.add("tensor")
        elif isinstance(atom, Seq) or is_instance_of(atom, "builtins.tuple"):
            categories.add("sequence")
        elif isinstance(atom, Const) and (atom.value is None or isinstance(atom.value, bool)):
            categories.add(repr(atom.value))
        elif get_type_name(atom) == "builtins.object":
            categories |= {"other", "sequence", "True", "False"}
        elif atom is not AMBIGUOUS:
            categories |= {"True", "False"} if get_type_name(atom) == "builtins.bool" else {"other"}
    return categories


def _bind_type_variables(node: FunctionNode, function: Function, arguments: CallArguments) -> dict[str, Value]:
    """Return the values, in this call, of `Self` and of a returned type variable that also annotates a parameter."""
    bindings: dict[str, Value] = {}
    return_name = get_last_name(node.returns)
    for parameter, value in zip(node.args.posonlyargs + node.args.args, arguments.positional, strict=False):
        name = get_dotted_name(parameter.annotation)
        if name and name == return_name and UNKNOWN not in value and _is_type_variable(name, function.scope.module):
            bindings.setdefault(name, value)
    if function.scope.owner and arguments.positional:
        receiver = arguments.positional[0]
        bindings["Self"] = join_values(atom.exact_instance if isinstance(atom, Class) else (atom,) for atom in receiver)
    return bindings


def _is_type_variable(name: str, module: Module) -> bool:
    """Return whether `module` binds `name` to a `TypeVar`."""
    return any(get_last_name(getattr(node, "value", None)) == "TypeVar" for node in module.bindings.get(name, ()))
