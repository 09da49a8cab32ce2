"""Grouping an API's delivered files into pull requests."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from npubook.deliver.edited_files import get_delivered_texts
from npubook.model.base import TreeOrigin
from npubook.model.names import encode_api_directory, encode_version_directory
from npubook.model.record import Record
from npubook.storage.output_directory import PULL_REQUEST_DIRECTORY, OutputDirectory

DOCS_DIFF_FILE = "docs.patch"


@dataclass(frozen=True)
class PullRequestChange:
    """The content of one pull request: one commit on one branch of torch_npu's repository."""

    target_branch: str
    title: str
    local_branch: str
    """The name of the local branch to create."""
    text_path: Path
    """The path to which the pull request's text is written."""
    records: tuple[Record, ...]
    files: Mapping[str, Path] = field(default_factory=dict)
    """The local path of each delivered file, by its path in the repository."""
    base: TreeOrigin | None = None
    """The revision of the repository for which `files` were made."""
    docs_diff: Path | None = None
    """The path of `docs.patch`, for the docs pull request."""
    edited_docs_diff: str = ""
    """The text of `docs_diff`, if the author has edited it."""
    has_unsupported_marks: bool = False
    """Whether the author's `docs_diff` marks more hardware as supported than the generated one."""


def collect_changes(
    records: Sequence[Record], outputs: OutputDirectory, generated_diff: str | None = None
) -> list[PullRequestChange]:
    """Return a change for each version that delivers files, and one for the docs diff if there is one.

    `records` are the finished records of one API. Versions with the same target branch and files share a change.
    `generated_diff` is the generated docs diff; if it is None, the one in `outputs` is read.
    """
    if not records:
        return []
    api = records[0].api
    changes: dict[object, PullRequestChange] = {}
    for record in records:
        if not ((plan := record.plan) and plan.files):
            continue
        target = plan.target or record.version
        key = target, frozenset(get_delivered_texts(record).items())
        if key in changes:  # several releases are built from master
            changes[key] = replace(changes[key], records=(*changes[key].records, record))
            continue
        files = {path: outputs.root / file for path, file in plan.files_by_repository_path.items()}
        action = "adapt the upstream test of" if len(plan.patch_paths) == len(files) else "add test cases for"
        names = _name_change(api, encode_version_directory(record.version), outputs)
        title = f"test: {action} {api} [{target}]"
        changes[key] = PullRequestChange(target, title, *names, (record,), files, plan.base)
    diff_path = outputs.get_directory(api) / DOCS_DIFF_FILE
    present_records = tuple(record for record in records if record.source and record.source.status != "absent")
    if generated_diff is None:
        generated_diff = _read_text(outputs.get_generated_path(diff_path))
    if (generated_diff or outputs.is_edited(diff_path)) and present_records:
        edited_diff = _read_text(diff_path) if outputs.is_edited(diff_path) else ""
        changes["docs"] = PullRequestChange(
            "master",
            f"docs: update the support entry of {api}",
            *_name_change(api, "docs", outputs),
            present_records,
            docs_diff=diff_path,
            edited_docs_diff=edited_diff,
            has_unsupported_marks=_count_support_marks(edited_diff) > _count_support_marks(generated_diff),
        )
    return list(changes.values())


def _name_change(api: str, name: str, outputs: OutputDirectory) -> tuple[str, Path]:
    """Return the local branch name and the text path for the pull request `name` of `api`."""
    text_path = outputs.get_directory(api) / PULL_REQUEST_DIRECTORY / f"{name}.md"
    return f"npubook/{encode_api_directory(api)}/{name}", text_path


def _read_text(path: Path) -> str:
    """Return the text of `path`, or an empty string if it does not exist."""
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _count_support_marks(diff: str) -> int:
    """Return the number of added lines in `diff` that mark hardware as supported."""
    return len(re.findall(r"(?m)^\+.*</term>\s*(?:\|\s*✔|[：:]\s*支持)", diff))
