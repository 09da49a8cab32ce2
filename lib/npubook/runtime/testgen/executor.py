"""Executes snippets of test code, and isolates their side effects in forked processes."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import itertools
import os
import random
import re
import signal
import sys
import tempfile
import types
import unittest
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch

from .. import audit_hook, watchdog
from ..isolation import read_items, use_huge_pages, write_item
from .skipped_sleep import install_sleep_skipping, reset_sleep_limit

T = TypeVar("T")
IDLE_TIMEOUT_SECONDS = 1.0
"""The time without use of the CPU after which `exit_when_blocked` regards a process as blocked."""
MAX_TEST_CPU_SECONDS, MAX_RISKY_TEST_CPU_SECONDS, MAX_RESUMED_TEST_CPU_SECONDS = 8, 5, 2
"""The limits on one test or trial call: by default, after `exit_when_blocked`, and after a similar one has looped."""
_test_cpu_limits: list[float] = []
"""The last one is the limit in this process, if it is isolated."""
STDLIB_MODULES = (
    *("collections", "copy", "datetime", "functools", "gc", "importlib", "inspect", "io", "itertools", "json"),
    *("math", "operator", "os", "pathlib", "pickle", "queue", "tempfile", "types", "warnings"),
)
THIRD_PARTY_MODULES = ("numpy", "sympy")
TORCH_DOTTED_NAME = re.compile(r"(?<![\w.])torch(?:\.\w+)+")
HELPER_MODULE_NAME, SNIPPET_MODULE_NAME = "helpers", "trial"
"""The `__name__` under which helpers and snippets run. A string that contains either is never an expected value."""
_HUGE_PAGE_FORK_COUNTS = (30, 150)
"""The numbers of forks after which a job restores its huge pages, which its own writes have split."""
_fork_counter = itertools.count()
_BLOCKED_EVENTS = ("socket.bind", "socket.connect", "socket.sendto", "os.kill", "os.killpg", "os.fork", "os.forkpty")


def import_module_prefix(dotted_name: str) -> str:
    """Import the longest prefix of `dotted_name`, a name under `torch`, that is a module, and return that prefix."""
    module, (prefix, *parts) = torch, dotted_name.split(".")
    for part in parts:
        if not hasattr(module, part) and hasattr(module, "__path__"):
            with contextlib.suppress(Exception):
                importlib.import_module(f"{prefix}.{part}")
        module = getattr(module, part, None)
        if module is None or sys.modules.get(f"{prefix}.{part}") is not module:
            break
        prefix += f".{part}"
    return prefix


def get_other_device() -> str:
    """Return the device type that shows what depends on the CPU: the accelerator's if there is one, else `meta`."""
    return str(torch.accelerator.current_accelerator().type) if torch.accelerator.is_available() else "meta"


class SnippetEnvironment:
    """The modules and helpers that snippets can use without importing or defining them.

    `helper_sources` maps the name of each class or function that recipes may use to its source, which a test file
    that uses it includes. Their module is registered in `sys.modules`, where `inspect` and `pickle` look it up, so a
    process can have only one environment at a time.
    """

    def __init__(self, helper_sources: dict[str, str]) -> None:
        """Register an empty helper module in `sys.modules`. `helper_sources` has the source of each helper by name."""
        self.helper_sources = helper_sources
        self.helper_module = sys.modules[HELPER_MODULE_NAME] = types.ModuleType(HELPER_MODULE_NAME)
        self._globals_by_code: dict[str, dict[str, Any]] = {}

    def load_globals(self, code: str) -> dict[str, Any]:
        """Import the known modules and define the helpers that `code` refers to, and return them by name.

        The result is cached by `code`.
        """
        if code not in self._globals_by_code:
            for dotted_name in set(TORCH_DOTTED_NAME.findall(code)):
                import_module_prefix(dotted_name)
            identifiers = set(re.findall(r"(?<![\w.])\w+", code))
            module_names = ("torch", *STDLIB_MODULES, *THIRD_PARTY_MODULES)
            values = {name: importlib.import_module(name) for name in module_names if name in identifiers}
            if "mock" in identifiers:
                values["mock"] = importlib.import_module("unittest.mock")
            values.update({name: self._load_helper(name) for name in self.helper_sources if name in identifiers})
            self._globals_by_code[code] = values
        return self._globals_by_code[code]

    def _load_helper(self, name: str) -> Any:
        """Return the helper `name`. On first use, save its source to a temporary file and run it in `helper_module`."""
        source, namespace = self.helper_sources[name], vars(self.helper_module)
        if name not in namespace:
            path = os.path.join(tempfile.gettempdir(), f"{name}.py")  # TorchScript reads the source from a file
            with open(path, "w", encoding="utf-8") as file:
                file.write(source)
            namespace.update(self.load_globals(re.sub(rf"\b{name}\b", "", source)), __file__=path)
            exec(compile(source, path, "exec", dont_inherit=True), namespace)
        return namespace[name]


_compile_snippet = functools.cache(lambda code, mode: compile(code, "<trial>", mode, dont_inherit=True))


class SnippetExecutor(contextlib.ExitStack):  # type: ignore[type-arg, unused-ignore]
    """The namespace of one simulated test method, in which `device_type` is `device`.

    Creating it seeds the random generators with `seed`. Exiting it runs the cleanups that `self.addCleanup` registered.
    """

    def __init__(self, environment: SnippetEnvironment, device: str = "cpu", seed: int = 0) -> None:
        """Seed the torch and Python random generators with `seed`, and create a namespace with a `TestCase` as `self`.

        `device_type` is set to `device` there and in the helper module of `environment`. The cleanups run on exit.
        """
        super().__init__()
        reset_test_limits()
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        test_case = unittest.TestCase()
        self.callback(test_case.doCleanups)
        self.environment, self.device = environment, device
        vars(environment.helper_module)["device_type"] = device
        self.namespace: dict[str, Any] = {"device_type": device, "self": test_case, "__name__": SNIPPET_MODULE_NAME}

    def run_test_body(self, lines: Iterable[str]) -> None:
        """Run the `lines` of a test with PyTorch's `TestCase` as `self`, whose assertions compare tensors."""
        from torch.testing._internal.common_utils import TestCase

        self.namespace["self"] = test_case = TestCase()
        self.callback(test_case.doCleanups)
        self.run_lines(lines)

    def _add_globals(self, code: str) -> None:
        """Add the modules and helpers that `code` refers to, unless a variable of `namespace` shadows them."""
        for name, value in self.environment.load_globals(code).items():
            self.namespace.setdefault(name, value)

    def run_lines(self, lines: Iterable[str]) -> None:
        """Load the modules and helpers that the source `lines` use into `namespace`, and execute them as one block."""
        code = "\n".join(lines)
        self._add_globals(code)
        exec(_compile_snippet(code, "exec"), self.namespace)

    def eval_expression(self, expression: str) -> Any:
        """Load the modules and helpers that the source `expression` uses into `namespace`, and return its value."""
        self._add_globals(expression)
        return eval(_compile_snippet(expression, "eval"), self.namespace)


class _SysWithoutModules:
    """Replaces `sys` in `unittest.case`, whose `assertWarns` otherwise visits thousands of modules at each use.

    It does so to reset their warning registries, which its change of the warning filters invalidates anyway.
    """

    modules: Mapping[str, Any] = types.MappingProxyType({})

    def __getattr__(self, name: str) -> Any:
        """Return the attribute `name` of `sys`."""
        return getattr(sys, name)


def _block_tcp_store(*_: Any, **__: Any) -> None:
    """Raise `PermissionError` in place of `TCPStore.__init__`, whose native sockets no audit hook sees."""
    raise PermissionError("refused by npubook: TCPStore")


def exit_when_blocked(timeout_seconds: float = IDLE_TIMEOUT_SECONDS) -> None:
    """Tighten the limits of this isolated process, which runs inputs or mutants that may block or loop.

    It is killed once all its threads sleep for `timeout_seconds` without using the CPU, or once one test or trial call
    takes `MAX_RISKY_TEST_CPU_SECONDS` for each second of `timeout_seconds`.
    """
    watchdog.limit_idle_time(timeout_seconds)
    _test_cpu_limits.append(MAX_RISKY_TEST_CPU_SECONDS * timeout_seconds)


def reset_test_limits() -> None:
    """Start the limits of the next test or trial call of this process."""
    reset_sleep_limit()
    if _test_cpu_limits:
        watchdog.limit_cpu_time(_test_cpu_limits[-1])


class _ImportedPackages(list[str]):
    """The last item of an isolated process: the modules of optional packages, such as onnxscript, that it imported."""


def _list_package_modules(start_index: int) -> list[str]:
    """Return the modules of installed packages other than torch in `sys.modules`, from `start_index` on."""
    modules = list(sys.modules.items())[start_index:]
    paths = ((name, str(getattr(module, "__dict__", {}).get("__file__"))) for name, module in modules)
    return [name for name, path in paths if "-packages" in path and not name.startswith("torch")]


def run_in_isolation(produce_items: Callable[..., Iterable[T]], *arguments: Any) -> list[T]:
    """Return the items that `produce_items(*arguments)` yields until it ends, crashes, loops or blocks.

    It runs in a forked process with audit hooks, in an empty temporary directory. The items must be picklable.
    The limits of `watchdog` apply to the production of each item.
    """
    return _collect_items(functools.partial(produce_items, *arguments), MAX_TEST_CPU_SECONDS)[0]


def _collect_items(produce_items: Callable[[], Iterable[T]], test_cpu_seconds: float) -> tuple[list[T], int]:
    """Return the items of `run_in_isolation` with a limit of `test_cpu_seconds` on each test, and the exit code."""
    with tempfile.TemporaryFile() as file, tempfile.TemporaryDirectory() as temp_directory:
        module_count = len(sys.modules)

        def write_items() -> None:
            """Enter `temp_directory`, add the audit hooks, and pickle each item to `file`, which ends a step."""
            os.chdir(temp_directory)
            audit_hook.install_hook(os.path.realpath(tempfile.gettempdir()), _BLOCKED_EVENTS)
            install_sleep_skipping()
            torch.sparse.check_sparse_tensor_invariants.enable()  # as torch's `TestCase` does
            vars(unittest.case)["sys"] = _SysWithoutModules()
            if hasattr(torch.distributed, "TCPStore"):
                torch.distributed.TCPStore.__init__ = _block_tcp_store
            _test_cpu_limits.append(test_cpu_seconds)
            for item in produce_items():
                write_item(file, item)
                watchdog.start_step()
            write_item(file, _ImportedPackages(_list_package_modules(module_count)))

        gc.freeze()  # a collection in the child would copy every page that holds an object
        if next(_fork_counter) in _HUGE_PAGE_FORK_COUNTS:
            use_huge_pages()
        exit_code = watchdog.run_with_watchdog(write_items)
        items = read_items(file)
    for name in items.pop() if items and isinstance(items[-1], _ImportedPackages) else ():
        with contextlib.suppress(Exception):  # here once, instead of in each later fork
            importlib.import_module(name)
    return items, exit_code


def map_in_isolation(
    function: Callable[[Any], T], items: list[Any], is_success: Callable[[T], bool], max_successes: int
) -> list[T]:
    """Apply `function` to `items` in one forked process, until `max_successes` results satisfy `is_success`.

    Return all results, successful or not. An item that crashes the process or times out has none, and a new process
    resumes after it, at most twice.
    """
    results: list[T] = []
    start_index = process_count = 0
    test_cpu_seconds = MAX_TEST_CPU_SECONDS

    def is_done() -> bool:
        """Return whether at least `max_successes` of `results` satisfy `is_success`."""
        return sum(map(is_success, results)) >= max_successes

    def map_remaining_items() -> Iterator[T]:
        """Yield `function(item)` for the items from `start_index` on, until `max_successes` is reached."""
        for item in items[start_index:]:
            results.append(function(item))  # changes only the child's copy
            yield results[-1]
            if is_done():
                return

    while start_index < len(items) and process_count < 3 and not is_done():
        new_results, exit_code = _collect_items(map_remaining_items, test_cpu_seconds)
        if exit_code == -signal.SIGPROF:
            test_cpu_seconds = MAX_RESUMED_TEST_CPU_SECONDS
        results += new_results
        start_index, process_count = start_index + len(new_results) + 1, process_count + 1
    return results
