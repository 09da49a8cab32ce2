"""Builds the `SourceAnalysis` of an API (chapter 1) from its source, corrected by the live object."""

import ast
import re
import textwrap
from typing import Literal

from npubook.inference.evaluator import Evaluator
from npubook.inference.namespaces import Class, Function, Module
from npubook.model.base import Basis, DefinitionLocation, LineRange, SourceLine, TreeOrigin
from npubook.model.names import ApiName
from npubook.model.source import NativeOperator, SourceAnalysis, SourceParameter
from npubook.runtime.protocol import UnresolvedObject
from npubook.source import signatures
from npubook.source.aliases import find_aliases_and_exports
from npubook.source.api_definition import ApiDefinition
from npubook.source.deprecation import find_deprecating_call, find_deprecation_message
from npubook.source.explanation.builder import build_explanation
from npubook.source.explanation.docstrings import parse_docstring
from npubook.source.explanation.parameters import is_unnamed, parse_signature
from npubook.source.hardware_relevance import HardwareFields, classify_hardware_relevance
from npubook.source.live_objects import LiveObjectInfo
from npubook.source.symbol_index import SymbolIndex
from npubook.source.target import ApiTarget, locate_api
from npubook.util.python_ast import (
    FUNCTION_NODES,
    FunctionNode,
    get_first_line,
    get_last_line,
    get_last_name,
    iter_statements,
)

AnalysisDepth = Literal["declaration", "verdict", "full"]
"""How much of the hardware relevance, the slowest step, to analyze: none, only the verdict, or all its evidence."""


class _SourceFields(HardwareFields, total=False):
    """The fields of `SourceAnalysis` that are collected step by step before it is constructed."""

    basis: Basis
    origin: TreeOrigin
    public: bool
    import_error: str
    needs_package: str | None
    file: str
    lines: LineRange
    code: str
    defined_in: DefinitionLocation
    inherited_by: DefinitionLocation
    inherited_from: str
    bases: tuple[DefinitionLocation, ...]
    signature: str
    parameters: tuple[SourceParameter, ...]
    overloads: int
    raises: tuple[str, ...]
    branches: tuple[int, ...]


def resolve_target(evaluator: Evaluator, api: str, live_info: LiveObjectInfo | None) -> ApiTarget:
    """Resolve `api` in the source. If `live_info` shows that it is defined elsewhere, return that definition.

    The static result is kept if the live definition has no source, or is a local function that wraps an assigned API.
    """
    target = locate_api(evaluator, api)
    if not live_info or live_info["exists"] is False or not live_info["defined_as"]:
        return target
    nodes = target.symbol.nodes if target.symbol and not target.symbol.is_field else ()
    if any(get_first_line(node) <= (live_info["line"] or node.lineno) <= get_last_line(node) for node in nodes):
        return target
    # An assignment such as `f = boolean_dispatch(...)` defines the API better than the wrapper's code does.
    is_assigned = bool(nodes) and isinstance(nodes[-1], ast.Assign)
    is_local = "<locals>" in live_info["defined_as"]
    is_in_place_variant = f"{ApiName(live_info['defined_as']).short_name}_" == target.name  # named by `functools.wraps`
    is_wrapper = is_local or (is_in_place_variant and isinstance(getattr(nodes and nodes[-1], "value", None), ast.Call))
    if is_assigned and (is_wrapper or find_deprecating_call(nodes[-1])):
        return target
    live_symbol = locate_api(evaluator, live_info["defined_as"]).symbol
    return ApiTarget(api, target.parent, live_symbol, target.key) if live_symbol and live_symbol.nodes else target


def build_source_analysis(
    symbol_index: SymbolIndex, target: ApiTarget, live_info: LiveObjectInfo | None, depth: AnalysisDepth = "full"
) -> SourceAnalysis:
    """Build the source analysis of `target`: its definition, or else why it is absent and which names are similar.

    `live_info` is the runtime's description of the object, or None to rely on the source alone. The permalink, the
    C++ bindings, same-name definitions and the torch_npu analysis are left for the caller to add.
    """
    symbol, origin = target.symbol, symbol_index.program.source_tree.origin
    basis: Basis = "inferred" if live_info is None else "observed"
    fields: _SourceFields = {"basis": basis, "origin": origin, "public": target.api_name.is_public}
    is_imported = symbol and not target.is_member and not symbol.owner and not symbol.key.startswith("torch.")
    failure = live_info if live_info and live_info["exists"] is False else UnresolvedObject()
    reason = failure.get("reason")
    if reason == "external" if live_info else is_imported:
        return SourceAnalysis(status="absent", absent_from="torch", **fields)
    if reason == "missing" and _is_instance_attribute(target):
        live_info, fields["basis"] = None, "inferred"  # only instances have the attribute, and none was inspected
    if reason == "error":
        match = re.match(r"ModuleNotFoundError: No module named '(?!torch[.'])(\w+)", failure["error"])
        fields |= {"import_error": failure["error"], "needs_package": match[1] if match else None}
    if not (symbol if live_info is None else live_info["exists"] or (symbol and reason == "error")):
        suggestions = [*symbol_index.suggest_names(target.api), *failure.get("near", ())]
        return SourceAnalysis(
            status="absent",
            absent_from=None if "import_error" in fields else "build" if symbol else "version",
            nested_at=_find_nested_definition(target),
            suggestions=tuple(dict.fromkeys(suggestions))[:5],
            **fields,
        )
    if failure:
        fields["basis"] = "inferred"
    live_object = live_info if live_info and live_info["exists"] is True else None
    definition = ApiDefinition(symbol_index, target, live_object)
    node = definition.node
    docstring = ast.get_docstring(node) if isinstance(node, (*FUNCTION_NODES, ast.ClassDef)) else None
    docstring = docstring or (live_object["doc"] if live_object else None)
    deprecation = find_deprecation_message(definition, docstring)
    fields |= _build_location_fields(definition) | _build_signature_fields(definition)
    aliases, exports = find_aliases_and_exports(symbol_index, definition)
    if depth != "declaration":
        fields = {**fields, **classify_hardware_relevance(definition, collect_all_findings=depth == "full")}
    source = SourceAnalysis(
        status="deprecated" if deprecation else "active",
        kind=definition.kind,
        native=definition.is_native,
        on_class=definition.needs_no_instance,
        canonical=definition.symbol.key if definition.symbol and (node or not definition.is_native) else None,
        summary=parse_docstring(docstring, target.name).summary,
        alias_of=signatures.extract_alias_target(docstring),
        deprecation=deprecation,
        operators=_list_operators(definition),
        aliases=aliases,
        exports=exports,
        **fields,
    )
    return source.copy_with(explanation=build_explanation(definition, source, docstring)) if depth == "full" else source


def _find_nested_definition(target: ApiTarget) -> SourceLine | None:
    """Return the first indented `def` of the target's name in its parent module, or None if there is none."""
    if isinstance(module := target.parent, Module):
        for node in iter_statements(module.tree.body, include_nested=True):
            if isinstance(node, FUNCTION_NODES) and node.name == target.name and node.col_offset:
                return SourceLine(file=module.path, line=node.lineno, code=module.lines[node.lineno - 1].strip())
    return None


def _is_instance_attribute(target: ApiTarget) -> bool:
    """Return whether `target` is a field of a Python class: assigned on `self`, or annotated in the class body."""
    symbol = target.symbol
    if not (symbol and isinstance(symbol.owner, Class) and symbol.nodes) or symbol.owner.module.is_stub:
        return False
    return symbol.is_field or isinstance(symbol.nodes[-1], ast.AnnAssign)


def _build_location_fields(definition: ApiDefinition) -> _SourceFields:
    """Return the file, lines and code of `definition` and, for a member, the classes that define and inherit it."""
    node, symbol, owner = definition.node, definition.symbol, definition.target.owner
    fields: _SourceFields = {}
    if node and definition.module:
        code = textwrap.dedent("\n".join(definition.module.lines[get_first_line(node) - 1 : get_last_line(node)]))
        fields = {"file": definition.module.path, "lines": (node.lineno, get_last_line(node)), "code": code}
    elif isinstance(definition.atom, Module) and definition.atom.path:
        fields["file"] = definition.atom.path
    if symbol and node and isinstance(defining_class := symbol.owner, Class):
        fields["defined_in"] = _get_class_location(defining_class)
        if owner and owner is not defining_class and defining_class in owner.mro:
            fields["inherited_by"] = _get_class_location(owner)
            intermediate_bases = (base for base in owner.source_mro[1:] if defining_class in base.mro[1:])
            fields["bases"] = tuple(map(_get_class_location, intermediate_bases))
    if definition.is_external and symbol:
        fields["inherited_from"] = definition.live_owner or ApiName(symbol.key).parent
    return fields


def _build_signature_fields(definition: ApiDefinition) -> _SourceFields:
    """Return the signature of a function or constructor and, for a function, its overloads, exceptions and branches.

    The result is empty if the definition is neither a function nor a class with known constructor parameters. A
    property has no signature, and overloads are counted only for native code.
    """
    node, atom, name = definition.node, definition.atom, definition.target.name
    if bound := _read_binding_signature(definition):
        parameters = tuple(item for item in signatures.get_parameters(bound, False) if item.name != "self")
        returns = None if isinstance(atom, Class) else getattr(node, "returns", None)
        return {"parameters": parameters, "signature": signatures.format_signature(name, parameters, returns)}
    if isinstance(atom, Class) and (declared := signatures.get_constructor_parameters(atom)) is not None:
        parameters = declared
        return {"parameters": parameters, "signature": signatures.format_signature(name, parameters, None)}
    if not isinstance(node, FUNCTION_NODES):
        return {}
    fields = _SourceFields(raises=signatures.list_raised_exceptions(node), branches=signatures.list_branch_lines(node))
    if definition.is_native and isinstance(atom, Function) and atom.overloads:
        fields["overloads"] = len(atom.overloads) - 1
    if definition.kind != "property":
        is_method = definition.target.is_member and definition.wrapper_name != "staticmethod"
        is_method |= definition.symbol is not None and isinstance(definition.symbol.owner, Class)
        is_bound = is_method and "staticmethod" not in map(get_last_name, node.decorator_list)
        schemas = [operator.schema_text for operator in _list_operators(definition)]
        parameters = signatures.mark_keyword_only(signatures.get_parameters(node, is_bound), schemas)
        fields |= {"parameters": parameters, "signature": signatures.format_signature(name, parameters, node.returns)}
    return fields


def _read_binding_signature(definition: ApiDefinition) -> FunctionNode | None:
    """Return the signature that the C++ binding of `definition` reports, if a stub lacks it or has other names.

    A stub is written by hand and may be outdated. A binding whose parameters have no names is not preferred to it.
    """
    live_info, atom, node = definition.live_info, definition.atom, definition.node
    is_bound = live_info and (definition.kind == "class" or (definition.is_native and definition.kind != "property"))
    bound = parse_signature(live_info["text_signature"]) if live_info and is_bound else None
    if not (bound and bound.returns and all(item.annotation for item in bound.args.args)):
        return None
    names = [item.name for item in signatures.get_parameters(bound, False) if item.name != "self"]
    declared = signatures.get_parameters(node, False) if isinstance(node, FUNCTION_NODES) else None
    declared = signatures.get_constructor_parameters(atom) if isinstance(atom, Class) else declared
    is_outdated = declared is None or names != [item.name for item in declared if item.name != "self"]
    return bound if is_outdated and not any(map(is_unnamed, names)) else None


def _list_operators(definition: ApiDefinition) -> tuple[NativeOperator, ...]:
    """Return the `native_functions.yaml` entries that a native `definition` binds; empty for Python code."""
    key = definition.symbol.key if definition.symbol and definition.is_native else ""
    return tuple(
        NativeOperator(
            schema_text=schema.text,
            file=schema.file,
            line=schema.line,
            dispatch=schema.dispatch_keys,
            delegate=schema.structured_delegate,
        )
        for schema in definition.evaluator.program.operator_schemas.get(key, ())
    )


def _get_class_location(cls: Class) -> DefinitionLocation:
    """Return the name, file and line range of the definition of `cls`."""
    lines = (cls.node.lineno, get_last_line(cls.node))
    return DefinitionLocation(name=cls.node.name, file=cls.module.path, lines=lines)
