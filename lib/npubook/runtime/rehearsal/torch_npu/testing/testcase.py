"""`torch_npu.testing.testcase`. Its assertions have other signatures and tolerances than PyTorch's."""

import os
import random
import unittest
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

import expecttest
import numpy
import torch

from .common_utils import set_npu_device

_BaseTestCase: Any = expecttest.TestCase  # untyped, because the overrides below change its signatures


def run_tests() -> None:
    """Run the tests of the `__main__` module with unittest, and exit."""
    unittest.main()


def _convert_to_dense_cpu(value: Any) -> Any:
    """Return a tensor, array or scalar `value` as a dense, dequantized CPU tensor."""
    if not torch.is_tensor(value):
        return torch.tensor(numpy.array(value))
    return (value.dequantize() if value.is_quantized else value.detach().to_dense()).cpu()


def _get_max_difference(x: Any, y: Any, allow_inf: bool = False) -> Any:
    """Return the largest absolute difference, after casting `y` to the dtype of `x`; 0 if `x` is empty.

    Two NaNs count as equal, and with `allow_inf` so do two infinities of either sign.
    """
    x, y = _convert_to_dense_cpu(x), _convert_to_dense_cpu(y)
    y = y.to(x.dtype)
    difference = (x.to(torch.complex128) - y.to(torch.complex128)).abs()
    is_ignored = (x.isnan() & y.isnan()) | (x.isinf() & y.isinf() & allow_inf)
    return difference.masked_fill(is_ignored, 0).max().item() if x.numel() else 0


class TestCase(_BaseTestCase):  # type: ignore[misc]
    """torch_npu's base class for tests. It selects the NPU, seeds the generators and compares tensors."""

    precision = 1e-5
    exact_dtype = False
    maxDiff = None

    @classmethod
    def setUpClass(cls) -> None:
        """Select the NPU, and store its device string in `npu_device`."""
        cls.npu_device = set_npu_device()

    def setUp(self) -> None:
        """Seed the generators of `torch` and `random` with `$SEED`, which defaults to 666."""
        seed = int(os.environ.get("SEED", "666"))
        torch.manual_seed(seed)
        random.seed(seed)

    def _resolve_tolerance(self, prec: Any, message: Any) -> tuple[Any, Any]:
        """Return the tolerance and the message. A `prec` of None means `precision`; a string is the message."""
        if isinstance(prec, str):
            return self.precision, prec
        return self.precision if prec is None else prec, message

    def assertEqual(
        self, x: Any, y: Any, prec: Any = None, message: Any = "", allow_inf: Any = False, exact_dtype: Any = None
    ) -> None:
        """Assert that `x` and `y` differ by at most the absolute tolerance `prec`, recursing into containers.

        `prec` defaults to `self.precision`; a string is taken as the message. Infinities are unequal unless `allow_inf`
        is set. Tensors must match in shape, sparsity and quantization, and in dtype only with `exact_dtype` (default:
        `self.exact_dtype`). Strings, sets and other non-numeric values must be equal.
        """
        prec, message = self._resolve_tolerance(prec, message)
        options = prec, message, allow_inf, exact_dtype
        if isinstance(x, Number) or isinstance(y, Number):
            x, y = (value.item() if torch.is_tensor(value) else value for value in (x, y))
            if not (allow_inf and x == y):
                self.assertLessEqual(abs(x - y), prec, message)
        elif torch.is_tensor(x) and torch.is_tensor(y):
            super().assertEqual((x.shape, x.is_sparse, x.is_quantized), (y.shape, y.is_sparse, y.is_quantized), message)
            if self.exact_dtype if exact_dtype is None else exact_dtype:
                super().assertEqual(x.dtype, y.dtype, message)
            self.assertLessEqual(_get_max_difference(x, y, bool(allow_inf)), prec, message)
        elif isinstance(x, dict) and isinstance(y, dict):
            get_keys = list if isinstance(x, OrderedDict) and isinstance(y, OrderedDict) else set
            super().assertEqual(get_keys(x), get_keys(y), message)
            self.assertEqual(list(x.values()), [y[key] for key in x], *options)
        elif all(isinstance(value, Iterable) and not isinstance(value, (str, bytes, set)) for value in (x, y)):
            super().assertEqual(len(x), len(y), message)
            for x_item, y_item in zip(x, y):
                self.assertEqual(x_item, y_item, *options)
        else:
            super().assertEqual(x, y, message)

    def assertAlmostEqual(
        self, x: Any, y: Any, places: Any = None, msg: Any = None, delta: Any = None, allow_inf: Any = None
    ) -> None:
        """Call `assertEqual` with the tolerance `10**-places`, or else `delta`."""
        self.assertEqual(x, y, 10**-places if places else delta, msg, allow_inf)

    def assertNotEqual(self, x: Any, y: Any, prec: Any = None, message: Any = "") -> None:
        """Assert that `x` and `y` are unequal; tensors must differ by at least `prec` in some element."""
        prec, message = self._resolve_tolerance(prec, message)
        if torch.is_tensor(x) and torch.is_tensor(y):
            self.assertFalse(_get_max_difference(x, y) < prec, message)
        else:
            super().assertNotEqual(x, y, message)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: Any = None,
    ) -> None:
        """Fail if more than a fraction `prec` of the elements exceed `prec`, both absolutely and relatively.

        float16 uses `prec16`; bfloat16 and bool must pass `torch.allclose` with `prec16` in every element. Shapes,
        dtypes and NaN positions must match, and complex dtypes fail. `auto_trans_dtype` first casts `x` to the dtype of
        `y`. Two sequences are compared pairwise, up to the length of the shorter one.
        """
        if isinstance(x, Sequence) and isinstance(y, Sequence):
            for x_item, y_item in zip(x, y):
                self.assertRtolEqual(x_item, y_item, prec, prec16, auto_trans_dtype, message)
            return
        if isinstance(x, Sequence) or isinstance(y, Sequence):
            dtype = (x if torch.is_tensor(x) else y).dtype
            x, y = torch.as_tensor(x, dtype=dtype), torch.as_tensor(y, dtype=dtype)
        x, y = _convert_to_dense_cpu(x), _convert_to_dense_cpu(y)
        if auto_trans_dtype:
            x = x.to(y.dtype)
        self.assertTrue(x.shape == y.shape, "shape error")
        self.assertTrue(x.dtype == y.dtype and not x.is_complex(), "dtype error")
        if x.dtype in (torch.bool, torch.bfloat16):
            self.assertTrue(torch.allclose(x.float(), y.float(), prec16, prec16), "result error")
            return
        self.assertTrue(torch.equal(x.isnan(), y.isnan()), message)
        tolerance = prec16 if x.dtype == torch.float16 else prec
        x, y = x.double(), y.double()
        difference = (x - y).abs().masked_fill(x.isnan(), 0)
        errors = difference, difference / (torch.maximum(x.abs(), y.abs()) + 1e-9)
        outlier_count = min(int((~(error <= tolerance)).sum()) for error in errors)
        self.assertLessEqual(outlier_count, x.numel() * tolerance, "result error")
