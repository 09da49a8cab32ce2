"""Interned values. Atoms compare by identity, so equal constants and external names must share one atom."""

import functools

from npubook.inference.atoms import Const, ExternalInstance, ExternalSymbol, Value

NONE, TRUE, FALSE = (Const(None),), (Const(True),), (Const(False),)


@functools.lru_cache(maxsize=50_000, typed=True)
def make_const(value: object) -> Value:
    """Return the interned value of the hashable constant `value`: `NONE`, `TRUE` or `FALSE` for those constants."""
    if value is None or isinstance(value, bool):
        return NONE if value is None else TRUE if value else FALSE
    return (Const(value),)


@functools.cache
def make_external_symbol(name: str) -> Value:
    """Return the interned value of the module, class or function `name` outside torch."""
    return (ExternalSymbol(name),)


@functools.cache
def make_external_instance(name: str) -> Value:
    """Return the interned value of an instance of the class `name` outside torch."""
    return (ExternalInstance(name),)


BOOL, INT, FLOAT, STR = (make_external_instance(f"builtins.{name}") for name in ("bool", "int", "float", "str"))
PLAIN_OBJECT = make_external_instance("builtins.object")
"""An object of an unknown class that contains no torch object."""
NDARRAY = make_external_instance("numpy.ndarray")
