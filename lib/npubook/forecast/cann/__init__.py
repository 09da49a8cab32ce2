"""The arguments that aclnn functions reject, read from clones of CANN's operator repositories."""

from npubook.forecast.cann.facts import CannFacts, CannFunction, Condition, Limit, Parameter, Rejection
from npubook.forecast.cann.reader import read_cann_functions
from npubook.forecast.cann.repository import SPARSE_PATTERNS

__all__ = [
    "SPARSE_PATTERNS",
    "CannFacts",
    "CannFunction",
    "Condition",
    "Limit",
    "Parameter",
    "Rejection",
    "read_cann_functions",
]
