"""Describes one call of an API: its operands, their values before the call, and its arguments by name."""

import contextlib
import functools
import inspect
from typing import Any, NamedTuple

import torch

DEVICE = "npu"
NO_DEFAULT = inspect.Parameter.empty
_NON_OPTIONS = {"out", "device", "layout", "pin_memory", "requires_grad", "generator", "size_average", "reduce", "dim"}


class Argument(NamedTuple):
    """A passed argument. `key` is its index or keyword in the call, or None if it went to a module's constructor."""

    value: Any
    default: Any
    key: Any


def list_leaves(value):
    """Return the non-container values in the nested tuples, lists and dictionaries of `value`."""
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for item in value for leaf in list_leaves(item)] if isinstance(value, (tuple, list)) else [value]


def list_tensors(value):
    """Return the tensors among the leaves of `value`."""
    return [leaf for leaf in list_leaves(value) if isinstance(leaf, torch.Tensor)]


def map_leaves(function, value):
    """Return `value` with each leaf replaced by `function(leaf)`, keeping the container types."""
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [map_leaves(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_make") else type(value)(items)
    return function(value)


def map_tensors(function, value):
    """Return `value` with each tensor replaced by `function(tensor)`."""
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, value)


def is_strided(tensor):
    """Return whether `tensor` is an ordinary dense tensor."""
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)


def shares_storage(first, second):
    """Return whether the tensors `first` and `second` are views of one non-empty storage."""
    if not (is_strided(first) and is_strided(second) and first.numel()):
        return False
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def bind_signature(function, args, kwargs):
    """Return the `Argument` of each of `args` and `kwargs` by parameter name; None without a fixed signature."""
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters
        if not any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters.values()):
            return _name_arguments({name: item.default for name, item in parameters.items()}, args, kwargs)
    return None


def _name_arguments(defaults, args, kwargs):
    """Return the `Argument` of each of `args` and `kwargs`, given the ordered parameters with their `defaults`."""
    positional = {
        name: Argument(args[index], defaults[name], index) for index, name in enumerate([*defaults][: len(args)])
    }
    return positional | {name: Argument(value, defaults.get(name, NO_DEFAULT), name) for name, value in kwargs.items()}


@functools.cache
def list_schemas(api):
    """Return the aten schemas that have the name of `api`, with a prefix such as `linalg_` if it has one."""
    *_, namespace, name = api.split(".")
    prefix = f"{namespace}_" if namespace in ("linalg", "fft", "special") else ""
    return torch._C._jit_get_schemas_for_operator(f"aten::{prefix}{name}")


def _matches_type(value, type_name):
    """Return whether `value` can be passed for a schema parameter of the type `type_name`."""
    if value is None:
        return "Optional" in type_name
    if isinstance(value, torch.Tensor):
        return "Tensor" in type_name
    if isinstance(value, (tuple, list)):
        return "List" in type_name
    if isinstance(value, str):
        return "str" in type_name or "Device" in type_name
    if isinstance(value, bool):
        return "bool" in type_name or "number" in type_name
    return not ("Tensor" in type_name or "str" in type_name or "bool" in type_name)


def _bind_schema(api, args, kwargs):
    """Return the `Argument`s by name under the first aten schema of `api` that fits, or else those of `kwargs`."""
    for schema in list_schemas(api):
        parameters = {"input" if item.name == "self" else item.name: item for item in schema.arguments}
        defaults = {
            name: item.default_value if item.has_default_value() else NO_DEFAULT for name, item in parameters.items()
        }
        arguments = _name_arguments(
            defaults, args, {name: kwargs[name] for name in kwargs.keys() - {"out", "requires_grad"}}
        )
        required_names = {name for name, item in parameters.items() if defaults[name] is NO_DEFAULT and not item.is_out}
        has_arity = len(args) <= sum(not item.kwarg_only for item in parameters.values())
        if not (has_arity and required_names <= arguments.keys() <= parameters.keys()):
            continue
        if all(_matches_type(item.value, str(parameters[name].type)) for name, item in arguments.items()):
            return arguments
    return _name_arguments({}, (), kwargs)


def _is_default(argument):
    """Return whether `argument` has its default value; `1` and `(1, 1)` are the same."""
    if list_tensors(argument.value):
        return False
    return all(
        leaf == default for leaf in list_leaves(argument.value) for default in list_leaves(argument.default) or [None]
    )


class Call:
    """A call of `api` through `function`. For a module, `function` is its bound `forward`."""

    def __init__(self, api, function, args, kwargs, module=None):
        """Describe the call before it runs. The caller sets `result` or `error` afterwards."""
        self.api, self.function, self.args, self.kwargs, self.module = api, function, args, kwargs, module
        self.out = list_tensors(kwargs.get("out"))
        self.out_shapes = [tensor.shape for tensor in self.out]
        self.operands = list_tensors([args, {name: value for name, value in kwargs.items() if name != "out"}])
        self.parameters = list(module.parameters()) if module else []
        self.strided_operands = [tensor for tensor in self.operands if is_strided(tensor)]
        self.first = self.operands[0] if self.operands else None
        self.result = self.error = self.previous = None
        self.values = []
        """Copies of `strided_operands` on the CPU, from before the call."""

    def save_values(self):
        """Fill `values`."""
        self.values = [tensor.detach().to("cpu", copy=True) for tensor in self.strided_operands]

    @property
    def is_on_device(self):
        """Whether a tensor of the call is on the device, or an argument names the device."""
        names = (leaf for leaf in (*self.args, *self.kwargs.values()) if isinstance(leaf, (str, torch.device)))
        tensors = (*self.operands, *self.out, *self.parameters)
        return any(tensor.device.type == DEVICE for tensor in tensors) or any(
            str(name).startswith(DEVICE) for name in names
        )

    @functools.cached_property
    def arguments(self):
        """The passed arguments by name, with those of a module's constructor."""
        arguments = bind_signature(self.function, self.args, self.kwargs)
        if arguments is None:
            arguments = _bind_schema(self.api, self.args, self.kwargs)
        return getattr(self.module, "constructor_arguments", {}) | arguments

    @functools.cached_property
    def options(self):
        """The `arguments` that have a default and another value, except dimensions and tensor placement."""
        items = ((name, item) for name, item in self.arguments.items() if name not in _NON_OPTIONS)
        items = ((name, item) for name, item in items if not (self.module and name == "dtype"))
        return {name: item for name, item in items if item.default is not NO_DEFAULT and not _is_default(item)}

    @functools.cached_property
    def dtypes(self):
        """The dtypes of the operands and parameters, or else the `dtype` argument."""
        return {tensor.dtype for tensor in (*self.operands, *self.parameters)} or {self.kwargs.get("dtype")}

    @property
    def is_in_place(self):
        """Whether the call writes to its first operand."""
        flag = self.arguments.get("inplace")
        return bool(flag and flag.value) or (self.api.endswith("_") and not self.api.endswith("__"))

    @property
    def results(self):
        """The tensors in `result`."""
        return list_tensors(self.result)

    def get_value(self, name, default=None):
        """Return the value of the argument `name`, or `default` if it was not passed."""
        return self.arguments[name].value if name in self.arguments else default

    def replace_argument(self, name, value):
        """Return `(args, kwargs)` with `value` for the passed argument `name`."""
        key = self.arguments[name].key
        if isinstance(key, int):
            return (*self.args[:key], value, *self.args[key + 1 :]), self.kwargs
        return self.args, self.kwargs | {key: value}

    def run(self, args=None, kwargs=None):
        """Call `function` with `args` and `kwargs`, by default the original ones, and return its result."""
        return self.function(*(self.args if args is None else args), **(self.kwargs if kwargs is None else kwargs))
