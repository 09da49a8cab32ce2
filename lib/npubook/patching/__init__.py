"""Adapting an upstream test to the NPU, as a `test_upstream` patch."""
