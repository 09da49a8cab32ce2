"""Submitting a batch's jobs to the workers of each hardware type, and merging their results."""

import dataclasses
import itertools
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path

from distributed import Client, Future, Variable, as_completed
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError

from npubook.batch.runner import BatchRunner, JobResult
from npubook.cluster.security import create_security_config, format_resource_name
from npubook.cluster.transfer import merge_results
from npubook.cluster.worker import run_investigation
from npubook.deliver.pins import release_pins
from npubook.errors import NpubookError
from npubook.model.record import Record
from npubook.storage.cache.store import get_code_version
from npubook.verify.records import load_current_record

_SCHEDULER_LOST_MESSAGE = "the scheduler is gone; start it again and repeat the command, which resumes"
MAX_IN_FLIGHT_JOB_COUNT = 200
"""Limits the memory of the scheduler, which stores each submitted job and its result."""


class ClusterRunner:
    """Runs `batch` on the workers of the scheduler at `address`, once per name in `hardware` (default: all declared).

    `tls` is the certificate directory. The constructor connects, and raises `NpubookError` if a worker is missing.
    """

    def __init__(self, batch: BatchRunner, address: str, tls: Path | None, hardware: Sequence[str]) -> None:
        """Connect to the scheduler at `address` with the certificate directory `tls`, to run `batch` on its workers.

        Empty `hardware` selects every hardware type that a worker declared. Raises `NpubookError` if the scheduler does
        not answer, or if any pair of hardware type and version has no worker.
        """
        self.batch = batch
        self._regenerated: set[tuple[str, str]] = set()
        try:
            security = create_security_config(address, tls)
            self.client = Client(address, security=security, timeout=10, direct_to_workers=False)
        except OSError as error:
            raise NpubookError(f"no scheduler answered at {address}; start `npubook scheduler`") from error
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        declared = {name for worker in workers for name in worker["resources"]}
        self.hardware_types = list(dict.fromkeys(hardware)) or sorted({name.rpartition(" ")[0] for name in declared})
        pairs = itertools.product(self.hardware_types, (version.name for version in batch.versions))
        required = list(itertools.starmap(format_resource_name, pairs))
        if not required or not declared.issuperset(required):
            self.client.close()
            missing = ", ".join(name for name in required if name not in declared) or "anything"
            raise NpubookError(f"no worker has declared {missing}; there are: {', '.join(sorted(declared)) or 'none'}")

    def run_jobs(self) -> Iterator[JobResult]:
        """Run the investigations on the workers and then the issues on this host, and yield each job's result.

        It closes the connection after the investigations. Losing the scheduler raises `NpubookError`.
        """
        try:
            with self.client, self.batch.outputs.hold_lock():
                yield from self._run_investigations()
        except (CancelledError, ClosedClientError, CommClosedError, TimeoutError) as error:
            raise NpubookError(_SCHEDULER_LOST_MESSAGE) from error
        yield from dataclasses.replace(self.batch, versions=[]).run_jobs()

    def _run_investigations(self) -> Iterator[JobResult]:
        """Submit a job per API, version and hardware type, and yield each result once it is merged.

        If a worker ran other files than the client delivers, its job is submitted once more with the client's record.
        """
        batch, running = self.batch, as_completed()
        pending = itertools.product(batch.apis, (version.name for version in batch.versions), self.hardware_types)
        jobs: dict[str, tuple[str, str, str, bool]] = {}

        def submit_job(api: str, version: str, hardware: str, record: Record | None = None) -> None:
            """Submit one job. With `record`, the worker runs that record's files instead of generating its own."""
            flags = [*["--force"] * batch.force, *["--regenerate"] * (batch.regenerate and not record)]
            flags += ["--adapt", batch.adapt] if batch.adapt and not record else []
            flags += ["--emulate", emulate] if (emulate := batch.workspace.requested_emulation) else []
            jobs[key := f"npubook-{uuid.uuid4().hex}"] = api, version, hardware, record is not None
            record_json = record and record.model_dump_json()
            arguments = key, get_code_version(), api, version, flags, batch.prepare_notes(api), record_json
            resources = {format_resource_name(hardware, version): 1}
            running.add(self.client.submit(run_investigation, *arguments, key=key, resources=resources))

        for job in itertools.islice(pending, MAX_IN_FLIGHT_JOB_COUNT):
            submit_job(*job)
        for future in running:
            api, version, hardware, has_record = jobs.pop(future.key)
            if future.cancelled():
                raise NpubookError(_SCHEDULER_LOST_MESSAGE)
            error, is_match = self._collect_result(future, api, version)
            future.release()
            if not (is_match or has_record):
                submit_job(api, version, hardware, batch.outputs.load_record(api, version))
                continue
            if not is_match:
                error = "the worker's upstream tests or torch release are not those of this record"
            for job in itertools.islice(pending, 1):
                submit_job(*job)
            yield JobResult(api, version, error and f"on {hardware}: {error}")

    def _collect_result(self, future: Future[None], api: str, version: str) -> tuple[str | None, bool]:
        """Merge the files of the finished job `future` into the output directory, and return (error or None, is_match).

        `is_match` is False only if the worker finished without running all delivered files. A job that raised merges
        nothing. With `regenerate`, the first result for `api` and `version` also releases the stored record's pins.
        """
        if failure := future.exception():
            return str(failure), True
        variable, outputs = Variable(future.key, self.client), self.batch.outputs
        files = variable.get(timeout=60)
        variable.delete()
        try:
            previous = load_current_record(api, version, self.batch.workspace, outputs)
            if previous and self.batch.regenerate and (api, version) not in self._regenerated:
                previous = release_pins(previous, outputs)
            self._regenerated.add((api, version))
            expected = Record(api=api, asked=self.batch.apis[api], version=version)
            record, is_match = merge_results(files, previous, expected, outputs)
        except NpubookError as error:
            return str(error), True
        return record.error, is_match
