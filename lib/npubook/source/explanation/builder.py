"""Builds the `Explanation` of an API from its declaration, docstrings and body."""

import ast
import builtins
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from npubook.inference.evaluator.members import get_record_fields
from npubook.inference.namespaces import Class, Function, Module
from npubook.model.base import SourceLine
from npubook.model.condition import Condition
from npubook.model.explanation import ExplainedError, ExplainedParameter, Explanation, ParameterUse
from npubook.model.source import NativeOperator, SourceAnalysis
from npubook.source.api_definition import ApiDefinition, find_defining_statement
from npubook.source.explanation.actions import read_action
from npubook.source.explanation.callees import resolve_callee
from npubook.source.explanation.comments import read_comment
from npubook.source.explanation.docstrings import Docstring, parse_docstring
from npubook.source.explanation.errors import has_failure_statement, iter_callee_errors, iter_calls, list_errors
from npubook.source.explanation.expressions import format_expression, join_types
from npubook.source.explanation.listing import build_listing
from npubook.source.explanation.outlines import iter_namesake_outlines, list_own_outlines
from npubook.source.explanation.parameters import (
    Signature,
    add_callee_descriptions,
    explain_parameters,
    parse_signature,
)
from npubook.source.explanation.registrations import find_registration
from npubook.source.explanation.relations import list_relations, read_scope_summary
from npubook.source.explanation.results import has_unlisted_effects, list_effects, list_returns, list_yields
from npubook.source.explanation.steps import list_steps
from npubook.source.explanation.wrappers import find_wrapper_docstring
from npubook.source.signatures import get_parameters
from npubook.source.target import locate_api
from npubook.util import python_ast
from npubook.util.python_ast import FUNCTION_NODES, FunctionNode, get_last_name

_REFERENCE_ONLY = re.compile(
    r"([Ss]ee|Alias (for|of)|In-place version of) `[^`]+`( for [^.]*)?(\.|$)|Implementation of the \w+ method\.?$"
)
_INCIDENTAL_FUNCTIONS = frozenset((*dir(builtins), *dir(str), "cast", "warnings.warn"))


def build_explanation(definition: ApiDefinition, source: SourceAnalysis, docstring: str | None) -> Explanation:
    """Return what the source shows of `definition`, whose analysis so far is `source`, and its cleaned `docstring`."""
    node, is_python = definition.node, not (definition.is_native or definition.is_external)
    named_docstrings = _collect_docstrings(definition, docstring)
    is_undocumented = not any(item.summary for _, item in named_docstrings)
    wrapper = None
    if definition.is_native and source.kind == "function" and is_undocumented:
        wrapper = find_wrapper_docstring(definition, [item.name for item in source.parameters])
        named_docstrings += [wrapper] if wrapper else []
    docstrings = [item for _, item in named_docstrings]
    summaries = [(name, item.overview) for name, item in named_docstrings if item.overview]
    if definition.target.name == "__init__":  # the class says more than "Creates a new ..."
        summaries.reverse()
    documented_by, summary = next(
        (pair for pair in summaries if not _REFERENCE_ONLY.match(pair[1])), (*summaries, (None, None))[0]
    )
    explanation = Explanation(
        form="data" if source.kind in ("attribute", "module") else "plain" if is_python and node else "native",
        summary=summary,
        documented_by=documented_by,
        is_in_place_variant=bool(documented_by) and (docstrings[0].summary or "").startswith("In-place version of"),
        is_wrapped=bool(wrapper and documented_by),
        comment=read_comment(definition.module, node) if node and is_python and not summary else None,
        result_description=next((item.result for item in docstrings if item.result), None),
        documented_example=docstrings[0].example,
        is_read_only=bool(definition.live_info and definition.live_info["is_read_only"]),
        aliasing=_read_aliasing(source.operators),
        listing=build_listing(source.code) if source.code and is_python else None,
    )
    if isinstance(definition.atom, Class) and source.kind == "class":
        explanation = _explain_class(explanation, definition, source, docstrings)
    elif isinstance(node, FUNCTION_NODES) and is_python:
        explanation = _explain_function(explanation, definition, node)
        if source.signature:
            parameters = _explain_body_parameters(definition, definition.module, source, docstrings, node)
            has_no_body = explanation.form in ("abstract", "empty")
            parameters = tuple(item.copy_with(uses=()) if has_no_body else item for item in parameters)
            explanation = explanation.copy_with(parameters=parameters)
    else:
        explanation = _explain_declaration(explanation, definition, source, docstrings)
    explanation = _split_result_description(explanation)
    if not (explanation.has_stated_purpose(definition.target.name) or source.kind == "module"):
        explanation = _derive_purpose(explanation, definition)
    return _add_receiver(explanation, definition).copy_with(
        errors=tuple(dict.fromkeys((*explanation.errors, *_iter_documented_errors(docstrings)))),
        outlines=(*explanation.outlines, *iter_namesake_outlines(definition)),
    )


def _derive_purpose(explanation: Explanation, definition: ApiDefinition) -> Explanation:
    """Return `explanation` with what the name, decorators and related definitions of `definition` show it to do."""
    explanation = explanation.copy_with(
        relations=list_relations(definition, explanation),
        scope_summary=read_scope_summary(definition),
        registration=find_registration(definition),
        outlines=tuple(list_own_outlines(definition, explanation)),
    )
    node, target = definition.node, definition.target
    if definition.kind not in ("function", "method") or explanation.form in ("abstract", "empty"):
        return explanation
    body = node if isinstance(node, FUNCTION_NODES) and not definition.is_native else None
    is_member = target.is_member and not definition.needs_no_instance
    return explanation.copy_with(action=read_action(target.name, body, explanation, is_member))


def _split_result_description(explanation: Explanation) -> Explanation:
    """Return `explanation` without the type that starts its `result_description`, which replaces a vague annotation."""
    text = (explanation.result_description or "").removeprefix(f"{explanation.result_type}: ")
    if match := re.fullmatch(r"`?((?:\w+\.)*[A-Z]\w*(?:\[[^:]*\])?|bool|int|float|str)`?: (.+)", text):
        explanation, text = explanation.copy_with(result_type=explanation.specific_result_type or match[1]), match[2]
    return explanation.copy_with(result_description=text if text not in ("", "self", "`self`") else None)


def _add_receiver(explanation: Explanation, definition: ApiDefinition) -> Explanation:
    """Return `explanation` with the assignment of the object of which `definition` is a member, if there is one."""
    target = definition.target
    symbol = locate_api(definition.evaluator, target.api_name.parent).symbol if target.object_name else None
    node = find_defining_statement(symbol)
    if not (symbol and symbol.owner and isinstance(node, ast.Assign | ast.AnnAssign)):
        return explanation
    module = symbol.owner.scope.module
    receiver = SourceLine(file=module.path, line=node.lineno, code=format_expression(node, 120))
    return explanation.copy_with(receiver=receiver, receiver_comment=read_comment(module, node))


def _iter_documented_errors(docstrings: Sequence[Docstring]) -> Iterator[ExplainedError]:
    """Yield the errors that `docstrings` describe."""
    for name, text in (pair for docstring in docstrings for pair in docstring.list_errors()):
        yield ExplainedError(exception=name, origin="docstring", message=text)


def _collect_docstrings(definition: ApiDefinition, docstring: str | None) -> list[tuple[str | None, Docstring]]:
    """Return the API's `docstring`, then those that it refers to or overrides, each with the name of its API."""
    name, owner = definition.target.name, definition.symbol.owner if definition.symbol else None
    texts = list(definition.live_info["references"]) if definition.live_info else []
    is_deferring = not docstring or _REFERENCE_ONLY.match(docstring.strip())
    for base in owner.source_mro[1:] if isinstance(owner, Class) and is_deferring else ():
        node = base.bindings.get(name, [None])[-1]
        if isinstance(node, FUNCTION_NODES) and (text := ast.get_docstring(node)) and not texts:
            texts.append((f"{base.node.name}.{name}", text))
    others = [(api, parse_docstring(text, api.rpartition(".")[2])) for api, text in texts]
    return [(None, parse_docstring(docstring, name)), *others]


def _read_aliasing(operators: Sequence[NativeOperator]) -> Literal["view", "in_place"] | None:
    """Return `view` or `in_place` if all `operators` without an `out` argument annotate their result so."""
    schemas = (operator.schema_text.rpartition(" -> ") for operator in operators)
    results = {result for arguments, _, result in schemas if "!)" not in arguments.partition("*, ")[2]}
    return "view" if results == {"Tensor(a)"} else "in_place" if results == {"Tensor(a!)"} else None


def _explain_function(explanation: Explanation, definition: ApiDefinition, node: FunctionNode) -> Explanation:
    """Return `explanation` with the form, result, effects and errors of the Python function `node`."""
    decorators, yields = set(map(get_last_name, node.decorator_list)), list_yields(node)
    body = python_ast.get_function_body(node)
    is_empty = all(ast.unparse(statement) in ("pass", "...", "return", "return None") for statement in body)
    if "abstractmethod" in decorators if is_empty else python_ast.is_placeholder(node):
        form = "abstract"
    elif "contextmanager" in decorators:
        form = "context_manager"
    else:
        form = "empty" if is_empty else "generator" if yields else "plain"
    effects, modified = list_effects(node)
    return _add_errors(explanation, definition, definition.module, node).copy_with(
        form=form,
        result_type=join_types([ast.unparse(node.returns)]) if node.returns and form != "context_manager" else None,
        returns=yields or list_returns(node),
        effects=effects,
        modified=tuple(name for name in modified if not (node.args.kwarg and name == node.args.kwarg.arg)),
        has_unlisted_effects=has_unlisted_effects(node),
        steps=list_steps(node) or () if explanation.documented_by or not explanation.summary else (),
    )


def _add_errors(
    explanation: Explanation, definition: ApiDefinition, module: Module | None, node: FunctionNode
) -> Explanation:
    """Return `explanation` with the callees of the function `node` in `module`, its exceptions, and theirs."""
    assert module
    resolver = functools.partial(resolve_callee, definition, module, node)
    callees = dict.fromkeys(_format_callee(call) for call, _ in iter_calls(node))
    return explanation.copy_with(
        callees=tuple(name for name in callees if name and name not in _INCIDENTAL_FUNCTIONS),
        has_raise=has_failure_statement(node),
        errors=(*list_errors(node, module.path), *iter_callee_errors(node, module.path, resolver)),
    )


def _explain_body_parameters(
    definition: ApiDefinition,
    module: Module | None,
    source: SourceAnalysis,
    docstrings: list[Docstring],
    node: FunctionNode,
) -> tuple[ExplainedParameter, ...]:
    """Return the parameters of the function `node` in `module`, described by `docstrings` or by those of callees."""
    assert module
    parameters = explain_parameters([source.parameters], docstrings, node)
    return add_callee_descriptions(parameters, node, functools.partial(resolve_callee, definition, module, node))


def _format_callee(call: ast.Call) -> str:
    """Return the function of `call`; only the method's name if its receiver is the result of a call with arguments."""
    name = ast.unparse(call.func)
    return name if re.fullmatch(r"(\w+(\(\))?\.)*\w+", name) else get_last_name(call)


def _explain_declaration(
    explanation: Explanation, definition: ApiDefinition, source: SourceAnalysis, docstrings: list[Docstring]
) -> Explanation:
    """Return `explanation` with what the stub, the documented signature or the assignment of the API declares."""
    node, atom, live_info = definition.node, definition.atom, definition.live_info
    documented = parse_signature((live_info["text_signature"] if live_info else None) or docstrings[0].signature)
    signatures: list[Signature] = [source.parameters] if source.signature else []
    declarations = [node] if isinstance(node, FUNCTION_NODES) else [documented] if documented else []
    if isinstance(atom, Function) and signatures:
        overloads = [(item, get_parameters(item, definition.target.is_member)) for item in atom.overloads]
        overloads = [pair for pair in overloads if pair[0] is not node and _is_current_overload(pair[1])]
        signatures += [signature for _, signature in overloads]
        declarations += [item for item, _ in overloads]
    elif documented and source.kind in ("function", "method", "class"):
        signatures = signatures or [tuple(item for item in get_parameters(documented, False) if item.name != "self")]
    annotations = [item.returns for item in declarations] + [getattr(node, "annotation", None)]
    annotations = annotations if any(annotations) or not documented else [documented.returns]
    value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) and not definition.is_native else None
    defaults = {item.name: item.default for item in get_parameters(documented, False)} if documented else {}
    parameters = tuple(
        item.copy_with(default=defaults.get(item.name) or "...") if item.default == "..." else item
        for item in explain_parameters(signatures, docstrings, None)
    )
    return explanation.copy_with(
        parameters=parameters if signatures else None,
        result_type=join_types(ast.unparse(item) for item in annotations if item),
        value=format_expression(value, 160) if value else None,
    )


def _is_current_overload(signature: Signature) -> bool:
    """Return whether a stub's `signature` is neither a deprecated one nor one for named tensors."""
    return not any(
        item.name == "self" or re.search("ellipsis|EllipsisType", item.annotation or "") for item in signature
    )


def _explain_class(
    explanation: Explanation, definition: ApiDefinition, source: SourceAnalysis, docstrings: list[Docstring]
) -> Explanation:
    """Return `explanation` with the members of the class of `definition`, and the parameters and errors of its call."""
    cls = definition.atom
    assert isinstance(cls, Class)
    record_kind = _get_record_kind(cls)
    names = ("__post_init__",) if record_kind == "dataclass" else ("__init__", "__new__")
    members = ((base, base.bindings.get(name, [None])[-1]) for base in cls.source_mro for name in names)
    base, constructor = next((pair for pair in members if isinstance(pair[1], FUNCTION_NODES)), (cls, None))
    body = constructor if isinstance(constructor, FUNCTION_NODES) and not base.module.is_stub else None
    documented_nodes = (body, base.node) if body else ()  # a base class documents the constructor that it defines
    docstrings = [*docstrings, *(parse_docstring(ast.get_docstring(item), cls.node.name) for item in documented_nodes)]
    if body and record_kind != "dataclass":
        parameters = _explain_body_parameters(definition, base.module, source, docstrings, body)
    else:
        parameters = explain_parameters([source.parameters], docstrings, None)
    effects = list_effects(body)[0] if body else ()
    targets = dict.fromkeys(effect.target for effect in effects if effect.condition == Condition())
    attributes = [name.removeprefix("self.") for name in targets if re.fullmatch(r"self\.\w+", name)]
    if record_kind == "enum":
        attributes = [name for name, nodes in cls.bindings.items() if isinstance(nodes[-1], ast.Assign)]
    elif record_kind and (record_kind == "dataclass" or not body):
        attributes = get_record_fields(cls)
        parameters = tuple(_explain_field(cls, parameter) for parameter in parameters)
    has_default_constructor = _is_plain_object(cls) and not constructor
    methods = [name for name, nodes in cls.bindings.items() if isinstance(nodes[-1], FUNCTION_NODES)]
    is_abstract = "abstractmethod" in "".join(cls.module.lines[cls.node.lineno : cls.node.end_lineno])
    is_abstract &= any(re.search(r"\b(ABC|ABCMeta|Protocol)\b", name) for name in cls.mro_names)
    is_abstract |= "Protocol" in map(get_last_name, cls.node.bases)
    if body:
        explanation = _add_errors(explanation, definition, base.module, body)
        if body.name == "__init__" and _has_python_new(cls):
            explanation = explanation.copy_with(
                errors=tuple(item.copy_with(is_internal=True) for item in explanation.errors)
            )
    elif has_default_constructor or record_kind in ("dataclass", "named_tuple"):
        explanation = explanation.copy_with(has_raise=False)
    return explanation.copy_with(
        form="abstract" if is_abstract else "context_manager" if cls.find_member("__enter__") else explanation.form,
        bases=tuple(
            name for name in map(ast.unparse, cls.node.bases) if not re.match(r"(object|NamedTuple|Generic)\b", name)
        ),
        record_kind=record_kind,
        methods=tuple(name for name in methods if not name.startswith("_")),
        attributes=tuple(attributes),
        parameters=parameters if source.signature or has_default_constructor else None,
    )


def _has_python_new(cls: Class) -> bool:
    """Return whether `cls` has a `__new__` with Python source, which may reject arguments or bypass `__init__`."""
    return any("__new__" in base.bindings for base in cls.source_mro if not base.module.is_stub)


def _is_plain_object(cls: Class) -> bool:
    """Return whether `cls` has Python source and no base class that may define a constructor outside that source."""
    has_stub = any(base.module.is_stub for base in cls.source_mro)
    external_names = {base.name for base in cls.mro if not isinstance(base, Class)}
    return not has_stub and external_names <= {
        "builtins.object",
        "abc.ABC",
        "typing.Generic",
        "typing.Protocol",
        "typing_extensions.Protocol",
    }


def _get_record_kind(cls: Class) -> str | None:
    """Return `dataclass`, `named_tuple` or `enum` if the fields of `cls` define it in that way, or else None."""
    if "dataclass" in map(get_last_name, cls.node.decorator_list) and "__init__" not in cls.bindings:
        return "dataclass"
    if "builtins.tuple" in cls.mro_names and get_record_fields(cls):
        return "named_tuple"
    return "enum" if any(name.startswith("enum.") for name in cls.mro_names) else None


def _explain_field(cls: Class, parameter: ExplainedParameter) -> ExplainedParameter:
    """Return `parameter` as a field of `cls`: stored under its name, with its comment and its real default."""
    symbol = cls.find_member(parameter.name)
    comment = read_comment(symbol.owner.scope.module, symbol.nodes[-1]) if symbol and symbol.owner else None
    default = parameter.default
    if default and re.match(r"(dataclasses\.)?field\(", default):
        call = ast.parse(default, mode="eval").body
        options = {item.arg: ast.unparse(item.value) for item in getattr(call, "keywords", ())}
        factory = options.get("default_factory")
        default = options.get("default") or (factory and (factory[8:] if factory[:7] == "lambda:" else f"{factory}()"))
    use = ParameterUse(kind="stored", targets=(f"self.{parameter.name}",))
    uses = () if "InitVar" in (parameter.type or "") else (use,)
    return parameter.copy_with(description=parameter.description or comment, default=default, uses=uses)
