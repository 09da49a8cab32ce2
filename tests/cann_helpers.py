"""Builds CANN operator repositories of invented operators, and evaluates their rejections."""

import tempfile
from pathlib import Path

from npubook.forecast.cann import CannFacts, CannFunction, read_cann_functions
from npubook.workspace.trees import DirectoryTree

SOURCE_PATH = "toy/wobble/op_api/aclnn_wobble.cpp"
TRAILING_PARAMETERS = "uint64_t* workspaceSize, aclOpExecutor** executor"
PRELUDE = """\
static const std::initializer_list<op::DataType> NARROW = {op::DataType::DT_FLOAT, op::DataType::DT_FLOAT16};
static const std::initializer_list<op::DataType> WIDE = {DataType::DT_FLOAT, DataType::DT_INT32, ge::DT_BF16};
"""


def build_source(body: str, helpers: str = "") -> str:
    """Return the C++ of `aclnnWobble`, which executes `body` and then succeeds."""
    return f"""{PRELUDE}{helpers}
extern "C" {{
aclnnStatus aclnnWobbleGetWorkspaceSize(const aclTensor* x, const aclTensor* y, const aclTensorList* items,
                                        int64_t mode, aclTensor* out, {TRAILING_PARAMETERS})
{{
{body}
    return ACLNN_SUCCESS;
}}
}}
"""


def write_files(root: Path, files: dict[str, str]) -> None:
    """Write the text of `files`, by relative path, under `root`."""
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8")


def read_files(files: dict[str, str]) -> CannFacts:
    """Return the facts of the repository `ops-toy` that consists of `files`."""
    with tempfile.TemporaryDirectory() as directory:
        write_files(Path(directory), {"CMakeLists.txt": "set(PKG_NAME toy)\n", **files})
        return read_cann_functions([DirectoryTree(Path(directory))])


def read_wobble(body: str, helpers: str = "", family: str = "A3") -> CannFunction:
    """Return the facts of `aclnnWobble` with `body` and `helpers` on `family`."""
    facts = read_files({SOURCE_PATH: build_source(body, helpers)})
    assert facts.problems == ()
    return facts.functions[family]["aclnnWobble"]


def is_rejected(function: CannFunction, **properties: str | int) -> bool:
    """Return whether a rejection of `function` holds for `properties`, which have keys such as `dtype_x`."""
    return any(
        all(
            properties.get("_".join((condition.subject, *condition.parameters))) in condition.values
            for condition in rejection.conditions
        )
        for rejection in function.rejections
    )
