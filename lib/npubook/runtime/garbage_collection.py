"""Control of the cyclic garbage collector."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def disable_gc() -> Iterator[None]:
    """Disable the cyclic garbage collector inside the block, then freeze the surviving objects and enable it again.

    If the collector was already disabled, it stays so and nothing is frozen. Syntax trees and torch's modules consist
    of many small objects, which the collector would scan repeatedly.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.freeze()  # the survivors are long-lived, so later collections need not scan them
            gc.enable()
