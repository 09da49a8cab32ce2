"""Indexes the functions, constants and macros of C++ files without parsing them, and resolves names."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from npubook.forecast.cann.facts import ParameterKind
from npubook.forecast.cann.lowering import LoweringParser
from npubook.forecast.cann.macros import Macro
from npubook.forecast.cann.repository import Repository
from npubook.forecast.cpp import declarations
from npubook.forecast.cpp.lexer import is_identifier, keep_line_breaks, remove_comments, split_tokens
from npubook.forecast.cpp.syntax import MalformedSourceError, Node

_INCLUDE = re.compile(r'#include\s*"([^"\n]+)"')
_DIRECTIVE = re.compile(r"\n[ \t]*#(?:[^\n]*\\\n)*[^\n]*")
_DEFINE = re.compile(r"\s*#\s*define\s+(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_FUNCTION = re.compile(r"(?<![\w:])(\w+)\s*\(((?:[^()]|\([^()]*\))*)\)\s*(?:noexcept\s*|->[^()]*)?$")
_MACRO_CALL = re.compile(r"[A-Z_0-9]+\s*\(.*\)", re.DOTALL)
_PROTOTYPE = re.compile(r"\b(\w+)\s*\(")
_KINDS: dict[str, ParameterKind] = {
    "aclTensor": "tensor",
    "aclTensorList": "tensor_list",
    "aclScalar": "scalar",
    "aclIntArray": "int_array",
}
_STRUCTURE = re.compile(r"\bstruct\s+(\w+)\s*$")
_FIELD = re.compile(r"(\w+)\s*(?:[=\[{][^;]*)?;")
_ENUMERATION = re.compile(r"\benum\b")


@dataclass(frozen=True)
class FormalParameter:
    """A parameter of a C++ function."""

    name: str
    type_tokens: tuple[str, ...]
    has_default: bool
    kind: ParameterKind

    def is_output_reference(self) -> bool:
        """Return whether the function can assign the caller's variable."""
        tokens = self.type_tokens
        return "&" in tokens and ("const" not in tokens or "*" in tokens)


def parse_parameters(text: str) -> list[FormalParameter]:
    """Return the parameters in `text`, the comment-free text between the parentheses of a signature."""
    parameters = []
    for name, type_name, default in declarations.parse_parameters(text):
        type_tokens = tuple(type_name.split())
        kind: ParameterKind = next((_KINDS[token] for token in type_tokens if token in _KINDS), "other")
        parameters.append(FormalParameter(name, type_tokens, default is not None, kind))
    return parameters


class Function:
    """The definition of a free function, whose body is parsed only as far as it is executed."""

    def __init__(self, unit: Unit, signature: re.Match[str], body: str, body_line: int) -> None:
        """Keep the text of the function. `signature` matches `_FUNCTION`, and `body` starts on `body_line`."""
        self.unit = unit
        self.name = signature[1]
        self.line = body_line - signature[0].count("\n")
        self._parameter_text = signature[2]
        self._body = body
        self._body_line = body_line
        self._statements: list[Node] = []

    @cached_property
    def parameters(self) -> list[FormalParameter]:
        """The parameters in order."""
        return parse_parameters(self._parameter_text)

    @cached_property
    def _parser(self) -> LoweringParser:
        """The parser of the body."""
        return LoweringParser(self._body, self.unit.find_macro)

    @cached_property
    def _line_ends(self) -> list[int]:
        """The offset after each line of the body."""
        return list(accumulate([len(line) + 1 for line in self._body.split("\n")]))

    def get_line(self, statement: Node) -> int:
        """Return the line of `statement`, which is a part of the body."""
        return self._body_line + bisect_right(self._line_ends, statement.offset)

    def iterate_statements(self) -> Iterator[Node]:
        """Yield the statements of the body; raise `MalformedSourceError` at one that is not terminated."""
        statements, index = self._statements, 0
        while True:
            while index == len(statements):
                if self._parser.is_finished():
                    return
                statements += self._parser.parse_statement().children
            yield statements[index]
            index += 1


class Unit:
    """The namespace-scope definitions of one C++ file. Namespaces are ignored."""

    def __init__(self, loader: UnitLoader, path: str, text: str) -> None:
        """Index `text`; raise `MalformedSourceError` if its braces are unbalanced or it ends inside a declaration."""
        self.loader = loader
        self.path = path
        self.functions: dict[str, list[Function]] = {}
        self.initializers: dict[str, str] = {}
        """The text of the value of each constant, enumerator and object-like macro."""
        self._structures: dict[str, list[str]] = {}
        self._macros: dict[str, re.Match[str]] = {}
        self._prototypes: set[str] = set()
        self._includes = _INCLUDE.findall(text)
        self._resolved_functions: dict[str, list[Function]] = {}
        self._index_definitions(_DIRECTIVE.sub(self._index_directive, "\n" + remove_comments(text))[1:])

    def _index_directive(self, directive: re.Match[str]) -> str:
        """Index the preprocessor `directive` if it defines a macro, and return its line breaks."""
        if define := _DEFINE.match(directive[0]):
            if define[2] is None:
                self.initializers[define[1]] = define[3]
            else:
                self._macros[define[1]] = define
        return keep_line_breaks(directive[0])

    def _index_definitions(self, code: str) -> None:
        """Index the definitions in `code`, which has no comments or directives."""
        line, previous_start = 1, 0
        for _, header, start, end in declarations.scan_declarations(code):
            if start < end:
                line, previous_start = line + code.count("\n", previous_start, start), start
                self._index_braced(header, code[start + 1 : end - 1], line)
                continue
            left, separator, value = header.partition("=")
            if "(" in left:
                self._prototypes.update(_PROTOTYPE.findall(left))
            elif separator:
                self._index_constant(left, value)
        remainder = code[max(code.rfind(";"), code.rfind("}")) + 1 :].strip()
        if remainder and not _MACRO_CALL.fullmatch(remainder):
            raise MalformedSourceError("the file ends inside a declaration")

    def _index_constant(self, declarator: str, value: str) -> None:
        """Index `value` as the initializer of the variable that `declarator` declares."""
        if words := declarator.partition("[")[0].split():
            self.initializers[words[-1].lstrip("*&")] = value

    def _index_braced(self, header: str, body: str, line: int) -> None:
        """Index the definition that consists of `header` and the `body` in braces, which starts on `line`."""
        if "(" in header:
            if signature := _FUNCTION.search(header):
                self.functions.setdefault(signature[1], []).append(Function(self, signature, body, line))
        elif _ENUMERATION.search(header):
            base, offset = "0", 0
            for enumerator in body.split(","):
                name, _, value = enumerator.partition("=")
                if value:
                    base, offset = value, 0
                self.initializers[name.strip()] = f"({base}) + {offset}"
                offset += 1
        elif structure := _STRUCTURE.search(header):
            if "(" not in body:
                self._structures[structure[1]] = _FIELD.findall(body)
        elif "const" in header:
            self._index_constant(header, f"{{{body}}}")

    @cached_property
    def _headers(self) -> list[Unit]:
        """The readable headers of the repository that this file includes directly."""
        paths = (self.loader.repository.find_path(included, self.path) for included in self._includes)
        return [unit for path in paths if path and (unit := self.loader.load_unit(path))]

    @cached_property
    def _visible_units(self) -> list[Unit]:
        """This file and the headers that it includes at any depth, nearest first."""
        units = [self]
        for unit in units:
            units += [header for header in unit._headers if header not in units]
        return units

    def find_initializer(self, name: str) -> Unit | None:
        """Return the visible file that defines the constant `name`."""
        if name in self.initializers:
            return self
        return next((unit for unit in self._visible_units if name in unit.initializers), None)

    def find_fields(self, name: str) -> list[str] | None:
        """Return the fields of the visible `struct` called `name`, if it has no methods."""
        return next((unit._structures[name] for unit in self._visible_units if name in unit._structures), None)

    def find_macro(self, name: str) -> Macro | None:
        """Return the visible function-like macro `name`."""
        define = next((unit._macros[name] for unit in self._visible_units if name in unit._macros), None)
        if define is None:
            return None
        parameters = [token for token in split_tokens(define[2]) if is_identifier(token)]
        return Macro(parameters, split_tokens(define[3].replace("\\\n", " ")))

    def find_functions(self, name: str) -> list[Function]:
        """Return the overloads of `name` in this file, or else in a header or the `.cpp` file that implements it."""
        if name in self.functions:
            return self.functions[name]
        if name not in self._resolved_functions:
            definitions = (unit._find_implementations(name) for unit in self._visible_units)
            self._resolved_functions[name] = next(filter(None, definitions), [])
        return self._resolved_functions[name]

    def _find_implementations(self, name: str) -> list[Function]:
        """Return the overloads of `name` that this header defines, or declares and its `.cpp` file defines."""
        if name in self.functions or name not in self._prototypes:
            return self.functions.get(name, [])
        path = self.loader.repository.find_path(self.path.rpartition("/")[2].removesuffix(".h") + ".cpp", self.path)
        unit = self.loader.load_unit(path) if path else None
        return unit.functions.get(name, []) if unit else []


class UnitLoader:
    """Indexes each C++ file of `repository` at most once."""

    def __init__(self, repository: Repository) -> None:
        """Create an empty cache."""
        self.repository = repository
        self._units: dict[str, Unit | None] = {}

    def load_unit(self, path: str) -> Unit | None:
        """Return the index of `path`; record a problem and return None if it is unreadable or malformed."""
        if path not in self._units:
            text = self.repository.read_file(path)
            try:
                self._units[path] = Unit(self, path, text) if text else None
            except MalformedSourceError as error:
                self.repository.record_problem(path, str(error))
                self._units[path] = None
        return self._units[path]
