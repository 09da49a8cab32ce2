"""A process that has imported npubook and forks a command for each request of a kernel, which cannot fork safely.

Standard input is a Unix socket. A request is the path of a directory with `request.json`, and the descriptors of the
kernel's fork servers. The command's output goes to `stdout` and `stderr` there, and the reply is its exit code.
"""

import gc
import json
import multiprocessing
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from npubook.batch.preload import preload_modules
from npubook.cli import main
from npubook.workflow.context import BatchContext

_MAX_PATH_BYTES = 4096
_MAX_DESCRIPTOR_COUNT = 200


def serve_commands() -> None:
    """Preload the modules and templates, then run one command per request until the kernel closes the socket."""
    connection = socket.socket(fileno=os.dup(0))
    preload_modules()
    gc.freeze()
    while (request := socket.recv_fds(connection, _MAX_PATH_BYTES, _MAX_DESCRIPTOR_COUNT))[0]:
        directory, descriptors = Path(os.fsdecode(request[0])), request[1]
        process = multiprocessing.get_context("fork").Process(target=_run_command, args=[directory, descriptors])
        process.start()
        process.join()
        for descriptor in descriptors:
            os.close(descriptor)
        connection.sendall(str(process.exitcode).encode())


def _run_command(directory: Path, server_descriptors: Sequence[int]) -> None:
    """Run the command that `directory` describes with the fork servers `server_descriptors`, and exit."""
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(os.open(directory / name, os.O_WRONLY | os.O_CREAT), descriptor)
    request = json.loads((directory / "request.json").read_bytes())
    os.chdir(request["cwd"])
    for key, descriptor in zip(request["fork_servers"], server_descriptors, strict=True):
        os.set_inheritable(descriptor, False)
        BatchContext.inherited_fork_servers[key] = socket.socket(fileno=descriptor)
    main(request["arguments"], prog_name="npubook")


if __name__ == "__main__":
    serve_commands()
