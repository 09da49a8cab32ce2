"""The rehearsal device: a CPU-backed device that is installed under the name `torch_npu`."""
