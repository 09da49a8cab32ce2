"""Generates tests of an API that describes the host or the build, whose result cannot be an expected value."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .draft import DraftResult
from .executor import SnippetEnvironment, SnippetExecutor, run_in_isolation
from .formatter import format_test_file
from .inputs.recipes import Recipes
from .live_api import LiveApi, parse_function
from .mutation import get_rejection_reasons
from .setup_search.collaborators import find_module_member

_PURPOSE = "The result depends on the host or the build, so the cases check its type and where it comes from."
_SAMPLE_VALUES = {"bool": "(True, False)", "int": "(3, 5)", "str": '("first", "second")'}
_FAULTS = ("noop", "wrong")


def _find_source(api: LiveApi) -> tuple[str, str, bool] | None:
    """Return the module and the name of the member that `api` only returns, and whether it calls it; or None."""
    tree = parse_function(api.raw_object)
    statements = tree.body[ast.get_docstring(tree) is not None :] if tree else []
    match = re.fullmatch(r"return ([\w.]+)(\(\))?", "\n".join(map(ast.unparse, statements)))
    member = find_module_member(api, match[1]) if match else None
    return (*member, bool(match[2])) if match and member and match[1].endswith(member[1]) else None


def _iter_result_type(api: LiveApi, environment: SnippetEnvironment) -> Iterator[str]:
    """Call `api` without arguments in this process, and yield the name of the class of its result."""
    yield type(SnippetExecutor(environment).eval_expression(f"{api.expression}()")).__name__


def generate_host_tests(api: LiveApi, recipes: Recipes, environment: SnippetEnvironment) -> DraftResult | None:
    """Return a file that checks the type of the result of `api`, and that it follows its source when that is patched.

    Return None unless `api` returns a flag, a number or a string from one member of torch, and both tests are valid.
    """
    source = _find_source(api)
    type_name = "".join(run_in_isolation(_iter_result_type, api, environment)) if source else ""
    if not (source and type_name in _SAMPLE_VALUES):
        return None
    module_name, name, is_called = source
    bodies = {
        f"test_returns_{type_name}_of_this_host": (
            f"result = {api.expression}()",
            "",
            f"self.assertIsInstance(result, {type_name})",
            f"self.assertEqual(result, {module_name}.{name}{'()' * is_called})",
        ),
        f"test_follows_{name.strip('_').lower()}": (
            f"for value in {_SAMPLE_VALUES[type_name]}:",
            f'    with mock.patch.object({module_name}, "{name}", {"return_value=" * is_called}value):',
            f"        self.assertEqual({api.expression}(), value)",
        ),
    }
    code = format_test_file(api.name, environment, bodies, _PURPOSE)
    if get_rejection_reasons(api, recipes, environment, code, dict.fromkeys(bodies, _FAULTS)):
        return None
    fields = {"subject": "", "checks": ("value",), "faults": _FAULTS, "origin": "recipe"}
    cases = [{"name": test_name, "scenario": "basic", **fields} for test_name in bodies]
    return {"code": code, "cases": cases, "bodies": bodies, "purpose": _PURPOSE}
