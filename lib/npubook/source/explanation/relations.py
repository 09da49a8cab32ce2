"""Finds the definitions that show the purpose of an undocumented API: those that use it, and those that it uses."""

import ast
import itertools
import re
from collections.abc import Iterator

from npubook.inference.namespaces import Class, Module
from npubook.model.condition import Condition
from npubook.model.explanation import Explanation
from npubook.model.purpose import Relation, RelationKind
from npubook.runtime.identifiers import split_identifier
from npubook.source.api_definition import ApiDefinition
from npubook.source.explanation.callees import Callee, bind_arguments, resolve_callee
from npubook.source.explanation.comments import read_comment
from npubook.source.explanation.control_flow import list_clause_names
from npubook.source.explanation.docstrings import get_first_sentence, parse_docstring, shorten_prose
from npubook.source.explanation.errors import iter_calls
from npubook.source.explanation.expressions import format_expression, list_parameter_names
from npubook.source.explanation.results import list_local_names
from npubook.util.python_ast import (
    FUNCTION_NODES,
    FunctionNode,
    get_dotted_name,
    get_first_line,
    get_function_body,
    get_last_line,
    get_last_name,
    iter_statements,
)

MAX_MODULE_COUNT = 4
MAX_PACKAGE_MODULE_COUNT = 16
MAX_RELATION_COUNT = 12
MAX_SUMMARY_LENGTH = 200
MIN_WORD_LENGTH = 4
_REDUCER_NAME = re.compile("^__reduce__$|reduce_ex")
Holder = tuple[str, ast.stmt, ast.ClassDef | None]
"""The name and the statement of a function, class header or field, and the class whose body has it."""


def list_relations(definition: ApiDefinition, explanation: Explanation) -> tuple[Relation, ...]:
    """Return the first relations of `definition`, whose body `explanation` describes."""
    users = itertools.chain(_iter_state_users(definition, explanation), _iter_users(definition, explanation))
    relations = itertools.chain(_iter_own_relations(definition), users)
    return tuple(dict.fromkeys(relations))[:MAX_RELATION_COUNT]


def read_scope_summary(definition: ApiDefinition) -> str | None:
    """Return the summary of the class that defines `definition`, or else of its module unless that is `torch`.

    The module of a native function is the one that exports it under the requested name.
    """
    owner: object = definition.symbol.owner if definition.symbol else None
    owner = definition.target.parent if definition.is_native and isinstance(owner, Module) else owner
    if isinstance(owner, Class):
        return read_summary(owner.node)
    return read_summary(owner.tree) if isinstance(owner, Module) and owner.name != "torch" else None


def read_summary(node: ast.AST | None) -> str | None:
    """Return the start of the docstring of `node`, if it is a function, class or module that has one."""
    text = ast.get_docstring(node) if isinstance(node, (*FUNCTION_NODES, ast.ClassDef, ast.Module)) else None
    return summarize_docstring(text and text.lstrip('"'), getattr(node, "name", ""))


def summarize_docstring(text: str | None, name: str) -> str | None:
    """Return the start of the docstring `text` of `name`; None if it is a notice or a reference."""
    summary = parse_docstring(text, name).summary
    is_telling = summary and len(summary.split()) > 2 and not re.search("deprecated|copyright|^see ", summary.lower())
    return shorten_prose(summary, MAX_SUMMARY_LENGTH) if summary and is_telling else None


def _iter_own_relations(definition: ApiDefinition) -> Iterator[Relation]:
    """Yield the documented only method and like-named base of a class, or the documented only callee of a body."""
    if isinstance(cls := definition.atom, Class):
        methods = [item for item in cls.node.body if isinstance(item, FUNCTION_NODES) and item.name != "__init__"]
        summaries = ((base.node.name, read_summary(base.node)) for base in cls.source_mro[1:])
        bases = ((name, text) for name, text in summaries if _shares_word(cls.node.name, f"{name} {text}"))
        if len(methods) == 1 and (summary := read_summary(methods[0])):
            yield Relation(kind="method", name=methods[0].name, summary=summary)
        yield from itertools.islice((Relation(kind="base", name=name, summary=text) for name, text in bases if text), 1)
    elif (callee := find_delegate(definition)) and (summary := read_summary(callee.node)):
        yield Relation(kind="delegate", name=callee.name, summary=summary)


def find_delegate(definition: ApiDefinition) -> Callee | None:
    """Return the Python function whose call is the only statement of `definition` other than imports, or None."""
    node = definition.node
    if not (isinstance(node, FUNCTION_NODES) and definition.module):
        return None
    body = [item for item in get_function_body(node) if not isinstance(item, ast.Import | ast.ImportFrom)]
    call = body[0].value if len(body) == 1 and isinstance(body[0], ast.Return | ast.Expr) else None
    receiver = getattr(call.func, "value", None) if isinstance(call, ast.Call) else None
    call = receiver if isinstance(receiver, ast.Call) and get_last_name(receiver) != "super" else call
    return resolve_callee(definition, definition.module, node, call.func) if isinstance(call, ast.Call) else None


def _iter_holders(module: Module, name: str) -> Iterator[Holder]:
    """Yield the top-level functions, classes and variables of `module`, and members, whose text may contain `name`."""
    lines = [number for number, line in enumerate(module.lines, 1) if name in line]

    def has_name(node: ast.stmt) -> bool:
        """Return whether one of `lines` is in `node`."""
        return any(get_first_line(node) <= line <= get_last_line(node) for line in lines)

    for node in filter(has_name, iter_statements(module.tree.body)):
        if isinstance(node, ast.ClassDef):
            yield node.name, node, None
            for member in filter(has_name, node.body):
                if member_name := _get_defined_name(member):
                    yield f"{node.name}.{member_name}", member, node
        elif isinstance(node, FUNCTION_NODES):
            yield node.name, node, None


def _get_defined_name(node: ast.stmt) -> str:
    """Return the name of the method or annotated field `node`; empty for any other statement."""
    if isinstance(node, FUNCTION_NODES):
        return node.name
    return get_dotted_name(node.target) if isinstance(node, ast.AnnAssign) else ""


def _iter_state_users(definition: ApiDefinition, explanation: Explanation) -> Iterator[Relation]:
    """Yield the other functions that read what the function `definition` assigns, or that assign what it returns."""
    returned = [case.code for case in explanation.returns if case.kind == "expression" and not case.uses_locals]
    names = explanation.modified if explanation.is_brief else returned if len(explanation.returns) == 1 else ()
    state = next((name for name in names if re.fullmatch(r"(self\.)?\w+", name)), None)
    if not (state and definition.module and isinstance(definition.node, FUNCTION_NODES)):
        return
    context = ast.Load if explanation.is_brief else ast.Store
    for name, node, cls in _iter_holders(definition.module, state):
        if not isinstance(node, FUNCTION_NODES) or node is definition.node or _is_local(state, node):
            continue
        is_same_object = not state.startswith("self.") or (cls and definition.node in cls.body)
        uses = (item for item in ast.walk(node) if isinstance(getattr(item, "ctx", None), context))
        if (
            is_same_object
            and state not in list_parameter_names(definition.node)
            and state in map(get_dotted_name, uses)
        ):
            yield Relation(kind="reads_state" if explanation.is_brief else "writes_state", name=name, subject=state)


def _is_local(name: str, function: FunctionNode) -> bool:
    """Return whether `name` is a parameter or a local variable of `function`."""
    return name in list_parameter_names(function) | list_local_names(function)


def _iter_users(definition: ApiDefinition, explanation: Explanation) -> Iterator[Relation]:
    """Yield the users of `definition` in its own module, or else in the first few modules that contain its name.

    Of a member, only the uses in its class are found. The users of a data class, as `explanation` shows it, are also
    searched in the modules of its package, and the documented ones come first.
    """
    name, symbol, module = definition.target.name, definition.target.symbol, definition.module
    if not symbol or definition.is_external:
        return
    users = list(_iter_module_users(definition, module)) if module else []
    users = [user for user in users if not (module and module.is_stub) or user.kind == "metaclass"]
    if not definition.target.is_member and (explanation.record_kind or not users):
        prefix = f"{module.package}." if module and users else ""
        modules = definition.symbol_index.find_modules_containing(name, symbol.key, prefix)
        others = (item for item in modules if not (item is module or item.is_stub or ".testing." in item.name))
        for other in itertools.islice(others, MAX_PACKAGE_MODULE_COUNT if users else MAX_MODULE_COUNT):
            users += _iter_module_users(definition, other)
    yield from sorted(users, key=lambda user: not user.summary) if explanation.record_kind else users


def _iter_module_users(definition: ApiDefinition, module: Module) -> Iterator[Relation]:
    """Yield each definition in `module` that refers to `definition`, other than a part of itself."""
    name = definition.target.name
    for holder, node, cls in _iter_holders(module, name):
        references = () if definition.node in (node, cls) else _iter_references(node)
        candidates = (use for use in references if get_last_name(use[2]) == name)
        uses = [use for use in candidates if _is_api(definition, module, node, cls, use[2])]
        if not uses:
            continue
        kind, subject, reference = next((use for use in uses if use[0] == "result"), uses[0])
        summary = read_summary(node) or (read_summary(cls) if holder.endswith(".__init__") else None)
        holder = holder.removesuffix(".__init__")
        is_nested_type = kind in ("parameter", "result") and reference not in _list_annotations(node)
        yield Relation(
            kind=kind,
            name=holder if module is definition.module and not module.is_stub else f"{module.name}.{holder}",
            subject=_find_subclass_name(definition, module, holder) if kind == "metaclass" else subject,
            summary=summary if _shares_word(name, summary or "") and not is_nested_type else None,
            condition=_find_call_condition(node, name) if kind == "caller" else None,
            comment=_read_call_comment(module, node, reference),
            code=_find_result_assignment(node, reference),
            descriptions=_list_forwarded_descriptions(node, reference, definition.node),
            returns_result=kind == "caller" and _returns_call(node, reference),
        )


def _list_annotations(function: ast.stmt) -> list[ast.expr | None]:
    """Return the annotations of the parameters and the result of `function`."""
    parameters = (node for node in ast.walk(function) if isinstance(node, ast.arg))
    return [getattr(function, "returns", None), *(parameter.annotation for parameter in parameters)]


def _find_result_assignment(function: ast.stmt, callee: ast.AST) -> str:
    """Return the keyword argument or attribute assignment in `function` whose value calls `callee`; empty if none."""
    for node in ast.walk(function):
        is_named = isinstance(node, ast.keyword) or isinstance(getattr(node, "targets", [None])[0], ast.Attribute)
        if is_named and getattr(getattr(node, "value", None), "func", None) is callee:
            return format_expression(node)
    return ""


def _list_forwarded_descriptions(
    caller: ast.stmt, callee: ast.AST, function: ast.stmt | None
) -> tuple[tuple[str, str], ...]:
    """Return the documented parameters that `caller` passes to `function`, which `callee` names, under their names.

    Only the first sentence of a description is kept, because the others often give a default of `caller`.
    """
    call = next((node for node in ast.walk(caller) if isinstance(node, ast.Call) and node.func is callee), None)
    if not (call and isinstance(caller, FUNCTION_NODES) and isinstance(function, FUNCTION_NODES)):
        return ()
    descriptions = parse_docstring(ast.get_docstring(caller), caller.name).descriptions
    names = (name for name, value in bind_arguments(call, function).items() if get_dotted_name(value) == name)
    return tuple((name, get_first_sentence(descriptions[name])) for name in names if descriptions.get(name))


def _returns_call(function: ast.stmt, callee: ast.AST) -> bool:
    """Return whether the last statement of `function` returns the result of calling the expression `callee`."""
    last = list(iter_statements(getattr(function, "body", [function])))[-1]
    return isinstance(last, ast.Return) and getattr(last.value, "func", None) is callee


def _find_subclass_name(definition: ApiDefinition, module: Module, name: str) -> str:
    """Return the public name of a direct subclass of the class `name` in `module`; empty if none is found."""
    index, key = definition.symbol_index, f"{module.name}.{name}"
    for other in itertools.islice(index.find_modules_containing(f"({key}", key), MAX_MODULE_COUNT):
        for node in (node for node in other.tree.body if isinstance(node, ast.ClassDef)):
            if key in map(get_dotted_name, node.bases):
                return index.resolver.get_public_name(f"{other.name}.{node.name}")
    return ""


def _read_call_comment(module: Module, caller: ast.stmt, callee: ast.AST) -> str | None:
    """Return the comment above the statement of `caller` in `module` that only calls `callee`, if there is one."""
    statements = (node for node in ast.walk(caller) if isinstance(node, ast.Expr))
    statement = next((node for node in statements if getattr(node.value, "func", None) is callee), None)
    return read_comment(module, statement) if statement else None


def _shares_word(name: str, text: str) -> bool:
    """Return whether `text` has a word of the identifier `name`, so that it is likely to be on the same topic."""
    return any(len(word) >= MIN_WORD_LENGTH and word.lower() in text.lower() for word in split_identifier(name))


def _find_call_condition(function: ast.stmt, name: str) -> Condition | None:
    """Return the condition of the only call of `name` in `function`, if it is one clause on the inputs; else None."""
    if not isinstance(function, FUNCTION_NODES):
        return None
    conditions = [guards.build_condition() for call, guards in iter_calls(function) if get_last_name(call) == name]
    call_count = sum(isinstance(node, ast.Call) and get_last_name(node) == name for node in ast.walk(function))
    if not call_count == len(conditions) == 1 or conditions[0].is_partial or len(conditions[0].clauses) != 1:
        return None
    is_on_inputs = list_local_names(function).isdisjoint(list_clause_names(conditions[0].clauses))
    return conditions[0] if is_on_inputs and conditions[0].clauses[0].kind not in ("each", "caught") else None


def _iter_references(node: ast.stmt) -> Iterator[tuple[RelationKind, str, ast.AST]]:
    """Yield the expressions of the definition `node` with their role, and with the parameter that they annotate."""
    if isinstance(node, ast.ClassDef):
        yield from (("subclass", "", base) for base in node.bases)
        yield from (("metaclass", "", keyword.value) for keyword in node.keywords)
    elif isinstance(node, ast.AnnAssign):
        yield from (("field", "", item) for item in ast.walk(node.annotation))
    elif isinstance(node, FUNCTION_NODES):
        yield from (("decorated", "", getattr(item, "func", item)) for item in node.decorator_list)
        body = [item for statement in node.body for item in ast.walk(statement)]
        raised = (item.exc for item in body if isinstance(item, ast.Raise) and item.exc)
        yield from (("raiser", "", getattr(item, "func", item)) for item in raised)
        results = (item.value for item in body if isinstance(item, ast.Return) and _REDUCER_NAME.search(node.name))
        yield from (("reducer", "", item.elts[0]) for item in results if isinstance(item, ast.Tuple) and item.elts)
        yield from (("caller", "", item.func) for item in body if isinstance(item, ast.Call))
        for parameter in (item for item in ast.walk(node.args) if isinstance(item, ast.arg) and item.annotation):
            yield from (("parameter", parameter.arg, item) for item in ast.walk(parameter))
        yield from (("result", "", item) for item in ast.walk(node.returns or ast.Pass()))
        yield from (("reader", "", item) for item in body)


def _is_api(
    definition: ApiDefinition, module: Module, holder: ast.stmt, cls: ast.ClassDef | None, node: ast.AST
) -> bool:
    """Return whether `node`, which ends in the name of `definition`, refers to it in `holder` of `cls` in `module`."""
    root, _, members = get_dotted_name(node).partition(".")
    if definition.target.is_member:
        is_own_class = cls is not None and definition.node in cls.body
        is_annotation = not members and definition.kind == "attribute"
        return is_own_class and bool(root) and (is_annotation or (root in ("self", "cls") and "." not in members))
    if not root or (isinstance(holder, FUNCTION_NODES) and _is_local(root, holder)):
        return False
    parents = definition.evaluator.infer_expression(node.value, module.scope) if isinstance(node, ast.Attribute) else ()
    parent = parents[0] if parents else module
    symbol = (
        definition.evaluator.program.find_symbol(parent, get_last_name(node)) if isinstance(parent, Module) else None
    )
    return bool(symbol and definition.target.symbol and symbol.key == definition.target.symbol.key)
