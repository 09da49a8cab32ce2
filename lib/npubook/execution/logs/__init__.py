"""Parsing of unittest and pytest logs as users paste them."""
