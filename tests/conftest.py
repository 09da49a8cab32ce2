import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from mock_cann import build_mock_cann, get_torch_npu_python
from npubook.execution import runner
from npubook.runtime.launcher.devices import RehearsalOptions
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.versions import Workspace
from shared_servers import SHARED_INTERPRETER, share_servers
from support import NPUBOOK_PROGRAM, TINY_TORCH, commit_files, link_rehearsal_builds, run_npubook, write_workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# With CI set, PyTorch's run_tests() imports xmlrunner, which is not installed.
os.environ.pop("CI", None)


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Give parallel workers one cache: $NPUBOOK_TEST_CACHE, or an empty one with the user's rehearsal device builds."""
    root = tmp_path_factory.getbasetemp()
    empty_directory = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "cache"
    link_rehearsal_builds(empty_directory)
    os.environ["NPUBOOK_CACHE"] = os.environ.get("NPUBOOK_TEST_CACHE") or str(empty_directory)


@pytest.fixture(scope="session", autouse=True)
def shared_processes(session_cache):
    """Fork the tasks and commands of all tests from one set of servers, which import torch on first use."""
    with SHARED_INTERPRETER.start_fork_servers() as fork_server, share_servers(fork_server):
        yield


@pytest.fixture
def private_processes(monkeypatch):
    """Make the test's commands and new interpreters start their own processes, by changing the environment."""
    monkeypatch.setenv("NPUBOOK_TEST_PRIVATE_PROCESSES", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test with its tier, and keep the tests that share an expensive fixture on one worker."""
    example_modules = {item.path for item in items if "examples" in item.fixturenames}
    for item in items:
        tier = item.path.parent.name
        item.add_marker(tier)
        group = "examples" if item.path in example_modules else f"{tier}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def torch_config():
    """The workspace with the real PyTorch v2.7.1 and its tests."""
    if "NPUBOOK_TEST_WORKSPACE" not in os.environ:
        pytest.fail("run the tests with scripts/test, which sets up PyTorch v2.7.1")
    return Path(os.environ["NPUBOOK_TEST_WORKSPACE"])


@pytest.fixture(scope="session")
def torch_analysis(torch_config):
    return VersionAnalysis(Workspace(torch_config).select_single_version("v2.7.1"))


@pytest.fixture(scope="session")
def tiny_clone(tmp_path_factory):
    """A git repository laid out like PyTorch: v1.0.0, and a main in which one definition moved and one was removed."""
    root = tmp_path_factory.mktemp("clone")
    commit_files(root, TINY_TORCH, tag="v1.0.0")
    changed_text = "# moved\n\n" + TINY_TORCH["torch/boxes.py"].replace("def old(", "def new(")
    commit_files(root, {"torch/boxes.py": changed_text})
    return root


@pytest.fixture
def source_only_config(tiny_clone, tmp_path):
    """A workspace of two versions without interpreters."""
    return write_workspace(tmp_path, pytorch=tiny_clone, versions={"v1.0.0": {}, "master": {"ref": "main"}})


@pytest.fixture
def create_suite_config(tmp_path):
    """Return a function that writes a workspace file for the real torch, with `files` as its test suite."""

    def create_config(files, **settings):
        for name, text in files.items():
            (tmp_path / "suite" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "suite" / name).write_text(text, encoding="utf-8")
        version = {"python": sys.executable, "tests": "suite", **settings.pop("version", {})}
        return write_workspace(tmp_path, versions={"v2.7.1": version}, **settings)

    return create_config


@pytest.fixture(scope="session")
def examples(torch_config, tmp_path_factory):
    """The README's example, run once: the output directory, and the records by API."""
    output_directory = tmp_path_factory.mktemp("examples")
    params = Path(__file__).parents[1] / "params" / "examples.yaml"
    arguments = ("run", "--config", torch_config, "--params", params, "--out", output_directory, "--json")
    result = run_npubook(*arguments, program=NPUBOOK_PROGRAM)
    assert result.code == 0, result.err
    return output_directory, {record["api"]: record for record in result.records}


@pytest.fixture(scope="session")
def torch_npu_interpreter(tmp_path_factory):
    """The interpreter with the real torch_npu wheel. Its `setup` script selects the mock of CANN."""
    python = get_torch_npu_python()
    return Interpreter(python, (build_mock_cann(tmp_path_factory.mktemp("cann"), python),))


MOCK_NPU = """
del REHEARSAL
__version__ = "2.7.1.mock"
npu.device_count, npu.set_device = lambda: 2, lambda index: None
npu.get_device_name = lambda index: os.environ.get("MOCK_SOC", "Ascend910B3")
npu.utils = type("utils", (), {"get_cann_version": lambda module: "9.1.mock"})
_ones = torch.ones
torch.ones = lambda *size, device=None, **options: _ones(*size, device=device and str(device)[:3], **options)
"""


@pytest.fixture(scope="session")
def rehearsal_device(session_cache):
    selection = runner.select_requested_device(
        Interpreter(Path(sys.executable)), "rehearsal", RehearsalOptions({"coalesce": ["float64"]})
    )
    assert selection.problem is None, selection.log
    return selection


@pytest.fixture(scope="session")
def mock_npu_setup(rehearsal_device, tmp_path_factory):
    """A `setup` script under which the rehearsal device reports itself as two NPUs."""
    root = shutil.copytree(rehearsal_device.variables["PYTHONPATH"], tmp_path_factory.mktemp("mock") / "site")
    with (root / "torch_npu" / "__init__.py").open("a") as file:
        file.write(MOCK_NPU)
    (root / "npu-smi").write_text("#!/bin/sh\necho '| npu-smi 25.2.0   Version: 25.2.0 |'\n")
    (root / "npu-smi").chmod(0o755)
    (root / "set_env.sh").write_text(f"export PYTHONPATH='{root}' PATH='{root}':$PATH\n")
    return root / "set_env.sh"
