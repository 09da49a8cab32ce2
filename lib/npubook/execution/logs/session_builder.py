"""`LogSession`, the result of parsing one test run, and the mutable state that the line readers share to build it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from npubook.execution.logs.commands import ShellCommand
from npubook.execution.logs.lines import LogLine

MAX_PROBLEM_LENGTH = 300
_SEVERITY_ORDER = ("passed", "skipped", "expected_failure", "failed", "error")
_EXPECTED_FAILURE_WORDS = ("expected failure", "expected failures", "xfail", "xfailed", "xpass", "xpassed")
OUTCOME_BY_WORD = {
    **dict.fromkeys(("ok", "pass", "passed"), "passed"),
    **dict.fromkeys(("skipped", "subskip", "subskipped"), "skipped"),
    **dict.fromkeys(_EXPECTED_FAILURE_WORDS, "expected_failure"),
    **dict.fromkeys(("fail", "failed", "failures", "subfail", "subfailed", "rerun"), "failed"),
    **dict.fromkeys(("unexpected success", "unexpected successes"), "failed"),
    **dict.fromkeys(("error", "errors"), "error"),
}
"""The normalized outcome for each lowercase status word of unittest and pytest."""


@dataclass
class LogSession:
    """What a log shows about one run of a test command, including all its ranks."""

    start_line: int
    end_line: int
    """`start_line` and `end_line` are the line numbers of its first line and of its last summary line."""
    results: dict[str, str] = field(default_factory=dict)
    """The most severe outcome of each test method whose name and outcome are printed."""
    classes: dict[str, str] = field(default_factory=dict)
    """The class name of each test method whose name is printed; an empty string if the class is unknown."""
    outcomes: set[str] = field(default_factory=set)
    """All outcomes that occur, including those that only a summary reports."""
    test_counts: list[int] = field(default_factory=list)
    """The number of tests in each rank's summary, including skipped tests."""
    executed_count: int = 0
    """The largest number of tests that one rank ran and did not skip."""
    files: list[str] = field(default_factory=list)
    """The base names of the test files in its command, node IDs and tracebacks."""
    hides_warnings: bool = False
    """Its command suppresses warnings or filters stderr."""
    has_test_output: bool = False
    """False if it consists only of a command and output that is not a test runner's."""
    lacks_verdict: bool = False
    """A `Ran N tests` line has no `OK` or `FAILED`, and the per-test lines do not show that all N tests passed."""
    problem: str | None = None
    """Why the run counts as a crash, or None if it does not."""

    @property
    def has_failed(self) -> bool:
        """Return whether any test of the session has the outcome `failed` or `error`."""
        return not self.outcomes.isdisjoint(("failed", "error"))

    def set_problem(self, problem: str) -> None:
        """Mark the run as crashed with the truncated reason `problem`, unless it already has a reason."""
        self.problem = self.problem or problem.strip()[:MAX_PROBLEM_LENGTH]


def merge_results(sessions: Iterable[LogSession]) -> dict[str, str]:
    """Return the most severe outcome of each test method across `sessions`."""
    results: dict[str, str] = {}
    for session in sessions:
        for name, outcome in session.results.items():
            results[name] = max(outcome, results.get(name, outcome), key=_SEVERITY_ORDER.index)
    return results


@dataclass
class SessionState:
    """The parsing state of a session that has not ended."""

    session: LogSession
    device_error: str
    """The first device error. It makes a session without a failed test count as a crash."""
    current_test: str | None = None
    """The test whose name has been read and whose outcome has not."""
    pending_totals: list[int] = field(default_factory=list)
    """The counts of the `Ran N tests` lines whose verdict (`OK` or `FAILED`) has not been read."""
    selected_classes: dict[str, str] = field(default_factory=dict)
    """The class of each test that the command selects by name."""
    started_count: int = 0
    """The number of tests that unittest announced, excluding subtests."""
    collected_count: int = 0
    """The number of tests that pytest collected and did not deselect."""
    has_output: bool = False
    last_exception: str = ""


class SessionBuilder:
    """Accumulates `sessions` from what the line readers recognize. `state` is None between two sessions."""

    def __init__(self) -> None:
        self.sessions: list[LogSession] = []
        self.state: SessionState | None = None
        self.line = self.previous_line = LogLine(0, "")
        self.pending_commands: list[ShellCommand] = []
        """The Python commands that have not been assigned to a session."""
        self.is_utility_output = False
        """The current line is output of a utility such as pip."""
        self.pending_device_error = ""
        """A device error that precedes the next session's first test."""
        self.open_streams: set[str] = set()
        """The rank prefixes that have printed test output but no summary."""
        self.has_stream_summary = False
        """A line with a rank prefix has held a summary."""

    @property
    def is_after_failed_session(self) -> bool:
        """Return whether no session is open and the last one failed, so that a failure report belongs to that one."""
        return not self.state and bool(self.sessions) and self.sessions[-1].has_failed

    def open_session(self, has_test_output: bool = True) -> SessionState:
        """Return the open session's state, starting a session if there is none.

        Extends the session to the current line and assigns the pending commands to it. Pass
        `has_test_output=False` if the current line is a command and not a test runner's output.
        """
        if not self.state:
            self.sessions.append(LogSession(self.line.number, self.line.number))
            self.state = SessionState(self.sessions[-1], self.pending_device_error)
            self.is_utility_output, self.pending_device_error = False, ""
        session = self.state.session
        for command in self.pending_commands:
            if command.runs_tests or command is self.pending_commands[-1]:
                session.files += command.files
                self.state.selected_classes |= {name: class_name for class_name, name in command.selected_tests}
                session.hides_warnings |= command.hides_warnings
        self.pending_commands = []
        session.has_test_output |= has_test_output
        session.end_line = self.line.number
        return self.state

    def finish_session(self, state: SessionState) -> None:
        """End the open session, `state`, whose summary has been read.

        If it has a verdict and only passes, every named test gets the result `passed`. A session without a failed test
        is marked as crashed if it had a device error, or if it passed and its summary covers fewer tests than were
        started or collected.
        """
        session, self.state = state.session, None
        if session.outcomes == {"passed"} and not session.lacks_verdict:
            session.results = dict.fromkeys(session.classes, "passed")
        expected_count, total = max(state.started_count, state.collected_count), sum(session.test_counts)
        if expected_count > total and session.outcomes == {"passed"}:
            session.set_problem(f"the log shows {expected_count} tests, but its summary covers {total}")
        if state.device_error and not session.has_failed:
            session.set_problem(state.device_error)

    def close_incomplete_session(self) -> None:
        """End the open session, if any, although it has no complete summary, and reset the tracking of ranks.

        Without a `Ran N tests` line, it is marked as crashed. With one, it goes to `finish_session`, with
        `lacks_verdict` set unless all N tests are shown to pass. The last session, open or not, is also marked as
        crashed if only some of its ranks printed a summary.
        """
        if (state := self.state) and state.pending_totals:
            session = state.session
            has_all_results = len(session.results) == sum(session.test_counts)
            session.lacks_verdict = not (has_all_results and session.outcomes <= {"passed"})
            session.executed_count = max(session.executed_count, len(session.results))
            self.finish_session(state)
        elif state:
            state.session.problem = state.last_exception or "a test run has no summary"
        if self.sessions and self.has_stream_summary and self.open_streams:
            self.sessions[-1].set_problem(f"{min(self.open_streams).rstrip(':')} has no summary")
        self.state, self.open_streams, self.has_stream_summary = None, set(), False

    def record_test(self, name: str, class_name: str) -> SessionState:
        """Make the method `name` the current test and return the open session's state. `class_name` may be empty."""
        state = self.open_session()
        state.current_test, classes = name, state.session.classes
        classes[name] = class_name or classes.get(name) or state.selected_classes.get(name, "")
        return state

    def record_outcome(self, word: str) -> None:
        """Record the status `word`, such as `ok` or `FAILED`, for the current test and clear the current test.

        Without a current test, a pass is ignored and any other outcome is recorded for the session only.
        """
        state = self.open_session()
        session, name, outcome = state.session, state.current_test, OUTCOME_BY_WORD[word.lower()]
        if name:
            session.results[name] = max(outcome, session.results.get(name, outcome), key=_SEVERITY_ORDER.index)
        if name or outcome != "passed":
            session.outcomes.add(outcome)
        state.current_test = None
