"""Loading torch_npu's pull request template."""

import contextlib
from pathlib import Path

from npubook.errors import UnreadableFileError
from npubook.workspace.torch_npu import open_branch_tree
from npubook.workspace.trees import GitTree, Tree

TEMPLATE_PATHS = (".gitcode/PULL_REQUEST_TEMPLATE.zh-CN.md", ".gitcode/PULL_REQUEST_TEMPLATE.md")
"""In order of preference: a branch that has both has an English template under the second path."""


def load_pull_request_template(master_tree: Tree | None, branch: str) -> str:
    """Return the text of the pull request template on torch_npu's `branch`.

    If the branch has no readable template, fall back to the one in `master_tree`, and then to the packaged
    `pull_request_form.md`, a minimal form. `master_tree` is None if torch_npu is not configured.
    """
    branch_tree = open_branch_tree(master_tree.root, branch) if isinstance(master_tree, GitTree) else None
    for tree in filter(None, (branch_tree, master_tree)):
        with contextlib.suppress(UnreadableFileError):
            if path := next(filter(tree.has_path, TEMPLATE_PATHS), None):
                return tree.read_text(path)
    return Path(__file__).with_name("pull_request_form.md").read_text(encoding="utf-8")
