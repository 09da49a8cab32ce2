"""`npubook lab` in a browser, with the real torch."""

import contextlib
import os
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from npubook import load_record
from support import needs_chromium, open_browser_page, save_screenshot

VERIFY_CELL = """\
%%verify --device cpu
def test_twice(self):
    storage = torch.UntypedStorage(3, device=device_type)
    self.assertIs(storage.untyped().untyped(), storage)
"""


@contextlib.contextmanager
def start_lab(config, directory):
    """Yield the URL of a JupyterLab server that keeps its state and its output under `directory`."""
    command = [
        sys.executable,
        "-m",
        "npubook",
        "lab",
        "--config",
        config,
        "--out",
        directory / "输出 out",
        "--no-browser",
    ]
    variables = {f"JUPYTER_{name}_DIR": str(directory / "jupyter") for name in ("CONFIG", "DATA", "RUNTIME")}
    variables |= {"JUPYTERLAB_WORKSPACES_DIR": str(directory / "jupyter"), "LANG": "C"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True, "env": os.environ | variables}
    with subprocess.Popen([*command, "--port", "0", "torch.UntypedStorage.untyped"], **options) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def follow_report_links(page, origin):
    """Follow the link that `export` displayed and the links between the pages, in JupyterLab's viewer and in a tab."""
    page.locator(".jp-OutputArea-output a", has_text="Issue").last.click()
    viewer = page.frame_locator(".jp-HTMLViewer iframe")
    viewer.get_by_role("button", name="复制 Issue").wait_for()
    viewer.get_by_role("link", name="全部 API").click()
    viewer.get_by_role("link", name="v2.7.1").click()
    viewer.locator("h3", has_text="逐个判定").wait_for()
    save_screenshot(page, "lab-report")
    page.goto(f"{origin}/files/index.html", referer=f"{origin}/lab")
    page.get_by_role("link", name="v2.7.1").click()
    page.get_by_role("link", name="Issue", exact=True).click()
    page.get_by_role("button", name="复制 Issue").wait_for()
    # Another HTML file keeps Jupyter's sandbox, and a page's policy allows no other script.
    policies = [
        page.request.get(f"{origin}/files/{name}", headers={"Referer": origin}).headers["content-security-policy"]
        for name in ("other.html", "index.html")
    ]
    assert "sandbox" in policies[0]
    assert policies[1].startswith("default-src 'none'; script-src 'sha256-")


@needs_chromium
def test_lab_runs_notebook_and_adds_verify_cell_to_issue(create_suite_config, tmp_path):
    config = create_suite_config({"test_none.py": ""})
    with start_lab(config, tmp_path) as url:
        origin = url.partition("/lab")[0]
        (tmp_path / "输出 out/other.html").write_text("<p>Not a report</p>")
        with open_browser_page((origin, "data:", "blob:"), viewport={"width": 1300, "height": 1000}) as page:
            page.set_default_timeout(90_000)
            page.goto(url)
            page.locator("#jp-main-statusbar >> text=| Idle").wait_for()
            page.click(".lm-MenuBar-itemLabel >> text=Run")
            page.click(".lm-Menu-itemLabel >> text='Run All Cells'")
            page.locator(".jp-OutputArea-output >> text=记录已保存").wait_for()
            page.click(".jp-Notebook-footer")
            page.locator(".jp-Cell.jp-mod-active:not(:has-text('show.saved')) .cm-content").fill(VERIFY_CELL)
            page.keyboard.press("Shift+Enter")
            page.locator(".jp-OutputArea-output", has_text="test_twice").last.wait_for(state="attached")
            assert "Jupyter news" not in page.inner_text("body")
            save_screenshot(page, "lab")
            follow_report_links(page, origin)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="403"):
            opener.open(f"{origin}/api/contents")
        assert "/login" in opener.open(f"{origin}/files/index.html").url
    (issue,) = tmp_path.glob("输出 out/*/issue.md")
    assert "def test_twice(self):" in issue.read_text(encoding="utf-8")
    assert load_record(issue.with_name("v2.7.1") / "record.json").runs[-1].results["test_twice"] == "passed"
    assert "def test_twice" in next(tmp_path.glob("params/notes/*.py")).read_text()
