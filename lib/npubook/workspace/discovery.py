"""Discovery of the Python environments and git clones on this machine, and writing of the workspace file."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from npubook.errors import NpubookError
from npubook.model.names import Release, get_version_sort_key, list_version_aliases
from npubook.util.files import write_file_atomically
from npubook.workspace import git
from npubook.workspace.forecast_sources import CANN_REPOSITORIES, get_clone_name
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.settings import WorkspaceSettings
from npubook.workspace.versions import Version

MAX_SEARCH_DEPTH = 2
CANN_ROOTS = ("/usr/local/Ascend", "~/Ascend")
_TOOLKIT_DIRECTORIES = ("cann", "ascend-toolkit")
"""The toolkit's directory name in CANN 9 and in earlier releases."""
_LIBRARY_DIRECTORIES = ("nnal/atb", "nnal/asdsip")
"""`torch.fft` needs both."""
_ENVIRONMENT_ROOTS = ("~/.conda/envs", "~/.virtualenvs", "~/.pyenv/versions", "~/.local/share/mamba/envs")


@dataclass
class DiscoveryResult:
    """The interpreters (by version name, such as `v2.7.1`) and clones that were discovered or created."""

    python_paths: dict[str, Path] = field(default_factory=dict)
    pytorch_clone: Path | None = None
    torch_npu_clone: Path | None = None
    op_plugin_clone: Path | None = None
    cann_clones: dict[str, Path] = field(default_factory=dict)
    """The clones of CANN's operator repositories, by their names in `CANN_REPOSITORIES`."""
    warnings: list[str] = field(default_factory=list)
    """A message for each clone that git refuses to read."""

    def add_python(self, python: Path) -> None:
        """Register the interpreter `python` under its torch version; ignore it if it does not start or has no torch.

        The first interpreter of a version is kept, unless it lacks torch_npu and a later one has it.
        """
        try:
            installation = Interpreter(python).installation
        except NpubookError:
            return
        if installation.torch:
            name = f"v{Release.from_version(installation.torch)}"
            previous = self.python_paths.get(name)
            if previous is None or ("torch_npu" not in installation.missing and not _has_torch_npu(previous)):
                self.python_paths[name] = python

    def add_clone(self, clone: Path) -> None:
        """Register `clone` if it is the first of torch_npu, PyTorch, op-plugin or one of `CANN_REPOSITORIES`."""
        if _has_committed_file(clone, "torch_npu/__init__.py"):
            self.torch_npu_clone = self.torch_npu_clone or clone
        elif _has_committed_file(clone, "torch/__init__.py"):
            self.pytorch_clone = self.pytorch_clone or clone
        elif not git.find_commit(clone, "HEAD"):
            return
        elif _has_committed_file(clone, "op_plugin/config/op_plugin_functions.yaml"):
            self.op_plugin_clone = self.op_plugin_clone or clone
        elif (name := get_clone_name(clone)) in CANN_REPOSITORIES:
            self.cann_clones.setdefault(name, clone)

    def find_python(self, version_name: str) -> Path | None:
        """Return the interpreter of `version_name` (`v2.7` also matches `v2.7.0`), or None if there is none."""
        return next(filter(None, map(self.python_paths.get, list_version_aliases(version_name))), None)


def _has_torch_npu(python: Path) -> bool:
    """Return whether torch_npu is installed for the interpreter `python`."""
    return "torch_npu" not in Interpreter(python).installation.missing


def find_cann_scripts() -> list[Path]:
    """Return the `set_env.sh` of the first CANN toolkit found, then those of the libraries next to it, if any.

    `$ASCEND_HOME_PATH` and its parent are searched before `CANN_ROOTS`. The list is empty without a toolkit.
    """
    ascend_home = os.environ.get("ASCEND_HOME_PATH")  # `ascend-toolkit/latest` before CANN 9
    toolkits = [Path(ascend_home), Path(ascend_home).parent] if ascend_home else []
    toolkits += (Path(root, name).expanduser() for root in CANN_ROOTS for name in _TOOLKIT_DIRECTORIES)
    for toolkit in toolkits:
        scripts = [toolkit / "set_env.sh", *(toolkit.parent / name / "set_env.sh" for name in _LIBRARY_DIRECTORIES)]
        if os.path.isfile(scripts[0]):
            return list(filter(os.path.isfile, scripts))
    return []


def list_default_directories() -> list[Path]:
    """Return the default search roots: the current and home directories, and the usual environment directories."""
    return [Path.cwd(), Path.home(), *(Path(root).expanduser() for root in _ENVIRONMENT_ROOTS)]


def discover_resources(directories: Sequence[Path], include_system: bool) -> DiscoveryResult:
    """Search `directories`, two levels deep, for environments with torch and for the clones that npubook reads.

    `include_system` adds the current interpreter, those on PATH and the environments that conda lists. The first clone
    of each project is kept. A clone that git cannot read adds a warning to the result, and a directory that raises
    `PermissionError` is skipped.
    """
    discovery = DiscoveryResult()
    candidates = [path for root in directories for path in _walk_directories(root.expanduser().absolute())]
    if include_system:
        for python in dict.fromkeys(filter(None, [sys.executable, *map(shutil.which, ("python3", "python"))])):
            discovery.add_python(Path(python).absolute())
        conda_list = Path("~/.conda/environments.txt").expanduser()
        candidates += map(Path, conda_list.read_text(encoding="utf-8").split("\n") if conda_list.is_file() else ())
    for candidate in dict.fromkeys(filter(Path.is_absolute, candidates)):
        try:
            if any(candidate.glob("lib/python3*/site-packages/torch/version.py")):
                discovery.add_python(candidate / "bin" / "python")
            elif git.is_repository(candidate):
                if (result := git.run_command(candidate, "rev-parse", "--git-dir")).returncode:
                    discovery.warnings.append(_describe_unreadable_clone(candidate, git.get_error_message(result)))
                else:
                    discovery.add_clone(candidate)
        except PermissionError:
            continue
    return discovery


def _describe_unreadable_clone(clone: Path, git_error: str) -> str:
    """Return the warning for a clone that git cannot read, with the fix if git distrusts its owner."""
    hint = f"; if you trust its owner, run `git config --global --add safe.directory {shlex.quote(str(clone))}`"
    return f"skipped the clone {clone}: {git_error}{hint if 'dubious ownership' in git_error else ''}"


def _walk_directories(directory: Path, depth: int = MAX_SEARCH_DEPTH) -> Iterator[Path]:
    """Yield `directory` and its subdirectories down to `depth` levels, except hidden ones not named `*env*`."""
    yield directory
    if depth and os.access(directory, os.R_OK | os.X_OK) and directory.is_dir():
        for entry in sorted(directory.iterdir()):
            if os.path.isdir(entry) and (not entry.name.startswith(".") or re.search("env", entry.name)):
                yield from _walk_directories(entry, depth - 1)


def _has_committed_file(repository: Path, path: str) -> bool:
    """Return whether `path` exists at HEAD or at the first ref, since a fetch-only clone has no HEAD commit."""
    first_ref = git.run_command(repository, "for-each-ref", "--count=1", "--format=%(refname)").stdout.decode().strip()
    return any(git.run_command(repository, "ls-tree", ref, "--", path).stdout for ref in ("HEAD", first_ref) if ref)


def write_workspace(
    path: Path, discovery: DiscoveryResult, version_names: Sequence[str], notes_directory: Path | None = None
) -> dict[str, Any]:
    """Write the workspace file `path` for `version_names` (if empty, all discovered versions) and return its data.

    A version gets its discovered interpreter, with CANN's setup scripts if that has torch_npu; without one, it is read
    from the PyTorch clone. An existing file is first copied to `NAME.bak`. Raises `NpubookError`, before writing, if
    there is no version or one cannot be read.
    """
    cann_scripts = list(map(str, find_cann_scripts()))
    versions: dict[str, dict[str, str | list[str]]] = {}
    for name in version_names or sorted(discovery.python_paths, key=get_version_sort_key):
        entry = versions[name] = {}
        if python := discovery.find_python(name):
            entry["python"] = str(python)
            if cann_scripts and _has_torch_npu(python):
                entry["setup"] = cann_scripts if cann_scripts[1:] else cann_scripts[0]
        elif discovery.pytorch_clone is None:
            raise NpubookError(f"found neither an environment nor a clone for {name}; add --create-envs or --clone")
        elif name == "master" and not git.find_commit(discovery.pytorch_clone, name):
            entry["ref"] = "main"
    if not versions:
        raise NpubookError("found no environment with torch; try --search DIR, or --version v2.7.1 --create-envs")
    notes_directory = notes_directory and notes_directory.absolute()
    directories = {"pytorch": discovery.pytorch_clone, "torch_npu": discovery.torch_npu_clone, "notes": notes_directory}
    directories["op_plugin"] = discovery.op_plugin_clone
    data: dict[str, Any] = {key: str(directory) for key, directory in directories.items() if directory}
    data |= {"cann": list(map(str, discovery.cann_clones.values()))} if discovery.cann_clones else {}
    data["versions"] = versions
    settings = WorkspaceSettings.model_validate(data, context={"base_directory": path.parent})
    for name, version_settings in settings.versions.items():
        Version(name, version_settings, settings).validate_settings()
    if path.exists():
        shutil.copy2(path, path.with_name(path.name + ".bak"))
    write_file_atomically(path, yaml.safe_dump(data, sort_keys=False, allow_unicode=True))
    return data
