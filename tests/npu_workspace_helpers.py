"""A workspace of three miniature PyTorch releases and a miniature torch_npu."""

from support import TINY_TORCH, commit_files, run_git, write_workspace

NATIVE_FUNCTIONS_YAML = """\
- func: spin(Tensor self) -> Tensor
  variants: function, method
  structured_delegate: spin.out

- func: spin.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)
  dispatch:
    CPU, CUDA: spin_out

- func: twirl(Tensor self) -> Tensor
  variants: method

- func: whirl(Tensor self) -> Tensor
  variants: method
  dispatch:
    # a comment
    CPU: whirl_cpu

- func: curl(Tensor self) -> Tensor
  variants: method
  dispatch:
    SparseCPU: curl_sparse
    CompositeExplicitAutograd: curl_default
"""
TORCH_FILES = {
    **TINY_TORCH,
    "aten/src/ATen/native/native_functions.yaml": NATIVE_FUNCTIONS_YAML,
    "torch/_C/__init__.pyi.in": "class TensorBase:\n    def weigh(self): ...\ndef _hum(on: bool) -> None: ...\n",
    "torch/csrc/variable.cpp": (
        'static PyMethodDef THPStorage_methods[] = {\n  {"weigh", THPStorage_weigh, METH_NOARGS, nullptr}};\n'
        'PyMethodDef variable_methods[] = {\n  {"weigh",\n   THPVariable_weigh, METH_NOARGS, nullptr}};\n'
        'void init(py::module m) {\n  m.def(\n    "_hum", &hum);\n}\n'
    ),
    "torch/cuda/__init__.py": "def tick():\n    return 1\n\ndef tock():\n    return 2\n",
    "torch/steps.py": "def helper():\n    return 1\n\ndef step(a):\n    return helper()\n\nstride = step\n",
    "torch/reexport.py": "from torch.steps import step\n",
}
TORCH_NPU_FILES = {
    "torch_npu/__init__.py": "",
    "torch_npu/npu/__init__.py": '__all__ = ["tick"]\nfrom .utils import tick\n',
    "torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml": (
        "custom:\n- func: whirl(Tensor self) -> Tensor\n"
        "supported:\n- device_check: NoCheck\n  func: spin.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)\n"
    ),
    "torch_npu/utils/boxes.py": (
        "import torch\nfrom torch import steps as s\n\ndef patch():\n"
        "    torch.Box.open = None\n    setattr(s, 'helper', None)\n    torch.Box.npu = None\n"
        "    torch.reexport.step = None\n"
    ),
    "torch_npu/contrib/transfer_to_npu.py": "import torch\nnames = ['old']\n_device_wrapper(torch, names)\n",
}


def write_npu_workspace(root):
    """Create both repositories under `root`, and return the path of their workspace file."""
    commit_files(root / "pytorch", TORCH_FILES, tag="v1.0.0")
    commit_files(
        root / "pytorch", {"torch/steps.py": "\n" + TORCH_FILES["torch/steps.py"].replace("1", "2")}, tag="v1.1.0"
    )
    commit_files(root / "pytorch", {"torch/steps.py": "def step(a, b=0):\n    return b\n"}, tag="v1.2.0")
    commit_files(root / "ascend", TORCH_NPU_FILES, branch="master")
    run_git(root / "ascend", "commit", "-q", "--allow-empty", "-m", "test: cover torch.boxes.Crate.open")
    run_git(root / "ascend", "commit", "-q", "--allow-empty", "-m", "test: other\n\nIt also calls torch.old once.")
    versions = {"v1.0.0": {}, "v1.1.0": {}, "v1.2.0": {}}
    return write_workspace(root, pytorch="pytorch", torch_npu="ascend", versions=versions)
