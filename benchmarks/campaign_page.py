"""Measure the campaign page in Chromium: loading, frames while scrolling, and filtering and sorting.

Usage: python benchmarks/campaign_page.py [--rows 14000] [--campaign campaign.json]
"""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from playwright.sync_api import CDPSession, sync_playwright

from npubook.model.campaign import CampaignRow, load_campaign
from npubook.report.html_pages import render_campaign_page

FRAME_COUNT = 120
SCROLL_STEPS = {"wheel": 120, "scrollbar drag": 1500}
"""The distance in pixels that each kind of scrolling moves per frame."""
SCROLL_SCRIPT = """async ([frameCount, step]) => {
  const durations = [], waitForFrame = () => new Promise(requestAnimationFrame);
  document.getElementById("table").scrollIntoView();
  let previousTime = await waitForFrame();
  while (durations.length < frameCount) {
    scrollBy(0, step);
    const time = await waitForFrame();
    durations.push(time - previousTime);
    previousTime = time;
  }
  return durations;
}"""
INTERACTION_SCRIPT = """async () => {
  const durations = {search: [], filter: [], sort: []}, getElement = (id) => document.getElementById(id);
  const measure = async (name, interact) => {
    const startTime = performance.now();
    interact();
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    durations[name].push(performance.now() - startTime);
  };
  const enterValue = (id, value) =>
    Object.assign(getElement(id), {value}).dispatchEvent(new Event("input", {bubbles: true}));
  for (const query of ["t", "to", "torch.", "torch.n", "1", ""]) {
    await measure("search", () => enterValue("search", query));
  }
  for (const id of ["coverage", "outcome", "version"]) {
    for (const value of [getElement(id).options[1].value, ""]) await measure("filter", () => enterValue(id, value));
  }
  for (const id of ["api", "api", "count", "version", "runs", "action"]) {
    await measure("sort", () => getElement(`sort-${id}`).click());
  }
  return durations;
}"""


def create_rows(row_count: int) -> list[CampaignRow]:
    """Return `row_count` rows in four versions and 60 modules, with names of varying length."""
    return [
        CampaignRow(
            api=f"torch.module{index // 4 % 60}.{'submodule.' * (index // 4 % 7)}function_{index // 4}",
            version=f"v2.{7 + index % 4}.0",
            status="active",
            coverage=("none", "partial", "full")[index % 3],
            outcome=("new_test", "issue_only")[index % 2],
            tests=index % 50,
            docs={"Atlas A2": True, "Atlas A3": index % 5 > 0, "Ascend 950DT": index % 3 > 0},
            verified={"A2": "passed", "A3": "failed"} if index % 11 == 0 else {},
            action="write_test",
        )
        for index in range(row_count)
    ]


def format_durations(milliseconds: Sequence[float]) -> str:
    """Return the median, the 95th percentile and the maximum of `milliseconds`."""
    percentile = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    return f"median {statistics.median(milliseconds):.1f} ms, p95 {percentile:.1f} ms, max {max(milliseconds):.1f} ms"


def read_main_thread_seconds(session: CDPSession) -> float:
    """Return the CPU time that the tasks of the page's main thread have used, which other load barely changes."""
    metrics = session.send("Performance.getMetrics")["metrics"]
    return next(float(metric["value"]) for metric in metrics if metric["name"] == "TaskDuration")


def main() -> None:
    """Render the page, open it at 1280 by 900 pixels, and print each measurement."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=14_000, help="the number of constructed rows")
    parser.add_argument("--campaign", type=Path, help="a campaign.json whose rows replace the constructed ones")
    arguments = parser.parse_args()
    rows = load_campaign(arguments.campaign).rows if arguments.campaign else create_rows(arguments.rows)
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        path = Path(directory, "campaign.html")
        path.write_text(render_campaign_page("today", rows, None), encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(path.as_uri())
        load_milliseconds = page.evaluate("performance.getEntriesByType('navigation')[0].duration")
        print(f"{len(rows)} rows, {path.stat().st_size / 1e6:.1f} MB, loaded in {load_milliseconds:.0f} ms")
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        for name, step in SCROLL_STEPS.items():
            start_seconds = read_main_thread_seconds(session)
            intervals = format_durations(page.evaluate(SCROLL_SCRIPT, [FRAME_COUNT, step]))
            cpu_milliseconds = (read_main_thread_seconds(session) - start_seconds) * 1000 / FRAME_COUNT
            print(f"frame interval, {name}: {intervals}; main thread {cpu_milliseconds:.1f} CPU ms per frame")
        for name, durations in page.evaluate(INTERACTION_SCRIPT).items():
            print(f"{name}, until painted: {format_durations(durations)}")


if __name__ == "__main__":
    main()
