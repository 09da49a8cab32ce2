"""Terminal notices about files that were not overwritten, and about where their regenerated versions are."""

from collections.abc import Iterator, Sequence

from npubook.deliver.edited_files import list_unknown_files
from npubook.deliver.pins import REPLACED_DIRECTORY, PinReason, find_pin
from npubook.model.record import Record
from npubook.storage.output_directory import OutputDirectory

_PIN_REASONS: dict[PinReason | None, str] = {
    "run": "has run on an accelerator",
    "bundle": "is out in a bundle",
    "earlier_release": "was written by npubook 0.1 and may be out in a bundle",
    None: "was edited",
}


def list_notices(outputs: OutputDirectory, api: str, records: Sequence[Record]) -> list[str]:
    """Return the notices about the edited files of `api`, then those about the pinned files of its `records`."""
    return [*describe_edits(api, outputs), *(line for record in records for line in describe_pins(record, outputs))]


def describe_edits(api: str, outputs: OutputDirectory) -> Iterator[str]:
    """Yield a notice for each edited output file of `api` that has a generated alternative, naming that file."""
    for path in filter(outputs.is_edited, outputs.list_files_with_alternative(api)):
        yield f"Your edited {path} is kept; npubook's own is {outputs.get_generated_path(path).name}"


def describe_bug_report(api: str, outputs: OutputDirectory) -> list[str]:
    """Return a notice with the path of the bug report of `api`, if there is one."""
    path = outputs.get_bug_report_path(api)
    return [f"Bug report: {path}"] if path.exists() else []


def describe_pins(record: Record, outputs: OutputDirectory) -> Iterator[str]:
    """Yield a notice for each pinned file or outcome of `record` that regenerating would change.

    Files that are not among the record's deliverables get a notice too. An unfinished record yields nothing.
    """
    plan, test, prefix = record.plan, record.required_test, f"{record.api} {record.version}"
    if not (plan and record.finished):
        return
    for unknown_path in list_unknown_files(record, outputs):
        yield f"{prefix}: {unknown_path} is not delivered; put your changes in the file that is, or in your notes"
    advice = f"--regenerate replaces it, keeps a copy in {REPLACED_DIRECTORY}/ and makes its runs stale"
    for name in plan.newer:
        is_script = plan.script is not None and name in (plan.script.name, plan.script.path)
        target_name = plan.script.name if plan.script and is_script else test.id if test else name
        alternative = outputs.get_alternative_path(outputs.get_directory(record.api, record.version) / name)
        location = f" as {alternative.name}" if alternative.exists() else ""
        reason = _PIN_REASONS[find_pin(record, target_name, outputs)]
        yield f"{prefix}: {name} {reason}, so it is kept. A newer one is available{location}; {advice}"
    if plan.current_outcome:
        change = f"the outcome {plan.current_outcome}" if plan.current_outcome != plan.outcome else "another test"
        advice = "--regenerate applies that"
        yield f"{prefix}: the plan is kept with its evidence. The analysis now gives {change}; {advice}"
