"""The names that tensor operators and modules can have. This module is cheap to import."""

import re

_OPERATOR_NAME = re.compile(
    r"torch\.((Tensor|nn\.functional|linalg|fft|special|masked|signal\.windows)\.)?(?!_?(set|get|is|are|use|register)_)"
    r"([^A-Z.]+|m?[HT])|torch\.nn\.(modules\.\w+\.)?[A-Z]\w*"
)


def may_be_tensor_operator(api: str) -> bool:
    """Return whether `api` is named like a tensor operator or a module. Only its interpreter can tell if it is one."""
    return bool(_OPERATOR_NAME.fullmatch(api))
