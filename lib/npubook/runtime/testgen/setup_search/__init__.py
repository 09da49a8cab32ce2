"""Searches for the setup that a call needs, where the recipes and the annotations alone give none that works."""
