"""Run generated test files repeatedly on the rehearsal device, and report flakiness, network use and leftovers.

Usage: python benchmarks/stability.py --config npubook.yaml [--runs 20] FILE...

Each run is a fork with new random seeds, an empty working directory, and an empty `TMPDIR` and `HOME`. The runs are
divided among several interpreters with different `PYTHONHASHSEED`. The first interpreter runs under strace, which must
be installed, so that the addresses used by native code and child processes are seen too.
"""

import argparse
import ipaddress
import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from npubook.execution.runner import select_requested_device
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.versions import Workspace

INTERPRETER_COUNT = 5
STRACE = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg,chdir", "-o"]
ADDRESS_PATTERN = re.compile(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')
# Runs each file as a script in a fork, and prints a JSON line `[path, problem]` for each problem.
RUNNER_SOURCE = """
import atexit, ctypes, json, os, random, runpy, shutil, signal, sys, tempfile
import psutil, torch, torch.testing._internal.common_utils

ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER: orphans become children of this process

def run_file(path, directory):
    signal.alarm(300)
    os.chdir(directory)
    os.environ["TMPDIR"] = os.environ["HOME"] = tempfile.tempdir = directory
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1), os.dup2(1, 2)
    random.seed(), torch.seed()
    sys.argv[:], sys.path[0] = [path], os.path.dirname(path)
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as exit_request:
        atexit._run_exitfuncs()
        os._exit(bool(exit_request.code))
    finally:
        os._exit(1)

for path in json.load(sys.stdin):
    directory = tempfile.mkdtemp(prefix=os.path.basename(path) + "@")
    process_id = os.fork() or run_file(path, directory)
    problems = ["fails"] if os.waitpid(process_id, 0)[1] else []
    for child in psutil.wait_procs(psutil.Process().children(recursive=True), timeout=3)[1]:
        problems.append(f"leaves the process {child.name()}")
        child.kill()
    problems += [f"leaves {name}" for name in os.listdir(directory)]
    shutil.rmtree(directory)
    for problem in problems:
        print(json.dumps([path, problem]), flush=True)
"""


def run_files(interpreter: Interpreter, paths: list[str], hash_seed: int, prefix: list[str]) -> list[tuple[str, str]]:
    """Run each of `paths` once, with the command prefix `prefix`, and return the `(path, problem)` pairs."""
    variables = os.environ | dict(select_requested_device(interpreter, "rehearsal").variables)
    output = subprocess.run(
        [*prefix, interpreter.python, "-c", RUNNER_SOURCE],
        input=json.dumps(paths),
        env=variables | {"PYTHONHASHSEED": str(hash_seed), "PYTHONDONTWRITEBYTECODE": "1", "CI": ""},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    return [(Path(path).name, problem) for path, problem in map(json.loads, output.splitlines())]


def list_remote_addresses(trace: str) -> list[tuple[str, str]]:
    """Return a `(file name, problem)` pair for each non-loopback address in the strace output `trace`."""
    file_name, problems = "the interpreter", []
    for line in trace.splitlines():
        if match := re.search(r'chdir\(".*/([^/]+)@', line):
            file_name = match[1]
        for address in map(ipaddress.ip_address, ADDRESS_PATTERN.findall(line)):
            if not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
                problems.append((file_name, f"{line.split()[1].partition('(')[0]} {address}"))
    return problems


def main() -> None:
    """Run the files, and print each problem with its count."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", required=True)
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("files", nargs="+", type=Path)
    options = parser.parse_args()
    interpreter = Workspace(options.config).select_single_version(options.version).interpreter
    paths = [str(path.absolute()) for path in options.files]
    problems: Counter[tuple[str, str]] = Counter()
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as trace_file:
        for index in range(INTERPRETER_COUNT):
            run_count = len(range(index, options.runs, INTERPRETER_COUNT))
            prefix = [] if index else [*STRACE, trace_file.name]
            problems.update(run_files(interpreter, paths * run_count, index + 1, prefix))
        problems.update(list_remote_addresses(trace_file.read()))
    for (file_name, problem), count in sorted(problems.items()):
        print(f"{file_name}: {problem} ({count} times)")
    print(f"{len({name for name, _ in problems})} of {len(paths)} files have a problem in {options.runs} runs")


if __name__ == "__main__":
    main()
