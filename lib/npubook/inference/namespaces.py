"""The atoms that refer to source code (modules, classes, functions, instances), and the names that they bind."""

from __future__ import annotations

import ast
import functools
import pkgutil
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from npubook.inference.atoms import Atom, ExternalSymbol, Value
from npubook.inference.callables import CallArguments
from npubook.inference.constants import make_external_symbol
from npubook.util import python_ast
from npubook.util.python_ast import FUNCTION_NODES

Bindings = dict[str, list[ast.stmt]]
"""The statements that bind each name."""

ModuleFinder = Callable[[str], "Module | None"]

_UNKNOWN_BASE = ExternalSymbol("?")
_OPT_IN_FLAG_PREFIXES = ("TEST_WITH_", "IS_FBCODE", "IS_SANDCASTLE", "IS_WINDOWS", "is_fbcode")

# Standard library modules that are safe to import in order to list the members of their classes.
_IMPORTABLE_MODULES = frozenset(
    "abc array builtins collections contextlib ctypes datetime enum io logging pathlib pickle queue "  # noqa: SIM905
    "threading typing unittest weakref zipfile".split()
)


@functools.cache
def load_stdlib_class(name: str) -> type | None:
    """Import and return the standard library class `name`; None if it is missing or not in `_IMPORTABLE_MODULES`."""
    if name == "builtins.NoneType":
        return type(None)
    if name.partition(".")[0] not in _IMPORTABLE_MODULES:
        return None
    try:
        resolved = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        return None
    resolved = getattr(resolved, "__origin__", resolved)
    return resolved if isinstance(resolved, type) else None


@functools.cache
def resolve_external_member(class_name: str, member: str) -> str | None:
    """Return the qualified name under which `member` is defined, such as `builtins.dict.get` for a defaultdict.

    Return None if the class lacks the member. A class that cannot be loaded is assumed to define it.
    """
    cls = load_stdlib_class(class_name)
    if cls is None:
        return f"{class_name}.{member}"
    owner = next((base for base in cls.__mro__ if member in vars(base)), None)
    return f"{owner.__module__}.{owner.__qualname__}.{member}" if owner else None


@dataclass(slots=True, eq=False)
class Symbol:
    """The definition of a name. All aliases of one definition have the same `key`, its qualified name."""

    key: str
    owner: Module | Class | None = None
    nodes: Sequence[ast.stmt] = ()
    """The statements that bind the name; the effective one comes last."""
    value: Value | None = None
    is_field: bool = False
    """Whether it is an instance attribute; `nodes` then holds the methods that assign it through `self`."""

    @property
    def name(self) -> str:
        """Return the last component of `key`."""
        return self.key.rpartition(".")[2]


def collect_bindings(body: Sequence[ast.stmt], bindings: Bindings) -> Bindings:
    """Add the statements of `body` to `bindings` under the names that they bind, and return `bindings`.

    Nested blocks are included, but not function or class bodies. Star imports go under `*`. The body of an `if` or
    `try` is listed after its alternatives, because it usually runs; the order is reversed for an `if` whose test is
    false by default.
    """
    for node in body:
        if isinstance(node, (*FUNCTION_NODES, ast.ClassDef)):
            bindings.setdefault(node.name, []).append(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                bindings.setdefault(alias.asname or alias.name.partition(".")[0], []).append(node)
        else:
            for target in python_ast.iter_targets(node):
                if isinstance(target, ast.Name):
                    bindings.setdefault(target.id, []).append(node)
            blocks = python_ast.get_child_blocks(node)
            for block in blocks if isinstance(node, ast.If) and _is_false_by_default(node.test) else reversed(blocks):
                collect_bindings(block, bindings)
    return bindings


def _is_false_by_default(test: ast.expr) -> bool:
    """Return whether `test` is assumed false in an ordinary run: its name starts with one of `_OPT_IN_FLAG_PREFIXES`.

    A unary operator inverts the result for its operand, so `not x` is assumed false unless `x` is.
    """
    if isinstance(test, ast.UnaryOp):
        return not _is_false_by_default(test.operand)
    return python_ast.get_last_name(test).startswith(_OPT_IN_FLAG_PREFIXES)


class Module(Atom):
    """A source file or stub. It is read with `read` and parsed on first use."""

    def __init__(
        self, name: str, path: str, read: Callable[[], str], find_test_module: ModuleFinder | None = None
    ) -> None:
        """Create the module `name` at `path`, and derive its package and whether it is a stub, without reading it.

        `read` returns the source text on first use. `find_test_module` looks up a path in the test suite that contains
        the module; None marks a module of torch.
        """
        self.name = name
        self.path = path
        self.find_test_module = find_test_module
        """Looks up a path in the test suite that contains this module; None for a module of torch."""
        self.is_library = find_test_module is None
        self.is_stub = name == "torch.return_types" or f"{name}.".startswith("torch._C.")
        """Whether the module only declares native code."""
        self.package = name if "/__init__." in path or not path else name.rpartition(".")[0]
        self.symbols: dict[str, Symbol | None] = {}
        self.scope = Scope(self)
        self.parse_error: str | None = None
        self._read_text = read

    def free_tree(self) -> None:
        """Free the syntax tree, several times faster than the garbage collector. The module is unusable afterwards."""
        for node in list(python_ast.iter_statements(self.tree.body, include_nested=True)):
            vars(node).clear()  # reference cycles among values keep the statements alive
        vars(self).clear()

    @cached_property
    def text(self) -> str:
        """Return the source text, which is read on first access."""
        return self._read_text()

    @cached_property
    def lines(self) -> list[str]:
        """Return the lines of `text`, without their line feeds."""
        return self.text.split("\n")

    @cached_property
    def function_names(self) -> frozenset[str]:
        """The names of the top-level functions, found without parsing."""
        return frozenset(re.findall(r"\ndef (\w+)", self.text))

    @cached_property
    def tree(self) -> ast.Module:
        """The syntax tree; empty, with `parse_error` set, if the source does not parse."""
        try:
            return python_ast.parse_module(self.text)
        except python_ast.PARSE_ERRORS as error:
            self.parse_error = str(error)
            return ast.Module([], [])

    @cached_property
    def bindings(self) -> Bindings:
        """Return the module-level statements by the names that they bind."""
        return collect_bindings(self.tree.body, {})

    @cached_property
    def type_checking_statements(self) -> list[ast.stmt]:
        """The statements under a top-level `if TYPE_CHECKING`."""
        guards = [node for node in self.tree.body if isinstance(node, ast.If)]
        blocks = [node.body for node in guards if python_ast.get_last_name(node.test) == "TYPE_CHECKING"]
        return [statement for block in blocks for statement in block]

    @cached_property
    def type_checking_bindings(self) -> Bindings:
        """The names that are bound only under `if TYPE_CHECKING`, and so do not exist at run time."""
        guarded = collect_bindings(self.type_checking_statements, {})
        return {name: nodes for name, nodes in guarded.items() if nodes == self.bindings[name]}

    @cached_property
    def exports(self) -> frozenset[str] | None:
        """The names in `__all__`; None unless it is one list or tuple literal that is never modified."""
        nodes = self.bindings.get("__all__", [])
        value = getattr(nodes[0], "value", None) if len(nodes) == 1 else None
        if not isinstance(value, ast.List | ast.Tuple) or "__all__." in self.text:
            return None
        return frozenset(str(item.value) for item in value.elts if isinstance(item, ast.Constant))


class Class(Atom):
    """A class defined in source code. The callable `bases` infers its base classes when the MRO is first needed."""

    def __init__(self, node: ast.ClassDef, outer: Scope, bases: Callable[[], list[Value]]) -> None:
        """Create the class that `node` defines in the scope `outer`, with its body scope and two shared instances.

        `bases` returns the value of each base class expression, and is called when the MRO is first needed.
        """
        self.node = node
        self.module = outer.module
        self.name: str = f"{(outer.owner or outer.module).name}.{node.name}"
        self.scope = Scope(outer.module, outer, owner=self)
        self.exact_instance: Value = (Instance(self),)
        self.declared_instance: Value = (Instance(self, exact=False),)
        self._infer_bases = bases
        self._own_members: dict[str, Symbol] = {}
        self._member_cache: dict[str, Symbol | None] = {}
        self._mro: list[Class | ExternalSymbol] | None = None

    @cached_property
    def bindings(self) -> Bindings:
        """Return the statements of the class body by the names that they bind; inherited members are excluded."""
        return collect_bindings(self.node.body, {})

    @cached_property
    def fields(self) -> Bindings:
        """Return the methods of this class that assign `self.name`, by `name`, except those named `test*`."""
        fields: Bindings = {}
        for method in self.node.body:
            # A field that one test assigns is not visible to the next test.
            if not isinstance(method, FUNCTION_NODES) or not method.args.args or method.name.startswith("test"):
                continue
            receiver = method.args.args[0].arg
            for statement in python_ast.iter_statements(method.body):
                for target in python_ast.iter_targets(statement):
                    if isinstance(target, ast.Attribute) and python_ast.get_dotted_name(target.value) == receiver:
                        methods = fields.setdefault(target.attr, [])
                        if method not in methods:
                            methods.append(method)
        return fields

    @cached_property
    def registered_names(self) -> frozenset[str]:
        """Return the literal names under which this class registers a buffer, parameter or submodule on `self`."""
        source = "\n".join(self.module.lines[self.node.lineno - 1 : self.node.end_lineno])
        return frozenset(re.findall(r"self\.(?:register_(?:buffer|parameter)|add_module)\(\s*[\"'](\w+)[\"']", source))

    @property
    def mro(self) -> list[Class | ExternalSymbol]:
        """Return this class followed by its bases' MROs, keeping the last duplicate, as C3 does for ordinary classes.

        The bases are inferred on first access, and the result is cached. An unknown base appears as the external symbol
        `?`, and `NamedTuple` is followed by `tuple`.
        """
        if self._mro is None:
            self._mro = [self]
            order: list[Class | ExternalSymbol] = []
            for value in self._infer_bases():
                base = value[0] if value else None
                if isinstance(base, Class):
                    order += base.mro
                else:
                    order.append(base if isinstance(base, ExternalSymbol) else _UNKNOWN_BASE)
                    if order[-1].name.endswith(".NamedTuple"):
                        order.append(cast(ExternalSymbol, make_external_symbol("builtins.tuple")[0]))
            self._mro = [self, *reversed(dict.fromkeys(reversed(order)))]
        return self._mro

    @property
    def source_mro(self) -> list[Class]:
        """The classes of the MRO that have source code or a stub."""
        return [base for base in self.mro if isinstance(base, Class)]

    @cached_property
    def mro_names(self) -> tuple[str, ...]:
        """Return the qualified names of the classes in `mro`, in order."""
        return tuple(base.name for base in self.mro)

    @cached_property
    def has_opaque_base(self) -> bool:
        """Return whether the MRO has an unknown or external class, outside `typing`, whose members cannot be listed."""
        external_names = (base.name for base in self.mro if isinstance(base, ExternalSymbol))
        return any(load_stdlib_class(name) is None and not name.startswith("typing") for name in external_names)

    def get_own_member(self, name: str) -> Symbol | None:
        """Return the member `name` that this class itself defines, ignoring its bases; None if there is none."""
        if name not in self._own_members and name in self.bindings:
            self._own_members[name] = Symbol(f"{self.name}.{name}", self, self.bindings[name])
        return self._own_members.get(name)

    def add_member(self, symbol: Symbol) -> Symbol:
        """Register `symbol` as a member that the source does not declare, and return it.

        If a symbol of that name is already registered, keep and return that one instead.
        """
        return self._own_members.setdefault(symbol.name, symbol)

    def find_member(self, name: str) -> Symbol | None:
        """Look up `name` along the MRO, then among the fields assigned through `self`; return None if it is absent."""
        if name not in self._member_cache:
            self._member_cache[name] = self.find_in_bases(self.mro, name) or self._find_field(name)
        return self._member_cache[name]

    @staticmethod
    def find_in_bases(bases: Sequence[Class | ExternalSymbol], name: str) -> Symbol | None:
        """Return the member `name` of the first class in `bases` that has it, or None. Fields are not searched."""
        for base in bases:
            if isinstance(base, Class):
                if symbol := base.get_own_member(name):
                    return symbol
            elif load_stdlib_class(base.name) and (key := resolve_external_member(base.name, name)):
                if key.startswith("builtins.object.") and base is not bases[-1]:
                    continue  # `object` comes after every other base
                return Symbol(key, value=make_external_symbol(key))
        return None

    def _find_field(self, name: str) -> Symbol | None:
        """Return the symbol of the first class in the MRO whose methods assign `self.name`, or None."""
        for base in self.source_mro:
            if name in base.fields:
                return Symbol(f"{base.name}.{name}", base, base.fields[name], is_field=True)
        return None


@dataclass(slots=True, eq=False)
class Instance(Atom):
    """An instance of a `Class`, with the `arguments` of its constructor call if they are known."""

    cls: Class
    exact: bool = True
    """False if only an annotation names `cls`, so that the object may belong to any subclass."""
    arguments: CallArguments | None = None
    fields: dict[str, Value] | None = None
    """The attributes assigned so far; None for a shared instance, which must not be modified."""
    wraps: Value = ()
    """The callable that a call of the instance is forwarded to, as for a scripted function."""


@dataclass(slots=True, eq=False)
class Scope:
    """The variables of one call, or of a module or class body."""

    module: Module
    parent: Scope | None = None
    vars: dict[str, Value] = field(default_factory=dict)
    binding_lines: dict[str, int] = field(default_factory=dict)
    """The line on which each variable was last assigned or narrowed."""
    imports: dict[str, Symbol | None] = field(default_factory=dict)
    nonlocal_names: tuple[str, ...] = ()
    owner: Class | None = None
    """The class whose body this is."""
    function: Function | None = None
    receiver: Value = ()
    is_tracked: bool = False
    """Whether evaluation in this scope is reported to the listener."""
    slice_names: frozenset[str] | None = None
    """The backward slice of the requested result; None if every statement is evaluated."""
    return_value: Value = ()
    yield_value: Value | None = None
    loop_exits: list[dict[str, Value]] = field(default_factory=list)
    """The variables at each `break` and `continue` of the current loop."""


@dataclass(slots=True, eq=False)
class Function(Atom):
    """A `def` or lambda, with the scope that defines it and the last names of its decorators."""

    node: python_ast.FunctionNode | ast.Lambda
    scope: Scope
    decorators: frozenset[str] = frozenset()
    overloads: tuple[python_ast.FunctionNode, ...] = ()

    @property
    def name(self) -> str:
        """The qualified name."""
        return f"{(self.scope.owner or self.scope.module).name}.{self.short_name}"

    @property
    def short_name(self) -> str:
        """Return the unqualified name of the `def`, or `<lambda>`."""
        return getattr(self.node, "name", "<lambda>")

    @property
    def receives_class(self) -> bool:
        """Whether the first parameter of this method is the class instead of an instance."""
        return "classmethod" in self.decorators or self.short_name == "__new__"


@dataclass(slots=True, eq=False)
class Super(Atom):
    """The result of `super()` in a method of `current_class`."""

    current_class: Class
    receiver: Atom


def find_defining_scope(name: str, scope: Scope | None) -> Scope | None:
    """Return the innermost scope, from `scope` outwards, that has the variable `name`; None if there is none."""
    while scope is not None and name not in scope.vars:
        scope = scope.parent
    return scope


def is_instance_of(atom: object, class_name: str) -> bool:
    """Return whether `atom` is an `Instance` whose MRO contains the qualified name `class_name`."""
    return isinstance(atom, Instance) and class_name in atom.cls.mro_names
