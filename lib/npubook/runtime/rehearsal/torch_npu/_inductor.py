"""An empty module that upstream patches import. Unlike torch_npu's, it registers no Inductor backend."""
