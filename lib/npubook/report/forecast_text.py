"""A forecast as plain text for the terminal."""

from collections.abc import Iterator

from npubook.model.api_forecast import FORECAST_DTYPES, ApiForecast, ForecastCell
from npubook.report.forecast_groups import format_citation, group_cpu_paths, group_limits, group_reasons
from npubook.workspace.forecast_sources import CANN_REPOSITORIES


def describe_forecast(forecast: ApiForecast) -> Iterator[str]:
    """Yield the label and sources of `forecast`, its matrix with reasons and limits, and the unreadable files."""
    yield "forecast from source code, not NPU evidence; only A3 has been checked against real runs"
    yield "read: " + ", ".join(f"{source.repository} {source.commit[:9]}" for source in forecast.sources)
    if forecast.missing_pin:
        yield f"torch_npu pins op-plugin {forecast.missing_pin[:9]}, which the clone lacks"
    if missing_names := sorted({*CANN_REPOSITORIES} - {source.repository for source in forecast.sources}):
        yield f"not in `cann:`, so their operators are unknown: {', '.join(missing_names)}"
    if forecast.matrix:
        yield from _describe_matrix(forecast)
    else:
        yield f"no forecast: no aclnn call or CPU fallback was found for {', '.join(forecast.operators) or 'the API'}"
    if forecast.problem_count:
        yield f"unreadable source files: {forecast.problem_count}; `npubook doctor` lists them"
        yield from (f"  {problem.repository}/{problem.file}: {problem.reason}" for problem in forecast.problems)


def _describe_matrix(forecast: ApiForecast) -> Iterator[str]:
    """Yield the dtype-by-hardware table of `forecast`, the reason for each verdict, the limits and the CPU paths."""
    scope = "" if forecast.covers_api else "; the API does more, which is not forecast"
    yield f"operators: {', '.join(forecast.operators)}{scope}"
    rows = [[dtype, *(cells[dtype].verdict for cells in forecast.matrix.values())] for dtype in FORECAST_DTYPES]
    yield from ("".join(f"{text:12}" for text in row).rstrip() for row in (["dtype", *forecast.matrix], *rows))
    for families, (cell, dtypes) in group_reasons(forecast):
        yield f"{cell.verdict:12}{' '.join(families)}: {', '.join(dtypes)}"
        yield f"{'':14}{_describe_cell(cell)}"
    for families, limit in group_limits(forecast):
        bounds = [f"at most {limit.max_rank} dimensions"] * (limit.max_rank is not None)
        bounds += [f"format {'/'.join(limit.formats)}"] * bool(limit.formats)
        yield f"{'limit':12}{' '.join(families)}: {limit.parameter} of {limit.overload}, {' and '.join(bounds)}"
        yield f"{'':14}{limit.overload} -> {limit.function}  {' '.join(map(format_citation, limit.citations))}"
    for families, (overload, path) in group_cpu_paths(forecast):
        details = ("with a warning" if path.warns else "silently") + (
            f", if {path.condition}" if path.condition else ""
        )
        yield f"{'cpu path':12}{' '.join(families)}: {overload}, {details}  {format_citation(path.citation)}"


def _describe_cell(cell: ForecastCell) -> str:
    """Return the overload, aclnn function, parameter and source line that decide `cell`."""
    chain = " -> ".join(filter(None, (cell.overload, cell.function))) + (
        f", {cell.parameter}" if cell.parameter else ""
    )
    if cell.citation:
        return f"{chain}  {format_citation(cell.citation)}"
    if cell.verdict == "cpu":
        return f"{chain}: no NPU kernel is registered; the CPU may still refuse the dtype"
    return f"{chain}: no dtype check was resolved"
