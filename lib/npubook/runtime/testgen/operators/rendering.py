"""Formats a table of cases as the parts of a test file, and describes it for the record."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...identifiers import to_snake_case
from ..draft import DraftResult
from ..formatter import MAX_LINE_LENGTH
from . import harness
from .calls import DEFAULT_BOUNDS, Bounds, format_call, format_number
from .execution import ALL_DTYPES, COMPLEX, FLOATS, INTEGERS
from .probing import merge_tolerances
from .shapes import describe_options, describe_shapes
from .variation import CATEGORIES, TableRow

_GROUPS = {"FLOATS": FLOATS, "INTEGERS": INTEGERS, "COMPLEX": COMPLEX}
_INPUT_CLASSES = [input_class for classes in CATEGORIES.values() for input_class in classes]
_CASE_TYPE = """
#if exclude
# A case runs with `dtypes` except `exclude`, and checks gradients for those in `backward`. `make` is an InputFactory.
Case = namedtuple("Case", "call dtypes exclude backward layouts", defaults=(DTYPES, [], GRAD_DTYPES, True))
#endif
#if !exclude
# A case runs with `dtypes`, and checks gradients for those in `backward`. `make` is an InputFactory.
Case = namedtuple("Case", "call dtypes backward layouts", defaults=(DTYPES, GRAD_DTYPES, True))
#endif"""
_FEATURE_PATTERNS = {
    "channels_last": r'"channels_last"\)',
    "exclude": r"\bexclude=",
    "prepare": r"\bprepare=|make\.permutation",
    **{name: rf"make\.\w*{name}" for name in ("index", "mask", "permutation", "module", "lazy_module")},
}
"""The pattern of the tables' source that requires each feature of the harness."""
_COMPARISON_SIGNATURE = 'compare_with_cpu(self, name, dtype, layout="contiguous", backward=False)'
_SEEDED_RUN = (
    "torch.manual_seed(seed)",
    "return run_case(CASES[name].call, InputFactory(device_type, dtype, layout, backward))",
)
_TEST_BODIES = {
    "matches_cpu": (
        "for name, case in CASES.items():",
        "    for dtype in list_dtypes(case):",
        "        self.compare_with_cpu(name, dtype)",
    ),
    "layouts": (
        "for name, case in CASES.items():",
        '    for dtype in list_dtypes(case)[: None if name == "basic" else 1] if case.layouts else []:',
        f"        for layout in {harness.LAYOUTS}:".replace("'", '"'),
        "            self.compare_with_cpu(name, dtype, layout, backward=dtype in case.backward)",
    ),
    "gradient": (
        "for name, case in CASES.items():",
        "    for dtype in list_dtypes(case):",
        "        if dtype in case.backward:",
        "            self.compare_with_cpu(name, dtype, backward=True)",
    ),
    "raises": (
        "for name, (error, call) in ERROR_CASES.items():",
        "    with self.subTest(case=name), self.assertRaises(error):",
        "        call(InputFactory(device_type, DTYPES[0]))",
    ),
    "same_seed": (
        'first, second = (self.run_seeded(seed, "basic", DTYPES[0])["results"] for seed in (1, 2))',
        "self.assertNotEqual(first, second)",
    ),
}
_TEST_SUFFIXES = {
    "known_values": "known_values",
    "matches_cpu": "matches_cpu",
    "layouts": "with_non_contiguous_inputs",
    "gradient": "backward",
    "same_seed": "depends_on_seed",
    "raises": "rejects_invalid_arguments",
}


def count_wrapped_lines(line: str) -> int:
    """Return the number of lines into which `ruff format` wraps `line`, a call whose arguments fit on one line."""
    return 1 if len(line) <= MAX_LINE_LENGTH else 3


def _wrap_row(head: str, fields: Sequence[str]) -> list[str]:
    """Return the lines of a row that starts with `head` and has `fields`, broken at the least nested commas."""
    text = f"{', '.join(fields)}),"
    if len(head + text) <= MAX_LINE_LENGTH:
        return [head + text]
    lines = [f"{head}{fields[0]},", f"{' ' * len(head)}{', '.join(fields[1:])}),"]
    if len(fields) > 1 and max(map(len, lines)) <= MAX_LINE_LENGTH:
        return lines
    lines, indent = [head], " " * 8
    while len(indent + text) > MAX_LINE_LENGTH:
        ends = [match.end() for match in re.finditer(r",(?= )|\)\(", text[: MAX_LINE_LENGTH - len(indent)])]
        ends = [end for end in ends if end > MAX_LINE_LENGTH // 3] or [len(text)]
        end = max(
            ends,
            key=lambda end: (
                text.count(")", 0, end) - text.count("(", 0, end) - text.count("[", 0, end) + text.count("]", 0, end),
                end,
            ),
        )
        lines.append(indent + text[:end])
        text, indent = text[end:].strip(), " " * 12
    return [*lines, *[indent + text] * bool(text)]


def _round_up(tolerance: float) -> float:
    """Return `tolerance` rounded up to one significant digit."""
    unit = 10 ** math.floor(math.log10(tolerance))
    return float(f"{math.ceil(tolerance / unit) * unit:.0e}")


@dataclass
class OperatorFile:
    """The content of the test file of the API whose last name component is `short_name`."""

    short_name: str
    rows: list[TableRow]
    dtypes: list[str]
    gradient_dtypes: list[str]
    default_bounds: Bounds = DEFAULT_BOUNDS
    features: set[str] = field(default_factory=set)
    """Those of the harness's features that the rows do not show: `random`, `strides`, `other_results`."""
    tolerances: dict[tuple[bool, str], float] = field(default_factory=dict)
    non_cuda_dtypes: frozenset[str] = frozenset()
    """The dtypes that are skipped on CUDA, which has no kernels for them."""
    known_values: Sequence[str] = ()
    """The body of the test with literal values; empty if there is none."""

    def measure_tolerances(self) -> None:
        """Set `tolerances` to those that `rows` need beyond PyTorch's defaults."""
        self.tolerances = {}
        for (is_gradient, dtype), needed in merge_tolerances(row.verdict.tolerances for row in self.rows).items():
            relative, absolute = torch.testing._comparison.default_tolerances(getattr(torch, dtype))
            if needed > min(relative, absolute):
                self.tolerances[is_gradient, dtype] = max(_round_up(needed), relative, absolute)

    def _list_groups(self) -> dict[str, list[str]]:
        """Return the named lists of several dtypes that the file defines before `DTYPES`."""
        groups = {name: [dtype for dtype in dtypes if dtype in self.dtypes] for name, dtypes in _GROUPS.items()}
        return {name: dtypes for name, dtypes in groups.items() if 1 < len(dtypes) < len(self.dtypes)}

    def _format_dtypes(self, dtypes: Sequence[str]) -> str:
        """Return short source for the list `dtypes`."""
        items = {dtype: f"torch.{dtype}" for dtype in ALL_DTYPES if dtype in dtypes}
        for name, group in self._list_groups().items():
            items.update(dict.fromkeys(group, f"*{name}") if items.keys() >= set(group) else {})
        source = ", ".join(dict.fromkeys(items.values()))
        return source[1:] if re.fullmatch(r"\*\w+", source) else f"[{source}]"

    def format_row(self, row: TableRow) -> list[str]:
        """Return the lines of `row` in its table."""
        fields, verdict = [f"lambda make: {format_call(row.call, self.default_bounds)}"], row.verdict
        if row.error:
            return _wrap_row(f'    "{row.name}": (', [row.error, *fields])
        if verdict.dtypes != self.dtypes:
            sources = [self._format_dtypes(verdict.dtypes)]
            if set(verdict.dtypes) <= set(self.dtypes):
                sources.append(f"exclude={self._format_dtypes([*{*self.dtypes} - {*verdict.dtypes}])}")
            fields.append(min(sources, key=len))
        if verdict.gradient_dtypes != [dtype for dtype in verdict.dtypes if dtype in self.gradient_dtypes]:
            fields.append(f"backward={self._format_dtypes(verdict.gradient_dtypes)}")
        if not verdict.has_layouts and self._has_layouts and row.call.tensors:
            fields.append("layouts=False")
        return _wrap_row(f'    "{row.name}": Case(', fields)

    @property
    def _has_layouts(self) -> bool:
        """Whether a row runs with the non-contiguous layouts."""
        return any(row.verdict.has_layouts for row in self.rows)

    @property
    def sorted_rows(self) -> list[TableRow]:
        """The rows by input class, and those of one option together."""
        subjects = [row.subject for row in self.rows]
        return sorted(self.rows, key=lambda row: (_INPUT_CLASSES.index(row.input_class), subjects.index(row.subject)))

    def _format_constants(self) -> list[str]:
        """Return the lines that define the dtypes and the tolerances."""
        lines = [
            f"{name} = [{', '.join(f'torch.{item}' for item in group)}]" for name, group in self._list_groups().items()
        ]
        gradient_source = "DTYPES" if self.gradient_dtypes == self.dtypes else self._format_dtypes(self.gradient_dtypes)
        lines += [f"DTYPES = {self._format_dtypes(self.dtypes)}", f"GRAD_DTYPES = {gradient_source}"]
        if "random" in self.features or not self.tolerances:
            return lines
        lines.append("# Other dtypes use PyTorch's defaults. These cover the error of the CPU against float64.")
        for name, is_gradient in (("TOLERANCES", False), ("GRAD_TOLERANCES", True)):
            keys = [(is_gradient, dtype) for dtype in ALL_DTYPES if (is_gradient, dtype) in self.tolerances]
            lines.append(
                f"{name} = {{{', '.join(f'torch.{key[1]}: {format_number(self.tolerances[key])}' for key in keys)}}}"
            )
        return lines

    def _format_dtype_filter(self, has_exclusions: bool) -> str:
        """Return the function that lists the dtypes of a case, or an empty string if no dtype is ever left out."""
        lines, exclusions = ["def list_dtypes(case):"], ["case.exclude"] * has_exclusions
        if dtypes := [
            dtype
            for dtype in ALL_DTYPES
            if dtype in self.non_cuda_dtypes and any(dtype in row.verdict.dtypes for row in self.rows)
        ]:
            lines.append(f'    unsupported = {self._format_dtypes(dtypes)} if device_type == "cuda" else []')
            exclusions.append("unsupported")
        lines.append(f"    return [dtype for dtype in case.dtypes if dtype not in {' + '.join(exclusions)}]")
        return "\n".join(lines) if exclusions else ""

    def _format_preamble(self) -> str:
        """Return the code between the imports and the test class."""
        tables = []
        for name, is_error in (("CASES", False), ("ERROR_CASES", True)):
            rows = [self.format_row(row) for row in self.sorted_rows if bool(row.error) == is_error]
            is_wrapped = any(len(lines) > 1 for lines in rows)  # a formatter would take up to five lines for such a row
            tables += [f"{name} = {{", *itertools.chain(*rows), "}" + "  # fmt: skip" * is_wrapped] if rows else []
        text = "\n".join(tables)
        features = self.features | {name for name, pattern in _FEATURE_PATTERNS.items() if re.search(pattern, text)}
        features |= {"backward"} if self.gradient_dtypes else set()
        features |= {"complex"} if {*COMPLEX} & {*self.dtypes} or "torch.complex" in text else set()
        functions = [source for name, source in harness.FUNCTIONS.items() if re.search(rf"\b{name}\b", text)]
        constants = "\n".join([*self._format_constants(), harness.LAYOUT_TABLE, _CASE_TYPE, text])
        sections = [constants, *functions, harness.HELPERS, self._format_dtype_filter("exclude" in features)]
        return harness.select_lines("\n\n\n".join(filter(None, sections)), features, self.default_bounds)

    def list_checks(self) -> dict[str, tuple[str, ...]]:
        """Return the kinds of assertion of each test that the file has, by scenario."""
        is_random = "random" in self.features
        checks = (*(("seed", "statistics") if is_random else ("value",)), "dtype", "shape", "device", "alias", "inputs")
        checks += ("stride",) * ("strides" in self.features)
        has_gradients = any(row.verdict.gradient_dtypes for row in self.rows)
        scenarios = {
            "known_values": ("value",) * bool(self.known_values),
            "matches_cpu": checks,
            "layouts": checks * self._has_layouts,
            "gradient": ("gradient",) * has_gradients,
            "same_seed": ("seed",) * (is_random and self.rows[0].name == "basic"),
            "raises": ("error",) * any(row.error for row in self.rows),
        }
        return {scenario: kinds for scenario, kinds in scenarios.items() if kinds}

    def get_test_name(self, scenario: str) -> str:
        """Return the name of the test method for `scenario`."""
        suffix = "_inplace" if re.search(r"(?<!_)_$", self.short_name) else ""
        return f"test_{to_snake_case(self.short_name)}{suffix}_{_TEST_SUFFIXES[scenario]}"

    def build_parts(self) -> DraftResult:
        """Return the parts from which the file is formatted."""
        is_random = "random" in self.features
        comparison = harness.DISTRIBUTION_COMPARISON if is_random else harness.VALUE_COMPARISON
        comparison = harness.select_lines(comparison, ["tolerances"] * bool(self.tolerances))
        bodies: dict[str, Sequence[str]] = {_COMPARISON_SIGNATURE: comparison.split("\n")}
        if is_random:
            bodies['run_seeded(self, seed, name, dtype, layout="contiguous", backward=False)'] = _SEEDED_RUN
        bodies |= {self.get_test_name(name): _TEST_BODIES.get(name, self.known_values) for name in self.list_checks()}
        preamble = self._format_preamble()
        if "def list_dtypes" not in preamble:
            bodies = {
                name: [line.replace("list_dtypes(case)", "case.dtypes") for line in body]
                for name, body in bodies.items()
            }
        imports = [statement for pattern, statement in harness.IMPORTS.items() if re.search(pattern, preamble)]
        subject = "distributions" if is_random else "results"
        subject += " and gradients" * ("gradient" in self.list_checks())
        purpose = f"To find the inputs for which a device deviates, the cases compare {subject} with CPU."
        return {"bodies": bodies, "purpose": purpose, "preamble": preamble, "imports": imports}

    def describe_table(self) -> dict[str, Any]:
        """Return the fields of `model.operator_table.OperatorTable` that follow from the file."""
        cases = [
            {
                **{key: getattr(row, key) for key in ("name", "category", "input_class", "subject", "error")},
                **{key: getattr(row.verdict, key) for key in ("dtypes", "gradient_dtypes", "has_layouts")},
                "call": format_call(row.call, self.default_bounds),
                "shapes": dict(reversed(describe_shapes(row.call).items())),
                "options": describe_options(row.call),
            }
            for row in self.sorted_rows
        ]
        return {
            "cases": cases,
            "dtypes": [dtype for dtype in ALL_DTYPES if any(dtype in row.verdict.dtypes for row in self.rows)],
            "gradient_dtypes": self.gradient_dtypes,
            "layouts": harness.LAYOUTS * self._has_layouts,
            "tolerances": {dtype: value for (is_gradient, dtype), value in self.tolerances.items() if not is_gradient},
            "gradient_tolerances": {
                dtype: value for (is_gradient, dtype), value in self.tolerances.items() if is_gradient
            },
            "checks": list(dict.fromkeys(kind for kinds in self.list_checks().values() for kind in kinds)),
        }
