"""The investigation of one API in one version. `investigate.ipynb` calls its steps in order."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from npubook.deliver.dropped_cases import CaseDropper
from npubook.deliver.edited_files import read_edits
from npubook.deliver.shared_script import adopt_outcome, find_donor
from npubook.deliver.test_file import find_kept_script
from npubook.errors import NpubookError
from npubook.execution.runner import select_requested_device, validate_device_name
from npubook.forecast.emulation import get_rehearsal_options
from npubook.generation.mutation_check import run_mutation_tests
from npubook.generation.trial_calls import run_trial_calls
from npubook.model.names import split_names
from npubook.model.notes import NoteKind
from npubook.model.plan import GeneratedScript, Plan
from npubook.model.record import Record
from npubook.model.search import SearchResult
from npubook.model.source import SourceAnalysis
from npubook.notes.note import DROP_KINDS, LINK_KINDS
from npubook.notes.resolution import NoteResolver, ResolvedNote, get_verdict_overrides, snapshot_previous_evidence
from npubook.notes.snapshots import snapshot_new_notes
from npubook.notes.store import NoteStore
from npubook.plan.decision import build_override_plan, decide_plan
from npubook.report.notices import list_notices
from npubook.search.classification import VerdictOverrides
from npubook.storage.cache.keys import SearchKey
from npubook.storage.cache.store import get_or_compute
from npubook.storage.output_directory import OutputDirectory
from npubook.verify.adaptation import PlanFinalizer
from npubook.verify.records import load_current_record
from npubook.verify.test_runner import MemoizedTestRunner
from npubook.verify.verification import merge_previous_runs, verify_record
from npubook.workflow import ipython_magic
from npubook.workflow.child_process import run_child_batch
from npubook.workflow.context import BatchContext
from npubook.workflow.progress import is_interactive, report_step
from npubook.workflow.scripts import ScriptProvider, is_importable
from npubook.workflow.server_session import ServerSession
from npubook.workflow.step_cache import StepCache
from npubook.workspace.versions import Version


class Investigation:
    """The analysis, test generation and verification of one API in one version.

    Each step runs the steps that it depends on, fills its fields of `record`, and returns the record.

    Args:
        api: The API name, in full or short form.
        version: The name of a workspace version; may be empty if there is only one.
        config: The workspace file.
        device: The device on which tests run, one of `DEVICE_CHOICES`.
        out: The output directory.
        adapt: The ID of an upstream test to patch regardless of the plan, or `best`. `auto` clears the stored
            choice, and an empty string keeps it.
        emulate: The hardware family that the rehearsal device emulates, or `none`; empty for the workspace's choice.
    """

    def __init__(
        self,
        api: str,
        version: str = "",
        config: Path | str | None = None,
        device: str = "auto",
        out: Path | str = "outputs",
        adapt: str = "",
        emulate: str = "",
    ) -> None:
        """Validate the parameters, open the workspace file `config`, and start an empty record of `api` in `version`.

        It also fingerprints the inputs, snapshots the previous evidence for new notes, and registers `%%verify` in
        IPython. Tests run on `device`, `out` is the output directory, and `adapt` selects an upstream test to patch.
        """
        validate_string_parameters(api=api, version=version, device=device, adapt=adapt, emulate=emulate)
        validate_device_name(device)
        self._context = BatchContext.open_workspace(config, emulate)
        self.workspace = self._context.workspace
        self.version = self.workspace.select_single_version(version)
        self.device, self._adapt = device, adapt
        self.outputs = OutputDirectory(out)
        self.record = Record(api=self._context.resolve_api_name(api), asked=api, version=self.version.name)
        self._analysis = self._context.get_analysis(self.version)
        self._step_cache = StepCache(self._analysis, self.record.api)  # it fingerprints the files before any is read
        self._attach_server_session([self.version])
        self.notes = NoteStore(self.workspace.notes_directory, self.record.api)
        """The store of the author's notes and tests."""
        self._note_resolver = NoteResolver(self.notes, self.version.name)
        self._runner, self._is_verified = self._create_runner(), False
        if self._note_resolver.notes:
            snapshot_previous_evidence(self.notes, self.outputs.load_records(self.record.api))
        ipython_magic.register_ipython_magic(self)

    def _attach_server_session(self, versions: Sequence[Version]) -> None:
        """Outside a batch, let `versions` use this process's fork servers, and start a batch server if interactive."""
        if not self._context.is_shared:
            session = ServerSession.get_current()
            for version in versions:
                session.attach_interpreter(self._context.get_analysis(version))
            if is_interactive():
                session.start_batch_server()

    @report_step("reading the source")
    def source(self) -> Record:
        """Analyze the API's source (chapter 1) unless already done, apply the author's notes, and return the record.

        With an interpreter, traced calls add the operators that the API reaches.
        """
        if self.record.source is None:
            api, interpreter = self.record.api, self.version.interpreter
            self._analysis.inspect_apis([api])
            analyze = functools.partial(self._analysis.analyze_source, api)
            source = self._step_cache.run_step("source", analyze, is_complete=lambda result: not result.import_error)
            if interpreter and is_importable(source):
                options = get_rehearsal_options(self.version)
                select_rehearsal = functools.partial(select_requested_device, interpreter, "rehearsal", options)
                source = run_trial_calls(interpreter, api, source, select_rehearsal, self._analysis.fingerprints)
                analyze = functools.partial(self._analysis.add_npu_analysis, api, source)
                source = self._step_cache.run_step("npu_analysis", analyze, source.model_dump_json())
            self.record = self.record.copy_with(source=source)
            source_kinds: tuple[NoteKind, ...] = ("description", "scenario") if source.status != "absent" else ()
            self._apply_notes(*LINK_KINDS, "dismiss", *source_kinds)
        return self.record

    @report_step("forecasting operator support")
    def forecast(self) -> Record:
        """Forecast the API's dtypes and limits on each hardware family, and return the record.

        It runs `source` first, and does nothing more if the workspace has no op-plugin clone.
        """
        if self.source().forecast is None:
            compute = functools.partial(self._analysis.forecast_api, self.record.api)
            self.record = self.record.copy_with(
                forecast=self._step_cache.run_step("forecast", compute, self.version.name)
            )
        return self.record

    def search(self) -> Record:
        """Search the community tests (chapter 2) with the author's site verdicts, and return the record.

        It runs `source` first. The search is skipped if it is already done or the API is absent.
        """
        source = self.source().source
        assert source
        if self.record.search is None and source.status != "absent":
            self.record = self.record.copy_with(search=(search := self._run_cached_search(source, {})))
            if search.origin and (overrides := get_verdict_overrides(self._apply_notes("site"))):
                self.record = self.record.copy_with(search=self._run_cached_search(source, overrides))
        return self.record

    @report_step("searching the upstream tests")
    def _run_cached_search(self, source: SourceAnalysis, overrides: VerdictOverrides) -> SearchResult:
        """Return the test search with the author's verdict `overrides`. Only a complete search is cached."""
        api, inputs = self.record.api, self._analysis.fingerprints
        time_budget_seconds = self.workspace.settings.confirm_seconds
        key = SearchKey(
            api=api,
            source=source.model_dump_json(),
            verdict_overrides=tuple(sorted(overrides.items())),
            confirm_seconds=time_budget_seconds,
            torch_source=inputs.torch_source,
            environment=inputs.environment,
            tests=inputs.tests,
            torch_npu_tests=inputs.torch_npu_tests,
        )
        compute = functools.partial(self._analysis.run_full_search, api, source, time_budget_seconds, overrides)
        return get_or_compute(key, compute, is_complete=lambda search: search.is_complete)

    @report_step("trying upstream tests and patches")
    def plan(self) -> Record:
        """Decide how the API is tested (chapter 3) unless already done, and return the record.

        It runs `search` first. It generates a test or reuses that of another version, searches for the upstream patch
        that the plan or `adapt` asks for, and makes the outcome agree with the result. It writes the files into the
        output directory, keeping pinned or edited ones, and runs the script's mutation tests. An empty `adapt` keeps
        the stored record's choice of test.
        """
        record = self.search()
        assert record.source
        if record.plan is None:
            previous = load_current_record(record.api, record.version, self.workspace, self.outputs)
            if previous and self._runner:
                self._step_cache.restore_script_runs(self._runner, previous)
            self.record = record.copy_with(notes_digest=self._note_resolver.compute_digest())
            drop_notes = self._note_resolver.resolve_notes(record, *DROP_KINDS)
            dropper = CaseDropper([applied for _, applied, _ in drop_notes if record.source.status != "absent"])
            decision = self._decide_plan(record.source)
            donor = find_donor(self.outputs.load_records(record.api), record.version, bool(self.version.interpreter))
            decision = adopt_outcome(decision, donor) if donor else decision
            authored_tests = self.notes.read_tests()
            kept_script = find_kept_script(previous, authored_tests, self.outputs)
            scripts = ScriptProvider(
                self.forecast(), self._analysis, self._runner, authored_tests, dropper, donor, previous, kept_script
            )
            if kept_script:
                kept_script = dropper.release_script(kept_script, scripts.get_script(decision), previous, self.outputs)
            adapt = None if self._adapt == "auto" else self._adapt or (previous and previous.adapt)
            finalizer = PlanFinalizer(self.workspace.settings, self.version, self.outputs, self._runner, previous)
            record = self.record.copy_with(plan=decision, adapt=adapt)
            record = finalizer.finalize_plan(record, scripts.get_script, kept_script)
            assert record.plan
            self.record = dropper.add_note_states(record, scripts.get_script(record.plan)).replace_plan(
                script=record.plan.script and self._validate_script(record.plan.script),
                issue=self.outputs.get_relative_path(self.outputs.get_issue_path(record.api)),
            )
            self._observe_api()
        return self.record

    def _observe_api(self) -> None:
        """Add what the API does in the plan's script on the CPU, and an example, to the record's explanation."""
        source, script = self.record.source, self.record.plan and self.record.plan.script
        if source and script and self.version.interpreter:
            self.record = self.record.copy_with(source=self._analysis.observe_api(self.record.api, source, script))

    def _create_runner(self) -> MemoizedTestRunner | None:
        """Return a test runner without cached results, or None if the version has no interpreter."""
        interpreter = self.version.interpreter
        return (
            MemoizedTestRunner(self.version, interpreter, self.device, self._analysis.observation_index)
            if interpreter
            else None
        )

    def _decide_plan(self, source: SourceAnalysis) -> Plan:
        """Return the plan of the first decision note that is current and not contradicted, or else the automatic plan.

        The state of each examined note is added to the record. The notes of an absent API are ignored.
        """
        search, labels = self.record.search, self.workspace.settings.labels
        decisions = self._note_resolver.resolve_notes(self.record, "decision") if source.status != "absent" else []
        for note, applied, _ in decisions:
            assert note.decision
            plan = None
            if applied.state == "current":
                plan = build_override_plan(note.decision, note.reason, note.test, search, labels)
                applied = applied if plan else applied.copy_with(state="contradicted")
            self.record = self.record.copy_with(notes=(*self.record.notes, applied))
            if plan:
                return plan
        return decide_plan(source, search, labels)

    def _apply_notes(self, *kinds: NoteKind) -> list[ResolvedNote]:
        """Resolve the notes of `kinds` against the record, add their states to it, and return them."""
        resolved = self._note_resolver.resolve_notes(self.record, *kinds)
        self.record = self.record.copy_with(notes=(*self.record.notes, *(applied for _, applied, _ in resolved)))
        return resolved

    @report_step("running mutation tests")
    def _validate_script(self, script: GeneratedScript) -> GeneratedScript:
        """Return `script` with the results of its mutation tests, or unchanged if there is no interpreter."""
        if (interpreter := self.version.interpreter) is None:
            return script
        options = get_rehearsal_options(self.version)
        select_device = functools.partial(select_requested_device, interpreter, "rehearsal", options)
        return run_mutation_tests(interpreter, self.record.api, script, select_device, self._analysis.fingerprints)

    def docs(self) -> Record:
        """Look up the API's entries in torch_npu's support docs (chapter 4), and return the record.

        It runs `source` first, and does nothing if the lookup is already done or the workspace has no docs.
        """
        if self.record.docs_scope is None and (docs := self._context.support_docs):
            self.source()
            find_entries = functools.partial(self._analysis.find_doc_entries, self.record.api, docs)
            entries = self._step_cache.run_step("docs", find_entries, self._context.docs_fingerprint, lambda _: True)
            self.record = self.record.copy_with(docs=entries, docs_scope=docs.build_api_scope(self.record.api))
        return self.record

    @report_step("running the tests")
    def verify(self) -> Record:
        """Run the generated script and the upstream test that the plan relies on (chapter 6), and return the record.

        It runs `plan` first, and includes the author's edits of the delivered files since then.
        """
        record = read_edits(self.plan(), self.outputs, lambda: self.version.tests)
        self.record = verify_record(record, self.version, self._runner, self.outputs)
        if self._runner:
            self._step_cache.save_script_runs(self._runner)
        self._runner, self._is_verified = self._create_runner(), True
        return self.record

    def finish(self) -> Record:
        """Run the remaining steps, merge the stored runs of other devices, and save and return the finished record."""
        self.forecast()
        self.docs()
        if not self._is_verified:
            self.verify()
        previous = self.outputs.load_record(self.record.api, self.record.version)
        record = merge_previous_runs(self.record, previous).copy_with(finished=True)
        self.outputs.save_record(record)
        return record

    def run(self) -> Record:
        """Run every step without a notebook, and save and return the finished record."""
        return self.finish()

    def note(
        self,
        *,
        description: str | None = None,
        site: str | None = None,
        verdict: Literal["accepted", "excluded"] | None = None,
        scenario: str | None = None,
        decision: Literal["upstream_as_is", "patch_upstream", "issue_only", "new_test"] | None = None,
        test: str | None = None,
        reason: str = "",
        task: str | None = None,
        issue: str | None = None,
        bug: str | None = None,
        drop: str | None = None,
        drop_dtype: str | None = None,
        dismiss: str | None = None,
        versions: Sequence[str] | str = (),
        checked: str = "",
    ) -> Record:
        """Save one note for `versions` (default: all) with a snapshot of this version's evidence, and plan again.

        `site` is a location such as "test/test_torch.py:175". A `verdict` and a `decision` require a `reason`.
        To confirm a stale note, add it again with a different `checked`, such as today's date.
        """
        note_fields = {key: value for key, value in locals().items() if key != "self"}
        record = self.search()
        sites = record.search.sites if record.search else ()
        if site and site not in (f"{candidate.file}:{candidate.line}" for candidate in sites):
            raise NpubookError(f"{site} is none of this API's sites in {self.version.name}")
        self.notes.add_note(**note_fields, seen_in=self.version.name if site else None)
        snapshot_new_notes(self.notes, self.notes.read_notes(), [record])
        self._reset_state()
        return self.plan()

    def remove_test(self, name: str) -> None:
        """Remove your test or helper `name` from the notes. It stays in the notes file as a comment.

        The results of all steps are discarded, so that the next step starts again.
        """
        self.notes.update_tests("", [name])
        self._reset_state()

    @report_step("updating the issue and the pages")
    def export(
        self, versions: Sequence[str] | str = (), device: str | None = None, regenerate: bool = False
    ) -> list[Record]:
        """Update the issue and the pages by running `npubook run`, and return the records of `versions`.

        `versions` defaults to this version and those in the output directory, and `device` to this investigation's.
        `regenerate` also replaces pinned and edited files. It prints the notices, displays links to the pages in
        IPython, and discards this investigation's step results. Bad input or a failed notebook raises `NpubookError`;
        a failed test does not.
        """
        api, versions = self.record.api, split_names(versions) if isinstance(versions, str) else versions
        stored = [record.version for record in self.outputs.load_records(api)]
        defaults = [self.version.name, *(name for name in stored if name in self.workspace.versions)]
        self._attach_server_session(selected_versions := self.workspace.select_versions(versions or defaults))
        names = list(dict.fromkeys(version.name for version in selected_versions))
        options = [f"--device={device or self.device}", f"--out={self.outputs.root}", *["--regenerate"] * regenerate]
        options += [f"--version={name}" for name in names]
        options += [f"--emulate={emulate}"] if (emulate := self.workspace.requested_emulation) else []
        if error := run_child_batch(self.workspace.path, self.record.asked, options).error:
            raise NpubookError(error)
        for notice in list_notices(self.outputs, api, self.outputs.load_records(api)):
            print(notice)
        ipython_magic.display_report_links(self.outputs, api, names)
        self._reset_state()
        return [record for name in names if (record := self.outputs.load_record(api, name))]

    def _reset_state(self) -> None:
        """Discard the results of all steps and reload the notes, so that the next step starts again."""
        self.record = Record(api=self.record.api, asked=self.record.asked, version=self.record.version)
        self._note_resolver, self._is_verified = NoteResolver(self.notes, self.version.name), False


def validate_string_parameters(**parameters: object) -> None:
    """Raise `NpubookError` if a notebook parameter is not a string, or if `api` is empty.

    papermill's `-p` converts 2.10 to the number 2.1, from which the text cannot be recovered.
    """
    for name, value in parameters.items():
        if not isinstance(value, str):
            raise NpubookError(f"{name} must be text, not {value!r}; with papermill, pass it as `-r {name} VALUE`")
    if not parameters["api"]:
        raise NpubookError("no API was given; set the parameter `api`, for example to torch.Tensor.indices")
