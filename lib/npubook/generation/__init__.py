"""The part of test generation that runs in npubook's process: recipes, requests and file placement."""
