"""The torch-free model of type promotion, compared with torch."""

import itertools

import torch

from npubook.runtime.operator_rules.dtypes import DTYPES
from npubook.runtime.operator_rules.expressions import evaluate_expression
from npubook.runtime.operator_rules.values import UNKNOWN, TensorValue

PROMOTABLE_DTYPES = [getattr(torch, name) for name in DTYPES if name not in ("uint16", "uint32", "uint64")]
OPERANDS = [["argument", "first"], ["argument", "second"]]


def describe_argument(value):
    if isinstance(value, torch.Tensor):
        return TensorValue(describe_argument(value.dtype), tuple(value.shape), "cpu")
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else value


def evaluate_operation(name, first, second):
    arguments = {"first": describe_argument(first), "second": describe_argument(second)}
    return evaluate_expression([name, *OPERANDS], arguments)


def test_promotion_and_casts_agree_with_torch():
    for first, second in itertools.product(PROMOTABLE_DTYPES, repeat=2):
        assert evaluate_operation("promote", first, second) == describe_argument(torch.promote_types(first, second))
        assert evaluate_operation("can_cast", first, second) == torch.can_cast(first, second)
    assert evaluate_operation("promote", torch.uint16, torch.int8) is UNKNOWN


def test_result_dtypes_agree_with_torch():
    dtypes = [dtype for dtype in PROMOTABLE_DTYPES if dtype != torch.complex32]
    operands = [*(torch.empty(shape, dtype=dtype) for dtype in dtypes for shape in ((), (2,))), True, 1, 1.0, 1j]
    for first, second in itertools.product(operands, repeat=2):
        assert evaluate_operation("result_dtype", first, second) == describe_argument(torch.result_type(first, second))
