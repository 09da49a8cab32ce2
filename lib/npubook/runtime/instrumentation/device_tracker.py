"""Tracks whether a test file reaches an API, and on which device the API's inputs and outputs are.

Each usage of the API's name is rewritten in memory to pass its values through a hook. The call itself is not
wrapped, so the API sees the same caller. Objects are compared by identity, so other objects with the same name
do not count. For a test that does not name the API, a profiler observes the API's own Python code.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import pkgutil
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from ..device_names import get_backend_name
from .rewriting import get_identifier, loads_identifier, wrap_in_hook

HOOK_NAME = "__npubook_reach__"
"""The global variable through which rewritten code reaches the `DeviceTracker`."""
REACH_LEVELS = ("not_seen", "no_data", "cpu", "device")
"""The values of `model.run.DeviceReach`, in ascending order."""
MAX_INSPECTION_COUNT = 300
"""The number of values to inspect at one site."""
_PROFILER_SITE_ID = -1


class _UsageRewriter(ast.NodeTransformer):
    """Routes each usage of `names`, and each call within `line_ranges`, through the hook under a new site ID."""

    def __init__(self, names: set[str], line_ranges: list[range], tracks_getattr: bool, callees: set[str]) -> None:
        """With `tracks_getattr`, each `getattr(receiver, name)` is a usage too. So is each call of one of `callees`."""
        self.callees = callees
        self.names, self.line_ranges, self.tracks_getattr = names, line_ranges, tracks_getattr
        self.site_ids = itertools.count()

    def _wrap_value(self, node: ast.expr, site_id: int, method: str = "record_value") -> ast.expr:
        """Rewrite the subtree `node`, and return it wrapped in a call of the tracker's `method`."""
        return wrap_in_hook(f"{HOOK_NAME}.{method}", self.visit(node), site_id)

    def _is_tracked_getattr(self, node: ast.AST) -> bool:
        """Return whether `tracks_getattr` is set and `node` calls `getattr` with no unpacked argument."""
        if not (self.tracks_getattr and isinstance(node, ast.Call) and get_identifier(node.func) == "getattr"):
            return False
        return len(node.args) >= 2 and not any(isinstance(argument, ast.Starred) for argument in node.args)

    def _is_usage(self, node: ast.AST) -> bool:
        """Return whether `node` reads one of `names`, or may do so through `getattr`."""
        return loads_identifier(node, self.names) or self._is_tracked_getattr(node)

    def _is_tracked_callee(self, node: ast.expr) -> bool:
        """Return whether `node` is one of `callees`. As an attribute, only a capitalized one is: a module's class."""
        name = get_identifier(node)
        return name in self.callees and (isinstance(node, ast.Name) or name.lstrip("_")[:1].isupper())

    def _rewrite_usage(self, node: Any, site_id: int) -> ast.expr:
        """Return an expression that records the value of `node`, and its receiver if it is an attribute."""
        if isinstance(node, ast.Attribute):
            node.value = self._wrap_value(node.value, site_id, "record_receiver")
        elif self._is_tracked_getattr(node):
            node.args[0] = self._wrap_value(node.args[0], site_id, "record_receiver")
            node.args[1] = self._wrap_value(node.args[1], site_id, "record_attribute_name")
        else:
            node = self.generic_visit(node)
        return wrap_in_hook(f"{HOOK_NAME}.record_usage", node, site_id)

    def visit(self, node: Any) -> Any:
        """Return `node` with its usages, and the arguments and results of tracked calls, routed through the hook."""
        if self._is_usage(node):
            return self._rewrite_usage(node, next(self.site_ids))
        if isinstance(node, ast.Call) and (
            self._is_usage(node.func)
            or self._is_tracked_callee(node.func)
            or any(node.lineno in lines for lines in self.line_ranges)
        ):
            site_id = next(self.site_ids)
            node.func = self._rewrite_usage(node.func, site_id)
            node.args = [arg if isinstance(arg, ast.Starred) else self._wrap_value(arg, site_id) for arg in node.args]
            for argument in (*node.args, *node.keywords):
                if isinstance(argument, (ast.Starred, ast.keyword)):
                    argument.value = self._wrap_value(argument.value, site_id)
            return wrap_in_hook(f"{HOOK_NAME}.record_value", node, site_id)
        return node if type(node).__name__ == "MatchValue" else self.generic_visit(node)  # a pattern allows no call


def _find_function_variables(tree: ast.Module, names: set[str]) -> set[str]:
    """Return the variables and parameters of `tree` if it reads one of `names` without calling it, or else none."""
    nodes = list(ast.walk(tree))
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    if not any(loads_identifier(node, names) and node not in callees for node in nodes):
        return set()
    variables = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return variables | {node.arg for node in nodes if isinstance(node, ast.arg)}


def _iter_device_types(value: Any, visited: set[int], depth: int = 0) -> Iterator[str]:
    """Yield the device types of the tensors, storages, generators and meshes in `value`, by a bounded search.

    Objects whose IDs are in `visited` are skipped, and searched ones are added to it. `depth` is the nesting level.
    """
    if id(value) in visited or depth > 5 or len(visited) > 2000 or isinstance(value, (type, types.ModuleType)):
        return
    visited.add(id(value))
    children: Any = ()
    if isinstance(value, (torch.Tensor, torch.UntypedStorage, torch._C.Generator)):
        yield getattr(value, "fake_device", value.device).type
    elif type(value).__name__ == "DeviceMesh":  # its tensor of ranks is always on the CPU
        yield value.device_type
    elif isinstance(value, torch.nn.Module):
        children = [*value.parameters(), *value.buffers(), *vars(value).values()]
    elif isinstance(value, (list, tuple, dict)):
        children = list(itertools.islice(value.values() if isinstance(value, dict) else value, 50))
    elif not inspect.isroutine(value):
        children = list(getattr(value, "__dict__", {}).values())
    for child in children:
        yield from _iter_device_types(child, visited, depth + 1)


def _is_instance(value: Any, cls: Any) -> bool:
    """Return whether `cls` is in the MRO of the type of `value`. Unlike `isinstance`, this runs no code of the test."""
    return any(base is cls for base in type(value).__mro__)


class DeviceTracker:
    """The hook that raises `reach_level` as the API with the dotted name `api` is used with data on `device`."""

    def __init__(self, api: str, device: str) -> None:
        """Resolve the dotted name `api`, importing its parent. `target` is None if the parent lacks the attribute.

        `device` is a torch device type. Raises `ImportError` or `AttributeError` if the parent does not resolve.
        """
        parent_name, _, self.name = api.rpartition(".")
        self.device = device
        self.parent = pkgutil.resolve_name(parent_name)
        self.target = getattr(self.parent, self.name, None)
        self.receivers: dict[int, Any] = {}
        self.attribute_names: dict[int, Any] = {}
        self.is_site_active = {_PROFILER_SITE_ID: True}
        """For each site ID, whether the site's latest evaluation resolved to the API."""
        self.inspection_counts: dict[int, int] = {}
        self.reach_level = "not_seen"

    def instrument_tree(self, tree: ast.Module, method: str | None) -> None:
        """Rewrite the usages of the API and of its import aliases in `tree`, in place.

        A class is also used through its instances, so for a class every call in the test `method` is rewritten,
        or in every function if `method` is None.

        Calls of `getattr` are rewritten if the API's name is a string literal. With a `method`, calls of the class are
        rewritten if the API is its constructor. Calls of variables are rewritten if the API is used as a value.
        """
        aliases = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.name == self.name}
        tests = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and method in (node.name, None)]
        ranges = [range(test.lineno, (test.end_lineno or 0) + 1) for test in tests if isinstance(self.target, type)]
        has_literal = any(isinstance(node, ast.Constant) and node.value == self.name for node in ast.walk(tree))
        names = {self.name, *filter(None, aliases)}
        callees = _find_function_variables(tree, names) if inspect.isroutine(self.target) else set()
        if method and self.name == "__init__" and isinstance(self.parent, type):
            callees.add(self.parent.__name__)
        _UsageRewriter(names, ranges, has_literal, callees).visit(tree)

    def is_name_shadowed(self, module: types.ModuleType) -> bool:
        """Return whether the API is a Python function whose name in `module` is another object, such as a wrapper."""
        return inspect.isfunction(self.target) and vars(module).get(self.name, self.target) is not self.target

    def track_indirect_calls(self) -> None:
        """Observe calls from any file: wrap a native function or method where possible, or else install a profiler."""
        native_function = self.target
        if not (inspect.isbuiltin(native_function) or type(native_function) is types.MethodDescriptorType):
            self._install_profiler()
            return

        def call_native(*args: Any, **kwargs: Any) -> Any:
            """Call the API, and record its arguments and result."""
            self.record_value((args, kwargs), _PROFILER_SITE_ID)
            return self.record_value(native_function(*args, **kwargs), _PROFILER_SITE_ID)

        is_static = isinstance(self.parent, type) and inspect.isbuiltin(native_function)
        with contextlib.suppress(TypeError):  # an extension type is immutable
            setattr(self.parent, self.name, staticmethod(call_native) if is_static else call_native)

    def _install_profiler(self) -> None:
        """Install a profile function that inspects the arguments and results of the API's Python code."""
        members = vars(self.target).values() if isinstance(self.target, type) else [self.target]
        functions = (getattr(member, "fget", None) or getattr(member, "__func__", member) for member in members)
        code_objects = {inspect.unwrap(function).__code__ for function in functions if inspect.isfunction(function)}
        is_method = inspect.isfunction(self.target) and isinstance(self.parent, type)

        def inspect_frame(frame: types.FrameType, event: str, result: Any) -> None:
            """Record the locals on a call of the API's code, and the result and first argument on its return."""
            if (code := frame.f_code) in code_objects and event in ("call", "return"):
                arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
                # An inherited method also runs for instances of other classes.
                if not (is_method and code.co_varnames[:1] == ("self",)) or _is_instance(arguments[0], self.parent):
                    values = frame.f_locals.values() if event == "call" else arguments[:1]
                    self.record_value((result, *values), _PROFILER_SITE_ID)

        sys.setprofile(inspect_frame)

    def record_receiver(self, value: Any, site_id: int) -> Any:
        """Keep `value` as the receiver for the site's next `record_usage`, unless Dynamo is compiling; return it."""
        if not torch.compiler.is_dynamo_compiling():
            self.receivers[site_id] = value
        return value

    def record_attribute_name(self, value: Any, site_id: int) -> Any:
        """Keep `value` as the name that the site passes to `getattr`, unless Dynamo is compiling; return it."""
        if not torch.compiler.is_dynamo_compiling():
            self.attribute_names[site_id] = value
        return value

    def record_usage(self, value: Any, site_id: int) -> Any:
        """Set whether the site is active, pass `value` and its receiver to `record_value`, and return `value`.

        A class API is active if `value` is the class, or if `value` or the receiver is an instance. Any other API is
        active if `value` is that callable or the class of that constructor, or if the receiver is the API's parent or
        an instance of it. A `getattr` of another name is inactive. Nothing is recorded while Dynamo is compiling.
        """
        if not torch.compiler.is_dynamo_compiling():
            receiver = self.receivers.pop(site_id, None)  # no reference may remain: tests check reference counts
            if self.attribute_names.pop(site_id, self.name) != self.name:
                self.is_site_active[site_id] = False
            elif isinstance(self.target, type):
                is_instance = _is_instance(value, self.target) or _is_instance(receiver, self.target)
                self.is_site_active[site_id] = is_instance or value is self.target
            else:
                is_member = receiver is self.parent or _is_instance(receiver, self.parent)
                is_constructor = value is self.parent and self.name == "__init__"
                self.is_site_active[site_id] = is_member or is_constructor or (value is self.target and callable(value))
            self.record_value((receiver, value), site_id)
        return value

    def record_value(self, value: Any, site_id: int) -> Any:
        """Raise `reach_level` according to the devices of the data in `value` if the site is active; return `value`.

        The level never decreases. Only the first `MAX_INSPECTION_COUNT` values of a site are inspected, and none while
        Dynamo is compiling.
        """
        if not torch.compiler.is_dynamo_compiling() and self.is_site_active[site_id] and self.reach_level != "device":
            self.inspection_counts[site_id] = self.inspection_counts.get(site_id, 0) + 1
            device_types: set[str] = set()
            if self.inspection_counts[site_id] <= MAX_INSPECTION_COUNT:
                with contextlib.suppress(Exception), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                    device_types.update(_iter_device_types(value, set()))
            level = "device" if self.device in device_types else "cpu" if "cpu" in device_types else "no_data"
            self.reach_level = max(self.reach_level, level, key=REACH_LEVELS.index)
        return value


def create_tracker(api: str | None, device: str) -> DeviceTracker | None:
    """Return a tracker for `api` on `device`, or None on the CPU or if `api` is None or does not resolve."""
    if api and device != "cpu":
        with contextlib.suppress(ImportError, AttributeError):  # such as for a member of an instance attribute
            return DeviceTracker(api, get_backend_name(device))
    return None
