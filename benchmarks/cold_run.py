"""Compare `npubook run` from an empty cache with another checkout of npubook, for a batch and for single APIs.

Usage: python benchmarks/cold_run.py APIS.txt BASELINE --config WORKSPACE [--jobs 2] [--single-count 5]

APIS.txt has one API name per line. BASELINE is the root of the other checkout, which runs in the same interpreter.
"""

import argparse
import compileall
import tempfile
from pathlib import Path

from timing import NPUBOOK, ResourceUsage, measure_command, read_api_names

CHECKOUT = Path(__file__).parents[1]


def measure_cold_run(checkout: Path, arguments: list[object]) -> ResourceUsage:
    """Return what `npubook run` of `checkout` uses with `arguments`, an empty cache and an empty output directory."""
    with tempfile.TemporaryDirectory() as temp_directory:
        command = [*NPUBOOK, "run", "--out", Path(temp_directory, "outputs"), *arguments]
        variables = {"PYTHONPATH": str(checkout / "lib"), "NPUBOOK_CACHE": str(Path(temp_directory, "cache"))}
        usage = measure_command(command, (0, 1, 2), **variables)  # 2 also if an API is absent
        print(f"  {checkout.name} wrote {len(list(Path(temp_directory).glob('outputs/*/issue.md')))} issues")
        return usage


def compare_checkouts(title: str, baseline: Path, arguments: list[object]) -> tuple[float, float]:
    """Print and return the wall times of a cold run with `arguments` in this checkout and in `baseline`."""
    current, previous = (measure_cold_run(checkout, arguments) for checkout in (CHECKOUT, baseline))
    print(f"{title}: {current}; baseline: {previous}; {current.wall_seconds / previous.wall_seconds:.2f}", flush=True)
    return current.wall_seconds, previous.wall_seconds


def main() -> None:
    """Time the whole list as one batch, and then its first APIs one at a time."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("apis", type=Path)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--single-count", type=int, default=5)
    options = parser.parse_args()
    apis, baseline = read_api_names(options.apis), options.baseline.resolve()
    for checkout in (CHECKOUT, baseline):
        compileall.compile_dir(checkout / "lib", quiet=1)
    arguments = ["--config", options.config, "--jobs", options.jobs]
    compare_checkouts(f"{len(apis)} APIs", baseline, [*arguments, *apis])
    if times := [compare_checkouts(api, baseline, [*arguments, api]) for api in apis[: options.single_count]]:
        current_seconds, previous_seconds = map(sum, zip(*times, strict=True))
        print(f"single APIs in total: {current_seconds / previous_seconds:.2f} of the baseline's time")


if __name__ == "__main__":
    main()
