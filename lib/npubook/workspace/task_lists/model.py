"""The parsed form of a task list."""

from dataclasses import dataclass, field
from typing import NamedTuple


class ApiEntry(NamedTuple):
    """One API that a task list requests, before its name is resolved."""

    spellings: tuple[str, ...]
    """The names that the text can stand for, most likely first. The first one that exists is used."""
    is_tentative: bool = False
    """The text may be prose, so it is a warning and not an error if no spelling exists."""


class VersionBound(NamedTuple):
    """One end of a version range. `release` holds its numbers, or infinity for a development branch."""

    release: tuple[float, ...]
    is_inclusive: bool = True


@dataclass(frozen=True)
class VersionRange:
    """A range of versions. A bound of None is open, so `VersionRange()` matches every version."""

    lower: VersionBound | None = None
    upper: VersionBound | None = None


VersionTerm = str | VersionRange
"""A version name or a range."""


@dataclass(frozen=True)
class VersionSelector:
    """One version expression. With no `included` terms, `excluded` applies to the whole task list."""

    text: str
    included: tuple[VersionTerm, ...] = ()
    excluded: tuple[VersionTerm, ...] = ()
    unknown_words: tuple[str, ...] = ()
    """Terms that are neither keywords nor release numbers, such as a workspace version named `nightly`."""

    @property
    def is_literal(self) -> bool:
        """Whether the selector only lists version names, with no range or exclusion."""
        return not self.excluded and all(isinstance(term, str) for term in self.included)


@dataclass
class TaskList:
    """The APIs and version selectors of a task list, with the warnings and errors from reading it."""

    entries: dict[ApiEntry, str] = field(default_factory=dict)
    """Each entry, with the location (file and line) of its first occurrence."""
    selectors: dict[VersionSelector, str] = field(default_factory=dict)
    """Each selector, with the location of its first occurrence."""
    warnings: list[str] = field(default_factory=list)
    """A message for each line with no API name, or with a name or version that is not used."""
    version_errors: list[str] = field(default_factory=list)
    """Raised by `select_versions` and not by `read_task_list`, so that `--version` can override them."""

    @property
    def apis(self) -> list[str]:
        """The most likely spelling of each entry."""
        return list(dict.fromkeys(entry.spellings[0] for entry in self.entries))

    @property
    def versions(self) -> list[str]:
        """The versions included by name. Ranges and exclusions need `select_versions`."""
        terms = (term for selector in self.selectors for term in selector.included)
        return list(dict.fromkeys(term for term in terms if isinstance(term, str)))
