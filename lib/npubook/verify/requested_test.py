"""Accepts or refuses the upstream test that `--adapt` names."""

from npubook.errors import NpubookError
from npubook.execution.runner import build_upstream_target
from npubook.inference.namespaces import Module
from npubook.model.community_test import CommunityTest
from npubook.model.names import TestId
from npubook.model.record import Record
from npubook.search.test_outline import FileOutline
from npubook.search.test_properties import get_test_properties
from npubook.verify.test_runner import MemoizedTestRunner
from npubook.workspace.trees import Tree


def resolve_requested_test(record: Record, tests: Tree, runner: MemoizedTestRunner | None) -> CommunityTest | None:
    """Return the test that `record.adapt` names if the search does not list it; None if it does, or none is named.

    An unlisted test of the tree `tests` is run, and must be seen to reach the API. Otherwise, and for a test that is
    always skipped, `NpubookError` is raised with the reason.
    """
    if record.adapt is None or record.adapt == "best":
        return None
    try:
        listed_test = record.find_test(record.adapt)
        test = listed_test or _read_test(TestId(record.adapt), tests)
        if test.portability == "skipped":
            raise NpubookError("it is always skipped or expected to fail")
        if not listed_test:
            _check_reach(test, record.api, tests, runner)
    except NpubookError as error:
        raise NpubookError(f"--adapt {record.adapt} is refused: {error}; name another test, `best` or `auto`") from None
    return None if record.search and record.search.find_test(test.id) else test


def _read_test(test_id: TestId, tests: Tree) -> CommunityTest:
    """Return the test `test_id` with its static properties. Raises `NpubookError` if `tests` does not define it."""
    path = test_id.path
    if not (test_id.qualified_name and path.endswith(".py")):
        raise NpubookError("a test ID has the form test/FILE.py::Class.test_name")
    if not (path.startswith("test/") and ".." not in path.split("/") and tests.has_path(path)):
        raise NpubookError(f"the upstream tests have no file {path}")
    outline = FileOutline(Module(path, path, lambda: tests.read_text(path), lambda _: None))
    unit = next((unit for unit in outline.units if unit.test_name == test_id.qualified_name), None)
    if unit is None:
        raise NpubookError(f"{path} does not define {test_id.qualified_name}")
    return get_test_properties(outline, unit).build_test(str(test_id), roles=(), dedicated=False)


def _check_reach(test: CommunityTest, api: str, tests: Tree, runner: MemoizedTestRunner | None) -> None:
    """Run the unedited `test` on an NPU or the rehearsal device; raise `NpubookError` unless it reaches `api`."""
    problem = f"the search found no use of {api} in it"
    if not test.runnable:
        raise NpubookError(f"{problem}, and it is not run because it may use the network or start processes")
    device = runner and runner.select_npu_or_rehearsal()
    if not (runner and device) or device.problem:
        raise NpubookError(
            f"{problem}, and it cannot be run: {device.problem if device else 'there is no interpreter'}"
        )
    run, _ = runner.run_cached(device, build_upstream_target(tests, test, api), runner.settings.patch_seconds)
    if run.reach in (None, "not_seen"):
        result = "; ".join(filter(None, [run.status, run.problem, run.fix and f"fix: {run.fix}"]))
        raise NpubookError(
            f"{problem}, and its run on the {run.device} device ({result}) was not seen to reach the API"
        )
