"""Pages follow their records, and a call site keeps its context."""

import json
import os

from npubook.batch.investigation_page import refresh_investigation_pages, render_investigation_page
from npubook.campaign.overview import Overview
from npubook.campaign.publishing import refresh_campaign
from npubook.model.record import load_record
from npubook.model.search import SearchResult
from npubook.report import show
from npubook.report.search_views import list_context_lines
from npubook.search.excerpts import add_excerpts
from npubook.storage.output_directory import OutputDirectory
from npubook.workspace.trees import DirectoryTree
from page_helpers import add_search_evidence, create_record, create_site, create_surveyed_rows, write_pages
from support import ROOT


def test_investigation_page_is_rewritten_only_when_its_record_changes(tmp_path):
    outputs, page_path = OutputDirectory(tmp_path), tmp_path / "torch.f/v2.7.1/investigate.html"
    write_pages(outputs, [create_record("torch.f")], [])
    inode = page_path.stat().st_ino
    refresh_investigation_pages(outputs, "torch.f")
    assert page_path.stat().st_ino == inode
    outputs.save_record(create_record("torch.f", Ascend910B3="failed"))
    refresh_investigation_pages(outputs, "torch.f")
    assert "log of Ascend910B3" in page_path.read_text(encoding="utf-8")


def test_investigation_page_shows_the_patch_and_every_display():
    record = load_record(ROOT / "tests/expected/record_release_0_2.json")
    page = render_investigation_page(record)
    cells = json.loads((ROOT / "notebooks/investigate.ipynb").read_bytes())["cells"]
    code_cell_count = sum(cell["cell_type"] == "code" and not cell["metadata"].get("tags") for cell in cells)
    assert page.count('<div class="output">') == code_cell_count + 1  # and the overview
    assert record.patch.target in page
    assert "试运行" in page  # the evidence of the patch search, which the issue omits


def test_campaign_follows_records_but_keeps_its_baseline(tmp_path):
    outputs = OutputDirectory(tmp_path)
    write_pages(outputs, [create_record("torch.f")], create_surveyed_rows(1))
    stored_campaign = outputs.campaign_path.read_bytes()
    outputs.save_record(create_record("torch.f", Ascend910B3="failed"))
    outputs.save_record(create_record("torch.m0.f0").copy_with(version="v1.0"))
    outputs.save_record(create_record("torch.not_in_campaign"))
    os.utime(tmp_path / "campaign.html", (0, 0))
    refresh_campaign(outputs)
    assert "torch.m0.f0/v1.0/investigate.html" in (tmp_path / "campaign.html").read_text(encoding="utf-8")
    assert "处理未通过的验证" in (tmp_path / "campaign.csv").read_text(encoding="utf-8")
    assert [row.action for row in Overview(tmp_path).rows] == ["fix_failure", "run_on_npu", "write_test"]
    assert outputs.campaign_path.read_bytes() == stored_campaign


def test_excerpt_is_numbered_and_limited_to_the_file(tmp_path):
    (tmp_path / "test.py").write_text("".join(f"    line_{number}\n" for number in range(1, 21)))
    sites = [create_site(line, "accepted", "reaches").copy_with(file="test.py") for line in (2, 20)]
    sites.append(create_site(9, "accepted", "reaches"))
    search = add_excerpts(SearchResult(coverage="partial", sites=sites), DirectoryTree(tmp_path))
    first, last, unread = map(list_context_lines, search.sites)
    assert first == [(number, f"line_{number}") for number in range(1, 6)]
    assert last == [(3, sites[1].receiver_code), (None, ""), *((number, f"line_{number}") for number in range(16, 21))]
    assert unread == [(3, sites[2].receiver_code), (None, ""), (9, sites[2].code)]


def test_views_keep_their_complete_data_frames():
    record = add_search_evidence(create_record("torch.f"))
    assert show.sites(record).table["判定"].value_counts().to_dict() == {"接受": 100, "排除": 99, "无法确认": 1}
    assert show.coverage(record).table.shape == (40, 22)
