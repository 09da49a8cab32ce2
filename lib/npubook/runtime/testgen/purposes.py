"""Generates the cases of an API whose purpose shows only with another device, under a profiler or while tracing."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from .call_spec import ArgumentSpec, CallSpec
from .cases import CandidateCase
from .collector import AssertionCollector
from .executor import SnippetExecutor
from .literals import TO_DEVICE, format_literal
from .scenarios import ScenarioGenerator


def generate_move_cases(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield cases in which the method of `call` moves a receiver from the CPU to the device, and to the meta device.

    They check the tensors that the method moves to the meta device. Run it in a forked process.
    """
    setup = tuple(line.replace(TO_DEVICE, "") for line in call.setup)
    if setup == call.setup or "device_type" in "".join(setup):
        return
    call = call.copy_with(setup=setup, arguments=(ArgumentSpec("device", "device_type", by_keyword=True),))
    with SnippetExecutor(generator.environment, "meta") as executor:
        executor.run_lines([*setup, f"result = {call.expression}"])
        collector = AssertionCollector("meta", is_result=True)
        collector.add_value("result", executor.namespace["result"], 3)
        paths = dict.fromkeys(item.tensor_expression for item in collector.assertions if not item.is_private)
        moved = [path for path in paths if path and executor.eval_expression(path).device.type == "meta"][:3]
    for device, label in (("device_type", "moves_to_device"), ('"meta"', "moves_to_meta_device")) if moved else ():
        lines = [f"self.assertEqual({path}.device.type, {device})" for path in moved]
        body = (*setup, "", f"result = {call.bind_argument('device', device).expression}", "", *lines)
        yield CandidateCase("basic", body, ("device",), ("noop",), call.origin, label=label)


def generate_profiled_case(generator: ScenarioGenerator, call: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case for the event that the context manager of `call` adds to a profile. Run it in a forked process."""
    block = [f"with torch.autograd.profiler.profile() as profiler, {call.expression}:", "    torch.ones(2).neg()"]
    with SnippetExecutor(generator.environment) as executor:
        executor.run_lines([*call.setup_lines, *block])
        events = executor.namespace["profiler"].function_events
        names = [event.cpu_parent.name for event in events if event.name == "aten::neg" and event.cpu_parent]
    if names and (expected := format_literal(names)):
        actual = '[event.cpu_parent.name for event in profiler.function_events if event.name == "aten::neg"]'
        body = (*call.setup_lines, *[""] * bool(call.setup_lines), *block, "", f"parent_names = {actual}")
        body += (f"self.assertEqual(parent_names, {expected})",)
        yield CandidateCase("basic", body, ("effect",), ("inert",), call.origin, label="encloses_profiled_operators")


def generate_traced_case(generator: ScenarioGenerator, call: CallSpec, result: bool) -> Iterator[CandidateCase]:
    """Yield a case in which the predicate `call` has the opposite of `result` in a function that is being traced.

    The recipes' `tracers` trace it. Run it in a forked process.
    """
    definition = ("results = []", "", "def function(x):", f"    results.append({call.expression})", "    return x * 2")
    for tracer in generator.recipes.data["tracers"]:
        lines = (*definition, "", tracer["run"])
        with contextlib.suppress(Exception), SnippetExecutor(generator.environment) as executor:
            executor.run_lines(lines if re.search(tracer["in"], generator.api.name) else ())
            if executor.namespace["results"] == [not result]:
                checks = (f"self.assertEqual(results, [{not result}])", f"self.assertIs({call.expression}, {result})")
                label = f"returns_{not result}_only_while_tracing"
                yield CandidateCase("near_miss", (*lines, "", *checks), ("value",), ("noop", "wrong"), label=label)
                return
