"""Locates a definition in PyTorch's repository: its C++ bindings and its GitHub permalink."""

import contextlib
import functools
import re
from collections.abc import Iterator

from npubook.errors import UnreadableFileError
from npubook.model.base import SourceLine
from npubook.model.names import Release
from npubook.model.source import SourceAnalysis
from npubook.source.target import ApiTarget
from npubook.storage.cache.keys import BindingsKey
from npubook.storage.cache.store import get_or_compute
from npubook.workspace.trees import GitTree, Tree

REPOSITORY_URL = "https://github.com/pytorch/pytorch"
MAX_BINDING_COUNT = 3
"""A name with more matching bindings is ambiguous, and none is reported."""
_TEMPLATE_DIRECTORY = "tools/autograd/templates"
_PACKAGED_TEMPLATE_DIRECTORY = "torchgen/packaged/autograd/templates"
_BINDING_DIRECTORIES = ("torch/csrc", _TEMPLATE_DIRECTORY)
_MODULE_LEVEL_TABLE = re.compile("functions|TorchMethods|module|^methods", re.IGNORECASE)
_BINDING = re.compile(
    r"""(?:class_|enum_)<[^;"]*?"(?P<cls>\w+)"
    | "torch\.(?:_C\.)?(?P<type>\w+)",\s*/\*\s*tp_name
    | (?:PyMethodDef|PyGetSetDef)\b[^;=(]*?(?P<table>\w+)(?:\[\])?\s*=
    | \{\s*"(?P<entry>\w+)",(?=[^{};]*?(?:METH_|getter|nullptr))
    | (?P<free>\w)?\.(?:def\w*|value)\(\s*"(?P<member>\w+)"
    """,
    re.VERBOSE,
)

CppBinding = tuple[str, str, int, str]
"""The enclosing class or method table (empty if there is none), the file, the line number and the code."""


def parse_bindings(text: str, path: str) -> Iterator[tuple[str, CppBinding]]:
    """Yield the Python name and location of each pybind11 or CPython binding in `text`, the C++ file at `path`."""
    container, line, position = "", 1, 0
    for match in _BINDING.finditer(text):
        group = match.lastgroup or ""
        start = match.start(group)
        line, position = line + text.count("\n", position, start), start
        if group in ("cls", "type", "table"):
            container = match[group]
        if group != "table":
            code = text[text.rfind("\n", 0, start) + 1 :][:400].partition("\n")[0].strip()[:160]
            yield match[group], ("" if group in ("cls", "type") or match["free"] else container, path, line, code)


class UpstreamRepository:
    """PyTorch's repository at one version.

    `source_tree` is the analyzed torch package and `clone` the matching commit. Without a clone, only the bindings
    in the autograd templates that the package ships can be located.
    """

    def __init__(self, source_tree: Tree, clone: GitTree | None) -> None:
        self.source_tree = source_tree
        self.clone = clone

    def build_source_fields(self, target: ApiTarget, source: SourceAnalysis) -> dict[str, object]:
        """Return the `link` and `bindings` fields to add to `source`, the analysis of `target`."""
        return {"link": self._build_permalink(source), "bindings": self._find_bindings(target) if source.native else ()}

    @functools.cached_property
    def _bindings_by_name(self) -> dict[str, list[CppBinding]]:
        """The index of bindings, cached on disk if there is a clone."""
        if self.clone is None:
            return self._index_bindings()
        key = BindingsKey("".join(map(self.clone.compute_fingerprint, _BINDING_DIRECTORIES)))
        return get_or_compute(key, self._index_bindings)

    def _index_bindings(self) -> dict[str, list[CppBinding]]:
        """Parse the C++ files and return their bindings by Python name, with paths as in the repository."""
        tree = self.clone or self.source_tree
        bindings_by_name: dict[str, list[CppBinding]] = {}
        for directory in _BINDING_DIRECTORIES if self.clone else (_PACKAGED_TEMPLATE_DIRECTORY,):
            for path in tree.list_paths(directory, ".cpp"):
                with contextlib.suppress(UnreadableFileError):
                    text = tree.read_text(path)
                    if "PyMethodDef" in text or "py::" in text:
                        repository_path = path.replace(_PACKAGED_TEMPLATE_DIRECTORY, _TEMPLATE_DIRECTORY)
                        for name, binding in parse_bindings(text, repository_path):
                            bindings_by_name.setdefault(name, []).append(binding)
        return bindings_by_name

    def _find_bindings(self, target: ApiTarget) -> tuple[SourceLine, ...]:
        """Return the C++ lines that bind the name of `target` in its class or its bases, or else at module level.

        The result is empty if more than `MAX_BINDING_COUNT` lines match.
        """
        bindings = self._bindings_by_name.get(target.name, [])
        if target.owner:
            class_names = {_normalize_class_name(base.node.name) for base in target.owner.source_mro}
            bindings = [binding for binding in bindings if _normalize_class_name(binding[0]) in class_names]
        else:
            bindings = [binding for binding in bindings if not binding[0] or _MODULE_LEVEL_TABLE.search(binding[0])]
        lines = (SourceLine(file=file, line=line, code=code) for _, file, line, code in bindings)
        return tuple(lines) if len(bindings) <= MAX_BINDING_COUNT else ()

    def _build_permalink(self, source: SourceAnalysis) -> str | None:
        """Return the GitHub URL of the operator schema or Python definition; None if it or the revision is unknown."""
        if source.operators:
            path, anchor = source.operators[0].file, f"L{source.operators[0].line}"
            installed_path = "torchgen/packaged/" + path.removeprefix("aten/src/")
        elif source.file and source.file.endswith(".py") and source.lines:
            path, installed_path, anchor = source.file, source.file, "L{}-L{}".format(*source.lines)
        else:
            return None
        commit = self.source_tree.origin.commit or self._get_matching_commit(path, installed_path)
        revision = commit or self._build_revision
        return revision and f"{REPOSITORY_URL}/blob/{revision}/{path}#{anchor}"

    def _get_matching_commit(self, path: str, installed_path: str) -> str | None:
        """Return the clone's commit if its file `path` equals the package's file `installed_path`, otherwise None."""
        clone = self.clone
        with contextlib.suppress(UnreadableFileError):
            if clone and clone.has_path(path) and clone.read_text(path) == self.source_tree.read_text(installed_path):
                return clone.commit
        return None

    @functools.cached_property
    def _build_revision(self) -> str | None:
        """The commit that the installed package was built from, or else its release tag; None for a pre-release."""
        version_text = self.source_tree.read_text("torch/version.py")
        if match := re.search(r"^git_version = .([0-9a-f]{40})", version_text, re.MULTILINE):
            return match[1]
        version = (self.source_tree.origin.torch or "").partition("+")[0]
        return f"v{version}" if version == str(Release.from_version(version)) else None


def _normalize_class_name(name: str) -> str:
    """Map a Python class and its C++ member table to one name: `TensorBase` and `THPVariable_methods` to `tensor`."""
    stem = re.sub(r"^_*(thc?p)?|base$|_\w*(methods|properties)$", "", name.lower())
    return "tensor" if stem == "variable" else stem
