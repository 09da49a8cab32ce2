"""Turns the tests of a script into short programs for an interactive session on the CPU."""

import ast
import copy
import re
from collections.abc import Sequence

from npubook.model.names import ApiName
from npubook.util.assertions import parse_assertion
from npubook.util.python_ast import (
    PARSE_ERRORS,
    get_dotted_name,
    get_function_body,
    get_last_name,
    list_names,
    parse_module,
)

MAX_EXAMPLE_COUNT = 4
MAX_LINE_COUNT = 28
PREFERRED_LINE_COUNT = 14
MAX_JOINED_LINE_COUNT = 6
MAX_OUTPUT_COUNT = 3
_DEVICE_VARIABLE = "device_type"
_IMPLIED_IMPORTS = {"torch": "import torch", "nn": "from torch import nn", "F": "import torch.nn.functional as F"}
"""The imports that PyTorch's docstrings take for granted, by the name that they bind."""
_PRIVATE_ASSIGNMENT = re.compile(r"(?m)^\w[\w.]*\._\w+(\[.*\])? = ")
_EMPTY_VALUES = frozenset(("None", "False", "''", "()", "[]", "{}"))
_DISPLAYED_EXPRESSIONS = {
    **dict.fromkeys(("assertEqual", "assertRtolEqual", "assertTrue", "assertFalse", "assert_close"), "{0}"),
    **dict.fromkeys(("assertAlmostEqual", "assertListEqual", "assertDictEqual", "assertNotEqual"), "{0}"),
    **dict.fromkeys(("assertIs", "assertIsNot"), "({0}) is ({1})"),
    **dict.fromkeys(("assertIsNone", "assertIsNotNone"), "({0}) is None"),
    **dict.fromkeys(("assertIn", "assertNotIn"), "({0}) in ({1})"),
    "assertIsInstance": "isinstance({0}, {1})",
}
"""For an assertion, the expression over its arguments whose value the example prints."""


class _TestRewriter(ast.NodeTransformer):
    """Replaces the assertions of a test with the expressions that they check, and its device with the CPU."""

    def __init__(self, api_name: str) -> None:
        self._api_name, self._is_api_used = api_name, False
        self.output_count = 0

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        """Return the expression that the assertion `node` checks. Drop a cleanup, a patch or a surplus assertion."""
        call, name = node.value, get_last_name(node.value)
        if isinstance(call, ast.Call) and re.search(r"mock\.patch|^patch\w*\(self", ast.unparse(call)):
            return None
        if not (isinstance(call, ast.Call) and (name.startswith("assert") or name == "addCleanup")):
            return self.generic_visit(node)
        template = _DISPLAYED_EXPRESSIONS.get(name)
        is_about_device = _DEVICE_VARIABLE in map(ast.unparse, call.args)
        limit = MAX_OUTPUT_COUNT if self._is_api_used or self._api_name in ast.unparse(call) else 1
        if not template or is_about_device or self.output_count >= limit or len(call.args) < template.count("{"):
            return None
        self.output_count += 1
        arguments = [ast.unparse(self.visit(argument)) for argument in call.args[:2]]
        template = "{0}" if name == "assertIs" and arguments[1] in ("True", "False") else template
        return parse_module(template.format(*arguments).replace(".cpu()", "", self._api_name != "cpu")).body[0]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Return `node` without its device argument, or only the tensor if `node` just moves it to the device."""
        if get_last_name(node) != self._api_name:
            node.keywords = [
                item for item in node.keywords if (item.arg, ast.unparse(item.value)) != ("device", _DEVICE_VARIABLE)
            ]
            is_transfer = get_last_name(node) == "to" and list(map(ast.unparse, node.args[:1])) == [_DEVICE_VARIABLE]
            if is_transfer and isinstance(node.func, ast.Attribute):
                del node.args[0]
                if not (node.args or node.keywords):
                    tensor: ast.AST = self.visit(node.func.value)
                    return tensor
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Note a use of the API, and return `node`."""
        self._is_api_used |= node.attr == self._api_name
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Note a use of the API, and return `node`, or the string `cpu` for the device variable."""
        self._is_api_used |= node.id == self._api_name
        return ast.Constant("cpu") if node.id == _DEVICE_VARIABLE else node


def add_implied_imports(code: str, api: ApiName) -> str | None:
    """Return a docstring's example `code` with the imports that it omits; None if it is long or is not Python.

    Those are `_IMPLIED_IMPORTS`, and the import of `api` or of its class or module.
    """
    try:
        tree = parse_module(code)
    except PARSE_ERRORS:
        return None
    aliases = (node for node in ast.walk(tree) if isinstance(node, ast.alias))
    names = set(list_names(tree)) - {alias.asname or alias.name.partition(".")[0] for alias in aliases}
    imports = {name.short_name: f"from {name.parent} import {name.short_name}" for name in (api.parent, api)}
    lines = [line for name, line in (imports | _IMPLIED_IMPORTS).items() if name in names]
    lines.sort(key=lambda line: line.startswith("from"))
    return "\n".join([*lines, code]) if code.count("\n") < PREFERRED_LINE_COUNT else None


def build_examples(code: str, api_name: str) -> list[str]:
    """Return self-contained programs that use `api_name` as the tests in `code` do, the most suitable first.

    Very short tests are joined. One that needs a mock or its `TestCase` other than for assertions, or that assigns a
    private attribute, is not used.
    """
    try:
        tree = parse_module(code)
    except PARSE_ERRORS:
        return []
    programs: dict[str, list[ast.stmt]] = {}
    degenerate_texts: set[str] = set()
    for test_class in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        methods = {node.name: node for node in test_class.body if isinstance(node, ast.FunctionDef)}
        for name in (name for name in methods if name.startswith("test")):
            body = _inline_helpers(get_function_body(methods[name]), methods)
            statements = _rewrite_test(copy.deepcopy(body), api_name)
            text = _format_program(tree, statements, api_name)
            is_artificial = re.search(r"\bmock\b|torch\.testing", text) or _PRIVATE_ASSIGNMENT.search(text)
            if statements and text.count("\n") < MAX_LINE_COUNT and not is_artificial:
                programs.setdefault(text, statements)
                degenerate_texts.update([text] if _is_degenerate(body, api_name) else [])
    texts = sorted(programs, key=lambda text: max(text.count("\n"), PREFERRED_LINE_COUNT))
    texts.sort(key=degenerate_texts.__contains__)
    for count in (3, 2):
        joined = _format_program(tree, _join_programs([programs[text] for text in texts[:count]]), api_name)
        if len(texts) >= count and joined.count("\n") < MAX_JOINED_LINE_COUNT:
            return [joined, *texts][:MAX_EXAMPLE_COUNT]
    return texts[:MAX_EXAMPLE_COUNT]


def _join_programs(programs: Sequence[list[ast.stmt]]) -> list[ast.stmt]:
    """Return the statements of `programs`; if all are expressions, without those that an earlier program has."""
    has_variables = any(not isinstance(node, ast.Expr) for program in programs for node in program)
    statements: list[ast.stmt] = []
    for program in programs:
        earlier = set() if has_variables else set(map(ast.unparse, statements))
        statements += [node for node in program if ast.unparse(node) not in earlier]
    return statements


def _is_degenerate(body: list[ast.stmt], api_name: str) -> bool:
    """Return whether the test `body` passes only empty or false values to `api_name`, or expects only such values."""
    calls = (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Call))
    values = {ast.unparse(node.targets[0]): node.value for node in body if isinstance(node, ast.Assign)}
    arguments = [
        values.get(ast.unparse(item), item) for call in calls if get_last_name(call) == api_name for item in call.args
    ]
    expected = [assertion.expected or assertion.actual for assertion in filter(None, map(parse_assertion, body))]
    return any(nodes and set(map(ast.unparse, nodes)) <= _EMPTY_VALUES for nodes in (arguments, expected))


def _inline_helpers(body: list[ast.stmt], methods: dict[str, ast.FunctionDef]) -> list[ast.stmt]:
    """Return the test `body` after that of `setUp`, with the `methods` that it calls without arguments inlined."""
    statements = list(get_function_body(methods["setUp"])) if "setUp" in methods else []
    for node in body:
        value = getattr(node, "value", None)
        helper = methods.get(get_last_name(value)) if value else None
        if not (helper and value and ast.unparse(value) == f"self.{helper.name}()"):
            statements.append(node)
            continue
        statements += get_function_body(helper)
        if isinstance(last := statements[-1], ast.Return):
            del statements[-1]
            if isinstance(node, ast.Assign) and last.value and not _keeps_names(node.targets[0], last.value):
                statements.append(ast.Assign(node.targets, last.value, lineno=node.lineno))
    return [node for node in statements if ast.unparse(node) != "super().setUp()"]


def _keeps_names(target: ast.expr, value: ast.expr) -> bool:
    """Return whether assigning `value` to `target` only binds variables to themselves or to `_`."""
    targets, values = (getattr(node, "elts", [node]) for node in (target, value))
    pairs = zip(map(ast.unparse, targets), map(ast.unparse, values), strict=False)
    return len(targets) == len(values) and all(name in ("_", source) for name, source in pairs)


def _rewrite_test(body: list[ast.stmt], api_name: str) -> list[ast.stmt]:
    """Return the test `body` with expressions in place of assertions; empty if it has none or still needs `self`."""
    rewriter = _TestRewriter(api_name)
    statements = _simplify_statements([node for node in map(rewriter.visit, body) if node], api_name)
    names = {name for node in statements if not isinstance(node, ast.ClassDef) for name in list_names(node)}
    return statements if rewriter.output_count and "self" not in names else []


def _format_program(script: ast.Module, statements: list[ast.stmt], api_name: str) -> str:
    """Return the source of `statements` after the definitions of `script` that they need, without blank lines."""
    definitions = map(_TestRewriter(api_name).visit, _select_definitions(script, statements))
    text = ast.unparse(ast.Module([*filter(None, definitions), *statements], []))
    return "\n".join(filter(str.strip, text.split("\n")))


def _simplify_statements(statements: list[ast.stmt], api_name: str) -> list[ast.stmt]:
    """Return `statements` without unread variables, and with a variable that is only printed replaced by its value."""
    result: list[ast.stmt] = []
    for node in reversed(statements):
        name = get_dotted_name(node.targets[0]) if isinstance(node, ast.Assign) else ""
        readers = [other for other in result if name in list_names(other)]
        if not (isinstance(node, ast.Assign) and name.isidentifier()):
            result.insert(0, node)
        elif readers == result[:1] and list(map(ast.unparse, readers)) == [name]:
            result[0] = ast.Expr(node.value)
        elif readers or api_name in ast.unparse(node):
            result.insert(0, node)
    return result


def _select_definitions(script: ast.Module, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Return copies of the imports and definitions of `script` that `statements` need, directly or indirectly."""
    names = {name for node in statements for name in list_names(node)}
    selected: list[ast.stmt] = []
    for node in map(copy.deepcopy, reversed(script.body)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [item for item in node.names if (item.asname or item.name.partition(".")[0]) in names]
            selected += [node] if node.names else []
        elif isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in names:
            node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
            selected.append(node)
            names.update(list_names(node))
        elif isinstance(node, ast.Assign) and set(list_names(node.targets[0])) & names - {_DEVICE_VARIABLE}:
            selected.append(node)
            names.update(list_names(node))
    return selected[::-1]
