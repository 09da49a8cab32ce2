"""Forecasts of what an NPU supports, read from the sources of op-plugin and CANN."""
