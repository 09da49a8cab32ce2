"""Compare the patches of a batch with eight jobs and with one job, on a host with fewer devices than jobs.

python benchmarks/device_sharing.py WORKSPACE VERSION API...

Neither batch uses cached results.
"""

import json
import subprocess
import sys
import tempfile
import time

from timing import NPUBOOK


def generate_patches(
    config: str, version: str, apis: tuple[str, ...], job_count: int
) -> dict[str, tuple[str, ...] | None]:
    """Run `apis` on the NPU with `job_count` jobs. Return the `(state, test, diff)` of each API's patch, or None."""
    with tempfile.TemporaryDirectory() as output_directory:
        options = ["--config", config, "--version", version, "--out", output_directory, f"--jobs={job_count}"]
        start_time = time.perf_counter()
        command = [*NPUBOOK, "run", *options, "--device=npu", "--force", "--json", *apis]
        output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=False).stdout
    print(f"{job_count} jobs: {time.perf_counter() - start_time:.0f} s")
    patches = {record["api"]: record["patch"] for record in map(json.loads, output.splitlines())}
    return {api: patch and (patch["state"], patch["test"], patch["diff"]) for api, patch in patches.items()}


def main(config: str, version: str, *apis: str) -> None:
    """Print, for each of `apis`, whether eight jobs and one job produce the same patch."""
    parallel, serial = (generate_patches(config, version, apis, job_count) for job_count in (8, 1))
    for api, patch in serial.items():
        print("same" if parallel.get(api) == patch else "DIFFERENT", api, *(patch or ())[:2])


if __name__ == "__main__":
    main(*sys.argv[1:])
