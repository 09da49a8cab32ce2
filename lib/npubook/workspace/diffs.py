"""Creation and application of patches with git, in a temporary repository that holds one upstream file."""

import contextlib
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from npubook.errors import NpubookError
from npubook.runtime.directories import create_temporary_directory
from npubook.workspace import git

# The user's own settings could change a diff's prefixes, context or line endings.
_CONFIG_OVERRIDES = ("core.autocrlf=false", "core.attributesFile=/dev/null", "apply.ignoreWhitespace=no")
_DIFF_ARGUMENTS = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/", "-U3")


class TemporaryRepository:
    """A git repository, created in `root`, whose index holds `original_text` as the file `path`."""

    def __init__(self, root: Path, path: str, original_text: str) -> None:
        """Write `original_text` to the file `path` under `root`, create a git repository there and stage the file."""
        self.root, self.relative_path, self.original_text = root, path, original_text
        self.absolute_path = root / path
        self.absolute_path.parent.mkdir(parents=True)
        self.absolute_path.write_bytes(original_text.encode())
        for arguments in (("init", "-q", "--template="), ("add", "-f", "--", path)):
            git.check_result(self._run_git(*arguments), "git cannot create a temporary repository")

    def _run_git(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """Run git in this repository, overriding the user's settings that affect patches."""
        options = (argument for setting in _CONFIG_OVERRIDES for argument in ("-c", setting))
        return git.run_command(self.root, *options, *arguments)

    def create_diff(self, text: str) -> str:
        """Write `text` to the repository's file, and return the unified diff from the original text to it."""
        self.absolute_path.write_bytes(text.encode())
        return self._run_git(*_DIFF_ARGUMENTS, "--", self.relative_path).stdout.decode()

    def create_verified_diff(self, text: str) -> str:
        """Return the diff to `text`; raise `NpubookError` unless applying it to the original reproduces `text`."""
        diff = self.create_diff(text)
        if self.apply_patch(diff.encode()) != text:
            raise NpubookError(f"git's diff of {self.relative_path} does not reproduce the edit; check git's settings")
        return diff

    def find_whitespace_errors(self, text: str) -> set[str]:
        """Write `text` to the file, and return the added lines that `git diff --check` rejects, with their `+`."""
        self.absolute_path.write_bytes(text.encode())
        return set(re.findall(r"(?m)^\+.*", self._run_git("diff", "--no-color", "--check").stdout.decode()))

    def apply_patch(self, patch: bytes, *options: str) -> str:
        """Reset the file to the original text, run `git apply` of `patch` with `options`, and return the new text.

        The patch is written to `change.patch` in the repository. Raises `NpubookError` if it does not apply.
        """
        self.absolute_path.write_bytes(self.original_text.encode())
        (self.root / "change.patch").write_bytes(patch)
        for mode in (("--check",), ()):
            if (result := self._run_git("apply", "--whitespace=nowarn", *mode, *options, "change.patch")).returncode:
                raise NpubookError(git.get_error_message(result))
        return self.absolute_path.read_bytes().decode(errors="replace")


@contextlib.contextmanager
def create_temporary_repository(path: str, original_text: str) -> Iterator[TemporaryRepository]:
    """Yield a repository that holds `original_text` as the file `path`, and delete it afterwards."""
    with create_temporary_directory() as directory:
        yield TemporaryRepository(directory, path, original_text)


def apply_diff(path: str, original_text: str, diff: str) -> str:
    """Return `original_text` with the hunks of `diff` for `path` applied; raise `NpubookError` if they do not apply."""
    with create_temporary_repository(path, original_text) as repository:
        return repository.apply_patch(diff.encode(), f"--include={path}")
