"""`torch_npu.version`, which patches import and parse as a release number."""

from torch.version import __version__ as _torch_version

__version__ = f"{_torch_version.partition('+')[0]}+rehearsal"
