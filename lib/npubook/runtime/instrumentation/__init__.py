"""Hooks that record what a running test does."""
