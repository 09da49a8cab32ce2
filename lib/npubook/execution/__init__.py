"""Running one test file on one device, and classifying its log."""
