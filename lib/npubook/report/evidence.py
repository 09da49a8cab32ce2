"""Selects the evidence that chapters 1 and 3 cite. The notebook shows all of it."""

import re

from npubook.model.base import DefinitionLocation
from npubook.model.npu import NpuOperator
from npubook.model.source import HardwareFinding, SourceAnalysis
from npubook.source.device_checks import names_npu_backend
from npubook.source.stubs import has_device_keyword

_METADATA_READ = re.compile(r"\.(size|stride|dim|numel|storage_offset)\(|\.(shape|ndim|dtype)\b")
_STRING_FRAGMENT = re.compile(r"(\+ |lambda: )?f[\"']")
_DEVICE_DATA_TYPE = re.compile(r"\b(?:\w*(?:Tensor|Storage)|Parameter)\b")


def list_cited_findings(source: SourceAnalysis) -> list[HardwareFinding]:
    """Return the lines that show hardware relevance in the API's definition, and those that name the NPU's backend.

    Other lines of callees may be incidental, so they are returned only if there is no such line or observed operator.
    """
    proofs = list(filter(_is_self_evident, source.proof_findings)) or source.proof_findings
    proofs = [item for index, item in enumerate(proofs) if all(item.code != other.code for other in proofs[:index])]
    own_findings = [item for item in proofs if item in source.own_findings]
    if not (own_findings or source.observed_ops):
        return proofs
    return own_findings + [item for item in proofs if item not in own_findings and names_npu_backend(item.code)]


def _is_self_evident(finding: HardwareFinding) -> bool:
    """Return whether `finding` is more than a part of a message, or a native call whose stub has a device type."""
    if _STRING_FRAGMENT.match(finding.code):
        return False
    name = finding.native_name
    return finding.kind != "device_path" or not name or has_device_keyword(name) or "._distributed_c10d." in name


def reads_only_metadata(source: SourceAnalysis) -> bool:
    """Return whether each line that shows hardware relevance reads a tensor's metadata, and no call ran an operator."""
    findings = source.proof_findings
    return not source.observed_ops and all(
        item.kind == "tensor_op" and _METADATA_READ.search(item.code) for item in findings
    )


def list_declared_device_types(source: SourceAnalysis) -> list[str]:
    """Return the tensor and storage classes that the annotations in the signature of the API name."""
    return list(dict.fromkeys(_DEVICE_DATA_TYPE.findall((source.signature or "").partition("(")[2])))


def list_cited_operators(source: SourceAnalysis) -> list[NpuOperator]:
    """Return the operators whose dispatch route is stated: the API's own and the observed ones.

    Without those, it returns the functions of `torch` that the definition calls. Other names may be misresolved.
    That a partial list of kernels lacks an operator shows nothing, so such an operator is omitted.
    """
    operators = source.npu.operators if source.npu else ()
    names = {item.schema_text.partition("(")[0] for item in source.operators}
    names |= {name.removeprefix("aten::") for name in source.observed_ops or ()}
    if not names:
        names = {name for name in source.chain_ops if f"torch.{name}(" in (source.code or "")}
    if source.npu and source.npu.has_full_kernel_list is False:
        operators = tuple(item for item in operators if item.route in ("kernel", "composite"))
    return [item for item in operators if item.name in names or item.called_by]


def list_confusable_namesakes(source: SourceAnalysis) -> list[DefinitionLocation]:
    """Return the namesakes in the API's file or, if there are few, near the top of torch.

    It omits stubs, and the definitions that do the API's work: its callees, and the overrides of an abstract method.
    """
    if source.is_abstract_method:
        return []
    return [
        other
        for other in source.namesakes
        if other.file == source.file or (len(source.namesakes) <= 2 and other.name.count(".") <= 2)
        if not other.file.endswith(".pyi") and other.name not in source.chain
        if not (source.explanation and other.name == source.explanation.documented_by)
    ]
