"""Parses and searches torch_npu's API support pages (chapter 4 of a report)."""
