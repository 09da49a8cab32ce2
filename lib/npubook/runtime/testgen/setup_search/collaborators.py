"""Builds calls in which mocks replace the collaborators of an API that only passes its work on to them."""

from __future__ import annotations

import ast
import logging
import re
import sys
from collections.abc import Iterator

import torch

from ...identifiers import split_identifier
from ...introspection import unwrap_implementation
from ..api_body import is_check_call
from ..call_spec import CallSpec, Setup, choose_variable_name, move_inputs_to_setup
from ..executor import import_module_prefix
from ..inputs.definitions import find_imported_names, iter_statements
from ..live_api import LiveApi, is_library_definition, parse_function

MAX_COLLABORATOR_COUNT, MAX_CALL_COUNT = 3, 4


def find_module_member(api: LiveApi, path: str) -> tuple[str, str] | None:
    """Return the torch module, and the name in it, at which the dotted `path` in the body of `api` leaves modules."""
    function = unwrap_implementation(api.raw_object)
    scope, (root, *names) = function.__globals__, path.split(".")
    if root in scope and root not in function.__code__.co_varnames and not isinstance(scope[root], type(sys)):
        return scope["__name__"], root
    dotted_name = ".".join([find_imported_names(scope["__file__"], scope["__package__"]).get(root, ""), *names])
    if not dotted_name.startswith("torch."):
        return None
    module_name = import_module_prefix(dotted_name)
    name = dotted_name[len(module_name) + 1 :].partition(".")[0]
    return (module_name, name) if hasattr(sys.modules[module_name], name) else None


def _find_collaborator(api: LiveApi, call: CallSpec, path: str) -> tuple[str, str] | None:
    """Return the source of the owner, and the name, of the function that `path` in the body calls during `call`.

    That is a member of the receiver or of torch, or a method of an attribute of an argument that is a variable of the
    setup. A logger counts only if the API is named for logging.
    """
    if match := re.match(r"self\.(_?[a-z]\w*)", path):
        return (call.receiver, match[1]) if call.receiver else None
    variables = {item.name: item.value for item in call.arguments or () if item.value in call.setup_variables}
    if (match := re.fullmatch(r"(\w+)((?:\.\w+)+)\.(\w+)", path)) and match[1] in variables:
        return None if hasattr(torch.Tensor, match[3]) else (variables[match[1]] + match[2], match[3])
    member = find_module_member(api, path) if re.fullmatch(r"[\w.]+", path) else None
    value = member and getattr(sys.modules[member[0]], member[1])
    is_own = is_library_definition(value) or is_library_definition(type(value))
    is_purpose = isinstance(value, logging.Logger) and "log" in split_identifier(api.short_name)
    return member if (is_own or is_purpose) and not (isinstance(value, type) or is_check_call(path)) else None


def _iter_callees(tree: ast.FunctionDef) -> Iterator[str]:
    """Yield the source of each function whose call is the value of a statement of `tree`, or starts a chain there."""
    for node in iter_statements(tree):
        if isinstance(node, (ast.Expr, ast.Assign, ast.Return)) and isinstance(node.value, ast.Call):
            callee = node.value.func
            is_chained = isinstance(node, ast.Expr) and isinstance(getattr(callee, "value", None), ast.Call)
            yield ast.unparse(callee.value.func if is_chained else callee)  # type: ignore[attr-defined]


def _list_flag_assignments(tree: ast.FunctionDef, receiver: str | None) -> Setup:
    """Return statements that set each attribute of `receiver` whose truth is the condition of an `if` in `tree`."""
    conditions = (ast.unparse(node.test) for node in iter_statements(tree) if isinstance(node, ast.If))
    matches = (re.fullmatch(r"(?:not )?self\.(\w+)", condition) for condition in conditions)
    return tuple(dict.fromkeys(f"{receiver}.{match[1]} = True" for match in matches if match and receiver))


def _patch_collaborators(api: LiveApi, tree: ast.FunctionDef, call: CallSpec) -> Setup:
    """Return statements that assign a mock of each collaborator in `tree` to a variable; none if there are many."""
    members = dict.fromkeys(filter(None, (_find_collaborator(api, call, path) for path in _iter_callees(tree))))
    lines: list[str] = []
    for owner, name in members if len(members) <= MAX_COLLABORATOR_COUNT else ():
        variable = choose_variable_name(f"mock_{'_'.join(split_identifier(name))}", "\n".join([call.source, *lines]))
        if owner == call.receiver:
            lines += [f"{variable} = mock.Mock()", f"{owner}.{name} = {variable}"]
        else:
            lines.append(f'{variable} = patch_with_mock(self, {owner}, "{name}")')
    return tuple(lines)


def build_delegation_calls(api: LiveApi, valid_calls: list[CallSpec]) -> list[CallSpec]:
    """Return copies of the first `valid_calls` in which the collaborators of `api` are mocks.

    Each is followed by a copy that also sets the receiver's flags, which may guard the delegation. There are none if
    `api` calls an in-place tensor function, because a mock would keep that computation off the device.
    """
    tree = parse_function(api.raw_object)
    if not (tree and api.is_callable) or api.is_constructor or api.is_operator or api.is_abstract:
        return []
    if any(re.search(r"\.[a-z]\w*[a-z]_$", path) for path in _iter_callees(tree)):
        return []
    calls = []
    for call in map(move_inputs_to_setup, valid_calls[:MAX_CALL_COUNT]):
        if patches := _patch_collaborators(api, tree, call):
            for flags in dict.fromkeys([(), _list_flag_assignments(tree, call.receiver)]):
                calls.append(call.copy_with(setup=(*call.setup, *flags, *patches)))
    return calls
