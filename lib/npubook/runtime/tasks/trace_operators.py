"""Task: `generate_tests` with `only_operators`, which a fork server runs without importing the test framework."""

from .generate_tests import main

__all__ = ["main"]
