"""The index, campaign and investigation pages in one shared browser, built from constructed records."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from npubook.report.html_pages import render_campaign_page
from npubook.storage.output_directory import OutputDirectory
from page_helpers import LONG_API, MARKUP, add_search_evidence, create_record, create_surveyed_rows, write_pages
from support import launch_browser, needs_chromium, open_browser_page, save_screenshot

pytestmark = needs_chromium
SITES_PAGE = "torch.sites/v2.7.1/investigate.html"
ROW_SELECTOR = "#table tbody tr"
FIND_OVERFLOW_SCRIPT = """() => [document.documentElement, ...document.querySelectorAll("main *")]
    .filter((node) => node.checkVisibility() && !node.matches("select, input"))
    .filter((node) => node.getBoundingClientRect().right > innerWidth + 1
        || (node.clientWidth && node.scrollWidth > node.clientWidth + 1))
    .map((node) => node.outerHTML.slice(0, 80)).slice(0, 5)"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    outputs = OutputDirectory(tmp_path_factory.mktemp("pages") / "输出 'out'")
    records = [
        add_search_evidence(create_record("torch.sites")),
        create_record("torch.passes", Ascend910B3="passed"),
        create_record(LONG_API, Ascend910B3="passed", Ascend910_9382="failed"),
    ]
    write_pages(outputs, records, create_surveyed_rows(60))
    large_page = render_campaign_page("today", create_surveyed_rows(7000), None)
    (outputs.root / "large.html").write_text(large_page, encoding="utf-8")
    return outputs.root


@pytest.fixture(scope="module")
def shared_page():
    permissions = ["clipboard-read", "clipboard-write"]
    with launch_browser() as browser, open_browser_page(browser=browser, permissions=permissions) as page:
        yield page


@pytest.fixture
def open_page(shared_page, output_directory):
    """Return a function that loads a path of the output directory in the shared page, at a given width."""

    def load_path(path, width=1280, fragment=""):
        shared_page.goto("about:blank")
        shared_page.emulate_media(media="screen")
        shared_page.set_viewport_size({"width": width, "height": 900})
        shared_page.goto((output_directory / path).as_uri() + fragment)
        return shared_page

    return load_path


def emulate_printing(page):
    """Put `page` in the state in which the browser prints it."""
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")


def read_clipboard(page):
    page.locator(".copied").wait_for(state="attached")
    return page.evaluate("navigator.clipboard.readText()")


def test_filters_and_sort_order_survive_back_and_reload(open_page):
    page = open_page("campaign.html")
    save_screenshot(page, "campaign")
    page.select_option("#version", "v2.7.1")
    page.locator("#search").press_sequentially("PASS")
    page.click("#sort-api")
    page.click("#table a")
    expect(page.locator("h1")).to_have_text("torch.passes v2.7.1")
    for navigate in (page.go_back, page.reload):
        navigate()
        expect(page.locator("#table td.api")).to_have_text(["torch.passes"])
        assert (page.input_value("#search"), page.input_value("#version")) == ("PASS", "v2.7.1")
        expect(page.locator("th[aria-sort]")).to_have_text("API")
    page.go_back()
    page.go_back()
    expect(page.locator("#count")).to_have_text("3")
    assert page.input_value("#search") == ""
    page.click("#reset")
    expect(page.locator("#count")).to_have_text("123")


def test_unknown_values_in_url_are_ignored(open_page):
    page = open_page("campaign.html", fragment="#compare=%5B&sort=x&runs=y&module=torch.m3&other=1")
    expect(page.locator("#count")).to_have_text("8")
    assert page.input_value("#runs") == ""


@pytest.mark.parametrize("column", ["coverage", "outcome", "runs", "docs"])
def test_chart_segment_selects_the_rows_that_it_counts(open_page, column):
    page = open_page("campaign.html")
    segment = page.locator(f"#chart-{column} .bar button").nth(1)
    expected_count = segment.get_attribute("title").split()[-1]
    segment.press("Enter")
    expect(page.locator("#count")).to_have_text(expected_count)
    assert f"{column}=" in page.url


def test_chart_reports_omitted_bars_and_can_show_them(open_page):
    page = open_page("campaign.html")
    expect(page.locator("#chart-coverage p")).to_contain_text("另有 5 组")
    page.click("#toggle-coverage")
    expect(page.locator("#chart-coverage .bar")).to_have_count(17)


def test_large_campaign_sorts_by_keyboard_scrolls_and_compares(open_page):
    page = open_page("large.html")
    expect(page.locator("#count")).to_have_text("14000")
    page.focus("#sort-count")
    for key in ("Enter", "Space"):
        page.keyboard.press(key)
    expect(page.locator("#table td").first).to_have_text("torch.m9.f6999")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(page.locator("#table td.api").last).to_have_text("torch.m0.f0")
    assert page.locator(ROW_SELECTOR).count() <= 100
    page.select_option("#compare", json.dumps(["v1.0", MARKUP], separators=(",", ":")))
    expected_cells = ["torch.m7.f7", MARKUP, "社区覆盖：无覆盖 → 所列场景均有覆盖", "新增测试复制命令"]
    expect(page.locator("#table td")).to_have_text(expected_cells)


def test_every_row_has_a_report_or_a_command(open_page, output_directory):
    page = open_page("campaign.html", fragment="#search=.f59")
    page.locator(ROW_SELECTOR, has_text=MARKUP).get_by_role("button").click()
    expected_command = ["npubook", "run", "torch.m14.f59", "--version", MARKUP, "--out", str(output_directory)]
    assert shlex.split(read_clipboard(page)) == expected_command
    page.click("#reset")
    emulate_printing(page)
    assert (page.locator(f"{ROW_SELECTOR} a").count(), page.locator(f"{ROW_SELECTOR} button").count()) == (3, 120)


def test_campaign_shows_npu_pass_and_failure_in_full(open_page):
    page = open_page("campaign.html")
    row = page.locator(ROW_SELECTOR).first
    expect(row.locator(".api")).to_have_text(LONG_API)
    expect(row.locator(".runs .badge")).to_have_text(["A2 通过", "A3 未通过", "演练设备（非 NPU） 通过"])
    colors = row.locator(".runs .badge").evaluate_all("all => all.map((node) => getComputedStyle(node).background)")
    assert len(set(colors)) == 3
    page.locator("h2").evaluate("node => node.scrollIntoView()")
    save_screenshot(page, "campaign-table")


def test_index_identifies_runs_and_next_command_and_links_to_campaign(open_page, output_directory):
    page = open_page("campaign.html")
    page.get_by_role("link", name="已调查的 API").click()
    failed_row, passed_row, unverified_row = page.locator("#index tbody tr").all()
    save_screenshot(page, "index")
    expect(failed_row.locator(".badge.failed")).to_contain_text("NPU Ascend910_9382（A3）：未通过")
    expect(failed_row).to_contain_text("验证脚本 test_set_warn_always.py 2026-03-04")
    expect(passed_row.locator(".badge.passed")).to_contain_text(["NPU Ascend910B3（A2）：通过", "可以提交"])
    expect(unverified_row.locator(".badge.passed")).to_have_count(0)
    unverified_row.get_by_role("button").first.click()
    command = shlex.split(read_clipboard(page))
    assert command[:5] == ["npubook", "run", "torch.sites", "--device", "npu"]
    assert command[-2:] == ["--out", str(output_directory)]
    failed_row.get_by_role("link", name="v2.7.1").click()
    expect(page.locator("table").first.locator("td")).to_contain_text(["：通过", "：未通过", "未运行"])
    expect(page.locator("pre", has_text="log of Ascend910_9382")).to_be_attached()
    save_screenshot(page, "npu-runs")
    page.get_by_role("link", name="全部 API").click()
    page.get_by_role("link", name="API 一致性总览").click()
    expect(page.locator("#count")).to_have_text("123")


def test_all_200_sites_show_reason_and_context(open_page):
    page = open_page(SITES_PAGE)
    expect(page.locator(".site")).to_have_count(200)
    group = page.locator(".site-group", has_text="排除：指向同名的其他定义（99 处）")
    group.locator("> summary").click()
    site = group.locator(".site").last
    site.locator("summary").click()
    expect(site.locator("summary")).to_contain_text("指向 torch.distributed._functional_collectives.all_reduce")
    lines = [line.split(maxsplit=1) for line in site.locator("pre").text_content().splitlines()]
    assert [line[0] for line in lines] == ["3", "⋮", "1999", "2000", "2001"]
    assert MARKUP in lines[3][1]
    assert site.locator("pre").bounding_box()["width"] > 800
    assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
    site.evaluate("node => node.scrollIntoView({block: 'center'})")
    save_screenshot(page, "sites")


def test_coverage_lists_gaps_first(open_page):
    page = open_page(SITES_PAGE)
    expect(page.locator(".scenarios tbody tr").first.locator("td")).to_have_text(["抛出 ValueError", "未涉及", "", ""])
    page.locator(".scenarios").evaluate("node => node.scrollIntoView()")
    save_screenshot(page, "coverage")


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("path", ["index.html", "campaign.html", SITES_PAGE])
def test_nothing_overflows_or_is_clipped(open_page, path, width):
    page = open_page(path, width)
    page.eval_on_selector_all("details:not(.site-group)", "all => all.forEach((node) => (node.open = true))")
    page.locator("table").last.evaluate("node => node.scrollIntoView()")
    assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []


def test_printed_campaign_keeps_bars_columns_and_rows(open_page):
    page = open_page("campaign.html", width=720)
    emulate_printing(page)
    expect(page.locator(f"{ROW_SELECTOR}:visible")).to_have_count(123)
    titles = page.eval_on_selector_all("th", "all => all.map((node) => getComputedStyle(node, '::before').content)")
    assert (len(titles), titles[-1]) == (9, '"下一步"')
    expect(page.locator(".bar button").first).to_be_visible()
    expect(page.locator(".bar button").first).to_have_css("print-color-adjust", "exact")
    expect(page.locator("#print-limit")).to_be_hidden()
    assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []


def test_printed_investigation_keeps_collapsed_content(open_page):
    page = open_page(SITES_PAGE, width=720)
    expanded_count = page.locator("details[open]").count()
    emulate_printing(page)
    expect(page.locator(".site > summary:visible")).to_have_count(200)
    expect(page.locator("td:text('TestCollectives.test_reduce_400')").first).to_be_visible()
    assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(page.locator("details[open]")).to_have_count(expanded_count)


def test_copying_works_without_clipboard_api(open_page):
    page = open_page("campaign.html", fragment="#search=.f58&version=v1.0")
    page.evaluate("delete Navigator.prototype.clipboard")
    page.click(f"{ROW_SELECTOR} button")
    expect(page.locator(".copied")).to_be_attached()
    page.evaluate("document.execCommand = () => false")
    page.click(f"{ROW_SELECTOR} button")
    expect(page.locator("dialog textarea")).to_be_focused()
    command = page.input_value("dialog textarea")
    assert command.startswith("npubook run torch.m13.f58 --version v1.0 ")
    page.click("#copy-close")
    page.fill("#search", "")
    page.press("#search", "ControlOrMeta+v")
    assert page.input_value("#search") == command
