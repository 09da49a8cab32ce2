"""A mock of CANN on which the unmodified torch_npu wheel runs. `scripts/torch-npu-environment` installs that wheel.

torch_npu's Python, dispatcher, allocator, task queue and warnings are real; device memory and kernels are mocked.
The mock reads these variables in the process that imports torch_npu:

    MOCK_CANN_SOC            The SoC name. Default: Ascend910B3.
    MOCK_CANN_VERSION        The CANN version. Default: 9.0.0.
    MOCK_CANN_CARD_COUNT     The number of physical devices. Default: 2.
    MOCK_CANN_FAILING_CARDS  Devices for which aclrtSetDevice returns 507033, such as "0,3". These are the physical IDs,
                             before ASCEND_RT_VISIBLE_DEVICES renumbers them.
    MOCK_CANN_DTYPE_ERRORS   Operators that fail immediately with 161002 and EZ1001, such as
                             "aclnnAbs aclnnNeg:float32,int64". An entry without dtypes matches every dtype.
    MOCK_CANN_LAUNCH_ERRORS  Operators that fail with 361001 in the task queue, in the same format. The error is
                             raised by a later operator or synchronization.

`operators.cpp` lists the operators. Any other one raises an error, unless torch_npu computes it on the CPU.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

PYTHON_VARIABLE = "NPUBOOK_TEST_TORCH_NPU_PYTHON"
SOURCE_DIRECTORY = Path(__file__).parent
LIBRARY_NAMES = ("acl_op_compiler", "acl_tdt_channel", "ascend_hal", "ascendcl", "ge_runner", "graph", "hccl", "opapi")


def get_torch_npu_python() -> Path:
    """Return the interpreter that has torch_npu, or skip the calling test if none is configured."""
    if not os.environ.get(PYTHON_VARIABLE):
        pytest.skip(f"{PYTHON_VARIABLE} is not set; set it to the output of scripts/torch-npu-environment")
    return Path(os.environ[PYTHON_VARIABLE]).absolute()


def build_mock_cann(output_directory: Path, python: Path) -> Path:
    """Compile the mock against the ACL headers of the torch_npu that `python` has. Return the path of `set_env.sh`."""
    output_directory = output_directory.absolute()
    for name in ("bin", "compiler", "lib64", "opp", "runtime"):  # torch_npu checks that some of these exist
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    library = output_directory / "lib64" / "libmock_cann.so"
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    options = ["-std=c++17", "-shared", "-fPIC", "-isystem", _find_include_directory(python)]
    subprocess.run([*compiler, *options, *sorted(SOURCE_DIRECTORY.glob("*.cpp")), "-o", library], check=True)
    for name in LIBRARY_NAMES:  # the dynamic loader maps the file once, so all the names share its state
        link = library.with_name(f"lib{name}.so")
        link.unlink(missing_ok=True)
        link.symlink_to(library.name)
    shutil.copy(SOURCE_DIRECTORY / "npu-smi", output_directory / "bin")
    setup_script = output_directory / "set_env.sh"
    setup_script.write_text(
        f"export ASCEND_HOME_PATH={shlex.quote(str(output_directory))}\n"
        'export ASCEND_OPP_PATH="$ASCEND_HOME_PATH/opp"\n'
        'export LD_LIBRARY_PATH="$ASCEND_HOME_PATH/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"\n'
        'export PATH="$ASCEND_HOME_PATH/bin:$PATH"\n',
        encoding="utf-8",
    )
    return setup_script


def run_python(python: Path, setup_script: Path, code: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """Run `code` after sourcing `setup_script`, with `variables` added to the environment, and capture its output."""
    command = ["bash", "-c", 'source "$0" && exec "$@"', setup_script, python, "-c", code]
    environment = {**os.environ, **variables}
    return subprocess.run(
        command, cwd=setup_script.parent, env=environment, capture_output=True, text=True, timeout=300, check=False
    )


def _find_include_directory(python: Path) -> Path:
    code = "import importlib.util; print(importlib.util.find_spec('torch_npu').origin)"
    return Path(subprocess.check_output([python, "-c", code], text=True).strip()).with_name("include")
