"""The monkey patches of the real torch_npu wheel."""

import pytest


def test_private_import_is_replaced_only_in_importing_module(torch_analysis):
    """torch_npu rebinds the helper in torch.optim.optimizer; clip_grad.py reaches it elsewhere."""
    if not torch_analysis.version.npu_package:
        pytest.skip("there is no torch_npu wheel for this platform")
    source = torch_analysis.analyze_source("torch.nn.utils.clip_grad_value_")
    assert "torch.utils._foreach_utils._get_foreach_kernels_supported_devices" in source.chain
    assert source.npu.replacements == ()
    source = torch_analysis.analyze_source("torch.optim.optimizer._default_to_fused_or_foreach")
    assert "torch.optim.optimizer._get_foreach_kernels_supported_devices" in [
        replacement.target for replacement in source.npu.replacements
    ]
