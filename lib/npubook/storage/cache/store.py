"""Reading and writing of cache entries. An entry is written atomically, and a corrupt one is a miss."""

import contextlib
import fcntl
import functools
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from npubook.runtime.directories import get_cache_directory
from npubook.storage.cache import eviction
from npubook.storage.cache.keys import CacheKey, TemplateKey
from npubook.util.files import compute_digest, write_file_atomically

T = TypeVar("T")
_LOCK_FILE_NAME = "entries.lock"

_refresh_times = [0.0]
"""Entries written before the last of these are misses. Forked jobs inherit it."""


@functools.cache
def get_code_version() -> str:
    """Return a digest of npubook's own files, so that an upgrade needs no cache migration."""
    paths = sorted(path for path in Path(__file__).parents[2].rglob("*.*") if path.suffix != ".pyc")
    return compute_digest(b"".join(path.read_bytes() for path in paths))[:12]


def _get_entry_path(key: CacheKey) -> Path:
    """Return the file that stores the value of `key` for the current code version."""
    version_directory = get_cache_directory() / eviction.ENTRIES_SUBDIRECTORY / get_code_version()
    return version_directory / type(key).__name__ / compute_digest(repr(key))[:32]


def load_entry(key: CacheKey) -> Any:
    """Return the value stored under `key`, or None if it is missing, corrupt or invalidated by `refresh_entries`.

    Reading updates the file's access time, which eviction uses, at most once per `eviction.INTERVAL_SECONDS`.
    """
    path = _get_entry_path(key)
    try:
        stat = path.stat()
        if stat.st_mtime < _refresh_times[-1] and not isinstance(key, TemplateKey):
            return None
        content = path.read_bytes()
        if (now := time.time()) - stat.st_atime > eviction.INTERVAL_SECONDS:
            with contextlib.suppress(OSError):
                os.utime(path, (now, stat.st_mtime))  # the file system may not record reads
        checksum, payload = content[:64].decode(), content[64:]
        return pickle.loads(payload) if compute_digest(payload) == checksum else None
    except Exception:  # unpickling can raise anything, as after an upgrade of pydantic
        return None


def save_entry(key: CacheKey, value: object) -> None:
    """Pickle `value` under `key`, running eviction first if it is due. File system errors are ignored."""
    payload = pickle.dumps(value)
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        eviction.evict_if_due(get_cache_directory(), get_code_version())
        write_file_atomically(_get_entry_path(key), compute_digest(payload).encode() + payload)


def get_or_compute(key: CacheKey, compute: Callable[[], T], is_complete: Callable[[T], bool] = lambda _: True) -> T:
    """Return the value stored under `key`, or else call `compute` and return its result.

    The result is stored only if `is_complete(result)` is true. A stored None is treated as a miss.
    """
    value: T | None = load_entry(key)
    if value is None:
        value = compute()
        if is_complete(value):
            save_entry(key, value)
    return value


@contextlib.contextmanager
def lock_entries(keys: Iterable[CacheKey]) -> Iterator[None]:
    """Inside the block, make other processes wait that lock one of `keys`. Blocks must not be nested.

    Each key is one byte of a shared file, and they are locked in ascending order, so processes cannot deadlock.
    """
    with contextlib.ExitStack() as stack:
        if offsets := sorted({int(compute_digest(repr(key))[:14], 16) for key in keys}):
            with contextlib.suppress(OSError):  # without a lock, an entry may be computed twice
                get_cache_directory().mkdir(parents=True, exist_ok=True)
                file = stack.enter_context((get_cache_directory() / _LOCK_FILE_NAME).open("a"))
                for offset in offsets:
                    fcntl.lockf(file, fcntl.LOCK_EX, 1, offset)
        yield


def get_persistent_directory(key: CacheKey) -> Path:
    """Return the directory for `key`, which survives upgrades, and mark it as used. The caller creates it."""
    path = get_cache_directory() / eviction.PERSISTENT_SUBDIRECTORY / compute_digest(repr(key))[:32]
    with contextlib.suppress(OSError):
        os.utime(path)
    return path


@contextlib.contextmanager
def refresh_entries() -> Iterator[None]:
    """Treat existing entries, except compiled templates, as misses inside the block, in this process and its forks."""
    _refresh_times.append(time.time())
    try:
        yield
    finally:
        _refresh_times.pop()
