"""Classification of test logs: host errors, findings about the API, and caveats."""

import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npubook.errors import NpubookError
from npubook.execution.failure_analysis import extract_findings, is_host_failure
from npubook.execution.host_errors import diagnose_host_error
from npubook.model.record import Record
from npubook.model.run import LogFinding
from npubook.report.templating import Renderer
from npubook.verify.result_import import import_pasted_log, read_import_text
from support import SHARED, needs_shared

ALLOCATOR_WARNING = (
    "[W105 09:00:01.1 NPUCachingAllocator.cpp:198] Warning: The current CANN and Soc Version require processing "
    "for 32 padding size, with memory allocation. (function operator())\n"
)
ACL_ERROR = "\n[ERROR] 2027-01-05-09:00:02 (PID:7, Device:0, RankID:-1) ERR00100 PTA call acl api failed\n"
BACKEND_ERROR = (
    "\nRuntimeError: Failed to load the backend extension: torch_npu. You can disable extension auto-loading"
)
SYMBOL_ERROR = "ImportError: /x/torch_npu/lib/libtorch_npu.so: undefined symbol: "
START_ERROR = "RuntimeError: NPU function error: c10_npu::SetDevice(device_id_), error code is 507033" + ACL_ERROR
DTYPE_ERROR = (
    "RuntimeError: call aclnnExpm1 failed, error code is 161002"
    + ACL_ERROR
    + "AclNN_Parameter_Error(EZ1001): Tensor self "
    "not implemented for DT_DOUBLE, should be in dtype support list [DT_FLOAT,DT_FLOAT16,DT_BFLOAT16,]."
)


def format_failed_log(error, code="y = x.expm1()"):
    return (
        f"test_a (__main__.T.test_a) ... {ALLOCATOR_WARNING}ERROR\n\n"
        f"{'=' * 70}\nERROR: test_a (__main__.T.test_a)\n{'-' * 70}\n"
        f'Traceback (most recent call last):\n  File "/w/t.py", line 9, in test_a\n    {code}\n{error}\n\n'
        f"{'-' * 70}\nRan 1 test in 0.5s\n\nFAILED (errors=1)\n"
    )


def format_passed_log(warning):
    return f"test_a (__main__.T.test_a) ... {warning}\nok\n\n{'-' * 70}\nRan 1 test in 0.5s\n\nOK\n"


def import_run(text, api="torch.Tensor.expm1", version="v2.7.1"):
    return import_pasted_log(Record(api=api, asked=api, version=version), text, "Ascend910B3", own_script=True).run


@pytest.mark.parametrize(
    ("log", "fault"),
    [
        (
            "ImportError: libhccl.so: cannot open shared object file: No such file or directory" + BACKEND_ERROR,
            "no_cann",
        ),
        ("ImportError: Please run 'source set_env.sh' in the CANN path.\nERR00008 PTA resource not found", "no_cann"),
        ("ModuleNotFoundError: No module named 'yaml'" + BACKEND_ERROR, "backend_import"),
        ("AttributeError: module 'torch._C' has no attribute '_cuda_getCompiledVersion'", "framework_unpatched"),
        (
            "ImportError: cannot import name 'onlyNPU' from 'torch.testing._internal.common_utils'",
            "framework_unpatched",
        ),
        (SYMBOL_ERROR + "_ZNK3c106SymInt6sym_neERKS0_" + BACKEND_ERROR, "version_mismatch"),
        (SYMBOL_ERROR + "_ZN5torch8autograd4Node4nameEv" + BACKEND_ERROR, "version_mismatch"),
        (SYMBOL_ERROR + "_ZN3atb15CreateOperationEv" + BACKEND_ERROR, "atb_library"),
        (format_failed_log("RuntimeError: dcmi module initialize failed. ret is -8005"), "device_busy"),
        (format_failed_log(START_ERROR + "[Error]: Failed to start the device."), "device_start"),
        (
            format_failed_log(START_ERROR + "[Error]: Failed to start the device.\nE30006: Failed to verify the OPP."),
            "operator_package",
        ),
        (
            format_failed_log(START_ERROR + "[Error]: Failed to start the device.\nEL0004: Failed to allocate memory."),
            "device_memory",
        ),
        (
            format_failed_log(f"RuntimeError: error code is 207004{ACL_ERROR}set ASCEND_RT_VISIBLE_DEVICES:4 error"),
            "visible_devices",
        ),
        (
            format_failed_log(
                "RuntimeError: AclSetCompileopt(ACL_PRECISION_MODE, mode), error code is 500001" + ACL_ERROR
            ),
            "cann_python",
        ),
        (format_failed_log("ModuleNotFoundError: No module named 'tbe.common'"), "cann_python"),
        (
            format_failed_log(
                f"RuntimeError: error code is 561103{ACL_ERROR}EZ9999: Parse dynamic kernel config fail."
            ),
            "kernel_load",
        ),
        ("ModuleNotFoundError: No module named 'torch_npu._C'" + BACKEND_ERROR, "source_checkout"),
        (
            format_failed_log("RuntimeError: NPU function error: aclInit, error code is 507008" + ACL_ERROR),
            "runtime_init",
        ),
        (
            format_failed_log("RuntimeError: NPU function error: aclInit, error code is 500000" + ACL_ERROR),
            "runtime_init",
        ),
        (format_failed_log("RuntimeError: HCCL error\nEJ0001: Failed to initialize the HCCP process."), "hccl_init"),
        (format_failed_log("RuntimeError: HCCL function error: HcclGetRootInfo(&id), error code is 11"), "hccl_init"),
        (format_failed_log("RuntimeError: Communication_Error_Bind_IP_Port(EI0020): in use"), "hccl_init"),
        (format_failed_log("RuntimeError: dcmi module initialize\nfailed. ret is -80\n05"), "device_busy"),
        (
            format_failed_log(f"{SYMBOL_ERROR}_ZN2at4_ops{BACKEND_ERROR} with TORCH_DEVICE_BACKEND_AUTOLOAD=0."),
            "version_mismatch",
        ),
        (
            "$ python test_a.py\nTraceback (most recent call last):\nModuleNotFoundError: No module named 'expecttest'",
            "missing_package",
        ),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_host_error_is_diagnosed_and_gives_no_finding(log, fault):
    run = import_run(log)
    assert run.status == "host_error"
    assert run.fault == fault
    assert run.findings == ()
    assert run.fix
    assert "与本 API 无关" in Renderer().get_macros("runs").render_details(run)


def test_unsupported_dtype_finding_names_operator_and_accepted_dtypes():
    expected = LogFinding(kind="unsupported_dtype", operator="aclnnExpm1", dtype="float64", raised_by="api")
    run = import_run(format_failed_log(DTYPE_ERROR))
    assert run.status == "failed"
    assert run.fault is None
    assert run.findings == (expected.model_copy(update={"accepted": ("float32", "float16", "bfloat16")}),)
    older_message = (
        "RuntimeError: call aclnnExpm1 failed, detail:EZ1001: 09:00 self not implemented for DT_DOUBLE." + ACL_ERROR
    )
    assert import_run(format_failed_log(older_message)).findings == (expected,)


@pytest.mark.parametrize(
    ("code", "raised_by"),
    [
        ("y = x.indices()", "api"),
        ("y = x.expm1()", "setup"),
        ("y = x.expm1().indices()\n        ^^^^^^^^^", "setup"),
        ("y = x.abs().indices()\n        ^^^^^^^^^^^^^^^^^", "api"),
        ("y = x.abs().indices()", None),
        ("y = function(x)", None),
        ("y.sum().backward()", None),
    ],
)
def test_finding_attributes_error_to_api_or_setup(code, raised_by):
    assert import_run(format_failed_log(DTYPE_ERROR, code), "torch.Tensor.indices").findings[0].raised_by == raised_by


def test_asynchronous_error_is_not_attributed():
    asynchronous_message = (
        "\nThe Inner error is reported as above. The process exits, and the current working operator name is aclnnAdd."
    )
    dtype, asynchronous = import_run(
        format_failed_log(DTYPE_ERROR + asynchronous_message, "x.indices()"), "torch.Tensor.indices"
    ).findings
    assert dtype.raised_by is None
    assert asynchronous.kind == "asynchronous"


@pytest.mark.parametrize(
    ("warning", "caveat", "operator"),
    [
        (
            "Warning: CAUTION: The operator 'aten::frexp.out' is not currently supported on the NPU backend and will "
            "fall back to run on the CPU. This may have performance implications. (function npu_cpu_fallback)",
            "cpu_fallback",
            "aten::frexp.out",
        ),
        (
            "CAUTION: The operator aten::unfold_backward is currently not supported on the NPU backend. Now this "
            "operator will fallback to run on the CPU and may have performance implications.",
            "cpu_fallback",
            "aten::unfold_backward",
        ),
        ("Warning: Device do not support double dtype now, dtype cast repalce with float.", "float64_downcast", None),
        ("Warning: Device do not support double dtype now, dtype cast replace with float.", "float64_downcast", None),
    ],
)
def test_warning_adds_caveat_to_pass(warning, caveat, operator):
    run = import_run(format_passed_log(warning))
    assert run.status == "passed"
    assert run.caveats == (caveat,)
    assert run.findings[0].operator == operator
    macros = Renderer().get_macros("runs")
    assert macros.render_result(run) != macros.render_result(run.copy_with(caveats=()))


FALLBACK_WARNINGS = {
    "aten::isin.out": "CAUTION: The operator 'aten::isin.out' is not currently supported on the NPU backend and will "
    "fall back to run on the CPU.",
    "aten::logit": "CAUTION: The operator aten::logit, aten::logit_ and aten::logit.out is currently not supported on "
    "the NPU backend. Now this operator will fallback to run on the CPU",
    "aten::fmin": "CAUTION: The operator aten::fmin and aten::fmin.out with input dtype Double is currently not "
    "supported on the NPU backend. Now this operator will fallback to run on the CPU",
    "aten::_masked_softmax": "CAUTION: The operator aten::_masked_softmax need to be met the following conditions to "
    "run on the NPU backend: 2. mask_type = 2. Now this operator will fallback to run on the CPU",
    "aten::_sparse_csr_sum.dim_dtype": "Since the NPU interface does not support operator "
    "'aten::_sparse_csr_sum.dim_dtype', the operator will fall back to CPU.",
    "gcd.out": "Warning: kernel [gcd.out] is not supported by NPU currently.Now this kernel is running on CPU.",
    "adaptive_max_pool3d.out": "adaptive_max_pool3d.out is not supported by NPU currently. Now this kernel is running "
    "on CPU.",
    "_assert_async": "_assert_async falls back to CPU.",
}


@pytest.mark.parametrize("operator", FALLBACK_WARNINGS)
def test_findings_name_fallback_operator_at_any_wrap_position(operator):
    warning = f"[W105 09:00:01.1 Kernel.cpp:1] Warning: {FALLBACK_WARNINGS[operator]} (function operator())"
    hard_wrapped = [f"{warning[:width]}\n{warning[width:]}" for width in range(40, len(warning))]
    word_wrapped = [textwrap.fill(warning, width) for width in range(40, 100)]
    for text in [warning, *hard_wrapped, *word_wrapped]:
        assert extract_findings(format_passed_log(text)) == (LogFinding(kind="cpu_fallback", operator=operator),), text


@pytest.mark.parametrize(
    "warning",
    [
        "Warning: kernel [ArgSort] can not support dtype int32 on AiCore, Now this kernel is running on AiCpu.",
        "The operator 'aten::a' would run on CPU, but CPU fallback is disabled by TORCH_NPU_FALLBACK_CPU_DISABLE=1.",
    ],
)
def test_findings_ignore_other_mentions_of_cpu(warning):
    assert extract_findings(format_passed_log(warning)) == ()


def test_findings_keep_wrapped_dtype_list():
    for position in range(DTYPE_ERROR.index("not implemented"), len(DTYPE_ERROR)):
        (finding,) = extract_findings(format_failed_log(f"{DTYPE_ERROR[:position]}\n{DTYPE_ERROR[position:]}"))
        assert finding.dtype == "float64"
        assert finding.accepted == ("float32", "float16", "bfloat16")


def format_pytest_failure(error, style):
    frames = {
        "long": "    def test_a(self):\n        note = 'Failed to start the device'\n>       y = x.expm1()\n{}\n\n"
        "test_t.py:9: RuntimeError",
        "short": "test_t.py:9: in test_a\n    y = x.expm1()\n{}",
    }
    return (
        f"==== FAILURES ====\n____ T.test_a ____\n\n{frames[style].format(textwrap.indent(error, 'E       '))}\n"
        "---- Captured stderr call ----\ndcmi module initialize failed. ret is -8005\n==== 1 failed in 1.20s ====\n"
    )


@pytest.mark.parametrize("style", ["long", "short"])
def test_classification_reads_pytest_reports(style):
    log = format_pytest_failure(DTYPE_ERROR.replace(" should", "\nshould"), style)
    (finding,) = extract_findings(log, "torch.Tensor.indices")
    assert finding.operator == "aclnnExpm1"
    assert finding.raised_by == "setup"
    assert len(finding.accepted) == 3
    assert not is_host_failure(log)
    run = import_run(format_pytest_failure("RuntimeError: aclInit, error code is 507008", style))
    assert run.status == "host_error"


def test_classification_ignores_line_prefixes():
    log = textwrap.indent(format_failed_log(DTYPE_ERROR), "[2027-01-05 09:00:02] [rank0]: ")
    assert extract_findings(log, "torch.Tensor.indices") == extract_findings(
        format_failed_log(DTYPE_ERROR), "torch.Tensor.indices"
    )


def test_host_error_fixes_cover_containers_and_branches():
    assert "0 to N-1" in diagnose_host_error("set ASCEND_RT_VISIBLE_DEVICES:4 error", "")[1]
    assert "on v2.7.1" in diagnose_host_error("has no attribute '_cuda_getCompiledVersion'", "")[1]


def test_unrelated_messages_are_kept_without_changing_status():
    run = import_run(format_passed_log(ALLOCATOR_WARNING + "dcmi module initialize failed. ret is -8005"))
    assert run.status == "passed"
    assert run.findings == ()
    assert run.results == {"test_a": "passed"}
    assert "32 padding size" in run.log
    unrelated_failure = "dcmi module initialize failed. ret is -8005\n" + format_failed_log(
        "AssertionError: 1 != 2" + ACL_ERROR
    )
    assert import_run(unrelated_failure).status == "failed"


@pytest.mark.parametrize("summary", ["Ran 0 tests in 0.0s\n\nOK", "Ran 2 tests in 0.0s\n\nOK (skipped=2)"])
def test_run_without_executed_tests_is_skipped(summary):
    assert import_run(summary).status == "skipped"
    assert import_run(summary).tests == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("all tests are fine\n", "no unittest or pytest log"),
        ("..\nRan 2 tests in 0.1s\n", "is incomplete"),
        ("v2.11.0：\n\n" + format_passed_log(""), "names v2.11.0"),
        ("torch版本：2.12.0+cpu\n" + format_passed_log(""), "names v2.12.0"),
    ],
)
def test_import_rejects_incomplete_or_mismatched_log(text, message):
    with pytest.raises(NpubookError, match=message):
        import_run(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_import_decodes_windows_encodings(encoding, tmp_path):
    (tmp_path / "log").write_text("结果：\n" + format_passed_log("\x1b[33mslow\x1b[0m"), encoding, newline="\r\n")
    with (tmp_path / "log").open("rb") as file:
        text = read_import_text(file)
    assert import_run(text).results == {"test_a": "passed"}


@given(st.lists(st.sampled_from([*format_failed_log(DTYPE_ERROR).splitlines(), "    ^^^", "(", "\x00"]), max_size=30))
def test_findings_report_only_logged_dtype_in_scrambled_log(lines):
    text = "\n".join(lines)

    def extract_dtypes(log):
        return {finding.dtype for finding in extract_findings(log, "torch.abs")}

    assert extract_dtypes(text) <= ({"float64"} if "DT_" in text else set())
    assert extract_dtypes(f"{text}\n{format_failed_log(DTYPE_ERROR)}") == {"float64"}


@needs_shared
@pytest.mark.parametrize(
    ("name", "test_counts"), [("issue_untyped", [4] * 8), ("issue_tolist", [5] * 4), ("pr_indices", [1])]
)
def test_import_reads_logs_of_reference_examples(name, test_counts):
    text = (SHARED / "examples" / f"{name}.txt").read_text(encoding="utf-8")
    runs = [import_run(log) for log in re.findall(r"(?ms)^(?:\[W|W0|test_\w+ \().*?^OK$", text)]
    assert [(run.status, run.tests, run.basis) for run in runs] == [
        ("passed", count, "stated") for count in test_counts
    ]


@pytest.mark.parametrize(
    ("error", "operator", "detail"),
    [
        (
            f"call aclnnTril failed, error code is 161002{ACL_ERROR}"
            "[PID: 7] 2027-01-05-09:00:02.1 AclNN_Parameter_Error(EZ1001): The rank is too high.\n",
            "aclnnTril",
            "The rank is too high.",
        ),
        (
            "call aclnnTril failed, detail:EZ1001: [PID: 7] 2027-01-05-09:00:02.123.456 The rank is too high.\n",
            "aclnnTril",
            "The rank is too high.",
        ),
        (
            "No such format.\n[ERROR] 2027-01-05-09:00:02 (PID:7, Device:0, RankID:-1) ERR01007 OPS feature not "
            "supported\n",
            None,
            "No such format.",
        ),
    ],
)
def test_rejected_call_is_a_finding(error, operator, detail):
    expected = LogFinding(kind="unsupported_call", operator=operator, detail=detail)
    assert extract_findings(f"RuntimeError: {error}") == (expected,)
