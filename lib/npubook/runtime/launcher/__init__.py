"""The calling side of a task. It runs in npubook or in a bundle, and never imports torch."""
