"""Runs `npubook run` in a child process, for callers that have threads and therefore cannot fork notebooks."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from npubook.errors import NpubookError
from npubook.runtime.directories import create_temporary_directory
from npubook.runtime.launcher.process import describe_exit
from npubook.workflow.progress import get_kernel
from npubook.workflow.server_session import ServerSession


class ChildResult(NamedTuple):
    """The result of a child `npubook run` that exited normally."""

    has_records: bool
    """Whether it finished or reused at least one record."""
    error: str | None
    """The reported errors if the exit code means bad input or a failed notebook. A failed test is not an error."""


def run_child_batch(
    config: Path | None, api: str, options: Sequence[str], variables: Mapping[str, str] | None = None
) -> ChildResult:
    """Run `npubook run` for `api` with the command-line `options` and the extra environment `variables`.

    In a kernel and without `variables`, the child is forked from the session's batch server.

    Raises:
        NpubookError: The child was killed, or exited without reporting a result.
    """
    with create_temporary_directory() as temp_directory:
        error_file = temp_directory / "errors.jsonl"
        error_file.touch()
        arguments = [f"--error-file={error_file}", "run", "--json", *options]
        arguments += [*([f"--config={config}"] if config else []), "--", api]
        session = ServerSession.get_current() if get_kernel() and not variables else None
        if not (session and (child := session.run_command(arguments))):
            command, environment = [sys.executable, "-m", "npubook", *arguments], {**os.environ, **(variables or {})}
            child = subprocess.run(command, capture_output=True, env=environment, check=False)
        messages = [json.loads(line) for line in error_file.read_bytes().splitlines()]
    if child.returncode not in (0, 1, 2) or (child.returncode and not messages):
        stderr_tail = child.stderr.decode(errors="replace")[-500:].strip()
        raise NpubookError(f"`npubook run` {describe_exit(child.returncode)}: {stderr_tail}")
    return ChildResult(bool(child.stdout.strip()), "; ".join(messages) if child.returncode == 2 else None)
