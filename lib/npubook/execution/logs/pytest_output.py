"""Line readers for pytest's output: session headers, node IDs with their outcomes, and summaries."""

import re
from collections import Counter

from npubook.execution.logs.session_builder import OUTCOME_BY_WORD, SessionBuilder

_PYTEST_WORD = r"(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN|SUBFAIL(?:ED)?|SUBSKIP(?:PED)?)\b"
_PYTEST_TEST = re.compile(
    rf" *+(?P<worker>\[gw\d+\] (?:\[ *\d+%\] )?)?(?:{_PYTEST_WORD}(?: ?[\[(][^\])]{{0,200}}[\])])? )?"
    r"(?P<path>[^\s:]*+)::(?P<classes>(?:\w++::)*+)(?P<name>test\w*+(?:\[[^\]]{0,300}\])?)"
)
_PYTEST_OUTCOME = re.compile(rf" *+(?:<- \S+ )?{_PYTEST_WORD}(?:$| +[\[(]|[\[(])")
_PYTEST_COUNT = r"(\d{1,9}) (subtests? )?(passed|failed|skipped|xfailed|xpassed|errors?|rerun|deselected|warnings?)\b"
_PYTEST_SUMMARY = re.compile(
    rf"(?<![\w./])(?P<counts>(?:{_PYTEST_COUNT}(?:, ?| / | (?=\d))?){{1,12}}+|no tests ran|\d+ tests? collected)"
    r"(?P<duration> +in +[\dxX.]++ ?s)?"
)
_PYTEST_COLLECTED = re.compile(r"(?:collecting \.\.\. )?collected (\d{1,9}) items?(?: / (\d{1,9}) deselected)?")


def read_pytest_test(builder: SessionBuilder, text: str) -> bool:
    """Record the session header, collected count, node ID or outcome on the line `text`. Return whether it has one.

    A session header first closes an open session that has test output. A short-summary line such as `FAILED id` after a
    failed session has ended is consumed without being recorded.
    """
    if "= test session starts =" in text:
        if builder.state and builder.state.session.has_test_output:
            builder.close_incomplete_session()
        builder.open_session()
    elif collected := _PYTEST_COLLECTED.match(text):
        builder.open_session().collected_count = int(collected[1]) - int(collected[2] or 0)
    elif test := _PYTEST_TEST.match(text):
        outcome, leading_word = _PYTEST_OUTCOME.match(text, test.end()), test[2]
        if leading_word and not test["worker"] and builder.is_after_failed_session:
            return True
        session = builder.record_test(test["name"], test["classes"].rstrip(":").rpartition(":")[2]).session
        if test["path"].endswith(".py") and "..." not in test["path"]:
            session.files.append(re.split(r"[/\\]", test["path"])[-1])
        if word := leading_word or (outcome and outcome[1]):
            builder.record_outcome(word)
    elif builder.state and builder.state.current_test and (outcome := _PYTEST_OUTCOME.match(text)):
        builder.record_outcome(outcome[1])
    else:
        return False
    return True


def read_pytest_summary(builder: SessionBuilder, text: str) -> bool:
    """Record a summary such as `1 failed, 5 passed in 0.3s` on the line `text`. Return whether it has one.

    Without a duration, counts that are part of a sentence are ignored. A session is opened if none is open, and the
    summary ends it unless a unittest verdict is still pending.
    """
    if not (summary := _PYTEST_SUMMARY.search(text)):
        return False
    counts: Counter[str] = Counter()  # subtests and reruns add their outcome as a key, but are not counted
    for count, subtests, word in re.findall(_PYTEST_COUNT, summary["counts"]):
        if word in OUTCOME_BY_WORD and int(count):
            counts[OUTCOME_BY_WORD[word]] += 0 if subtests or word == "rerun" else int(count)
    if not summary["duration"]:  # reject prose such as `rank 1 failed to`
        before, after = text[: summary.start()].strip(), text[summary.end() :].strip()
        is_delimited = not (before[-1:].isalnum() or re.match(r"[a-z]", after))
        if not (is_delimited and counts and ("passed" in counts or not (before + after).strip("= "))):
            return False
    state = builder.open_session()
    state.session.outcomes.update(counts)
    state.session.test_counts.append(counts.total() - counts["error"])  # an error may repeat a test that passed
    state.session.executed_count = counts.total() - counts["skipped"]
    if not state.pending_totals:
        builder.finish_session(state)
    return True
