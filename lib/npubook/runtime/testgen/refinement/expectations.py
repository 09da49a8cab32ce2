"""Proposes assertions that compare a complete value in terms of the test's variables, instead of its text or size."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..assertions import SYMBOLIC_TYPES
from ..executor import SnippetExecutor
from ..literals import format_literal
from ..live_api import get_public_name

MAX_ITEM_COUNT, MAX_SOURCE_LENGTH = 10, 400
Replacement = tuple[str, str]
"""A text in the body of a test, and the text that may replace it."""
_INTEGER_INFINITY = "torch.utils._sympy.value_ranges.int_oo"
_TEXT_VIEWS = (
    r"str\((.*)\)",
    r"\[(?:str\(item\)|tuple\(map\(str, item\)\)) for item in (.*)\]",
    r"\{str\(key\): str\(value\) for key, value in (.*)\.items\(\)\}",
    r"sorted\(map\(str, (.*)\)\)",
)
"""The expressions through which an assertion reads symbolic values as text. The group is the value itself."""
_RELATION_NAMES = {"==": "Eq", "!=": "Ne", "<": "Lt", "<=": "Le", ">": "Gt", ">=": "Ge"}


def _is_expression(value: Any) -> bool:
    """Return whether `value` is a sympy expression."""
    return any(cls.__name__ == "Basic" and cls.__module__.startswith("sympy") for cls in type(value).__mro__)


def _is_range(value: Any) -> bool:
    """Return whether `value` has symbolic bounds."""
    return _is_expression(getattr(value, "lower", None)) and hasattr(value, "upper")


def _find_symbol_sources(variables: dict[str, Any]) -> dict[Any, str]:
    """Return source for the sympy expressions that `variables` hold: directly, as a `SymInt` or as a tensor's size."""
    sizes = {
        f"{name}.shape[{index}]": size
        for name, value in variables.items()
        if isinstance(value, torch.Tensor) and not value.is_nested
        for index, size in enumerate(value.shape)
    }
    items = list(reversed((variables | sizes).items()))
    sources = {value.node.expr: f"{name}.node.expr" for name, value in items if isinstance(value, torch.SymInt)}
    return sources | {value: name for name, value in items if _is_expression(value)}


def _format_expression(expression: Any, variables: dict[str, Any]) -> str:
    """Return source for the sympy `expression`. Raise `LookupError` if one of its symbols is not in `variables`."""
    if expression.is_Symbol:
        return _find_symbol_sources(variables)[expression]
    if not expression.args:
        text = str(expression)
        constants = {"True": "sympy.true", "False": "sympy.false", "oo": "sympy.oo", "-oo": "-sympy.oo"}
        constants |= {"int_oo": _INTEGER_INFINITY, "-int_oo": f"-{_INTEGER_INFINITY}"}
        return text if expression.is_Integer else constants[text]
    operands = [_format_expression(operand, variables) for operand in expression.args]
    if getattr(expression, "rel_op", "") in ("<", "<=", ">", ">=") and not expression.lhs.is_number:
        return f" {expression.rel_op} ".join(operands)
    if expression.is_Add:
        return " + ".join(sorted(operands, key=lambda text: text.lstrip("-").isdigit())).replace("+ -", "- ")
    if expression.is_Mul:
        return " * ".join(f"({text})" if " + " in text or " - " in text else text for text in operands)
    name = _RELATION_NAMES.get(getattr(expression, "rel_op", ""), type(expression).__name__)
    return f"{get_public_name(type(expression)) or f'sympy.{name}'}({', '.join(operands)})"


def format_with_variables(value: Any, variables: dict[str, Any]) -> str:
    """Return source for `value` from literals and the names of `variables`. Raise `LookupError` if there is none."""
    if _is_expression(value):
        return _format_expression(value, variables)
    if _is_range(value):
        bounds = (_format_expression(bound, variables) for bound in (value.lower, value.upper))
        return f"{get_public_name(type(value))}({', '.join(bounds)})"
    if literal := format_literal(value):
        return literal
    if isinstance(value, (dict, list, tuple, set)) and len(value) <= MAX_ITEM_COUNT and not hasattr(value, "_fields"):
        parts = [format_with_variables(item, variables) for item in value]
        if isinstance(value, dict):
            parts = [f"{key}: {format_with_variables(item, variables)}" for key, item in zip(parts, value.values())]
        if isinstance(value, (list, tuple)):
            return (
                f"[{', '.join(parts)}]" if isinstance(value, list) else f"({', '.join(parts)}{',' * (not parts[1:])})"
            )
        return "{" + ", ".join(sorted(parts) if isinstance(value, set) else parts) + "}"
    sources = {id(item): name for name, item in variables.items() if not isinstance(item, torch.Tensor)}
    if isinstance(value, torch.fx.Node) and id(value) not in sources:
        return f'get_node({sources[id(value.graph)]}, "{value.name}")'
    return sources[id(value)]


def _split_equality(line: str) -> tuple[str, str]:
    """Return the actual and the expected source of `line` if it is a plain `assertEqual`, otherwise empty strings."""
    if line.startswith("self.assertEqual("):
        call: Any = ast.parse(line, mode="eval").body
        if not call.keywords:
            return str(ast.get_source_segment(line, call.args[0])), str(ast.get_source_segment(line, call.args[1]))
    return "", ""


def _get_other_variables(executor: SnippetExecutor, body: Sequence[str], expression: str) -> dict[str, Any]:
    """Return the graphs of the nodes of `body`, its variables and its helpers, but not the root of `expression`."""
    names = re.findall(r"(?m)^(\w+) = ", "\n".join(body))
    names += (name for name in executor.environment.helper_sources if name in executor.namespace)
    variables = {name: executor.namespace[name] for name in names}
    graphs = {f"{name}.graph": value.graph for name, value in variables.items() if type(value) is torch.fx.Node}
    return graphs | {name: value for name, value in variables.items() if not re.match(rf"{name}\b", expression)}


def _build_comparison(executor: SnippetExecutor, body: Sequence[str], expression: str) -> str:
    """Return the assertion on the complete value of `expression`. A range is compared by its bounds."""
    value = executor.eval_expression(expression)
    if isinstance(value, SYMBOLIC_TYPES):
        expression, value = f"{expression}.node.expr", value.node.expr
    elif _is_range(value) and not expression.endswith("]"):
        expression, value = f"({expression}.lower, {expression}.upper)", (value.lower, value.upper)
    source = format_with_variables(value, _get_other_variables(executor, body, expression))
    if len(source) > MAX_SOURCE_LENGTH:
        raise LookupError(f"the value of {expression} is longer than {MAX_SOURCE_LENGTH} characters")
    return f"self.assertEqual({expression}, {source})"


def _build_entry_assertion(executor: SnippetExecutor, body: Sequence[str], expression: str, checks_value: bool) -> str:
    """Return the assertion on the key, or with `checks_value` on the value, of the entry of the result in a dict.

    Raise `LookupError` unless the dict `expression` has that entry and others, which the setup has made.
    """
    container, sources = (
        executor.eval_expression(expression),
        _find_symbol_sources({"result": executor.namespace["result"]}),
    )
    keys = [source for symbol, source in sources.items() if type(container) is dict and symbol in container]
    if not keys or len(container) < 2:
        raise LookupError(f"{expression} has no entry for the result among others")
    if checks_value:
        return _build_comparison(executor, body, f"{expression}[{keys[0]}]")
    return f"self.assertIn({keys[0]}, {expression})"


def _build_symbol_assertions(executor: SnippetExecutor, expression: str) -> str:
    """Return the assertions on the class and the kind of the symbol `expression`, or else raise `LookupError`."""
    expression += ".node.expr" * isinstance(executor.eval_expression(expression), SYMBOLIC_TYPES)
    if not (_is_expression(symbol := executor.eval_expression(expression)) and symbol.is_Symbol):
        raise LookupError(f"{expression} is no symbol")
    kind_assertion = f"self.assert{'True' if symbol.is_integer else 'False'}({expression}.is_integer)"
    return f"self.assertIsInstance({expression}, sympy.Symbol)\n{kind_assertion}"


def iter_symbolic_comparisons(executor: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield replacements that make the assertions of `body`, which `executor` has run, independent of symbol names.

    Those names differ between torch versions.
    """
    for line in body:
        actual, expected = _split_equality(line)
        for match in filter(None, (re.fullmatch(pattern, actual) for pattern in _TEXT_VIEWS)):
            expressions = [f"set({match[1]})" if actual.startswith("sorted(") else match[1]]
            expressions += [f"list({match[1]}.values())"] * actual.startswith("{")  # its keys may have no variable
            with contextlib.suppress(Exception):
                yield line, _build_entry_assertion(executor, body, match[1], checks_value=actual.startswith("{"))
            for expression in expressions:
                with contextlib.suppress(Exception):
                    yield line, _build_comparison(executor, body, expression)
            with contextlib.suppress(Exception):
                yield line, _build_symbol_assertions(executor, match[1])
        if re.fullmatch(r'"[^"{}]*"', expected):
            text = expected
            for name, value in _get_other_variables(executor, body, "result").items():
                if _is_expression(value) and value.is_Symbol and str(value) != name:
                    text = re.sub(rf"\b{value}\b", f"{{{name}}}", text)
            yield line, line.replace(expected, "f" * (text != expected) + text)


def iter_evaluated_inputs(executor: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each construction in `body` that sympy evaluates to another class at once, with its value instead."""
    for line, name, class_name in re.findall(r"(?m)^((\w+) = (sympy\.[A-Z]\w*)\(.*\))$", "\n".join(body)):
        with contextlib.suppress(Exception):
            if not isinstance(value := executor.namespace[name], executor.eval_expression(class_name)):
                source = _format_expression(value, _get_other_variables(executor, body, name))
                yield line, f"{name} = {f'sympy.Integer({source})' if value.is_Integer else source}"


def iter_shared_symbols(executor: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield each symbol that `body` creates by name, with an earlier variable that holds an equal one by accident."""
    for index, line in enumerate(body):
        if match := re.fullmatch(r"(\w+) = sympy\.Symbol\(.*\)", line):
            sources = _find_symbol_sources(_get_other_variables(executor, body[:index], match[1]))
            if source := sources.get(executor.namespace[match[1]]):
                yield line, f"{match[1]} = {source}"


def iter_copy_assertions(executor: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield the first assertion of `body` on a tensor of the result that is a copy of an input, with one that says so.

    Otherwise an API that returns its input would pass.
    """
    inputs = _get_other_variables(executor, body[: body.index("")] if "" in body else (), "result")
    for name, value in list(inputs.items()):
        items = value.items() if type(value) is dict else enumerate(value) if type(value) in (list, tuple) else ()
        inputs |= {f"{name}[{format_literal(key)}]": item for key, item in items if format_literal(key)}
    for line in body:
        actual, expected = _split_equality(line)
        if re.fullmatch(r"result(\[[^\]]*\])*", actual) and expected.startswith("torch.tensor("):
            tensor = executor.eval_expression(actual)
            for source, value in inputs.items():
                if type(value) is torch.Tensor and value.dtype == tensor.dtype and torch.equal(value, tensor):
                    addresses = (f"{item}.untyped_storage().data_ptr()" for item in (actual, source))
                    yield line, f"{line}\nself.assertNotEqual({', '.join(addresses)})"
                    return


def iter_state_assertions(
    executor: SnippetExecutor, body: Sequence[str], reference: Sequence[str]
) -> Iterator[Replacement]:
    """Yield the only assertion of `body`, on a boolean result, with one on the state that the test `reference` checks.

    The result alone does not show whether the call has changed that state.
    """
    assertions = [line for line in body if "assert" in line]
    if len(assertions) == 1 and re.fullmatch(r"self\.assertIs\(result, (True|False)\)", assertions[0]):
        states = (_split_equality(line)[0] for line in reference)
        if state := next((item for item in states if re.fullmatch(r"(\w+\()?(?!result)\w+\.\w+\)?", item)), ""):
            yield assertions[0], f"{assertions[0]}\n{_build_comparison(executor, body, state)}"


def iter_container_comparisons(executor: SnippetExecutor, body: Sequence[str]) -> Iterator[Replacement]:
    """Yield replacements of the assertions on the size, keys and first items of a container by one on all of it."""
    for index, line in enumerate(body):
        if match := re.fullmatch(r"(?:len|list)\(([\w.]+(?:\(\))?)\)", _split_equality(line)[0]):
            item_assertion = re.compile(rf"self\.assert\w+\((len\(|list\()?{re.escape(match[1])}(\[[^.]*\])*\)?[,)]")
            lines = [line]
            while (following := body[index + len(lines) :][:1]) and item_assertion.match(following[0]):
                lines += following
            with contextlib.suppress(Exception):
                yield "\n".join(lines), _build_comparison(executor, body, match[1])
