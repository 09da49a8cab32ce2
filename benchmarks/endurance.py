"""Check a long batch for orphan processes and memory growth, then kill a batch at random times and resume it.

python benchmarks/endurance.py WORKSPACE VERSION [NOTEBOOKS [KILLS]]
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from timing import DISCARD_OUTPUT, NPUBOOK, list_documented_apis, measure_directory_megabytes

from npubook.storage.output_directory import OutputDirectory


def list_orphan_pids(marker: str) -> list[int]:
    """Wait two seconds, then return the PIDs of the processes whose `ENDURANCE` variable equals `marker`."""
    time.sleep(2)
    processes = psutil.process_iter(["environ", "status"])
    return [process.pid for process in processes if (process.info["environ"] or {}).get("ENDURANCE") == marker]


def load_conclusions(directory: Path) -> dict[str, tuple[object, ...]]:
    """Return a comparable summary of each API's results in the output `directory`.

    Item 0 is the record's error, and item 5 is whether the issue exists.
    """
    outputs = OutputDirectory(directory)
    return {
        record.api: (
            record.error,
            record.source and record.source.hardware_related,
            record.search and (record.search.coverage, [site.verdict for site in record.search.sites]),
            record.plan and (record.plan.outcome, record.plan.files),
            [(run.subject, run.status, run.tests) for run in record.runs],
            outputs.get_issue_path(record.api).exists(),
            outputs.list_files_with_alternative(record.api),
        )
        for api in outputs.list_apis(print)
        for record in outputs.load_records(api)
    }


def run_long_batch(command: list[str], directory: Path, notebook_count: int) -> None:
    """Run `command`, which writes to `directory`, and print its time, memory growth, failures and leaks."""
    start_time, rss_samples = time.perf_counter(), []
    (temp_directory := directory.with_name("tmp")).mkdir()
    shared_memory_files = set(Path("/dev/shm").iterdir())
    variables = os.environ | {"ENDURANCE": str(directory), "TMPDIR": str(temp_directory)}
    with subprocess.Popen(command, env=variables, **DISCARD_OUTPUT) as process:
        while process.poll() is None:
            rss_samples.append(psutil.Process(process.pid).memory_info().rss >> 20)
            time.sleep(1)
    disk_megabytes = measure_directory_megabytes(directory)
    failed_apis = [api for api, summary in load_conclusions(directory).items() if summary[0] or not summary[5]]
    elapsed_seconds = time.perf_counter() - start_time
    print(f"{notebook_count} notebooks: {elapsed_seconds:.0f} s, {disk_megabytes} MB on disk, failed: {failed_apis}")
    checkpoints = [rss_samples[len(rss_samples) * index // 5 - 1] for index in range(1, 5)]
    print(f"  MB of the main process, by fifths: {checkpoints}, last: {rss_samples[-3]}")
    print(f"  processes left: {list_orphan_pids(str(directory))}", flush=True)
    leaked_files = [*temp_directory.iterdir(), *(set(Path("/dev/shm").iterdir()) - shared_memory_files)]
    print(f"  files left in TMPDIR and /dev/shm: {len(leaked_files)}", *leaked_files[:5], flush=True)


def run_interrupted_batch(command: list[str], directory: Path, kill_count: int, rng: random.Random) -> None:
    """Run `command` with `kill_count` random interruptions, and print the APIs that differ from a normal run."""
    start_time = time.perf_counter()
    subprocess.run([*command, "--out", directory / "uninterrupted"], check=False, **DISCARD_OUTPUT)
    batch_seconds, interrupt_count = time.perf_counter() - start_time, 0
    for _ in range(kill_count):
        variables = os.environ | {"ENDURANCE": str(directory)}
        with subprocess.Popen([*command, "--out", directory / "killed"], env=variables, **DISCARD_OUTPUT) as process:
            time.sleep(rng.uniform(0.5, 5 + 2 * batch_seconds / kill_count))
            interrupt_count += process.poll() is None
            process.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
    orphan_pids = list_orphan_pids(str(directory))
    subprocess.run([*command, "--out", directory / "killed"], check=False, **DISCARD_OUTPUT)
    expected, actual = load_conclusions(directory / "uninterrupted"), load_conclusions(directory / "killed")
    differing_apis = [api for api in expected if expected[api] != actual.get(api)]
    problems = f"processes left: {orphan_pids}; other conclusions: {differing_apis}"
    print(f"{len(expected)} APIs, killed {interrupt_count} times: {problems}")


def main(config: str, version: str, notebook_count: str = "1000", kill_count: str = "20") -> None:
    """Run both checks on random documented APIs. A count of 0 skips its check."""
    rng = random.Random(1)
    apis = rng.sample(list_documented_apis(config, version), max(int(notebook_count) // 2, 30))
    command = [*NPUBOOK, "run", "--config", config, "--version", version]
    with tempfile.TemporaryDirectory() as temp_directory:
        if int(notebook_count):  # each API has two notebooks: its investigation and its issue
            output_directory = Path(temp_directory, "long")
            run_long_batch([*command, "--out", str(output_directory), *apis], output_directory, 2 * len(apis))
        if int(kill_count):
            run_interrupted_batch([*command, *apis[:30]], Path(temp_directory), int(kill_count), rng)


if __name__ == "__main__":
    main(*sys.argv[1:])
