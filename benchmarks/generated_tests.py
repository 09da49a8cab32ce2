"""Measure for how many APIs npubook generates a sound test file without manual input.

    python benchmarks/generated_tests.py --config npubook.yaml --documented 300 --seed 1 [--check] [--keep DIR]
    python benchmarks/generated_tests.py --config npubook.yaml --tasks tasks.jsonl

The documented APIs are the version's entries in torch_npu's support docs; with --tasks, the `new_test` rows are used.
A name that the version lacks counts as a miss. No upstream test is run, so no recorded call is available.
`--check` runs each sound file again, independently of npubook's mutation tests: on CPU; on the rehearsal device, which
reveals expectations that hold only on CPU; and with the API replaced by a stub that returns None.
"""

import argparse
import contextlib
import json
import os
import random
import re
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

from npubook.errors import NpubookError
from npubook.execution import runner
from npubook.generation.client import GenerationJob, generate_scripts
from npubook.model.names import encode_api_directory
from npubook.model.plan import GeneratedScript
from npubook.workflow.context import BatchContext
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.versions import Workspace

CATEGORY_PATTERNS = {
    "Tensor members": r"torch\.Tensor\.",
    "storages": r"torch\.\w+Storage\b",
    "operators": r"torch\.((nn\.functional|linalg|fft|special)\.)?[a-z]\w*$",
    "nn": r"torch\.nn\.",
    "optim": r"torch\.optim\.",
    "distributions": r"torch\.distributions\.",
    "fx, jit, export, onnx": r"torch\.(fx|jit|export|onnx)\.",
    "quantization": r"torch\.ao\.",
    "distributed": r"torch\.distributed\.",
    "devices and backends": r"torch\.(cuda|cpu|accelerator|backends)\.",
    "other": "",
}
# Runs each file in a fork of one process, and prints the paths of those that do not pass.
RUNNER_SOURCE = """
import inspect, json, os, pkgutil, signal, sys, unittest
import torch.testing._internal.common_utils

def return_none(*args, **kwargs):
    return None

def break_api(name):
    path, _, short_name = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    attribute = inspect.getattr_static(owner, short_name, None)
    if isinstance(attribute, type) and not hasattr(attribute, "__members__") and inspect.ismodule(owner):
        attribute.__init__, attribute.__new__ = return_none, return_none
    elif callable(attribute) or isinstance(attribute, (classmethod, staticmethod)):
        setattr(owner, short_name, return_none)
        if inspect.ismodule(owner) and hasattr(attribute, "__module__"):
            setattr(sys.modules.get(attribute.__module__ or path, owner), short_name, return_none)
    else:
        setattr(owner, short_name, property(lambda _: None, lambda *_: None) if isinstance(owner, type) else None)

for name, path in json.load(sys.stdin).items():
    if not os.fork():
        signal.alarm(60)
        try:
            sys.argv[1] == "broken" and break_api(name)
        except Exception:
            print("immutable", path, flush=True)
            os._exit(0)
        module = sys.modules["generated"] = type(sys)("generated")
        module.__file__ = path
        exec(compile(open(path).read(), path, "exec"), vars(module))
        os._exit(not unittest.defaultTestLoader.loadTestsFromModule(module).run(unittest.TestResult()).wasSuccessful())
    if os.wait()[1]:
        print("failed", path, flush=True)
"""


def run_files(interpreter: Interpreter, device: str, mode: str, paths: dict[str, Path]) -> dict[str, str]:
    """Run the test file of each API in `paths` on `device`, and return `passed`, `failed` or `immutable` by API.

    If `mode` is `broken`, the API is first replaced by a stub. `immutable` means that it could not be replaced.
    """
    variables = os.environ | dict(runner.select_requested_device(interpreter, device).variables)
    paths_json = json.dumps(paths, default=str)
    command = [interpreter.python, "-c", RUNNER_SOURCE, mode]
    output = subprocess.run(command, input=paths_json, env=variables, capture_output=True, text=True, check=True).stdout
    outcomes = {path: outcome for outcome, _, path in (line.partition(" ") for line in output.splitlines())}
    return {name: outcomes.get(str(path), "passed") for name, path in paths.items()}


def select_api_names(options: argparse.Namespace, workspace: Workspace) -> list[str]:
    """Return the API names from `--tasks`, or else a random sample of the documented ones, resolved where possible."""
    context = BatchContext(workspace)
    if options.tasks:
        rows = map(json.loads, options.tasks.read_text(encoding="utf-8").splitlines())
        names = [row["api_canonical"] or row["api"] for row in rows if row["outcome"] == "new_test"]
    else:
        entries = (entry for entry in context.support_docs.iter_entries() if entry.version == options.version)
        names = random.Random(options.seed).sample(sorted({entry.name for entry in entries}), options.documented)
    for index, name in enumerate(names):
        with contextlib.suppress(NpubookError):
            names[index] = context.resolve_api_name(name)
    return names


def main() -> None:
    """Generate the test files, print their statistics and, with `--check`, run them again."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", required=True)
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--documented", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=Path)
    parser.add_argument("--keep", type=Path, default=Path("outputs/generated_tests"), help="the output directory")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    workspace = Workspace(options.config)
    version = workspace.select_single_version(options.version)
    interpreter = version.interpreter
    names, start_time = select_api_names(options, workspace), time.monotonic()
    jobs = [GenerationJob(name).with_test_tree(version.tests) for name in dict.fromkeys(names)]
    scripts = generate_scripts(interpreter, jobs)
    elapsed_seconds = time.monotonic() - start_time
    options.keep.mkdir(parents=True, exist_ok=True)
    paths = {}
    for name, script in scripts.items():
        if script.obstacle:
            print(name, script.obstacle, script.detail, *script.dropped.values())
        else:
            paths[name] = options.keep.absolute() / f"{encode_api_directory(name)}.py"
            paths[name].write_text(script.code, encoding="utf-8")

    print_statistics(names, scripts)
    print(f"{elapsed_seconds / len(scripts):.1f} s an API")
    for device, mode in (("cpu", "intact"), ("rehearsal", "intact"), ("cpu", "broken")):
        expected_outcome = "failed" if mode == "broken" else "passed"
        outcomes = run_files(interpreter, device, mode, paths) if options.check else {}
        unexpected_apis = [name for name, outcome in outcomes.items() if outcome not in (expected_outcome, "immutable")]
        if outcomes:
            print(f"on {device}, API {mode}:", dict(Counter(outcomes.values())), *unexpected_apis)


def print_statistics(names: list[str], scripts: dict[str, GeneratedScript]) -> None:
    """Print the rate of sound files by API category, the reasons for the others, and the size of the files."""
    sound_scripts = {name: script for name, script in scripts.items() if not script.obstacle}
    patterns = CATEGORY_PATTERNS.items()
    categories = {name: next(category for category, pattern in patterns if re.match(pattern, name)) for name in names}
    total_counts = Counter(map(categories.get, names))
    sound_counts = Counter(categories[name] for name in names if name in sound_scripts)
    for category in filter(total_counts.get, CATEGORY_PATTERNS):
        print(f"{category:24} {sound_counts[category]:4} of {total_counts[category]}")
    print(f"sound: {sound_counts.total()} of {len(names)} ({sound_counts.total() / len(names):.1%})")
    print("no test:", dict(Counter(scripts[name].obstacle for name in names if name not in sound_scripts)))
    value_mutations = {"wrong", "idle", "inert"}
    weak_apis = [
        name
        for name, script in sound_scripts.items()
        if not any(value_mutations & set(case.faults) for case in script.cases)
    ]
    print(
        f"{len(weak_apis)} of the {len(sound_scripts)} files check no value or effect, only shapes and seeds:",
        *weak_apis,
    )
    cases = [case for script in sound_scripts.values() for case in script.cases]
    median_line_count = statistics.median(script.code.count("\n") for script in sound_scripts.values())
    origin_counts = dict(Counter(case.origin for case in cases))
    print(f"{len(cases)} tests, median {median_line_count} lines a file; calls from", origin_counts)


if __name__ == "__main__":
    main()
