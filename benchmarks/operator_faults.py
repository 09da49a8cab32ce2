"""Measure which device faults the generated tests of operators and modules detect, and whether they raise false alarms.

    python benchmarks/operator_faults.py --config npubook.yaml --keep DIR --count 150 --seed 1 [STEP ...]

Steps, by default all:
  faults        Seed each applicable fault of fault_seeding/catalog.py into the rehearsal device, and run the file.
  bugs          Do the same with the real bugs of fault_seeding/real_bugs.py.
  false-alarms  Run each file without a fault: plainly, under emulation, and with the device's results computed under
                another CPU instruction set and thread count than the reference.

The APIs are drawn from torch_npu's support docs. Whether a fault applies is decided from PyTorch's own sample inputs,
without the file, and an API without a file misses all its faults. DIR keeps the draw, the applicable faults and the
files of each --label; --regenerate replaces the files. To run them on a GPU, see fault_seeding/run_files.py.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fault_seeding.run_files import print_run_results

from npubook.execution.runner import select_requested_device
from npubook.forecast.emulation import get_rehearsal_options
from npubook.model.names import encode_api_directory
from npubook.runtime.launcher.devices import RehearsalOptions
from npubook.util.files import compute_digest
from npubook.workflow.context import BatchContext
from npubook.workspace.versions import Workspace

BENCHMARK_DIRECTORY = Path(__file__).absolute().parent
STEPS = ("faults", "bugs", "false-alarms")
# Runs with the npubook of --checkout. Arguments: the workspace file, the version, and the paths by API as JSON.
GENERATOR_SOURCE = """
import functools, json, pathlib, sys
from npubook.execution.runner import select_requested_device
from npubook.forecast.emulation import get_rehearsal_options
from npubook.generation.client import GenerationJob, generate_scripts
from npubook.workspace.versions import Workspace

version, paths = Workspace(sys.argv[1]).select_single_version(sys.argv[2]), json.loads(sys.argv[3])
jobs = [GenerationJob(api).with_test_tree(version.tests) for api in paths]
options = get_rehearsal_options(version)
select_device = functools.partial(select_requested_device, version.interpreter, "rehearsal", options)
for api, script in generate_scripts(version.interpreter, jobs, select_device).items():
    path = pathlib.Path(paths[api])
    (path.with_suffix(".none") if script.obstacle else path).write_text(script.obstacle or script.code)
"""


def map_shards(function, items, job_count):
    """Call `function` on up to `job_count` interleaved shards of `items` in parallel; return the merged results."""
    shard_count, results = min(job_count, len(items)), [None] * len(items)
    with ThreadPoolExecutor(job_count) as pool:
        for index, shard in enumerate(pool.map(function, (items[start::shard_count] for start in range(shard_count)))):
            results[index::shard_count] = shard
    return results


def get_children_cpu_seconds():
    """Return the CPU time of the child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Benchmark:
    """The steps of the measurement for the command line `options`."""

    def __init__(self, options):
        """Open the workspace, and build the rehearsal device."""
        self.options, self.workspace = options, Workspace(options.config)
        self.version = self.workspace.select_single_version(options.version)
        self.selection = select_requested_device(self.version.interpreter, "rehearsal")
        self.directory = options.keep.absolute()
        (self.directory / options.label).mkdir(parents=True, exist_ok=True)

    def run_step(self, step, items, variables=None):
        """Return the results of the worker's `step` for `items`, with the additional environment `variables`."""
        variables = os.environ | dict(self.selection.variables) | (variables or {})
        variables |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "CI": ""}
        variables["PYTHONPATH"] += f"{os.pathsep}{BENCHMARK_DIRECTORY}"

        def run_shard(shard):
            """Run one worker on `shard`. Its output goes to worker.log."""
            with tempfile.TemporaryDirectory() as directory, (self.directory / "worker.log").open("a") as log:
                Path(directory, "request").write_text(json.dumps({"step": step, "items": shard}, default=str))
                command = [self.version.interpreter.python, "-m", "fault_seeding.worker", "request", "result"]
                subprocess.run(command, cwd=directory, env=variables, stdout=log, stderr=log, check=True)
                return json.loads(Path(directory, "result").read_text())

        return map_shards(run_shard, items, self.options.jobs)

    def load_or_compute(self, name, keys, compute):
        """Return the value of each of `keys` from the file `name`, after adding `compute(missing_keys)` to it."""
        path = self.directory / name
        values = json.loads(path.read_text()) if path.exists() else {}
        if missing_keys := [key for key in keys if key not in values]:
            values |= zip(missing_keys, compute(missing_keys), strict=True)
            path.write_text(json.dumps(values, indent=1))
        return {key: values[key] for key in keys}

    def list_documented_operators(self):
        """Return the operators and modules of the version that the support docs of any version list."""
        entries = BatchContext(self.workspace).support_docs.iter_entries()
        return self.run_step("filter", [sorted({entry.api for entry in entries})])[0]

    def draw_apis(self):
        """Return the result of the probe by API, for --api or for --count random APIs of which a sample call runs."""
        options, sources = self.options, sorted(BENCHMARK_DIRECTORY.glob("fault_seeding/*.py"))
        step = "probe_held_out" if options.held_out else "probe"
        cache_name = f"{step}-{compute_digest(''.join(path.read_text() for path in sources))[:8]}.json"
        names = options.api
        if not names:
            documented = self.load_or_compute(
                "documented.json", ["names"], lambda _: [self.list_documented_operators()]
            )
            names = documented["names"]
            random.Random(options.seed).shuffle(names)
        probes, drawn_count, api_count = {}, 0, len(options.api) or options.count
        while len(probes) < api_count and drawn_count < len(names):
            batch = names[drawn_count : drawn_count + 3 + (api_count - len(probes)) * 11 // 10]
            results = self.load_or_compute(cache_name, batch, lambda apis: self.run_step(step, apis))
            for api, result in results.items():
                if len(probes) < api_count:
                    drawn_count += 1
                    probes |= {api: result} if result else {}
                    if result is None:
                        print(f"{api}: the probe failed; see worker.log")
        print(
            f"{len(probes)} of {len(names)} APIs; no sample call for:",
            *(api for api in names[:drawn_count] if api not in probes),
        )
        return probes

    def generate_files(self, apis, subdirectory=""):
        """Return the test file of each of `apis` that has one, after generating those that were not tried yet."""
        options, directory = self.options, self.directory / self.options.label / subdirectory
        directory.mkdir(exist_ok=True)
        paths = {api: directory / f"{encode_api_directory(api)}.py" for api in apis}
        for path in paths.values() if options.regenerate else ():
            path.unlink(missing_ok=True)
            path.with_suffix(".none").unlink(missing_ok=True)
        missing = [api for api, path in paths.items() if not (path.exists() or path.with_suffix(".none").exists())]

        def generate_shard(shard):
            """Generate the files of the APIs in `shard` with the npubook of --checkout."""
            arguments = options.config, options.version, json.dumps({api: str(paths[api]) for api in shard})
            variables = os.environ | {"PYTHONPATH": str(options.checkout.absolute() / "lib"), "OMP_NUM_THREADS": "1"}
            subprocess.run([sys.executable, "-c", GENERATOR_SOURCE, *arguments], env=variables, check=True)
            return shard

        start_seconds = get_children_cpu_seconds()
        if map_shards(generate_shard, missing, options.jobs):
            cpu_seconds = (get_children_cpu_seconds() - start_seconds) / len(missing)
            print(f"generation: {cpu_seconds:.2f} CPU seconds an API, for {len(missing)} APIs")
        existing_paths = {api: path for api, path in paths.items() if path.exists()}
        line_counts = sorted(path.read_text().count("\n") for path in existing_paths.values()) or [0]
        print(f"lines a file: median {line_counts[len(line_counts) // 2]}, at most {line_counts[-1]}")
        print("no file:", *(api for api in paths if api not in existing_paths))
        return existing_paths

    def score_files(self, step, probes, paths):
        """Return the outcome of each fault in `probes` by API and name, from the worker's `step` on `paths`."""
        items = [{"api": api, "path": path, **probes[api]} for api, path in paths.items()]
        results = dict(zip(paths, self.run_step(step, items), strict=True))
        outcomes = {}
        for api, probe in probes.items():
            found, default = results.get(api) or {"outcomes": {}}, "crash or timeout" if api in paths else "no file"
            outcomes[api] = {name: found["outcomes"].get(name, default) for name in probe["faults"]}
        (self.directory / self.options.label / f"{step}.json").write_text(json.dumps(outcomes, indent=1))
        return outcomes

    def measure_real_bugs(self):
        """Print which real bugs the files catch, of those that a small call on this torch version shows."""
        (apis,) = self.run_step("list_bugs", [None])
        checks = dict(zip(apis, self.run_step("check_bugs", apis), strict=True))
        probes = {api: {"faults": [name for name in check if check[name]]} for api, check in checks.items()}
        probes = {api: probe for api, probe in probes.items() if probe["faults"]}
        outcomes = self.score_files("score_bugs", probes, self.generate_files(probes, "bugs"))
        for api, check in checks.items():
            for name in check:
                print(f"  {outcomes.get(api, {}).get(name, 'CPU cannot show'):16} {api}: {name}")
        print("real bugs caught:", format_share([item for values in outcomes.values() for item in values.values()]))

    def measure_false_alarms(self, paths):
        """Print the failures of the files at `paths` on the unfaulted device, in each of its three configurations."""
        emulation = get_rehearsal_options(self.version)
        emulation = emulation if emulation.family else RehearsalOptions(family="A2")
        rules = "with" if emulation.rules_path else "without"
        for title, step, variables in (
            ("no emulation", "run", None),
            (f"emulated {emulation.family}, {rules} operator rules", "run", emulation.variables),
            ("other instruction set", "run_remotely", None),
        ):
            results = dict(zip(paths, self.run_step(step, list(paths.values()), variables), strict=True))
            if operator_count := sum(result.get("operator_count", 0) for result in results.values() if result):
                title += f" ({operator_count} results replaced)"
            print_run_results(title, results)


def format_share(outcomes):
    """Return how many of `outcomes` are `detected`, as text."""
    return f"{outcomes.count('detected')} of {len(outcomes)} ({outcomes.count('detected') / max(len(outcomes), 1):.1%})"


def print_fault_outcomes(outcomes, max_example_count=4):
    """Print the detected share of each kind of fault in `outcomes` with some misses, the worst APIs, and the total."""
    outcomes_by_kind, misses_by_kind = defaultdict(list), defaultdict(list)
    for api, api_outcomes in outcomes.items():
        for name, outcome in api_outcomes.items():
            kind, _, subject = name.partition(" / ")
            outcomes_by_kind[kind].append(outcome)
            if outcome != "detected":
                label = api.removeprefix("torch.") + f"[{subject}]" * bool(subject) + "*" * (outcome == "not asserted")
                misses_by_kind[kind].append(label)
    print("by fault, with some misses (*: triggered, but no test failed):")
    for kind in sorted(outcomes_by_kind):
        print(f"  {kind:40} {format_share(outcomes_by_kind[kind]):20}", *misses_by_kind[kind][:max_example_count])
    miss_counts = Counter({api: sum(item != "detected" for item in items.values()) for api, items in outcomes.items()})
    print("most misses:", *(f"{api} {count}/{len(outcomes[api])}" for api, count in miss_counts.most_common(10)))
    all_outcomes = [outcome for items in outcomes_by_kind.values() for outcome in items]
    print("faults detected:", format_share(all_outcomes), dict(Counter(all_outcomes)))


def main():
    """Run the requested steps, and print their results and the time that they took."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="*", metavar="STEP")
    parser.add_argument("--config", required=True)
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--api", action="append", default=[], help="measure this API instead of a draw; repeatable")
    parser.add_argument("--keep", type=Path, default=Path("outputs/operator_faults"), help="the output directory")
    parser.add_argument("--checkout", type=Path, default=BENCHMARK_DIRECTORY.parent, help="the npubook that generates")
    parser.add_argument("--label", default="files", help="the subdirectory for the files of this checkout")
    parser.add_argument("--held-out", action="store_true", help="seed the faults of fault_seeding/held_out.py instead")
    parser.add_argument("--regenerate", action="store_true")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    if not (steps := set(options.steps or STEPS)) <= set(STEPS):
        parser.error(f"STEP must be one of {', '.join(STEPS)}")
    start_time, benchmark = time.monotonic(), Benchmark(options)
    if steps - {"bugs"}:
        paths = benchmark.generate_files(probes := benchmark.draw_apis())
        if "faults" in steps:
            print_fault_outcomes(benchmark.score_files("score", probes, paths))
        if "false-alarms" in steps:
            benchmark.measure_false_alarms(paths)
    if "bugs" in steps:
        benchmark.measure_real_bugs()
    print(f"{time.monotonic() - start_time:.0f} s, {get_children_cpu_seconds():.0f} CPU seconds")


if __name__ == "__main__":
    main()
