"""Selects the sessions that a pasted log attributes to one torch version or SoC."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from npubook.errors import NpubookError
from npubook.execution.logs.session_builder import LogSession
from npubook.execution.logs.statements import EnvironmentLabel


class AmbiguousLabelsError(NpubookError):
    """The labels cannot be assigned to the sessions."""


def select_ranges(
    sessions: Sequence[LogSession],
    labels: Sequence[EnvironmentLabel],
    is_expected: Callable[[Sequence[EnvironmentLabel]], bool | None],
    line_count: int,
) -> list[range]:
    """Return the line ranges of the sessions whose labels satisfy `is_expected`; empty if there are none.

    The first range is the text before the first section, and the last section extends to `line_count`. Labels either
    precede their sessions and apply until the next label, or follow each session. `is_expected` returns None for
    labels that contradict each other. That, and any other layout, raises `AmbiguousLabelsError`.
    """
    session_ends = [session.end_line for session in sessions]
    groups: list[list[EnvironmentLabel]] = [[] for _ in range(len(sessions) + 1)]
    for label in labels:
        groups[bisect_left(session_ends, label.line_number)].append(label)
    if all(label.source == "path" for label in labels):
        groups[-1] = []  # the working directory in a final prompt
    if groups[0] and not groups[-1]:
        groups.pop()
        stops = [*_get_start_lines(sessions, groups)[1:], line_count]
        groups = [_drop_superseded_headings(group) for group in groups]
        starts = _get_start_lines(sessions, groups)
    elif not groups[0] and all(groups[1:]):
        groups.pop(0)
        starts, stops = [0], []
        for session, group, next_session in zip(sessions, groups, sessions[1:], strict=False):
            if group[-1].line_number >= next_session.start_line:
                raise AmbiguousLabelsError
            starts.append(group[-1].line_number + 1)
            # An exit code may follow the label.
            stops.append(next_session.start_line if session.problem else starts[-1])
        stops.append(line_count)
    else:
        raise AmbiguousLabelsError
    ranges = []
    is_selected: bool | None = False
    for group, start, stop in zip(groups, starts, stops, strict=True):
        is_selected = is_expected(group) if group else is_selected
        if is_selected is None:
            raise AmbiguousLabelsError
        if is_selected:
            ranges.append(range(start, stop))
    return [range(starts[0]), *ranges] if ranges else []


def _get_start_lines(sessions: Sequence[LogSession], groups: Sequence[Sequence[EnvironmentLabel]]) -> list[int]:
    """Return the first line number of each session, including its preceding labels in the parallel list `groups`."""
    pairs = zip(sessions, groups, strict=True)
    return [min(session.start_line, group[0].line_number) if group else session.start_line for session, group in pairs]


def _drop_superseded_headings(group: list[EnvironmentLabel]) -> list[EnvironmentLabel]:
    """Return `group` without the headings before its last whole-line heading, because those have no session."""
    heading_line = max((label.line_number for label in group if label.is_whole_line), default=0)
    return [label for label in group if label.line_number >= heading_line or label.source != "heading"]
