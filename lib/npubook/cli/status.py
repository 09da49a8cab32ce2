"""`npubook status`: prints each API's open items and next command."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from npubook.cli.options import (
    EXIT_BAD_INPUT,
    add_api_options,
    format_location_options,
    out_option,
    print_error,
    read_request,
)
from npubook.errors import NpubookError

if TYPE_CHECKING:
    from npubook.storage.output_directory import OutputDirectory
    from npubook.workflow.status import TaskStatus
    from npubook.workspace.versions import Workspace

EXIT_OPEN_ITEMS = 1
STATUS_FORMAT = 1


@dataclass(frozen=True)
class StatusPrinter:
    """Loads and prints the status of APIs. Its commands repeat `--config` and `--out` as the user gave them."""

    workspace: Workspace
    outputs: OutputDirectory
    config: Path | None
    as_json: bool
    lang: str = "en"

    @property
    def command_options(self) -> list[str]:
        """The options that select the same workspace and output directory from the current directory."""
        return format_location_options(self.config, self.outputs)

    def load_status(self, api: str, versions: Sequence[str] = ()) -> TaskStatus:
        """Return the status of `api` in `versions`, or in all stored versions if that is empty."""
        from npubook.model.names import list_version_aliases, normalize_version
        from npubook.notes.store import NoteStore
        from npubook.workflow.status import load_status

        names = {alias for name in versions for alias in list_version_aliases(normalize_version(name))}
        records = [record for record in self.outputs.load_records(api) if record.version in names or not names]
        status = load_status(api, records, NoteStore(self.workspace.notes_directory, api), self.outputs)
        return replace(status, requested_versions=versions)

    def print_status(self, status: TaskStatus, is_brief: bool = False) -> None:
        """Print `status` as one JSON line or as text. With `is_brief`, the text only names the kinds of item."""
        if self.as_json:
            click.echo(json.dumps(self._build_object(status), ensure_ascii=False))
        else:
            click.echo("\n  ".join([f"{status.api}: {status.state}", *self._describe_status(status, is_brief)]))

    def _build_object(self, status: TaskStatus) -> dict[str, object]:
        """Return the JSON object of `status`, whose shape docs/finishing.md specifies."""
        from npubook.report.status_text import build_item_object

        return {
            "format": STATUS_FORMAT,
            "api": status.api,
            "state": status.state,
            "versions": [record.version for record in status.records],
            "next": status.get_next_command(self.command_options),
            "items": [build_item_object(item, self.lang, self.command_options) for item in status.items],
            "issue": status.issue_path and str(status.issue_path),
            "pull_requests": list(map(str, status.pull_request_paths)),
        }

    def _describe_status(self, status: TaskStatus, is_brief: bool) -> Iterator[str]:
        """Yield the lines for the items of `status`, and then its next command or else the texts to submit."""
        from npubook.report.status_text import describe_item

        if not is_brief:
            yield from (line for item in status.items for line in describe_item(item, self.lang, self.command_options))
        elif status.state == "draft":
            yield "todo: " + ", ".join(dict.fromkeys(item.kind for item in status.items if item.is_blocking))
        if next_command := status.get_next_command(self.command_options):
            yield f"next: {next_command}"
            return
        yield from (f"submit: {path}" for path in (status.issue_path, *status.pull_request_paths))
        if status.pull_request_paths and self.workspace.settings.torch_npu:
            yield f"commit: {shlex.join(['npubook', 'apply', status.api, *self.command_options])}"


def resolve_stored_api(name: str, workspace: Workspace, outputs: OutputDirectory) -> str:
    """Return the full name of the API `name`. The analysis is imported only if `outputs` has no API of that name."""
    from npubook.model.names import normalize_api_name

    api = f"torch.{normalize_api_name(name).removeprefix('torch.')}"
    if outputs.get_directory(api).exists():
        return api
    from npubook.workflow.context import BatchContext

    return BatchContext(workspace).resolve_api_name(name)


@click.command()
@add_api_options
@out_option
@click.option("--lang", type=click.Choice(["zh", "en"]), default="en", help="The language of the messages.")
def status(
    names: Sequence[str],
    params: Path | None,
    config: Path | None,
    versions: Sequence[str],
    as_json: bool,
    outputs: OutputDirectory,
    lang: str,
) -> None:
    """Print the open items of these APIs, or of all in DIR, and the command that clears each.

    It runs and changes nothing. The exit code is 0 if every issue is ready to submit, 1 if one is a draft, and 2 for
    bad input or an API without a record.
    """
    from npubook.model.names import split_names
    from npubook.workspace.versions import Workspace

    printer = StatusPrinter(Workspace(config), outputs, config, as_json, lang)
    counts: Counter[str] = Counter()

    def report_error(message: str) -> None:
        """Print and count the error `message`."""
        print_error(message)
        counts["error"] += 1

    requested_names = [name for text in names for name in split_names(text)]
    if params:
        request = read_request((), params, config, (), use_task_versions=False)
        requested_names, counts["error"] = [*requested_names, *request.spelling_by_api], request.exit_code
    selected_names = requested_names if names or params else outputs.list_apis(report_error)
    for name in dict.fromkeys(selected_names):
        try:
            task = printer.load_status(resolve_stored_api(name, printer.workspace, outputs), versions)
        except NpubookError as error:
            report_error(str(error))
            continue
        if task.records or requested_names:
            printer.print_status(task, is_brief=not names and len(selected_names) > 1)
            counts[task.state] += 1
    if not counts.total():
        raise NpubookError(f"{outputs.root} holds no record for these versions; use `npubook run` first")
    if len(selected_names) > 1:
        click.echo(f"{counts['ready']} of {len(selected_names)} APIs are ready", err=as_json)
    is_bad_input = counts["error"] or counts["not_started"]
    raise click.exceptions.Exit(EXIT_BAD_INPUT if is_bad_input else EXIT_OPEN_ITEMS if counts["draft"] else 0)
