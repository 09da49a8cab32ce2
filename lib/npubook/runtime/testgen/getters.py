"""Finds the public expressions through which a test can read the state that an API changes."""

from __future__ import annotations

import functools
import io
import pickle
import re
import tempfile
from typing import Any

import torch

from ..introspection import get_class_attribute, unwrap_implementation

_GETTER_NAME = re.compile(r"(get|is|has|num)_\w+|\w+_count|state_dict")
_PATH_TEMPLATES = (
    "sorted(os.listdir({}))",
    "torch.load({}, weights_only=True)",
    "type(load_json({}))",
    "os.path.isfile({})",
)


@functools.cache
def _list_getter_templates(cls: type, attributes: frozenset[str]) -> list[str]:
    """Return a template for each public property, argument-free getter and `len` of `cls` that reads `attributes`.

    One of `attributes` that is None in `cls` is read itself, since an instance lacks it until it is assigned.
    """
    templates = [f"{{}}.{name}" for name in sorted(attributes) if getattr(cls, name, False) is None]
    for name in dir(cls) if cls.__module__.startswith("torch") else ():
        member = get_class_attribute(cls, name)
        code = getattr(unwrap_implementation(member), "__code__", None)
        if code is None or attributes.isdisjoint(code.co_names):
            continue
        if name == "__len__":
            templates.append("len({})")
        elif isinstance(member, property) and not name.startswith("_"):
            templates.append(f"{{}}.{name}")
        elif _GETTER_NAME.fullmatch(name) and code.co_argcount == 1:
            templates.append(f"{{}}.{name}()")
    return templates


def list_getter_expressions(value: Any, name: str, attributes: frozenset[str]) -> list[str]:
    """Return expressions on the variable `name` that read the `attributes` of its `value`, or its files or text."""
    if isinstance(value, str) and value.startswith(tempfile.gettempdir()):
        return [template.format(name) for template in _PATH_TEMPLATES]
    if isinstance(value, bytes) and value.startswith(pickle.PROTO):
        return [f"pickle.loads({name})"]
    if isinstance(value, torch.Tensor):
        tags = (key for key, item in vars(value).items() if isinstance(item, str) and not key.startswith("_"))
        if expressions := [f"{name}.{key}" for key in tags]:
            return expressions
    if isinstance(value, io.StringIO):
        return [f"{name}.getvalue()"]
    if isinstance(value, BaseException):
        return [f"{name}.{attribute}" for attribute in vars(value) if not attribute.startswith("_")]
    cls: Any = type(value)
    return [template.format(name) for template in _list_getter_templates(cls, attributes)]
