"""Rendering self-contained HTML pages: one per executed notebook, the index, and the campaign overview."""

import base64
import functools
import hashlib
import html
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import DiffLexer, PythonLexer

from npubook.model.campaign import Campaign, CampaignRow
from npubook.model.names import ApiName, get_version_sort_key
from npubook.model.record import Record
from npubook.report.i18n import TEMPLATES, load_labels
from npubook.report.index_rows import IndexRow
from npubook.report.templating import Renderer
from npubook.report.todo import list_open_items
from npubook.util.files import compute_digest

MAX_EXPANDED_LINE_COUNT = 12
_MAX_CACHED_TEXT_COUNT = 128
"""A page repeats most displays of its notebook, and the constant cells of every other page."""
_PAGE_SCRIPTS = ("page.js",)
_CAMPAIGN_SCRIPTS = (*_PAGE_SCRIPTS, "campaign_rows.js", "campaign_table.js", "campaign_charts.js", "campaign.js")
# Pages are shared with other people, and the parameter cells contain the user's paths.
_EXCLUDED_CELL_TAGS = frozenset(("parameters", "injected-parameters", "papermill-error-cell-tag"))


@functools.lru_cache(maxsize=_MAX_CACHED_TEXT_COUNT)
def highlight_python(code: str, first_line: int | None = None, marked_lines: tuple[int, ...] = ()) -> str:
    """Return `code` as syntax-highlighted HTML, with line numbers starting at `first_line` if it is given.

    `marked_lines` are emphasized. They are 1-based indexes into `code`, regardless of `first_line`.
    """
    number_style = "inline" if first_line else False
    formatter = HtmlFormatter(linenos=number_style, linenostart=first_line or 1, hl_lines=list(marked_lines))
    return highlight(code, PythonLexer(stripnl=False), formatter)


@functools.cache
def _build_highlight_css() -> str:
    """Return the CSS rules for Pygments tokens, for both the light and the dark color scheme."""
    formatters: list[Any] = [HtmlFormatter(style=style) for style in ("default", "github-dark")]
    light_css, dark_css = ("\n".join(formatter.get_token_style_defs(".highlight")) for formatter in formatters)
    return f"{light_css}\n@media screen and (prefers-color-scheme: dark) {{\n{dark_css}\n}}"


def _render_fence(_: object, tokens: Sequence[Token], index: int, *_unused: object) -> str:
    """Render the fenced code block `tokens[index]` as HTML, collapsed if it is long or its language is `text`."""
    code, language = tokens[index].content, tokens[index].info
    lexer = {"python": PythonLexer, "diff": DiffLexer}.get(language)
    code_html = highlight(code, lexer(), HtmlFormatter(nowrap=True)) if lexer else html.escape(code)
    block = f'<pre class="highlight">{code_html}</pre>'
    if (line_count := code.count("\n")) <= (MAX_EXPANDED_LINE_COUNT if language != "text" else 0):
        return block
    summary = Renderer().get_macros("notebook").render_fold_summary(language, line_count)
    return f"<details><summary>{summary}</summary>{block}</details>"


_MARKDOWN_RENDERER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")
_MARKDOWN_RENDERER.add_render_rule("fence", _render_fence)


@functools.lru_cache(maxsize=_MAX_CACHED_TEXT_COUNT)
def render_markdown(text: str) -> str:
    """Convert the Markdown `text` to HTML. Raw HTML in it is escaped, and images are not loaded."""
    return str(_MARKDOWN_RENDERER.render(text))


@functools.cache
def _load_script(file_names: Sequence[str]) -> tuple[str, str]:
    """Return the concatenated scripts `file_names`, and the CSP source expression that allows them."""
    script = "\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in file_names)
    return script, f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def list_script_sources() -> list[str]:
    """Return the CSP source expression of each script that a page can contain."""
    return [_load_script(file_names)[1] for file_names in (_PAGE_SCRIPTS, _CAMPAIGN_SCRIPTS)]


def _render_page(template_name: str, script_names: Sequence[str], **variables: object) -> str:
    """Render an HTML template with the files `script_names` inlined. The page's CSP allows no other script to run."""
    script, source = _load_script(script_names)
    template = Renderer().get_template(template_name)
    return template.render(highlight_css=_build_highlight_css(), script=script, script_source=source, **variables)


def compute_record_digest(record: Record) -> str:
    """Return the digest of `record` that its page contains, by which an outdated page is recognized."""
    return compute_digest(record.model_dump_json())


def render_notebook_page(notebook: Mapping[str, Any], api: str, record: Record | None) -> str:
    """Return the HTML page of the executed `notebook` of `api`, without its parameter and papermill error cells.

    `record` is the investigation's record, whose version and overview are shown, or None for the issue's notebook.
    """
    cells: list[dict[str, Any]] = [
        {"code": highlight_python(cell["source"]), "parts": list(map(_render_cell_output, cell["outputs"]))}
        if cell["cell_type"] == "code"
        else {"code": None, "parts": [render_markdown(cell["source"])]}
        for cell in notebook["cells"]
        if _EXCLUDED_CELL_TAGS.isdisjoint(cell["metadata"].get("tags", ()))
    ]
    headings: list[str] = []

    def add_id(match: re.Match[str]) -> str:
        """Append the matched heading to `headings`, and return its `<h2>` element with the ID `part-N`."""
        headings.append(match[1])
        return f'<h2 id="part-{len(headings)}">{match[1]}</h2>'

    for cell in cells:
        cell["parts"] = [re.sub("<h2>(.*?)</h2>", add_id, re.sub("<h1>.*?</h1>", "", part)) for part in cell["parts"]]
    version = record.version if record else None
    variables = {"version": version, "cells": cells, "headings": headings, **_render_record_summary(record)}
    return _render_page("notebook.html.j2", _PAGE_SCRIPTS, title=f"{api} {version or 'Issue'}", **variables)


def _render_record_summary(record: Record | None) -> dict[str, object]:
    """Return the template variables for the top of the page of `record`: its overview, its advice and its digest."""
    if record is None:
        return {"conclusion": "", "advice": [], "record_digest": ""}
    get_macros, items = Renderer().get_macros, list_open_items([record])
    return {
        "conclusion": render_markdown(get_macros("notebook").render_overview([record], False)),
        "advice": [render_markdown(get_macros("notes").render_item(item)) for item in items if not item.is_blocking],
        "record_digest": compute_record_digest(record),
    }


def _render_cell_output(output: Mapping[str, Any]) -> str:
    """Return the HTML of one nbformat `output` of a code cell."""
    data = output.get("data", {})
    if output["output_type"] == "error":
        return f'<pre class="error">{html.escape(chr(10).join(output["traceback"]))}</pre>'
    if "text/html" in data:  # the page's style sheet replaces the inline styles
        return re.sub(' style="(text-align|margin-right)[^"]*"', "", data["text/html"])
    if "text/markdown" in data:
        return render_markdown(data["text/markdown"])
    return f"<pre>{html.escape(output.get('text') or data.get('text/plain', ''))}</pre>"


def render_failure_notice(error: str) -> str:
    """Return the Markdown notice that a notebook stopped early with the message `error`."""
    return str(Renderer().get_macros("notebook").render_failure(error))


def render_index_page(rows: Sequence[IndexRow], has_campaign: bool) -> str:
    """Return the HTML of `index.html`: a table of `rows` with links to their pages and, if `has_campaign`, to that."""
    return _render_page("index.html.j2", _PAGE_SCRIPTS, title="API 一致性调查", rows=rows, has_campaign=has_campaign)


def get_module_group(api: str) -> str:
    """Return the chart group of `api`: at most two components of its parent, such as `torch.nn` or `torch`."""
    return ".".join(ApiName(api).parts[:-1][:2])


def render_campaign_page(created_at: str, rows: Sequence[CampaignRow], previous: Campaign | None) -> str:
    """Return the interactive HTML page of a campaign's `rows`, which can be compared with the `previous` campaign."""
    support_indexes: dict[str, int] = {}  # most rows share their support values, so each value is written once

    def pack_row(row: CampaignRow) -> list[object]:
        """Return the array that `unpackRow` in `campaign_rows.js` reads."""
        support_index = support_indexes.setdefault(
            json.dumps([row.docs, row.verified, [*row.contradicted]]), len(support_indexes)
        )
        analysis = row.status, row.hardware_related, row.coverage, row.outcome, row.tests
        return [row.api, row.version, get_module_group(row.api), *analysis, row.action, row.report, support_index]

    data = {
        "rows": list(map(pack_row, rows)),
        "previousRows": list(map(pack_row, previous.rows)) if previous else None,
        "supportValues": list(map(json.loads, support_indexes)),
        "versions": sorted({row.version for row in rows}, key=get_version_sort_key),
        "labels": {
            vocabulary: {key if isinstance(key, str) else json.dumps(key): label for key, label in labels.items()}
            for vocabulary, labels in load_labels("zh").items()
        },
    }
    has_contradictions = any(row.contradicted for row in rows)
    variables = {"created_at": created_at, "previous": previous, "data": data, "has_contradictions": has_contradictions}
    return _render_page("campaign.html.j2", _CAMPAIGN_SCRIPTS, title="API 一致性总览", **variables)
