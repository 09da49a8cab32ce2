"""A dask worker, and the job function that it executes."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from distributed import Variable, Worker, get_worker

from npubook.cluster.security import DASHBOARD_ADDRESS, LOOPBACK_HOST, create_security_config, format_resource_name
from npubook.cluster.transfer import FileContents, install_record, read_results
from npubook.errors import NpubookError
from npubook.execution.runner import select_requested_device
from npubook.forecast.emulation import get_rehearsal_options
from npubook.model.record import Record
from npubook.runtime.launcher.devices import VISIBILITY_VARIABLES
from npubook.storage.cache.keys import WorkerKey
from npubook.storage.cache.store import get_code_version, get_persistent_directory
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import write_file_atomically
from npubook.workflow.child_process import run_child_batch
from npubook.workspace.versions import Version, Workspace


@dataclass(frozen=True)
class WorkerConfig:
    """The workspace, versions and devices of a worker. `hardware` is the label by which jobs are routed to it."""

    workspace: Workspace
    versions: Sequence[Version]
    hardware: str
    device: str
    devices: str
    """The visible device IDs, such as `0,1`; empty for all."""
    jobs: int | None
    """The number of concurrent jobs; None for one per device."""

    def count_devices(self) -> int:
        """Return the largest number of accelerators that a version sees, or 0 if none sees any.

        Raises:
            NpubookError: `device` is not `auto`, and does not work in one of the versions.
        """
        device_count = 0
        for version in self.versions:
            if version.interpreter:
                selection = select_requested_device(version.interpreter, self.device, get_rehearsal_options(version))
                if selection.problem and self.device != "auto":
                    raise NpubookError(f"{version.name}: {self.device} does not work here: {selection.problem}")
                device_count = max(device_count, len(selection.cards))
        return device_count


def run_worker(config: WorkerConfig, address: str, tls: Path | None, on_ready: Callable[[str], None]) -> None:
    """Run the jobs of the scheduler at `address` until stopped. `on_ready` receives a summary once connected.

    It restricts the visible devices to `config.devices` through this process's environment, if `config.device` is
    `npu`, `cuda` or `auto`. Raises `NpubookError` if the device does not work or no scheduler answers.
    """
    security = create_security_config(address, tls)
    if config.devices and (variable := VISIBILITY_VARIABLES.get("npu" if config.device == "auto" else config.device)):
        os.environ[variable] = config.devices
    device_count = config.count_devices()  # also with `jobs`, since it rejects a device that does not work
    thread_count, version_names = config.jobs or device_count or 1, [version.name for version in config.versions]

    async def main() -> None:
        async with Worker(
            address,
            host=LOOPBACK_HOST,  # results return over the worker's own connection, so no host connects to it
            protocol=urlsplit(address).scheme,
            security=security,
            nthreads=thread_count,
            resources={format_resource_name(config.hardware, name): thread_count for name in version_names},
            dashboard=False,
            dashboard_address=DASHBOARD_ADDRESS,
            memory_limit=0,
            death_timeout=30,
        ) as worker:
            worker.extensions["npubook"] = config
            on_ready(f"{thread_count} at a time on {config.hardware}: {', '.join(version_names)}")
            await worker.finished()

    try:
        asyncio.run(main())
    except (RuntimeError, TimeoutError) as error:
        raise NpubookError(f"no scheduler answered at {address}") from error


def run_investigation(
    key: str, code_hash: str, api: str, version: str, flags: list[str], notes: FileContents, record_json: str | None
) -> None:
    """Run `npubook run` on this worker, and store the version's result files in the dask variable `key`.

    The worker keeps its own output directory, so an up-to-date investigation is not repeated.

    Args:
        code_hash: The client's `get_code_version()`, which must equal the worker's.
        flags: Extra options for `npubook run`.
        notes: The contents of the API's note files, by file name.
        record_json: The client's record, if the worker has to run its delivered files.
    """
    config: WorkerConfig = get_worker().extensions["npubook"]
    if code_hash != get_code_version():
        raise NpubookError(f"the {config.hardware} worker runs a different npubook version; use one on all hosts")
    job_directory = get_persistent_directory(WorkerKey(str(config.workspace.path), config.hardware, api, version))
    notes_directory = job_directory / "notes"
    for path in notes_directory.rglob("*.*"):
        path.unlink()
    for name, content in notes.items():
        write_file_atomically(notes_directory / name, content)
    outputs = OutputDirectory(job_directory / "outputs")
    if record_json:
        install_record(Record.model_validate_json(record_json), outputs)
    options = [f"--version={version}", f"--device={config.device}", f"--out={outputs.root}", "--jobs=1", *flags]
    result = run_child_batch(config.workspace.path, api, options, {"NPUBOOK_NOTES": str(notes_directory)})
    if not result.has_records:  # the record on disk, if any, is from a previous job
        raise NpubookError(result.error or f"`npubook run` returned no record of {api}")
    Variable(key).set(read_results(outputs, api, version))
