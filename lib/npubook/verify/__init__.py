"""Runs a record's tests, and stores, imports and merges the results (chapter 6 of a report)."""
