"""Finds sample calls of an API in PyTorch's OpInfo and ModuleInfo tables, or else among generic ones."""

import contextlib
import itertools
import pkgutil
from dataclasses import dataclass, field

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

from .calls import list_schemas
from .injection import is_module_class

MAX_SAMPLE_COUNT = 60
_NAMESPACES = {"torch", *(f"torch.{name}" for name in ("Tensor", "nn", "nn.functional", "linalg", "fft", "special"))}
_GENERIC_SHAPES = ((4, 4), (2, 4, 4), (2, 4, 4, 4), (2, 4, 4, 4, 4), (4,))


@dataclass(frozen=True)
class Sample:
    """The arguments of a call, with tensors on the CPU."""

    args: tuple
    kwargs: dict = field(default_factory=dict)
    constructor: tuple = ((), {})
    """The `args` and `kwargs` of a module's constructor."""
    module_dtype: torch.dtype = torch.float32
    is_training: bool = True
    runs_backward: bool = False
    is_broadcast: bool = False
    """Whether one operand was cut to a single row, so that it has to be broadcast."""
    is_invalid: bool = False
    """Whether an upstream test expects the call to raise."""


def find_operator_infos(api):
    """Return the OpInfo entries of `api`, of which it may be the method, the in-place form or an alias."""
    name = api.removeprefix("torch.").removeprefix("Tensor.")
    names = {name, name if name.endswith("__") else name.removesuffix("_")}
    return [info for info in op_db if names & {info.name, *(alias.name for alias in info.aliases)}]


def is_candidate(api):
    """Return whether `api` exists, and is a module class of `torch.nn`, or has an OpInfo entry or an aten schema."""
    owner_name, _, name = api.rpartition(".")
    if owner_name not in _NAMESPACES or (value := getattr(pkgutil.resolve_name(owner_name), name, None)) is None:
        return False
    if isinstance(value, type) or owner_name == "torch.nn":
        return is_module_class(value)
    return bool(find_operator_infos(api) or list_schemas(api))


def _take_samples(generate_samples, *args, **kwargs):
    """Return the first samples of `generate_samples(*args, **kwargs)`, up to the first that fails to be built."""
    samples = []
    with contextlib.suppress(Exception):
        for sample in itertools.islice(generate_samples(*args, **kwargs), MAX_SAMPLE_COUNT):
            samples.append(sample)
    return samples


def list_operator_samples(api, injector):
    """Return the samples of the OpInfo entries of `api`, with their invalid ones."""
    samples = []
    for info in find_operator_infos(api):
        dtypes = info.supported_dtypes("cpu")
        dtype = next((item for item in (torch.float32, torch.int64, torch.complex64) if item in dtypes), torch.bool)
        inputs = [(item, False) for item in _take_samples(info.sample_inputs, "cpu", dtype)]
        if info.error_inputs_func:
            inputs += [(item.sample_input, True) for item in _take_samples(info.error_inputs, "cpu")]
        for item, is_invalid in inputs:
            args, kwargs = _reorder_arguments(info, injector, (item.input, *item.args), dict(item.kwargs))
            samples.append(Sample(args, kwargs, is_invalid=is_invalid))
    return samples


def _reorder_arguments(info, injector, args, kwargs):
    """Return the arguments that the entry `info` passes to the API, if it is a lambda that calls it by name."""
    passed_arguments = []

    def capture_arguments(*api_args, **api_kwargs):
        """Record the arguments of the API."""
        passed_arguments.append((api_args, api_kwargs))

    if getattr(info.op, "__name__", "") == "<lambda>" and not injector.api.startswith("torch.Tensor."):
        owner_name, _, name = injector.api.rpartition(".")
        setattr(pkgutil.resolve_name(owner_name), name, capture_arguments)
        with contextlib.suppress(Exception):
            info.op(*args, **kwargs)
        setattr(pkgutil.resolve_name(owner_name), name, injector.function)
    return passed_arguments[0] if passed_arguments else (args, kwargs)


def list_module_samples(module_class):
    """Return the samples of the ModuleInfo entries of `module_class`, with those whose forward pass is invalid."""
    samples = []
    for info in (info for info in module_db if info.module_cls is module_class):
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": True}
        inputs = [(item, False) for item in _take_samples(info.module_inputs_func, info, **options)]
        errors = _take_samples(info.module_error_inputs_func, info, **options)
        for item, is_invalid in inputs + [(error.module_error_input, True) for error in errors]:
            if forward := item.forward_input:
                constructor = item.constructor_input.args, item.constructor_input.kwargs
                samples.append(Sample(forward.args, forward.kwargs, constructor, is_invalid=is_invalid))
    return samples


def list_generic_samples(is_module):
    """Return calls with one or two tensors and small integers, for an API that the tables lack."""
    if is_module:
        constructors = [(args, {}) for args in ((), (2,), (4,), (4, 4), (4, 4, 2))]
        combinations = itertools.product(constructors, _GENERIC_SHAPES, (1, 2))
        return [
            Sample(tuple(torch.randn(shape) for _ in range(count)), {}, item) for item, shape, count in combinations
        ]
    samples = [Sample((5,)), Sample(((2, 3),))]
    for shape, create_tensor in itertools.product(
        _GENERIC_SHAPES[:3], (torch.randn, lambda shape: torch.randint(1, 4, shape))
    ):
        first, second = create_tensor(shape), create_tensor(shape)
        samples += map(Sample, [(first,), (first, second), (first, 1), (first, 0, 1), ([first, second],)])
    return samples
