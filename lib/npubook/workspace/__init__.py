"""The workspace: its settings, PyTorch versions, git clones, Python environments and task lists."""
