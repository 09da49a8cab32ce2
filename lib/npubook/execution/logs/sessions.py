"""Splits a unittest or pytest log into sessions. A session is one run of a test command, with all its ranks.

This module reads what is not specific to one test runner: shell commands, progress characters and crashes.
"""

import re
from collections.abc import Sequence

from npubook.execution.logs.commands import ShellCommand, is_test_file, parse_command
from npubook.execution.logs.crashes import is_device_error, is_failing_exit, is_fatal
from npubook.execution.logs.lines import LogLine
from npubook.execution.logs.pytest_output import read_pytest_summary, read_pytest_test
from npubook.execution.logs.session_builder import MAX_PROBLEM_LENGTH, LogSession, SessionBuilder, merge_results
from npubook.execution.logs.unittest_output import read_unittest_summary, read_unittest_test

__all__ = ["LogSession", "merge_results", "parse_sessions"]

_PROGRESS = re.compile(r" *+(?:([\w./-]+\.py) )?([.sxXFEu]++) *+(\[ *\d+%\])?$")
_INTERRUPTED_PROGRESS = re.compile(
    r"(?=[sxFE]*+\.)[.sxFE]+?(?:\[[WE]\d{3}|[WE]\d{4} |Fatal Python|Segmentation|Aborted)"
)
_TEST_FRAME = re.compile(r' *File "(?:[^"]*[/\\])?([^"/\\]+\.py)", line \d+,? in (test\w*|<module>)')
_LIBRARY_PATH = re.compile(r"(?:site|dist)-packages|/lib/python3|/torch/testing/")
_NOT_STARTED = re.compile(r"can't open file|command not found|No module named '?pytest|file or directory not found")
_EXCEPTION = re.compile(r"(?:E +)?[\w.]*(?:Error|Exception)\b")


def parse_sessions(lines: Sequence[LogLine]) -> list[LogSession]:
    """Return the test runs in the normalized `lines`, in order. A test command that did not start is omitted."""
    builder = SessionBuilder()
    for line in lines:
        builder.previous_line, builder.line = builder.line, line
        _read_line(builder, line.text)
    builder.close_incomplete_session()
    if builder.pending_device_error and builder.sessions and not builder.is_after_failed_session:
        builder.sessions[-1].set_problem(builder.pending_device_error)
    return builder.sessions


def _read_line(builder: SessionBuilder, text: str) -> None:
    """Update `builder` from the line `text`: as a shell command, or else by the first reader that recognizes it.

    A command without a prompt is also read for a summary, and other output for errors. A message such as `command not
    found` before any test output discards the open session instead.
    """
    if (command := parse_command(text)) and not is_fatal(text):
        _read_command(builder, command)
        if not command.has_prompt and not read_unittest_summary(builder, text):
            read_pytest_summary(builder, text)
    elif builder.state and not builder.state.session.has_test_output and _NOT_STARTED.search(text):
        builder.sessions.pop()
        builder.state = None
    else:
        if builder.state:
            builder.state.has_output = True
        for read in (read_unittest_summary, read_unittest_test, read_pytest_test, read_pytest_summary, _read_progress):
            if read(builder, text):
                break
        _read_errors(builder, text)


def _read_command(builder: SessionBuilder, command: ShellCommand) -> None:
    """Close the open session if `command` shows that it has ended, and open one if it runs tests after a prompt.

    A command that names files or hides warnings is added to `builder.pending_commands`. Any other prompt than a test
    run's sets `builder.is_utility_output`.
    """
    if not (state := builder.state):
        has_ended = command.has_prompt
    elif command.has_prompt:
        has_ended = state.session.has_test_output or (command.runs_tests and state.has_output)
    else:  # PyTorch prints a reproduction command in each failure report
        has_ended = command.runs_tests and state.session.has_test_output and not state.session.has_failed
    if has_ended:
        builder.close_incomplete_session()
    if command.files or command.hides_warnings:
        builder.pending_commands.append(command)
    if command.has_prompt and command.runs_tests:
        builder.open_session(has_test_output=False)
    elif command.has_prompt:
        builder.is_utility_output = command.is_utility


def _read_progress(builder: SessionBuilder, text: str) -> bool:
    """Record non-verbose progress output such as `..F.` on the line `text`. Return whether it has any."""
    if _INTERRUPTED_PROGRESS.match(text):
        builder.open_session()
        return True
    match = _PROGRESS.match(text)
    if not match or not (match[3] or ("." in match[2] and match[2] != "...")):  # three dots may be an ellipsis
        return False
    session = builder.open_session().session
    if match[1]:
        session.files.append(match[1].rpartition("/")[2])
    session.outcomes.update(outcome for mark, outcome in (("F", "failed"), ("E", "error")) if mark in match[2])
    if builder.line.stream:
        builder.open_streams.add(builder.line.stream)
    return True


def _read_errors(builder: SessionBuilder, text: str) -> None:
    """Record a fatal signal, device error, failing exit code, exception or traceback frame on the line `text`.

    A fatal line marks the open, just finished or a new session as crashed, and ends it. A traceback, device error or
    failing exit code after a summary marks that session as crashed unless it has a failed test. Otherwise a traceback
    opens a session, and a device error is stored for the open or next one. Tracebacks and device errors in the output
    of a utility such as pip are ignored.
    """
    previous = builder.previous_line.text
    # Output up to the next Python command belongs to the last finished session.
    finished = builder.sessions[-1] if builder.sessions and not (builder.state or builder.pending_commands) else None
    if is_fatal(text):
        (finished or builder.open_session().session).set_problem(text)
        builder.state = None
    elif finished:
        is_traceback = text.lstrip().startswith("Traceback (most") and "Exception ignored" not in previous
        is_error = not builder.is_utility_output and (is_traceback or is_device_error(text))
        if (is_error or is_failing_exit(text, previous)) and not finished.has_failed:
            finished.set_problem(f"error after the summary: {text}")
    elif "Traceback (most recent call last)" in text and not builder.is_utility_output:
        builder.open_session()
    elif is_device_error(text) and not builder.is_utility_output:
        if builder.state:
            builder.state.device_error = builder.state.device_error or f"device error: {text}"
        else:
            builder.pending_device_error = builder.pending_device_error or f"device error: {text}"
    if builder.state and _EXCEPTION.match(text):
        builder.state.last_exception = text[:MAX_PROBLEM_LENGTH]
    frame = _TEST_FRAME.match(text)
    is_test_frame = frame and not _LIBRARY_PATH.search(text) and (frame[2] != "<module>" or is_test_file(frame[1]))
    if frame and is_test_frame and builder.sessions and not builder.is_utility_output:
        builder.sessions[-1].files.append(frame[1])
