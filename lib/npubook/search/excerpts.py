"""The source lines around each call site, which the pages show as its context."""

import functools
import textwrap

from npubook.model.search import SearchResult, Site
from npubook.workspace.trees import Tree

PRECEDING_LINE_COUNT = 4
FOLLOWING_LINE_COUNT = 3
MAX_LINE_LENGTH = 200


def add_excerpts(search: SearchResult, tree: Tree) -> SearchResult:
    """Return `search` with the `excerpt` of each site read from `tree`. A site whose file `tree` lacks gets none."""
    read_lines = functools.cache(lambda path: tree.read_text(path).split("\n") if tree.has_path(path) else [])

    def add_excerpt(site: Site) -> Site:
        """Return `site` with its `excerpt` and `excerpt_line`."""
        first_line = max(1, site.line - PRECEDING_LINE_COUNT)
        lines = read_lines(site.file)[first_line - 1 : site.line + FOLLOWING_LINE_COUNT]
        lines = [line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]}…" for line in lines]
        return site.copy_with(excerpt=textwrap.dedent("\n".join(lines)).rstrip(), excerpt_line=first_line)

    sites, shared_sites = (tuple(map(add_excerpt, group)) for group in (search.sites, search.shared_sites))
    return search.copy_with(sites=sites, shared_sites=shared_sites)
