"""The open items of an API, each with the command that clears it: the source of the draft notice and of `status`."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from npubook.execution.packages import find_missing_package, format_install_command
from npubook.model.community_test import DecisiveSite
from npubook.model.npu_findings import list_refused_dtypes, list_wrong_results
from npubook.model.record import Record
from npubook.model.run import Caveat, Run
from npubook.model.support import assess_npu_support, has_dropped_failure
from npubook.patching.trial_results import find_trial_obstacle
from npubook.report.verification import find_host_skip_reason, list_skipped_libraries, list_upstream_runs
from npubook.support_docs.conclusion import build_docs_conclusion

BLOCKING_KINDS = (
    *("invalid_notes", "notes_changed", "file_changed", "unfinished", "no_issue", "stale", "contradicted", "unmatched"),
    *("no_description", "site_note", "decision_note", "undecided", "not_importable"),
    *("no_test", "no_patch", "no_verification", "empty_file"),
    *("pending", "undelivered_test", "test_fails", "test_leaks", "test_blind", "lint", "invalid_patch"),
    *("existing_unknown", "conflict", "refused_dtype", "wrong_result", "dropped_failure"),
    *("patch_failed", "failed", "patch_unverified"),
    *("npu_inconclusive", "no_npu"),
)
"""The kinds of item that keep the issue a draft, in the order in which to clear them.

The NPU run is last, because a change of a file makes it stale.
"""
ADVICE_KINDS = (
    *("test_not_run", "test_library", "unconfirmed_site", "npu_extension"),
    *("prior_work", "not_searched", "missing_package", "host_error", "newer_file"),
    *("newer_plan", "optional_patch", "inferred_label", "docs_unchecked", "no_task_link", "no_issue_link"),
    *("docs_versions", "no_environment", "edited_text", "unknown_file", "derived_description"),
)
"""The kinds of item that do not block submission, and that a `dismiss` note hides."""
_ENVIRONMENT_PATTERN = re.compile(r"(?i)(torch[_-]npu|CANN)\W+(version\W+)?v?\d+\.\d")
_MAX_SUBJECT_LENGTH = 60
StandardInput = Literal["reason", "description", "test", "url", "results"]


@dataclass(frozen=True)
class Command:
    """An npubook command for one API."""

    name: str
    arguments: tuple[str, ...] = ()
    """The arguments that follow the API's name."""
    standard_input: StandardInput | None = None
    """What the command reads from standard input, because only the author can supply it."""
    is_per_version: bool = True
    """Whether the command gets `--version` for each version that has the item."""

    def format_line(self, api: str, versions: Sequence[str], options: Sequence[str] = ()) -> str:
        """Return the shell command line for `api` in `versions`, followed by `options`."""
        version_options = [word for name in versions if self.is_per_version for word in ("--version", name)]
        operands = ["-", api] if self.name == "import" else [api]
        return shlex.join(["npubook", self.name, *operands, *self.arguments, *version_options, *options])


RUN = Command("run")
RUN_ON_NPU = Command("run", ("--device", "npu"))
BUNDLE = Command("bundle")
_REGENERATE = Command("run", ("--regenerate",))


def build_note_command(*arguments: str, standard_input: StandardInput | None = None) -> Command:
    """Return the `npubook note` command with `arguments`, for all versions."""
    return Command("note", arguments, standard_input, is_per_version=False)


@dataclass(frozen=True)
class TodoItem:
    """One thing for the author to do."""

    kind: str
    """One of `BLOCKING_KINDS` or `ADVICE_KINDS`, and a key of the `todo` labels."""
    detail: str = ""
    """The file, test or note that the item is about; may be empty."""
    commands: tuple[Command, ...] = (RUN,)
    """The command that clears the item, followed by its alternatives."""
    causes: tuple[tuple[str, str], ...] = ()
    """The reasons for the item, each as the vocabulary and the key of a label."""
    evidence: str = ""
    """An error message or a diff, to be shown verbatim."""
    records: tuple[Record, ...] = ()
    """The records that have the item."""

    @property
    def is_blocking(self) -> bool:
        """Whether the item keeps the issue a draft."""
        return self.kind in BLOCKING_KINDS

    def list_remarks(self, labels: Mapping[str, Mapping[Any, str]], options: Sequence[str] = ()) -> list[str]:
        """Return the sentences, without periods, that follow the item's label in the language of `labels`.

        They give `causes` and, for a missing NPU run, how to import a log, with `options` in the command.
        """
        texts, record = labels["todo_text"], self.records[0]
        causes = texts["separator"].join(labels[group].get(key, key) for group, key in self.causes)
        remarks = [texts["mutation" if self.kind == "test_blind" else "causes"] % causes] if causes else []
        if self.kind == "no_npu":
            arguments = ["LOG", record.api, "--version", record.version, "--soc", "SOC", *options]
            remarks.append(texts["log"] % shlex.join(["npubook", "import", *arguments]))
        return remarks

    def format_commands(self, options: Sequence[str] = ()) -> list[str]:
        """Return the shell line of each of `commands`, followed by `options` such as `--out DIR`."""
        versions = [record.version for record in self.records]
        return [command.format_line(self.records[0].api, versions, options) for command in self.commands]


ItemSource = Callable[[Record], Iterator[TodoItem]]


def list_open_items(records: Sequence[Record], *other_sources: ItemSource) -> list[TodoItem]:
    """Return each distinct item of `records`, which are of one API, in the order in which to clear them.

    The blocking items precede the advice. Each of `other_sources` yields further items of a record.
    """
    groups: dict[TodoItem, list[Record]] = {}
    for record in records:
        for item in dict.fromkeys(item for source in (_iter_items, *other_sources) for item in source(record)):
            if not _is_dismissed(item.kind, record):
                groups.setdefault(item, []).append(record)
    if finished_records := [record for record in records if record.finished and record.docs_scope]:
        versions = build_docs_conclusion(finished_records).unchecked_versions
        if versions and not _is_dismissed("docs_versions", finished_records[0]):
            groups[build_advice("docs_versions", ", ".join(versions))] = finished_records
    items = [replace(item, records=tuple(group)) for item, group in groups.items()]
    # The versions may have different files, so a name to drop needs a match in only one of them.
    matched_names = {note.subject for record in records for note in record.notes if note.state != "unmatched"}
    items = [item for item in items if not (item.kind == "unmatched" and item.detail in matched_names)]
    return sorted(items, key=lambda item: (*BLOCKING_KINDS, *ADVICE_KINDS).index(item.kind))


def _is_dismissed(kind: str, record: Record) -> bool:
    """Return whether `kind` is advice that a note of `record` dismisses."""
    return kind in ADVICE_KINDS and any((note.kind, note.subject) == ("dismiss", kind) for note in record.notes)


def list_todo_items(records: Sequence[Record]) -> list[TodoItem]:
    """Return the items of the draft notice: all open items of `records` if one of them is blocking, otherwise none."""
    items = list_open_items(records)
    return items if any(item.is_blocking for item in items) else []


def build_advice(kind: str, detail: str = "", *commands: Command) -> TodoItem:
    """Return the advice `kind` about `detail`. One of `commands` clears it, or else a `dismiss` note."""
    return TodoItem(kind, detail, commands or (build_note_command("--dismiss", kind),))


def _iter_items(record: Record) -> Iterator[TodoItem]:
    """Yield the items of `record`, without their `records`. There may be duplicates."""
    if not (record.finished and record.plan):
        yield TodoItem("unfinished", evidence=record.error or "")
        return
    yield from _iter_note_items(record)
    if record.plan.outcome != "absent":
        for source in (_iter_plan_items, _iter_patch_items, _iter_script_items, _iter_finding_items, _iter_run_items):
            yield from source(record)
        yield from _iter_upstream_advice(record)
        yield from _iter_advice(record)
    elif record.is_npu_extension:
        yield build_advice("npu_extension")


def _iter_note_items(record: Record) -> Iterator[TodoItem]:
    """Yield an item for each note and each of the author's tests that `record` lacks or does not apply."""
    for note in (note for note in record.notes if note.state != "current"):
        selector = note.id or (note.subject if note.kind == "site" else note.kind)
        commands = [build_note_command("--remove", selector)]
        if note.state == "stale" and note.difference:
            commands.insert(0, build_note_command("--confirm", selector))
        elif note.state == "pending":
            commands[:0] = _REGENERATE, RUN
        subject = note.subject if note.state == "unmatched" else note.subject[:_MAX_SUBJECT_LENGTH]
        yield TodoItem(note.state, subject, tuple(commands), evidence=note.difference)
    source = record.source
    if source and source.lacks_stated_purpose and all(note.kind != "description" for note in record.notes):
        kind = "no_description" if source.needs_description else "derived_description"
        yield TodoItem(kind, "", (build_note_command("--description", "-", standard_input="description"),))
    yield from (TodoItem("undelivered_test", name, (_REGENERATE, RUN)) for name in record.undelivered_tests)


def _build_decision_command(outcome: str) -> Command:
    """Return the command that saves the decision `outcome`, for the versions that have the item."""
    return Command("note", ("--decision", outcome, "--reason", "-"), "reason")


def _build_site_item(kind: str, site: DecisiveSite) -> TodoItem:
    """Return the item `kind`, whose command saves the recommended verdict for `site`."""
    location, verdict = f"{site.file}:{site.line}", "accepted" if site.likely else "excluded"
    command = Command("note", ("--site", location, "--verdict", verdict, "--reason", "-"), "reason")
    return TodoItem(kind, location, (command,), evidence=site.code)


def _iter_upstream_advice(record: Record) -> Iterator[TodoItem]:
    """Yield the waived sites of `record`, and what this host lacked to run the upstream test that it relies on."""
    test, patch = record.required_test, record.patch
    if record.search and record.plan and "coverage_unknown" in record.plan.waived_gaps:
        yield from (_build_site_item("unconfirmed_site", site) for site in record.search.decisive_sites[:3])
    if not test or record.passed_on_npu:
        return
    runs = list_upstream_runs(record)
    obstacle = patch.obstacle if patch else next(filter(None, map(find_trial_obstacle, runs)), None)
    if obstacle and not (patch and patch.state == "written"):
        reason = find_host_skip_reason(record)
        yield TodoItem("test_not_run", test.id, (RUN_ON_NPU, BUNDLE), (("trial_obstacle", obstacle),), reason)
    for name in list_skipped_libraries(record):
        yield TodoItem("test_library", name, (RUN_ON_NPU, BUNDLE))


def _iter_plan_items(record: Record) -> Iterator[TodoItem]:
    """Yield the open questions of the plan of `record`, each with the recommended answer, and its missing files."""
    plan, patch = record.plan, record.patch
    assert plan
    has_call = plan.script and plan.script.strength != "exists"
    if plan.outcome == "undecided":
        sites = record.search.decisive_sites if record.search else ()
        yield from (_build_site_item("site_note", site) for site in sites)
        causes = tuple(("gap", gap) for gap in plan.gaps)
        if plan.without_tests and (not sites or "hardware_unknown" in plan.gaps):
            yield TodoItem("decision_note", plan.without_tests, (_build_decision_command(plan.without_tests),), causes)
        elif not sites:
            yield TodoItem("undecided", "", tuple(map(_build_decision_command, ("new_test", "issue_only"))), causes)
    elif plan.outcome == "new_test" and not plan.files:
        yield _build_missing_test_item("no_test", record)
    elif plan.outcome == "issue_only" and not (record.passed_on_npu or has_call):
        yield _build_missing_test_item("no_verification", record)
    if plan.outcome == "patch_upstream" and patch and not patch.is_usable:
        yield TodoItem("no_patch", patch.test, (_build_decision_command("new_test"),))
    yield from (TodoItem("conflict", path, (_REGENERATE,)) for path in plan.conflicts)


def _build_missing_test_item(kind: str, record: Record) -> TodoItem:
    """Return the item `kind`, which asks the author for a test, with the reason why `record` has no generated one.

    If no interpreter of the version can import the API, a test would not run, and the item asks for an interpreter.
    """
    script = record.plan.script if record.plan else None
    if (source := record.source) and not script and (source.import_error or source.origin.kind != "installed"):
        return TodoItem("not_importable", evidence=source.import_error or "")
    causes = (("obstacle", script.obstacle),) if script and script.obstacle else ()
    command = build_note_command("--add-test", "-", standard_input="test")
    return TodoItem(kind, "", (command,), causes, script.detail if script else "")


def _iter_patch_items(record: Record) -> Iterator[TodoItem]:
    """Yield the problems of the patch of `record`."""
    plan, patch, verification = record.plan, record.patch, record.patch_verification
    if not (plan and patch):
        return
    if patch.diff and verification in ("unverified", "failed") and plan.outcome != "upstream_as_is":
        yield TodoItem(f"patch_{verification}", patch.test, (RUN_ON_NPU, BUNDLE))
    if patch.target in plan.files_by_repository_path:
        if patch.problem:
            yield TodoItem("invalid_patch", patch.target, (RUN, _REGENERATE), evidence=patch.problem)
        if patch.existing_unknown:
            yield TodoItem("existing_unknown", patch.target)


def _iter_script_items(record: Record) -> Iterator[TodoItem]:
    """Yield the problems of the author's tests in the script of `record`, and of the delivered file."""
    if not (record.plan and (script := record.plan.script)):
        return
    # A pass on a real NPU overrides a failure on the CPU or rehearsal device, since the test may require an NPU.
    npu_runs = (run for run in record.runs if run.device == "npu" and run.subject == script.name)
    has_passed = any(run.status == "passed" and not (run.stale or run.caveats) for run in npu_runs)
    for name, doubt in script.doubts.items():
        problem, _, detail = doubt.partition(": ")
        commands = (build_note_command("--add-test", "-", standard_input="test"), build_note_command("--remove", name))
        causes, evidence = ((("sabotage", detail),), "") if problem == "blind" and detail else ((), detail)
        if not (has_passed and problem == "fails"):
            yield TodoItem(f"test_{problem}", name, (RUN,) if script.original else commands, causes, evidence)
    if script.path in record.plan.files_by_repository_path:
        if script.original and not script.cases:
            yield TodoItem("empty_file", script.path, (RUN, _REGENERATE))
        yield from (TodoItem("lint", violation) for violation in script.lint_violations[:3])


def _iter_run_items(record: Record) -> Iterator[TodoItem]:
    """Yield the failed runs of `record`, the problems of their hosts, and its missing NPU support."""
    is_supported = record.passed_on_npu
    for run in (run for run in record.runs if not run.stale):
        is_only_refused = run.refused_dtypes and not run.failed_cases
        if run.has_failed and (run.device == "npu" or not is_supported) and not is_only_refused:
            yield TodoItem("failed", run.subject, _list_failure_commands(record, run), evidence=run.log_file)
        if run.missing_package:
            yield build_advice("missing_package", format_install_command(run.missing_package), RUN)
        elif run.fault and not is_supported:
            command = Command("run", ("--device", "npu" if run.npu_problem else run.device))
            yield TodoItem("host_error", "", (command,), (("fault", run.fault),))
    npu_runs = [run for support in assess_npu_support(record).values() for run in support.runs]
    if is_supported and all(run.basis == "stated" and not _ENVIRONMENT_PATTERN.search(run.log) for run in npu_runs):
        yield build_advice("no_environment", "", RUN_ON_NPU, BUNDLE)
    if not is_supported:
        yield from _iter_support_items(record)


def _list_failure_commands(record: Record, run: Run) -> tuple[Command, ...]:
    """Return the commands that clear the failed `run`. Once its bug is filed, the first one drops the failed cases."""
    withdraw = Command("runs", ("--withdraw", run.id))
    if run.device != "npu":
        return Command("run", ("--device", run.device, "--force")), withdraw
    if not (_has_bug_link(record) and run in list_wrong_results(record)):
        return RUN_ON_NPU, BUNDLE, withdraw
    names = (
        match[1] if (match := re.search(r"\bcase='(.+?)'", name)) else name.split()[0] for name in run.failed_cases
    )
    arguments = (word for name in dict.fromkeys(names) for word in ("--drop", name))
    return build_note_command(*arguments), RUN_ON_NPU, BUNDLE


def _has_bug_link(record: Record) -> bool:
    """Return whether a note of `record` links a filed bug report."""
    return any(note.kind == "bug" for note in record.notes)


def _iter_finding_items(record: Record) -> Iterator[TodoItem]:
    """Yield the dtypes that an NPU refused, and the NPU failures of `record` that need a bug report."""
    if dtypes := list_refused_dtypes(record):
        command = build_note_command(*(word for dtype in dtypes for word in ("--drop-dtype", dtype)))
        yield TodoItem("refused_dtype", ", ".join(dtypes), (command,))
    if _has_bug_link(record):
        return
    link_bug = build_note_command("--bug", "-", standard_input="url")
    if wrong_results := list_wrong_results(record):
        yield TodoItem("wrong_result", "bug_report.md", (link_bug,))
    for run in record.runs:
        if run not in wrong_results and has_dropped_failure(record, run):
            commands = link_bug, Command("runs", ("--withdraw", run.id))
            yield TodoItem("dropped_failure", run.subject, commands, evidence=run.log_file)


def _iter_support_items(record: Record) -> Iterator[TodoItem]:
    """Yield the item for the missing NPU support of `record`, unless failed runs are the only reason."""
    obstacles = [obstacle for support in assess_npu_support(record).values() for obstacle in support.obstacles]
    if not obstacles:
        npu_runs = (run for run in record.runs if run.device == "npu" and (run.stale or run.status == "skipped"))
        keys = ("stale" if run.stale else "card_count" if run.required_card_count else "skipped" for run in npu_runs)
        yield TodoItem("no_npu", "", (RUN_ON_NPU, BUNDLE), tuple(("ignored_run", key) for key in dict.fromkeys(keys)))
    elif set(obstacles) != {"failed"}:
        causes = (("caveat" if key in get_args(Caveat) else "support_obstacle", key) for key in obstacles)
        yield TodoItem("npu_inconclusive", "", (RUN_ON_NPU, BUNDLE), tuple(dict.fromkeys(causes)))


def _iter_advice(record: Record) -> Iterator[TodoItem]:
    """Yield what the author of `record` should check or may improve, although it does not block submission."""
    plan, source, search, patch = record.plan, record.source, record.search, record.patch
    assert plan
    note_kinds = {note.kind for note in record.notes}
    if search and (existing := search.existing) and existing.may_be_done:
        paths = (*existing.dedicated, *(item.path for item in existing.patches if item.tests))
        yield build_advice("prior_work", paths[0])
    if search and not search.origin:
        yield build_advice("not_searched", "", RUN)
    errors = [(source and source.import_error) or "", plan.script.detail if plan.script else ""]
    if package := find_missing_package("\n".join(errors)):
        yield build_advice("missing_package", format_install_command(package), RUN)
    yield from (build_advice("newer_file", name, _REGENERATE) for name in plan.newer if not record.undelivered_tests)
    if plan.current_outcome:
        yield build_advice("newer_plan", plan.current_outcome, _REGENERATE)
    if patch and patch.optional and patch.diff:
        yield build_advice("optional_patch", patch.test, Command("run", ("--adapt", patch.test)))
    if plan.label and plan.label.inferred:
        yield build_advice("inferred_label", plan.label.number)
    if not (record.docs_scope and record.docs_scope.versions):
        yield build_advice("docs_unchecked", "", RUN)
    for kind in ("task", "issue") if plan.files else ():
        if kind not in note_kinds:
            yield build_advice(f"no_{kind}_link", "", build_note_command(f"--{kind}", "-", standard_input="url"))
