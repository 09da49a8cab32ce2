"""Runs generated test files with their API replaced by another implementation."""

import json
import os
import subprocess
import sys

_RUNNER_SOURCE = """
import gc, json, os, pkgutil, sys, types, unittest
gc.disable()
import torch, torch._dynamo, torch.testing._internal.common_device_type

gc.freeze()
gc.enable()
for api, replacement, code in json.load(sys.stdin):
    parent_name, _, name = api.rpartition(".")
    parent = pkgutil.resolve_name(parent_name)
    if not os.fork():
        function = eval(replacement, {"torch": torch, "original": getattr(parent, name)})
        if parent is torch.Generator and replacement != "original":  # a native class is immutable
            torch.Generator = type("Generator", (parent,), {name: function})
        elif parent is not torch.Generator:
            setattr(parent, name, function)
        module = sys.modules["generated"] = types.ModuleType("generated")
        exec(code, vars(module))
        result = unittest.defaultTestLoader.loadTestsFromModule(module).run(unittest.TestResult())
        print(result.wasSuccessful(), flush=True)
        os._exit(0)
    os.wait()
"""


def run_with_replacements(rows, **variables):
    """Return "True" or "False" for each `(api, replacement, code)` of `rows`: whether the test file `code` passes.

    `replacement` is source in which `original` is the API. `variables` are added to the environment.
    """
    command = [sys.executable, "-W", "ignore", "-c", _RUNNER_SOURCE]
    options = {"env": os.environ | variables, "stdout": subprocess.PIPE, "text": True, "check": True}
    return subprocess.run(command, input=json.dumps(rows), **options).stdout.split()
