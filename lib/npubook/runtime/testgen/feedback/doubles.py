"""Uses `unittest.mock` for what no input shows: a branch on a collaborator's result, a handler, or a delegated call."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import re
import sys
from collections.abc import Collection, Iterator
from typing import Any

import torch

from ..api_body import ApiBody, NodeId
from ..call_spec import CallSpec
from ..cases import INJECTED_MESSAGE, CandidateCase
from ..executor import SnippetEnvironment, SnippetExecutor
from ..inputs.recipes import Recipes
from ..literals import format_literal
from ..live_api import get_public_name
from ..variations import list_argument_sources
from .coverage import Probe
from .stored_values import find_method_owner

_TIME_WORD = re.compile(r"(?i)time|elapsed|duration|_[mnu]s\b")


def find_patch_target(body: ApiBody, function_index: int, node: Any, call: CallSpec) -> tuple[str, str, Any] | None:
    """Return the source of the owner, the name and the value of the collaborator that the expression `node` reads.

    That is a method of the receiver of `call`, or a member of a torch module that the function `function_index` of
    `body` reads as a global, by a dotted name or by a local import. Return None for anything else.
    """
    function, path = body.functions[function_index], ast.unparse(node)
    prefix, _, name = path.rpartition(".")
    if not re.fullmatch(r"[\w.]+", path) or name.startswith("__"):
        return None
    if prefix == "self" and call.receiver:
        member = inspect.getattr_static(body.owner, name, None)
        return (call.receiver, name, member) if inspect.isfunction(member) else None
    scope = function.function.__globals__
    imports = (item for item in function.nodes if isinstance(item, ast.ImportFrom) and not item.level)
    module = next((sys.modules.get(str(item.module)) for item in imports if path in map(ast.unparse, item.names)), None)
    if module is None and path.partition(".")[0] not in function.code.co_varnames:
        with contextlib.suppress(Exception):
            module = eval(prefix, scope) if prefix else sys.modules[scope["__name__"]]
    is_torch_module = inspect.ismodule(module) and module.__name__.startswith("torch") and name in vars(module)
    return (module.__name__, name, vars(module)[name]) if module and is_torch_module else None


def _iter_operands(condition: Any) -> Iterator[Any]:
    """Yield the operands of `condition` whose truth value is tested."""
    if isinstance(condition, (ast.BoolOp, ast.UnaryOp)):
        for child in ast.iter_child_nodes(condition):
            yield from _iter_operands(child)
    elif isinstance(condition, (ast.Call, ast.Name)):
        yield condition


def _iter_patch_arguments(body: ApiBody, node_id: NodeId, call: CallSpec, known: Collection[Probe]) -> Iterator[str]:
    """Yield arguments of `mock.patch.object` that may take the statement `node_id` on a path outside `known`."""
    node, index = body.get_node(node_id), node_id.function_index
    if isinstance(node, ast.If) and not {Probe(node_id, True), Probe(node_id, False)} <= set(known):
        for operand in _iter_operands(node.test):
            if target := find_patch_target(body, index, getattr(operand, "func", operand), call):
                is_predicate = isinstance(operand, ast.Call) and inspect.isroutine(target[2])
                for value in (True, False) if is_predicate or isinstance(target[2], bool) else ():
                    yield f'{target[0]}, "{target[1]}", {"return_value=" * is_predicate}{value}'
    for handler in node.handlers if isinstance(node, ast.Try) else ():
        name = ast.unparse(getattr(handler.type, "elts", [handler.type or ast.Name("Exception")])[0])
        handler_id = NodeId(index, body.functions[index].nodes.index(handler.body[0]))
        calls = (item for statement in node.body for item in ast.walk(statement) if isinstance(item, ast.Call))
        for item in calls if hasattr(builtins, name) and Probe(handler_id) not in known else ():
            if (target := find_patch_target(body, index, item.func, call)) and inspect.isroutine(target[2]):
                tested_names = re.findall(rf"isinstance\({handler.name}, (\w+Error)\)", ast.unparse(handler))
                for error in (re.sub(r"^(Base)?Exception$", "RuntimeError", name), *tested_names):
                    yield f'{target[0]}, "{target[1]}", side_effect={error}("{INJECTED_MESSAGE}")'


def iter_stubbed_calls(
    body: ApiBody, recipes: Recipes, call: CallSpec, probes: Collection[Probe], known: Collection[Probe]
) -> Iterator[CallSpec]:
    """Yield copies of `call`, which hits `probes`, with one collaborator stubbed to reach a path outside `known`.

    A collaborator that describes the devices is never stubbed, and one that describes the host only to deny a feature.
    """
    for node_id in sorted({probe.node_id for probe in probes if probe.node_id.function_index < body.own_count}):
        for arguments in _iter_patch_arguments(body, node_id, call, known):
            name = ".".join(re.findall(r"[\w.]+", arguments)[:2])
            rules = ["about_devices", "needs_device", *["of_host"] * (not arguments.endswith("False"))]
            if not any(recipes.matches_rule(rule, name) for rule in rules):
                yield call.copy_with(setup=(*call.setup, f"enter_context(self, mock.patch.object({arguments}))"))


def _find_spy_target(body: ApiBody, statement_id: NodeId, call: CallSpec) -> tuple[str, str] | None:
    """Return the source of the owner, and the name, of what the call statement `statement_id` calls during `call`.

    Besides what `find_patch_target` finds, that may be a method of an argument, or of an attribute of an input.
    """
    callee = body.get_node(statement_id).value.func
    if (target := find_patch_target(body, statement_id.function_index, callee, call)) and inspect.isroutine(target[2]):
        return target[:2]
    match = re.fullmatch(r"(\w+)((?:\.\w+)*)\.(_?[a-z]\w*)", ast.unparse(callee))
    variables = {"self": call.receiver, **dict(zip(call.argument_names, list_argument_sources(call)))}
    variable = variables.get(match[1]) if match else None
    return (variable + match[2], match[3]) if match and variable in call.setup_variables and variable else None


def _list_spy_assertions(executor: SnippetExecutor, call: CallSpec, statement: Any) -> list[str]:
    """Return an assertion for each of the last calls that the variable `spy` of `executor` recorded during `call`.

    An argument is `mock.ANY` unless it is a literal, a variable of `call` or one of its public attributes. So is a
    number that the source of `call` lacks, if the spied `statement` mentions a time.
    """
    values = {name: executor.namespace[name] for name in call.setup_variables}
    paths = {
        id(item): f"{name}.{attribute}"
        for name, value in values.items()
        for attribute, item in getattr(value, "__dict__", {}).items()
        if attribute.isidentifier() and not attribute.startswith("_") and format_literal(item) is None
    }
    paths |= {id(value): name for name, value in values.items()}
    has_time = bool(_TIME_WORD.search(ast.unparse(statement)))

    def format_argument(value: Any) -> str:
        """Return the source that stands for `value`."""
        literal = format_literal(value)
        is_measured = has_time and type(value) in (int, float) and literal not in list_argument_sources(call)
        return (None if is_measured else literal) or paths.get(id(value), "mock.ANY")

    recorded_calls, lines = executor.namespace["spy"].call_args_list, []
    for recorded in recorded_calls[-2:]:
        sources = [
            *map(format_argument, recorded.args),
            *(f"{k}={format_argument(v)}" for k, v in recorded.kwargs.items()),
        ]
        lines.append(f"spy.assert_{'any_call' if recorded_calls[1:] else 'called_once_with'}({', '.join(sources)})")
    counts = [f"self.assertEqual(spy.call_count, {len(recorded_calls)})"] if recorded_calls[1:] else []
    return [*counts, *dict.fromkeys(lines)]


def _format_spy(
    body: ApiBody, environment: SnippetEnvironment, statement_id: NodeId, call: CallSpec, block: list[str]
) -> tuple[str, str]:
    """Return the arguments of `mock.patch.object` that spy on the callee of `statement_id` in `block`, and its name.

    A method of an object that no variable of `call` reaches is patched in its class. Raises `ValueError` otherwise.
    """
    if target := _find_spy_target(body, statement_id, call):
        return '{0}, "{1}", wraps={0}.{1}'.format(*target), target[1]
    statement, filename = body.get_node(statement_id), body.functions[statement_id.function_index].code.co_filename
    with SnippetExecutor(environment) as executor:
        cls = type(find_method_owner(executor, [*call.setup_lines, *block], filename, statement))
    class_name, name = get_public_name(cls), statement.value.func.attr
    if not (class_name and inspect.isfunction(inspect.getattr_static(cls, name))) or issubclass(cls, torch.Tensor):
        raise ValueError(f"{name} is not a Python method of a class of torch")
    return f'{class_name}, "{name}", autospec=True, side_effect={class_name}.{name}', name


def generate_spy_case(
    body: ApiBody, environment: SnippetEnvironment, statement_id: NodeId, calls: list[CallSpec]
) -> Iterator[CandidateCase]:
    """Yield a case that the first suitable of `calls` makes the call of `statement_id` with the right arguments.

    A call is not suitable if the callee cannot be patched, or is not called.
    """
    for call in calls:
        with contextlib.suppress(Exception):
            block = [f"{call.result_name} = " * call.follow_up_uses_result + call.wrapped_expression, *call.follow_up]
            block = [f"with {call.expression}:", "    pass"] if call.is_context else block
            arguments, name = _format_spy(body, environment, statement_id, call, block)
            lines = [*call.setup_lines, *[""] * bool(call.setup_lines), f"with mock.patch.object({arguments}) as spy:"]
            lines += (f"    {line.removeprefix('output = ')}" for line in block)
            with SnippetExecutor(environment) as executor:
                executor.run_lines(lines)
                assertions = _list_spy_assertions(executor, call, body.get_node(statement_id))
            if assertions:
                yield CandidateCase(
                    "delegation", (*lines, "", *assertions), ("effect",), ("noop",), outcome=f"calls_{name}"
                )
                return
