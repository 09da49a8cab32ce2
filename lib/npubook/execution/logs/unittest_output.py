"""Line readers for unittest's output: verbose test lines, failure headers and summaries."""

import re
from collections import Counter

from npubook.execution.logs.session_builder import OUTCOME_BY_WORD, SessionBuilder, SessionState

_UNITTEST_TEST = re.compile(
    r" *+(?:- )?(?P<report>(?:ERROR|FAIL|UNEXPECTED SUCCESS): )?(?P<qualifier>(?:\w++\.)*+)(?P<name>test\w*+|runTest)"
    r"(?: \((?P<id>(?=[\w.]*[A-Z_])[\w.]++)(?:\)|$)(?P<subtest> [(\[])?|(?= \.{3})"
    r"|(?=:? ++(?:PASS(?:ED)?|FAILED|SKIPPED|ok)$)|(?(report)$|(?!)))"
)
_UNITTEST_OUTCOME = re.compile(
    r"(?:^ *|\.\.\. ?)(ok|FAIL|ERROR|expected failure|unexpected success|skipped(?= ['\"(]|$))"
    r"(?:$|(?<=skipped)|(?<=ok)ok$)"
)
_EDITED_OUTCOME = re.compile(r"[ .:]++(PASS(?:ED)?|FAILED|SKIPPED|OK|ok)\b")
_UNITTEST_TOTAL = re.compile(r"(?<![\"'])Ran (\d{1,9}) tests?(?: in [\w.]{0,12}? ?s(?:econds)?)?")
_VERDICT_WORD = r"OK|FAILED|NO TESTS RAN"
_UNITTEST_VERDICT = re.compile(rf"[ .,;/:|=>→✅❌(—-]*+((?:(?:{_VERDICT_WORD}) ?)++|ok$)(?!(?<! )[A-Za-z_]|\w*:)")
_UNITTEST_COUNT = re.compile(r"(expected failures|unexpected successes|failures|errors|skipped) ?= ?(\d{1,9})")
_FIXTURE_ERROR = re.compile(r"(?:ERROR|FAIL): (?:setUp|tearDown)(?:Class|Module) \(")


def read_unittest_test(builder: SessionBuilder, text: str) -> bool:
    """Record the test name, outcome or failure header on the line `text`. Return whether it has a name or outcome.

    A failure header after a failed session has ended is consumed without being recorded. An error in a class or module
    fixture adds the outcome `error` to the session, but does not make the result true.
    """
    test = _UNITTEST_TEST.match(text)
    if test and test["report"] and builder.is_after_failed_session:
        return True
    if test and "_FailedTest" not in (test["id"] or ""):
        parts = (test["id"] or test["qualifier"]).split(".")
        state = builder.record_test(test["name"], next((part for part in parts[::-1] if part[:1].isupper()), ""))
        if test["report"]:
            builder.record_outcome(test["report"].rstrip(": "))
            return True
        state.started_count += not test["subtest"]
        if builder.line.stream:
            builder.open_streams.add(builder.line.stream)
        if edited_outcome := _EDITED_OUTCOME.match(text, test.end()):
            builder.record_outcome(edited_outcome[1])
            return True
    outcome = _UNITTEST_OUTCOME.search(text)
    if outcome and (builder.state or (outcome[1] != "ok" and "..." in outcome[0])):
        builder.record_outcome(outcome[1])
    elif _FIXTURE_ERROR.match(text) and not builder.is_after_failed_session:
        builder.open_session().session.outcomes.add("error")
    return bool(test or outcome)


def read_unittest_summary(builder: SessionBuilder, text: str) -> bool:
    """Record the `Ran N tests` counts and the verdicts (`OK`, `FAILED (...)`) on the line `text`.

    One line may hold several of each, because ranks write concurrently. The session ends once every count has its
    verdict. A verdict without a `Ran` line ends it only after a dashed rule that follows test results, or if it has
    counts such as `failures=1`; between sessions, such counts only add outcomes to the last one. Returns whether the
    line was consumed, so that no other reader needs it.
    """
    total_end = 0
    for total in _UNITTEST_TOTAL.finditer(text):
        _record_total(builder.open_session(), int(total[1]))
        total_end = total.end()
        builder.open_streams.discard(builder.line.stream)
        builder.has_stream_summary |= bool(builder.line.stream)
    verdict = _UNITTEST_VERDICT.match(text, total_end)
    if not (verdict or total_end or text.lstrip().startswith("(")) or "::" in text:
        return bool(total_end)
    counts: Counter[str] = Counter()
    for word, count in _UNITTEST_COUNT.findall(text, total_end):
        counts[OUTCOME_BY_WORD[word]] += int(count)
    verdicts = re.findall(_VERDICT_WORD, verdict[1].upper()) if verdict and (total_end or verdict[1] != "ok") else []
    if total_end and not verdicts and re.search(r"(?i)\bfailed\b|失败", text[total_end:]):
        verdicts = ["FAILED"]
    if "FAILED" in verdicts and not (counts["failed"] or counts["error"]):
        counts["failed"] = 1
    counts, state = +counts, builder.state  # unary plus drops the zero counts
    if state and state.pending_totals:
        _record_verdicts(builder, state, len(verdicts), counts)
        return bool(total_end or verdicts)
    if verdict and re.match(r"[a-z]", text[verdict.end() :]):  # a sentence such as `FAILED to load`
        return False
    # The remaining cases are verdicts whose `Ran N tests` line was not pasted.
    if verdicts and state and state.session.results and "-----" in builder.previous_line.text:
        _record_total(state, len(state.session.results))
        _record_verdicts(builder, state, 1, counts)
        return True
    if verdicts and _UNITTEST_COUNT.search(text) and (state or not builder.sessions):
        _record_verdicts(builder, builder.open_session(), len(verdicts), counts)
        return True
    if builder.sessions and not state:
        builder.sessions[-1].outcomes.update(counts)
    return False


def _record_total(state: SessionState, test_count: int) -> None:
    """Record that one rank ran `test_count` tests and that its verdict is pending."""
    state.pending_totals.append(test_count)
    state.session.test_counts.append(test_count)


def _record_verdicts(builder: SessionBuilder, state: SessionState, verdict_count: int, counts: Counter[str]) -> None:
    """Resolve `verdict_count` pending totals of `state`, and finish the session once none is pending.

    `counts` holds the number of tests for each outcome other than `passed`.
    """
    session = state.session
    session.outcomes.update(counts)
    for _ in range(verdict_count):
        total = state.pending_totals.pop() if state.pending_totals else counts.total()
        session.executed_count = max(session.executed_count, total - counts["skipped"])
        if total > counts.total():
            session.outcomes.add("passed")
    if verdict_count and not state.pending_totals:
        builder.finish_session(state)
