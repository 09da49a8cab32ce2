"""Count how many of torch_npu's `test_upstream` patches apply completely, and which repairs they need.

Usage: python benchmarks/existing_patches.py WORKSPACE VERSION
"""

import sys
from collections import Counter

from npubook.patching.existing_patch import load_patch_base
from npubook.workspace.diffs import create_temporary_repository
from npubook.workspace.versions import Workspace

workspace = Workspace(sys.argv[1])
version = workspace.select_single_version(sys.argv[2])
branch = version.npu_branch
counts: Counter[str] = Counter()
for patch_path in branch.list_paths("test_upstream/test", (".patch", ".diff")):
    path = patch_path.removeprefix("test_upstream/").rpartition(".")[0].removesuffix(".py") + ".py"
    if not version.tests.has_path(path):
        counts["no such upstream file"] += 1
        continue
    with create_temporary_repository(path, version.tests.read_text(path)) as repository:
        base = load_patch_base(repository, branch)
        if base.is_broken:
            print(f"{patch_path}: {base.existing_patch.problem}")
        elif base.text != repository.original_text:
            repository.create_verified_diff(base.text)
    counts["not applied" if base.is_broken else " + ".join(base.existing_patch.repairs) or "sound"] += 1
print(dict(counts))
