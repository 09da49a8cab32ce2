"""Finds the tests that `test_nn.py` generates from the dictionaries in `common_nn.py`."""

import ast
import contextlib
import functools
import re

from npubook.errors import UnreadableFileError
from npubook.inference.test_suite import TEST_FRAMEWORK_DIRECTORY, TestSuite
from npubook.model.community_test import CommunityTest
from npubook.model.names import TestId
from npubook.source.target import ApiTarget
from npubook.util.python_ast import get_dotted_name, parse_module

_DICTIONARIES_PATH = f"{TEST_FRAMEWORK_DIRECTORY}/common_nn.py"
_TEST_PATH = "test/test_nn.py"
_MODULE_ALIASES = {"nn": "torch.nn", "F": "torch.nn.functional"}


def find_module_dict_tests(test_suite: TestSuite, target: ApiTarget) -> list[CommunityTest]:
    """Return the generated tests whose dictionary constructs `target`, or the module whose `forward` it is.

    They are never dedicated, so no plan relies on one: they run on the CPU, and have no method that a patch could edit.
    """
    if not target.api.startswith("torch.nn."):
        return []
    return _index_tests(test_suite).get(target.api.removesuffix(".forward"), [])


@functools.lru_cache(maxsize=8)
def _index_tests(test_suite: TestSuite) -> dict[str, list[CommunityTest]]:
    """Return the tests by the full name of each class or function that their dictionary constructs or calls.

    A dictionary whose test name is computed is omitted. The result is empty if either file is missing or unreadable.
    """
    tests: dict[str, list[CommunityTest]] = {}
    tree = test_suite.test_tree
    with contextlib.suppress(UnreadableFileError):
        text = tree.read_text(_TEST_PATH) if tree.has_path(_TEST_PATH) and tree.has_path(_DICTIONARIES_PATH) else ""
        loop = re.search(r"(?m)^for \w+ in module_tests\b", text)
        line = text.count("\n", 0, loop.start()) + 1 if loop else 0
        for node in ast.walk(parse_module(tree.read_text(_DICTIONARIES_PATH))) if loop else ():
            is_dictionary = isinstance(node, ast.Call) and get_dotted_name(node.func) == "dict"
            fields = {item.arg: item.value for item in getattr(node, "keywords", ()) if is_dictionary}
            if name := _get_test_name(fields):
                test = CommunityTest(
                    id=TestId.from_parts(_TEST_PATH, f"TestNN.{name}"),
                    line=line,
                    roles=("asserted" if "reference_fn" in fields else "scaffolding",),
                    dedicated=False,
                    portability="cpu_only",
                    runnable=True,
                )
                for api in _list_constructed_apis(fields):
                    tests.setdefault(api, []).append(test)
    return tests


def _get_test_name(fields: dict[str | None, ast.expr]) -> str:
    """Return the name of the test generated from the dictionary `fields`; empty unless its parts are literals."""
    keys = ["fullname"] if "fullname" in fields else ["module_name", *(["desc"] if "desc" in fields else [])]
    parts = [str(node.value) for key in keys if isinstance(node := fields.get(key), ast.Constant)]
    return "_".join(["test", *parts]) if len(parts) == len(keys) else ""


def _list_constructed_apis(fields: dict[str | None, ast.expr]) -> set[str]:
    """Return the full names of the modules and functions that the dictionary `fields` constructs or calls."""
    if "constructor" not in fields:
        return {f"torch.nn.{getattr(fields.get('module_name'), 'value', '')}"}
    names = (get_dotted_name(node).rpartition(".") for node in ast.walk(fields["constructor"]))
    return {f"{_MODULE_ALIASES.get(parent, parent)}.{name}" for parent, _, name in names if parent}
