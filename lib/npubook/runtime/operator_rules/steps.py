"""The steps of an implementation, and the paths through them that a call can take.

A step is a sequence that starts with its kind. A `source` has the form `repository/path:line`.

- `["if", condition, steps, steps]`: a branch. If `condition` is unknown, both sides are possible.
- `["block", steps]`: an inlined function, which `["return"]` leaves.
- `["check", condition, message_parts, source, function, parameter]`: an error if `condition` is false. `function` is
  the aclnn function that makes the check, and `parameter` the checked aten parameter; each may be empty.
- `["compute", route, source, function]`: a computation. The last one on a path determines its route; one without a
  `source` does so only if it is the first.
- `["warn", message]`: a warning, which matters only for the route `cpu`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .dtypes import DTYPES
from .expressions import Expression, evaluate_condition, evaluate_expression
from .values import Placeholder, TensorValue

Step = Sequence[Any]
Route = Literal["refused", "device", "cpu", "decomposition", "unknown", "none"]
"""`decomposition` is torch's own composite kernel. `none` is a path that computes nothing, as for an empty tensor."""


class Outcome(NamedTuple):
    """The end of one path through an implementation."""

    route: Route
    message: str = ""
    """The error for `refused`; the warning for `cpu`, which is empty if the path is silent."""
    source: str = ""
    """The check that fails, or the computation."""
    function: str = ""
    """The aclnn function that refuses or computes; empty for op-plugin's own code."""
    parameter: str = ""
    """The aten parameter that is refused, if it is known."""


class _PathWalker:
    """Follows every path that the described arguments allow."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        """Start without refusals. `arguments` holds the values by parameter name."""
        self.arguments = arguments
        self.refusals: list[Outcome] = []

    def walk_block(self, steps: Sequence[Step], paths: list[Outcome]) -> list[Outcome]:
        """Return the distinct `paths` that are not refused by the function body `steps`, as they are after it."""
        returned: list[Outcome] = []
        remaining = self._walk_steps(steps, paths, returned)
        return list(dict.fromkeys(returned + remaining))

    def _walk_steps(self, steps: Sequence[Step], paths: list[Outcome], returned: list[Outcome]) -> list[Outcome]:
        """Return the `paths` that reach the end of `steps`, and add those that return to `returned`."""
        for kind, *fields in steps:
            if not paths:
                break
            if kind == "if":
                truth = evaluate_condition(fields[0], self.arguments)
                sides = fields[1:] if truth is None else [fields[1 if truth else 2]]
                paths = list(dict.fromkeys(path for side in sides for path in self._walk_steps(side, paths, returned)))
            elif kind == "block":
                paths = self.walk_block(fields[0], paths)
            elif kind == "return":
                returned += paths
                paths = []
            elif kind == "check" and evaluate_condition(fields[0], self.arguments) is False:
                self.refusals.append(Outcome("refused", "".join(map(self._format_part, fields[1])), *fields[2:]))
                paths = []
            elif kind == "compute":
                computed = Outcome(fields[0], "", *fields[1:])
                paths = [
                    computed._replace(message=path.message) if computed.source or path.route == "none" else path
                    for path in paths
                ]
            elif kind == "warn":
                paths = [path._replace(message=fields[0]) for path in paths]
        return paths

    def _format_part(self, part: Expression) -> str:
        """Return the value of `part` as C++ prints it in a message; `?` if it is unknown."""
        return part if isinstance(part, str) else _format_value(evaluate_expression(part, self.arguments))


def _format_value(value: Any) -> str:
    """Return `value` as C++ prints it in a message; `?` if it is unknown."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, (Placeholder, TensorValue)):
        return "?"
    return DTYPES[value].c10_name if value in DTYPES else str(value)


def list_outcomes(steps: Sequence[Step], arguments: Mapping[str, Any]) -> list[Outcome]:
    """Return the outcomes of all paths through `steps` that the described `arguments` allow, the refusals last."""
    walker = _PathWalker(arguments)
    paths = walker.walk_block(steps, [Outcome("none")])
    return [path if path.route == "cpu" else path._replace(message="") for path in paths] + walker.refusals


def evaluate_steps(steps: Sequence[Step], arguments: Mapping[str, Any]) -> Outcome:
    """Return the outcome of a call with `arguments`, which holds the values by parameter name.

    The call is refused only if every possible path is. Otherwise the route is that of all paths that are not refused,
    and `unknown` if they differ or compute nothing.
    """
    outcomes = list_outcomes(steps, arguments)
    routes = {outcome.route for outcome in outcomes} - {"refused"}
    if not routes:  # an aclnn function's refusal is more specific than a check in a branch that may not be taken
        return next((outcome for outcome in outcomes if outcome.function), outcomes[0])
    return outcomes[0] if len(routes) == 1 and "none" not in routes else Outcome("unknown")
