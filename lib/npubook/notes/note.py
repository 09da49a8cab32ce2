"""The schema of one entry of a notes file."""

import json
import re
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, model_validator

from npubook.model.names import list_version_aliases, normalize_version
from npubook.model.notes import NoteKind
from npubook.util.files import compute_digest
from npubook.workspace.settings import SettingsSection

NOTE_KINDS: tuple[NoteKind, ...] = get_args(NoteKind)
LINK_KINDS: tuple[NoteKind, ...] = ("task", "issue", "bug")
DROP_KINDS: tuple[NoteKind, ...] = ("drop", "drop_dtype")
EVIDENCE_KINDS: tuple[NoteKind, ...] = ("description", "site", "scenario", "decision")
"""The kinds of note that refer to evidence, and become stale when it changes."""
_DTYPE_ALIASES = {
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "float": "float32",
    "fp32": "float32",
    "double": "float64",
    "fp64": "float64",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}


def _validate_url(url: str) -> str:
    """Return `url` without surrounding whitespace; raise `ValueError` unless it is an HTTP or HTTPS URL."""
    if not re.fullmatch(r"https?://[^\s<>]+", url.strip()):
        raise ValueError(f"expected one URL that starts with https:// or http://, not {url!r}")
    return url.strip()


def _validate_site(site: str) -> str:
    """Return `site` with forward slashes and an ASCII colon; raise `ValueError` unless it is `test/FILE:LINE`."""
    site = site.strip().replace("\\", "/").replace("：", ":").removeprefix("./")
    if not re.fullmatch(r"test/\S+:\d+", site):
        raise ValueError(f"expected a location such as test/test_torch.py:175, not {site!r}")
    return site


def _parse_single_name(value: object) -> str:
    """Return the string `value` without surrounding whitespace; raise `ValueError` for a list or a mapping."""
    if not isinstance(value, str):
        raise ValueError("expected one name; write a separate note for each")
    return value.strip()


def _parse_case_name(value: object) -> str:
    """Return the name `value`, without the file and class if it is the ID of a test method."""
    return re.sub(r"^(\S+::)?(\w+(\.|::))*(?=test\w*$)", "", _parse_single_name(value))


def _parse_dtype_name(value: object) -> str:
    """Return the canonical name of the dtype `value`, without `torch.`."""
    name = _parse_single_name(value).lower().removeprefix("torch.")
    return _DTYPE_ALIASES.get(name, name)


_ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
HttpLink = Annotated[str, AfterValidator(_validate_url)]


def _parse_versions(value: object) -> object:
    """Return the normalized version names in `value`, a list or a delimited string; return other values unchanged."""
    names = re.split(r"[\s,，、]+", value.strip()) if isinstance(value, str) else value
    return [normalize_version(str(name)) for name in names] if isinstance(names, list | tuple) else names


class Note(SettingsSection):
    """One entry of a notes file. Exactly one of the fields named in `NoteKind` is set."""

    description: str | None = None
    site: Annotated[str, AfterValidator(_validate_site)] | None = None
    scenario: str | None = None
    decision: Annotated[Literal["upstream_as_is", "patch_upstream", "issue_only", "new_test"], _ANY_CASE] | None = None
    task: HttpLink | None = None
    issue: HttpLink | None = None
    bug: HttpLink | None = None
    drop: Annotated[str, BeforeValidator(_parse_case_name)] | None = None
    drop_dtype: Annotated[str, BeforeValidator(_parse_dtype_name)] | None = None
    dismiss: str | None = None
    verdict: Annotated[Literal["accepted", "excluded"], _ANY_CASE] | None = None
    reason: str = ""
    test: str | None = None
    """For a decision to use an upstream test, its ID; by default the highest-ranked test is used."""
    versions: Annotated[tuple[str, ...], BeforeValidator(_parse_versions)] = ()
    """The versions to which the note applies; empty for all."""
    seen_in: Annotated[str, AfterValidator(normalize_version)] | None = None
    """The version to which the line number in `site` refers."""
    checked: str = ""
    """Any text, such as a date. Changing it makes npubook take a new snapshot of the evidence."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        """Raise `ValueError` unless the note has exactly one kind and the fields that this kind requires."""
        if sum(getattr(self, kind) is not None for kind in NOTE_KINDS) != 1:
            raise ValueError(f"a note has exactly one of {', '.join(NOTE_KINDS)}; start each with `- `")
        if bool(self.site) != bool(self.verdict):
            raise ValueError("`site` and `verdict` go together")
        if (self.site or self.decision) and not self.reason:
            raise ValueError("give the `reason`")
        return self

    @property
    def kind(self) -> NoteKind:
        """Return the name of the `NoteKind` field that is set."""
        return next(kind for kind in NOTE_KINDS if getattr(self, kind) is not None)

    @property
    def subject(self) -> str:
        """The value of the field named by `kind`."""
        return str(getattr(self, self.kind))

    @property
    def snapshot_key(self) -> str:
        """The hash of all fields except `versions`, under which the note's snapshots are stored."""
        fields = self.model_dump(exclude_defaults=True, exclude={"versions"})
        return compute_digest(json.dumps(fields, sort_keys=True))[:16]

    @property
    def id(self) -> str:
        """The ID that `npubook note` shows for this note."""
        return compute_digest(repr((self.snapshot_key, self.versions)))[:8]

    @property
    def override_key(self) -> tuple[str, str]:
        """The topic of the note. Of the notes with the same topic, the last applies."""
        return self.kind, "" if self.kind in ("description", "decision") else self.subject

    def matches_selector(self, selector: str) -> bool:
        """Return whether `selector` is the ID, the kind or the subject of the note."""
        parse_name = {"drop": _parse_case_name, "drop_dtype": _parse_dtype_name}.get(self.kind, str)
        return selector in (self.id, self.kind) or parse_name(selector) == self.subject

    def shares_version_with(self, other: "Note") -> bool:
        """Return whether some version is covered by both this note and `other`."""
        return not (self.versions and other.versions) or bool(set(self.versions) & set(other.versions))

    def applies_to(self, version: str) -> bool:
        """Return whether the note applies to `version`. A note for `v2.7` also applies to `v2.7.0`."""
        return not self.versions or any(version in list_version_aliases(name) for name in self.versions)
