"""Makes an API wrong for every caller in this process, as a defect in its implementation would."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import gc
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from .introspection import resolve_object, unwrap_implementation
from .testgen.mutation import mutate_value

_COMPARISON_FILES = ("testing/_comparison.py", "testing/_creation.py")
_PROTOCOL_METHODS = ("__call__", "__iter__", "__len__", "__getitem__", "__enter__", "__next__")
_SKIPPED_CALL_RESULTS: dict[str | None, Callable[[], Any]] = {
    "noop": lambda: None,
    "empty_list": list,
    "empty_iterator": lambda: iter(()),
}
"""For each fault that skips the call, the factory of its result."""
_MUTATING_VERBS = ("add", "clear", "delete", "eliminate", "erase", "insert", "remove", "replace", "set", "update")
"""The first words of functions whose boolean result only reports their effect."""


def corrupt_value(value: Any, inputs: list[Any]) -> Any:
    """Return a wrong version of the result `value`. A tensor that is among `inputs` is changed in place.

    A tensor keeps its shape, dtype, gradient and non-finite elements, so only a test of its values notices.
    """
    if isinstance(value, (tuple, list)) and value and all(isinstance(item, torch.Tensor) for item in value):
        items = [corrupt_value(item, inputs) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if not isinstance(value, torch.Tensor) or value.is_quantized or value.is_nested:
        return mutate_value(value)
    wrong = value * 2 if value.layout != torch.strided else ~value if value.dtype == torch.bool else value + 1
    if not any(value is item for item in inputs):
        return wrong
    with contextlib.suppress(RuntimeError):  # an expanded tensor cannot be written to
        value.data.copy_(wrong.detach())
    return value


def _is_called_by_comparison() -> bool:
    """Return whether the test framework is comparing values or creating a random tensor."""
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "assertEqual" or frame.f_code.co_filename.endswith(_COMPARISON_FILES)):
        frame = frame.f_back
    return frame is not None


def _has_forward(cls: Any) -> bool:
    """Return whether `cls` is a module class that implements `forward` in Python."""
    return issubclass(cls, torch.nn.Module) and inspect.isfunction(cls.forward) and cls.forward.__name__ == "forward"


class FaultInjector(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Intercepts the calls of one API, which stays correct until `fault` is set. This cannot be undone.

    The fault `wrong` corrupts each result, and `noop` skips each call. `wrong_kernel` also corrupts the function,
    method and in-place forms of an operator, which share its kernel. For those, this mode must be active. `empty_list`
    and `empty_iterator` skip each call and return no items.
    """

    def __init__(self, api: str) -> None:
        """Install the hooks for the dotted name `api`. `is_installed` is false if it has no code, like a constant."""
        super().__init__()
        self.fault: str | None = None
        self.call_count = 0
        self.has_returned_tensor = self.has_returned_list = self.has_returned_generator = False
        self.boolean_results: set[bool] = set()
        self._active_calls: set[object] = set()
        parent, self._member = resolve_object(api)
        self._name = api.rpartition(".")[2]
        if not (inspect.ismodule(parent) or isinstance(parent, type)) and inspect.isbuiltin(self._member):
            parent, self._member = type(parent), inspect.getattr_static(parent, self._name)  # a method of one object
        stem, implementation = self._name.strip("_"), unwrap_implementation(self._member)
        is_native = not inspect.isfunction(implementation)
        is_tensor_member = isinstance(parent, type) and issubclass(parent, torch.Tensor)
        is_top_level = getattr(parent, "__name__", "").startswith(("torch.nn.functional", "torch.linalg", "torch.fft"))
        has_forms = is_tensor_member or is_top_level or parent in (torch, torch.special)
        self.is_operator = has_forms and inspect.isroutine(self._member) and callable(self._member)
        self.is_class = isinstance(self._member, type)
        self.is_mutator = stem.partition("_")[0] in _MUTATING_VERBS
        is_layer = self.is_class and _has_forward(self._member)
        self.computes_tensors = is_layer or (self.is_operator and (is_top_level or hasattr(torch.ops.aten, self._name)))
        self._form_names = {stem, f"{stem}_", f"__{stem}__", f"__i{stem}__", f"__r{stem}__"}
        self.is_installed = True
        if isinstance(self._member, enum.EnumMeta):
            self._hook_enum(self._member)
        elif self.is_class:
            self.is_installed = self._hook_class(self._member)
        elif not is_native:
            self._hook_function(implementation)
        elif not (self.is_operator and is_tensor_member):
            self.is_installed = self._hook_native(parent, self._name, self._member)

    def start_run(self, fault: str | None) -> None:
        """Apply `fault` from now on, and count the calls from zero. A memoized API forgets its results."""
        self.fault, self.call_count = fault, 0
        if inspect.getattr_static(type(self._member), "cache_clear", None):
            self._member.cache_clear()

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Call `function`, with the fault if it is the API or another form of the same operator."""
        name = getattr(function, "__name__", "")
        if function is self._member or name in self._form_names:
            # `a + b` arrives under the name of the method that it calls.
            is_api = function is self._member or self._name.startswith("__")
            return self._call(function, args, kwargs or {}, is_api)
        return function(*args, **(kwargs or {}))

    def _call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], is_api: bool = True) -> Any:
        """Return the result of `function` with the current fault, and count the call if `is_api`.

        A call that the API itself or a comparison makes is left alone.
        """
        key = function if self.is_class else None  # a class's methods are wrong for one another too
        if key in self._active_calls or not (is_api or self.fault == "wrong_kernel") or _is_called_by_comparison():
            return function(*args, **kwargs)
        self.call_count += is_api
        if self.fault in _SKIPPED_CALL_RESULTS:
            return _SKIPPED_CALL_RESULTS[self.fault]()
        self._active_calls.add(key)
        try:
            result = function(*args, **kwargs)
            first_item = result[0] if isinstance(result, (tuple, list)) and result else result
            self.has_returned_tensor |= isinstance(first_item, torch.Tensor)
            self.has_returned_list |= isinstance(result, list)
            self.has_returned_generator |= isinstance(result, types.GeneratorType)
            self.boolean_results.update([result] if isinstance(result, bool) else [])
            if self.fault is None:
                return result
            outputs = kwargs.get("out")
            return corrupt_value(result, [*args[:1], *(outputs if isinstance(outputs, (tuple, list)) else [outputs])])
        finally:
            self._active_calls.remove(key)

    def _hook_function(self, function: Any) -> None:
        """Replace the code of the Python `function`, so that existing references to it are intercepted too."""
        code, scope = function.__code__, function.__globals__
        original = types.FunctionType(code, scope, function.__name__, function.__defaults__, function.__closure__)
        original.__kwdefaults__ = function.__kwdefaults__
        hook_name = f"__npubook_fault_{id(function)}__"
        scope[hook_name] = functools.partial(self._call, original)
        # New code must have as many free variables as the function has closure cells.
        cells = "".join(f"cell_{index}," for index in range(len(code.co_freevars)))
        body = f"lambda *args, **kwargs: {hook_name}(args, kwargs) if args is not None else ({cells})"
        function.__code__ = eval(f"lambda {cells}: {body}")(*code.co_freevars).__code__
        function.__wrapped__ = original

    def _hook_native(self, parent: Any, name: str, member: Any) -> bool:
        """Replace the native `member`, the attribute `name` of `parent`; return False if it is only data."""
        if isinstance(parent, type) and hasattr(member, "__set__"):
            hook: Any = property(lambda instance: self._call(member.__get__, (instance,), {}), member.__set__)
        elif callable(member):
            hook = functools.wraps(member)(lambda *args, **kwargs: self._call(member, args, kwargs))
            is_static = isinstance(member, staticmethod) or inspect.isbuiltin(member)
            hook = staticmethod(hook) if isinstance(parent, type) and is_static else hook
        else:
            return False
        if isinstance(parent, type):  # `setattr` refuses a type that is defined in C
            gc.get_referents(vars(parent))[0][name] = hook
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(parent))
            return True
        modules = [module for key, module in list(sys.modules.items()) if key.partition(".")[0] == "torch"]
        for namespace in map(vars, modules):
            namespace.update({key: hook for key, value in namespace.items() if value is member})
        return inspect.ismodule(parent)

    def _hook_enum(self, cls: Any) -> None:
        """Intercept each access to a member of the enumeration `cls`. With a fault, code outside torch gets another."""
        injector, members = self, list(cls)

        class MemberDescriptor:
            """Counts the accesses to `member`."""

            def __init__(self, member: Any) -> None:
                self._member = member

            def __get__(self, instance: Any, owner: Any = None) -> Any:
                """Return the member or, with a fault, the one at the same index from the end of `cls`."""
                injector.call_count += 1
                is_wrong = injector.fault and not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
                return members[-1 - members.index(self._member)] if is_wrong else self._member

        for member in members:
            type.__setattr__(cls, member.name, MemberDescriptor(member))

    def _hook_class(self, cls: Any) -> bool:
        """Intercept the constructor of `cls`, and its `forward` or else its own methods; False if it has none."""
        names = [name for name in vars(cls) if not name.startswith("_") or name in _PROTOCOL_METHODS]
        members = [cls.forward] if _has_forward(cls) else [vars(cls)[name] for name in names]
        methods = set(map(unwrap_implementation, [*members, vars(cls).get("__init__")]))
        functions = list(filter(inspect.isfunction, methods))
        for function in functions:
            self._hook_function(function)
        return bool(functions)
