"""Rules for what an expression can do when inference does not know its value."""

import ast
import functools
import inspect
import io
import pathlib
import pickle
import queue
import re
import sys
import threading
import types
from collections import OrderedDict, deque
from concurrent import futures
from typing import Literal

from npubook.inference import native_functions
from npubook.inference.models.torch_api import MODULE_CLASS, TENSOR_CLASS
from npubook.inference.namespaces import Class, Function, Module
from npubook.source.stubs import has_device_keyword
from npubook.source.symbol_index import SymbolIndex
from npubook.util.python_ast import get_last_name, get_root_name, is_placeholder, iter_statements, iter_targets

MAX_CANDIDATE_COUNT = 8
"""The number of same-name methods above which a call on an unknown receiver is not followed."""

UnknownCallKind = Literal["tensor_op", "callback", "opaque", "unresolved"]

_CONTAINER_METHODS = frozenset(name for kind in (OrderedDict, list, set, str, bytes, deque) for name in dir(kind))
_STANDARD_CLASSES = (
    *(inspect.Signature, io.TextIOWrapper, pathlib.Path, pickle.Pickler, re.Pattern, types.GeneratorType),
    *(futures.Executor, futures.Future, queue.Queue, threading.Semaphore, threading.Thread),
)
_STANDARD_METHODS = frozenset(name for kind in _STANDARD_CLASSES for name in dir(kind)) | {"_replace", "_asdict"}
# Operator names that non-tensor objects have too, so that a call on an unknown receiver proves nothing.
_AMBIGUOUS_METHODS = _CONTAINER_METHODS | frozenset(
    "all any clone diff equal expand flatten item log max min mode negative numel positive put rename repeat "  # noqa: SIM905
    "resize round select size sub take trace view where".split()
)
_TENSOR_MODULES = {"torch._C", "torch._tensor"}
_OVERRIDE_METHOD = "__torch_function__"
"""The method by which the caller's mode or tensor subclass takes over a call."""
_DEVICE_VERBS = ("backward", "barrier", "forward", "record", "sample", "step", "synchronize", "wait")
_TENSOR_WORD = re.compile(r"[tT]ensor(?!board)|Storage|[dD]evice|cuda|\bnn\b|\bgrad\b|ProcessGroup")
_METADATA_MODULE = re.compile(r"torch(\.(fx|distributed\.elastic|package|utils\._(cxx_)?pytree|utils\.data)\b|$)")
"""Modules that mostly handle graphs, processes, files and containers, and so name a tensor where they use one."""
_SYMPY_IMPORT = re.compile(r"^\s*(import|from) sympy\b", re.MULTILINE)


@functools.cache
def mentions_tensors(node: ast.AST) -> bool:
    """Return whether an identifier in `node` refers to tensors, devices or `torch.nn`; strings do not count."""
    attributes = ("id", "attr", "arg", "name")
    names = (name for child in ast.walk(node) for key in attributes if isinstance(name := getattr(child, key, 0), str))
    return any(map(_TENSOR_WORD.search, names))


@functools.cache
def _handles_metadata(module: Module) -> bool:
    """Return whether `module` matches `_METADATA_MODULE` or imports sympy."""
    return bool(_METADATA_MODULE.match(module.name) or _SYMPY_IMPORT.search(module.text))


def may_handle_tensors(function: Function) -> bool:
    """Return whether an unknown value in `function` may be a tensor, judging by the code around it.

    That code is the function and its docstring, plus its class and bases or else its module. In a module that handles
    metadata, only the function's code counts.
    """
    node, owner, module = function.node, function.scope.owner, function.scope.module
    if mentions_tensors(node) or (owner and function.short_name == "forward"):
        return True
    if _handles_metadata(module):
        return False
    if not isinstance(node, ast.Lambda) and _TENSOR_WORD.search(ast.get_docstring(node, clean=False) or ""):
        return True
    if owner and MODULE_CLASS in owner.mro_names:
        return True
    return any(mentions_tensors(base.node) for base in owner.source_mro) if owner else mentions_tensors(module.tree)


def has_unknown_base(cls: Class) -> bool:
    """Return whether a base of `cls` is unresolved, or belongs to neither torch nor the standard library."""
    packages = {base.name.partition(".")[0] for base in cls.mro if not isinstance(base, Class)}
    return not packages <= {*sys.stdlib_module_names, "typing_extensions"}


def is_string_expression(node: ast.expr) -> bool:
    """Return whether `node` is a string literal or f-string, or an operation or conditional with one as an operand."""
    if isinstance(node, ast.BinOp | ast.IfExp):
        operands = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.body, node.orelse)
        return any(map(is_string_expression, operands))
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def is_abstract(function: Function) -> bool:
    """Return whether the body of `function` is only a placeholder."""
    return not isinstance(function.node, ast.Lambda) and is_placeholder(function.node)


@functools.cache
def _find_caller_variables(node: ast.AST) -> frozenset[str]:
    """Return the parameters of the function `node`, and the variables that it derives from them alone.

    A variable is derived if each of its assignments reads from such a variable, directly or with `getattr` or `type`.
    """
    names = {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)}
    sources: dict[str, list[str]] = {}
    for statement in () if isinstance(node, ast.Lambda) else iter_statements(getattr(node, "body", ()), True):
        value = getattr(statement, "iter", None) or getattr(statement, "value", None)
        for target in iter_targets(statement):
            if isinstance(target, ast.Name) and getattr(value, "attr", "") == _OVERRIDE_METHOD:
                names.add(target.id)
            elif isinstance(target, ast.Name):
                sources.setdefault(target.id, []).append(_get_source_variable(value) if value else "")
    while derived := {name for name, roots in sources.items() if name not in names and names.issuperset(roots)}:
        names |= derived
    return frozenset(names)


@functools.cache
def _find_checked_attributes(node: ast.AST) -> frozenset[object]:
    """Return the attribute names that the function `node` passes to `hasattr` as literals."""
    calls = (child for child in ast.walk(node) if isinstance(child, ast.Call) and get_last_name(child) == "hasattr")
    return frozenset(argument.value for call in calls for argument in call.args if isinstance(argument, ast.Constant))


@functools.cache
def find_index_expressions(node: ast.AST) -> frozenset[ast.AST]:
    """Return the expressions in the bounds of the slices in the function `node`, which are integers."""
    return frozenset(part for child in ast.walk(node) if isinstance(child, ast.Slice) for part in ast.walk(child))


@functools.cache
def find_formatted_values(node: ast.AST) -> frozenset[ast.AST]:
    """Return the expressions that the f-strings in the function `node` format."""
    return frozenset(child.value for child in ast.walk(node) if isinstance(child, ast.FormattedValue))


def _get_source_variable(node: ast.expr) -> str:
    """Return the variable from which `node` reads, such as `a` for `a.b[0]` or `getattr(a, name)`; empty if none."""
    if isinstance(node, ast.Call) and node.args and getattr(node.func, "id", "") in ("getattr", "type"):
        return _get_source_variable(node.args[0])
    return get_root_name(node)


def is_scalar_query(function: Function) -> bool:
    """Return whether the method `function` has no parameter but `self`, and is declared to return a str or bool."""
    returns = get_last_name(getattr(function.node, "returns", None))
    return returns in ("str", "bool") and sum(isinstance(node, ast.arg) for node in ast.walk(function.node.args)) == 1


def find_overrides(index: SymbolIndex, method: Function) -> list[Function]:
    """Return the implementations of the abstract `method` in the subclasses that its own package defines."""
    owner, package = method.scope.owner, method.scope.module.package
    candidates = index.find_methods(method.short_name, lambda name: f"{name}.".startswith(f"{package}."))
    overrides = (other for other in candidates if other.scope.owner and owner in other.scope.owner.mro[1:])
    return [override for override in overrides if not is_abstract(override)]


class UnknownCallClassifier:
    """Classifies the calls in `function` whose callee is unknown."""

    def __init__(self, index: SymbolIndex, function: Function) -> None:
        self.index, self.function = index, function

    def classify_call(self, node: ast.expr) -> UnknownCallKind | list[Function] | None:
        """Return the finding for the call `node`, or the methods of torch that it may call.

        The result is None for a method of a built-in container or of `object`.
        """
        callee = node.func if isinstance(node, ast.Call) else node
        if isinstance(node, ast.Call) and isinstance(callee, ast.Attribute):
            is_hook = callee.attr.endswith(("hook", "callback")) and not self.index.find_method_modules(callee.attr)
            if is_hook or callee.attr == _OVERRIDE_METHOD:
                return "callback"
            owner = self.function.scope.owner
            if get_last_name(callee.value) == "super" and owner:
                return "unresolved" if has_unknown_base(owner) and may_handle_tensors(self.function) else None
            return self._classify_method_call(node, callee.attr)
        variable = _get_source_variable(callee)
        is_own_method = ast.unparse(callee).startswith("getattr(self, ")
        is_from_caller = variable in _find_caller_variables(self.function.node) and not is_own_method
        if is_from_caller or variable.endswith(("hook", "callback")):
            return "callback"
        return "unresolved" if is_own_method or may_handle_tensors(self.function) else "opaque"

    def _classify_method_call(self, node: ast.Call, name: str) -> UnknownCallKind | list[Function] | None:
        """Classify the call `node` of the method `name` on an unknown receiver, by the classes that have the method."""
        evaluator, module = self.index.evaluator, self.function.scope.module
        tensor = evaluator.resolve_name(TENSOR_CLASS)[0]
        is_tensor_method = isinstance(tensor, Class) and evaluator.resolve_member(tensor, name) is not None
        is_operator = evaluator.program.is_tensor_operator(f"{native_functions.TENSOR_BASE_CLASS}.{name}")
        if is_operator and name not in _AMBIGUOUS_METHODS and (name.endswith("_") or "sympy" not in module.text):
            return "tensor_op"
        is_specific = is_tensor_method and "_" in name.strip("_") and not name.startswith(("is_", "_"))
        if is_specific and set(self.index.find_method_modules(name)) <= _TENSOR_MODULES:
            return "tensor_op"
        if name in _CONTAINER_METHODS and (not is_tensor_method or self._is_container_call(node, name)):
            return None
        may_be_tensor = may_handle_tensors(self.function)
        keywords = " ".join(keyword.arg or "" for keyword in node.keywords)
        if (is_tensor_method and may_be_tensor) or has_device_keyword(f"{name} {keywords}"):
            return "unresolved"
        if name in _CONTAINER_METHODS:
            return None
        owner = self.function.scope.owner
        member = owner.find_member(name) if owner and get_root_name(node) == "self" else None
        if member and member.is_field and not may_be_tensor:
            return "callback"
        candidates = self._find_candidates(name, may_be_tensor)
        if candidates:
            return candidates if len(candidates) <= MAX_CANDIDATE_COUNT else "unresolved"
        if name in _find_checked_attributes(self.function.node) and not may_be_tensor:
            return "callback"  # a protocol that the caller's object may implement
        is_foreign = name in _STANDARD_METHODS or not (may_be_tensor or name.startswith("_"))
        return "opaque" if is_foreign else "unresolved"

    def _is_container_call(self, node: ast.Call, name: str) -> bool:
        """Return whether `node` is `split` with a string argument, or `values` in a `for` statement."""
        if name == "split":
            return bool(node.args) and is_string_expression(node.args[0])
        # Code iterates over the values of a dict, but not of a sparse tensor.
        return name == "values" and isinstance(self.index.evaluator.call_context.current_statement, ast.For)

    def _find_candidates(self, name: str, may_be_tensor: bool) -> list[Function]:
        """Return the methods `name` of torch that the function can mean.

        Where the receiver may be a tensor, that is the method of `nn.Module` or else all of them. Elsewhere it is those
        of the function's module and of the modules that it imports, or else all of them if `name` is distinctive.
        """
        module = self.function.scope.module

        def is_preferred(module_name: str) -> bool:
            """Return whether the methods in `module_name` exclude those in other modules."""
            if may_be_tensor:
                return f"{module_name}.Module" == MODULE_CLASS
            package, _, leaf = module_name.rpartition(".")
            imports = rf"from ({module_name}|\.{leaf}) import|from {package} import [\w\s,(]*\b{leaf}\b"
            return module_name == module.name or bool(re.search(imports, module.text))

        preferred = self.index.find_methods(name, is_preferred)
        is_distinctive = may_be_tensor or "_" in name or name in _DEVICE_VERBS
        if preferred or name in _STANDARD_METHODS or not is_distinctive:
            return preferred
        return self.index.find_methods(name, lambda _: True)
