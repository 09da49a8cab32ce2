"""The `hccl` stand-in: a process group backend for device tensors that communicates through gloo on loopback.

Each c10d operator runs on CPU aliases of its tensors. Collectives complete before they return; point-to-point
operations do not, because both ranks may start with a send. As with HCCL, the backend rejects CPU tensors.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future

_POINT_TO_POINT_OPERATORS = ("send", "recv_")
_backends: list[Any] = []
"""Retains each backend: its destructor holds the GIL while it joins a thread that may need it to free a tensor."""
# Module-level, because destroying a `Library` removes its registrations.
_library, _fallback_library = torch.library.Library("c10d", "IMPL"), torch.library.Library("_", "IMPL")


def is_hccl_available() -> bool:
    """Return True, as torch_npu does."""
    return True


def register_backend() -> None:
    """Register the backend `hccl`, and replace the device kernel of each c10d operator. Call it once."""
    dist.Backend.register_backend("hccl", _create_gloo_backend, devices=["npu"])
    dist.is_hccl_available = is_hccl_available
    with contextlib.suppress(RuntimeError):  # newer releases of torch have this fallback
        _fallback_library.fallback(torch.library.fallthrough_kernel, "AutogradPrivateUse1")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about replacing torch's kernels
        for name in torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1"):
            if name.startswith("c10d::"):
                _library.impl(name, functools.partial(_run_operator, name.removeprefix("c10d::")), "PrivateUse1")


def _create_gloo_backend(store: Any, rank: int, world_size: int, timeout: Any) -> Any:
    """Return a gloo backend that listens on 127.0.0.1."""
    options = dist.ProcessGroupGloo._Options()
    options._devices, options._timeout = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")], timeout
    _backends.append(dist.ProcessGroupGloo(store, rank, world_size, options))
    return _backends[-1]


def _create_cpu_group(boxed_group: Any) -> Any:
    """Return a process group that serves CPU tensors with the backend that `boxed_group` has for the device."""
    group = dist.ProcessGroup.unbox(boxed_group)
    cpu_group = dist.ProcessGroup(dist.HashStore(), group.rank(), group.size())
    backend = group._get_backend(torch.device("npu"))
    cpu_group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, backend)
    return cpu_group


def _alias_on_cpu(value: Any) -> Any:
    """Return `value`, with each tensor in it replaced by a CPU tensor that shares and retains its memory."""
    if isinstance(value, list):
        return list(map(_alias_on_cpu, value))
    if not isinstance(value, torch.Tensor):
        return value
    if value.device.type != "npu":
        raise RuntimeError(f"Expected all tensors to be on the same device, but found npu and {value.device}")
    storage = value.untyped_storage()
    cpu_storage = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    alias = torch.empty(0, dtype=value.dtype, device="cpu")
    alias.set_(cpu_storage, value.storage_offset(), value.shape, value.stride())
    alias.device_tensor = value
    return alias


def _flatten_tensors(value: Any) -> list[Any]:
    """Return the tensors of `value`, which is a tensor or a nested list of them."""
    return [tensor for item in value for tensor in _flatten_tensors(item)] if isinstance(value, list) else [value]


def _run_operator(name: str, *args: Any) -> Any:
    """Implement the c10d operator `name` for the device, whose first argument holds the output tensors."""
    if name == "recv_any_source_":
        raise RuntimeError("ProcessGroupHCCL does not support recv")
    operator = getattr(torch.ops.c10d, name).default
    with torch.no_grad(), torch._C._DisableTorchDispatch():
        arguments = {spec.name: _alias_on_cpu(value) for spec, value in zip(operator._schema.arguments, args)}
        group = _create_cpu_group(arguments["process_group"])
        arguments["process_group"] = group.boxed()
        if name in _POINT_TO_POINT_OPERATORS:
            return operator(*arguments.values())
        try:
            _run_collective(name, group, arguments)
        except RuntimeError as error:
            if "ReduceOp.AVG" not in str(error):  # gloo rejects it before it communicates
                raise
            _run_collective(name, group, {**arguments, "reduce_op": torch.classes.c10d.ReduceOp()})  # the sum
            for output in _flatten_tensors(next(iter(arguments.values()))):
                output.copy_(output / group.size())
    future = torch.futures.Future()
    future.set_result(_flatten_tensors(args[0]))
    work = _create_work_from_future(future).boxed()
    return work if len(operator._schema.returns) == 1 else (args[0], work)


def _run_collective(name: str, group: Any, arguments: dict[str, Any]) -> None:
    """Run the collective `name` on the CPU `group` and wait for it, emulating what HCCL has and gloo lacks."""
    outputs, inputs = list(arguments.values())[:2]
    if "reduce_scatter" in name:
        for output, source in zip(_flatten_tensors(outputs), inputs if isinstance(inputs, list) else [inputs]):
            _reduce_scatter(group, output, _flatten_tensors(source), arguments["reduce_op"])
    elif name == "alltoall_":
        sizes = [[tensor.numel() for tensor in tensors] for tensors in (outputs, inputs)]
        received = inputs[0].new_empty(sum(sizes[0]))
        group.alltoall_base(received, torch.cat([tensor.flatten() for tensor in inputs]), *sizes).wait()
        for output, chunk in zip(outputs, received.split(sizes[0])):
            output.copy_(chunk.view_as(output))
    elif name == "_allgather_base_":  # gloo requires concatenation along the first dimension
        group._allgather_base(outputs.view(-1), inputs.flatten()).wait()
    else:
        result = getattr(torch.ops.c10d, name).default(*arguments.values())
        dist.Work.unbox(result[-1] if isinstance(result, tuple) else result).wait()


def _reduce_scatter(group: Any, output: Any, inputs: list[Any], reduce_op: Any) -> None:
    """Reduce the concatenation of `inputs` over `group`, and copy this rank's part into `output`."""
    values = torch.cat([tensor.flatten() for tensor in inputs])
    operator = torch.ops.c10d.allreduce_
    options = {"sparse_indices": None, "timeout": -1}
    dist.Work.unbox(operator([values], group.boxed(), reduce_op, **options)[1]).wait()
    sizes = [tensor.numel() for tensor in inputs] if len(inputs) > 1 else [output.numel()] * group.size()
    output.copy_(values.split(sizes)[group.rank()].view_as(output))
