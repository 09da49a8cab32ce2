"""Composes the forecasts of aten overloads into that of an operator, through the operators that composites call."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from npubook.inference.native_functions import OperatorSchema
from npubook.model.api_forecast import FORECAST_DTYPES, VERDICT_ORDER, ForecastCell
from npubook.model.forecast import DtypeVerdict, OverloadSupport
from npubook.npu.kernels import KernelRegistry

if TYPE_CHECKING:
    from npubook.forecast.support import OperatorSupport

DtypeCells = dict[str, ForecastCell]
"""The forecast by dtype. It is empty for an operator that computes nothing, such as a view."""
PathsByDtype = Mapping[str, Sequence[Sequence[str]]]
"""By sampled dtype, the operators to which a composite passes its input: one list for each known path."""
CalleeFinder = Callable[[str], PathsByDtype | None]

_SAMPLED_DTYPES = {
    dtype: "complex64" if "complex" in dtype else "float32" if "float" in dtype else "int64"
    for dtype in FORECAST_DTYPES
}
"""The dtype whose samples stand for each dtype."""
_ROUTE_ORDER = ("kernel", "fallback", "composite", "unlisted")
"""The composite overloads of an operator that has others only convert arguments."""
_SECONDARY_SCHEMA = re.compile(r"\*.*Tensor\(\w!\)(\[\])? \w+.* -> |Dimname")
"""An `out=` or named-dimension overload."""
_NON_COMPUTING_SCHEMA = re.compile(r"-> (Tensor\(\w\)|(?!.*Tensor|\(\)$))|^[^(]*\((?!.*Tensor.* -> )")
"""A view, a query that returns no tensor, or a factory."""


class DtypeMatrixBuilder:
    """Forecasts operators on one hardware family, and collects the overloads that it reaches in `overloads`."""

    def __init__(
        self, support: OperatorSupport, registry: KernelRegistry, find_callees: CalleeFinder, family: str
    ) -> None:
        self._support, self._registry, self._find_callees, self._family = support, registry, find_callees, family
        self._cells_by_operator: dict[str, DtypeCells] = {}
        self.overloads: list[OverloadSupport] = []

    def forecast_operators(self, operators: Iterable[str]) -> DtypeCells:
        """Return the forecast for an API that may call any of `operators`."""
        return _merge_alternatives(map(self._forecast_operator, operators))

    def _forecast_operator(self, operator: str) -> DtypeCells:
        """Return the memoized forecast of `operator`. A recursive call, as of another overload, computes nothing."""
        if operator not in self._cells_by_operator:
            self._cells_by_operator[operator] = {}
            self._cells_by_operator[operator] = self._compute_cells(operator)
        return self._cells_by_operator[operator]

    def _compute_cells(self, operator: str) -> DtypeCells:
        """Forecast `operator` from its implementations in op-plugin or, without any, from its dispatch route."""
        schemas = [self._registry.schemas[name] for name in self._registry.overloads_by_name.get(operator, ())]
        if overloads := self._find_implementations(operator, schemas):
            self.overloads += overloads
            return _merge_alternatives(map(_build_overload_cells, overloads))
        routes = {item.route for item in self._registry.resolve_overloads(schema.overload_name for schema in schemas)}
        route = next((name for name in _ROUTE_ORDER if name in routes), None)
        if route == "composite" and self._support.find_overloads(f"_{operator}", self._family):
            conventional_paths = {"float32": [[f"_{operator}"]]}  # torch names the kernel of `f` `_f`
            return self.forecast_paths(self._find_callees(operator) or conventional_paths)
        if route in (None, "kernel") or _NON_COMPUTING_SCHEMA.search(schemas[0].text):
            return {}  # torch_npu's own kernels allocate and copy
        if route == "composite" and (paths := self._find_callees(operator)) is not None:
            return self.forecast_paths(paths)
        cell = ForecastCell(verdict="cpu" if route == "fallback" else "unknown", overload=operator)
        return dict.fromkeys(FORECAST_DTYPES, cell)

    def forecast_paths(self, paths_by_dtype: PathsByDtype) -> DtypeCells:
        """Return the forecast for a composite that calls all the operators of one of the paths for its dtype.

        A dtype without samples takes the paths of float32. One that no path computes with is taken as cast to float32.
        """
        cells_by_sample = {
            dtype: _merge_alternatives(_merge_sequence(map(self._forecast_operator, path)) for path in paths)
            for dtype, paths in paths_by_dtype.items()
        }
        default_cells = cells_by_sample.get("float32", next(iter(cells_by_sample.values())))
        return {
            dtype: cells_by_sample.get(_SAMPLED_DTYPES[dtype], default_cells).get(dtype, default_cells["float32"])
            for dtype in default_cells
        }

    def _find_implementations(self, operator: str, schemas: Sequence[OperatorSchema]) -> list[OverloadSupport]:
        """Return op-plugin's overloads of `operator`, or else those of the structured delegates in its `schemas`.

        Sparse and secondary overloads, and those that only call another, are returned only if there is no other.
        """
        overloads = list(self._support.find_overloads(operator, self._family))
        if not any(overload.layout == "strided" for overload in overloads):
            delegates = {schema.structured_delegate for schema in schemas if schema.structured_delegate}
            for name in sorted({delegate.partition(".")[0] for delegate in delegates}):
                candidates = self._support.find_overloads(name, self._family)
                overloads += (overload for overload in candidates if overload.overload in delegates)
        if any("CPU" in schema.dispatch_keys or schema.structured_delegate for schema in schemas):
            overloads = [overload for overload in overloads if overload.layout == "strided"]
        secondary_names = {schema.overload_name for schema in schemas if _SECONDARY_SCHEMA.search(schema.text)}
        preferences: tuple[Callable[[OverloadSupport], object], ...] = (
            lambda overload: overload.layout == "strided",
            lambda overload: overload.calls or overload.cpu_paths,
            lambda overload: overload.overload not in secondary_names,
        )
        for is_preferred in preferences:
            overloads = list(filter(is_preferred, overloads)) or overloads
        return overloads


def _build_overload_cells(overload: OverloadSupport) -> DtypeCells:
    """Return the verdicts of `overload` as cells that name it."""
    verdicts = {dtype: overload.dtypes.get(dtype, DtypeVerdict(verdict="unknown")) for dtype in FORECAST_DTYPES}
    fields = ("verdict", "function", "parameter", "citation")
    return {
        dtype: ForecastCell(overload=overload.overload, **{name: getattr(verdict, name) for name in fields})
        for dtype, verdict in verdicts.items()
    }


def _merge_sequence(steps: Iterable[DtypeCells]) -> DtypeCells:
    """Return the forecast for running all of `steps`: for each dtype, the first least favourable cell."""
    computing_steps = list(filter(None, steps))
    return {
        dtype: min((step[dtype] for step in computing_steps), key=lambda cell: VERDICT_ORDER.index(cell.verdict))
        for dtype in (FORECAST_DTYPES if computing_steps else ())
    }


def _merge_alternatives(alternatives: Iterable[DtypeCells]) -> DtypeCells:
    """Return the forecast for running any one of `alternatives`. A dtype that only some refuse is `partial`."""
    computing_paths = list(filter(None, alternatives))
    cells = _merge_sequence(computing_paths)
    for dtype, cell in cells.items():
        if cell.verdict == "refused" and any(path[dtype].verdict != "refused" for path in computing_paths):
            cells[dtype] = cell.copy_with(verdict="partial")
    return cells
