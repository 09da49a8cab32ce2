"""`npubook apply`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from npubook.cli.options import CommandRequest, add_api_options, out_option, print_error, read_request
from npubook.cli.records import load_finished_records, update_issues
from npubook.errors import NpubookError

if TYPE_CHECKING:
    from npubook.deliver.branches import CommitProposal
    from npubook.storage.output_directory import OutputDirectory


@click.command()
@add_api_options
@out_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask before creating the branches.")
@click.option("--dry-run", is_flag=True, help="Only print the proposed commits.")
def apply(as_json: bool, outputs: OutputDirectory, yes: bool, dry_run: bool, **options: Any) -> None:
    """Commit the files that `run` delivered to new local branches of your torch_npu clone, one commit each.

    Your working tree, index and existing branches are not modified, and nothing is pushed.
    """
    from npubook.deliver.branches import commit_proposal
    from npubook.workspace.git import is_repository

    request = read_request(**options)
    clone = request.workspace.settings.torch_npu
    if clone is None or not is_repository(clone):
        raise NpubookError("set `torch_npu:` in the workspace file to your git clone of Ascend/pytorch")
    proposals = list(_build_proposals(request, clone, outputs, bool(options["versions"])))
    for proposal in proposals:
        click.echo(_describe_proposal(proposal), err=as_json)
    if not proposals:
        click.echo("Nothing to apply.", err=as_json)
    elif not (dry_run or yes):
        click.confirm(f"Make these branches in {clone}?", abort=True, err=True)
    for proposal in proposals:
        change = proposal.change
        branch, is_new = (change.local_branch, False) if dry_run else commit_proposal(clone, proposal)
        if not dry_run:
            status = "Made" if is_new else "Already there:"
            click.echo(f"{status} {branch}; its PR text is {change.text_path}", err=as_json)
        if as_json:
            fields = {"api": change.records[0].api, "target": change.target_branch, "branch": branch, "created": is_new}
            click.echo(json.dumps({**fields, "files": list(proposal.paths), "text": str(change.text_path)}))
    request.exit_command()


def _build_proposals(
    request: CommandRequest, clone: Path, outputs: OutputDirectory, filter_versions: bool
) -> Iterator[CommitProposal]:
    """Yield a proposed commit in `clone` for each pull request of the requested APIs, and report those that fail.

    It first regenerates each API's outdated issue in `outputs`. A change whose target branch `clone` lacks is skipped
    with a warning. With `filter_versions`, so is, silently, one that has neither a docs diff nor a record of a
    requested version.
    """
    from npubook.deliver.branches import propose_commit
    from npubook.deliver.pull_requests import collect_changes

    selected = {version.name for version in request.versions}
    for api in request.spelling_by_api:
        records = load_finished_records(api, request, outputs)
        if records == []:
            request.report_error(f"{outputs.root} holds no finished record of {api}; run `npubook run` first")
        # An edit since the last run changes what the pull request and the docs edits may claim.
        update_issues([api] if records else [], request, outputs, to_stderr=True)
        for change in collect_changes(records or [], outputs):
            if filter_versions and not (change.docs_diff or selected & {record.version for record in change.records}):
                continue
            try:
                if proposal := propose_commit(clone, change):
                    yield proposal
                else:
                    print_error(f"{api}: left out, since the clone has no branch {change.target_branch}")
            except NpubookError as error:
                request.report_error(f"{api} {change.target_branch}: {error}")


def _describe_proposal(proposal: CommitProposal) -> str:
    """Return the proposal's branch, title, files and warnings, as text for the confirmation prompt."""
    change = proposal.change
    lines = [f"{change.local_branch}, from {proposal.start_ref} ({proposal.parent_commit[:10]})", f"  {change.title}"]
    lines += (f"  {'change' if exists else 'add   '} {path}" for path, exists in proposal.paths.items())
    if unverified_versions := [record.version for record in change.records if not record.passed_on_npu]:
        lines.append(f"  No NPU run shows support for {', '.join(unverified_versions)}.")
    if change.has_unsupported_marks:
        lines.append("  Your edited docs.patch marks support that the recorded runs do not show.")
    return "\n".join(lines)
