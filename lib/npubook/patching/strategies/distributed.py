"""The strategy that uses HCCL and torch_npu's distributed decorators in place of NCCL's if there is an NPU."""

import ast
from collections.abc import Iterable, Iterator

from npubook.patching.source_file import (
    HAS_NPU,
    HCCL_OR_NCCL,
    TextEdit,
    UpstreamTestFile,
    replace_node,
    require_import,
)
from npubook.patching.strategies.cuda_guards import find_outer_conditions
from npubook.util.python_ast import get_dotted_name

_NPU_DECORATOR_MODULE = "torch_npu.testing.common_distributed"
_BACKEND_CONDITION = f'skipUnless({HAS_NPU} or torch.distributed.is_nccl_available(), "requires HCCL or NCCL")'


def replace_nccl(file: UpstreamTestFile, nodes: Iterable[ast.AST]) -> Iterator[TextEdit]:
    """Yield edits for `"nccl"`, `Backend.NCCL`, `requires_nccl()`, `skip_if_lt_x_gpu` and `with_comms`.

    Searches `nodes` and the test class's decorators. `with_comms` is kept if it has arguments, which torch_npu's lacks,
    or if `file` defines it.
    """
    for node in (*nodes, *find_outer_conditions(file)):
        name = get_dotted_name(node) if isinstance(node, ast.Name | ast.Attribute) else ""
        if isinstance(node, ast.expr) and (getattr(node, "value", None) == "nccl" or name.endswith("Backend.NCCL")):
            if not isinstance(file.parents[node], ast.JoinedStr):
                yield replace_node(node, HCCL_OR_NCCL, "hccl")
        elif isinstance(node, ast.Call) and get_dotted_name(node.func) == "requires_nccl":
            yield require_import(replace_node(node, _BACKEND_CONDITION, "hccl"), "unittest", "skipUnless")
        elif isinstance(node, ast.Name) and name == "skip_if_lt_x_gpu" and _is_imported_from_torch(file, name):
            edit = replace_node(node, f"(skipIfUnsupportMultiNPU if {HAS_NPU} else {name})", "hccl")
            yield require_import(edit, _NPU_DECORATOR_MODULE, "skipIfUnsupportMultiNPU")
        elif isinstance(node, ast.Name) and name == "with_comms" and _is_imported_from_torch(file, name):
            if isinstance(file.parents[node], ast.Call):
                continue
            edit = replace_node(node, f"(with_npu_comms if {HAS_NPU} else {name})", "hccl")
            yield require_import(edit, _NPU_DECORATOR_MODULE, "with_comms as with_npu_comms")


def _is_imported_from_torch(file: UpstreamTestFile, name: str) -> bool:
    """Return whether `file` imports `name` from a submodule of torch at its top level."""
    imports = (node for node in file.tree.body if isinstance(node, ast.ImportFrom))
    return any(alias.name == name for node in imports if str(node.module).startswith("torch.") for alias in node.names)
