"""Slices out of upstream tests the statements that lead to a call of an API, or that build an instance of its class."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..call_spec import Setup
from ..executor import TORCH_DOTTED_NAME
from ..inputs.candidates import CallGenerator
from ..inputs.definitions import find_imported_names, iter_calls, iter_statements, parse_file
from ..inputs.samples import ExampleRewriter, format_node
from ..live_api import LiveParameter
from .callers import PURE_BUILTINS, PURE_MODULES, UNSAFE_STRING, UnsliceableError

MAX_FILE_COUNT, MAX_SITE_COUNT, MAX_SLICE_COUNT, MAX_LINE_COUNT, MAX_LINE_LENGTH = 4, 40, 8, 14, 200
SITE_VARIABLE = "site_result"
"""The variable to which the last statement of a slice assigns the result of its call."""


def _find_names(node: ast.AST, context: type) -> set[str]:
    """Return the variables that occur in `node` with `context`, which is `ast.Load` or `ast.Store`."""
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, context)}


class _TestRewriter(ast.NodeTransformer):
    """Drops assertions, and turns the attributes of the test case into variables and `"cpu"` into the device."""

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        """Return the variable `self_NAME` for `self.NAME`."""
        is_own = getattr(node.value, "id", None) == "self"
        return ast.Name(f"self_{node.attr}", node.ctx) if is_own else self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> Any:
        """Return `device_type` for the string `cpu`, and otherwise `node`."""
        return ast.Name("device_type", ast.Load()) if node.value == "cpu" else node

    def visit_Expr(self, node: ast.Expr) -> Any:
        """Return `pass` for an assertion or a docstring, and otherwise `node` rewritten."""
        is_dropped = re.match(r"self\.assert|print\(|['\"]", ast.unparse(node))
        return ast.Pass() if is_dropped else self.generic_visit(node)


def _list_preceding_statements(block: Any, site: ast.Call) -> list[ast.stmt]:
    """Return the statements that run before `site` in `block`. A loop around `site` is reduced to its first item."""
    statements: list[ast.stmt] = []
    for statement in block.body:
        if not any(node is site for node in ast.walk(statement)):
            statements.append(statement)
            continue
        if isinstance(statement, ast.For) and getattr(statement.iter, "elts", None):
            statements += ast.parse(f"{ast.unparse(statement.target)} = {ast.unparse(statement.iter.elts[0])}").body  # type: ignore[attr-defined]
        has_block = isinstance(getattr(statement, "body", None), list)
        return statements + (_list_preceding_statements(statement, site) if has_block else [])
    return []


class _FileSlicer:
    """Slices the call sites of the test file `path` for the API of `generator`."""

    def __init__(self, generator: CallGenerator, path: Path) -> None:
        """Parse `path`, and collect its imports and its definitions."""
        self.generator, self.path = generator, str(path)
        self.imports = find_imported_names(str(path), "test.package.module")
        statements = iter_statements(parse_file(self.path))
        self.definitions = {node.name: node for node in statements if isinstance(node, (ast.ClassDef, ast.FunctionDef))}

    def iter_sites(self, name: str) -> Iterator[tuple[ast.Call, list[ast.stmt]]]:
        """Yield each call of `name` in a test, with the statements of `setUp` and of the test that precede it."""
        for call, function, owner in iter_calls(self.path, name):
            fixtures: list[Any] = [node for node in owner.body if getattr(node, "name", "") == "setUp"] if owner else []
            fixture = [statement for node in fixtures for statement in node.body]
            yield call, [*fixture, *_list_preceding_statements(function, call)]

    def _resolve_free_name(self, name: str) -> str:
        """Return the source that stands for `name`, which no sliced statement assigns. Raises `UnsliceableError`.

        A module or a function that the test file defines is replaced by one of the recipes' helpers.
        """
        dotted_name, definition = self.imports.get(name, ""), self.definitions.get(name)
        if name in (*PURE_BUILTINS, "device_type") or dotted_name.partition(".")[0] in PURE_MODULES:
            return dotted_name or name
        if isinstance(definition, ast.ClassDef) and any(
            ast.unparse(base).endswith("Module") for base in definition.bases
        ):
            return "Scale"
        if isinstance(definition, ast.FunctionDef) and len(definition.args.args) == 1:
            return "scaled_relu"
        parameter = LiveParameter(name.removeprefix("self_"), "", "None")
        values = [] if definition or dotted_name else self.generator.argument_generator.generate_values(parameter)
        if not values:
            raise UnsliceableError(name)
        return values[0]

    def slice_site(self, site: ast.Call, preceding: list[ast.stmt]) -> Setup:
        """Return the lines that `site` depends on, then that call. Raises `UnsliceableError` or `ValueError`."""
        rewrite = _TestRewriter().visit
        statements: list[Any] = [rewrite(ast.parse(f"{SITE_VARIABLE} = {ast.unparse(site)}").body[0])]
        free_names = _find_names(statements[0], ast.Load)
        for statement in reversed(preceding):
            if isinstance(statement, (ast.Assign, ast.Expr, ast.With)) and "assertRaises" not in ast.unparse(statement):
                statement = rewrite(copy.deepcopy(statement))
                assigned, used = _find_names(statement, ast.Store), _find_names(statement, ast.Load)
                receivers = set(re.findall(r"(?<![\w.])(\w+)\.\w+\(", ast.unparse(statement))) if assigned else used
                may_mutate = receivers & free_names - {*self.imports, *self.definitions, *PURE_BUILTINS}
                if assigned & free_names or may_mutate:
                    free_names = (free_names - assigned) | (
                        used - assigned if isinstance(statement, ast.With) else used
                    )
                    statements.insert(0, statement)
        module = ast.Module(statements, [])
        local_names = {node.arg for node in ast.walk(module) if isinstance(node, ast.arg)} | _find_names(
            module, ast.Store
        )
        sources = {name: self._resolve_free_name(name).split("\n") for name in sorted(free_names - local_names)}
        self._check_literals(module)
        for node in ast.walk(module):
            if isinstance(node, ast.Name) and node.id in sources:
                node.id = sources[node.id][-1]
        code = format_node(ExampleRewriter().visit(ast.parse(ast.unparse(ast.fix_missing_locations(module)))))
        lines = (*(line for source in sources.values() for line in source[:-1]), *code.split("\n"))
        names = [*TORCH_DOTTED_NAME.findall(code), *re.findall(r"\.\w+(?=\()", code)]
        is_short = len(lines) <= MAX_LINE_COUNT and max(map(len, lines)) <= MAX_LINE_LENGTH
        if not (is_short and all(map(self.generator.recipes.is_safe_for_setup, names))):
            raise UnsliceableError(code)
        return lines

    def _check_literals(self, module: ast.Module) -> None:
        """Raise `UnsliceableError` if `module` has a definition, an address, a path or an excluded keyword argument."""
        for node in ast.walk(module):
            is_unsafe = isinstance(text := getattr(node, "value", None), str) and bool(UNSAFE_STRING.search(text))
            if isinstance(node, ast.keyword) and isinstance(node.value, ast.Constant):
                is_unsafe = self.generator.argument_generator.is_excluded(LiveParameter(node.arg or ""))
            if is_unsafe or isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)):
                raise UnsliceableError(ast.unparse(node))


@functools.cache
def _read_test_files(directory: str, qualifier: str) -> dict[Path, bytes]:
    """Return the content of each Python file under `directory` that mentions `qualifier`."""
    contents = {}
    for path in sorted(Path(directory).rglob("*.py")):
        with contextlib.suppress(OSError):
            if qualifier.encode() in (content := path.read_bytes()):
                contents[path] = content
    return contents


def _find_test_files(directory: str, name: str, qualifier: str) -> list[Path]:
    """Return the files under `directory` that call `name` and mention `qualifier`, densest mentions first."""
    densities = {
        path: content.count(qualifier.encode()) / len(content)
        for path, content in _read_test_files(directory, qualifier).items()
        if f"{name}(".encode() in content
    }
    return sorted(densities, key=lambda path: -densities[path])[:MAX_FILE_COUNT]


def carve_slices(generator: CallGenerator, name: str, qualifier: str) -> list[Setup]:
    """Return the shortest slices, which have not been run, of the calls of `name` in files that mention `qualifier`."""
    slices = []
    for path in _find_test_files(generator.recipes.test_directory, name, qualifier):
        slicer = _FileSlicer(generator, path)
        for site, preceding in itertools.islice(slicer.iter_sites(name), MAX_SITE_COUNT):
            with contextlib.suppress(UnsliceableError, ValueError, IndexError, TypeError, SyntaxError):
                slices.append(slicer.slice_site(site, preceding))
    return sorted(dict.fromkeys(slices), key=lambda lines: len("".join(lines)))[:MAX_SLICE_COUNT]
