"""Finds the invalid calls of an operator that every device must reject before it launches a kernel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from .calls import OperatorCall, TensorSpec
from .probing import CaseProber
from .variation import TableRow, Variation

MAX_ERROR_COUNT = 5
_ERROR_TYPES = ("RuntimeError", "IndexError", "ValueError", "AssertionError")
_BACKEND_MESSAGE = re.compile(
    r"(?i)not implemented|cpu|cuda|mkl|dnn|lapack|internal assert|npubook|device|(?<!dimension )out of (bounds|range)"
    r"|memory location|expected scalar type|primitive"
)
_FILLER_WORD = re.compile(
    r"an?|the|to|be|of|is|are|must|should|expect\w*|but|got|for|and|in|with|that|torch|ha[sv]e?|it|by|or"
)


def iter_error_variations(call: OperatorCall, rows: Sequence[TableRow]) -> Iterator[Variation]:
    """Yield invalid forms of the basic `call` and of the calls in the validated `rows`."""
    calls = [call, *(row.call for row in rows if row.category in ("option", "out"))]
    for argument, source in ((argument, item) for item in calls for argument in item.arguments):
        name, literal = argument.name, argument.literal
        if re.fullmatch(r"dim\d?|axis", name) and type(literal) is int:
            yield Variation(f"{name}_out_of_range", "invalid_dim", 0, [source.bind_argument(name, "9")], name)
        elif name == "dim" and isinstance(literal, tuple):
            yield Variation("repeated_dim", "invalid_dim", 3, [source.bind_argument(name, "(0, 0)")], name)
        elif isinstance(literal, str):
            yield Variation(
                f"invalid_{name.lower()}", "invalid_option", 1, [source.bind_argument(name, '"invalid"')], name
            )
        elif name == "out" and isinstance(argument.value, TensorSpec) and not argument.value.dtype:
            invalid_call = source.bind_argument(name, argument.value.copy_with(dtype="int32"))
            yield Variation("out_of_integer_dtype", "invalid_dtype", 2, [invalid_call], name)
        elif type(literal) in (int, float) and not argument.is_for_constructor:
            yield Variation(f"negative_{name.lower()}", "invalid_option", 3, [source.bind_argument(name, "-1")], name)
            if source is call and type(literal) is int:
                yield Variation(
                    f"{name.lower()}_too_large", "invalid_option", 3, [source.bind_argument(name, "99")], name
                )
    for index, (name, spec) in reversed(list(enumerate(call.named_tensors))):
        if spec.shape and not spec.data:
            shapes = [(*spec.shape[:axis], size + 1, *spec.shape[axis + 1 :]) for axis, size in enumerate(spec.shape)]
            resized_calls = [call.update_tensors([index], shape=shape, prepare="") for shape in reversed(shapes)]
            yield Variation(f"mismatched_{name.lower()}", "invalid_shape", 0.5 + 3 * (index == 0), resized_calls, name)
    for index in call.operand_indices[:1]:
        name, spec = call.named_tensors[index]
        reshaped_calls = [call.update_tensors([index], shape=shape, prepare="") for shape in ((), (2, 2, *spec.shape))]
        yield Variation(f"invalid_{name.lower()}_rank", "invalid_shape", 2, reshaped_calls, name)
        empty_call = call.update_tensors([index], shape=(*spec.shape[:-1], 0), prepare="")
        yield Variation(f"empty_{name.lower()}", "invalid_shape", 2.5, [empty_call] * (len(call.tensors) == 1), name)


def _catch_error(prober: CaseProber, call: OperatorCall, dtype: str, device: str = "cpu") -> Exception | None:
    """Return the exception that `call` raises, or None."""
    try:
        prober.run_call(call, dtype, device=device)
    except Exception as error:
        return error
    return None


def _get_portable_error(prober: CaseProber, call: OperatorCall, dtype: str) -> Exception | None:
    """Return the exception of `call`, unless it depends on the backend or on the values of the tensors."""
    error = _catch_error(prober, call, dtype)
    if error is None or type(error).__name__ not in _ERROR_TYPES or _BACKEND_MESSAGE.search(str(error)):
        return None
    neutral_call = call.map_tensors(lambda _, spec: TensorSpec(spec.shape, spec.dtype, (0, 1), is_index=spec.is_index))
    if str(_catch_error(prober, neutral_call, dtype)) != str(error):
        return None
    device_error = _catch_error(prober, call, dtype, prober.device)
    return error if isinstance(device_error, type(error)) else None


def _name_error(message: str) -> str:
    """Return a case name made of the first significant words of the error `message`."""
    text = re.sub(r"^[\w.]+(\(\))?:", "", message.partition("\n")[0]).lower()
    return "_".join([word for word in re.findall(r"\b[a-z][a-z_]+\b", text) if not _FILLER_WORD.fullmatch(word)][:4])


def find_error_rows(
    prober: CaseProber, variations: Iterable[Variation], upstream_calls: Iterable[tuple[OperatorCall, str]], dtype: str
) -> list[TableRow]:
    """Return rows with distinct messages for `variations`, and for `upstream_calls` that raise the expected message."""
    patterns = dict(upstream_calls)
    candidates = [*variations, *(Variation("", "upstream_error", 1.5, [call]) for call in patterns)]
    rows: dict[str, TableRow] = {}
    messages = set()
    for variation in sorted(candidates, key=lambda variation: variation.priority):
        for call in () if variation.name in rows else variation.calls:
            error = _get_portable_error(prober, call, dtype)
            if error and re.search(patterns.get(call) or "", str(error)):
                name, words = variation.name or _name_error(str(error)), re.sub(r"[\W\d]+", " ", str(error))[:60]
                if name and words not in messages:
                    rows.setdefault(
                        name,
                        TableRow(
                            name, variation.input_class, call, subject=variation.subject, error=type(error).__name__
                        ),
                    )
                    messages.add(words)
                break
    return list(rows.values())
