"""Operations on abstract values: construction, joining and widening."""

from collections.abc import Iterable

from npubook.inference.atoms import AMBIGUOUS, ANY, Atom, Const, ExternalInstance, Map, Seq, Value
from npubook.inference.constants import make_external_instance
from npubook.inference.namespaces import Class, Instance

MAX_ATOM_COUNT = 48
"""The number of atoms in a value above which similar atoms are merged."""


def get_type_name(atom: Atom) -> str:
    """Return the qualified class name of a constant, container or external instance; empty for any other atom."""
    if isinstance(atom, ExternalInstance):
        return atom.name
    if isinstance(atom, Const):
        return f"builtins.{type(atom.value).__name__}"
    if isinstance(atom, Seq | Map):
        return atom.kind if "." in atom.kind else f"builtins.{atom.kind}"
    return ""


def make_sequence(kind: str, items: Iterable[Value]) -> Value:
    """Return a container of type `kind` whose length and `items` are known."""
    item_values = tuple(items)
    return (Seq(kind, join_values(item_values), item_values),)


def make_collection(kind: str, element: Value) -> Value:
    """Return a container of type `kind` and unknown length whose elements have the value `element`."""
    return (Seq(kind, element),)


def join_pair(first: Value, second: Value) -> Value:
    """Return the union of two values; a faster `join_values` for the common cases."""
    if first is second or not second:
        return first
    return join_values((first, second)) if first else second


def join_values(values: Iterable[Value]) -> Value:
    """Return the union of `values` in order, widened if it has more than `MAX_ATOM_COUNT` atoms."""
    atoms = tuple({atom: None for value in values for atom in value})
    return atoms if len(atoms) <= MAX_ATOM_COUNT else _widen_value(atoms)


def _widen_value(atoms: Value) -> Value:
    """Merge sequences of the same kind and length, and all mappings into one dict, to reduce the number of atoms.

    Constants other than strings and None are replaced by their type. Return `ANY` if more than `8 * MAX_ATOM_COUNT`
    atoms remain.
    """
    widened: dict[Atom, None] = {}
    sequences: dict[tuple[str, int], list[Seq]] = {}
    maps: list[Map] = []
    for atom in atoms:
        if isinstance(atom, Seq):
            sequences.setdefault((atom.kind, -1 if atom.items is None else len(atom.items)), []).append(atom)
        elif isinstance(atom, Map):
            maps.append(atom)
        elif isinstance(atom, Const) and atom.value is not None and not isinstance(atom.value, str):
            widened[make_external_instance(get_type_name(atom))[0]] = None
        else:
            widened[atom] = None
    for (kind, length), group in sequences.items():
        columns = zip(*(sequence.items or () for sequence in group), strict=True)
        items = tuple(map(join_values, columns)) if length >= 0 else None
        widened[Seq(kind, join_values(sequence.element for sequence in group), items)] = None
    if maps:
        keys = join_values(mapping.keys for mapping in maps)
        widened[Map("dict", keys, join_values(mapping.values for mapping in maps))] = None
    return tuple(widened) if len(widened) <= 8 * MAX_ATOM_COUNT else ANY


def mark_alternatives(value: Value) -> Value:
    """Return `value` with `AMBIGUOUS` added if its atoms, None aside, are of more than one type."""
    types = {atom.cls if isinstance(atom, Instance) else get_type_name(atom) or atom for atom in value}
    types -= {"builtins.NoneType", AMBIGUOUS}
    return join_pair(value, (AMBIGUOUS,)) if len(types) > 1 else value


def get_string_constants(value: Value) -> list[str] | None:
    """Return the strings in `value`; None unless it is non-empty and all of its atoms are string constants."""
    strings = [atom.value for atom in value if isinstance(atom, Const) and isinstance(atom.value, str)]
    return strings if strings and len(strings) == len(value) else None


def get_declared_instances(classes: Value) -> Value:
    """Return, for each class in `classes`, an instance of it or of any subclass; other atoms give `UNKNOWN`."""
    return join_values(atom.declared_instance if isinstance(atom, Class) else ANY for atom in classes)
