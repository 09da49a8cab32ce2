"""Records the arguments, result, changes and exception of each call of one API in a rewritten script."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import operator
import os
import re
import tempfile
import textwrap
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import torch

from .. import introspection, isolation, watchdog
from ..protocol import ObservedApiCall, ObservedArgument, ObservedError
from .value_formatting import (
    SCALAR_TYPES,
    SCRIPT_MODULE_NAME,
    format_program,
    format_value,
    get_type_name,
    is_reproducible,
)

HOOK_NAME = "__api_observer__"
MAX_CALL_COUNT = 200
MAX_PROBE_COUNT = 3
MAX_MESSAGE_LENGTH = 160
MAX_SUBSTITUTION_COUNT = 10
_GETTER_NAME = re.compile(r"torch\.(\w+\.)*(\w*_)?(is|are|can|get)_\w+")


def _read_state(value: object) -> object:
    """Return a value that differs after `value` was replaced, or was changed in place at its top level."""
    if type(value) in (torch.Tensor, torch.nn.Parameter) and isinstance(value, torch.Tensor):
        return id(value), None if value.is_inference() else value._version
    if isinstance(value, (dict, list, set)):
        return [id(item) for item in (value.values() if isinstance(value, dict) else value)]
    return repr(value) if isinstance(value, SCALAR_TYPES) else id(value)


def _describe_error(error: Exception) -> ObservedError | None:
    """Describe `error`; return None if code of the script, a mock or the audit hook raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    paths = [frame.filename for frame in frames]
    if any(os.path.basename(path) in (f"{SCRIPT_MODULE_NAME}.py", "mock.py", "audit_hook.py") for path in paths):
        return None
    message = str(error).strip().partition("\n")[0]
    message = message.partition(". ")[0] if message.endswith(":") else message
    if len(message) > MAX_MESSAGE_LENGTH:
        message = message[:MAX_MESSAGE_LENGTH].rpartition(" ")[0] + " …"
    return {
        "exception": type(error).__name__,
        "message": message if is_reproducible(message) else "",
        "frames": [(frame.filename, frame.lineno or 0) for frame in frames],
    }


class ApiObserver(ast.NodeTransformer):
    """Rewrites the uses of `api` in a script, and is the global `HOOK_NAME` that the rewritten script calls."""

    def __init__(self, api: str, probes_arguments: bool, substitutions: Sequence[tuple[int, str, object]] = ()) -> None:
        """Resolve `api`.

        With `probes_arguments`, one property is assigned to, or one call is also tried with None for each argument and
        with each of `substitutions`: a parameter's index and name, and a value.
        """
        self._substitutions = substitutions
        parent, self._member = introspection.resolve_object(api)
        self.kind = introspection.classify_object(parent, self._member)
        self._name, self._is_probe_pending = api.rpartition(".")[2], probes_arguments
        self._api, self._parent, self._is_class_member = api, parent, isinstance(parent, type)
        self.calls: list[ObservedApiCall] = []
        self._getters: set[str] = set()
        """The functions of torch that the script calls without arguments, and whose names make them getters."""
        if self.kind == "attribute":
            self._record_call(lambda: self._member, None)

    def _build_hook_call(self, method: str, argument: ast.expr) -> ast.expr:
        """Return a call of this object's `method` with `argument`, at the position of `argument`."""
        function = ast.Attribute(ast.Name(HOOK_NAME, ast.Load()), method, ast.Load())
        return ast.fix_missing_locations(ast.copy_location(ast.Call(function, [argument], []), argument))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Pass the callee of `node` through `wrap_callee` if it has the API's name. Collect it if it is a getter."""
        self.generic_visit(node)
        if getattr(node.func, "attr", getattr(node.func, "id", None)) == self._name:
            node.func = self._build_hook_call("wrap_callee", node.func)
        elif not (node.args or node.keywords) and _GETTER_NAME.fullmatch(name := ast.unparse(node.func)):
            self._getters.add(name)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Replace `node` with a call of `read_property` if it may read the API, which is a property."""
        self.generic_visit(node)
        is_read = self.kind == "property" and node.attr == self._name and isinstance(node.ctx, ast.Load)
        return self._build_hook_call("read_property", node.value) if is_read else node

    def _has_member(self, receiver: object) -> bool:
        """Return whether the API's name on `receiver` leads to the API, and not to an override."""
        cls = receiver if isinstance(receiver, type) else type(receiver)
        return inspect.getattr_static(cls, self._name, None) is self._member

    def read_property(self, receiver: object) -> Any:
        """Return the attribute of `receiver` that has the API's name, recording the access if it is the API."""
        if isinstance(receiver, type) or not self._has_member(receiver):
            return getattr(receiver, self._name)
        value = self._record_call(functools.partial(getattr, receiver, self._name), receiver)
        if self._is_probe_pending:
            self._is_probe_pending = False
            self.calls += _run_probe(functools.partial(setattr, receiver, self._name), {0: value}, 0)
        return value

    def wrap_callee(self, callee: Any) -> Any:
        """Return a function that records the call of `callee` if that is the API, or else `callee`."""
        receiver = getattr(callee, "__self__", None)
        if self._is_class_member and not isinstance(self._member, staticmethod):
            is_api = self._has_member(receiver)
        else:
            is_api = callee in (self._member, getattr(self._member, "__func__", None))
        return functools.partial(self._record_call, callee, receiver) if is_api else callee

    def _record_call(self, callee: Callable[..., Any], receiver: object, /, *args: Any, **kwargs: Any) -> Any:
        """Call `callee`, a method of `receiver` or a function, with `args` and `kwargs`, and record the call.

        A call that `__torch_function__` may override is not recorded, nor is one that returns after `MAX_CALL_COUNT`.
        """
        if torch.overrides.has_torch_function((receiver, *args)):
            return callee(*args, **kwargs)
        arguments: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        keys = [key for key, value in arguments.items() if value is not None and self._is_probe_pending]
        probes = [call for key in keys[:MAX_PROBE_COUNT] for call in _run_probe(callee, {**arguments, key: None}, key)]
        probes += self._try_substitutions(callee, arguments) if self._is_probe_pending else []
        call: ObservedApiCall = {"arguments": _describe_arguments(arguments)}
        if isinstance(receiver, torch.Tensor):
            call["receiver"] = format_value(receiver)
        program = format_program(self._api, receiver if self._is_class_member else None, arguments, self.kind)
        previous_state, previous_settings = _read_states(receiver, arguments), self._read_settings()
        try:
            result = callee(*args, **kwargs)
        except Exception as error:
            if observed_error := _describe_error(error):
                self.calls.append({**call, "error": observed_error})
            raise
        call.update({"result_type": get_type_name(result), "program": program})
        cls = next((cls for cls in type(receiver).__mro__ if cls.__module__.partition(".")[0] == "torch"), object)
        if self._parent in cls.__mro__[1:]:
            call["receiver_subclass"] = cls.__name__
        call["changed_keys"] = [
            key for key, state in _read_states(receiver, arguments).items() if previous_state.get(key) != state
        ]
        if previous_settings:
            call["settings"] = [previous_settings, self._read_settings(), *self._read_scoped_settings(result)]
        for key, value in {**arguments, "self": receiver}.items():
            if value is result and not isinstance(result, SCALAR_TYPES):
                call["returned_key"] = key
        self.calls += [call, *probes] if len(self.calls) < MAX_CALL_COUNT else []
        self._is_probe_pending &= not (arguments or probes)
        return result

    def _read_settings(self) -> dict[str, str]:
        """Return the `repr` of each scalar that one of the script's getters returns, by the getter's name."""
        settings = {}
        for name in sorted(self._getters):
            with contextlib.suppress(Exception):
                if isinstance(value := operator.attrgetter(name.partition(".")[2])(torch)(), SCALAR_TYPES):
                    settings[name] = repr(value)
        return settings

    def _read_scoped_settings(self, context: Any) -> list[dict[str, str]]:
        """Return the settings inside and after `with context` in a forked process; empty if that is not possible."""

        def enter_context() -> list[dict[str, str]]:
            """Return the settings inside and after the block."""
            with context:
                settings = self._read_settings()
            return [settings, self._read_settings()]

        return (call_in_child(enter_context) if isinstance(context, contextlib.AbstractContextManager) else None) or []

    def _try_substitutions(
        self, callee: Callable[..., Any], arguments: dict[int | str, Any]
    ) -> Iterator[ObservedApiCall]:
        """Yield each call of `callee` that fails with one of `arguments` substituted. None replaces only a value."""
        for index, name, value in self._substitutions[:MAX_SUBSTITUTION_COUNT]:
            key = index if index in arguments else name
            for call in _run_probe(callee, {**arguments, key: value}, key) if arguments.get(key) is not value else ():
                if "error" in call:
                    yield {"arguments": call["arguments"], "error": call["error"]}


def iter_subclass_rejections(api: str) -> Iterator[ObservedApiCall]:
    """Yield a call for each subclass in the module of the class of `api` that replaces it with a method that raises."""
    parent = introspection.resolve_object(api)[0]
    subclasses: list[type] = type.__subclasses__(parent) if isinstance(parent, type) else []
    for cls in (cls for cls in subclasses if cls.__module__ == parent.__module__):
        method = vars(cls).get(api.rpartition(".")[2])
        if inspect.isfunction(method) and _only_raises(method):
            for call in _run_probe(method, dict.fromkeys(range(method.__code__.co_argcount)), 0):
                if "error" in call:
                    yield {"arguments": [], "subclass": cls.__name__, "error": call["error"]}


def _only_raises(function: FunctionType) -> bool:
    """Return whether the body of `function` is a single `raise` statement."""
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
    except (OSError, SyntaxError):
        return False
    return isinstance(node, ast.FunctionDef) and [type(statement) for statement in node.body] == [ast.Raise]


def _read_states(receiver: object, arguments: dict[int | str, Any]) -> dict[int | str, object]:
    """Return the state of `receiver`, of each of its attributes and of the `arguments`, by key."""
    has_attributes = not (inspect.ismodule(receiver) or isinstance(receiver, type))
    attributes = getattr(receiver, "__dict__", {}) if has_attributes else {}
    values = dict(arguments)
    values.update({"self": receiver, **{f"self.{name}": value for name, value in attributes.items()}})
    return {key: _read_state(value) for key, value in values.items()}


def _describe_arguments(arguments: dict[int | str, Any]) -> list[ObservedArgument]:
    """Describe the `arguments`, given by position or keyword."""
    return [{"key": key, "type": get_type_name(value), "text": format_value(value)} for key, value in arguments.items()]


def _run_probe(callee: Callable[..., Any], arguments: dict[int | str, Any], key: int | str) -> list[ObservedApiCall]:
    """Call `callee` in a forked process with `arguments`, of which `key` is probed, and return that call if it ends."""

    def call_callee() -> list[ObservedApiCall]:
        """Return the call, unless the script raises an exception in it."""
        call: ObservedApiCall = {"arguments": _describe_arguments(arguments), "probed_key": key}
        try:
            args = [value for name, value in arguments.items() if isinstance(name, int)]
            callee(*args, **{name: value for name, value in arguments.items() if isinstance(name, str)})
        except Exception as error:
            observed_error = _describe_error(error)
            return [{**call, "error": observed_error}] if observed_error else []
        return [call]

    return call_in_child(call_callee) or []


def call_in_child(function: Callable[[], Any]) -> Any:
    """Return the result of `function` in a forked process, or None if it raises, crashes, loops or blocks."""
    with tempfile.TemporaryFile() as file:
        watchdog.run_with_watchdog(lambda: isolation.write_item(file, function()))
        return next(iter(isolation.read_items(file)), None)
