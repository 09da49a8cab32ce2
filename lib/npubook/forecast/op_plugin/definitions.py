"""An index of the functions and constants that op-plugin's C++ defines. A body is parsed on first use."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from npubook.forecast.cpp.declarations import Parameter, parse_parameters, scan_declarations
from npubook.forecast.cpp.syntax import Node
from npubook.forecast.op_plugin.lowering import parse_body
from npubook.forecast.op_plugin.preprocessor import preprocess_source
from npubook.model.names import Release

_FUNCTION_PATTERN = re.compile(r"\b([\w:]+)\s*\((.*)\)[\s\w]*(?:->[^()]*)?\Z", re.DOTALL)
_CONSTANT_PATTERN = re.compile(r"\bconst(?:expr)?\b[^=(]*?\b(\w+)\s*(?:\[\w*\]\s*)?=(.*)", re.DOTALL)
_ENUM_PATTERN = re.compile(r"\benum\s+(?:class\s+)?(\w+)")
_MACRO_CALL_PATTERN = re.compile(r"\s*[A-Z][A-Z0-9_]+\([^()]*\)(?=\s*\w)")


@dataclass(eq=False)
class Definition:
    """A function, a lambda, or a constant, which is a function without parameters."""

    name: str
    namespace: str
    file: str
    line: int
    """The line on which `body_text` starts."""
    parameter_text: str
    body_text: str
    has_source_lines: bool = True
    """False for generated code, all of which is cited as `line`."""
    overload: str = ""
    """The aten overload for which it is generated."""

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters in order."""
        return parse_parameters(self.parameter_text)

    @cached_property
    def body(self) -> Node:
        """The syntax tree of the body. Raises `MalformedSourceError` if its brackets are unbalanced."""
        return parse_body(self.body_text)

    def get_line(self, node: Node) -> int:
        """Return the line of `node`, which is a part of `body`."""
        return self.line + self.body_text.count("\n", 0, node.offset if self.has_source_lines else 0)


def _list_enumerators(enum_name: str, body: str) -> Iterator[tuple[str, str]]:
    """Yield the qualified name and the value of each enumerator in `body`, until one is not an integer."""
    value = -1
    for item in body.strip("{}").split(","):
        if not (match := re.fullmatch(r"\s*(\w+)\s*(?:=\s*(-?\d{1,18})\s*)?", item)):
            return
        value = int(match[2]) if match[2] else value + 1
        yield f"{enum_name}::{match[1]}", str(value)


class DefinitionIndex:
    """The functions and constants of the added files, by name."""

    def __init__(self, release: Release) -> None:
        """Create an empty index of the code that is compiled for `release`."""
        self._release = release
        self.functions: dict[str, list[Definition]] = defaultdict(list)
        self.constants: dict[str, list[Definition]] = defaultdict(list)

    def add_file(self, path: str, text: str) -> None:
        """Index the file `path`. Raises `MalformedSourceError`, after indexing the definitions before the fault."""
        code = preprocess_source(text, self._release)
        line, previous_start = 1, 0
        for namespace, header, start, end in scan_declarations(code):
            line, previous_start = line + code.count("\n", previous_start, start), start
            constants: list[tuple[str, str]] = []
            if start == end:
                constants += _CONSTANT_PATTERN.findall(header)
            elif enum := _ENUM_PATTERN.search(header):
                constants += _list_enumerators(enum[1], code[start:end])
            elif function := _FUNCTION_PATTERN.search(header, _skip_macro_calls(header)):
                name = function[1].rpartition("::")[2]
                self.functions[name].append(Definition(name, namespace, path, line, function[2], code[start:end]))
            for name, value in constants:
                self.constants[name].append(Definition(name, namespace, path, line, "", f"return {value};", False))

    def find_functions(self, name: str, caller: Definition) -> list[Definition]:
        """Return the functions to which the possibly qualified `name` can refer in `caller`."""
        qualifier, _, name = name.rpartition("::")
        candidates = self.functions.get(name, [])
        if qualifier:
            return [function for function in candidates if f"::{function.namespace}".endswith(f"::{qualifier}")]
        return _select_nearest(candidates, caller)

    def find_constant(self, name: str, caller: Definition) -> Definition | None:
        """Return the constant or enumerator to which `name` refers in `caller`; None unless there is exactly one."""
        parts = name.split("::")
        candidates = self.constants.get("::".join(parts[-2:])) or self.constants.get(parts[-1], [])
        visible = [constant for constant in candidates if constant.file == caller.file or constant.file.endswith(".h")]
        nearest = _select_nearest(visible, caller) or visible
        return nearest[0] if len(nearest) == 1 else None


def _skip_macro_calls(header: str) -> int:
    """Return the offset in `header` after its leading macro calls, which need no semicolon."""
    offset = 0
    while match := _MACRO_CALL_PATTERN.match(header, offset):
        offset = match.end()
    return offset


def _select_nearest(candidates: list[Definition], caller: Definition) -> list[Definition]:
    """Return the `candidates` in the file of `caller`, or else those in its namespace, or else those of utilities."""
    return (
        [candidate for candidate in candidates if candidate.file == caller.file]
        or [candidate for candidate in candidates if candidate.namespace == caller.namespace]
        or [candidate for candidate in candidates if candidate.namespace not in ("op_api", "acl_op")]
    )
