"""The rules of an operator's NPU implementation as JSON values, and their evaluation without torch.

The emulating rehearsal device evaluates them for real arguments, and `npubook forecast` for partly unknown ones.
"""

from .steps import Outcome, Step, evaluate_steps

__all__ = ["Outcome", "Step", "evaluate_steps"]
