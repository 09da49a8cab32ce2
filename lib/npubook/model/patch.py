"""Chapter 3: the patch that adapts an upstream test to the NPU, or the reason why there is none."""

from typing import Literal

from npubook.model.base import FrozenModel
from npubook.model.run import Run

EditKind = Literal[
    "device_argument",
    "move",
    "cuda_device",
    "cuda_guard",
    "only_for",
    "hccl",
    "dtypes",
    "float_for_double",
    "skip_dtypes",
    "transfer_to_npu",
    "capability",
]
DATA_EDIT_KINDS: tuple[EditKind, ...] = ("device_argument", "move")
PatchState = Literal[
    "written",
    "on_device",
    "no_data",
    "unrelated",
    "existing_suffices",
    "no_edit_works",
    "not_runnable",
    "no_device",
    "existing_broken",
    "no_branch",
    "device_free",
    "device_generic",
    "unverifiable",
]
NO_PATCH_NEEDED_STATES: tuple[PatchState, ...] = (
    "on_device",
    "no_data",
    "unrelated",
    "device_free",
    "device_generic",
    "existing_suffices",
)
TrialObstacle = Literal[
    "multiprocess",
    "network",
    "rehearsal_limit",
    "missing_package",
    "missing_library",
    "skipped_on_host",
    "no_device",
    "timeout",
]
"""See `UpstreamPatch.obstacle`."""
AttemptFailure = TrialObstacle | Literal["fails", "skipped", "cpu_data", "not_reached", "dtypes", "existing_broken"]
"""See `FailedAttempt.reason`."""
PatchVerification = Literal["verified", "unverified", "failed"]
"""See `Record.patch_verification`."""
RepairKind = Literal["crlf", "hunks", "whitespace", "context", "fuzz"]


def list_patch_paths(path: str) -> list[str]:
    """Return the paths that torch_npu's patch of the upstream file `path` may have, the usual one first."""
    stems = (path, path.removesuffix(".py"))
    return [f"test_upstream/{stem}{suffix}" for stem in stems for suffix in (".patch", ".diff")]


class ExistingPatch(FrozenModel):
    """The patch that torch_npu already has for the same upstream file."""

    path: str
    """The path of the patch in torch_npu's repository."""
    repairs: tuple[RepairKind, ...] = ()
    """The repairs that were needed to apply the patch; empty if it applies as it is.

    - `crlf`: CRLF line endings were converted.
    - `hunks`: the hunks were sorted and their line counts recomputed.
    - `whitespace`: as `hunks`, and whitespace differences were ignored.
    - `context`: as `whitespace`, and hunks without context lines were accepted.
    - `fuzz`: as `context`, and only one context line had to match.
    """
    problem: str | None = None
    """The reason why the patch could not be applied; null if it was applied."""
    undefined_names: tuple[str, ...] = ()
    """The names that the lines of the patch use and the patched file does not define."""


class FailedAttempt(FrozenModel):
    """An upstream test that could not be adapted."""

    test: str
    """The ID of the test."""
    reason: AttemptFailure
    """Why it could not be adapted. A value of `UpstreamPatch.obstacle` means that its source suggested no edit either.

    - `fails`: it does not pass on the device without edits.
    - `skipped`: it is skipped on the device without edits.
    - `cpu_data`: it passes without edits, but is not seen to give the API data on the device.
    - `not_reached`: it passes without edits, but is not seen to call the API.
    - `dtypes`: it uses a dtype that the device rejects.
    - `existing_broken`: an edit was found, but torch_npu's patch of the file does not apply or has undefined names.
    """
    detail: str = ""
    """The error with which the edited test, or else the unedited one, failed; empty if there was none."""


class UpstreamPatch(FrozenModel):
    """The result of the search for a patch with which an upstream test reaches the API on the device."""

    state: PatchState
    """The result of the search.

    - `written`: `diff` is the patch. Its edit works, unless there is an `obstacle`.
    - `on_device`: no patch is needed; the unchanged test reaches the API on the device.
    - `existing_suffices`: no new patch is needed; the test does so with torch_npu's existing patch.
    - `unrelated`: no patch is needed; the API is not hardware-related and the test passes.
    - `no_data`: no patch is needed for this test; the API gets no tensor and the test has none to move.
    - `no_edit_works`: no automatic edit made the test pass and reach the API on the device.
    - `device_free`: no patch is needed, judged from the source; the test names no device and has no data to move.
    - `device_generic`: no patch is needed, judged from the source; the test gets its device as a parameter.
    - `unverifiable` (earlier releases): generated tests replace the test, which the `obstacle` kept from running.
    - `not_runnable` (earlier releases): every candidate test may use the network or start processes, so none was run.
    - `no_device` (earlier releases): no device was available for the trial runs.
    - `existing_broken`: an edit works, but torch_npu's patch does not apply or has undefined names; no file is written.
    - `no_branch`: an edit works, but the torch_npu clone lacks the version's branch, so no file is written.
    """
    test: str
    """The ID of the upstream test."""
    sibling_tests: tuple[str, ...] = ()
    """The IDs of the other tests of the API in the same file that pass a trial run with `diff` and have `state`."""
    tried: tuple[str, ...] = ()
    """The IDs of all tests that the search examined."""
    failed_attempts: tuple[FailedAttempt, ...] = ()
    """Those of `tried` that could not be adapted."""
    obstacle: TrialObstacle | None = None
    """Why trial runs could not decide, so that `state` and `diff` come from the test's source alone; null if they did.

    - `multiprocess`: the test is distributed or starts local processes, and no trial run worked; it needs an NPU.
    - `network`: the test may download, contact another host or build an extension, so npubook never runs it.
    - `rehearsal_limit`: the test needs something that the rehearsal device lacks.
    - `missing_package`: the test needs a package that the interpreter lacks.
    - `missing_library`: the test needs a shared library that this build of torch lacks.
    - `skipped_on_host`: the test is skipped for a reason that names no device, such as a missing optional package.
    - `no_device`: neither an NPU nor the rehearsal device was available.
    - `timeout`: the `patch_seconds` time limit expired.
    """
    is_test_edited: bool | None = None
    """For `existing_suffices` with an `obstacle`: true if the existing patch edits the test, false if it only
    redirects CUDA calls with `transfer_to_npu`. Null otherwise, and in a record of an earlier release.
    """
    optional: bool = False
    """Whether the patch is not delivered, because the plan does not rely on the test.

    Earlier releases offered such patches unasked. Now only a pinned or edited patch can become optional.
    """
    file: str | None = None
    """The path of the written patch, relative to the output directory."""
    target: str | None = None
    """The path of the patch in torch_npu's repository."""
    diff: str = ""
    """The diff from the unpatched upstream file to the file that `after` ran, or `before` if nothing was edited,
    with the edits of `sibling_tests`.
    """
    change: str = ""
    """The diff of the new edits alone, without torch_npu's existing patch."""
    edits: tuple[EditKind, ...] = ()
    """The kinds of the new edits.

    - `device_argument`: a `device=` argument is added or replaced.
    - `move`: `.npu()` or `.to(device)` is added to a tensor or module, or `.cpu()` before `.numpy`.
    - `cuda_device`: a hard-coded CUDA device is replaced by one that is the NPU if available.
    - `cuda_guard`: a condition or decorator that requires CUDA also accepts the NPU.
    - `only_for`: the NPU is added to the `only_for` devices of the test class's instantiation.
    - `hccl`: HCCL and torch_npu's distributed decorators replace those of NCCL if there is an NPU.
    - `dtypes`: a `dtypesIfPRIVATEUSE1` decorator excludes dtypes that the NPU rejected, or replaces double precision.
    - `float_for_double`: float32 replaces hard-coded float64, which the NPU rejected.
    - `skip_dtypes`: the variants of a table entry are skipped for the dtypes that a real NPU rejected.
    - `capability`: `torch.cuda.get_device_capability` is stubbed where it returns None.
    - `transfer_to_npu`: the file imports `torch_npu.contrib.transfer_to_npu`.
    """
    existing: ExistingPatch | None = None
    """The patch that torch_npu already has for the same file, if any."""
    base_hash: str = ""
    """The hash of the file before the new edits."""
    edits_helpers: bool = False
    """Whether some edits are in code that other tests may use."""
    refusal: Run | None = None
    """The run that reported the unsupported dtypes which a `dtypes` edit excludes, or which no edit could avoid."""
    before: Run | None = None
    """The run of the test on the device without the new edits."""
    after: Run | None = None
    """The run of the edited test on the device."""
    on_cpu: Run | None = None
    """The run of the edited test on the CPU; null if the file needs torch_npu."""
    problem: str | None = None
    """The reason why no device was available, or why the patch as edited by the author does not apply."""
    timed_out: bool = False
    """Whether the `patch_seconds` time limit expired before the search had a result."""
    existing_unknown: bool = False
    """Whether no `test_upstream/` directory was available in which to look for an existing patch."""
    original: "UpstreamPatch | None" = None
    """The patch as npubook wrote it, if the author has edited its file."""

    @property
    def is_usable(self) -> bool:
        """Whether the search ended with a patch to deliver, or with the finding that `test` needs no new one."""
        return self.state in ("written", *NO_PATCH_NEEDED_STATES)

    @property
    def is_required(self) -> bool:
        """Whether chapter 6 runs `test`, with `diff` applied."""
        is_abandoned = bool(self.failed_attempts) and not self.is_usable
        return not (self.optional or is_abandoned) and self.state not in ("existing_broken", "no_branch")
