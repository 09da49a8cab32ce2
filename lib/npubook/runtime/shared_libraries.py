"""Lets upstream tests run with a build of torch that lacks the shared libraries of PyTorch's test suite."""

from __future__ import annotations

import os
from typing import Any

MISSING_LIBRARY_NOTICE = "npubook: skipped loading the missing test library "
"""The start of the log line for a library that was not loaded; the library's file name follows."""


def skip_missing_libraries() -> None:
    """Make `torch.ops.load_library` print `MISSING_LIBRARY_NOTICE` for a path that does not exist, instead of raising.

    A `setUp` may load a library for all tests of its class. A test that uses the library's operators still fails.
    """
    import torch

    load_library = type(torch.ops).load_library

    def load_existing_library(ops: Any, path: str) -> None:
        """Load `path` unless it is an absolute path that does not exist."""
        if os.path.isabs(path) and not os.path.exists(path):
            print(MISSING_LIBRARY_NOTICE + os.path.basename(path))
        else:
            load_library(ops, path)

    type(torch.ops).load_library = load_existing_library
