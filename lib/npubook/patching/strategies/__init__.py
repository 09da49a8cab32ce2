"""The strategies that move an upstream test's data to the NPU, and the order in which they are tried.

Each strategy module returns `TextEdit`s that name the imports they need. A test that uses CUDA behaves as before on a
host without an NPU.
"""

import ast
import re
from collections.abc import Iterator

from npubook.model.names import ApiName
from npubook.patching.source_file import NPU_LITERAL, NPU_OR_CPU, TextEdit, UpstreamTestFile
from npubook.patching.strategies import device_arguments
from npubook.patching.strategies.cuda_devices import replace_cuda_devices
from npubook.patching.strategies.cuda_guards import extend_cuda_guards, extend_only_for
from npubook.patching.strategies.distributed import replace_nccl
from npubook.patching.strategies.dtypes import (
    build_dtype_edits,
    build_skip_decorator,
    get_tested_dtypes,
    get_unsupported_dtypes,
)
from npubook.patching.strategies.transfer_to_npu import import_transfer_to_npu

__all__ = ["EditSets", "build_dtype_edits", "build_skip_decorator", "get_tested_dtypes", "get_unsupported_dtypes"]

_CUDA_SPECIFIC_API = re.compile(r"(?i)cuda|nccl")
_DEVICE_VARIABLE_DEFINITION = re.compile(r"(?m)^(device_type|NPU_OR_CPU) = .*(accelerator|npu)")


class EditSets:
    """The alternative sets of edits that may make the test in `file` use the API `api` on the NPU."""

    def __init__(self, file: UpstreamTestFile, api: str) -> None:
        """Find the nodes of the test and of its helpers, and the edits of the test's guards and CUDA devices."""
        assert file.function_node
        self._file, self._api = file, ApiName(api)
        self._test_nodes = nodes = list(ast.walk(file.function_node))
        self._helper_nodes = [node for helper in file.find_helpers() for node in ast.walk(helper)]
        self._guard_edits = [*extend_cuda_guards(file, nodes), *extend_only_for(file)]
        self._cuda_edits = [*self._guard_edits, *replace_nccl(file, nodes), *replace_cuda_devices(file, nodes)]
        takes_device = any(parameter.arg == "device" for parameter in file.function_node.args.args)
        self._helper_device = self._select_device_expression(takes_device)
        self._device = "device" if takes_device else self._helper_device

    def _select_device_expression(self, takes_device: bool) -> str:
        """Return the device for code without a `device` parameter: the file's variable, or else the literal `"npu"`.

        A test that uses CUDA or `takes_device` must still run on other devices, and gets `NPU_OR_CPU` instead.
        """
        if definition := _DEVICE_VARIABLE_DEFINITION.search(self._file.text):
            return definition[1]
        return NPU_OR_CPU if takes_device or self._cuda_edits or self._adapt_helper_cuda() else NPU_LITERAL

    def generate_candidates(self) -> Iterator[list[TextEdit]]:
        """Yield the sets to try in runs, the smallest first.

        They adapt the test's CUDA usage, and with it in turn: the API's inputs, all data in the test, the API's rows in
        tables, `device="cpu"` arguments, and the test's helpers. The last set imports `transfer_to_npu` instead.
        No set moves data that other tests use, since they would then mix devices.
        """
        file, cuda_edits = self._file, self._cuda_edits
        if cuda_edits:
            yield cuda_edits
        api_inputs = device_arguments.collect_api_inputs(file, self._api.short_name)
        for nodes in (api_inputs, self._test_nodes):
            if move_edits := self._move_test_data(nodes):
                yield [*cuda_edits, *move_edits]
        class_names = [name for name in self._api.parts[-2:-1] if name[0].isupper() and name != "Tensor"]
        rows = device_arguments.collect_table_rows(file, [self._api.short_name, *class_names])
        row_edits = list(device_arguments.move_data_to_device(file, rows, self._helper_device))
        if row_edits and not any(map(file.is_in_shared_code, row_edits)):
            yield [*cuda_edits, *row_edits]
            yield [*cuda_edits, *row_edits, *move_edits]
        move_edits += device_arguments.replace_cpu_strings(self._test_nodes, self._device)
        yield [*cuda_edits, *move_edits]
        if helper_cuda_edits := self._adapt_helper_cuda():
            yield [*cuda_edits, *helper_cuda_edits]
        yield [*cuda_edits, *move_edits, *helper_cuda_edits, *(self._move_helper_data() or ())]
        if transfer_edits := self._import_transfer():
            yield transfer_edits

    def select_without_runs(self, moves_data: bool, keeps_cuda: bool) -> list[TextEdit]:
        """Return the set that is likeliest to work, judged from the source; empty if there is nothing to edit.

        A test that uses CUDA keeps its CPU data, which is usually a reference. In any other test, if `moves_data`, the
        data of the test and of its helpers moves to the device, unless other tests use some of it. `keeps_cuda`
        redirects CUDA with `transfer_to_npu`.
        """
        cuda_edits = [*self._cuda_edits, *self._adapt_helper_cuda()]
        if keeps_cuda and cuda_edits and not re.search("(?i)cuda|gpu", ast.unparse(self._test_nodes[0])):
            return []  # the CPU variant of a test whose helpers also serve a CUDA variant
        # Only `transfer_to_npu` keeps the call of a CUDA API. An existing import makes other CUDA edits unnecessary.
        if _CUDA_SPECIFIC_API.search(self._api) or (
            cuda_edits and (keeps_cuda or "transfer_to_npu" in self._file.text)
        ):
            return self._import_transfer()
        if any(edit.kind == "cuda_device" for edit in cuda_edits) or not moves_data:
            return cuda_edits
        if (helper_edits := self._move_helper_data()) is None:
            return cuda_edits
        return [*cuda_edits, *self._move_test_data(self._test_nodes), *helper_edits]

    def _move_test_data(self, nodes: list[ast.AST]) -> list[TextEdit]:
        """Return the edits that move the data of `nodes` in the test, plus those for `.numpy` if there are any."""
        edits = list(device_arguments.move_data_to_device(self._file, nodes, self._device))
        return [*edits, *device_arguments.insert_cpu_before_numpy(self._test_nodes)] if edits else []

    def _move_helper_data(self) -> list[TextEdit] | None:
        """Return the edits that move the data of the test's helpers, plus those for `.numpy` if there are any.

        Returns None if other tests use one of the helpers to edit.
        """
        edits = list(device_arguments.move_data_to_device(self._file, self._helper_nodes, self._helper_device))
        if any(map(self._file.is_in_shared_code, edits)):
            return None
        nodes = [*self._test_nodes, *self._helper_nodes]
        return [*edits, *device_arguments.insert_cpu_before_numpy(nodes)] if edits else []

    def _adapt_helper_cuda(self) -> list[TextEdit]:
        """Return the edits of the CUDA devices, guards and NCCL usage in the test's helpers."""
        file, nodes = self._file, self._helper_nodes
        edits = [*replace_cuda_devices(file, nodes), *extend_cuda_guards(file, nodes), *replace_nccl(file, nodes)]
        return [edit for edit in edits if edit not in self._cuda_edits]

    def _import_transfer(self) -> list[TextEdit]:
        """Return the guard edits with the import of `transfer_to_npu`; empty if the file has it or CUDA is not used."""
        uses_cuda = self._cuda_edits or self._adapt_helper_cuda() or _CUDA_SPECIFIC_API.search(self._api)
        if not uses_cuda or "transfer_to_npu" in self._file.text:
            return []
        return [*self._guard_edits, *import_transfer_to_npu(self._file)]
