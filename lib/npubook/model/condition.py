"""The condition under which a statement of a Python function runs."""

from typing import Literal

from npubook.model.base import FrozenModel

ClauseKind = Literal[
    "true", "false", "none", "not_none", "instance", "not_instance", "holds", "fails", "each", "caught"
]
"""See `Clause.kind`."""


class Clause(FrozenModel):
    """One conjunct of the condition under which a statement runs."""

    kind: ClauseKind
    """What it requires of `subject`.

    - `true`, `false`: its truth value.
    - `none`, `not_none`: whether it is None.
    - `instance`, `not_instance`: whether it is an instance of one of `types`.
    - `holds`, `fails`: whether this comparison or compound expression is true.
    - `each`: the statement is in a loop over it.
    - `caught`: an exception of this class was caught.
    """
    subject: str
    """The source of the expression, possibly abbreviated."""
    types: tuple[str, ...] = ()
    """The classes of an `isinstance` test."""


class Condition(FrozenModel):
    """When a statement runs."""

    clauses: tuple[Clause, ...] = ()
    """The conjuncts, from the outermost."""
    is_partial: bool = False
    """Whether further conditions are omitted, such as those of an earlier `return`."""
    rebound: tuple[str, ...] = ()
    """The parameters in `clauses` that the body may have assigned to before, so that they are not the arguments."""

    @property
    def is_fallthrough(self) -> bool:
        """Whether it is the end of a long chain of tests, of which `clauses` can only negate the last few."""
        negations = [item for item in self.clauses if item.kind in ("false", "not_none", "not_instance", "fails")]
        return self.is_partial and len(self.clauses) == len(negations) > 2
