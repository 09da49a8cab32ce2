"""Detection of version clauses, such as `目标分支: v2.7.1`, in a normalized line."""

import re
from typing import NamedTuple

from npubook.workspace.task_lists.labels import MAX_LABEL_LENGTH, VERSION_LABELS, FieldLabel, classify_label
from npubook.workspace.task_lists.names import has_qualified_name
from npubook.workspace.task_lists.selectors import MAX_EXPRESSION_LENGTH, find_version_mentions, parse_known_selector

_VERSION_KEYWORD = re.compile(r"(?i)版本|分支|version|branch|\bver\b|主干|主线")
_CLAUSE_END = re.compile(
    r"([;。]|\. |,(?=[^,:;。]{1,30}:)| (?=(?:API|接口) ?:)"
    r"|,(?=[^,]{0,30}(?:torch|Tensor)\.[A-Za-z_])| (?=`?(?:torch|Tensor)\.[A-Za-z_]))"
)
_LABEL_END = re.compile(r" ?(?:(?P<delimiter>[:】\]]:?|=(?!=))|[为是]|(?<= )(?:is|are) |(?=[`<>≥≤]|v?\d|master|main))")
_UNAMBIGUOUS_VERSION = re.compile(r"(?i)[^\d. ]|\d\.\d++\.\d")


class VersionClause(NamedTuple):
    """An unparsed version expression, with the label that introduced it."""

    label: FieldLabel
    text: str


def split_version_clauses(
    line: str, open_label: FieldLabel | None, allows_unlabelled: bool
) -> tuple[list[VersionClause], str]:
    """Return the version clauses of `line`, and the rest of it; `([], line)` if it has none.

    An expression that directly follows a labelled clause is appended to it. A line without such a clause is one clause
    if it holds versions and `open_label`, the label of a preceding line that had no value, is a version label. With
    `allows_unlabelled`, a line that consists of a version expression needs no label, unless it is a bare number such as
    `2.7`.
    """
    has_version = bool(find_version_mentions(line))
    if not (has_version or _VERSION_KEYWORD.search(line) or open_label in VERSION_LABELS):
        return [], line
    clauses: list[VersionClause] = []
    remainder: list[str] = []
    is_continuation = False
    parts = _CLAUSE_END.split(line)
    for part, separator in zip(parts[::2], [*parts[1::2], ""], strict=True):
        text = part.strip()
        if clause := _parse_labelled_clause(text):
            clauses.append(clause)
            is_continuation = True
        elif is_continuation and _is_version_expression(text) and len(clauses[-1].text) <= MAX_EXPRESSION_LENGTH:
            clauses[-1] = clauses[-1]._replace(text=f"{clauses[-1].text}; {text}")
        else:
            remainder += [part, separator]
            is_continuation = False
    if clauses:
        return clauses, "".join(remainder).strip()
    if open_label and open_label in VERSION_LABELS:
        is_version_text = open_label is FieldLabel.VERSION and has_version and not has_qualified_name(line)
        if parse_known_selector(line) or (is_version_text and ":" not in line):
            return [VersionClause(open_label, line)], ""
    elif allows_unlabelled and _is_version_expression(line) and _UNAMBIGUOUS_VERSION.search(line):
        return [VersionClause(FieldLabel.VERSION, line)], ""
    return [], line


def _is_version_expression(text: str) -> bool:
    """Return whether `text` mentions a version and parses as a selector with no unknown word."""
    return bool(find_version_mentions(text) and parse_known_selector(text))


def _parse_labelled_clause(text: str) -> VersionClause | None:
    """Split `text` into a version label and its value, or return None if it is not such a clause.

    After an explicit label such as `版本:` any value counts, valid or not. Other forms count only if the value parses.
    """
    if not (label_end := _LABEL_END.search(text, 1, MAX_LABEL_LENGTH)):
        return None
    title, value = text[: label_end.start()], text[label_end.end() :].strip()
    label = classify_label(title)
    if label is None or label not in VERSION_LABELS or not value:
        return None
    is_explicit = label_end["delimiter"] and (label is FieldLabel.VERSION or _VERSION_KEYWORD.search(title))
    return VersionClause(label, value) if is_explicit or _is_version_expression(value) else None
