"""Slices argument lists out of torch's own calls of a function, with generated values for their free variables."""

from __future__ import annotations

import ast
import contextlib
import copy
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..call_spec import Arguments, ArgumentSpec
from ..executor import TORCH_DOTTED_NAME
from ..inputs.arguments import ArgumentGenerator
from ..inputs.combinations import select_combinations
from ..inputs.definitions import find_imported_names, iter_calls, parse_file
from ..inputs.samples import format_node
from ..live_api import LiveParameter, Signature

MAX_FILE_COUNT, MAX_SITE_COUNT, MAX_VALUE_LENGTH = 4, 6, 200
PURE_BUILTINS = ("bool", "dict", "float", "frozenset", "int", "len", "list", "range", "set", "str", "tuple")
PURE_MODULES = ("collections", "datetime", "math", "operator", "sympy", "torch")
UNSAFE_STRING = re.compile(r"[/:]|\d\.\d|\.\w+$|localhost|cuda|cpu")
"""Matches a string that may be a path, an address or a device."""


class UnsliceableError(Exception):
    """An expression depends on something that a test cannot or must not reproduce. The argument is its source."""


class _ExpressionSlicer(ast.NodeTransformer):
    """Rewrites an expression of the function `caller` so that it depends only on dotted names and generated values.

    Attributes:
        statements: The statements that the generated values in the expression depend on.
    """

    def __init__(self, generator: ArgumentGenerator, caller: ast.FunctionDef, global_names: dict[str, str]) -> None:
        """Store the arguments. `global_names` has the dotted name of each global of the module of `caller`."""
        self.generator, self.caller, self.global_names = generator, caller, global_names
        self.statements: list[str] = []

    def slice_value(self, node: ast.expr) -> str | None:
        """Return `node` in the form of `ArgumentSpec.value`, or None if it is too long or cannot be sliced."""
        self.statements = []
        with contextlib.suppress(UnsliceableError):
            source = format_node(self.visit(copy.deepcopy(node)))
            names = [*TORCH_DOTTED_NAME.findall(source), *re.findall(r"\.\w+(?=\()", source)]
            if len(source) <= MAX_VALUE_LENGTH and all(map(self.generator.recipes.is_safe_for_setup, names)):
                return "\n".join([*dict.fromkeys(self.statements), source])
        return None

    def visit_Constant(self, node: ast.Constant) -> Any:
        """Return `node`. Raises `UnsliceableError` for a string that may be a path, an address or a device."""
        if isinstance(node.value, str) and UNSAFE_STRING.search(node.value):
            raise UnsliceableError(node.value)
        return node

    def visit_keyword(self, node: ast.keyword) -> Any:
        """Return `node` sliced. Raises `UnsliceableError` for `**` and for a parameter that the recipes exclude."""
        if not node.arg or self.generator.is_excluded(LiveParameter(node.arg)):
            raise UnsliceableError(ast.unparse(node))
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        """Return the slice of the last assignment to `node`, its dotted name, or a value for a typed parameter."""
        assignments = [
            statement
            for statement in ast.walk(self.caller)
            if isinstance(statement, ast.Assign) and (statement.end_lineno or 0) < node.lineno
            if getattr(statement.targets[0], "id", None) == node.id
        ]
        if assignments:
            return self.visit(copy.deepcopy(max(assignments, key=lambda statement: statement.lineno).value))
        parameters = {item.arg: item for item in ast.walk(self.caller.args) if isinstance(item, ast.arg)}
        values = [node.id] if node.id in PURE_BUILTINS else []
        if node.id in parameters:
            annotation = parameters[node.id].annotation
            values = (
                self.generator.generate_values(LiveParameter(node.id, ast.unparse(annotation))) if annotation else []
            )
        elif self.global_names.get(node.id, "").partition(".")[0] in PURE_MODULES:
            values = [self.global_names[node.id]]
        if not values:
            raise UnsliceableError(node.id)
        *statements, expression = values[0].split("\n")
        self.statements += statements
        return ast.parse(expression, mode="eval").body


def iter_caller_files(module: Any, words: list[str]) -> Iterator[tuple[Path, str]]:
    """Yield the path and module name of `module` and of the other files of its package that contain all `words`."""
    own_path = Path(module.__file__)
    # The proxies that replace the modules of `torch.backends` have no `__package__`.
    package = module.__name__ if own_path.stem == "__init__" else module.__name__.rpartition(".")[0]
    package_paths = own_path.parent.glob("*.py" if package == "torch" else "**/*.py")
    for path in dict.fromkeys([own_path, *sorted(package_paths)]):
        content = path.read_bytes()
        if all(word.encode() in content for word in words):
            yield path, ".".join([package, *path.relative_to(own_path.parent).with_suffix("").parts])


def _iter_call_sites(generator: ArgumentGenerator, name: str, owner_name: str) -> Iterator[tuple[ast.Call, Any]]:
    """Yield each call of `name` in the package of the function of `generator`, with a slicer for its caller."""
    module = sys.modules[generator.scope["__name__"]]
    if not (module.__name__.startswith("torch") and str(getattr(module, "__file__", "")).endswith(".py")):
        return
    for path, module_name in itertools.islice(iter_caller_files(module, [f"{name}(", owner_name]), MAX_FILE_COUNT):
        tree, prefix = parse_file(str(path)), module_name.removesuffix(".__init__")
        global_names = {node.name: f"{prefix}.{node.name}" for node in tree.body if hasattr(node, "name")}
        global_names.update(find_imported_names(str(path), module_name.rpartition(".")[0]))
        for call, caller, _ in iter_calls(str(path), name):
            yield call, _ExpressionSlicer(generator, caller, global_names)


def slice_caller_arguments(
    generator: ArgumentGenerator, name: str, signature: Signature, owner_name: str = ""
) -> list[Arguments]:
    """Return argument lists for `signature` modelled on the calls of `name` in the package that defines it.

    `generator` is that of the function, and supplies the arguments that cannot be sliced. For a method, only files
    that mention the class `owner_name` are read.
    """
    argument_lists = []
    for call, slicer in itertools.islice(_iter_call_sites(generator, name, owner_name), MAX_SITE_COUNT):
        nodes = {parameter.name: node for parameter, node in zip(signature, call.args)}
        nodes.update({keyword.arg: keyword.value for keyword in call.keywords if keyword.arg})
        columns = []
        for parameter in signature:
            node = None if generator.is_excluded(parameter) else nodes.get(parameter.name)
            sliced = slicer.slice_value(node) if node and not isinstance(node, ast.Starred) else None
            is_required = parameter.default is None
            if not is_required and (isinstance(node, ast.Name) or sliced == parameter.default):
                continue  # the caller only forwards the option
            generated = generator.generate_values(parameter)[:2] if is_required else []
            values = [value for value in dict.fromkeys([sliced, *generated]) if value]
            if values or is_required:
                by_keyword = parameter.is_keyword_only or not is_required
                columns.append([ArgumentSpec(parameter.name, value, by_keyword) for value in values])
        argument_lists += select_combinations(columns, 8)
    return list(dict.fromkeys(argument_lists))
