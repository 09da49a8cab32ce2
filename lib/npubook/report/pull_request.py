"""Rendering the text of a pull request by filling in the repository's template from the records."""

import functools
import re

from npubook.deliver.docs_edits import DocsEdits
from npubook.deliver.pull_requests import PullRequestChange
from npubook.report.i18n import load_labels
from npubook.report.markdown import normalize_spacing
from npubook.report.merging import merge_list_items, merge_versions
from npubook.report.templating import Renderer

_HEADING_PATTERN = re.compile(r"^(#+ .*)$", re.MULTILINE)
_CHECKBOX_PATTERN = re.compile(r"^(\s*[-*] )\[[ xX]\](.*)$", re.MULTILINE)


def render_pull_request(change: PullRequestChange, template: str, edits: DocsEdits | None, renderer: Renderer) -> str:
    """Return the pull request text for `change`: its title, a blank line, and the Markdown `template` filled in.

    The issue and title checkboxes are checked, as is the docs one for a docs change; all others are cleared. A section
    that `template` lacks is appended. `edits` is None if no support docs were searched.
    """
    macros, labels = renderer.get_macros("pull_request"), load_labels(renderer.lang)
    checked_labels = [labels["box"][key] for key in ("issue", "title", *(["docs"] if change.docs_diff else []))]

    def render_checkbox(match: re.Match[str]) -> str:
        """Return the matched checkbox, checked if its text contains one of `checked_labels` and otherwise unchecked."""
        return f"{match[1]}[{'x' if any(label in match[2] for label in checked_labels) else ' '}]{match[2]}"

    arguments = (
        change,
        edits,
        functools.partial(merge_versions, renderer, 1),
        functools.partial(merge_list_items, renderer),
    )
    sections = {title: getattr(macros, f"render_{key}")(*arguments) for title, key in labels["section"].items()}
    preamble, *parts = _HEADING_PATTERN.split(_CHECKBOX_PATTERN.sub(render_checkbox, template))
    blocks = [change.title, preamble]
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        title = next((title for title in sections if title in heading), None)
        # Block quotes are instructions to the author, so they are removed from the sections that are filled in.
        blocks += [heading, sections.pop(title), re.sub(r"(?m)^>.*\n?", "", body)] if title else [heading, body]
    blocks += (f"# 【{title}】\n\n{text}" for title, text in sections.items())
    return normalize_spacing("\n\n".join(blocks))
