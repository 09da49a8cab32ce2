"""The runs that contradict a support page."""

import pytest

from npubook.model.base import TreeOrigin
from npubook.model.docs import DocsScope
from npubook.model.record import Record
from npubook.model.source import SourceAnalysis
from npubook.support_docs.conclusion import build_docs_conclusion
from npubook.support_docs.index import SupportDocs
from npubook.support_docs.parser import parse_page_entries
from npubook.workspace.trees import DirectoryTree
from support import commit_files, create_run, format_docs_entry


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        (create_run("npu", "Ascend950PR_9579"), "involved"),
        (create_run("npu", "Ascend910B3"), "not_involved"),
        (create_run("rehearsal", "Ascend950PR_9579"), "not_involved"),
        (create_run("npu", "Ascend950PR_9579", reach="cpu"), "not_involved"),
        (create_run("cpu"), "not_involved"),
        (create_run("npu", "Ascend950PR_9579", used_device=False), "not_involved"),
        (create_run("npu", "Ascend950PR_9579", calls_api=False), "not_involved"),
        (create_run("npu", "Ascend950PR_9579", caveats=("cpu_fallback",)), "not_involved"),
        (create_run("npu", "Ascend950PR_9579", stale=True), "not_involved"),
    ],
)
def test_only_valid_pass_on_same_hardware_contradicts_unsupported_mark(run, verdict):
    origin = TreeOrigin(kind="folder")
    record = Record(
        api="torch.abs",
        asked="torch.abs",
        version="v2.7.1",
        source=SourceAnalysis(status="active", basis="observed", origin=origin, public=True),
        docs=tuple(parse_page_entries(format_docs_entry("torch.abs"), "v2.7.1", "torch.md")),
        docs_scope=DocsScope(origin=origin, versions=("v2.7.1",)),
        runs=(run,),
    )
    assert build_docs_conclusion([record]).verdict == verdict


def test_version_without_a_page_for_the_package_needs_no_entry(tmp_path):
    pages = {"pytorch_2-7-1/torch.md": "torch.abs", "pytorch_2-8-0/torch-jit.md": "torch.jit.trace"}
    commit_files(tmp_path, {f"docs/zh/api/native_api/{path}": format_docs_entry(api) for path, api in pages.items()})
    scope = SupportDocs(DirectoryTree(tmp_path)).build_api_scope("torch.jit.load")
    source = SourceAnalysis(status="active", basis="observed", origin=scope.origin, public=True)
    record = Record(api="torch.jit.load", asked="torch.jit.load", version="v2.7.1", source=source, docs_scope=scope)
    conclusion = build_docs_conclusion([record])
    assert (conclusion.versions_without_page, conclusion.missing_versions) == (("v2.7.1",), ())
    assert conclusion.unchecked_versions == ("v2.8.0",)
