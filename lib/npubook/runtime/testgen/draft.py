"""The result type that the general generator and the specialized generators share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..protocol import GenerationResult


class DraftResult(GenerationResult, total=False):
    """A result with the parts from which `add_authored_tests` formats the file again."""

    bodies: Mapping[str, Sequence[str]]
    purpose: str
    preamble: str
    """Generated code that precedes the test class, with the `imports` that it needs."""
    imports: Sequence[str]
