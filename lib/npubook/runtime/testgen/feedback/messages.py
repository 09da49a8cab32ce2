"""Captures the warnings, log records and printed text of a call, and builds the cases that expect them."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from ..api_body import ApiBody
from ..call_spec import CallSpec
from ..cases import CandidateCase, build_block_body
from ..literals import format_literal, quote_string
from ..setup_search.hidden_effects import capture_log_records

_ABOUT_HOST = re.compile(r"(?i)install|not available|unavailable|not compiled|not built")
"""Words of a message that another host, with other packages or another build, may not give."""


class ExpectedMessage(NamedTuple):
    """How a test checks a message: it runs the call in the `with` item `context`, and then any `assertion`."""

    verb: str
    """`warns`, `logs` or `prints`."""
    context: str
    assertion: str = ""

    def build_case(self, call: CallSpec) -> CandidateCase:
        """Build the case that expects this message from `call`."""
        body = (*build_block_body(call, self.context), *filter(None, [self.assertion]))
        return CandidateCase("message", body, ("message",), ("noop",), call.origin, outcome=self.verb)


def build_silence_case(call: CallSpec, pattern: str) -> CandidateCase:
    """Build the case that `call` gives no warning that contains `pattern`."""
    *lines, statement = build_block_body(call, "warnings.catch_warnings(record=True) as caught")
    assertion = f"self.assertNotIn({quote_string(pattern)}, str([item.message for item in caught]))"
    body = (*lines, '    warnings.simplefilter("always")', statement, "", assertion)
    return CandidateCase("branch", body, ("none",), (), call.origin, label="does_not_warn")


@contextlib.contextmanager
def capture_messages(body: ApiBody) -> Iterator[list[ExpectedMessage]]:
    """Yield a list that receives, on a normal exit, the block's warnings and logs from `body`, and what it printed."""
    messages: list[ExpectedMessage] = []
    with contextlib.ExitStack() as stack:
        log_records = stack.enter_context(capture_log_records())
        stdout = stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        warning_records = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        yield messages
    for warning in warning_records:
        if warning.category.__module__ == "builtins" and (pattern := body.find_message_pattern(str(warning.message))):
            context = f"self.assertWarnsRegex({warning.category.__name__}, {quote_string(pattern)})"
            messages.append(ExpectedMessage("warns", context))
    for record in log_records:
        if record.levelno >= logging.WARNING and (pattern := body.find_message_pattern(str(record.msg))):
            context = f'self.assertLogs({quote_string(record.name)}, "{record.levelname}") as logs'
            messages.append(
                ExpectedMessage("logs", context, f"self.assertIn({quote_string(pattern)}, str(logs.output))")
            )
    messages[:] = [message for message in messages if not _ABOUT_HOST.search(message.context + message.assertion)]
    literals = (format_literal(line.strip()) for line in stdout.getvalue().splitlines() if any(map(str.isalpha, line)))
    if literal := max(filter(None, literals), key=len, default=None):
        context = 'mock.patch("sys.stdout", new_callable=io.StringIO) as stdout'
        messages.append(ExpectedMessage("prints", context, f"self.assertIn({literal}, stdout.getvalue())"))
