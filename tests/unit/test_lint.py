"""Delivered files add no violation of ruff's E and F rules."""

import ast

import pytest

from npubook.patching import strategies
from npubook.patching.source_file import UpstreamTestFile
from npubook.util import lint

BASE_TEXT = "import os\nimport sys\n\nprint(sys)\nimport torch\n\ntorch.ones(1)\n"


def test_fix_leaves_violations_of_base():
    text = BASE_TEXT.replace("import torch\n", "import torch\nimport math\n") + "math.floor(f'1')\n"
    assert [violation[:4] for violation in lint.find_new_violations(text, BASE_TEXT)] == ["E402", "F541"]
    expected_text = text.replace("import math", "import math  # noqa: E402").replace("f'", "'")
    assert lint.fix_new_violations(text, BASE_TEXT) == expected_text


def test_fix_keeps_import_with_side_effect():
    text = "import os\nfrom torch_npu.contrib import transfer_to_npu\n"
    assert lint.fix_new_violations(text) == "from torch_npu.contrib import transfer_to_npu  # noqa: F401\n"


def test_patch_removes_import_that_it_makes_unused():
    imports = "from torch.testing._internal.common_device_type import dtypes, onlyCUDA\n"
    test_source = "class T:\n    @onlyCUDA\n    @dtypes(1)\n    def test_a(self, device):\n        pass\n"
    test_file = UpstreamTestFile(imports + test_source, "T.test_a")
    text = test_file.apply_edits(next(strategies.EditSets(test_file, "torch.neg").generate_candidates()))
    assert "@onlyCUDAAndPRIVATEUSE1" in text
    assert lint.find_new_violations(text) == []


@pytest.mark.parametrize("arguments", ["3,", "3, ", "(3)", "(3),", "(\n  3\n),\n", "3,  # (size)\n", "(3, 4),", ""])
def test_device_argument_is_valid_after_any_last_argument(arguments):
    test_file = UpstreamTestFile(
        f"import torch\nclass T:\n    def test_a(self, device):\n        torch.randn({arguments}).neg()\n", "T.test_a"
    )
    tree = ast.parse(test_file.apply_edits(next(strategies.EditSets(test_file, "torch.neg").generate_candidates())))
    (statement,) = tree.body[1].body[0].body
    call = statement.value.func.value
    assert [ast.unparse(keyword) for keyword in call.keywords] == ["device=device"]
    assert len(call.args) == bool(arguments)


def test_fix_renames_unused_variable():
    assert lint.fix_new_violations("def f():\n    a = f()\n    a = 2\n") == "def f():\n    _a = f()\n    _a = 2\n"
