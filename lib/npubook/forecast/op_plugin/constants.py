"""The constants of C++, ATen and torch_npu that op-plugin's code uses, and the SoC version of each family."""

import re

from npubook.forecast.op_plugin.symbolic import UNKNOWN
from npubook.runtime.operator_rules.dtypes import DTYPES
from npubook.runtime.operator_rules.expressions import Expression

INTERNAL_FORMAT = ("unknown", "internal_format", "number")
"""A format such as `ACL_FORMAT_FRACTAL_NZ`, which no tensor is assumed to have."""
_FAMILY_SOC_NAMES = {"A2": "Ascend910B3", "A3": "Ascend910_9382", "A5": "Ascend950"}
_SOC_NAMES = """
    Ascend910PremiumA Ascend910ProA Ascend910A Ascend910ProB Ascend910B Ascend310P1 Ascend310P2 Ascend310P3 Ascend310P4
    Ascend310P5 Ascend310P7 Ascend910B1 Ascend910B2 Ascend910B2C Ascend910B3 Ascend910B4 Ascend910B4_1 Ascend310B1
    Ascend310B2 Ascend310B3 Ascend310B4 Ascend910_9391 Ascend910_9392 Ascend910_9381 Ascend910_9382 Ascend910_9372
    Ascend910_9362 Ascend910_9363 Ascend950
"""
_SOC_VERSIONS = {name: index for index, name in enumerate(_SOC_NAMES.split())}
"""The order of torch_npu's enum `SocVersion`."""
_SOC_VERSIONS["Ascend910_95"] = _SOC_VERSIONS["Ascend950"]

_CONSTANTS: dict[str, Expression] = {
    "true": True,
    "false": False,
    "nullptr": None,
    "nullopt": None,
    **{f"k{info.c10_name}": name for name, info in DTYPES.items()},
    **{f"ScalarType::{info.c10_name}": name for name, info in DTYPES.items()},
    **{f"SocVersion::{name}": index for name, index in _SOC_VERSIONS.items()},
    "kFloat16": "float16",
    "kFloat32": "float32",
    "kFloat64": "float64",
    "kInt32": "int32",
    "kInt64": "int64",
    "kCPU": "cpu",
    "DeviceType::CPU": "cpu",
    "kPrivateUse1": "npu",
    "DeviceType::PrivateUse1": "npu",
    "kStrided": "strided",
    "Layout::Strided": "strided",
    "kSparse": "sparse_coo",
    "Layout::Sparse": "sparse_coo",
    "MemoryFormat::Contiguous": "contiguous_format",
    "MemoryFormat::Preserve": "preserve_format",
    "MemoryFormat::ChannelsLast": "channels_last",
    "MemoryFormat::ChannelsLast3d": "channels_last_3d",
    "CaptureStatus::None": 0,
    "CaptureStatus::Active": 1,
    "Reduction::None": 0,
    "Reduction::Mean": 1,
    "Reduction::Sum": 2,
}


def find_constant(name: str) -> Expression:
    """Return the value of the library constant `name`, which may be qualified; `UNKNOWN` if it is not modelled."""
    parts = name.split("::")
    if re.match(r"ACL_FORMAT_(FRACTAL|NC1HWC0|NDC1HWC0)", parts[-1]):
        return INTERNAL_FORMAT
    if parts[-2:-1] == ["ScalarType"] or (len(parts) == 2 and re.match(r"k(Float[48]|QU?Int)", parts[1])):
        return _CONSTANTS.get("::".join(parts[-2:]), parts[-1].lower().removeprefix("k"))
    return _CONSTANTS.get("::".join(parts[-2:]), _CONSTANTS.get(parts[-1], UNKNOWN))


def get_soc_property(function: str, family: str) -> Expression:
    """Return the result of `function`, which is `GetSocVersion` or `IsAclnnOnly`, on `family`."""
    version = _SOC_VERSIONS[_FAMILY_SOC_NAMES[family]]
    return version >= _SOC_VERSIONS["Ascend950"] if function.endswith("IsAclnnOnly") else version
