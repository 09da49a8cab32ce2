"""Runs code in a forked process, and restricts what the current process can use."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import re
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from typing import IO, Any

MAX_MEMORY_BYTES = 4 << 30
MAX_FILE_BYTES = 1 << 30
_MADV_COLLAPSE, _HUGE_PAGE_BYTES = 25, 2 << 20
_HEAP_MAPPING = re.compile(r"(?m)^(\w+)-(\w+) rw-p 0+ 00:00 0 *(?:\[heap\])?$")


def start_child(function: Callable[[], object]) -> int:
    """Call `function` in a forked process, which contains any crash or change of global state, and return its ID.

    An exception is printed as a traceback. The exit code is the result of `function` if that is an integer, or else 0.
    """
    child_id = os.fork()
    if child_id == 0:
        result = None
        try:
            result = function()
        except BaseException:
            traceback.print_exc()
        finally:
            try:
                sys.stdout.flush()
            finally:
                os._exit(result if isinstance(result, int) else 0)
    return child_id


def run_in_child(function: Callable[[], object], timeout_seconds: int) -> int:
    """Call `function` as `start_child` does, and wait for its process, which is terminated after `timeout_seconds`.

    Return its exit code, or the negated number of a fatal signal.
    """

    def run_with_timeout() -> object:
        """Set the alarm, and return the result of `function`."""
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(timeout_seconds)
        return function()

    return os.waitstatus_to_exitcode(os.waitpid(start_child(run_with_timeout), 0)[1])


def use_huge_pages() -> None:
    """Move this process's heap to transparent huge pages, which makes a fork and its exit about three times cheaper.

    It copies the pages that are not huge yet. It does nothing before Linux 6.1, or if no huge page is available.
    """
    with contextlib.suppress(OSError):
        with open("/proc/self/maps", encoding="utf-8", errors="replace") as file:
            address_ranges = _HEAP_MAPPING.findall(file.read())
        for start, end in ((int(start, 16), int(end, 16)) for start, end in address_ranges):
            if end - start >= _HUGE_PAGE_BYTES:
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


def write_item(file: IO[bytes], item: object) -> None:
    """Pickle `item` to `file` in one unbuffered write, so that it survives a crash of this process."""
    os.write(file.fileno(), pickle.dumps(item))


def read_items(file: IO[bytes]) -> list[Any]:
    """Return the items that `write_item` wrote to `file`, up to the first incomplete one."""
    file.seek(0)
    items = []
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            items.append(pickle.load(file))
    return items


def limit_resources() -> None:
    """Limit this process and its children to `MAX_MEMORY_BYTES` of data each, and a file to `MAX_FILE_BYTES`."""
    for kind, limit in ((resource.RLIMIT_DATA, MAX_MEMORY_BYTES), (resource.RLIMIT_FSIZE, MAX_FILE_BYTES)):
        hard_limit = resource.getrlimit(kind)[1]
        resource.setrlimit(
            kind, (limit if hard_limit == resource.RLIM_INFINITY else min(limit, hard_limit), hard_limit)
        )


def discard_output(*descriptors: int) -> None:
    """Redirect the file `descriptors` to the null device."""
    with open(os.devnull, "w") as null_device:
        for descriptor in descriptors:
            os.dup2(null_device.fileno(), descriptor)


def hide_accelerator() -> None:
    """Make `torch.accelerator` report no device. No environment variable hides the GPU of a Mac."""
    import torch

    if hasattr(torch, "accelerator") and torch.accelerator.is_available():
        torch.accelerator.is_available = lambda: False
