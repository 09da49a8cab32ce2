"""The entry point: decides whether an API is a tensor operator, and generates its file in an isolated process."""

from __future__ import annotations

import functools
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from ... import watchdog
from ...isolation import read_items, write_item
from ...protocol import GenerationSpec
from ..draft import DraftResult
from ..executor import SnippetEnvironment, run_in_isolation
from ..formatter import format_draft
from ..inputs.candidates import CallGenerator
from ..inputs.recipes import Recipes
from ..inputs.samples import load_table
from ..live_api import LiveApi, LiveParameter
from ..mutation import get_rejection_reasons, load_test_module
from .basis import BasisFinder, mark_constant_parameters, returns_tensor
from .calls import DEFAULT_BOUNDS, OperatorCall
from .errors import MAX_ERROR_COUNT, find_error_rows, iter_error_variations
from .execution import ALL_DTYPES, COMPLEX, FLOATS
from .known_values import generate_known_values_test
from .probing import CaseProber
from .rendering import OperatorFile, count_wrapped_lines
from .samples import SampleConverter, find_op_infos, is_module_api
from .table import TableBuilder
from .traits import find_traits, preserves_strides
from .validation import apply_exclusions, remove_failures
from .variation import TableRow

MAX_LINE_COUNT = 199
MAX_CRASH_COUNT = 4
MAX_CALL_CPU_SECONDS = 60
_RESERVED_LINE_COUNT = 10
"""The least that the test of known values and the error cases take. If they need more, the last rows give way."""
_STATEFUL_NAME = re.compile(
    r"detach|grad|^set_|^data$|pin_|^cpu$|numpy|^is_|sparse|quant(?!ile)|mkldnn|nested|rename|names"
)
"""The operators without an OpInfo whose purpose is a tensor's autograd state, storage, placement or layout."""
_FAULTS = {"known_values": ("noop", "wrong"), "raises": ("noop",), "same_seed": ("noop",)}
"""The mutations that a test must detect. The others are differential, and must detect `wrong_once`."""


def is_tensor_operator(api: LiveApi, infos: list[Any]) -> bool:
    """Return whether `api`, whose OpInfos are `infos`, is an operator or a module that computes tensors."""
    if api.is_constructor:
        return is_module_api(api)
    if infos or not api.is_callable or _STATEFUL_NAME.search(api.short_name):
        return bool(infos) and "sparse" not in api.short_name
    is_special_method = api.owner_class is torch.Tensor and api.short_name.startswith("__")
    has_schema = bool(torch._C._jit_get_schemas_for_operator(f"aten::{api.short_name}"))
    return has_schema or is_special_method or api.parent_name not in ("torch", "torch.Tensor")


@dataclass
class OperatorFileBuilder:
    """Builds the file of the API of `converter`, whose OpInfos are `infos`, by running calls with `prober`."""

    converter: SampleConverter
    infos: list[Any]
    job: GenerationSpec
    prober: CaseProber

    def find_basic_row(self, samples: list[OperatorCall]) -> TableRow | None:
        """Return the row of the best of `samples` that can be tested on the CPU, and set the prober's traits."""
        api, prober, finder = self.converter.api, self.prober, BasisFinder(self.prober)
        op_db = load_table("common_methods_invocations", "op_db")
        for call, dtype in itertools.islice(finder.iter_valid_calls(samples), 6):
            if not (self.infos or returns_tensor(prober.run_call(call, dtype)["results"])):
                return None
            prober.traits = find_traits(api, call, dtype, self.infos, op_db)
            if prober.traits.is_random:
                call = finder.enlarge_random_call(call, dtype)
            elif self.converter.generator.recipes.matches_rule("up_to_sign", api.short_name):
                call = finder.wrap_factorization(call, dtype)
            else:
                call = finder.wrap_uninitialized_result(call, dtype)
            call, verdict = finder.fit_ranges(call, dtype)
            if verdict.dtypes:
                verdict.dtypes.sort(key=ALL_DTYPES.index)
                call = mark_constant_parameters(call, finder.find_constant_parameters(call, verdict.dtypes[0]))
                gradient_dtypes = [
                    name for name in (*FLOATS, *COMPLEX) if name not in prober.traits.cpu_only_gradient_dtypes
                ]
                prober.probe_backward(call, verdict, gradient_dtypes)
                prober.set_limits(is_basic=False, needed=verdict.tolerances)
                return TableRow("basic", "basic", call, verdict)
        return None

    def restrict_to_device(self, row: TableRow) -> list[str]:
        """Remove from the basic `row` the dtypes that the device refuses, and return them.

        If it refuses all of them, the file is validated on the CPU alone.
        """
        prober, verdict = self.prober, row.verdict
        forecast_dtypes = self.job["refused_dtypes"] if prober.device == "cpu" else ()
        refused_dtypes = [
            name for name in verdict.dtypes if name in forecast_dtypes or not prober.is_accepted(row.call, name)
        ]
        if refused_dtypes == verdict.dtypes:
            prober.device = "cpu"
        else:
            verdict.dtypes = [dtype for dtype in verdict.dtypes if dtype not in refused_dtypes]
            gradient_dtypes = filter(verdict.dtypes.__contains__, verdict.gradient_dtypes)
            verdict.gradient_dtypes = [dtype for dtype in gradient_dtypes if prober.is_accepted(row.call, dtype, True)]
        prober.probe_layouts(row.call, verdict)
        return refused_dtypes

    def list_parameters(self, call: OperatorCall) -> list[tuple[LiveParameter, bool]]:
        """Return each parameter that `call` can have, with whether it belongs to a module's constructor."""
        converter, names = self.converter, {argument.name for argument in call.arguments}
        signatures = sorted(
            converter.signatures, key=lambda items: -len(names.intersection(item.name for item in items))
        )
        pairs = [(parameter, converter.form == "module") for signature in signatures for parameter in signature]
        pairs += ((parameter, False) for parameter in converter.forward_parameters)
        pairs += ((LiveParameter(item.name), item.is_for_constructor) for item in call.arguments)
        return list({parameter.name: (parameter, flag) for parameter, flag in reversed(pairs)}.values())[::-1]

    def build_file(self, basic_row: TableRow, samples: list[OperatorCall]) -> OperatorFile:
        """Return the file whose table starts with `basic_row`, with as many rows as fit into `MAX_LINE_COUNT` lines."""
        api, prober, call, verdict = self.converter.api, self.prober, basic_row.call, basic_row.verdict
        dtype, primary = verdict.dtypes[0], call.primary
        bounds = primary.bounds if primary and primary.is_operand else DEFAULT_BOUNDS
        file = OperatorFile(api.short_name, [basic_row], list(verdict.dtypes), list(verdict.gradient_dtypes), bounds)
        is_dense = all(
            getattr(item, "layout", None) == torch.strided for item in prober.run_call(call, dtype)["results"]
        )
        has_strides = not prober.traits.has_many_algorithms and preserves_strides(call, dtype)
        has_strides |= any(parameter.name == "memory_format" for parameter, _ in self.list_parameters(call))
        features = {
            "random": prober.traits.is_random,
            "other_results": not is_dense or call.form == "module",
            "strides": has_strides,
        }
        file.non_cuda_dtypes = prober.traits.non_cuda_dtypes
        file.features = {name for name, is_present in features.items() if is_present}

        def count_row_lines(row: TableRow) -> int:
            """Return the number of lines of `row`."""
            return len(file.format_row(row))

        builder = TableBuilder(
            prober, basic_row, count_row_lines, MAX_LINE_COUNT - self.count_lines(file) - _RESERVED_LINE_COUNT
        )
        builder.fill_table(self.list_parameters(call), self.get_docstring(), samples)
        upstream_calls = self.converter.iter_error_calls(self.infos) if dtype == "float32" else ()
        error_rows = find_error_rows(prober, iter_error_variations(call, builder.rows), upstream_calls, dtype)
        error_rows = [row for row in error_rows if count_row_lines(row) <= 2] or error_rows[:1]
        error_rows = [row for row in error_rows if all(row.name != other.name for other in builder.rows)]
        file.known_values = generate_known_values_test(prober, builder.rows)
        file.rows = [basic_row, *error_rows[:MAX_ERROR_COUNT], *builder.rows[1:]]
        self.shorten_file(file)
        return file

    def shorten_file(self, file: OperatorFile) -> None:
        """Remove the last rows of `file` until it has at most `MAX_LINE_COUNT` lines, and set its tolerances."""
        file.measure_tolerances()
        while self.count_lines(file) > MAX_LINE_COUNT and len(file.rows) > 1:
            file.rows.pop()
        file.measure_tolerances()

    def get_docstring(self) -> str:
        """Return the documentation of the API, followed by that of the function or module of the same name."""
        name = self.converter.api.short_name.strip("_")
        module_class = next(
            (value for key, value in vars(torch.nn).items() if key.lower() == name.replace("_", "")), None
        )
        documented = [self.converter.api.callee, getattr(torch, name, None), module_class]
        return "\n".join(str(item.__doc__) for item in documented if item is not None)

    def format_file(self, file: OperatorFile) -> str:
        """Return the source of `file`."""
        return format_draft(self.converter.api.name, self.converter.generator.environment, file.build_parts())

    def count_lines(self, file: OperatorFile) -> int:
        """Return at least the number of lines that `file` has once it is wrapped."""
        return sum(map(count_wrapped_lines, self.format_file(file).splitlines()))

    def generate_result(self, on_progress: Callable[[], None]) -> tuple[DraftResult, str] | None:
        """Return the result, and a copy of its file with only the first case; None if no call can be tested."""
        converter = self.converter
        if converter.form == "module":
            samples = list(converter.iter_module_info_calls(load_table("common_modules", "module_db")))
        else:
            samples = list(converter.iter_op_info_calls(self.infos))
        if not (basic_row := self.find_basic_row(samples)):
            samples = list(converter.iter_recipe_calls(self.job["calls"]))
            if not (basic_row := self.find_basic_row(samples)):
                return None
        refused_dtypes = self.restrict_to_device(basic_row)
        file = self.build_file(basic_row, samples)
        module = load_test_module(converter.generator.environment, self.format_file(file))
        module.device_type = self.prober.device
        dropped = remove_failures(file, module, on_progress)
        if not (file.rows and file.rows[0].name == "basic"):
            return None
        apply_exclusions(file, set(file.dtypes).difference(*(row.verdict.dtypes for row in file.rows)), ())
        self.shorten_file(file)
        exclusions = apply_exclusions(file, self.job["excluded_dtypes"], self.job["excluded_cases"])
        table_rows = [row for row in file.rows if not row.error]
        cases = [
            {"name": file.get_test_name(scenario), "scenario": scenario, "checks": checks, "origin": "operator"}
            for scenario, checks in file.list_checks().items()
        ]
        table = {**file.describe_table(), "refused_dtypes": refused_dtypes, **exclusions}
        result: DraftResult = {
            "code": self.format_file(file),
            "cases": cases,
            "dropped": dropped,
            "operator_table": table,
        }
        first_row = replace(
            table_rows[0], verdict=replace(table_rows[0].verdict, dtypes=table_rows[0].verdict.dtypes[:1])
        )
        short_file = replace(file, rows=[first_row, *(row for row in file.rows if row.error)][:2])
        return {**result, **file.build_parts()}, self.format_file(short_file)


def generate_operator_file(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, job: GenerationSpec, device: str
) -> DraftResult | None:
    """Return the differential test file of `api`, validated on the CPU and on the device type `device`.

    Return None if `api` is not a tensor operator or a module, or if none of its calls can be tested. A call that
    crashes the process is skipped in a new one, up to `MAX_CRASH_COUNT` times.
    """
    infos = find_op_infos(api, load_table("common_methods_invocations", "op_db"))
    if not is_tensor_operator(api, infos):
        return None
    load_table("common_modules", "module_db")
    converter = SampleConverter(CallGenerator(api, recipes, environment))
    crashing_sources: set[str] = set()
    for _ in range(MAX_CRASH_COUNT + 1):
        with tempfile.TemporaryFile() as journal:
            generate = functools.partial(
                _generate_with_journal, converter, infos, job, device, journal, crashing_sources
            )
            for outcome in run_in_isolation(generate):
                return outcome and _add_detected_faults(api, recipes, environment, *outcome)
            crashing_sources.update(read_items(journal)[-1:])
    return None


def _generate_with_journal(
    converter: SampleConverter,
    infos: list[Any],
    job: GenerationSpec,
    device: str,
    journal: Any,
    skipped_sources: set[str],
) -> Iterator[tuple[DraftResult, str] | None]:
    """Yield the outcome of the builder. Each call is first written to `journal`, or raises if it is skipped."""
    start_step = functools.partial(watchdog.start_step, MAX_CALL_CPU_SECONDS)

    def announce_call(source: str) -> None:
        """Raise `RuntimeError` if `source` is skipped, and otherwise write it to the journal."""
        if source in skipped_sources:
            raise RuntimeError("npubook: the call crashed an earlier process")
        write_item(journal, source)
        start_step()

    start_step()
    yield OperatorFileBuilder(converter, infos, job, CaseProber(device, announce_call)).generate_result(start_step)


def _add_detected_faults(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, result: DraftResult, short_code: str
) -> DraftResult:
    """Return `result` with the `faults` that each test detects in `short_code`, its file with only the first case."""
    cases = [case for case in result["cases"] if f"def {case['name']}(" in short_code]
    faults = {case["name"]: _FAULTS.get(case["scenario"], ("wrong_once",)) for case in cases}
    problems = get_rejection_reasons(api, recipes, environment, short_code, faults)
    for case in cases:
        case["faults"] = () if case["name"] in problems else faults[case["name"]]
    return result
