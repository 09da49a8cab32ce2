"""Runs the tests of one investigation, so that verification can reuse the trial runs of the patch search."""

from functools import cached_property
from math import inf

from npubook.execution.runner import TestTarget, run_target, select_requested_device
from npubook.forecast.emulation import get_rehearsal_options
from npubook.model.run import Run
from npubook.runtime.launcher.devices import DeviceSelection, RehearsalOptions
from npubook.search.observation_index import ObservationIndex
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.versions import Version


class MemoizedTestRunner:
    """Runs test targets in one interpreter, and caches the result of each target on each device."""

    def __init__(
        self, version: Version, interpreter: Interpreter, requested_device: str, index: ObservationIndex | None = None
    ) -> None:
        """Start with an empty cache. `requested_device`, such as `auto`, is resolved on first use of `selection`.

        With `index`, the runs of upstream tests on the CPU and the rehearsal device are shared with other processes.
        """
        self._index = index
        self.version, self.settings = version, version.workspace_settings
        self.interpreter, self.requested_device = interpreter, requested_device
        self.results: dict[object, tuple[Run, str]] = {}
        self.timeouts: dict[object, float] = {}

    @cached_property
    def selection(self) -> DeviceSelection:
        """The device that `requested_device` resolves to."""
        return select_requested_device(self.interpreter, self.requested_device, get_rehearsal_options(self.version))

    def select_npu_or_rehearsal(self) -> DeviceSelection:
        """Return the selected device if it is a working NPU, and otherwise the rehearsal device."""
        if self.selection.device == "rehearsal" or (self.selection.device == "npu" and not self.selection.problem):
            return self.selection
        return select_requested_device(self.interpreter, "rehearsal", get_rehearsal_options(self.version))

    def select_without_emulation(self) -> DeviceSelection:
        """Return the rehearsal device with only the workspace's `rehearsal_refuses`."""
        return select_requested_device(self.interpreter, "rehearsal", RehearsalOptions(self.settings.rehearsal_refuses))

    def run_cached(self, selection: DeviceSelection, target: TestTarget, max_seconds: float = inf) -> tuple[Run, str]:
        """Return the run of `target` on `selection` and its complete log, from the cache if possible.

        The timeout is the smaller of `max_seconds` and the `test_seconds` setting. A crashed run may have timed out,
        so it is repeated if the timeout is now longer.
        """
        key = (
            selection.device,
            selection.problem,
            selection.emulated_family,
            target.requirement,
            target.required_backend,
        )
        timeout = min(max_seconds, self.settings.test_seconds)
        if key not in self.results or (self.results[key][0].status == "crashed" and self.timeouts[key] < timeout):
            self.results[key] = run_target(self.interpreter, selection, target, timeout, self._index)
            self.timeouts[key] = timeout
        return self.results[key]
