"""What the table of cases in an operator's test file covers."""

import ast
import math
from collections.abc import Iterable

from npubook.generation.test_parser import parse_tests
from npubook.model.operator_table import OperatorCase, OperatorTable
from npubook.model.plan import GeneratedScript
from npubook.report.descriptions.statements import get_assigned_name
from npubook.util.python_ast import PARSE_ERRORS, parse_module

_TABLE_NAMES = ("CASES", "ERROR_CASES")


def get_current_table(script: GeneratedScript) -> OperatorTable | None:
    """Return the stored table of `script`; None if it has none, or if code outside its tests was edited."""
    original = script.unedited
    if script.original and parse_tests(script.code)[1] != parse_tests(original.delivered_text)[1]:
        return None
    return original.operator_table


def list_table_keys(code: str) -> dict[str, list[str]]:
    """Return the case names in each table of cases that the test file `code` defines, by the table's variable."""
    try:
        statements = parse_module(code).body
    except PARSE_ERRORS:
        return {}
    values = {get_assigned_name(node): node.value for node in statements if isinstance(node, ast.Assign)}
    tables = {name: value for name in _TABLE_NAMES if isinstance(value := values.get(name), ast.Dict)}
    return {
        name: [str(key.value) for key in table.keys if isinstance(key, ast.Constant)] for name, table in tables.items()
    }


def collect_option_values(table: OperatorTable) -> dict[str, list[str]]:
    """Return the source of the distinct values of each non-tensor parameter in the basic and the option cases.

    A value that depends on the subtest, such as its dtype, is omitted.
    """
    values: dict[str, list[str]] = {}
    for case in (case for case in table.cases if case.category in ("basic", "option")):
        for name, value in case.options.items():
            if "make" not in value and value not in values.get(name, ()):
                values.setdefault(name, []).append(value)
    return values


def find_largest_shape(cases: Iterable[OperatorCase]) -> tuple[int, ...]:
    """Return the shape with the most elements among the arguments of `cases`; `()` if they have no tensor."""
    return max((shape for case in cases for shape in case.shapes.values()), key=math.prod, default=())
