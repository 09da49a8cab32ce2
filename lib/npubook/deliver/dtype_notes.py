"""Writes the dtypes that NPU runs measured into the note of a support docs entry."""

import re
from collections.abc import Iterable

from npubook.model.npu_findings import DtypeMeasurement

_DTYPE_PATTERN = r"(?:bf16|fp\d+|u?int\d+|bool|complex\d+)"
DTYPE_LIST_PATTERN = rf"{_DTYPE_PATTERN}(?:\W+{_DTYPE_PATTERN})*"
_NOTE_LABEL = "**限制与说明**："
_NOTE_LINE = re.compile(
    rf"(?:{re.escape(_NOTE_LABEL)}\s*|- )`(\w+)`(?:、`\w+`)*(仅|不)支持({DTYPE_LIST_PATTERN})\W?\s*"
)
_DTYPE_STATEMENT = re.compile(rf"支持\s*{_DTYPE_PATTERN}")
_FAMILY_ORDER = ("bf", "fp", "uint", "int", "bool", "complex")


def _abbreviate_dtypes(dtypes: Iterable[str]) -> set[str]:
    """Return the docs' names of torch's `dtypes`, such as `bf16` and `fp32`."""
    return {dtype.replace("bfloat", "bf").replace("float", "fp") for dtype in dtypes}


def _format_dtype_list(names: Iterable[str]) -> str:
    """Return the docs' dtype `names` in the docs' order and punctuation."""
    parts = ((name.rstrip("0123456789"), name) for name in names)
    return "，".join(
        name for *_, name in sorted((_FAMILY_ORDER.index(family), len(name), name) for family, name in parts)
    )


def apply_dtype_measurement(lines: list[str], measurement: DtypeMeasurement) -> list[str] | None:
    """Return the `lines` of an entry with a dtype note that agrees with `measurement`.

    An existing list keeps the dtypes that were not measured. A note is added only for a refused dtype, and says
    "only" only if every dtype was measured. Return None if the entry's statements on dtypes are not one list for the
    measured parameter, and a refused dtype needs one.
    """
    passed, refused = _abbreviate_dtypes(measurement.passed), _abbreviate_dtypes(measurement.refused)
    indices = [index for index, line in enumerate(lines) if _DTYPE_STATEMENT.search(line)]
    if not indices:
        dtypes = (
            f"仅支持{_format_dtype_list(passed)}" if measurement.is_complete else f"不支持{_format_dtype_list(refused)}"
        )
        return _add_note(lines, f"`{measurement.parameter}`{dtypes}") if refused else lines
    note = _NOTE_LINE.fullmatch(line := lines[indices[0]])
    if len(indices) > 1 or not note or note[1] not in (measurement.parameter, "input", "self"):
        return None if refused else lines
    listed = set(re.findall(_DTYPE_PATTERN, note[3]))
    corrected = (listed | passed) - refused if note[2] == "仅" else (listed | refused) - passed
    if not corrected:
        return None
    line = line[: note.start(3)] + _format_dtype_list(corrected) + line[note.end(3) :] if corrected != listed else line
    return [*lines[: indices[0]], line, *lines[indices[0] + 1 :]]


def _add_note(lines: list[str], note: str) -> list[str] | None:
    """Return the entry `lines` with `note` as their first restriction; None if they are one row of a table."""
    if len(lines) < 2:
        return None
    line_ending = lines[0][len(lines[0].rstrip("\r\n")) :]
    start = next((index for index, line in enumerate(lines) if line.startswith(_NOTE_LABEL)), None)
    if start is None:
        start = end = next((index for index, line in enumerate(lines) if line.startswith("</div")), len(lines))
        new_lines = [""] * bool(lines[start - 1].strip()) + [f"{_NOTE_LABEL} {note}", ""]
    elif inline_note := lines[start].removeprefix(_NOTE_LABEL).strip():
        new_lines, end = [_NOTE_LABEL, "", f"- {note}", f"- {inline_note}"], start + 1
    else:
        end = start + 1 + (not "".join(lines[start + 1 : start + 2]).strip())
        new_lines = [_NOTE_LABEL, "", f"- {note}"] + [""] * (not "".join(lines[end : end + 1]).startswith("- "))
    return [*lines[:start], *(line + line_ending for line in new_lines), *lines[end:]]
