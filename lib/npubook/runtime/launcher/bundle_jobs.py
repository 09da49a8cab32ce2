"""Runs the jobs of a bundle in the order of its manifest, one per card, until a deadline."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import math
import queue
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .devices import DeviceSelection, run_tests
from .process import TaskLauncher, truncate_log
from .result_file import JsonObject

JOB_IDENTITY_KEYS = ("api", "version", "subject")


@dataclasses.dataclass(frozen=True)
class DeadlineLauncher(TaskLauncher):
    """A `TaskLauncher` whose tasks also time out at `deadline`, a value of `time.monotonic`."""

    deadline: float = math.inf

    def _run_process(
        self, task_name: str, directory: Path, timeout: float, request: Mapping[str, Any], variables: Mapping[str, str]
    ) -> tuple[str | None, int]:
        """Run the task for `timeout` seconds, or until `deadline` if that is earlier."""
        timeout = min(timeout, self.deadline - time.monotonic())
        return super()._run_process(task_name, directory, timeout, request, variables)


@dataclasses.dataclass(frozen=True)
class BundleJob:
    """An entry of the manifest, with the interpreter and the device that run it."""

    entry: JsonObject
    launcher: DeadlineLauncher
    selection: DeviceSelection
    installation: Mapping[str, object]
    """The interpreter's `FindTorchReply`."""

    @property
    def key(self) -> tuple[object, ...]:
        """The value of `get_result_key` for this job's result."""
        host = {"device": self.selection.device, "details": self.selection.details}
        return get_result_key({**self.entry, "host": host, "installation": self.installation})

    def run_test(self, root: Path, timeout_seconds: float) -> JsonObject | None:
        """Run the test of the bundle in `root`, and return its result entry; None if the deadline stopped it."""
        content = (root / self.entry["file"]).read_bytes()
        test_root = str(root / self.entry["root"]) if self.entry["root"] else ""
        if test_root:
            target = self.entry["request"] | {"kind": "upstream", "root": test_root, "text": content.decode()}
        else:
            target = self.entry["request"] | {"kind": "script", "code": content.decode()}
        reply = run_tests(self.launcher, self.selection, target, target.pop("needs"), timeout_seconds)
        if reply.problem and time.monotonic() >= self.launcher.deadline:
            return None
        return {
            **{key: self.entry[key] for key in (*JOB_IDENTITY_KEYS, "name_only")},
            "script_hash": hashlib.sha256(content).hexdigest()[:16],
            "root": test_root,
            "host": dataclasses.asdict(self.selection),
            "host_name": socket.gethostname(),
            "reply": {**dataclasses.asdict(reply), "log": truncate_log(reply.log)},
            "installation": self.installation,
        }


def get_result_key(result: JsonObject) -> tuple[object, ...]:
    """Return a key that is equal for results of one test with the same interpreter, torch and device."""
    host, installation = result["host"], result["installation"]
    environment = installation["prefix"], installation["torch"], host["device"], *sorted(host["details"].items())
    return (*(result[key] for key in JOB_IDENTITY_KEYS), *environment)


def run_jobs(jobs: Sequence[BundleJob], root: Path, timeout_seconds: float) -> Iterator[JsonObject]:
    """Start `jobs` in order, as many at a time as there are cards, and yield their results in completion order.

    A job that its launcher's deadline stops or precedes has no result. The threads are daemons, so that an interrupted
    process exits without waiting; the runtime then kills the running tests.
    """
    pending = collections.deque(jobs)
    messages: queue.SimpleQueue[JsonObject | Exception | None] = queue.SimpleQueue()

    def run_pending_jobs() -> None:
        """Put the result of each job that this thread takes in `messages`, and then None or an unexpected error."""
        try:
            while (job := _pop_job(pending)) and time.monotonic() < job.launcher.deadline:
                if result := job.run_test(root, timeout_seconds):
                    messages.put(result)
            messages.put(None)
        except Exception as error:
            messages.put(error)

    thread_count = max((len(job.selection.cards) or 1 for job in jobs), default=0)
    for _ in range(thread_count):
        threading.Thread(target=run_pending_jobs, daemon=True).start()
    while thread_count:
        if isinstance(message := messages.get(), Exception):
            raise message
        if message is None:
            thread_count -= 1
        else:
            yield message


def _pop_job(pending: collections.deque[BundleJob]) -> BundleJob | None:
    """Remove and return the first of `pending`, which other threads share; None if it is empty."""
    try:
        return pending.popleft()
    except IndexError:
        return None
