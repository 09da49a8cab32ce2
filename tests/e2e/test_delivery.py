"""Docs edits, pull request texts and `npubook apply`, on a git repository with torch_npu's layout."""

import json
import re

import pytest
from click.testing import CliRunner

from npubook import Issue
from npubook.cli.apply import apply
from npubook.model.plan import Plan
from npubook.model.run import Run
from npubook.storage.output_directory import OutputDirectory
from npubook.support_docs.parser import parse_page_entries
from support import commit_files, format_docs_entry, run_git, run_npubook, write_workspace

PAGE_PATH = "docs/zh/api/native_api/pytorch_1-0-0/torch.md"
PATCH_PATH = "test_upstream/test/test_boxes.py.patch"
PULL_REQUEST_TEMPLATE = """\
# 【合入来源】
> hint

- [ ] issue/工单
- [x] 资料更新

# 【修改方案】
# 【其他】
> a hint that stays
# 【CheckList】
- [ ] 标题有类型标签
- [ ] CI
"""


def format_linked_entry(name, docs_version="1.0", **details):
    link = f"https://pytorch.org/docs/{docs_version}/generated/{name}.html"
    return format_docs_entry(name, **details).replace("page.html", link)


class DeliveryProject:
    """A workspace with a torch_npu repository whose support page has the text `page`."""

    def __init__(self, directory, clone, page):
        files = {PAGE_PATH: page, PATCH_PATH: "existing\n", ".gitcode/PULL_REQUEST_TEMPLATE.md": PULL_REQUEST_TEMPLATE}
        self.repository = commit_files(directory / "torch_npu", files, branch="master")
        for command in ("branch v1.0.0", "config user.name me", "config user.email me@example.invalid"):
            run_git(self.repository, *command.split())
        self.config = write_workspace(directory, pytorch=clone, torch_npu=self.repository, versions={"v1.0.0": {}})
        self.outputs = OutputDirectory(directory / "out")

    def investigate_api(self, api, files=(), soc=None, device="npu"):
        """Run `api`, add the delivered `files` and a passed run on `soc` to its record, and write the issue."""
        assert run_npubook("run", api, "--config", self.config, "--out", self.outputs.root).code == 0
        self.api, record = api, self.outputs.load_record(api, "v1.0.0")
        paths = [self.outputs.get_directory(api, "v1.0.0") / file for file in files]
        for path in paths:
            self.outputs.write_file(path, "delivered\n")
        plan = record.plan.model_dump() | {
            "files": [*map(self.outputs.get_relative_path, paths)],
            "base": record.docs_scope.origin,
        }
        text_fields = dict.fromkeys(("subject", "script_hash", "command", "started", "log"), "x")
        run = Run(
            device=device,
            status="passed",
            tests=1,
            results={},
            used_device=True,
            environment={"device_name": soc or ""},
            **text_fields,
        )
        self.outputs.save_record(record.copy_with(plan=Plan.model_validate(plan), runs=(run,) if soc else ()))
        issue = Issue(api, self.config, self.outputs.root)
        self.pull_requests = {path.rpartition("/")[2]: text for path, text in issue.pull_requests.items()}
        self.issue_text = issue.write()

    def run_apply(self, *options, answer=None):
        arguments = [self.api, "--config", self.config, "--out", self.outputs.root, *options]
        return CliRunner().invoke(apply, list(map(str, arguments)), input=answer, catch_exceptions=False)

    def list_branches(self):
        return run_git(self.repository, "branch", "--format=%(refname:short)", "--list", "npubook/*").split()

    def apply_docs_edits(self):
        assert self.run_apply("--yes").exit_code == 0
        return run_git(self.repository, "show", f"{self.list_branches()[0]}:{PAGE_PATH}")


@pytest.fixture
def create_project(tmp_path, tiny_clone):
    return lambda page="": DeliveryProject(
        tmp_path, tiny_clone, page or format_linked_entry("torch.Box") + format_linked_entry("torch.other")
    )


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_docs_edit_adds_member_under_its_class(create_project, line_ending):
    project = create_project(
        (format_linked_entry("torch.Box", note="甲") + format_linked_entry("torch.other")).replace("\n", line_ending)
    )
    project.investigate_api("torch.Box.open", soc="Ascend910B3")
    page = project.apply_docs_edits()
    class_entry, added_entry, _ = parse_page_entries(page, "v1.0.0", PAGE_PATH)
    assert added_entry.name == "torch.Box.open"
    assert list(added_entry.support.values()) == [True, False, False]
    assert added_entry.note == ""
    assert class_entry.lines[0] < added_entry.lines[0] < added_entry.lines[1] < class_entry.lines[1]
    assert "(https://pytorch.org/docs/1.0/generated/torch.Box.html#torch.Box.open)" in page
    assert run_git(project.repository, "diff", "--numstat", "master", project.list_branches()[0]).split()[1] == "0"
    assert "✘ 只表示该硬件上还没有通过的记录" in project.issue_text
    assert "- [x] 资料更新" in project.pull_requests["docs.md"]


def test_docs_edit_adds_function_after_nearest_sibling(create_project):
    project = create_project(format_linked_entry("torch.older") + format_linked_entry("torch.zeros").rstrip())
    project.investigate_api("torch.old", soc="Ascend910B3")
    page = project.apply_docs_edits()
    assert [entry.name for entry in parse_page_entries(page, "", "")] == ["torch.older", "torch.old", "torch.zeros"]
    assert "docs/1.0/generated/torch.old.html)" in page


@pytest.mark.parametrize("run_options", [{}, {"soc": "Ascend910B3", "device": "rehearsal"}])
def test_docs_entry_is_not_added_without_npu_run(create_project, run_options):
    project = create_project()
    project.investigate_api("torch.old", **run_options)
    assert project.pull_requests == {}
    assert "v1.0.0 的条目通过单独的资料 PR 提交" in project.issue_text


PRODUCT_LIST_PAGE = """\
<!-- npu="910b,A3" id3 -->
### <code><i>class</i></code> torch.Box

<div style="margin-left: 2em">

**原生文档**：[torch.Box](https://pytorch.org/docs/1.0/boxes.html#torch.Box)

**产品支持情况**：
<!-- end id3 -->

<!-- npu="910b" id1 -->
- <term>Atlas A2训练系列产品</term>：支持
<!-- end id1 -->
<!-- npu="A3" id2 -->
- <term>Atlas A3训练系列产品</term>：不支持
<!-- end id2 -->

<!-- npu="910b,A3" id4 -->
</div>
<!-- end id4 -->
"""


@pytest.mark.parametrize(
    ("api", "soc", "expected_marks", "expected_text"),
    [
        ("torch.Box", "Ascend910_9382", [[True, True]], "A3训练系列产品</term>：支持"),
        ("torch.Box", "Ascend950DT", [[True, False, True]], 'npu="910b,A3,950" id4'),
        ("torch.Box.open", "Ascend910B3", [[True, False], [True]], '<a class="method_anchor" id="torch_Box_open">'),
        (
            "torch.old",
            "Ascend950DT",
            [[True, False], [True]],
            '<!-- end id4 -->\n\n<!-- npu="950" id5 -->\n### torch.old',
        ),
    ],
)
def test_product_list_gets_only_verified_rows(create_project, api, soc, expected_marks, expected_text):
    project = create_project(PRODUCT_LIST_PAGE)
    project.investigate_api(api, soc=soc)
    page = project.apply_docs_edits()
    assert [list(entry.support.values()) for entry in parse_page_entries(page, "v1.0.0", PAGE_PATH)] == expected_marks
    assert expected_text in page
    filter_ids = re.findall(r"id(\d+) -->", page)
    assert filter_ids[::2] == filter_ids[1::2]
    assert len(set(filter_ids)) * 2 == len(filter_ids)


def test_docs_edit_corrects_existing_entry(create_project):
    project = create_project(
        format_linked_entry("torch.old", docs_version="0.9", note="`input`仅支持fp32")
        + format_linked_entry("torch.other", docs_version="0.9")
    )
    project.investigate_api("torch.old", soc="Ascend950PR_9579")
    expected = format_linked_entry("torch.old", marks="✔✔✔") + format_linked_entry("torch.other", docs_version="0.9")
    assert project.apply_docs_edits().split() == expected.split()


def test_correct_entry_gives_no_diff_and_removes_previous_diff(create_project):
    project = create_project(format_linked_entry("torch.old"))
    project.investigate_api("torch.old", soc="Ascend950PR_9579")
    assert list(project.pull_requests) == ["docs.md"]
    project.investigate_api("torch.old")
    assert [*project.outputs.root.rglob("docs.patch"), *project.outputs.root.rglob("docs.md")] == []
    assert project.run_apply().stdout == "Nothing to apply.\n"


def test_old_page_format_requires_manual_edit(create_project):
    project = create_project("|API名称|是否支持|限制与说明|\n|--|--|--|\n|torch.other|是|-|\n")
    project.investigate_api("torch.old")
    assert project.pull_requests == {}
    assert "v1.0.0 的资料需要手工修改" in project.issue_text


def test_pull_request_follows_template_and_checks_only_verified_items(create_project):
    project = create_project(format_linked_entry("torch.old"))
    project.investigate_api("torch.old", files=[PATCH_PATH])
    text = project.pull_requests["v1.0.0.md"]
    assert text.startswith("test: adapt the upstream test of torch.old [v1.0.0]\n\n# 【合入来源】")
    checkboxes = [line for line in text.splitlines() if line.startswith("- [")]
    assert checkboxes == ["- [x] issue/工单", "- [ ] 资料更新", "- [x] 标题有类型标签", "- [ ] CI"]
    assert [line for line in text.splitlines() if line.startswith(">") and "hint" in line] == ["> a hint that stays"]
    assert "尚无 NPU 上的运行结果" in text.partition("# 【功能验证】")[2]


def test_apply_asks_for_confirmation_and_preserves_working_tree(create_project):
    project = create_project()
    project.investigate_api("torch.old", files=["test/test_old.py", PATCH_PATH], soc="Ascend910B3")
    root = project.repository
    (root / PAGE_PATH).write_text("staged")
    run_git(root, "add", "-A")
    (root / PATCH_PATH).write_text("unstaged")
    status = run_git(root, "status", "--porcelain", "--branch")
    commits = run_git(root, "rev-parse", "master", "v1.0.0")
    object_count = run_git(root, "count-objects")
    assert f"change {PATCH_PATH}" in project.run_apply("--dry-run").stdout
    assert project.run_apply(answer="n\n").exit_code == 1
    assert project.list_branches() == []
    assert run_git(root, "count-objects") == object_count

    changes = [json.loads(line) for line in project.run_apply("--json", "--yes").stdout.splitlines()]
    assert [(change["target"], change["created"]) for change in changes] == [("v1.0.0", True), ("master", True)]
    for change in changes:
        assert run_git(root, "rev-list", "--count", f"{change['target']}..{change['branch']}") == "1"
        assert run_git(root, "diff", "--name-only", change["target"], change["branch"]).split() == change["files"]
    assert run_git(root, "show", f"{changes[0]['branch']}:{PATCH_PATH}") == "delivered"
    assert run_git(root, "status", "--porcelain", "--branch") == status
    assert run_git(root, "rev-parse", "master", "v1.0.0") == commits

    (project.outputs.get_directory("torch.old", "v1.0.0") / "test/test_old.py").write_text("edited")
    project.run_apply(answer="y\n")
    assert project.list_branches() == [f"npubook/torch.old/{name}" for name in ("docs", "v1.0.0", "v1.0.0-2")]


def test_apply_rejects_file_changed_on_target_branch(create_project):
    project = create_project(format_linked_entry("torch.old"))
    project.investigate_api("torch.old", files=[PATCH_PATH])
    commit_files(project.repository, {PATCH_PATH: "merged later\n"})
    run_git(project.repository, "branch", "-f", "v1.0.0")
    result = project.run_apply("--yes")
    assert result.exit_code == 2
    assert project.list_branches() == []
    assert "is not the one that this change was made for" in result.stderr


def test_pull_requests_property_writes_no_file(create_project):
    project = create_project()
    project.investigate_api("torch.old", files=[PATCH_PATH], soc="Ascend910B3")
    api_directory = project.outputs.get_directory("torch.old")
    for path in (*api_directory.glob("pr/*.md"), api_directory / "docs.patch", api_directory / "issue.md"):
        path.unlink()
    issue = Issue("torch.old", project.config, project.outputs.root)

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in project.outputs.root.rglob("*")}

    modification_times = get_modification_times()
    assert sorted(issue.pull_requests) == ["torch.old/pr/docs.md", "torch.old/pr/v1.0.0.md"]
    assert get_modification_times() == modification_times
