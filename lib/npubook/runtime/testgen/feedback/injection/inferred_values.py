"""Builds values for an input from what the body does with it: real objects first, then literals and test doubles."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

import torch

from ....identifiers import to_snake_case
from ...call_spec import choose_variable_name, combine_values
from ...inputs.arguments import ArgumentGenerator
from ...live_api import LiveParameter
from .data_flow import DataFlow, Use, get_callee_source, is_index

MAX_DEPTH = 5
MOCK, NAMESPACE = "mock.Mock()", "types.SimpleNamespace()"
_SEQUENCE_FUNCTIONS = ("enumerate", "len", "list", "reversed", "set", "sorted", "sum", "tuple", "zip")
_STRING_NAME = re.compile(r"(name|key|fqn|prefix|suffix|label|message|text|reason|(^|_)(id|tag|msg|str))$")
_ORDER_OPERATORS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def _is_numeric_use(use: Use) -> bool:
    """Return whether `use` is arithmetic, a comparison of order, or a comparison with a number."""
    parent, node = use
    if isinstance(parent, ast.Compare):
        operands = (getattr(item, "value", None) for item in (parent.left, *parent.comparators))
        return isinstance(parent.ops[0], _ORDER_OPERATORS) or any(type(item) in (int, float) for item in operands)
    if isinstance(parent, (ast.BinOp, ast.AugAssign)):
        has_text = any(isinstance(getattr(item, "value", None), str) for item in ast.walk(parent))
        return not (has_text or any(isinstance(item, (ast.List, ast.Tuple)) for item in ast.iter_child_nodes(parent)))
    return get_callee_source(parent) in ("range", "int", "float") and node in parent.args


def _is_iteration(use: Use) -> bool:
    """Return whether `use` iterates over its operand, or searches it."""
    parent, node = use
    is_searched = isinstance(parent, ast.Compare) and isinstance(parent.ops[0], (ast.In, ast.NotIn))
    is_consumed = get_callee_source(parent) in _SEQUENCE_FUNCTIONS or get_callee_source(parent).endswith(".join")
    return (
        node is getattr(parent, "iter", None)
        or isinstance(parent, ast.Starred)
        or (is_searched and node in parent.comparators)
        or (is_consumed and node in parent.args)
    )


def _is_truth_test(use: Use) -> bool:
    """Return whether `use` only tests the truth of its operand."""
    return use.node is getattr(use.parent, "test", None) or isinstance(use.parent, (ast.BoolOp, ast.UnaryOp))


def get_value_name(path: str) -> str:
    """Return a noun for the value at the access `path`, such as `input` for `graph.inputs[]`."""
    name = to_snake_case(re.findall(r"[A-Za-z_]\w*", path)[-1])
    if path.endswith("()"):
        return name.removeprefix("get_") if name.startswith("get_") else f"{name}_result"
    if path.endswith("]"):
        is_regular_plural = re.search(r"[^aiosu]s$", name) and not re.search(r"([isxz]|ic|[cs]h)es$", name)
        return name[:-1] if is_regular_plural else f"{name}_item"
    return name


def _build_string(path: str) -> str:
    """Return a string literal for `path` that differs from those of other paths, such as `"node_name"`."""
    owner_path, _, name = path.rpartition(".")
    prefix = f"{get_value_name(owner_path)}_" if name.strip("_") in ("name", "key", "id") and owner_path else ""
    return f'"{prefix}{get_value_name(path)}"'


def is_untyped_placeholder(path: str, value: str) -> bool:
    """Return whether the source `value` is the fallback string for `path`, whose name does not denote a string."""
    return value == _build_string(path) and not _STRING_NAME.search(value.strip('"'))


class ValueInference:
    """Generates source, in the form of `ArgumentSpec.value`, for the access paths of `flow`.

    Real objects come from `generator`. New variables get names that `code` does not assign.
    """

    def __init__(self, flow: DataFlow, generator: ArgumentGenerator, code: str = "") -> None:
        """Store the arguments."""
        self.flow, self.generator, self._code = flow, generator, code

    def _get_parameter(self, path: str) -> LiveParameter:
        """Return the optional parameter that has the name of `path`, and its annotation if it is a parameter."""
        annotation = getattr(self.flow.parameters.get(path), "annotation", None)
        name = path if path in self.flow.parameters else get_value_name(path)
        return LiveParameter(name, ast.unparse(annotation) if annotation else "", "...")

    def is_excluded(self, path: str) -> bool:
        """Return whether the recipes allow only their own values for `path`, as for a host or a directory."""
        return self.generator.is_excluded(self._get_parameter(path))

    def list_values(self, path: str) -> list[str]:
        """Return candidates for `path`: values of the recipes, then what its uses imply, then generic ones."""
        real_values = [item for item in self.generator.generate_values(self._get_parameter(path)) if item != "None"]
        if self.is_excluded(path):
            return real_values[:1]
        if (annotation := self._get_parameter(path).annotation) in ("int", "float", "str"):
            typed_values = self.generator.generate_for_annotation(annotation)
            real_values.sort(key=lambda value: value not in typed_values)
        if path not in self.flow.parameters:  # the items of a generic container would not fit
            real_values = [value for value in real_values if value[0] not in "[{"]
        inferred = self.infer_value(path)
        if self.flow.list_members(path):
            return list(dict.fromkeys([*real_values[:1], inferred]))
        tensors = self.generator.recipes.data["types"]["Tensor"][: path.endswith("]") and "device_type" in self._code]
        return list(dict.fromkeys([*real_values[:2], inferred, *tensors, "2", self._assign_variable(path, MOCK, ())]))

    def infer_value(self, path: str, depth: int = 0) -> str:
        """Return a value that supports the uses of `path`: a built-in value or a tensor if possible, else a double."""
        if self.is_excluded(path):
            return next(iter(self.list_values(path)), "None")
        uses, members = self.flow.uses.get(path, []), self.flow.list_members(path) if depth < MAX_DEPTH else []
        attributes = {member[1:] for member in members if member[0] == "."}
        if not members and any(map(_is_numeric_use, uses)):
            return "2"
        callees = {get_callee_source(parent) for parent, node in uses if node in getattr(parent, "args", ())[:1]}
        if not members and callees & {"dir", "getattr", "setattr", "vars"}:  # it may have any attribute
            return self._assign_variable(path, NAMESPACE, [(".size", "3")] * ("setattr" not in callees))
        if container := self._infer_container(path, members, depth):
            return container
        if attributes and attributes <= set(dir(str)) and not any(name.startswith("__") for name in attributes):
            return _build_string(path)
        if attributes & {"shape", "dtype", "to", "numel", "dim"} and attributes <= set(dir(torch.Tensor)):
            return str(self.generator.recipes.data["types"]["Tensor"][0])
        if members:
            return self.build_double(path, depth)
        return "True" if uses and all(map(_is_truth_test, uses)) else _build_string(path)

    def _infer_container(self, path: str, members: Sequence[str], depth: int) -> str:
        """Return a dict, list or set with one item, or a tuple, that has the `members` of `path`, or else `""`."""
        uses, attributes = self.flow.uses.get(path, []), {member[1:] for member in members if member[0] == "."}
        if indices := [int(member[1:-1]) for member in members if is_index(member)]:
            items = [self.infer_value(f"{path}[{index}]", depth + 1) for index in range(min(max(indices), 5) + 1)]
            return "" if attributes - set(dir(list)) else combine_values(f"[{', '.join(['{}'] * len(items))}]", items)
        is_keyed = any(isinstance(parent, ast.Subscript) and parent.value is node for parent, node in uses)
        is_keyed |= bool(attributes & {"get", "pop"}) and "[]" in members
        if is_keyed and attributes <= {"get", "pop"} and not any(map(_is_iteration, uses)):
            return "{}"  # the failing lookup shows which key it needs
        is_keyed |= any(get_callee_source(use.parent).endswith(".update") for use in uses)
        if "()" in members or not (attributes or is_keyed or "[]" in members or any(map(_is_iteration, uses))):
            return ""
        templates = {list: "[{}]", dict: '{{"name": {}}}', set: "{{{}}}"}
        for cls in (dict, list, set) if is_keyed else (list, dict, set):
            if attributes <= {name for name in dir(cls) if name[0] != "_"}:
                return combine_values(templates[cls], [self.infer_value(f"{path}[]", depth + 1)])
        return ""

    def build_double(self, path: str, depth: int = 0, name: str = "", constructor: str = "") -> str:
        """Return a double with the attributes that the body reads from `path`: a mock if it calls one of them.

        `name` and `constructor` replace the inferred variable name and expression.
        """
        assignments, needs_mock = self._list_assignments(path, depth)
        if "[]" in self.flow.list_members(path) or any(map(_is_iteration, self.flow.uses.get(path, ()))):
            assignments.append((".__iter__.return_value", combine_values("[{}]", [self.infer_value(f"{path}[]", 1)])))
            constructor = constructor or "mock.MagicMock()"
        return self._assign_variable(name or path, constructor or (MOCK if needs_mock else NAMESPACE), assignments)

    def _list_assignments(self, path: str, depth: int) -> tuple[list[tuple[str, str]], bool]:
        """Return the target suffix and the value of each assignment to a double of `path`, and whether it is called."""
        assignments, is_called = [], False
        for member in self.flow.list_members(path) if depth < MAX_DEPTH else ():
            uses = self.flow.uses[path + member]
            is_stored = all(isinstance(parent, ast.Assign) and node in parent.targets for parent, node in uses)
            if member == "()" or "()" in self.flow.list_members(path + member):
                is_called, result_path = True, path + member.removesuffix("()") + "()"
                if self.is_inspected(result_path):
                    target = f"{member.removesuffix('()')}.return_value"
                    assignments.append((target, self.infer_value(result_path, depth + 1)))
            elif member[0] == "." and not is_stored and member != ".__class__":
                assignments.append((member, self.infer_value(path + member, depth + 1)))
        return assignments, is_called

    def is_inspected(self, path: str) -> bool:
        """Return whether the body does more with `path` than to pass it on, so that a plain mock would not suffice."""
        uses = self.flow.uses.get(path, ())
        return bool(self.flow.list_members(path)) or any(_is_numeric_use(use) or _is_iteration(use) for use in uses)

    def _assign_variable(self, path: str, constructor: str, assignments: Sequence[tuple[str, str]]) -> str:
        """Return a value that assigns `constructor` to a new variable named for `path`, and makes `assignments`."""
        statements = [line for _, value in assignments for line in value.split("\n")[:-1]]
        variable = choose_variable_name(get_value_name(path), "\n".join([self._code, *statements]))
        lines = [variable + target + " = " + value.rpartition("\n")[2] for target, value in assignments]
        return "\n".join([*dict.fromkeys(statements), f"{variable} = {constructor}", *lines, variable])

    def list_instances(self, path: str, cls: Any, class_source: str) -> list[str]:
        """Return values of the class `cls`, which `class_source` names: real ones, then a mock with that `spec`."""
        values = self.generator.generate_for_annotation(class_source)[:3]
        if cls.__module__ == "builtins" or issubclass(cls, torch.Tensor):
            return values
        return [*values, self.build_double(path, constructor=f"mock.Mock(spec={class_source})")]
