"""Generates the tests of device APIs from invariants that hold on any accelerator."""
