"""The servers that the tests of one pytest process share, so that torch and npubook are imported once.

Tasks of this Python's `Interpreter` are forked from one tree of fork servers, and commands from one batch server, as in
a Jupyter kernel. A server keeps the environment variables that it started with, so a test that changes `os.environ`
starts its own processes; the fixture `private_processes` does only that.

As a script, this file is the batch server. Its argument is the descriptor of the fork servers' socket.
"""

import contextlib
import functools
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from npubook.workflow.server_session import ServerSession
from npubook.workspace.interpreter import Interpreter

SHARED_INTERPRETER = Interpreter(Path(sys.executable))
_active_servers = []


def read_environment():
    """Return the environment variables, without the one that pytest changes for each test."""
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


class SharedServers(ServerSession):
    """A session whose batch server, and whose interpreters equal to `SHARED_INTERPRETER`, use `fork_server`."""

    def __init__(self, fork_server):
        super().__init__()
        self.fork_server, self.environment = fork_server, read_environment()

    def start_batch_server(self):
        """Start this file as the batch server unless it is running, and return its socket."""
        if not self._batch_server:
            (client_end, server_end), descriptor = socket.socketpair(), self.fork_server.fileno()
            with server_end:
                command = [sys.executable, "-P", __file__, str(descriptor)]
                options = {"stdout": subprocess.DEVNULL, "pass_fds": [descriptor], "start_new_session": True}
                self._batch_server = subprocess.Popen(command, stdin=server_end.fileno(), **options), client_end
        return self._batch_server[1]


def get_shared_servers():
    """Return the shared servers, or None if there are none or `os.environ` has changed since they started."""
    return next((servers for servers in _active_servers if servers.environment == read_environment()), None)


def _attach_before_call(method):
    """Return `method` of `Interpreter`, changed to first attach the shared fork servers if they apply."""

    @functools.wraps(method)
    def call_method(interpreter, *arguments, **options):
        if interpreter == SHARED_INTERPRETER and not interpreter._fork_servers and (servers := get_shared_servers()):
            interpreter.attach_fork_server(servers.fork_server)
        return method(interpreter, *arguments, **options)

    return call_method


@contextlib.contextmanager
def share_servers(fork_server):
    """Inside the block, fork tasks from the socket `fork_server`, and make `get_shared_servers` return a session."""
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(SharedServers(fork_server)) as servers:
        for name in ("run_task", "start_fork_servers"):
            patch.setattr(Interpreter, name, _attach_before_call(getattr(Interpreter, name)))
        _active_servers.append(servers)
        try:
            yield
        finally:
            _active_servers.clear()


if __name__ == "__main__":
    from npubook.cli.batch_server import serve_commands

    with share_servers(socket.socket(fileno=int(sys.argv.pop()))):
        serve_commands()
