"""Generates source for arguments and receivers from the rules of `generation/recipes.yaml` and from annotations."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar, get_args

import torch

from ...introspection import unwrap_implementation
from ..call_spec import Arguments, ArgumentSpec, combine_values, format_call
from ..literals import format_literal
from ..live_api import LiveParameter, Signature, find_signatures, format_annotation, get_public_name
from .combinations import select_combinations
from .definitions import (
    find_required_type,
    infer_annotations,
    list_subclasses,
    only_stores_arguments,
    resolve_type_name,
    tests_parameter_type,
)
from .recipes import Recipes

MIN_LARGE_SIZE = 256
"""The default from which two sizes of a module give it too many weights for hundreds of trial calls."""
_SEQUENCE_TYPE_NAMES = ("list", "sequence", "iterable", "collection", "iterator", "tuple", "set")
_BRACKETS = {"list": ("[", "]", "[]"), "tuple": ("(", ")", "()"), "set": ("{{", "}}", "set()")}
"""For each kind of container, the start and end of its format template, and the source of an empty one."""
_LITERAL_KINDS = {
    "tensor": r"torch\.(tensor|linspace|arange|empty)\(",
    "number": r"-?\d",
    "bool": r"(True|False)$",
    "string": r"[\"']",
    "mapping": r"\{|collections\.OrderedDict\(",
    "sequence": r"[(\[]|torch\.Size\(",
}
"""The pattern for the start of the source of each kind of literal."""


class ArgumentGenerator:
    """Generates source for the arguments of `function`, whose dotted name is `name`.

    `rules` take precedence over the recipes' argument rules. `depth` limits the nesting of constructor calls.

    Attributes:
        classes: The classes of torch without values in the recipes that the annotations seen so far refer to.
    """

    def __init__(self, recipes: Recipes, name: str, function: Any, rules: Sequence[Any] = (), depth: int = 2) -> None:
        """Select the argument rules that apply to the dotted `name`, with `rules` before those of `recipes`.

        Annotations are resolved in the module of `function`. `depth` limits the nesting of constructor calls.
        """
        self.recipes, self.function, self.depth = recipes, function, depth
        self.rules = [rule for rule in (*rules, *recipes.data["arguments"]) if re.search(rule.get("in", ""), name)]
        self._receiver_rules = [rule for rule in self.rules if rule in rules]
        self.scope = vars(sys.modules.get(getattr(function, "__module__", None) or "", sys))
        self.classes: dict[type, None] = {}
        self._is_numeric = recipes.matches_rule("numeric", name)
        if isinstance(function, type) and (is_dataclass(function) or hasattr(function, "_fields")):
            self.rules[:0] = recipes.data["data_fields"]
        elif isinstance(function, type) and only_stores_arguments(function):
            self.rules[:0] = (rule for rule in recipes.data["data_fields"] if rule.get("only") == "loopback")
        self._find_required_type = functools.cache(functools.partial(find_required_type, function))
        self._observed_values: dict[str, list[str]] = {}
        self._active_aliases: set[str] = set()  # an alias can refer to itself

    def _find_rule(self, parameter: LiveParameter) -> dict[str, Any] | None:
        """Return the first rule that matches the name and the annotation of `parameter`, or None."""
        declaration = f"{parameter.name}: {parameter.annotation}"
        return next((rule for rule in self.rules if re.search(rule["match"], declaration)), None)

    def is_excluded(self, parameter: LiveParameter) -> bool:
        """Return whether the rule of `parameter` forbids any value other than its own, as for a host or a path."""
        rule = self._find_rule(parameter)
        return bool(rule and (not rule["try"] or "only" in rule))

    def _is_ignored(self, parameter: LiveParameter) -> bool:
        """Return whether the function is a concrete Python function whose code never refers to `parameter`."""
        code = getattr(unwrap_implementation(self.function), "__code__", None)
        if code is None or isinstance(self.function, type) or getattr(self.function, "__isabstractmethod__", False):
            return False
        is_plain = parameter.name in code.co_varnames[: code.co_argcount] and parameter.name not in code.co_cellvars
        if not is_plain or not {"locals", "NotImplementedError"}.isdisjoint(code.co_names):
            return False
        operands = [item.argval for item in dis.get_instructions(code) if "FAST" in item.opname]
        return not any(parameter.name in (item if isinstance(item, tuple) else (item,)) for item in operands)

    def add_observed_value(self, name: str, source: str) -> None:
        """Record that torch passes a value like `source` for the parameter `name`, unless the body tests its type."""
        if not tests_parameter_type(self.function, name):
            self._observed_values.setdefault(name, []).append(source)

    def generate_values(self, parameter: LiveParameter) -> list[str]:
        """Return source for values of `parameter`: those of the first matching rule, then those of its annotation.

        A type that the body requires of an untyped parameter comes first.
        If neither has values, a boolean default gives both booleans, and another parameter its inferred values. A
        container that the function ignores is empty. An unannotated parameter gets only the kinds of literals that
        torch was observed to pass, if there are any.
        """
        rule = self._find_rule(parameter)
        values = list(rule["try"]) if rule else []
        if self.is_excluded(parameter):
            return values
        if re.fullmatch(r"|(typing\.)?Any", parameter.annotation):
            values[:0] = self.recipes.data["types"].get(self._find_required_type(parameter.name), [])
        values += self.generate_for_annotation(parameter.annotation)
        if self._is_ignored(parameter) and (empty := [value for value in values if value in ("()", "[]", "{}")]):
            return empty[:1]
        if not values and parameter.default in ("True", "False"):
            values = ["True", "False"]
        values = values or self.generate_inferred_values(parameter)
        observed = [] if parameter.annotation else self._observed_values.get(parameter.name, [])
        if (kinds := set(map(_classify_source, observed))) and "" not in kinds:
            candidates = [*observed[:2], *values, *self.recipes.data["types"]["Any"]]
            values = [value for value in candidates if _classify_source(value) in kinds]
        return list(dict.fromkeys(values))

    def generate_inferred_values(self, parameter: LiveParameter) -> list[str]:
        """Return values of the types that the body suggests for `parameter`, and if it is required those of `Any`.

        The list is empty if `parameter` is annotated with a specific class, or has a default other than None.
        """
        is_class = isinstance(resolve_type_name(parameter.annotation, self.scope), type)
        if parameter.default not in (None, "None") or (
            is_class and not parameter.annotation.endswith(("Any", "object"))
        ):
            return []
        annotations = infer_annotations(self.function, parameter.name, self.scope)
        if (class_name := parameter.name.rpartition("_")[2].capitalize()) in self.recipes.data["types"]:
            annotations.insert(0, class_name)
        values = [value for annotation in annotations for value in self.generate_for_annotation(annotation)[:3]]
        return values + (self.recipes.data["types"]["Any"] if parameter.default is None else [])

    def _find_smaller_sizes(self, signature: Signature) -> dict[str, list[str]]:
        """Return replacements for the defaults of `signature`, if they make a module large: small sizes, no dropout."""
        sizes = [int(item.default) for item in signature if item.default and item.default.isdigit()]
        is_module = isinstance(self.function, type) and issubclass(self.function, torch.nn.Module)
        is_large = is_module and sum(size >= MIN_LARGE_SIZE for size in sizes) > 1
        replacements = {str(size): ["2" if size >= MIN_LARGE_SIZE else "1"] for size in sizes if size > 1}
        replacements |= {str(item.default): ["0.0"] for item in signature if item.name == "dropout"}
        return replacements if is_large else {}

    def generate_arguments(
        self,
        signature: Signature,
        max_count: int,
        with_optional: bool = False,
        preferred_values: Mapping[str, list[str]] | None = None,
    ) -> list[Arguments]:
        """Return about `max_count` argument lists for the required parameters of `signature`, best first.

        With `with_optional`, each list also has one parameter that defaults to None, or else all that have a value,
        since some APIs require them. `preferred_values` has values to try first, by parameter name.
        """
        overrides = self.recipes.data["overridden_defaults"]
        overrides = {**overrides, **self._find_smaller_sizes(signature)}
        required = [parameter for parameter in signature if parameter.default is None or parameter.default in overrides]
        nullable = [parameter for parameter in signature if parameter.default == "None"][:8] if with_optional else []
        columns = {}
        for parameter in required + nullable:
            preferred = (preferred_values or {}).get(parameter.name, [])
            if preferred and self._is_ignored(parameter) and self.generate_values(parameter):
                preferred = []
            if self.is_excluded(parameter):  # it may get only a variable that one of its own values assigns
                own_variables = {value.rpartition("\n")[2] for value in self.generate_values(parameter)}
                preferred = [value for value in preferred if value in own_variables]
            by_keyword = parameter.is_keyword_only or parameter.default is not None
            values = overrides.get(parameter.default) or dict.fromkeys([*preferred, *self.generate_values(parameter)])
            columns[parameter] = [ArgumentSpec(parameter.name, value, by_keyword) for value in values]
        choices = [[parameter] for parameter in nullable] if with_optional else [[]]
        if len(available := [parameter for parameter in nullable if columns[parameter]]) > 1:
            choices.append(available)
        argument_lists: list[Arguments] = []
        for optional in choices:
            selected_columns = [columns[parameter] for parameter in required + optional]
            rows = select_combinations(selected_columns, max(max_count // len(choices), 1))
            distinct_rows = [_make_distinct(row, selected_columns) for row in rows[:1] if not self._is_numeric]
            argument_lists += dict.fromkeys([*distinct_rows, *rows])
        return sorted(argument_lists, key=_has_duplicate_tensor)

    def generate_for_annotation(self, annotation: str) -> list[str]:
        """Return candidate values for the source `annotation`, or none if it cannot be parsed."""
        try:
            return self._generate_for_type(ast.parse(annotation, mode="eval").body)
        except SyntaxError:
            return []

    def _generate_for_type(self, node: Any) -> list[str]:
        """Return candidate values for the parsed annotation `node`."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return self.generate_for_annotation(node.value)
        if isinstance(node, ast.BinOp):
            return self._generate_for_type(node.left) + self._generate_for_type(node.right)
        if not isinstance(node, ast.Subscript):
            return [] if isinstance(node, ast.Constant) else self._generate_for_type_name(ast.unparse(node))
        generic = ast.unparse(node.value).rpartition(".")[2].lower()
        generic = "list" if generic.endswith("list") else "dict" if generic.endswith(("dict", "mapping")) else generic
        type_args = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if generic == "literal":
            return [text for arg in type_args if (text := format_literal(getattr(arg, "value", ...)))]
        if generic == "type":
            cls = resolve_type_name(ast.unparse(type_args[0]), self.scope)
            subclasses = list_subclasses(cls)[:1] if isinstance(cls, type) and get_public_name(cls) else []
            names = [get_public_name(cls), "torch.nn.Linear", *map(get_public_name, subclasses)]
            return [name for name in names if name and not self.recipes.matches_rule("never_call", name)]
        if generic in ("optional", "union"):
            values = [value for arg in type_args for value in self._generate_for_type(arg)]
            if {"int", "float"} & set(map(ast.unparse, type_args)):  # a boolean is an unusual number
                values.sort(key=lambda value: value in ("True", "False"))
            return [*values, "None"] if generic == "optional" else values
        if generic == "callable" and isinstance(type_args[0], ast.List):
            return self._generate_callables(len(type_args[0].elts), type_args[-1])
        if generic in (*_SEQUENCE_TYPE_NAMES, "dict"):
            return self._generate_containers(generic, [arg for arg in type_args if ast.unparse(arg) != "..."])
        return self._generate_for_type_name(ast.unparse(node.value))

    def _generate_callables(self, arity: int, return_type: Any) -> list[str]:
        """Return functions of `arity` parameters that return a value of the parsed `return_type`, or an argument."""
        names = ["x", "y", "z", *(f"arg{index}" for index in range(3, arity))][:arity]
        results = [] if ast.unparse(return_type) == "Any" else self._generate_for_type(return_type)[:2]
        results = [result for result in results if "\n" not in result] + (names[:1] or ["2"])
        results += ["isinstance(x, list)"] * (arity == 1 and ast.unparse(return_type) == "bool")
        lambdas = [f"lambda {', '.join(names)}".strip() + f": {result}" for result in results]
        functions = self.recipes.data["types"]["Callable"] if arity == 1 else []
        is_tensor_function = "Tensor" in ast.unparse(return_type) or self._is_numeric
        return [*functions, *lambdas] if is_tensor_function else [*lambdas, *functions]

    def _generate_items(self, item_type: Any) -> list[str]:
        """Return values for an item of the parsed `item_type`: those of the receiver's rule for that type first."""
        declaration = "item: " + ast.unparse(item_type).strip("'")
        values: list[str] = next(
            (rule["try"] for rule in self._receiver_rules if re.search(rule["match"], declaration)), []
        )
        return [*values, *self._generate_for_type(item_type)]

    def _generate_containers(self, generic: str, item_types: list[Any]) -> list[str]:
        """Return containers of the kind `generic` for the parsed `item_types`, with an empty one last."""
        columns = [self._generate_items(item_type)[:3] for item_type in item_types]
        if generic == "dict" and columns[0] == self.recipes.data["types"]["Any"][:3]:
            columns[0] = ['"weight"', '"bias"', "2"]  # hashable, and not in sorted order
        if len(columns) == 2 and columns[0] == columns[1]:  # equal items would hide a swap
            columns[1] = [*columns[1][1:], *columns[1][:1]]
        rows = select_combinations(columns, 2)
        if generic == "dict":
            if rows and ast.unparse(item_types[-1]).endswith(("Any", "object")):  # the body may need a specific type
                rows += [(rows[0][0], value) for value in self.recipes.data["types"]["Any"][1:]]
            rows = [(row[0], row[-1]) for row in rows]
            values = [combine_values("{{{}: {}}}", row) for row in rows]
            if len(rows) >= 2 and rows[0][0] != rows[1][0]:  # one item cannot show an order
                values.insert(0, combine_values("{{{}: {}, {}: {}}}", [*rows[0], *rows[1]]))
            return list(dict.fromkeys([*values, "{}"]))
        if len(columns) == 1 and columns[0][:1] == ["2"]:  # integers are usually a shape or dimensions
            rows = [("2", "2"), ("1", "0"), ("2",)]
        elif len(columns) == 1 and len(rows) == 2:
            rows.append((*rows[0], *rows[1]))
        start, end, empty = _BRACKETS.get(generic, _BRACKETS["list"])
        fields = [", ".join(["{}"] * len(row)) + "," * (generic == "tuple" and len(row) == 1) for row in rows]
        return [combine_values(start + text + end, row) for text, row in zip(fields, rows)] + [empty]

    def _generate_for_type_name(self, type_name: str) -> list[str]:
        """Return the recipes' values for `type_name`, those of its definition if it is an alias, or else instances."""
        if (values := self.recipes.data["types"].get(type_name.rpartition(".")[2])) is not None:
            return list(values)
        cls = resolve_type_name(type_name, self.scope)
        if isinstance(cls, type) and cls in torch.Tensor.__mro__[:-1]:  # its own constructor gives a CPU tensor
            return list(self.recipes.data["types"]["Tensor"])
        if (definition := _expand_alias(cls)) and type_name not in self._active_aliases:
            self._active_aliases.add(type_name)
            values = self.generate_for_annotation(definition)
            self._active_aliases.remove(type_name)
            return values
        if not (isinstance(cls, type) and get_public_name(cls)):
            return []
        self.classes[cls] = None
        if cls in self.recipes.instances:
            return list(self.recipes.instances[cls])
        if self.depth > 0 or hasattr(cls, "__members__"):
            return list(itertools.islice(generate_instances(self.recipes, cls, self.depth - 1, 2), 4))
        return []


def _classify_source(source: str) -> str:
    """Return the key in `_LITERAL_KINDS` of the value that `source` builds, or `""` if it is of another kind."""
    expression = source.rpartition("\n")[2]
    assigned = re.search(rf"(?m)^{expression} = (.*)", source) if expression.isidentifier() else None
    expression = assigned[1] if assigned else expression
    return next((kind for kind, pattern in _LITERAL_KINDS.items() if re.match(pattern, expression)), "")


def _expand_alias(value: Any) -> str:
    """Return the annotation that the type alias, `NewType` or type variable `value` stands for, or `""`."""
    if isinstance(value, TypeVar):
        bounds = value.__constraints__ or [value.__bound__ or "Any"]
        return f"Union[{', '.join(map(format_annotation, bounds))}]"
    if hasattr(value, "__supertype__"):
        return format_annotation(value.__supertype__)
    return format_annotation(value) if get_args(value) else ""


def _make_distinct(arguments: Arguments, columns: list[list[ArgumentSpec]]) -> Arguments:
    """Return `arguments` with each repeated value replaced, because equal arguments hide a swap of two parameters.

    The replacement is a greater integer, the parameter's name, or an unused value of its entry in `columns`.
    """
    values: list[str] = []
    for argument, column in zip(arguments, columns):
        candidates = [item.value for item in column if item.value != "None"]
        if argument.value.isdigit() and len(column) > 1:
            candidates = [str(int(argument.value) + offset) for offset in range(len(arguments))]
        elif argument.value == '"name"':
            candidates[1:1] = [f'"{argument.name}"', '"other"']
        values.append(next((value for value in candidates if value not in values), argument.value))
    return tuple(replace(argument, value=value) for argument, value in zip(arguments, values))


def _has_duplicate_tensor(arguments: Sequence[ArgumentSpec]) -> bool:
    """Return whether two `arguments` are the same tensor literal, which would hide swapped operands."""
    tensors = [argument.value for argument in arguments if argument.value.startswith("torch.tensor(")]
    return len(set(tensors)) < len(tensors)


def generate_instances(recipes: Recipes, cls: type, depth: int, max_count: int, class_name: str = "") -> Iterator[str]:
    """Yield source for members of an enum `cls`, or for untested constructor calls of `cls` and a few subclasses.

    Args:
        depth: The limit on nested constructor calls in the arguments.
        max_count: The number of argument lists per signature.
        class_name: The expression for `cls`. The default is its public name.
    """
    if hasattr(cls, "__members__"):
        yield from (f"{class_name or get_public_name(cls)}.{member}" for member in itertools.islice(cls.__members__, 3))
        return
    yield from generate_constructor_calls(recipes, cls, depth, max_count, class_name)
    for subclass in list_subclasses(cls)[:3]:
        yield from generate_constructor_calls(recipes, subclass, depth, max_count)


def generate_constructor_calls(
    recipes: Recipes, cls: type, depth: int, max_count: int, name: str = ""
) -> Iterator[str]:
    """Yield source for untested constructor calls of `cls`, unless it is abstract or must never be called.

    The parameters are those of `generate_instances`.
    """
    name, suffix = name or get_public_name(cls) or "", recipes.get_class_recipe(cls).get("suffix", "")
    if name and not inspect.isabstract(cls) and not recipes.matches_rule("never_call", name):
        generator = ArgumentGenerator(recipes, name, cls, depth=depth)
        signatures = find_signatures(cls, cls.__name__)[:3]
        if not signatures[0] and inspect.isfunction(cls.__init__):  # type: ignore[misc]
            signatures = [()]  # the others only guess at untyped variadic arguments
        for with_optional, signature in itertools.product((False, True), signatures):
            for arguments in generator.generate_arguments(signature, max_count, with_optional):
                yield format_call(name, arguments) + suffix
