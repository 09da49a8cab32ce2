"""Edits of the text of a notes file that keep its comments, its layout and its other entries."""

import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import yaml

_ISSUE_REFERENCE = re.compile(r" #\d.*")


class _NoteDumper(yaml.SafeDumper):
    """A dumper that writes a string of several lines as a literal block, so that its Markdown stays readable."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """Return the node of `value`, in the literal style if it has a line break."""
        is_ambiguous = re.search("[\x85\u2028\u2029]", value)  # only a double-quoted string preserves these
        return super().represent_scalar(tag, value, '"' if is_ambiguous else "|" if "\n" in value else style)


def _compose_entries(text: str) -> list[yaml.MappingNode]:
    """Return the node of each entry of the valid notes file `text`."""
    root = yaml.compose(text, yaml.BaseLoader)
    return root.value if isinstance(root, yaml.SequenceNode) else []


def _get_content_end(text: str, node: yaml.Node) -> int:
    """Return the index of the end of the last line that has content of `node`, which excludes following comments."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return f"{text}\n".index("\n", len(text[: node.end_mark.index].rstrip()))


def append_entry(text: str, entry: Mapping[str, object]) -> str:
    """Return the notes file `text` with `entry` after its last note, indented like the others."""
    text = re.sub(r"(?m)^\[ *\] *$", "", text) if not _compose_entries(text) else text
    text, *document_end = re.split(r"(?m)^(?=\.\.\.(?:\s|$))", text, maxsplit=1)
    indent = match[1] if (match := re.search(r"(?m)^( *)-\s", text)) else ""
    entry_text = yaml.dump([entry], Dumper=_NoteDumper, allow_unicode=True, sort_keys=False, width=1_000_000)
    separator = "\n" * bool(text and not text.endswith("\n"))
    return text + separator + textwrap.indent(entry_text, indent) + "".join(document_end)


def comment_out_entries(text: str, indexes: Collection[int]) -> str:
    """Return the notes file `text` with the entries at `indexes` turned into comments."""
    for index, entry in reversed(list(enumerate(_compose_entries(text)))):
        if index in indexes:
            dashes = re.finditer(r"(?m)^ *-\s", text[: entry.start_mark.index])
            start, end = max((dash.start() for dash in dashes), default=0), _get_content_end(text, entry)
            text = text[:start] + textwrap.indent(text[start:end], "# ") + text[end:]
    return text


def set_entry_value(text: str, index: int, key: str, value: str) -> str:
    """Return the notes file `text` with `key` of the entry at `index` set to `value`, which needs no YAML escapes."""
    entry = _compose_entries(text)[index]
    first_key, pair = entry.value[0][0].start_mark, f'{key}: "{value}"'
    for key_node, value_node in entry.value:
        if key_node.value == key:
            return text[: key_node.start_mark.index] + pair + text[value_node.end_mark.index :]
    if entry.flow_style:
        return f"{text[: first_key.index]}{pair}, {text[first_key.index :]}"
    end = _get_content_end(text, entry)
    return f"{text[:end]}\n{' ' * first_key.column}{pair}{text[end:]}"


def iter_truncated_values(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield (entry index, key, rest of the line) where YAML reads an issue reference such as ` #12` as a comment."""
    for index, entry in enumerate(_compose_entries(text)):
        for key, value in entry.value if isinstance(entry, yaml.MappingNode) else ():
            is_plain = isinstance(value, yaml.ScalarNode) and not value.style
            if is_plain and (match := _ISSUE_REFERENCE.match(text, value.end_mark.index)):
                yield index, key.value, match[0].rstrip()
