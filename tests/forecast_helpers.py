"""Tiny repositories in the layouts of op-plugin and CANN. Their code and their dtype lists are invented.

On A2 and A3 they say:

| Overload | Forecast |
| --- | --- |
| `sin`, `sin.out`, `sin_` | float32, float16 and bfloat16, with at most 4 dimensions; A5 also takes float64 |
| `add.Tensor`, `add.out` | any promoted dtype but complex ones |
| `_coalesce` (sparse) | float32, float16 and int32 |
| `cos` | float64 is computed on the CPU without a warning; otherwise float32 and float16 |
| `tanh` | always computed on the CPU, with a warning |
| `tril` | op-plugin refuses more than 2 dimensions; CANN lacks its function |
"""

import os
from pathlib import Path

import pytest

from support import commit_files

REAL_OP_PLUGIN = os.environ.get("NPUBOOK_TEST_OP_PLUGIN", "")
REAL_CANN = [Path(path) for path in os.environ.get("NPUBOOK_TEST_CANN", "").split(os.pathsep) if path]
needs_real_sources = pytest.mark.skipif(
    not (REAL_OP_PLUGIN and REAL_CANN), reason="needs the clones NPUBOOK_TEST_OP_PLUGIN and NPUBOOK_TEST_CANN"
)

REGISTRY = """\
all_version: [v2.6, v2.7, v2.8]
official:
  - func: _coalesce(Tensor self) -> Tensor
    sparse: [v2.1, newest]

  - func: add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor
    op_api: all_version

  - func: add.out(Tensor self, Tensor other, *, Scalar alpha=1, Tensor(a!) out) -> Tensor(a!)
    op_api: all_version

  - func: cos(Tensor self) -> Tensor
    op_api: all_version

  - func: sin(Tensor self) -> Tensor
    op_api: all_version
    gen_opapi:
      out:
        size: self
        dtype: self
      exec: aclnnSin

  - func: sin.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)
    op_api: all_version
    gen_opapi:
      exec: aclnnSin, self, out

  - func: sin_(Tensor(a!) self) -> Tensor(a!)
    op_api: all_version
    gen_opapi:
      structured_inherit: sin.out

  - func: tanh(Tensor self) -> Tensor
    op_api: all_version

  - func: tril(Tensor self, int diagonal=0) -> Tensor
    op_api: all_version

custom: []
symint: []
"""
OP_PLUGIN_FILES = {
    "op_plugin/config/op_plugin_functions.yaml": REGISTRY,
    "op_plugin/ops/opapi/Add.cpp": """\
namespace op_api {
at::Tensor& add_out(const at::Tensor& self, const at::Tensor& other, const at::Scalar& alpha, at::Tensor& out) {
  EXEC_NPU_CMD(aclnnAdd, self, other, alpha, out);
  return out;
}

at::Tensor add(const at::Tensor& self, const at::Tensor& other, const at::Scalar& alpha) {
  at::Tensor sum = at::empty({0}, self.options().dtype(at::native::result_type(self, other)));
  return op_api::add_out(self, other, alpha, sum);
}
}
""",
    "op_plugin/ops/opapi/Trigonometry.cpp": """\
namespace op_api {
at::Tensor cos(const at::Tensor& self) {
  if (self.scalar_type() == at::kDouble) {
    return at::cos(self.cpu()).to(self.device());
  }
  at::Tensor cosine = at::empty_like(self);
  EXEC_NPU_CMD(aclnnCos, self, cosine);
  return cosine;
}

at::Tensor tanh(const at::Tensor& self) {
  TORCH_NPU_WARN_ONCE("tanh is computed on the host.");
  return at::tanh(self.cpu()).to(self.device());
}
}
""",
    "op_plugin/ops/opapi/Tril.cpp": """\
namespace op_api {
at::Tensor tril(const at::Tensor& self, int64_t diagonal) {
  TORCH_CHECK(self.dim() <= 2, "tril takes one matrix, not ", self.dim(), " dimensions");
  at::Tensor triangle = at::empty_like(self);
  EXEC_NPU_CMD(aclnnTril, self, diagonal, triangle);
  return triangle;
}
}
""",
    "op_plugin/ops/opapi/sparse/Coalesce.cpp": """\
namespace sparse {
SparseTensor _coalesce_sparse(const SparseTensor& self) {
  if (self._nnz() < 2) {
    return self.clone();
  }
  at::Tensor entries = self._values();
  at::Tensor merged = at::empty_like(entries);
  EXEC_NPU_CMD(aclnnCoalesceSparse, entries, merged);
  return merged;
}
}
""",
}


def format_cann_function(name, parameters, checks, accepted_dtypes):
    """Return the C++ of the aclnn function `name`, whose `checks` may refer to the list `ACCEPTED`."""
    dtypes = ", ".join(f"op::DataType::DT_{dtype}" for dtype in accepted_dtypes.split())
    return f"""\
static const std::initializer_list<op::DataType> ACCEPTED = {{{dtypes}}};

aclnnStatus {name}GetWorkspaceSize({parameters}, aclTensor* out, uint64_t* size, aclOpExecutor** executor) {{
  {checks}
  return ACLNN_SUCCESS;
}}
"""


_REJECT = "return ACLNN_ERR_PARAM_INVALID;"
_CHECK_SELF = f"OP_CHECK_DTYPE_NOT_SUPPORT(self, ACCEPTED, {_REJECT[:-1]});"
CANN_FILES = {
    "math/add/op_api/aclnn_add.cpp": format_cann_function(
        "aclnnAdd",
        "const aclTensor* self, const aclTensor* other, const aclScalar* alpha",
        f"if (!CheckType(op::PromoteType(self->GetDataType(), other->GetDataType()), ACCEPTED)) {_REJECT}",
        "FLOAT FLOAT16 BF16 DOUBLE INT8 INT16 INT32 INT64 UINT8 BOOL",
    ),
    "math/sin/op_api/aclnn_sin.cpp": format_cann_function(
        "aclnnSin",
        "const aclTensor* self",
        f"if (self->GetViewShape().GetDimNum() > 4) {_REJECT}\n"
        "  if (IsRegBase() && self->GetDataType() == op::DataType::DT_DOUBLE) return ACLNN_SUCCESS;\n"
        f"  {_CHECK_SELF}",
        "FLOAT FLOAT16 BF16",
    ),
    "math/cos/op_api/aclnn_cos.cpp": format_cann_function(
        "aclnnCos", "const aclTensor* self", _CHECK_SELF, "FLOAT FLOAT16"
    ),
    "math/coalesce_sparse/op_api/aclnn_coalesce_sparse.cpp": format_cann_function(
        "aclnnCoalesceSparse", "const aclTensor* self", _CHECK_SELF, "FLOAT FLOAT16 INT32"
    ),
}


def create_forecast_sources(directory, op_plugin_files=None, cann_files=None):
    """Commit the invented repositories under `directory`, and return the workspace settings that name them.

    `op_plugin_files` and `cann_files` hold the text of further or replaced files, by path.
    """
    op_plugin = commit_files(directory / "op-plugin", OP_PLUGIN_FILES | (op_plugin_files or {}))
    cann = commit_files(directory / "ops-math", CANN_FILES | (cann_files or {}))
    return {"op_plugin": op_plugin, "cann": [cann]}
