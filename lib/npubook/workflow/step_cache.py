"""The cached results of an investigation's steps, so that a changed note repeats only the steps that depend on it."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from npubook.model.record import Record
from npubook.storage.cache.keys import StepKey
from npubook.storage.cache.store import get_or_compute, load_entry, save_entry
from npubook.util.files import compute_digest
from npubook.verify.test_runner import MemoizedTestRunner
from npubook.workflow.analysis import VersionAnalysis

T = TypeVar("T")
StepName = Literal["source", "npu_analysis", "forecast", "docs", "script_runs"]


class StepCache:
    """The results for `api` with the current inputs of `analysis`. Versions with the same inputs share them."""

    def __init__(self, analysis: VersionAnalysis, api: str) -> None:
        settings = analysis.version.workspace_settings.model_dump_json(exclude={"versions", "notes"})
        self._api, self._inputs = api, analysis.fingerprints.compute_combined_digest() + compute_digest(settings)

    def _build_key(self, step: StepName, arguments: str = "") -> StepKey:
        """Return the key of `step` with the additional inputs `arguments`."""
        return StepKey(step, self._api, arguments, self._inputs)

    def run_step(
        self, step: StepName, compute: Callable[[], T], arguments: str = "", is_complete: Callable[[T], bool] = bool
    ) -> T:
        """Return the cached result of `step` for `arguments`, or else that of `compute`, cached if `is_complete`."""
        return get_or_compute(self._build_key(step, arguments), compute, is_complete)

    def has_source(self) -> bool:
        """Return whether the source analysis is cached, which suggests that the later steps are too."""
        return load_entry(self._build_key("source")) is not None

    def save_script_runs(self, runner: MemoizedTestRunner) -> None:
        """Cache the passed runs of scripts on the CPU and the rehearsal device that `runner` has made or reused."""
        results = {
            key: (run, log)
            for key, (run, log) in runner.results.items()
            if run.status == "passed" and not (run.is_upstream or run.is_on_accelerator)
        }
        save_entry(self._build_key("script_runs"), results)

    def restore_script_runs(self, runner: MemoizedTestRunner, previous: Record) -> None:
        """Give `runner` the cached runs that `previous` contains, so that an unchanged script does not run again."""
        results: dict[object, Any] = load_entry(self._build_key("script_runs")) or {}
        run_ids = {run.id for run in previous.runs}
        runner.results |= {key: result for key, result in results.items() if result[0].id in run_ids}
