"""The format of the file that tells the rehearsal device how one hardware family implements each aten overload."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from .operator_rules import Step

Layout = Literal["dense", "sparse", "compressed"]
"""The dispatch keys `PrivateUse1`, `SparsePrivateUse1` (COO) and `SparseCsrPrivateUse1`."""


class EmulationRules(TypedDict):
    """The content of a rules file, which is JSON."""

    family: str
    """`A2`, `A3` or `A5`."""
    operators: dict[Layout, dict[str, str]]
    """By layout, the steps of each registered overload, such as `add.Tensor` or `abs`; an empty list if unknown.

    Each list is a JSON string, so that the device parses only those of the operators that are called.

    Any other overload of a listed layout is unregistered: unless torch has a composite kernel for it, a dense one
    falls back to the CPU with a warning, and a sparse one raises. A layout with unknown registrations is omitted.
    """


def format_rules_file(family: str, operators: Mapping[Layout, Mapping[str, Sequence[Step]]]) -> str:
    """Return the text of the rules file of `family`, given the steps of its `operators` by layout and overload."""
    encoded_operators = {
        layout: {name: json.dumps(steps, separators=(",", ":")) for name, steps in overloads.items()}
        for layout, overloads in operators.items()
    }
    return json.dumps(EmulationRules(family=family, operators=encoded_operators), sort_keys=True)
