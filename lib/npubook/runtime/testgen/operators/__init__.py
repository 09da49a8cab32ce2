"""Generates the differential test file of a tensor operator or a module: a table of cases that run on two devices."""
