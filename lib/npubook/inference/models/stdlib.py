"""Models of the standard library and numpy, which track how values pass through their functions and containers."""

import ast
from collections.abc import Callable

from npubook.inference.atoms import ANY, Atom, Const, ExternalInstance, Map, Seq, Value
from npubook.inference.callables import BoundCallable, CallArguments
from npubook.inference.constants import (
    BOOL,
    FLOAT,
    INT,
    NDARRAY,
    NONE,
    PLAIN_OBJECT,
    STR,
    make_const,
    make_external_instance,
    make_external_symbol,
)
from npubook.inference.namespaces import Class, Instance, Scope, load_stdlib_class, resolve_external_member
from npubook.inference.protocol import CallModel, EvaluatorProtocol
from npubook.inference.values import (
    get_string_constants,
    get_type_name,
    join_pair,
    join_values,
    make_collection,
    make_sequence,
    mark_alternatives,
)

_MODELS: dict[str, CallModel] = {}
TORCH_FREE_PACKAGES = frozenset(
    "PIL array binascii bz2 cmath ctypes datetime decimal fractions glob gzip hashlib io json logging math "  # noqa: SIM905
    "numpy onnx onnxruntime os pandas pathlib pkgutil platform re scipy shutil socket statistics string struct "
    "subprocess sympy sys sysconfig tarfile tempfile textwrap time traceback uuid zipfile".split()
)
"""Packages whose functions never return an object that contains a torch object."""
_SCALAR_TYPES = ("object", "str", "bytes", "bytearray", "int", "float", "complex", "bool", "range")


def is_torch_free(atom: Atom) -> bool:
    """Return whether `atom` is a scalar, a string or an object of `TORCH_FREE_PACKAGES`, so holds no torch object."""
    if not isinstance(atom, Const | ExternalInstance):
        return False
    type_name = get_type_name(atom)
    return type_name.partition(".")[0] in TORCH_FREE_PACKAGES or type_name.removeprefix("builtins.") in _SCALAR_TYPES


def may_have_member(type_name: str, name: str) -> bool:
    """Return whether the external class `type_name` can have the attribute `name`. Only built-ins can be ruled out."""
    if type_name == "builtins.object" or not type_name.startswith("builtins.") or load_stdlib_class(type_name) is None:
        return True
    return resolve_external_member(type_name, name) is not None


def _register_model(names: str) -> Callable[[CallModel], CallModel]:
    """Return a decorator that registers a model for the space-separated `names`; one without a dot is a built-in."""

    def register_function(model: CallModel) -> CallModel:
        """Add `model` to `_MODELS` under each of `names`, and return it unchanged."""
        _MODELS.update({name if "." in name else f"builtins.{name}": model for name in names.split()})
        return model

    return register_function


def infer_external_call(evaluator: EvaluatorProtocol, name: str, arguments: CallArguments) -> Value:
    """Return the result of calling the external function or class with the qualified `name`.

    Without a registered model, a numpy function gives `NDARRAY`, a loadable standard library class its instance, a
    function of `random` or `TORCH_FREE_PACKAGES` gives `PLAIN_OBJECT`, and any other gives `ANY`.
    """
    if model := _MODELS.get(name):
        return model(evaluator, arguments)
    package = name.partition(".")[0]
    if package == "numpy":
        return NDARRAY
    if load_stdlib_class(name):
        return make_external_instance(name)
    return PLAIN_OBJECT if package in TORCH_FREE_PACKAGES or package == "random" else ANY


def _register_constant(names: str, value: Value) -> None:
    """Register `value` as the result of each function in the space-separated `names`."""
    _register_model(names)(lambda evaluator, arguments: value)


_register_constant("len id hash ord", INT)
_register_constant("isinstance issubclass hasattr callable any all", BOOL)
_register_constant("repr format chr hex bin", STR)
_register_constant("range itertools.count", make_collection("range", INT))
_register_constant("print setattr delattr", NONE)
_register_constant("open", make_external_instance("io.IOBase"))
_register_constant("inspect.signature", make_external_instance("inspect.Signature"))
_register_constant("dataclasses.fields", make_collection("tuple", make_external_instance("dataclasses.Field")))
_register_constant("threading.enumerate", make_collection("list", make_external_instance("threading.Thread")))
_register_constant("dir", make_collection("list", STR))
_register_constant("object super property classmethod", ANY)
_register_constant("vars globals locals", (Map("dict", STR, ANY),))


def _register_container(names: str, kind: str) -> None:
    """Register the functions `names` as returning a container of type `kind` with the elements of their argument."""

    def infer_constructor(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
        """Return a `kind` container of the first argument's elements; `list` and `tuple` keep a sequence's items."""
        if not arguments.positional and not arguments.varargs:
            return make_sequence(kind, ())
        iterable = arguments.get_value(0)
        first_atom = iterable[0]
        if len(iterable) == 1 and isinstance(first_atom, Seq) and names in ("list", "tuple"):
            return (Seq(kind, first_atom.element, first_atom.items),)
        return make_collection(kind, evaluator.infer_elements(iterable))

    _register_model(names)(infer_constructor)


_register_container("list", "list")
_register_container("tuple", "tuple")
_register_container("sorted random.sample random.choices", "list")
_register_container("set", "set")
_register_container("frozenset", "frozenset")
_register_container("collections.deque", "collections.deque")
_register_container("iter reversed itertools.cycle itertools.islice", "iterator")


@_register_model("copy.copy copy.deepcopy dataclasses.replace abs round weakref.proxy staticmethod")
def _infer_identity(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model a function that returns its first argument, or an object of the same type."""
    return arguments.get_value(0)


@_register_model("typing.cast typing_extensions.cast")
def _infer_cast(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `typing.cast`, which returns its second argument."""
    return arguments.get_value(1)


@_register_model("functools.wraps functools.lru_cache")
def _infer_decorator_factory(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model a factory of transparent decorators; `copy.copy` serves as the identity function."""
    return make_external_symbol("copy.copy")


@_register_model("next random.choice")
def _infer_single_element(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `next` and `random.choice`, which return one element or the default."""
    return mark_alternatives(join_values([evaluator.infer_elements(arguments.get_value(0)), *arguments.positional[1:]]))


@_register_model("min max sum")
def _infer_reduction(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `min`, `max` and `sum` as one of their arguments, or one element of their only argument."""
    if len(arguments.positional) > 1:
        return mark_alternatives(join_values(arguments.positional))
    return mark_alternatives(evaluator.infer_elements(arguments.get_value(0)))


@_register_model("enumerate")
def _infer_enumerate(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `enumerate`, which yields pairs of an integer and an element."""
    return make_collection("iterator", make_sequence("tuple", [INT, evaluator.infer_elements(arguments.get_value(0))]))


@_register_model("zip itertools.product itertools.zip_longest")
def _infer_zip(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `zip` and `product`, which yield tuples with one element of each argument."""
    columns = [evaluator.infer_elements(value) for value in arguments.positional]
    if arguments.varargs or "repeat" in arguments.keywords:
        element = join_values([*columns, evaluator.infer_elements(arguments.varargs)])
        return make_collection("iterator", make_collection("tuple", element))
    return make_collection("iterator", make_sequence("tuple", columns))


@_register_model("itertools.permutations itertools.combinations itertools.combinations_with_replacement")
def _infer_combinations(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model the combinatoric iterators, which yield tuples of elements of their argument."""
    return make_collection("iterator", make_collection("tuple", evaluator.infer_elements(arguments.get_value(0))))


@_register_model("itertools.chain")
def _infer_chain(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `itertools.chain`, which yields the elements of all its arguments."""
    iterables = join_values([*arguments.positional, arguments.varargs])
    return make_collection("iterator", evaluator.infer_elements(iterables))


@_register_model("itertools.chain.from_iterable")
def _infer_chain_from_iterable(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `chain.from_iterable`, which yields the elements of the elements of its argument."""
    return make_collection("iterator", evaluator.infer_elements(evaluator.infer_elements(arguments.get_value(0))))


@_register_model("filter itertools.filterfalse itertools.takewhile itertools.dropwhile")
def _infer_filter(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `filter` and similar functions, which call a predicate on each element and yield the elements."""
    element = evaluator.infer_elements(arguments.get_value(1))
    evaluator.infer_call(arguments.get_value(0), CallArguments([element or ANY], line=arguments.line))
    return make_collection("iterator", element)


@_register_model("map")
def _infer_map(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `map`, which yields the results of calling a function on the elements."""
    columns = [evaluator.infer_elements(value) or ANY for value in arguments.positional[1:]]
    result = evaluator.infer_call(arguments.get_value(0), CallArguments(columns, line=arguments.line))
    return make_collection("iterator", result)


@_register_model("functools.partial")
def _infer_partial(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `functools.partial`, which binds the remaining arguments to its first."""
    return tuple(BoundCallable(callee, arguments.drop_positional(1)) for callee in arguments.get_value(0))


CALL_AND_RETURN = "builtins.<call_then>"
"""A synthetic function: `(function, result, *arguments)` calls `function(*arguments)` and returns `result`."""


@_register_model(CALL_AND_RETURN)
def _infer_call_and_return(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Evaluate a call of the first argument with the arguments after the second, and return the second argument."""
    evaluator.infer_call(arguments.get_value(0), arguments.drop_positional(2))
    return arguments.get_value(1)


@_register_model("weakref.ref")
def _infer_weakref(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `weakref.ref` as a callable that returns the referent or None."""
    referent = join_pair(arguments.get_value(0), NONE)
    return (BoundCallable(make_external_symbol("copy.copy")[0], CallArguments([referent])),)


@_register_model("type")
def _infer_type_call(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `type(x)` as the class of each atom of `x`; `ANY` for an inexact class or any other argument count."""
    if len(arguments.positional) != 1:
        return ANY
    return join_values(_get_atom_class(atom) for atom in arguments.get_value(0))


def _get_atom_class(atom: Atom) -> Value:
    """Return the class of `atom`; `ANY` unless it is known exactly."""
    if isinstance(atom, Instance):
        return (atom.cls,) if atom.exact else ANY
    type_name = get_type_name(atom)
    return make_external_symbol(type_name) if type_name and type_name != "builtins.object" else ANY


@_register_model("getattr")
def _infer_getattr(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `getattr` as the named attributes joined with the default; `ANY` unless the names are string constants."""
    names = get_string_constants(arguments.get_value(1))
    if names is None:
        return ANY
    attributes = [evaluator.infer_attribute(arguments.get_value(0), name) for name in names]
    return join_values([*attributes, *arguments.positional[2:]])


def _register_mapping(kind: str) -> None:
    """Register the model of the constructor of the mapping class `kind`."""

    def infer_constructor(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
        """Return a `kind` mapping of the keywords and the first argument's items.

        A `defaultdict` with a factory gets the factory's result as its values.
        """
        entries: dict[object, Value] = dict(arguments.keywords.items())
        keys, values = join_values(map(make_const, entries)), join_values(entries.values())
        if not arguments.positional and not arguments.has_unknown_kwargs:
            return (Map(kind, keys, values, entries),)
        if kind == "collections.defaultdict":
            return (Map(kind, ANY, evaluator.infer_call(arguments.get_value(0), CallArguments())),)
        for atom in arguments.get_value(0):
            if isinstance(atom, Map):
                keys, values = join_pair(keys, atom.keys), join_pair(values, atom.values)
                continue
            for pair in evaluator.infer_elements((atom,)):
                items = pair.items if isinstance(pair, Seq) and pair.items else (ANY,)
                keys, values = join_pair(keys, items[0]), join_pair(values, items[-1])
        return (Map(kind, keys, values),)

    _register_model(kind)(infer_constructor)


_register_mapping("dict")
_register_mapping("collections.OrderedDict")
_register_mapping("collections.defaultdict")


def build_namedtuple_class(evaluator: EvaluatorProtocol, arguments: CallArguments, scope: Scope) -> Value:
    """Return the class that `collections.namedtuple` creates, from a synthetic definition; `ANY` for unknown names."""
    name = get_string_constants(arguments.get_value(0, "typename"))
    field_names = arguments.get_value(1, "field_names")
    items = field_names[0].items if isinstance(field_names[0], Seq) else (field_names,)
    item_strings = [get_string_constants(item) for item in items or (ANY,)]
    if name is None or not all(item_strings):
        return ANY
    fields = " ".join(strings[0] for strings in item_strings if strings).replace(",", " ").split()
    location = {"lineno": arguments.line, "end_lineno": arguments.line, "col_offset": 0}
    body: list[ast.stmt] = [
        ast.AnnAssign(ast.Name(field, ast.Store(), **location), ast.Constant(...), None, 1, **location)
        for field in fields
    ]
    node = ast.ClassDef(name=name[0], bases=[], keywords=[], body=body, decorator_list=[], **location)  # type: ignore[call-arg,arg-type,unused-ignore]
    return (Class(node, scope, lambda: [make_external_symbol("builtins.tuple")]),)


def infer_method_call(evaluator: EvaluatorProtocol, receiver: Atom, name: str, arguments: CallArguments) -> Value:
    """Return the result of calling the method `name` of `receiver`, where a class outside torch defines the method.

    Containers, arrays and common string methods are modeled. Any other method gives `PLAIN_OBJECT` if `receiver` is
    torch-free, and otherwise `ANY`.
    """
    if isinstance(receiver, Map):
        return _infer_mapping_method(receiver, name, arguments)
    if isinstance(receiver, Seq):
        if name in ("pop", "popleft", "__next__"):
            return mark_alternatives(receiver.element)
        return {"copy": (receiver,), "index": INT, "count": INT}.get(name, ANY)
    if not is_torch_free(receiver):
        return ANY
    if receiver is NDARRAY[0]:
        return make_collection("list", PLAIN_OBJECT) if name == "tolist" else FLOAT if name == "item" else NDARRAY
    if get_type_name(receiver) == "builtins.str" and name in _STR_METHODS:
        return make_collection("list", STR) if "split" in name else STR
    return PLAIN_OBJECT


_STR_METHODS = ("format", "join", "replace", "strip", "lower", "upper", "split", "splitlines", "rsplit")


def _infer_mapping_method(mapping: Map, name: str, arguments: CallArguments) -> Value:
    """Return the result of calling the dict method `name` on `mapping`.

    `get`, `pop` and `setdefault` give the entry of a known string key, or else any value or the default. `keys`,
    `values`, `items`, `copy` and `popitem` are modeled too, and other methods give `ANY`. `mapping` is not modified.
    """
    if name in ("get", "pop", "setdefault"):
        keys = get_string_constants(arguments.get_value(0))
        entry = (mapping.entries or {}).get(keys[0]) if keys and len(keys) == 1 else None
        return entry or mark_alternatives(join_values([mapping.values or ANY, *arguments.positional[1:]]))
    pair = make_sequence("tuple", [mapping.keys, mapping.values])
    views = {"keys": mapping.keys, "values": mapping.values, "items": pair}
    if name in views:
        return make_collection("iterator", views[name])
    return {"copy": (mapping,), "popitem": pair}.get(name, ANY)


INSERTION_METHODS = frozenset(("append", "appendleft", "add", "insert", "extend", "update", "setdefault"))


def apply_insertion(evaluator: EvaluatorProtocol, atom: Atom, name: str, arguments: CallArguments) -> Atom:
    """Return a copy of the container `atom` after a call of `name` in `INSERTION_METHODS`; any other atom as is."""
    last_argument = arguments.positional[-1] if arguments.positional else ANY
    if isinstance(atom, Seq):
        inserted = evaluator.infer_elements(last_argument) if name in ("extend", "update") else last_argument
        return Seq(atom.kind, join_pair(atom.element, inserted))
    if isinstance(atom, Map):
        if name == "setdefault":
            return Map(atom.kind, join_pair(atom.keys, arguments.get_value(0)), join_pair(atom.values, last_argument))
        other = _MODELS["builtins.dict"](evaluator, arguments)[0]
        assert isinstance(other, Map)
        return Map(atom.kind, join_pair(atom.keys, other.keys), join_pair(atom.values, other.values))
    return atom
