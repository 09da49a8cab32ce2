"""The part of `torch_npu.contrib` that patches import."""
