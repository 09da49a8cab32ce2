"""Writes the rules file of the emulating rehearsal device."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from npubook.forecast.linking import Linker
from npubook.forecast.op_plugin import Implementation
from npubook.forecast.op_plugin.symbolic import UNKNOWN
from npubook.forecast.support import OperatorSupport
from npubook.inference.native_functions import read_operator_schemas
from npubook.runtime.emulation_rules import Layout, format_rules_file
from npubook.runtime.operator_rules import Step
from npubook.storage.cache.keys import EmulationRulesKey
from npubook.storage.cache.store import get_code_version, get_persistent_directory
from npubook.util.files import write_file_atomically
from npubook.workspace.trees import Tree
from npubook.workspace.versions import Version

_COPY_CALL = ("call", "aclnnInplaceCopy", (("argument", "self", "tensor"), ("argument", "src", "tensor")), "")
"""What torch_npu's own `copy_` executes for two tensors on the device."""


def _build_shared_sparse_rules(torch_source: Tree) -> dict[str, list[Step]]:
    """Return the steps of the overloads whose sparse COO kernel CPU and CUDA share. torch_npu registers it too."""
    rules: dict[str, list[Step]] = {}
    for schema in (schema for group in read_operator_schemas(torch_source).values() for schema in group):
        kernels = schema.kernels
        if "SparseCPU" in kernels and kernels["SparseCPU"] == kernels.get("SparseCUDA"):
            rules[schema.overload_name] = [("compute", "decomposition", f"pytorch/{schema.file}:{schema.line}", "")]
    return rules


def _forget_arguments(item: Any, names: Collection[str]) -> Any:
    """Return the steps or expression `item`, with the arguments for the parameters `names` unknown."""
    if not isinstance(item, list | tuple):
        return item
    is_forgotten = isinstance(item, tuple) and item[:1] == ("argument",) and item[1] in names
    return UNKNOWN if is_forgotten else [_forget_arguments(part, names) for part in item]


def _adapt_steps(implementation: Implementation, steps: list[Step]) -> list[Step]:
    """Return the `steps` of `implementation` without what the rehearsal device cannot reproduce.

    A backward operator takes the indices, masks and statistics of its forward operator. The NPU's kernels return them
    in their own dtypes and shapes, such as a bit mask for dropout, and the rehearsal device in torch's.
    """
    names = {parameter.name for parameter in implementation.parameters if parameter.is_auxiliary}
    return _forget_arguments(steps, names) if names and "_backward" in implementation.overload else steps


def _build_rules(support: OperatorSupport, torch_source: Tree, family: str) -> dict[Layout, dict[str, list[Step]]]:
    """Return the steps of each registered overload on `family`, by layout; no layout with unknown registrations."""
    if not support.op_plugin_facts.is_complete:
        return {}
    dense_rules = {"copy_": Linker(support.cann_facts.functions.get(family, {})).link_steps([_COPY_CALL])}
    shared_rules = _build_shared_sparse_rules(torch_source)
    sparse_rules = dict(shared_rules)
    for implementation, steps in support.link_implementations(family):
        rules = dense_rules if implementation.layout == "strided" else sparse_rules
        rules[implementation.overload] = _adapt_steps(implementation, steps)
    return {"dense": dense_rules, "sparse": sparse_rules} if shared_rules else {"dense": dense_rules}


def ensure_rules_file(version: Version, family: str) -> Path | None:
    """Return the cached rules file of `version` on `family`, writing it if necessary; None without `op_plugin:`."""
    if version.forecast_sources.op_plugin is None:
        return None
    support = OperatorSupport(version)
    key = EmulationRulesKey(support.get_cache_key(family), version.source.origin.model_dump_json(), get_code_version())
    path = get_persistent_directory(key) / f"{family}.json"
    if not path.is_file():
        write_file_atomically(path, format_rules_file(family, _build_rules(support, version.source, family)))
    return path
