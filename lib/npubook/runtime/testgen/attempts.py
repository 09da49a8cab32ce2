"""Runs a candidate call once, and records whether it is valid."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from .call_spec import CallSpec
from .executor import SnippetEnvironment, SnippetExecutor
from .live_api import LiveApi, get_public_name
from .plausibility import find_input_fault


@dataclass(frozen=True)
class CallAttempt:
    """The outcome of running a call once."""

    call: CallSpec
    error: str | None = None
    """The exception's class as source. Empty if it has no public name or the setup failed. None for success."""
    message: str = ""
    """The first line of `ExceptionClass: text`."""


def attempt_call(
    api: LiveApi,
    environment: SnippetEnvironment,
    call: CallSpec,
    evaluate: Callable[[SnippetExecutor, str], object] = SnippetExecutor.eval_expression,
) -> CallAttempt:
    """Run `call` on the CPU in this process, and return its outcome, with any exception recorded instead of raised.

    The attempt fails with an empty `error` if the setup raises, if the receiver lacks or overrides `api`, or if the
    call accepts an invalid argument or breaks one of its `invariants`. So it does if a call with an invalid argument
    raises one of torch's own exceptions, whose cause is another input.
    `evaluate` runs the expression of the call after its setup.
    """
    reaches_api, fault = False, ""
    try:
        with SnippetExecutor(environment) as executor:
            executor.run_lines(call.setup_lines)
            reaches_api = call.receiver is None or api.is_reached_through(executor.eval_expression(call.receiver))
            with contextlib.suppress(Exception):
                fault = find_input_fault(api, call, executor)
            evaluate(executor, call.expression if reaches_api else "1 / 0")
            fault = fault or next((item for item in call.invariants if not executor.eval_expression(item)), "")
        return CallAttempt(call, "", f"invalid call: {fault}") if fault else CallAttempt(call)
    except BaseException as error:  # such as `SystemExit` and `CheckpointException`
        class_name = type(error).__name__ if type(error).__module__ == "builtins" else get_public_name(type(error))
        message = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        is_testable = reaches_api and not (fault and type(error).__module__ != "builtins")
        return CallAttempt(call, (class_name or "") if is_testable else "", message)
