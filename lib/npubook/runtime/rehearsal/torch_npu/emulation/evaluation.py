"""The names of `runtime/operator_rules` that the device uses. The build copies that package into `torch_npu`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ....operator_rules import Step, evaluate_steps
    from ....operator_rules.dtypes import DTYPES
    from ....operator_rules.expressions import evaluate_condition, evaluate_expression
    from ....operator_rules.values import UNKNOWN, TensorValue
else:
    from ..operator_rules import Step, evaluate_steps
    from ..operator_rules.dtypes import DTYPES
    from ..operator_rules.expressions import evaluate_condition, evaluate_expression
    from ..operator_rules.values import UNKNOWN, TensorValue

__all__ = [
    "DTYPES",
    "UNKNOWN",
    "Step",
    "TensorValue",
    "evaluate_condition",
    "evaluate_expression",
    "evaluate_steps",
]
