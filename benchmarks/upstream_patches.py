"""Count what `npubook run --device rehearsal` delivers for the merged tasks whose outcome was `patch_upstream`.

Usage: python benchmarks/upstream_patches.py TASKS.jsonl OUT [--config WORKSPACE] [--adapt] [--step N]

Without `--config`, it only summarizes the output directory OUT. Use a workspace without torch_npu, whose branch already
contains these tasks' patches. `--adapt` passes `--adapt best`, which also tries tests that the plan ignores.
"""

import argparse
import json
from collections import Counter

from timing import NPUBOOK, measure_command

from npubook.model.names import TestId
from npubook.model.patch import list_patch_paths
from npubook.model.record import Record
from npubook.storage.output_directory import OutputDirectory

VERSION = "v2.7.1"
SUCCESS_CATEGORIES = ("verified patch", "unverified patch", "no patch needed")


def classify_record(record: Record | None) -> str:
    """Return one of `SUCCESS_CATEGORIES`, or else why `record` belongs to none of them."""
    if not (record and record.finished and record.plan):
        return "no record"
    if not (patch := record.patch):
        return f"no test tried ({record.plan.outcome})"
    if patch.state == "written":
        return "unverified patch" if patch.obstacle else "verified patch"
    return "no patch needed" if patch.is_usable else "not adapted"


def print_summary(rows: list[dict], outputs: OutputDirectory) -> None:
    """Print a line for each of the task `rows`, the count of each category, and how often the patched file agrees."""
    counts: Counter[str] = Counter()
    same_file_count = read_only_count = 0
    for row in rows:
        record = outputs.load_record(row["api_canonical"], VERSION)
        counts[category := classify_record(record)] += 1
        details = []
        if record and (patch := record.patch):
            merged_files = {*row["files_added"], *row["files_modified"]}
            is_same_file = not merged_files.isdisjoint(list_patch_paths(TestId(patch.test).path))
            same_file_count += is_same_file and patch.is_usable
            read_only_count += category == "no patch needed" and bool(patch.obstacle)
            details = [patch.state, patch.obstacle, patch.test, ",".join(patch.edits), is_same_file and "(same file)"]
        print(f"{row['api_canonical']}: {category}", *filter(None, details))
    success_count = sum(counts[category] for category in SUCCESS_CATEGORIES)
    print(f"\n{len(rows)} tasks")
    for category in dict.fromkeys([*SUCCESS_CATEGORIES, *sorted(counts)]):
        print(f"  {category}: {counts[category]}")
    print(f"With a patch or the finding that none is needed: {success_count} ({success_count / len(rows):.0%})")
    print(f"Findings from the source alone: {read_only_count} of {counts['no patch needed']}")
    print(f"Our test is in a file that the task patched: {same_file_count} of {success_count}")


def main() -> None:
    """Run the tasks if a workspace is given, and print the summary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks")
    parser.add_argument("out")
    parser.add_argument("--config")
    parser.add_argument("--adapt", action="store_true")
    parser.add_argument("--step", type=int, default=1, help="use every Nth task")
    parser.add_argument("--jobs")
    arguments = parser.parse_args()
    with open(arguments.tasks, encoding="utf-8") as file:
        rows = [row for row in map(json.loads, file) if row["outcome"] == "patch_upstream"][:: arguments.step]
    if arguments.config:
        options = ["--config", arguments.config, "--version", VERSION, "--out", arguments.out, "--device", "rehearsal"]
        options += ["--adapt", "best"] * arguments.adapt + (["--jobs", arguments.jobs] if arguments.jobs else [])
        print(measure_command([*NPUBOOK, "run", *options, *(row["api_canonical"] for row in rows)], (0, 1, 2)))
    print_summary(rows, OutputDirectory(arguments.out))


if __name__ == "__main__":
    main()
