"""Finds workloads: statements that make torch's own code call an API, or build the objects that it needs."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any

from ...introspection import unwrap_implementation
from ..call_spec import CallSpec, Setup, choose_variable_name
from ..executor import SnippetExecutor, map_in_isolation
from ..inputs.candidates import CallGenerator
from ..inputs.definitions import iter_calls
from ..live_api import LiveApi
from .callers import iter_caller_files

MAX_CALLER_COUNT, MAX_FILE_COUNT, MAX_ATTEMPT_COUNT = 4, 3, 30


def get_defining_module(api: LiveApi) -> Any:
    """Return the module that defines `api` or its class, or None."""
    definition = api.owner_class or unwrap_implementation(api.raw_object)
    return sys.modules.get(str(getattr(definition, "__module__", "")))


def get_module_name(api: LiveApi) -> str:
    """Return the name of the module that defines `api` or its class, or `""`."""
    return getattr(get_defining_module(api), "__name__", "")


def split_statements(workload: Setup) -> list[Setup]:
    """Return the lines of each top-level statement of `workload`."""
    return [workload[node.lineno - 1 : node.end_lineno] for node in ast.parse("\n".join(workload)).body]


def list_recipe_workloads(generator: CallGenerator, section: str) -> list[Setup]:
    """Return the entries of the recipes' `section` whose pattern matches the module of the API of `generator`."""
    return generator.recipes.list_workloads(section, get_module_name(generator.api))


def _iter_caller_names(module: Any, name: str) -> Iterator[str]:
    """Yield the dotted name of each function or method in the package of `module` that calls a function `name`."""
    for path, module_name in itertools.islice(iter_caller_files(module, [f"{name}("]), MAX_FILE_COUNT):
        for _, function, owner in iter_calls(str(path), name):
            parts = [module_name.removesuffix(".__init__"), *([owner.name] if owner else []), function.name]
            yield from [".".join(parts).removesuffix(".__init__")] if function.name != name else ()


def list_callers(generator: CallGenerator) -> list[str]:
    """Return the safe functions that call the API of `generator`, or call a private one that does: public first."""
    api, recipes = generator.api, generator.recipes
    module = get_defining_module(api)
    if not (api.code_object and api.is_callable and module):
        return []
    names = list(dict.fromkeys(_iter_caller_names(module, api.expression.rpartition(".")[2])))[:8]
    for short_name in [part for name in names if (part := name.rpartition(".")[2]).startswith("_")][:2]:
        names += itertools.islice(_iter_caller_names(module, short_name), 4)
    names = [name for name in dict.fromkeys(names) if recipes.is_safe_for_setup(name)]
    names = [name for name in names if not recipes.matches_rule("changes_state", name.rpartition(".")[2])]
    return sorted(names, key=lambda name: name.rpartition(".")[2].startswith("_"))[:MAX_CALLER_COUNT]


def build_caller_workloads(generator: CallGenerator, caller_name: str) -> list[Setup]:
    """Return up to two generated calls of `caller_name`, each with its setup, that reach the API and then succeed."""

    def validate_call(call: CallSpec) -> Setup:
        """Return the statements of `call` if it succeeds and enters the code of the API, otherwise an empty tuple."""
        code_objects = set()
        with contextlib.suppress(BaseException), SnippetExecutor(generator.environment) as executor:
            executor.run_lines(call.setup_lines)
            executor.callback(sys.settrace, None)
            sys.settrace(lambda frame, *_: code_objects.add(frame.f_code))
            expression = call.expression
            if inspect.isgenerator(executor.eval_expression(expression)):
                executor.eval_expression(expression := f"list(itertools.islice({expression}, 8))")
            if generator.api.code_object in code_objects:
                return (*call.setup_lines, f"{choose_variable_name('returned', call.source)} = {expression}")
        return ()

    try:
        caller = CallGenerator(LiveApi(caller_name), generator.recipes, generator.environment)
        calls = list(itertools.islice(caller.generate_calls(), MAX_ATTEMPT_COUNT))
    except Exception:  # the name is not importable
        return []
    return list(filter(None, map_in_isolation(validate_call, calls, bool, 2)))


def prune_setup(call: CallSpec, keeps_statements: bool) -> CallSpec:
    """Return `call` without the assignments of its setup that it does not depend on.

    Other statements are dropped too, unless `keeps_statements` is set or they are part of a block.
    """
    own_code = "\n".join([call.function, *(argument.value for argument in call.arguments or ())])
    lines: list[str] = []
    for line in reversed(call.setup):
        target = re.match(r"(\w+) = ", line)
        is_used = target and re.search(rf"(?<![\w.\"]){target[1]}\b(?!=)", "\n".join([own_code, *lines]))
        if is_used or (not target and (keeps_statements or line.startswith(" ") or line.endswith(":"))):
            lines.insert(0, line)
    return call.copy_with(setup=tuple(lines))
