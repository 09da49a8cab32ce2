"""Derives other argument values and calls from a default, a docstring or an existing call."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..introspection import unwrap_implementation
from .call_spec import CallSpec
from .cases import INJECTED_MESSAGE
from .literals import TO_DEVICE, format_literal, quote_string
from .live_api import LiveApi, LiveParameter

MAX_MODE_COUNT = 12
FILLER_ARGUMENT = re.compile(r'^(\w+ = [\w.]*\.[A-Z]\w*\(.*)\{"name": [^{}]*\}')
"""A statement up to the placeholder dict that it passes to a constructor. The group precedes the dict."""
_QUOTED_WORD = re.compile(r"""(?:``|['"])([a-z][a-z_-]+)(?:``|['"])""")
_SYMBOLIC_HINT = re.compile(r"(?<=symbolic_int\()\d+")
_TENSOR_SOURCE = re.compile(r"torch\.(tensor|linspace)\((?!.*(sparse|complex))")
_FIRST_FLOAT_ELEMENT = re.compile(r"(torch\.tensor\(\[+)-?\d+\.\d+")


def vary_default(default: str | None) -> list[str]:
    """Return source for other values of the type of `default`, if that is the source of a boolean or a number."""
    with contextlib.suppress(ValueError, SyntaxError):
        value = ast.literal_eval(default or "")
        if isinstance(value, bool):
            return [str(not value)]
        if isinstance(value, (int, float)):
            return [str(format_literal(value + 1))] if isinstance(value, int) else ["0.5", "0.25"]
    return []


def list_literal_modes(api: LiveApi, parameter: LiveParameter) -> list[str]:
    """Return literals for the quoted words in the docstring of `api`, if `parameter` defaults to one of them.

    The words that follow the parameter's own entry come first. The default is omitted, and some may be invalid.
    """
    docstring, default = str(api.callee.__doc__), (parameter.default or "").strip("'")
    entry = re.split(rf"(?m)^\s*{parameter.name}\b(?: \(.*\))?:", docstring)[-1]
    words = dict.fromkeys(_QUOTED_WORD.findall(f"{entry}\n{docstring}"))
    return [quote_string(word) for word in words if word != default][:MAX_MODE_COUNT] if default in words else []


def list_registry_keys(api: LiveApi, parameter: LiveParameter) -> list[str]:
    """Return literals for the other keys of a small global dict that has the string default of `parameter` as a key.

    The dict is in the module of `api`, or in that of a function that this module imports from its own package.
    """
    scope, default = getattr(unwrap_implementation(api.raw_object), "__globals__", {}), parameter.default or ""
    functions = [item for item in scope.values() if inspect.isfunction(item)] if default.startswith("'") else []
    scopes = [item.__globals__ for item in functions if item.__module__.startswith(scope["__package__"] or "torch")]
    tables = (
        item for variables in scopes for name, item in variables.items() if type(item) is dict and name[:2] != "__"
    )
    keys = next((item for item in tables if default.strip("'") in item and len(item) <= MAX_MODE_COUNT), ())
    return [quote_string(key) for key in keys if isinstance(key, str) and repr(key) != default]


def list_argument_sources(call: CallSpec) -> list[str]:
    """Return the source of each argument as the expression of `call` has it: a literal, or the variable for it."""
    node = ast.parse(call.expression, mode="eval").body
    values = [*node.args, *(keyword.value for keyword in node.keywords)] if isinstance(node, ast.Call) else []
    return [str(ast.get_source_segment(call.expression, value)) for value in values]


def repeat_call(call: CallSpec) -> CallSpec:
    """Return a call that has `call` in its setup, and passes the same objects again."""
    sources = list_argument_sources(call)
    arguments = (replace(argument, value=source) for argument, source in zip(call.arguments or (), sources))
    setup = (*call.copy_with(cleanup=()).setup_lines, call.expression)
    return call.copy_with(setup=setup, arguments=tuple(arguments))


def empty_fillers(call: CallSpec) -> CallSpec:
    """Return `call` with an empty dict for each `FILLER_ARGUMENT` in its setup."""
    return call.copy_with(setup=tuple(FILLER_ARGUMENT.sub(r"\1{}", line) for line in call.setup))


def insert_nan(call: CallSpec) -> CallSpec:
    """Return `call` with NaN as the first element of each floating-point tensor literal."""
    nan = r'\1float("nan")'
    arguments = (replace(item, value=_FIRST_FLOAT_ELEMENT.sub(nan, item.value)) for item in call.arguments or ())
    setup = tuple(_FIRST_FLOAT_ELEMENT.sub(nan, line) for line in call.setup)
    return call.copy_with(setup=setup, arguments=call.arguments and tuple(arguments))


def keep_on_cpu(call: CallSpec) -> CallSpec:
    """Return `call` without the transfers of its inputs to the device under test."""
    return substitute_source(call, re.escape(TO_DEVICE), "")


def iter_converted_calls(call: CallSpec, templates: Sequence[str]) -> Iterator[CallSpec]:
    """Yield copies of `call` on the CPU with one of `templates` applied to one tensor argument or the receiver."""
    cpu_call = keep_on_cpu(call)
    for template in templates if not cpu_call.uses_device else ():
        for argument in cpu_call.arguments or ():
            if _TENSOR_SOURCE.match(argument.value) and "\n" not in argument.value:
                yield cpu_call.bind_argument(argument.name, template.replace("{it}", argument.value))
        variable, _, value = "".join(cpu_call.setup[-1:]).partition(" = ")
        if variable == call.receiver and _TENSOR_SOURCE.match(value):
            yield cpu_call.copy_with(setup=(*cpu_call.setup[:-1], f"{variable} = {template.replace('{it}', value)}"))


def iter_near_misses(call: CallSpec) -> Iterator[CallSpec]:
    """Yield copies of `call` in which one input lacks the last method call, or the last statement, that builds it."""
    last_method_call = re.compile(rf"(?<=\))(?!{re.escape(TO_DEVICE)}$)\.\w+\([^()]*\)$")
    for argument in call.arguments or ():
        if last_method_call.search(argument.value):
            yield call.bind_argument(argument.name, last_method_call.sub("", argument.value))
    if call.setup and last_method_call.search(call.setup[-1]):
        yield call.copy_with(setup=(*call.setup[:-1], last_method_call.sub("", call.setup[-1])))
    if len(call.setup) > 1:
        yield call.copy_with(setup=call.setup[:-1])


def iter_rescaled_calls(call: CallSpec) -> Iterator[CallSpec]:
    """Yield copies of `call` in which one float argument, or one tensor, has values that are less special."""
    for argument in call.arguments or ():
        if re.fullmatch(r"\d+\.\d+|[01]", argument.value):
            yield from (call.bind_argument(argument.name, value) for value in ("0.4", "0.6"))
        elif argument.value.endswith(TO_DEVICE) and "\n" not in argument.value:
            yield call.bind_argument(argument.name, f"{argument.value} * 1.7")


def substitute_source(call: CallSpec, pattern: str, replacement: str) -> CallSpec:
    """Return `call` with `replacement` for each match of `pattern` in its setup and its arguments."""
    arguments = (replace(item, value=re.sub(pattern, replacement, item.value)) for item in call.arguments or ())
    setup = tuple(re.sub(pattern, replacement, line) for line in call.setup)
    return call.copy_with(setup=setup, arguments=call.arguments and tuple(arguments))


def vary_last_symbolic_size(call: CallSpec) -> CallSpec | None:
    """Return `call` with a greater hint for its last symbolic size, or None unless it has several with equal hints."""
    sources = [*call.setup, *(argument.value for argument in call.arguments or ())]
    sizes = [(index, match) for index, source in enumerate(sources) for match in _SYMBOLIC_HINT.finditer(source)]
    if len(sizes) < 2 or len({match[0] for _, match in sizes}) > 1:
        return None
    index, match = sizes[-1]
    sources[index] = f"{sources[index][: match.start()]}{int(match[0]) + 3}{sources[index][match.end() :]}"
    values = zip(call.arguments or (), sources[len(call.setup) :])
    arguments = tuple(replace(argument, value=value) for argument, value in values)
    return call.copy_with(setup=tuple(sources[: len(call.setup)]), arguments=call.arguments and arguments)


def build_failing_call(call: CallSpec) -> CallSpec | None:
    """Return `call`, whose follow-up runs a decorated function, with one that raises. Return None for another call."""
    if not (call.follow_up_uses_result and call.output_expression and "scaled_relu" in call.source):
        return None
    statement = call.output_expression.replace("scaled_relu", "raise_error")
    block = (f'with self.assertRaisesRegex(ValueError, "{INJECTED_MESSAGE}"):', f"    {statement}")
    return substitute_source(call, "scaled_relu", "raise_error").copy_with(follow_up=(*call.follow_up[:-1], *block))
