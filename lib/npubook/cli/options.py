"""The options that commands share, and their conversion into a `CommandRequest`."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from npubook.errors import NpubookError
from npubook.runtime.device_names import DEVICE_CHOICES, EMULATION_CHOICES

if TYPE_CHECKING:
    from npubook.model.record import Record
    from npubook.storage.output_directory import OutputDirectory
    from npubook.workflow.context import BatchContext
    from npubook.workspace.task_lists import ApiEntry, TaskList
    from npubook.workspace.versions import Version, Workspace

EXIT_BAD_INPUT = 2
"""Also the exit code for a notebook that failed."""

CommandFunction = Callable[..., Any]


def print_error(message: str) -> None:
    """Print `message` to stderr, and append it as a JSON line to the `--error-file` of a parent npubook process."""
    click.echo(f"npubook: {message}", err=True)
    if error_file := click.get_current_context().find_root().params.get("error_file"):
        print(json.dumps(message), file=error_file, flush=True)


def _open_outputs(_context: click.Context, _option: click.Parameter, path: str) -> OutputDirectory:
    """Return the `OutputDirectory` at `path`, as the click callback of `--out`."""
    from npubook.storage.output_directory import OutputDirectory

    return OutputDirectory(path)


_OUT_HELP = "The output directory.  [default: outputs]"
out_option = click.option("--out", "outputs", default="outputs", callback=_open_outputs, metavar="DIR", help=_OUT_HELP)
_EMULATE_HELP = "The hardware that the rehearsal device emulates.  [default: A2 if its sources are set]"
emulate_option = click.option("--emulate", type=click.Choice(EMULATION_CHOICES), help=_EMULATE_HELP)
tls_option = click.option("--tls", type=Path, metavar="DIR", help="The directory of ca.pem, cert.pem and key.pem.")


def format_location_options(config: Path | None, outputs: OutputDirectory) -> list[str]:
    """Return the options that select the workspace file `config` and `outputs` from the current directory."""
    root, current_directory = outputs.root, Path.cwd()
    path = root.relative_to(current_directory) if root.is_relative_to(current_directory) else root
    options = ["--config", str(config.expanduser())] if config else []
    return options + (["--out", str(path)] if path != Path("outputs") else [])


def build_device_option(default: str) -> Callable[[CommandFunction], CommandFunction]:
    """Return the decorator that adds `--device`, whose default value is `default`."""
    choices = click.Choice(DEVICE_CHOICES)
    help_text = "The test device. auto is a working NPU, or else the CPU. rehearsal emulates an NPU in host memory."
    return click.option("--device", type=choices, default=default, show_default=True, help=help_text)


def add_workspace_options(command: CommandFunction) -> CommandFunction:
    """Add `--config`, `--version` and `--json` to `command`."""
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print records as JSON Lines, and other text to stderr."),
        click.option("--version", "versions", multiple=True, metavar="NAME", help="Only this version; repeatable."),
        click.option("--config", type=Path, metavar="FILE", help="The workspace file.  [default: npubook.yaml]"),
    ):
        command = option(command)
    return command


def add_api_options(command: CommandFunction) -> CommandFunction:
    """Add the API arguments, `--params` and the workspace options to `command`."""
    help_text = "A task list: YAML, CSV, xlsx, or text pasted from an issue."
    command = click.option("--params", type=Path, metavar="FILE", help=help_text)(command)
    return click.argument("names", nargs=-1, metavar="[API]...")(add_workspace_options(command))


def add_batch_options(command: CommandFunction) -> CommandFunction:
    """Add the options of `BatchOptions`, except `--adapt`, and the API options to `command`."""
    hardware_help = "With --scheduler: run on the workers that declared it; repeatable.  [default: all declared]"
    jobs_help = "Concurrent notebooks.  [default: by cores, memory and devices]"
    regenerate_help = "Replace pinned and edited tests and patches. Their runs become stale."
    lang_help = "The language of the issue and the PR texts.  [default: the previous one, or zh]"
    for option in (
        click.option("--hardware", multiple=True, metavar="NAME", help=hardware_help),
        click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this `npubook scheduler`."),
        tls_option,
        click.option("--force", is_flag=True, help="Run up-to-date notebooks again, without cached results."),
        click.option("--jobs", type=click.IntRange(1), metavar="N", help=jobs_help),
        click.option("--regenerate", is_flag=True, help=regenerate_help),
        click.option("--lang", type=click.Choice(["zh", "en"]), help=lang_help),
        out_option,
        emulate_option,
        build_device_option("auto"),
    ):
        command = option(command)
    return add_api_options(command)


@dataclass(frozen=True)
class BatchOptions:
    """The values of the options that `run` and `campaign` share."""

    as_json: bool
    device: str
    outputs: OutputDirectory
    jobs: int | None = None
    force: bool = False
    regenerate: bool = False
    scheduler: str | None = None
    hardware: tuple[str, ...] = ()
    tls: Path | None = None
    lang: str | None = None
    adapt: str | None = None

    @classmethod
    def pop_options(cls, options: dict[str, Any]) -> BatchOptions:
        """Remove the batch options from a command's `options`, and return them."""
        return cls(**{option.name: options.pop(option.name) for option in fields(cls) if option.name in options})


@dataclass
class CommandRequest:
    """The APIs and versions that a command works on, and the exit code that its errors have produced."""

    context: BatchContext
    versions: list[Version]
    requested_names: list[tuple[str, str]] = field(default_factory=list)
    """A (requested name, full API name) pair for each valid name."""
    exit_code: int = 0
    _reported_errors: set[str] = field(default_factory=set)
    _found_apis: set[str] = field(default_factory=set)
    _suggestions: dict[str, dict[str, None]] = field(default_factory=dict)

    @property
    def workspace(self) -> Workspace:
        return self.context.workspace

    @property
    def spelling_by_api(self) -> dict[str, str]:
        """The first requested spelling of each full API name."""
        spellings: dict[str, str] = {}
        for requested_name, api in self.requested_names:
            spellings.setdefault(api, requested_name)
        return spellings

    def report_error(self, message: str, exit_code: int = EXIT_BAD_INPUT) -> None:
        """Print a non-fatal error unless it was printed before, and raise the command's exit code to `exit_code`."""
        if message not in self._reported_errors:
            print_error(message)
        self._reported_errors.add(message)
        self.exit_code = max(self.exit_code, exit_code)

    def record_lookup(self, api: str, suggestions: Sequence[str] | None) -> None:
        """Record that a version has `api` (`suggestions` is None), or lacks it and has these similar names."""
        if suggestions is None:
            self._found_apis.add(api)
        else:
            self._suggestions.setdefault(api, {}).update(dict.fromkeys(suggestions))

    def exit_command(self) -> None:
        """Report the APIs that were found in no version, and exit with the accumulated exit code."""
        version_names = ", ".join(version.name for version in self.versions)
        for api, suggestions in self._suggestions.items():
            if api not in self._found_apis:
                hint = f"; nearest: {', '.join(list(suggestions)[:5])}" if suggestions else ""
                self.report_error(f"{api} was not found in {version_names}{hint}")
        raise click.exceptions.Exit(self.exit_code)


def get_suggestions(record: Record) -> Sequence[str] | None:
    """Return names similar to the record's API if its version lacks the API; otherwise None.

    Also return None if the record has no source analysis, or if torch_npu replaces the API and so may add it.
    """
    source = record.source
    if not (source and source.absent_from) or (source.npu and source.npu.replacements):  # torch_npu may add it
        return None
    return source.suggestions


def read_request(
    names: Sequence[str],
    params: Path | None,
    config: Path | None,
    versions: Sequence[str],
    allow_empty: bool = False,
    use_task_versions: bool = True,
    emulate: str | None = None,
) -> CommandRequest:
    """Load the workspace file `config`, and resolve the API `names` and those of the task list `params`.

    An invalid name is reported and omitted. `versions` overrides the versions of the task list, which are also
    ignored if `use_task_versions` is false. Having no API is an error unless `allow_empty` is true. `emulate`
    replaces the setting of that name.
    """
    from npubook.model.names import split_names
    from npubook.workflow.context import BatchContext
    from npubook.workspace.versions import Workspace

    tasks = _read_task_list(params) if params else None
    entries = tasks.entries if tasks else {}
    error_prefixes = {name: "" for text in names for name in split_names(text)}
    no_api_error = NpubookError("no API was given; name one, such as torch.Tensor.indices, or pass --params FILE")
    if not (error_prefixes or entries or allow_empty):
        raise no_api_error
    workspace = Workspace(config, emulate or "")
    if tasks and use_task_versions and not versions:
        versions = _select_task_versions(tasks, workspace)
    request = CommandRequest(BatchContext(workspace), workspace.select_versions(versions))
    for entry, location in entries.items():
        if name := _choose_spelling(entry, request):
            error_prefixes.setdefault(name, f"{location}: ")
        else:
            print_error(f"{location}: not used as an API: {min(entry.spellings, key=len)}; no such API was found")
    if not (error_prefixes or allow_empty):
        raise no_api_error
    for name, prefix in error_prefixes.items():
        try:
            request.requested_names.append((name, request.context.resolve_api_name(name)))
        except NpubookError as error:
            request.report_error(f"{prefix}{error}")
    return request


def _read_task_list(path: Path) -> TaskList:
    """Parse the task list at `path` and print its warnings. Its parser is slow to import."""
    from npubook.workspace.task_lists import read_task_list

    tasks = read_task_list(path)
    for message in tasks.warnings:
        print_error(message)
    return tasks


def _select_task_versions(tasks: TaskList, workspace: Workspace) -> list[str]:
    """Return the names of the versions that `tasks` selects, and print what each range or exclusion resolves to.

    A version that is unknown or has invalid settings raises `NpubookError` with its location in the task list.
    """
    from npubook.workspace.task_lists import resolve_selectors

    selected_names = []
    for location, selector, names in resolve_selectors(tasks, list(workspace.versions)):
        try:
            for name in names:
                workspace.get_version(name).validate_settings()
        except NpubookError as error:
            raise NpubookError(f"{location}: {error}") from error
        if not (selector.is_literal and names):
            print_error(f"{location}: {selector.text!r} selects {', '.join(names) or 'no version'}")
        selected_names += names
    return selected_names


def _choose_spelling(entry: ApiEntry, request: CommandRequest) -> str | None:
    """Return the first spelling of a task list's `entry` that exists in a requested version.

    If none exists, return None for a tentative entry, and the first spelling for any other. The only spelling of a
    non-tentative entry is returned without a lookup.
    """
    if len(entry.spellings) == 1 and not entry.is_tentative:
        return entry.spellings[0]
    for spelling in entry.spellings:
        try:
            api = request.context.resolve_api_name(spelling)
        except NpubookError:
            continue
        indexes = (request.context.get_analysis(version).symbol_index for version in request.versions)
        if any(api in index.complete_name(api.removeprefix("torch.")) for index in indexes):
            return spelling
    return None if entry.is_tentative else entry.spellings[0]
