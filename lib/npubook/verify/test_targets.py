"""Lists what a record has to run: its generated script, and the upstream test that its plan relies on."""

import re
from dataclasses import replace

from npubook.errors import NpubookError
from npubook.execution.runner import TestTarget, build_script_target, build_upstream_target
from npubook.generation.mutation_check import references_npu
from npubook.model.community_test import CommunityTest
from npubook.model.patch import UpstreamPatch
from npubook.model.plan import GeneratedScript
from npubook.model.record import Record
from npubook.model.run import RunRequirement
from npubook.patching.search import TORCH_NPU_USAGE
from npubook.patching.siblings import list_sibling_tests
from npubook.workspace.diffs import apply_diff
from npubook.workspace.trees import Tree

_BACKEND_SPECIFIC_API = re.compile(r"torch\.(?:backends\.)?(cuda|cudnn|xpu|mps|mtia)\.|.*\.(cuda|xpu|mtia)$")
_NPU_REFERENCE = re.compile(r"(?i)(\b|_)npu(\b|_)|get_device_module")


def list_test_targets(record: Record, tests: Tree | None, device: str = "npu") -> list[TestTarget]:
    """Return the script and the upstream tests that `record` runs on `device`, as far as it has them.

    `tests` is the upstream test tree; with None the upstream test is omitted. If a delivered file needs torch_npu and
    `device` lacks it, a substitute is returned: the standalone script, or the unpatched test. The upstream test is also
    omitted if it cannot run on `device`, its file is not in `tests`, or its edited patch has a `problem`. Raises
    `NpubookError` if the patch does not apply.
    """
    assert record.plan
    targets = []
    if script := record.plan.script:
        is_runnable = device == "npu" or not (script.file_text and references_npu(script.file_text))
        build_target = build_script_target if is_runnable else _build_standalone_target
        targets.append(build_target(script, record.api))
    patch = record.patch if record.patch and record.patch.is_required else None
    upstream, is_patch_invalid = record.required_test, patch and patch.original and patch.problem
    can_run = upstream and _can_run_on_device(upstream, patch, device) and not is_patch_invalid
    if upstream and can_run and tests and tests.has_path(upstream.test_id.path):
        patched_text = _apply_patch(upstream.test_id.path, tests, patch) if patch and patch.diff else None
        if patched_text and device not in ("npu", "rehearsal") and TORCH_NPU_USAGE.search(patched_text):
            targets.append(replace(build_upstream_target(tests, upstream, record.api), is_substitute=True))
        else:
            adapted_tests = upstream, *list_sibling_tests(record)
            targets += (build_upstream_target(tests, test, record.api, patched_text) for test in adapted_tests)
    return [replace(target, required_backend=_get_required_backend(record, target)) for target in targets]


def _can_run_on_device(test: CommunityTest, patch: UpstreamPatch | None, device: str) -> bool:
    """Return whether npubook runs `test` on `device`, given `patch`, the required result of its patch search.

    A multi-process test that no trial run confirmed, or one that the rehearsal device cannot run, needs an NPU. One
    that may leave the host is never run, and a CUDA test is not run on the CPU.
    """
    obstacle = patch.obstacle if patch else None
    if obstacle == "multiprocess" or (obstacle == "rehearsal_limit" and device == "rehearsal"):
        return device == "npu"
    has_trial_run = bool(patch and patch.before and patch.test == test.id)
    return (test.runnable or has_trial_run) and not (test.portability == "cuda_only" and device == "cpu")


def list_run_requirements(record: Record, tests: Tree | None) -> tuple[RunRequirement, ...]:
    """Return a requirement for each form in which the tests of `record` may run, the delivered files first.

    `tests` is the upstream test tree; with None only the script's requirements are returned.
    """
    targets = [target for device in ("npu", "cpu") for target in list_test_targets(record, tests, device)]
    if record.plan and (script := record.plan.script) and script.file_text:
        targets.append(_build_standalone_target(script, record.api))
    return tuple(dict.fromkeys(target.requirement for target in targets))


def _build_standalone_target(script: GeneratedScript, api: str) -> TestTarget:
    """Return the target that runs the tests of `script` by themselves, without the torch_npu file that they extend."""
    target = build_script_target(script.copy_with(file_text=None, selection=()), api)
    return replace(target, is_substitute=not script.accepts_standalone_runs)


def _apply_patch(path: str, tests: Tree, patch: UpstreamPatch) -> str:
    """Return the text of the file `path` in `tests` with `patch` applied. Raises `NpubookError` if it does not
    apply.
    """
    try:
        return apply_diff(path, tests.read_text(path), patch.diff)
    except NpubookError as error:
        message = f"the patch no longer applies to {path} ({error}); run it again with --regenerate"
        raise NpubookError(message) from error


def _get_required_backend(record: Record, target: TestTarget) -> str | None:
    """Return the backend that `target` needs, such as `xpu` or `cuda or npu`; None if any device will do.

    A backend-specific API returns dummy values where its backend is missing, so a pass there would be no evidence.
    `_BACKEND_SPECIFIC_API` takes the backend from the API's name, unless the source analysis found the API unrelated to
    hardware. `cuda` becomes `cuda or npu` if the target's code refers to the NPU.
    """
    match = _BACKEND_SPECIFIC_API.match(record.api)
    if not match or (record.source and record.source.hardware_related is False):
        return None
    backend = (match[1] or match[2]).replace("cudnn", "cuda")
    code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", target.content)
    return "cuda or npu" if backend == "cuda" and _NPU_REFERENCE.search(code) else backend
