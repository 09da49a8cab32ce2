"""A version's Python interpreter, which npubook accesses only through child processes."""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from select import select
from typing import Any

from npubook.errors import NpubookError
from npubook.runtime import protocol
from npubook.runtime.directories import create_temporary_directory, get_cache_directory
from npubook.runtime.launcher.devices import EMULATED_FAMILY_VARIABLE, DeviceSelection
from npubook.runtime.launcher.process import (
    CPU_ONLY_VARIABLES,
    POLL_INTERVAL_SECONDS,
    TaskLauncher,
    TaskReply,
    supervise_task,
    write_task_files,
)
from npubook.runtime.protocol import FIND_TORCH, EmptyMessage, ReplyT, RequestT, RuntimeTask
from npubook.runtime.tasks.fork_server import TASK_NAMES, encode_request
from npubook.storage.cache.keys import RehearsalCheckKey
from npubook.storage.cache.store import load_entry, save_entry
from npubook.util.files import compute_digest


@dataclass(frozen=True)
class Installation:
    """What is installed in an interpreter. Bundle result files store it by field name."""

    prefix: Path
    """Its `sys.prefix`."""
    python: str
    """The version of Python."""
    site: Path | None
    """The directory that contains the torch package."""
    torch: str | None
    """The version of torch; None if it is not installed."""
    missing: tuple[str, ...]
    """Which of numpy and expecttest (PyTorch's test framework needs both) and torch_npu are not installed."""
    packages: str = ""
    """A digest that changes when a package is installed, upgraded or removed."""


@dataclass(frozen=True)
class Interpreter(TaskLauncher):
    """A `TaskLauncher` that caches its installation, and can share device selections and fork servers in a batch."""

    shared_devices: dict[str, DeviceSelection] = field(default_factory=dict, compare=False, repr=False)
    """The working devices of the current batch, by the value of `--device`."""
    _fork_servers: list[socket.socket] = field(default_factory=list, compare=False, repr=False)
    """The socket of the fork server in use, if there is one."""

    @cached_property
    def installation(self) -> Installation:
        """What is installed, queried in a child process on first use and then cached.

        Raises `NpubookError` if the interpreter or a `setup` script does not work.
        """
        if not (self.python.is_file() and os.access(self.python, os.X_OK)):
            raise NpubookError(f"`python:` {self.python} is not an executable file")
        for script in self.setup_scripts:
            if not script.is_file():
                raise NpubookError(f"`setup:` {script} does not exist")
        reply = self.run_task(FIND_TORCH, EmptyMessage(), timeout_seconds=60)
        if reply.problem:
            raise NpubookError(f"`python:` {self.python} did not start as Python 3.9 or newer: {reply.problem}")
        data = reply.data
        prefix, site = Path(data["prefix"]), Path(data["site"]) if data["site"] else None
        return Installation(prefix, data["python"], site, data["torch"], tuple(data["missing"]), data["packages"])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the installed packages and the `setup` scripts."""
        return compute_digest(repr((self.installation, [script.read_bytes() for script in self.setup_scripts])))

    @contextlib.contextmanager
    def share_device(self, requested_device: str, selection: DeviceSelection) -> Iterator[None]:
        """Store `selection` as `shared_devices[requested_device]` inside the block, unless it has a `problem`.

        Notebooks then skip the device check. The key is removed on exit.
        """
        if not selection.problem:
            self.shared_devices[requested_device] = selection
        try:
            yield
        finally:
            self.shared_devices.pop(requested_device, None)

    @contextlib.contextmanager
    def start_fork_servers(self, preload_test_tables: bool = False) -> Iterator[socket.socket]:
        """Inside the block, fork the tasks for the CPU and the rehearsal device from servers that have imported torch.

        It yields their socket, and starts nothing if servers are in use. Forks of this process use the same servers.
        They import on first use; `preload_test_tables` imports everything for the CPU in the background at once.
        """
        if self._fork_servers:
            yield self._fork_servers[0]
            return
        client_end, server_end = socket.socketpair()
        with client_end, contextlib.ExitStack() as stack:
            with server_end:
                request = protocol.ForkServerRequest(preload_test_tables=preload_test_tables)
                stack.enter_context(self._start_background_task(protocol.FORK_SERVER, request, server_end.fileno()))
            self.attach_fork_server(client_end)
            stack.callback(self._fork_servers.clear)
            yield client_end

    def attach_fork_server(self, server: socket.socket) -> None:
        """Send later tasks to `server`, the socket that `start_fork_servers` of an equal interpreter has yielded."""
        self._fork_servers[:] = [server]

    def start_rehearsal_build(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that builds the rehearsal device in the background. Selecting it waits for the build."""
        request = protocol.BuildRehearsalRequest(cache_directory=str(get_cache_directory()))
        return self._start_background_task(protocol.BUILD_REHEARSAL, request)

    @contextlib.contextmanager
    def _start_background_task(
        self, task: RuntimeTask[RequestT, ReplyT], request: RequestT, stdin: int = subprocess.DEVNULL
    ) -> Iterator[None]:
        """Run `task` in a new interpreter with the descriptor `stdin`, and kill it when the block ends."""
        with create_temporary_directory() as directory:
            write_task_files(directory, request, CPU_ONLY_VARIABLES)
            with self.start_process(task.name, directory, stdin):
                yield

    def run_task(
        self,
        task: RuntimeTask[RequestT, ReplyT],
        request: RequestT,
        timeout_seconds: float,
        variables: Mapping[str, str] = CPU_ONLY_VARIABLES,
    ) -> TaskReply[ReplyT]:
        """Run `task` as `TaskLauncher` does. With fork servers, a working rehearsal device's replies are cached."""
        is_check = task.name == protocol.CHECK_DEVICE.name and EMULATED_FAMILY_VARIABLE in variables
        if not (self._fork_servers and (is_check or task.name == protocol.BUILD_REHEARSAL.name)):
            return super().run_task(task, request, timeout_seconds, variables)
        key = RehearsalCheckKey(repr((request, variables)), self.fingerprint)
        reply: TaskReply[Any] | None = load_entry(key)
        with contextlib.suppress(OSError):  # the build was evicted
            if reply and not is_check:
                os.utime(reply.data["directory"])
            if reply:
                return reply
        reply = super().run_task(task, request, timeout_seconds, variables)
        if not (reply.problem or reply.data.get("problem")):
            save_entry(key, reply)
        return reply

    def _run_process(
        self, task_name: str, directory: Path, timeout: float, request: Mapping[str, Any], variables: Mapping[str, str]
    ) -> tuple[str | None, int]:
        """Run the task in the fork server if `variables` select the CPU or the rehearsal device.

        A new interpreter is used otherwise, and also if no server handles `task_name`, or if the server is unreachable
        or the task ends without a reply. Returns the exceeded limit, or None, and the exit code, which is always
        `-SIGKILL` for a forked task.
        """
        is_forkable = EMULATED_FAMILY_VARIABLE in variables or variables == CPU_ONLY_VARIABLES
        if task_name in TASK_NAMES and is_forkable and self._fork_servers:
            with contextlib.suppress(OSError):
                message = encode_request(task_name, request)
                stop_reason = _run_in_fork_server(self._fork_servers[0], message, directory, timeout)
                if stop_reason or (directory / "reply.jsonl").exists():
                    return stop_reason, -signal.SIGKILL
        # If the server has died, the log of a new interpreter shows why.
        return super()._run_process(task_name, directory, timeout, request, variables)


def _run_in_fork_server(server: socket.socket, message: bytes, directory: Path, timeout_seconds: float) -> str | None:
    """Send `message` to `server`, wait until the task in `directory` exits or exceeds a limit, then request its kill.

    Returns the exceeded limit, such as the timeout of `timeout_seconds`, or None if the task exited by itself.
    """
    (control_read_end, control_write_end), (exit_read_end, exit_write_end) = os.pipe(), os.pipe()
    with open(control_write_end, "wb", 0) as control_pipe, open(exit_read_end, "rb") as exit_pipe:
        descriptors = [os.open(directory, os.O_RDONLY), control_read_end, exit_write_end]
        try:
            socket.send_fds(server, [message], descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        stop_reason = supervise_task(
            lambda: not select([exit_pipe], [], [], POLL_INTERVAL_SECONDS)[0], directory, timeout_seconds
        )
        with contextlib.suppress(BrokenPipeError):
            control_pipe.write(b"!")
        select([exit_pipe], [], [], 5)
    return stop_reason
