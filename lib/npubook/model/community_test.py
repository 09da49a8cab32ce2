"""Chapter 2: an upstream test that reaches the API, and how well it verifies it."""

from typing import Literal

from npubook.model.base import FrozenModel
from npubook.model.names import TestId

UsageRole = Literal["asserted", "raises", "scaffolding"]
Portability = Literal["generic", "double_only", "cuda_only", "other_device", "cpu_only", "skipped"]
TestContext = Literal["plain", "other_layout", "other_subsystem", "other_backend"]
TestFocus = Literal["named", "table", "checked", "similar", "asserting", "incidental"]
FaultDetection = Literal["detected", "undetected", "not_reached", "not_runnable", "one_boolean"]
AssertionKind = Literal[
    "equal",
    "close",
    "unequal",
    "true",
    "false",
    "none",
    "not_none",
    "same",
    "instance",
    "contained",
    "not_contained",
    "raises",
    "message",
    "other",
]


class UsageExcerpt(FrozenModel):
    """The code with which a community test uses the API once. Each piece is one line, with `...` for an omission."""

    inputs: tuple[str, ...] = ()
    """The preceding assignments and loop headers that define variables of `statement` or `operands`."""
    condition: str = ""
    """The condition under which the innermost `if` around the usage runs it; empty without one."""
    has_other_setup: bool = False
    """Whether other statements may change the variables of `inputs` before the usage."""
    statement: str = ""
    """The statement, call or decorator that uses the API; empty if the assertion itself does."""
    steps: tuple[str, ...] | None = ()
    """The statements between `statement` and the assertion; null if they are too many to list."""
    assertion: AssertionKind | None = None
    """The assertion that contains the usage or follows it; null if none was found.

    - `equal`, `close`, `unequal`, `same`: it compares two `operands`, exactly, with a tolerance, or by identity.
    - `true`, `false`, `none`, `not_none`: it tests one operand.
    - `instance`, `contained`, `not_contained`: the first operand is an instance of the second, or is (not) in it.
    - `raises`: the first operand raises the second; or the `with` block of `statement` raises the only operand.
    - `message`: the operand, a call of the API, is only in the assertion's failure message.
    - `other`: the operand is the whole assertion.
    """
    operands: tuple[str, ...] = ()
    """The operands of `assertion`."""
    helper: str = ""
    """The innermost function or top-level definition that contains the usage, unless that is the test."""
    is_scripted: bool = False
    """Whether a TorchScript decorator compiles the function that contains the usage."""


class TestExcerpt(FrozenModel):
    """What the source of a community test passes to the API and asserts."""

    __test__ = False  # pytest must not collect it

    last_line: int
    """The last line number of the test."""
    usages: tuple[UsageExcerpt, ...] = ()
    """Up to three usages of the API, preferring those with an assertion."""
    last_assertion: UsageExcerpt | None = None
    """The last assertion in the test's own body, preferably on a function that uses the API; null if it has none, is
    long, or a usage has an assertion.
    """
    dtypes: tuple[str, ...] = ()
    """The arguments of the test's `@dtypes` decorator."""
    skip_conditions: tuple[str, ...] = ()
    """The decorators of the test and its class that skip it on a host without some library or CPU feature."""
    mentions_device: bool = True
    """Whether the test, its class's `setUp` or a function that uses the API for it mentions a device."""


class RecordedFailure(FrozenModel):
    """The variants of a test in one failure list of torch_npu's `ci-test` branch, whose CI runs PyTorch's `main`."""

    file: str
    """The path of the list."""
    date: str
    """The date of the list's last change, or in a shallow clone that of the oldest commit."""
    variants: tuple[str, ...]
    """The names of the NPU variants."""
    reason: str = ""
    """The reason or category that the list gives for the first variant."""


class CommunityTest(FrozenModel):
    """An upstream PyTorch test that reaches the API."""

    id: str
    """The test ID, `test/FILE::Class.method`, with the class that defines the method."""
    line: int
    """The line number of the test's `def`."""
    roles: tuple[UsageRole, ...]
    """What the test does with the API.

    - `asserted`: it checks the result, or an object that the API acts on.
    - `raises`: it expects the API to raise an exception.
    - `scaffolding`: it uses the API only to prepare or check something else.
    """
    dedicated: bool
    """Whether the test is about the API; see `focus`."""
    focus: TestFocus = "incidental"
    """Why the test is about the API, judged from its source. It is not set in a record of an earlier release.

    - `named`: its name starts with that of the API, which it uses; for a class, the test's class may have the name.
    - `table`: it compares the API's entry in a table, such as OpInfo, with an independent reference.
    - `checked`: it checks or names the API, and names no other function that it calls before that; for a member, its
      name must have a word of the API or of its class. Or it checks both a result and an exception; or its class is
      named after the API's class. If the API is a class, the name of the test or of its file must refer to it.
    - `similar`: its name shares a word stem with the API's. It is dedicated only if it detects an injected fault.
    - `asserting`: it is named after something else, but asserts on the API, which is no class or operator. It is
      dedicated only if it detects an injected fault. If it needs CUDA and the API is a function, it is `checked`.
    - `incidental`: it is about something else.
    """
    unproven: bool = False
    """Whether the test is dedicated to the API, but is neither seen nor expected to fail when the API is wrong."""
    is_named_after_api: bool = True
    """False if the names of the test and its class lack a word of the API's name, unless the API is an operator."""
    is_used_in_body: bool = True
    """False if the test uses the API only through a helper, a fixture or a variable outside its body."""
    portability: Portability
    """The devices on which the test can run, judged from its source.

    - `generic`: it is instantiated for each device type and uses its `device` parameter.
    - `double_only`: as `generic`, but only for double-precision dtypes.
    - `cuda_only`: it requires CUDA, which a patch can replace with the NPU.
    - `other_device`: it is restricted to another device, such as the CPU or MPS.
    - `cpu_only`: it is not device-generic, so its data stays on the CPU.
    - `skipped`: it is always skipped, or is expected to fail.
    """
    runnable: bool
    """Whether npubook may run the test: its source shows no download, network connection or subprocess."""
    context: TestContext = "plain"
    """The setting in which the test uses the API, judged from its source.

    - `plain`: dense tensors in eager mode, or whatever the API's own subsystem works with.
    - `other_layout`: sparse, nested, quantized or other special tensors.
    - `other_subsystem`: a compiler, an exporter or another subsystem than the API's.
    - `other_backend`: a backend such as MPS, XPU or MKL-DNN.
    """
    context_marker: str = ""
    """The word of the test's path or name, or the name in its code, that shows a `context` other than `plain`."""
    fault_detection: FaultDetection | None = None
    """The result of a run on the CPU with the API corrupted; null if not tried or over the step limit.

    - `detected`: the test passes with the real API and fails or blocks with the corrupted one.
    - `undetected`: it calls the API and passes with both.
    - `one_boolean`: the API returns only True or only False in it, so it would pass with a constant.
    - `not_reached`: it passes, but was not seen to call the API.
    - `not_runnable`: it is skipped, fails or times out with the real API, or its file cannot be imported.
    """
    disabled_variants: tuple[str, ...] = ()
    """The variants of the test that torch_npu lists as disabled, as `method (Class)`."""
    recorded_failures: tuple[RecordedFailure, ...] = ()
    """The failures of the test that torch_npu's `ci-test` branch lists."""
    sweeps: bool = False
    """Whether the test has a variant for each entry of an operator or module table, and is therefore slow."""
    arguments: tuple[str, ...] = ()
    """The names of the API's parameters that the test passes."""
    opinfo: str | None = None
    """The name of the entry through which the test reaches the API, as it occurs in the test's variant names; null
    unless the test is driven by an OpInfo, ModuleInfo or OptimizerInfo table.
    """
    through: str | None = None
    """For an indirect test, the other API that it calls; the API itself if only a run shows that it is reached."""
    excerpt: TestExcerpt | None = None
    """Its inputs and assertions; null unless it is among the highest-ranked tests."""

    @property
    def test_id(self) -> TestId:
        """`id`, parsed into its file and test name."""
        return TestId(self.id)

    @property
    def table_name(self) -> str:
        """`ModuleInfo` for a test in `test_modules.py`, `OptimizerInfo` in `test_optim.py`, otherwise `OpInfo`."""
        table_names = {"test/test_modules.py": "ModuleInfo", "test/test_optim.py": "OptimizerInfo"}
        return table_names.get(self.test_id.path, "OpInfo")

    @property
    def is_candidate(self) -> bool:
        """Whether the test is dedicated to the API in its plain form, and usable."""
        return self.dedicated and self.is_usable and self.context == "plain"

    @property
    def may_be_candidate(self) -> bool:
        """Whether the test is a candidate, or becomes one if it detects a fault."""
        return (self.dedicated or self.focus in ("similar", "asserting")) and self.is_usable and self.context == "plain"

    @property
    def is_injectable(self) -> bool:
        """Whether the test can be run on the CPU with a fault: it is safe, needs no CUDA and sweeps no whole table."""
        return self.runnable and self.portability != "cuda_only" and not self.sweeps

    @property
    def is_reliable(self) -> bool:
        """Whether a plan may rely on the test: a candidate that is seen or expected to fail if the API is wrong."""
        return self.is_candidate and not self.unproven

    @property
    def is_conclusive(self) -> bool:
        """Whether the test makes generated tests unnecessary: it is reliable, and does not only expect an exception.

        It must also have detected a fault, assert on the API or be named after it.
        """
        has_evidence = self.fault_detection == "detected" or "asserted" in self.roles or self.is_named_after_api
        return self.is_reliable and has_evidence and self.roles != ("raises",)

    @property
    def is_seen_to_reach_api(self) -> bool:
        """Whether the test was seen to execute the API in a run on the CPU."""
        return self.fault_detection in ("detected", "undetected", "one_boolean")

    @property
    def is_asserted(self) -> bool:
        """Whether the test's source shows an assertion on the API's result, effect or exception."""
        return not {"asserted", "raises"}.isdisjoint(self.roles)

    @property
    def checks_api(self) -> bool:
        """Whether the test fails with the API corrupted and is about it, or its excerpt shows an assertion on it."""
        if self.fault_detection in ("undetected", "one_boolean", "not_reached"):
            return False
        # Any other test may fail only because its setup code uses the faulty API.
        is_about_api = self.focus in ("named", "similar") or self.is_asserted
        if self.focus == "table" or (self.fault_detection == "detected" and is_about_api):
            return True
        return self.is_asserted and (not self.excerpt or any(usage.assertion for usage in self.excerpt.usages))

    @property
    def rejection_reason(self) -> str | None:
        """Why a plan may not rely on this dedicated test; None if it may, or if the test is not dedicated."""
        if not self.dedicated or self.is_reliable:
            return None
        if not self.is_usable:
            return self.portability
        if self.context != "plain":
            return self.context
        return self.fault_detection or "unproven"

    @property
    def is_usable(self) -> bool:
        """Whether the test is neither skipped nor restricted to a device other than CUDA."""
        return self.portability not in ("other_device", "skipped")


class DecisiveSite(FrozenModel):
    """An unconfirmed site that would give the API a reliable test if it were accepted."""

    file: str
    """The path of the file."""
    line: int
    """The 1-based line number."""
    code: str
    """The text of the line."""
    test: str
    """The ID of that test."""
    likely: bool
    """Whether the site probably uses the API: it is an inferred target, or the test and its file name it."""
