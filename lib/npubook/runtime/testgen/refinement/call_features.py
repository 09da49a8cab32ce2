"""Runs the setup of a finished test, and describes the arguments and the state with which it calls the API."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...identifiers import to_snake_case
from ...syntax import get_callee_name
from ..cases import CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor, map_in_isolation
from .tracing import run_test_body, split_setup
from .value_features import Rank, describe_class, iter_value_features

_SETTING = re.compile(r"""(?:^torch[\w.]*\._?set_|\.patch\(')(\w+)(?:\(|', )(True|False)\)""")
_STUB = re.compile(r"(?:patch_with_mock\(self, |mock\.patch\.object\().*?, '(\w+)'(, side_effect=)?")
_CONFIGURED_CALLEE = re.compile(r"(?!\w*(Mock|Namespace|Symbol)$)_?[A-Z]")
"""The constructors whose keywords describe the input that they build."""
_IGNORED_METHODS = ("to", "start", "addCleanup")


class Feature(NamedTuple):
    """A fact about the input `subject` of a call, in `words` for a name, such as `with_empty_sizes`."""

    rank: Rank
    subject: str
    words: str
    source: str = ""
    """The code that builds the input, if `words` say only that it is another one."""


class ObservedCall(NamedTuple):
    """The `features` of the call of the API in a test, and the source of its `arguments` by parameter."""

    features: tuple[Feature, ...] = ()
    arguments: tuple[tuple[str, str], ...] = ()


def _find_access(statements: Sequence[ast.stmt], name: str, setup_length: int) -> tuple[ast.stmt, Any]:
    """Return the statement that calls or reads `name`, and the node of that access.

    It is the first such statement after `setup_length` lines, or else the last one. For a special method in its usual
    syntax, return the first statement after the setup, and None.
    """
    rest = [item for item in statements if item.lineno > setup_length]
    for statement in (*rest, *reversed(statements)):
        for node in ast.walk(statement):
            if name in (get_callee_name(node), getattr(node, "attr", None)):
                return statement, node
    return rest[0], None


def _bind_arguments(executor: SnippetExecutor, call: ast.Call) -> dict[str, ast.expr]:
    """Return the argument nodes of `call` by parameter. Those of `*args` form a tuple."""
    keywords = {item.arg: item.value for item in call.keywords if item.arg}
    with contextlib.suppress(TypeError, ValueError):
        signature = inspect.signature(executor.eval_expression(ast.unparse(call.func)))
        positional = signature.bind_partial(*call.args).arguments
        return {
            name: ast.Tuple(list(node), ast.Load()) if isinstance(node, tuple) else node
            for name, node in positional.items()
        } | keywords
    names = ("argument", "second_argument", "third_argument")
    return {getattr(node, "id", name): node for name, node in zip(names, call.args)} | keywords


def _list_dependencies(node: ast.expr, setup: Sequence[ast.stmt]) -> list[ast.AST]:
    """Return `node`, and the assignments of `setup` on which its value depends, last first."""
    nodes: list[ast.AST] = [node]
    for statement in reversed(setup):
        names = {item.id for parent in nodes for item in ast.walk(parent) if isinstance(item, ast.Name)}
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) in names:
            nodes.append(statement)
    return nodes


def _iter_input_features(
    executor: SnippetExecutor, name: str, node: ast.expr, setup: Sequence[ast.stmt]
) -> Iterator[Feature]:
    """Yield the features of the input `name`: of the value of `node`, and of the code in `setup` that builds it."""
    value, dependencies = executor.eval_expression(ast.unparse(node)), _list_dependencies(node, setup)
    yield from (Feature(rank, name, f"with_{words}") for rank, words in iter_value_features(name.strip("_"), value))
    construction = getattr(dependencies[1], "value", None) if isinstance(node, ast.Name) and dependencies[1:] else node
    if isinstance(construction, ast.Call) and _CONFIGURED_CALLEE.match(get_callee_name(construction)):
        for keyword in (item for item in construction.keywords if item.arg not in ("device", "dtype")):
            flag = getattr(keyword.value, "value", "")
            yield Feature(Rank.STATE, name, f"with_{keyword.arg}_{flag if isinstance(flag, bool) else ''}")
    yield Feature(Rank.SOURCE, name, f"with_other_{name}", "\n".join(map(ast.unparse, dependencies)))


def _iter_assignment_features(executor: SnippetExecutor, target: ast.Attribute | ast.Subscript) -> Iterator[Feature]:
    """Yield the features of the attribute or item `target`, to which the setup has assigned."""
    owner = re.findall(r"\w+", ast.unparse(target.value).partition("[")[0])[-1].removeprefix("mock_")
    name, value = getattr(target, "attr", ""), executor.eval_expression(ast.unparse(target))
    if isinstance(target, ast.Subscript):
        key = getattr(target.slice, "value", None) if isinstance(target.slice, ast.Constant) else "entry"
        yield Feature(Rank.PRESENCE, owner, f"with_{key}_in_{owner}")
        name = f"{key}_in_{owner}"
    elif name == "return_value":
        yield from [Feature(Rank.MODE, owner, f"when_{owner}_returns_{value}")] * isinstance(value, (bool, type(None)))
        return
    else:
        yield Feature(Rank.KIND, name, f"with_assigned_{name}")
    for rank, words in iter_value_features(name.strip("_"), value):
        yield Feature(Rank.MODE if words.startswith("empty_") else rank, name, f"with_{words}")


def _iter_state_features(executor: SnippetExecutor, setup: Sequence[ast.stmt], callee: str) -> Iterator[Feature]:
    """Yield the features of the settings, stubs, assignments and method calls in `setup`, before a call of `callee`."""
    calls: list[Any] = []
    for statement in setup:
        source = ast.unparse(statement)
        targets = getattr(statement, "targets", [None])
        if setting := _SETTING.search(source):
            yield Feature(Rank.MODE, setting[1], f"with_{setting[1]}_{setting[2]}")
        elif stub := _STUB.search(source):
            yield Feature(Rank.PRESENCE, stub[1], f"when_{stub[1]}_raises" if stub[2] else f"with_mocked_{stub[1]}")
        elif context := re.match(r"enter_context\(self, (?!mock\.)(?:\w+\.)*(\w+)", source):
            yield Feature(Rank.STATE, context[1], f"inside_{context[1]}")
        elif isinstance(targets[0], (ast.Attribute, ast.Subscript)):
            with contextlib.suppress(Exception):
                yield from _iter_assignment_features(executor, targets[0])
        elif isinstance(statement, ast.Expr) and re.match(r"(?!self\.|torch\.)[\w.]+\.\w+\(", source):
            calls += [statement.value] * (get_callee_name(statement.value) not in _IGNORED_METHODS)
    methods = list(map(get_callee_name, calls))
    for name, call in zip(methods, calls):
        words = "on_second_call" if name == callee else f"after_{name}"
        yield Feature(Rank.STATE, name, words)
        yield from [Feature(Rank.STATE, name, f"after_repeated_{name}")] * (methods.count(name) > 1)
        with contextlib.suppress(Exception):
            argument = executor.eval_expression(ast.unparse(call.args[0]))
            yield Feature(Rank.SIZE, name, f"{words}_with_{describe_class(argument)}")


def observe_call(environment: SnippetEnvironment, case: CandidateCase) -> ObservedCall:
    """Run `case` up to its call of the API, and describe that call. Run it in a forked process."""
    lines = "\n".join(case.body).split("\n")
    statements = ast.parse("\n".join(lines)).body
    setup_length = 0 if lines[0].startswith("result = ") else len(split_setup(tuple(lines))[0])
    statement, access = _find_access(statements, case.callee_name, setup_length)
    setup = statements[: statements.index(statement)]
    with run_test_body(environment, tuple(lines[: statement.lineno - 1])) as executor:
        if access is None:
            variables = (node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id != "self")
            arguments: dict[str, Any] = {node.id: node for node in variables if node.id in executor.namespace}
        else:
            arguments = _bind_arguments(executor, access) if isinstance(access, ast.Call) else {}
        features = [Feature(Rank.PRESENCE, name, f"with_{name}") for name in arguments]
        receiver = getattr(getattr(access, "func", access), "value", None)
        inputs = {receiver.id: receiver} if isinstance(receiver, ast.Name) and receiver.id != "torch" else {}
        for name, node in (inputs | arguments).items():
            with contextlib.suppress(Exception):
                features += _iter_input_features(executor, name, node, setup)
        features += _iter_state_features(executor, setup, case.callee_name)
    if len(name := "".join(arguments)) == 1:  # the only parameter has a name that says nothing
        features = [
            item._replace(words=re.sub(rf"(?<!with)(?<!other)(?<!empty)(_in)?_{name}$", "", item.words))
            for item in features
        ]
    return ObservedCall(
        tuple(item._replace(words=to_snake_case(item.words).replace("with_with_", "with_")) for item in features),
        tuple((name, ast.unparse(node)) for name, node in arguments.items()),
    )


def observe_calls(environment: SnippetEnvironment, cases: Mapping[str, CandidateCase]) -> dict[str, ObservedCall]:
    """Return the call of each of `cases`, by name. That of a case whose setup cannot run alone has no features."""

    def observe_named_call(name: str) -> tuple[str, ObservedCall]:
        """Return `name` with the call of its case."""
        with contextlib.suppress(Exception):
            return name, observe_call(environment, cases[name])
        return name, ObservedCall()

    observed = dict(map_in_isolation(observe_named_call, list(cases), bool, len(cases)))
    return {name: observed.get(name, ObservedCall()) for name in cases}
