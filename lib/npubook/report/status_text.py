"""Open items and notes as terminal text and as JSON objects."""

import textwrap
from collections.abc import Iterator, Sequence

from npubook.report.i18n import load_labels
from npubook.report.markdown import PROTECTED_SPACE, truncate_listing
from npubook.report.todo import TodoItem


def format_message(item: TodoItem, lang: str, options: Sequence[str]) -> str:
    """Return the sentence that describes `item` in `lang`, with its remarks. `options` follow a command."""
    labels = load_labels(lang)
    sentences = labels["todo"][item.kind], *item.list_remarks(labels, options)
    return labels["todo_text"]["period"].join(sentences).replace(PROTECTED_SPACE, "")


def build_item_object(item: TodoItem, lang: str, options: Sequence[str]) -> dict[str, object]:
    """Return the JSON object of `item`. `options` follow each of its commands."""
    lines = item.format_commands(options)
    return {
        "kind": item.kind,
        "blocking": item.is_blocking,
        "versions": [record.version for record in item.records],
        "subject": item.detail,
        "message": format_message(item, lang, options),
        "evidence": item.evidence,
        "commands": [
            {"command": line, "stdin": command.standard_input}
            for line, command in zip(lines, item.commands, strict=True)
        ],
    }


def describe_item(item: TodoItem, lang: str, options: Sequence[str]) -> Iterator[str]:
    """Yield the lines of `item`: its message, its evidence and its commands, each of which is followed by `options`."""
    versions = ", ".join(record.version for record in item.records)
    subject = f" {' '.join(item.detail.split())}" if item.detail else ""
    yield f"{'todo' if item.is_blocking else 'advice'}: {item.kind}{subject} ({versions})"
    yield f"  {format_message(item, lang, options)}"
    if item.evidence:
        yield from textwrap.indent(truncate_listing(item.evidence), "  | ").split("\n")
    for index, line in enumerate(item.format_commands(options)):
        yield f"  {'or:' if index else 'run:':5}{line}"
