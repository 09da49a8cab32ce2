"""The manual: its links, and its agreement with the code."""

import functools
import re
import runpy
import tomllib
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from npubook.cli import main
from npubook.execution.host_errors import find_host_error

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "lib" / "npubook"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "outputs" / "README.md"])
MARKDOWN = MarkdownIt().enable("table")


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def list_link_targets(page):
    """Return the targets of the links and images in `page` that have no URL scheme."""
    tokens = [child for token in MARKDOWN.parse(page.read_text(encoding="utf-8")) for child in token.children or ()]
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens]
    return [target for target in targets if target and "://" not in target]


@functools.cache
def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    tokens = MARKDOWN.parse(page.read_text(encoding="utf-8"))
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_documented_options(command_name):
    """Return the options that the table in `commands.md` lists for `command_name`."""
    options = set()
    for option_cell, command_cell in re.findall(r"(?m)^\| (`--.*?) \| (.*?) \| ", read_page("commands.md")):
        if (f"`{command_name}`" in command_cell) != command_cell.startswith("all but"):
            options.update(re.findall(r"`(--[\w-]+)", option_cell))
    return options


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_resolve(page):
    for target in list_link_targets(page):
        relative_path, _, anchor = target.partition("#")
        target_path = page.parent / relative_path if relative_path else page
        assert target_path.exists(), target
        if anchor:
            assert anchor in list_anchors(target_path), target


@pytest.mark.parametrize("readme", ["README.md", "README.zh.md"])
def test_readme_links_every_page(readme):
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    assert pages - set(list_link_targets(ROOT / readme)) == set()


def test_record_reference_is_current():
    generate_reference = runpy.run_path(str(ROOT / "scripts" / "record_reference.py"))["generate_reference"]
    assert read_page("record.md") == generate_reference(), "run `python scripts/record_reference.py`"


@pytest.mark.parametrize("command_name", sorted(main.commands))
def test_command_reference_matches_command(command_name):
    options = [parameter for parameter in main.commands[command_name].params if isinstance(parameter, click.Option)]
    assert re.search(rf"`npubook {command_name}[ `]", read_page("commands.md"))
    assert list_documented_options(command_name) == {option.opts[0] for option in options if not option.hidden}


def test_tutorials_show_identical_code_blocks():
    english, chinese = (re.findall(r"(?s)```.*?```", read_page(name)) for name in ("tutorial.md", "tutorial.zh.md"))
    assert english
    assert english == chinese


def test_troubleshooting_quotes_existing_messages():
    source = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    messages = re.findall(r"(?m)^\| `(.+?)`", read_page("troubleshooting.md"))
    assert messages
    assert [message for message in messages if message not in source and not find_host_error(message)] == []


def test_architecture_layers_match_import_contract():
    configuration = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layers = configuration["tool"]["importlinter"]["contracts"][0]["layers"][1:]  # without `__main__`
    expected = [(str(number), name) for number, layer in enumerate(layers, 1) for name in layer.split(" | ")]
    assert re.findall(r"(?m)^\| (\d+) \| `(\w+)`", read_page("architecture.md")) == expected


def test_architecture_names_existing_paths():
    paths = re.findall(r"`((?:[a-z_.\d]+/)+[\w.-]*)`", read_page("architecture.md"))
    assert paths
    assert [path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())] == []
