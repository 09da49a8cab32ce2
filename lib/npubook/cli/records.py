"""Loading stored records and updating their issues, for the commands that run no investigation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from npubook.cli.options import CommandRequest, read_request
from npubook.errors import NpubookError

if TYPE_CHECKING:
    from npubook.model.record import Record
    from npubook.storage.output_directory import OutputDirectory


def select_records(
    outputs: OutputDirectory,
    names: Sequence[str],
    params: Path | None,
    config: Path | None,
    versions: Sequence[str],
    default_apis: Iterable[str] | None = None,
) -> tuple[CommandRequest, Iterator[Record]]:
    """Return the request, and an iterator that loads the finished records of the selected APIs and `versions`.

    Without `names` and `params`, `default_apis` are selected, or else every API in `outputs`. Empty `versions` means
    those of the task list `params`, or else all. The iterator reports errors as `_iter_records` does.
    """
    from npubook.model.names import list_version_aliases, normalize_version
    from npubook.workflow.context import BatchContext
    from npubook.workspace.task_lists import read_task_list, select_versions

    if names or params:
        request = read_request(names, params, config, (), use_task_versions=False)
    else:
        request = CommandRequest(BatchContext.open_workspace(config), [])
    if params and not versions and ((tasks := read_task_list(params)).selectors or tasks.version_errors):
        versions = select_versions(tasks, list(request.workspace.versions))
    version_names = {alias for name in versions for alias in list_version_aliases(normalize_version(name))}
    if names or params:
        default_apis = request.spelling_by_api
    apis = outputs.list_apis(request.report_error) if default_apis is None else default_apis
    return request, _iter_records(apis, version_names, request, outputs)


def _iter_records(
    apis: Iterable[str], version_names: set[str], request: CommandRequest, outputs: OutputDirectory
) -> Iterator[Record]:
    """Yield the finished records of `apis` in `version_names`, or in all versions if that is empty.

    An API that `request` names and that has none is reported as an error. The command exits if no record matches.
    """
    has_records = False
    for api in apis:
        finished = load_finished_records(api, request, outputs)
        selected = [record for record in finished or () if record.version in version_names or not version_names]
        if finished is not None and not selected and request.requested_names:
            request.report_error(f"{outputs.root} holds no finished record of {api} for these versions; run it first")
        has_records |= bool(selected)
        yield from selected
    if not has_records and not request.exit_code:
        request.report_error(f"{outputs.root} holds no finished record for these versions; use `npubook run` first")
    if not has_records:
        request.exit_command()


def load_finished_records(api: str, request: CommandRequest, outputs: OutputDirectory) -> list[Record] | None:
    """Return the current, finished records of `api`, loaded with `outputs` locked; [] if it has none.

    If loading raises `NpubookError`, report it to `request` and return None.
    """
    from npubook.verify.records import load_current_records

    if not outputs.get_directory(api).exists():
        return []
    try:
        with outputs.hold_lock():
            return [record for record in load_current_records(api, request.workspace, outputs) if record.finished]
    except NpubookError as error:
        request.report_error(str(error))
        return None


def update_issues(apis: Iterable[str], request: CommandRequest, outputs: OutputDirectory, to_stderr: bool) -> None:
    """Regenerate the outdated issues and pull requests of `apis`; print the kept edited files and the bug reports."""
    from npubook.batch.runner import BatchRunner
    from npubook.campaign.publishing import refresh_campaign
    from npubook.report.notices import describe_bug_report, describe_edits

    spellings = {api: api for api in apis}
    if not spellings:
        return
    for api, _, error, _ in BatchRunner(request.context, [], spellings, outputs, worker_count=None).run_jobs():
        if error:
            request.report_error(f"{api} issue: {error}")
    refresh_campaign(outputs)
    for api in spellings:
        for notice in (*describe_edits(api, outputs), *describe_bug_report(api, outputs)):
            click.echo(notice, err=to_stderr)
