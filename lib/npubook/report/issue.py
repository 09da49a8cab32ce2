"""Rendering `issue.md`, the six-chapter issue text, from an API's records."""

import functools
from collections.abc import Sequence

from npubook.deliver.docs_edits import DocsEdits
from npubook.model.record import Record
from npubook.report.markdown import normalize_spacing
from npubook.report.merging import merge_list_items, merge_versions
from npubook.report.templating import Renderer
from npubook.report.todo import list_todo_items
from npubook.support_docs.conclusion import build_docs_conclusion


def render_issue(records: Sequence[Record], renderer: Renderer, docs_edits: DocsEdits | None = None) -> str:
    """Return the issue's Markdown for `records`, which are one API's records in version order.

    An unfinished record appears only in the draft notice. Without `docs_edits`, chapter 4 proposes no edit to the docs.
    """
    finished = [record for record in records if record.finished]
    present_count = sum(1 for record in finished if record.source and record.source.status != "absent")
    text = renderer.get_template("issue.md.j2").render(
        api=records[0].api,
        records=finished,
        conclusion=docs_edits.conclusion if docs_edits else build_docs_conclusion(finished) if finished else None,
        docs_edits=docs_edits,
        merge_versions=functools.partial(merge_versions, renderer, present_count),
        merge_list_items=functools.partial(merge_list_items, renderer),
        todo_items=list_todo_items(records),
    )
    return normalize_spacing(text)
