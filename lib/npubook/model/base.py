"""The base class of all stored models, and the source locations that they share."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

Basis = Literal["observed", "inferred", "stated"]
"""The origin of a result: execution (`observed`), static analysis (`inferred`) or the author (`stated`)."""

LineRange = tuple[int, int]
"""The first and last line number, 1-based and inclusive."""


class FrozenModel(BaseModel):
    """An immutable pydantic model that rejects unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def copy_with(self, **changes: object) -> Self:
        """Return a copy with the fields in `changes` replaced.

        Unlike `model_copy`, it raises `TypeError` for an unknown field name. Values are not validated.
        """
        if unknown_names := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown_names))}")
        return self.model_copy(update=changes)


class DefinitionLocation(FrozenModel):
    """The location of a named definition in a source file."""

    name: str
    """The name of the definition, such as a class name."""
    file: str
    """The path of the source file."""
    lines: LineRange
    """The first and last line number, 1-based and inclusive."""


class SourceLine(FrozenModel):
    """One line of a source file."""

    file: str
    """The path of the source file."""
    line: int
    """The 1-based line number."""
    code: str
    """The text of the line."""


class TreeOrigin(FrozenModel):
    """The installation, git revision or directory from which a file tree was read."""

    kind: Literal["installed", "git", "folder"]
    """`installed`: an installed package. `git`: a commit of a git repository. `folder`: a plain directory."""
    ref: str | None = None
    """The branch, tag or other ref that was read, for `git`."""
    commit: str | None = None
    """The commit hash, for `git`."""
    torch: str | None = None
    """The torch version of the installation, for `installed`."""
