"""Starts a task in another interpreter, enforces its limits and reads its reply."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from ..directories import create_temporary_directory
from ..protocol import ReplyT, RequestT, RuntimeTask

RUNTIME_ENTRY_POINT = Path(__file__).parents[1] / "__main__.py"
MAX_LOG_BYTES = 20_000_000
POLL_INTERVAL_SECONDS = 0.05
_LOG_EXCERPT_LENGTH = 1_000_000
CPU_ONLY_VARIABLES = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "CUDA_VISIBLE_DEVICES": "", "ASCEND_RT_VISIBLE_DEVICES": ""}
_EXCLUDED_VARIABLES = (
    *("MPLBACKEND", "FORCE_COLOR", "CLICOLOR_FORCE"),  # set by a notebook kernel
    *("MASTER_ADDR", "MASTER_PORT"),  # would send a test to another host
    "CI",  # makes PyTorch's test runner write XML reports
    "PYTHONWARNINGS",  # could hide a fallback warning
)
_FIXED_VARIABLES = {"PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": "0"}
# Arguments: the number of scripts, the scripts, the command. A script must see no arguments of its own.
_SETUP_WRAPPER_SCRIPT = (
    'npubook_scripts=("${@:1:$0}"); npubook_command=("${@:$0+1}"); set --; '
    'for npubook_script in "${npubook_scripts[@]}"; do source "$npubook_script" </dev/null >&2 || exit; done; '
    "unset PYTHONWARNINGS"
)


@dataclass(frozen=True)
class TaskReply(Generic[ReplyT]):
    """The outcome of a task. Bundle result files store it by field name."""

    data: ReplyT
    """What the task reported before it exited. Any key may be missing if there is a `problem`."""
    log: str
    """Its standard output and standard error."""
    scratch: str
    """The path of its temporary directory, which no longer exists but may appear in `log`."""
    problem: str | None
    """Why the task did not finish, or None if it did."""


@dataclass(frozen=True)
class TaskLauncher:
    """Runs tasks in the interpreter whose executable is `python`."""

    python: Path
    setup_scripts: tuple[Path, ...] = ()
    """Scripts that bash sources, in order, before the interpreter starts."""

    def run_task(
        self,
        task: RuntimeTask[RequestT, ReplyT],
        request: RequestT,
        timeout_seconds: float,
        variables: Mapping[str, str] = CPU_ONLY_VARIABLES,
    ) -> TaskReply[ReplyT]:
        """Run `task` in a new process and temporary directory, with the environment `variables`, and return its reply.

        Every process that the task started is killed. A crash or timeout is returned as the reply's `problem`.
        """
        with create_temporary_directory() as directory:
            write_task_files(directory, request, variables)
            stop_reason, return_code = self._run_process(task.name, directory, timeout_seconds, request, variables)
            with (directory / "log").open("rb") as file:
                log = file.read(MAX_LOG_BYTES).decode(errors="replace")
            data: Any = {}
            with contextlib.suppress(FileNotFoundError):
                for line in (directory / "reply.jsonl").read_bytes().splitlines():
                    with contextlib.suppress(ValueError):  # truncated by a crash
                        data.update(json.loads(line))
        exit_code = data.pop("exit_code", None)
        if data.pop("done", False) and not exit_code:
            return TaskReply(data, log, str(directory), None)
        problem = stop_reason or describe_exit(return_code if exit_code is None else exit_code)
        last_line = log.strip().rpartition("\n")[2][:300]
        return TaskReply(data, log, str(directory), f"{problem} ({last_line})" if last_line else problem)

    def _run_process(
        self, task_name: str, directory: Path, timeout: float, request: Mapping[str, Any], variables: Mapping[str, str]
    ) -> tuple[str | None, int]:
        """Run the task whose files are in `directory` for at most `timeout` seconds.

        Return why its process was stopped or could not start, or else None, and the exit code. `request` and
        `variables` are already in the files; they are passed for overrides that choose where to run the task.
        """
        try:
            with self.start_process(task_name, directory) as process:
                waiter = threading.Thread(target=process.wait, daemon=True)  # `wait` with a timeout would poll
                waiter.start()
                stop_reason = supervise_task(lambda: _poll_thread(waiter), directory, timeout)
        except OSError as error:
            return str(error.strerror), 1
        return stop_reason, process.returncode

    def build_command(self, arguments: Sequence[str], shell_commands: Sequence[str] = ()) -> list[str]:
        """Return the command that runs `setup_scripts`, `shell_commands` and then the interpreter with `arguments`."""
        scripts = list(map(str, self.setup_scripts))
        code = "; ".join([_SETUP_WRAPPER_SCRIPT, *shell_commands, 'exec "${npubook_command[@]}"'])
        wrapper = ["bash", "-c", code, str(len(scripts)), *scripts] if scripts or shell_commands else []
        return [*wrapper, str(self.python), *arguments]

    @contextlib.contextmanager
    def start_process(
        self, task_name: str, directory: Path, stdin: int = subprocess.DEVNULL
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Start and yield the process of the task whose files are in `directory`. Leaving the block kills it."""
        # The runtime kills its processes when this control pipe closes, so it cannot outlive a killed launcher.
        read_end, write_end = os.pipe()
        command = self.build_command([str(RUNTIME_ENTRY_POINT), task_name, str(directory), str(read_end)])
        inherited = {name: value for name, value in os.environ.items() if name not in _EXCLUDED_VARIABLES}
        with open(read_end, "rb"), open(write_end, "wb", 0) as control_pipe, (directory / "log").open("wb") as log:
            process = subprocess.Popen(
                command,
                cwd=directory / "work",
                env={**inherited, **_FIXED_VARIABLES, "TMPDIR": str(directory)},
                stdin=stdin,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=[read_end],
                start_new_session=True,
            )
            try:
                yield process
            finally:
                control_pipe.write(b"!")  # closing is not enough: a fork of this process may hold the pipe open
                _terminate_process_group(process)


def write_task_files(directory: Path, request: Mapping[str, Any], variables: Mapping[str, str]) -> None:
    """Create a task's working directory, empty log and `request.json` in the empty `directory`."""
    (directory / "work").mkdir()
    (directory / "log").touch()
    (directory / "request.json").write_text(json.dumps({"request": request, "variables": dict(variables)}), "utf-8")


def supervise_task(poll_task: Callable[[], bool], directory: Path, timeout_seconds: float) -> str | None:
    """Wait for a task to exit and return None, or return a message once it exceeds its time or log size limit.

    `poll_task` waits briefly, and returns whether the task is still running. The log is in `directory`.
    """
    deadline = time.monotonic() + timeout_seconds
    while poll_task():
        if time.monotonic() > deadline:
            return f"stopped at the time limit of {timeout_seconds:g} s"
        if (directory / "log").stat().st_size > MAX_LOG_BYTES:
            return f"stopped after {MAX_LOG_BYTES // 1_000_000} MB of output"
    return None


def _poll_thread(thread: threading.Thread) -> bool:
    """Wait at most `POLL_INTERVAL_SECONDS` for `thread` to end, and return whether it is still running."""
    thread.join(POLL_INTERVAL_SECONDS)
    return thread.is_alive()


def _terminate_process_group(process: subprocess.Popen[bytes]) -> None:
    """Give `process` five seconds to exit, then kill its process group and reap it."""
    with contextlib.suppress(subprocess.TimeoutExpired):  # a `setup` script that hangs never reads the control pipe
        process.wait(5)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def truncate_log(log: str) -> str:
    """Return `log`, without its middle if it is much longer than twice `_LOG_EXCERPT_LENGTH`."""
    if len(log) < 2 * _LOG_EXCERPT_LENGTH + 100:
        return log
    return f"{log[:_LOG_EXCERPT_LENGTH]}\n[... left out ...]\n{log[-_LOG_EXCERPT_LENGTH:]}"


def describe_exit(code: int) -> str:
    """Describe the premature exit of a process. A negative exit `code` is the number of a signal."""
    return f"killed by {signal.Signals(-code).name}" if code < 0 else f"ended early with exit code {code}"
