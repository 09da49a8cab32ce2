"""The strategy that replaces hard-coded CUDA devices with `NPU_OR_CUDA`."""

import ast
import re
from collections.abc import Iterator, Sequence

from npubook.patching.source_file import (
    HAS_NPU,
    NPU_OR_CUDA,
    TextEdit,
    UpstreamTestFile,
    get_end_position,
    replace_node,
)
from npubook.util.python_ast import get_dotted_name

_CUDA_MEMBER = re.compile(r"torch\.cuda\.(?!is_available$)\w+")
_NPU_MEMBER_NAMES = {"CUDAGraph": "NPUGraph", "CUDAPluggableAllocator": "NPUPluggableAllocator"}
_DEVICE_INDEX = re.compile(r"\d+|[\w.]*(rank|_id|idx|index)")


def replace_cuda_devices(file: UpstreamTestFile, nodes: Sequence[ast.AST]) -> Iterator[TextEdit]:
    """Yield edits that make the CUDA references in `nodes` of `file` use the device `NPU_OR_CUDA`.

    These are `"cuda"` and `"cuda:N"` strings, f-strings that start with `cuda:`, `.cuda()` calls with at most a device
    index, `.is_cuda`, and `torch.cuda` members other than `is_available`.
    """
    f_string_parts = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in list(ast.walk(node))[1:]}
    for node in (node for node in nodes if node not in f_string_parts):
        if isinstance(node, ast.Constant) and re.fullmatch(r"cuda(:\d+)?", str(node.value)):
            index = str(node.value).removeprefix("cuda")
            yield replace_node(node, f'f"{{{NPU_OR_CUDA}}}{index}"' if index else NPU_OR_CUDA, "cuda_device")
        elif isinstance(node, ast.JoinedStr) and re.match(r"f.cuda:", source := file.get_source(node)):
            yield replace_node(node, source.replace("cuda", f"{{{NPU_OR_CUDA}}}", 1), "cuda_device")
        elif isinstance(node, ast.Call) and (device := _get_transfer_device(node)):
            yield _replace_attribute_name(node.func, f"to({device})", node)
        elif isinstance(node, ast.Attribute) and node.attr == "is_cuda":
            if isinstance(file.parents[node], ast.Call | ast.If | ast.Assert | ast.BoolOp):  # needs no parentheses
                yield _replace_attribute_name(node, f"device.type == {NPU_OR_CUDA}", node)
        elif isinstance(node, ast.Attribute) and _CUDA_MEMBER.fullmatch(name := get_dotted_name(node)):
            if npu_name := _NPU_MEMBER_NAMES.get(node.attr):
                yield replace_node(node, f"(torch.npu.{npu_name} if {HAS_NPU} else {name})", "cuda_device")
            else:
                yield replace_node(node.value, f"torch.get_device_module({NPU_OR_CUDA})", "cuda_device")


def _get_transfer_device(call: ast.Call) -> str | None:
    """Return the source of the device for `.to()` if `call` is `.cuda()` or `.cuda(INDEX)`, and otherwise None."""
    if not (isinstance(call.func, ast.Attribute) and call.func.attr == "cuda") or call.keywords or call.args[1:]:
        return None
    if not call.args:
        return NPU_OR_CUDA
    index = ast.unparse(call.args[0])
    return f"torch.device({NPU_OR_CUDA}, {index})" if _DEVICE_INDEX.fullmatch(index) else None


def _replace_attribute_name(attribute: ast.expr, text: str, last_node: ast.expr) -> TextEdit:
    """Return an edit that puts `text` from the name of `attribute`, after its dot, to the end of `last_node`."""
    assert isinstance(attribute, ast.Attribute)
    line, column = get_end_position(attribute)
    return TextEdit((line, column - len(attribute.attr)), get_end_position(last_node), text, "cuda_device")
