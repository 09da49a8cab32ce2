"""Chapter 2: the scenarios that community tests cover, and the tests that reach an API indirectly."""

from typing import Literal

from npubook.model.base import FrozenModel
from npubook.model.community_test import CommunityTest

LinkKind = Literal["call", "method_call", "access", "subclass", "annotation"]
ScenarioState = Literal["covered", "exercised", "missing", "unchecked"]


class IndirectUsage(FrozenModel):
    """Community tests that use another API, whose implementation uses this one."""

    chain: tuple[str, ...]
    """The chain of names from the API that the tests use to this one; only this one if no chain was found, and a
    run showed that the test reaches it.
    """
    links: tuple[LinkKind, ...] = ()
    """How each name of `chain` uses the next one; empty in records that predate the field.

    - `call`: the function calls it.
    - `method_call`: a private or special method of the class calls it.
    - `access`: the function or class accesses it, and it is a property or an attribute.
    - `subclass`: the class inherits from it.
    - `annotation`: it is a type alias in an annotation of the function or class.
    """
    place: str
    """The `file:line` of the usage inside torch or, without a chain, of the test."""
    tests: tuple[str, ...]
    """The IDs of the tests."""
    best: tuple[CommunityTest, ...] = ()
    """The highest-ranked of `tests`, which are adapted if no test uses the API directly."""


class CoverageScenario(FrozenModel):
    """A scenario that the API's definition suggests, and the community tests that cover it."""

    kind: Literal["dedicated", "result", "parameter", "dtype", "empty", "view", "branch", "raises", "error", "device"]
    """What a test must do to cover the scenario.

    - `dedicated`: be dedicated to the API.
    - `result`: check the result.
    - `parameter`: pass the optional parameter `subject` and check the result.
    - `dtype`: pass a `floating` or `integer` tensor, as `subject` says, and check the result.
    - `empty`: pass an empty input and check the result.
    - `view`: pass a view and check the result.
    - `branch`: execute the conditional block at the `file:line` in `subject`.
    - `raises`: make the API raise the exception `subject`.
    - `error`: expect any exception.
    - `device`: be device-generic and check the result.
    """
    subject: str = ""
    """The parameter, dtype family, branch or exception of the scenario; see `kind`."""
    tests: tuple[str, ...] = ()
    """The IDs of the tests that cover the scenario."""
    exercised_by: tuple[str, ...] = ()
    """The other code that exercises the scenario, but is skipped or not known to check the result: test IDs, or the
    `file:line` of a site that belongs to no test.
    """
    checked: bool = True
    """False if a test might exercise the scenario undetected, such as through `**kwargs` or an unrecorded call."""

    @property
    def state(self) -> ScenarioState:
        """`covered` with `tests`, else `exercised` with `exercised_by`, else `missing` if `checked`."""
        if self.tests or self.exercised_by:
            return "covered" if self.tests else "exercised"
        return "missing" if self.checked else "unchecked"
