"""Creation of Python environments and shallow git clones. Nothing else in npubook downloads anything."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from npubook.errors import NpubookError
from npubook.model.names import Release, encode_version_directory, list_version_aliases
from npubook.workspace import git
from npubook.workspace.discovery import DiscoveryResult
from npubook.workspace.forecast_sources import CANN_REPOSITORIES, OP_PLUGIN_NAME, find_pinned_commit
from npubook.workspace.torch_npu import CI_BRANCH, find_target_branch


def create_environments(discovery: DiscoveryResult, version_names: Sequence[str], directory: Path) -> None:
    """Create a CPU environment under `directory` for each release that has none, and add it to `discovery`.

    Uses micromamba, mamba or conda if one is on PATH, otherwise venv and pip. A branch name is skipped: it has no
    package, and is read from the clone.
    """
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    for name in version_names:
        if not Release.from_version(name) or discovery.find_python(name):
            continue
        prefix, release = directory / "envs" / encode_version_directory(name), name.removeprefix("v")
        python = prefix / "bin" / "python"
        packages = ["expecttest"]
        if conda:
            conda_packages = [f"pytorch={release}=cpu*", "python>=3.10", "numpy", "pip"]
            channels = ["--override-channels", "-c", "conda-forge"]
            _run_install_command(name, conda, "create", "-q", "-y", "-p", str(prefix), *channels, *conda_packages)
        else:
            _run_install_command(name, sys.executable, "-m", "venv", str(prefix))
            packages += [f"torch=={release}.*", "numpy"]
        _run_install_command(name, str(python), "-m", "pip", "install", "-q", *packages)
        discovery.add_python(python)


def _run_install_command(version_name: str, *command: str) -> None:
    """Print and run one step of creating the environment of `version_name`; raise `NpubookError` if it fails."""
    print(f"{version_name}: {' '.join(command)}", file=sys.stderr)
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        raise NpubookError(f"could not create the environment for {version_name}; see the messages above")


def create_clones(
    discovery: DiscoveryResult,
    version_names: Sequence[str],
    directory: Path,
    pytorch_url: str | None,
    torch_npu_url: str | None,
) -> None:
    """Fetch `version_names` from each URL that is not None into a shallow bare clone under `directory`.

    For torch_npu, master, `ci-test` and each version's target branch are fetched. The new clones replace those in
    `discovery`; the user's own clones are never fetched into. A torch_npu branch other than master that cannot be
    fetched causes only a warning; any other failed fetch raises `NpubookError`.
    """
    if pytorch_url:
        discovery.pytorch_clone = directory / "pytorch.git"
        for name in version_names:
            refs = ("master", "main") if name == "master" else list_version_aliases(name)
            _fetch_ref(discovery.pytorch_clone, pytorch_url, name, refs)
    if torch_npu_url:
        discovery.torch_npu_clone = directory / "torch_npu.git"
        _fetch_ref(discovery.torch_npu_clone, torch_npu_url, "master", ["master"])
        for branch in (find_target_branch(discovery.torch_npu_clone, name) for name in version_names):
            with _warn_on_error("no patch will be written for that version"):
                if branch.name != "master":  # only a version branch has `test_upstream/`
                    _fetch_ref(discovery.torch_npu_clone, torch_npu_url, branch.name, [branch.name])
        with _warn_on_error("recorded failures will not be cited"):
            _fetch_ref(discovery.torch_npu_clone, torch_npu_url, CI_BRANCH, [CI_BRANCH])


def create_op_plugin_clone(
    discovery: DiscoveryResult, version_names: Sequence[str], directory: Path, url: str, patterns: Sequence[str]
) -> None:
    """Clone the paths `patterns` of op-plugin from `url` under `directory`, and add the clone to `discovery`.

    It gets the default branch, and the commit that the torch_npu branch of each of `version_names` pins. A failed fetch
    causes only a warning.
    """
    clone = directory / OP_PLUGIN_NAME
    pins = (find_pinned_commit(find_target_branch(discovery.torch_npu_clone, name).tree) for name in version_names)
    for commit in dict.fromkeys(filter(None, pins)):
        with _warn_on_error("its default branch will be read instead"):
            _fetch_sparse(clone, url, commit, patterns)
    with _warn_on_error("there will be no forecast"):
        _fetch_sparse(clone, url, "HEAD", patterns)
        discovery.op_plugin_clone = clone


def create_cann_clones(discovery: DiscoveryResult, directory: Path, base_url: str, patterns: Sequence[str]) -> None:
    """Clone the paths `patterns` of each of `CANN_REPOSITORIES` below `base_url`, and add the clones to `discovery`.

    They are created under `directory`. A failed fetch causes only a warning.
    """
    for name in CANN_REPOSITORIES:
        with _warn_on_error("its operators will have no forecast"):
            _fetch_sparse(directory / name, f"{base_url.rstrip('/')}/{name}.git", "HEAD", patterns)
            discovery.cann_clones[name] = directory / name


@contextlib.contextmanager
def _warn_on_error(consequence: str) -> Iterator[None]:
    """Print an `NpubookError` that the block raises as a warning, followed by `consequence`."""
    try:
        yield
    except NpubookError as error:
        print(f"npubook: {error}; {consequence}", file=sys.stderr)


def _resolve_remote(url: str) -> str:
    """Return `url` for git. A local path becomes a `file:` URL, for which git honours depth and filter."""
    path = next(filter(Path.exists, (Path(url), Path(url.removesuffix(".git")))), None)
    return path.absolute().as_uri() if path else url


def _fetch_sparse(clone: Path, url: str, ref: str, patterns: Sequence[str]) -> None:
    """Fetch `ref` from `url` into `clone` at depth 1, with only the blobs that match `patterns`, and check it out.

    The clone is created if needed. Raises `NpubookError` if git fails.
    """
    print(f"{clone.name}: fetching {ref} from {url}", file=sys.stderr)
    clone.mkdir(parents=True, exist_ok=True)
    for arguments in (
        ("init", "-q"),
        ("config", "remote.origin.url", _resolve_remote(url)),
        ("sparse-checkout", "set", "--no-cone", *patterns),
        ("fetch", "-q", "--depth=1", "--no-tags", "--filter=blob:none", "origin", ref),
        ("checkout", "-q", "-B", f"fetched/{ref}", "FETCH_HEAD"),
    ):
        git.check_result(git.run_command(clone, *arguments, online=True), f"cannot fetch {clone.name} from {url}")


def _fetch_ref(repository: Path, url: str, name: str, refs: Sequence[str]) -> None:
    """Fetch the first of `refs` that `url` has, at depth 1, into branch `name` of the bare `repository`.

    The repository is created if needed. Raises `NpubookError` if no ref can be fetched.
    """
    print(f"{name}: fetching from {url}", file=sys.stderr)
    repository.mkdir(parents=True, exist_ok=True)
    git.run_command(repository, "init", "-q", "--bare")
    remote = _resolve_remote(url)
    errors = []
    for ref in refs:
        result = git.run_command(repository, "fetch", "-q", "--depth=1", "--no-tags", "--", remote, ref, online=True)
        if result.returncode == 0:
            git.run_command(repository, "update-ref", f"refs/heads/{name}", "FETCH_HEAD^{commit}")
            return
        errors.append(git.get_error_message(result))
    raise NpubookError(f"cannot fetch {name} from {url}: {errors[0]}")
