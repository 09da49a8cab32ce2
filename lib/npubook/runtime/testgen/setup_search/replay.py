"""Builds calls that reuse the live arguments with which a workload called the API, which a spy in the test records."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

from ..call_spec import ArgumentSpec, CallSpec, Setup, choose_variable_name
from ..executor import SnippetExecutor
from ..inputs.candidates import CallGenerator
from ..literals import format_literal
from .workloads import prune_setup, split_statements

MAX_LINE_COUNT = 10
"""The limit on the lines of a workload that become part of a test."""


def _format_spy_block(target: tuple[str, str], statement: Setup, interrupts: bool = False) -> Setup:
    """Return `statement`, without an assignment of its value, in a block in which `spy` records calls of `target`.

    `target` is the source of an owner and the name of its function. With `interrupts`, the statement ends at the first
    call, which leaves its inputs in the state that it would find.
    """
    owner, name = target
    side_effect = "InterruptedError" if interrupts else f"{owner}.{name}"
    items = f'mock.patch.object({owner}, "{name}", autospec=True, side_effect={side_effect}) as spy'
    items += ", self.assertRaises(InterruptedError)" * interrupts
    return f"with {items}:", *("    " + re.sub(r"^\w+ = ", "", line) for line in statement)


def _iter_argument_paths(function: Any, recorded: Any) -> Iterator[tuple[inspect.Parameter, str, str, Any]]:
    """Yield for each argument of the `recorded` call of `function` its parameter, keyword, path and value."""
    parameters = inspect.signature(function).parameters
    positional = [item for item in parameters.values() if item.kind < item.KEYWORD_ONLY]
    for index, value in enumerate(recorded.args):
        yield positional[min(index, len(positional) - 1)], "", f"args[{index}]", value
    for keyword, value in recorded.kwargs.items():
        parameter = parameters.get(keyword, inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY))
        yield parameter, keyword, f'kwargs["{keyword}"]', value


def _build_call(generator: CallGenerator, setup: Setup, recorded: Any, expression: str) -> CallSpec:
    """Return the call after `setup` with the arguments of the `recorded` call, which `expression` reads."""
    api = generator.api
    arguments: list[ArgumentSpec] = []
    paths = list(_iter_argument_paths(api.callee.__init__ if api.is_constructor else api.callee, recorded))
    if generator.has_receiver:
        setup = generator.extend_setup(setup, f"{expression}.{paths[0][2]}")
    for parameter, keyword, path, value in paths[generator.has_receiver or api.is_constructor :]:
        source = format_literal(value) if type(value) in (type(None), bool, int, float, str) else None
        if source is None:
            source = choose_variable_name(parameter.name, "\n".join(setup))
            setup = (*setup, f"{source} = {expression}.{path}")
        if not (keyword and source == format_literal(parameter.default)):
            name = parameter.name + "_" * sum(item.name.startswith(parameter.name) for item in arguments)
            arguments.append(ArgumentSpec(keyword or name, source, by_keyword=bool(keyword)))
    return generator.build_call(tuple(arguments), setup, "captured")


def iter_replayed_calls(generator: CallGenerator, workload: Setup, importer_name: str = "") -> Iterator[CallSpec]:
    """Run `workload` in this process, and yield calls that repeat the first and the last of each statement.

    The API must be a plain function, method or constructor. The setup of a call is the statement, and those before it
    that it depends on. The first call is also made in place of torch's, by interrupting the statement.
    The spy replaces the function in the module `importer_name`, if one is given.
    """
    api = generator.api
    owner, name = (api.expression, "__init__") if api.is_constructor else api.expression.rpartition(".")[::2]
    target = (owner if api.is_constructor else importer_name or owner, name)
    earlier_lines: Setup = ()
    with contextlib.suppress(Exception), SnippetExecutor(generator.environment) as executor:
        for statement in split_statements(workload):
            header, *body = _format_spy_block(target, statement)
            with contextlib.suppress(Exception):
                executor.run_lines([header, *(f"    {line}" for line in statement)])
            recorded_calls = executor.namespace["spy"].call_args_list
            call = CallSpec("\n".join(body), None, earlier_lines)
            for needed in dict.fromkeys(prune_setup(call, keeps).setup for keeps in (False, True)):
                if recorded_calls and len(needed) + len(body) <= MAX_LINE_COUNT:
                    setup = (*needed, header, *body)
                    yield _build_call(generator, setup, recorded_calls[-1], "spy.call_args")
                    if recorded_calls[1:]:
                        yield _build_call(generator, setup, recorded_calls[0], "spy.call_args_list[0]")
                    setup = (*needed, *_format_spy_block(target, statement, interrupts=True))
                    yield _build_call(generator, setup, recorded_calls[0], "spy.call_args")
            earlier_lines += statement
