"""Builds the source of assertions that hold for live values.

In this module, `expression` is the source that evaluates to the value in the test.
"""

from __future__ import annotations

import contextlib
import datetime
import inspect
import itertools
import re
from collections import OrderedDict
from typing import Any, NamedTuple
from unittest import mock

import torch

from .executor import SNIPPET_MODULE_NAME
from .literals import MAX_ELEMENT_COUNT, format_literal, format_tensor, quote_string
from .live_api import get_public_name

MAX_LINE_COUNT = 16
STORAGE_TYPES = (torch.UntypedStorage, torch.TypedStorage)
TENSOR_LIKE_TYPES = (torch.Tensor, *STORAGE_TYPES)
SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)
_HALF_DTYPES = (torch.float16, torch.bfloat16)
_LEAF_TYPES = (type(None), bool, int, float, complex, str, bytes, type, torch.dtype, torch.device, torch.Size)


class Assertion(NamedTuple):
    """One assertion statement of a test."""

    kind: str
    """What is checked: `value`, `text`, `line`, `none`, `length`, `type`, `identity`, `alias` or a tensor field."""
    expression: str
    """The source of the actual value."""
    line: str
    """The source of the whole statement."""
    expected: str = ""
    """The source of the expected value. Empty for `assertIsNone` and `assertIn`."""
    tensor_expression: str = ""
    """The tensor or storage whose shape, dtype, layout or elements are checked."""

    @property
    def is_private(self) -> bool:
        """Whether `expression` reads a private attribute, or one with diagnostics such as source locations."""
        path = re.sub(r"^torch\._C\._functorch\.", "", self.expression)
        return bool(re.search(r"\._(?!_)|_to_stack\b", path)) or self.is_diagnostic

    @property
    def is_diagnostic(self) -> bool:
        """Whether `expression` reads statistics, a cache key or source locations, which are no part of a contract."""
        return bool(re.search(r"\.(\w*(_slocs?|counter|_to_scope|cache_key)|hit|miss)\b", self.expression))

    @property
    def is_strong(self) -> bool:
        """Whether it checks more than a type, a size or a format."""
        return self.kind in ("value", "text", "identity", "device")

    @property
    def reads_output(self) -> bool:
        """Whether `expression` mentions `output`, the variable that a follow-up assigns."""
        return "output" in self.expression

    @property
    def uses_device(self) -> bool:
        """Whether it refers to the device under test."""
        return "device_type" in self.line

    @property
    def has_tensor_literal(self) -> bool:
        """Return whether `line` contains `torch.tensor`."""
        return "torch.tensor" in self.line

    @property
    def mentions_nan(self) -> bool:
        """Return whether `line` contains the substring `nan`, even inside an identifier."""
        return "nan" in self.line

    @property
    def has_non_finite_literal(self) -> bool:
        """Return whether `line` contains the string literal `"nan"`, `"inf"` or `"-inf"`."""
        return bool(re.search(r'"(nan|-?inf)"', self.line))

    @property
    def expects_uniform_tensor(self) -> bool:
        """Whether it expects a tensor of several equal elements."""
        elements = re.findall(r"True|False|-?\d[\d.]*", self.expected.partition("dtype")[0]) * self.has_tensor_literal
        return len(elements) > 1 and len(set(elements)) == 1

    @property
    def expects_uniform_mask(self) -> bool:
        """Whether it expects a boolean tensor of several equal elements, which a constant function would also give."""
        return self.expects_uniform_tensor and bool(re.search("True|False", self.expected))

    @property
    def expects_zeros(self) -> bool:
        """Whether it expects a list or tuple that has only zeros, as an unset offset has."""
        return bool(re.fullmatch(r"[(\[](0,? ?)+[)\]]", self.expected))

    @property
    def expects_device_class(self) -> bool:
        """Whether it expects a class such as `torch.FloatTensor`, of which each device has its own."""
        return bool(re.search(r'torch\.[A-Z]\w+(?<!ed)(Storage|Tensor)"?\)$', self.line))

    def expects_empty_or(self, *sources: str) -> bool:
        """Return whether `expected` has only punctuation, as `[]` and `""` do, or is one of `sources`."""
        return self.expected in sources or bool(re.fullmatch(r"\W+", self.expected))


def is_mock(value: Any) -> bool:
    """Return whether `value` is a mock of `unittest.mock`."""
    return issubclass(type(value), mock.Mock)


def format_tolerance(expected: str, dtype: Any = None) -> str:
    """Return the `atol` and `rtol` arguments for the source `expected`, of a tensor of `dtype` or a Python value.

    The result is empty if all numbers have few digits, and so are presumably exact, or if the default tolerance of
    `assertEqual` for `dtype` covers the rounding of `expected`. Double precision gets the default of single precision,
    in which an NPU computes it.
    """
    if not re.search(r"\.\d{4}|\d\.\d{3}|\d\d\.\d\d\d|\d{3}\.\d|e-", re.sub(r"\.(12|37|62|87)5\b", "", expected)):
        return ""
    if dtype in (torch.float64, torch.complex128):
        return ", atol=1e-5, rtol=1.3e-6"
    return "" if dtype else ", atol=0, rtol=1e-4"


def build_equality(kind: str, expression: str, expected: str, dtype: Any = None) -> Assertion:
    """Build an `assertEqual` of `expression` and the source `expected`, with a tolerance if it has rounded floats."""
    is_text = re.search(r"[\"'](?!nan|-?inf|\))", expected) and "{" not in expected
    tolerance = "" if is_text else format_tolerance(expected, dtype)
    return Assertion(kind, expression, f"self.assertEqual({expression}, {expected}{tolerance})", expected)


def build_identity(kind: str, expression: str, expected: str) -> Assertion:
    """Build an `assertIs` of `expression` and the source `expected`."""
    return Assertion(kind, expression, f"self.assertIs({expression}, {expected})", expected)


def _build_attribute_equality(expression: str, attribute: str, value: Any) -> Assertion:
    """Build the assertion that `attribute` of the tensor or storage `expression` equals `value`."""
    return build_equality(attribute, f"{expression}.{attribute}", str(value))._replace(tensor_expression=expression)


def build_tensor_assertions(expression: str, tensor: Any) -> list[Assertion]:
    """Build assertions on the shape, the dtype and, last, the elements of `tensor`, whose source is `expression`.

    A nested, quantized, sparse or named tensor is checked through its plain dense form. The elements are sampled above
    `MAX_ELEMENT_COUNT`, and omitted for a meta, empty or float8 tensor, or if they have no literal. A dense
    tensor of more than 4000 elements gives no assertions.
    """
    if tensor.is_nested:
        parts = [(f"{expression}.unbind()[{index}]", part) for index, part in enumerate(tensor.unbind()[:2])]
        return [assertion for path, part in parts for assertion in build_tensor_assertions(path, part)]
    if tensor.is_quantized:
        dtype = _build_attribute_equality(expression, "dtype", tensor.dtype)
        return [dtype, *build_tensor_assertions(f"{expression}.dequantize()", tensor.dequantize())]
    if tensor.layout != torch.strided:
        dense = [] if tensor.is_meta else build_tensor_assertions(f"{expression}.to_dense()", tensor.to_dense())
        return [_build_attribute_equality(expression, "layout", tensor.layout), *dense]
    if any(getattr(tensor, "names", ())):
        names = build_equality("value", f"{expression}.names", str(format_literal(tensor.names)))
        return [names, *build_tensor_assertions(f"{expression}.rename(None)", tensor.rename(None))]
    if tensor.numel() > 4000:  # such as a generator's state, whose size depends on the device
        return []
    shape = _build_attribute_equality(expression, "shape", tuple(tensor.shape))
    assertions = [shape, _build_attribute_equality(expression, "dtype", tensor.dtype)]
    if torch._C._functorch.is_batchedtensor(tensor):
        return [*assertions, *_build_batch_assertions(expression, tensor)]
    if tensor.is_meta or not tensor.numel() or "float8" in str(tensor.dtype):
        return assertions
    sample = expression
    if tensor.numel() > MAX_ELEMENT_COUNT:
        step = tensor.numel() // 6 | 1
        sample, tensor = f"{expression}.flatten()[::{step}]", tensor.flatten()[::step]
    if expected := format_tensor(tensor, 4 if tensor.dtype in _HALF_DTYPES else 7):
        elements = build_equality("value", sample, expected, tensor.dtype)
        assertions.append(elements._replace(tensor_expression=expression))
    return [build_identity("value", f"{expression}.is_pinned()", "True")] * is_pinned(tensor) + assertions


def is_pinned(value: Any) -> bool:
    """Return whether `value` is a plain tensor in pinned memory, which only a host with an accelerator has."""
    return type(value) is torch.Tensor and torch.accelerator.is_available() and value.is_pinned()


def _build_batch_assertions(expression: str, tensor: Any) -> list[Assertion]:
    """Build assertions on the batch dimension, the level and the underlying elements of the batched `tensor`."""
    functorch, prefix = torch._C._functorch, "torch._C._functorch"
    getters = ("maybe_get_bdim", "maybe_get_level")
    return [
        *(
            build_equality("value", f"{prefix}.{name}({expression})", str(getattr(functorch, name)(tensor)))
            for name in getters
        ),
        *build_tensor_assertions(f"{prefix}.get_unwrapped({expression})", functorch.get_unwrapped(tensor))[2:],
    ]


def _convert_to_builtin(value: Any, depth: int = 3) -> Any:
    """Return `value` with a plain list or dict for each instance of a stateless subclass, down to `depth` levels."""
    if not (depth and isinstance(value, (list, tuple, dict))) or getattr(value, "__dict__", None) or len(value) > 40:
        return value
    if isinstance(value, dict) and not isinstance(value, OrderedDict):
        return {key: _convert_to_builtin(item, depth - 1) for key, item in value.items()}
    items = [_convert_to_builtin(item, depth - 1) for item in value]
    return items if isinstance(value, list) else tuple(items) if type(value) is tuple else value


def _is_symbolic(value: Any) -> bool:
    """Return whether `value` is a sympy expression, a range of them, or a symbolic number."""
    return type(value).__module__.startswith(("sympy", "torch.utils._sympy")) or isinstance(value, SYMBOLIC_TYPES)


def _build_symbolic_container_assertions(expression: str, value: Any) -> list[Assertion]:
    """Build one assertion on the texts of a dict, a sequence or a sequence of tuples that holds symbolic values."""
    if type(value) not in (dict, list, tuple) or len(value) > 16:
        return []
    if isinstance(value, dict):
        rows, template = list(value.items()), "{str(key): str(value) for key, value in %s.items()}"
    elif all(type(item) is tuple for item in value):
        rows, template = list(value), "[tuple(map(str, item)) for item in %s]"
    else:
        rows, template = [(item,) for item in value], "[str(item) for item in %s]"
    items = list(itertools.chain.from_iterable(rows))
    if not (any(map(_is_symbolic, items)) and all(_is_symbolic(item) or type(item) in (int, str) for item in items)):
        return []
    actual = template % expression
    expected = format_literal(eval(template % "container", {"container": value}))
    return [Assertion("value", actual, f"self.assertEqual({actual}, {expected})", expected)] if expected else []


def build_line_assertions(expression: str, text: str) -> list[Assertion]:
    """Build an `assertIn` for each of the longest portable lines of `text`. All but two have the kind `line`.

    A stack trace, which depends on the test runner, is omitted with all that follows it. So is the rest of a line after
    the elements of a tensor, where another device adds its name.
    """
    text = re.split(r'File ".*", line \d', text)[0]
    text = re.sub(r"(?<=\d)(\.?\]+)\).*", r"\1", text) if "tensor(" in text else text
    lines = [line.strip()[:80] for line in text.split("\n") if len(line.strip()) > 8 and format_literal(line[:80])]
    longest = sorted(dict.fromkeys(lines), key=len)[-MAX_LINE_COUNT:]
    return [
        Assertion(
            "value" if line in longest[-2:] else "line",
            expression,
            f"self.assertIn({quote_string(line)}, {expression})",
        )
        for line in dict.fromkeys(lines)
        if line in longest
    ]


def build_leaf_assertions(expression: str, value: Any, device: str) -> list[Assertion] | None:
    """Build assertions for `value`, which the source `expression` gives on `device`, without visiting its members.

    Return None for a container or object without a literal, whose members must be checked instead. Return an empty list
    for a value that cannot be checked, such as a module. An attribute with a host-specific number is only positive.
    """
    if isinstance(value, torch.Tensor):
        with contextlib.suppress(Exception):  # an uninitialized parameter, or a wrapper without data
            return build_tensor_assertions(expression, value)
        return []
    if isinstance(value, torch.device):
        expected_type = "device_type" if value.type == device else quote_string(value.type)
        return [build_equality("device", f"{expression}.type", expected_type)]
    if isinstance(value, STORAGE_TYPES):
        is_typed = isinstance(value, torch.TypedStorage)
        assertions = [_build_attribute_equality(expression, "dtype", value.dtype)] if is_typed else []
        if value.device.type == "meta" or (is_typed and "float8" in str(value.dtype)):
            return assertions
        return assertions + (build_leaf_assertions(f"{expression}.tolist()", value.tolist(), device) or [])
    if value is None:
        return [Assertion("none", expression, f"self.assertIsNone({expression})")]
    if isinstance(value, datetime.timedelta) and not value.microseconds:
        return [build_equality("value", expression, f"datetime.timedelta(seconds={int(value.total_seconds())})")]
    if assertions := _build_symbolic_container_assertions(expression, value):
        return assertions
    if expected := format_literal(_convert_to_builtin(value)):
        build_assertion = build_identity if isinstance(value, (bool, type, type(NotImplemented))) else build_equality
        assertions = [build_assertion("value", expression, expected)]
        # `assertEqual` takes a list or a tuple for a `torch.Size`.
        return assertions + (build_type_assertions(expression, value)[:1] if isinstance(value, torch.Size) else [])
    if isinstance(value, type) and value.__module__ == SNIPPET_MODULE_NAME:
        return [build_equality("value", f"{expression}.__name__", quote_string(value.__name__))]  # from a metaclass
    module_name = type(value).__module__
    if module_name == "unittest.mock":
        return []
    if module_name.startswith("numpy") and hasattr(value, "tolist"):
        return build_leaf_assertions(f"{expression}.tolist()", value.tolist(), device)
    if _is_symbolic(value) or module_name == "datetime" or isinstance(value, BaseException):
        return build_leaf_assertions(f"str({expression})", str(value), device)
    if type(value) in (int, float) and value > 0 and re.fullmatch(r"\w+\.\w+", expression):  # a time or an ID
        return [Assertion("line", expression, f"self.assertGreater({expression}, 0)")]
    if isinstance(value, str):  # too long or host-specific as a whole
        return build_line_assertions(expression, value)
    return [] if isinstance(value, _LEAF_TYPES) or inspect.ismodule(value) or inspect.isroutine(value) else None


def build_type_assertions(expression: str, value: Any) -> list[Assertion]:
    """Build an assertion on the class of `value` if it has a public torch name, and one on its `repr`.

    The `repr` must be one short, host-independent line without a tensor, and have more than the class name.
    """
    assertions = []
    if name := get_public_name(type(value)):
        assertions.append(Assertion("type", expression, f"self.assertIsInstance({expression}, {name})", name))
    with contextlib.suppress(Exception):
        text = repr(value)
        has_details = re.sub(rf"{type(value).__name__}|\W", "", text)
        if has_details and len(text) < 100 and "\n" not in text and "tensor(" not in text and format_literal(text):
            assertions.append(build_equality("text", f"repr({expression})", quote_string(text)))
    return assertions
