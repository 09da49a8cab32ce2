"""The parent of a task's process. It outlives the task in order to kill every process that the task started."""

import contextlib
import ctypes
import glob
import os
import select
import shutil
import signal
import sys
import threading

from ..directories import remove_openmp_registrations
from ..protocol import TaskContext

_PR_SET_CHILD_SUBREAPER = 36


def fork_task(control_descriptor: int, context: TaskContext[dict[str, object]]) -> None:
    """Fork, and return in the child only.

    The parent kills the child once the pipe `control_descriptor` is readable. When the child has exited, the parent
    reports its `exit_code` and kills all remaining descendants and itself. If the launcher was killed, the parent
    also removes the temporary directory.
    """
    if sys.platform == "linux":  # orphans then become children of this process, even outside its process group
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child_id = os.fork()
    if child_id == 0:
        os.close(control_descriptor)
        return
    launcher_killed = threading.Event()

    def kill_child_on_request() -> None:
        """Wait until the control pipe is readable, set `launcher_killed` on end of file, and kill the child."""
        if not os.read(control_descriptor, 1):  # the launcher writes a byte before it closes the pipe, unless killed
            launcher_killed.set()
        with contextlib.suppress(ProcessLookupError):
            os.kill(child_id, signal.SIGKILL)

    watcher = threading.Thread(target=kill_child_on_request, daemon=True)
    watcher.start()
    try:
        while (wait_result := os.wait())[0] != child_id:
            pass
        context.report({"exit_code": os.waitstatus_to_exitcode(wait_result[1])})
        _kill_orphans()
        remove_openmp_registrations()
        if select.select([control_descriptor], [], [], 0)[0]:
            watcher.join()
        if launcher_killed.is_set():
            shutil.rmtree(context.temp_directory, ignore_errors=True)
    finally:
        os.killpg(0, signal.SIGKILL)


def _kill_orphans() -> None:
    """Kill and reap the children of this process until it has none."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for proc_directory in filter(_is_child, glob.glob("/proc/[0-9]*")):
                os.kill(int(os.path.basename(proc_directory)), signal.SIGKILL)


def _is_child(proc_directory: str) -> bool:
    """Return whether `proc_directory`, such as `/proc/42`, is that of a child of this process."""
    try:
        with open(f"{proc_directory}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1]) == os.getpid()
    except (OSError, IndexError):  # the process has just exited
        return False
