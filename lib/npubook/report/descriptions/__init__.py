"""Describing each test of a delivered file by its inputs and assertions, derived from the file's syntax tree."""
