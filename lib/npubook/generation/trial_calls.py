"""Calls an API in its version's interpreter, and corrects its hardware relevance by what the calls do."""

import re
from collections.abc import Callable

from npubook.errors import NpubookError
from npubook.generation.client import GenerationJob, run_generation_jobs
from npubook.model.source import HardwareFinding, SourceAnalysis, TrialSummary
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.runtime.protocol import GenerationResult, TrialSpec
from npubook.source.stubs import has_device_keyword
from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.interpreter import Interpreter

_SEQUENCE_OPERATORS = frozenset(("aten::unbind", "aten::flip", "aten::select", "aten::slice"))
"""The operators by which a tensor supports iteration, `reversed` and indexing."""
_DATA_CLASS = re.compile(r"\.(TensorBase|StorageBase|Generator)\.")


def run_trial_calls(
    interpreter: Interpreter,
    api: str,
    source: SourceAnalysis,
    select_rehearsal: Callable[[], DeviceSelection],
    fingerprints: Fingerprints | None = None,
) -> SourceAnalysis:
    """Call `api`, and return `source` with the observations and the verdict that follows from them.

    An undecided API is called on the device that `select_rehearsal` returns. Any other is called on the CPU, as is an
    undecided one if that device is unusable or no call works there. With the `fingerprints` of the interpreter's
    version, traces are cached. Raises `NpubookError` if the calls time out, since the verdict could then differ.
    """
    selections = [DeviceSelection("cpu")]
    if source.hardware_related is None and not (rehearsal := select_rehearsal()).problem:
        selections.insert(0, rehearsal)
    job = GenerationJob(api, trial=_build_trial_spec(source))
    for selection in selections:
        results = run_generation_jobs(interpreter, [job], selection, only_operators=True, fingerprints=fingerprints)
        trace = results.get(api, {})
        if trace.get("obstacle") == "unfinished":
            raise NpubookError(f"the trial calls of {api} timed out or were killed; run it again")
        if "operators" in trace:
            return merge_trace(source, trace, selection.device)
    return source


def _format_location(finding: HardwareFinding) -> str:
    """Return the location of `finding` as `path:line`."""
    return f"{finding.file}:{finding.line}"


def _get_open_findings(source: SourceAnalysis) -> list[HardwareFinding]:
    """Return the unresolved lines of `source` if its relevance is undecided, or else an empty list."""
    return [finding for finding in source.findings if finding.kind == "unresolved" and source.hardware_related is None]


def _build_trial_spec(source: SourceAnalysis) -> TrialSpec:
    """Return the lines of `source` to watch. Only the API's own body is known to call the caller's callback.

    Unless reading shows or favours hardware relevance, functions that are passed as arguments are excluded too.
    """
    is_likely_related = source.hardware_related or (source.hardware_doubt and source.hardware_doubt.recommended)
    callbacks = (finding for finding in source.findings if finding.kind == "callback" and not source.hardware_related)
    return TrialSpec(
        open_lines=list(map(_format_location, _get_open_findings(source))),
        callback_lines=[_format_location(finding) for finding in callbacks if finding.function == source.canonical],
        excludes_callees=not is_likely_related,
    )


def merge_trace(source: SourceAnalysis, trace: GenerationResult, device: str) -> SourceAnalysis:
    """Return `source` with the `trace` of its trial calls on `device`.

    An operator or a device call makes the API hardware-related. An undecided API is unrelated if unresolved lines were
    the only doubt, reading does not favour the other answer, and all of them ran on the rehearsal device without
    native code that handles a tensor or device. A trace in which the API only used a generated tensor as a sequence is
    discarded, unless reading shows hardware relevance.
    """
    operators, natives, doubt = trace["operators"], trace["natives"], source.hardware_doubt
    if operators and _SEQUENCE_OPERATORS.issuperset(operators) and not source.hardware_related:
        return source
    open_findings = _get_open_findings(source)
    unexecuted = [finding for finding in open_findings if _format_location(finding) not in trace["executed_lines"]]
    trial = TrialSummary(
        device=device,
        call_count=trace["call_count"],
        device_calls=tuple(trace["device_calls"]),
        decompositions=tuple((outer, inner) for outer, inner in trace["decompositions"]),
        executed_count=len(open_findings) - len(unexecuted),
        unexecuted=tuple(finding.location for finding in unexecuted),
    )
    source = source.copy_with(observed_ops=tuple(operators), observed_natives=tuple(natives), trial=trial)
    if (operators or trial.device_calls) and not source.hardware_related:
        pure_python = False if operators or natives else None
        return source.copy_with(pure_python=pure_python, hardware_related=True, ground="observed", hardware_doubt=None)
    if natives:
        source = source.copy_with(pure_python=False)
    if not (doubt and doubt.reason == "unresolved") or doubt.recommended:
        return source
    if any(_DATA_CLASS.search(name) or has_device_keyword(name) for name in natives):
        return source.copy_with(hardware_doubt=doubt.copy_with(recommended=True))
    if undecided := unexecuted or [finding for finding in source.findings if finding.kind == "native_call"]:
        reason = undecided[0].kind
        return source.copy_with(hardware_doubt=doubt.copy_with(reason=reason, location=undecided[0].location))
    if device == "cpu":
        return source
    pure_python = source.pure_python is not False
    return source.copy_with(pure_python=pure_python, hardware_related=False, ground="observed", hardware_doubt=None)
