"""Abstract values. A `Value` is a tuple of atoms, one for each object that an expression may evaluate to.

Atoms compare by identity. Those that refer to source code (modules, classes, functions, instances) are in `namespaces`.
"""

from dataclasses import dataclass


class Atom:
    """One possible object in a `Value`."""

    __slots__ = ()


Value = tuple[Atom, ...]

UNKNOWN = Atom()
"""An object that static analysis cannot identify."""
AMBIGUOUS = Atom()
"""Marks the other atoms of a value as alternatives of which only one occurs, as after `-> A | B`.

Without this marker every atom does occur, as in a loop over a list."""
ANY: Value = (UNKNOWN,)


@dataclass(slots=True, eq=False)
class Const(Atom):
    """A literal constant."""

    value: object


@dataclass(slots=True, eq=False)
class ExternalSymbol(Atom):
    """A module, class or function outside torch and the tests."""

    name: str


@dataclass(slots=True, eq=False)
class ExternalInstance(Atom):
    """An instance of a class outside torch and the tests."""

    name: str


@dataclass(slots=True, eq=False)
class Seq(Atom):
    """A list, tuple, set, iterator or similar container.

    `element` joins all elements; `items` has the value at each index if the length is known, as for `(a, b)`.
    """

    kind: str
    element: Value
    items: tuple[Value, ...] | None = None


@dataclass(slots=True, eq=False)
class Map(Atom):
    """A mapping. `keys` and `values` join all items; `entries` has the value of each key if all keys are constants."""

    kind: str
    keys: Value
    values: Value
    entries: dict[object, Value] | None = None


def get_literal(value: Value) -> object:
    """Return the Python object of `value` if its only atom is a `Const`; otherwise `UNKNOWN`."""
    return value[0].value if len(value) == 1 and isinstance(value[0], Const) else UNKNOWN


def get_contents(atom: Atom) -> Value:
    """Return the elements of a sequence or the values of a mapping; empty for any other atom."""
    return atom.element if isinstance(atom, Seq) else atom.values if isinstance(atom, Map) else ()
