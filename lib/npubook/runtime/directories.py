"""The cache directory, temporary directories, and the removal of what killed processes leave behind."""

import contextlib
import fcntl
import functools
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_TEMP_DIRECTORY_PREFIX = "npubook-tmp-"
_OPENMP_PREFIX = "/dev/shm/__KMP_REGISTERED_LIB_"


def get_cache_directory() -> Path:
    """Return the absolute path of `$NPUBOOK_CACHE`, or else of `npubook` in the XDG cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "npubook"
    return Path(os.environ.get("NPUBOOK_CACHE") or default).expanduser().absolute()


@contextlib.contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Create and yield an empty temporary directory, and remove it when the block exits.

    The first call in a process also removes the directories that killed processes left behind.
    """
    _remove_abandoned_directories(tempfile.gettempdir())
    with contextlib.ExitStack() as cleanup:
        directory = tempfile.mkdtemp(prefix=f"{_TEMP_DIRECTORY_PREFIX}{os.getpid()}-")
        descriptor = os.open(directory, os.O_RDONLY)
        cleanup.callback(os.close, descriptor)
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)  # leftover files must not fail a run
        fcntl.flock(descriptor, fcntl.LOCK_SH)  # for containers that share TMPDIR but not process IDs
        yield Path(directory).resolve()


@functools.cache
def _remove_abandoned_directories(parent: str) -> None:
    """Remove the temporary directories in `parent` that are unlocked and whose process has exited. Runs once."""
    for directory in _find_abandoned_paths(os.path.join(parent, _TEMP_DIRECTORY_PREFIX)):
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            descriptor = os.open(directory, os.O_RDONLY)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory, ignore_errors=True)


def remove_openmp_registrations() -> None:
    """Remove the files in `/dev/shm` that LLVM's OpenMP runtime created for this process or for exited ones.

    That runtime creates one in each forked process, and removes it only on a normal exit.
    """
    for path in (*_find_abandoned_paths(_OPENMP_PREFIX), *glob.glob(f"{_OPENMP_PREFIX}{os.getpid()}_*")):
        with contextlib.suppress(OSError):
            os.unlink(path)


def _find_abandoned_paths(prefix: str) -> Iterator[str]:
    """Yield this user's paths in which `prefix` is followed by the ID of a process that has exited."""
    for path in glob.glob(f"{glob.escape(prefix)}[0-9]*"):
        with contextlib.suppress(OSError):
            process_id = int(re.findall(r"\d{1,7}", path[len(prefix) :])[0])
            if os.lstat(path).st_uid == os.getuid() and not _is_process_running(process_id):
                yield path


def _is_process_running(process_id: int) -> bool:
    """Return whether the process exists and is not a zombie."""
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    with contextlib.suppress(OSError), open(f"/proc/{process_id}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[0] != b"Z"  # a container may have no init to reap it
    return True
