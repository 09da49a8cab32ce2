"""Parsing of YAML and JSON task lists into labelled values with line numbers."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from npubook.errors import NpubookError
from npubook.workspace.settings import describe_unknown_key, parse_yaml
from npubook.workspace.task_lists.formats import check_row_count
from npubook.workspace.task_lists.labels import VERSION_LABELS, FieldLabel, classify_label
from npubook.workspace.task_lists.markup import normalize_text

_NULL_VALUES = ("", "~", "null")
_UNQUOTED_OPERATOR = re.compile(r"[-:,\[] *+(?:>=?|!=) *+[vV]?\d")


class YamlValue(NamedTuple):
    """One normalized line of a scalar, with its file and line."""

    location: str
    label: FieldLabel | None
    """The label of the enclosing key; None under a key such as `owner`."""
    text: str


def read_yaml_values(text: str, path: Path) -> list[YamlValue]:
    """Return the labelled scalar lines of `text`: a mapping with `apis` and `versions`, or a bare list of APIs.

    `//` comment lines are ignored if `path` ends with `.json`. Raises `NpubookError` for a syntax error, an unknown or
    duplicate top-level key, or too many APIs.
    """
    if path.suffix.lower() == ".json":
        text = re.sub(r"(?m)^[ \t]*+//.*", "", text)  # comment lines
    root = _compose_document(text, path)
    if isinstance(root, yaml.MappingNode):
        _check_top_level_keys(root, path)
    values = list(_walk_node(root, FieldLabel.API, text, path, set())) if root else []
    check_row_count(sum(value.label is FieldLabel.API for value in values), path)
    return values


def _compose_document(text: str, path: Path) -> yaml.Node | None:
    """Parse `text` into YAML nodes, or None if it is empty; raise `NpubookError`, naming `path`, for a syntax error."""
    try:
        root: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        if mark and _UNQUOTED_OPERATOR.search(text.split("\n")[min(mark.line, text.count("\n"))]):
            hint = 'quote a YAML value that starts with > or !, as in ">=2.7.1"'
            raise NpubookError(f"{path}, line {mark.line + 1}: {hint}") from error
        parse_yaml(text, path)  # raises the message that all YAML inputs share
        raise
    return root


def _check_top_level_keys(root: yaml.MappingNode, path: Path) -> None:
    """Raise `NpubookError` if the mapping `root` has a duplicate key, or a key that is not a known label."""
    seen_keys = set()
    for key, _ in root.value:
        name = key.value if isinstance(key, yaml.ScalarNode) else key.id
        location = f"{path}, line {key.start_mark.line + 1}"
        if name in seen_keys:
            raise NpubookError(f"{location}: {name!r} is given twice")
        seen_keys.add(name)
        if classify_label(normalize_text(name)) is None:
            raise NpubookError(f"{location}: {describe_unknown_key(name[:80], ['apis', 'versions'])}")


def _walk_node(
    node: yaml.Node, label: FieldLabel | None, text: str, path: Path, visited_ids: set[int]
) -> Iterator[YamlValue]:
    """Yield the scalar lines under `node`, each with the label of its nearest key, or `label` outside any mapping.

    The keys of a mapping with no known key are yielded too, with `label`. `text` is the whole document. Nodes are added
    to `visited_ids`, and skipped if already there. Raises `NpubookError` for a mapping under a version label, unless
    all its keys are version labels.
    """
    if id(node) in visited_ids:  # aliases can form cycles and expand exponentially
        return
    visited_ids.add(id(node))
    if isinstance(node, yaml.ScalarNode):
        yield from _split_scalar(node, label, text, path)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _walk_node(item, label, text, path, visited_ids)
    elif label in VERSION_LABELS and not all(_classify_key(key) in VERSION_LABELS for key, _ in node.value):
        raise NpubookError(f"{path}, line {node.start_mark.line + 1}: expected a version or a list, not a mapping")
    else:
        key_labels = [_classify_key(key) for key, _ in node.value]
        is_record = any(key_labels)
        for (key, value), key_label in zip(node.value, key_labels, strict=True):
            if key_label is FieldLabel.GENERIC_NAME:
                key_label = None if FieldLabel.API in key_labels else FieldLabel.API
            if not is_record:  # `- name: description`
                yield from _walk_node(key, label, text, path, visited_ids)
            yield from _walk_node(value, key_label, text, path, visited_ids)


def _classify_key(key: yaml.Node) -> FieldLabel | None:
    """Return the label that a mapping key stands for, or None if it is unknown or not a scalar."""
    return classify_label(normalize_text(key.value)) if isinstance(key, yaml.ScalarNode) else None


def _split_scalar(node: yaml.ScalarNode, label: FieldLabel | None, text: str, path: Path) -> Iterator[YamlValue]:
    """Yield each non-null source line of the scalar `node` separately, since YAML folds multiple lines into one.

    A quoted scalar is yielded as one value. Each value is normalized, and has `label` and its location in `path`.
    `text` is the whole document.
    """
    lines = [node.value]
    if node.tag.startswith("!="):  # YAML parses an unquoted `!=2.13` as a tag
        lines = [f"{node.tag} {node.value}"]
    elif node.style not in ("'", '"') and node.start_mark.line != node.end_mark.line:
        lines = text[node.start_mark.index : node.end_mark.index].split("\n")
        if node.style:
            lines[0] = ""  # the block indicator
    for line_number, line in enumerate(lines, node.start_mark.line + 1):
        if line.strip() not in _NULL_VALUES:
            yield YamlValue(f"{path}, line {line_number}", label, normalize_text(line))
