"""Compare the speed of `npubook sites --no-run` with git grep, basedpyright and `import torch`.

    python benchmarks/search.py --config npubook.yaml --rows call_sites.jsonl --tasks tasks.jsonl

basedpyright must be on PATH. The data files have the formats that trace_sites.py and cited_tests.py describe.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from timing import NPUBOOK, ResourceUsage, compute_median, measure_command, measure_torch_import

from npubook.search.grep import run_grep_queries
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Workspace

RARE_API = "torch.UntypedStorage.untyped"


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Parse the JSON Lines file `path`."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def main() -> None:
    """Print the time and memory of searches with different API counts, cache states and test trees."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--rows", type=Path, required=True)
    parser.add_argument("--tasks", type=Path, required=True)
    options = parser.parse_args()
    version = Workspace(options.config).select_single_version("v2.7.1")
    python, tests = version.interpreter.python, version.tests
    rows = read_rows(options.rows)
    owner_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        owner_counts[row["name"]].update(owner for owner in row["owners"] if owner.startswith("torch."))
    scored_apis = [counts.most_common(1)[0][0] for counts in owner_counts.values() if counts]
    task_apis = sorted(
        {row["api_canonical"] for row in read_rows(options.tasks) if row["api_canonical"]} - set(scored_apis)
    )
    batch_apis = scored_apis + random.Random(1).sample(task_apis, 150 - len(scored_apis))

    with tempfile.TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)

        def measure_sites(apis: list[str], root: Path, cache_directory: str | None = None) -> ResourceUsage:
            """Measure a search for `apis` in the test directory `root`. The default cache is empty."""
            config = temp_directory / "npubook.yaml"
            config.write_text(json.dumps({"versions": {"v2.7.1": {"python": str(python), "tests": str(root)}}}))
            command = [*NPUBOOK, "sites", "--no-run", "--json", "--config", config, *apis]
            return measure_command(
                command, (0, 2), NPUBOOK_CACHE=cache_directory or tempfile.mkdtemp(dir=temp_directory)
            )

        print("import torch:", measure_torch_import(python))
        print("one rare name, cold:", compute_median([measure_sites([RARE_API], tests.root) for _ in range(5)]))

        print("150 APIs, cold:", measure_sites(batch_apis, tests.root, str(temp_directory / "warm")))
        print(
            "150 APIs, warm:",
            compute_median([measure_sites(batch_apis, tests.root, str(temp_directory / "warm")) for _ in range(3)]),
        )
        analysis = VersionAnalysis(version)
        declarations = {api: analysis.analyze_declaration(api) for api in batch_apis}
        start_time = time.perf_counter()
        for api, source in declarations.items():
            run_grep_queries(tests, api, source)
        print(f"150 APIs, three git grep commands each: {time.perf_counter() - start_time:.2f} s")

        def copy_test_files(name: str, copy_count: int) -> Path:
            """Create the test directory `name` with `copy_count` copies of each file in `rows`, and return its path."""
            for index in range(copy_count):
                for file in {row["file"] for row in rows}:
                    target = temp_directory / name / file.replace(".py", f"_{index}.py").removeprefix("test/")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(tests.root / file.removeprefix("test/"), target)
            return temp_directory / name

        sample_root = copy_test_files("sample", 1)
        print("scored names, the rows' files, cold:", measure_sites(scored_apis, sample_root))
        print(
            "basedpyright, the rows' files:",
            measure_command(["basedpyright", "--pythonpath", python, "."], (0, 1), sample_root),
        )
        print(
            "scored names, ten copies of those files, cold:", measure_sites(scored_apis, copy_test_files("tenfold", 10))
        )
        print("scored names, the whole tree, cold:", measure_sites(scored_apis, tests.root))


if __name__ == "__main__":
    main()
