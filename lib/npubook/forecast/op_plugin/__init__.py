"""The implementations of aten overloads, read from a clone of op-plugin."""

from npubook.forecast.op_plugin.reader import SPARSE_PATTERNS, Implementation, OpPluginFacts, read_op_plugin

__all__ = ["SPARSE_PATTERNS", "Implementation", "OpPluginFacts", "read_op_plugin"]
