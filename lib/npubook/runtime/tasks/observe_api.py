"""Task: record the calls of an API in its test script on the CPU, and run an example as an interactive session."""

from __future__ import annotations

import ast
import contextlib
import functools
import io
import os
import random
import re
import sys
import unittest
import warnings
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import torch

from .. import audit_hook, isolation, watchdog
from ..instrumentation.api_observer import HOOK_NAME, ApiObserver, call_in_child, iter_subclass_rejections
from ..instrumentation.value_formatting import SCRIPT_MODULE_NAME, is_reproducible
from ..loopback import restrict_to_loopback
from ..protocol import OBSERVE_API, ObserveApiReply, ObserveApiRequest, ObservedApiCall, TaskContext

MAX_OUTPUT_LINE_COUNT = 14
MAX_OUTPUT_LENGTH = 700
_NONE_CONTAINER = re.compile(r"(?m)^(?=.*None)[(\[{](None|'\w+':|[][(){}, ])+$")


class _StepResult(unittest.TestResult):
    """Gives each test the limits of one step of the watchdog, and removes from `calls` those of a test that raises.

    Such an exception comes from this host, as when a test needs an accelerator, and not from the API's contract.
    """

    def __init__(self, calls: list[ObservedApiCall]) -> None:
        """Store `calls`, to which the tests append."""
        super().__init__()
        self._calls, self._start_index = calls, 0

    def startTest(self, test: unittest.TestCase) -> None:
        """Start a step for `test`."""
        watchdog.start_step()
        self._start_index = len(self._calls)
        super().startTest(test)

    def addError(self, test: unittest.TestCase, err: Any) -> None:
        """Remove the calls of `test`, which has raised `err`."""
        del self._calls[self._start_index :]


def create_module(code: str, observer: ApiObserver) -> tuple[ModuleType, ast.Module]:
    """Write `code` to a file, in which TorchScript looks for it, and return its empty module and its rewritten tree."""
    module = sys.modules[SCRIPT_MODULE_NAME] = ModuleType(SCRIPT_MODULE_NAME)
    path = os.path.abspath(f"{SCRIPT_MODULE_NAME}.py")
    with open(path, "w", encoding="utf-8") as file:
        file.write(code)
    vars(module).update({"__file__": path, HOOK_NAME: observer})
    return module, observer.visit(ast.parse(code))


def record_calls(request: ObserveApiRequest) -> list[ObservedApiCall]:
    """Run the tests of the script in `request`, and return the calls of its API, and those that subclasses reject."""
    observer = ApiObserver(request["api"], True, request["substitutions"])
    module, tree = create_module(request["code"], observer)
    with contextlib.suppress(Exception):
        exec(compile(tree, str(module.__file__), "exec", dont_inherit=True), vars(module))
        unittest.defaultTestLoader.loadTestsFromModule(module).run(_StepResult(observer.calls))
    return [*observer.calls, *iter_subclass_rejections(request["api"])]


def run_example(api: str, code: str, is_documented: bool, seed: int) -> str | None:
    """Run `code` with the random `seed`, and return it as an interactive session with its output.

    Return None if it does not call `api`, or if its output is long or specific to this host. Unless `is_documented`,
    also return None if its output shows nothing about `api`, or if `api` turns a function into a function: any would
    then be accepted.
    """
    observer = ApiObserver(api, probes_arguments=False)
    module, tree = create_module(code, observer)
    torch.manual_seed(seed)
    random.seed(seed)
    lines, session, all_output = code.split("\n"), [], ""
    for node in tree.body:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(ast.Interactive([node]), str(module.__file__), "single", dont_inherit=True), vars(module))
        first_line = min(item.lineno for item in [node, *getattr(node, "decorator_list", ())])
        session += [">>> " + "\n... ".join(lines[first_line - 1 : node.end_lineno]), *output.getvalue().splitlines()]
        all_output += output.getvalue()
    is_short = all_output.count("\n") <= MAX_OUTPUT_LINE_COUNT and len(all_output) <= MAX_OUTPUT_LENGTH
    is_informative = all_output and not _NONE_CONTAINER.search(all_output) and not _prints_argument(session, observer)
    is_plausible = is_documented or (is_informative and not any(map(_wraps_function, observer.calls)))
    is_usable = observer.calls and is_plausible and is_short and is_reproducible(all_output)
    return "\n".join(session).replace(f"{SCRIPT_MODULE_NAME}.", "__main__.") if is_usable else None


def _wraps_function(call: ObservedApiCall) -> bool:
    """Return whether `call` takes a function and returns one."""
    return call.get("result_type") == "function" and any(item["type"] == "function" for item in call["arguments"])


def _prints_argument(session: list[str], observer: ApiObserver) -> bool:
    """Return whether `session` prints one value, and the only call of `observer` returned its argument."""
    outputs = [line for line in session if not line.startswith(">>> ")]
    returns_argument = [call.get("returned_key", "self") != "self" for call in observer.calls] == [True]
    return returns_argument and len(outputs) == 1 and outputs[0] not in ("True", "False")


def find_example(api: str, programs: Iterable[str], is_documented: bool) -> str | None:
    """Return the session of the first of `programs` that is usable and prints the same with two random seeds."""
    for code in programs:
        runs = (functools.partial(run_example, api, code, is_documented, seed) for seed in range(2))
        sessions: Iterator[str | None] = map(call_in_child, runs)
        if (session := next(sessions)) and session == next(sessions):
            return session
    return None


@OBSERVE_API.check_handler
def main(request: ObserveApiRequest, context: TaskContext[ObserveApiReply]) -> None:
    """Report the calls, then an example.

    That is the docstring's if it prints something, else one of the examples of `request`, else a recorded call whose
    arguments are literals, else the docstring's without output.
    """
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    isolation.hide_accelerator()
    isolation.limit_resources()
    isolation.discard_output(1, 2)
    restrict_to_loopback("cpu")
    for name in ("MASTER_ADDR", "MASTER_PORT"):  # with them, an API could start a process group by itself
        os.environ.pop(name, None)
    with contextlib.suppress(ImportError):
        __import__("torch.testing._internal.common_utils")  # once, for all forks
    audit_hook.install_hook(context.temp_directory)
    if (calls := call_in_child(functools.partial(record_calls, request))) is not None:
        context.report({"calls": calls})
    programs = dict.fromkeys(filter(None, (call.get("program") for call in calls or ())))
    documented = find_example(request["api"], filter(None, [request["documented_example"]]), is_documented=True)
    has_output = documented and re.search(r"(?m)^(?!>>> |\.\.\. )", documented)
    candidates = [] if has_output else [*request["examples"], *list(programs)[:2]]
    if session := find_example(request["api"], candidates, is_documented=False) or documented:
        context.report({"example": session, "is_example_documented": session == documented})
