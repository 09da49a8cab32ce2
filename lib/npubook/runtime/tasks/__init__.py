"""The tasks that run inside a version's interpreter, and the processes that host them."""
