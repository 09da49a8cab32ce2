"""Caches generated scripts, so that a new note or a changed issue does not repeat the search for tests."""

import datetime
from dataclasses import replace

from npubook.execution.runner import select_requested_device
from npubook.forecast.emulation import get_rehearsal_options
from npubook.generation.client import GenerationJob, generate_scripts
from npubook.generation.mutation_check import UNFINISHED_DOUBT
from npubook.generation.result_cache import TRANSIENT_OBSTACLES
from npubook.model.plan import GeneratedScript
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.storage.cache.keys import ScriptKey
from npubook.storage.cache.store import get_or_compute
from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.versions import Version


def is_script_final(script: GeneratedScript) -> bool:
    """Return whether the same inputs would give `script` again: no job was cut short, and no server was missing."""
    return script.obstacle not in TRANSIENT_OBSTACLES and UNFINISHED_DOUBT not in script.doubts.values()


def get_or_generate_script(version: Version, fingerprints: Fingerprints, job: GenerationJob) -> GeneratedScript:
    """Return the script of `job` in `version`, which has an interpreter and the inputs `fingerprints`.

    A script is not cached if it is not final, or if the rehearsal device was needed and did not work: the cause may be
    a missing program, which no fingerprint shows.
    """
    interpreter, options = version.interpreter, get_rehearsal_options(version)
    assert interpreter
    selections: list[DeviceSelection] = []

    def select_device() -> DeviceSelection:
        """Select the rehearsal device, and add the result to `selections`."""
        selections.append(select_requested_device(interpreter, "rehearsal", options))
        return selections[-1]

    key = ScriptKey(
        job=repr(replace(job, test_directory="")),
        rehearsal_options=repr(options),
        year=datetime.date.today().year,
        torch_source=fingerprints.torch_source,
        environment=fingerprints.environment,
        tests=fingerprints.tests,
    )
    return get_or_compute(
        key,
        lambda: generate_scripts(interpreter, [job], select_device, fingerprints)[job.api],
        is_complete=lambda script: is_script_final(script) and not any(item.problem for item in selections),
    )
