"""Indexes the merged commits of Ascend/pytorch by the APIs that their messages mention."""

import re
from collections import Counter

from npubook.workspace import git
from npubook.workspace.trees import GitTree

_API_NAME = re.compile(r"\b(?:torch|Tensor)(?:\.[A-Za-z_]\w*)+", re.ASCII)
_NPU_MODULE = re.compile(r"\btorch(?:_npu)?\.npu\.")

CommitRow = tuple[str, str, str]
"""The hash, the commit date and the subject line."""


def index_commits_by_api(branch: GitTree) -> dict[str, list[CommitRow]]:
    """Return the commits of `branch` by the full name of each API that they mention, newest first.

    A commit is listed under each `torch.*` or `Tensor.*` name in its subject line. If that line contains "test", it is
    also listed under each name that occurs more than once in the message outside code blocks. A name in
    `torch.npu` or `torch_npu.npu` counts as the same name in `torch.cuda`.

    Raises:
        NpubookError: `git log` failed.
    """
    log = git.run_command(branch.root, "log", "--no-show-signature", "-z", "--format=%H%n%cs%n%B", branch.commit)
    text = git.check_result(log, f"git cannot read the history of {branch.ref} in {branch.root}")
    commits: dict[str, list[CommitRow]] = {}
    for entry in text.replace("\\_", "_").split("\0")[:-1]:
        commit, date, message = entry.split("\n", 2)
        subject = message.partition("\n")[0]
        message = _NPU_MODULE.sub("torch.cuda.", message)
        prose = re.sub("```.*?```", "", message, flags=re.DOTALL) if "test" in subject.lower() else ""
        repeated_names = (name for name, count in Counter(_API_NAME.findall(prose)).items() if count > 1)
        for name in {*_API_NAME.findall(message.partition("\n")[0]), *repeated_names}:
            commits.setdefault("torch." + name.removeprefix("torch."), []).append((commit, date, subject[:160]))
    return commits
