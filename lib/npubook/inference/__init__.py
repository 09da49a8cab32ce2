"""Static analysis of Python: name resolution and the inference of the values of expressions.

`source` uses it to find definitions and call graphs; `search` uses it to tell an API from others of the same name.
"""
