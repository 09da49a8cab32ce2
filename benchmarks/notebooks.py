"""Compare the speed of `npubook run` with papermill plus nbconvert, on the same notebooks with a warm search cache.

python benchmarks/notebooks.py --config npubook.yaml [--count 30] [--seed 1] [API...]

Without names, the APIs are drawn from the version's support docs.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import NPUBOOK, ResourceUsage, compute_median, list_documented_apis, measure_command, measure_torch_import

from npubook.workspace.versions import Workspace

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "notebooks"
EXAMPLE_API = "torch.UntypedStorage.untyped"


def run_with_papermill(api: str, config: Path, version: str, output_directory: Path) -> None:
    """Execute both notebooks of `api` with the papermill CLI, and convert each to HTML with nbconvert."""
    parameters = ["-r", "api", api, "-r", "config", config, "-r", "out", output_directory]
    for name, extra_parameters in (("investigate", ["-r", "version", version]), ("issue", [])):
        output_path = output_directory / f"{api}-{name}.ipynb"
        papermill_command = [sys.executable, "-m", "papermill", NOTEBOOK_DIRECTORY / f"{name}.ipynb", output_path]
        measure_command([*papermill_command, *parameters, *extra_parameters])
        measure_command([sys.executable, "-m", "nbconvert", "--to", "html", output_path])


def main() -> None:
    """Time a batch, its unchanged rerun, papermill, a single worker and a single API, and print the ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cache", type=Path, help="a search cache to use and keep; by default an empty one")
    parser.add_argument("apis", nargs="*")
    options = parser.parse_args()
    config, version = options.config, options.version
    apis = options.apis or random.Random(options.seed).sample(list_documented_apis(config, version), options.count)
    with tempfile.TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)
        os.environ["NPUBOOK_CACHE"] = str(options.cache or temp_directory / "cache")

        def run_batch(output_name: str, job_count: int, *names: str) -> ResourceUsage:
            arguments = ["--config", config, "--version", version, "--out", temp_directory / output_name]
            return measure_command([*NPUBOOK, "run", *arguments, "--jobs", job_count, *names], (0, 1))

        print(f"{len(apis)} APIs, filling the cache: {run_batch('first', 2, *apis)}", flush=True)
        batch_seconds = run_batch("two", 2, *apis).wall_seconds
        rerun_seconds = compute_median([run_batch("two", 2, *apis) for _ in range(3)]).wall_seconds
        ratio = batch_seconds / rerun_seconds
        print(
            f"two workers: {batch_seconds:.1f} s; unchanged again: {rerun_seconds:.2f} s ({ratio:.0f} times as fast)",
            flush=True,
        )
        (temp_directory / "plain").mkdir()
        start_time = time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda api: run_with_papermill(api, config, version, temp_directory / "plain"), apis))
        papermill_seconds = time.perf_counter() - start_time
        ratio = papermill_seconds / batch_seconds
        print(
            f"papermill and nbconvert, two workers: {papermill_seconds:.1f} s ({ratio:.1f} times as long)", flush=True
        )
        serial_seconds = run_batch("one", 1, *apis).wall_seconds
        print(f"one worker: {serial_seconds:.1f} s ({serial_seconds / batch_seconds:.2f} times as long)", flush=True)
        python = Workspace(config).select_single_version(version).interpreter.python
        import_seconds = measure_torch_import(python).wall_seconds
        example_samples = [run_batch(f"example{index}", 2, EXAMPLE_API) for index in range(4)]
        example_seconds = compute_median(example_samples[1:]).wall_seconds
        ratio = example_seconds / import_seconds
        print(
            f"{EXAMPLE_API} alone: {example_seconds:.2f} s ({ratio:.1f} times `import torch`, {import_seconds:.2f} s)"
        )


if __name__ == "__main__":
    main()
