"""What the trial runs of an upstream test decide if it starts processes or blocks."""

import pytest

from npubook.model.community_test import CommunityTest
from npubook.patching.existing_patch import load_patch_base
from npubook.patching.search import SearchContext, TestAdapter
from npubook.workspace.diffs import create_temporary_repository
from support import create_run

PATH = "test/distributed/test_a.py"
SOURCE = """\
import torch


class T:
    def test_a(self):
        torch.save(torch.ones(2), self.path)
"""


def adapt_test(source, run_trial, is_runnable):
    context = SearchContext("torch.save", True, run_trial, lambda *_: create_run("cpu"), lambda: True, None)
    test = CommunityTest.model_construct(id=f"{PATH}::T.test_a", runnable=is_runnable, portability="cpu_only")
    with create_temporary_repository(PATH, source) as repository:
        return TestAdapter(context, test, repository, load_patch_base(repository, None), None).adapt_test()


@pytest.mark.parametrize(
    ("edited_fields", "expected"),
    [
        ({"reach": "device"}, ("written", None)),
        ({"reach": "cpu"}, ("no_edit_works", None)),
        ({"reach": "not_seen"}, ("written", "multiprocess")),
        ({"status": "failed", "reach": "cpu"}, ("written", "multiprocess")),
    ],
)
def test_patch_is_unverified_only_if_runs_are_inconclusive(edited_fields, expected):
    def run_trial(_, text):
        return create_run("rehearsal", **(edited_fields if text else {"reach": "cpu"}))

    patch = adapt_test(SOURCE, run_trial, is_runnable=False)
    assert (patch.state, patch.obstacle) == expected


@pytest.mark.parametrize("is_runnable", [True, False])
def test_edit_that_blocks_a_passing_test_is_not_delivered(is_runnable):
    def run_trial(_, text):
        fields = {"status": "crashed", "problem": "stopped at the time limit of 30 s"} if text else {"reach": "cpu"}
        return create_run("rehearsal", **fields)

    patch = adapt_test(SOURCE, run_trial, is_runnable)
    assert (patch.state, patch.obstacle) == ("no_edit_works", None)


@pytest.mark.parametrize(("worker_count", "expected"), [(0, "written"), (2, "no_edit_works")])
def test_data_of_a_test_with_forked_workers_stays_on_the_cpu(worker_count, expected):
    def run_trial(_, text):
        return create_run("rehearsal", reach="device" if text else "cpu")

    source = f"{SOURCE}        torch.utils.data.DataLoader([], num_workers={worker_count})\n"
    assert adapt_test(source, run_trial, is_runnable=True).state == expected
