"""The test generator: finds valid calls of an API, observes them on the CPU, and mutation-tests the resulting cases."""
