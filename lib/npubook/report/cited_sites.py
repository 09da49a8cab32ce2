"""Groups the call sites that chapter 2 counts, so that the counts add up to the hits of a printed command."""

from collections import Counter
from typing import Literal, NamedTuple, get_args

from npubook.model.record import Record
from npubook.model.search import GrepQuery, SearchResult, Site, VerdictReason

MAX_NAMED_TARGET_COUNT = 3
SiteMeaning = Literal[
    "api",
    "forwarded",
    "ambiguous",
    "mocked",
    "stated",
    "override",
    "other_class",
    "other_object",
    "scripted",
    "counterpart",
    "namesake",
    "in_text",
    "unknown",
]
_MEANINGS_BY_REASON: dict[str, SiteMeaning] = {meaning: meaning for meaning in get_args(SiteMeaning)}


class SiteGroup(NamedTuple):
    """Sites with the same `meaning`."""

    meaning: SiteMeaning
    sites: list[Site]

    @property
    def target_names(self) -> list[str]:
        """The names that the sites resolve to, the most frequent first."""
        return [name for name, _ in Counter(name for site in self.sites for name in site.resolves_to).most_common()]


class SiteBreakdown(NamedTuple):
    """The lines that the search for the API's usage matches, by meaning."""

    query: GrepQuery | None
    """That search; None if the record does not have its patterns, in which case every site counts as matched."""
    groups: list[SiteGroup]
    remaining_count: int
    """The number of matching lines that are in no group."""
    unmatched_groups: list[SiteGroup]
    """The usages and mocks of the API that `query` does not match."""


def build_site_breakdown(record: Record) -> SiteBreakdown:
    """Return the breakdown of the sites of `record` by the second of its three searches."""
    search = record.search
    assert search
    query = next((query for query in search.queries[-2:-1] if query.patterns), None)
    patterns = query.patterns if query else ("",)
    matched_sites: list[Site] = []
    other_sites = list(search.shared_sites)
    for site in search.sites:
        (matched_sites if any(pattern in site.code for pattern in patterns) else other_sites).append(site)
    unmatched_sites = [site for site in other_sites if site.verdict == "accepted" or site.reason == "mocked"]
    remaining_count = query.hits - len(matched_sites) if query else 0
    groups = _group_sites(record, matched_sites)
    return SiteBreakdown(query, groups, remaining_count, _group_sites(record, unmatched_sites))


def _group_sites(record: Record, sites: list[Site]) -> list[SiteGroup]:
    """Group `sites` of `record` in the order of `SiteMeaning`, each with the sites of the highest-ranked test first."""
    best_ids = {test.id for test in record.search.tests[:1]} if record.search else set()
    counterpart = _find_counterpart_name(record)
    sites_by_meaning: dict[SiteMeaning, list[Site]] = {meaning: [] for meaning in get_args(SiteMeaning)}
    for site in sorted(sites, key=lambda site: best_ids.isdisjoint(site.tests)):
        sites_by_meaning[_classify_site(site, counterpart)].append(site)
    return [SiteGroup(meaning, group) for meaning, group in sites_by_meaning.items() if group]


def _classify_site(site: Site, counterpart: str | None) -> SiteMeaning:
    """Return what chapter 2 says about `site`. `counterpart` is the result of `_find_counterpart_name`."""
    if site.verdict == "accepted":
        is_uncertain = site.reason == "unique_name" or is_ambiguous_site(site)
        return "forwarded" if site.reason == "forwarded" else "ambiguous" if is_uncertain else "api"
    if site.verdict == "unconfirmed":
        return "in_text" if site.reason == "in_text" else "unknown"
    is_counterpart = site.reason == "namesake" and site.resolves_to == (counterpart,)
    return "counterpart" if is_counterpart else _MEANINGS_BY_REASON.get(site.reason, "namesake")


def _find_counterpart_name(record: Record) -> str | None:
    """Return the method form of the operator of `record` if the API is its function form, and vice versa."""
    parent = {"torch": "torch.Tensor", "torch.Tensor": "torch"}.get(record.api_name.parent)
    return f"{parent}.{record.api_name.short_name}" if parent and record.source and record.source.operators else None


def is_ambiguous_site(site: Site) -> bool:
    """Return whether the accepted `site` may resolve to another definition, and no run or note decided it."""
    return site.basis == "inferred" and site.reason == "reaches" and len(site.resolves_to) > 1


def list_related_targets(search: SearchResult, reason: VerdictReason) -> list[str]:
    """Return the names in torch to which the sites of `search` that are excluded for `reason` resolve."""
    sites = [site for site in search.filter_sites("excluded") if site.reason == reason and len(site.resolves_to) == 1]
    names = SiteGroup("namesake", sites).target_names
    return [name for name in names if name.startswith("torch.")][:MAX_NAMED_TARGET_COUNT]
