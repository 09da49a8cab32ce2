"""Selects a type of device, locks individual devices, and runs tests on a free one."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .. import protocol
from ..device_names import get_backend_name
from ..directories import get_cache_directory
from ..protocol import CheckDeviceReply, RunTestsReply, ScriptRequest, TargetRequest
from ..reduction.failures import select_failures, split_unittest_reports
from .process import CPU_ONLY_VARIABLES, TaskLauncher, TaskReply

VISIBILITY_VARIABLES = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "cuda": "CUDA_VISIBLE_DEVICES"}
TASK_TIMEOUT_SECONDS = 600
REFUSED_DTYPES_VARIABLE = "NPUBOOK_REHEARSAL_REFUSES"
EMULATED_FAMILY_VARIABLE = "NPUBOOK_REHEARSAL_FAMILY"
EMULATION_RULES_VARIABLE = "NPUBOOK_REHEARSAL_RULES"
REHEARSAL_CARDS_VARIABLE = "NPUBOOK_REHEARSAL_CARDS"
MAX_REHEARSAL_CARD_COUNT = 4


@dataclass(frozen=True)
class RehearsalOptions:
    """What the rehearsal device refuses and emulates."""

    refused_dtypes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The dtypes to refuse, by operator."""
    family: str | None = None
    """The hardware family to emulate: `A2`, `A3` or `A5`. None disables emulation."""
    rules_path: Path | None = None
    """The file with the `EmulationRules` of `family`. With None, only torch_npu's own rules apply."""

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables from which the device reads these options."""
        entries = (f"{operator}:{','.join(dtypes)}" for operator, dtypes in self.refused_dtypes.items())
        return {
            REFUSED_DTYPES_VARIABLE: " ".join(entries),
            EMULATED_FAMILY_VARIABLE: self.family or "",
            EMULATION_RULES_VARIABLE: str(self.rules_path.absolute()) if self.family and self.rules_path else "",
        }

    def compute_rules_digest(self) -> str | None:
        """Return a digest of the content of the rules file, or None if no file applies."""
        path = self.rules_path if self.family else None
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path else None


@dataclass(frozen=True)
class DeviceSelection:
    """The type of device that runs will use. Bundle result files store it by field name."""

    device: str
    details: Mapping[str, str] = field(default_factory=dict)
    """The device's name and the versions of its software."""
    problem: str | None = None
    """Why the accelerator cannot be used. For `auto`, that is why `device` is the CPU."""
    log: str = ""
    """The output of the task that had the `problem`."""
    variables: Mapping[str, str] = field(default_factory=lambda: CPU_ONLY_VARIABLES)
    """The environment variables that a task needs to see this type of device."""
    cards: Sequence[str] = ()
    """The IDs of the usable devices, as values for `VISIBILITY_VARIABLES`."""
    emulated_family: str | None = None
    """The hardware family that the rehearsal device emulates."""
    rules_digest: str | None = None
    """A digest of the operator rules of `emulated_family`; None if there are none."""


def select_device(launcher: TaskLauncher, requested_device: str, options: RehearsalOptions) -> DeviceSelection:
    """Check `requested_device`, one of `DEVICE_CHOICES`, and return the selection, with a `problem` if it is unusable.

    `auto` selects an NPU if one works, otherwise the CPU. The rehearsal device is built if it is not cached.
    `options` apply only to it. Devices that fail to start are left out of `cards`.
    """
    if requested_device == "cpu":
        return DeviceSelection("cpu")
    device = "npu" if requested_device == "auto" else requested_device
    variables = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0" if device == "cuda" else "1"}
    if device != "npu":  # a patched test framework imports torch_npu even if autoloading is off
        variables[VISIBILITY_VARIABLES["npu"]] = ""
    if device == "rehearsal":
        request = protocol.BuildRehearsalRequest(cache_directory=str(get_cache_directory()))
        build = launcher.run_task(protocol.BUILD_REHEARSAL, request, TASK_TIMEOUT_SECONDS)
        if "directory" not in build.data:
            return DeviceSelection(device, problem=_get_problem(build), log=build.log)
        variables |= {"PYTHONPATH": build.data["directory"], "CUDA_VISIBLE_DEVICES": "", **options.variables}
    list_request = protocol.CheckDeviceRequest(kind="list", device=device)
    reply = launcher.run_task(protocol.CHECK_DEVICE, list_request, TASK_TIMEOUT_SECONDS, variables)
    if device_ids := reply.data.get("device_ids", []):
        replies = _check_devices(launcher, device, device_ids, variables)
        broken_ids = {device_id for device_id in replies if _get_problem(replies[device_id])}
        device_ids = [device_id for device_id in device_ids if device_id not in broken_ids]
        reply = replies[min(replies, key=lambda device_id: device_id in broken_ids)]
    if problem := _get_problem(reply):
        return DeviceSelection("cpu" if requested_device == "auto" else device, problem=problem, log=reply.log)
    selection = DeviceSelection(device, reply.data.get("details", {}), variables=variables, cards=device_ids)
    if device == "rehearsal":
        return replace(selection, emulated_family=options.family, rules_digest=options.compute_rules_digest())
    return selection


def _get_problem(reply: TaskReply[Any]) -> str | None:
    """Return the problem that the task reported, or else why it did not finish; None on success."""
    return reply.data.get("problem") or reply.problem


def _check_devices(
    launcher: TaskLauncher, device: str, device_ids: Sequence[str], variables: Mapping[str, str]
) -> dict[str, TaskReply[CheckDeviceReply]]:
    """Start each of `device_ids` in its own process, and return the replies by device ID.

    A failed start leaves the process's device runtime unusable. A device that another job has locked is omitted,
    unless no other device works.
    """
    request = protocol.CheckDeviceRequest(kind="start", device=device)

    def start_device(device_id: str, wait: bool = False) -> TaskReply[CheckDeviceReply] | None:
        """Lock `device_id` and return the reply of its start check; None if another job holds it and not `wait`."""
        with lock_device(get_cache_directory(), device, [device_id], wait) as locked_id:
            if locked_id is None:
                return None
            device_variables = {**variables, VISIBILITY_VARIABLES[device]: device_id}
            return launcher.run_task(protocol.CHECK_DEVICE, request, TASK_TIMEOUT_SECONDS, device_variables)

    with ThreadPoolExecutor(len(device_ids)) as pool:
        attempts = zip(device_ids, pool.map(start_device, device_ids))
        replies = {device_id: reply for device_id, reply in attempts if reply}
    for device_id in device_ids:
        is_needed = device_id not in replies and all(map(_get_problem, replies.values()))
        if is_needed and (reply := start_device(device_id, wait=True)):
            replies[device_id] = reply
    return replies


@contextlib.contextmanager
def lock_device(
    cache_directory: Path, device: str, device_ids: Sequence[str], wait: bool = True, keep_on_exec: bool = False
) -> Iterator[str | None]:
    """Lock and yield one of `device_ids` that no other job with the same `cache_directory` has locked.

    Yield None if `device_ids` is empty, or if all are locked and `wait` is false. With `keep_on_exec`, a program that
    replaces this process inherits the lock.
    """
    (cache_directory / "devices").mkdir(parents=True, exist_ok=True)
    for device_id in itertools.cycle(device_ids) if wait else device_ids:
        with (cache_directory / "devices" / f"{device}-{device_id.replace('/', '-')}").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.02)
                continue
            os.set_inheritable(lock.fileno(), keep_on_exec)
            yield device_id
            return
    yield None


@contextlib.contextmanager
def lock_devices(
    device: str, device_ids: Sequence[str], count: int, keep_on_exec: bool = False
) -> Iterator[str | None]:
    """Lock `count` of `device_ids`, and yield them joined by commas in ascending order, as CANN needs them.

    Yield None if `device_ids` is empty. Only one job at a time holds a device while it waits for another, so jobs
    cannot deadlock, and later jobs queue behind it, so it cannot starve. `keep_on_exec` is as for `lock_device`.
    """
    cache_directory, locked_ids = get_cache_directory(), list[str]()
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as queue_lock:
            queue_lock.enter_context(lock_device(cache_directory, device, ["several"] if device_ids else []))
            if count == 1:
                queue_lock.close()
            for _ in device_ids[:count]:
                free_ids = [device_id for device_id in device_ids if device_id not in locked_ids]
                lock = lock_device(cache_directory, device, free_ids, keep_on_exec=keep_on_exec)
                locked_ids.append(str(stack.enter_context(lock)))
        yield ",".join(sorted(locked_ids, key=lambda device_id: (len(device_id), device_id))) or None


def reduce_failures(
    launcher: TaskLauncher,
    device: str,
    variables: Mapping[str, str],
    script: ScriptRequest,
    reports: list[str],
    timeout_seconds: float,
) -> list[dict[str, Any]] | None:
    """Derive reproducers from the failure `reports` of `script`, in a new process on `device` with `variables`.

    Return None if no report needs one, or if the task or the device broke down before it found one.
    """
    if not ((api := script.get("api")) and select_failures(reports)):
        return None
    request = protocol.ReduceFailuresRequest(
        name=script["name"], code=script["code"], api=api, device=device, failure_reports=reports
    )
    return launcher.run_task(protocol.REDUCE_FAILURES, request, timeout_seconds, variables).data.get("reproducers")


def run_tests(
    launcher: TaskLauncher,
    selection: DeviceSelection,
    target: TargetRequest,
    required_backend: str | None,
    timeout_seconds: float,
) -> TaskReply[RunTestsReply]:
    """Run `target` on a free device of `selection`, and return the reply with the time at which it was `started`.

    Nothing runs if the accelerator is unusable, or if `required_backend` (names joined by " or ") excludes it. If a
    device does not start, the next one is tried. The locks are held until the task's processes have exited.
    The target gets `card_count` devices, or all if it is `multiprocess`; if the host has fewer, nothing runs and the
    reply has `required_card_count`. The reply's `duration` excludes the wait for the locks. The failures of a
    script on an NPU are reduced to `reproducers` on the same device.
    """
    started = datetime.now(timezone.utc).isoformat(timespec="seconds")
    if selection.problem and selection.device != "cpu":
        return TaskReply({"host_problem": selection.problem, "started": started}, selection.log, "", None)
    if required_backend and get_backend_name(selection.device) not in required_backend.split(" or "):
        return TaskReply({"needs": required_backend, "started": started}, "", "", None)
    device, device_ids, variables = selection.device, list(selection.cards), selection.variables
    request = protocol.RunTestsRequest(target=target, device=device)
    available_count = MAX_REHEARSAL_CARD_COUNT if device == "rehearsal" else len(device_ids)
    card_count = available_count if target.get("multiprocess") else target.get("card_count", 1)
    if target.get("switches_device"):
        card_count = max(card_count, min(available_count, 2))
    if 0 < available_count < card_count:
        return TaskReply({"required_card_count": card_count, "started": started}, "", "", None)
    if device == "rehearsal":
        variables = {**variables, REHEARSAL_CARDS_VARIABLE: str(card_count)}
    while True:
        with lock_devices(device, device_ids, card_count) as locked_id:
            variables = {**variables, VISIBILITY_VARIABLES[device]: locked_id} if locked_id else variables
            start_time = time.monotonic()
            reply = launcher.run_task(protocol.RUN_TESTS, request, timeout_seconds, variables)
            reply.data["duration"] = time.monotonic() - start_time
            if device == "npu" and target["kind"] == "script" and card_count == 1 and reply.data.get("on_device"):
                reports = split_unittest_reports(reply.log)
                reproducers = reduce_failures(launcher, device, variables, target, reports, timeout_seconds)
                reply.data.update({} if reproducers is None else {"reproducers": reproducers})
        device_ids = [device_id for device_id in device_ids if device_id not in str(locked_id).split(",")]
        if not (len(device_ids) >= max(card_count, 1) and reply.data.get("start_failed")):
            reply.data["started"] = started
            return reply
