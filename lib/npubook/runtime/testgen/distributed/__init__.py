"""Generates the tests that need two ranks or a server on loopback."""
