"""Read-only views of source files in a directory or in a git commit."""

import contextlib
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from npubook.errors import NpubookError, UnreadableFileError
from npubook.model.base import TreeOrigin
from npubook.storage.cache.keys import ExtractedTestsKey
from npubook.storage.cache.store import get_persistent_directory
from npubook.util.files import compute_digest
from npubook.workspace import git

PYTHON_SUFFIXES = (".py", ".pyi")
ALL_SUFFIXES = ("",)


class Tree(ABC):
    """A set of files, addressed by their path in the upstream repository, such as `test/test_torch.py`."""

    origin: TreeOrigin
    root: Path

    @abstractmethod
    def has_path(self, path: str) -> bool:
        """Return whether the file `path` exists. The comparison is case-sensitive."""

    @abstractmethod
    def read_bytes(self, path: str) -> bytes:
        """Return the content of the existing file `path`; raise `UnreadableFileError` if it is unavailable."""

    @abstractmethod
    def list_paths(self, directory: str, suffix: str | tuple[str, ...] = "") -> list[str]:
        """Return the sorted paths of the files under `directory`, at any depth, that end with `suffix`."""

    @abstractmethod
    def compute_fingerprint(self, directory: str, suffixes: tuple[str, ...] = PYTHON_SUFFIXES) -> str:
        """Return a cheap digest that changes whenever a file with one of `suffixes` under `directory` changes."""

    @abstractmethod
    def build_grep_arguments(self, patterns: Sequence[str]) -> list[str]:
        """Return the git arguments, to run in `root`, that search `test/**.py` for the literal `patterns`."""

    def read_text(self, path: str) -> str:
        """Return the file `path` decoded as UTF-8, with invalid bytes replaced, no BOM, and LF for CRLF."""
        return self.read_bytes(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _build_grep_options(patterns: Sequence[str]) -> list[str]:
    """Return the `git grep` options that match any of the literal `patterns` in text files, with line numbers."""
    return ["-n", "-I", "-F", *(argument for pattern in patterns for argument in ("-e", pattern))]


class DirectoryTree(Tree):
    """The files in the directory `root`. Their paths get the prefix `mount`, such as `test/` for a test directory."""

    def __init__(self, root: Path, origin: TreeOrigin | None = None, mount: str = "") -> None:
        """Create a view of the files in `root`, whose tree paths get the prefix `mount`, such as `test/`.

        `origin` describes where the files come from; None means a plain directory.
        """
        self.root = root
        self.origin = origin or TreeOrigin(kind="folder")
        self.mount = mount
        self._listings: dict[str, frozenset[str]] = {}

    def get_disk_path(self, path: str) -> str:
        """Return the file system path of the tree path `path`: `root` joined with `path` less its `mount` prefix."""
        return os.path.join(self.root, path.removeprefix(self.mount))

    def has_path(self, path: str) -> bool:
        """Return whether the cached listing of the parent directory contains the name of `path`, case-sensitively."""
        # Listings distinguish `nn/Linear.py` from `nn/linear.py` on a case-insensitive file system.
        directory, _, name = path.rpartition("/")
        return name in self._list_directory(directory)

    def _list_directory(self, directory: str) -> frozenset[str]:
        """Return the cached entry names of the tree path `directory`; empty if it does not exist."""
        if directory not in self._listings:
            is_in_tree = f"{directory}/" in (self.mount, "/") or self.has_path(directory)
            disk_path = self.get_disk_path(f"{directory}/".lstrip("/"))
            names = os.listdir(disk_path) if is_in_tree and os.path.isdir(disk_path) else []
            self._listings[directory] = frozenset(names)
        return self._listings[directory]

    def read_bytes(self, path: str) -> bytes:
        """Read the file `path` from disk; raise `UnreadableFileError` on an `OSError`."""
        try:
            with open(self.get_disk_path(path), "rb", buffering=0) as file:  # a search reads thousands of files
                return file.readall()
        except OSError as error:
            raise UnreadableFileError(f"cannot read {path}: {error.strerror}") from error

    def list_paths(self, directory: str, suffix: str | tuple[str, ...] = "") -> list[str]:
        """Return the sorted paths under `directory` that end with `suffix`, at any depth.

        Subdirectories named `__pycache__`, `include` or `.git` are skipped.
        """
        top_path = self.get_disk_path(directory + "/").rstrip("/")
        paths: list[str] = []
        for current_path, subdirectories, names in os.walk(top_path):
            subdirectories[:] = [name for name in subdirectories if name not in ("__pycache__", "include", ".git")]
            paths += (f"{directory}{current_path[len(top_path) :]}/{name}" for name in names if name.endswith(suffix))
        return sorted(paths)

    def compute_fingerprint(self, directory: str, suffixes: tuple[str, ...] = PYTHON_SUFFIXES) -> str:
        """Return a digest of `root` and the path, size, mtime and ctime of each file that `list_paths` returns."""
        metadata: list[object] = [self.root]
        for path in self.list_paths(directory, suffixes):
            with contextlib.suppress(OSError):
                stat = os.stat(self.get_disk_path(path))
                metadata += path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return compute_digest(repr(metadata))

    def build_grep_arguments(self, patterns: Sequence[str]) -> list[str]:
        """Return the `git grep --no-index` arguments that search the Python test files for the literal `patterns`."""
        return ["grep", "--no-index", *_build_grep_options(patterns), "--", "*.py" if self.mount else "test/*.py"]


class GitTree(Tree):
    """The files of a commit, read from git objects without touching the work tree or the index."""

    def __init__(self, root: Path, ref: str, commit: str | None = None) -> None:
        """Open `ref` in the clone `root`. `commit` is its hash, if the caller has already resolved it.

        Without `commit`, `ref` and then `origin/REF` are resolved; raises `NpubookError` if neither exists.
        """
        resolved = (ref, commit) if commit else git.find_commit(root, ref)
        if resolved is None:
            raise NpubookError(f"{root} has no ref {ref!r}; fetch it, or set `ref:` for this version")
        self.root = root
        self.ref, self.commit = resolved
        self.origin = TreeOrigin(kind="git", ref=self.ref, commit=self.commit)
        self._fingerprints: dict[str, str] = {}
        self._readers_by_pid: dict[int, Popen[bytes]] = {}

    @cached_property
    def _blob_ids(self) -> dict[str, str]:
        """The blob ID of each regular file, by path."""
        result = git.run_command(self.root, "ls-tree", "-r", "-z", self.commit)
        listing = git.check_result(result, f"git cannot list {self.ref} in {self.root}")
        rows = (row.split("\t", 1) for row in listing.split("\0") if row)
        return {path: entry.split()[2] for entry, path in rows if entry.startswith("100")}

    def has_path(self, path: str) -> bool:
        """Return whether the commit has a file at `path`, even if the clone lacks its content."""
        return path in self._blob_ids

    def read_bytes(self, path: str) -> bytes:
        """Read the blob of `path` from the git reader process; raise `UnreadableFileError` if the clone lacks it."""
        reader = self._get_reader()
        assert reader.stdin and reader.stdout
        reader.stdin.write(f"{self._blob_ids[path]}\n".encode())
        reader.stdin.flush()
        header = reader.stdout.readline().split()
        if len(header) != 3:
            if not header:
                self._readers_by_pid.pop(os.getpid()).wait()
            raise UnreadableFileError(f"the clone lacks the content of {path} at {self.ref}")
        return reader.stdout.read(int(header[2]) + 1)[:-1]

    def _get_reader(self) -> Popen[bytes]:
        """Return this process's `git cat-file --batch`, starting it if needed. A fork must not share the pipes."""
        if os.getpid() not in self._readers_by_pid:
            command = ["git", "-C", str(self.root), "cat-file", "--batch"]
            reader = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=git.build_environment())
            self._readers_by_pid[os.getpid()] = reader
        return self._readers_by_pid[os.getpid()]

    def list_paths(self, directory: str, suffix: str | tuple[str, ...] = "") -> list[str]:
        """Return the sorted paths of the commit's files under `directory`, at any depth, that end with `suffix`."""
        return sorted(path for path in self._blob_ids if path.startswith(directory + "/") and path.endswith(suffix))

    def compute_fingerprint(self, directory: str, suffixes: tuple[str, ...] = PYTHON_SUFFIXES) -> str:
        """Return the cached digest of the commit and the objects missing under `directory`; `suffixes` is ignored."""
        if directory not in self._fingerprints:
            # A partial clone may fetch the missing blobs later.
            arguments = ("rev-list", "--objects", "--missing=print", f"{self.commit}:{directory}", "--")
            listing = git.run_command(self.root, *arguments)
            missing = sorted(line for line in listing.stdout.splitlines() if line.startswith(b"?"))
            self._fingerprints[directory] = compute_digest(repr((self.commit, missing)))
        return self._fingerprints[directory]

    def build_grep_arguments(self, patterns: Sequence[str]) -> list[str]:
        """Return the `git grep` arguments that search the Python test files at `ref` for the literal `patterns`."""
        return ["grep", *_build_grep_options(patterns), self.ref, "--", "test/*.py", "test/**/*.py"]


class TestDirectoryTree(DirectoryTree):
    """A directory of upstream tests, mounted at `test/`. Paths under `torch/` are those of the version's source."""

    __test__ = False  # pytest must not collect it

    def __init__(self, root: Path, get_source: Callable[[], Tree]) -> None:
        """Mount `root` at `test/`. `get_source` returns the tree that holds `torch/`, and is called on demand."""
        super().__init__(root, mount="test/")
        self._get_source = get_source

    def has_path(self, path: str) -> bool:
        """Return whether the test directory or, for a path under `torch/`, the source has the file `path`."""
        return self._get_source().has_path(path) if path.startswith("torch/") else super().has_path(path)

    def read_bytes(self, path: str) -> bytes:
        """Read `path` from the test directory or, if it is under `torch/`, from the source."""
        return self._get_source().read_bytes(path) if path.startswith("torch/") else super().read_bytes(path)

    def list_paths(self, directory: str, suffix: str | tuple[str, ...] = "") -> list[str]:
        """List `directory` in the test directory or, if it is under `torch/`, in the source."""
        if directory.startswith("torch/"):
            return self._get_source().list_paths(directory, suffix)
        return super().list_paths(directory, suffix)


def _copy_directory(tree: Tree, directory: str, destination: Path) -> None:
    """Copy `directory` of `tree` into `destination`, skipping paths with `..` and blobs that a partial clone lacks."""
    for path in tree.list_paths(directory):
        if ".." not in path.split("/"):
            with contextlib.suppress(UnreadableFileError):
                content = tree.read_bytes(path)
                (destination / path).parent.mkdir(parents=True, exist_ok=True)
                (destination / path).write_bytes(content)


def ensure_test_directory(tests: Tree) -> Path:
    """Return a directory on disk that holds the test tree `tests`.

    For a `GitTree`, the commit's `test/` is extracted to the cache unless it is already there. For any other tree, its
    `root` is returned.
    """
    if not isinstance(tests, GitTree):
        return tests.root
    destination = get_persistent_directory(ExtractedTestsKey(tests.compute_fingerprint("test")))
    if not destination.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        temp_directory = Path(tempfile.mkdtemp(dir=destination.parent))
        try:
            _copy_directory(tests, "test", temp_directory)
            temp_directory.rename(destination)
        except OSError:
            if not destination.exists():  # otherwise a concurrent job has extracted it
                raise
        finally:
            shutil.rmtree(temp_directory, ignore_errors=True)
    return destination / "test"
