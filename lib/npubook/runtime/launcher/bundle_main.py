"""The command line of a bundle: runs its tests in the specified interpreters, and writes one result file."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import hashlib
import json
import math
import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ..device_names import DEVICE_CHOICES
from ..protocol import FIND_TORCH, EmptyMessage
from .bundle_jobs import JOB_IDENTITY_KEYS, BundleJob, DeadlineLauncher, get_result_key, run_jobs
from .devices import TASK_TIMEOUT_SECONDS, RehearsalOptions, select_device
from .result_file import JsonObject, ResultFile, ResultFileError

EXIT_INTERRUPTED = 130
MAX_LISTED_JOB_COUNT = 20


def _parse_arguments() -> argparse.Namespace:
    """Parse the command line. Exit if a setup script is missing, a limit is not positive, or `--out` is unwritable."""
    parser = argparse.ArgumentParser(
        description="Run this bundle's tests, the most useful first. Carry the result back to `npubook import`."
    )
    add = parser.add_argument
    add("pythons", nargs="*", metavar="[VERSION=]PYTHON", help="one for each version; default: this interpreter")
    add("--setup", type=Path, action="append", default=[], metavar="FILE", help="source it first; repeatable")
    add("--device", choices=DEVICE_CHOICES, default="npu", help="default: npu")
    add("--seconds", type=float, default=TASK_TIMEOUT_SECONDS, help="timeout for each test file; default: %(default)s")
    add("--minutes", type=float, default=math.inf, help="stop after this time, and list the tests that were not run")
    default_path = time.strftime("npubook-results-%Y%m%d-%H%M%S.json")
    add("--out", type=Path, metavar="FILE", default=default_path, help="the result file; an existing one is resumed")
    arguments = parser.parse_args()
    for script in arguments.setup:
        if not script.is_file():
            parser.error(f"{script} does not exist")
    if not (arguments.seconds > 0 and arguments.minutes > 0):
        parser.error("--seconds and --minutes must be positive")
    if arguments.out.is_dir() or not os.access(
        arguments.out if arguments.out.exists() else arguments.out.parent, os.W_OK
    ):
        parser.error(f"{arguments.out} cannot be written; choose another --out")
    return arguments


def _matches_interpreter(entry: JsonObject, version: str, torch_version: str) -> bool:
    """Return whether the release of the manifest's `entry` is a prefix of `torch_version`, and its version `version`.

    A leading `v` is ignored. An empty `version` matches any entry whose release is known.
    """
    release = [int(number) for number in re.findall(r"\d+", torch_version)[: len(entry["release"])]]
    is_same_version = version.lstrip("v") == entry["version"].lstrip("v")
    return release == entry["release"] and (is_same_version if version else bool(release))


def _create_jobs(
    interpreter: str, entries: Sequence[JsonObject], arguments: argparse.Namespace, deadline: float
) -> list[tuple[int, BundleJob]]:
    """Return the index and the job of each of the manifest's `entries` that matches `interpreter`, `[VERSION=]PYTHON`.

    It prints the selected device. If the interpreter fails or no entry matches, it prints the reason to standard error.
    """
    version, python = interpreter.split("=", 1) if re.match(r"[\w.+-]+=", interpreter) else ("", interpreter)
    python = os.path.expanduser(python)
    setup_scripts = tuple(script.absolute() for script in arguments.setup)
    launcher = DeadlineLauncher(Path(python).absolute() if os.sep in python else Path(python), setup_scripts)
    reply = launcher.run_task(FIND_TORCH, EmptyMessage(), timeout_seconds=60)
    torch_version = reply.data.get("torch")
    matches = [
        item for item in enumerate(entries) if torch_version and _matches_interpreter(item[1], version, torch_version)
    ]
    if not matches:
        problem = reply.problem or f"nothing here is for its torch ({torch_version})"
        print(f"{interpreter}: {problem}", file=sys.stderr)
        return []
    selection = select_device(launcher, arguments.device, RehearsalOptions())
    device_name = selection.details.get("device_name", "")
    cards = f", cards {','.join(selection.cards)}" if selection.cards else ""
    print(f"{python}: torch {torch_version} on {selection.device} {device_name}".strip() + cards, flush=True)
    launcher = dataclasses.replace(launcher, deadline=deadline)
    return [(index, BundleJob(entry, launcher, selection, reply.data)) for index, entry in matches]


def _summarize_result(result: JsonObject) -> tuple[str, bool]:
    """Return a one-line summary of `result`, and whether a test passed and nothing failed."""
    reply = result["reply"]
    counts = collections.Counter(reply["data"].get("results", {}).values())
    problem = reply["data"].get("host_problem") or reply["problem"]
    summary = problem or ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "no test ran"
    has_passed = not (problem or counts["failed"] or counts["error"]) and counts["passed"] > 0
    return "the name exists; the API was not called" if has_passed and result["name_only"] else summary, has_passed


def _is_conclusive(result: JsonObject) -> bool:
    """Return whether a resumed run skips the job of `result`: it had no host problem, and enough cards."""
    return not result["reply"]["data"].keys() & {"host_problem", "required_card_count"}


class BundleRun:
    """One invocation of the bundle in `root`, whose manifest has `entries`."""

    def __init__(self, root: Path, entries: Sequence[JsonObject], result_file: ResultFile) -> None:
        self._root, self._entries, self._result_file = root, entries, result_file
        previous_results = filter(_is_conclusive, result_file.previous_results)
        self._has_passed = {get_result_key(result): _summarize_result(result)[1] for result in previous_results}
        """By result key, whether each finished job passed."""
        self._jobs: list[BundleJob] = []

    def run_tests(self, arguments: argparse.Namespace) -> None:
        """Run the jobs that have no conclusive result, for at most `arguments.minutes`; save and print each result."""
        deadline = time.monotonic() + 60 * arguments.minutes
        interpreters = dict.fromkeys(arguments.pythons or [sys.executable])
        indexed_jobs = [
            item for name in interpreters for item in _create_jobs(name, self._entries, arguments, deadline)
        ]
        self._jobs = [job for _, job in sorted(indexed_jobs, key=lambda item: item[0])]
        pending_jobs = [job for job in self._jobs if job.key not in self._has_passed]
        finished_count = len(self._jobs) - len(pending_jobs)
        if pending_jobs:
            print(f"{len(pending_jobs)} of {len(self._jobs)} tests to run; results go to {arguments.out}", flush=True)
        for count, result in enumerate(run_jobs(pending_jobs, self._root, arguments.seconds), finished_count + 1):
            self._result_file.append_result(result)
            summary, self._has_passed[get_result_key(result)] = _summarize_result(result)
            print(f"  [{count}/{len(self._jobs)}] {_format_job(result)}: {summary}", flush=True)

    def list_skipped_jobs(self, is_interrupted: bool) -> list[dict[str, str]]:
        """Return the identity of each entry that has no result, in the manifest's order, with the `reason`."""
        job_keys = collections.defaultdict(list)
        for job in self._jobs:
            job_keys[id(job.entry)].append(job.key)
        finished_identities = {key[: len(JOB_IDENTITY_KEYS)] for key in self._has_passed}
        skipped_jobs = []
        for entry in self._entries:
            identity, keys = {name: entry[name] for name in JOB_IDENTITY_KEYS}, job_keys[id(entry)]
            if any(key not in self._has_passed for key in keys) or tuple(identity.values()) not in finished_identities:
                reason = "time limit" if keys else "no interpreter"
                is_cut_short = is_interrupted and (keys or not self._jobs)
                skipped_jobs.append({**identity, "reason": "interrupted" if is_cut_short else reason})
        return skipped_jobs

    def get_exit_code(self) -> int:
        """Return 0 if all finished jobs passed, 1 if not, and 2 if there are none."""
        return 2 if not self._has_passed else 0 if all(self._has_passed.values()) else 1


def _format_job(job: JsonObject) -> str:
    """Return the API, version and subject of `job` on one line."""
    return " ".join(job[key] for key in JOB_IDENTITY_KEYS)


def _print_skipped_jobs(skipped_jobs: Sequence[JsonObject], path: Path) -> None:
    """Print the versions without an interpreter, and the first other `skipped_jobs` of the result file `path`."""
    for version in sorted({job["version"] for job in skipped_jobs if job["reason"] == "no interpreter"}):
        print(f"Not run: {version}. Name an interpreter for it, as in {version}=/path/to/python", file=sys.stderr)
    if jobs := [job for job in skipped_jobs if job["reason"] != "no interpreter"]:
        lines = [f"Not run ({jobs[0]['reason']}): {len(jobs)}", *map(_format_job, jobs[:MAX_LISTED_JOB_COUNT])]
        lines += [f"... `not_run` in {path} lists all"] if len(jobs) > MAX_LISTED_JOB_COUNT else []
        print("\n  ".join(lines), file=sys.stderr)
        print(f"To resume, repeat the command with --out {shlex.quote(str(path))}", file=sys.stderr)


def main(bundle_directory: str) -> int:
    """Run the unpacked bundle with the options of the command line, and return the exit code.

    It is that of `BundleRun.get_exit_code`, 2 for an unusable result file, or `EXIT_INTERRUPTED` after a signal.
    """
    root, arguments = Path(bundle_directory), _parse_arguments()
    manifest = (root / "manifest.json").read_bytes()
    entries, is_interrupted = json.loads(manifest)["jobs"], False
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    arguments.out.touch()
    with arguments.out.open("r+b") as file:
        try:
            result_file = ResultFile(file, hashlib.sha256(manifest).hexdigest()[:16], len(entries))
        except ResultFileError as error:
            print(f"{arguments.out} {error}; choose another --out", file=sys.stderr)
            return 2
        bundle_run = BundleRun(root, entries, result_file)
        try:
            bundle_run.run_tests(arguments)
        except KeyboardInterrupt:
            is_interrupted = True
        result_file.write_trailer(skipped_jobs := bundle_run.list_skipped_jobs(is_interrupted))
    _print_skipped_jobs(skipped_jobs, arguments.out)
    if result_file.entry_count:
        print(f"Wrote {arguments.out}. Carry it back, and run: npubook import {arguments.out.name}")
    else:
        arguments.out.unlink()
    return EXIT_INTERRUPTED if is_interrupted else bundle_run.get_exit_code()
