"""Parsing the output of unittest's own runner."""

import io
import unittest

from hypothesis import given
from hypothesis import strategies as st

from npubook.execution.logs.lines import split_lines
from npubook.execution.logs.sessions import parse_sessions

ALLOCATOR_WARNING = (
    "[W105 09:00:01.1 NPUCachingAllocator.cpp:198] Warning: The current CANN and Soc Version require processing "
    "for 32 padding size, with memory allocation. (function operator())\n"
)


TEST_BODIES = {
    "passed": lambda test: None,
    "failed": lambda test: test.fail("ok"),
    "error": lambda test: 1 / 0,
    "skipped": lambda test: test.skipTest("it's not ok"),
}


@given(st.lists(st.tuples(st.sampled_from(list(TEST_BODIES)), st.booleans()), max_size=6), st.sampled_from([1, 2]))
def test_parse_sessions_reads_unittest_output(tests, verbosity):
    stream = io.StringIO()

    def create_test_method(outcome, prints_warning):
        def run_test_body(test):
            stream.write(ALLOCATOR_WARNING * prints_warning)
            TEST_BODIES[outcome](test)

        return run_test_body

    test_class = type(
        "T",
        (unittest.TestCase,),
        {f"test_{index}": create_test_method(*test_spec) for index, test_spec in enumerate(tests)},
    )
    unittest.TextTestRunner(stream, verbosity=verbosity).run(
        unittest.defaultTestLoader.loadTestsFromTestCase(test_class)
    )
    (log,) = parse_sessions(split_lines(stream.getvalue()))
    outcomes = [outcome for outcome, _ in tests]
    assert log.test_counts == [len(tests)]
    assert log.outcomes == set(outcomes)
    assert log.problem is None
    assert log.executed_count == len(tests) - outcomes.count("skipped")
    if verbosity == 2:
        assert log.results == {f"test_{index}": outcome for index, outcome in enumerate(outcomes)}
