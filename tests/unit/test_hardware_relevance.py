"""The rules for hardware relevance, on a small source tree and on given traces."""

import ast

import pytest

from npu_workspace_helpers import TORCH_FILES
from npubook.generation.trial_calls import merge_trace
from npubook.model.record import Record
from npubook.report.templating import Renderer
from npubook.source.stubs import classify_stub
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Workspace
from support import commit_files, write_workspace

HOST_MODULE = """
import torch

class Lamp:
    def switch_on(self):
        self.is_on = True

    def move_data(self):
        return self.is_xpu

def calls_callback(callbacks, key):
    selected = callbacks[key]
    return selected(1)

def calls_foreign_method(client):
    return client.lookup("key") + client.offset

def calls_host_method(lamp):
    lamp.switch_on()

def calls_xpu_method(lamp):
    lamp.move_data()

def returns_xpu_check(value):
    return value.is_xpu
"""
TENSOR_MODULE = """
from torch import Tensor

def scale(weight: Tensor): ...

def add(first, second):
    if first:
        return first + second
    return second * 2
"""
INTERFACE_MODULE = """
import abc
import warnings
from typing import NamedTuple

import torch
from torch import Tensor
from torch._C import _has_torch_function

class Stager:
    @abc.abstractmethod
    def stage(self, state): ...

    @abc.abstractmethod
    def reset(self): ...

class CopyingStager(Stager):
    def stage(self, state):
        return state.is_xpu

    def reset(self):
        self.count = 0

class Batch(NamedTuple):
    data: Tensor

def select_config(name):
    if not torch.cpu._is_vnni_supported():
        warnings.warn("slow")
    return name

def has_override(values):
    return _has_torch_function(values)

def iter_buffers(buffers) -> "Iterator[Tensor]":
    yield from buffers

def open_stream(path):
    return open(path)

def get_length(weight: Tensor):
    assert weight is not None, weight.device
"""
EMPTY_TRACE = {"operators": [], "natives": [], "device_calls": [], "decompositions": [], "call_count": 2}
ALL_LINES = ["torch/sums.py:8", "torch/sums.py:9"]


@pytest.fixture(scope="module")
def analyze_source(tmp_path_factory):
    root = tmp_path_factory.mktemp("relevance")
    files = {**TORCH_FILES, "torch/lamps.py": HOST_MODULE, "torch/stagers.py": INTERFACE_MODULE}
    files["torch/cpu.py"] = "def _is_vnni_supported():\n    return torch._C._cpu._is_avx512_vnni_supported()"
    files["torch/_C/__init__.pyi"] = files.get("torch/_C/__init__.pyi", "") + "\ndef _has_torch_function(args): ...\n"
    commit_files(root / "pytorch", {**files, "torch/sums.py": TENSOR_MODULE}, tag="v1.0.0")
    workspace = Workspace(write_workspace(root, pytorch="pytorch", versions={"v1.0.0": {}}))
    return VersionAnalysis(workspace.get_version("v1.0.0")).analyze_source


@pytest.mark.parametrize(
    ("name", "expected_verdict", "expected_kind"),
    [
        ("calls_callback", False, "callback"),
        ("calls_foreign_method", False, "opaque"),
        ("calls_host_method", False, "opaque"),
        ("calls_xpu_method", None, "unresolved"),
        ("returns_xpu_check", True, "device_check"),
    ],
)
def test_unknown_value_is_classified_by_context(analyze_source, name, expected_verdict, expected_kind):
    source = analyze_source(f"torch.lamps.{name}")
    assert source.hardware_related is expected_verdict
    assert [finding.kind for finding in source.findings] == [expected_kind]


@pytest.mark.parametrize(
    ("name", "is_related", "expected"),
    [
        ("Stager.stage", True, "自带的实现 `CopyingStager.stage` 的调用链中有设备判断"),
        ("Stager.reset", False, "子类的实现是否使用设备由子类决定"),
        ("Batch.count", False, "这些比较由张量的运算完成"),
        ("select_config", False, "除 `torch.cpu._is_vnni_supported` 等 C++ 依赖外"),
        ("has_override", False, "除 `torch._C._has_torch_function` 等 C++ 依赖外"),
    ],
)
def test_verdict_states_its_limits(analyze_source, name, is_related, expected):
    api = f"torch.stagers.{name}"
    record = Record(api=api, asked=api, version="v1.0.0", source=analyze_source(api))
    assert (record.source.hardware_related, record.source.pure_python) == (is_related, not is_related)
    assert expected in Renderer().get_macros("source").render_hardware_argument(record)


@pytest.mark.parametrize(
    ("name", "is_related"), [("iter_buffers", True), ("get_length", False), ("open_stream", False)]
)
def test_tensor_result_counts_but_an_assertion_message_or_a_file_stream_does_not(analyze_source, name, is_related):
    assert analyze_source(f"torch.stagers.{name}").hardware_related is is_related


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ("def _jit_override_fusion_on_cpu(flag: _bool): ...", "host_call"),
        ("def _jit_can_fuse() -> _bool: ...", "host_call"),
        ("def _set_deterministic(flag: _bool): ...", "device_path"),
        ("def _iter_lines() -> Generator[str, None, None]: ...", "host_call"),
        ("def _jit_set_hook(hook: Any): ...", "native_call"),
    ],
)
def test_stub_is_host_code_unless_it_names_a_device_or_selects_kernels(declaration, expected):
    node = ast.parse(declaration).body[0]
    assert classify_stub(f"torch._C.{node.name}", [node]) == expected


def test_accessor_of_tensors_is_no_compute_api_unless_it_runs_an_operator(analyze_source):
    source = analyze_source("torch.stagers.iter_buffers")
    assert source.copy_with(observed_ops=()).is_non_compute
    assert not source.copy_with(observed_ops=("aten::add",)).is_non_compute


def test_doubt_recommends_related_if_candidate_checks_device(analyze_source):
    doubt = analyze_source("torch.lamps.calls_xpu_method").hardware_doubt
    assert (doubt.location.code, doubt.recommended) == ("lamp.move_data()", True)


@pytest.mark.parametrize(
    ("device", "changes", "expected_verdict"),
    [
        ("rehearsal", {}, False),
        ("cpu", {}, None),
        ("rehearsal", {"executed_lines": ALL_LINES[:1]}, None),
        ("rehearsal", {"natives": ["torch._C.StorageBase.nbytes"]}, None),
        ("rehearsal", {"operators": ["aten::unbind"]}, None),
        ("rehearsal", {"operators": ["aten::add"]}, True),
        ("rehearsal", {"device_calls": ["torch.accelerator.synchronize"]}, True),
    ],
)
def test_trace_decides_only_if_every_unresolved_line_ran(analyze_source, device, changes, expected_verdict):
    trace = {**EMPTY_TRACE, "executed_lines": ALL_LINES, **changes}
    source = merge_trace(analyze_source("torch.sums.add"), trace, device)
    assert source.hardware_related is expected_verdict
    assert (source.hardware_doubt is None) is (expected_verdict is not None)


def test_doubt_moves_to_unexecuted_line(analyze_source):
    trace = {**EMPTY_TRACE, "executed_lines": ALL_LINES[:1]}
    source = merge_trace(analyze_source("torch.sums.add"), trace, "rehearsal")
    assert source.trial.unexecuted == (source.hardware_doubt.location,)
    assert source.hardware_doubt.location.code == "return second * 2"
