"""Source analysis (chapters 1 and 5): what an API is, where it is defined and whether it is hardware-related."""
