"""A candidate call of an API, represented as the source of a test's statements."""

from __future__ import annotations

import builtins
import functools
import itertools
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .executor import STDLIB_MODULES

_RESERVED_NAMES = frozenset(("result", "output", "device_type", "mock", *STDLIB_MODULES))
_DISPLAY = re.compile(r"[\[{]")
_SHAPE_ENV_CLASS = "torch.fx.experimental.symbolic_shapes.ShapeEnv"
_STANDALONE_SYMBOL = re.compile(rf"\bsymbolic_int\(|{re.escape(_SHAPE_ENV_CLASS)}\(\)(?=\.create_unbacked_)")
"""Matches the start of an expression that creates a symbolic value in a new `ShapeEnv`."""


@dataclass(frozen=True)
class ArgumentSpec:
    """One argument of a call, with the `name` of its parameter."""

    name: str
    value: str
    """Source whose last line is the expression. Any lines before it are statements that it depends on."""
    by_keyword: bool = False


Arguments = tuple[ArgumentSpec, ...]
Setup = tuple[str, ...]
"""The lines of a sequence of statements."""


@dataclass(frozen=True)
class CallSpec:
    """A call, or a read of an attribute, with the statements around it. All code is Python source."""

    function: str
    """The expression that is called or read."""
    arguments: Arguments | None
    """None for an attribute that is read."""
    setup: tuple[str, ...] = ()
    """Statements that build the receiver and other variables."""
    receiver: str | None = None
    """The variable on which the API is accessed, or None if it is not an instance member."""
    origin: str = "recipe"
    """Where the inputs come from: `recipe`, `captured`, `carved`, `recorded`, `docstring`, or a table's name."""
    cleanup: tuple[str, ...] = ()
    """The first statements of the test, which arrange for global state to be restored when it ends."""
    state_expressions: tuple[str, ...] = ()
    """Expressions that read the global state that the call changes."""
    result_name: str = "result"
    """The variable to which the result is assigned."""
    wrapper: str = "{}"
    """A template that is applied to the call's expression before the assignment, such as `list({})`."""
    is_context: bool = False
    """The result is a context manager, which the test enters."""
    follow_up: tuple[str, ...] = ()
    """Statements after the call that make its behavior observable. They may assign the variable `output`."""
    invariants: tuple[str, ...] = ()
    """Expressions on the receiver that are true after a well-formed call."""

    def copy_with(self, **changes: Any) -> CallSpec:
        """Return a copy with the fields in `changes` replaced."""
        return replace(self, **changes)

    def bind_argument(self, name: str, value: str) -> CallSpec:
        """Return a copy in which the argument `name` has the source `value`. A new argument is passed by keyword."""
        if name not in self.argument_names:
            return self.copy_with(arguments=(*(self.arguments or ()), ArgumentSpec(name, value, by_keyword=True)))
        arguments = (replace(arg, value=value) if arg.name == name else arg for arg in self.arguments or ())
        return self.copy_with(arguments=tuple(arguments))

    @functools.cached_property
    def _rendered_inputs(self) -> tuple[list[str], list[str]]:
        """The statements that build the inputs, and the expression of each argument.

        The statements are `setup`, those that the arguments depend on, and an assignment for each constructed argument.
        """
        # A constructed argument gets a variable, so that it can be inspected and its operators are not traced.
        lines, argument_sources = list(self.setup), []
        for argument in self.arguments or ():
            *statements, value = argument.value.split("\n")
            lines += [line for line in statements if line not in lines]
            if re.search(r"[\w\]]\(|^\{.", value) and not re.match(r"lambda|torch\.device\(|\"", value):
                name = choose_variable_name(argument.name, "\n".join(lines))
                lines.append(f"{name} = {value}")
                value = name
            argument_sources.append(value)
        return _share_shape_env(lines), argument_sources

    @property
    def argument_sources(self) -> list[str]:
        """The expression of each argument after `setup_lines`, without its keyword."""
        return list(self._rendered_inputs[1])

    @property
    def argument_names(self) -> list[str]:
        """Return the names of `arguments`, in order; empty if `arguments` is None."""
        return [argument.name for argument in self.arguments or ()]

    @property
    def setup_lines(self) -> list[str]:
        """All statements before the call: `cleanup`, `setup`, and those that build the arguments."""
        return [*self.cleanup, *self._rendered_inputs[0]]

    @property
    def setup_variables(self) -> list[str]:
        """The variables that `setup_lines` assign, in order."""
        return find_assigned_names("\n".join(self.setup_lines))

    @property
    def expression(self) -> str:
        """The expression of the call, without `wrapper`."""
        pairs = zip(self.arguments or (), self.argument_sources)
        fields = ", ".join(f"{argument.name}={source}" if argument.by_keyword else source for argument, source in pairs)
        return self.function if self.arguments is None else f"{self.function}({fields})"

    @property
    def wrapped_expression(self) -> str:
        """Return `expression` substituted into the template `wrapper`."""
        return self.wrapper.replace("{}", self.expression)

    @property
    def output_expression(self) -> str | None:
        """The expression that the last follow-up statement assigns to `output`, or None if it does not."""
        last_line = "".join(self.follow_up[-1:])
        return last_line.removeprefix("output = ") if last_line.startswith("output = ") else None

    @property
    def source(self) -> str:
        """The setup, the call and the follow-up, as one text."""
        return "\n".join([*self.setup_lines, self.wrapped_expression, *self.follow_up])

    @property
    def uses_device(self) -> bool:
        """Whether the code depends on the device under test."""
        return "device_type" in self.source

    @property
    def has_device_argument(self) -> bool:
        """Whether something is created directly on the device under test, instead of being moved there."""
        return "device=device_type" in self.source

    @property
    def has_tensor_literal(self) -> bool:
        """Return whether `source` contains `torch.tensor`."""
        return "torch.tensor" in self.source

    @property
    def records_hook_calls(self) -> bool:
        """Whether an argument is the recipes' callback that appends to the list `calls`."""
        return "calls = []" in self.setup_lines

    @property
    def has_instance_name(self) -> bool:
        """Whether the result is a new instance that is named by its class recipe, such as `module`."""
        return self.result_name != "result"

    @property
    def follow_up_uses_result(self) -> bool:
        """Return whether `result_name` occurs as a whole word in `follow_up`."""
        return bool(re.search(rf"\b{self.result_name}\b", "\n".join(self.follow_up)))


def _share_shape_env(lines: list[str]) -> list[str]:
    """Return `lines` with their symbolic values created in one `ShapeEnv`: the variable `shape_env`, or a new one.

    Each `ShapeEnv` names its first symbol `s0`, so sympy treats symbols of separate instances as identical.
    """
    code = "\n".join(lines)
    if "symbolic_int(" not in code and ".create_unbacked_" not in code:
        return lines
    start = next((index for index, line in enumerate(lines) if _STANDALONE_SYMBOL.search(line)), len(lines))
    has_variable = "shape_env" in find_assigned_names("\n".join(lines[:start]))
    if not has_variable and len(_STANDALONE_SYMBOL.findall(code)) < 2:
        return lines
    name = "shape_env" if has_variable else choose_variable_name("shape_env", code)
    indices = itertools.count(code.count("create_size("))

    def replace_constructor(match: re.Match[str]) -> str:
        """Return the equivalent of `match` that uses the variable `name`."""
        return f'create_size({name}, "size{next(indices)}", ' if match[0] == "symbolic_int(" else name

    while start and lines[start:] and lines[start].startswith(" "):
        start -= 1
    # Duck sizing would give one symbol to all sizes with equal hints.
    assignment = [] if has_variable else [f"{name} = {_SHAPE_ENV_CLASS}(duck_shape=False)"]
    return [*lines[:start], *assignment, *(_STANDALONE_SYMBOL.sub(replace_constructor, line) for line in lines[start:])]


def move_inputs_to_setup(call: CallSpec) -> CallSpec:
    """Return `call` with all statements in its setup, and with a variable for each list or dict argument too."""
    lines, arguments = call.copy_with(cleanup=()).setup_lines, []
    for argument, source in zip(call.arguments or (), call.argument_sources):
        if _DISPLAY.match(source):
            variable = choose_variable_name(argument.name, "\n".join(lines))
            lines.append(f"{variable} = {source}")
            source = variable
        arguments.append(replace(argument, value=source))
    return call.copy_with(setup=tuple(lines), arguments=call.arguments and tuple(arguments))


def combine_values(template: str, values: Sequence[str]) -> str:
    """Return the distinct statements of `values`, followed by `template` formatted with their expressions."""
    statements = dict.fromkeys(line for value in values for line in value.split("\n")[:-1])
    return "\n".join([*statements, template.format(*(value.rpartition("\n")[2] for value in values))])


def format_call(function: str, arguments: Arguments) -> str:
    """Return the value that calls the value `function` with `arguments`, in the form of `ArgumentSpec.value`."""
    fields = ", ".join(f"{argument.name}=" * argument.by_keyword + "{}" for argument in arguments)
    return combine_values(f"{{}}({fields})", [function, *(argument.value for argument in arguments)])


def find_assigned_names(code: str) -> list[str]:
    """Return the variables that unindented simple assignments in `code` bind, in order and without duplicates."""
    return list(dict.fromkeys(re.findall(r"(?m)^(\w+) = ", code)))


def choose_variable_name(parameter_name: str, code: str) -> str:
    """Derive from `parameter_name` a variable name that is neither reserved nor already assigned in `code`.

    `input` and `self` become `x`. A reserved name gets the suffix `_value`, and an assigned one the prefix `other_`,
    or the next ordinal.
    """
    name = {"input": "x", "self": "x"}.get(parameter_name, parameter_name.strip("_").lower() or "value")
    if keyword.iskeyword(name) or hasattr(builtins, name) or name in _RESERVED_NAMES:
        name += "_value"
    prefixes = itertools.chain(("", "other_", "third_", "fourth_", "fifth_"), (f"item{n}_" for n in itertools.count(6)))
    assigned_names = find_assigned_names(code)
    return next(prefix + name for prefix in prefixes if prefix + name not in assigned_names)
