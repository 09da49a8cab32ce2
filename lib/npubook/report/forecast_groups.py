"""Groups the facts of a forecast by hardware family, for the terminal and the templates."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from npubook.model.api_forecast import ApiForecast, ForecastCell
from npubook.model.forecast import Citation, CpuPath

FactT = TypeVar("FactT", bound=Hashable)
_ORDINARY_FORMATS = frozenset(("ND", "NCL", "NCHW", "NCDHW"))
"""The formats in which torch_npu passes a tensor that has no private format."""


class Reason(NamedTuple):
    """The `dtypes` whose forecast is `cell`."""

    cell: ForecastCell
    dtypes: tuple[str, ...]


class Limit(NamedTuple):
    """The rank and format limits that the aclnn `function` of `overload` puts on `parameter`."""

    overload: str
    function: str
    parameter: str
    max_rank: int | None
    formats: tuple[str, ...]
    citations: tuple[Citation, ...]


def _group_by_fact(pairs: Iterable[tuple[str, FactT]]) -> list[tuple[list[str], FactT]]:
    """Return each distinct fact of the (family, fact) `pairs` with its families, in order of appearance."""
    families: dict[FactT, dict[str, None]] = {}
    for family, fact in pairs:
        families.setdefault(fact, {})[family] = None
    return [(list(names), fact) for fact, names in families.items()]


def group_verdicts(forecast: ApiForecast) -> list[list[str]]:
    """Return the families of `forecast`, grouped by equal verdicts for all dtypes."""
    rows = ((family, tuple(cell.verdict for cell in cells.values())) for family, cells in forecast.matrix.items())
    return [families for families, _ in _group_by_fact(rows)]


def group_reasons(forecast: ApiForecast) -> list[tuple[list[str], Reason]]:
    """Return the distinct cells of `forecast`, each with its families and dtypes."""
    return _group_by_fact(
        (family, Reason(cell, tuple(dtypes)))
        for family, cells in forecast.matrix.items()
        for dtypes, cell in _group_by_fact(cells.items())
    )


def group_limits(forecast: ApiForecast) -> list[tuple[list[str], Limit]]:
    """Return the distinct rank and format limits of the overloads of `forecast`, each with its families.

    Only the aclnn functions that decide a cell count, and no format limit that accepts `_ORDINARY_FORMATS`.
    """
    pairs, functions = [], {cell.function for cells in forecast.matrix.values() for cell in cells.values()}
    for overload in forecast.overloads:
        for function, parameter in ((call.function, item) for call in overload.calls for item in call.parameters):
            formats = () if _ORDINARY_FORMATS.issubset(parameter.formats or ()) else parameter.formats or ()
            if function in functions and (parameter.max_rank is not None or formats):
                limits = parameter.max_rank, formats, parameter.limit_citations
                pairs.append((overload.family, Limit(overload.overload, function, parameter.name, *limits)))
    return _group_by_fact(pairs)


def group_cpu_paths(forecast: ApiForecast) -> list[tuple[list[str], tuple[str, CpuPath]]]:
    """Return the distinct paths through the CPU in `forecast`, each with its families and the name of its overload."""
    overloads = forecast.overloads
    return _group_by_fact((item.family, (item.overload, path)) for item in overloads for path in item.cpu_paths)


def format_citation(citation: Citation) -> str:
    """Return `citation` as `repository/file:line`."""
    return f"{citation.repository}/{citation.file}:{citation.line}"
