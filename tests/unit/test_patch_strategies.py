"""The edits that move an upstream test to the NPU."""

import ast

import pytest

from npubook.model.run import LogFinding
from npubook.patching.source_file import UpstreamTestFile
from npubook.patching.strategies import EditSets, build_dtype_edits
from npubook.patching.strategies.device_arguments import creates_input_tensor
from support import create_run

FILE_HEADER = "import torch\nfrom torch import nn\n\n\nclass T(TestCase):\n"


def generate_edited_texts(body, decorator="", parameters=""):
    file = UpstreamTestFile(
        f"{FILE_HEADER}    {decorator}\n    def test_a(self{parameters}):\n        {body}\n", "T.test_a"
    )
    return [file.apply_edits(edit_set) for edit_set in EditSets(file, "torch.api").generate_candidates()]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = torch.ones(2); b = torch.ones(3); api(a)", 'a = torch.ones(2, device="npu"); b = torch.ones(3);'),
        ("s = '中文'; api(torch.ones(\n            2,\n        ))", '2,\n            device="npu",\n        ))'),
        ("api(nn.Sequential(nn.ReLU()))", "api(nn.Sequential(nn.ReLU()).npu())"),
        ("api(torch.Tensor([1])).numpy()", "api(torch.Tensor([1]).npu()).cpu().numpy()"),
        ("api(torch.ones(1, device='meta'), torch.ones(1))", "device='meta'), torch.ones(1, device=\"npu\"))"),
        ("api(torch.ones(1).cuda(), 'cuda:0')", 'api(torch.ones(1).to(NPU_OR_CUDA), f"{NPU_OR_CUDA}:0")'),
        ("torch.cuda.synchronize()", "torch.get_device_module(NPU_OR_CUDA).synchronize()"),
    ],
)
def test_first_edit_set_is_smallest(body, expected):
    assert expected in generate_edited_texts(body)[0]
    for text in generate_edited_texts(body):
        ast.parse(text)


def test_cuda_tests_are_kept_and_transfer_to_npu_is_last():
    first, *_, last = generate_edited_texts("api(torch.ones(1).cuda())", "@skipIf(not TEST_CUDA, 'no')")
    assert "not (TEST_CUDA or HAS_NPU)" in first
    assert "transfer_to_npu" not in first
    assert "    from torch_npu.contrib import transfer_to_npu  # noqa: F401\n" in last
    assert ".cuda())" in last
    generic = generate_edited_texts("api(torch.ones(1))", "@onlyCUDA", ", device")[1]
    for part in ("import onlyCUDAAndPRIVATEUSE1", "@onlyCUDAAndPRIV", "device=device"):
        assert part in generic


def test_previously_edited_file_gets_no_duplicate_definition():
    edited_text = generate_edited_texts("api('cuda')")[0] + "    def test_b(self):\n        api('cuda')\n"
    file = UpstreamTestFile(edited_text, "T.test_b")
    assert file.apply_edits(next(EditSets(file, "torch.api").generate_candidates())).count("NPU_OR_CUDA = ") == 1


def test_dtypes_decorator_drops_only_unsupported_dtypes():
    file = UpstreamTestFile(
        f"{FILE_HEADER}    @dtypes(*all_types())\n    def test_a(self, device, dtype): pass\n", "T.test_a"
    )
    results = {"test_a_npu_float64": "error", "test_a_npu_int8": "failed", "test_a_npu_float16": "passed"}
    run = create_run("npu", results=results, findings=(LogFinding(kind="unsupported_dtype", dtype="float64"),))
    assert build_dtype_edits(file, run, None)[0].text == "    @dtypesIfPRIVATEUSE1(torch.int8, torch.half)\n"


def select_edited_text(text, api="torch.api", keeps_cuda=False):
    file = UpstreamTestFile(text, "T.test_a")
    edited_text = file.apply_edits(EditSets(file, api).select_without_runs(moves_data=True, keeps_cuda=keeps_cuda))
    ast.parse(edited_text)
    return edited_text


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("api(torch.cuda.CUDAGraph())", "api((torch.npu.NPUGraph if HAS_NPU else torch.cuda.CUDAGraph)())"),
        ("api(f'cuda:{self.rank}')", "api(f'{NPU_OR_CUDA}:{self.rank}')"),
        ("api(self.x.cuda(self.rank))", "self.x.to(torch.device(NPU_OR_CUDA, self.rank))"),
        ("self.assertTrue(api().is_cuda)", "self.assertTrue(api().device.type == NPU_OR_CUDA)"),
        ("api('nccl', torch.ones(1))", "api(HCCL_OR_NCCL, torch.ones(1, device=NPU_OR_CPU))"),
        ("api(torch.ones(1), 'cuda')", "api(torch.ones(1), NPU_OR_CUDA)"),
        ("api(TEST_MULTIGPU)", "TEST_MULTIGPU or (HAS_NPU and torch.npu.device_count() > 1)"),
    ],
)
def test_edits_without_runs_redirect_cuda(body, expected):
    assert expected in select_edited_text(f"{FILE_HEADER}    def test_a(self):\n        {body}\n")


DISTRIBUTED_FILE = """\
import sys

import torch
import torch.distributed as c10d

if not c10d.is_nccl_available():
    sys.exit(0)

from torch.testing._internal.common_distributed import requires_nccl, skip_if_lt_x_gpu, with_comms


class T:
    @requires_nccl()
    @skip_if_lt_x_gpu(2)
    @with_comms
    def test_a(self):
        c10d.api(torch.cuda.get_device_capability())

    @requires_nccl()
    def test_b(self):
        pass
"""


def test_distributed_decorators_and_file_guard_accept_npu():
    text = select_edited_text(DISTRIBUTED_FILE)
    assert 'if not (c10d.is_nccl_available() or (hasattr(torch, "npu") and torch.npu.is_available())):' in text
    assert "@skipUnless(HAS_NPU or torch.distributed.is_nccl_available()" in text
    assert "@(skipIfUnsupportMultiNPU if HAS_NPU else skip_if_lt_x_gpu)(2)" in text
    assert "@(with_npu_comms if HAS_NPU else with_comms)" in text
    assert "noqa" not in text


def test_cuda_api_gets_transfer_to_npu_with_capability_stub():
    text = select_edited_text(DISTRIBUTED_FILE, api="torch.cuda.get_device_capability")
    assert "transfer_to_npu  # noqa: F401\n    if torch.cuda.get_device_capability() is None:\n" in text
    assert "c10d.api(torch.cuda.get_device_capability())" in text


@pytest.mark.parametrize(
    ("devices", "expected"),
    [('"cuda"', '("cuda", "npu")'), ("DEVICES", '("cpu", "cuda", "npu")'), ('"cpu"', 'only_for="cpu")')],
)
def test_only_for_gains_npu_if_it_lists_cuda(devices, expected):
    instantiation = f'DEVICES = ("cpu", "cuda")\ninstantiate_device_type_tests(T, globals(), only_for={devices})\n'
    assert expected in select_edited_text(f"{FILE_HEADER}    def test_a(self, device): pass\n{instantiation}")


def test_only_table_rows_of_api_are_moved():
    table = "EXAMPLES = [(Normal, torch.ones(1)), (Gamma, torch.ones(2))]\n"
    test = "    def test_a(self):\n        for cls, value in EXAMPLES:\n            cls(value).entropy()\n"
    file = UpstreamTestFile(FILE_HEADER + test + table, "T.test_a")
    edits = next(EditSets(file, "torch.distributions.Gamma.entropy").generate_candidates())
    assert '[(Normal, torch.ones(1)), (Gamma, torch.ones(2, device="npu"))]' in file.apply_edits(edits)


@pytest.mark.parametrize(("other_body", "is_moved"), [("pass", True), ("create_model()", False)])
def test_helper_data_is_moved_only_if_no_other_test_uses_it(other_body, is_moved):
    tests = f"    def test_a(self):\n        api(create_model())\n    def test_b(self):\n        {other_body}\n"
    text = f"{FILE_HEADER}{tests}def create_model():\n    return nn.Linear(1, 1)\n"
    file = UpstreamTestFile(text, "T.test_a")
    texts = map(file.apply_edits, EditSets(file, "torch.api").generate_candidates())
    assert any("nn.Linear(1, 1).npu()" in candidate for candidate in texts) == is_moved
    assert (".npu()" in select_edited_text(text)) == is_moved


def test_device_variable_of_the_file_is_used():
    header = f"device_type = torch.accelerator.current_accelerator().type\n{FILE_HEADER}"
    assert "device=device_type" in select_edited_text(f"{header}    def test_a(self):\n        api(torch.ones(1))\n")


@pytest.mark.parametrize(("statement", "expected"), [("api(M())", False), ("api(M())(torch.ones(1))", True)])
def test_parameter_of_a_module_is_no_input_tensor(statement, expected):
    module = "class M(nn.Module):\n    def __init__(self):\n        self.weight = torch.ones(1)\n"
    file = UpstreamTestFile(f"{FILE_HEADER}    def test_a(self):\n        {statement}\n{module}", "T.test_a")
    assert creates_input_tensor(file) == expected


REJECTED_FLOAT64 = (LogFinding(kind="unsupported_dtype", dtype="float64"),)


def test_rejected_hard_coded_double_becomes_float():
    file = UpstreamTestFile(
        f"{FILE_HEADER}    def test_a(self):\n        self.x.double().to(torch.float64)\n", "T.test_a"
    )
    edits = build_dtype_edits(file, create_run("npu", results={"test_a": "error"}, findings=REJECTED_FLOAT64), None)
    assert "self.x.to(FLOAT_OR_DOUBLE).to(FLOAT_OR_DOUBLE)" in file.apply_edits(edits)
    assert build_dtype_edits(file, create_run("npu", results={"test_a": "error"}), None) == []


@pytest.mark.parametrize(("device", "edit_count"), [("npu", 1), ("rehearsal", 0)])
def test_table_variant_is_skipped_only_with_npu_evidence(device, edit_count):
    file = UpstreamTestFile(f"{FILE_HEADER}    def test_a(self, device, dtype, op): pass\n", "T.test_a")
    results = {"test_a_neg_npu_float64": "error", "test_a_neg_npu_float32": "passed"}
    edits = build_dtype_edits(file, create_run(device, results=results, findings=REJECTED_FLOAT64), "neg")
    assert len(edits) == edit_count
    assert all('params["op"].formatted_name == "neg"' in edit.text and "[torch.float64]" in edit.text for edit in edits)
