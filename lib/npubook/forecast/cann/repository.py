"""Reads the files of one operator repository, and records those that are unreadable."""

import re
from collections import defaultdict
from posixpath import commonpath

from npubook.errors import UnreadableFileError
from npubook.model.forecast import Citation, SourceProblem
from npubook.workspace import git
from npubook.workspace.trees import GitTree, Tree

SPARSE_PATTERNS = (
    "**/op_api/**/*.cpp",
    "**/op_api/**/*.h",
    "**/docs/aclnn*.md",
    "*_def.cpp",
    "**/common/**/*.h",
    "**/op_host/*_helper.h",
    "CMakeLists.txt",
    "!/experimental/**",
    "!**/tests/**",
    "!**/op_kernel/**",
    "!*_en.md",
)
"""The patterns for `git sparse-checkout set --no-cone` that cover every file that is read."""
BUILD_FILE = "CMakeLists.txt"
_INCLUDED_PATH = re.compile(
    r"/op_api/.*\.(cpp|h)$|/docs/aclnn[^/]*\.md$|_def\.cpp$|/common/.*\.h$|/op_host/[^/]*_helper\.h$"
)
_EXCLUDED_PATH = re.compile(r"^/experimental/|/tests/|/op_kernel/|_en\.md$")
_PACKAGE_NAME = re.compile(r"set\(\s*PKG_NAME\s+(\w+)\s*\)")


def _list_top_directories(tree: Tree) -> list[str]:
    """Return the names of the directories at the root of `tree`."""
    if isinstance(tree, GitTree):
        return git.get_output(tree.root, "ls-tree", "-d", "--name-only", tree.commit).splitlines()
    return sorted(path.name for path in tree.root.glob("[!.]*") if path.is_dir())


class Repository:
    """The files of `tree` that `SPARSE_PATTERNS` covers."""

    def __init__(self, tree: Tree) -> None:
        """List the files of `tree`, and read the repository's name from its build file or else its directory."""
        self.tree = tree
        self.problems: dict[str, str] = {}
        self.paths = [
            path
            for directory in _list_top_directories(tree)
            for path in tree.list_paths(directory, (".cpp", ".h", ".md"))
            if not _EXCLUDED_PATH.search(f"/{path}") and _INCLUDED_PATH.search(f"/{path}")
        ]
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path in self.paths:
            self._paths_by_name[path.rpartition("/")[2]].append(path)
        match = _PACKAGE_NAME.search(self.read_file(BUILD_FILE) or "") if tree.has_path(BUILD_FILE) else None
        self.name = f"ops-{match[1]}" if match else tree.root.name

    def read_file(self, path: str) -> str | None:
        """Return the text of `path`; record a problem and return None if it is unavailable, empty or binary."""
        try:
            text = self.tree.read_text(path)
        except UnreadableFileError as error:
            self.record_problem(path, str(error))
            return None
        if not text or "\0" in text:
            self.record_problem(path, "the file contains NUL bytes" if text else "the file is empty")
            return None
        return text

    def find_path(self, included: str, including_path: str) -> str | None:
        """Return the path that ends with `included` and shares the longest prefix with `including_path`, if any."""
        suffix = "/" + included.rpartition("../")[2].removeprefix("./")
        paths = [path for path in self._paths_by_name.get(suffix.rpartition("/")[2], ()) if f"/{path}".endswith(suffix)]
        if len(paths) > 1:
            return max(paths, key=lambda path: len(commonpath([path, including_path])))
        return paths[0] if paths else None

    def record_problem(self, path: str, reason: str) -> None:
        """Record that facts of `path` are missing; only its first `reason` is kept."""
        self.problems.setdefault(path, reason)

    def list_problems(self) -> list[SourceProblem]:
        """Return the recorded problems, sorted by path."""
        items = sorted(self.problems.items())
        return [SourceProblem(repository=self.name, file=path, reason=reason) for path, reason in items]

    def cite_line(self, path: str, line: int) -> Citation:
        """Return the citation of `line` in `path`."""
        return Citation(repository=self.name, file=path, line=line)
