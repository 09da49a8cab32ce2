"""Verifies the slices of upstream tests, and reduces them to the necessary statements with descriptive variables."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

from ...identifiers import split_identifier
from ..call_spec import CallSpec, Setup, choose_variable_name
from ..executor import SnippetExecutor, map_in_isolation
from ..inputs.candidates import CallGenerator
from ..inputs.samples import build_example_call, format_node
from .carving import SITE_VARIABLE, carve_slices

MAX_VALID_COUNT = 2


def _run_statements(generator: CallGenerator, statements: list[Any]) -> dict[str, Any] | None:
    """Run `statements`, and return the variables that they assign, or None if they raise."""
    module = ast.Module(statements, [])
    names = [node.id for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    with contextlib.suppress(BaseException), SnippetExecutor(generator.environment) as executor:
        executor.run_lines([ast.unparse(module)])
        return {name: executor.namespace[name] for name in names if name in executor.namespace}
    return None


def _describe_result(variables: dict[str, Any] | None) -> tuple[type, str] | None:
    """Return the class of the result among `variables`, with its text if it is a built-in value; None without any."""
    if variables is None:
        return None
    result = variables[SITE_VARIABLE]
    return type(result), str(result) if type(result).__module__ == "builtins" else ""


def reduce_slice(generator: CallGenerator, lines: Setup) -> Setup:
    """Return the slice `lines` without the statements that its result does not need; an empty tuple if it raises.

    Each variable is renamed after the class of its value. Run it in a forked process.
    """
    statements = ast.parse("\n".join(lines)).body
    variables = _run_statements(generator, statements)
    if variables is None:
        return ()
    for statement in reversed(statements[:-1]):
        remaining = [other for other in statements if other is not statement]
        if _describe_result(_run_statements(generator, remaining)) == _describe_result(variables):
            statements = remaining
    module, new_names = ast.Module(statements, []), {SITE_VARIABLE: SITE_VARIABLE}
    for name, value in (_run_statements(generator, statements) or {}).items():
        recipe_name = generator.recipes.get_class_recipe(type(value))["name"]
        words = split_identifier(type(value).__name__)[-2:] if recipe_name == "instance" else [recipe_name]
        code = "".join(f"{taken} = ...\n" for taken in new_names.values())
        new_names.setdefault(name, choose_variable_name("_".join(words), code))
    for node in ast.walk(module):
        if isinstance(node, ast.Name):
            node.id = new_names.get(node.id, node.id)
    return tuple(format_node(module).split("\n"))


def carve_workloads(generator: CallGenerator, name: str, qualifier: str) -> list[Setup]:
    """Return the first slices of calls of `name`, in the upstream files that mention `qualifier`, that run: reduced."""
    slices = carve_slices(generator, name, qualifier) if generator.recipes.test_directory else []
    return list(
        filter(None, map_in_isolation(lambda item: reduce_slice(generator, item), slices, bool, MAX_VALID_COUNT))
    )


def convert_to_call(generator: CallGenerator, workload: Setup) -> CallSpec | None:
    """Return the call that ends the carved `workload` as a call of the API, or None if it cannot be one."""
    site: Any = ast.parse(workload[-1]).body[0]
    has_receiver = isinstance(site.value.func, ast.Attribute)
    if generator.has_receiver and not has_receiver:
        return None
    return build_example_call(generator, site.value, workload[:-1], "carved")
