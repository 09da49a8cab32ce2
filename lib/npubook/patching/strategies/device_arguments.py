"""The strategy that creates a test's tensors and modules on the device, with `device=`, `.npu()` and `.to()`.

In every function, `device` is the source text of the expression that gives the device.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from npubook.patching.source_file import (
    NPU_LITERAL,
    TextEdit,
    UpstreamTestFile,
    get_end_position,
    insert_text,
    replace_node,
)
from npubook.util.python_ast import get_dotted_name, get_last_name, get_root_name, iter_targets

_TENSOR_FACTORY = re.compile(
    r"torch\.(tensor|as_tensor|asarray|scalar_tensor|rand|randn|randint|randperm|ones|zeros|empty|empty_strided|full"
    r"|eye|arange|linspace|logspace|sparse_\w+_tensor|\w+_window|tri[lu]_indices|nested\.nested_tensor|Generator"
    r"|UntypedStorage)"
)
_CPU_TENSOR_FACTORY = re.compile(
    r"torch\.(from_numpy|(Float|Double|Half|BFloat16|Long|Int|Short|Char|Byte|Bool)?Tensor)"
)
_LAYER_CLASS = re.compile(r"(torch\.)?nn\.(?!Parameter$|Buffer$|Uninit|Module$)[A-Z]\w*")
_MODEL_VARIABLE = re.compile(r"(?i)(\w+_)?(m|mod|model|module|net)\d*")
_TRANSFER_METHODS = ("to", "cuda", "npu", "cpu", "to_empty")


def collect_api_inputs(file: UpstreamTestFile, api_short_name: str) -> list[ast.AST]:
    """Return the nodes of the test's expressions whose values may flow into a usage of `api_short_name`."""
    assert file.function_node
    assignments = [node for node in ast.walk(file.function_node) if isinstance(node, ast.Assign)]
    usages = (node for node in ast.walk(file.function_node) if isinstance(node, ast.Call | ast.Attribute))
    inputs = [node for usage in usages if get_last_name(usage) == api_short_name for node in ast.walk(usage)]
    for node in inputs:  # the loop appends to `inputs`
        for assignment in list(assignments) if isinstance(node, ast.Name) else ():
            if get_last_name(node) in map(get_root_name, iter_targets(assignment)):
                assignments.remove(assignment)
                inputs += ast.walk(assignment.value)
    return inputs


def collect_table_rows(file: UpstreamTestFile, names: Collection[str]) -> list[ast.AST]:
    """Return the nodes of the table rows that mention one of `names`, in the tables and helpers that the test uses.

    A row is an element of a list or tuple of several elements that is assigned at module level or returned.
    """
    returns = (node for helper in file.find_helpers() for node in ast.walk(helper) if isinstance(node, ast.Return))
    values = [*(node.value for node in file.find_tables()), *(node.value for node in returns)]
    tables = [value for value in values if isinstance(value, ast.List | ast.Tuple)]
    rows = [list(ast.walk(row)) for table in tables if table.elts[1:] for row in table.elts]
    return [node for row in rows if any(get_last_name(node) in names for node in row) for node in row]


def move_data_to_device(file: UpstreamTestFile, nodes: Iterable[ast.AST], device: str) -> Iterator[TextEdit]:
    """Yield an edit that puts on `device` the result of each call in `nodes` that creates a tensor or module.

    Submodules, which move with their parent, and calls with a fixed device (see `_is_device_fixed`) are skipped.
    """
    module_classes = _find_module_classes(file)
    for node in nodes:
        if not isinstance(node, ast.Call) or _is_device_fixed(file, node):
            continue
        callee = get_dotted_name(node.func)
        if _TENSOR_FACTORY.fullmatch(callee) and not (callee == "torch.Generator" and node.args):
            yield _add_device_argument(file, node, device)
        elif _CPU_TENSOR_FACTORY.fullmatch(callee) or _is_root_module_call(file, node, module_classes):
            yield insert_text(get_end_position(node), ".npu()" if device == NPU_LITERAL else f".to({device})", "move")


def creates_input_tensor(file: UpstreamTestFile) -> bool:
    """Return whether the test or one of its helpers creates a tensor outside a constructor."""
    assert file.function_node
    nodes = (node for scope in (file.function_node, *file.find_helpers()) for node in ast.walk(scope))
    return any(
        (_TENSOR_FACTORY.fullmatch(callee := get_dotted_name(node.func)) or _CPU_TENSOR_FACTORY.fullmatch(callee))
        and not any(getattr(ancestor, "name", "") == "__init__" for ancestor in file.iter_ancestors(node))
        for node in nodes
        if isinstance(node, ast.Call)
    )


def _is_device_fixed(file: UpstreamTestFile, call: ast.Call) -> bool:
    """Return whether `call` must not be given a device.

    That is the case if it has a `device`, `out`, `pin_memory` or `**` argument, if a method such as `.to(device)` or
    `.cpu()` moves its result, or if it precedes the test's body, as in a decorator, where no device variable may exist.
    """
    parent = file.parents[call]
    if isinstance(parent, ast.Attribute) and parent.attr in _TRANSFER_METHODS:
        transfer = file.parents.get(parent)
        arguments = map(ast.unparse, transfer.args) if isinstance(transfer, ast.Call) else [""]
        is_dtype_cast = parent.attr == "to" and all(re.search(r"^torch\.|dtype", text) for text in arguments)
        if not is_dtype_cast:
            return True
    test = file.function_node
    if test and test in file.iter_ancestors(call) and call.lineno < test.body[0].lineno:
        return True
    return any(keyword.arg in ("device", "out", "pin_memory", None) for keyword in call.keywords)


def _add_device_argument(file: UpstreamTestFile, call: ast.Call, device: str) -> TextEdit:
    """Return an edit that appends `device=` to the arguments of `call`, before any trailing comma.

    The argument gets its own line if the other arguments and the closing parenthesis have one each.
    """
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    line, column = get_end_position(call)
    if not arguments:
        return insert_text((line, column - 1), f"device={device}", "device_argument")
    last_argument, indent = max(arguments, key=get_end_position), " " * min(node.col_offset for node in arguments)
    is_one_per_line = len({node.lineno for node in arguments}) == len(arguments)
    separator = f",\n{indent}" if is_one_per_line and get_end_position(last_argument)[0] < line else ", "
    return insert_text(file.find_argument_end(call, last_argument), f"{separator}device={device}", "device_argument")


def _find_module_classes(file: UpstreamTestFile) -> set[str]:
    """Return the names of the classes in `file` that derive from `nn.Module`."""
    names = {"Module", "ScriptModule"}
    for node in sorted(file.classes, key=lambda node: node.lineno):
        if any(get_last_name(base) in names or _LAYER_CLASS.fullmatch(get_dotted_name(base)) for base in node.bases):
            names.add(node.name)
    return names & {node.name for node in file.classes}


def _is_root_module_call(file: UpstreamTestFile, call: ast.Call, module_classes: set[str]) -> bool:
    """Return whether `call` creates an `nn.Module` outside any `__init__` and any other module's constructor call.

    A module is recognized as an `nn` layer, one of `module_classes`, or a capitalized callee whose result is assigned
    to a variable named like `model` or `net`.
    """

    def creates_module(node: ast.AST) -> bool:
        """Return whether `node` calls a class that matches `_LAYER_CLASS` or is in `module_classes`."""
        callee = get_dotted_name(node.func) if isinstance(node, ast.Call) else ""
        return bool(_LAYER_CLASS.fullmatch(callee)) or callee in module_classes

    parent = file.parents[call]
    has_model_name = isinstance(parent, ast.Assign) and _MODEL_VARIABLE.fullmatch(get_last_name(parent.targets[0]))
    if not (creates_module(call) or (has_model_name and get_last_name(call)[:1].isupper())):
        return False
    ancestors = file.iter_ancestors(call)
    return not any(creates_module(node) or getattr(node, "name", "") == "__init__" for node in ancestors)


def insert_cpu_before_numpy(nodes: Iterable[ast.AST]) -> Iterator[TextEdit]:
    """Yield an edit that turns `.numpy` into `.cpu().numpy` for each one in `nodes` that does not follow `.cpu()`."""
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr == "numpy" and get_last_name(node.value) != "cpu":
            line, column = get_end_position(node)
            yield insert_text((line, column - len("numpy")), "cpu().", "move")


def replace_cpu_strings(nodes: Iterable[ast.AST], device: str) -> Iterator[TextEdit]:
    """Yield an edit that replaces the value of each `device="cpu"` argument in `nodes` with `device`."""
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == "device" and getattr(node.value, "value", None) == "cpu":
            yield replace_node(node.value, device, "device_argument")
