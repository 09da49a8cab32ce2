"""Tells whether a test uses an API in its plain form, or in another backend, tensor layout or subsystem."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from npubook.model.community_test import TestContext
from npubook.model.names import TestId
from npubook.search.subjects import split_words


class Subsystem(NamedTuple):
    """Regular expressions that recognize the tests and the APIs of one part of PyTorch."""

    context: TestContext
    """The context of its tests for an API that does not belong to it."""
    path_words: str
    """Matches whole words in the path of a test file."""
    api: str
    """Matches the name or the defining file of an API that its tests are about."""
    code: str = ""
    """Matches the code of a test, in any file, that uses it."""


_COMPILER_APIS = r"dynamo|compile|inductor|fx\b|export|_subclasses|_sympy|_guards|higher_order|_functorch|\.cond$"
_BACKENDS = ("mps", "xpu", "mtia", "mkldnn", "mkl", "xnnpack", "vulkan", "metal", "nnapi", "xla", "mobile")
SUBSYSTEMS = (
    *(
        Subsystem("other_backend", name, rf"(\b|_){name}(\b|_)", rf"\.(to_)?{name}\(|device=.{name}\b")
        for name in _BACKENDS
    ),
    Subsystem("other_backend", "lazy(?=/)", r"\._lazy\b"),
    Subsystem("other_subsystem", "onnx", "onnx"),
    Subsystem("other_subsystem", "export", "export"),
    Subsystem("other_subsystem", "inductor", "inductor|compile"),
    Subsystem("other_subsystem", "dynamo|higher_order_ops|hop", _COMPILER_APIS, r"torch\.(compile\b|_dynamo\.opt)"),
    Subsystem(
        "other_subsystem",
        "fx|proxy_tensor|dynamic_shapes|fake_tensor|meta|prims|decomp|functionalization",
        rf"{_COMPILER_APIS}|_prims|_decomp|_refs|meta|functional_?i[sz]|\b_?sym_|Sym[A-Z]",
        r"symbolic_trace\(|make_fx\(|FakeTensorMode\(",
    ),
    Subsystem("other_subsystem", "functorch|vmap", r"\bfunc\b|functorch|vmap", r"\bvmap\("),
    Subsystem("other_subsystem", "distributed", "distributed|parallel"),
    Subsystem(
        "other_subsystem",
        "jit|tensorexpr|static_runtime|torchscript",
        "jit|Script",
        r"jit\.(script|trace)\b|checkScript|checkTrace",
    ),
    Subsystem("other_subsystem", "profiler|itt", "profiler", r"\bprofile\("),
    Subsystem("other_subsystem", "package|deploy", "package"),
    Subsystem("other_subsystem", "torch_np", "_numpy"),
    Subsystem("other_subsystem", "distributions", "distributions"),
    Subsystem("other_subsystem", "dataloader|datapipe", r"utils\.data"),
    Subsystem(
        "other_subsystem",
        "overrides|python_dispatch|subclass|schema_check",
        "overrides|[Dd]ispatch|[Ss]ubclass|library|[Tt]orch_?[Ff]unction",
    ),
    Subsystem("other_subsystem", "custom_ops|custom_operator|custom_backend|cpp", r"library|_ops|\.ops|cpp|backend"),
    Subsystem(
        "other_subsystem", "flop_counter|expanded_weights|tensorboard", "flop_counter|per_sample|expanded|tensorboard"
    ),
    Subsystem("other_subsystem", "autocast", r"autocast|\bamp\b"),
    Subsystem(
        "other_layout",
        "sparse",
        r"sparse|coalesce|dense|indices$|Tensor\.values$|(?<!add)s[ps]+(add)?mm|\.smm",
        r"to_sparse|sparse_\w+_tensor\(|\b_?test_\w*sparse",
    ),
    Subsystem("other_layout", "nestedtensor", "nested|padded|jagged", r"nested_tensor\w*\("),
    Subsystem("other_layout", "namedtensor", r"names\b|rename|align_(as|to)", r"\bnames=[(\[]"),
    Subsystem("other_layout", "masked|maskedtensor", r"torch\.masked\."),
    Subsystem("other_layout", "quantization|ao", r"quant|\bao\b|qscheme|\.q_|int_repr|\.Q[A-Z]", r"\.quantize_per_"),
)
"""The subsystems, with the least relevant context first."""
_PATH_PATTERNS = [re.compile(rf"[/_]({subsystem.path_words})[/_.]") for subsystem in SUBSYSTEMS]
_CODE_PATTERNS = [(item, re.compile(rf"(?:{item.code})(?:(?<=\w)\w*)?")) for item in SUBSYSTEMS if item.code]


def find_code_subsystems(code: str) -> dict[str, str]:
    """Return the `path_words` of each subsystem that the source `code` of a test uses, with the name that shows it."""
    matches = ((subsystem, pattern.search(code)) for subsystem, pattern in _CODE_PATTERNS)
    return {subsystem.path_words: match[0].strip(".([=") for subsystem, match in matches if match}


def get_context_path(test_id: TestId) -> str:
    """Return the path of `test_id` for `classify_context`. A test named after meta tensors gets `/meta/` appended."""
    return f"{test_id.path}/meta/" if "meta" in split_words(test_id.qualified_name) else test_id.path


def classify_context(
    path: str, code_subsystems: Mapping[str, str], api_names: tuple[str, ...]
) -> tuple[TestContext, str]:
    """Return the context in which a test of the file `path` uses an API with the dotted `api_names`, and its marker.

    The test is plain if the API belongs to every subsystem that `path` names and, unless the API belongs to a
    subsystem itself, to those in `code_subsystems`, the result of `find_code_subsystems`. The marker is the word of
    `path` or the name in the code that shows another context.
    """
    if (path_context := _classify_path(path, api_names)) or _list_own_subsystems(api_names):
        return path_context or ("plain", "")
    used = (item for item in SUBSYSTEMS if item.path_words in code_subsystems)
    return next(((item.context, code_subsystems[item.path_words]) for item in used), ("plain", ""))


@functools.lru_cache(maxsize=1000)
def _list_own_subsystems(api_names: tuple[str, ...]) -> list[Subsystem]:
    """Return the subsystems to which an API with the dotted `api_names` belongs."""
    return [item for item in SUBSYSTEMS if any(re.search(item.api, name) for name in api_names)]


@functools.lru_cache(maxsize=20_000)
def _classify_path(path: str, api_names: tuple[str, ...]) -> tuple[TestContext, str] | None:
    """Return the context and the word of the first subsystem in `path` to which the API does not belong, or None.

    In the directory of the API's own subsystem, the rest of the path is ignored.
    """
    own = _list_own_subsystems(api_names)
    if any(re.match(rf"\w+/({item.path_words})/", path) for item in own):
        return None
    matches = ((item, pattern.search(path)) for item, pattern in zip(SUBSYSTEMS, _PATH_PATTERNS, strict=True))
    return next(((item.context, match[1]) for item, match in matches if match and item not in own), None)
