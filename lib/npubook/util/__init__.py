"""Helpers without knowledge of the workflow: files, Python syntax trees, lint and redaction."""
