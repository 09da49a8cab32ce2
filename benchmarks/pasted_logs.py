"""Count the test logs in torch_npu's merged PR descriptions that `import` reads, refuses or fails to redact.

Usage: python benchmarks/pasted_logs.py CLONE [--dump FILE]

A log block is a distinct fenced block of a commit message that matches LOG_PATTERN. It is imported as an own-script
log of the first torch release that it names, or else of the release of its PR's target branch, and of the first SoC
that it names, or else of an Ascend910B3. The blocks of a quarter of the authors are reported separately as held out.
`--dump` writes each block and its result to FILE as JSON lines.
"""

import argparse
import hashlib
import json
import re
import subprocess
from collections import Counter
from pathlib import Path

from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.verify.log_import import import_log

FENCE_PATTERN = re.compile(r"(?s)```[^\n`]*\n(.*?)```")
LOG_PATTERN = re.compile(r"Ran \d+ tests?\b|\b\d+ (passed|failed)\b|\.\.\. (ok|FAIL|ERROR)\b|::\S+ (PASSED|FAILED)\b")
RELEASE_PATTERNS = [
    re.compile(r"(?im)(?<![/\w(-])(?:py)?torch(?:_version|版本)?[ :=：]+v?(2\.\d+\.\d+)|^\W*v(2\.\d+\.\d+)"),
    re.compile(r"(?<![\d.])(2\.\d+\.\d+)(?!\.?\d)"),
]
TARGET_BRANCH_PATTERN = re.compile(r"merge \S+ into (?:v(\d+\.\d+\.\d+))?")
SOC_PATTERN = re.compile(r"Ascend ?(910B\d|910_9\d{3}|950)|\b(910B\d)")
LOGIN_PATTERN = re.compile(r"\w@\w")
CAUSE_BY_MESSAGE = {
    "no unittest or pytest log": "no test output",
    "is incomplete": "no verdict",
    "another version": "another release",
    "more than one version": "ambiguous releases",
    "another SoC": "another SoC family",
    "more than one SoC": "ambiguous SoC families",
    "CPU run": "CPU run",
    "another device": "variants of another device",
}


def extract_blocks(clone: str) -> dict[str, tuple[str, str]]:
    """Return the author and the target version of each log block, from the newest commit that has it."""
    command = ["git", "-C", clone, "log", "--all", "--format=%an%n%B%x00"]
    output = subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace")
    blocks: dict[str, tuple[str, str]] = {}
    for commit in output.replace("\r\n", "\n").split("\0"):
        author, _, message = commit.strip().partition("\n")
        target = TARGET_BRANCH_PATTERN.search(message)
        for block in filter(LOG_PATTERN.search, FENCE_PATTERN.findall(message)):
            blocks.setdefault(block.strip(), (author, f"v{target[1]}" if target and target[1] else "master"))
    return blocks


def import_block(block: str, target_version: str) -> dict[str, object]:
    """Import `block` as a pasted log, and return its row: `version`, `soc`, `result`, `output` and the run's details.

    `target_version` is used if `block` names no torch release.
    """
    release = RELEASE_PATTERNS[0].search(block) or RELEASE_PATTERNS[1].search(block)
    version = f"v{release[release.lastindex]}" if release else target_version
    soc = match[match.lastindex] if (match := SOC_PATTERN.search(block)) else "910B3"
    result: dict[str, object] = {"version": version, "soc": soc}
    try:
        run, log = import_log(Record(api="torch.abs", asked="abs", version=version), block, soc, own_script=True)
    except NpubookError as error:
        cause = next((cause for message, cause in CAUSE_BY_MESSAGE.items() if message in str(error)), str(error))
        return result | {"result": f"refused: {cause}", "output": str(error)}
    except Exception as error:
        return result | {"result": "exception", "output": repr(error)}
    details = run.model_dump(include={"tests", "caveats", "problem", "results"})
    return result | details | {"result": f"read: {run.status}", "output": f"{log}\n{run.log}\n{run.problem}"}


def print_counts(title: str, rows: list[dict[str, object]]) -> None:
    """Print how many of `rows` have each result, and how many contain `user@host` before and after redaction."""
    counts = Counter(str(row["result"]) for row in rows)
    read_count = sum(count for result, count in counts.items() if result.startswith("read"))
    print(f"{title}: {len(rows)} blocks, {read_count} read ({read_count / max(len(rows), 1):.1%})")
    for result, count in sorted(counts.items()):
        print(f"  {count:5} {result}")
    login_count, leak_count = (
        sum(bool(LOGIN_PATTERN.search(str(row[key]))) for row in rows) for key in ("block", "output")
    )
    print(f"  {login_count:5} show user@host, {leak_count} leak it; {counts['exception']} exceptions")


def main() -> None:
    """Import every log block, and print the counts for the development set, the held-out set and both."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone")
    parser.add_argument("--dump", type=Path)
    arguments = parser.parse_args()
    rows = [
        {"block": block, "held_out": hashlib.sha256(author.encode()).digest()[0] % 4 == 0}
        | import_block(block, version)
        for block, (author, version) in extract_blocks(arguments.clone).items()
    ]
    print_counts("development", [row for row in rows if not row["held_out"]])
    print_counts("held out", [row for row in rows if row["held_out"]])
    print_counts("all", rows)
    if arguments.dump:
        arguments.dump.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main()
