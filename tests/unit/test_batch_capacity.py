"""The default number of parallel jobs under cgroup limits."""

import os

import pytest

from npubook.batch.capacity import get_default_job_count
from support import commit_files


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 192),
        ("0::/pod/box", {"pod/cpu.max": "350000 100000"}, 4),
        ("0::/", {"cpu.max": "800000 100000", "memory.max": str(6 * 2**30)}, 3),
        ("4:cpu,cpuacct:/docker/1", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 192),
        ("5:memory:/", {"memory/memory.limit_in_bytes": str(2**29)}, 1),
    ],
)
def test_default_job_count_follows_cgroup_quota(tmp_path, monkeypatch, cgroup, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(192))
    commit_files(
        tmp_path, {"proc/self/cgroup": cgroup, **{f"sys/fs/cgroup/{name}": text for name, text in files.items()}}
    )
    assert get_default_job_count(tmp_path) == expected
