"""Sample inputs and helpers that several test files share."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from npubook.model.run import Run
from npubook.runtime.directories import get_cache_directory
from shared_servers import get_shared_servers

ROOT = Path(__file__).parents[1]
NPUBOOK_PROGRAM = (sys.executable, "-m", "npubook")
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the reference data in ../shared")
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

UPSTREAM_TEST = """\
import torch
from torch.testing._internal.common_utils import TestCase


class TestNeg(TestCase):
    def test_neg(self):
        self.assertEqual(torch.ones(3).neg().tolist(), [-1, -1, -1])
"""

TINY_TORCH = {
    "torch/__init__.py": "from torch.boxes import Box, Crate, old\nfrom torch._tensor import Tensor\n",
    "torch/_tensor.py": "import torch\n\nclass Tensor(torch._C.TensorBase):\n    pass\n",
    "torch/_C/__init__.pyi.in": "class TensorBase:\n    ndim: int\n    ${tensor_method_hints}\n",
    "aten/src/ATen/native/native_functions.yaml": (
        "- func: spin(Tensor self) -> Tensor\n  variants: function, method\n"
    ),
    "torch/boxes.py": '''\
class _Base:
    def open(self):
        """Open the <b>box</b> | now."""
        return self

class Box(_Base):
    pass

class Crate:
    def open(self):
        return Box()

def old():
    return 1
''',
    "test/test_boxes.py": """\
import torch

class TestBoxes:
    def test_crate(self):
        torch.Crate().open()

    def test_spin(self):
        self.assertEqual(torch.Tensor().spin(), 1)
""",
}


def run_git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    command = ["git", *identity, "-C", str(root), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit_files(root, files, tag=None, branch="main"):
    """Commit `files` (text by path) in the repository `root`, which is created if necessary, and return `root`."""
    root.mkdir(exist_ok=True)
    if not (root / ".git").exists():
        run_git(root, "init", "-q", "-b", branch)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-q", "-m", "change")
    if tag:
        run_git(root, "tag", tag)
    return root


def write_workspace(directory, **settings):
    """Write `settings` to `directory`/npubook.yaml, and return its path."""
    path = directory / "npubook.yaml"
    path.write_text(json.dumps(settings, default=str, ensure_ascii=False), encoding="utf-8")
    return path


@dataclass
class CommandResult:
    """The exit code and the output of a finished command."""

    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run_npubook(*arguments, cwd=None, program=None, **variables):
    """Run `npubook`, or else `program`, with `arguments` and the extra environment `variables`; capture its output.

    Without `program` and `variables`, the command is forked from the shared batch server if that applies.
    """
    arguments = list(map(str, arguments))
    if not (program or variables) and (servers := get_shared_servers()):
        with contextlib.chdir(cwd or "."):
            process = servers.run_command(arguments)
        assert process, f"the batch server exited while it ran {arguments}"
    else:
        command = [*(program or NPUBOOK_PROGRAM), *arguments]
        process = subprocess.run(command, capture_output=True, cwd=cwd, env=os.environ | variables)
    return CommandResult(process.returncode, process.stdout.decode(), process.stderr.decode())


def format_docs_entry(name, marks="✔✔✘", note=""):
    """Return the support entry of `name`, with one character of `marks` for each of A2, A3 and 950."""
    rows = zip(("Atlas A2 训练系列产品", "Atlas A3 训练系列产品", "Ascend 950DT"), marks, strict=True)
    table = "".join(f"| <term>{hardware}</term> | {mark} |\n" for hardware, mark in rows)
    return (
        f'### {name}\n\n<div style="margin-left: 2em">\n\n**原生文档**：[{name}](page.html)\n\n**支持情况**：\n\n'
        f"| 硬件 | 是否支持 |\n| ---- | :----: |\n{table}\n{note and f'**限制与说明**： {note}'}\n\n</div>\n\n"
    )


@contextlib.contextmanager
def launch_browser():
    """Yield a Chromium browser."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextlib.contextmanager
def open_browser_page(allowed_prefixes=("file:", "data:"), browser=None, **options):
    """Yield a page of `browser`, or of a new one. Fail if it logs an error or requests a URL of another prefix."""
    with contextlib.nullcontext(browser) if browser else launch_browser() as active_browser:
        page = active_browser.new_page(**options)
        errors = []

        def filter_request(route):
            if route.request.url.startswith(allowed_prefixes):
                route.continue_()
            else:
                errors.append(route.request.url)
                route.abort()

        page.route("**", filter_request)
        page.on("console", lambda message: errors.extend([message.text] * (message.type == "error")))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


def save_screenshot(page, name):
    """Save the viewport of `page` as `name`.png in the directory $NPUBOOK_SCREENSHOTS, if that is set."""
    if directory := os.environ.get("NPUBOOK_SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png")


def create_run(device, soc=None, script_hash="a", **changes):
    """Return a passed run of one test on `device`, with the fields in `changes` replaced."""
    environment = {"torch": "2.7.1", **({"device_name": soc} if soc else {})}
    defaults = {"subject": "t.py", "command": "", "started": "", "results": {}, "log": "", "tests": 1}
    values = {"status": "passed", "used_device": device != "cpu", **defaults, **changes}
    return Run(device=device, script_hash=script_hash, environment=environment, **values)


def link_rehearsal_builds(cache_directory):
    """Make `cache_directory` share the current cache's builds of the rehearsal device, which take a minute each."""
    builds = get_cache_directory() / "rehearsal"
    cache_directory.mkdir(parents=True, exist_ok=True)
    if builds.is_dir():
        with contextlib.suppress(FileExistsError):
            (cache_directory / "rehearsal").symlink_to(builds.resolve())
