"""Recognizes the variants that PyTorch's test framework generates from one test method."""

from __future__ import annotations

import re
from collections.abc import Sequence


def build_variant_pattern(text: str, method: str, opinfo: str | None, device_types: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern that matches the start of the variant names of the test `method` in the file with `text`.

    The variants of a longer method of that file, such as `method_other`, do not match. With `opinfo`, only those for
    that table entry on one of `device_types` do.
    """
    longer_methods = "".join(f"(?!{name}(_|$))" for name in set(re.findall(rf"def ({method}_\w+)", text)))
    if not opinfo:
        return re.compile(f"{longer_methods}{method}(_|$)")
    parameters = "(.+_)?" * opinfo[0].isupper()  # an optimizer's name follows the parameters
    suffix = "(_.+)?" if opinfo.startswith("_foreach_") else "(_train_mode|_eval_mode)?"
    devices = "|".join(device_types)
    return re.compile(f"{longer_methods}{method}_{parameters}{opinfo}{suffix}_({devices})")
