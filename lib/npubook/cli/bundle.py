"""`npubook bundle` and `npubook import`: export tests to another host, and import their results."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from npubook.cli.options import CommandRequest, add_api_options, out_option
from npubook.cli.records import select_records, update_issues
from npubook.errors import NpubookError

if TYPE_CHECKING:
    from npubook.model.record import Record
    from npubook.storage.output_directory import OutputDirectory
    from npubook.verify.result_import import BundleResult, BundleResultFile, ImportedRun


@click.command()
@add_api_options
@out_option
@click.option("--to", type=Path, metavar="FILE", help="The bundle file.  [default: DIR/bundle.zip]")
def bundle(as_json: bool, outputs: OutputDirectory, to: Path | None, **options: Any) -> None:
    """Bundle the tests of these APIs, or of all in DIR, for a host that has only torch and torch_npu.

    Also pins the bundled files, so that they are kept until --regenerate, and updates the issues of the APIs.

    On that host, `python3 bundle.zip --help` explains how to run the tests.
    """
    from npubook.deliver.edited_files import list_unknown_files
    from npubook.deliver.pins import add_pins
    from npubook.model.record import Record
    from npubook.verify.bundle import BundleWriter

    writer = BundleWriter()
    request, records = select_records(outputs, **options)
    bundled, apis = [], []
    for record in records:
        apis.append(record.api)
        try:
            planned_files = record.plan.files if record.plan else ()
            missing_file = next((name for name in planned_files if not (outputs.root / name).exists()), None)
            if missing_file and (unknown_files := list_unknown_files(record, outputs)):
                raise NpubookError(f"{missing_file} is missing; if it is now {unknown_files[0].name}, rename it back")
            requirements = writer.add_record(record, request.workspace.get_version(record.version).tests)
            # A pin needs only the names, and thousands of complete records would take gigabytes.
            bundled.append((Record(api=record.api, asked=record.asked, version=record.version), requirements))
            if not requirements:
                click.echo(f"{record.api} {record.version}: nothing to run", err=True)
            elif as_json:
                click.echo(record.model_dump_json())
        except NpubookError as error:
            request.report_error(f"{record.api} {record.version}: {error}")
    if not writer.jobs:
        raise NpubookError("there is no test to bundle")
    path = to or outputs.root / "bundle.zip"
    writer.write_archive(path)
    with outputs.hold_lock():
        for record, requirements in bundled:
            add_pins(record, requirements, "bundle", outputs)
    update_issues(apis, request, outputs, as_json)
    noun = "test file" if len(writer.jobs) == 1 else "test files"
    click.echo(f"Wrote {path} with {len(writer.jobs)} {noun}. On the host:", err=as_json)
    click.echo(f"  python3 {path.name} --setup CANN/set_env.sh PYTHON-OF-EACH-VERSION...", err=as_json)
    click.echo("Then copy its result file here and pass it to `npubook import`.", err=as_json)
    request.exit_command()


@click.command("import")
@click.argument("file", type=click.File("rb"))
@add_api_options
@out_option
@click.option("--soc", metavar="NAME", help="For a pasted log: the SoC that it ran on, such as Ascend910B3.")
@click.option("--own-script", is_flag=True, help="For a pasted log: it ran your own test, not the record's.")
def import_results(
    file: BinaryIO, as_json: bool, outputs: OutputDirectory, soc: str | None, own_script: bool, **options: Any
) -> None:
    """Merge a bundle's result file, or a pasted unittest or pytest log, into the records, and regenerate their issues.

    A log requires its API, --version and --soc, and is marked as stated. FILE may be - for standard input.
    """
    from npubook.verify import result_import

    text = result_import.read_import_text(file)
    results = result_import.parse_bundle_results(text)
    if results and (soc or own_script):
        raise NpubookError("--soc and --own-script are for a pasted log; a result file says where and what it ran")
    apis = results and dict.fromkeys(result.api for result in results.results)
    request, records = select_records(outputs, **options, default_apis=apis or None)
    imports: Iterable[tuple[Record, ImportedRun]]
    if results:
        import_all = not (request.requested_names or options["versions"])
        imports = _match_bundle_results(request, records, results, import_all)
    elif len(first_records := list(itertools.islice(records, 2))) == 1 and soc:
        imports = [(first_records[0], result_import.import_pasted_log(first_records[0], text, soc, own_script))]
    else:
        raise NpubookError("this is no result file; for a pasted log, name one API, one --version and the --soc")
    messages, changed_keys, imported_apis = _merge_imports(imports, outputs)
    if results and (missing_count := results.count_missing_results()):
        messages.append(f"{missing_count} of the bundle's {results.job_count} test files were not run")
    # Nothing is printed earlier, since a closed pipe would end the command before the texts match the records.
    update_issues(imported_apis, request, outputs, as_json)
    for message in messages:
        click.echo(message, err=as_json)
    for record in (outputs.load_record(api, version) for api, version in changed_keys if as_json):
        click.echo(record and record.model_dump_json())
    request.exit_command()


def _merge_imports(
    imports: Iterable[tuple[Record, ImportedRun]], outputs: OutputDirectory
) -> tuple[list[str], list[tuple[str, str]], list[str]]:
    """Save each run of `imports` in its record in `outputs`.

    Return the lines to print, the API and version of each changed record, and the APIs of all `imports`.
    """
    from npubook.report.terminal import describe_imported_run, describe_support
    from npubook.verify.result_import import merge_imported_run

    messages, apis = [], []
    support_lines: dict[tuple[str, str], list[str]] = {}
    for record, imported in imports:
        prefix = f"{record.api} {record.version}"
        with outputs.hold_lock():
            merged = merge_imported_run(outputs.load_record(record.api, record.version) or record, imported, outputs)
        if merged:
            support_lines[record.api, record.version] = [f"{prefix}: {line}" for line in describe_support(merged)]
        messages.append(f"{prefix}: {describe_imported_run(imported.run, bool(merged))}")
        apis.append(record.api)
    return [*messages, *itertools.chain(*support_lines.values())], list(support_lines), apis


def _match_bundle_results(
    request: CommandRequest, records: Iterable[Record], results: BundleResultFile, import_all: bool
) -> Iterator[tuple[Record, ImportedRun]]:
    """Yield (record, imported run) for each of `results` that matches one of `records`, and report rejected ones.

    A result without a record is an error if `import_all` is true, and is otherwise ignored.
    """
    from npubook.verify.result_import import import_bundle_result

    unmatched: dict[tuple[str, str], list[BundleResult]] = {}
    for result in results.results:
        unmatched.setdefault((result.api, result.version), []).append(result)
    key_count = len(unmatched)
    for record in records:
        for result in unmatched.pop((record.api, record.version), ()):
            try:
                yield record, import_bundle_result(record, result, results.host)
            except NpubookError as error:
                request.report_error(f"{result.api} {result.version}: refused: {error}")
    if len(unmatched) == key_count and not (import_all and unmatched):
        request.report_error("the file holds no result for these APIs and versions")
    for api, version in unmatched if import_all else ():
        request.report_error(f"{api} {version}: refused: there is no finished record of it here")
