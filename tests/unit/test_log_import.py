"""Import of pasted logs: formats, crashes, contradictions and matching to the record's run requirements."""

import textwrap
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npubook.errors import NpubookError
from npubook.model.patch import UpstreamPatch
from npubook.model.plan import GeneratedScript, Plan
from npubook.model.record import Record
from npubook.model.run import RunRequirement
from npubook.verify.log_import import import_log

TEST_NAMES = ("test_neg_empty", "test_neg_matches_cpu", "test_neg_values")
CODE = "class TestNeg:\n" + "".join(f"    def {name}(self): ...\n" for name in TEST_NAMES)
SCRIPT = RunRequirement(subject="test_neg.py", script_hash="a", command="python test_neg.py -v")
UPSTREAM = RunRequirement(
    subject="test/test_ops.py::TestOps.test_sign", script_hash="b", command="python test/test_ops.py -v -k test_sign"
)
RECORD = Record(
    api="torch.neg",
    asked="neg",
    version="v2.7.1",
    plan=Plan(
        outcome="new_test",
        script=GeneratedScript(name="test_neg.py", code=CODE, cases=(), strength="behaviour", on_device=True),
    ),
    checks=(SCRIPT, UPSTREAM),
)
SEPARATOR = "-" * 70
PROMPT = "(py311) [mei@lab-7 src]$ "
FALLBACK = "[W105 09:00:01.1 A.cpp:1] Warning: kernel [neg] is not supported by NPU currently. "
FALLBACK += "Now this kernel is running on CPU.\n"


def format_summary(count=3, verdict="OK"):
    return f"\n{SEPARATOR}\nRan {count} tests in 1.5s\n\n{verdict}\n"


def format_verbose_log(names=TEST_NAMES, class_name="TestNeg"):
    return "".join(f"{name} (__main__.{class_name}.{name}) ... ok\n" for name in names) + format_summary(len(names))


def format_pytest_log(template, summary="3 passed"):
    tests = "".join(template.format(f"test/test_neg.py::TestNeg::{name}") + "\n" for name in TEST_NAMES)
    return f"==== test session starts ====\ncollected 3 items\n\n{tests}\n==== {summary} in 2.10s ====\n"


PASSED = "..." + format_summary()
FAILED = f"..F\n{'=' * 70}\nFAIL: test_neg_values (__main__.TestNeg)\n{SEPARATOR}\nAssertionError\n" + format_summary(
    3, "FAILED (failures=1)"
)
CRASHED = "..Fatal Python error: Segmentation fault\n"
VERBOSE = format_verbose_log()
PYTEST = format_pytest_log("{} PASSED [0.0012s]  [ 33%]")


def import_run(text, record=RECORD, soc="Ascend910B3", own_script=False):
    return import_log(record, text, soc, own_script)[0]


def wrap_lines(text, width):
    return "\n".join(
        line[start : start + width] for line in text.split("\n") for start in range(0, len(line) or 1, width)
    )


DECORATIONS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "quoted": lambda text: textwrap.indent(text, "> ", lambda line: True),
    "indented": lambda text: textwrap.indent(text, "    "),
    "commented": lambda text: textwrap.indent(text, "# "),
    "fenced": lambda text: f"结果：\n```text\n{text}```\n",
    "escaped": lambda text: text.replace("_", "\\_"),
    "double_spaced": lambda text: text.replace("\n", "\n\n"),
    "iso_timestamp": lambda text: textwrap.indent(text, "2027-01-05T09:00:01.1234567Z "),
    "bracket_timestamp": lambda text: textwrap.indent(text, "[09:00:01] "),
    "rank": lambda text: textwrap.indent(text, "[default0]:"),
    "srun": lambda text: textwrap.indent(text, "0: "),
    "wrapped_50": lambda text: wrap_lines(text, 50),
    "wrapped_80": lambda text: wrap_lines(text, 80),
    "prompted": lambda text: f"{PROMPT}python test_neg.py\n{text}{PROMPT}",
}


@pytest.mark.parametrize("decoration", DECORATIONS)
def test_import_ignores_decoration(decoration):
    for text in (PASSED, VERBOSE, PYTEST, FAILED, CRASHED, FALLBACK + VERBOSE, PASSED + "Aborted\n"):
        expected, run = import_run(text), import_run(DECORATIONS[decoration](text))
        fields = {"status", "tests", "results", "caveats", "findings", "subject"}
        assert run.model_dump(include=fields) == expected.model_dump(include=fields), text


@pytest.mark.parametrize(
    "text",
    [
        PASSED,
        VERBOSE,
        PYTEST,
        "Ran 3 tests in 0.8s OK",
        "test_neg.py: Ran 3 tests in 0.8s, **OK**",
        "Ran 3 tests\nOK  # as expected",
        VERBOSE.replace(" ... ", "\nMust not end in a Segmentation fault on torch 2.1.0. ... "),
        VERBOSE.replace(" (", "\n("),
        VERBOSE.replace("Ran 3 tests in 1.5s\n", ""),
        VERBOSE.removesuffix("OK\n"),
        format_pytest_log("[gw1] [ 33%] PASSED {}"),
        format_pytest_log("{} a printed line\nPASSED", "3 passed, 2 warnings, 4 subtests passed"),
        "test_neg.py ...      [100%]\n3 passed in 65.01s (0:01:05)",
        "$ pytest -q\n3 passed",
        "rank 1 failed to bind a core\n" + PASSED + "...\nFAILED to remove a directory\nEXIT_CODE=0\n",
        "$ python test_neg.py\npython: can't open file 'test_neg.py'\n$ cd test\n$ python test_neg.py\n" + PASSED,
        "$ python test_neg.py > log 2>&1\n$ cat log\n" + PASSED,
        PASSED + "$ python -c 'import acl'\nTraceback (most recent call last):\nImportError: acl\n",
        PASSED + "Exception ignored in: <function f>\nTraceback (most recent call last):\nTypeError: None\n",
        "......\nRan 3 tests in 1.0sRan 3 tests in 1.1s\n\nOKOK\n",
        PASSED + VERBOSE + PYTEST,
    ],
)
def test_import_reads_pass(text):
    run = import_run(text)
    assert run.status == "passed"
    assert run.tests == 3
    assert run.caveats == ()
    assert run.subject == "test_neg.py"


@pytest.mark.parametrize(
    "text",
    [
        FAILED,
        PASSED + FAILED + PASSED,
        "Ran 3 tests in 1s\nRan 3 tests in 1s\nOK\nFAILED (errors=1)",
        "Ran 3 tests in 1s\nRan 3 tests in 1s\nOKFAILED (errors=1)",
        PASSED + "FAILED (errors=1)\n",
        "Ran 3 tests in 1s\nFAILED (unexpected successes=1)",
        VERBOSE.replace("ok\n", "\n  test_neg_empty (__main__.TestNeg.test_neg_empty) (size=1) ... FAIL\n", 1),
        format_pytest_log("{} PASSED", "3 passed, 1 error"),
        format_pytest_log("{} PASSED", "3 passed, 1 rerun").replace("PASSED", "RERUN", 1),
        "1 failed, 2 passed in 1.0s\nFAILED test_neg.py::TestNeg::test_neg_empty - AssertionError",
        FAILED + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\nexit code: 1\n",
        "test_neg_empty ... FAIL\nRan 1 test in 1s\nFAILED (failures=1)",
    ],
)
def test_import_reads_failure(text):
    assert import_run(text).status == "failed"


@pytest.mark.parametrize(
    "text",
    [
        CRASHED,
        CRASHED + PASSED,
        FAILED + CRASHED,
        PASSED + "free(): invalid pointer\n",
        PASSED + "run.sh: line 3:  4100 Segmentation fault      python test_neg.py\n",
        PASSED + "Killed\n",
        PASSED + "段错误 (核心已转储)\n",
        PASSED + "$ echo $?\n139\n",
        PASSED + "退出码：134\n",
        PASSED + "[W105 09:00:01.1 NPUStream.cpp:1] Warning: NPU warning, error code is 507018[Error]:\n",
        PASSED + "EZ9999: Inner Error!\n",
        PASSED + "Traceback (most recent call last):\nRuntimeError: at exit\n",
        PASSED + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n",
        "[E105 09:00:01.1 A.cpp:1] NPU function error: call aclnnNeg failed, error code is 561000\n" + PASSED,
        PASSED + "$ python test_neg.py\n",
        PASSED + "..\n",
        "$ python test_neg.py\n..\n$ python test_neg.py\n" + PASSED,
        "test_neg_empty (__main__.TestNeg) ... \n" + VERBOSE,
        "[rank1]:test_neg_empty (__main__.TestNeg) ... \n" + textwrap.indent(PASSED, "[rank0]:"),
        "test_neg_empty (__main__.TestNeg) ... ok\n",
        PYTEST.partition("==== 3")[0] + PYTEST,
        "test_neg.py ..\n!!!!! KeyboardInterrupt !!!!!\n2 passed in 1.0s",
        "[gw0] node down: Not properly terminated\n1 failed, 2 passed in 1.0s",
    ],
)
def test_import_reads_crash(text):
    run = import_run(text)
    assert run.status == "crashed"
    assert run.problem


@given(
    st.lists(st.sampled_from([PASSED, VERBOSE, PYTEST, FAILED, CRASHED]), min_size=1, max_size=5),
    st.sampled_from(["", f"{PROMPT}python test_neg.py\n"]),
)
def test_import_takes_worst_outcome(logs, command):
    expected = "crashed" if CRASHED in logs else "failed" if FAILED in logs else "passed"
    assert import_run("".join(command + log for log in logs)).status == expected


@given(st.randoms(use_true_random=False), st.sampled_from([PASSED, VERBOSE]), st.sampled_from([FAILED, CRASHED]))
def test_import_never_passes_interleaved_failure(random, passing_log, failing_log):
    ranks = [passing_log.splitlines(), failing_log.splitlines()]
    order = [0] * len(ranks[0]) + [1] * len(ranks[1])
    random.shuffle(order)
    assert import_run("\n".join(ranks[rank].pop(0) for rank in order)).has_failed


@given(st.lists(st.sampled_from([*(VERBOSE + FAILED + PYTEST + CRASHED).splitlines(), "v2.7.1", "master", "A5", "$ "])))
def test_import_raises_only_npubook_error(lines):
    try:
        run = import_run("\n".join(lines))
    except NpubookError:
        return
    assert run.status != "passed" or CRASHED.strip() not in run.log


@pytest.mark.parametrize(
    ("text", "caveat"),
    [
        (format_summary(3, "OK (skipped=2)"), "skipped_tests"),
        (format_summary(3, "OK (skip\nped=2)"), "skipped_tests"),
        (format_summary(3, "OK (expected failures=1)"), "expected_failures"),
        ("2 passed, 1 skipped in 1.0s", "skipped_tests"),
        ("2 passed, 1 xfailed in 1.0s", "expected_failures"),
        ("$ export TORCH_NPU_DISABLED_WARNING=1\n" + PASSED, "warnings_disabled"),
        ("TORCH_NPU_WARNING_DISABLE=1 python test_neg.py\n" + PASSED, "warnings_disabled"),
        ("$ python -W ignore test_neg.py\n" + PASSED, "warnings_disabled"),
        ("$ PYTHONWARNINGS=ignore python test_neg.py\n" + PASSED, "warnings_disabled"),
        ("$ pytest test_neg.py 2>/dev/null\n" + PYTEST, "warnings_disabled"),
        ("$ python test_neg.py 2>&1 | tail -5\n" + PASSED, "warnings_disabled"),
    ],
)
def test_import_qualifies_pass(text, caveat):
    run = import_run(text)
    assert run.status == "passed"
    assert run.caveats == (caveat,)


@pytest.mark.parametrize(
    "preamble",
    [
        "torch 2.7.1+cpu / torch_npu 2.7.1.post2 / CANN 8.2.0 / Python 3.11.4 / torchvision 0.22.1 / numpy 2.2.1",
        "PyTorch 2.7",
        "platform linux -- Python 3.11.4, pytest-8.3.2, pluggy-1.6.0\nplugins: hypothesis-2.1.0",
        "Name: numpy\nVersion: 2.2.1",
        "a.py:1: FutureWarning: deprecated in PyTorch 2.9.0\nIn PyTorch 2.6, the default changed",
        "torch==2.7.1\n$ python /src/pytorch-v2.9.0/test_neg.py",
        "$ export TORCH_DEVICE_BACKEND_AUTOLOAD=0\n$ unset TORCH_DEVICE_BACKEND_AUTOLOAD",
        "$ ASCEND_RT_VISIBLE_DEVICES=0 TORCH_DEVICE_BACKEND_AUTOLOAD=1 TORCH_NPU_DISABLED_WARNING=0 python test_neg.py",
        "$ git status 2>/dev/null; python -W ignore::DeprecationWarning test_neg.py",
        "$ python print_versions.py\n$ python test_neg.py",
        "device: cpu\ndevice: npu:0",
        "Ascend 910B\n| 0     910B4    | OK    |",
        "a.py:1: UserWarning: not supported on Ascend950",
    ],
)
def test_import_accepts_consistent_preamble(preamble):
    run = import_run(f"{preamble}\n{PASSED}")
    assert run.status == "passed"
    assert run.caveats == ()


@pytest.mark.parametrize(
    "statement",
    [
        "TORCH=2.12.0+cu130",
        "torch                  2.12.0",
        "torch_npu==2.12.0rc1",
        "PyTorch version: 2.12.0a0+git1",
        "torch版本：2.12.0",
        "torch.__version__ = '2.12.0'",
        '{"torch": "2.12.0"}',
        "| torch | 2.12.0 |",
        "Successfully installed torch-2.12.0",
        "Name: torch\nVersion: 2.12.0",
        "2.12.0+cpu",
        "### v2.12.0",
        "**2.12版本**",
        "分支：v2.12.0",
        "$ /envs/torch-2.12.0/bin/python test_neg.py",
        "master:",
    ],
)
def test_import_rejects_other_release(statement):
    for text in (f"{statement}\n{PASSED}", f"{PASSED}{statement}\n"):
        with pytest.raises(NpubookError, match="another version"):
            import_run(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("$ python test_abs.py\n" + PASSED, "another script, test_abs.py"),
        ("python3 -u mine.py\n" + PASSED, "another script, mine.py"),
        ("$ python -m unittest test_abs.TestAbs\n" + PASSED, "another script, test_abs.py"),
        (f"{PROMPT}python /{'a' * 50}/tes\nt_abs.py -v\n{PASSED}", "another script, test_abs.py"),
        (PYTEST.replace("test_neg.py", "test_abs.py"), "another script"),
        (FAILED.replace("AssertionError", '  File "/a/test_abs.py", line 3, in test_neg_values'), "another script"),
        (format_verbose_log(("test_a", "test_b", "test_c")), "not those of"),
        (format_summary(4), "not those of"),
        (format_summary(2), "not those of"),
        (format_verbose_log(TEST_NAMES[:2]), "only 2 of the 3 tests"),
        (format_verbose_log(TEST_NAMES[:1]) * 3, "only 1 of the 3 tests"),
        ("$ pytest test_neg.py -k empty\n1 passed, 2 deselected in 1.0s", "only 1 of the 3 tests"),
        ("$ TORCH_DEVICE_BACKEND_AUTOLOAD=0 python test_neg.py\n" + PASSED, "CPU run"),
        ("$ ASCEND_RT_VISIBLE_DEVICES= python test_neg.py\n" + PASSED, "CPU run"),
        ('$ export ASCEND_RT_VISIBLE_DEVICES=""\n' + PASSED, "CPU run"),
        ("os.environ['TORCH_DEVICE_BACKEND_AUTOLOAD'] = '0'\n" + PASSED, "CPU run"),
        ("device_type is cpu\n" + PASSED, "CPU run"),
        ("..当前设备类型: cpu\n" + PASSED, "CPU run"),
        (PASSED + "torch.npu.is_available()=False", "CPU run"),
        (format_verbose_log(["test_sign_cpu_float32"], "TestOpsCPU"), "another device"),
        (format_verbose_log(["test_sign_cuda_float32"], "TestOpsCUDA"), "another device"),
        ("test_sign_npu ... skipped 'no'\ntest_sign_cpu ... ok\nRan 2 tests\nOK (skipped=1)", "another device"),
        ("[npubook] This is the rehearsal device, not an NPU.\n" + PASSED, "rehearsal device"),
        (PASSED + "Ascend950PR_9579", "another SoC family"),
        ("SoC: Ascend910_9382\n" + PASSED, "another SoC family"),
        ("torch 2.7.1\ntorch_npu 2.9.0\n" + PASSED, "more than one version"),
        (f"v2.7.1\n{PASSED}v2.9.0\n{PASSED}v2.7.1\n", "more than one version"),
        (f"A2\nv2.9.0\n{PASSED}A5\nv2.7.1\n{PASSED}", "another SoC family"),
        ("$ python test_neg.py\nall fine\n", "no unittest or pytest log"),
        ("x" * 5_000_001, "larger than 5 MB"),
    ],
    ids=lambda value: value[:40],
)
def test_import_rejects_contradiction(text, message):
    with pytest.raises(NpubookError, match=message):
        import_run(text)


@pytest.mark.parametrize(
    "template",
    [
        "## {version}\n{log}",
        "$ pip list\ntorch {version}\n{log}",
        "{log}torch={version}\n",
        "$ python /a/pytorch-{version}/test_neg.py\n{log}",
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_import_selects_sessions_of_release(template, order):
    logs = {"v2.7.1": PASSED, "v2.9.0": FALLBACK + FAILED, "v2.10.0": PASSED + "Aborted\n", "v2.11.0": CRASHED}
    text = "".join(template.format(version=version, log=log) for version, log in list(logs.items())[::order])
    runs = [import_run(text, RECORD.copy_with(version=version)) for version in logs]
    assert [run.status for run in runs] == ["passed", "failed", "crashed", "crashed"]
    assert runs[0].caveats == ()


def test_import_selects_sessions_of_branch():
    text = f"v2.7.1\n{FAILED}master\ntorch 2.14.0.dev1\n{PASSED}"
    assert import_run(text).status == "failed"
    assert import_run(text, RECORD.copy_with(version="master")).status == "passed"


def test_import_selects_sessions_of_soc_family():
    text = f"Ascend910B3\nv2.7.1\n{FAILED}v2.9.0\n{PASSED}Ascend950PR\nv2.7.1\n{PASSED}v2.9.0\n{FAILED}"
    assert [import_run(text, soc=soc).status for soc in ("910B4", "950DT")] == ["failed", "passed"]


def test_import_redacts_name_from_unselected_section():
    run, log = import_log(RECORD, f"v2.9.0\n{PROMPT}ls\n{PASSED}v2.7.1\n/data/mei/a\n{PASSED}", "910B3", False)
    assert "mei" not in log + run.model_dump_json()


def test_import_accepts_subsets_that_cover_script():
    run = import_run("".join(format_verbose_log([name]) for name in TEST_NAMES))
    assert run.status == "passed"
    assert run.tests == 3


def test_import_accepts_cuda_variants_with_transfer_to_npu():
    log = format_verbose_log(["test_sign_cuda_float32"], "TestOpsCUDA")
    patch = UpstreamPatch(state="written", test=UPSTREAM.subject, diff="+from torch_npu.contrib import transfer_to_npu")
    banner = "The torch.Tensor.cuda and torch.nn.Module.cuda are replaced with torch.Tensor.npu\n"
    assert import_run(log, RECORD.copy_with(patch=patch)).subject == UPSTREAM.subject
    assert import_run(banner + log).subject == UPSTREAM.subject


def test_import_takes_class_from_command_to_identify_cpu_variant():
    log = "python test_a.py {}.test_storage_cpu -v\ntest_storage_cpu ... ok\nRan 1 test\nOK"
    assert import_run(log.format("TestA"), own_script=True).status == "passed"
    with pytest.raises(NpubookError, match="another device"):
        import_run(log.format("TestACPU"), own_script=True)


def test_import_rejects_other_upstream_test_with_same_prefix():
    observed_run = import_run(format_verbose_log(["test_sign_npu"], "TestOpsNPU")).model_copy(
        update={"basis": "observed"}
    )
    with pytest.raises(NpubookError, match="not those of"):
        import_run(format_verbose_log(["test_sign_bit_npu"], "TestOpsNPU"), RECORD.copy_with(runs=(observed_run,)))


def test_import_prefers_check_whose_command_names_file():
    delivered_requirement = SCRIPT.model_copy(update={"script_hash": "c", "command": "python test/test_unary.py -v"})
    record = RECORD.copy_with(checks=(delivered_requirement, SCRIPT))
    commands = ("", "$ python test_neg.py\n", "$ python test_unary.py\n")
    assert [import_run(command + PASSED, record).script_hash for command in commands] == ["c", "a", "c"]


def test_import_attributes_host_error_without_tests_to_first_check():
    run = import_run("ImportError: libhccl.so: cannot open shared object file")
    assert run.status == "host_error"
    assert run.subject == "test_neg.py"


@pytest.mark.parametrize("unit", [".", " ", "a.", "> ", "1 passed, ", "python ", "v2.7.1 ", "test_a (m.T) ... "])
def test_import_time_is_bounded_on_repetitive_text(unit):
    start = time.process_time()
    import_run(unit * (100_000 // len(unit)) + "\n" + PASSED, own_script=True)
    assert time.process_time() - start < 5
