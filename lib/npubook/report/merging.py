"""Merging the text of versions for which a macro renders the same result."""

import functools
import re
from collections.abc import Callable, Sequence

from npubook.model.record import Record
from npubook.report.note_markdown import starts_with_block
from npubook.report.templating import Renderer

_LINE_NUMBER_PATTERN = re.compile(r"(?<=\.py):\d+(?=[)）])")
_LINE_LIST_PATTERN = re.compile(r"(?<=[(（])L\d+(?:(?:-|、|, )L\d+)*(?=[)）])")
_BLOCK_PATTERN = re.compile(r"(?:^ *(`{3,})(?s:.*?)^ *\1$|[^\n]|\n(?=[^\n]))+", re.MULTILINE)
Macro = Callable[..., str]
_Group = tuple[str, list[Record]]


def group_by_text(renderer: Renderer, macro: Macro, records: Sequence[Record]) -> list[_Group]:
    """Group `records` by the text that `macro` renders, ignoring the line numbers in `(file.py:12)`.

    Returns:
        A `(text, records)` pair per group, omitting records whose text is empty. The text is that of the group's first
        record, followed by a note that names its version if the line numbers differ within the group.
    """
    groups: dict[str, list[tuple[str, Record]]] = {}
    for record in records:
        if text := macro(record).strip():
            groups.setdefault(_LINE_NUMBER_PATTERN.sub("", text), []).append((text, record))
    result = []
    for (text, first_record), *others in groups.values():
        if any(other_text != text for other_text, _ in others):
            text += "\n\n" + renderer.get_macros("source").render_line_number_note(first_record)
        result.append((text, [first_record, *(record for _, record in others)]))
    return result


def _is_single_list(text: str) -> bool:
    """Return whether the Markdown `text` is one bulleted list without blank lines."""
    return text.startswith("- ") and "\n\n" not in text


def _split_passages(text: str) -> list[str]:
    """Split the Markdown `text` before each paragraph, so that lists, tables and code stay with their introduction."""
    passages: list[str] = []
    for block in (match[0].strip("\n") for match in _BLOCK_PATTERN.finditer(text)):
        if passages and (starts_with_block(block) or block.startswith(" ")):
            passages[-1] += f"\n\n{block}"
        else:
            passages.append(block)
    return passages


def _merge_passages(groups: Sequence[_Group]) -> dict[str, list[int]]:
    """Return each distinct passage or, for lists, item of `groups` in reading order, with the indexes of its groups."""
    order: list[str] = []
    indexes: dict[str, list[int]] = {}
    is_list = all(_is_single_list(text) for text, _ in groups)
    for index, (text, _) in enumerate(groups):
        position = len(order)
        for passage in reversed(dict.fromkeys(re.split("\n(?=- )", text) if is_list else _split_passages(text))):
            if passage not in indexes:
                order.insert(position, passage)
            position = order.index(passage)
            indexes.setdefault(passage, []).append(index)
    return {passage: indexes[passage] for passage in order}


def _join_passages(renderer: Renderer, passages: dict[str, list[int]], groups: Sequence[_Group]) -> str:
    """Join the result of `_merge_passages`, labeling each passage that some of `groups` lack with its versions."""
    blocks, is_list = [], all(_is_single_list(text) for text, _ in groups)
    for text, indexes in passages.items():
        versions = renderer.join_versions(record for index in indexes for record in groups[index][1])
        label = versions + renderer.get_label("colon", "punctuation") if len(indexes) < len(groups) else ""
        separator = "\n\n" if label and starts_with_block(text) else ""
        blocks.append(f"- {label}{text[2:]}" if is_list else label + separator + text)
    return ("\n" if is_list else "\n\n").join(blocks)


def merge_versions(
    renderer: Renderer, version_count: int, title: str, macro: Macro, records: Sequence[Record], **options: object
) -> str:
    """Return the Markdown that `macro` renders for `records`, under the bold `title`, with equal texts merged.

    A text has no version label if all `records`, and at least `version_count` of them, share it. If the texts share
    only some paragraphs or list items, the others are labeled with their versions; if none, each text is. The result
    is empty if `macro` renders nothing. `options` are passed to `macro` as keyword arguments.
    """
    groups = group_by_text(renderer, functools.partial(macro, **options), records)
    colon, brackets = (renderer.get_label(name, "punctuation") for name in ("colon", "brackets"))

    def format_entry(heading: str, text: str) -> str:
        """Return the bold `heading` and `text`, in one paragraph unless `text` starts a list, code block or table."""
        return f"**{heading}{colon.strip()}**" + ("\n\n" if starts_with_block(text) else " ") + text

    covered = [record for record in records if any(record is other for _, group in groups for other in group)]
    passages = _merge_passages(groups)
    if len(groups) == 1 or any(len(indexes) > 1 for indexes in passages.values()):
        suffix = "" if len(covered) >= max(version_count, len(records)) else brackets % renderer.join_versions(covered)
        return format_entry(title + suffix, _join_passages(renderer, passages, groups) if groups[1:] else groups[0][0])
    entries = [(renderer.join_versions(group), text) for text, group in groups]
    if len(groups) > 1 and not any("\n" in text or text.startswith("- ") for text, _ in groups):
        return format_entry(title, "\n".join(f"- {versions}{colon}{text}" for versions, text in entries))
    return "\n\n".join(format_entry(title + brackets % versions, text) for versions, text in entries)


def merge_list_items(renderer: Renderer, macro: Macro, records: Sequence[Record], **options: object) -> str:
    """Return each distinct item of the Markdown lists that `macro` renders for `records`, given `options`.

    An item that only some of `records` have starts with their versions. Line numbers such as `(L3-L9)` are ignored in
    the comparison; if they differ, those of the first record are given with its version.
    """
    groups: dict[str, list[tuple[str, Record]]] = {}
    for record in records:
        for item in dict.fromkeys(map(str.strip, re.split("(?m)^- ", macro(record, **options))[1:])):
            groups.setdefault(_LINE_LIST_PATTERN.sub("", item), []).append((item, record))
    items = []
    for group in groups.values():
        text, first_record = group[0]
        if any(other_text != text for other_text, _ in group):
            version = renderer.join_versions([first_record]).replace("\\", "\\\\")
            text = _LINE_LIST_PATTERN.sub(rf"{version} \g<0>", text)
        if len(group) < len(records):
            text = (
                renderer.join_versions(record for _, record in group)
                + renderer.get_label("colon", "punctuation")
                + text
            )
        items.append(f"- {text}")
    return "\n".join(items)
