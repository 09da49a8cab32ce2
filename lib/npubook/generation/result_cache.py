"""Caches the result of each job of the test generator."""

import datetime
from collections.abc import Mapping

from npubook.runtime.launcher.devices import DeviceSelection
from npubook.runtime.protocol import GenerationResult, GenerationSpec
from npubook.storage.cache.keys import GenerationKey
from npubook.workspace.fingerprints import Fingerprints

TRANSIENT_OBSTACLES = ("unfinished", "needs_server")
"""The obstacles whose cause, a timeout, a crash or a missing program, no fingerprint shows."""


def build_result_key(
    spec: GenerationSpec, task_name: str, selection: DeviceSelection, fingerprints: Fingerprints
) -> GenerationKey:
    """Return the key of the job `spec` of the task `task_name` on the device of `selection`."""
    return GenerationKey(
        job=repr({**spec, "test_directory": ""}),
        task=task_name,
        variables=repr(sorted(selection.variables.items())),
        year=datetime.date.today().year,
        torch_source=fingerprints.torch_source,
        environment=fingerprints.environment,
        tests=fingerprints.tests if spec["test_directory"] else "",
    )


def is_result_cacheable(result: GenerationResult) -> bool:
    """Return whether `result` has no transient obstacle and no failed test, whose cause may be outside its inputs."""
    doubts: Mapping[str, str] = result.get("doubts", {})
    return result.get("obstacle") not in TRANSIENT_OBSTACLES and not any(
        doubt.startswith("fails") for doubt in doubts.values()
    )
