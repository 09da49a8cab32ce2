"""Task: report the location and version of this interpreter's torch, without importing it."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import re
import sys

from ..protocol import FIND_TORCH, EmptyMessage, FindTorchReply, TaskContext


def compute_packages_digest() -> str:
    """Return a SHA-256 digest of the top-level modules, packages and package metadata in the `sys.path` directories.

    It covers their paths and, except for package directories, their modification times, but no file contents. A
    `.dist-info` name holds the package's version.
    """
    entries = []
    for directory in sys.path:
        with contextlib.suppress(OSError):
            for entry in os.scandir(directory):
                if entry.name.endswith((".py", ".pth", ".so", "-info")):
                    entries.append((entry.path, entry.stat(follow_symlinks=False).st_mtime_ns))
                elif entry.name != "__pycache__" and entry.name.isidentifier() and entry.is_dir():
                    entries.append((entry.path, 0))
    return hashlib.sha256(ascii(sorted(entries)).encode()).hexdigest()


def read_torch_version(torch_directory: str) -> str | None:
    """Return the `__version__` in `version.py` of `torch_directory`, or None if that file does not assign it."""
    with open(os.path.join(torch_directory, "version.py"), encoding="utf-8") as file:
        match = re.search(r"^__version__ = ['\"](.+)['\"]", file.read(), re.MULTILINE)
    return match[1] if match else None


@FIND_TORCH.check_handler
def main(_request: EmptyMessage, context: TaskContext[FindTorchReply]) -> None:
    """Report the installation. `site` and `torch` are None if torch is not installed."""
    spec = importlib.util.find_spec("torch")
    site = version = None
    if spec and spec.origin:
        torch_directory = os.path.dirname(spec.origin)
        site, version = os.path.dirname(torch_directory), read_torch_version(torch_directory)
    python, digest = sys.version.split()[0], compute_packages_digest()
    missing = [name for name in ("numpy", "expecttest", "torch_npu") if importlib.util.find_spec(name) is None]
    context.report(
        {"prefix": sys.prefix, "python": python, "site": site, "torch": version, "packages": digest, "missing": missing}
    )
