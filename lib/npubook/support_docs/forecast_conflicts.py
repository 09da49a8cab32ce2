"""Compares an entry of the support docs with the forecast of its API. Neither is NPU evidence."""

import re

from npubook.model.api_forecast import ApiForecast
from npubook.model.docs import DocEntry
from npubook.model.hardware import HARDWARE_FAMILIES
from npubook.support_docs.parser import ALL_HARDWARE

_DTYPE = r"(?:bf16|fp\d+|u?int\d+|complex\d+|bool)"
_SUBJECT = r"(?:`(?:self|inputs?|tensors?|[Ax])` ?仅?)?"
_DTYPE_LIST = re.compile(rf"(?m)(?:^|<br>)[- ]*{_SUBJECT}支持 ?({_DTYPE}(?:[，,、] ?{_DTYPE})*)[ 。]*(?:$|<br>)")
"""A remark that consists of only the supported dtypes of the API or of its main input."""


def get_family_marks(support: dict[str, bool]) -> dict[str, bool]:
    """Return the marks of a docs entry's `support` by hardware family, for the families that it covers."""
    marks: dict[str, bool] = {}
    for name, family in HARDWARE_FAMILIES.items():
        row = next((row for row in support if family.row_keyword in row), ALL_HARDWARE)
        marks |= {name: support[row]} if row in support else {}
    return marks


def find_contradicted_marks(support: dict[str, bool], forecast: ApiForecast | None) -> dict[str, tuple[str, ...]]:
    """Return, for each family that `support` marks ✘, the dtypes that `forecast` finds supported, if there are any."""
    families = (family for family, is_supported in get_family_marks(support).items() if not is_supported)
    if not (forecast and forecast.covers_api):
        return {}
    return {family: tuple(dtypes) for family in families if (dtypes := forecast.list_dtypes(family, "supported"))}


def parse_dtype_note(note: str) -> list[str]:
    """Return the dtypes, by their names in torch, that the remarks `note` list as supported; empty without a list."""
    names = re.findall(_DTYPE, match[1]) if (match := _DTYPE_LIST.search(note)) else []
    return [name.replace("fp", "float").replace("bf16", "bfloat16") for name in names]


def describe_dtype_conflicts(entry: DocEntry, forecast: ApiForecast | None) -> str:
    """Return how the dtype list in the note of `entry` differs from `forecast`; empty if it agrees or has none.

    A dtype counts only if the forecast is the same on all families that the entry marks as supported.
    """
    listed_dtypes = parse_dtype_note(entry.note)
    families = [family for family, is_supported in get_family_marks(entry.support).items() if is_supported]
    if not (listed_dtypes and families and forecast and forecast.covers_api and forecast.matrix):
        return ""
    verdicts = {dtype: {forecast.matrix[name][dtype].verdict for name in families} for dtype in forecast.matrix["A2"]}
    if not any(verdicts.get(dtype, set()) - {"refused"} for dtype in listed_dtypes) and "float32" not in listed_dtypes:
        return ""  # the list is of an index, as that of an embedding
    refused = [dtype for dtype in listed_dtypes if verdicts.get(dtype) == {"refused"}]
    omitted = [dtype for dtype in verdicts if dtype not in listed_dtypes and verdicts[dtype] == {"supported"}]
    groups = (("lists {}, forecast as refused", refused), ("omits {}, forecast as supported", omitted))
    conflicts = "; ".join(text.format(", ".join(dtypes)) for text, dtypes in groups if dtypes)
    return conflicts and f"its note {conflicts} on {', '.join(families)}"
