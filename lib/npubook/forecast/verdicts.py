"""Evaluates the rules of an overload for a typical call with each dtype."""

from collections.abc import Sequence
from typing import Any

from npubook.forecast.op_plugin.registry import SchemaParameter
from npubook.forecast.op_plugin.resolution import parse_default
from npubook.forecast.op_plugin.symbolic import get_type_kind
from npubook.model.api_forecast import FORECAST_DTYPES
from npubook.model.forecast import Citation, DtypeVerdict
from npubook.runtime.operator_rules import Outcome, Step
from npubook.runtime.operator_rules.expressions import TYPICAL_ELEMENT_COUNT, evaluate_expression
from npubook.runtime.operator_rules.steps import list_outcomes
from npubook.runtime.operator_rules.values import UNKNOWN, Placeholder, TensorValue


def _is_data_tensor(parameter: SchemaParameter) -> bool:
    """Return whether `parameter` is a required tensor input that has the dtype of the data."""
    is_tensor = get_type_kind(parameter.type_name) in ("tensor", "tensor_list") and "?" not in parameter.type_name
    return is_tensor and not parameter.is_output and not parameter.is_auxiliary


def _build_arguments(
    parameters: Sequence[SchemaParameter], layout: str, dtype: str, is_typical: bool
) -> dict[str, Any]:
    """Return the arguments of a call whose data tensors have `layout` and `dtype`. A factory is asked for `dtype`.

    If `is_typical`, the tensors are on the device and not empty, and the other parameters have their defaults.
    """
    shape, device = (Placeholder.NONEMPTY_SHAPE, "npu") if is_typical else (UNKNOWN, UNKNOWN)
    is_factory = not any(map(_is_data_tensor, parameters))
    arguments: dict[str, Any] = {}
    for parameter in parameters:
        kind = get_type_kind(parameter.type_name)
        value = evaluate_expression(parse_default(parameter), {}) if is_typical else UNKNOWN
        if kind in ("tensor", "tensor_list") and "?" not in parameter.type_name:
            own_dtype = dtype if _is_data_tensor(parameter) or (is_factory and parameter.is_output) else UNKNOWN
            value = TensorValue(own_dtype, shape, device, layout=layout, nnz=TYPICAL_ELEMENT_COUNT)
            value = (value, value) if kind == "tensor_list" else value
        elif kind == "dtype" and is_factory:
            value = dtype
        elif kind == "scalar" and parameter.default is None and "?" not in parameter.type_name:
            value = TensorValue("bool" if dtype == "bool" else "int64", (), "cpu", is_wrapped=True)
        arguments[parameter.name] = value
    return arguments


def _decide_verdict(outcomes: list[Outcome]) -> DtypeVerdict:
    """Return the verdict for a call whose possible paths have `outcomes`.

    Paths that compute nothing do not count, nor do op-plugin's checks on one of several paths: they test shapes.
    """
    routes = {outcome.route for outcome in outcomes}
    refusals = [outcome for outcome in outcomes if outcome.route == "refused" and outcome.function]
    computed_routes = routes - {"refused", "none"}
    if routes == {"refused"} or (refusals and not computed_routes):
        refusal = (refusals or outcomes)[0]
        return DtypeVerdict(
            verdict="refused",
            function=refusal.function,
            parameter=refusal.parameter,
            citation=Citation.from_source(refusal.source),
            message=refusal.message,
        )
    if refusals or "unknown" in routes or not ("device" in routes or computed_routes == {"cpu"}):
        return DtypeVerdict(verdict="unknown")
    outcome = next(item for route in ("device", "cpu") for item in outcomes if item.route == route)
    return DtypeVerdict(
        verdict="cpu" if outcome.route == "cpu" else "supported",
        function=outcome.function,
        citation=Citation.from_source(outcome.source),
    )


def forecast_dtypes(
    steps: Sequence[Step], parameters: Sequence[SchemaParameter], layout: str
) -> dict[str, DtypeVerdict]:
    """Return the verdict for each of `FORECAST_DTYPES`, for the overload with `parameters` and the linked `steps`."""
    for is_typical in (True, False):  # some overloads need an optional argument, or a particular shape
        verdicts = {
            dtype: _decide_verdict(list_outcomes(steps, _build_arguments(parameters, layout, dtype, is_typical)))
            for dtype in FORECAST_DTYPES
        }
        if any(verdict.verdict != "refused" for verdict in verdicts.values()):
            break
    return verdicts
