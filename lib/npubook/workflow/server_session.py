"""The processes that a kernel or a Python program keeps until it exits: the fork servers, and a batch server."""

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import ClassVar

from npubook.runtime.directories import create_temporary_directory
from npubook.workflow.analysis import VersionAnalysis
from npubook.workflow.context import get_fork_server_key

BATCH_SERVER_MODULE = "npubook.cli.batch_server"


class ServerSession:
    """The servers of this process. They have the environment variables that it had when they started."""

    _active: ClassVar["ServerSession | None"] = None

    def __init__(self) -> None:
        self._variables, self._resources = dict(os.environ), contextlib.ExitStack()
        self._fork_servers: dict[str, socket.socket] = {}
        self._batch_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._resources.callback(self._stop_batch_server)
        atexit.register(self.close)

    @classmethod
    def get_current(cls) -> "ServerSession":
        """Return this process's session, which is replaced if `os.environ` has changed."""
        if not (cls._active and cls._active._variables == dict(os.environ)):
            if cls._active:
                cls._active.close()
            cls._active = cls()
        return cls._active

    def close(self) -> None:
        """Stop all servers. An interpreter that is still attached starts a new process for each task."""
        self._resources.close()

    def attach_interpreter(self, analysis: VersionAnalysis) -> None:
        """Make the interpreter of `analysis`, if it has one, use this session's fork servers for its installation."""
        if interpreter := analysis.version.interpreter:
            if (key := get_fork_server_key(analysis)) not in self._fork_servers:
                owner = type(interpreter)(interpreter.python, interpreter.setup_scripts)
                self._fork_servers[key] = self._resources.enter_context(owner.start_fork_servers())
            interpreter.attach_fork_server(self._fork_servers[key])

    def start_batch_server(self) -> socket.socket:
        """Start the batch server unless it is running, and return its socket. It imports npubook in the background."""
        if not (self._batch_server and self._batch_server[0].poll() is None):
            self._stop_batch_server()
            client_end, server_end = socket.socketpair()
            with server_end:
                command, output = [sys.executable, "-m", BATCH_SERVER_MODULE], subprocess.DEVNULL
                process = subprocess.Popen(
                    command, stdin=server_end.fileno(), stdout=output, stderr=output, start_new_session=True
                )
            self._batch_server = process, client_end
        return self._batch_server[1]

    def _stop_batch_server(self) -> None:
        """Kill the batch server, if there is one, and the command that it is running."""
        if self._batch_server:
            (process, connection), self._batch_server = self._batch_server, None
            connection.close()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run_command(self, arguments: Sequence[str]) -> subprocess.CompletedProcess[bytes] | None:
        """Run `npubook` with `arguments` in a fork of the batch server, which uses this session's fork servers.

        Return None if the server has failed. An interrupt kills the command.
        """
        with create_temporary_directory() as directory:
            request = {"arguments": list(arguments), "cwd": os.getcwd(), "fork_servers": list(self._fork_servers)}
            (directory / "request.json").write_text(json.dumps(request), encoding="utf-8")
            reply = b""
            try:
                connection, descriptors = (
                    self.start_batch_server(),
                    [item.fileno() for item in self._fork_servers.values()],
                )
                with contextlib.suppress(OSError):
                    socket.send_fds(connection, [os.fsencode(directory)], descriptors)
                    reply = connection.recv(16)
            finally:
                if not reply:
                    self._stop_batch_server()
            if not reply:
                return None
            stdout, stderr = ((directory / name).read_bytes() for name in ("stdout", "stderr"))
        return subprocess.CompletedProcess(arguments, int(reply), stdout, stderr)
