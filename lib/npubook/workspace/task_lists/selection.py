"""Resolution of a task list's version selectors against the available versions."""

import re
from collections.abc import Callable, Sequence
from operator import gt, lt
from typing import NamedTuple

from npubook.errors import NpubookError
from npubook.model.names import list_version_aliases, normalize_version
from npubook.workspace.task_lists.model import TaskList, VersionBound, VersionRange, VersionSelector, VersionTerm
from npubook.workspace.task_lists.selectors import parse_release_key

_MAX_TERM_COUNT = 1000
_BUILD_SUFFIX = re.compile(r"(?<=\d)(?:\+.*|\.?(?:post|rc|dev)\d.*|-\d+\.\d.*)")
"""A local version, a torch_npu release suffix, or the release train of a branch such as v2.7.1-26.1.0."""


class SelectorResolution(NamedTuple):
    """A selector, its location in the task list, and the version names that it selects."""

    location: str
    selector: VersionSelector
    version_names: list[str]


def select_versions(task_list: TaskList, available_names: Sequence[str]) -> list[str]:
    """Return the version names that `task_list` selects, or all of `available_names` if it has no selector.

    A version listed by name is returned even if it is not available, since it may be a ref of the clone. Raises
    `NpubookError` for version text that does not parse and for a range that matches no available version.
    """
    resolutions = resolve_selectors(task_list, available_names)
    names = dict.fromkeys(name for resolution in resolutions for name in resolution.version_names)
    return list(names if resolutions else available_names)


def resolve_selectors(task_list: TaskList, available_names: Sequence[str]) -> list[SelectorResolution]:
    """Return the version names that each selector of `task_list` selects; raise as `select_versions` does.

    A selector that only excludes applies to all the others or, if there are none, to `available_names`.
    """
    if task_list.version_errors:
        raise NpubookError(task_list.version_errors[0])
    term_count = 0
    for selector, location in task_list.selectors.items():
        term_count += len(selector.included) + len(selector.excluded)
        if term_count > _MAX_TERM_COUNT:
            raise NpubookError(f"{location}: the task list has more than {_MAX_TERM_COUNT} version terms")
        for word in selector.unknown_words:  # valid only as an available version or as the whole text (a git ref)
            if word not in available_names and (selector.text != word or selector.excluded):
                raise _build_error(location, selector, f"has {word!r}, which is not a version", available_names)
    exclusions = {selector: location for selector, location in task_list.selectors.items() if not selector.included}
    excluded_terms = tuple(term for selector in exclusions for term in selector.excluded)
    resolutions = []
    inclusions = {selector: location for selector, location in task_list.selectors.items() if selector.included}
    for selector, location in (inclusions or exclusions).items():
        names = []
        for term in selector.included or (VersionRange(),):
            if not (matches := _expand_term(term, available_names)):
                raise _build_error(location, selector, "has a range that matches no version", available_names)
            names += matches
        terms = selector.excluded + excluded_terms
        names = [name for name in dict.fromkeys(names) if not any(_matches_term(name, term) for term in terms)]
        resolutions.append(SelectorResolution(location, selector, names))
    if resolutions and not any(resolution.version_names for resolution in resolutions):
        location, selector, _ = resolutions[0]
        raise _build_error(location, selector, "leaves no version after the exclusions", available_names)
    return resolutions


def _build_error(location: str, selector: VersionSelector, cause: str, available_names: Sequence[str]) -> NpubookError:
    """Build the error for `selector` at `location`, with `cause` and the available versions."""
    hint = f"the available versions are {', '.join(available_names) or 'none'}; correct the line or pass --version"
    return NpubookError(f"{location}: {selector.text[:80]!r} {cause}; {hint}")


def _expand_term(term: VersionTerm, available_names: Sequence[str]) -> list[str]:
    """Return the `available_names` that `term` matches, which may be none for a range.

    For a name, an exact match or an alias without the build suffix is returned alone; otherwise all names with its
    release prefix. A name that matches none is returned itself, normalized and without build suffix.
    """
    if isinstance(term, VersionRange):
        return [name for name in available_names if _matches_term(name, term)]
    name = normalize_version(term)
    base_name = normalize_version(_BUILD_SUFFIX.sub("", name)) if parse_release_key(name) else name
    for candidate in (name, *list_version_aliases(base_name)):
        if candidate in available_names:
            return [candidate]
    return [other_name for other_name in available_names if _matches_term(other_name, base_name)] or [base_name]


def _matches_term(name: str, term: VersionTerm) -> bool:
    """Return whether version `name` matches `term`. Only as many numbers as `term` has count, so 2.7 covers 2.7.1.

    A term that is a tag such as `v2.8.0-rc1`, or an ordinary branch, must equal `name`. A `name` that is neither a
    release nor a development branch matches no range but the unbounded one.
    """
    release = parse_release_key(name)
    padded_release = (*release, 0, 0)
    if isinstance(term, str):
        expected = parse_release_key(term)
        is_tag = re.search(r"-[A-Za-z]", term)  # v2.8.0-rc1 is not v2.8.0
        if not expected or is_tag:
            return name == term
        return bool(release) and padded_release[: len(expected)] == expected
    if not release:
        return term == VersionRange()
    return _is_within_bound(padded_release, term.lower, gt) and _is_within_bound(padded_release, term.upper, lt)


def _is_within_bound(release: tuple[float, ...], bound: VersionBound | None, compare: Callable[..., bool]) -> bool:
    """Return whether `release` satisfies `bound`, where `compare` is `gt` for a lower and `lt` for an upper bound.

    A `bound` of None is always satisfied. Only as many numbers as `bound` has are compared, and equality satisfies it
    if it is inclusive.
    """
    if bound is None:
        return True
    prefix = release[: len(bound.release)]
    return bound.is_inclusive if prefix == bound.release else compare(prefix, bound.release)
