"""Runs a generated file on this process's device, and removes from its table what fails or is excluded."""

from __future__ import annotations

import re
import unittest
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from .calls import format_call
from .execution import get_dtype_name
from .rendering import OperatorFile
from .variation import TableRow


class _SubTestCollector(unittest.TestResult):
    """Collects the parameters of the failed subtests, each with its exception."""

    def __init__(self, on_progress: Callable[[], None]) -> None:
        """Store `on_progress`, which is called after each subtest."""
        super().__init__()
        self._on_progress = on_progress
        self.failed_parameters: list[tuple[dict[str, Any], BaseException]] = []

    def addSubTest(self, test: Any, subtest: Any, error: Any) -> None:
        """Record `subtest` if it has an `error`."""
        self._on_progress()
        if error:
            self.failed_parameters.append((dict(subtest.params), error[1]))


def remove_failures(file: OperatorFile, module: Any, on_progress: Callable[[], None]) -> dict[str, str]:
    """Run `module`, which is `file`, and remove each failing dtype, gradient and layout from its row.

    Return the first failure of each row that is removed as a whole, and of the test of known values.
    """
    test_class = [value for name, value in vars(module).items() if name.startswith("Test")][-1]
    result = _SubTestCollector(on_progress)
    unittest.defaultTestLoader.loadTestsFromTestCase(test_class).run(result)
    problems = {}
    for test, text in [*result.errors, *result.failures]:
        if test.id().endswith(file.get_test_name("known_values")):
            file.known_values, problems[file.get_test_name("known_values")] = (), f"fails: {text.splitlines()[-1]}"
    rows = {row.name: row for row in file.rows}
    for parameters, error in result.failed_parameters:
        row, dtype = rows[parameters["case"]], get_dtype_name(parameters.get("dtype"))
        verdict = row.verdict
        if row.error:
            rows[row.name] = replace(row, error="")
        elif parameters["layout"] != "contiguous":
            continue
        elif parameters["backward"]:
            verdict.gradient_dtypes = [name for name in verdict.gradient_dtypes if name != dtype]
        else:
            verdict.has_layouts &= verdict.dtypes[:1] != [dtype]
            verdict.dtypes = [name for name in verdict.dtypes if name != dtype]
        problems.setdefault(row.name, f"fails: {type(error).__name__}: {error}".partition("\n")[0][:200])
    for parameters, _ in result.failed_parameters:
        verdict, dtype = rows[parameters["case"]].verdict, get_dtype_name(parameters.get("dtype"))
        is_explained = dtype not in (verdict.gradient_dtypes if parameters.get("backward") else verdict.dtypes)
        verdict.has_layouts &= parameters.get("layout") == "contiguous" or is_explained
    file.rows = [row for row in map(_restrict_gradients, rows.values()) if row.error or row.verdict.dtypes]
    return {name: text for name, text in problems.items() if all(row.name != name for row in file.rows)}


def _restrict_gradients(row: TableRow) -> TableRow:
    """Return `row`, after removing the gradient dtypes that are not among its dtypes."""
    row.verdict.gradient_dtypes = [dtype for dtype in row.verdict.gradient_dtypes if dtype in row.verdict.dtypes]
    return row


def apply_exclusions(file: OperatorFile, dtypes: Collection[str], case_names: Collection[str]) -> dict[str, list[str]]:
    """Remove from `file` the `dtypes`, the rows `case_names`, and the rows and tests that name one of `dtypes`.

    Return the `excluded_dtypes` and `excluded_cases` that removed something. Nothing is removed if no valid call would
    remain.
    """
    rows, used_dtypes = [], set()
    for row in file.rows:
        named_dtypes = set(re.findall(r"\btorch\.(\w+)\b(?!\()", format_call(row.call)))
        used_dtypes |= {*named_dtypes, *row.verdict.dtypes}
        verdict = replace(row.verdict, dtypes=[dtype for dtype in row.verdict.dtypes if dtype not in dtypes])
        is_valid = file.dtypes[0] not in dtypes if row.error else verdict.dtypes
        if is_valid and row.name not in case_names and named_dtypes.isdisjoint(dtypes):
            rows.append(_restrict_gradients(replace(row, verdict=verdict)))
    if all(row.error for row in rows) or set(file.dtypes) <= set(dtypes):
        return {}
    excluded_cases = [row.name for row in file.rows if row.name in case_names]
    file.rows, file.known_values = rows, () if file.dtypes[0] in dtypes else file.known_values
    file.dtypes = [dtype for dtype in file.dtypes if dtype not in dtypes]
    file.gradient_dtypes = [dtype for dtype in file.gradient_dtypes if dtype not in dtypes]
    file.tolerances = {
        key: value for key, value in file.tolerances.items() if key[1] not in dtypes or key[1] == "float32"
    }
    return {"excluded_dtypes": [dtype for dtype in dtypes if dtype in used_dtypes], "excluded_cases": excluded_cases}
