"""Finds the global state that a call may change, with the source that reads it and the source that restores it."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from .executor import SnippetExecutor
from .inputs.recipes import Recipes
from .live_api import LiveApi, get_public_name

_ACCESSOR_AFFIXES = re.compile(r"(?:^|_)(?:set|get|is|are|enable|use|override|enabled)(?=_|$)|_")
_GETTER_NAME = re.compile(r"(^|_)(get|is|are|can)_|_enabled$")
_SETTER_NAME = re.compile(r"(^|_)(set|enable|use|override)_")


class GlobalStateAccessor(NamedTuple):
    """The `expression` that reads a piece of global state, and the statements that make a test restore it."""

    expression: str
    cleanup: tuple[str, ...]

    @property
    def is_setting(self) -> bool:
        """Whether a getter function reads the state. Otherwise it is a variable."""
        return self.expression.endswith(")")


def find_paired_accessor(api: LiveApi) -> str | None:
    """Return the dotted name of the getter of a setter `api`, or else of its setter, in the same module, or None."""
    if not (inspect.ismodule(api.parent) and api.is_callable):
        return None
    pattern = _GETTER_NAME if is_setter(api) else _SETTER_NAME
    stem = _ACCESSOR_AFFIXES.sub("", api.short_name).lower()
    names = (name for name in dir(api.parent) if name != api.short_name and pattern.search(name))
    paired_names = (name for name in names if _ACCESSOR_AFFIXES.sub("", name).lower() == stem)
    return next((f"{api.parent_name}.{name}" for name in paired_names), None)


def is_setter(api: LiveApi) -> bool:
    """Return whether the name of `api` is that of a setter, such as `set_default_dtype`."""
    return bool(_SETTER_NAME.search(api.short_name))


def get_setting_accessors(api: LiveApi, recipes: Recipes) -> list[GlobalStateAccessor]:
    """Return the accessor of the setting that `api` sets, if it is a setter with a paired getter.

    It is followed by those of the `switches` of `recipes` that have no setter. Any other API gets all of them.
    """
    setters = dict(recipes.data["switches"])
    if is_setter(api) and (getter := find_paired_accessor(api)):
        setters = {f"{getter}()": api.expression, **{key: "" for key, setter in setters.items() if not setter}}
    return [
        GlobalStateAccessor(expression, (f"self.addCleanup({setter}, {expression})",) if setter else ())
        for expression, setter in setters.items()
    ]


def is_config_module(module: Any) -> bool:
    """Return whether `module` holds settings that its method `patch` changes, as `torch._dynamo.config` does."""
    return inspect.ismodule(module) and callable(getattr(type(module), "patch", None))


def find_config_flag(api: LiveApi) -> str | None:
    """Return the first public entry that is False in the config module of which `api` is a method, or None."""
    entries = api.parent.get_config_copy() if is_config_module(api.parent) and api.is_callable else {}
    return next((name for name, value in entries.items() if value is False and re.fullmatch(r"[a-z]\w*", name)), None)


def iter_variable_accessors(api: LiveApi) -> Iterator[GlobalStateAccessor]:
    """Yield accessors for the containers, thread-locals, scalars and None variables that `api` may change.

    They are the variables of its module if it is implemented in Python, and of its class if it is static, or else the
    dicts of its class and bases. The parent of `api` comes first if it is a dict, and one of its flags if it is a
    config module.
    """
    module = sys.modules.get(getattr(api.callee, "__module__", None) or "")
    owners = {module.__name__: module} if module and api.code_object else {}
    if api.owner_class and api.is_static:
        owners[api.parent_name] = api.owner_class
    if flag := find_config_flag(api):
        yield GlobalStateAccessor(f"{api.parent_name}.{flag}", ())
    if isinstance(api.parent, dict):
        yield _build_dict_accessor(api.parent_name)
    for cls in api.owner_class.__mro__ if api.owner_class and api.code_object and not api.is_static else ():
        names = [name for name, value in vars(cls).items() if type(value) is dict and not name.endswith("_")]
        if class_name := get_public_name(cls):
            yield from (_build_dict_accessor(f"{class_name}.{name}") for name in names)
    for owner_name, owner in owners.items():
        for name, value in list(vars(owner).items()):
            if name.startswith("__"):
                continue
            expression = f"{owner_name}.{name}"
            cleanup = f'self.addCleanup(setattr, {owner_name}, "{name}", {expression})'
            if isinstance(value, dict):
                yield _build_dict_accessor(expression)
            elif isinstance(value, threading.local):
                yield _build_dict_accessor(f"{expression}.__dict__")
            elif type(value) in (list, set):
                yield GlobalStateAccessor(expression, (cleanup, f"{expression} = {expression}.copy()"))
            elif type(value) in (type(None), bool, int, float, str):
                yield GlobalStateAccessor(expression, (cleanup,))


def _build_dict_accessor(expression: str) -> GlobalStateAccessor:
    """Return an accessor that restores the dict `expression` with `mock.patch.dict`."""
    return GlobalStateAccessor(expression, (f"patch_dict(self, {expression})",))


def find_registry_keys(executor: SnippetExecutor, accessors: list[GlobalStateAccessor]) -> dict[str, set[Any]]:
    """Return the current keys of each dict or set variable among `accessors`, by its expression."""
    values = {item.expression: executor.eval_expression(item.expression) for item in accessors if not item.is_setting}
    return {expression: set(value) for expression, value in values.items() if isinstance(value, (dict, set))}


def snapshot_state(executor: SnippetExecutor, accessors: list[GlobalStateAccessor]) -> dict[GlobalStateAccessor, Any]:
    """Return the current state for each of `accessors` that can be read: a container's length, or a value's text."""
    snapshot = {}
    for accessor in accessors:
        with contextlib.suppress(Exception):  # a setting that this version lacks
            value = executor.eval_expression(accessor.expression)
            is_container = isinstance(value, (dict, list, set)) and not accessor.expression.endswith(".__dict__")
            snapshot[accessor] = len(value) if is_container else str(value)
    return snapshot
