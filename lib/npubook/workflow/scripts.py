"""Provides the generated script of one API in one version: that of another version, or a new one."""

from dataclasses import dataclass, field, replace

from npubook.deliver.dropped_cases import CaseDropper
from npubook.deliver.shared_script import copy_script
from npubook.deliver.test_file import keep_copyright_year
from npubook.execution.runner import build_script_target
from npubook.generation.client import GenerationJob
from npubook.generation.script_cache import get_or_generate_script
from npubook.model.plan import GeneratedScript, Plan
from npubook.model.record import Record
from npubook.model.source import SourceAnalysis
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.verify.test_runner import MemoizedTestRunner
from npubook.workflow.analysis import VersionAnalysis
from npubook.workflow.progress import report_step


def is_importable(source: SourceAnalysis) -> bool:
    """Return whether the API exists in its version and was imported without an error."""
    return source.status != "absent" and not source.import_error


@dataclass(frozen=True)
class ScriptProvider:
    """Builds the script of `record`, which has its source, search and forecast, when a plan first needs it."""

    record: Record
    analysis: VersionAnalysis
    runner: MemoizedTestRunner | None
    """None if the version has no interpreter."""
    authored_tests: str
    """The source of the tests in the author's notes."""
    dropper: CaseDropper
    donor: Record | None
    """The record of the version whose script this one should share."""
    previous: Record | None
    """The stored record of the same API and version."""
    kept: GeneratedScript | None
    """The pinned or edited script of `previous`."""
    _scripts: dict[bool, GeneratedScript | None] = field(default_factory=dict)
    """The scripts that were built, by whether they may be brief."""

    def get_script(self, plan: Plan) -> GeneratedScript | None:
        """Return the script for `plan` without the dropped cases, or None if there can be none.

        It may be brief if `plan` relies on an upstream test, unless it is to be compared with a full `kept` script.
        """
        is_brief = plan.outcome in ("upstream_as_is", "patch_upstream") and (self.kept is None or self.kept.is_brief)
        if is_brief not in self._scripts:
            if shared_script := self._reuse_script(is_brief):
                script = self.dropper.drop_tests(shared_script, self.donor)
            else:
                generated = keep_copyright_year(self._generate_script(is_brief), self.previous)
                script = self.dropper.drop_tests(generated, None)
            self._scripts[is_brief] = script
        return self._scripts[is_brief]

    def _reuse_script(self, accepts_brief: bool) -> GeneratedScript | None:
        """Return the script of `donor`, unless it does not pass in this version or is brief without `accepts_brief`.

        Without an interpreter it is returned unchecked. Return None if the API is absent or cannot be imported.
        """
        donor, source, runner = self.donor, self.record.source, self.runner
        assert source
        if not (donor and source.status != "absent" and self.dropper.accepts_donor(donor, can_generate=bool(runner))):
            return None
        script = copy_script(donor, self.authored_tests)
        if script is None or runner is None:
            return script
        if not is_importable(source) or (script.is_brief and not accepts_brief):
            return None
        selection = runner.select_npu_or_rehearsal() if script.needs_npu else DeviceSelection("cpu")
        run, _ = runner.run_cached(selection, build_script_target(script, self.record.api))
        return script if run.status == "passed" else None

    @report_step("generating tests")
    def _generate_script(self, is_brief: bool) -> GeneratedScript | None:
        """Return a generated test of the API, or None if there is no interpreter or the API is not importable.

        Also return None if the test checks no behaviour and the source was inferred rather than observed.
        """
        record, source, version = self.record, self.record.source, self.analysis.version
        assert source
        if not (version.interpreter and is_importable(source)):
            return None
        job = GenerationJob.from_search(record.api, record.search, self.authored_tests)
        job = self.dropper.exclude_from_job(replace(job, is_brief=is_brief)).with_test_tree(version.tests)
        job = job.with_forecast(record.forecast, version.workspace_settings.emulated_family)
        script = get_or_generate_script(version, self.analysis.fingerprints, job)
        # An instance attribute cannot be looked up on its class, so a test of only the name would fail.
        return script if script.strength == "behaviour" or source.basis == "observed" else None
