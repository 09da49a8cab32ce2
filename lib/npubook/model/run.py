"""Chapter 6: test runs, and the tests that a record requires."""

from typing import Literal

from npubook.model.base import FrozenModel
from npubook.model.hardware import find_hardware_family
from npubook.model.names import TestId
from npubook.runtime.device_names import Device
from npubook.util.files import compute_digest

RunStatus = Literal["passed", "failed", "crashed", "skipped", "host_error"]
Caveat = Literal[
    "cpu_fallback", "float64_downcast", "skipped_tests", "expected_failures", "tests_not_run", "warnings_disabled"
]
DeviceReach = Literal["not_seen", "no_data", "cpu", "device", "device_call"]
"""See `Run.reach`."""
Symptom = Literal[
    "value", "gradient", "input", "dtype", "shape", "stride", "device", "alias", "error", "missing_error", "unknown"
]
"""See `Reproducer.symptom`."""
HostErrorKind = Literal[
    "no_cann",
    "version_mismatch",
    "atb_library",
    "device_busy",
    "operator_package",
    "device_memory",
    "device_start",
    "runtime_init",
    "hccl_init",
    "visible_devices",
    "cann_python",
    "kernel_load",
    "source_checkout",
    "backend_import",
    "no_torch_npu",
    "no_device",
    "no_compiler",
    "framework_unpatched",
    "missing_package",
]


class LogFinding(FrozenModel):
    """An error or warning in a log that concerns the tests and not the host."""

    kind: Literal[
        "unsupported_dtype",
        "unsupported_call",
        "asynchronous",
        "mixed_devices",
        "rehearsal_limit",
        "cpu_fallback",
        "float64_downcast",
    ]
    """What the log reports.

    - `unsupported_dtype`: an operator rejected a dtype.
    - `unsupported_call`: torch_npu or CANN rejected a call for another reason, which `detail` gives.
    - `asynchronous`: a device error was reported asynchronously, so the traceback may not show its cause.
    - `mixed_devices`: an operator got tensors on different devices.
    - `rehearsal_limit`: the test uses something that the rehearsal device does not implement.
    - `cpu_fallback`: an operator ran on the CPU instead of the device.
    - `float64_downcast`: float64 data was cast to float32.
    """
    operator: str | None = None
    """The name of the operator, if the log gives it."""
    dtype: str | None = None
    """The rejected dtype as torch names it, such as `float64`."""
    accepted: tuple[str, ...] = ()
    """The dtypes that the operator supports, if the log lists them."""
    raised_by: Literal["api", "setup"] | None = None
    """Whether the API (`api`) or other code of the test (`setup`) made the failing call; null if unknown."""
    detail: str | None = None
    """The message of an `unsupported_call`."""


class Emulation(FrozenModel):
    """The hardware that the rehearsal device emulated. Its refusals and fallbacks are a forecast, not NPU evidence."""

    family: str
    """`A2`, `A3` or `A5`."""
    has_operator_rules: bool = False
    """Whether rules from op-plugin and CANN applied. Without them, only torch_npu's own rules did."""
    rules_digest: str | None = None
    """A digest of the operator rules; null if there were none."""


class Reproducer(FrozenModel):
    """A standalone script for a test that failed on an NPU. It compares one call of the API with the CPU."""

    test: str
    """The name of the failed test method."""
    parameters: str = ""
    """The description of the failed subtest, if it is one."""
    message: str
    """The start of the exception with which the test failed on the NPU."""
    symptom: Symptom
    """What differs from the CPU when the script runs.

    - `value`, `gradient`: the values of the result, or of a gradient.
    - `input`: the values of an argument after the call.
    - `dtype`, `shape`, `stride`, `device`: that property of the result.
    - `alias`: whether the result shares memory with an argument.
    - `error`: only the NPU raises.
    - `missing_error`: only the CPU raises.
    - `unknown`: the script has not run on the NPU, and compares everything that `message` may refer to.
    """
    script: str
    """The source of the script."""
    output: str | None = None
    """What the script printed on the NPU, where it failed; null if it was derived from a log and has not run there."""
    cpu_output: str = ""
    """The expected value that the script printed for the CPU, if `output` is null."""
    has_test_values: bool = True
    """False if `output` is null and the script has random values in place of large inputs or a module's parameters."""


class Run(FrozenModel):
    """One run of a script or an upstream test on one device."""

    device: Device
    """The device. `rehearsal` is an emulated NPU that computes on the CPU; it is no evidence of NPU support."""
    status: RunStatus
    """The result.

    - `passed`: at least one test passed and none failed.
    - `failed`: a test failed or raised an error.
    - `crashed`: the process did not finish normally.
    - `skipped`: no test passed or failed.
    - `host_error`: a problem of the host prevented a result; see `fault`.
    """
    tests: int
    """The number of tests that ran and were not skipped."""
    subject: str
    """The name of the generated script or the ID of the upstream test; empty for the author's own script."""
    script_hash: str
    """The hash of the file that was run."""
    command: str
    """The shell command that repeats the run."""
    started: str
    """The start time; for a pasted log, the time of its import."""
    environment: dict[str, str]
    """Properties of the host by name, such as `Python`, `torch` and `device_name`."""
    results: dict[str, str]
    """The outcome of each test by name, such as `passed`, `failed`, `error` or `skipped`."""
    basis: Literal["observed", "stated"] = "observed"
    """`observed` if npubook ran the tests.

    `stated` for a pasted log, whose device, version and script are as the author states them.
    """
    emulation: Emulation | None = None
    """What the rehearsal device emulated; null on another device or without emulation."""
    patched: bool = False
    """Whether the upstream test ran with a `test_upstream` patch applied."""
    calls_api: bool = True
    """False for a script that only checks that the name exists."""
    used_device: bool = False
    """Whether the tests allocated memory on the accelerator."""
    on_device: tuple[str, ...] = ()
    """The names of the tests that allocated memory on the accelerator."""
    reach: DeviceReach | None = None
    """Where the API's data was, tracked on an accelerator. For a script, `not_seen` and `no_data` are not recorded.

    - `not_seen`: the API was not seen to be reached.
    - `no_data`: it took and returned no tensor.
    - `cpu`: it took and returned only CPU tensors.
    - `device`: it took or returned a tensor on the device.
    - `device_call`: it is a device API, which needs no tensor, and a script called its form for the device.
    """
    synchronized: bool | None = None
    """Whether the accelerator was synchronized after each test; null for a pasted log or a run by npubook 0.1."""
    caveats: tuple[Caveat, ...] = ()
    """The reasons why a pass does not show support.

    - `cpu_fallback`: an operator ran on the CPU instead of the device.
    - `float64_downcast`: float64 data was cast to float32.
    - `skipped_tests`: some tests were skipped.
    - `expected_failures`: some tests failed as expected.
    - `tests_not_run`: a test of the file has no result.
    - `warnings_disabled`: torch_npu's warnings were disabled, so a pasted log cannot show a fallback.
    """
    findings: tuple[LogFinding, ...] = ()
    """The errors and warnings recognized in the log."""
    refused_dtypes: tuple[str, ...] = ()
    """The dtypes, such as `float64`, that a real NPU refused in the plainest case of an operator's test file."""
    failed_cases: tuple[str, ...] = ()
    """The first tests and subtests of a script that failed on a real NPU, other than by a refused dtype."""
    failed_case_count: int = 0
    """The number of such failures, including those beyond `failed_cases`."""
    reproducers: tuple[Reproducer, ...] | None = None
    """The scripts for `failed_cases`, one for each kind of failure that has one; null if none was attempted."""
    needs: str | None = None
    """The kind of device whose absence caused the run to be skipped."""
    required_card_count: int | None = None
    """The number of devices that the tests need, if the run was skipped because the host has fewer."""
    problem: str | None = None
    """The description of a crash or host error."""
    npu_problem: str | None = None
    """The reason why the device choice `auto` selected the CPU although torch_npu is installed."""
    fault: HostErrorKind | None = None
    """The recognized cause of a host error or of `npu_problem`.

    - `no_cann`: CANN's libraries were not found.
    - `version_mismatch`: torch_npu was built for another torch version.
    - `atb_library`: the NNAL (ATB) package is missing or does not match CANN.
    - `device_busy`: the device is probably held by another container.
    - `operator_package`: CANN's operator package needs to be reinstalled.
    - `device_memory`: the device has too little free memory to start.
    - `device_start`: the device failed to start.
    - `runtime_init`: CANN's runtime failed to initialize.
    - `hccl_init`: HCCL failed to initialize.
    - `visible_devices`: `ASCEND_RT_VISIBLE_DEVICES` is invalid.
    - `cann_python`: CANN's Python packages are missing or broken.
    - `kernel_load`: an operator's kernel failed to load.
    - `source_checkout`: Python imported torch_npu's source directory instead of the installed package.
    - `backend_import`: importing torch_npu failed.
    - `no_torch_npu`: torch_npu is not installed.
    - `no_device`: torch finds no usable device.
    - `no_compiler`: no C++ compiler was found.
    - `framework_unpatched`: the installed torch lacks the patches in `test_upstream/torch/`.
    - `missing_package`: a Python package is missing.
    """
    fix: str | None = None
    """Advice on how to fix the host."""
    missing_package: str | None = None
    """The name on PyPI of a package whose absence made tests fail or be skipped."""
    duration_seconds: float = 0
    """The duration, excluding the wait for a free device."""
    cpu_seconds: float | None = None
    """The CPU time that the run took; 0 if its result came from the cache, and null if it was not measured."""
    log: str
    """An excerpt of the log, with home paths and host names redacted."""
    log_file: str = ""
    """The path of the complete log, relative to the output directory."""
    stale: bool = False
    """Whether the file or the torch release has changed since the run, so that it does not count."""

    @property
    def id(self) -> str:
        """The ID that `npubook runs` shows for this run."""
        return compute_digest(repr((self.device, self.subject, self.script_hash, self.started, self.log)))[:8]

    @property
    def is_on_accelerator(self) -> bool:
        """Return whether `device` is `npu` or `cuda`."""
        return self.device in ("npu", "cuda")

    @property
    def has_failed(self) -> bool:
        """Return whether `status` is `failed` or `crashed`."""
        return self.status in ("failed", "crashed")

    @property
    def has_timed_out(self) -> bool:
        """Whether `problem` says that the run was stopped at its time limit."""
        return (self.problem or "").startswith("stopped at the time limit")

    @property
    def is_upstream(self) -> bool:
        """Whether `subject` is the ID of an upstream test, and not the name of a script."""
        return bool(TestId(self.subject).qualified_name)

    @property
    def device_key(self) -> tuple[str, str]:
        """The device and its model name, which is empty if unknown."""
        return self.device, self.environment.get("device_name", "")

    @property
    def family(self) -> str | None:
        """`A2`, `A3` or `A5`; None if the SoC name matches no family."""
        return find_hardware_family(self.device_key[1])

    @property
    def sort_key(self) -> tuple[int, str, str]:
        """A key that sorts runs by hardware for a report: NPUs first, by family."""
        return ("npu", "cuda", "rehearsal", "cpu").index(self.device), self.family or "other", self.device_key[1]

    @property
    def hardware(self) -> str:
        """The unit for which support is assessed: an NPU's family or else its SoC name; otherwise `device`."""
        return (self.family or self.device_key[1] or "npu") if self.device == "npu" else self.device

    def has_same_file(self, other: "Run | RunRequirement") -> bool:
        """Return whether `other` has the same `subject` and `script_hash`."""
        return (self.subject, self.script_hash) == (other.subject, other.script_hash)


class RunRequirement(FrozenModel):
    """A test file that the record requires to be run. Runs of other files are stale or rejected on import."""

    subject: str
    """The name of the generated script or the ID of the upstream test."""
    script_hash: str
    """The hash of the file to run."""
    command: str
    """The shell command that runs the tests."""
    api: str | None = None
    """The name of the API, if the tests call it by name."""
    patched: bool = False
    """Whether the upstream test runs with a `test_upstream` patch applied."""
    calls_api: bool = True
    """False for a script that only checks that the name exists."""
    tests: tuple[str, ...] = ()
    """The names of the script's test methods."""
    is_substitute: bool = False
    """Whether the file replaces a delivered file on a host without torch_npu.

    Its runs are no evidence for the delivered file.
    """

    @property
    def is_upstream(self) -> bool:
        """Whether `subject` is the ID of an upstream test, and not the name of a script."""
        return bool(TestId(self.subject).qualified_name)
