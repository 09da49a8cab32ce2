"""The workspace and its PyTorch versions, each with its source tree, test tree and interpreter."""

import json
import os
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from npubook.errors import NpubookError
from npubook.model.base import TreeOrigin
from npubook.model.names import Release, list_version_aliases, normalize_version
from npubook.runtime.device_names import EMULATION_CHOICES
from npubook.workspace import git
from npubook.workspace.forecast_sources import ForecastSources, open_forecast_sources
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.settings import VersionSettings, WorkspaceSettings, read_yaml_file
from npubook.workspace.torch_npu import CI_BRANCH, TargetBranch, find_target_branch, open_branch_tree, open_master_tree
from npubook.workspace.trees import DirectoryTree, GitTree, TestDirectoryTree, Tree

DEFAULT_CONFIG_FILE = "npubook.yaml"


class Version:
    """One PyTorch version of the workspace. Its trees are opened on first use, and raise if misconfigured."""

    def __init__(self, name: str, settings: VersionSettings, workspace_settings: WorkspaceSettings) -> None:
        """Create the version `name`, with an `Interpreter` (not started) if `settings.python` is set.

        `workspace_settings` names the clones.
        """
        self.name = name
        self.settings = settings
        self.workspace_settings = workspace_settings
        self.clone = workspace_settings.pytorch
        self.interpreter = Interpreter(settings.python, settings.setup) if settings.python else None

    def validate_settings(self) -> None:
        """Raise `NpubookError` if a source or the tests are misconfigured. Absent optional settings are valid."""
        try:
            _ = self.source, self.tests, self.forecast_sources
        except NpubookError as error:
            raise NpubookError(f"{self.name}: {error}") from error

    @cached_property
    def commit_tree(self) -> GitTree | None:
        """The version's commit in the PyTorch clone: that of `ref:`, or else of the version's name.

        Without `ref:`, it is None if there is no clone, or if the version has an interpreter and the clone has no ref
        of its name. In other cases, a missing clone or ref raises `NpubookError`, as does a path that is not a clone.
        """
        ref = self.settings.ref
        if self.clone is None:
            if ref:
                raise NpubookError(f"`ref: {ref}` needs a clone; set `pytorch:`")
            return None
        if not git.is_repository(self.clone):
            raise NpubookError(f"`pytorch:` {self.clone} is not a git clone")
        if not ref and self.interpreter and not git.find_commit(self.clone, self.name):
            return None
        return GitTree(self.clone, ref or self.name)

    @cached_property
    def source(self) -> Tree:
        """The installed torch package if there is an interpreter, since that code runs; otherwise the commit.

        Raises `NpubookError` if there is neither, if the chosen one lacks torch, or if the installed release does not
        match the version's name.
        """
        tree = self.commit_tree
        if self.interpreter is None:
            if tree is None:
                raise NpubookError("nothing to read; set `python:` for this version, or `pytorch:` to a clone")
            if not tree.has_path("torch/__init__.py"):
                raise NpubookError(f"{tree.ref} in {tree.root} has no torch/__init__.py")
            return tree
        installation = self.interpreter.installation
        if installation.site is None or installation.torch is None:
            raise NpubookError(f"`python:` {self.interpreter.python} has no torch; install it there")
        if not Release.from_version(self.name).includes_release(Release.from_version(installation.torch)):
            hint = "rename the version or choose another interpreter"
            raise NpubookError(f"`python:` {self.interpreter.python} has torch {installation.torch}; {hint}")
        return DirectoryTree(installation.site, TreeOrigin(kind="installed", torch=installation.torch))

    @cached_property
    def tests(self) -> Tree | None:
        """The upstream tests from `tests:`, or else the commit, or else the conda package; None if there are none.

        A commit without Python tests gives None, not the conda package. Raises `NpubookError` if the chosen directory
        has no Python file at its top level.
        """
        directory = self.settings.tests
        if directory is None and self.commit_tree:
            return self.commit_tree if self.commit_tree.list_paths("test", ".py") else None
        if directory is None and self.interpreter:
            directory = find_packaged_tests(self.interpreter.installation.prefix)
        if directory is None:
            return None
        if not any(directory.glob("*.py")):
            raise NpubookError(f"`tests:` {directory} holds no Python file; point it at PyTorch's test/ directory")
        return TestDirectoryTree(directory, lambda: self.source)

    @cached_property
    def target_branch(self) -> TargetBranch:
        """The Ascend/pytorch branch that pull requests for this version target."""
        return find_target_branch(self.workspace_settings.torch_npu, self.name)

    @property
    def npu_branch(self) -> Tree | None:
        """The files of this version's Ascend/pytorch branch, or else of master; None without `torch_npu:`."""
        return self.target_branch.tree

    @cached_property
    def ci_branch(self) -> GitTree | None:
        """The branch of Ascend/pytorch that lists the failures of its CI; None if there is no clone that has it."""
        clone = self.workspace_settings.torch_npu
        return open_branch_tree(clone, CI_BRANCH) if clone and git.is_repository(clone) else None

    @cached_property
    def forecast_sources(self) -> ForecastSources:
        """The trees of op-plugin and CANN for this version."""
        settings = self.workspace_settings
        return open_forecast_sources(settings.op_plugin, settings.cann, self.npu_branch if settings.op_plugin else None)

    @cached_property
    def npu_package(self) -> Tree | None:
        """The files of the torch_npu wheel, installed or unpacked in `PREFIX/share/torch-npu`; None if absent.

        `import torch` does not load an unpacked wheel.
        """
        if self.interpreter is None:
            return None
        for directory in (self.source.root, self.interpreter.installation.prefix / "share" / "torch-npu"):
            if (directory / "torch_npu").is_dir():
                release = next((path.stem.partition("-")[2] for path in directory.glob("torch_npu-*.dist-info")), None)
                return DirectoryTree(directory, TreeOrigin(kind="installed", torch=release))
        return None


def find_packaged_tests(prefix: Path) -> Path | None:
    """Return the test directory that some conda-forge builds of PyTorch ship, for the environment `prefix`, or None."""
    for metadata_path in prefix.glob("conda-meta/pytorch-[0-9]*.json"):
        package_directory = json.loads(metadata_path.read_bytes()).get("extracted_package_dir")
        if package_directory and Path(package_directory, "info/test/test/test_torch.py").is_file():
            return Path(package_directory, "info/test/test")
    return None


class Workspace:
    """The settings of a workspace file, and the PyTorch versions that it provides."""

    def __init__(self, config: Path | str | None = None, emulate: str = "") -> None:
        """Read the workspace file `config`, or else `npubook.yaml` in the current directory if it exists.

        If no version is listed, the torch of the current interpreter is the only version. `emulate`, unless it is
        empty, replaces the setting of that name.
        """
        if not config and Path(DEFAULT_CONFIG_FILE).exists():
            config = DEFAULT_CONFIG_FILE
        self.path = Path(config).expanduser().absolute() if config else None
        self.settings = read_yaml_file(self.path, WorkspaceSettings) if self.path else WorkspaceSettings()
        self.requested_emulation = emulate
        if emulate:
            if emulate not in EMULATION_CHOICES:
                raise NpubookError(f"emulate must be one of {', '.join(EMULATION_CHOICES)}, not {emulate!r}")
            self.settings = self.settings.copy_with(emulate=emulate)
        self.versions: dict[str, Version] = {}
        for requested_name, settings in self.settings.versions.items():
            name = normalize_version(requested_name)
            if name in self.versions:
                raise NpubookError(f"{self.path}: version {name} is given twice")
            self.versions[name] = self._create_version(name, settings)
        if not self.versions and (torch := Interpreter(Path(sys.executable)).installation.torch):
            name = f"v{Release.from_version(torch)}"
            current_environment = VersionSettings.model_construct(python=Path(sys.executable))
            self.versions[name] = self._create_version(name, current_environment)
        self._ref_versions: dict[str, Version] = {}

    @property
    def notes_directory(self) -> Path:
        """`$NPUBOOK_NOTES`, or else `notes:`, or else `params/notes` next to the workspace file.

        Without a workspace file, `params/notes` is relative to the current directory.
        """
        default = (self.path.parent if self.path else Path.cwd()) / "params" / "notes"
        return Path(os.environ.get("NPUBOOK_NOTES") or self.settings.notes or default)

    def _create_version(self, name: str, settings: VersionSettings) -> Version:
        """Create a `Version` that uses this workspace's clones."""
        return Version(name, settings, self.settings)

    def get_version(self, requested_name: str) -> Version:
        """Return the listed version `requested_name` or its alias, or else an unvalidated one for that git ref.

        A ref's version is cached, which adds it to `known_versions`. Raises `NpubookError` if the name is not listed
        and there is no clone.
        """
        name = normalize_version(requested_name)
        for candidate in list_version_aliases(name):
            if candidate in self.versions:
                return self.versions[candidate]
        if self.settings.pytorch is None:
            raise NpubookError(f"the workspace has no version {name}; it has {', '.join(self.versions) or 'none'}")
        return self._ref_versions.setdefault(name, self._create_version(name, VersionSettings()))

    def find_version(self, release: str) -> Version | None:
        """Return the version of a `release` such as `v2.11.0`, or None if it is neither listed nor in the clone."""
        for name, version in self.versions.items():
            if release in list_version_aliases(name):
                return version
        clone = self.settings.pytorch
        return self.get_version(release) if clone and git.find_commit(clone, release) else None

    @property
    def known_versions(self) -> list[Version]:
        """The listed versions, then the refs of the clone that were requested so far."""
        return [*self.versions.values(), *self._ref_versions.values()]

    def select_versions(self, requested_names: Sequence[str] = ()) -> list[Version]:
        """Return the validated versions for `requested_names`, without duplicates, or all listed ones by default.

        Raises `NpubookError` if there is no version, or if one is unknown or misconfigured.
        """
        versions = list(dict.fromkeys(map(self.get_version, requested_names))) or list(self.versions.values())
        if not versions:
            raise NpubookError("this environment has no torch and no version is listed; run `npubook init`")
        for version in versions:
            version.validate_settings()
        return versions

    def select_single_version(self, requested_name: str) -> Version:
        """Return the validated version `requested_name` or, if that is empty, the only listed version.

        Raises `NpubookError` if it is empty and several versions are listed, and as `select_versions` does.
        """
        first, *other_versions = self.select_versions([requested_name] if requested_name else [])
        if other_versions:
            raise NpubookError(f"choose a version: {', '.join(self.versions)}")
        return first

    @cached_property
    def torch_npu_master(self) -> Tree | None:
        """Ascend/pytorch at master, which holds the support docs of every version; None without `torch_npu:`."""
        return open_master_tree(self.settings.torch_npu)
