"""The source of the helpers of an operator's test file. The generator runs the same source to validate its cases.

The lines between `#if FEATURE` and `#endif` are written only to a file that has the feature; `#if !FEATURE` negates it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from typing import Any

from .calls import DEFAULT_BOUNDS, Bounds, format_number

LAYOUTS = ("transposed", "strided", "offset")
"""The non-contiguous layouts with which every case runs."""
MIN_SAMPLE_SIZE = 5000
"""The number of elements from which the distribution of a random tensor is compared."""
DISTRIBUTION_TOLERANCE = 0.06
"""Six standard deviations of the difference of two empirical distribution functions of `MIN_SAMPLE_SIZE` samples."""

IMPORTS = {
    r"\bF\.": "import torch.nn.functional as F",
    r"(?<![\w.])nn\.": "from torch import nn",
    r"[\[ (=-]inf\b(?![\"\w])": "from math import inf",
    r"[\[ (=]nan\b": "from math import nan",
    r"\bprod\(shape": "from math import prod",
    r"\bnamedtuple\(": "from collections import namedtuple",
    r"\btree_leaves\(": "from torch.utils._pytree import tree_leaves",
}
"""The import that a file needs, by a pattern of its code."""

FUNCTIONS = {
    "sort_rows": "def sort_rows(x):\n    return x.sort().values",
    "add_diagonal": (
        "def add_diagonal(x):  # for a low condition number\n"
        "    return x / max(x.shape[-2:]) ** 0.5 + 2 * torch.eye(*x.shape[-2:])"
    ),
    "to_positive_definite": "def to_positive_definite(x):\n    return x @ x.mH / x.size(-1) + torch.eye(x.size(-1))",
    "drop_order": (
        "def drop_order(factors):  # the order and the phase of eigenvectors are unspecified\n"
        "    return [factor.abs().flatten().sort().values for factor in tree_leaves(factors)]"
    ),
    "drop_signs": (
        "def drop_signs(factors):\n"
        "    return [factor.abs() for factor in tree_leaves(factors)]  # the sign of each vector is unspecified"
    ),
}
"""The functions that a file defines if its cases refer to them."""

LAYOUT_TABLE = """\
LAYOUTS = {
    "contiguous": lambda x, device: x.to(device, copy=True),
    "transposed": lambda x, device: x.transpose(0, -1).contiguous().to(device, copy=True).transpose(0, -1),
    "strided": lambda x, device: torch.stack([x, x], -1).to(device)[..., 1],
    "offset": lambda x, device: torch.stack([torch.zeros_like(x), x]).to(device)[1],
#if channels_last
    "channels_last": lambda x, device: x.movedim(1, -1).contiguous().to(device, copy=True).movedim(-1, 1),
#endif
}"""

HELPERS = '''\
class InputFactory:
    """Creates the same inputs on every device, and records them."""

    def __init__(self, device, dtype, layout="contiguous", backward=False):
        self.device, self.dtype, self.layout, self.backward = device, dtype, layout, backward
        self.generator, self.leaves, self.inputs = torch.Generator().manual_seed(0), [], []

#if prepare
    def __call__(self, *shape, low=$low, high=$high, scale=1, dtype=None, special=(), prepare=torch.clone, **kwargs):
#endif
#if !prepare
    def __call__(self, *shape, low=$low, high=$high, scale=1, dtype=None, special=(), **kwargs):
#endif
        """Return shuffled, evenly spaced values in [low, high). Every third one is taken from `special`."""
        dtype, ranks = dtype or self.dtype, torch.randperm(prod(shape), generator=self.generator).view(shape)
        low, high = (0, 2) if dtype == torch.bool else (low if dtype.is_signed else max(low, 0), high)
        offset = torch.rand((), generator=self.generator, dtype=torch.float64)
        values = low + (high - low) * (ranks + offset) / ranks.numel()
#if complex
        values = torch.complex(values, values.roll(1)) if dtype.is_complex else values
#endif
#if prepare
        values = scale * prepare(values)
#endif
#if !prepare
        values = scale * values
#endif
        values = (values if dtype.is_floating_point or dtype.is_complex else values.floor()).to(dtype)
        for index, value in enumerate(special):
            values[ranks % (3 * len(special)) == index] = value
        return self.place(values, **kwargs)
#if index

    def index(self, *shape, low=0, dtype=torch.int64, **kwargs):
        return self(*shape, low=low, dtype=dtype, **kwargs)
#endif
#if mask

    def mask(self, *shape, **kwargs):
        return self(*shape, dtype=torch.bool, **kwargs)
#endif
#if permutation

    def permutation(self, *shape, dim, dtype=torch.int64, **kwargs):  # the result is unspecified for duplicate indices
        return self(*shape, dtype=dtype, prepare=lambda x: x.argsort(dim), **kwargs)
#endif

    def place(self, values, layout=None, device=None, grad=True):
        if self.backward and grad and (values.is_floating_point() or values.is_complex()):
            self.leaves.append(values.requires_grad_())
        self.inputs.append(LAYOUTS[layout or self.layout](values, device or self.device))
        return self.inputs[-1]
#if module

    def module(self, module):
        for parameter in module.parameters():
            parameter.data = torch.rand(parameter.shape, generator=self.generator, dtype=torch.float32) - 0.5
        module.to(self.device, self.dtype).requires_grad_(self.backward)
        self.leaves += module.parameters()
        self.inputs += module.state_dict().values()
        return module
#endif
#if lazy_module

    def lazy_module(self, module):  # its parameters exist only once it has seen an input
        module.register_forward_pre_hook(lambda module, inputs: (self.module(module), inputs)[1])
        return module.to(self.device, self.dtype)
#endif


def get_metadata(result, make):
#if other_results
    if not isinstance(result, torch.Tensor) or result.is_sparse:
        return result._nnz() if isinstance(result, torch.Tensor) else type(result)
#endif
    aliases = {index: result is x for index, x in enumerate(make.inputs) if torch._C._is_alias_of(result, x)}
    strides = [stride for size, stride in zip(result.shape, result.stride()) if size > 1 and result.numel()]
#if strides
    return {"on_device": result.device.type == make.device, "aliased_inputs": aliases, "strides": strides}
#endif
#if !strides
    return {"on_device": result.device.type == make.device, "aliased_inputs": aliases, "strides": aliases and strides}
#endif


def run_case(call, make):
    results, gradients = tree_leaves(call(make)), []
#if backward
    if make.backward:
        outputs = [result for result in results if getattr(result, "requires_grad", False)]
        weights = [torch.randint(-4, 8, output.shape, generator=make.generator) / 4 + 0.125 for output in outputs]
        weights = [weight.to(output.dtype).to(output.device) for weight, output in zip(weights, outputs)]
        gradients = torch.autograd.grad(outputs, make.leaves, weights, materialize_grads=True)
#endif
    metadata = [get_metadata(result, make) for result in results]
    return {"results": results, "inputs": make.inputs, "gradients": gradients, "metadata": metadata}
#if random


def get_distribution(sample, reference):
    """Return the fractions of `sample` up to the deciles of `reference`, with a margin for rounding."""
    sample, reference = (x.detach().cpu().flatten().real.double() for x in (sample, reference))
    deciles = reference.sort().values[:: reference.numel() // 10 - 1]
    return (sample[:, None] <= deciles + 0.02 * deciles.abs()).double().mean(0)
#endif'''

_COMPARISON_HEADER = """\
with self.subTest(case=name, dtype=dtype, layout=layout, backward=backward):
    expected = run_case(CASES[name].call, InputFactory("cpu", dtype, layout, backward))
"""
VALUE_COMPARISON = f"""{_COMPARISON_HEADER}\
    actual = run_case(CASES[name].call, InputFactory(device_type, dtype, layout, backward))
#if tolerances
    for key, tolerances in (("results", TOLERANCES), ("inputs", TOLERANCES), ("gradients", GRAD_TOLERANCES)):
        for value, reference in zip(actual[key], expected[key]):
            tolerance = tolerances.get(getattr(reference, "dtype", None))
            self.assertEqual(value, reference, f"The {{key}} differ from CPU's.", atol=tolerance, rtol=tolerance)
#endif
#if !tolerances
    for key in ("results", "inputs", "gradients"):
        self.assertEqual(actual[key], expected[key], f"The {{key}} differ from CPU's.")
#endif
    self.assertListEqual(actual["metadata"], expected["metadata"])"""
DISTRIBUTION_COMPARISON = f"""{_COMPARISON_HEADER}\
    actual, repeated = (self.run_seeded(1, name, dtype, layout, backward) for _ in range(2))
    self.assertEqual(actual["results"], repeated["results"], "The same seed gives other results.")
    for key in ("results", "inputs", "gradients"):
        for value, reference in zip(actual[key], expected[key]):
            self.assertEqual((value.shape, value.dtype), (reference.shape, reference.dtype))
            if key == "inputs" and not any(value is result for result in actual["results"]):
                self.assertEqual(value, reference, "An input was changed.")
            elif value.numel() >= {MIN_SAMPLE_SIZE}:
                fractions = get_distribution(value, reference), get_distribution(reference, reference)
                self.assertEqual(*fractions, f"The {{key}} differ from CPU's.", atol={DISTRIBUTION_TOLERANCE}, rtol=0)
    self.assertListEqual(actual["metadata"], expected["metadata"])"""

_CONDITIONAL_BLOCK = re.compile(r"(?s)\n#if (!?)(\w+)(\n.*?)\n#endif")


def select_lines(template: str, features: Collection[str], default_bounds: Bounds = DEFAULT_BOUNDS) -> str:
    """Return `template` with the lines that apply to a file with `features`, and with its default range of values."""
    text = _CONDITIONAL_BLOCK.sub(lambda block: block[3] * ((block[2] in features) != bool(block[1])), template)
    low, high = map(format_number, default_bounds)
    return text.replace("$low", low).replace("$high", high)


@functools.cache
def load_harness() -> dict[str, Any]:
    """Return the global variables of a test file that has all features and no case."""
    sources = ["import torch", *IMPORTS.values(), *FUNCTIONS.values(), LAYOUT_TABLE, HELPERS]
    namespace: dict[str, Any] = {}
    exec(select_lines("\n".join(sources), re.findall(r"#if (\w+)", "".join(sources))), namespace)
    return namespace
