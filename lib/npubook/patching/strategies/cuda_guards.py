"""The strategy that makes conditions, decorators and instantiations which require CUDA also accept the NPU."""

import ast
import re
from collections.abc import Iterable, Iterator

from npubook.patching.source_file import (
    DECORATOR_MODULE,
    HAS_NPU,
    TextEdit,
    UpstreamTestFile,
    get_end_position,
    insert_text,
    replace_node,
    require_import,
)
from npubook.util.python_ast import get_dotted_name, get_last_name

_CUDA_FLAG = re.compile(r"(\w+\.)?(TEST|RUN|HAS)_CUDA(_GRAPH|_HALF)?")
_MULTI_GPU_FLAG = re.compile(r"(\w+\.)?(TEST_MULTIGPU|RUN_CUDA_MULTI_GPU)")
_AVAILABILITY_QUERY = re.compile(r"torch\.cuda\.is_available|[\w.]+\.is_nccl_available")


def extend_cuda_guards(file: UpstreamTestFile, nodes: Iterable[ast.AST]) -> Iterator[TextEdit]:
    """Yield edits that make each CUDA flag, CUDA or NCCL availability query, and `onlyCUDA` also accept the NPU.

    Searches `nodes`, the test class's decorators, and the module-level conditions that skip the tests of `file`.
    """
    for node in (*nodes, *find_outer_conditions(file)):
        if isinstance(node, ast.expr) and (npu_condition := _get_npu_condition(node)):
            parent, condition = file.parents[node], f"{file.get_source(node)} or {npu_condition}"
            if not ast.unparse(parent).startswith(f"{ast.unparse(node)} or {HAS_NPU}"):  # a previous patch's edit
                needs_parentheses = not isinstance(parent, ast.If | ast.Call)
                yield replace_node(node, f"({condition})" if needs_parentheses else condition, "cuda_guard")
        elif isinstance(node, ast.Name) and node.id == "onlyCUDA":
            edit = replace_node(node, "onlyCUDAAndPRIVATEUSE1", "cuda_guard")
            yield require_import(edit, DECORATOR_MODULE, edit.text)


def _get_npu_condition(node: ast.expr) -> str | None:
    """Return the source of the NPU's equivalent of the CUDA condition `node`, or None if it is no such condition."""
    if isinstance(node, ast.Call):
        return HAS_NPU if _AVAILABILITY_QUERY.fullmatch(get_dotted_name(node.func)) else None
    if not isinstance(getattr(node, "ctx", None), ast.Load):
        return None
    if _MULTI_GPU_FLAG.fullmatch(get_dotted_name(node)):
        return f"({HAS_NPU} and torch.npu.device_count() > 1)"
    return HAS_NPU if _CUDA_FLAG.fullmatch(get_dotted_name(node)) else None


def find_outer_conditions(file: UpstreamTestFile) -> Iterator[ast.AST]:
    """Yield the nodes of the test class's decorators, and of the conditions that skip or omit the class.

    These are an `if` around the class, and one such as `if not TEST_CUDA: TestCase = NoTest`.
    """
    for decorator in file.class_node.decorator_list if file.class_node else ():
        yield from ast.walk(decorator)
    for node in file.tree.body:
        if isinstance(node, ast.If) and (file.class_node in node.body or _skips_file(node)):
            yield from ast.walk(node.test)


def _skips_file(statement: ast.If) -> bool:
    """Return whether the module-level `statement`, which must not define tests itself, can skip all tests."""
    has_classes = any(isinstance(node, ast.ClassDef) for node in statement.body)
    return not has_classes and bool(re.search(r"\bNoTest\b|\bSkipTest\b|sys\.exit", ast.unparse(statement)))


def extend_only_for(file: UpstreamTestFile) -> Iterator[TextEdit]:
    """Yield an edit that adds `"npu"` to the `only_for` devices of the test class's instantiation, if CUDA is one.

    The devices may be a literal, or a module-level variable.
    """
    variables = {
        get_dotted_name(node.targets[0]): node.value for node in file.tree.body if isinstance(node, ast.Assign)
    }
    for call in (node.value for node in file.tree.body if isinstance(node, ast.Expr)):
        if not (isinstance(call, ast.Call) and get_last_name(call) == "instantiate_device_type_tests" and call.args):
            continue
        if not (file.class_node and get_dotted_name(call.args[0]) == file.class_node.name):
            continue
        for devices in (keyword.value for keyword in call.keywords if keyword.arg == "only_for"):
            devices = variables.get(devices.id, devices) if isinstance(devices, ast.Name) else devices
            elements = devices.elts if isinstance(devices, ast.Tuple | ast.List) else [devices]
            names = {element.value for element in elements if isinstance(element, ast.Constant)}
            if "cuda" not in names or names & {"npu", "privateuse1"}:
                continue
            if isinstance(devices, ast.Constant):
                yield replace_node(devices, f'({file.get_source(devices)}, "npu")', "only_for")
            else:
                yield insert_text(get_end_position(elements[-1]), ', "npu"', "only_for")
