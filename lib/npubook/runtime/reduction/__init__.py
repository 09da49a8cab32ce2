"""Reduces a failed test to a standalone script that compares one call of the API on the NPU with the CPU."""
