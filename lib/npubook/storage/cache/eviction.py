"""Eviction from the cache directory, by age and by total size."""

import contextlib
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

ENTRIES_SUBDIRECTORY = "entries"
PERSISTENT_SUBDIRECTORY = "directories"
INTERVAL_SECONDS = 3600
MAX_IDLE_SECONDS = 30 * 86400
MAX_OTHER_VERSION_IDLE_SECONDS = 86400
"""Two installations of npubook may share a cache directory."""
MAX_ENTRIES_BYTES = 2_000_000_000

_MARKER_FILE_NAME = "last-eviction"
_RELEASE_0_1_CACHES = ("answers", "assignments", "bindings", "history", "observations", "searches", "templates", "uses")


def evict_if_due(cache_directory: Path, code_version: str) -> None:
    """Delete idle directories, and idle or excess entries of `code_version`, from `cache_directory`.

    Does nothing if the marker file of `code_version` was touched within `INTERVAL_SECONDS`; otherwise the marker is
    created or touched first.
    """
    marker = cache_directory / ENTRIES_SUBDIRECTORY / code_version / _MARKER_FILE_NAME
    if not marker.exists() or _measure_idle_time(marker) > INTERVAL_SECONDS:
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        _evict_directories(cache_directory)
        _evict_entries(marker.parent)


def _evict_directories(cache_directory: Path) -> None:
    """Remove the entries of idle code versions, idle persistent directories, and the caches of npubook 0.1."""
    for directory in _list_hashed_directories(cache_directory, ENTRIES_SUBDIRECTORY):
        marker = directory / _MARKER_FILE_NAME
        if _measure_idle_time(marker if marker.exists() else directory) > MAX_OTHER_VERSION_IDLE_SECONDS:
            shutil.rmtree(directory, ignore_errors=True)
    for directory in _list_hashed_directories(cache_directory, PERSISTENT_SUBDIRECTORY, "rehearsal", "trees", "worker"):
        if _measure_idle_time(directory) > MAX_IDLE_SECONDS:
            shutil.rmtree(directory, ignore_errors=True)
    for directory in _list_hashed_directories(cache_directory, *_RELEASE_0_1_CACHES):
        shutil.rmtree(directory, ignore_errors=True)


def _evict_entries(version_directory: Path) -> None:
    """Delete the entries in `version_directory` that were neither read nor written for `MAX_IDLE_SECONDS`.

    The least recently used ones are also deleted until the rest fits in `MAX_ENTRIES_BYTES`.
    """
    entries = []
    for path in version_directory.glob("*/*"):
        with contextlib.suppress(OSError):
            stat = path.stat()
            entries.append((max(stat.st_atime, stat.st_mtime), stat.st_size, path))
    total_bytes = 0
    for last_use, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > MAX_ENTRIES_BYTES or time.time() - last_use > MAX_IDLE_SECONDS:
            path.unlink(missing_ok=True)


def _list_hashed_directories(cache_directory: Path, *parents: str) -> Iterator[Path]:
    """Yield the children of each of `parents` in `cache_directory` whose name is a hex digest.

    Other names are skipped, since `NPUBOOK_CACHE` may name a directory that also holds the user's files.
    """
    for parent in parents:
        yield from (path for path in (cache_directory / parent).glob("*") if re.fullmatch("[0-9a-f]{12,40}", path.name))


def _measure_idle_time(path: Path) -> float:
    """Return the seconds since `path` was last modified."""
    return time.time() - path.stat().st_mtime
