"""Symbolic execution of op-plugin's functions, with the functions and aten operators that they call inlined.

The result is a list of the steps of `runtime.operator_rules`, with one more kind, which `forecast.linking` replaces:
`("call", function, arguments, source)` is the call of an aclnn function.
"""

import re
from typing import NamedTuple

from npubook.forecast.cpp.syntax import Node
from npubook.forecast.op_plugin import library
from npubook.forecast.op_plugin.constants import find_constant, get_soc_property
from npubook.forecast.op_plugin.definitions import Definition, DefinitionIndex
from npubook.forecast.op_plugin.frames import Frame
from npubook.forecast.op_plugin.pruning import prune_steps
from npubook.forecast.op_plugin.registry import is_auxiliary_name
from npubook.forecast.op_plugin.resolution import Dispatcher, select_overload
from npubook.forecast.op_plugin.symbolic import (
    NEW_TENSOR_LIST,
    UNKNOWN,
    UNKNOWN_TENSOR,
    build_field,
    build_operation,
    build_tensor,
    find_parameter,
    forget_value,
    get_kind,
    get_operation,
    is_annotated,
    limit_size,
)
from npubook.runtime.operator_rules import Step
from npubook.runtime.operator_rules.expressions import Expression

MAX_CALL_DEPTH = 10
MAX_CALL_COUNT = 300
"""The number of functions that are inlined into one overload. Further calls are unknown."""

_EXECUTION_PATTERN = re.compile(r"EXEC_NPU_(\w+_)?CMD\w*")
_CHECK_PATTERN = re.compile(r"TORCH_CHECK(_(VALUE|INDEX|TYPE|NOT_IMPLEMENTED))?")
_WARNING_PATTERN = re.compile(r"TORCH(_NPU)?_WARN(_ONCE)?")
_OPERATOR_PATTERN = re.compile(
    r"(at|torch|at::native|acl_op|op_api|op_plugin|.*custom_ops)::(?!\w*(?:check|assert))(\w+)"
)
_DISPATCHED_NAME_PATTERN = re.compile(r"^(op_plugin|.*custom_ops)::(?=\w+$)")
_UNKNOWN_COMPUTATION = ("compute", "unknown", "", "")


class CallResult(NamedTuple):
    """The effect of a call."""

    steps: list[Step]
    value: Expression
    final_arguments: tuple[Expression, ...]
    """The values of the parameters when the function ends."""
    soc_sources: frozenset[str]
    """The lines that read the SoC version."""


class Interpreter:
    """Executes functions for one hardware family at a time, and caches the results."""

    def __init__(self, index: DefinitionIndex, dispatcher: Dispatcher) -> None:
        """Create an interpreter of the functions in `index`. `dispatcher` resolves the aten operators in them."""
        self.index = index
        self.dispatcher = dispatcher
        self.family = ""
        self.lambdas: list[Definition] = []
        self._stack: list[Definition] = []
        self._call_count = 0
        self._results: dict[tuple[Definition, tuple[Expression, ...], str], CallResult] = {}

    def execute_overload(self, function: Definition, arguments: list[Expression], family: str) -> CallResult:
        """Return the effect of the implementation `function` on `family`. Raises `MalformedSourceError`."""
        self.family, self._stack, self._call_count = family, [], 0
        return self.call_function(function, arguments)

    def call_function(
        self, function: Definition, arguments: list[Expression], captured: dict[str, Expression] | None = None
    ) -> CallResult:
        """Return the effect of calling `function`. `captured` holds the variables that a lambda can read."""
        key = function, tuple(arguments)
        if cached := self._results.get((*key, "")) or self._results.get((*key, self.family)):
            return cached
        self._call_count += 1
        if function in self._stack or len(self._stack) >= MAX_CALL_DEPTH or self._call_count > MAX_CALL_COUNT:
            return CallResult([_UNKNOWN_COMPUTATION], UNKNOWN, (), frozenset())
        frame = _CallingFrame(self, function, dict(captured or {}))
        for index, parameter in enumerate(function.parameters):
            value = arguments[index] if index < len(arguments) else frame.evaluate_node(parameter.default or Node(""))
            frame.variables[parameter.name] = limit_size(library.convert_value(value, parameter.type_name))
        self._stack.append(function)
        value = frame.execute_body()
        self._stack.pop()
        final_arguments = tuple(frame.variables[parameter.name] for parameter in function.parameters)
        result = CallResult(prune_steps(frame.steps), value, final_arguments, frozenset(frame.soc_sources))
        if captured is None and self._call_count <= MAX_CALL_COUNT:
            self._results[(*key, self.family if result.soc_sources else "")] = result
        return result


class _CallingFrame(Frame):
    """A frame that evaluates calls."""

    def __init__(self, interpreter: Interpreter, function: Definition, variables: dict[str, Expression]) -> None:
        """Start `function` with the values `variables`; `interpreter` executes the functions that it calls."""
        super().__init__(function, variables)
        self._interpreter = interpreter
        self.soc_sources: set[str] = set()

    def evaluate_constant(self, name: str) -> Expression:
        """Return the value of the library constant or op-plugin constant `name`; unknown for any other name."""
        value = find_constant(name)
        if value == UNKNOWN and (constant := self._interpreter.index.find_constant(name, self.function)):
            result = self._interpreter.call_function(constant, [])
            self.soc_sources |= result.soc_sources
            return result.value
        return value

    def evaluate_call(self, node: Node) -> Expression:
        """Return the result of the call `node`, and add its steps. A lambda is annotated with its index."""
        if node.kind == "lambda":
            function, line = self.function, self.function.get_line(node)
            lambdas = self._interpreter.lambdas
            lambdas.append(Definition("", function.namespace, function.file, line, node.type_name, node.text))
            return ("unknown", len(lambdas) - 1, "lambda")
        if node.kind == "call" and node.text.isupper() and not node.text.startswith("C10_"):
            self._execute_macro(node)
            return "" if node.text.endswith("_ERROR") else UNKNOWN
        arguments = [self.evaluate_node(child) for child in node.children]
        if node.kind == "method":
            return self._call_method(node, arguments)
        if node.kind == "invocation":
            return self._call_lambda(arguments[0], node.children[1:], arguments[1:])
        if node.text in self.variables:
            return self._call_lambda(self.variables[node.text], node.children, arguments)
        return self._call_named_function(node, arguments)

    def _execute_macro(self, node: Node) -> None:
        """Add the step of an aclnn call, a check or a warning. The arguments of other macros are not evaluated."""
        children = node.children
        if _EXECUTION_PATTERN.fullmatch(node.text) and children:
            arguments = tuple(self.evaluate_node(child) for child in children[1:])
            self.steps.append(("call", children[0].text, arguments, self.cite_node(node)))
        elif node.text == "DO_ASDSIP_COMPATIBILITY" and len(children) == 2:  # that optional library is assumed absent
            self.execute_statement(Node("return", "", children[1:]))
        elif node.text.startswith("EXEC_"):
            self.steps.append(_UNKNOWN_COMPUTATION)
        elif _CHECK_PATTERN.fullmatch(node.text) and children:
            condition = self.evaluate_node(children[0])
            if condition is not True and get_operation(condition) != "unknown":
                self.add_check(condition, self._evaluate_message(children[1:]), node)
        elif node.text == "AT_ERROR":
            self.add_check(False, self._evaluate_message(children), node)
        elif _WARNING_PATTERN.fullmatch(node.text):
            parts = self._evaluate_message(children)
            self.steps.append(("warn", "".join(part if isinstance(part, str) else "?" for part in parts)))

    def _evaluate_message(self, nodes: tuple[Node, ...]) -> list[Expression]:
        """Return the parts of the message that is concatenated from `nodes`."""
        parts = [self._evaluate_separately(node)[1] for node in nodes]
        return ["?" if get_operation(part) == "unknown" else part for part in parts if part != ""] or ["a check failed"]

    def _call_method(self, node: Node, arguments: list[Expression]) -> Expression:
        """Return the result of the method call `node`. `arguments` starts with the receiver."""
        name, receiver = node.text, arguments[0]
        if library.is_mutator(name):
            value = library.apply_mutation(name, receiver, arguments[1:])
            self.assign_target(node.children[0], value)
            return value
        if node.type_name and name in ("to", "item"):
            return library.convert_value(receiver, node.type_name) if name == "to" else UNKNOWN
        if name in library.METHODS:
            return library.apply_model(library.METHODS[name], arguments)
        if name == "Run":  # of a graph operator
            self.steps.append(("compute", "unknown", self.cite_node(node), ""))
        if get_kind(receiver) == "tensor" and self._interpreter.dispatcher.is_registered(name):
            value = self.call_operator(node, name, arguments)
            return receiver if name.endswith("_") else value
        return UNKNOWN

    def _call_lambda(self, value: Expression, nodes: tuple[Node, ...], arguments: list[Expression]) -> Expression:
        """Return the result of calling the lambda `value` with `arguments`, whose syntax is `nodes`."""
        if is_annotated(value, "lambda"):
            return self._inline_function(self._interpreter.lambdas[value[1]], nodes, arguments, self.variables)
        self.steps.append(_UNKNOWN_COMPUTATION)
        return UNKNOWN

    def _call_named_function(self, node: Node, arguments: list[Expression]) -> Expression:
        """Return the result of calling the function that `node` names."""
        name, interpreter = node.text, self._interpreter
        if name.endswith(("GetSocVersion", "IsAclnnOnly")):
            self.soc_sources.add(self.cite_node(node))
            return get_soc_property(name, interpreter.family)
        if name.endswith("::check_tensor") and len(arguments) > 2:
            return self._prepare_output(node, *arguments[1:])
        if modelled := library.apply_function(name, node.type_name, arguments):
            return modelled[0]
        aliases = (name, *(_DISPATCHED_NAME_PATTERN.sub(namespace, name) for namespace in ("op_api::", "acl_op::")))
        candidates = next(
            filter(None, (interpreter.index.find_functions(alias, self.function) for alias in aliases)), []
        )
        if function := select_overload(candidates, list(map(get_kind, arguments)), self.function):
            return self._inline_function(function, node.children, arguments)
        is_own_composite = name.removesuffix("_out") == f"at::native::{self.function.name.removesuffix('_out')}"
        if is_own_composite or (name.startswith("at::native::foreach_") and "_slow" in name):
            self.steps.append(("compute", "decomposition", self.cite_node(node), ""))
        elif (match := _OPERATOR_PATTERN.fullmatch(name)) and {"tensor", "tensor_list"} & set(map(get_kind, arguments)):
            return self.call_operator(node, match[2] if match[1] in ("at", "torch") else "", arguments)
        elif candidates:
            self.steps.append(_UNKNOWN_COMPUTATION)
        for child, value in zip(node.children, arguments, strict=True):
            if child.kind == "name" and (
                name == "std::swap" or get_operation(value) == "list" or value == NEW_TENSOR_LIST
            ):
                self.assign_target(child, forget_value(value))
        return UNKNOWN

    def _prepare_output(self, node: Node, output: Expression, *expected: Expression) -> Expression:
        """Model `OpPreparation::check_tensor`, which requires the dtype in `expected` and resizes `output`."""
        dtype, first_kind = build_field("dtype", output), get_kind(expected[0])
        if first_kind in ("dtype", "tensor"):
            expected_dtype = expected[0] if first_kind == "dtype" else build_field("dtype", expected[0])
            message = ["expected dtype ", expected_dtype, " but got dtype ", dtype]
            self.add_check(build_operation("==", dtype, expected_dtype), message, node)
        shape = expected[-1] if get_kind(expected[-1]) == "list" else UNKNOWN
        self.assign_target(node.children[1], limit_size(build_tensor(output, shape=shape)))
        return UNKNOWN

    def call_operator(self, node: Node, name: str, arguments: list[Expression]) -> Expression:
        """Return the result of the ATen function `name`, which is computed on the device of its tensors."""
        tensor = next((value for value in arguments if get_kind(value) == "tensor"), UNKNOWN)
        if build_field("device", tensor) == "cpu":
            if is_auxiliary_name(find_parameter(tensor)):  # such as lengths; the data stays on the device
                return UNKNOWN_TENSOR
            self.steps.append(("compute", "cpu", self.cite_node(node), ""))
            return ("tensor", UNKNOWN, UNKNOWN, "cpu")
        if resolved := self._interpreter.dispatcher.resolve_call(name, arguments):
            return self._inline_function(resolved[0], (), resolved[1])
        is_helper = node.text.startswith("at::native::")  # most only handle metadata
        self.steps.append(_UNKNOWN_COMPUTATION if is_helper else ("compute", "unknown", self.cite_node(node), ""))
        return UNKNOWN_TENSOR if self._interpreter.dispatcher.is_registered(name) else UNKNOWN

    def _inline_function(
        self,
        function: Definition,
        nodes: tuple[Node, ...],
        arguments: list[Expression],
        captured: dict[str, Expression] | None = None,
    ) -> Expression:
        """Add the steps of `function`, update its reference arguments among `nodes`, and return its result."""
        result = self._interpreter.call_function(function, arguments, captured)
        self.soc_sources |= result.soc_sources
        self.steps += [("block", result.steps)] if result.steps else []
        for node, parameter, value in zip(nodes, function.parameters, result.final_arguments, strict=False):
            if node.kind == "name" and "&" in parameter.type_name and "const" not in parameter.type_name:
                is_unchanged = self.variables.get(node.text) == value
                self.assign_target(node, value if is_unchanged or get_kind(value) == "tensor" else forget_value(value))
        return result.value
