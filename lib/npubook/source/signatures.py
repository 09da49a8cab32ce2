"""Extracts parameters, alias target, exceptions and branches from a definition and its docstring."""

import ast
import re
from typing import Any

from npubook.inference.evaluator.members import get_record_fields
from npubook.inference.namespaces import Class
from npubook.model.source import SourceParameter
from npubook.util.python_ast import FUNCTION_NODES, FunctionNode, get_child_blocks, get_last_name, iter_statements


def get_parameters(node: FunctionNode, is_bound: bool) -> tuple[SourceParameter, ...]:
    """Return the parameters of the function `node` in order, without the first (`self` or `cls`) if `is_bound`."""
    args = node.args
    positional = args.posonlyargs + args.args
    defaults = [None] * (len(positional) - len(args.defaults)) + list(args.defaults)
    kinds = ["positional"] * len(args.posonlyargs) + ["either"] * len(args.args)
    rows = list(zip(positional, kinds, defaults, strict=True))[is_bound:]
    rows += [(args.vararg, "rest", None)] if args.vararg else []
    rows += [(arg, "keyword", default) for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True)]
    rows += [(args.kwarg, "options", None)] if args.kwarg else []
    return tuple(_build_parameter(arg.arg, kind, arg.annotation, default) for arg, kind, default in rows)


def mark_keyword_only(parameters: tuple[SourceParameter, ...], schemas: list[str]) -> tuple[SourceParameter, ...]:
    """Return a stub's `parameters`, keyword-only from the first one that follows `*` in all the operator `schemas`.

    A handwritten stub may omit the `*`.
    """
    keyword_texts = [schema.partition(" -> ")[0].partition("*, ")[2] for schema in schemas]
    for index, parameter in enumerate(parameters):
        if keyword_texts and all(re.search(rf" {parameter.name}[=,)]", text) for text in keyword_texts):
            tail = (item.copy_with(kind="keyword") if item.kind == "either" else item for item in parameters[index:])
            return (*parameters[:index], *tail)
    return parameters


def get_constructor_parameters(cls: Class) -> tuple[SourceParameter, ...] | None:
    """Return the parameters of the nearest `__init__` or `__new__`, or else the fields of a dataclass or named tuple.

    Returns None if the source of `cls` shows neither.
    """
    for base in cls.source_mro:
        if "dataclass" in map(get_last_name, base.node.decorator_list) and "__init__" not in base.bindings:
            return _get_field_parameters(cls) if base is cls else get_constructor_parameters(base)
        for name in ("__init__", "__new__"):
            node = base.bindings.get(name, [None])[0]
            if isinstance(node, FUNCTION_NODES) and not (name == "__new__" and _forwards_arguments(cls, node)):
                return get_parameters(node, is_bound=True)
    return (_get_field_parameters(cls) or None) if "builtins.tuple" in cls.mro_names else None


def _get_field_parameters(cls: Class) -> tuple[SourceParameter, ...]:
    """Return the fields of the dataclass or named tuple `cls` as parameters, without those declared `init=False`."""
    return tuple(
        _build_parameter(symbol.name, "either", node.annotation, node.value)
        for symbol in map(cls.find_member, get_record_fields(cls))
        if symbol and symbol.nodes and isinstance(node := symbol.nodes[-1], ast.AnnAssign)
        if "init=False" not in ast.unparse(node)
    )


def _forwards_arguments(cls: Class, new: FunctionNode) -> bool:
    """Return whether the `__new__` method `new` takes only `*args` and `**kwargs` and `cls` has an `__init__`."""
    initializer = cls.find_member("__init__")
    return len(new.args.args) == 1 and bool(new.args.vararg and initializer and initializer.nodes)


def _build_parameter(name: str, kind: Any, annotation: ast.expr | None, default: ast.expr | None) -> SourceParameter:
    """Build a parameter with `annotation` and `default` as source text. The model validates `kind`."""
    annotation_text, default_text = (ast.unparse(node) if node else None for node in (annotation, default))
    return SourceParameter(name=name, kind=kind, annotation=annotation_text, default=default_text)


def format_signature(name: str, parameters: tuple[SourceParameter, ...], returns: ast.expr | None) -> str:
    """Format a signature such as `name(x: int, *, y=1) -> str`; `returns` is the return annotation."""
    parts: list[str] = []
    for parameter in parameters:
        if parameter.kind == "keyword" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        text = {"rest": "*", "options": "**"}.get(parameter.kind, "") + parameter.name
        text += f": {parameter.annotation}" if parameter.annotation else ""
        separator = " = " if parameter.annotation else "="
        parts.append(text if parameter.default is None else text + separator + parameter.default)
    if positional_count := sum(parameter.kind == "positional" for parameter in parameters):
        parts.insert(positional_count, "/")
    return f"{name}({', '.join(parts)})" + (f" -> {ast.unparse(returns)}" if returns else "")


def extract_alias_target(docstring: str | None) -> str | None:
    """Return the API named in an "Alias for ..." or "Alias of ..." line of `docstring`, or None if there is none."""
    match = re.search(r"^\s*Alias (?:for|of) :\w+:`~?([\w.]+)", docstring or "", re.MULTILINE)
    return re.sub(r"^Tensor\.", "torch.Tensor.", match[1]) if match else None


def list_raised_exceptions(node: FunctionNode) -> tuple[str, ...]:
    """Return the names of the exception classes that the body of the function `node` raises directly."""
    names = (get_last_name(child.exc) for child in iter_statements(node.body) if isinstance(child, ast.Raise))
    return tuple(dict.fromkeys(name for name in names if name[:1].isupper()))


def list_branch_lines(node: FunctionNode) -> tuple[int, ...]:
    """Return the first line of each `if`, `elif` and `else` block at the top level of the function `node`, sorted.

    It omits blocks that start with `raise`, which `list_raised_exceptions` covers, and `__torch_function__` dispatch.
    """
    conditionals = [statement for statement in node.body if isinstance(statement, ast.If)]
    first_statements: list[ast.stmt] = []
    for conditional in conditionals:  # each `elif` is appended during the iteration
        conditionals += [statement for statement in conditional.orelse[:1] if isinstance(statement, ast.If)]
        if "torch_function" not in ast.unparse(conditional.test):
            first_statements += (block[0] for block in get_child_blocks(conditional) if block)
    branches = (child for child in first_statements if not isinstance(child, ast.Raise) and child not in conditionals)
    return tuple(sorted(statement.lineno for statement in branches))
