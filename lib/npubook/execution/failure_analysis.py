"""Extracts findings from a test log: unsupported dtypes and the call that raised them, CPU fallbacks and the like."""

import ast
import re
from collections.abc import Iterator
from typing import Literal

from npubook.execution.host_errors import find_host_error
from npubook.execution.logs.lines import compile_wrapped_pattern, normalize_text, remove_line_breaks
from npubook.execution.logs.reports import split_reports
from npubook.model.names import ApiName, is_dunder
from npubook.model.run import LogFinding
from npubook.util.python_ast import PARSE_ERRORS, get_last_name, get_root_name, parse_module

_MAX_FINDING_COUNT = 40
_MAX_DETAIL_LENGTH = 200
_TRACEBACK_FRAME = re.compile(r'(?m)^( *)File "([^"\n]+)", line \d+, in (.+)\n(?:\1  (.*)\n)?(?:\1  ( *[~^]+)\n)?')
_LIBRARY_PATH = re.compile(r"(site|dist)-packages|/lib/python3|/torch(_npu)?/")
_FAILED_OPERATOR = compile_wrapped_pattern(r"call (aclnn\w{1,100}?) failed")
_UNSUPPORTED_DTYPE = compile_wrapped_pattern(
    r"not implemented for DT_([A-Z\d]+(?:_[A-Z\d]+)*)(?:, should be in dtype support list \[((?:DT_[A-Z\d_]+|[,\s])*))?"
)
_UNWRAPPED_DTYPE = re.compile(r"not implemented for DT_(\w+)")
_REJECTED_PARAMETER = re.compile(r"(?:\(EZ1001\)|detail:EZ1001): *(?:\[PID: \d+\] *)?(?:[\d:.-]{20,} )?(\S.*)")
_UNSUPPORTED_FEATURE = re.compile(r"(?m)^RuntimeError: (.+)\n\[ERROR\].* ERR0[01]007 ")
_FORECAST_ERROR = re.compile(r"(?m)^\w*Error: (.+)\n(?:.+\n){0,8}?\[npubook\].* forecasts this error of ([\w:.]+) for")
_ASYNCHRONOUS_ERROR = compile_wrapped_pattern(r"The Inner error is reported as above|current working operator name is")
_CURRENT_OPERATOR = re.compile(r"current\sworking\soperator\sname\sis\s+(\w+)")
_CPU_FALLBACK = compile_wrapped_pattern(
    r"(?:will fall back|falls back) to (?:run on )?(?:the )?CPU|kernel is running on CPU"
)
_FALLBACK_OPERATOR = compile_wrapped_pattern(
    r"operator '?(\w{1,40}::[\w.]{1,100}?)(?:'|,| and aten| is (?:currently|not)| need to| with input)"
    r"|kernel \[([\w.]{1,100})\]|(?:^|[\s:])(\w[\w.]{0,100}?) is not supported by NPU"
)
_FLOAT64_DOWNCAST = compile_wrapped_pattern(r"do not support double dtype|Dtype Double will be replaced with Float")
_MIXED_DEVICES = compile_wrapped_pattern(r"Expected all tensors to be on the same device")
_REHEARSAL_LIMIT = re.compile(
    r"rehearsal device does not implement|module 'torch_npu[\w.]*' has no attribute|No module named 'torch_npu\."
    r"|cannot import name '\w+' from 'torch_npu|Could not run '[\w:.]+' with arguments from the '\w*(npu|PrivateUse1)'"
    r"|DispatchStub: missing kernel for"
)
_CANN_TO_TORCH_DTYPE = {"float": "float32", "double": "float64", "bf16": "bfloat16"}


def is_host_failure(log: str) -> bool:
    """Return whether every failure report in `log` shows a host error, such as a broken CANN installation.

    A log without failure reports is searched as a whole. A host error that is only mentioned beside another failure
    does not count.
    """
    text = normalize_text(log)
    return all(map(find_host_error, set(split_reports(text)) or [text]))


def extract_findings(log: str, api: str | None = None, is_rehearsal: bool = False) -> tuple[LogFinding, ...]:
    """Return the distinct errors, then the warnings, that `log` reports; at most `_MAX_FINDING_COUNT` in total.

    `api` is the API that the test calls by name, if any; it is needed to set `raised_by`. With `is_rehearsal`,
    features that the rehearsal device lacks are reported too.
    """
    text = normalize_text(log)
    reports = dict.fromkeys(split_reports(text))
    errors = [finding for report in reports for finding in _find_errors(report, api, is_rehearsal)]
    if not any("Error" in report for report in reports):  # a child process or an exit handler printed the error
        errors += _find_errors(text, api, is_rehearsal)
    warnings = find_warnings(text)
    return (*list(dict.fromkeys(errors))[: _MAX_FINDING_COUNT - len(warnings)], *warnings)


def find_warnings(text: str) -> list[LogFinding]:
    """Return the CPU fallbacks and the float64 downcast that the normalized `text` reports."""
    text = remove_line_breaks(text)
    operators: dict[str | None, None] = {}
    start = 0
    for fallback in _CPU_FALLBACK.finditer(text):
        message = re.split(r"Warning: ?", text[max(start, fallback.start() - 400) : fallback.start()])[-1]
        operators[_find_fallback_operator(message, fallback[0])] = None
        start = fallback.end()
    findings = [LogFinding(kind="cpu_fallback", operator=name) for name in list(operators)[: _MAX_FINDING_COUNT // 2]]
    return findings + [LogFinding(kind="float64_downcast")] * bool(_FLOAT64_DOWNCAST.search(text))


def _find_fallback_operator(message: str, fallback_phrase: str) -> str | None:
    """Return the operator that a CPU-fallback warning names, or None if none is recognized.

    `message` is the part of the warning before `fallback_phrase`, which is the text that `_CPU_FALLBACK` matched.
    Before `falls back`, `message` must be a single word, which is the operator; otherwise `_FALLBACK_OPERATOR` is
    searched for in it.
    """
    if fallback_phrase.startswith("falls"):
        return words[0] if len(words := message.split()) == 1 else None
    match = _FALLBACK_OPERATOR.search(message)
    return match and (match[1] or match[2] or match[3])


def _find_errors(report: str, api: str | None, is_rehearsal: bool) -> Iterator[LogFinding]:
    """Yield the rejected-call, asynchronous and mixed-device findings of one failure `report`, at most one each.

    `api` is the API under test; if it is None, the dtype finding has no `raised_by`. With `is_rehearsal`, a feature
    that the rehearsal device lacks is a finding too.
    """
    text = remove_line_breaks(report)
    is_asynchronous = _ASYNCHRONOUS_ERROR.search(text)
    operator_match = _FAILED_OPERATOR.search(text) or _CURRENT_OPERATOR.search(report)
    operator = operator_match[1] if operator_match else None
    if dtype_match := _UNSUPPORTED_DTYPE.search(text):
        traceback = "" if is_asynchronous else report.partition("not implemented for DT_")[0]
        unwrapped_dtype = _UNWRAPPED_DTYPE.search(report)
        yield LogFinding(
            kind="unsupported_dtype",
            operator=operator,
            dtype=_convert_cann_dtype(unwrapped_dtype[1] if unwrapped_dtype and not dtype_match[2] else dtype_match[1]),
            accepted=tuple(map(_convert_cann_dtype, re.findall(r"DT_(\w+)", dtype_match[2] or ""))),
            raised_by=_classify_error_origin(traceback, operator, api) if api else None,
        )
    elif finding := _find_unsupported_call(report, operator):
        yield finding
    if is_asynchronous:
        yield LogFinding(kind="asynchronous", operator=operator)
    if _MIXED_DEVICES.search(text):
        yield LogFinding(kind="mixed_devices")
    if is_rehearsal and _REHEARSAL_LIMIT.search(report):
        yield LogFinding(kind="rehearsal_limit")


def _find_unsupported_call(report: str, operator: str | None) -> LogFinding | None:
    """Return the rejection of a call by CANN or torch_npu in `report`, or None. `operator` is the failed aclnn call."""
    forecast = _FORECAST_ERROR.search(report)
    if match := _REJECTED_PARAMETER.search(report) or _UNSUPPORTED_FEATURE.search(report) or forecast:
        operator = operator or (forecast[2] if forecast else None)
        return LogFinding(kind="unsupported_call", operator=operator, detail=match[1].strip()[:_MAX_DETAIL_LENGTH])
    return None


def _convert_cann_dtype(cann_dtype: str) -> str:
    """Return torch's name for `cann_dtype`, which has no `DT_` prefix: `float64` for `DOUBLE`."""
    return _CANN_TO_TORCH_DTYPE.get(cann_dtype.lower(), cann_dtype.lower())


def _classify_error_origin(traceback: str, operator: str | None, api: str) -> Literal["api", "setup"] | None:
    """Return `api` if the call of `api` failed, `setup` if other test code did, or None if the log does not show.

    `operator` is the CANN operator that failed, if known. Unless its name is that of `api`, the innermost test frame
    of `traceback` decides.
    """
    name = ApiName(api).short_name
    if (operator or "").removeprefix("aclnn").removeprefix("Inplace").lower() == name.replace("_", "").lower():
        return "api"
    frames = [frame[1:] for frame in _TRACEBACK_FRAME.findall(traceback)]
    is_test_frame = ["/torch/testing/" in path or not _LIBRARY_PATH.search(path) for path, *_ in frames]
    if not any(is_test_frame):
        return None
    last_test_index = max(index for index, is_test in enumerate(is_test_frame) if is_test)
    if any(function == name for _, function, *_ in frames[last_test_index + 1 :]):
        return "api"
    _, _, line, carets = frames[last_test_index]
    if not (call := _parse_failing_call(line[len(carets) - len(carets.lstrip()) : len(carets)] if carets else line)):
        return None
    # Before Python 3.11, a traceback has no carets that mark which call on a line failed.
    is_exact = any(carets for *_, carets in frames) or sum(isinstance(node, ast.Call) for node in ast.walk(call)) == 1
    callee, root_name = get_last_name(call), get_root_name(call.func)
    if callee == name:
        return "api" if is_exact else None
    is_opaque_call = not isinstance(call.func, ast.Attribute) or callee in ("backward", "grad", "forward", "apply")
    may_call_via_object = root_name == "self" or ((is_dunder(name) or name[0].isupper()) and root_name != "torch")
    return None if is_opaque_call or may_call_via_object or (name in line and not is_exact) else "setup"


def _parse_failing_call(code: str) -> ast.Call | None:
    """Return the call that the statement `code` evaluates, assigns or returns; None if it has none or is invalid."""
    try:
        value = getattr(parse_module(code.strip()).body[0], "value", None)
    except (*PARSE_ERRORS, IndexError):
        return None
    return value if isinstance(value, ast.Call) else None
