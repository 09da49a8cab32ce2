"""Score the emulating rehearsal device against the outcomes of upstream test variants on a real NPU.

    python benchmarks/forecast_tests.py --config npubook.yaml [--emulate A3] [--slowdown] OUTCOMES.jsonl

Each line of OUTCOMES has `file`, `name` (of the variant) and `outcome`. A variant is forecast to fail if it fails or
crashes on the device. Test functions whose name has a CRC-32 of 3 modulo 4 are held out: they are scored apart, and
their disagreements are never printed. Tests whose source shows a download or a connection are not run.
"""

import argparse
import dataclasses
import json
import os
import re
import subprocess
import tempfile
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import npubook
from npubook.execution.runner import select_requested_device
from npubook.forecast.emulation import get_rehearsal_options
from npubook.inference.namespaces import Module
from npubook.runtime.launcher.devices import RehearsalOptions
from npubook.search.test_outline import FileOutline
from npubook.workspace.trees import ensure_test_directory
from npubook.workspace.versions import Version, Workspace

WORKER_PATH = Path(__file__).with_name("run_variants.py")
NETWORK_PATTERN = re.compile(
    r"download|urlopen|urllib|requests\.|\bhub\b|torchvision|[\"']https?://|socket|subprocess|TCPStore|init_process_group"
)


class Variant(NamedTuple):
    """A variant of the test function `method` in the file `path` under `test/`, and its outcome on the NPU."""

    path: str
    method: str
    name: str
    has_failed: bool
    is_confirmed: bool

    @property
    def is_held_out(self) -> bool:
        """Whether its disagreements must stay unread."""
        return zlib.crc32(self.method.encode()) % 4 == 3


def read_variants(outcomes_path: Path, version: Version) -> list[Variant]:
    """Return the variants in `outcomes_path` whose test function in `version` is safe to run."""
    rows_by_path, variants = defaultdict(list), []
    for row in map(json.loads, outcomes_path.read_text(encoding="utf-8").splitlines()):
        rows_by_path[row["file"]].append(row)
    for path, rows in rows_by_path.items():
        outline = FileOutline(Module(path, f"test/{path}", lambda path=path: version.tests.read_text(f"test/{path}")))
        tests = [unit for unit in outline.units if unit.test_name]
        unsafe_methods = {test.node.name for test in outline.find_matching_tests(NETWORK_PATTERN)}
        for row in rows:
            methods = [test.node.name for test in tests if f"{row['name']}_".startswith(f"{test.node.name}_")]
            method = max(methods, key=len, default=row["name"].partition("_npu")[0])  # a file may generate methods
            if method not in unsafe_methods and (methods or not unsafe_methods):
                has_failed = row["outcome"] == "failed"
                variants.append(Variant(path, method, row["name"], has_failed, row.get("confirmed", True)))
        print(f"{path}: {sum(variant.path == path for variant in variants)} of {len(rows)} variants can run")
    return variants


def run_variants(version: Version, options: RehearsalOptions, variants: list[Variant]) -> dict[Variant, dict]:
    """Run `variants` on the rehearsal device with `options`, and return the result of each that exists."""
    selection = select_requested_device(version.interpreter, "rehearsal", options)
    if selection.problem:
        raise SystemExit(selection.problem)
    python_path = os.pathsep.join([selection.variables["PYTHONPATH"], str(Path(npubook.__file__).parents[1])])
    variables = {**os.environ, **selection.variables, "PYTHONPATH": python_path, "OMP_NUM_THREADS": "1", "CI": ""}
    results = {}
    for path in dict.fromkeys(variant.path for variant in variants):
        variants_by_name = {variant.name: variant for variant in variants if variant.path == path}
        request = json.dumps({name: variant.method for name, variant in variants_by_name.items()})
        command = version.interpreter.build_command([str(WORKER_PATH), str(ensure_test_directory(version.tests)), path])
        with tempfile.TemporaryDirectory() as directory:
            environment = variables | {"TMPDIR": directory}
            output = subprocess.check_output(command, input=request, text=True, cwd=directory, env=environment)
        results |= {variants_by_name[result["name"]]: result for result in map(json.loads, output.splitlines())}
    return results


def format_score(results: dict[Variant, dict]) -> str:
    """Return the precision and the recall of the forecast that a variant fails."""
    counts = Counter((result["outcome"] == "failed", variant.has_failed) for variant, result in results.items())
    alarm_count, failure_count = counts[True, True] + counts[True, False], counts[True, True] + counts[False, True]
    return (
        f"{len(results)} variants, precision {counts[True, True] / max(1, alarm_count):.3f} of {alarm_count}, "
        f"recall {counts[True, True] / max(1, failure_count):.3f} of {failure_count}"
    )


def print_slowdown(results: dict[Variant, dict], baseline: dict[Variant, dict]) -> None:
    """Print the CPU time of the variants that pass both with emulation, in `results`, and without, in `baseline`."""
    passed = [
        variant for variant in baseline if results[variant]["outcome"] == baseline[variant]["outcome"] == "passed"
    ]
    seconds, baseline_seconds = (sum(side[variant]["seconds"] for variant in passed) for side in (results, baseline))
    print(f"{len(passed)} variants pass both ways: {seconds:.1f} s with emulation, {baseline_seconds:.1f} s without")
    print(f"slowdown: {seconds / baseline_seconds - 1:.1%}")


def main() -> None:
    """Run the variants, and print the disagreements that are not held out and the scores."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("outcomes", type=Path)
    parser.add_argument("--config", required=True)
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--emulate", default="A3")
    parser.add_argument("--select", default="", help="run only the variants whose `file::name` has this pattern")
    parser.add_argument("--slowdown", action="store_true", help="also run without emulation, and compare the times")
    arguments = parser.parse_args()
    version = Workspace(arguments.config, arguments.emulate).select_single_version(arguments.version)
    variants = read_variants(arguments.outcomes, version)
    variants = [variant for variant in variants if re.search(arguments.select, f"{variant.path}::{variant.name}")]
    options = get_rehearsal_options(version)
    baseline_options = [dataclasses.replace(options, family=None)] if arguments.slowdown else []
    with ThreadPoolExecutor() as pool:  # at the same time, so that both sides see the same load of the host
        results, *baselines = pool.map(lambda side: run_variants(version, side, variants), [options, *baseline_options])
    for variant, result in results.items():
        if (result["outcome"] == "failed") != variant.has_failed and not variant.is_held_out:
            kind = "missed" if variant.has_failed else "false alarm"
            print(f"{kind}: {variant.path}::{variant.name}: {result['outcome']}: {result['message']}")
    print(f"{len(variants) - len(results)} variants do not exist on the device")
    for title, is_included in {
        "development": lambda variant: not variant.is_held_out,
        "held out": lambda variant: variant.is_held_out,
        "confirmed": lambda variant: variant.is_confirmed,
        "all": lambda variant: True,
    }.items():
        print(f"{title}: {format_score({variant: results[variant] for variant in filter(is_included, results)})}")
    if baselines:
        print_slowdown(results, baselines[0])


if __name__ == "__main__":
    main()
