"""Applying the patch that torch_npu already has for an upstream file, either completely or not at all."""

import re
from collections import Counter
from dataclasses import dataclass

from npubook.errors import NpubookError
from npubook.model.patch import ExistingPatch, RepairKind, list_patch_paths
from npubook.util import lint
from npubook.workspace.diffs import TemporaryRepository
from npubook.workspace.trees import Tree

# The `git apply` option of each repair. An attempt also uses the options of all previous attempts.
_REPAIR_OPTIONS: dict[RepairKind, str] = {
    "hunks": "--recount",
    "whitespace": "--ignore-whitespace",
    "context": "--unidiff-zero",
    "fuzz": "-C1",
}


@dataclass(frozen=True)
class PatchBase:
    """The text to which new edits are applied: the upstream file with torch_npu's existing patch, if that applies."""

    text: str
    existing_patch: ExistingPatch | None = None
    other_files_diff: str = ""
    """The sections of the existing patch that change other files."""

    @property
    def is_broken(self) -> bool:
        """Whether a patch exists but cannot be applied."""
        return bool(self.existing_patch and self.existing_patch.problem)


def load_patch_base(repository: TemporaryRepository, branch: Tree | None) -> PatchBase:
    """Return the file in `repository` with its existing patch from the torch_npu tree `branch` applied.

    The text is the unpatched file if `branch` is None or has no patch for it. It is also unpatched if there are several
    patches or the patch cannot be applied completely; `existing_patch.problem` then says why.
    """
    patch_paths = [path for path in list_patch_paths(repository.relative_path) if branch and branch.has_path(path)]
    if not (branch and patch_paths):
        return PatchBase(repository.original_text)
    try:
        if patch_paths[1:]:
            raise NpubookError(f"{patch_paths[1]} changes the same file")
        return _apply_with_repairs(repository, patch_paths[0], branch.read_bytes(patch_paths[0]).decode("utf-8-sig"))
    except (NpubookError, UnicodeDecodeError) as error:
        return PatchBase(repository.original_text, ExistingPatch(path=patch_paths[0], problem=str(error)))


def _apply_with_repairs(repository: TemporaryRepository, patch_path: str, patch: str) -> PatchBase:
    """Return the file in `repository` with `patch`, the text of the patch file `patch_path`, applied.

    Retries with increasingly lenient `git apply` options; sections for other files are returned unapplied. Raises
    `NpubookError` with the first error if no attempt adds and removes exactly the lines that the patch lists.
    """
    repairs: list[RepairKind] = ["crlf"] if "\r\n" in patch else []
    file_diff = other_files_diff = ""
    for section in filter(str.strip, re.split(r"(?m)^(?=diff --git )", patch.replace("\r\n", "\n"))):
        if section.startswith("diff --git ") and repository.relative_path not in section.partition("\n")[0]:
            other_files_diff += section
        else:
            file_diff += section
    problems = []
    for count in range(len(_REPAIR_OPTIONS) + 1):
        steps, options = list(_REPAIR_OPTIONS)[:count], list(_REPAIR_OPTIONS.values())[:count]
        try:
            text = repository.apply_patch((_normalize_hunks(file_diff) if steps else file_diff).encode(), *options)
            if _count_net_changes(file_diff) == _count_line_changes(repository.original_text, text):
                names = _find_undefined_names(text, repository.original_text)
                existing_patch = ExistingPatch(path=patch_path, repairs=(*repairs, *steps[-1:]), undefined_names=names)
                return PatchBase(text, existing_patch, other_files_diff)
            problems.append("git leaves some of its lines out")
        except NpubookError as error:
            problems.append(str(error))
    raise NpubookError(problems[0])


def _find_undefined_names(text: str, original_text: str) -> tuple[str, ...]:
    """Return the names that are undefined in the module `text` and not in `original_text`."""
    violations = "\n".join(lint.find_new_violations(text, original_text))
    return tuple(dict.fromkeys(re.findall(r"(?m)^F821 .*?`(\w+)`", violations)))


def _normalize_hunks(patch: str) -> str:
    """Return `patch` with its hunks sorted by line number and no blank lines between them."""
    header, *hunks = re.split(r"(?m)^(?=@@ -\d)", patch)
    hunks.sort(key=lambda hunk: int(re.findall(r"\d+", hunk)[0]))
    return header + "".join(hunk.rstrip("\n") + "\n" for hunk in hunks)


def _count_line_changes(old_text: str, new_text: str) -> Counter[str]:
    """Return for each stripped, non-blank line its count in `new_text` minus its count in `old_text`."""
    counts = Counter(map(str.strip, new_text.split("\n")))
    counts.subtract(map(str.strip, old_text.split("\n")))
    del counts[""]
    return counts


def _count_net_changes(patch: str) -> Counter[str]:
    """Return for each stripped, non-blank line how often `patch` adds it minus how often it removes it.

    Hunk headers are ignored, because git skips the lines that a wrong count leaves outside a hunk.
    """
    removed, added = (re.findall(rf"(?m)^{sign}(?!{sign}{sign} )(.*)", patch) for sign in ("-", r"\+"))
    return _count_line_changes("\n".join(removed), "\n".join(added))
