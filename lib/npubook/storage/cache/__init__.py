"""The cache of recomputable results. No other package builds a path inside the cache directory."""
