"""Fills the table of cases: validates variations of the basic call in order of priority until the file is full."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import torch

from ..live_api import LiveParameter
from . import operands, shapes
from .basis import MATRIX_FUNCTIONS, BasisFinder, has_unspecified_option, mark_constant_parameters, returns_tensor
from .calls import OperatorCall, format_call
from .execution import COMPLEX, CallTrace, Observation, WorkLimitError, is_inexact
from .options import iter_option_variations, label_value, list_features
from .probing import CaseProber, Verdict, is_finite, measure_error
from .traits import is_random_call
from .variation import TableRow, Variation

MAX_ALTERNATIVE_COUNT = 3
"""The number of valid forms of a variation that are compared."""
_COMBINED_CASES = (
    r"broadcast_\w+|zero_dim|large|out",
    r"empty(_dim_0)?|nan|python_float_\w+|channels_last",
    r"empty_dim_[1-9]|rank_[16]|infinity|expanded_\w+",
)
"""For each combination of options, the cases that are repeated with it."""


class TableBuilder:
    """Builds the `rows` of a table, which start with `basic_row`.

    Attributes:
        free_line_count: The number of lines that further rows may take.
    """

    def __init__(
        self, prober: CaseProber, basic_row: TableRow, count_lines: Callable[[TableRow], int], free_line_count: int
    ) -> None:
        """Store `count_lines`, which returns the number of lines of a row in the file."""
        self.prober, self.basic_row, self.rows = prober, basic_row, [basic_row]
        self._count_lines, self.free_line_count = count_lines, free_line_count
        self._dtypes = basic_row.verdict.dtypes
        self._constant_names = {name for name, spec in basic_row.call.named_tensors if not spec.is_differentiable}
        self._tried_calls = {basic_row.call}
        self._basic_observation = prober.run_call(basic_row.call, self._dtypes[0])

    @property
    def _max_row_line_count(self) -> int:
        """The number of lines that the next row may take."""
        return min(self.free_line_count, max(3, self._count_lines(self.basic_row) + 1))

    def fill_table(
        self, parameters: Sequence[tuple[LiveParameter, bool]], docstring: str, samples: Sequence[OperatorCall]
    ) -> None:
        """Add the variations of the basic call, its combinations with options, and the informative `samples`."""
        call = self.basic_row.call
        variations = [*iter_option_variations(call, parameters, docstring), *self._iter_input_variations(call)]
        variations.sort(key=lambda variation: variation.priority)
        list_samples = functools.partial(self._iter_sample_variations, samples, parameters)
        stages: dict[float, Callable[[], Iterable[Variation]]] = {
            1: self._iter_other_dtype_variations,
            1.2: lambda: itertools.islice(list_samples(needs_new_option=True), 6),
            1.5: lambda: itertools.chain(self._iter_combinations(0), self._iter_boundaries()),
            1.8: self._iter_overload_variations,
            2.2: lambda: self._iter_combinations(1),
            2.6: lambda: itertools.islice(list_samples(needs_new_option=False), 4),
            3: lambda: self._iter_combinations(2),
            9: lambda: itertools.islice(list_samples(needs_new_option=False), 8),
        }
        for max_priority, iter_derived_variations in stages.items():
            self._add_variations([variation for variation in variations if variation.priority <= max_priority])
            variations = [variation for variation in variations if variation.priority > max_priority]
            self._add_variations(iter_derived_variations() if self.free_line_count else ())

    def _iter_input_variations(self, call: OperatorCall) -> Iterator[Variation]:
        """Yield the variations of the tensors of `call`."""
        prober, traits = self.prober, self.prober.traits
        yield from shapes.iter_shape_variations(call, self._dtypes[0])
        yield from shapes.iter_broadcast_variations(call)
        yield from operands.iter_layout_variations(call, traits.is_pointwise)
        yield from operands.iter_scalar_variations(call, prober, self._dtypes)
        yield from operands.iter_dtype_variations(call, prober, self._dtypes)
        yield from operands.iter_out_variations(call, prober, self._dtypes)
        if not traits.is_random:
            yield from operands.iter_value_variations(call, traits)
            yield from operands.iter_signed_zero_variations(call, prober) if call.wrapper == "{}" else ()

    def _iter_other_dtype_variations(self) -> Iterator[Variation]:
        """Yield a variation for the dtypes for which the basic call has ties, overflows or is inaccurate."""
        call, verdict = self.basic_row.call, self.basic_row.verdict
        dtypes = [dtype for dtype in verdict.unspecified_dtypes if self.prober.is_accepted(call, dtype)]
        calls = [call.update_tensors(call.operand_indices, bounds=bounds) for bounds in ((1, 3), (0, 2), (-1, 1))]
        yield Variation("other_dtypes", "basic", 1, calls, dtypes=dtypes, gradient_dtypes=[])

    def _iter_combinations(self, round_index: int) -> Iterator[Variation]:
        """Yield variations of a call in which as many options as possible have their `round_index`th tested value."""
        basic_call = call = self.basic_row.call
        option_rows = [
            row
            for row in self.rows
            if row.category == "option" and row.subject not in ("dtype", "inplace", "training", "")
        ]
        subjects = list(dict.fromkeys(row.subject for row in option_rows))
        subjects = subjects[round_index:] + subjects[:round_index]
        for subject in sorted(subjects, key=lambda name: basic_call.get_argument(name) is not None):
            arguments = [row.call.get_argument(subject) for row in option_rows if row.subject == subject]
            argument = arguments[round_index % len(arguments)]
            if argument and (combined := call.bind_argument(subject, argument.value, argument.is_for_constructor)):
                is_short = len(format_call(combined)) <= max(100, len(format_call(basic_call)) + 55)
                if is_short and self._is_informative(combined) and not has_unspecified_option(combined):
                    call = combined
        if call != basic_call:
            yield Variation(f"combined_options_{round_index + 1}", "option", 0, [call])
            for variation in self._iter_input_variations(call):
                if re.fullmatch(_COMBINED_CASES[round_index], variation.name):
                    yield replace(variation, name=f"{variation.name}_with_options")

    def _iter_overload_variations(self) -> Iterator[Variation]:
        """Yield the main variations of a second operand that a row has and the basic call lacks."""
        rows = (row for row in self.rows if row.category == "option" and len(row.call.operand_indices) == 2)
        for row in itertools.islice(rows, len(self.basic_row.call.operand_indices) == 1):
            for variation in self._iter_input_variations(row.call):
                if variation.subject == row.subject and variation.priority <= 1.5:
                    yield variation

    def _iter_boundaries(self) -> Iterator[Variation]:
        """Yield an accumulating call with duplicate indices, and the 0-dim case with zero for each integer argument."""
        for row in [row for row in self.rows if row.name == "accumulate_true" or row.subject == "reduce"][:1]:
            indices = [index for index, spec in enumerate(row.call.tensors) if spec.unique_prepare]
            calls = [row.call.update_tensors(indices, bounds=(0, 2), unique_prepare="")]
            yield Variation(f"{row.name}_with_repeated_indices", "repeated", 0, calls, row.subject)
        for row in [row for row in self.rows if row.name == "zero_dim"]:
            for argument in row.call.arguments:
                if type(argument.literal) is int:
                    calls = [row.call.bind_argument(argument.name, "0")]
                    yield Variation(f"zero_dim_{argument.name}_zero", "zero_dim", 0, calls, argument.name)

    def _iter_sample_variations(
        self, samples: Sequence[OperatorCall], parameters: Sequence[tuple[LiveParameter, bool]], needs_new_option: bool
    ) -> Iterator[Variation]:
        """Yield the `samples` that have the most classes of argument values which no row has yet.

        With `needs_new_option`, only a mode and a parameter that no row varies count as new.
        """
        defaults = {parameter.name: (parameter.default or "").replace("'", '"') for parameter, _ in parameters}
        seen_features = {(name, label_value(value)) for name, value in defaults.items()}
        pending: dict[frozenset[tuple[str, str]], OperatorCall] = {}
        for sample in samples:
            arguments = (
                item for item in sample.arguments if not (item.by_keyword and defaults.get(item.name) == item.value)
            )
            sample = sample.copy_with(arguments=tuple(arguments))
            if all(spec.element_count <= shapes.LARGE_ELEMENT_COUNT for spec in sample.tensors) and (
                not needs_new_option or all(spec.element_count > 1 for spec in sample.tensors[:1])
            ):
                pending.setdefault(frozenset(list_features(sample)), sample)
        for _ in range(40):
            seen_features.update(*(list_features(row.call) for row in self.rows))
            if needs_new_option:
                known_names = {row.subject for row in self.rows} | {item.name for item in self.basic_row.call.arguments}
                modes = {
                    (item.name, label_value(item.value))
                    for sample in samples
                    for item in sample.arguments
                    if isinstance(item.literal, str)
                }
                seen_features.update(item for items in pending for item in items - modes if item[0] in known_names)
            features = max(
                pending,
                key=lambda item: (
                    (len(item - seen_features) - len(item) / 9, len(item - seen_features))
                    if item - seen_features
                    else (-99, 0)
                ),
                default=None,
            )
            if features is None or features <= seen_features:
                return
            sample, new_features = pending.pop(features), features - seen_features
            calls = list(BasisFinder(self.prober).adapt_sample(sample, self.basic_row.call, self._dtypes[0]))
            labels = [
                (item.name, label) for item in sample.arguments for name, label in new_features if name == item.name
            ]
            labels.sort(key=lambda pair: bool(re.fullmatch(r"\dd", pair[1])))
            name, label = labels[0]
            input_class = "empty" if label == "empty" else "rank" if re.fullmatch(r"\dd", label) else "option"
            if calls:
                yield Variation(f"{name}_{label}".lower(), input_class, 0, calls, name)

    def _is_informative(self, call: OperatorCall) -> bool:
        """Return whether `call` is valid, has finite results, and is random only if the basic call is."""
        observation = self.prober.try_call(call, self._dtypes[0])
        if not (observation and is_finite(observation["results"])):
            return False
        return self.prober.traits.is_random or not is_random_call(call, self._dtypes[0])

    def _add_variations(self, variations: Iterable[Variation]) -> None:
        """Add a row for each of `variations` that is valid and fits."""
        for variation in variations:
            if not self.free_line_count:
                return
            is_new = all(row.name != variation.name for row in self.rows)
            row = self._validate_variation(variation) if is_new else None
            if row and (line_count := self._count_lines(row)) <= self._max_row_line_count:
                self.rows.append(row)
                self.free_line_count -= line_count

    def _validate_variation(self, variation: Variation) -> TableRow | None:
        """Return the row of that form of `variation` which is valid for the most dtypes, or None."""
        dtypes = [dtype for dtype in self._dtypes if variation.dtypes is None or dtype in variation.dtypes]
        dtypes = list(variation.dtypes or ()) if variation.input_class == "basic" else dtypes
        best: tuple[OperatorCall, Verdict] | None = None
        for call in itertools.islice(self._iter_runnable_calls(variation, dtypes), MAX_ALTERNATIVE_COUNT):
            verdict = self.prober.probe_forward(call, dtypes)
            if len(verdict.dtypes) > (len(best[1].dtypes) if best else 0):
                best = call, verdict
            if not set(verdict.unspecified_dtypes) - {"bool", "uint8", *COMPLEX}:
                break
        if best is None:
            return None
        call, verdict = best
        gradient_dtypes = self.basic_row.verdict.gradient_dtypes if variation.gradient_dtypes is None else []
        if gradient_dtypes and variation.input_class in ("option", "rank"):
            names = BasisFinder(self.prober).find_constant_parameters(call, verdict.dtypes[0])
            self._constant_names |= names.difference(name for name, _ in self.basic_row.call.named_tensors)
            call = mark_constant_parameters(call, names)
        if gradient_dtypes and not self.prober.is_accepted(call, verdict.dtypes[0], backward=True):
            gradient_dtypes = []
        is_accumulated = variation.input_class == "large" and self.prober.traits.scatters_gradients
        self.prober.probe_backward(call, verdict, gradient_dtypes[:1] if is_accumulated else gradient_dtypes)
        if variation.has_layouts:
            self.prober.probe_layouts(call, verdict)
        return TableRow(variation.name, variation.input_class, call, verdict, variation.subject)

    def _iter_runnable_calls(self, variation: Variation, dtypes: Sequence[str]) -> Iterator[OperatorCall]:
        """Yield the new forms of `variation` that the CPU and the device run with the first of `dtypes`."""
        for call in variation.calls if dtypes else ():
            call = mark_constant_parameters(call, self._constant_names)
            if call in self._tried_calls or not self._is_admissible(call, variation):
                continue
            shortest_row = replace(self.basic_row, name=variation.name, call=call)
            if self._count_lines(shortest_row) > self._max_row_line_count:
                continue
            self._tried_calls.add(call)
            if variation.input_class == "large" and not self._is_affordable(call, dtypes[0]):
                continue
            observation = self.prober.try_call(call, dtypes[0]) or {"results": [], "inputs": []}
            results = observation["results"]
            if not (
                results and self._is_specified(variation, results) and self._is_effective(variation, call, observation)
            ):
                continue
            if self.prober.is_accepted(call, dtypes[0]):
                yield call
                if variation.input_class == "option" and len(call.operand_indices) > 1:
                    yield call.update_tensors(call.operand_indices[-1:], bounds=(1, 5))  # no division by zero
                if self.prober.traits.selects_elements and len(results) > 1 and variation.subject != "out":
                    yield call.copy_with(wrapper="{}[0]")  # the values are specified even if the indices are not

    def _is_admissible(self, call: OperatorCall, variation: Variation) -> bool:
        """Return whether `call`, a form of `variation`, has well-formed arguments of moderate size."""
        if has_unspecified_option(call) or any(
            spec.prepare in MATRIX_FUNCTIONS and len(spec.shape) < 2 for spec in call.tensors
        ):
            return False
        if self.prober.traits.is_fft and not all(spec.element_count for spec in call.tensors):
            return False
        if call.get_literal("driver") != self.basic_row.call.get_literal("driver"):
            return False
        if self.prober.traits.is_random and variation.input_class == "large":
            return variation.name != "large"  # the basic call is large
        return variation.input_class == "large" or all(spec.element_count <= 50_000 for spec in call.tensors)

    def _is_effective(self, variation: Variation, call: OperatorCall, observation: Observation) -> bool:
        """Return False if `variation` only sets a number or the evaluation mode, which does not change the results."""
        literal = call.get_literal(variation.subject)
        is_number = type(literal) in (int, float, tuple) and "dim" not in variation.subject
        if variation.input_class != "option" or variation.dtypes or not (is_number or call.is_eval):
            return True
        if not returns_tensor(observation["results"]):
            return True
        values, basic_values = ([*item["results"], *item["inputs"]] for item in (observation, self._basic_observation))
        return len(values) != len(basic_values) or any(map(measure_error, values, basic_values))

    def _is_affordable(self, call: OperatorCall, dtype: str) -> bool:
        """Return False if the large `call` is known to have a much larger tensor, or to run too many operators."""
        devices = ("meta", *[self.prober.device] * (call.form == "module"))  # a device may decompose a fused module
        for device in () if self.prober.traits.is_pointwise else devices:
            try:
                CallTrace(call, dtype, device, is_limited=True)
            except WorkLimitError:
                return False
            except Exception:  # the meta device lacks some operators
                continue
        return True

    def _is_specified(self, variation: Variation, results: Sequence[object]) -> bool:
        """Return whether all algorithms for the operator agree on the non-finite values among `results`."""
        traits = self.prober.traits
        tensors = [result for result in results if isinstance(result, torch.Tensor) and is_inexact(result)]
        if variation.input_class in ("nan", "infinity") and traits.has_many_algorithms:
            is_all_nan = bool(tensors) and all(tensor.isnan().all() for tensor in tensors)
            return is_all_nan and not traits.is_linear_algebra
        if variation.input_class == "option" and variation.dtypes is None:
            return not any(tensor.numel() and tensor.isnan().all() for tensor in tensors) and (
                is_finite(tensors) or not traits.has_many_algorithms
            )
        return is_finite(tensors) or not traits.has_many_algorithms
