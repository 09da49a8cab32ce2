"""Constructed records and campaigns for the tests of the pages."""

from npubook.batch.index_page import write_index
from npubook.batch.investigation_page import refresh_investigation_pages
from npubook.campaign.overview import Overview
from npubook.campaign.rows import build_campaign_row
from npubook.model.campaign import Campaign, CampaignRow
from npubook.model.coverage import CoverageScenario
from npubook.model.record import load_record
from npubook.model.search import Site
from support import ROOT, create_run

MARKUP = "</script><img src=x>"
LONG_API = "torch.distributed.checkpoint.filesystem._StorageWriterTransforms.transform_save_stream_with_a_long_suffix"
SITE_GROUPS = [("accepted", "reaches", 100), ("unconfirmed", "unknown_receiver", 1), ("excluded", "namesake", 99)]


def create_record(api, **npu_statuses):
    """Return a finished record of `api` with an NPU run for each SoC name and status in `npu_statuses`."""
    record = load_record(ROOT / "tests/expected/record_release_0_3.json").copy_with(api=api, asked=api)
    (requirement,) = record.checks
    fields = {"subject": requirement.subject, "synchronized": True, "started": "2026-03-04T05:06:07+00:00"}
    runs = [
        create_run("npu", soc, requirement.script_hash, status=status, log=f"log of {soc}\n", **fields)
        for soc, status in npu_statuses.items()
    ]
    return record.copy_with(runs=(*runs, *record.runs))


def create_site(line, verdict, reason):
    """Return a site at `line` whose excerpt has a preceding and a following line."""
    code = f"result = self.process_group.all_reduce(tensors[{line}], '{MARKUP}', op=ReduceOp.SUM, async_op=True)"
    return Site(
        file="test/distributed/_composable/fsdp/test_fully_shard_communication.py",
        line=line,
        verdict=verdict,
        reason=reason,
        resolves_to=("torch.distributed._functional_collectives.all_reduce",),
        tests=(f"test/test_collectives.py::TestCollectives.test_reduce_{line}",),
        decided_at=3,
        receiver_code="self.process_group = create_group()",
        code=code,
        excerpt=f"prepare_{line}()\n{code}\ncheck_{line}(result)",
        excerpt_line=line - 1,
    )


def add_search_evidence(record):
    """Return `record` with 200 sites, 40 tests and 21 scenarios, of which only the last has no test."""
    groups = [(verdict, reason) for verdict, reason, count in SITE_GROUPS for _ in range(count)]
    sites = tuple(create_site(10 * index, *group) for index, group in enumerate(groups, 1))
    test = load_record(ROOT / "tests/expected/record_release_0_2.json").search.tests[0]
    tests = tuple(test.copy_with(id=site.tests[0]) for site in sites[:40])
    test_ids = tuple(test.id for test in tests)
    scenarios = [CoverageScenario(kind="parameter", subject=f"option_{index}", tests=test_ids) for index in range(20)]
    scenarios.append(CoverageScenario(kind="raises", subject="ValueError"))
    search = record.search.copy_with(coverage="partial", sites=sites, tests=tests, scenarios=tuple(scenarios))
    return record.copy_with(search=search)


def create_surveyed_rows(api_count):
    """Return two surveyed rows for each of `api_count` APIs in 15 modules. Only `f7` differs between the versions."""
    return [
        CampaignRow(
            api=f"torch.m{index % 15}.f{index}",
            version=version,
            status="active",
            tests=index,
            coverage="full" if index == 7 and version == MARKUP else ("none", "partial")[index % 2 * (index > 7)],
            outcome="new_test",
            action="write_test",
            docs={"Atlas A2 训练系列产品": True, "Atlas A3 训练系列产品": index % 10 > 0},
        )
        for index in range(api_count)
        for version in ("v1.0", MARKUP)
    ]


def write_pages(outputs, records, surveyed_rows):
    """Save `records` in `outputs`, and write their pages, the index, and a campaign that also has `surveyed_rows`."""
    for record in records:
        outputs.save_record(record)
        refresh_investigation_pages(outputs, record.api)
    rows = [*(build_campaign_row(record) for record in records), *surveyed_rows]
    outputs.campaign_path.write_text(Campaign(made="2026-03-04 05:06", rows=rows).model_dump_json(), encoding="utf-8")
    write_index(outputs)
    Overview(outputs.root).write()
