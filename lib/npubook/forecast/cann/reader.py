"""Reads the aclnn functions of CANN's operator repositories: from the C++, else the definition, else the docs."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from npubook.forecast.cann.clauses import ClauseFinder
from npubook.forecast.cann.definitions import Definition, parse_definition
from npubook.forecast.cann.domains import DTYPES, Variable
from npubook.forecast.cann.facts import FAMILIES, CannFacts, CannFunction, Condition, Parameter, Rejection
from npubook.forecast.cann.interpreter import Interpreter
from npubook.forecast.cann.limits import build_rejections, summarize_parameters
from npubook.forecast.cann.pages import Page, parse_page
from npubook.forecast.cann.repository import BUILD_FILE, Repository
from npubook.forecast.cann.units import FormalParameter, Function, UnitLoader
from npubook.forecast.cann.values import Argument, Symbol, Value
from npubook.forecast.cpp.syntax import MalformedSourceError
from npubook.runtime.garbage_collection import disable_gc
from npubook.workspace.trees import Tree

_SUFFIX = "GetWorkspaceSize"
_TRAILING_PARAMETER_COUNT = 2  # the workspace size and the executor
_INTEGER_TYPE = re.compile(r"u?int\d*(_t)?|bool")
_GENERATED = re.compile(r"ACLNNTYPE\s+(?:aclnn\w*\s+)*aclnn(?!\w)")


@dataclass(frozen=True)
class _Entry:
    """An aclnn function, and its status for all families."""

    name: str
    path: str
    line: int
    parameters: list[Parameter]
    status: Value
    inspected_parameters: Collection[str] = ()


def read_cann_functions(trees: Sequence[Tree]) -> CannFacts:
    """Return the aclnn functions that the operator repositories `trees` define, and the unreadable files.

    Of several definitions of a function, the first in C++ is used.
    """
    functions: dict[str, dict[str, CannFunction]] = {family: {} for family in FAMILIES}
    with disable_gc():
        readers = [_RepositoryReader(Repository(tree)) for tree in trees]
        for iterate_entries in (_RepositoryReader.iterate_implemented, _RepositoryReader.iterate_declared):
            for reader in readers:
                for entry in iterate_entries(reader, functions[FAMILIES[0]]):
                    for family, function in reader.build_functions(entry).items():
                        functions[family][entry.name] = function
    return CannFacts(functions, tuple(problem for reader in readers for problem in reader.repository.list_problems()))


def _create_argument(parameter: FormalParameter) -> Value:
    """Return the symbolic value of the entry point's `parameter`."""
    if "*" in parameter.type_tokens:
        return Argument(parameter.name, parameter.kind)
    if "aclDataType" in parameter.type_tokens:
        return Symbol(Variable("dtype", (parameter.name,)))
    if "float" in parameter.type_tokens or "double" in parameter.type_tokens:
        return Symbol(Variable("sign", (parameter.name,)))
    if any(_INTEGER_TYPE.fullmatch(token) for token in parameter.type_tokens):
        return Symbol(Variable("value", (parameter.name,)))
    return None


def _convert_parameters(parameters: list[FormalParameter]) -> list[Parameter]:
    """Return the `parameters` of an entry point without the trailing ones."""
    return [Parameter(parameter.name, parameter.kind) for parameter in parameters[:-_TRAILING_PARAMETER_COUNT]]


def _list_kinds(parameters: list[Parameter]) -> list[str]:
    """Return the kinds of `parameters`."""
    return [parameter.kind for parameter in parameters]


def _list_unresolved(variants: list[CannFunction], inspected_parameters: Collection[str]) -> list[str]:
    """Return the tensors whose dtype checks were followed in none of a function's `variants` for the families.

    If other checks were followed, a tensor whose dtype the C++ never reads is cast, whatever its page says.
    """
    tensors = [other.name for other in variants[0].parameters if other.kind in ("tensor", "tensor_list")]
    limited = {parameter.name for variant in variants for parameter in variant.parameters if parameter.dtypes}
    return [name for name in tensors if name not in limited and (name in inspected_parameters or not limited)]


def _normalize_name(name: str) -> str:
    """Return the form in which the name of an operator and that of its definition file are equal."""
    return name.replace("_", "").lower()


class _RepositoryReader:
    """Reads the aclnn functions of one repository."""

    def __init__(self, repository: Repository) -> None:
        """Index the definitions and the pages of `repository` by their file names."""
        self.repository = repository
        self._loader = UnitLoader(repository)
        self._interpreter = Interpreter(self._call_generated)
        self._cite_line = cache(repository.cite_line)
        self._definition_paths: dict[str, str] = {}
        self._page_paths: dict[str, str] = {}
        for path in repository.paths:
            file_name = path.rpartition("/")[2]
            if file_name.endswith("_def.cpp"):
                self._definition_paths[_normalize_name(file_name.removesuffix("_def.cpp"))] = path
            elif file_name.endswith(".md"):
                self._page_paths.update(dict.fromkeys(re.findall(r"aclnn\w+", file_name, re.ASCII), path))

    def iterate_implemented(self, known: dict[str, CannFunction]) -> Iterator[_Entry]:
        """Yield the functions that have C++ source and are not `known`."""
        for path in self.repository.paths:
            file_name = path.rpartition("/")[2]
            if file_name.startswith("aclnn") and file_name.endswith(".cpp") and (unit := self._loader.load_unit(path)):
                for name, overloads in unit.functions.items():
                    if name.startswith("aclnn") and name.endswith(_SUFFIX) and name.removesuffix(_SUFFIX) not in known:
                        yield self._execute_function(overloads[0])

    def _execute_function(self, function: Function) -> _Entry:
        """Return the entry of `function`, an `aclnnXGetWorkspaceSize`."""
        path = function.unit.path
        arguments = [_create_argument(parameter) for parameter in function.parameters[:-_TRAILING_PARAMETER_COUNT]]
        try:
            status = self._interpreter.compute_status(function, arguments)
        except RecursionError:
            self.repository.record_problem(path, f"{function.name} is nested too deeply")
            status = None
        parameters = _convert_parameters(function.parameters)
        return _Entry(
            function.name.removesuffix(_SUFFIX),
            path,
            function.line,
            parameters,
            status,
            self._interpreter.inspected_parameters,
        )

    def iterate_declared(self, known: dict[str, CannFunction]) -> Iterator[_Entry]:
        """Yield the functions that are not `known`, and that have a page or that the build generates."""
        for name, path in self._page_paths.items():
            if name not in known and (page := self._read_page(name)):
                parameters = _convert_parameters(page.parameters)
                arguments: list[Value] = [Argument(parameter.name, parameter.kind) for parameter in parameters]
                definition = self._find_generating_definition(name.removeprefix("aclnn"))
                status = definition.compute_status(arguments) if definition else None
                yield _Entry(name, path, page.line, parameters, status)
        known_operators = {_normalize_name(name.removeprefix("aclnn")) for name in known}
        for operator in self._definition_paths:
            if operator not in known_operators and (definition := self._find_generating_definition(operator)):
                parameters = definition.list_parameters()
                status = definition.compute_status([Argument(other.name, other.kind) for other in parameters])
                if f"aclnn{definition.name}" not in known:
                    yield _Entry(f"aclnn{definition.name}", definition.path, definition.line, parameters, status)

    def _find_generating_definition(self, operator: str) -> Definition | None:
        """Return the definition of `operator` if a build file in its directory generates an aclnn function."""
        path = self._definition_paths.get(_normalize_name(operator))
        if path is None:
            return None
        directory = path.rpartition("/")[0]
        candidates = (f"{parent}/{BUILD_FILE}" for parent in (directory, directory.rpartition("/")[0]))
        texts = (self.repository.read_file(other) for other in candidates if self.repository.tree.has_path(other))
        return self._read_definition(path) if any(text and _GENERATED.search(text) for text in texts) else None

    def _read_definition(self, path: str) -> Definition | None:
        """Return the definition in `path`; record a problem and return None if it is malformed."""
        text = self.repository.read_file(path)
        try:
            return parse_definition(path, text) if text else None
        except MalformedSourceError as error:
            self.repository.record_problem(path, str(error))
            return None

    def _call_generated(self, function: str, arguments: list[Value]) -> Value:
        """Return the status of the generated `function`, such as `aclnnInnerXGetWorkspaceSize`, for `arguments`."""
        operator = function.removeprefix("aclnn").removeprefix("Inner").removesuffix(_SUFFIX)
        path = self._definition_paths.get(_normalize_name(operator))
        definition = self._read_definition(path) if path and function.endswith(_SUFFIX) else None
        return definition.compute_status(arguments[:-_TRAILING_PARAMETER_COUNT]) if definition else None

    def _read_page(self, name: str) -> Page | None:
        """Return the page of the function `name`; record a problem and return None if it is malformed."""
        path = self._page_paths.get(name)
        if path is None or (text := self.repository.read_file(path)) is None:
            return None
        try:
            return parse_page(text, name)
        except MalformedSourceError as error:
            self.repository.record_problem(path, str(error))
            return None

    def _read_documented_rejections(self, entry: _Entry) -> dict[tuple[str, str], Rejection]:
        """Return the rejection that the page of `entry` gives for each family and parameter."""
        page = self._read_page(entry.name)
        if page is None or _list_kinds(_convert_parameters(page.parameters)) != _list_kinds(entry.parameters):
            return {}
        rejections = {}
        for parameter, documented in zip(entry.parameters, page.parameters, strict=False):
            by_family, line = page.dtypes.get(documented.name, ({}, 0))
            for family, dtypes in by_family.items():
                conditions = (Condition("dtype", (parameter.name,), DTYPES - dtypes),)
                citation = self._cite_line(self._page_paths[entry.name], line)
                rejections[family, parameter.name] = Rejection(conditions, citation, "docs")
        return rejections

    def _build_checked(self, entry: _Entry) -> dict[str, CannFunction]:
        """Return the facts that the status of `entry` gives, by family. Families with equal facts share them."""
        citation = self._cite_line(entry.path, entry.line)
        functions: dict[str, CannFunction] = {}
        for family in FAMILIES:
            if family in functions:
                continue
            finder = ClauseFinder(family)
            try:
                clauses = finder.find_clauses(entry.status, True)
            except RecursionError:
                self.repository.record_problem(entry.path, f"{entry.name} has too many checks")
                clauses = []
            rejections = build_rejections(clauses, lambda path, line: self._cite_line(path, line) if path else citation)
            function = CannFunction(
                entry.name, citation, summarize_parameters(entry.parameters, rejections), rejections
            )
            functions.update({other: function for other in FAMILIES if other in finder.equivalent_families})
        return functions

    def build_functions(self, entry: _Entry) -> dict[str, CannFunction]:
        """Return the facts of `entry` by family, with those of its page for the checks that were not followed."""
        functions = self._build_checked(entry)
        unresolved = _list_unresolved(list(functions.values()), entry.inspected_parameters)
        documented = self._read_documented_rejections(entry) if unresolved else {}
        for family, function in functions.items():
            added = [documented[family, name] for name in unresolved if (family, name) in documented]
            if added and all(rejection.conditions for rejection in function.rejections):
                rejections = (*function.rejections, *added)
                parameters = summarize_parameters(entry.parameters, rejections)
                functions[family] = replace(function, parameters=parameters, rejections=rejections)
        return functions
