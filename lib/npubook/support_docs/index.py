"""Finds an API's entries in all version directories of torch_npu's support docs."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from npubook.errors import NpubookError, UnreadableFileError
from npubook.model.docs import DocEntry, DocsScope
from npubook.model.names import ApiName, get_version_sort_key, list_version_aliases
from npubook.support_docs.parser import SupportPage
from npubook.workspace.trees import Tree

ALL_VERSIONS = "*"
"""The version of an entry in `private_apis.md`, which applies to all versions."""
_PAGE_PATH = re.compile(r"docs/zh/(?:api/)?native_apis?/(?:pytorch_(\d+(?:-\d+)+)/[^/]+|private_apis)\.md")


class SupportDocs:
    """A lazily parsed index of the support pages in `tree`, a checkout or commit of torch_npu."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._unreadable_paths: list[str] = []
        self._entries_by_path: dict[str, list[DocEntry]] = {}

    @cached_property
    def _pages(self) -> dict[str, tuple[str, str]]:
        """The version and text of each readable page, by path. Reading it fills `_unreadable_paths`."""
        pages = {}
        for path in self.tree.list_paths("docs", ".md"):
            if match := _PAGE_PATH.fullmatch(path):
                version = "v" + match[1].replace("-", ".") if match[1] else ALL_VERSIONS
                try:
                    pages[path] = version, self.tree.read_text(path)
                except UnreadableFileError:
                    self._unreadable_paths.append(path)
        return pages

    @property
    def scope(self) -> DocsScope:
        """The tree's origin, the documented versions and the pages that could not be read."""
        versions = sorted({version for version, _ in self._pages.values()} - {ALL_VERSIONS}, key=get_version_sort_key)
        return DocsScope(origin=self.tree.origin, versions=tuple(versions), unreadable=tuple(self._unreadable_paths))

    def build_api_scope(self, api: str) -> DocsScope:
        """Return the `scope` with the versions in which no page is named after the package of `api` or lists a member.

        The package is the one directly below `torch`. A name without one, such as `torch.Tensor.add`, has a page.
        """
        scope, parts = self.scope, ApiName(api).parts
        if len(parts) < 3 or not parts[1].islower():
            return scope
        file_name, entry = re.compile(rf"/torch-{parts[1]}[-.]"), re.compile(rf"[\[|]torch\.{parts[1]}\.")
        versions = {
            version for path, (version, text) in self._pages.items() if file_name.search(path) or entry.search(text)
        }
        return scope.copy_with(versions_without_page=tuple(name for name in scope.versions if name not in versions))

    def resolve_version(self, version: str) -> str:
        """Return the docs' name for `version`, such as `v2.7.0` for `v2.7`. Raises `NpubookError` if they lack it."""
        for name in list_version_aliases(version):
            if name in self.scope.versions:
                return name
        raise NpubookError(f"the docs have no directory for {version}; they have {', '.join(self.scope.versions)}")

    def read_page(self, path: str) -> SupportPage:
        """Return a new, editable copy of the support page at `path` in the tree."""
        return SupportPage.from_bytes(self.tree.read_bytes(path), self._pages[path][0], path)

    def iter_entries(self, substring: str = "", version: str | None = None) -> Iterator[DocEntry]:
        """Yield all entries of the pages whose text contains `substring`, and that are for `version` if it is given."""
        for path, (page_version, text) in self._pages.items():
            if version in (None, page_version) and (substring in text or substring.replace("_", "\\_") in text):
                if path not in self._entries_by_path:
                    self._entries_by_path[path] = list(self.read_page(path).parse_entries())
                yield from self._entries_by_path[path]

    def _find_entries_by_short_name(self, short_name: str) -> list[DocEntry]:
        """Return the entries whose name has `short_name` as its last dotted component.

        It parses and caches the pages that mention `short_name`, or uses an index once all pages are parsed.
        """
        if len(self._entries_by_path) < len(self._pages):  # one API needs only the pages that mention it
            return [entry for entry in self.iter_entries(short_name) if entry.name.rpartition(".")[2] == short_name]
        return self._entries_by_short_name.get(short_name, [])

    @cached_property
    def _entries_by_short_name(self) -> dict[str, list[DocEntry]]:
        """All entries, grouped by the last dotted component of their name."""
        entries_by_name: dict[str, list[DocEntry]] = {}
        for entry in self.iter_entries():
            entries_by_name.setdefault(entry.name.rpartition(".")[2], []).append(entry)
        return entries_by_name

    def find_entries(self, names: Sequence[str], is_same_api: Callable[[str], bool]) -> list[DocEntry]:
        """Return the entries of the API that has the full `names`, sorted by version.

        `is_same_api` decides whether another full name with the same last component refers to this API.
        """
        entries = [
            entry
            for short_name in dict.fromkeys(ApiName(name).short_name for name in names)
            for entry in self._find_entries_by_short_name(short_name)
            if any(_matches_api_name(entry, name) for name in names)
            or any(map(is_same_api, {entry.api, entry.linked_api or entry.api}))
        ]
        return sorted(entries, key=lambda entry: get_version_sort_key(entry.version))


def _matches_api_name(entry: DocEntry, api: str) -> bool:
    """Return whether `entry` documents the full name `api`.

    An entry such as `Optimizer.step` omits the module. If it has no link either, the page's file name supplies it.
    """
    package = entry.path.rpartition("/")[2].removesuffix(".md").replace("-", ".")
    omits_module = not entry.link and not entry.name.startswith("torch.")
    return entry.api == api or (omits_module and api.startswith(package + ".") and api.endswith("." + entry.name))
