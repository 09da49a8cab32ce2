"""The parts of `operator_faults.py` that run in a version's interpreter. They import nothing from npubook."""
