"""Count the APIs for which `npubook run --device rehearsal` produces a whole deliverable without manual input.

Usage: python benchmarks/deliverables.py APIS.txt OUT [--config WORKSPACE]

APIS.txt has one API name per line. Without `--config`, it only summarizes the output directory OUT. For merged tasks,
use a workspace without torch_npu, whose branch already contains their tests.
"""

import argparse
from collections import Counter
from pathlib import Path

from timing import NPUBOOK, measure_command, read_api_names

from npubook.model.record import Record
from npubook.report.todo import list_open_items
from npubook.storage.output_directory import OutputDirectory

VERSION = "v2.7.1"
GENERATED, UPSTREAM = "a generated test passes", "an upstream test passes"
_IGNORED_TODO_KINDS = {"no_description", "no_npu", "existing_unknown"}
"""The one-sentence purpose, which is no part of a test, and the items of a workspace without an NPU or torch_npu."""


def classify_record(record: Record | None) -> str:
    """Return `GENERATED` or `UPSTREAM` if only the NPU run of `record` is missing, or else the first other gap."""
    if not (record and record.finished and record.plan):
        return "no record"
    plan, script = record.plan, record.plan.script
    if plan.outcome == "absent":
        return "absent"
    if problems := sorted({item.kind for item in list_open_items([record]) if item.is_blocking} - _IGNORED_TODO_KINDS):
        return f"to do: {', '.join(problems)}"
    passed_subjects = {run.subject for run in record.runs if run.status == "passed"}
    if plan.outcome in ("upstream_as_is", "patch_upstream"):
        has_passed = passed_subjects - {script and script.name}
        return UPSTREAM if has_passed else "the upstream test did not pass"
    if not (script and script.strength == "behaviour"):
        return "no test of behaviour"
    return GENERATED if script.name in passed_subjects else "the generated test did not pass"


def print_summary(apis: list[str], outputs: OutputDirectory) -> None:
    """Print the `apis` without a whole deliverable, and the counts for all of them and for the distributed ones."""
    records = {api: outputs.load_record(api, VERSION) for api in apis}
    categories = {api: classify_record(record) for api, record in records.items()}
    for api, record in records.items():
        if categories[api] != GENERATED:
            script = record and record.plan and record.plan.script
            print(f"{api}: {categories[api]}", *filter(None, [script and script.obstacle]))
    for title, prefix in (("All", ""), ("Distributed", "torch.distributed.")):
        if counts := Counter(category for api, category in categories.items() if api.startswith(prefix)):
            whole_count = counts[GENERATED] + counts[UPSTREAM]
            print(f"\n{title}: {whole_count} of {counts.total()} ({whole_count / counts.total():.0%})")
            print(*(f"  {category}: {count}" for category, count in counts.most_common()), sep="\n")


def main() -> None:
    """Run the APIs if a workspace is given, and print the summary."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("apis", type=Path)
    parser.add_argument("out")
    parser.add_argument("--config")
    parser.add_argument("--jobs")
    arguments = parser.parse_args()
    apis = read_api_names(arguments.apis)
    if arguments.config:
        options = ["--config", arguments.config, "--version", VERSION, "--out", arguments.out, "--device", "rehearsal"]
        options += ["--jobs", arguments.jobs] if arguments.jobs else []
        print(measure_command([*NPUBOOK, "run", *options, *apis], (0, 1, 2)))
    print_summary(apis, OutputDirectory(arguments.out))


if __name__ == "__main__":
    main()
