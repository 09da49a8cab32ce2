"""The notebooks' displays. Each public function returns a `View` of one part of a record, or of several records."""

import functools
import html
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from npubook.model.record import Record
from npubook.model.search import Site
from npubook.report import search_views
from npubook.report.html_pages import highlight_python, render_markdown
from npubook.report.markdown import escape_text, format_code, format_code_block, format_line_range
from npubook.report.templating import Renderer
from npubook.search.gaps import list_all_sites
from npubook.support_docs.conclusion import build_docs_conclusion

if TYPE_CHECKING:
    import pandas as pd

MAX_EXPANDED_ROW_COUNT = 30
MAX_SOURCE_LINE_COUNT = 300
get_macros, get_label = Renderer().get_macros, Renderer().get_label


@dataclass(frozen=True)
class View:
    """An HTML fragment that Jupyter displays. `+` concatenates views."""

    html: str
    get_rows: Callable[[], Iterable[Mapping[str, object]]] | None = None
    """Returns all rows of the first table, by the keys of its columns."""

    @functools.cached_property
    def table(self) -> "pd.DataFrame | None":
        """The first table with all its rows, or None if there is none. pandas, which is slow, is imported only here."""
        import pandas as pd

        return pd.DataFrame(list(self.get_rows())).rename(columns=_get_column_title) if self.get_rows else None

    def __add__(self, other: "View") -> "View":
        return View(self.html + other.html, self.get_rows or other.get_rows)

    def __repr__(self) -> str:
        return "<npubook view; shown as HTML>"

    def _repr_html_(self) -> str:
        """Return the HTML that Jupyter displays, with inline styles and with MathJax disabled."""
        # JupyterLab drops style sheets from a notebook that it did not run itself, but keeps inline styles.
        styled = re.sub("<t[dh](?=>)", r'\g<0> style="text-align:left"', self.html)
        styled = styled.replace('class="hll"', 'class="hll" style="display:block;background:#ffd90033"')
        styled = styled.replace('class="linenos"', 'class="linenos" style="margin-right:1em;color:#888"')
        return f'<div class="tex2jax_ignore mathjax_ignore">{styled}</div>'  # MathJax must not parse a `$` in code


def text(*blocks: str) -> View:
    """Return a view of the Markdown `blocks`, each starting a new paragraph."""
    return View(render_markdown("\n\n".join(block.strip() for block in blocks)))


def table(rows: Iterable[Mapping[str, object]]) -> View:
    """Return a view of `rows`, collapsed after `MAX_EXPANDED_ROW_COUNT`. A key with a `column` label is replaced."""
    if not (all_rows := list(rows)):
        return View("", all_rows.copy)
    keys = list(dict.fromkeys(key for row in all_rows for key in row))
    table_html = _render_rows(keys, all_rows[:MAX_EXPANDED_ROW_COUNT])
    if remaining := all_rows[MAX_EXPANDED_ROW_COUNT:]:
        summary = get_macros("notebook").render_remaining_rows(len(remaining))
        table_html += _render_collapsed(summary, _render_rows(keys, remaining))
    return View(table_html, all_rows.copy)


def _render_collapsed(summary: str, content_html: str) -> str:
    """Return the HTML of a collapsed section with the title `summary` and the content `content_html`."""
    return f"<details><summary>{html.escape(summary)}</summary>{content_html}</details>"


def _get_column_title(key: str) -> str:
    """Return the `column` label of `key`, or `key` if it has none."""
    return get_label(key, "column")


def _render_rows(keys: Sequence[str], rows: Sequence[Mapping[str, object]]) -> str:
    """Return the HTML table of the columns `keys` of `rows`. A missing value or None gives an empty cell."""

    def render_row(tag: str, values: Iterable[object]) -> str:
        """Return the table row of `values`, each in a `tag` element."""
        texts = (html.escape("" if value is None else str(value).strip(), quote=False) for value in values)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    head = render_row("th", map(_get_column_title, keys))
    body = "".join(render_row("td", map(row.get, keys)) for row in rows).replace("::", "::<wbr>")  # wraps a test ID
    return f'<table class="dataframe"><thead>{head}</thead><tbody>{body}</tbody></table>'


def _render_if_truncated(limit: int, total_count: int) -> View:
    """Return a notice that only `limit` of `total_count` rows are displayed, or an empty view if all of them are."""
    return text(get_macros("notebook").render_truncation(limit, total_count)) if total_count > limit else View("")


def _render_if_absent(record: Record) -> View | None:
    """Return a notice if the API does not exist in the version of `record`, otherwise None."""
    return text(get_macros("notebook").render_absent()) if record.source and record.source.status == "absent" else None


def _render_no_result(record: Record) -> View:
    """Return a notice that the API does not exist or, if it may, that `record` lacks the result of a step."""
    return _render_if_absent(record) or text(get_macros("notebook").render_no_result())


def _render_if_unsearched(record: Record) -> View | None:
    """Return a notice if the API does not exist or the upstream tests were not searched, otherwise None."""
    if not record.search:
        return _render_no_result(record)
    return _render_if_absent(record) or (
        None if record.search.origin else text(get_macros("search").render_not_searched())
    )


def heading(record: Record) -> View:
    """Show the API name and the version on one line."""
    return text(f"**{format_code(record.api)}** · {escape_text(record.version)}")


def facts(record: Record) -> View:
    """Show a table of the API's status, visibility, definition, aliases, signature and docstring summary."""
    return text(get_macros("notebook").render_facts(record))


def explanation(record: Record) -> View:
    """Show the API's purpose, parameters, result and errors, and an example if the plan's step has produced one."""
    return _render_if_absent(record) or text(get_macros("notebook").render_explanation(record))


def source(record: Record) -> View:
    """Show the API's source with its hardware findings marked, or describe the definition if there is no source."""
    analysis = record.source
    if not (analysis and analysis.code and analysis.lines):
        return _render_if_absent(record) or text(get_macros("source").render_definition(record))
    lines = analysis.code.split("\n")
    first_line = analysis.lines[1] - len(lines) + 1
    marked_lines = [finding.line - first_line + 1 for finding in analysis.findings if finding.file == analysis.file]
    listing = View(highlight_python("\n".join(lines[:MAX_SOURCE_LINE_COUNT]), first_line, tuple(marked_lines)))
    return text(format_code(analysis.file or "")) + listing + _render_if_truncated(MAX_SOURCE_LINE_COUNT, len(lines))


def hardware(record: Record) -> View:
    """Show the API's hardware relevance, its operators, torch_npu's overrides, and a table of the findings."""
    assert record.source
    macros = get_macros("source")
    rows = (
        {"kind": get_label(finding.kind, "finding"), "file": finding.file, "lines": finding.line, "code": finding.code}
        for finding in record.source.findings
    )
    verdict = macros.render_hardware_relevance(record, evidence=True)
    blocks = verdict, macros.render_operators(record), macros.render_trial_call(record)
    overrides = get_macros("npu").render_overrides(record, evidence=True)
    return _render_if_absent(record) or text(*blocks, overrides) + table(rows)


def forecast(record: Record) -> View:
    """Show the forecast as a dtype-by-hardware matrix, with its reasons, limits and paths through the CPU."""
    return _render_if_absent(record) or text(get_macros("notebook").render_forecast(record))


def namesakes(record: Record) -> View:
    """Show a table of the other definitions in torch that have the API's short name."""
    assert record.source
    definitions = record.source.namesakes
    rows = [{"name": other.name, "file": other.file, "lines": format_line_range(other.lines)} for other in definitions]
    return _render_if_absent(record) or (table(rows) if rows else text(get_macros("notebook").render_no_namesakes()))


def queries(record: Record) -> View:
    """Show the `git grep` commands that were run on the upstream tests, with their exit codes and hit counts."""
    rows = (query.model_dump() for query in (record.search.queries if record.search else ()))
    return _render_if_unsearched(record) or text(get_macros("notebook").render_search_directory(record)) + table(rows)


def sites(record: Record) -> View:
    """Show each use of the API's short name in the upstream tests with its context, grouped by verdict and reason."""
    if notice := _render_if_unsearched(record):
        return notice
    assert record.search
    all_sites = search_views.sort_sites(list_all_sites(record.search))
    macros = get_macros("search")
    listing = View(search_views.render_sites(tuple(all_sites)), lambda: map(_build_site_row, all_sites))
    return text(macros.render_counts(record), macros.render_confirmation(record)) + listing


def _build_site_row(site: Site) -> dict[str, object]:
    """Return the row of `site` in the table of `sites`."""
    return {
        "verdict": get_label(site.verdict, "verdict"),
        "file": f"{site.file}:{site.line}",
        "code": site.code,
        "decided_at": f"{site.decided_at}: {site.receiver_code}" if site.receiver_code else "",
        "resolves_to": " ".join(site.resolves_to),
        "reason": get_macros("notebook").render_reason(site),
    }


def tests(record: Record) -> View:
    """Show a table of the upstream tests that use the API or, if there are none, its possible indirect uses."""
    macros = get_macros("search")
    if notice := _render_if_unsearched(record):
        return notice
    assert record.search
    if not record.search.tests:
        return text(macros.render_tests(record), macros.render_indirect_uses(record))
    rows = (
        {
            "tests": test.id,
            "lines": test.line,
            "check": macros.render_check(test),
            "portability": get_label(test.portability, "portability"),
            "remarks": macros.render_remarks(test),
        }
        for test in record.search.tests
    )
    return text(macros.render_check_legend(record.search.tests)) + table(rows)


def coverage(record: Record) -> View:
    """Show the coverage conclusion, and each scenario with its tests, gaps first. `table` is the matrix of both."""
    if not record.search:
        return _render_no_result(record)
    marks = {
        f"{get_label(item.kind, 'scenario')} {item.subject}": dict.fromkeys(item.exercised_by, "○")
        | dict.fromkeys(item.tests, "✔")
        for item in record.search.scenarios
    }
    rows = [
        {"tests": test.test_id.qualified_name, **{name: column.get(test.id, "") for name, column in marks.items()}}
        for test in record.search.tests
    ]
    listing = View(search_views.render_scenarios(record.search.scenarios, record.source) if rows else "", rows.copy)
    return text(get_macros("search").render_coverage(record)) + listing


def existing(record: Record) -> View:
    """Show the tests and patches that torch_npu already has for the API."""
    if not record.search:
        return _render_no_result(record)
    return text(
        get_macros("search").render_existing_tests(record).strip() or get_macros("notebook").render_no_repository()
    )


def plan(record: Record) -> View:
    """Show the outcome and the files to deliver, then their evidence: validation, rejected tests and patch trials."""
    macros, notebook = get_macros("plan"), get_macros("notebook")
    evidence = get_macros("plan_evidence").render_evidence(record), notebook.render_dropped_tests(record)
    view = text(get_macros("decision").render_decision(record), macros.render_delivery(record), *evidence)
    if record.plan and record.plan.patch_paths and record.patch:  # the delivery already has the diff
        return view + View(_render_collapsed(notebook.render_patch_summary(), patch(record).html))
    return view + patch(record)


def notes(record: Record) -> View:
    """Show a table of the author's notes and, for each note that was not applied, how its evidence has changed."""
    rows = [
        {
            "kind": get_label(note.kind, "note"),
            "content": note.subject,
            "verdict": get_label(note.verdict, "verdict"),
            "reason": note.reason,
            "status": get_label(note.state, "note_state"),
        }
        for note in record.notes
    ]
    macros, notebook = get_macros("notes"), get_macros("notebook")
    return table(rows) + text(macros.render_unused_notes(record)) if rows else text(notebook.render_no_notes())


def patch(record: Record) -> View:
    """Show the patch that adapts an upstream test to the NPU, or the reason why none was generated."""
    return text(get_macros("patch_evidence").render_search(record))


def docs(record: Record) -> View:
    """Show whether torch_npu's support docs must change, and a table of the API's entries in them."""
    rows = (
        {
            "version": entry.version,
            "path": entry.path,
            "lines": format_line_range(entry.lines),
            **{get_label(name, "hardware"): "✔" if supported else "✘" for name, supported in entry.support.items()},
            "note": entry.note,
        }
        for entry in record.docs
    )
    return text(get_macros("docs").render_conclusion(build_docs_conclusion([record]))) + table(rows)


def interface(record: Record) -> View:
    """Show the issue's chapter on interface changes for a single version."""
    return changes([record])


def script(record: Record) -> View:
    """Show the verification script and its command line, or the reason why there is no script."""
    return text(get_macros("runs").render_script(record).strip() or get_macros("runs").render_not_run(record))


def runs(record: Record) -> View:
    """Show each test run with its device, result and log, and a warning if NPU support is not established."""
    if not record.source:
        return _render_no_result(record)
    macros = get_macros("runs")
    blocks = [f"{get_macros('notebook').render_run_title(run)}\n\n{macros.render_details(run)}" for run in record.runs]
    conclusions = get_macros("npu_findings").render_findings(record), macros.render_npu_warnings([record])
    return text(*(blocks or [macros.render_not_run(record)]), *conclusions)


def saved(record: Record) -> View:
    """Show that `record` was saved, with its outcome, the issue's path, and the files that were not regenerated."""
    return text(get_macros("notebook").render_saved(record))


def overview(records: Sequence[Record]) -> View:
    """Show a table with one row per version: its conclusions and its run results on each hardware family or device."""
    return text(get_macros("notebook").render_overview(records, True))


def changes(records: Sequence[Record]) -> View:
    """Show how the API differs between the versions of `records`, with the source diffs."""
    return text(get_macros("changes").render_interface(records))


def summary(record: Record) -> View:
    """Show the heading, then the facts, coverage, plan, notes and runs, omitting those that `record` does not have."""
    renderers = facts, coverage, plan, notes, runs
    parts = record.source, record.search, record.plan, record.notes, record.runs
    return sum((render(record) for render, part in zip(renderers, parts, strict=True) if part), heading(record))


def verified(records: Sequence[Record]) -> View:
    """Show, for each of `records`, its heading, the author's tests that failed validation, and its runs."""
    render_failures = get_macros("notes").render_check_failures
    return sum((heading(record) + text(render_failures(record)) + runs(record) for record in records), View(""))


def pull_requests(texts: Mapping[str, str]) -> View:
    """Show the Markdown source of each pull request, with a copy button. `texts` is `Issue.pull_requests`."""
    view = View("") if texts else text(get_macros("notebook").render_no_pull_request())
    for path, content in texts.items():
        name = path.rpartition("/")[2].removesuffix(".md")
        view += _render_copy_button(f"PR {name}", content) + text(format_code_block(content, "markdown"))
    return view


def edited_files(files: Mapping[str, str]) -> View:
    """Show a notice for each file that is displayed with the author's edits. `files` is `Issue.edited_files`."""
    return text(get_macros("notebook").render_edited_files(files))


def issue(markdown: str) -> View:
    """Show the issue text `markdown` without its title, with a button that copies the complete text."""
    return _render_copy_button("Issue", markdown) + text(re.sub(r"\A# .*", "", markdown))


def render_page_links(page_paths: Mapping[str, Path], index_path: Path) -> View:
    """Return links to `page_paths`, by title, and to `index_path`, relative to the kernel's working directory."""
    relative_paths = {title: os.path.relpath(path) for title, path in page_paths.items()}
    return text(get_macros("notebook").render_page_links(relative_paths, os.path.relpath(index_path)))


def _render_copy_button(name: str, content: str) -> View:
    """Return a hidden "copy `name`" button for `content`. `page.js` moves it to the top of the page and shows it."""
    label = html.escape(get_macros("notebook").render_copy_label(name))
    return View(f'<button hidden style="display:none" data-copy="{html.escape(content)}">{label}</button>')
