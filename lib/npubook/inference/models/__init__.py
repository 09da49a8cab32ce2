"""Models of library functions and attributes whose values cannot be inferred from their source."""
