"""Keeps tests from leaving torch's compilation cache directory, `torchinductor_USER`, in the temporary directory."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping

from ..executor import SnippetEnvironment, run_in_isolation
from .tracing import Lines, run_test_body

_ISOLATION_CALL = "isolate_compile_cache(self)  # tracing would leave a cache directory behind"
_IMPORT_TIME_USERS = ("torch._inductor.compiler_bisector",)
"""The lazily imported modules that create the directory on import, which this process may have done already."""


def _iter_cache_users(environment: SnippetEnvironment, bodies: Mapping[str, Lines]) -> Iterator[str]:
    """Yield the names of those of `bodies` that create the cache directory. Run it in a forked process."""
    for name, body in bodies.items():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = directory = os.path.abspath(name)
        for module_name in _IMPORT_TIME_USERS:
            sys.modules.pop(module_name, None)
        with contextlib.suppress(Exception), run_test_body(environment, body):
            if os.path.isdir(directory):
                yield name


def isolate_compile_caches(environment: SnippetEnvironment, bodies: Mapping[str, Lines]) -> dict[str, Lines]:
    """Return `bodies`, by name. Each that creates the cache directory first redirects it to one that it removes."""
    names = run_in_isolation(_iter_cache_users, environment, bodies)
    return {name: (_ISOLATION_CALL,) * (name in names) + body for name, body in bodies.items()}
