"""`npubook campaign`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from npubook.cli.options import BatchOptions, CommandRequest, add_batch_options, read_request
from npubook.cli.records import update_issues
from npubook.cli.run import run_batch
from npubook.errors import NpubookError

if TYPE_CHECKING:
    from npubook.model.campaign import CampaignRow
    from npubook.storage.output_directory import OutputDirectory


@click.command()
@add_batch_options
@click.option("--documented", is_flag=True, help="Add every API that the support docs list.")
@click.option("--unsupported", metavar="HARDWARE", help="Add the APIs that the docs mark ✘ on A2, A3 or A5.")
@click.option("--undocumented", is_flag=True, help="Add the public APIs that have no entry.")
@click.option("--survey", is_flag=True, help="Use only static analysis: run no test and no per-API notebook.")
@click.option("--compare", type=Path, metavar="PATH", help="The baseline campaign.json.  [default: the last in DIR]")
def campaign(names: Sequence[str], survey: bool, compare: Path | None, **options: Any) -> None:
    """Investigate or survey many APIs, and write one page, a CSV and an xlsx that say what to do next.

    An API may be a pattern, such as 'torch.fx.*'. Without any, the APIs already in DIR are used.
    """
    from npubook.campaign.publishing import publish_campaign
    from npubook.model.campaign import load_campaign

    batch = BatchOptions.pop_options(options)
    outputs = batch.outputs
    if compare:
        load_campaign(compare / outputs.campaign_path.name if compare.is_dir() else compare)  # fail before the batch
    request, is_explicit = _select_apis(names, outputs, **options)
    if is_explicit and not survey:
        run_batch(request, batch, prints_records=False, updates_campaign=False)
    rows = list(_collect_rows(request, batch, survey))
    if survey or not is_explicit:  # reading the records may have found edits that make runs stale
        update_issues((row.api for row in rows if row.report and row.status != "error"), request, outputs, True)
    if not is_explicit and outputs.campaign_path.exists():  # a surveyed row has no record to be rebuilt from
        rebuilt = {(row.api, row.version) for row in rows}
        surveyed = (row for row in load_campaign(outputs.campaign_path).rows if row.report is None)
        rows += (row for row in surveyed if (row.api, row.version) not in rebuilt)
    for row in rows if batch.as_json else ():
        click.echo(row.model_dump_json())
    publish_campaign(rows, outputs, compare)
    click.echo(f"{len(rows)} rows: {outputs.campaign_path.with_suffix('.html')}", err=batch.as_json)
    request.exit_command()


def _select_apis(names: Sequence[str], outputs: OutputDirectory, **options: Any) -> tuple[CommandRequest, bool]:
    """Return the request, and whether the user selected its APIs explicitly.

    The selection is the union of `names`, which may contain `*` patterns, and the `params`, `documented`, `unsupported`
    and `undocumented` options. Without one, the request has the APIs stored in `outputs`. An empty result raises
    `NpubookError`, unless nothing was specified and `outputs` already has a campaign.
    """
    from npubook.campaign import selection

    documented, unsupported, undocumented = map(options.pop, ("documented", "unsupported", "undocumented"))
    patterns = [name for name in names if "*" in name]
    request = read_request([name for name in names if name not in patterns], **options, allow_empty=True)
    context, versions = request.context, request.versions
    apis = [api for pattern in patterns for api in selection.select_by_pattern(context, pattern, versions)]
    if documented or unsupported:
        apis += selection.select_documented(context, versions, None if documented else unsupported)
    if undocumented:
        apis += selection.select_undocumented(context, versions)
    is_explicit = bool(names or options["params"] or documented or unsupported or undocumented)
    apis = apis if is_explicit else outputs.list_apis(request.report_error)
    request.requested_names += [(api, api) for api in apis]
    if not request.requested_names and (is_explicit or not outputs.campaign_path.exists()):
        raise NpubookError("no API was selected; pass names, a pattern such as 'torch.fx.*', or --documented")
    return request, is_explicit


def _collect_rows(request: CommandRequest, options: BatchOptions, survey: bool) -> Iterator[CampaignRow]:
    """Yield a row for each requested API and version that has a stored record.

    With `survey`, an API without a finished record gets a row from static analysis instead. An unreadable record is
    reported, and treated as an unfinished one with an error.
    """
    from npubook.batch.capacity import get_default_job_count
    from npubook.campaign.rows import build_campaign_row
    from npubook.campaign.survey import survey_apis
    from npubook.model.record import Record
    from npubook.verify.records import load_current_record

    outputs = options.outputs
    for version in request.versions:
        apis_to_survey = []
        for api in request.spelling_by_api:
            try:
                record = load_current_record(api, version.name, request.workspace, outputs)
            except NpubookError as error:
                request.report_error(str(error))
                record = Record(api=api, asked=api, version=version.name, error=str(error))
            if record and (record.finished or not survey):
                page_path = outputs.get_notebook_path(api, version.name).with_suffix(".html")
                yield build_campaign_row(record, outputs.get_relative_path(page_path))
            elif survey:
                apis_to_survey.append(api)
        if apis_to_survey:
            click.echo(f"Surveying {len(apis_to_survey)} APIs in {version.name}", err=True)
            yield from survey_apis(request.context, version, apis_to_survey, options.jobs or get_default_job_count())
