"""Replaces an API with a wrapper that applies a fault to its calls on the device."""

import contextlib
import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch

from .calls import Call, bind_signature


class Fault(NamedTuple):
    """A defect of the device. `effect(call)` gives the result of each call for which `trigger(call)` is true.

    `stage` says when both are evaluated: `before` the API runs, in which case `effect` runs it; `after` it has set
    `call.result`; or on `error`, after it has raised `call.error`.
    """

    name: str
    trigger: Callable
    effect: Callable
    stage: str = "after"


def is_module_class(value):
    """Return whether `value` is a subclass of `torch.nn.Module`."""
    return isinstance(value, type) and issubclass(value, torch.nn.Module)


class Injector:
    """Intercepts the calls of one API for the rest of the process."""

    def __init__(self, api, is_random=False):
        """Replace `api`, or the `forward` of a module class. With `is_random`, no single result value is specified."""
        self.api, self.is_random = api, is_random
        self.fault = None
        """The active fault."""
        self.watched_faults, self.triggered_names = [], set()
        """The faults whose triggers are evaluated without effect, and the names of those that were true."""
        self.on_call = lambda: None
        """Called before each intercepted call, on any device."""
        self.last_call, self._is_suspended = None, False
        owner_name, _, name = api.rpartition(".")
        owner = pkgutil.resolve_name(owner_name)
        original = getattr(owner, name)
        self.module_class = original if is_module_class(original) else None
        if self.module_class:
            self._record_constructor_arguments()
            original.forward = self._wrap_function(original.forward)
        elif inspect.isdatadescriptor(original):
            self.function = self._wrap_function(lambda tensor: original.__get__(tensor))
            setattr(owner, name, property(self.function, original.__set__))
        else:
            self.function = self._wrap_function(original)
            setattr(owner, name, self.function)

    @contextlib.contextmanager
    def suspend_interception(self):
        """Let calls of the API inside the block pass unchanged."""
        was_suspended, self._is_suspended = self._is_suspended, True
        try:
            yield
        finally:
            self._is_suspended = was_suspended

    def _record_constructor_arguments(self):
        """Make each instance of `module_class` store its `constructor_arguments`."""
        original = self.module_class.__init__

        @functools.wraps(original)
        def initialize_module(module, *args, **kwargs):
            """Initialize `module`, and store the arguments by name."""
            original(module, *args, **kwargs)
            initializers = (original, *(vars(base).get("__init__") for base in self.module_class.__mro__[1:]))
            bindings = (bind_signature(function, (None, *args), kwargs) for function in initializers if function)
            items = next(filter(None, bindings), {}).items()
            module.constructor_arguments = {name: item._replace(key=None) for name, item in items if name != "self"}

        self.module_class.__init__ = initialize_module

    def _wrap_function(self, original):
        """Return the replacement of `original`."""

        @functools.wraps(original)
        def intercept_call(*args, **kwargs):
            """Run `original`, with the active fault if the call is on the device and not made by an assertion."""
            if self._is_suspended or "/torch/testing/_comparison" in sys._getframe(1).f_code.co_filename:
                return original(*args, **kwargs)
            self.on_call()
            with self.suspend_interception():
                if self.module_class:
                    call = Call(self.api, original.__get__(args[0]), args[1:], kwargs, args[0])
                else:
                    call = Call(self.api, original, args, kwargs)
                call.injector = self
                if not call.is_on_device:
                    return call.run()
                call.save_values()
                call.previous, self.last_call = self.last_call, call
                if call.previous:
                    call.previous.previous = None
                return self._run_call(call)

        return intercept_call

    def _run_call(self, call):
        """Run `call` with the active fault, and return its result."""
        if self._check_triggers(call, "before"):
            return self.fault.effect(call)
        try:
            call.result = call.run()
        except Exception as error:
            call.error = error
            if self._check_triggers(call, "error"):
                return self.fault.effect(call)
            raise
        return self.fault.effect(call) if self._check_triggers(call, "after") else call.result

    def _check_triggers(self, call, stage):
        """Update `triggered_names` for `stage` of `call`, and return whether the active fault triggers in it."""
        for fault in self.watched_faults:
            if fault.stage == stage and fault.name not in self.triggered_names and _is_triggered(fault, call):
                self.triggered_names.add(fault.name)
        return bool(self.fault) and self.fault.stage == stage and _is_triggered(self.fault, call)


def _is_triggered(fault, call):
    """Return the value of the trigger of `fault`; False if `call` lacks the operand or property that it reads."""
    try:
        return bool(fault.trigger(call))
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return False
