"""Builds the forecast of an API from its source analysis."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

from npubook.model.api_forecast import ApiForecast, SourceRevision
from npubook.model.hardware import HARDWARE_FAMILIES
from npubook.model.source import SourceAnalysis
from npubook.npu.dtype_matrix import DtypeMatrixBuilder, PathsByDtype
from npubook.npu.kernels import KernelRegistry
from npubook.runtime.protocol import TRACE_COMPOSITES, CalleesByOperator, EmptyMessage
from npubook.storage.cache.keys import CompositesKey
from npubook.storage.cache.store import get_or_compute
from npubook.workspace.forecast_sources import get_repository_name
from npubook.workspace.versions import Version

if TYPE_CHECKING:
    from npubook.forecast.support import OperatorSupport

MAX_OVERLOAD_COUNT = 8
MAX_PROBLEM_COUNT = 5
_OPERATOR_NAME = re.compile(r"torch\.((Tensor|linalg|special|fft|nn|nn\.functional)\.)?\w+(\.forward)?$")
TRACE_TIMEOUT_SECONDS = 300


class Forecaster:
    """Forecasts the APIs of `version`, which must have an op-plugin tree."""

    def __init__(self, version: Version, support: OperatorSupport, registry: KernelRegistry) -> None:
        self._version, self._support, self._registry = version, support, registry

    @functools.cached_property
    def _sampled_callees(self) -> CalleesByOperator:
        """What each operator calls on OpInfo samples, cached on disk; empty if the version cannot run them."""
        if (interpreter := self._version.interpreter) is None:
            return {}
        trace = functools.partial(interpreter.run_task, TRACE_COMPOSITES, EmptyMessage(), TRACE_TIMEOUT_SECONDS)
        return get_or_compute(CompositesKey(interpreter.fingerprint), lambda: trace().data, is_complete=bool)

    @functools.cached_property
    def _empty_forecast(self) -> ApiForecast:
        """A forecast with only the sources and their problems."""
        sources, problems = self._version.forecast_sources, self._support.problems
        assert sources.op_plugin
        trees = sources.op_plugin, *sources.cann
        return ApiForecast(
            sources=tuple(SourceRevision(repository=get_repository_name(tree), commit=tree.commit) for tree in trees),
            missing_pin=sources.missing_pin,
            problems=problems[:MAX_PROBLEM_COUNT],
            problem_count=len(problems),
        )

    def preload_sources(self) -> None:
        """Read the sources and trace the composites, so that forked processes inherit the results."""
        _ = self._empty_forecast, self._sampled_callees

    def build_forecast(self, api: str, source: SourceAnalysis) -> ApiForecast:
        """Return the forecast of `api` from the operators in its `source`: its own, or else those that it may call.

        Among several, samples show which get the API's input and which run together.
        """
        own_names = [operator.schema_text.partition("(")[0].partition(".")[0] for operator in source.operators]
        operators = tuple(dict.fromkeys(own_names or source.chain_ops))
        is_composed = not own_names and operators[1:] and _OPERATOR_NAME.match(api)
        paths = self._find_callees(api) if is_composed else None
        builders = {
            name: DtypeMatrixBuilder(self._support, self._registry, self._find_callees, name)
            for name in HARDWARE_FAMILIES
        }
        matrix = {
            family: (paths and builder.forecast_paths(paths)) or builder.forecast_operators(operators)
            for family, builder in builders.items()
        }
        overloads = (overload for builder in builders.values() for overload in builder.overloads[:MAX_OVERLOAD_COUNT])
        return self._empty_forecast.copy_with(
            operators=operators,
            covers_api=bool(own_names or paths) or _calls_only_operators(api, source),
            matrix=matrix if all(matrix.values()) else {},
            overloads=tuple(overload.copy_with(dtypes={}) for overload in overloads),
        )

    def _find_callees(self, name: str) -> PathsByDtype | None:
        """Return the operators that the operator or API `name` calls on each sample; None if no sample reaches it."""
        return self._sampled_callees.get(name)


def _calls_only_operators(api: str, source: SourceAnalysis) -> bool:
    """Return whether `api` is a tensor function or module whose `source` has no device check or other native call."""
    kinds = {finding.kind for finding in source.findings}
    return bool(_OPERATOR_NAME.match(api)) and kinds.isdisjoint(("device_check", "native_call", "callback"))
