"""The `use_jit_script` flag of `torch_npu.utils`, which upstream patches set."""

import types

_dynamo = types.SimpleNamespace(use_jit_script=False)
