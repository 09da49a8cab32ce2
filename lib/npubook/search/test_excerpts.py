"""Extracts from the highest-ranked community tests what they pass to the API and what they assert."""

import ast
import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import get_args

from npubook.errors import UnreadableFileError
from npubook.inference.test_suite import TestSuite
from npubook.model.community_test import AssertionKind, CommunityTest, TestExcerpt, UsageExcerpt
from npubook.model.search import SearchResult, Site
from npubook.search.assertions import find_checking_helpers, get_failure_message, is_assertion
from npubook.search.call_syntax import find_calls_at_line
from npubook.search.scripted_code import SCRIPT_DECORATORS
from npubook.search.test_outline import CodeUnit, FileOutline
from npubook.util import python_ast
from npubook.util.assertions import is_raises_call, list_raises_contexts, parse_assertion
from npubook.util.python_ast import FUNCTION_NODES, get_last_line, get_last_name, get_root_name, list_assigned_names

MAX_TEST_COUNT = 5
"""The number of tests that get an excerpt."""
MAX_USAGE_COUNT = 3
MAX_INPUT_COUNT = 3
MAX_STEP_COUNT = 2
MAX_CODE_LENGTH = 110
_MAX_SITE_COUNT = 30
_MAX_SINGLE_TOPIC_LINE_COUNT = 80
_DEVICE_WORD = re.compile(r"(?i)device|cuda|gpu|npu|xpu|mps|\brank\b|\.to\(")
_CONDITIONAL_SKIP = re.compile(r"skip(CPU)?IfNo[A-Z]|skip(If|Unless)$|requires_")
_IRRELEVANT_CONDITION = re.compile(r"(?i:cuda|gpu|nccl)|\b(TEST_WITH_\w+|IS_(WINDOWS|MACOS|FBCODE|SANDCASTLE))\b")
"""Matches a skip condition that a patch replaces, or that is about a test mode or another platform than Linux."""
_KINDS_BY_RELATION: dict[str, AssertionKind] = {
    **{kind: kind for kind in get_args(AssertionKind)},
    "not_equal": "unequal",
    "identical": "same",
}
"""The kind for each `Assertion.relation` that a sentence can paraphrase."""

_Ancestry = list[tuple[Sequence[ast.stmt], int]]
"""The block and index of a statement and of each statement around it, the outermost first."""


def add_test_excerpts(test_suite: TestSuite, search: SearchResult, name: str) -> SearchResult:
    """Return `search` with an `excerpt` in its best tests, the reliable ones first.

    `name` is the last component of the API's name.
    """

    @functools.cache
    def load_outline(path: str) -> FileOutline:
        """Return the outline of the test file `path`."""
        return FileOutline(test_suite.get_test_module(path, use_cache=False))

    reliable_tests = [test for test in search.tests if test.is_reliable]
    excerpts = {}
    for test in [*reliable_tests, *list_related_tests(search)][:MAX_TEST_COUNT]:
        sites = [site for site in search.filter_sites("accepted") if test.id in site.tests]
        with contextlib.suppress(UnreadableFileError):
            excerpts[test.id] = build_test_excerpt(test, sites[:_MAX_SITE_COUNT], name, load_outline)
    return search.copy_with(tests=tuple(test.copy_with(excerpt=excerpts.get(test.id)) for test in search.tests))


def list_related_tests(search: SearchResult) -> list[CommunityTest]:
    """Return the tests of `search` that are not reliable, first the dedicated ones that check a result."""
    tests = (test for test in search.tests if not test.is_reliable)
    return sorted(tests, key=lambda test: not test.dedicated or test.roles == ("raises",))


def build_test_excerpt(
    test: CommunityTest, sites: Sequence[Site], name: str, load_outline: Callable[[str], FileOutline]
) -> TestExcerpt | None:
    """Return the excerpt of `test`, which uses `name` at `sites`; None if no function starts at `test.line`."""
    test_outline = load_outline(test.test_id.path)
    test_unit = test_outline.get_unit_at(test.line)
    if not (test_unit and isinstance(test_unit.node, FUNCTION_NODES) and test_unit.node.lineno == test.line):
        return None
    siblings = (unit for unit in test_outline.units if unit.owner is test_unit.owner)
    sources = [test_outline.get_source(unit) for unit in siblings if unit is test_unit or "setUp" in unit.defined_names]
    usages = []
    for site in sites:
        outline = load_outline(site.file)
        unit = outline.get_unit_at(site.line)
        if unit and isinstance(unit.node, FUNCTION_NODES) and (usage := extract_usage(unit.node, site.line, name)):
            helper = usage.helper if unit is test_unit else _qualify_helper(unit.node.name, unit, test_unit)
            usages.append(usage.copy_with(helper=helper))
            sources.append(outline.get_source(unit))
    decorators = (item for item in test_unit.node.decorator_list if isinstance(item, ast.Call))
    dtypes = next((decorator.args for decorator in decorators if get_last_name(decorator) == "dtypes"), [])
    has_assertion = any(usage.assertion for usage in usages)
    return TestExcerpt(
        last_line=test_unit.last_line,
        usages=_select_usages(usages),
        last_assertion=None if has_assertion else _extract_last_assertion(test_outline, test_unit.node, usages),
        skip_conditions=_list_skip_conditions(test_unit),
        dtypes=tuple(map(_format_code, dtypes)),
        mentions_device=any(map(_DEVICE_WORD.search, sources)),
    )


def _list_skip_conditions(test: CodeUnit) -> tuple[str, ...]:
    """Return the decorators of `test` and its class that may skip it on an NPU host."""
    decorators = (item for node in (test.owner, test.node) for item in getattr(node, "decorator_list", ()))
    skips = (item for item in decorators if _CONDITIONAL_SKIP.match(get_last_name(item)))
    return tuple(f"@{_format_code(item)}" for item in skips if not _IRRELEVANT_CONDITION.search(ast.unparse(item)))


def _extract_last_assertion(
    outline: FileOutline, test: python_ast.FunctionNode, usages: Sequence[UsageExcerpt]
) -> UsageExcerpt | None:
    """Return the last assertion or call of a checking helper in the body of `test`; None if the test is long.

    An assertion that reads the function of one of `usages` is preferred, and an expected exception comes last.
    """
    if get_last_line(test) - test.lineno > _MAX_SINGLE_TOPIC_LINE_COUNT:
        return None
    helpers = find_checking_helpers(outline.module.tree, outline.module.lines)
    statements = list(python_ast.iter_statements(test.body))
    assertions = [node for node in statements if is_assertion(node, helpers)]
    function_names = {usage.helper for usage in usages}
    assertions = [node for node in assertions if function_names & _list_names(node)] or assertions
    if assertions:
        return _extract_assertion(assertions[-1])
    exceptions = [_format_code(call.args[0]) for node in statements for call in list_raises_contexts(node)]
    return UsageExcerpt(assertion="raises", operands=(exceptions[-1],)) if exceptions else None


def _qualify_helper(name: str, unit: CodeUnit, test_unit: CodeUnit) -> str:
    """Return `name`, that of the function `unit`, with its class unless `test_unit` is in the same one."""
    return f"{unit.owner.name}.{name}" if unit.owner and unit.owner is not test_unit.owner else name


def _select_usages(usages: Sequence[UsageExcerpt]) -> tuple[UsageExcerpt, ...]:
    """Return up to `MAX_USAGE_COUNT` `usages` with distinct assertions, in their order, including one of each kind.

    Of the usages without an assertion, only the first is returned, and only if no usage has one. Those in a failure
    message or a helper, or with too many steps to list, are omitted if there are others.
    """
    first_by_assertion = {(usage.assertion, usage.operands): usage for usage in reversed(usages) if usage.assertion}
    asserted = sorted(first_by_assertion.values(), key=usages.index)
    asserted = [usage for usage in asserted if usage.assertion != "message"] or asserted
    asserted = [usage for usage in asserted if not usage.helper] or asserted
    asserted = [usage for usage in asserted if usage.steps is not None] or asserted
    first_by_kind = {usage.assertion == "raises": usage for usage in reversed(asserted)}
    selected = list(dict.fromkeys([*first_by_kind.values(), *asserted]))[:MAX_USAGE_COUNT]
    return tuple(sorted(selected, key=asserted.index)) or tuple(usages[:1])


def extract_usage(root: ast.stmt, line: int, name: str) -> UsageExcerpt | None:
    """Return the excerpt of the usage of `name` at `line` in `root`; None if it is in no statement or decorator.

    `helper` is set only for a function that is nested in `root`.
    """
    if not (ancestry := _find_ancestry([root], line)):
        return None
    *outer, statement = (block[index] for block, index in ancestry)
    if isinstance(statement, (*FUNCTION_NODES, ast.ClassDef, ast.Try, ast.TryStar, ast.Match)):
        decorators = (node for node in getattr(statement, "decorator_list", ()) if line <= get_last_line(node))
        return next((UsageExcerpt(statement=f"@{_format_code(node)}") for node in decorators), None)
    helper = next((node.name for node in reversed(outer[1:]) if isinstance(node, FUNCTION_NODES)), "")
    decorator_names = {get_last_name(item) for node in outer for item in getattr(node, "decorator_list", ())}
    code, read_names = _format_header(statement), _list_read_names(statement)
    if (exception := _find_expected_exception(ancestry)) and isinstance(statement, ast.With):
        usage = UsageExcerpt(
            statement=code, steps=_format_steps(statement.body), assertion="raises", operands=(exception,)
        )
    elif exception:
        usage = UsageExcerpt(assertion="raises", operands=(code, exception))
    elif name in (get_last_name(call.args[0]) for call in list_raises_contexts(statement)):
        body = _format_steps(python_ast.get_child_blocks(statement)[0]) or ()
        usage = UsageExcerpt(assertion="raises", operands=(*body, name) if len(body) == 1 else (name,))
    elif message_calls := _find_message_calls(statement, name, line):
        return UsageExcerpt(assertion="message", operands=(_format_code(message_calls[0]),), helper=helper)
    elif is_assertion(statement) and get_last_name(getattr(statement, "value", None)) != name:
        usage = _extract_assertion(statement)
    elif sequence := _list_statements_to_assertion(ancestry):
        *steps, assertion = (node for node in sequence if get_last_name(getattr(node, "value", None)) != "print")
        usage = _extract_assertion(assertion).copy_with(statement=code, steps=_format_steps(steps))
        is_sparse = len(_list_inputs(ancestry, read_names)[0]) < MAX_INPUT_COUNT - 1
        asserted_names = _list_read_names(assertion).difference(*map(list_assigned_names, [statement, *steps]))
        read_names |= asserted_names if is_sparse and len(asserted_names) <= MAX_INPUT_COUNT else set()
    else:
        calls = find_calls_at_line(statement, name, line)
        is_call_enough = calls and (
            isinstance(statement, ast.Return | ast.If | ast.While | ast.For) or code.endswith(("...", "...)"))
        )
        usage = UsageExcerpt(statement=_format_code(calls[0]) if is_call_enough else code)
    inputs, has_other_setup = _list_inputs(ancestry, read_names)
    usage = usage.copy_with(inputs=inputs, has_other_setup=has_other_setup, condition=_find_condition(ancestry))
    return usage.copy_with(helper=helper, is_scripted=not decorator_names.isdisjoint(SCRIPT_DECORATORS))


def _format_steps(steps: Sequence[ast.stmt]) -> tuple[str, ...] | None:
    """Return the code of `steps`; None if there are more than `MAX_STEP_COUNT`, or if one is a compound statement."""
    is_short = len(steps) <= MAX_STEP_COUNT and not any(hasattr(node, "body") for node in steps)
    return tuple(map(_format_header, steps)) if is_short else None


def _find_ancestry(block: Sequence[ast.stmt], line: int) -> _Ancestry:
    """Return the ancestry, starting in `block`, of the innermost statement that contains `line`; empty if none does."""
    for index, node in enumerate(block):
        if python_ast.get_first_line(node) <= line <= get_last_line(node):
            is_definition = isinstance(node, (*FUNCTION_NODES, ast.ClassDef))
            blocks = [getattr(node, "body", [])] if is_definition else python_ast.get_child_blocks(node)
            return [(block, index), *next(filter(None, (_find_ancestry(child, line) for child in blocks)), [])]
    return []


def _iter_local_levels(ancestry: _Ancestry) -> Iterator[tuple[Sequence[ast.stmt], int]]:
    """Yield the entries of `ancestry` from the innermost outwards, as far as they are in the innermost definition."""
    for block, index in reversed(ancestry):
        if isinstance(block[index], (*FUNCTION_NODES, ast.ClassDef)):
            return
        yield block, index


def _find_message_calls(statement: ast.stmt, name: str, line: int) -> list[ast.Call]:
    """Return the calls of `name` at `line` if all are in the failure message of the assertion `statement`."""
    message, calls = get_failure_message(statement), find_calls_at_line(statement, name, line)
    return calls if message and len(find_calls_at_line(message, name, line)) == len(calls) else []


def _find_condition(ancestry: _Ancestry) -> str:
    """Return the test of the innermost `if` around the statement of `ancestry`, negated for its `else`, if any."""
    for (inner_block, _), (block, index) in itertools.pairwise(_iter_local_levels(ancestry)):
        if isinstance(node := block[index], ast.If):
            if inner_block is node.body:
                return _format_code(node.test)
            if isinstance(node.test, ast.UnaryOp) and isinstance(node.test.op, ast.Not):
                return _format_code(node.test.operand)
            return _format_code(ast.UnaryOp(ast.Not(), node.test))
    return ""


def _find_expected_exception(ancestry: _Ancestry) -> str | None:
    """Return the exception of a `with assertRaises(...)` whose only statement is the one of `ancestry`, or None.

    That statement must be a simple one or another `with`.
    """
    if len(ancestry) < 2 or len(ancestry[-1][0]) > 1:
        return None
    if python_ast.get_child_blocks(statement := ancestry[-1][0][0]) and not isinstance(statement, ast.With):
        return None
    block, index = ancestry[-2]
    return next((_format_code(call.args[0]) for call in list_raises_contexts(block[index])), None)


def _list_statements_to_assertion(ancestry: _Ancestry) -> list[ast.stmt]:
    """Return the statements after that of `ancestry`, up to the assertion that belongs to it; empty without one.

    That is the first assertion in the body of a `with`, or directly after a call, or else on a variable that the
    statement assigns or calls a method of. A statement that reassigns the variable ends the search.
    """
    block, index = ancestry[-1]
    statement = block[index]
    if python_ast.get_child_blocks(statement):
        body = list(python_ast.iter_statements(statement.body)) if isinstance(statement, ast.With) else []
        return next((body[: position + 1] for position, node in enumerate(body) if is_assertion(node)), [])
    later: list[ast.stmt] = []
    for siblings, position in _iter_local_levels(ancestry):
        later += siblings[position + 1 :]
    if isinstance(statement, ast.Expr) and any(map(is_assertion, block[index + 1 : index + 2])):
        return later[:1]
    targets = [statement.value] if isinstance(statement, ast.Expr) else list(python_ast.iter_targets(statement))
    names = set(map(get_root_name, targets)) - {"self", "torch", ""}
    for position, node in enumerate(later):
        if is_assertion(node) and names & _list_names(node):
            return [*(step for step in later[:position] if not is_assertion(step)), node]
        if names.intersection(list_assigned_names(node)):
            break
    return []


def _extract_assertion(statement: ast.stmt) -> UsageExcerpt:
    """Return an excerpt with only the kind and the operands of the assertion `statement`."""
    call = getattr(statement, "value", None)
    if isinstance(call, ast.Call) and is_raises_call(call):
        for callback in (argument for argument in call.args if isinstance(argument, ast.Lambda)):
            return UsageExcerpt(assertion="raises", operands=(_format_code(callback.body), _format_code(call.args[0])))
    assertion = parse_assertion(statement)
    if not (assertion and (kind := _KINDS_BY_RELATION.get(assertion.relation))):
        return UsageExcerpt(assertion="other", operands=(_format_code(call or statement),))
    if kind == "true" and isinstance(negation := assertion.actual, ast.UnaryOp) and isinstance(negation.op, ast.Not):
        return UsageExcerpt(assertion="false", operands=(_format_code(negation.operand),))
    operands = tuple(map(_format_code, filter(None, (assertion.actual, assertion.expected))))
    return UsageExcerpt(assertion="close" if kind == "equal" and assertion.tolerances else kind, operands=operands)


def _list_inputs(ancestry: _Ancestry, names: set[str]) -> tuple[tuple[str, ...], bool]:
    """Return the assignments and loops before the statement of `ancestry` that last define the variables `names`.

    A variable that a compound statement or an enclosing loop's body assigns has no single definition, and is omitted.
    The second value tells whether a statement between a definition and the usage may change the variable's object.
    """
    pending = set(names)
    changed_names: set[str] = set()
    definitions: list[tuple[ast.stmt, bool]] = []
    for depth, (block, index) in enumerate(_iter_local_levels(ancestry)):
        if depth and isinstance(loop := block[index], ast.For | ast.While):
            if isinstance(loop, ast.For) and pending & set(map(get_root_name, python_ast.iter_targets(loop))):
                definitions.append((loop, False))
            pending -= set(list_assigned_names(loop))
        for node in reversed(block[:index]):
            assigned_names = set(list_assigned_names(node))
            if assigned_names & pending and isinstance(node, ast.Assign | ast.AnnAssign):
                definitions.append((node, bool(assigned_names & pending & changed_names)))
            elif not (is_assertion(node) or (assigned_names and isinstance(node, ast.Assign))):
                changed_names |= _list_names(node)
            pending -= assigned_names
    recent = [(_format_header(node), is_changed) for node, is_changed in reversed(definitions[:MAX_INPUT_COUNT])]
    inputs = tuple(code for code, _ in recent if not code.endswith("..."))
    return inputs, len(inputs) < len(recent) or any(is_changed for _, is_changed in recent)


def _list_read_names(statement: ast.stmt) -> set[str]:
    """Return the variables that `statement` reads; of a compound statement, those that its header reads."""
    parts = (part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt))
    return {name for part in parts for name in _list_names(part)}


def _list_names(node: ast.AST) -> set[str]:
    """Return the variables that `node` reads."""
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Load)}


def _format_header(statement: ast.stmt) -> str:
    """Return `statement` on one line without an annotation; of a compound statement, only the header."""
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return _truncate_code(f"{ast.unparse(statement.target)} = {ast.unparse(statement.value)}")
    if python_ast.get_child_blocks(statement):
        return _truncate_code(ast.unparse(statement).partition("\n")[0].removesuffix(":"))
    return _format_code(statement)


def _format_code(node: ast.AST) -> str:
    """Return the source of `node` on one line of up to `MAX_CODE_LENGTH` characters.

    The last arguments of a long call are replaced by `...`. Any other long code is truncated.
    """
    if len(code := ast.unparse(node)) <= MAX_CODE_LENGTH:
        return code
    call = node.value if isinstance(node, ast.Assign | ast.Expr) else node
    if not isinstance(call, ast.Call):
        return _truncate_code(code)
    arguments = list(map(ast.unparse, (*call.args, *call.keywords)))
    prefix = code.removesuffix(ast.unparse(call)) + ast.unparse(call.func)
    forms = (f"{prefix}({', '.join([*arguments[:count], '...'])})" for count in reversed(range(len(arguments))))
    return next((form for form in forms if len(form) <= MAX_CODE_LENGTH), _truncate_code(code))


def _truncate_code(code: str) -> str:
    """Return `code`, or if it exceeds `MAX_CODE_LENGTH`, its start up to a word boundary and `...`."""
    if len(code) <= MAX_CODE_LENGTH:
        return code
    return re.sub(r"[\w.]{0,30}$", "", code[: MAX_CODE_LENGTH - 3]) + "..."
