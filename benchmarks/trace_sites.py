"""Write ground truth for `npubook sites`: the definitions that method calls resolve to in random upstream tests on CPU.

    python benchmarks/trace_sites.py --config npubook.yaml --seed 1 --files 30 --skip known.jsonl > rows.jsonl

Each row has `file`, `line`, `name` and `owners`. They come from runtime tracing alone, without static inference.
"""

import argparse
import json
import random
import re
import sys
from collections import defaultdict
from pathlib import Path

from npubook.inference.program import Program
from npubook.inference.test_suite import TestSuite
from npubook.runtime.protocol import TRACE_CALLS, TraceCallsRequest, TracedFile
from npubook.search.test_outline import FileOutline
from npubook.search.test_properties import get_test_properties
from npubook.workspace.trees import ensure_test_directory
from npubook.workspace.versions import Workspace

MAX_ROWS_PER_FILE = 40
SLOW_DIRECTORIES = ("test/inductor/", "test/onnx/", "test/distributed/")


def main() -> None:
    """Trace random test files until `--files` of them have produced rows, and print the rows as JSON Lines."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config")
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--files", type=int, default=30)
    parser.add_argument("--skip", type=Path, required=True, help="existing rows: skip their files, trace their names")
    options = parser.parse_args()
    existing_rows = [json.loads(line) for line in options.skip.read_text().splitlines()]
    names, skipped_paths = {row["name"] for row in existing_rows}, {row["file"] for row in existing_rows}
    version = Workspace(options.config).select_single_version(options.version)
    assert version.tests and version.interpreter
    test_suite = TestSuite(Program(version.source), version.tests)
    rng = random.Random(options.seed)
    paths = [path for path in test_suite.test_paths if "/test_" in path and path not in skipped_paths]
    paths = [path for path in paths if not path.startswith(SLOW_DIRECTORIES)]
    rng.shuffle(paths)
    traced_file_count = 0
    for path in paths:
        outline = FileOutline(test_suite.get_test_module(path, use_cache=False))
        calls_by_line = (set(re.findall(r"\.(\w+)\(", line)) & names for line in outline.module.lines)
        names_by_line = {
            number: sorted(called_names) for number, called_names in enumerate(calls_by_line, 1) if called_names
        }
        tests = [
            unit.test_name
            for unit in outline.units
            if unit.test_name and get_test_properties(outline, unit).is_runnable
        ]
        if len(names_by_line) < 10 or not tests:
            continue
        sample = rng.sample(tests, min(len(tests), 60))
        file = TracedFile(path=path, tests=sample, name="", lines=[], max_step_count=1_000_000)
        request = TraceCallsRequest(root=str(ensure_test_directory(version.tests)), files=[file], max_cpu_seconds=60)
        owners = defaultdict(set)
        for report in version.interpreter.run_task(TRACE_CALLS, request, timeout_seconds=600).data.values():
            for receiver in report["receivers"]:
                owner, line, name = receiver["module"] or receiver["owner"], receiver["line"], receiver["name"]
                if owner and name in names_by_line.get(line, ()):
                    owners[line, name].add(f"{owner}.{name}")
        for line, name in sorted(rng.sample(sorted(owners), min(len(owners), MAX_ROWS_PER_FILE))):
            row = {"file": path, "line": line, "name": name, "owners": sorted(owners[line, name])}
            print(json.dumps(row), flush=True)
        print(path, len(owners), file=sys.stderr)
        traced_file_count += bool(owners)
        if traced_file_count == options.files:
            break


if __name__ == "__main__":
    main()
