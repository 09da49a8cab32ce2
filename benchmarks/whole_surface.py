"""Run the documented APIs of one version from an empty cache for a limited time, and bundle the results.

Usage: python benchmarks/whole_surface.py OUT --config WORKSPACE [--version v2.7.1] [--minutes 90] [--seed 1]

One batch gets all the APIs in random order, so those that end in time are a fair sample. It is then terminated.
The outputs, the cache and the bundle stay in the new directory OUT.
"""

import argparse
import contextlib
import os
import random
import subprocess
import time
from collections import Counter
from pathlib import Path

import psutil
from deliverables import classify_record
from timing import NPUBOOK, list_documented_apis, measure_command, measure_directory_megabytes

from npubook.storage.output_directory import OutputDirectory

_SAMPLE_INTERVAL_SECONDS = 10


def measure_tree_megabytes(process: psutil.Process) -> int:
    """Return the proportional set size of `process` and its descendants, which counts a shared page once."""
    byte_count = 0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            byte_count += member.memory_full_info().pss
    return byte_count >> 20


def run_for_duration(command: list[str], log_path: Path, timeout_seconds: float) -> int:
    """Run `command`, terminate it after `timeout_seconds`, and return its largest sampled memory in megabytes."""
    deadline, peak_megabytes = time.monotonic() + timeout_seconds, 0
    with log_path.open("w") as log, psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT) as process:
        while process.poll() is None and time.monotonic() < deadline:
            peak_megabytes = max(peak_megabytes, measure_tree_megabytes(process))
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
        if process.poll() is None:
            process.terminate()
    return peak_megabytes


def main() -> None:
    """Print the batch's time by number of APIs, its memory and disk use, its results, and the bundle's cost."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", required=True)
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--minutes", type=float, default=90)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    (out := options.out.resolve()).mkdir(parents=True)
    apis, outputs = list_documented_apis(options.config, options.version), OutputDirectory(out / "outputs")
    random.Random(options.seed).shuffle(apis)
    os.environ["NPUBOOK_CACHE"], start_time = str(out / "cache"), time.time()
    arguments = ["--config", options.config, "--version", options.version, "--out", str(outputs.root)]
    peak_megabytes = run_for_duration([*NPUBOOK, "run", *arguments, *apis], out / "run.log", options.minutes * 60)
    ended_apis = [api for api in outputs.list_apis(print) if outputs.get_issue_path(api).exists()]
    end_times = sorted(outputs.get_issue_path(api).stat().st_mtime - start_time for api in ended_apis)
    print(f"{len(ended_apis)} of {len(apis)} APIs in {time.time() - start_time:.0f} s; {peak_megabytes} MB of memory")
    for count in (max(1, len(end_times) // divisor) for divisor in (10, 2, 1)):
        print(f"  the first {count}: {end_times[count - 1]:.0f} s")
    print(*(f"{name}: {measure_directory_megabytes(out / name)} MB" for name in ("outputs", "cache")), sep="; ")
    categories = Counter(classify_record(outputs.load_record(api, options.version)) for api in ended_apis)
    print(*(f"  {category}: {count}" for category, count in categories.most_common()), sep="\n")
    print(f"bundle: {measure_command([*NPUBOOK, 'bundle', *arguments, *ended_apis], cwd=out)}")


if __name__ == "__main__":
    main()
