"""Predicates that recognize tensors and storages among inferred values and parameters."""

import ast
import functools
import re

from npubook.inference.atoms import AMBIGUOUS, Atom, Value
from npubook.inference.constants import NONE
from npubook.inference.models.torch_api import MODULE_CLASS, TENSOR_CLASS
from npubook.inference.namespaces import Class, Function, Instance
from npubook.source.unknown_values import is_abstract
from npubook.util.python_ast import get_dotted_name, get_last_name

DEVICE_DATA_CLASSES = frozenset(
    (TENSOR_CLASS, "torch._C.TensorBase", "torch.storage._StorageBase", "torch.storage.TypedStorage")
)
"""Classes whose data lives on a device."""
_DOCUMENTED_TENSOR = re.compile(r"^\s*(\w+) \((?:torch\.)?Tensor(?:, optional)?\)", re.MULTILINE)


def has_device_data(atom: Atom | None) -> bool:
    """Return whether `atom` is a tensor or storage class, or an instance of one."""
    cls = atom.cls if isinstance(atom, Instance) else atom
    return isinstance(cls, Class) and not DEVICE_DATA_CLASSES.isdisjoint(cls.mro_names)


def infer_tensor_parameters(function: Function) -> list[str]:
    """Return the unannotated parameters of `function` that are tensors according to its docstring or their name."""
    node = function.node
    if isinstance(node, ast.Lambda):
        return []
    conventional_names = ("value", "x", "y") if function.name.startswith("torch.distributions.") else ()
    documented_names = _DOCUMENTED_TENSOR.findall(ast.get_docstring(node, clean=False) or "")
    tensor_names = {"tensor", *conventional_names, *documented_names}
    return [parameter.arg for parameter in node.args.args if parameter.arg in tensor_names and not parameter.annotation]


def is_tensor_or_storage(value: Value) -> bool:
    """Return whether `value` includes a tensor or storage instance; False if it is ambiguous with over four atoms."""
    has_data = any(isinstance(atom, Instance) and has_device_data(atom) for atom in value)
    return has_data and (AMBIGUOUS not in value or len(value) <= 4)


def is_module_attribute(value: Value) -> bool:
    """Return whether `value` includes what `nn.Module.__getattr__` declares for any name: a tensor or a module."""
    return {TENSOR_CLASS, MODULE_CLASS} <= {atom.cls.name for atom in value if isinstance(atom, Instance)}


def is_optional_data(value: Value) -> bool:
    """Return whether `value` is unambiguous, or its only alternative to a tensor or storage is None."""
    return AMBIGUOUS not in value or all(has_device_data(atom) or atom in (AMBIGUOUS, *NONE) for atom in value)


@functools.cache
def find_type_tested_variables(node: ast.AST) -> frozenset[str]:
    """Return the dotted names that the function `node` passes to `isinstance`."""
    calls = (child for child in ast.walk(node) if isinstance(child, ast.Call) and child.args)
    return frozenset(get_dotted_name(call.args[0]) for call in calls if get_last_name(call) == "isinstance") - {""}


def is_native(function: Function) -> bool:
    """Return whether `function` is declared in a stub, or is a placeholder of a tensor or storage base class."""
    return function.scope.module.is_stub or (has_device_data(function.scope.owner) and is_abstract(function))
