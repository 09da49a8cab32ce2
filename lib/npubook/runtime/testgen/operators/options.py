"""The variations of a call's options: each literal mode, and the boundary values of numbers, dimensions and lists."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..live_api import LiveParameter
from .calls import Argument, OperatorCall, TensorSpec, Value, iter_tensors
from .variation import Variation

MAX_MODE_COUNT = 16
_SKIPPED_PARAMETERS = re.compile(
    r"_.*|out|device|layout|pin_memory|requires_grad|generator|names|cudnn_enabled|size_average|reduce|sorter|driver"
)
_DIM_PARAMETER = re.compile(r"(start_|end_)?dims?\d?|axis\d?|source|destination")
_NONZERO_PARAMETER = re.compile(r"groups|heads?$|stride|dilation|kernel|step|factor|chunks|eps")
_SIGNED_PARAMETER = re.compile(r"min|max|value|val$|alpha|beta|slope|^p$|ord|threshold|other|exponent|start|end|mean")
_QUOTED_WORD = re.compile(r"""['"`]([a-zA-Z][\w-]{0,15})['"`]""")
_ARGUMENT_LISTS = {
    "dtype": ("torch.float32", "torch.float16", "torch.int32", "torch.float64"),
    "memory_format": ("torch.contiguous_format", "torch.preserve_format"),
}
_NUMBER_LABELS = {"0": "zero", "0.0": "zero", "1": "one", "1.0": "one", "inf": "infinity", "-inf": "negative_infinity"}


def _parse_literal(source: str | None) -> Any:
    """Return the value of the literal `source`, or `NotImplemented`."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(source or "")
    return NotImplemented


def label_value(value: Value) -> str:
    """Return the word for `value` in the name of a case, which is equal for values of the same class."""
    if not isinstance(value, str):
        return "tensor"
    literal = _parse_literal(value)
    if value in _NUMBER_LABELS:
        return _NUMBER_LABELS[value]
    if isinstance(literal, (tuple, list)):
        is_negative = any(isinstance(item, (int, float)) and item < 0 for item in literal)
        kind = (
            "empty" if not literal else "negative" if is_negative else "uneven" if len({*map(str, literal)}) > 1 else ""
        )
        return "_".join(filter(None, [kind, "tuple"]))
    if type(literal) in (int, float):
        return "negative" if literal < 0 else "fractional" if literal % 1 else "above_one"
    return re.sub(r"\W+", "_", value.removeprefix("torch.").strip('"')).lower().strip("_")


def _list_dim_values(call: OperatorCall) -> list[str]:
    """Return values for a parameter that names one or several axes of the primary tensor of `call`."""
    rank = len(call.primary.shape) if call.primary else 2
    return ["0", "-1", "(0, -1)", "None", "1", str(-rank), "(1,)", "(1, 0)"]


def _list_number_values(name: str, annotation: str, value: Any) -> list[str]:
    """Return boundary and ordinary values for the numeric parameter `name`, whose current value is `value`."""
    is_real = isinstance(value, float) or re.search("float|number", annotation, re.IGNORECASE)
    if name == "eps":
        return ["0.125"]
    if re.fullmatch(r"p|ord|norm_type", name):
        return ["1", "3", "inf", "0", "0.5", "0.25", "-inf", "-1", "2"]
    if is_real:
        is_signed = _SIGNED_PARAMETER.search(name)
        return ["2", "0.25", *(["-2"] if is_signed else []), "0", "1"]
    current = value if type(value) is int else 1
    return [str(current + 1), "1", "-1", "0", "2", "3", f"({max(current, 1)}, {max(current, 1) + 1})"]


def _list_tuple_values(value: Sequence[Any]) -> list[str]:
    """Return tuples of numbers that differ from `value` in their sign, order or one element."""
    if not value or not all(type(item) in (int, float) for item in value):
        return []
    *head, last = value
    tuples = [
        (*head, last + 1),
        (*head, -1),
        (1,) * len(value),
        (*head, 0),
        tuple(value[::-1]),
        (2, *value),
        tuple(head),
    ]
    return list(map(str, tuples))


def _list_tensor_values(name: str, call: OperatorCall) -> list[Value]:
    """Return tensors that may fit the optional parameter `name` of `call`."""
    primary = call.primary or TensorSpec((3,))
    sizes = [size for spec in call.tensors[::-1] for size in spec.shape]
    shapes = [*(spec.shape for spec in call.tensors), *((size,) for size in sizes)]
    shapes = shapes[::-1] if re.search("bias|weight", name) else shapes
    bounds = (0.5, 2) if re.search("weight|var", name) else primary.bounds if primary.is_operand else (-1, 1)
    return [TensorSpec(shape, "bool" * ("mask" in name), bounds) for shape in dict.fromkeys(shapes)]


def list_option_values(parameter: LiveParameter, call: OperatorCall, docstring: str) -> list[Value]:
    """Return candidate values for `parameter` in `call`, the most informative first. Many may be invalid."""
    name, annotation, argument = parameter.name, parameter.annotation, call.get_argument(parameter.name)
    current = argument.literal if argument else _parse_literal(parameter.default)
    values: list[Value] = []
    if name in _ARGUMENT_LISTS:
        return [] if argument and argument.value == "make.dtype" else list(_ARGUMENT_LISTS[name])
    if _DIM_PARAMETER.fullmatch(name) and not (argument and argument.literal is NotImplemented):
        values += _list_tuple_values(current)[1::3] if isinstance(current, tuple) else []
        return [*values, *_list_dim_values(call)]
    if isinstance(current, bool) or re.search(r"\bbool\b", annotation):
        return [str(not current)] if isinstance(current, bool) else ["True", "False"]
    if isinstance(current, str) or re.search(r"\bstr\b", annotation):
        entry = re.split(rf"(?m)^\s*{name}\b(?: ?\(.*\))?:", docstring)[-1]
        values += [f'"{word}"' for word in dict.fromkeys(_QUOTED_WORD.findall(f"{entry} {docstring}"))][:MAX_MODE_COUNT]
    if isinstance(current, (tuple, list)) and current:
        values += _list_tuple_values(current)
    if type(current) in (int, float) or re.search(r"int|float|number|_size_|ratio", annotation, re.IGNORECASE):
        values += _list_number_values(name, annotation, current)
    elif not annotation and current is None:
        values += ["2", "0.25", "True"]
    if not argument and ("Tensor" in annotation or not annotation) and current in (None, NotImplemented):
        values += _list_tensor_values(name, call)
    if current is not None and argument and (parameter.default == "None" or "Optional" in annotation):
        values.append("None")
    return [
        value for value in values if not (_NONZERO_PARAMETER.search(name) and re.search(r"\b0\b(?!\.)", str(value)))
    ]


def _get_priority(name: str, value: Value, order: int) -> float:
    """Return the priority of the `order`th value of the parameter `name`."""
    if not isinstance(value, str) or value.startswith('"') or value in ("True", "False"):
        return 1
    if _DIM_PARAMETER.fullmatch(name):
        return 1 if value in ("0", "None") or "-" in value else 1.7
    return 1.05 + 0.3 * order


def iter_option_variations(
    call: OperatorCall, parameters: Sequence[tuple[LiveParameter, bool]], docstring: str
) -> Iterator[Variation]:
    """Yield a variation of `call` for each class of value of each of `parameters`.

    Each parameter comes with whether a module's constructor has it. An option that needs a dimension or a NaN gets one.
    """
    names = {parameter.name for parameter, _ in parameters}
    for parameter, is_for_constructor in parameters:
        name, argument = parameter.name, call.get_argument(parameter.name)
        is_tensor = argument and any(iter_tensors(argument.value))
        if (
            _SKIPPED_PARAMETERS.fullmatch(name)
            and not (argument and name == "reduce")
            and "str" not in parameter.annotation
        ):
            continue
        if is_tensor or name in ("device", "driver") or (is_for_constructor and name == "dtype"):
            continue
        current = argument.value if argument else (parameter.default or "").replace("'", '"')
        values_by_label: dict[str, list[Value]] = {}
        for value in list_option_values(parameter, call, docstring):
            literal = _parse_literal(value) if isinstance(value, str) else NotImplemented
            is_current = value == current or (literal is not NotImplemented and literal == _parse_literal(str(current)))
            if not is_current or (name == "dim" and literal is None and not argument):
                values_by_label.setdefault(label_value(value), []).append(value)
        base, dtypes = call, None
        if "nan" in name.split("_") or name.endswith("inf"):
            base = call.update_tensors(call.operand_indices[:2], special="[nan]" if "nan" in name else "[inf, -inf]")
            dtypes = ["float32", "float16", "bfloat16", "float64"]
        for order, (label, values) in enumerate(values_by_label.items()):
            calls = [base.bind_argument(name, value, is_for_constructor) for value in values]
            if "dim" in names and name != "dim" and not call.get_argument("dim"):
                calls += [item.bind_argument("dim", "-1", is_for_constructor) for item in calls]
            priority = _get_priority(name, values[0], order)
            yield Variation(f"{name.lower()}_{label}", "option", priority, calls, name, dtypes)
    if call.form == "module":
        yield Variation("eval_mode", "option", 1.3, [call.copy_with(is_eval=True)], "training")
    if call.get_argument("dtype") and not call.tensors:
        arguments = tuple(item for item in call.arguments if item.name != "dtype")
        yield Variation("default_dtype", "option", 1, [call.copy_with(arguments=arguments)], "dtype", ["float32"])


def list_features(call: OperatorCall) -> set[tuple[str, str]]:
    """Return each parameter of `call` with the class of its value, which for a tensor is its rank and kind of dtype."""

    def classify_argument(argument: Argument) -> str:
        """Return the class of the value of `argument`."""
        specs = list(iter_tensors(argument.value))
        if not specs:
            return label_value(argument.value)
        shape_class = f"{len(specs[0].shape)}d" if all(spec.element_count for spec in specs) else "empty"
        return "_".join(filter(None, [specs[0].dtype, shape_class]))

    return {(argument.name, classify_argument(argument)) for argument in call.arguments}
