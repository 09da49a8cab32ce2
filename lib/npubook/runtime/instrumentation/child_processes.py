"""Extends the audit hook, a patched module and the observation of device usage to a test's child processes."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import multiprocessing.connection
import multiprocessing.process
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import audit_hook
from ..device_names import get_backend_name
from ..loopback import restrict_to_loopback

if TYPE_CHECKING:
    from .device_tracker import DeviceTracker

_CANN_PACKAGES = ("tbe", "te", "te_fusion")
"""These start compiler processes, which are not part of the test."""


class ModuleOverride:
    """Makes the modules in `directory` take precedence in `package`, in each process that creates or unpickles it."""

    def __init__(self, package: str, directory: str) -> None:
        """Import `package`, and prepend `directory` to its search path."""
        self._arguments = package, directory
        importlib.import_module(package).__path__.insert(0, directory)

    def __reduce__(self) -> tuple[object, ...]:
        """Repeat the constructor on unpickling."""
        return ModuleOverride, self._arguments

    @classmethod
    def write_module(cls, path: str, text: str, temp_directory: str) -> ModuleOverride:
        """Write `text` under `temp_directory`, and return the override that uses it for the installed file `path`."""
        package_path, _, file_name = path.rpartition("/")
        directory = Path(temp_directory, "patched-modules")
        directory.mkdir()
        (directory / file_name).write_text(text, encoding="utf-8")
        package = package_path.replace("/", ".")
        sys.modules.pop(f"{package}.{Path(file_name).stem}", None)  # a fork server may have imported the original
        return cls(package, str(directory))


@dataclass
class ChildMonitor:
    """Restricts and observes the processes that `multiprocessing` starts, transitively.

    A child appends an event to a shared file before each message that it sends on a pipe, and when it exits. So the
    parent has the events of a test when it learns the result, even if several tests share the child.
    """

    device: str
    api: str | None
    """The API whose reach the children report."""
    temp_directory: str
    override: ModuleOverride | None = None
    is_sandboxed: bool = False
    """Whether the children are denied subprocesses and writes outside `temp_directory`."""

    @property
    def _site_directory(self) -> Path:
        """The directory from which a spawned child imports this package."""
        return Path(self.temp_directory, "child-site")

    def start_monitoring(self) -> None:
        """Monitor the processes that this one starts from now on."""
        self._site_directory.mkdir()
        (self._site_directory / __name__.partition(".")[0]).symlink_to(Path(__file__).resolve().parents[1])
        sys.path.append(str(self._site_directory))
        self._install_hooks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the fields in a spawned child, and install the hooks that a forked child inherits."""
        vars(self).update(state)
        sys.dont_write_bytecode = True
        audit_hook.install_hook()
        restrict_to_loopback(self.device)
        self._install_hooks()

    def _install_hooks(self) -> None:
        """Make each `Process` carry this monitor to its child, and run there under `_run_child`."""
        process_class: Any = multiprocessing.process.BaseProcess
        start, bootstrap = process_class.start, process_class._bootstrap

        def start_monitored(process: Any) -> None:
            """Start `process`. The monitor comes first, so that it is unpickled before the target is imported."""
            if str(getattr(process._target, "__module__", "")).partition(".")[0] not in _CANN_PACKAGES:
                process.__dict__ = {"_npubook_monitor": self, **vars(process)}
            start(process)

        def run_monitored(process: Any, *args: Any, **kwargs: Any) -> Any:
            """Run `process` in its child, under `_run_child` if it is monitored."""
            run_process = functools.partial(bootstrap, process, *args, **kwargs)
            return self._run_child(run_process) if hasattr(process, "_npubook_monitor") else run_process()

        process_class.start, process_class._bootstrap = start_monitored, run_monitored

    def _run_child(self, run_process: Any) -> Any:
        """Call `run_process` in a child and return its exit code, recording events on the way."""
        from .device_tracker import create_tracker

        if self.is_sandboxed:
            audit_hook.install_hook(self.temp_directory)
        if tracker := create_tracker(self.api, self.device):
            tracker.track_indirect_calls()
        self._allocation_count = self._count_allocations()  # a forked child inherits its parent's count
        connection_class: Any = multiprocessing.connection.Connection
        send = connection_class.send

        def send_after_event(connection: Any, message: Any) -> None:
            """Record the usage so far, then send `message`."""
            self._record_usage(tracker)
            send(connection, message)

        connection_class.send = send_after_event
        with contextlib.ExitStack() as stack:
            stack.callback(self._record_usage, tracker)
            if self.device == "npu":
                from .fallbacks import FallbackDetector

                detector = FallbackDetector("npu", functools.cache(self._record_fallback))
                if not detector.is_intercepting:  # a forked child inherits its parent's detector
                    stack.enter_context(detector.intercept_copies())
            return run_process()

    def _count_allocations(self) -> int:
        """Return the cumulative number of allocations on the current device; 0 if it is not initialized."""
        module = getattr(sys.modules.get("torch"), get_backend_name(self.device), None)
        with contextlib.suppress(AttributeError, RuntimeError):
            if module and module.is_initialized():
                return int(module.memory_stats().get("allocation.all.allocated", 0))
        return 0

    def _record_usage(self, tracker: DeviceTracker | None) -> None:
        """Record whether this process has allocated device memory since the last call, and the reach of `tracker`."""
        previous_count, self._allocation_count = self._allocation_count, self._count_allocations()
        if self._allocation_count > previous_count:
            self._append_event("allocation", True)
        if tracker:
            self._append_event("reach", tracker.reach_level)

    def _record_fallback(self, operator: str | None) -> None:
        """Record that `operator` computed on the CPU."""
        self._append_event("fallback", operator)

    def _append_event(self, kind: str, value: object) -> None:
        """Append an event to the shared file, as one JSON line."""
        with contextlib.suppress(FileNotFoundError), (self._site_directory / "events").open("a") as file:
            file.write(json.dumps([kind, value]) + "\n")

    def read_events(self, kind: str) -> list[Any]:
        """Return the values of the events of `kind` so far: `allocation`, `reach` or `fallback`."""
        path = self._site_directory / "events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [value for event_kind, value in map(json.loads, lines) if event_kind == kind]
