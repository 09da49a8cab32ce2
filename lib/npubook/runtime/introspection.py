"""Finds and classifies live objects: torch APIs by their dotted names, and the test cases of an imported module."""

from __future__ import annotations

import difflib
import functools
import importlib
import inspect
import re
import sys
import types
import unittest
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .variants import build_variant_pattern

TORCH_IMPORTED_MODULES: set[str] = set()
"""The modules that `import torch` alone loads. The first task that imports torch fills it."""
_MISSING = object()


class MissingNameError(Exception):
    """A component of a dotted name does not exist. The argument is a list of similar names that do."""


class ExternalNameError(Exception):
    """A dotted name leads to something that torch only imports, or through a dunder attribute."""


_NATIVE_ROUTINE_TYPES = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)


def format_root_cause(error: BaseException) -> str:
    """Format the innermost `__cause__` of `error`, or else `error`, as `Type: message`.

    Only the first line is kept, up to 300 characters. torch wraps a backend's import error in one of its own.
    """
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".strip().split("\n")[0][:300]


def get_qualified_name(definition: Any) -> str:
    """Return the `module.qualname` of a class or function."""
    return f"{definition.__module__}.{definition.__qualname__}"


def resolve_object(name: str) -> tuple[Any, Any]:
    """Return the parent of the object with the dotted `name`, and the object, with a class's descriptors unbound.

    The first component is taken to be `torch`, and submodules are imported as needed. Raises `MissingNameError` if a
    component does not exist, and `ExternalNameError` if one belongs to another package or is an intermediate dunder
    attribute.
    """
    parts = name.split(".")
    parent, member = None, importlib.import_module("torch")
    for length, part in enumerate(parts[1:], 2):
        parent, path = member, ".".join(parts[:length])
        next_part = parts[length] if length < len(parts) else None
        member = _get_member(parent, part, path, next_part)
        if _is_outside_torch(parent, part, member, next_part is not None):
            raise ExternalNameError(f"{path} is no part of torch")
    return parent, member


def _get_member(parent: Any, name: str, path: str, next_name: str | None) -> Any:
    """Return the attribute `name` of `parent`, or else import the submodule `path`. Raises `MissingNameError`.

    A function can shadow a submodule of the same name, so an attribute that lacks `next_name` yields to a submodule.
    """
    member = inspect.getattr_static(parent, name, _MISSING) if isinstance(parent, type) else _MISSING
    if member is _MISSING:
        member = getattr(parent, name, _MISSING)
    may_be_submodule = member is _MISSING or (next_name is not None and not hasattr(member, next_name))
    if may_be_submodule and inspect.ismodule(parent) and name != "__main__":
        try:
            return importlib.import_module(path)
        except ModuleNotFoundError as error:
            if error.name != path:
                raise
    if member is _MISSING:
        parent_path = path.rpartition(".")[0]
        raise MissingNameError([f"{parent_path}.{match}" for match in difflib.get_close_matches(name, dir(parent))])
    return member


def _is_outside_torch(parent: Any, name: str, member: Any, is_intermediate: bool) -> bool:
    """Return whether `member`, the attribute `name` of `parent`, belongs to a package other than torch or functorch.

    Only modules, and the functions and classes of a module, are checked. The result is also true for a dunder attribute
    that `is_intermediate`, that is, not the last component of the dotted name.
    """
    if inspect.ismodule(member):
        module_name = member.__name__
    elif is_intermediate and name.startswith("__"):
        return True
    elif inspect.ismodule(parent) and (inspect.isroutine(member) or isinstance(member, type)):
        module_name = getattr(member, "__module__", None) or "torch"
        # The `__module__` of a native object is often wrong, so that module must really contain the object.
        if getattr(sys.modules.get(module_name), getattr(member, "__name__", ""), None) is not member:
            return False
    else:
        return False
    package_name = module_name.partition(".")[0]
    is_rehearsal_device = getattr(sys.modules.get(package_name), "REHEARSAL", False)  # it provides `torch.npu`
    return package_name not in ("torch", "functorch") and package_name in sys.modules and not is_rehearsal_device


def get_class_attribute(cls: type, name: str) -> Any:
    """Return `inspect.getattr_static(cls, name, None)` without the attributes of the metaclass, many times faster."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def unwrap_implementation(member: Any) -> Any:
    """Return the function or class that `member` wraps in descriptors and decorators, or else `member` itself."""
    is_plain_function = type(member) is types.FunctionType and vars(member).keys() <= {"__wrapped__"}
    if is_plain_function or type(member) in _NATIVE_ROUTINE_TYPES:  # `getattr_static` is slow
        return inspect.unwrap(member)
    for name in ("fget", "__func__", "wrapped", "func" if isinstance(member, functools.cached_property) else ""):
        wrapped = inspect.getattr_static(member, name, None) is not None and getattr(member, name)
        if callable(wrapped) and not isinstance(member, type):
            member = wrapped
    return inspect.unwrap(member) if inspect.isroutine(member) else member


def classify_object(parent: Any, member: Any) -> str:
    """Return whether `member` of `parent` is a `module`, `class`, `function`, `method`, `property` or `attribute`."""
    if inspect.ismodule(member):
        return "module"
    if isinstance(member, type):
        return "class"
    routine_kind = "function" if inspect.ismodule(parent) else "method"
    if isinstance(member, (staticmethod, classmethod)) or inspect.isbuiltin(member):
        return routine_kind
    if hasattr(type(member), "__get__") and not callable(member):
        return "property"
    return routine_kind if inspect.isroutine(member) or hasattr(member, "__wrapped__") else "attribute"


def list_variant_names(device: str) -> list[str]:
    """Return the `device_type` values of the test classes that run on `device`.

    That is `[device]`, except that `npu` also has `privateuse1`, and `cuda` once `transfer_to_npu` is imported.
    """
    if device != "npu":
        return [device]
    return ["npu", "privateuse1", *(["cuda"] if "torch_npu.contrib.transfer_to_npu" in sys.modules else [])]


def iter_test_cases(
    module: ModuleType, test_name: str, device: str, opinfo: str | None = None
) -> Iterator[unittest.TestCase]:
    """Yield the variants of `test_name` (`Class.method`) for `device`: in each subclass, for each parametrization.

    Classes without a `device_type` are included. A test whose name starts with that of a longer method defined in the
    file of `module`, such as `method_other`, is excluded. `opinfo` selects the variants of one table entry. The
    `cuda` variants that `transfer_to_npu` redirects are omitted if `device` has its own, unless the test is
    `@onlyCUDA`: they would repeat the test without its NPU decorators.
    """
    class_name, _, method = test_name.rpartition(".")
    with open(str(module.__file__), encoding="utf-8") as file:
        source = file.read()
    variant_pattern = build_variant_pattern(source, method, opinfo, list_variant_names(device))
    cases: list[unittest.TestCase] = []
    class_pattern = re.compile(rf"{re.escape(class_name)}([A-Z]+1?)?")  # as in `TestNNCPU` or `TestNNPRIVATEUSE1`
    for cls in list(vars(module).values()):
        if not (isinstance(cls, type) and issubclass(cls, unittest.TestCase)):
            continue
        is_for_device = getattr(cls, "device_type", device) in list_variant_names(device)
        if is_for_device and any(class_pattern.fullmatch(base.__name__) for base in cls.__mro__):
            cases += map(cls, filter(variant_pattern.match, unittest.defaultTestLoader.getTestCaseNames(cls)))
    own_cases = [case for case in cases if device == "cuda" or getattr(case, "device_type", device) != "cuda"]
    is_cuda_only = re.search(rf"(?m)^ *@onlyCUDA\n(?:(?! *def ).*\n)* *def {re.escape(method)}\(", source)
    yield from cases if is_cuda_only or not own_cases else own_cases
