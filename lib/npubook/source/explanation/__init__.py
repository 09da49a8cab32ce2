"""Explains an API: its purpose, parameters, result and errors, from its source and from observed calls."""
