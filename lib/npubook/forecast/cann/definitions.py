"""Reads the operator definitions (`*_def.cpp`), from which CANN's build generates aclnn functions."""

import re
from dataclasses import dataclass

from npubook.forecast.cann.domains import DTYPES, DTYPES_BY_CANN_NAME, FAMILY, Variable
from npubook.forecast.cann.facts import Parameter, ParameterKind
from npubook.forecast.cann.values import Argument, Value, build_test, choose_value, create_location
from npubook.forecast.cpp.lexer import remove_comments
from npubook.forecast.cpp.syntax import MalformedSourceError

_CLASS = re.compile(r"\bclass\s+(\w+)\s*:\s*public\s+(?:\w+::)?OpDef\b")
_PORT = re.compile(r'\b(?:(\w+)\s*(?:->|\.)\s*)?(Input|Output|Attr)\(\s*"(\w+)"\s*\)([^;]*);')
_DTYPE_ARGUMENT = re.compile(r"\.DataType(?:List)?\(\s*(\{[^{}]*\}|\w+)\s*\)")
_CONFIGURATION = re.compile(r'AddConfig\(\s*"(\w+)"\s*(?:,\s*(\w+)\s*(\()?)?')
_FAMILIES_BY_SOC = {"ascend910b": "A2", "ascend910_93": "A3", "ascend950": "A5", "ascend910_95": "A5"}


@dataclass(frozen=True)
class Port:
    """An input, output or attribute of an operator."""

    parameter: Parameter
    dtypes: dict[str, tuple[frozenset[str], int]]
    """The accepted dtypes and their line, for each family for which they are known."""


@dataclass(frozen=True)
class Definition:
    """An operator definition."""

    name: str
    path: str
    line: int
    inputs: list[Port]
    attributes: list[Port]
    outputs: list[Port]
    """The outputs that are not inputs too."""

    def list_parameters(self) -> list[Parameter]:
        """Return the parameters of the generated function."""
        return [port.parameter for port in (*self.inputs, *self.attributes, *self.outputs)]

    def compute_status(self, arguments: list[Value]) -> Value:
        """Return the status of the generated function for `arguments`, which exclude workspace size and executor.

        Versions of a function differ in their attributes, so outputs are bound from the end.
        """
        if not 0 <= len(arguments) - len(self.inputs) - len(self.outputs) <= len(self.attributes):
            return None
        bindings = [*zip(self.inputs, arguments, strict=False)]
        bindings += zip(self.outputs, arguments[len(arguments) - len(self.outputs) :], strict=True)
        has_failed: Value = 0
        for port, argument in bindings:
            if isinstance(argument, Argument) and argument.kind == port.parameter.kind in ("tensor", "tensor_list"):
                for family, (dtypes, line) in port.dtypes.items():
                    location = create_location(self.path, line, "definition")
                    is_rejected = build_test(Variable("dtype", (argument.name,)), DTYPES - dtypes, location)
                    is_family = build_test(FAMILY, (family,), location)
                    has_failed = choose_value(has_failed, 1, choose_value(is_family, is_rejected, 0))
        return choose_value(has_failed, 1, None)


def parse_definition(path: str, text: str) -> Definition:
    """Return the operator that `text` defines; raise `MalformedSourceError` if it is incomplete or defines none."""
    code = remove_comments(text, keep_literals=True)
    if code.count("{") != code.count("}"):
        raise MalformedSourceError("the braces are unbalanced")
    operator = _CLASS.search(code)
    if operator is None:
        raise MalformedSourceError("no class derives from OpDef")
    declarations = list(_PORT.finditer(code))
    overrides = {
        _FAMILIES_BY_SOC[configuration[1]]: _find_overrides(code, configuration, declarations)
        for configuration in _CONFIGURATION.finditer(code)
        if configuration[1] in _FAMILIES_BY_SOC
    }
    ports: dict[str, dict[str, Port]] = {"Input": {}, "Attr": {}, "Output": {}}
    for declaration in declarations:
        owner, role, name, _ = declaration.groups()
        if owner in ("this", None) and name not in ports["Input"]:
            selected = {family: found.get((role, name), declaration) for family, found in overrides.items()}
            dtypes = {family: known for family, match in selected.items() if (known := _read_dtypes(code, match))}
            ports[role][name] = Port(Parameter(name, _get_kind(declaration)), dtypes)
    inputs, attributes, outputs = (list(by_name.values()) for by_name in ports.values())
    return Definition(operator[1], path, code.count("\n", 0, operator.start()) + 1, inputs, attributes, outputs)


def _get_kind(declaration: re.Match[str]) -> ParameterKind:
    """Return the kind of the parameter that is generated for `declaration`."""
    options = declaration[4]
    if declaration[2] == "Attr" or ".ValueDepend(" in options or ".ScalarList(" in options:
        return "other"
    if ".Scalar(" in options:
        return "scalar"
    return "tensor_list" if "DYNAMIC" in options else "tensor"


def _find_overrides(
    code: str, configuration: re.Match[str], declarations: list[re.Match[str]]
) -> dict[tuple[str, str], re.Match[str]]:
    """Return the `declarations` by which the `AddConfig` call `configuration` replaces ports, by role and name."""
    name = configuration[2]
    if name is None:
        return {}
    factory = name if configuration[3] else None
    if assignment := re.search(rf"\b{name}\s*=\s*(?:this->)?(\w+)\(", code):
        factory = assignment[1]
    selected = [match for match in declarations if match[1] == name and match.start() < configuration.start()]
    if factory and (body := re.search(rf"\b{factory}\([^()]*\)\s*(?:const\s*)?\{{.*?\breturn\b", code, re.DOTALL)):
        selected = [match for match in declarations if body.start() < match.start() < body.end()] + selected
    return {(match[2], match[3]): match for match in selected}


def _read_dtypes(code: str, declaration: re.Match[str]) -> tuple[frozenset[str], int] | None:
    """Return the dtypes that `declaration` lists and their line; None unless they are a literal list."""
    argument = _DTYPE_ARGUMENT.search(code, declaration.start(), declaration.end())
    if argument is None:
        return None
    literal = argument[1]
    if not literal.startswith("{"):
        literals = re.findall(rf"\b{literal}\s*=?\s*(\{{[^{{}}]*\}})", code)
        if len(literals) != 1 or re.search(rf"\b{literal}\.(?:push_back|emplace_back|insert)", code):
            return None
        literal = literals[0]
    names = [element.strip().rpartition(":")[2] for element in literal[1:-1].split(",") if element.strip()]
    if not names or not all(name.startswith("DT_") for name in names):
        return None
    dtypes = frozenset(DTYPES_BY_CANN_NAME[name[3:]] for name in names if name[3:] in DTYPES_BY_CANN_NAME)
    return (dtypes, code.count("\n", 0, argument.start()) + 1) if dtypes else None
