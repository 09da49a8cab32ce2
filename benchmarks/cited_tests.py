"""Measure the recall of `npubook sites` on the test files that merged tasks cite.

    python benchmarks/cited_tests.py --config npubook.yaml --tasks tasks.jsonl [--no-run]

Each row of the tasks has `api_canonical` and `upstream_tests_cited`. A file counts if v2.7.1 has it and its
text has the API's short name.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path

from timing import NPUBOOK

from npubook.model.names import ApiName
from npubook.workspace.versions import Workspace


def main() -> None:
    """Print each cited file that has no accepted site, and the totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--tasks", type=Path, required=True)
    options, extra_arguments = parser.parse_known_args()
    tests = Workspace(options.config).select_single_version("v2.7.1").tests
    citations = set()
    for row in map(json.loads, options.tasks.read_text(encoding="utf-8").splitlines()):
        for file in {citation.partition(":")[0] for citation in row["upstream_tests_cited"] if row["api_canonical"]}:
            name = ApiName(row["api_canonical"]).short_name
            if file.endswith(".py") and tests.has_path(file) and re.search(rf"\b{name}\b", tests.read_text(file)):
                citations.add((row["api_canonical"], file))
    command = [*NPUBOOK, "sites", "--json", "--config", options.config, "--version", "v2.7.1", *extra_arguments]
    output = subprocess.run([*command, *{api for api, _ in citations}], stdout=subprocess.PIPE, encoding="utf-8").stdout
    sites = {record["asked"]: record["search"]["sites"] for record in map(json.loads, output.splitlines())}
    accepted_count = not_excluded_count = 0
    for api, file in sorted(citations):
        verdicts = {site["verdict"] for site in sites[api] if site["file"] == file}
        accepted_count += "accepted" in verdicts
        not_excluded_count += bool(verdicts - {"excluded"})
        if "accepted" not in verdicts:
            print(api, file, sorted(verdicts))
    counts = f"{accepted_count} with an accepted site, {not_excluded_count} with an accepted or unconfirmed one"
    print(f"{len(citations)} cited files: {counts}")


if __name__ == "__main__":
    main()
