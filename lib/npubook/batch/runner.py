"""Running a batch: each API's investigation in every version, then its issue, then the index page."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from npubook.batch.capacity import JOBS_PER_DEVICE, get_default_job_count
from npubook.batch.fingerprints import InputFingerprints
from npubook.batch.index_page import save_row, write_index
from npubook.batch.jobs import NotebookJob
from npubook.batch.preload import MIN_PRELOAD_API_COUNT, preload_analyses, preload_docs, start_runtimes
from npubook.batch.process_pool import WorkerFailure, run_in_processes
from npubook.deliver.shared_script import find_donor
from npubook.errors import NpubookError
from npubook.execution.runner import select_requested_device
from npubook.generation.script_cache import is_script_final
from npubook.model.names import get_version_sort_key
from npubook.model.plan import Plan
from npubook.model.record import Record
from npubook.notes.resolution import snapshot_previous_evidence
from npubook.notes.store import NoteStore
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.storage.cache.store import refresh_entries
from npubook.storage.output_directory import OutputDirectory
from npubook.util.files import write_file_atomically
from npubook.verify.records import load_current_records
from npubook.workflow.context import BatchContext
from npubook.workflow.step_cache import StepCache
from npubook.workspace.versions import Version

NOTEBOOK_TIMEOUT_SECONDS = 3600
INDEX_INTERVAL_SECONDS = 120
FIRST_CHUNK_API_COUNT = 40
"""In a batch of over `MAX_SINGLE_CHUNK_API_COUNT` APIs, this many finish before the tests are parsed for the others."""
MAX_SINGLE_CHUNK_API_COUNT = 300
_STALE_INDEX_MARKER = ".index-is-stale"


class JobResult(NamedTuple):
    """The outcome of one notebook job. `version` is None for an issue, and `error` is None on success."""

    api: str
    version: str | None
    error: str | None = None
    is_unchanged: bool = False
    """Whether the job was skipped because it is up to date."""


@dataclass
class BatchRunner:
    """Runs the notebooks of `apis` in `versions` on this host, and skips those that are up to date.

    Without `versions`, only the issues are generated, from the stored records.
    """

    context: BatchContext
    versions: Sequence[Version]
    apis: Mapping[str, str]
    """The requested spelling of each full API name."""
    outputs: OutputDirectory
    device: str = "auto"
    worker_count: int | None = 1
    """None for as many as the host's cores, memory and devices allow."""
    force: bool = False
    adapt: str | None = None
    lang: str | None = None
    """None keeps the language that an API's issue has."""
    regenerate: bool = False
    show_steps: Callable[[Mapping[str, str]], None] | None = None
    """Receives the current step of each running notebook, by its API and version."""

    def __post_init__(self) -> None:
        self.workspace = self.context.workspace
        self._fingerprints = InputFingerprints(self.context)
        self._device_selections: dict[Version, DeviceSelection] = {}
        self._stages: dict[str, deque[Sequence[Version | None]]] = {}
        """The groups of versions that each API has not started yet. None stands for its issue."""

    def run_jobs(self) -> Iterator[JobResult]:
        """Run the batch with the output directory locked, and yield each result as its job ends or is skipped.

        Each API's investigations precede its issue. An API whose records cannot be loaded yields one error and is
        skipped. Finally, the index page is written if it is missing or stale.
        """
        with self.outputs.hold_lock(), self.context.share_with_notebooks(), contextlib.ExitStack() as stack:
            if self.force:
                stack.enter_context(refresh_entries())
            self._select_accelerators(stack)
            pending: list[NotebookJob] = []
            for api in self.apis:
                try:
                    load_current_records(api, self.workspace, self.outputs)
                except NpubookError as error:  # such as a damaged record, which must not stop the other APIs
                    yield JobResult(api, None, str(error))
                    continue
                self.prepare_notes(api)
                self._stages[api] = deque([*_group_versions(self.versions), [None]])
                jobs = yield from self._start_next_stage(api)
                pending += jobs
            if pending:
                yield from self._execute_jobs(pending)
            if not self.outputs.index_path.exists() or (self.outputs.root / _STALE_INDEX_MARKER).exists():
                write_index(self.outputs)
                (self.outputs.root / _STALE_INDEX_MARKER).unlink(missing_ok=True)

    def _select_accelerators(self, stack: contextlib.ExitStack) -> None:
        """Select each version's device, and share the selection with the notebooks until `stack` closes.

        It applies only to versions with an interpreter, and only if `device` is `auto`, `npu` or `cuda`. The SoC, the
        driver and CANN are inputs of a job, so a real device is examined before any job is skipped.
        """
        for version in self.versions:
            interpreter = version.interpreter
            if interpreter and self.device in ("auto", "npu", "cuda"):
                self._device_selections[version] = select_requested_device(interpreter, self.device)
                stack.enter_context(interpreter.share_device(self.device, self._device_selections[version]))

    def _count_workers(self) -> int:
        """Return `worker_count`, or else the number of concurrent jobs that the host and its devices allow."""
        selections = self._device_selections.values()
        limits = (JOBS_PER_DEVICE * len(selection.cards) for selection in selections if selection.cards)
        return self.worker_count or min([get_default_job_count(), *limits])

    def _create_job(self, api: str, version: Version | None) -> NotebookJob:
        """Return the investigation job of `api` in `version`, or its issue job if `version` is None.

        Creating an issue job also stores `lang`, if set, in the API's directory.
        """
        parameters = {"api": self.apis[api], "config": str(self.workspace.path or ""), "out": str(self.outputs.root)}
        if version is None:
            parameters["lang"], fingerprint = self._resolve_language(api), self._fingerprints.shared_fingerprint
            # The to-do list names the delivered files that were edited.
            delivered_paths = tuple(sorted(self.outputs.get_directory(api).glob("*/test*/**/*.p*")))
            return NotebookJob(api, None, parameters, self.outputs, fingerprint, delivered_paths)
        parameters |= {"version": version.name, "device": self.device, "adapt": self.adapt or ""}
        parameters["emulate"] = self.workspace.requested_emulation
        notes, selection = NoteStore(self.workspace.notes_directory, api), self._device_selections.get(version)
        device_inputs = selection and (selection.device, selection.details)
        donor = find_donor(self.outputs.load_records(api), version.name, bool(version.interpreter))
        shared_inputs = donor and donor.plan and (donor.version, donor.plan.outcome, _get_generated_code(donor.plan))
        fingerprint = repr((self._fingerprints.compute_fingerprint(version), device_inputs, shared_inputs))
        note_paths = notes.notes_path, notes.tests_path
        return NotebookJob(api, version.name, parameters, self.outputs, fingerprint, note_paths, self.regenerate)

    def _resolve_language(self, api: str) -> str:
        """Return the language of the issue of `api`: `lang`, which is then stored, or the stored one, or `zh`."""
        path = self.outputs.get_directory(api) / "lang"
        if (hidden_path := path.with_name(".lang")).exists():  # written by npubook 0.1
            hidden_path.replace(path)
        if self.lang:
            write_file_atomically(path, self.lang)
        return path.read_text().strip() if path.exists() else "zh"

    def prepare_notes(self, api: str) -> dict[str, bytes]:
        """Return the contents of the note files of `api`, by file name.

        Notes added since the last run first get a snapshot of that run's evidence.
        """
        notes = NoteStore(self.workspace.notes_directory, api)
        if notes.notes_path.exists():
            with contextlib.suppress(NpubookError):  # the notebook reports it
                snapshot_previous_evidence(notes, self.outputs.load_records(api))
        paths = notes.notes_path, notes.tests_path, notes.snapshots_path
        return {path.name: path.read_bytes() for path in paths if path.exists()}

    def _start_next_stage(self, api: str) -> Generator[JobResult, None, list[NotebookJob]]:
        """Return the jobs of the first remaining stage of `api` that has any to run; none if no stage is left.

        It yields an unchanged result for each job on the way that is up to date, unless `force` is set.
        """
        jobs: list[NotebookJob] = []
        while self._stages[api] and not jobs:
            for job in (self._create_job(api, version) for version in self._stages[api].popleft()):
                if not self.force and job.is_done():
                    yield JobResult(job.api, job.version, is_unchanged=True)
                else:
                    jobs.append(job)
        return jobs

    def _report_steps(self, steps: Sequence[tuple[NotebookJob, str]]) -> None:
        """Pass the step of each running job to `show_steps`, if that is set."""
        if self.show_steps:
            self.show_steps({f"{job.api} {job.version or 'issue'}": step for job, step in steps})

    def _execute_jobs(self, jobs: Sequence[NotebookJob]) -> Iterator[JobResult]:
        """Run `jobs` and the later stages of their APIs, yield the results, and update the index page periodically."""
        (self.outputs.root / _STALE_INDEX_MARKER).touch()
        worker_count, apis = self._count_workers(), list(dict.fromkeys(job.api for job in jobs))
        versions = (version for version, version_apis in self._group_apis(jobs).items() if version_apis)
        expects_tasks = dict.fromkeys(versions, any(map(self._expects_tasks, jobs)))
        builds_rehearsal = self.device == "rehearsal" or len(apis) >= MIN_PRELOAD_API_COUNT or worker_count > len(jobs)
        first_count = max(FIRST_CHUNK_API_COUNT, worker_count) if len(apis) > MAX_SINGLE_CHUNK_API_COUNT else len(apis)
        first_apis, index_time = set(apis[:first_count]), time.monotonic()
        self._report_preloading()
        with start_runtimes(self.context, expects_tasks, builds_rehearsal):
            if len(jobs) >= MIN_PRELOAD_API_COUNT:
                preload_docs(self.context)
            for is_first in (True, False):
                chunk = [job for job in jobs if (job.api in first_apis) == is_first]
                for result in self._execute_chunk(chunk, worker_count) if chunk else ():
                    yield result
                    if time.monotonic() > index_time + INDEX_INTERVAL_SECONDS:
                        write_index(self.outputs)
                        index_time = time.monotonic()

    def _expects_tasks(self, job: NotebookJob) -> bool:
        """Return whether `job` is an investigation that probably needs torch on the CPU, for lack of a result."""
        if job.version is None:
            return False
        analysis = self.context.get_analysis(self.workspace.get_version(job.version))
        runs_on_cpu = self.device != "rehearsal" and not ((record := job.record) and record.finished)
        return runs_on_cpu or job.has_outdated_tests() or not StepCache(analysis, job.api).has_source()

    def _report_preloading(self) -> None:
        """Pass the step that precedes the notebooks to `show_steps`, if that is set."""
        if self.show_steps:
            self.show_steps({"batch": "importing torch and reading the sources"})

    def _group_apis(self, jobs: Sequence[NotebookJob]) -> dict[Version, list[str]]:
        """Return, for each version, the APIs of `jobs` that are investigated in it now or in a later stage."""
        apis, queued = dict.fromkeys(job.api for job in jobs), {(job.api, job.version) for job in jobs}
        queued |= {(api, version.name) for api in apis for stage in self._stages[api] for version in stage if version}
        return {version: [api for api in apis if (api, version.name) in queued] for version in self.versions}

    def _list_prefetch_jobs(self, jobs: Sequence[NotebookJob], idle_count: int) -> list[NotebookJob]:
        """Return up to `idle_count` jobs that analyze the APIs of `jobs` in the versions of their later stages."""
        apis = dict.fromkeys(job.api for job in jobs if job.version)
        later = [(api, version) for api in apis for stage in self._stages[api] for version in stage if version]
        prefetch_jobs = (self._create_job(api, version) for api, version in later[: max(0, idle_count)])
        return [replace(job, is_prefetch=True) for job in prefetch_jobs if self._expects_tasks(job)]

    def _execute_chunk(self, jobs: Sequence[NotebookJob], worker_count: int) -> Iterator[JobResult]:
        """Run `jobs` in forked processes and yield the results. A stage is queued when the last one has ended."""
        from npubook.batch.notebooks import finalize_job

        self._report_preloading()
        line_counts = preload_analyses(self.context, self._group_apis(jobs), worker_count)
        # A long job that starts last leaves the other workers idle. In a large chunk, early results matter more.
        if worker_count > 1 and len(jobs) <= MAX_SINGLE_CHUNK_API_COUNT:
            jobs = sorted(jobs, key=lambda job: -line_counts.get(job.api, 0))
        pending = deque([*jobs, *self._list_prefetch_jobs(jobs, worker_count - len(jobs))])
        remaining_counts = Counter(job.api for job in pending)
        results = run_in_processes(pending, _run_job, worker_count, NOTEBOOK_TIMEOUT_SECONDS, self._report_steps)
        with contextlib.closing(results):
            for job, result in results:
                remaining_counts[job.api] -= 1
                if not job.is_prefetch:
                    error = finalize_job(job, result.reason) if isinstance(result, WorkerFailure) else result
                    yield JobResult(job.api, job.version, error)
                if not remaining_counts[job.api]:
                    next_jobs = yield from self._start_next_stage(job.api)
                    remaining_counts[job.api] = len(next_jobs)
                    pending.extendleft(reversed(next_jobs))


def _group_versions(versions: Sequence[Version]) -> list[list[Version]]:
    """Return `versions` in groups, so that each runs after the version whose generated test it may reuse.

    The groups are the oldest version with an interpreter, the others with one, and those without.
    """
    runnable = sorted((item for item in versions if item.interpreter), key=lambda item: get_version_sort_key(item.name))
    return [runnable[:1], runnable[1:], [version for version in versions if not version.interpreter]]


def _get_generated_code(plan: Plan) -> str | None:
    """Return the code of the script of `plan` without the author's edits of the file, or None if it has no script."""
    return plan.script.unedited.code if plan.script else None


def _run_job(job: NotebookJob) -> str | None:
    """Execute the job's notebook in this process, and mark it done if the result is final. Return its error or None.

    It first invalidates the previous outputs, and afterwards saves the notebook and its page. An issue job, which
    follows every change of a record, also updates the API's investigation pages and its row for the index page.
    """
    from npubook.batch.investigation_page import refresh_investigation_pages
    from npubook.batch.notebooks import finalize_job, run_notebook
    from npubook.workflow.investigation import Investigation

    if job.is_prefetch:
        with contextlib.suppress(Exception):  # the notebook repeats the step and reports the error
            Investigation(**job.parameters).search()
        return None
    fingerprint, start_time = job.compute_fingerprint(), datetime.now(UTC).isoformat(timespec="seconds")
    job.reset_outputs()
    run_notebook(job.notebook_path.name, job.draft_path, job.parameters)
    error, record = finalize_job(job), job.record
    if record is None:
        refresh_investigation_pages(job.outputs, job.api)
        save_row(job.outputs, job.api)
    if not error and (record is None or _is_result_final(record, start_time)):
        job.mark_done(fingerprint)
    return error


def _is_result_final(record: Record, start_time: str) -> bool:
    """Return whether running the job that began at `start_time` again with the same inputs could not improve `record`.

    It is false after an accelerator failure since `start_time`, a current run with a host error or an NPU problem, a
    patch that timed out or had no device, or an interrupted search or generation. Their causes, such as the host or
    CANN's operator packages, can change without a change to any fingerprint.
    """
    observed_runs = [run for run in record.runs if run.basis == "observed"]
    return not (
        any(run.is_on_accelerator and run.has_failed and run.started >= start_time for run in observed_runs)
        or any(run.status == "host_error" or run.npu_problem for run in observed_runs if not run.stale)
        or (record.patch and (record.patch.timed_out or record.patch.obstacle == "no_device"))
        or (record.patch and any(attempt.reason == "no_device" for attempt in record.patch.failed_attempts))
        or (record.search and record.search.is_interrupted)
        or (record.plan and record.plan.script and not is_script_final(record.plan.script))
    )
