"""The smoke test that `npubook doctor` runs."""

import subprocess
import sys

from npubook.workflow import doctor


def test_smoke_test_does_not_run_on_import():
    assert "TestSum" in list_names_after_import(doctor._SMOKE_TEST)


def list_names_after_import(code):
    program = f"names = {{'__name__': 'imported'}}; exec({code!r}, names); print(*names)"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
