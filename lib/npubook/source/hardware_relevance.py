"""Decides whether an API is pure Python and whether it is hardware-related, for each kind of definition."""

import ast
import re
from typing import Final, TypedDict

from npubook.inference.evaluator.members import build_function, get_record_fields
from npubook.inference.models.torch_api import MODULE_CLASS
from npubook.inference.namespaces import Class, Function, Instance
from npubook.inference.native_functions import FUNCTIONS_MODULE
from npubook.inference.values import get_type_name
from npubook.model.base import SourceLine
from npubook.model.source import PROOF_KINDS, HardwareDoubt, HardwareFinding, RelevanceBasis
from npubook.source.api_definition import ApiDefinition
from npubook.source.call_graph import analyze_call_graph
from npubook.source.device_data import has_device_data
from npubook.source.stubs import classify_stub, has_device_keyword, has_device_type, is_device_subsystem
from npubook.source.unknown_values import find_overrides, has_unknown_base, may_handle_tensors
from npubook.util.python_ast import FUNCTION_NODES, get_last_name, is_placeholder

_DEVICE_MODULE = re.compile(r"torch\.(cuda|xpu|mps|mtia|cpu|accelerator|backends)\.")
_PURE_PYTHON_PREFIXES = ("builtins.", "collections.", "enum.", "typing.")
_NAMED_TUPLE_METHODS = ("_asdict", "_make", "_replace")
_COMPARING_METHODS = ("count", "index", "remove", "__contains__", "__eq__", "__ne__")
"""The methods of built-in sequences that compare elements with `==`."""
_TENSOR_RESULT = re.compile(
    r"(?!.*\b(Callable|Union|[Tt]ype)\[)(?!.*\| (?!None)).*\b(Tensor|(?<!inspect\.)Parameter)\b.*"
)
"""An annotation of a tensor, or of a collection of tensors."""
_MAX_OVERRIDE_COUNT = 6
_TYPE_ALIASES = ("Union", "Optional", "tuple", "Tuple", "list", "List", "dict", "Dict", "Callable", "TypeVar")


class HardwareFields(TypedDict, total=False):
    """The fields of `SourceAnalysis` that describe hardware relevance. A missing or None verdict is undecided."""

    pure_python: bool | None
    hardware_related: bool | None
    ground: RelevanceBasis | None
    hardware_doubt: HardwareDoubt | None
    chain: tuple[str, ...]
    chain_digests: tuple[str, ...]
    chain_ops: tuple[str, ...]
    findings: tuple[HardwareFinding, ...]


def classify_hardware_relevance(definition: ApiDefinition, collect_all_findings: bool) -> HardwareFields:
    """Return the hardware-relevance verdict of `definition` and its evidence.

    An API in a device module such as `torch.cuda` is hardware-related unless it is shown to be pure Python.
    If `collect_all_findings` is false, the call graph is walked only until the verdict is certain.
    """
    fields = _classify_definition(definition, collect_all_findings)
    is_decided = fields.get("hardware_related") or fields.get("pure_python")
    if not is_decided and _DEVICE_MODULE.match(definition.target.api):
        return fields | {"hardware_related": True, "ground": "device_module", "hardware_doubt": None}
    if fields.get("hardware_related") is not None:
        return fields | {"hardware_doubt": None}
    return fields if fields.get("hardware_doubt") else fields | {"hardware_doubt": _build_definition_doubt(definition)}


def _build_definition_doubt(definition: ApiDefinition) -> HardwareDoubt:
    """Return the doubt about an undecided `definition` in whose call graph no line raises one."""
    node, module, atom, api = definition.node, definition.module, definition.atom, definition.target.api
    location = None
    if node and module:
        location = SourceLine(file=module.path, line=node.lineno, code=module.lines[node.lineno - 1].strip()[:160])
    cls = atom.cls if isinstance(atom, Instance) else atom
    native_bases = [base.name for base in cls.source_mro if base.module.is_stub] if isinstance(cls, Class) else []
    if has_device_keyword(definition.target.name):
        return HardwareDoubt(reason="device_name", location=location, recommended=True)
    if definition.is_native or native_bases:
        is_likely = is_device_subsystem(" ".join([api, definition.target.key, *native_bases]))
        return HardwareDoubt(reason="native_call", location=location, recommended=is_likely)
    if isinstance(atom, Function) and _is_abstract_definition(atom.node):
        return HardwareDoubt(reason="abstract", location=location, recommended=may_handle_tensors(atom))
    if isinstance(cls, Class) and has_unknown_base(cls):
        return HardwareDoubt(reason="opaque_base", location=location, recommended=False)
    return HardwareDoubt(reason="no_source", location=location, recommended=has_device_keyword(api))


def _is_abstract_definition(node: ast.AST | None) -> bool:
    """Return whether `node` is a function that is decorated as abstract or whose body is only a placeholder."""
    if not isinstance(node, FUNCTION_NODES):
        return False
    return is_placeholder(node) or "abstractmethod" in map(get_last_name, node.decorator_list)


def _build_related_fields(basis: RelevanceBasis) -> HardwareFields:
    """Return the verdict "hardware-related, not pure Python", with `basis` as its reason."""
    return {"pure_python": False, "hardware_related": True, "ground": basis}


def _build_pure_fields(basis: RelevanceBasis) -> HardwareFields:
    """Return the verdict "pure Python, not hardware-related", with `basis` as its reason."""
    return {"pure_python": True, "hardware_related": False, "ground": basis}


def _classify_definition(definition: ApiDefinition, collect_all: bool) -> HardwareFields:
    """Classify `definition` by the rule for its kind: native, external, class, function, instance or plain data.

    The result is empty if no rule decides. If `collect_all` is false, a call graph is walked only until hardware
    relevance is proven.
    """
    target, atom, node = definition.target, definition.atom, definition.node
    if definition.is_native:
        return _classify_native(definition)
    if definition.is_external:
        owner_name = definition.live_owner or target.key
        is_standard_member = target.is_member and owner_name.startswith(_PURE_PYTHON_PREFIXES)
        findings = _find_compared_tensor_fields(target.owner) if target.name in _COMPARING_METHODS else ()
        return _build_pure_fields("standard_library") | {"findings": findings} if is_standard_member else {}
    if not node and target.name in _NAMED_TUPLE_METHODS and target.owner and get_record_fields(target.owner):
        return _build_pure_fields("standard_library")
    if isinstance(atom, Class):
        return _classify_class(definition, atom, target.name, collect_all)
    if node and _is_abstract_definition(node) and classify_stub("", [node]) == "device_path":
        return _build_related_fields("declared") | {"pure_python": None}
    if isinstance(atom, Function) and (fields := _classify_overrides(definition, atom, collect_all)):
        return fields
    if isinstance(atom, Function):
        return {} if ".pyi" in atom.scope.module.path else _classify_function(definition, atom, collect_all)
    is_type_alias = get_last_name(getattr(node, "value", None)) in _TYPE_ALIASES
    if isinstance(node, ast.AnnAssign) and not is_type_alias and has_device_type(node.annotation):
        return _build_related_fields("declared")
    if isinstance(atom, Instance) and "enum.Enum" not in atom.cls.mro_names:
        fields = _classify_class(definition, atom.cls, target.api, collect_all)
        return fields | {"ground": "value"} if "ground" in fields else fields
    is_data = is_type_alias or get_type_name(atom) or isinstance(atom, Instance)
    return _build_pure_fields("data") if is_data and not has_device_keyword(target.api) else {}


def _classify_function(definition: ApiDefinition, function: Function, collect_all: bool) -> HardwareFields:
    """Classify the Python `function` by its call graph. It is hardware-related if it is declared to return tensors."""
    fields = _classify_call_graph(definition, [function], definition.target.owner, definition.target.name, collect_all)
    annotation = getattr(function.node, "returns", None)
    if fields.get("hardware_related") or not (annotation and _TENSOR_RESULT.fullmatch(ast.unparse(annotation))):
        return fields
    return fields | _build_related_fields("declared") | {"pure_python": None}


def _find_compared_tensor_fields(cls: Class | None) -> tuple[HardwareFinding, ...]:
    """Return a `callback` finding for the first field of the sequence `cls` that is declared as a tensor, if any."""
    for base in cls.source_mro if cls else ():
        for node in base.node.body:
            if isinstance(node, ast.AnnAssign) and has_device_type(node.annotation):
                code, path = ast.unparse(node), base.module.path
                return (HardwareFinding(kind="callback", function=base.name, file=path, line=node.lineno, code=code),)
    return ()


def _classify_overrides(definition: ApiDefinition, method: Function, collect_all: bool) -> HardwareFields | None:
    """Return the verdict of the first hardware-related override of `method`; None if there is none.

    Only an abstract method is classified by its overrides, because its tests run one of them.
    """
    if not (method.scope.owner and _is_abstract_definition(method.node)):
        return None
    overrides = find_overrides(definition.symbol_index, method)
    overrides = sorted(overrides, key=lambda item: item.scope.module is not definition.module)[:_MAX_OVERRIDE_COUNT]
    verdicts = (_classify_call_graph(definition, [item], item.scope.owner, "", collect_all) for item in overrides)
    return next((fields for fields in verdicts if fields.get("hardware_related")), None)


def _classify_native(definition: ApiDefinition) -> HardwareFields:
    """Classify a C++ definition by its operator schema, its class or its stub, since its code is not analyzed.

    It is never pure Python. It is hardware-related if it is an operator, holds device data or is declared with a device
    name or type, and unrelated if its stub shows only host values. Otherwise relevance is undecided.
    """
    target, atom, symbol = definition.target, definition.atom, definition.symbol
    key = symbol.key if symbol else target.key
    if definition.evaluator.program.is_tensor_operator(key):
        return _build_related_fields("operator")
    if has_device_data(target.owner) or has_device_data(atom):
        return _build_related_fields("holds_data")
    nodes = symbol.nodes if symbol and definition.node else ()
    kind = classify_stub(key, nodes, atom if isinstance(atom, Class) else target.owner)
    if kind == "device_path" or (key.startswith(FUNCTIONS_MODULE) and not nodes):
        return _build_related_fields("declared")
    return _build_pure_fields("declared") | {"pure_python": False} if kind == "host_call" else {"pure_python": False}


def _classify_class(definition: ApiDefinition, cls: Class, name: str, collect_all: bool) -> HardwareFields:
    """Classify `cls` by the call graphs of its own and inherited methods, and by the stubs of its native bases.

    A tensor or storage class is always hardware-related. Without evidence of relevance, an opaque base or an
    inconclusive stub leaves it undecided. `name` and `collect_all` are passed to `_classify_call_graph`.
    """
    methods = [
        build_function(nodes, base.scope)
        for base in cls.source_mro
        if not base.module.is_stub
        for member, nodes in base.bindings.items()
        if isinstance(nodes[-1], FUNCTION_NODES) and (symbol := cls.find_member(member)) and symbol.owner is base
    ]
    # Findings in the methods of nn.Module would otherwise precede those in the subclass's `forward`.
    own_methods = [method for method in methods if not method.name.startswith(MODULE_CLASS + ".")]
    fields = _classify_call_graph(definition, own_methods, cls, name, collect_all)
    if len(own_methods) < len(methods) and not fields.get("hardware_related"):
        fields = _classify_call_graph(definition, methods, cls, name, collect_all)
    if fields.get("hardware_related"):
        return fields
    stub_kinds = {classify_stub(base.name, [base.node], base) for base in cls.source_mro if base.module.is_stub}
    if has_device_data(cls) or "device_path" in stub_kinds:
        return fields | _build_related_fields("holds_data" if has_device_data(cls) else "declared")
    if has_unknown_base(cls) or "native_call" in stub_kinds:
        return fields | {"pure_python": False if stub_kinds else None, "hardware_related": None, "ground": None}
    return fields | {"pure_python": False} if stub_kinds else fields


def _classify_call_graph(
    definition: ApiDefinition, roots: list[Function], owner: Class | None, name: str, collect_all: bool
) -> HardwareFields:
    """Classify the code reachable from the functions `roots`, which are called as methods of `owner` if there is one.

    A device check, device access or tensor operation makes it hardware-related, and ends the walk unless `collect_all`.
    Otherwise relevance is undecided after an unresolved or inconclusive native call, or if `name` contains a device
    keyword: `is_nccl_available` concerns a device without accessing it, whereas a stream outside a device module may be
    a file. Any other code is unrelated, and pure Python if it calls no native code.
    """
    summary = analyze_call_graph(definition.symbol_index, roots, owner, collect_all)
    kinds = {finding.kind for finding in summary.findings}
    fields = HardwareFields(findings=summary.findings, chain_ops=summary.operators)
    fields |= {"chain": tuple(summary.function_digests), "chain_digests": tuple(summary.function_digests.values())}
    if kinds.intersection(PROOF_KINDS):
        return fields | _build_related_fields("chain")
    if kinds & {"native_call", "host_call"}:
        fields["pure_python"] = False
    open_findings = (*summary.suspect_findings, *summary.findings)
    if finding := next((finding for finding in open_findings if finding.kind in ("unresolved", "native_call")), None):
        is_likely = bool(summary.suspect_findings) or has_device_keyword(name)
        reason: Final = "unresolved" if finding.kind == "unresolved" else "native_call"
        return fields | {
            "hardware_doubt": HardwareDoubt(reason=reason, location=finding.location, recommended=is_likely)
        }
    fields["findings"] = (*summary.findings, *_find_native_base(owner))
    device_name = name if _DEVICE_MODULE.match(definition.target.api) else re.sub("(?i)stream", "", name)
    return fields if has_device_keyword(device_name) else _build_pure_fields("chain") | fields


def _find_native_base(cls: Class | None) -> tuple[HardwareFinding, ...]:
    """Return an `incidental_call` finding if `cls` has a native base, in which its methods may store their state.

    A tensor or storage class has none, because each use of its native members is a finding of its own.
    """
    base = next((base for base in cls.source_mro if base.module.is_stub), None) if cls else None
    if not base or has_device_data(cls):
        return ()
    path, line, name = base.module.path, base.node.lineno, base.name
    code = base.module.lines[line - 1].strip()
    return (HardwareFinding(kind="incidental_call", function=name, file=path, line=line, code=code, native_name=name),)
