"""Parallel work in forked processes, which inherit the parent's parsed state and do not share their changes."""

import gc
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, TypeVar

from npubook.errors import NpubookError
from npubook.runtime.launcher.process import describe_exit
from npubook.workflow.progress import listen_to_steps

T = TypeVar("T")
R = TypeVar("R")


class WorkerFailure(NamedTuple):
    """The result of a process that timed out or exited without a result. `reason` completes "the process ..."."""

    reason: str


class _Step(NamedTuple):
    """The message of a process that has begun another step."""

    description: str


def run_in_processes(
    pending: deque[T],
    function: Callable[[T], R],
    worker_count: int,
    timeout_seconds: float,
    show_steps: Callable[[list[tuple[T, str]]], None] = lambda _: None,
) -> Generator[tuple[T, R | WorkerFailure], None, None]:
    """Call `function` on each item of `pending` in its own fork, and yield (item, result) in completion order.

    At most `worker_count` processes run at a time, and the caller may add items to `pending` between results.
    A process that crashes or exceeds `timeout_seconds` gives a `WorkerFailure`. An `NpubookError` or `OSError` in a
    process is raised here. At least once a second, `show_steps` gets the running items that have reported a step, each
    with its latest one.
    """
    timeout_failure = WorkerFailure(f"ran past {timeout_seconds:g} s")
    steps: dict[Connection, str] = {}
    running: dict[Connection, tuple[T, BaseProcess, float]] = {}
    context = multiprocessing.get_context("fork")
    try:
        while pending or running:
            while pending and len(running) < worker_count:
                item, (reader, writer) = pending.popleft(), context.Pipe(duplex=False)
                process: BaseProcess = context.Process(target=_run_child, args=[function, item, writer, os.getpid()])
                gc.freeze()  # the child would otherwise copy every page that the collector visits
                # Python discards a KeyboardInterrupt that is raised in an at-fork handler, so SIGINT is deferred.
                signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
                try:
                    process.start()
                    writer.close()
                    running[reader] = item, process, time.monotonic() + timeout_seconds
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
            ready, now = wait(list(running), timeout=1), time.monotonic()
            for pipe in [pipe for pipe, (_, _, deadline) in running.items() if pipe in ready or now > deadline]:
                item, process, _ = running[pipe]
                message = _receive_message(pipe, process) if pipe in ready else timeout_failure
                if isinstance(message, _Step):
                    steps[pipe] = message.description
                    continue
                _kill_process(running.pop(pipe)[1])
                pipe.close()
                steps.pop(pipe, None)
                if isinstance(message, NpubookError | OSError):
                    raise message
                yield item, message
            show_steps([(running[pipe][0], step) for pipe, step in steps.items() if step])
    finally:
        for _, process, _ in running.values():
            _kill_process(process)


def _receive_message(pipe: Connection, process: BaseProcess) -> Any:
    """Return the step, result or error in `pipe`; a `WorkerFailure` if `process` exited without a result."""
    try:
        return pipe.recv()
    except EOFError:
        process.join()
        return WorkerFailure(describe_exit(process.exitcode or 0).replace("killed", "was killed"))


def _kill_process(process: BaseProcess) -> None:
    """Kill `process` and wait for its exit."""
    process.kill()
    process.join()


def _run_child(function: Callable[[T], object], item: T, pipe: Connection, parent_pid: int) -> None:
    """Send `function(item)`, or its expected error, through `pipe`. Exit if the process `parent_pid` ends."""

    def exit_with_parent() -> None:
        """Poll until `parent_pid` is no longer the parent process, then exit this process with code 1."""
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        with listen_to_steps(lambda description: pipe.send(_Step(description))):
            pipe.send(function(item))
    except (NpubookError, OSError) as error:
        pipe.send(error)


def create_work_iterators(items: Sequence[T], worker_count: int) -> list[Iterator[T]]:
    """Return an iterator for each of `worker_count` forked workers; together they yield each item once.

    Each starts at its own index and claims unclaimed items in order, so adjacent items go to one worker and all
    workers finish at about the same time.
    """
    claimed = multiprocessing.get_context("fork").Array("b", len(items))

    def claim_items(start: int) -> Iterator[T]:
        """Claim and yield each item that no worker has claimed, from index `start` on and wrapping around."""
        for index in (*range(start, len(items)), *range(start)):
            with claimed.get_lock():
                is_free, claimed[index] = not claimed[index], True
            if is_free:
                yield items[index]

    return [claim_items(len(items) * worker // worker_count) for worker in range(worker_count)]


def map_parallel(partitions: Sequence[T], function: Callable[[T], R]) -> Iterator[R]:
    """Yield `function(partition)` in completion order, with one process each. A crash raises `NpubookError`."""
    for _, result in run_in_processes(deque(partitions), function, len(partitions), float("inf")):
        if isinstance(result, WorkerFailure):
            raise NpubookError(f"a worker process {result.reason}")
        yield result
