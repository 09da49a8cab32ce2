"""The names of device APIs and their NPU forms."""

import pytest

from npubook.runtime.device_apis import always_uses_device, get_called_form, is_device_api


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("torch.cuda.memory.memory_allocated", "torch.npu.memory_allocated"),
        ("torch.cuda.CUDAGraph.replay", "torch.npu.NPUGraph.replay"),
        ("torch.cuda.amp.grad_scaler.GradScaler", "torch.npu.amp.GradScaler"),
        ("torch.Tensor.is_cuda", "torch.Tensor.is_npu"),
        ("torch.accelerator.synchronize", "torch.accelerator.synchronize"),
        ("torch.random.seed", "torch.random.seed"),
        ("torch.backends.cuda.is_built", "torch.backends.cuda.is_built"),
    ],
)
def test_script_calls_npu_form_only_on_npu_without_redirection(api, expected):
    assert get_called_form(api, "", "npu") == expected
    assert get_called_form(api, "", "cuda") == api
    assert get_called_form(api, "from torch_npu.contrib import transfer_to_npu", "npu") == api


@pytest.mark.parametrize("api", ["torch.monitor.Event", "torch.StreamObjType", "torch.cpu.synchronize", "torch.amax"])
def test_similar_name_is_not_device_api(api):
    assert not is_device_api(api)


@pytest.mark.parametrize("api", ["torch.Tensor.get_device", "torch.Tensor.is_cuda", "torch.Generator.manual_seed"])
def test_api_that_accepts_cpu_data_does_not_prove_device_use(api):
    assert is_device_api(api)
    assert not always_uses_device(api)
