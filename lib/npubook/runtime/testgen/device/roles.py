"""The types of the invariant catalog, and the invariants that several of its modules share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Invariant:
    """The template of one test.

    Attributes:
        name: The test's name, without `test_`.
        scenario: The `model.plan.ScriptCase.scenario`.
        check: The kind of assertion, for `model.plan.ScriptCase.checks`.
        code: The test's body, a `string.Template`. `generator.build_placeholders` lists the built-in placeholders.
        faults: The mutations of the API that the test must detect.
    """

    name: str
    scenario: str
    check: str
    code: str
    faults: tuple[str, ...] = ("noop",)


@dataclass(frozen=True)
class Role:
    """A kind of device API, and the invariants of its members.

    Attributes:
        pattern: Matches the NPU form of a member's name, without `torch.`. Its named groups are placeholders.
        invariants: The candidate tests. A member gets those that mention it.
        values: The values of further placeholders, which may contain built-in ones.
        setup: The statements of `setUp`, a template too.
    """

    pattern: str
    invariants: tuple[Invariant, ...]
    values: Mapping[str, str] = field(default_factory=dict)
    setup: str = ""


DEVICE_MODULE = r"(?:npu|accelerator)\."
"""The prefix of a `Role.pattern` for a function that both `torch.npu` and `torch.accelerator` may have."""
LAST_DEVICE_INDEX = "device_module.device_count() - 1"
"""The expression with which an invariant selects a device other than the default, if the run has one."""
EXACT = ("noop", "wrong")
"""The faults of an invariant that determines the API's result."""

HELPERS = {
    "device_module": "device_module = torch.get_device_module(device_type)",
    "BLOCK_BYTES": "BLOCK_BYTES = 32 * 1024 * 1024",
    "allocate_block": (
        "def allocate_block(byte_count):\n    return torch.empty(byte_count, dtype=torch.uint8, device=device_type)"
    ),
    "draw_samples": (
        "def draw_samples(generator=None):\n    return torch.rand(8, device=device_type, generator=generator).tolist()"
    ),
    "create_optimizer": (
        "def create_optimizer():\n"
        "    weight = torch.tensor([1.0, 2.0], device=device_type, requires_grad=True)\n"
        "    return weight, torch.optim.SGD([weight], lr=0.5, foreach=False)"
    ),
}
"""The module-level definitions that a test file includes if a test refers to them, by name."""

DEVICE_SPELLINGS = Invariant(
    "equivalent_device_arguments_agree",
    "spellings",
    "value",
    """
    index = device_module.current_device()
    expected = $api()$view
    for device in (index, f"{device_type}:{index}", torch.device(device_type, index)):
        self.assertEqual($api(device)$view, expected)
    """,
    ("wrong_once",),
)
REJECTS_CPU = Invariant(
    "cpu_device_raises",
    "raises",
    "error",
    """
    device_module.init()
    with self.assertRaises(ValueError):
        $api(torch.device("cpu"))
    """,
)
DEVICE_ARGUMENT = (DEVICE_SPELLINGS, REJECTS_CPU)
"""The invariants of a query with an optional device. `$view` selects the part of its result to compare."""
