"""Reads torch's own source for what annotations omit: imported names, parameter types, subclasses and factories."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import inspect
import linecache
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ...introspection import get_class_attribute, resolve_object, unwrap_implementation
from ...syntax import get_callee_name
from ..live_api import get_public_name, is_library_definition, parse_function

_DUCK_TYPES = {
    "dict": dict,
    "list": list,
    "str": str,
    "Tensor": torch.Tensor,
    "Module": torch.nn.Module,
}
"""The types that an unannotated parameter is first compared with, by their key in the recipes' `types`."""
_REQUIRED_TYPES: dict[str | None, str] = {"setattr": "SimpleNamespace", "from_numpy": "ndarray"}
"""For a function, the key in the recipes' `types` of values that it accepts as its first argument."""


class Factory(NamedTuple):
    """A `function` that returns an instance of some class. `owner` is its class if it must be called on an instance."""

    name: str
    function: Any
    owner: type | None = None


@functools.cache
def parse_file(path: str) -> ast.Module:
    """Return the syntax tree of the Python file `path`, or an empty module if it cannot be read or parsed."""
    with contextlib.suppress(OSError, SyntaxError, ValueError), open(path, encoding="utf-8") as file:
        return ast.parse(file.read())
    return ast.Module([], [])


def iter_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements and handlers below `node` at any depth, without visiting expressions."""
    for name in ("body", "handlers", "orelse", "finalbody"):
        for child in getattr(node, name, ()):
            yield child
            yield from iter_statements(child)


def iter_calls(path: str, name: str) -> Iterator[tuple[ast.Call, ast.FunctionDef, ast.ClassDef | None]]:
    """Yield each call of `name` in the file `path`, with the top-level function or the method, and its class."""
    lines = linecache.getlines(path)
    for node in parse_file(path).body:
        owner = node if isinstance(node, ast.ClassDef) else None
        for function in owner.body if owner else [node]:
            text = "".join(lines[function.lineno - 1 : function.end_lineno])
            if isinstance(function, ast.FunctionDef) and f"{name}(" in text:
                calls: Iterator[Any] = (child for child in ast.walk(function) if get_callee_name(child) == name)
                yield from ((call, function, owner) for call in calls)


@functools.cache
def find_imported_names(path: str, package: str) -> dict[str, str]:
    """Return the dotted name that each import in the file `path` of `package` binds, local and typing-only ones too."""
    names = {}
    for node in iter_statements(parse_file(path)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                root = alias.name.partition(".")[0]
                names[alias.asname or root] = alias.name if alias.asname else root
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names.update({alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names})
    return names


def resolve_type_name(type_name: str, scope: dict[str, Any]) -> Any:
    """Return the object that `type_name` denotes in an imported module or in the module globals `scope`, or None.

    A torch name that the module imports only for type checking is imported.
    """
    module, _, name = type_name.rpartition(".")
    with contextlib.suppress(ImportError):  # a lazy module of a missing package
        if (value := getattr(sys.modules.get(module) or scope.get(module), name, None) or scope.get(name)) is not None:
            return value
    if type_name.isidentifier() and not type_name.islower() and scope.get("__file__"):
        dotted_name = find_imported_names(scope["__file__"], scope["__package__"]).get(type_name, "")
        with contextlib.suppress(Exception):
            return resolve_object(dotted_name)[1] if dotted_name.startswith("torch.") else None
    return None


@functools.cache
def _find_common_annotations(path: str) -> dict[str, str]:
    """Return, by parameter name, the most frequent annotation or assigned class of that name in the file `path`."""
    counts: Counter[tuple[str, str]] = Counter()
    for node in iter_statements(parse_file(path)):
        if isinstance(node, ast.FunctionDef):
            parameters = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
            counts.update((item.arg, ast.unparse(item.annotation)) for item in parameters if item.annotation)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            callee = ast.unparse(node.value.func)
            if re.fullmatch(r"([\w.]+\.)?_?[A-Z]\w+", callee):
                counts[ast.unparse(node.targets[0]), callee] += 1
    return dict(pair for pair, _ in reversed(counts.most_common()))


def _has_attributes(cls: type, names: set[str]) -> bool:
    """Return whether `cls` has, annotates or mentions in its `__init__` each of the attribute `names`."""
    initializer = getattr(get_class_attribute(cls, "__init__"), "__code__", None)
    return names <= {*dir(cls), *getattr(cls, "__annotations__", ()), *getattr(initializer, "co_names", ())}


def _list_names(code: Any) -> set[str]:
    """Return the attributes and globals that the code object `code` or one of its inner functions refers to."""
    return set(code.co_names).union(*map(_list_names, filter(inspect.iscode, code.co_consts)))


def _list_parameter_uses(function: Any, parameter_name: str) -> list[tuple[ast.AST, ast.AST]]:
    """Return each read of the parameter in `function`, after its parent node.

    For a class, these are the reads in `__init__`, and those of the attribute of that name in any of its methods.
    """
    targets = [(function, [parameter_name])]
    if isinstance(function, type):
        attributes = [f"self.{parameter_name}", f"self._{parameter_name}"]
        methods = [member for cls in function.__mro__ for member in vars(cls).values() if inspect.isfunction(member)]
        readers = [item for item in methods if {parameter_name, f"_{parameter_name}"} & _list_names(item.__code__)]
        targets = [(get_class_attribute(function, "__init__"), [parameter_name])]
        targets += ((method, attributes) for method in readers[:8])
    trees = [(tree, sources) for member, sources in targets if (tree := parse_function(member))]
    return [use for tree, sources in trees for source in sources for use in _index_reads(tree).get(source, ())]


@functools.cache
def _index_reads(tree: ast.AST) -> dict[str, list[tuple[ast.AST, ast.AST]]]:
    """Return the reads of each variable and attribute of `self` in `tree`, after their parent nodes, by source."""
    reads: dict[str, list[tuple[ast.AST, ast.AST]]] = {}
    for parent in ast.walk(tree):
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Load):
                reads.setdefault(child.id, []).append((parent, child))
            elif isinstance(child, ast.Attribute) and isinstance(child.ctx, ast.Load):
                reads.setdefault(f"{getattr(child.value, 'id', '')}.{child.attr}", []).append((parent, child))
    return reads


def _infer_from_use(parent: Any, child: ast.AST) -> list[str]:
    """Return the annotations that the expression `child` may have, given that it is an operand of `parent`."""
    if isinstance(parent, ast.Call) and parent.func is child:
        if any(isinstance(argument, ast.Starred) for argument in parent.args):
            return ["Callable", "Module"]
        return [f"Callable[[{', '.join(['Any'] * len(parent.args))}], Any]"]
    if isinstance(parent, ast.Call) and ast.unparse(parent.func) == "isinstance" and parent.args[0] is child:
        return list(map(ast.unparse, getattr(parent.args[1], "elts", parent.args[1:])))
    if getattr(parent, "iter", None) is child:
        return ["list[int]", "list[Tensor]", "list[str]"]
    return ["bool"] if getattr(parent, "test", None) is child else []


def infer_annotations(function: Any, parameter_name: str, scope: dict[str, Any]) -> list[str]:
    """Return likely annotations for an unannotated parameter of `function`, whose module globals are `scope`.

    They follow from how the body uses the parameter, from the annotation of that name elsewhere in the module, and
    from the classes that have that name or the attributes that the body reads. A mere truth test counts least.
    """
    uses = _list_parameter_uses(function, parameter_name)
    attributes = {parent.attr for parent, _ in uses if isinstance(parent, ast.Attribute)}
    annotations = [annotation for use in uses for annotation in _infer_from_use(*use)]
    if common_annotation := _find_common_annotations(scope.get("__file__") or "").get(parameter_name):
        annotations.append(common_annotation)
    classes = {name: value for name, value in scope.items() if isinstance(value, type) and get_public_name(value)}
    annotations += (name for name in classes if name.strip("_").lower() == parameter_name.replace("_", ""))
    if attributes:
        annotations += [name for name, cls in {**_DUCK_TYPES, **classes}.items() if _has_attributes(cls, attributes)][
            :2
        ]
    return sorted(dict.fromkeys(annotations), key=lambda annotation: annotation == "bool")


def find_required_type(function: Any, parameter_name: str) -> str:
    """Return the key in the recipes' `types` that a callee of `function` requires of the parameter, or `""`."""
    uses = _list_parameter_uses(function, parameter_name)
    callees = (
        get_callee_name(parent) for parent, child in uses if isinstance(parent, ast.Call) and child in parent.args[:1]
    )
    return next((_REQUIRED_TYPES[name] for name in callees if name in _REQUIRED_TYPES), "")


def tests_parameter_type(function: Any, parameter_name: str) -> bool:
    """Return whether `function` passes the parameter to `isinstance` or `type`, and so accepts several types."""
    parents = (parent for parent, _ in _list_parameter_uses(function, parameter_name))
    return any(get_callee_name(parent) in ("isinstance", "type") for parent in parents)


def only_stores_arguments(cls: type) -> bool:
    """Return whether `cls` has a Python `__init__` that calls nothing, except to raise an exception."""
    tree = parse_function(get_class_attribute(cls, "__init__"))
    raised = {node.exc for node in ast.walk(tree) if isinstance(node, ast.Raise)} if tree else set()
    return bool(tree and all(node in raised for node in ast.walk(tree) if isinstance(node, ast.Call)))


def list_subclasses(cls: type) -> list[type]:
    """Return the loaded subclasses of `cls` that torch defines: public before private, then nearest first, by name."""
    subclasses = [cls]
    for base in subclasses:  # breadth first: the list grows
        children: list[type] = type.__subclasses__(base)
        children = [child for child in children if is_library_definition(child) and child not in subclasses]
        subclasses += sorted(children, key=lambda child: (child.__name__, child.__module__))
    return sorted(subclasses[1:], key=lambda subclass: "._" in f"{subclass.__module__}.{subclass.__name__}")


def _returns_class(function: Any, cls: type, is_own_classmethod: bool) -> bool:
    """Return whether the annotation of `function`, or else a `return` statement in its body, gives a `cls`."""
    names = {cls.__name__, *(["Self", "cls"] if is_own_classmethod else [])}
    if "return" in function.__annotations__:
        text = inspect.formatannotation(function.__annotations__["return"]).strip("'")
        return re.sub(r"^Optional\[(.*)\]$", r"\1", text).rpartition(".")[2] in names
    tree = (is_own_classmethod or cls.__name__ in function.__code__.co_names) and parse_function(function)
    values = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)] if tree else []
    return any(isinstance(value, ast.Call) and ast.unparse(value.func).rpartition(".")[2] in names for value in values)


def _iter_module_factories(module: Any, cls: type) -> Iterator[Factory]:
    """Yield the functions of `module`, and the methods of its classes, that return a `cls`."""
    for value in list(vars(module).values()):
        if not (inspect.isfunction(value) or isinstance(value, type)) or not (name := get_public_name(value)):
            continue
        if inspect.isfunction(value) and _returns_class(inspect.unwrap(value), cls, False):
            yield Factory(name, value)
        for member_name, member in vars(value).items() if isinstance(value, type) else ():
            function, is_static = unwrap_implementation(member), isinstance(member, (classmethod, staticmethod))
            is_callable = is_static or (inspect.isfunction(member) and value is not cls)
            is_candidate = is_callable and inspect.isfunction(function) and not member_name.startswith("_")
            if is_candidate and _returns_class(function, cls, value is cls):
                yield Factory(f"{name}.{member_name}", getattr(value, member_name), None if is_static else value)


def list_factories(cls: type, module_names: list[str]) -> list[Factory]:
    """Return the factories of `cls` in its module, in its package and in `module_names`: public functions first."""
    names = dict.fromkeys([cls.__module__, cls.__module__.rpartition(".")[0], *module_names])
    modules = [sys.modules[name] for name in names if name.startswith("torch.") and name in sys.modules]
    factories = {factory.name: factory for module in modules for factory in _iter_module_factories(module, cls)}
    return sorted(factories.values(), key=lambda item: ("._" in item.name, bool(item.owner), len(item.name), item.name))
