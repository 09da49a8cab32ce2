"""Directs the search for test cases by the branch coverage and the source mutants of the API's Python body."""
