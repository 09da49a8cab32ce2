"""Finds the effects of a call that show neither in its inputs nor in its module: other modules' variables, and logs."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import logging
import re
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from ..api_body import ApiBody
from ..call_spec import CallSpec
from ..cases import CandidateCase, build_block_body
from ..executor import SnippetEnvironment, SnippetExecutor
from ..global_state import GlobalStateAccessor
from ..literals import format_literal, quote_string

MAX_PHRASE_COUNT = 3


def iter_foreign_accessors(environment: SnippetEnvironment, calls: list[CallSpec]) -> Iterator[GlobalStateAccessor]:
    """Run `calls` in this process, and yield an accessor for each global of torch that a function rebinds in them."""
    module_names: dict[Any, str] = {}
    for call in calls:
        with contextlib.suppress(Exception), SnippetExecutor(environment) as executor:
            executor.run_lines(call.setup_lines)
            executor.callback(sys.settrace, None)
            sys.settrace(lambda frame, *_: module_names.update({frame.f_code: frame.f_globals.get("__name__", "")}))
            if hasattr(type(value := executor.eval_expression(call.expression)), "__enter__"):
                executor.enter_context(value)
    for code, module_name in module_names.items():
        is_function = module_name.startswith("torch.") and code.co_name != "<module>"
        for instruction in dis.get_instructions(code) if is_function else ():
            if instruction.opname == "STORE_GLOBAL":
                yield from _iter_accessors(module_name, instruction.argval)


def _iter_accessors(module_name: str, name: str) -> Iterator[GlobalStateAccessor]:
    """Yield an accessor for each field of the global `name` if it is a dataclass, or else one for the global."""
    expression, value = f"{module_name}.{name}", getattr(sys.modules.get(module_name), name, None)
    cleanup = f'self.addCleanup(setattr, {module_name}, "{name}", {expression})'
    suffixes = [f".{item.name}" for item in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else [""]
    return (GlobalStateAccessor(expression + suffix, (cleanup,)) for suffix in suffixes)


@contextlib.contextmanager
def capture_log_records() -> Iterator[list[logging.LogRecord]]:
    """Yield a list that receives the log records that the block creates."""
    log_records: list[logging.LogRecord] = []
    create_record = logging.getLogRecordFactory()

    def record_log(*args: Any, **kwargs: Any) -> logging.LogRecord:
        """Create a log record, add it to `log_records`, and return it."""
        log_records.append(create_record(*args, **kwargs))
        return log_records[-1]

    logging.setLogRecordFactory(record_log)
    try:
        yield log_records
    finally:
        logging.setLogRecordFactory(create_record)


def _find_log_record(environment: SnippetEnvironment, call: CallSpec, function_names: list[str]) -> logging.LogRecord:
    """Return the last record at any level that one of `function_names` logs during `call`, or raise `IndexError`."""
    with SnippetExecutor(environment) as executor, capture_log_records() as records:
        executor.run_lines(call.setup_lines)
        records.clear()
        with mock.patch.object(logging.Logger, "isEnabledFor", return_value=True):
            executor.run_lines([call.expression])
    return [record for record in records if record.funcName in function_names][-1]


def generate_log_case(body: ApiBody, environment: SnippetEnvironment, calls: list[CallSpec]) -> Iterator[CandidateCase]:
    """Yield a case for the first of `calls` in which `body` logs at any level, and not in its setup.

    It expects the whole message if that is the same on each host, or else its literals from `body` or the call.
    """
    for call in calls:
        with contextlib.suppress(Exception):
            record = _find_log_record(environment, call, [function.code.co_name for function in body.functions])
            message = record.getMessage()
            literals = [*re.split(r"%\S*", str(record.msg) * bool(record.args)), *re.findall(r'"(\w+)"', call.source)]
            phrases = [text for item in dict.fromkeys(literals) if len(text := item.strip()) > 3 and text in message]
            checks = [f"self.assertIn({quote_string(text)}, logs.output[-1])" for text in phrases[:MAX_PHRASE_COUNT]]
            if literal := format_literal(message):
                checks = [f"self.assertEqual(logs.records[-1].getMessage(), {literal})"]
            lines = build_block_body(
                call, f'self.assertLogs({quote_string(record.name)}, "{record.levelname}") as logs'
            )
            lines = (*lines, "", f'self.assertEqual(logs.records[-1].levelname, "{record.levelname}")', *checks)
            yield CandidateCase("basic", lines, ("message",), ("noop",), call.origin, outcome="logs_message")
            return
