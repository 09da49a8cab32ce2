"""The entry point of a task process. Usage: python __main__.py TASK_NAME TEMP_DIRECTORY CONTROL_DESCRIPTOR"""

import importlib.util
import os
import sys

PACKAGE_NAME = "npubook_runtime"


def main(task_name: str, temp_directory: str, control_descriptor: str) -> None:
    """Import this directory as `PACKAGE_NAME`, so that its modules cannot shadow those of the tests; run the task."""
    directory = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(directory)]
    spec = importlib.util.spec_from_file_location(PACKAGE_NAME, os.path.join(directory, "__init__.py"))
    assert spec
    sys.modules[PACKAGE_NAME] = importlib.util.module_from_spec(spec)
    del sys.argv[1:]
    dispatch = importlib.import_module(f"{PACKAGE_NAME}.tasks.dispatch")
    dispatch.dispatch_task(task_name, temp_directory, int(control_descriptor))


if __name__ == "__main__":
    main(*sys.argv[1:])
