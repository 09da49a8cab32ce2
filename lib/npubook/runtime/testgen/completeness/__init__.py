"""Checks the selected cases against what a reviewer expects of every test file, and adds those that are missing."""
