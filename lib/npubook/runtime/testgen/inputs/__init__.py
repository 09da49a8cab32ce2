"""Sources of arguments for candidate calls."""
