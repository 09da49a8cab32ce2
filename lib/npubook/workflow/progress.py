"""Reports the step that an investigation is in, to a batch or to an interactive notebook."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

StepListener = Callable[[str], None]
"""Receives the description of the current step, or an empty string after the outermost step has ended."""

_listener: ContextVar[StepListener | None] = ContextVar("step_listener", default=None)
_current_step: ContextVar[str] = ContextVar("current_step", default="")


@contextlib.contextmanager
def listen_to_steps(listener: StepListener) -> Iterator[None]:
    """Send the steps inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextlib.contextmanager
def report_step(description: str) -> Iterator[None]:
    """Report `description` as the current step during a block or a decorated function, then the enclosing step."""
    listener = _listener.get() or _create_notebook_listener()
    token = _current_step.set(description)
    listener(description)
    try:
        with listen_to_steps(listener):
            yield
    finally:
        _current_step.reset(token)
        listener(_current_step.get())


def get_kernel() -> Any:
    """Return the Jupyter kernel that this process is, or None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None)


def is_interactive() -> bool:
    """Return whether a person runs the current cell: unlike JupyterLab, papermill allows no input."""
    return bool((kernel := get_kernel()) and kernel.get_parent().get("content", {}).get("allow_stdin"))


def _create_notebook_listener() -> StepListener:
    """Return a listener that shows the step below the running cell. It does nothing unless a person runs the cell."""
    if not is_interactive():
        return lambda _: None
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)
    return lambda step: handle.update({"text/plain": step and f"{step.capitalize()}..."}, raw=True)
