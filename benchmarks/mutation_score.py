"""Generate the test files of a list of APIs, and score them with an independent mutation scorer.

    python benchmarks/mutation_score.py --config npubook.yaml --scorer score_mutants.py --apis apis.txt [--keep DIR]

`--apis` has one API name per line. The scorer runs in the version's interpreter. It gets a file with one JSON row of
`api` and `file` per line, and prints each row with its `mutant_count`, `killed_count` and `survivors`. An API without
a test file scores zero, and one without mutants is left out of the mean. To measure another checkout of npubook, put
its `lib` directory on `PYTHONPATH`.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from timing import read_api_names

from npubook.generation.client import GenerationJob, generate_scripts
from npubook.model.names import encode_api_directory
from npubook.model.plan import GeneratedScript
from npubook.storage.output_directory import OutputDirectory
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.versions import Workspace


def load_scripts(outputs: OutputDirectory, version: str, names: list[str]) -> dict[str, GeneratedScript | None]:
    """Return the script in the record of each API in `names`, or None if it has none."""
    records = {name: outputs.load_record(name, version) for name in names}
    return {name: record.plan.script if record and record.plan else None for name, record in records.items()}


def write_test_files(scripts: Mapping[str, GeneratedScript | None], output_directory: Path) -> list[dict[str, Any]]:
    """Write the `scripts` that are tests to `output_directory`, and return a row for the scorer for each API."""
    rows: list[dict[str, Any]] = []
    for name, script in scripts.items():
        if script and not script.obstacle:
            path = output_directory / f"{encode_api_directory(name)}.py"
            path.write_text(script.code, encoding="utf-8")
            rows.append({"api": name, "file": str(path), "obstacle": None, "line_count": script.code.count("\n")})
        else:
            rows.append({"api": name, "file": None, "obstacle": script.obstacle if script else "no script"})
    return rows


def score_rows(interpreter: Interpreter, scorer: Path, rows: list[dict[str, Any]], output_directory: Path) -> list[Any]:
    """Run `scorer` on `rows`, save its output as `scores.jsonl` in `output_directory`, and return the scored rows."""
    rows_path = output_directory / "rows.jsonl"
    rows_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    output = subprocess.run([interpreter.python, scorer, rows_path], stdout=subprocess.PIPE, text=True, check=True)
    (output_directory / "scores.jsonl").write_text(output.stdout, encoding="utf-8")
    return [json.loads(line) for line in output.stdout.splitlines()]


def print_scores(rows: list[dict[str, Any]]) -> None:
    """Print the score of each of `rows`, and the mean scores of all APIs with mutants and of those with a test."""
    for row in rows:
        print(f"{row['killed_count']:3}/{row['mutant_count']:<3}", row["api"], row["obstacle"] or "")
    scored_rows = [row for row in rows if row["mutant_count"]]
    for label, group in (("with mutants", scored_rows), ("with a test", [row for row in scored_rows if row["file"]])):
        if group:
            mean_score = statistics.mean(row["killed_count"] / row["mutant_count"] for row in group)
            print(f"mean score of the {len(group)} APIs {label}: {mean_score:.1%}")
    if line_counts := [row["line_count"] for row in rows if row["file"]]:
        print(f"{len(line_counts)} of {len(rows)} APIs have a test; median {statistics.median(line_counts)} lines")


def main() -> None:
    """Generate and score the test files, and print the scores and the generation time."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", required=True)
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--scorer", type=Path, required=True)
    parser.add_argument("--apis", type=Path, required=True)
    parser.add_argument("--keep", type=Path, default=Path("outputs/mutation_score"), help="the output directory")
    parser.add_argument("--outputs", help="score the scripts in this output directory of `npubook run` instead")
    options = parser.parse_args()
    version = Workspace(options.config).select_single_version(options.version)
    names = read_api_names(options.apis)
    output_directory = options.keep.absolute()
    output_directory.mkdir(parents=True, exist_ok=True)
    if options.outputs:
        rows = write_test_files(
            load_scripts(OutputDirectory(options.outputs), options.version, names), output_directory
        )
    else:
        start_time = time.monotonic()
        jobs = [GenerationJob(name).with_test_tree(version.tests) for name in names]
        rows = write_test_files(generate_scripts(version.interpreter, jobs), output_directory)
        print(f"generation: {(time.monotonic() - start_time) / len(names):.1f} s an API", flush=True)
    print_scores(score_rows(version.interpreter, options.scorer, rows, output_directory))


if __name__ == "__main__":
    main()
