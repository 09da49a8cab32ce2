"""Writes a bundle: a zip file that Python can run, with the tests of some records and everything that they need."""

import ast
import functools
import io
import json
import posixpath
import zipfile
from pathlib import Path
from typing import Any

from npubook.errors import NpubookError, UnreadableFileError
from npubook.execution.runner import TestTarget
from npubook.model.names import TestId, encode_version_directory
from npubook.model.record import Record
from npubook.model.run import RunRequirement
from npubook.runtime.launcher.process import RUNTIME_ENTRY_POINT
from npubook.runtime.launcher.result_file import RESULT_FORMAT_VERSION
from npubook.util import python_ast
from npubook.util.files import write_file_atomically
from npubook.verify.bundle_priority import JobPriority, compute_job_priority
from npubook.verify.run_history import get_record_release
from npubook.verify.test_targets import list_test_targets
from npubook.workspace.trees import Tree

_MAIN_SCRIPT = '''\
"""Runs this bundle's tests. Try: python3 THIS-FILE-OR-DIRECTORY --help"""

import os
import shutil
import sys
import tempfile

with tempfile.TemporaryDirectory(prefix="npubook-bundle-") as directory:
    root = os.path.dirname(os.path.abspath(__file__))
    if os.path.isfile(root):
        shutil.unpack_archive(root, directory, "zip")
        root = directory
    sys.path[0] = root
    from npubook_runtime.launcher.bundle_main import main

    sys.exit(main(root))
'''


class BundleWriter:
    """Collects the runtime and the tests of records in memory, and writes them as a bundle."""

    def __init__(self) -> None:
        """Start with no jobs: add `__main__.py`, and read the runtime's `.py` and `.cpp` files into `files`."""
        self.jobs: list[tuple[JobPriority, dict[str, Any]]] = []
        """The entries of `manifest.json`, each after its sort key."""
        self.files: dict[str, bytes] = {"__main__.py": _MAIN_SCRIPT.encode()}
        runtime_directory = RUNTIME_ENTRY_POINT.parent
        for path in runtime_directory.rglob("*"):
            if path.suffix in (".py", ".cpp"):
                self.files[f"npubook_runtime/{path.relative_to(runtime_directory).as_posix()}"] = path.read_bytes()

    def add_record(self, record: Record, tests: Tree | None) -> list[RunRequirement]:
        """Add the script and the upstream test of `record`, and return their run requirements.

        Raises `NpubookError` if the record's patch does not apply, or if its tests have changed since it was saved.
        """
        if record.patch and record.patch.original and record.patch.problem:
            raise NpubookError(f"{record.patch.file} does not apply: {record.patch.problem}")
        targets, hashes = list_test_targets(record, tests), {requirement.script_hash for requirement in record.checks}
        if any(target.requirement.script_hash not in hashes for target in targets):
            raise NpubookError("its tests have changed since it was investigated; run it again")
        for target in targets:
            self._add_target(record, target, tests)
        return [target.requirement for target in targets]

    def _add_target(self, record: Record, target: TestTarget, tests: Tree | None) -> None:
        """Add the file and the manifest entry of `target`, and the files of `tests` that an upstream test needs."""
        directory, test_id = encode_version_directory(record.version), TestId(target.name)
        file = f"{directory}/{target.requirement.script_hash}/{posixpath.basename(test_id.path)}"
        self.files[file] = target.content.encode()
        test_name = test_id.qualified_name
        if target.request["kind"] == "upstream" and tests:
            run_path = f"test/{target.request['path']}"
            text = target.content if run_path == test_id.path else tests.read_text(run_path)
            for path, content in collect_required_files(tests, run_path, text, test_name).items():
                self.files[f"{directory}/{path}"] = content
        # `bundle_jobs` restores the omitted keys from `file` and `root`.
        request = {key: value for key, value in target.request.items() if key not in ("kind", "code", "text", "root")}
        job: dict[str, Any] = {"api": record.api, "version": record.version, "subject": target.name, "file": file}
        job |= {"name_only": not target.calls_api, "release": get_record_release(record)}
        job["root"] = f"{directory}/test" if test_name else None
        job["request"] = {**request, "needs": target.required_backend}
        self.jobs.append((compute_job_priority(record, target.requirement), job))

    def write_archive(self, path: Path) -> None:
        """Write the bundle to the zip file `path`, atomically, with the most useful jobs first."""
        jobs = [job for _, job in sorted(self.jobs, key=lambda item: item[0])]
        manifest = json.dumps({"format": RESULT_FORMAT_VERSION, "jobs": jobs}, indent=1).encode()
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in sorted({**self.files, "manifest.json": manifest}.items()):
                archive.writestr(name, content)
        write_file_atomically(path, buffer.getvalue())


def collect_required_files(tests: Tree, path: str, text: str, test_name: str) -> dict[str, bytes]:
    """Return the contents, by path, of the files of `tests` that the test `test_name` (`Class.method`) may need.

    These are its file `path`, whatever that file's `text` imports or names, transitively, and its `expect` files.
    """
    method_name = test_name.rpartition(".")[2]
    expect_files = tests.list_paths(posixpath.join(posixpath.dirname(path), "expect"))
    pending = [
        path,
        *_list_referenced_files(tests, path, text),
        *(name for name in expect_files if method_name in name),
    ]
    contents: dict[str, bytes] = {}
    while pending:
        if (name := pending.pop()) in contents:
            continue
        try:
            contents[name] = tests.read_bytes(name)
        except UnreadableFileError:  # a directory, or a blob that a partial clone lacks
            continue
        if name.endswith(".py") and name != path:
            pending += _list_referenced_files(tests, name, tests.read_text(name))
    return contents


@functools.lru_cache(maxsize=1024)
def _list_referenced_files(tests: Tree, path: str, text: str) -> list[str]:
    """Return the paths in `tests` that `text`, the module at `path`, may refer to. Many jobs share one module."""
    candidates = map(posixpath.normpath, set(_find_referenced_paths(path, text)))
    return [name for name in candidates if name.startswith("test/") and tests.has_path(name)]


def _find_referenced_paths(path: str, text: str) -> list[str]:
    """Return the paths that the imports and string literals in `text`, the module at `path`, may refer to.

    Every ancestor directory is a possible base, since test files put any of them on `sys.path`. The paths need not
    exist. The list is empty if `text` does not parse.
    """
    try:
        nodes = list(ast.walk(python_ast.parse_module(text)))
    except python_ast.PARSE_ERRORS:
        return []
    relative_paths: list[str] = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = [*filter(None, (getattr(node, "module", None) or "").split(".")), *alias.name.split(".")]
                stems = ["/".join(module[:length]) for length in range(1, len(module) + 1)]  # with its packages
                relative_paths += [stem + suffix for stem in stems for suffix in (".py", "/__init__.py")]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and _is_file_name(node.value):
            relative_paths.append(node.value)
    parts = path.split("/")
    return ["/".join([*parts[:length], name]) for length in range(1, len(parts)) for name in relative_paths]


def _is_file_name(text: str) -> bool:
    """Return whether `text` has a dot, is under 200 characters, and is an identifier if `/`, `.` and `-` become `_`."""
    return len(text) < 200 and "." in text and text.replace("/", "_").replace(".", "_").replace("-", "_").isidentifier()
