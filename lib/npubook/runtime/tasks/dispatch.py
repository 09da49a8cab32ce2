"""Runs one task in the current process, which is a new interpreter or was forked from a fork server."""

import atexit
import importlib
import json
import os
import sys
import threading

from ..garbage_collection import disable_gc
from ..protocol import RUN_TESTS, TaskContext
from . import reaper

# With these, torch_npu would run other code than the file contains, hide a CPU fallback, or shorten an error.
_REMOVED_VARIABLES = (
    "TORCH_TRANSFER_TO_NPU",
    "TORCH_NPU_DISABLED_WARNING",
    "TORCH_NPU_WARNING_DISABLE",
    "TORCH_NPU_COMPACT_ERROR_OUTPUT",
    "TORCH_CPP_LOG_LEVEL",
)


def set_environment_variables(variables: dict[str, str]) -> None:
    """Apply `variables` to this process, prepending to PYTHONPATH and `sys.path`, and unset `_REMOVED_VARIABLES`.

    PYTHONPATH is popped from `variables`, and ignored if it is already in `sys.path`. This happens inside the
    interpreter, so that a `setup` script cannot undo it.
    """
    python_path = variables.pop("PYTHONPATH", None)
    if python_path is not None and python_path not in sys.path:
        sys.path.insert(0, python_path)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [python_path, os.getenv("PYTHONPATH")]))
    os.environ.update(variables)
    for name in _REMOVED_VARIABLES:
        os.environ.pop(name, None)


def dispatch_task(task_name: str, temp_directory: str, control_descriptor: int) -> None:
    """Run the task on `request.json` of `temp_directory`, append its reply to `reply.jsonl` there, and exit.

    The task runs in a child process, which is killed when the pipe `control_descriptor` becomes readable.
    """
    with open(os.path.join(temp_directory, "request.json"), encoding="utf-8") as file:
        message = json.load(file)
    set_environment_variables(message["variables"])
    reply_descriptor = os.open(os.path.join(temp_directory, "reply.jsonl"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write_reply(fields: object) -> None:
        """Append `fields` to `reply.jsonl` as one JSON line, unbuffered."""
        os.write(reply_descriptor, json.dumps(fields).encode() + b"\n")

    context: TaskContext[dict[str, object]] = TaskContext(temp_directory, write_reply)
    reaper.fork_task(control_descriptor, context)
    process_id = os.getpid()
    with disable_gc():
        task_module = importlib.import_module(f".{task_name}", __package__)
    task_module.main(message["request"], context)
    is_task_process = os.getpid() == process_id  # a child that a test forked can get here too
    if is_task_process:
        write_reply({"done": True})
    sys.stdout.flush()
    sys.stderr.flush()
    if is_task_process and task_name == RUN_TESTS.name and message["request"]["device"] in ("npu", "cuda"):
        # A crash while the device shuts down belongs to the run, so exit as `python FILE` does.
        if all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
            sys.exit(0)
        atexit._run_exitfuncs()
    os._exit(0)  # a thread that a test left running must not block the exit
