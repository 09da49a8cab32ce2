"""How torch_npu implements or patches an API, read from its wheel or clone without importing it."""
