"""Determines how torch_npu dispatches an aten operator: to an NPU kernel, a composite or the CPU fallback."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from npubook.errors import UnreadableFileError
from npubook.inference.native_functions import OperatorSchema
from npubook.model.npu import DispatchRoute, NpuOperator
from npubook.workspace.trees import Tree

if TYPE_CHECKING:
    from npubook.forecast.support import OperatorSupport

_FULL_LIST_PATH = "torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml"
_PARTIAL_LIST_PATH = "torch_npu/csrc/aten/npu_native_functions.yaml"
"""The only list in a clone, where most kernels are listed in a git submodule."""
_ROUTE_PRIORITY: tuple[DispatchRoute, ...] = ("kernel", "composite", "fallback", "unlisted")


class KernelRegistry:
    """The operator overloads for which torch_npu registers a kernel, joined with torch's operator schemas."""

    def __init__(
        self, package: Tree | None, operators: Mapping[str, list[OperatorSchema]], plugin: OperatorSupport | None = None
    ) -> None:
        """Index torch's schemas `operators`. The kernels of `package` and `plugin` are read on first use."""
        self._package, self._plugin = package, plugin
        self.schemas = {schema.overload_name: schema for group in operators.values() for schema in group}
        self.overloads_by_name: dict[str, list[str]] = {}
        for overload in self.schemas:
            self.overloads_by_name.setdefault(overload.partition(".")[0], []).append(overload)

    @functools.cached_property
    def _kernel_list(self) -> tuple[frozenset[str], bool]:
        """The registered overloads, and whether they are all.

        They come from the full generated list, or else from the partial one and op-plugin. An unreadable list is empty.
        """
        package, path, text = self._package, None, ""
        if package and (path := next(filter(package.has_path, (_FULL_LIST_PATH, _PARTIAL_LIST_PATH)), None)):
            with contextlib.suppress(UnreadableFileError):
                text = package.read_text(path)
        sections = "".join(re.findall(r"^(?:supported|autograd|quant):\n((?:(?:[- #].*)?\n)*)", text, re.MULTILINE))
        overloads = frozenset(re.findall(r"^(?: *- | +(?=func:))(?:func: )?([\w.]+) *(?:\(|$)", sections, re.MULTILINE))
        if path == _FULL_LIST_PATH and overloads:
            return overloads, True
        plugin_overloads = self._plugin.registered_overloads if self._plugin else frozenset()
        return overloads | plugin_overloads, bool(overloads and plugin_overloads)

    @property
    def is_complete(self) -> bool:
        """Whether the kernel list includes both torch_npu's and op-plugin's kernels."""
        return self._kernel_list[1]

    @property
    def registered_overloads(self) -> frozenset[str]:
        """The overloads that have an NPU kernel in the lists that were read."""
        return self._kernel_list[0]

    def resolve_overloads(self, overloads: Iterable[str]) -> list[NpuOperator]:
        """Return the dispatch route of each of `overloads`, such as `add.Tensor`."""
        return [NpuOperator(name=name, route=self._resolve_route(name)) for name in overloads]

    def resolve_names(self, names: Iterable[str]) -> list[NpuOperator]:
        """Return, for each operator in `names`, the best route that any of its overloads has; skip unknown names."""
        return [
            NpuOperator(name=name, route=min(map(self._resolve_route, overloads), key=_ROUTE_PRIORITY.index))
            for name in names
            if (overloads := self.overloads_by_name.get(name))
        ]

    def resolve_decompositions(
        self, operators: list[NpuOperator], calls: Iterable[tuple[str, str]]
    ) -> list[NpuOperator]:
        """Return the routes of the operators to which the implicit composites among `operators` lead, at any depth.

        `calls` pairs the name of each observed operator with that of an operator that it called.
        """
        pairs = [(outer.removeprefix("aten::"), inner.removeprefix("aten::")) for outer, inner in calls]
        queue, seen_names = list(operators), {operator.name.partition(".")[0] for operator in operators}
        for operator in queue:  # the list grows during iteration
            name = operator.name.partition(".")[0]
            overloads = self.overloads_by_name[name]
            is_implicit = any("CompositeImplicitAutograd" in self.schemas[key].dispatch_keys for key in overloads)
            if operator.route == "composite" and is_implicit:
                inner_names = [inner for outer, inner in pairs if outer == name and inner not in seen_names]
                seen_names.update(inner_names)
                queue += (inner.copy_with(called_by=name) for inner in self.resolve_names(inner_names))
        return queue[len(operators) :]

    def _resolve_route(self, overload: str) -> DispatchRoute:
        """Return how `overload` is dispatched on NPU, following its structured delegate if it has no kernel.

        It is `kernel` if registered, `composite` if torch has an applicable composite implementation, `fallback` if it
        has a CPU kernel and the kernel list is complete, and otherwise `unlisted`. An unknown overload raises
        `KeyError`.
        """
        schema = self.schemas[overload]
        if overload in self.registered_overloads:
            return "kernel"
        if schema.structured_delegate in self.schemas:
            return self._resolve_route(schema.structured_delegate)
        if "_default\n" in schema.entry_body and any(key.startswith("Sparse") for key in schema.dispatch_keys):
            return "unlisted"  # that composite handles only dense tensors, mostly by raising an error
        if any(key.startswith("Composite") and "Nested" not in key for key in schema.dispatch_keys):
            return "composite"
        return "fallback" if self.is_complete and "CPU" in schema.dispatch_keys else "unlisted"
