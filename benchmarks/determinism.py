"""Check that two runs from an empty cache, one on an overloaded host, deliver the same decisions, tests and patches.

Usage: python benchmarks/determinism.py APIS.txt OUT --config WORKSPACE [--jobs 2] [--load 4] [--device rehearsal]

The second run has the APIs in reverse order, twice the jobs, and `--load` busy processes beside it. The outputs and
caches of both runs stay in the new directory OUT.
"""

import argparse
import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from timing import NPUBOOK, measure_command, read_api_names

from npubook.storage.output_directory import OutputDirectory


@contextlib.contextmanager
def load_processors(process_count: int) -> Iterator[None]:
    """Keep `process_count` processes busy during the block."""
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(process_count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def load_deliverables(outputs: OutputDirectory, api: str) -> dict[str, object]:
    """Return the decision, the delivered files and the run statuses of each version of `api`, by a descriptive key."""
    deliverables: dict[str, object] = {}
    for record in outputs.load_records(api):
        plan, script = record.plan, record.plan and record.plan.script
        deliverables |= {
            f"{record.version} decision": plan and (plan.outcome, plan.label, plan.upstream_test, plan.files),
            f"{record.version} test": script and script.code,
            f"{record.version} patch": record.patch and (record.patch.test, record.patch.diff),
            f"{record.version} runs": [(run.subject, run.device, run.status) for run in record.runs],
        }
    return deliverables


def main() -> None:
    """Run both batches, and print each API whose deliverables differ."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("apis", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--load", type=int, default=4)
    parser.add_argument("--device", default="rehearsal")
    options = parser.parse_args()
    apis, out = read_api_names(options.apis), options.out.resolve()
    out.mkdir(parents=True)

    def run_batch(name: str, job_count: int, names: list[str]) -> OutputDirectory:
        command = [*NPUBOOK, "run", "--config", options.config, "--out", out / name, "--jobs", job_count]
        command += ["--device", options.device, *names]
        print(f"{name}: {measure_command(command, (0, 1, 2), NPUBOOK_CACHE=str(out / f'{name}-cache'))}", flush=True)
        return OutputDirectory(out / name)

    idle = run_batch("idle", options.jobs, apis)
    with load_processors(options.load):
        overloaded = run_batch("overloaded", 2 * options.jobs, apis[::-1])
    resolved_apis, identical_count = sorted({*idle.list_apis(print), *overloaded.list_apis(print)}), 0
    for api in resolved_apis:
        expected, actual = load_deliverables(idle, api), load_deliverables(overloaded, api)
        if differences := [key for key in expected | actual if expected.get(key) != actual.get(key)]:
            print(f"{api} differs in: {', '.join(differences)}")
        identical_count += not differences
    print(f"{identical_count} of {len(resolved_apis)} APIs are identical")


if __name__ == "__main__":
    main()
