"""Persistent state: the cache and the output directory."""
