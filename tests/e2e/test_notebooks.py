"""The notebooks under papermill with a real kernel, and their HTML pages in a browser."""

import sys

import pytest

from npubook import load_record
from support import ROOT, needs_chromium, open_browser_page, run_npubook


def run_papermill(notebook, directory, *parameters):
    source, target = ROOT / "notebooks" / f"{notebook}.ipynb", directory / f"{notebook}.ipynb"
    return run_npubook(source, target, *parameters, cwd=directory, program=(sys.executable, "-m", "papermill"))


def test_papermill_produces_same_record_as_command(torch_config, examples, tmp_path):
    api = "torch.UntypedStorage.untyped"
    parameters = ("-p", "api", api, "-p", "config", torch_config, "-p", "out", "results")
    result = run_papermill("investigate", tmp_path, *parameters, "-p", "version", "v2.7.1")
    assert result.code == 0, result.err
    result = run_papermill("issue", tmp_path, *parameters)
    assert result.code == 0, result.err
    (path,) = tmp_path.rglob("record.json")
    record, expected = load_record(path).model_dump(mode="json"), examples[1][api]
    for field in ("source", "search", "plan"):
        assert record[field] == expected[field], field
    assert (tmp_path / "results" / record["plan"]["issue"]).exists()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (("-p", "api", "torch.abs", "-p", "version", "2.10"), "version must be text, not 2.1"),
        (("-p", "apl", "torch.abs"), "no API was given"),
    ],
)
def test_papermill_rejects_coerced_or_missing_parameter(tmp_path, parameters, message):
    result = run_papermill("investigate", tmp_path, *parameters)
    assert result.code != 0
    assert message in result.err


def test_investigation_does_not_import_torch(torch_config, tmp_path):
    code = (
        "import sys, npubook\n"
        f"npubook.Investigation('torch.UntypedStorage.untyped', config={str(torch_config)!r}).run()\n"
        "print('torch' in sys.modules)"
    )
    assert run_npubook(code, cwd=tmp_path, program=(sys.executable, "-c")).out == "False\n"


@needs_chromium
def test_html_pages_have_valid_links_and_no_external_requests(examples):
    with open_browser_page(permissions=["clipboard-read", "clipboard-write"]) as page:
        page.goto((examples[0] / "index.html").as_uri())
        links = page.eval_on_selector_all("a", "links => links.map(link => link.href)")
        assert len(links) == 6
        for link in links:
            page.goto(link)
            assert page.locator("h2", has_text="六、功能验证").is_visible()
            assert page.locator("table").first.locator("th").all_inner_texts()[4:8] == ["方案", "A2", "A3", "A5"]
            assert len(page.content().encode()) < 150_000 + 1500 * page.locator(".site").count()
        page.goto(next(link for link in links if "untyped-" in link and "investigate" in link))
        assert page.locator(".linenos").all_inner_texts() == ["414", "415"]
        page.goto(next(link for link in links if "tolist-" in link and "issue" in link))
        page.click("text=复制 Issue")
        (issue,) = examples[0].glob("*tolist-*/issue.md")
        assert page.evaluate("navigator.clipboard.readText()") == issue.read_text(encoding="utf-8")
