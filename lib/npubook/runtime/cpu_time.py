"""Measures the CPU time of a task, which unlike its duration does not depend on the load of the host."""

import os


def measure_cpu_seconds() -> float:
    """Return the CPU time of this process since its fork, and of the children that it has waited for."""
    return sum(os.times()[:4])
