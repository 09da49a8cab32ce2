"""The strategies that avoid the dtypes which a device rejected."""

import ast
from collections.abc import Iterator

from npubook.model.names import DTYPE_IN_TEST_NAME
from npubook.model.run import Run
from npubook.patching.source_file import (
    DECORATOR_MODULE,
    FLOAT_OR_DOUBLE,
    TextEdit,
    UpstreamTestFile,
    get_end_position,
    replace_node,
)
from npubook.util.python_ast import get_dotted_name, get_first_line, get_last_line, get_last_name

_DECORATOR_NAME = "dtypesIfPRIVATEUSE1"
_TABLE_PARAMETERS = {
    "op": "op.formatted_name",
    "module_info": "module_info.formatted_name",
    "optim_info": "optim_info.name",
}
"""For the parameter that receives a table entry, the entry's name as it occurs in the names of the variants."""
_DTYPE_ALIASES = {"float32": "float", "float16": "half", "complex64": "cfloat"}


def get_unsupported_dtypes(run: Run) -> set[str | None]:
    """Return the dtypes that operators rejected in `run`."""
    return {finding.dtype for finding in run.findings if finding.kind == "unsupported_dtype"}


def get_tested_dtypes(run: Run) -> set[str]:
    """Return the dtypes that occur in the names of the test variants of `run`."""
    return {dtype for name in run.results for dtype in DTYPE_IN_TEST_NAME.findall(name)}


def build_dtype_edits(file: UpstreamTestFile, run: Run, table_entry: str | None) -> list[TextEdit]:
    """Return the edits with which the test avoids the dtypes that `run` rejected; empty if no strategy applies.

    `table_entry` is the name of the OpInfo, ModuleInfo or OptimizerInfo entry that drives the test, or None.
    """
    decorator = build_skip_decorator(file, run, table_entry) if table_entry else build_dtypes_decorator(file, run)
    if decorator or table_entry or "float64" not in get_unsupported_dtypes(run) - get_tested_dtypes(run):
        return [decorator] if decorator else []
    return list(_replace_double(file))


def _replace_double(file: UpstreamTestFile) -> Iterator[TextEdit]:
    """Yield edits that replace `torch.double`, `torch.float64` and `.double()` in the test with `FLOAT_OR_DOUBLE`."""
    assert file.function_node
    for node in ast.walk(file.function_node):
        if isinstance(node, ast.Attribute) and get_dotted_name(node) in ("torch.double", "torch.float64"):
            yield replace_node(node, FLOAT_OR_DOUBLE, "float_for_double")
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "double" and not node.args:
            line, column = get_end_position(node.func)
            start = line, column - len("double")
            yield TextEdit(start, get_end_position(node), f"to({FLOAT_OR_DOUBLE})", "float_for_double")


def build_skip_decorator(file: UpstreamTestFile, run: Run, table_entry: str | None) -> TextEdit | None:
    """Return an edit that skips the NPU variants for the dtypes that `run` rejected, of `table_entry` if given.

    Returns None unless `run` is of a real or emulated NPU, and has variants of both a rejected and another dtype.
    """
    assert file.function_node
    parameter = next((node.arg for node in file.function_node.args.args if node.arg in _TABLE_PARAMETERS), None)
    rejected = sorted(get_tested_dtypes(run) & get_unsupported_dtypes(run))
    if not (
        (run.device == "npu" or run.emulation)
        and (parameter or not table_entry)
        and 0 < len(rejected) < len(get_tested_dtypes(run))
    ):
        return None
    entry_name = parameter and _TABLE_PARAMETERS[parameter].replace(parameter, f'params["{parameter}"]', 1)
    lines = [
        "@decorateIf(",
        '    skip("the NPU does not support this dtype"),',
        '    lambda params: params["device"].startswith(("npu", "privateuse1"))',
        *([f'    and {entry_name} == "{table_entry}"'] if table_entry else []),
        f'    and params["dtype"] in [{", ".join(f"torch.{dtype}" for dtype in rejected)}],',
        ")",
    ]
    position, indent = (get_first_line(file.function_node), 0), " " * file.function_node.col_offset
    text = "".join(f"{indent}{line}\n" for line in lines)
    return TextEdit(
        position,
        position,
        text,
        "skip_dtypes",
        (("torch.testing._internal.common_utils", "decorateIf"), ("unittest", "skip")),
    )


def build_dtypes_decorator(file: UpstreamTestFile, run: Run) -> TextEdit | None:
    """Return an edit that restricts the test on the NPU to those of its dtypes that `run` did not reject.

    If all were rejected, float32 or float16 is used if the operators accept it. Returns None if no dtype remains or
    none was rejected, or if the test has no `dtypes` decorator, already has one for the NPU, or does not have exactly
    one dtype in each variant.
    """
    rejected, variant_dtypes = get_unsupported_dtypes(run), [DTYPE_IN_TEST_NAME.findall(name) for name in run.results]
    if not rejected & get_tested_dtypes(run) or any(len(dtypes) != 1 for dtypes in variant_dtypes):
        return None
    # A variant that failed for another reason is kept, since dropping it would hide a finding.
    kept = list(dict.fromkeys(dtype for (dtype,) in variant_dtypes if dtype not in rejected))
    allowlists = [error.accepted for error in run.findings if error.kind == "unsupported_dtype" and error.accepted]
    fallbacks = (dtype for dtype in ("float32", "float16") if all(dtype in allowlist for allowlist in allowlists))
    kept = kept or [dtype for dtype in fallbacks if dtype not in rejected][:1]
    return build_npu_dtypes_edit(file, kept) if kept else None


def build_npu_dtypes_edit(file: UpstreamTestFile, dtypes: list[str]) -> TextEdit | None:
    """Return an edit that gives the test `dtypes` on the NPU; None without `@dtypes`, or if one is for the NPU."""
    assert file.function_node
    decorators = [node for node in file.function_node.decorator_list if get_last_name(node).startswith("dtypes")]
    if not decorators or _DECORATOR_NAME in map(get_last_name, decorators):
        return None
    arguments = ", ".join(f"torch.{_DTYPE_ALIASES.get(dtype, dtype)}" for dtype in dtypes)
    text = f"{' ' * (decorators[-1].col_offset - 1)}@{_DECORATOR_NAME}({arguments})\n"
    position = get_last_line(decorators[-1]) + 1, 0
    return TextEdit(position, position, text, "dtypes", ((DECORATOR_MODULE, _DECORATOR_NAME),))
