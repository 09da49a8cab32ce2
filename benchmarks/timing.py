"""Shared by the benchmarks: measuring the time and memory of a command, and listing the documented APIs."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from npubook.workflow.context import BatchContext

NPUBOOK = (sys.executable, "-m", "npubook")
DISCARD_OUTPUT: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@dataclass(frozen=True)
class ResourceUsage:
    """The wall time, CPU time and peak resident memory of one command."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.2f} s, {self.cpu_seconds:.2f} CPU s, {self.peak_megabytes:.0f} MB"


def measure_command(
    command: Sequence[object], expected_exit_codes: Sequence[int] = (0,), cwd: Path | None = None, **variables: str
) -> ResourceUsage:
    """Run `command` with the additional environment `variables`, discarding its output, and return what it used.

    Raises:
        SystemExit: If the exit code is not in `expected_exit_codes`.
    """
    start_time = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=os.environ | variables, **DISCARD_OUTPUT)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in expected_exit_codes:
        raise SystemExit(f"exit code {process.returncode}: {' '.join(map(str, command[:8]))}")
    return ResourceUsage(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def compute_median(samples: Sequence[ResourceUsage]) -> ResourceUsage:
    """Return the median of each field of `samples`."""
    return ResourceUsage(*map(statistics.median, zip(*map(astuple, samples), strict=True)))


def measure_torch_import(python: Path) -> ResourceUsage:
    """Return the median of five measurements of `import torch` in the interpreter `python`."""
    return compute_median([measure_command([python, "-c", "import torch"]) for _ in range(5)])


def list_documented_apis(config: Path | str, version: str) -> list[str]:
    """Return the distinct API names in the support docs of `version`. `config` is the workspace file."""
    entries = BatchContext.open_workspace(config).support_docs.iter_entries()
    return list(dict.fromkeys(entry.api for entry in entries if entry.version == version))


def read_api_names(path: Path) -> list[str]:
    """Return the distinct API names in the file `path`, which has one per line."""
    return list(dict.fromkeys(path.read_text(encoding="utf-8").split()))


def measure_directory_megabytes(directory: Path) -> int:
    """Return the total size of the files under `directory`."""
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) >> 20
