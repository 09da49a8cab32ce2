"""The evidence record of one API in one version, and loading it from `record.json`."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from npubook.errors import NpubookError
from npubook.model.api_forecast import ApiForecast
from npubook.model.base import FrozenModel
from npubook.model.community_test import CommunityTest
from npubook.model.docs import DocEntry, DocsScope
from npubook.model.names import ApiName
from npubook.model.notes import AppliedNote
from npubook.model.patch import PatchVerification, UpstreamPatch
from npubook.model.plan import Plan
from npubook.model.run import Run, RunRequirement
from npubook.model.search import SearchResult
from npubook.model.source import SourceAnalysis
from npubook.model.support import assess_npu_support

RECORD_FORMAT = 1
_DAMAGE_ADVICE = "restore it from a backup, or move it away and lose its content"
ModelT = TypeVar("ModelT", bound=FrozenModel)


class Record(FrozenModel):
    """All results for one API in one version; the content of `record.json`."""

    format: int = RECORD_FORMAT
    """The version of the record format."""
    api: str
    """The full dotted name of the API, such as `torch.Tensor.neg`."""
    asked: str
    """The API name as the user gave it."""
    version: str
    """The name of the workspace version, such as `v2.7.1` or `master`."""
    source: SourceAnalysis | None = None
    """The source analysis; null if it was not made."""
    forecast: ApiForecast | None = None
    """The forecast of NPU support; null if the workspace has no op-plugin clone, or the API is absent."""
    search: SearchResult | None = None
    """The search for community tests; null if it was not made, as after a `run` for an absent API."""
    docs: tuple[DocEntry, ...] = ()
    """The API's entries in torch_npu's support docs, in all versions."""
    docs_scope: DocsScope | None = None
    """The docs that were searched; null if none were."""
    plan: Plan | None = None
    """The decision and the delivered files; null if no decision was made."""
    adapt: str | None = None
    """The upstream test that the author asked to adapt regardless of the plan: its ID, or `best`."""
    patch: UpstreamPatch | None = None
    """The result of adapting an upstream test; null if none was examined."""
    checks: tuple[RunRequirement, ...] = ()
    """The tests that have to be run, each with the hash of its current file."""
    runs: tuple[Run, ...] = ()
    """The test runs, local and imported, including stale ones."""
    withdrawn: tuple[Run, ...] = ()
    """The runs that the author has withdrawn from the evidence."""
    notes: tuple[AppliedNote, ...] = ()
    """The author's notes that apply to this version, with their states."""
    notes_digest: str | None = None
    """The digest of the notes and the author's tests that were applied; null in a record of an earlier release."""
    undelivered_tests: tuple[str, ...] = ()
    """The tests in the author's notes that the pinned or edited test file lacks, or has in an earlier form."""
    finished: bool = False
    """Whether the notebook reached its last cell. This is the only indication of its success."""
    error: str | None = None
    """The error that stopped the notebook, if any."""

    @property
    def api_name(self) -> ApiName:
        return ApiName(self.api)

    @property
    def is_npu_extension(self) -> bool:
        """Whether PyTorch lacks the API, and torch_npu assigns it."""
        npu = self.source.npu if self.source and self.source.status == "absent" else None
        return bool(npu and any(replacement.target == self.api for replacement in npu.replacements))

    @property
    def passed_on_npu(self) -> bool:
        """Whether `assess_npu_support` gives the state `passed` for at least one NPU hardware."""
        return any(support.state == "passed" for support in assess_npu_support(self).values())

    @property
    def required_test(self) -> CommunityTest | None:
        """The upstream test that chapter 6 runs: that of a required patch, or else that of the plan."""
        if self.patch and self.patch.is_required:
            return self.find_test(self.patch.test)
        return self.find_test(self.plan.upstream_test) if self.plan else None

    @property
    def patch_verification(self) -> PatchVerification | None:
        """The state of a required patch result that trial runs could not decide; None for any other, or if none exists.

        It is `failed` if a current NPU run of the test failed. It is `verified` if one passed, unless the run shows
        that the test missed the API or kept the data of a hardware-related API on the CPU.
        """
        if not ((patch := self.patch) and patch.obstacle and patch.is_required):
            return None
        runs = [run for run in self.runs if run.device == "npu" and run.subject == patch.test and not run.stale]
        if any(run.has_failed for run in runs):
            return "failed"
        is_hardware_related = self.source is None or self.source.hardware_related is not False
        passed_runs = [run for run in runs if run.status == "passed"]
        for run in (run for run in passed_runs if run.basis == "observed"):
            stays_on_cpu = run.reach == "cpu" or (patch.state == "written" and not run.used_device)
            if run.reach == "not_seen" or (is_hardware_related and stays_on_cpu):
                return "unverified"
        return "verified" if passed_runs else "unverified"

    def find_test(self, test_id: str | None) -> CommunityTest | None:
        """Return the upstream test `test_id` from the plan's own tests or else from the search, or None."""
        plan_tests = (*self.plan.pinned_tests, self.plan.requested_test) if self.plan else ()
        matches = (test for test in plan_tests if test and test.id == test_id)
        return next(matches, self.search.find_test(test_id) if self.search else None)

    def replace_plan(self, **changes: object) -> "Record":
        """Return a copy of the record in which the plan's fields in `changes` are replaced."""
        assert self.plan
        return self.copy_with(plan=self.plan.copy_with(**changes))


def load_record(path: Path | str) -> Record:
    """Load the `record.json` file at `path`. Raises `NpubookError` if it is invalid or has a newer format."""
    return load_versioned_model(path, Record, RECORD_FORMAT, "record")


def load_versioned_model(path: Path | str, model_class: type[ModelT], max_format: int, file_kind: str) -> ModelT:
    """Load the JSON file at `path` as a `model_class`.

    Raises `NpubookError` if the content is invalid or its `format` exceeds `max_format`; an `OSError` propagates.
    `file_kind`, such as "record", names the file in the message.
    """
    try:
        data = json.loads(Path(path).read_bytes())
        if data["format"] > max_format:
            raise NpubookError(f"{path} has {file_kind} format {data['format']}; upgrade npubook to read it")
        return model_class.model_validate(data)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        if all(detail["type"] in ("extra_forbidden", "literal_error") for detail in error.errors()):
            problem = f"{path} has an unknown {file_kind} field or value at `{field_path}`"
            raise NpubookError(f"{problem}; if a newer npubook wrote it, upgrade npubook") from error
        cause = f"`{field_path}`: {first_error['msg']}"
        raise NpubookError(f"{path} is a damaged {file_kind} ({cause}); {_DAMAGE_ADVICE}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise NpubookError(f"{path} is damaged or is not an npubook {file_kind}; {_DAMAGE_ADVICE}") from error
