"""How many jobs this host, or the container that npubook runs in, can run at a time."""

import contextlib
import math
import os
from pathlib import Path

JOB_MEMORY_BYTES = 2_000_000_000
JOBS_PER_DEVICE = 4
"""A notebook locks a device for only part of its time; more jobs than this only wait."""


def get_default_job_count(root: Path = Path("/")) -> int:
    """Return the number of usable cores, reduced to the CPU and memory quotas of the cgroups below `root`."""
    limits: list[float] = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for directory in _list_cgroup_directories(root):
        cpu = _read_numbers(directory, "cpu.max") or _read_numbers(directory, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(cpu) == 2:  # the quota and the period; an unlimited quota is `max` or -1
            limits.append(math.ceil(cpu[0] / cpu[1]))
        limits += (size / JOB_MEMORY_BYTES for size in _read_numbers(directory, "memory.max", "memory.limit_in_bytes"))
    return max(1, int(min(limits)))


def _list_cgroup_directories(root: Path) -> list[Path]:
    """Return this process's cgroups and their ancestors, for cgroup v1 and v2."""
    directories = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            directories += [root / "sys/fs/cgroup" / controllers / path for path in (group, *group.parents)]
    return directories


def _read_numbers(directory: Path, *file_names: str) -> list[int]:
    """Return the non-negative integers in the files `file_names` of `directory`, skipping unreadable files."""
    numbers = []
    for name in file_names:
        with contextlib.suppress(OSError):
            numbers += [int(word) for word in (directory / name).read_text().split() if word.isdigit()]
    return numbers
