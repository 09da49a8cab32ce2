"""Determines from source whether an `@ops` decorator instantiates a test for any dtype of an OpInfo entry."""

import ast
import re

from npubook.search.table_entries import TableEntry

_FLOATING = {"float32", "float64"}
_INTEGRAL = {"uint8", "int8", "int16", "int32", "int64"}
_COMPLEX = {"complex64", "complex128"}
_DTYPES_BY_WORD = {"floating": _FLOATING, "integral": _INTEGRAL, "all": _FLOATING | _INTEGRAL, "complex": _COMPLEX}
"""The dtypes that each word denotes in the name of a function of `common_dtype`, such as `all_types_and_complex`."""
_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "chalf": "complex32",
    "cfloat": "complex64",
    "cdouble": "complex128",
}


def has_allowed_dtype(decorator: ast.Call, entry: TableEntry) -> bool:
    """Return whether `entry` is known to support a dtype that `decorator` allows, or `decorator` allows every dtype.

    Return False for a test of unsupported dtypes, whose variants depend on the device.
    """
    arguments = {keyword.arg: ast.unparse(keyword.value) for keyword in decorator.keywords}
    if "unsupported" in arguments.get("dtypes", ""):
        return False
    # ModuleInfo and ForeachFuncInfo derive their dtypes from defaults that include the allowed ones.
    if "allowed_dtypes" not in arguments or entry.kind != "operator" or entry.class_name == "ForeachFuncInfo":
        return True
    return bool(_parse_dtypes(arguments["allowed_dtypes"]) & _parse_dtypes(entry.get_dtypes_source()))


def _parse_dtypes(source: str) -> set[str]:
    """Return the canonical names of the dtypes that the expression `source` lists or gets from `common_dtype`."""
    dtypes = {_ALIASES.get(name, name) for name in re.findall(r"\btorch\.(\w+)", source)}
    for function_name in re.findall(r"\b(\w+_types\w*)\(", source):
        dtypes.update(*(_DTYPES_BY_WORD.get(word, ()) for word in function_name.split("_")))
    return dtypes
