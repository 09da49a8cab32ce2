"""Task: build the rehearsal device for this interpreter's torch, unless it is cached, and report its directory."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..protocol import BUILD_REHEARSAL, BuildRehearsalReply, BuildRehearsalRequest, TaskContext
from .find_torch import read_torch_version

REHEARSAL_SOURCE_DIRECTORY = Path(__file__).parents[1] / "rehearsal" / "torch_npu"
_RULES_SOURCE_DIRECTORY = Path(__file__).parents[1] / "operator_rules"


@BUILD_REHEARSAL.check_handler
def main(request: BuildRehearsalRequest, context: TaskContext[BuildRehearsalReply]) -> None:
    """Install the device as a `torch_npu` package in a cache directory that is keyed by torch and the sources.

    An existing build is reused, and so is the library of one that differs only in Python sources. Report the
    `directory`, or a `problem` if compilation fails.
    """
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin
    torch_directory = Path(spec.origin).parent
    native_sources = [torch_directory / "version.py", *sorted(REHEARSAL_SOURCE_DIRECTORY.glob("*.cpp"))]
    python_sources = sorted([*REHEARSAL_SOURCE_DIRECTORY.rglob("*.py"), *_RULES_SOURCE_DIRECTORY.rglob("*.py")])
    native_digest = _compute_digest(os.fsencode(torch_directory), native_sources)
    directory = Path(request["cache_directory"], "rehearsal", native_digest + _compute_digest(b"", python_sources))
    # The distribution has the name of the real torch_npu, and therefore shadows it where that is installed.
    package, metadata = directory / "torch_npu", directory / "torch_npu-0.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not metadata.exists():
            shutil.copytree(REHEARSAL_SOURCE_DIRECTORY, package, dirs_exist_ok=True, copy_function=shutil.copyfile)
            rules_package = package / _RULES_SOURCE_DIRECTORY.name
            shutil.copytree(_RULES_SOURCE_DIRECTORY, rules_package, dirs_exist_ok=True, copy_function=shutil.copyfile)
            if not _copy_library(native_digest, package) and (problem := compile_device(package, torch_directory)):
                context.report({"problem": problem})
                return
            metadata.with_name("entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
            metadata.write_text("Metadata-Version: 2.1\nName: torch_npu\nVersion: 0\n")
    os.utime(directory)  # the cache evicts by the time of last use
    context.report({"directory": str(directory)})


def _compute_digest(prefix: bytes, paths: Sequence[Path]) -> str:
    """Return a digest, of 8 characters, of `prefix` and the contents of `paths`."""
    return hashlib.sha256(b"".join([prefix, *(path.read_bytes() for path in paths)])).hexdigest()[:8]


def _copy_library(native_digest: str, package: Path) -> bool:
    """Copy `device.so` into `package` from a complete build with `native_digest`. Return whether there was one."""
    for metadata in package.parents[1].glob(f"{native_digest}*/*.dist-info/METADATA"):
        with contextlib.suppress(OSError):  # the build may be evicted meanwhile
            shutil.copy(metadata.parents[1] / package.name / "device.so", package)
            return True
    return False


def get_compiler_command() -> list[str]:
    """Return the command of the C++ compiler: `$CXX`, or else `c++`."""
    return shlex.split(os.environ.get("CXX") or "c++")


def compile_device(directory: Path, torch_directory: Path) -> str | None:
    """Compile `device.cpp` in `directory` into `device.so`, for the package `torch_directory`, which is not imported.

    Return an error message, or None on success.
    """
    if not shutil.which(get_compiler_command()[0]):
        return f"the rehearsal device needs a C++ compiler, and {get_compiler_command()[0]} is not on PATH"
    version = read_torch_version(str(torch_directory)) or "0.0"
    minor = int(version.split(".")[1])
    prefixes = (
        torch_directory,
        Path(sys.base_prefix),
    )  # wheels have headers and libraries in the first, conda in the second
    core_library = next((path for prefix in prefixes for path in prefix.glob("lib/libc10.*")), None)
    has_cxx11_abi = core_library is None or b"__cxx11" in core_library.read_bytes()
    command = [
        *get_compiler_command(),
        "-shared",
        "-fPIC",
        "-pipe",
        "-w",
        "-std=c++20" if minor >= 10 else "-std=c++17",
    ]
    command += [f"-DTORCH_MINOR={minor}", f"-D_GLIBCXX_USE_CXX11_ABI={int(has_cxx11_abi)}"]
    if any((prefix / "include/ATen/ops").is_dir() for prefix in prefixes):
        command.append("-DAT_PER_OPERATOR_HEADERS")  # omits the declarations of thousands of operators
    command += [str(directory / "device.cpp"), "-o", str(directory / "device.so")]
    for prefix in prefixes:
        command += [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    exit_code = subprocess.run([*command, "-lc10", "-ltorch_cpu"], check=False).returncode
    return f"the rehearsal device did not compile against torch {version}" if exit_code else None
