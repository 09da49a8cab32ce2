"""The rehearsal device's stub of torch_npu. It is installed under that name, with `device.cpp` compiled inside it.

Like torch_npu, it is loaded by `import torch` through the `torch.backends` entry point.
"""

import os

_autoload_setting = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1")
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # if this package is imported first, torch must not reimport it
import torch  # noqa: E402

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = _autoload_setting

from . import _C, kernels, npu  # noqa: E402, F401
from .version import __version__  # noqa: E402, F401

REHEARSAL = True


def _autoload() -> None:
    """Do nothing: torch calls this entry point, but importing the package has already registered the backend."""


torch.utils.rename_privateuse1_backend("npu")
torch._register_device_module("npu", npu)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
kernels.register_backend()
if torch.distributed.is_available():
    from . import distributed

    distributed.register_backend()
if os.environ.get("TORCH_TRANSFER_TO_NPU") == "1":
    from .contrib import transfer_to_npu  # noqa: F401
