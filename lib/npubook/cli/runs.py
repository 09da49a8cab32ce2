"""`npubook runs`: lists the recorded runs, and withdraws or restores one."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from npubook.cli.options import add_api_options, out_option
from npubook.cli.records import select_records, update_issues
from npubook.errors import NpubookError

if TYPE_CHECKING:
    from npubook.model.record import Record
    from npubook.storage.output_directory import OutputDirectory


@click.command()
@add_api_options
@out_option
@click.option("--withdraw", multiple=True, metavar="ID", help="Exclude this run from the evidence; repeatable.")
@click.option("--restore", multiple=True, metavar="ID", help="Restore a withdrawn run; repeatable.")
def runs(
    as_json: bool, outputs: OutputDirectory, withdraw: Sequence[str], restore: Sequence[str], **options: Any
) -> None:
    """List the runs of these APIs, or of all in DIR, and withdraw one that is wrong or outdated.

    A withdrawn run and its log stay stored, but are not evidence and appear in no generated text.
    """
    from npubook.report.terminal import describe_runs

    request, selected_records = select_records(outputs, **options)
    records = list(selected_records)
    if withdraw or restore:
        stored_ids = {run.id for record in records for run in (*record.runs, *record.withdrawn)}
        if unknown_ids := [run_id for run_id in (*withdraw, *restore) if run_id not in stored_ids]:
            raise NpubookError(f"no run has the id {unknown_ids[0]}; `npubook runs API` lists the ids")
        records = [_update_runs(record, withdraw, restore, outputs) for record in records]
    update_issues((record.api for record in records), request, outputs, as_json)
    for record in records:
        for line in _format_json_lines(record) if as_json else describe_runs(record):
            click.echo(line)
    request.exit_command()


def _update_runs(
    record: Record, withdrawn_ids: Sequence[str], restored_ids: Sequence[str], outputs: OutputDirectory
) -> Record:
    """Reload `record` from `outputs`, withdraw and restore the runs with these IDs, and return the result.

    It is saved only if it changed. IDs that the record lacks are ignored.
    """
    from npubook.verify.run_history import restore_run, withdraw_run

    with outputs.hold_lock():
        updated = stored = outputs.load_record(record.api, record.version) or record
        for run in (run for run in stored.runs if run.id in withdrawn_ids):
            updated = withdraw_run(updated, run)
        for run in (run for run in stored.withdrawn if run.id in restored_ids):
            updated = restore_run(updated, run)
        if updated != stored:
            outputs.save_record(updated)
    return updated


def _format_json_lines(record: Record) -> Iterator[str]:
    """Yield one JSON object for each run of `record`, including the withdrawn runs."""
    for run in (*record.runs, *record.withdrawn):
        identity = {"api": record.api, "version": record.version, "id": run.id, "withdrawn": run in record.withdrawn}
        yield json.dumps(identity | run.model_dump(mode="json"), ensure_ascii=False)
