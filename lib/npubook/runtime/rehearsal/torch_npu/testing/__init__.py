"""Importing this directs PyTorch's device-generic tests to the rehearsal device, as `torch_npu.testing` does.

Only the npu variants are instantiated, even for a class with `only_for="cpu"`. Unlike the real module, this one has
no list of OpInfo tests to skip.
"""

import os

# These bind `onlyCUDA` and `TEST_CUDA` when imported, and must get the original values.
from torch.testing._internal import common_device_type, common_methods_invocations, common_utils

os.environ["PYTORCH_TESTING_DEVICE_FOR_CUSTOM"] = "privateuse1"
os.environ["PYTORCH_TESTING_DEVICE_EXCEPT_FOR"] = "cuda,cpu"
common_device_type.onlyCUDA = common_device_type.onlyPRIVATEUSE1
common_utils.TEST_CUDA = common_utils.TEST_PRIVATEUSE1
common_methods_invocations.OpInfo.supported_dtypes = lambda self, device_type: self.dtypes
