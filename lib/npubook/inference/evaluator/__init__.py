"""An abstract interpreter of Python over sets of possible values.

`Evaluator` is one class, built in layers: `context`, `members`, `calls`, `operators`, `expressions`, `bindings`,
`statements` and `entry_points`.
Tracked code is evaluated in full and reported to a listener. Untracked code is evaluated only for its result.
"""

from npubook.inference.evaluator.entry_points import Evaluator

__all__ = ["Evaluator"]
