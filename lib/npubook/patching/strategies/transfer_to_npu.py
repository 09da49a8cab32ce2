"""The strategy that imports `transfer_to_npu`, which redirects all CUDA calls of the process to the NPU."""

import re
from collections.abc import Iterator

from npubook.patching.source_file import TextEdit, UpstreamTestFile

_CAPABILITY_USAGE = re.compile(r"get_device_capability|SM\d+OrLater|PLATFORM_SUPPORTS_|\btf32_")
_CAPABILITY_STUB = """\
if torch.cuda.get_device_capability() is None:
    torch.cuda.get_device_capability = lambda device=None: (0, 0)"""


def import_transfer_to_npu(file: UpstreamTestFile) -> Iterator[TextEdit]:
    """Yield empty edits at the test of `file` that require the import of `transfer_to_npu`.

    If the file depends on the CUDA capability, which torch_npu reports as None, they also require a stub for it.
    """
    assert file.function_node
    position = file.function_node.lineno, 0
    yield TextEdit(position, position, "", "transfer_to_npu", (("torch_npu.contrib", "transfer_to_npu"),))
    if _CAPABILITY_USAGE.search(file.text):
        yield TextEdit(position, position, "", "capability", npu_statement=_CAPABILITY_STUB)
