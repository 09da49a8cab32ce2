"""Measure the coverage, accuracy and speed of the source analysis on one version's documented APIs.

Usage: python benchmarks/source.py WORKSPACE VERSION [TASKS.jsonl]
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import NPUBOOK, compute_median, list_documented_apis, measure_command, measure_torch_import

from npubook.generation.client import GenerationJob, run_generation_jobs
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.source.live_objects import inspect_live_objects
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Version, Workspace


def collect_records(command: list[object], cache_directory: str) -> list[dict[str, Any]]:
    """Run the npubook `command` with the cache in `cache_directory`, and return the JSON records that it prints."""
    process = subprocess.run(
        ["env", f"NPUBOOK_CACHE={cache_directory}", *map(str, command)], stdout=subprocess.PIPE, check=False
    )
    return [json.loads(line) for line in process.stdout.splitlines()]


def print_success_rate(title: str, failed_apis: list[str], total_count: int) -> None:
    """Print how many of `total_count` APIs are not in `failed_apis`, and the first 25 that are."""
    success_count, examples = total_count - len(failed_apis), " ".join(failed_apis[:25])
    print(f"{title}: {success_count} of {total_count} ({success_count / total_count:.1%}); not: {examples}")


def find_location_mismatches(version: Version, names: list[str]) -> tuple[list[str], int]:
    """Compare the statically resolved location of each API in `names` with that of its live object.

    Returns:
        The APIs whose locations differ, and the number of APIs whose live object has a Python file.
    """
    inspected = inspect_live_objects(version.interpreter, names)
    live_objects = {api: live_object for api, live_object in inspected.items() if live_object.get("file")}
    analysis = VersionAnalysis(version)

    def has_same_location(api: str) -> bool:
        source = analysis.analyze_declaration(api)
        if source.file != live_objects[api]["file"] or not source.lines:
            return False
        first_line = source.lines[1] - source.code.count("\n")  # decorators included
        return first_line <= live_objects[api]["line"] <= source.lines[0]

    return [api for api in live_objects if not has_same_location(api)], len(live_objects)


def find_impure_apis(version: Version, names: list[str]) -> tuple[list[str], int]:
    """Trace a trial call of each API in `names` for aten operators and device-related native calls.

    Returns:
        Each API that makes such calls, followed by its calls, and the number of APIs whose trial call succeeded.
    """
    with version.interpreter.start_fork_servers(preload_test_tables=True):
        jobs = [GenerationJob(api) for api in names]
        results = run_generation_jobs(version.interpreter, jobs, DeviceSelection("cpu"), only_operators=True)
    traces = {api: trace for api, trace in results.items() if "operators" in trace}
    return [
        f"{api}{trace['operators'] + trace['natives']}"
        for api, trace in traces.items()
        if trace["operators"] or re.search("(?i)cuda|device|stream|Storage|TensorBase", " ".join(trace["natives"]))
    ], len(traces)


def main(config: str, version_name: str, tasks_path: str | None = None) -> None:
    """Print the timings and success rates. With `tasks_path`, also print how many of its APIs are resolved."""
    workspace = Workspace(config)
    version = workspace.select_single_version(version_name)
    names = list_documented_apis(config, version.name)
    base_command = [*NPUBOOK, "source", "--json", "--config", config]
    with tempfile.TemporaryDirectory() as cache_directory:
        params_path = Path(cache_directory, "apis.yaml")
        params_path.write_text(json.dumps(names))
        batch_command = [*base_command, "--version", version.name, "--params", params_path]
        single_command = [*base_command, "--version", version.name, names[len(names) // 2]]
        print("import torch:", measure_torch_import(version.interpreter.python))
        print(f"{len(names)} APIs, cold cache:", measure_command(batch_command, (0, 2), NPUBOOK_CACHE=cache_directory))
        samples = [measure_command(single_command, NPUBOOK_CACHE=cache_directory) for _ in range(5)]
        print("one API, warm cache:", compute_median(samples))
        sources = {record["api"]: record["source"] for record in collect_records(batch_command, cache_directory)}
        print_success_rate("resolved", [api for api in names if sources[api]["status"] == "absent"], len(names))
        undecided_apis = [api for api in names if sources[api]["hardware_related"] is None]
        print_success_rate("hardware decided", undecided_apis, len(names))
        print_success_rate("reading agrees with the live object", *find_location_mismatches(version, names))
        pure_apis = [api for api in names if sources[api]["pure_python"]]
        print_success_rate("pure Python also when run", *find_impure_apis(version, pure_apis))
        if tasks_path:
            tasks = map(json.loads, Path(tasks_path).read_text().splitlines())
            task_apis = list(dict.fromkeys(task["api"] for task in tasks))
            params_path.write_text(json.dumps(task_apis))
            rows = collect_records([*base_command, "--params", params_path], cache_directory)
            resolved_apis = {row["asked"] for row in rows if row["source"]["status"] != "absent"}
            unresolved_apis = [name for name in task_apis if name not in resolved_apis]
            print_success_rate("tasks resolved in some version", unresolved_apis, len(task_apis))


if __name__ == "__main__":
    main(*sys.argv[1:])
