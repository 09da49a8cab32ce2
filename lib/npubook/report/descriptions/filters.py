"""The Jinja filters by which chapter 3 describes a script or a patch."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from npubook.report.descriptions import operator_cases
from npubook.report.descriptions.cases import describe_cases
from npubook.report.descriptions.gaps import partition_gaps
from npubook.report.descriptions.wording import Wording

_ADDED_DOUBLE_PATTERN = re.compile(r"(?m)^\+(?!\+\+ ).*\.(c?double|float64|complex128)\b")


def build_description_filters(labels: Mapping[str, Mapping[Any, str]]) -> dict[str, Callable[..., object]]:
    """Return the filters by name. `labels` are the vocabularies of `words/*.yaml` in the output language."""
    wording = Wording(labels["description"])
    return {
        "describe_cases": functools.partial(describe_cases, wording=wording, topics=labels["case"]),
        "get_current_table": operator_cases.get_current_table,
        "list_table_keys": operator_cases.list_table_keys,
        "collect_option_values": operator_cases.collect_option_values,
        "find_largest_shape": operator_cases.find_largest_shape,
        "partition_gaps": partition_gaps,
        "adds_double_precision": lambda diff: bool(_ADDED_DOUBLE_PATTERN.search(diff)),
    }
