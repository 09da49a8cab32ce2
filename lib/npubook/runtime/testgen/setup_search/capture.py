"""Runs a workload, and converts the receivers and arguments that reach an API into candidate calls."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...introspection import get_class_attribute, unwrap_implementation
from ..call_spec import CallSpec, Setup, find_assigned_names
from ..executor import SnippetExecutor
from ..inputs.candidates import CallGenerator
from ..live_api import get_public_name
from .derived_values import iter_reachable_objects
from .synthesis import Invocation, ObjectFormatter, UnformattableError
from .workloads import split_statements

MAX_INVOCATION_COUNT, MAX_CALL_COUNT, MAX_HISTORY_LENGTH, MAX_RECEIVER_COUNT = 40, 8, 8, 2
MAX_PATH_LENGTH, MAX_HISTORY_LINE_COUNT = 70, 10


@dataclass
class Capture:
    """The inputs of an API that one workload gave. They are not yet known to be valid."""

    calls: list[CallSpec] = field(default_factory=list)
    """The calls that were observed, with inputs that are rebuilt without the workload."""
    dependent_calls: list[CallSpec] = field(default_factory=list)
    """The same calls after the workload, with inputs that are read from its variables."""
    resumed_calls: list[CallSpec] = field(default_factory=list)
    """The same calls in place of the statement that made them, so that they find the state that torch's call found."""
    receiver_setups: list[Setup] = field(default_factory=list)
    """Setups that rebuild the workload's instances of the API's class."""
    dependent_setups: list[Setup] = field(default_factory=list)
    """Setups that run the workload, and read any receiver from its variables."""
    is_reached: bool = False
    """Whether the workload called the API."""
    importer_name: str = ""
    """The module that first called the API, if it has the function as a global of its own."""
    module_names: list[str] = field(default_factory=list)
    """The modules of torch and sympy that the workload imported."""


@dataclass
class _ObservedCall:
    """An `invocation` of the API, its `rebuilt` and `resumed` forms with any history, and the `lines` that it ran."""

    invocation: Invocation
    rebuilt: tuple[CallSpec, list[Setup]] | None
    resumed: tuple[CallSpec, list[Setup]] | None
    lines: set[int] = field(default_factory=set)


class _VariablePaths:
    """The short expressions that lead from the variables of `setup`, as `namespace` has them, to other objects.

    Attributes:
        objects: Those objects, nearest first.
        paths: The shortest expression for each, by `id`.
        substitutes: The shortest expression for an object of each class.
    """

    def __init__(self, setup: Setup, namespace: dict[str, Any]) -> None:
        """Traverse the variables."""
        variables = {name: namespace[name] for name in find_assigned_names("\n".join(setup))}
        self.objects = [item for item in iter_reachable_objects(variables) if len(item.expression) <= MAX_PATH_LENGTH]
        self.paths = {id(item.value): item.expression for item in reversed(self.objects)}
        self.substitutes = {type(item.value): item.expression for item in reversed(self.objects)}


def _summarize_state(receiver: Any) -> list[Any]:
    """Return a value that changes when an attribute of `receiver` is rebound, or a container among them is resized."""
    return [(id(item), isinstance(item, (dict, list, set)) and len(item)) for item in vars(receiver).values()]


class _CallRecorder:
    """A trace function that records constructor calls, method calls on the API's class, and calls of the API."""

    def __init__(self, generator: CallGenerator, namespace: dict[str, Any]) -> None:
        """Start with no records for the API of `generator`. The workload assigns its variables in `namespace`."""
        self.generator, self.api, self._namespace = generator, generator.api, namespace
        self._finished_lines: Setup = ()
        self._history_lengths: dict[int, int] = {}  # at the end of `_finished_lines`
        self._variables: _VariablePaths | None = None
        self.constructions: dict[int, Invocation] = {}
        self.histories: dict[int, list[tuple[str, Invocation]]] = {}
        self.receivers: list[Any] = []
        self.importer_name = ""
        self.calls: list[_ObservedCall] = []
        self._method_names = {"__init__", *(dir(self.api.owner_class) if generator.has_receiver else ())}

    def finish_statement(self, lines: Setup) -> None:
        """Record that the statement `lines` of the workload has run."""
        self._finished_lines, self._variables = self._finished_lines + lines, None
        self._history_lengths = {key: len(history) for key, history in self.histories.items()}

    def _get_variables(self) -> _VariablePaths:
        """Return the paths from the variables of the finished statements, which are traversed once per statement."""
        self._variables = self._variables or _VariablePaths(self._finished_lines, self._namespace)
        return self._variables

    def trace_frame(self, frame: Any, *_: Any) -> Any:
        """Record the call that starts `frame`. Return a function that records its lines if it is one of the API."""
        code = frame.f_code
        if code is self.api.code_object or (code.co_name in self._method_names and code.co_argcount):
            with contextlib.suppress(Exception):
                return self._record_call(frame)
        return None

    def _record_call(self, frame: Any) -> Any:
        """Add the call of `frame` to the records that it belongs to, and return its local trace function or None."""
        api, code, values = self.api, frame.f_code, dict(frame.f_locals)
        first_value = values.get(code.co_varnames[0]) if code.co_argcount else None
        method = unwrap_implementation(get_class_attribute(type(first_value), code.co_name))
        is_method = getattr(method, "__code__", None) is code
        is_receiver = is_method and self.generator.has_receiver and api.is_reached_through(first_value)
        if is_method and code.co_name == "__init__":
            self.constructions.setdefault(id(first_value), Invocation(method, values, True))
            self.receivers += [first_value] if is_receiver else []
        observed = None
        is_api = is_receiver and code.co_name == api.short_name if api.is_abstract else code is api.code_object
        if is_api and len(self.calls) < MAX_INVOCATION_COUNT:
            function = unwrap_implementation(api.callee.__init__ if api.is_constructor else api.raw_object)
            is_bound = self.generator.has_receiver or api.is_constructor or isinstance(api.raw_object, classmethod)
            invocation = Invocation(method if api.is_abstract else function, values, is_bound)
            observed = _ObservedCall(invocation, self._rebuild_call(invocation), self._resume_call(invocation))
            if not self.calls and frame.f_back.f_globals.get(api.short_name) is api.raw_object:
                self.importer_name = frame.f_back.f_globals["__name__"]
            self.calls.append(observed)
        if is_receiver and code.co_name[0] != "_" and not self._is_nested_call(frame, first_value):
            history = self.histories.setdefault(id(first_value), [])
            history += [(code.co_name, Invocation(method, values, True))] * (len(history) < MAX_HISTORY_LENGTH)

        def record_line(frame: Any, *_: Any) -> Any:
            """Add the current line of `frame` to the observed call."""
            assert observed
            observed.lines.add(frame.f_lineno)
            return record_line

        return record_line if observed else None

    def _is_nested_call(self, frame: Any, receiver: Any) -> bool:
        """Return whether another method of `receiver` is among the callers of `frame`."""
        while frame := frame.f_back:
            if frame.f_code.co_name in self._method_names and frame.f_locals.get("self") is receiver:
                return True
        return False

    def _get_receiver(self, invocation: Invocation) -> Any:
        """Return the value of the first parameter of `invocation`."""
        return invocation.values[invocation.function.__code__.co_varnames[0]]

    def _build_call(self, formatter: ObjectFormatter, invocation: Invocation, setup: Setup) -> CallSpec:
        """Return the call of the API on `setup` with the arguments of `invocation`. Raises `UnformattableError`."""
        arguments = formatter.format_arguments(invocation, self.api.name) if self.api.is_callable else None
        return self.generator.build_call(arguments, setup, "captured")

    def _rebuild_call(self, invocation: Invocation) -> tuple[CallSpec, list[Setup]] | None:
        """Return `invocation` as a call on a new receiver, with that receiver's history so far, or None."""
        formatter = ObjectFormatter(self.generator.recipes, self.constructions)
        with contextlib.suppress(UnformattableError):
            has_receiver = self.generator.has_receiver
            setup, steps = (
                self.rebuild_receiver(formatter, self._get_receiver(invocation)) if has_receiver else ((), [])
            )
            return self._build_call(formatter, invocation, setup), steps
        return None

    def _resume_call(self, invocation: Invocation) -> tuple[CallSpec, list[Setup]] | None:
        """Return `invocation` as a call after the finished statements, with its receiver's history since, or None."""
        generator, setup, variables = self.generator, self._finished_lines, self._get_variables()
        receiver = self._get_receiver(invocation) if generator.has_receiver else None
        if not setup or (generator.has_receiver and id(receiver) not in variables.paths):
            return None
        if generator.has_receiver:
            setup = generator.extend_setup(setup, variables.paths[id(receiver)])
        # An item of a container may have been added by the running statement.
        paths = {key: path for key, path in variables.paths.items() if "next(iter(" not in path}
        formatter = ObjectFormatter(generator.recipes, self.constructions, paths, code="\n".join(setup))
        with contextlib.suppress(UnformattableError):
            steps = self._format_history(formatter, receiver, self._history_lengths.get(id(receiver), 0))
            return self._build_call(formatter, invocation, setup), steps
        return None

    def rebuild_receiver(self, formatter: ObjectFormatter, receiver: Any) -> tuple[Setup, list[Setup]]:
        """Return the statements that construct `receiver`, and those of each safe method call in its history."""
        source = formatter.format_object(receiver, self.generator.receiver_name)
        formatter.bind_variable(receiver, self.generator.receiver_name)
        return self.generator.build_setup(source), self._format_history(formatter, receiver)

    def _format_history(self, formatter: ObjectFormatter, receiver: Any, first_index: int = 0) -> list[Setup]:
        """Return the statements of each safe method call in the history of `receiver`, from `first_index` on."""
        name, steps = self.generator.receiver_name, []
        for method_name, invocation in self.histories.get(id(receiver), [])[first_index:]:
            dotted_name = f"{get_public_name(type(receiver))}.{method_name}"
            if self.generator.recipes.is_safe_for_setup(dotted_name, invocation.function):
                with contextlib.suppress(UnformattableError):
                    call = CallSpec(f"{name}.{method_name}", formatter.format_arguments(invocation, dotted_name))
                    steps.append((*call.setup_lines, call.expression))
        return steps

    def replay_history(self, setup: Setup, steps: list[Setup]) -> Setup:
        """Return `setup` followed by those of `steps` that succeed and change the state of its receiver.

        They have at most `MAX_HISTORY_LINE_COUNT` lines.
        """
        max_length = len(setup) + MAX_HISTORY_LINE_COUNT
        with contextlib.suppress(Exception), SnippetExecutor(self.generator.environment) as executor:
            executor.run_lines(setup)
            receiver = executor.namespace[self.generator.receiver_name]
            for step in dict.fromkeys(steps):
                lines, state = [line for line in step if line not in setup], _summarize_state(receiver)
                if len(setup) + len(lines) > max_length:
                    break
                with contextlib.suppress(Exception):
                    executor.run_lines(lines)
                    setup += tuple(lines) if state != _summarize_state(receiver) else ()
        return setup

    def select_calls(self) -> list[_ObservedCall]:
        """Return the observed calls that ran a new line, then the others."""
        known_lines: set[int] = set()
        is_repetition = {}
        for call in self.calls:
            is_repetition[id(call)] = call.lines <= known_lines
            known_lines |= call.lines
        return sorted(self.calls, key=lambda call: is_repetition[id(call)])[:MAX_CALL_COUNT]

    def _add_history(self, call: CallSpec, steps: list[Setup]) -> list[CallSpec]:
        """Return `call`, and if there are `steps` a copy whose setup replays them."""
        return [call, call.copy_with(setup=self.replay_history(call.setup, steps))] if steps else [call]

    def add_rebuilt_inputs(self, capture: Capture) -> None:
        """Add to `capture` the calls and receivers that do not need the whole workload, with and without a history."""
        for observed in self.select_calls():
            capture.calls += self._add_history(*observed.rebuilt) if observed.rebuilt else ()
            capture.resumed_calls += self._add_history(*observed.resumed) if observed.resumed else ()
        for receiver in self.receivers[:MAX_RECEIVER_COUNT]:
            formatter = ObjectFormatter(self.generator.recipes, self.constructions)
            with contextlib.suppress(UnformattableError):
                capture.receiver_setups.append(self.replay_history(*self.rebuild_receiver(formatter, receiver)))

    def add_dependent_inputs(self, capture: Capture, workload: Setup) -> None:
        """Add to `capture` the calls and setups that read their inputs from the variables of `workload`."""
        generator, variables = self.generator, self._get_variables()
        objects, paths, substitutes = variables.objects, variables.paths, variables.substitutes
        receivers = [item for item in objects if generator.has_receiver and self._is_receiver(item.value)]
        setups = {paths[id(item.value)]: generator.extend_setup(workload, paths[id(item.value)]) for item in receivers}
        capture.dependent_setups += list(setups.values())[:MAX_RECEIVER_COUNT] if generator.has_receiver else [workload]
        for observed in self.select_calls() if capture.dependent_setups else ():
            receiver = self._get_receiver(observed.invocation) if generator.has_receiver else None
            setup = setups.get(paths.get(id(receiver), ""), capture.dependent_setups[0])
            formatter = ObjectFormatter(generator.recipes, self.constructions, paths, substitutes, "\n".join(setup))
            with contextlib.suppress(UnformattableError):
                capture.dependent_calls.append(self._build_call(formatter, observed.invocation, setup))

    def _is_receiver(self, value: Any) -> bool:
        """Return whether the API is a member of the instance `value`."""
        return not isinstance(value, type) and self.api.is_reached_through(value)


def capture_inputs(generator: CallGenerator, workload: Setup) -> Iterator[Capture]:
    """Run `workload` in this process, and yield the inputs that it gives for the API of `generator`.

    A workload that raises still gives the inputs that were observed before, but none that follow its end.
    """
    capture, loaded_names, has_finished = Capture(), set(sys.modules), False
    with SnippetExecutor(generator.environment) as executor:
        recorder = _CallRecorder(generator, executor.namespace)
        executor.namespace.update(generator.environment.load_globals("\n".join(workload)))
        sys.settrace(recorder.trace_frame)
        with contextlib.suppress(BaseException):
            for statement in split_statements(workload):
                executor.run_lines(statement)
                recorder.finish_statement(statement)
            has_finished = True
        sys.settrace(None)
        if has_finished:
            recorder.add_dependent_inputs(capture, workload)
    recorder.add_rebuilt_inputs(capture)
    capture.is_reached, capture.importer_name = bool(recorder.calls), recorder.importer_name
    new_names = (name for name in sys.modules if name not in loaded_names)
    capture.module_names = [name for name in new_names if name.startswith(("torch.", "sympy."))]
    yield capture
