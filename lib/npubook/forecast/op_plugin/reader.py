"""Reads the implementation of each aten overload that op-plugin registers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from npubook.errors import UnreadableFileError
from npubook.forecast.cpp.syntax import MalformedSourceError
from npubook.forecast.op_plugin.definitions import DefinitionIndex
from npubook.forecast.op_plugin.generated import generate_definition
from npubook.forecast.op_plugin.interpreter import Interpreter
from npubook.forecast.op_plugin.registry import REGISTRY_PATH, Registration, Registry, SchemaParameter, parse_registry
from npubook.forecast.op_plugin.resolution import Dispatcher
from npubook.forecast.op_plugin.symbolic import UNKNOWN, build_tensor, get_type_kind
from npubook.model.forecast import SourceProblem
from npubook.model.hardware import HARDWARE_FAMILIES
from npubook.model.names import Release
from npubook.runtime.operator_rules import Step
from npubook.runtime.operator_rules.expressions import Expression
from npubook.workspace.forecast_sources import OP_PLUGIN_NAME
from npubook.workspace.trees import Tree

SOURCE_DIRECTORIES = ("op_plugin/ops/opapi", "op_plugin/ops/aclops", "op_plugin/utils")
SPARSE_PATTERNS = (f"/{REGISTRY_PATH}", *(f"/{directory}/" for directory in SOURCE_DIRECTORIES))
"""The patterns for `git sparse-checkout set --no-cone` that cover every file that is read."""
Layout = Literal["strided", "sparse_coo"]


@dataclass(frozen=True)
class Implementation:
    """What op-plugin does for one overload and layout."""

    overload: str
    layout: Layout
    parameters: tuple[SchemaParameter, ...]
    line: int
    """The line of its entry in the registry."""
    steps: dict[str, list[Step]]
    """By hardware family; see `interpreter`. They are empty if the code was not found."""
    soc_sources: tuple[str, ...] = ()
    """The lines that read the SoC version."""


@dataclass(frozen=True)
class OpPluginFacts:
    """The result of reading op-plugin."""

    implementations: tuple[Implementation, ...]
    problems: tuple[SourceProblem, ...]
    is_complete: bool
    """Whether every registered overload is listed, so that any other one is unregistered."""


def _build_argument(parameter: SchemaParameter) -> Expression:
    """Return the expression for the argument of `parameter`. An output's shape is unknown, since it is resized."""
    argument = ("argument", parameter.name, get_type_kind(parameter.type_name))
    return build_tensor(argument, shape=UNKNOWN) if parameter.is_output and argument[2] == "tensor" else argument


class _Reader:
    """Reads one tree for one release."""

    def __init__(self, tree: Tree, release: Release) -> None:
        """Parse the registry of `tree`, and index the code that is compiled for `release`."""
        self.problems: dict[tuple[str, str], None] = {}
        self.registry = Registry([], {}, is_truncated=True)
        with self._report_problem(REGISTRY_PATH):
            self.registry = read_registry(tree, release)
            if self.registry.is_truncated:
                raise MalformedSourceError("the list `official` is missing or truncated")
        for line in self.registry.malformed_entries:
            self.problems[REGISTRY_PATH, f"the entry on line {line} is malformed"] = None
        index = DefinitionIndex(release)
        for path in (path for directory in SOURCE_DIRECTORIES for path in tree.list_paths(directory, (".cpp", ".h"))):
            with self._report_problem(path):
                index.add_file(path, tree.read_text(path))
        registrations = {registration.overload: registration for registration in self.registry.registrations}
        for registration in registrations.values():
            with self._report_problem(REGISTRY_PATH):
                if "op_api" in registration.namespaces and (
                    function := generate_definition(registration, registrations)
                ):
                    index.functions[function.name].append(function)
        self._dispatcher = Dispatcher(self.registry.registrations, index)
        self._interpreter = Interpreter(index, self._dispatcher)

    @contextlib.contextmanager
    def _report_problem(self, path: str) -> Iterator[None]:
        """Turn an error in the block into a problem of the file `path`."""
        try:
            yield
        except (UnreadableFileError, MalformedSourceError) as error:
            self.problems[path, str(error)] = None
        except RecursionError:
            self.problems[path, "the code is nested too deeply"] = None

    def read_implementation(self, registration: Registration, namespace: str) -> Implementation:
        """Execute the function that implements `registration` in `namespace`, for each hardware family."""
        steps: dict[str, list[Step]] = {family: [] for family in HARDWARE_FAMILIES}
        soc_sources: set[str] = set()
        if function := self._dispatcher.find_implementation(registration, namespace):
            arguments = list(map(_build_argument, registration.parameters))
            with self._report_problem(function.file):
                for family in HARDWARE_FAMILIES:
                    result = self._interpreter.execute_overload(function, arguments, family)
                    steps[family] = result.steps
                    soc_sources |= result.soc_sources
        if namespace == "acl_op":  # the generated wrapper checks `IsAclnnOnly`
            message = f"Current device only support aclnn operator, but current operator {registration.function_name}"
            source = f"{OP_PLUGIN_NAME}/{REGISTRY_PATH}:{registration.line}"
            steps["A5"] = [("check", False, [f"{message} do not have aclnn implementation"], source, "", "")]
        layout: Layout = "sparse_coo" if namespace == "sparse" else "strided"
        return Implementation(
            registration.overload, layout, registration.parameters, registration.line, steps, tuple(sorted(soc_sources))
        )


def read_registry(tree: Tree, release: Release) -> Registry:
    """Return what op-plugin's `tree` registers for `release`. Raises `UnreadableFileError` if it has no registry."""
    if not tree.has_path(REGISTRY_PATH):
        raise UnreadableFileError("the file does not exist")
    return parse_registry(tree.read_text(REGISTRY_PATH), release)


def read_op_plugin(tree: Tree, release: Release) -> OpPluginFacts:
    """Return the implementations that op-plugin's `tree` has for `release`, or for the newest one if it is empty."""
    reader = _Reader(tree, release)
    implementations = [
        reader.read_implementation(registration, namespace)
        for registration in reader.registry.registrations
        for namespace in registration.namespaces
        if namespace != "acl_op" or "op_api" not in registration.namespaces
    ]
    for line, overload in reader.registry.malformed_entries.items():
        unknown_steps: dict[str, list[Step]] = {family: [] for family in HARDWARE_FAMILIES}
        implementations += [Implementation(overload, "strided", (), line, unknown_steps)] if overload else []
    problems = tuple(
        SourceProblem(repository=OP_PLUGIN_NAME, file=path, reason=reason) for path, reason in reader.problems
    )
    is_complete = not reader.registry.is_truncated and all(reader.registry.malformed_entries.values())
    return OpPluginFacts(tuple(implementations), problems, is_complete)
