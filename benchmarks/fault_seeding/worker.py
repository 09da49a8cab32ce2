"""Runs one step of `operator_faults.py` on the rehearsal device: reads its request, and writes its results, as JSON.

    python -m fault_seeding.worker REQUEST_FILE RESULT_FILE

The request has the name of the `step` and its `items`.
"""

import functools
import gc
import json
import resource
import sys
import warnings
from pathlib import Path

from .catalog import FAULTS, create_specific_fault
from .held_out import HELD_OUT_FAULTS, HELD_OUT_TRANSFORMS
from .injection import Injector
from .processes import map_in_forks
from .run_files import FILE_TIMEOUT_SECONDS, run_file
from .scoring import score_file

MAX_DATA_BYTES = 6 * 2**30


def prepare_probe():
    """Import the sample tables, and return a function that gives the applicable faults of an API."""
    from .applicability import find_applicable_faults

    return lambda api: find_applicable_faults(api, FAULTS)


def prepare_held_out_probe():
    """Return a function that gives the applicable held-out faults of an API."""
    from .applicability import find_applicable_faults

    def probe_api(api):
        """Return the result of `find_applicable_faults` without the faults of options and errors."""
        result = find_applicable_faults(api, HELD_OUT_FAULTS, HELD_OUT_TRANSFORMS)
        return result and result | {"faults": [name for name in result["faults"] if " / " not in name]}

    return probe_api


def prepare_filter():
    """Return a function that keeps the operators and modules of a list of API names."""
    from .samples import is_candidate

    return lambda names: list(filter(is_candidate, names))


def prepare_score():
    """Return a function that scores the file at `path` against the named `faults` of its `api`."""
    faults_by_name = {fault.name: fault for fault in FAULTS + HELD_OUT_FAULTS}

    def score_item(item):
        """Return the result of `score_file` for `item`."""
        faults = [faults_by_name.get(name) or create_specific_fault(name) for name in item["faults"]]
        return score_file(item["api"], item["path"], faults, item["is_random"])

    return score_item


def prepare_bug_listing():
    """Return a function that gives the APIs of the real bugs."""
    from .real_bugs import REAL_BUGS

    return lambda _: list(dict.fromkeys(bug.api for bug in REAL_BUGS))


def prepare_bug_check():
    """Return a function that gives, for each real bug of an API, whether its sample call shows it."""
    from .applicability import is_same_observation, observe_sample
    from .real_bugs import REAL_BUGS

    def check_bugs(api):
        """Run the sample of each bug of `api` without and with the bug."""
        injector, is_shown = Injector(api), {}
        for bug in (bug for bug in REAL_BUGS if bug.api == api):
            injector.fault = None
            expected = observe_sample(injector, bug.sample)
            injector.fault = bug.fault
            actual = observe_sample(injector, bug.sample)
            is_shown[bug.fault.name] = expected is not None and not is_same_observation(expected, actual)
        return is_shown

    return check_bugs


def prepare_bug_score():
    """Return a function that scores the file at `path` against the real bugs of its `api`."""
    from .real_bugs import REAL_BUGS

    def score_item(item):
        """Return the result of `score_file` for `item`."""
        return score_file(item["api"], item["path"], [bug.fault for bug in REAL_BUGS if bug.api == item["api"]], False)

    return score_item


def prepare_remote_run():
    """Return a function that runs a file with the device's results from another instruction set."""
    from .instruction_set import RemoteComputation, start_server

    get_server = functools.cache(start_server)

    def run_remotely(path):
        """Return the result of `run_file`, with the `operator_count` of results that the server supplied."""
        with RemoteComputation(server := get_server()) as mode:
            result = run_file(path)
        return result | {"operator_count": mode.operator_count, "is_fatal": server.poll() is not None}

    return run_remotely


STEPS = {
    "filter": prepare_filter,
    "probe": prepare_probe,
    "probe_held_out": prepare_held_out_probe,
    "score": prepare_score,
    "list_bugs": prepare_bug_listing,
    "check_bugs": prepare_bug_check,
    "score_bugs": prepare_bug_score,
    "run": lambda: run_file,
    "run_remotely": prepare_remote_run,
}


def main():
    """Import torch and its test framework once, and fork for each item."""
    request_path, result_path = map(Path, sys.argv[1:])
    del sys.argv[1:]  # the test framework parses them on import
    import torch.testing._internal.common_utils

    request = json.loads(request_path.read_text())
    warnings.simplefilter("ignore")
    torch.autograd.set_multithreading_enabled(False)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))
    function = STEPS[request["step"]]()
    gc.freeze()
    is_isolated = request["step"] != "run_remotely"  # the files share one server
    results = map_in_forks(function, request["items"], FILE_TIMEOUT_SECONDS, is_isolated)
    result_path.write_text(json.dumps([result for _, result in results]))


if __name__ == "__main__":
    main()
