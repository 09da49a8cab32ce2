"""The Ascend hardware families, and how SoC names and the support docs identify each."""

import re
from typing import NamedTuple


class HardwareFamily(NamedTuple):
    """The identifiers of one Ascend hardware family."""

    soc_pattern: str
    """A regular expression for the start of the device name that torch_npu reports."""
    row_keyword: str
    """A string that occurs in the family's row of a support table."""
    filter_code: str
    """The code of the family in the filter comments of a product list."""
    product_name: str
    """The name of the family in a product list."""


HARDWARE_FAMILIES = {
    "A2": HardwareFamily(r"Ascend ?910B\d", "A2", "910b", "Atlas A2训练系列产品"),
    "A3": HardwareFamily(r"Ascend ?910_9\d{3}", "A3", "A3", "Atlas A3训练系列产品"),
    "A5": HardwareFamily(r"Ascend ?950", "950", "950", "Ascend 950DT系列产品"),
}


def find_hardware_family(soc_name: str) -> str | None:
    """Return `A2`, `A3` or `A5` for a device name such as `Ascend910B3`, or None if no family matches."""
    return next((name for name, family in HARDWARE_FAMILIES.items() if re.match(family.soc_pattern, soc_name)), None)
