"""Measure the upstream tests that plans rely on, for random documented operators.

    python benchmarks/relied_tests.py WORKSPACE VERSION RESULT_FILE [--count 200] [--seed 1] [--jobs 2]

Each operator is searched as by `run`, with one second of runtime confirmation. The test that its plan relies on is then
checked by `corrupt_operator.py`, which shares no code with npubook's own fault injection.
"""

import argparse
import collections
import json
import random
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import list_documented_apis

from npubook.batch.process_pool import WorkerFailure, run_in_processes
from npubook.plan.decision import decide_plan
from npubook.workflow.context import BatchContext
from npubook.workspace.trees import ensure_test_directory

OPERATOR_PARENTS = ("torch", "torch.Tensor", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special")
GENERAL_TEST_FILE = re.compile(
    r"test/(nn/\w+|test_(torch|nn|ops|linalg|autograd|indexing|reductions|testing|foreach|modules|complex|transformers"
    r"|(unary|binary)_ufuncs|(shape|view|spectral|tensor_creation|scatter_gather)_ops|sort_and_select|type_promotion))\.py"
)
"""The files that test dense tensors in eager mode. A test in any other file is printed, to be judged by reading."""


def select_operators(context: BatchContext, options: argparse.Namespace) -> Iterator[str]:
    """Yield the documented APIs that are operators on tensors, in an order that depends only on the seed."""
    analysis = context.get_analysis(context.workspace.select_single_version(options.version))
    names = sorted(list_documented_apis(options.config, options.version))
    random.Random(options.seed).shuffle(names)
    for api in (name for name in names if name.rpartition(".")[0] in OPERATOR_PARENTS):
        target = analysis.resolve_target(api)
        if target.symbol and (analysis.program.is_tensor_operator(target.key) or ".functional." in api):
            yield api


def search_operators(context: BatchContext, options: argparse.Namespace) -> Iterator[dict[str, object]]:
    """Yield for each sampled operator its outcome, and the test that the plan relies on with its table entry."""
    version = context.workspace.select_single_version(options.version)
    analysis = context.get_analysis(version)
    apis = [api for api, _ in zip(select_operators(context, options), range(options.count), strict=False)]
    sources = {api: analysis.analyze_source(api, include_details=False) for api in apis}
    analysis.search_tests(sources, omit_sites=True)  # fills the usage cache in one pass

    def search_operator(api: str) -> dict[str, object]:
        """Return the row of `api`."""
        search = analysis.search_tests({api: sources[api]}, confirm_seconds=1)[api]
        plan = decide_plan(sources[api], search, context.workspace.settings.labels)
        test = search.find_test(plan.upstream_test)
        fields = test.model_dump(include={"id", "opinfo", "focus", "fault_detection"}) if test else {}
        return {"api": api, "outcome": plan.outcome, **fields}

    with version.interpreter.start_fork_servers(preload_test_tables=True):
        for api, row in run_in_processes(collections.deque(apis), search_operator, options.jobs, 1000):
            yield {"api": api, "outcome": "error"} if isinstance(row, WorkerFailure) else row


def main() -> None:
    """Write one row per operator to the result file, and print the exceptions and the totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("config", "version", "result_file"):
        parser.add_argument(name)
    for name, default in (("count", 200), ("seed", 1), ("jobs", 2)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    context = BatchContext.open_workspace(options.config)
    version = context.workspace.select_single_version(options.version)
    rows = list(search_operators(context, options))
    rows_by_path = collections.defaultdict(list)
    for row in (row for row in rows if "id" in row):
        rows_by_path[row["id"].partition("::")[0]].append(row)

    def check_file(path: str) -> None:
        """Set `independent_result` in the rows whose test is in the file `path`."""
        test_file = ensure_test_directory(version.tests) / path.removeprefix("test/")
        command = [version.interpreter.python, Path(__file__).with_name("corrupt_operator.py"), test_file]
        output = subprocess.run(command, input=json.dumps(rows_by_path[path]), capture_output=True, text=True).stdout
        results = dict(re.findall(r"(?m)^result (\S+) (\w+)$", output))
        for row in rows_by_path[path]:
            row["independent_result"] = results.get(row["api"], "not_run")

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(check_file, rows_by_path))
    Path(options.result_file).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    for path, group in rows_by_path.items():
        for row in group:
            if row["independent_result"] != "fails" or not GENERAL_TEST_FILE.fullmatch(path):
                print(row["api"], row["id"], row["independent_result"])
    print(collections.Counter(row["outcome"] for row in rows))
    print(collections.Counter(row["independent_result"] for row in rows if "id" in row))


if __name__ == "__main__":
    main()
