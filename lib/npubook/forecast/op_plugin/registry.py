"""The aten overloads that `op_plugin_functions.yaml` registers for one torch release."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from npubook.model.names import Release

REGISTRY_PATH = "op_plugin/config/op_plugin_functions.yaml"
_SECTION_PATTERN = re.compile(r"^(\w+):.*\n((?:(?:[- \t#].*)?\n)*)", re.MULTILINE)
_ENTRY_START_PATTERN = re.compile(r"^ *- func:", re.MULTILINE)
_SCHEMA_PATTERN = re.compile(r"([\w.]+)\((.*)\) *-> *(.+)")
_PARAMETER_PATTERN = re.compile(r" *(?:(\*)|(\w+(?:\([^()]*\))?[^ ,]*) +(\w+)(?:=(\[[^\]]*\]|[^,]*))?) *(?:,|$)")
_AUXILIARY_NAME_PATTERN = re.compile(
    r"index|indices|mask|condition|target|offset|length|repeats|sorter|pivots|size|count|steps|seed|bag|buffer"
    r"|mean$|_var$|rstd|invstd|scale|zero_point|found_inf|growth_tracker|sum_dy|scalars|workspace|total_weight"
)
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def is_auxiliary_name(name: str) -> bool:
    """Return whether a tensor parameter called `name` holds something other than data, such as indices or a mask."""
    return bool(_AUXILIARY_NAME_PATTERN.search(name))


@dataclass(frozen=True)
class SchemaParameter:
    """A parameter of an aten schema."""

    name: str
    type_name: str
    default: str | None
    is_output: bool
    """Whether it is an `out` parameter: mutable and keyword-only."""

    @property
    def is_auxiliary(self) -> bool:
        """Whether it is a tensor whose dtype is independent of the data's, such as indices, a mask or statistics."""
        return self.type_name.startswith("Tensor") and is_auxiliary_name(self.name)


@dataclass(frozen=True)
class Registration:
    """One entry of the registry."""

    overload: str
    parameters: tuple[SchemaParameter, ...]
    line: int
    namespaces: tuple[str, ...]
    """Those of `op_api` (aclnn), `acl_op` (graph operators) and `sparse` that implement it in this release."""
    function_name: str
    """The name of its C++ function."""
    fields: dict[str, Any]
    text: str

    @property
    def operator(self) -> str:
        """The name without the overload."""
        return self.overload.partition(".")[0]


def _includes_release(versions: object, release: Release) -> bool:
    """Return whether `versions`, which is `all_version`, an inclusive range or a list, includes `release`."""
    if not isinstance(versions, str | list):
        return False
    names = [str(name).strip() for name in (versions.split(",") if isinstance(versions, str) else versions)]
    if versions == "all_version" or not release:
        return names[-1:] in (["all_version"], ["newest"])
    series = [Release.from_version(name) for name in names]
    if isinstance(versions, list) and len(series) == 2:
        return series[0] <= release.series and (names[1] == "newest" or release.series <= series[1])
    return release.series in series


def _parse_parameters(text: str) -> tuple[SchemaParameter, ...]:
    """Return the parameters in `text`, the part of a schema between its parentheses."""
    parameters, is_keyword_only = [], False
    for match in _PARAMETER_PATTERN.finditer(text):
        is_keyword_only = is_keyword_only or bool(match[1])
        if match[3]:
            parameters.append(SchemaParameter(match[3], match[2], match[4], is_keyword_only and "!" in match[2]))
    return tuple(parameters)


def _list_entries(text: str) -> Iterator[tuple[str, int, str]]:
    """Yield the section, the line and the text of each entry in `text`."""
    for section in _SECTION_PATTERN.finditer(text):
        starts = [match.start() for match in _ENTRY_START_PATTERN.finditer(text, section.start(2), section.end(2))]
        line, offset = 1, 0
        for start, end in zip(starts, [*starts[1:], section.end(2)], strict=False):
            line, offset = line + text.count("\n", offset, start), start
            yield section[1], line, text[start:end]


def _parse_entry(text: str) -> tuple[dict[str, Any], re.Match[str]] | None:
    """Return the fields and the matched schema of the entry `text`; None if it is malformed."""
    try:
        fields = yaml.load(text, _LOADER)[0]
        schema = _SCHEMA_PATTERN.fullmatch(fields["func"])
    except (yaml.YAMLError, TypeError, LookupError):
        return None
    return (fields, schema) if schema else None


@dataclass(frozen=True)
class Registry:
    """The content of the registry for one release."""

    registrations: list[Registration]
    malformed_entries: dict[int, str]
    """By line, the overload of each entry that cannot be parsed; empty if it has no name."""
    is_truncated: bool
    """Whether the file ends before the list of aten overloads does, so that an absent one may be registered."""


def parse_registry(text: str, release: Release) -> Registry:
    """Return the aten overloads that `text` registers for `release`, or for the newest one if it is empty."""
    text += "\n"
    entries: dict[str, list[tuple[int, str, dict[str, Any], re.Match[str]]]] = {"official": [], "symint": []}
    malformed_entries = {}
    for section, line, entry_text in _list_entries(text):
        if section in entries and (entry := _parse_entry(entry_text)):
            entries[section].append((line, entry_text, *entry))
        elif section == "official":
            malformed_entries[line] = "".join(re.findall(r"\A *- func: *([\w.]+)\(", entry_text))
    symbolic_overloads = {schema[1] for _, _, fields, schema in entries["symint"] if _list_namespaces(fields, release)}
    registrations = []
    for line, entry_text, fields, schema in entries["official"]:
        if namespaces := _list_namespaces(fields, release):
            parameters = _parse_parameters(schema[2])
            name = schema[1].partition(".")[0] + "_out" * any(parameter.is_output for parameter in parameters)
            name += "_symint" * (schema[1] in symbolic_overloads)
            registrations.append(Registration(schema[1], parameters, line, namespaces, name, fields, entry_text))
    sections = [section[1] for section in _SECTION_PATTERN.finditer(text)]
    return Registry(registrations, malformed_entries, "official" not in sections[:-1])


def _list_namespaces(fields: dict[str, Any], release: Release) -> tuple[str, ...]:
    """Return the namespaces in which the entry with `fields` has an implementation for `release`."""
    return tuple(name for name in ("op_api", "acl_op", "sparse") if _includes_release(fields.get(name), release))
