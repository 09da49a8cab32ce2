"""Finds the keywords that a Python function accepts through its `**kwargs`, which its signature does not name."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
from dataclasses import replace

from ...introspection import unwrap_implementation
from ..live_api import LiveApi, LiveParameter, Signature, find_signatures, format_annotation, parse_function


def _list_forwarded_parameters(api: LiveApi, tree: ast.FunctionDef, variable: str) -> list[LiveParameter]:
    """Return the optional parameters of the global Python function to which `tree` passes its `**variable`."""
    scope = unwrap_implementation(api.raw_object).__globals__
    for node in ast.walk(tree):
        keywords = {item.arg: ast.unparse(item.value) for item in getattr(node, "keywords", ())}
        if keywords.get(None) == variable and isinstance(node, ast.Call):
            with contextlib.suppress(Exception):
                root, *names = ast.unparse(node.func).split(".")
                if inspect.isfunction(function := functools.reduce(getattr, names, scope[root])):
                    bound_count = sum(not isinstance(item, ast.Starred) for item in node.args)
                    unbound = find_signatures(function, function.__name__)[0][bound_count:]
                    parameters = (item for item in unbound if item.default and item.name not in keywords)
                    return [replace(item, is_keyword_only=True) for item in parameters]
    return []


def add_keyword_parameters(api: LiveApi, signatures: list[Signature]) -> list[Signature]:
    """Return `signatures` with the keywords that the body of `api` looks up or forwards, as optional parameters.

    A method of a named tuple that consumes keywords first gets a signature with the first field. If the body raises
    for any leftover keyword, the last signature has an unknown one.
    """
    tree = parse_function(api.raw_object)
    if not (signatures and tree and tree.args.kwarg):
        return signatures
    variable, source = tree.args.kwarg.arg, ast.unparse(tree)
    matches = re.findall(rf"\b{variable}(?:\.get\(|\.pop\(|\[)'(\w+)'|'(\w+)' (?:not )?in {variable}\b", source)
    known_names = {parameter.name for signature in signatures for parameter in signature}
    names = [name for name in dict.fromkeys(map("".join, matches)) if name not in known_names]
    keywords = [LiveParameter(name, "", "None", True) for name in names]
    forwarded = _list_forwarded_parameters(api, tree, variable)
    keywords += (item for item in forwarded if item.name not in {*known_names, *names})
    is_guessed = forwarded and not signatures[0]  # the others only guess at the forwarded `*args`
    signatures = [(*item, *keywords) for item in signatures[: 1 if is_guessed else None]]
    base = signatures[0]
    for field in getattr(api.owner_class, "_fields", ())[: f"{variable}.pop" in source]:
        annotation = format_annotation(getattr(api.owner_class, "__annotations__", {}).get(field, ""))
        signatures.insert(0, (*base, LiveParameter(field, annotation, None, True)))
    if re.search(rf"if {variable}:\s+raise ", source):
        signatures.append((*base, LiveParameter("unknown", "int", None, True)))
    return signatures
