"""Renames the variables of finished tests whose names mislead, and makes the tests use one helper for patches."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...identifiers import split_identifier
from ..call_spec import choose_variable_name
from ..cases import CandidateCase
from .call_features import ObservedCall

_CONSTRUCTION = re.compile(r"(?m)^(\w+) = torch\.(?:\w+\.)*_?([A-Z]\w*)\(.*\)$")
_TENSOR_NAME = re.compile(r"(?:other_|third_)?(weight|bias|offset)")
_TENSOR_CLASSES = ("Tensor", "Size", "Parameter", "Buffer")
_VAGUE_NAME = re.compile(r"(tuple|list|dict|set)_value|produced|(third|fourth|fifth)_item")


def rename_variable(source: str, old_name: str, new_name: str) -> str:
    """Return the statements `source` with each reference to the variable `old_name` replaced by `new_name`."""
    lines = [line.encode() for line in source.split("\n")]
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name) and node.id == old_name]
    for node in sorted(nodes, key=lambda node: -node.col_offset):
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = line[: node.col_offset] + new_name.encode() + line[node.end_col_offset :]
    return b"\n".join(lines).decode()


def _iter_better_names(source: str, call: ObservedCall) -> Iterator[tuple[str, str]]:
    """Yield each variable of the test `source` whose name is vague or wrongly that of a tensor, with a better one."""
    for name, class_name in _CONSTRUCTION.findall(source):
        if (match := _TENSOR_NAME.fullmatch(name)) and not class_name.endswith(_TENSOR_CLASSES):
            yield name, f"{match[1]}_{split_identifier(class_name)[-1].lower()}"
    for name, prefix in re.findall(r"(?m)^((other_|third_)?\w+_item_item) = ", source):
        yield name, f"{prefix}element"
    yield from ((name, parameter) for parameter, name in call.arguments if _VAGUE_NAME.fullmatch(name))


def _rename_in_case(case: CandidateCase, call: ObservedCall) -> CandidateCase:
    """Return `case`, which makes `call`, with each better name that it does not use yet, in its outcome too."""
    source, outcome = "\n".join(case.body), case.outcome
    for old_name, new_name in _iter_better_names(source, call):
        is_used = re.search(rf"(?<![\w.]){new_name}\b(?!=)", source)
        if choose_variable_name(new_name, source) == new_name and not is_used:
            source = rename_variable(source, old_name, new_name)
            outcome = re.sub(rf"_{old_name}$", f"_{new_name}", outcome)
    return replace(case, body=tuple(source.split("\n")), outcome=outcome)


def rename_variables(cases: Mapping[str, CandidateCase], calls: Mapping[str, ObservedCall]) -> dict[str, CandidateCase]:
    """Return `cases` with descriptive variable names. If one uses `enter_context`, it replaces `patch_dict` in all."""
    cases = {name: _rename_in_case(case, calls[name]) for name, case in cases.items()}
    bodies = {name: case.body for name, case in cases.items()}
    if any("enter_context(" in line for body in bodies.values() for line in body):
        pattern, replacement = r"^patch_dict\(self, (.*)\)$", r"enter_context(self, mock.patch.dict(\1))"
        bodies = {name: tuple(re.sub(pattern, replacement, line) for line in body) for name, body in bodies.items()}
    return {name: replace(case, body=bodies[name]) for name, case in cases.items()}
