"""Does once, before any fork, the work that torch and its test framework would otherwise repeat in each fork."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect

_LAZY_MODULES = (
    "sympy.assumptions.wrapper",
    "sympy.tensor.tensor",  # by the first sympy sum
    "torch._inductor.sizevars",
    "torch._subclasses.schema_check_mode",
    "torch.fx.experimental.validator",
    "torch.fx.passes.utils.fuser_utils",
    "torch.utils.serialization",
    "torch.testing._internal.common_utils",
    "torch.testing._internal.common_device_type",  # by the first `TestCase.setUp`
    "multiprocessing.synchronize",
    "unittest.mock",
)
"""The modules that ordinary calls import on first use. A version may lack some."""


@functools.cache
def preload_lazy_state() -> None:
    """Import `_LAZY_MODULES` and the meta kernels, and fill the tables that tracing and stack inspection use."""
    import torch

    torch.ones(1, device="meta").abs()
    for name in _LAZY_MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    torch.overrides.is_tensor_method_or_property(torch.Tensor.abs)
    for member in vars(torch.overrides).values():
        # The public functions behind that table must still run their bodies for a test of them.
        if hasattr(member, "cache_clear") and member.__name__ != "_get_tensor_methods":
            member.cache_clear()
    inspect.getmodule(None, "<none>")  # resolves the path of every module
