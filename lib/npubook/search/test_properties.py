"""Static properties of a test: its portability, whether it is safe to run, and what it is about."""

import ast
import re
from typing import Any, NamedTuple

from npubook.model.community_test import CommunityTest, Portability
from npubook.search.subjects import find_named_callees, list_uncalled_names
from npubook.search.subsystems import find_code_subsystems
from npubook.search.test_outline import CodeUnit, FileOutline
from npubook.util import python_ast
from npubook.util.python_ast import get_dotted_name, get_last_name

_SKIP_DECORATOR = re.compile(r"@(unittest\.)?(skip\(|expectedFailure\s)|skipIf\(\s*True")
_OTHER_DEVICE_DECORATOR = re.compile(
    r"@only(CPU|MPS|XPU|HPU|Meta|On)\b|@requires_triton|not (TEST_|HAS_|RUN_)(XPU|MPS)|not torch\.backends\.\w+\.is_av"
)
_CUDA_DECORATOR = re.compile(
    r"@onlyCUDA\b|@requires_(cuda|gpu|nccl)|skip_if_(lt_x|no)_gpu|not (TEST_|HAS_|RUN_)(CUDA|GPU|MULTIGPU)"
    r"|not torch\.cuda\.is_available"
)
_CUDA_FILE_GUARD = re.compile(r"if not TEST_CUDA:\n.*\n\s+TestCase = ")
_CUDA_USAGE = re.compile(r"\.cuda\b|['\"]cuda")
_CUDA_GUARD = re.compile(r"\bif (?!not\b).*(cuda\.is_available|(TEST|HAS|RUN)_CUDA|cuda\.device_count)")
_DOUBLE_DTYPES = {"torch.double", "torch.cdouble", "torch.float64", "torch.complex128"}
DOWNLOAD_OR_PROGRAM_PATTERN = (
    r"download|urlopen|urllib|requests\.|\bhub\b|model_zoo|pretrained|load_inline|cpp_extension|subprocess"
)
"""Matches code that downloads, builds an extension or starts another program, which the audit hook cannot see into."""
_NETWORK_OR_SUBPROCESS = re.compile(
    rf"{DOWNLOAD_OR_PROGRAM_PATTERN}|[\"']https?://|weights=[\"'A-Z]|socket"
    r"|TCPStore|init_process_group|init_rpc|rendezvous|multiprocessing|\bmp\."
)
_MULTIPROCESS_BASE = re.compile(r"MultiProc|MultiThreaded|DTensorTestBase|FSDPTest|RpcAgent|ShardedTensorTestBase")
_OPTIONAL_IMPORT = re.compile(r"\n(import|from) (etcd|hypothesis|onnx\w*|pandas|scipy|torchvision|transformers)\b")
_OPINFO_DECORATORS = ("ops", "modules")


class StaticTestProperties(NamedTuple):
    """What the source text of one test shows, independent of any API."""

    line: int
    line_count: int
    portability: Portability
    is_runnable: bool
    """Neither its text nor that of the helpers it mentions shows a download, a network connection or a subprocess."""
    iterates_opinfo: bool
    """It has a variant for each entry of an unfiltered operator or module table."""
    named_callees: tuple[str, ...]
    """The result of `find_named_callees`."""
    subsystems: dict[str, str]
    """The result of `find_code_subsystems`."""
    has_optional_dependency: bool = False
    """Its file imports a package that torch does not require, and that a host may therefore lack."""
    named_attributes: tuple[str, ...] = ()
    """Those of `named_callees` that it only reads."""

    def build_test(self, test_id: str, **usage_fields: Any) -> CommunityTest:
        """Build the record of this test; `usage_fields` are the `CommunityTest` fields that depend on the API."""
        return CommunityTest(
            id=test_id,
            line=self.line,
            portability=self.portability,
            runnable=self.is_runnable,
            sweeps=self.iterates_opinfo,
            **usage_fields,
        )


def get_test_properties(outline: FileOutline, test: CodeUnit) -> StaticTestProperties:
    """Return the properties of `test`, a test function in the file of `outline`."""
    node = test.node
    assert isinstance(node, python_ast.FUNCTION_NODES)
    iterates_opinfo = not all(map(_has_filtered_entries, _find_decorator_calls(node, *_OPINFO_DECORATORS)))
    portability = _classify_portability(outline, test, node)
    line_count = test.last_line - node.lineno
    code = "\n".join(outline.module.lines[node.body[0].lineno - 1 : test.last_line])
    callees = find_named_callees(node.name, code)
    attributes = list_uncalled_names(callees, code) if callees else ()
    is_runnable = _is_runnable(outline, test)
    has_dependency = outline.has_match(_OPTIONAL_IMPORT)
    subject = callees, find_code_subsystems(code)
    return StaticTestProperties(
        node.lineno, line_count, portability, is_runnable, iterates_opinfo, *subject, has_dependency, attributes
    )


def _find_decorator_calls(node: python_ast.FunctionNode, *names: str) -> list[ast.Call]:
    """Return the decorators of the function `node` that are calls of one of `names`."""
    return [call for call in node.decorator_list if isinstance(call, ast.Call) and get_last_name(call) in names]


def _has_filtered_entries(decorator: ast.Call) -> bool:
    """Return whether an `@ops(...)` or `@modules(...)` decorator selects entries instead of naming an entire table.

    It does if its first positional argument is a list, a list comprehension or a call, or if it has none.
    """
    return not decorator.args or isinstance(decorator.args[0], ast.ListComp | ast.List | ast.Call)


def _classify_portability(outline: FileOutline, test: CodeUnit, node: python_ast.FunctionNode) -> Portability:
    """Classify the devices that `test` can run on, from its decorators, its body and its class's instantiation.

    `node` is the test's function. An unconditional skip or expected failure gives `skipped`, and a device restriction
    `cuda_only` or `other_device`. Otherwise a test that is instantiated per device and uses its `device` parameter is
    `generic`, or `double_only` if `@dtypes` allows only double precision. Any other test is `cpu_only`, or `cuda_only`
    if it uses CUDA without an availability check.
    """
    lines = outline.module.lines
    decorators = "\n".join(lines[test.first_line - 1 : node.lineno])
    if test.owner:
        decorators += "\n".join(lines[python_ast.get_first_line(test.owner) - 1 : test.owner.lineno])
    body = "\n".join(lines[node.body[0].lineno - 1 : test.last_line])
    if _SKIP_DECORATOR.search(decorators):
        return "skipped"
    instantiation = outline.instantiations.get(test.owner.name, "") if test.owner else ""
    only_for = _resolve_only_for(outline, instantiation)
    if _OTHER_DEVICE_DECORATOR.search(decorators) or (only_for and "cuda" not in only_for):
        return "other_device"
    if only_for or _CUDA_DECORATOR.search(decorators) or outline.has_match(_CUDA_FILE_GUARD):
        return "cpu_only" if "cpu" in only_for and not _CUDA_DECORATOR.search(decorators) else "cuda_only"
    takes_device = any(parameter.arg in ("device", "devices") for parameter in node.args.args)
    if not (instantiation and takes_device and re.search(r"\b(devices?|device_type)\b", body)):
        return "cuda_only" if _CUDA_USAGE.search(body) and not _CUDA_GUARD.search(body) else "cpu_only"
    dtypes_calls = _find_decorator_calls(node, "dtypes")
    is_double_only = dtypes_calls and set(map(get_dotted_name, dtypes_calls[0].args)) <= _DOUBLE_DTYPES
    return "double_only" if is_double_only and "dtypesIfPRIVATEUSE1" not in decorators else "generic"


def _resolve_only_for(outline: FileOutline, instantiation: str) -> str:
    """Return the text of `instantiation` after `only_for`, or the top-level value of the variable that it names."""
    text = instantiation.partition("only_for")[2]
    variable = re.match(r"=(\w+)", text)
    bindings = outline.module.bindings.get(variable[1], ()) if variable else ()
    return " ".join(ast.unparse(node) for node in bindings if isinstance(node, ast.Assign)) or text


def _is_runnable(outline: FileOutline, test: CodeUnit) -> bool:
    """Return whether `test` is safe to run: its path and text suggest no network access, subprocess or C++ build."""
    path = outline.module.path
    if path.startswith(("test/distributed/", "test/cpp")) or "hub" in path or _is_multiprocess(outline, test):
        return False
    return test not in outline.find_matching_tests(_NETWORK_OR_SUBPROCESS)


def _is_multiprocess(outline: FileOutline, test: CodeUnit) -> bool:
    """Return whether `test` may run in a class that starts processes: its own, a base or a subclass in the file."""
    if not outline.has_match(_MULTIPROCESS_BASE):
        return False
    classes = {unit.owner for unit in outline.units if unit.owner}
    families = [{cls.name, *map(get_last_name, cls.bases)} - {"TestCase"} for cls in classes]
    related = {test.owner.name} if test.owner else set().union(*families)
    while connected := [family for family in families if family & related and not family <= related]:
        related = related.union(*connected)
    return any(map(_MULTIPROCESS_BASE.search, related))
