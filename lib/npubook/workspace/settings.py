"""The schema of the workspace file, and the loading and validation of user-written YAML."""

import difflib
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo, model_validator

from npubook.errors import NpubookError
from npubook.model.base import FrozenModel
from npubook.model.plan import OutcomeLabel
from npubook.runtime.device_names import EmulationChoice
from npubook.util.files import decode_bytes, read_input_file

MAX_INPUT_BYTES = 5_000_000
_HOMOGLYPH_PATTERN = re.compile("[ -]*(?:[A-Za-z0-9_.]+(?: *:)?)?([\u00a0\u3000：])")
_EMPTY_VALUES = ("", "~", "null", None)


def _make_path_absolute(path: Path, info: ValidationInfo) -> Path:
    """Return `path` made absolute against the YAML file's directory, with `~` expanded.

    Symlinks are not resolved: a venv's `python` is a symlink, and only the symlink activates the venv.
    """
    assert info.context
    return Path(info.context["base_directory"], path.expanduser()).absolute()


SettingsPath = Annotated[Path, AfterValidator(_make_path_absolute)]
Word = Annotated[str, Field(pattern=r"^\w+$")]


def _split_words(value: Any) -> Any:
    """Split a string at commas and whitespace; return any other value unchanged."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _wrap_in_list(value: Any) -> Any:
    """Return a string as a list of one item, and any other value unchanged."""
    return [value] if isinstance(value, str) else value


def describe_unknown_key(key: str, known_keys: list[str]) -> str:
    """Return the error message for `key`, which suggests the closest of `known_keys` or else lists them all."""
    matches = difflib.get_close_matches(key, known_keys, 1)
    hint = f"did you mean {matches[0]!r}?" if matches else f"the keys are {', '.join(known_keys)}"
    return f"unknown key {key!r}; {hint}"


class SettingsSection(FrozenModel):
    """Base class of YAML mappings: an unknown key is an error, and an empty value means the default."""

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, data: Any) -> Any:
        """Return the mapping `data` without its empty values (None, `""`, `~`, `null`), or `{}` if `data` is one.

        Raises `ValueError` for any other non-mapping, and for a key that is not a field.
        """
        if data in _EMPTY_VALUES:
            return {}
        if not isinstance(data, dict):
            raise ValueError(f"expected the keys {', '.join(cls.model_fields)}")
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(describe_unknown_key(key, list(cls.model_fields)))
        return {key: value for key, value in data.items() if value not in _EMPTY_VALUES}


class VersionSettings(SettingsSection):
    """One entry of `versions:`: its interpreter, shell setup scripts, test directory and git ref."""

    python: SettingsPath | None = None
    setup: Annotated[tuple[SettingsPath, ...], BeforeValidator(_wrap_in_list)] = ()
    tests: SettingsPath | None = None
    ref: str | None = None


class OutcomeLabels(SettingsSection):
    """The user's label for each outcome of a task; None keeps the default."""

    upstream_as_is: OutcomeLabel | None = None
    patch_upstream: OutcomeLabel | None = None
    issue_only: OutcomeLabel | None = None
    new_test: OutcomeLabel | None = None


class WorkspaceSettings(SettingsSection):
    """The top level of `npubook.yaml`."""

    pytorch: SettingsPath | None = None
    torch_npu: SettingsPath | None = None
    op_plugin: SettingsPath | None = None
    cann: Annotated[tuple[SettingsPath, ...], BeforeValidator(_wrap_in_list)] = ()
    emulate: EmulationChoice | None = None
    notes: SettingsPath | None = None
    versions: dict[str, VersionSettings] = {}  # noqa: RUF012 (pydantic copies defaults)
    labels: OutcomeLabels = OutcomeLabels()
    confirm_seconds: Annotated[float, Field(ge=0, le=3000)] = 20
    test_seconds: Annotated[float, Field(gt=0, le=3000)] = 600
    patch_seconds: Annotated[float, Field(ge=0, le=3000)] = 120
    rehearsal_refuses: dict[Word, Annotated[tuple[Word, ...], BeforeValidator(_split_words)]] = {}  # noqa: RUF012

    @property
    def emulated_family(self) -> str | None:
        """The family of `emulate`, which defaults to A2 if `op_plugin` and `cann` are set; None for no emulation."""
        default = "A2" if self.op_plugin and self.cann else None
        return None if self.emulate == "none" else self.emulate or default


class _StringScalarLoader(yaml.BaseLoader):
    """A YAML loader that reads every scalar as a string, so that 2.10 stays 2.10, and rejects duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Return the mapping of `node`; raise `yaml.MarkedYAMLError` at the second occurrence of a key."""
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


SectionT = TypeVar("SectionT", bound=SettingsSection)


def read_yaml_file(path: Path, section_type: type[SectionT]) -> SectionT:
    """Read the YAML file `path` and validate it as `section_type`; raise `NpubookError` if it is invalid."""
    text = decode_bytes(read_input_file(path, MAX_INPUT_BYTES), path)
    return validate_section(parse_yaml(text, path), section_type, path)


def parse_yaml(text: str, path: Path) -> Any:
    """Parse `text` into dicts, lists and strings. `path` is used only in error messages.

    Raises `NpubookError` for a syntax error, a duplicate key, or aliases that expand beyond the size limit.
    """
    try:
        data = yaml.load(text, _StringScalarLoader)
        if _measure_expanded_size(data, {}) > 2 * MAX_INPUT_BYTES:
            raise NpubookError(f"{path}: its aliases expand to more than {2 * MAX_INPUT_BYTES // 1_000_000} MB")
        return data
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise NpubookError(f"{path}{line}: {error.problem}{format_homoglyph_hint(text)}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise NpubookError(f"{path} is not YAML text") from error


def _measure_expanded_size(value: Any, sizes: dict[int, int]) -> int:
    """Return the total length of the strings in `value`, plus 1 per node, with every YAML alias expanded.

    The size of each list and dict is memoized in `sizes`, by id.
    """
    if not isinstance(value, list | dict):
        return len(value or "") + 1
    if id(value) not in sizes:
        items = [*value, *value.values()] if isinstance(value, dict) else value
        sizes[id(value)] = 1 + sum(_measure_expanded_size(item, sizes) for item in items)
    return sizes[id(value)]


def validate_section(data: Any, section_type: type[SectionT], path: Path, location: str = "") -> SectionT:
    """Validate `data`, parsed from the file `path`, as `section_type`. Relative paths start at the file's directory.

    Raises `NpubookError` for the first invalid value; `location` follows `path` in its message.
    """
    try:
        return section_type.model_validate(data, context={"base_directory": path.parent})
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"]))
        message = first_error["msg"].removeprefix("Value error, ")
        raise NpubookError(f"{path}{location}: {key_path + ': ' if key_path else ''}{message}") from error


def format_homoglyph_hint(text: str) -> str:
    """Return an error message suffix that names the first line with a Unicode look-alike of a space or colon, or "".

    PyYAML's own message does not reveal such a character. One that is inside a value is valid, and is ignored.
    """
    for line_number, line in enumerate(text.split("\n"), 1):
        if match := _HOMOGLYPH_PATTERN.match(line):
            return f"; line {line_number} has a {unicodedata.name(match[1]).lower()} where YAML needs a plain one"
    return ""
