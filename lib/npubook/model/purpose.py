"""Chapter 1: the evidence for the purpose of an API that has no docstring."""

from typing import Literal

from npubook.model.base import FrozenModel
from npubook.model.condition import Condition

RelationKind = Literal[
    "base",
    "method",
    "delegate",
    "reads_state",
    "writes_state",
    "subclass",
    "metaclass",
    "field",
    "parameter",
    "result",
    "decorated",
    "raiser",
    "reducer",
    "caller",
    "reader",
]
"""See `Relation.kind`."""
StepKind = Literal["bind", "assign", "execute", "call", "print", "warn", "assert", "return", "test", "raise"]
"""See `Step.kind`."""
OutlineKind = Literal["method", "override", "delegate", "namesake"]
"""See `Outline.kind`."""


class Relation(FrozenModel):
    """Another definition of torch that shows what an undocumented API is for."""

    kind: RelationKind
    """What `name` is to the API.

    - `base`, `method`: its nearest documented base class, or one of its documented methods.
    - `delegate`: the function that its body only calls.
    - `reads_state`, `writes_state`: a function that reads what it assigns, or assigns what it returns.
    - `subclass`, `metaclass`: a class that derives from it, or that has it as its metaclass.
    - `field`, `parameter`, `result`: a field or a function with the API in that annotation.
    - `decorated`, `raiser`, `caller`, `reader`: a function that it decorates, or that raises, calls or refers to it.
    - `reducer`: a method of the pickle protocol that returns it as the function that recreates the object.
    """
    name: str
    """The name of the definition, with its module if that is not the API's."""
    subject: str = ""
    """The annotated parameter, the variable or attribute that holds the state, or a subclass of a metaclass's user."""
    condition: Condition | None = None
    """For a function with one call of the API, when it makes that call; null if always or if that is not simple."""
    summary: str | None = None
    """The start of the definition's docstring."""
    comment: str | None = None
    """For a caller, the comment directly above a statement that only calls the API."""
    code: str = ""
    """For a caller that passes the result by keyword or stores it in an attribute, the source of that assignment."""
    descriptions: tuple[tuple[str, str], ...] = ()
    """For a caller, the name and description of each of its documented parameters that it passes on under that name."""
    returns_result: bool = False
    """For a caller, whether it has a `return` statement whose value is the call of the API."""

    @property
    def is_user(self) -> bool:
        """Whether the definition depends on the API, as opposed to being a part of it or something that it uses."""
        return self.kind not in ("base", "method", "delegate")


class Step(FrozenModel):
    """A statement of a short function body. The steps of a body omit only its imports and logging."""

    condition: Condition = Condition()
    """The tests of the `if` statements around it."""
    is_alternative: bool = False
    """Whether it is in an `else` branch, so that `condition` negates that of the preceding branch."""
    kind: StepKind
    """What it does.

    - `bind`, `assign`: it assigns `code` to `target`, which is a local variable or anything else.
    - `execute`: `code` is an augmented assignment or a `del` statement.
    - `call`: it makes the call `code` and drops the result.
    - `print`, `warn`: it prints `code`, or issues a warning.
    - `assert`: it asserts `code`.
    - `return`, `test`: it returns `code`, which for `test` is a truth value.
    - `raise`: it raises the exception class `target` with the message `code`.
    """
    target: str = ""
    """The source of the assigned object, or the name of the exception class."""
    code: str = ""
    """The unabbreviated source of the expression or statement."""

    @property
    def is_exit(self) -> bool:
        """Whether it leaves the function."""
        return self.kind in ("return", "test", "raise")


class Outline(FrozenModel):
    """What a function other than the API does."""

    kind: OutlineKind
    """What the function is to the API.

    - `method`: a method of a class with at most three.
    - `override`: an implementation of an abstract method.
    - `delegate`: the function that the body only calls, if that always raises.
    - `namesake`: another definition with the same last name component.
    """
    name: str
    """The name of the function."""
    summary: str | None = None
    """The start of its docstring."""
    steps: tuple[Step, ...] | None = None
    """Its body; empty if that does nothing, and null if it is long or abstract."""


class Action(FrozenModel):
    """The reading of a function's name, whose verb fits the declaration or body and whose noun occurs beside them."""

    verb: str
    """The first word of the name, in its usual form, such as `get` or `remove`."""
    noun: str = ""
    """The following words; empty if there are none, or if they are the name of the only one of `parameters`."""
    parameters: tuple[str, ...] = ()
    """With a `noun`, the parameters from which the result is derived; otherwise the one that the verb applies to."""
    is_optional: bool = False
    """Whether the name starts with `maybe`."""


class Registration(FrozenModel):
    """The role in which torch registers a function for operators."""

    kind: Literal["meta", "decomposition", "reference"]
    """Whether it is a meta function, a decomposition, or the reference implementation of `counterpart`."""
    operators: tuple[str, ...] = ()
    """The source of the operators in its decorator."""
    counterpart: str | None = None
    """The public function or tensor method with the name of its first operator, or else with its own name."""
    summary: str | None = None
    """The start of the docstring of `counterpart`."""


class Switch(FrozenModel):
    """A global setting that the API changed in every observed call."""

    getter: str
    """The call without arguments that reads the setting."""
    scoped_value: str | None = None
    """The value inside the API's `with` block, which restored it; null if the API set it to its first argument."""
