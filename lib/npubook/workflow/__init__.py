"""The steps that notebooks and commands call."""
