"""Classifies native code, which is not analyzed, by the name and type annotations in its stub."""

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from npubook.inference.namespaces import Class
from npubook.util import python_ast

_DEVICE_KEYWORD = re.compile(
    r"cuda|cudnn|xpu|(?<![a-z])(mps|hpu)|mtia|npu\b|nccl|accelerator|privateuse|device|(?<!file)(?<!std_)stream", re.I
)
# Switches that select among the kernels of a compute backend.
_KERNEL_SWITCH = re.compile(r"determin|matmul_precision|sdp|blas|tf32|qengine|\._cpu\.|denormal")
# Native code that works on host objects only, although its stubs have `Any` types or are incomplete.
_HOST_CODE = re.compile(
    r"\._(NodeBase|NodeIter|fx_map_\w+|WorkerServer)\b|c10d\.\w*Store\b|\.(gather|symbolize)_tracebacks?$|\.PyTorchFileReader\b"
    r"|\._(set|remove)_worker_(pids|signal_handlers)$|\._?has_torch_function\w*$|\._get_function_stack_at$"
    r"|\._get_dispatch_mode$|\._InferenceMode\b|_saved_tensors_hooks_(dis|en|get_dis)able|check_sparse_tensor_invariants$"
    r"|\._jit_get_(schemas_for_operator|operation)$|\._C\.(Argument|FunctionSchema|JitType)\b|\.Tag\b|\._monitor\."
)
_DEVICE_SUBSYSTEM = re.compile(r"jit|script|rpc|c10d|dispatch|backward|engine|tensor|profil|kineto|_nn\.", re.I)
_DEVICE_TYPE = re.compile(r"Tensor(?![a-zA-Z])|Storage|[dD]evice|Stream|Generator(?!\[)|ProcessGroup|\bWork\b")
# Plain values can still select a kernel, or affect a device through the profiler, the dispatcher or a compiler.
_DEVICE_CONFIG_KEYWORD = re.compile(
    r"precision|linalg|autocast|openmp|cpu|fus(ion|er)|default_"
    r"|seed|rng|dispatch|profil|kineto|itt|jit|script|dynamo|functorch|rpc|distributed_autograd|c10d\.(?!\w*Store)"
    r"|backward|engine|cache|memory|alloc|storage|tensor|_nn\.|config|thread|parallel",
    re.I,
)
_PLAIN_DATA_UNION = re.compile(r"Union\[[^]]*\b(bytes|str)\b[^]]*\]")
"""A union that accepts `bytes` or `str`, so that a tensor among its members does not prove device access."""
_UNSPECIFIED_TYPE = re.compile(r"\b(Any|object|_?[A-Z])\b|\?")

StubKind = Literal["device_path", "host_call", "native_call"]


def classify_stub(name: str, nodes: Sequence[ast.AST], owner: Class | None = None) -> StubKind:
    """Classify a native function, attribute or class by its declaration.

    Args:
        name: Its dotted name.
        nodes: Its declarations in the stub, one per overload; empty if it is not declared.
        owner: The class of which it is a member or the constructor.

    Returns:
        `device_path` if its name or types involve a device or a choice of kernels,
        `host_call` if it handles only host values, as the accessor of any other flag does,
        and `native_call` if the declaration does not show which.
    """
    if _HOST_CODE.search(name) or (owner and _HOST_CODE.search(owner.name)):
        return "host_call"
    types = " ".join(map(_format_annotations, nodes)) or "?"
    owner_name = owner.node.name if owner else ""
    # Reading a switch selects no kernel.
    has_device_name = has_device_keyword(name) or (_KERNEL_SWITCH.search(name) and "._get_" not in name)
    if has_device_name or _DEVICE_TYPE.search(f"{owner_name} {_PLAIN_DATA_UNION.sub('', types)}"):
        return "device_path"
    if not owner and nodes and all(_is_flag_accessor(node) for node in nodes):
        return "host_call"
    bases = owner.source_mro if owner else ()
    member_types = " ".join(_format_annotations(base.node) for base in bases if base.module.is_stub)
    is_uncertain = _UNSPECIFIED_TYPE.search(types) or _DEVICE_CONFIG_KEYWORD.search(name)
    return "native_call" if is_uncertain or _DEVICE_TYPE.search(f"{types} {member_types}") else "host_call"


def _is_flag_accessor(node: ast.AST) -> bool:
    """Return whether `node` declares a setter of only truth values, or a getter of one that has no parameters."""
    if not isinstance(node, python_ast.FUNCTION_NODES):
        return False
    types = _format_annotations(node).replace("_bool", "bool").split()
    is_setter = bool(node.args.args and re.search(r"_(set|override)_", node.name)) and set(types) <= {"bool", "None"}
    return is_setter or (not node.args.args and types == ["bool"])


def has_device_keyword(name: str) -> bool:
    """Return whether `name` refers to a device, a stream or a device backend."""
    return bool(_DEVICE_KEYWORD.search(name))


def is_device_subsystem(name: str) -> bool:
    """Return whether the native `name` is in a part of torch that mostly handles tensors, such as TorchScript."""
    return bool(_DEVICE_SUBSYSTEM.search(name))


def has_device_type(annotation: ast.expr) -> bool:
    """Return whether `annotation` names a type that is bound to a device, such as a tensor, storage or stream."""
    return bool(_DEVICE_TYPE.search(ast.unparse(annotation)))


@functools.cache
def _format_annotations(node: ast.AST) -> str:
    """Join the annotations in the declaration `node`, with `?` for each missing one; `-` if it needs none."""
    return " ".join(ast.unparse(annotation) if annotation else "?" for annotation in _iter_annotations(node)) or "-"


def _iter_annotations(node: ast.AST) -> Iterator[ast.expr | None]:
    """Yield the annotations of a function, a variable or a class's members; None for an unannotated parameter."""
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            yield from _iter_annotations(member)
    elif isinstance(node, ast.AnnAssign):
        yield node.annotation
    elif isinstance(node, python_ast.FUNCTION_NODES):
        parameters = (child for child in ast.walk(node.args) if isinstance(child, ast.arg))
        yield from (arg.annotation for arg in parameters if arg.annotation or arg.arg not in ("self", "cls"))
        yield from filter(None, [node.returns])
