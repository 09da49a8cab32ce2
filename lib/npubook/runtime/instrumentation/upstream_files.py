"""Imports an upstream test file, and tracks the files of the test directory on which it depends."""

from __future__ import annotations

import ast
import contextlib
import gc
import importlib.util
import os
import re
import sys
import unittest
import warnings
from types import ModuleType
from typing import Any

import torch

from .. import audit_hook, isolation
from ..introspection import iter_test_cases
from ..shared_libraries import skip_missing_libraries
from .step_limit import seed_generators


def import_test_file(root: str, path: str, tree: ast.Module, extra_globals: dict[str, Any]) -> ModuleType:
    """Execute `tree` as the module of the file `path` under `root`, and return it. Its tests are not started.

    The module starts with `extra_globals` and is added to `sys.modules`. The file's directory and `root` are prepended
    to `sys.path`, and `sys.argv` is replaced.
    """
    full_path = os.path.join(root, path)
    sys.path[:0] = [os.path.dirname(full_path), root]
    sys.argv[:] = [full_path]
    name = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(name, full_path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(extra_globals)
    exec(compile(tree, full_path, "exec", dont_inherit=True), vars(module))
    return module


def prepare_process() -> None:
    """Limit this process to one thread of torch and to loopback, silence it, and import what any test needs."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    sys.dont_write_bytecode = True  # keeps `__pycache__` out of the user's test directory
    audit_hook.install_hook()
    gc.disable()
    importlib.import_module("torch._dynamo")  # or else `setUp` would, within the step limit


def import_sandboxed_file(
    root: str, path: str, tree: ast.Module, extra_globals: dict[str, Any], temp_directory: str
) -> ModuleType | None:
    """Return the result of `import_test_file` with fixed seeds, or None if the import fails.

    This process then discards output, has limited memory, and may write only inside `temp_directory`.
    """
    isolation.discard_output(1, 2)
    isolation.limit_resources()
    skip_missing_libraries()
    seed_generators()
    try:
        module = import_test_file(root, path, tree, extra_globals)
    except (Exception, SystemExit):
        return None
    audit_hook.install_hook(temp_directory)
    gc.freeze()  # a fork would otherwise copy every page that the collector visits
    gc.enable()
    return module


def list_cpu_variants(module: ModuleType | None, test_name: str, opinfo: str | None = None) -> list[unittest.TestCase]:
    """Return the CPU variants of `test_name` for `opinfo`; none if `module` is None or a test's constructor raises."""
    with contextlib.suppress(Exception):
        return list(iter_test_cases(module, test_name, "cpu", opinfo)) if module else []
    return []


class ReadTracker:
    """Logs the files of the test directory `root` that this process and its later forks try to open."""

    def __init__(self, root: str, temp_directory: str) -> None:
        """Start the log, a file in `temp_directory`. This cannot be undone."""
        self._log_path = os.path.join(temp_directory, f"read-paths-{os.getpid()}")
        descriptor, prefix = os.open(self._log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), os.path.join(root, "")

        def log_open(event: str, arguments: tuple[Any, ...]) -> None:
            """Append the path of an `open` event to the log if it is under `root`."""
            is_path = event == "open" and isinstance(arguments[0], (str, os.PathLike))
            if is_path and (path := os.path.normpath(os.fsdecode(arguments[0]))).startswith(prefix):
                os.write(descriptor, os.fsencode(path.removeprefix(prefix)) + b"\0")

        sys.addaudithook(log_open)

    def list_paths(self) -> list[str]:
        """Return the sorted paths so far, each as `test/...`, with the source file in place of its bytecode."""
        with open(self._log_path, "rb") as file:
            paths = os.fsdecode(file.read()).split("\0")[:-1]
        sources = {re.sub(r"__pycache__/([^.]+)\..*pyc$", r"\1.py", path) for path in paths}
        return [f"test/{path}" for path in sorted(sources)]
