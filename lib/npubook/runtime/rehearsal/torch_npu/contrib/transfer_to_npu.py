"""Redirects CUDA calls to the rehearsal device on import. As in torch_npu, CPU tensors stay on the CPU.

If PyTorch's test framework is imported afterwards, it also instantiates the `_cuda` variants, which use this device.
"""

import functools
from typing import Any

import torch
import torch._dynamo  # its tables must reference the original, unwrapped functions
from torch.nn.parameter import UninitializedTensorMixin
from torch.utils._device import DeviceContext, _device_constructors

from .. import npu
from ..utils import _dynamo

_LIKE_FACTORIES = ("empty_like", "full_like", "ones_like", "rand_like", "randint_like", "randn_like", "zeros_like")
_FUNCTIONS = ("normal", "load", "set_default_device", "get_device_module", "get_autocast_dtype", "set_autocast_dtype")
_METHODS = ("new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros", "to", "pin_memory")
_DEVICE_FUNCTIONS = (
    *("set_device", "synchronize", "current_stream", "default_stream", "can_device_access_peer", "utilization"),
    *("get_device_capability", "get_device_name", "get_device_properties", "mem_get_info", "caching_allocator_alloc"),
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "memory_stats"),
    *("memory_summary", "reset_max_memory_allocated", "reset_max_memory_cached", "reset_peak_memory_stats"),
    "set_per_process_memory_fraction",
)
"""The functions of `torch.cuda` whose device argument torch_npu redirects; the others reject `"cuda"`."""
_NOT_REDIRECTED = {"asarray", "empty_permuted", "sparse_bsc_tensor", "sparse_bsr_tensor", "sparse_csc_tensor"}
"""torch_npu omits these factories, so `device="cuda"` fails in them on an NPU host."""


def _replace_cuda(value: Any) -> Any:
    """Return `value` with `npu` in place of `cuda` if it is a string, a device or a dict of those; else unchanged."""
    if isinstance(value, str):
        return value.replace("cuda", "npu")
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, dict):  # a map_location
        return {_replace_cuda(source): _replace_cuda(target) for source, target in value.items()}
    return value


def _redirect_functions(owner: Any, *names: str) -> None:
    """Replace the attributes `names` of the module or class `owner` by wrappers from `_wrap_function`."""
    for name in names:
        setattr(owner, name, _wrap_function(getattr(owner, name)))


def _wrap_function(original: Any) -> Any:
    """Return a wrapper of `original` that replaces CUDA by NPU in positional arguments and in device keywords."""

    @functools.wraps(original)
    def call_on_npu(*args: Any, **kwargs: Any) -> Any:
        """Call `original` with CUDA replaced by NPU in `args` and in `device`, `device_type` and `map_location`."""
        for key in kwargs.keys() & {"device", "device_type", "map_location"}:
            kwargs[key] = _replace_cuda(kwargs[key])
        return original(*map(_replace_cuda, args), **kwargs)

    return call_on_npu


def _create_proxy_class(base: Any) -> Any:
    """Return a subclass whose constructor redirects devices, and of which every `base` object is an instance."""
    instance_check = {"__instancecheck__": lambda cls, instance: isinstance(instance, base)}
    metaclass = type("ProxyMetaclass", (type(base),), instance_check)
    return metaclass(base.__name__, (base,), {"__new__": _wrap_function(base.__new__), "__module__": "torch"})


def _redirect_autocast() -> None:
    """Redirect the autocast functions to the NPU, including calls that omit the device type and so mean CUDA."""
    is_enabled, set_enabled = _wrap_function(torch.is_autocast_enabled), _wrap_function(torch.set_autocast_enabled)

    def set_autocast_enabled(*args: Any, **kwargs: Any) -> None:
        """Call the original `torch.set_autocast_enabled`, with the device type `npu` if only one argument is given."""
        device_type = ("npu",) if len(args) + len(kwargs) == 1 else ()
        set_enabled(*device_type, *args, **kwargs)

    torch.is_autocast_enabled = lambda device_type=None: is_enabled(device_type or "npu")
    torch.set_autocast_enabled = set_autocast_enabled
    _redirect_functions(torch.amp.autocast, "__init__")
    _redirect_functions(torch.amp, "custom_fwd", "custom_bwd")


def _redirect_cuda() -> None:
    """Monkey-patch torch's factories, tensor and module methods and `torch.cuda` to use the rehearsal device.

    It also redirects autocast, `torch.Generator` and `torch.Event`. It makes `torch.jit.script_method` return its
    argument, and `torch.jit.script` too unless `use_jit_script` is set.
    """
    factories = {factory.__name__ for factory in _device_constructors() if vars(torch).get(factory.__name__) is factory}
    _redirect_functions(torch, *(factories - _NOT_REDIRECTED), *_LIKE_FACTORIES, *_FUNCTIONS)
    _redirect_functions(torch.Tensor, *_METHODS)
    _redirect_functions(torch.fft, "fftfreq", "rfftfreq")
    _redirect_functions(torch.nn.Module, "to", "to_empty")
    _redirect_functions(torch.UntypedStorage, "__new__")
    _redirect_functions(DeviceContext, "__init__")
    _redirect_autocast()
    for name in npu.__all__:
        setattr(torch.cuda, name, getattr(npu, name))
        if name in torch.cuda.random.__all__:
            setattr(torch.cuda.random, name, getattr(npu, name))
    _redirect_functions(torch.cuda, *_DEVICE_FUNCTIONS)
    _redirect_functions(npu.device, "__init__")
    torch.cuda.CUDAGraph = npu.NPUGraph
    torch.Tensor.cuda, torch.Tensor.is_cuda = torch.Tensor.npu, torch.Tensor.is_npu
    torch.TypedStorage.is_cuda = torch.TypedStorage.is_npu
    torch.nn.Module.cuda = torch.nn.Module.npu
    torch.Generator, torch.Event = _create_proxy_class(torch.Generator), _create_proxy_class(torch.Event)
    torch._utils._get_available_device_type = lambda: "npu"
    torch._C._cuda_getCompiledVersion = lambda: 0  # on an NPU host, torch_env_patch.sh removes the call
    UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)
    script = torch.jit.script  # torch_npu also disables scripting, unless `use_jit_script` is set
    torch.jit.script = lambda code, *args, **kwargs: script(code, *args, **kwargs) if _dynamo.use_jit_script else code
    torch.jit.script_method = lambda method: method


_redirect_cuda()
