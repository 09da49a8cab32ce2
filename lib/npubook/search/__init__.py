"""Community-test search (chapter 2): which of PyTorch's tests use an API, and which scenarios they cover."""
