"""The HTML of chapter 2's call sites and scenarios, for the notebook and its page."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from npubook.model.coverage import CoverageScenario
from npubook.model.search import Site
from npubook.model.source import SourceAnalysis
from npubook.report.templating import Renderer

MAX_EXPANDED_SITE_COUNT = 20
_VERDICT_ORDER = ("accepted", "unconfirmed", "excluded")


def _get_macros() -> Any:
    """Return the module of `search_views.html.j2`, whose attributes are its macros."""
    return Renderer().get_template("search_views.html.j2").module


def sort_sites(sites: Iterable[Site]) -> list[Site]:
    """Return `sites` sorted by verdict, accepted ones first, and then by reason."""
    return sorted(sites, key=lambda site: (_VERDICT_ORDER.index(site.verdict), site.reason))


@functools.lru_cache(maxsize=1)  # a page repeats its notebook's display, which may have thousands of sites
def render_sites(sorted_sites: tuple[Site, ...]) -> str:
    """Return the HTML of `sorted_sites`, with a group for each verdict and reason. A large group is collapsed."""
    groups = (list(group) for _, group in itertools.groupby(sorted_sites, lambda site: (site.verdict, site.reason)))
    render_group = _get_macros().render_site_group
    return "".join(
        str(render_group(group, list(map(list_context_lines, group)), len(group) <= MAX_EXPANDED_SITE_COUNT))
        for group in groups
    )


def list_context_lines(site: Site) -> list[tuple[int | None, str]]:
    """Return the (line number, text) pairs of the excerpt of `site` and of the line that decided its verdict.

    The pair (None, "") stands for omitted lines. A site without an excerpt gives its own line instead.
    """
    texts = {site.line: site.code} | ({site.decided_at: site.receiver_code} if site.receiver_code else {})
    texts |= dict(enumerate(site.excerpt.split("\n"), site.excerpt_line)) if site.excerpt else {}
    lines: list[tuple[int | None, str]] = []
    for number in sorted(texts):
        if lines and number - 1 not in texts:
            lines.append((None, ""))
        lines.append((number, texts[number]))
    return lines


def render_scenarios(scenarios: Sequence[CoverageScenario], source: SourceAnalysis | None) -> str:
    """Return the HTML table of `scenarios`, each with its state and tests. Those that no test covers come first.

    `source` supplies the conditions of branches.
    """
    return str(_get_macros().render_scenarios(scenarios, source))
