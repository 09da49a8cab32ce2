"""The runtime: the code that runs inside a version's own interpreter, and the launcher that starts it there.

It needs only the standard library and torch, on Python 3.9 or newer, and imports no other part of npubook, so
that a bundle can ship it. `protocol` declares the tasks, and each one is implemented by a module of `tasks`.
"""
