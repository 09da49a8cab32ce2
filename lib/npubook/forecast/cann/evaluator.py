"""Evaluates C++ expressions symbolically."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache

from npubook.forecast.cann import sdk
from npubook.forecast.cann.control_flow import (
    Exit,
    compute_final_value,
    compute_result,
)
from npubook.forecast.cann.lowering import MUTATING_METHODS, LoweringParser
from npubook.forecast.cann.units import Function, Unit
from npubook.forecast.cann.values import (
    Argument,
    Location,
    Structure,
    Unknown,
    Value,
    apply_operator,
    choose_value,
    convert_to_condition,
    create_location,
    map_leaves,
    negate_value,
)
from npubook.forecast.cpp.lexer import remove_qualifiers
from npubook.forecast.cpp.syntax import MalformedSourceError, Node

_KERNEL_NAMESPACE = "l0op::"
_NOT_A_KERNEL = re.compile(r"^(Contiguous$|Is[A-Z]|Check)|Support")
_KEYWORD_VALUES = {"true": 1, "false": 0, "nullptr": 0, "NULL": 0}
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|[1-9]\d*|0)[uUlL]*")
_FLOAT_ZERO = re.compile(r"(0)\.0*[fF]?")

Variables = dict[str, Value]
GeneratedCall = Callable[[str, list[Value]], Value]


class Context(ABC):
    """The state that the calls within one repository share."""

    def __init__(self, call_generated: GeneratedCall) -> None:
        """Create the state. `call_generated` returns the status of an aclnn function that has no C++ source."""
        self.call_generated = call_generated
        self.constants: dict[tuple[Unit, str], Value] = {}
        self.modified_properties: set[tuple[Value, str]] = set()
        self.inspected_parameters: set[str] = set()
        """The parameters of the latest entry point whose dtypes it has read."""
        self.statement_count = 0

    @abstractmethod
    def call_function(self, function: Function, arguments: list[Value]) -> list[Exit]:
        """Execute `function` and return the exits of its body. The result of falling through them is unknown."""

    def evaluate_constant(self, unit: Unit, name: str) -> Value:
        """Return the value of the constant `name` that `unit` defines."""
        if (unit, name) not in self.constants:
            self.constants[unit, name] = None  # ends a cyclic definition
            try:
                expression = LoweringParser(unit.initializers[name], unit.find_macro).parse_expression()
            except MalformedSourceError:
                return None
            self.constants[unit, name] = Evaluator(self, unit, {}).evaluate(expression)
        return self.constants[unit, name]


@cache
def parse_literal(text: str) -> int | None:
    """Return the value of the integer literal, floating-point zero or keyword `text`; None for any other token."""
    match = _INTEGER.fullmatch(text) or _FLOAT_ZERO.fullmatch(text)
    return int(match[1], 0) if match else _KEYWORD_VALUES.get(text)


def _is_address(expression: Node) -> bool:
    """Return whether `expression` takes an address."""
    return expression.kind == "unary" and expression.text == "&"


def _accepts_arguments(function: Function, arguments: list[Value]) -> bool:
    """Return whether the number of `arguments`, and the kinds of those that are aclnn arguments, fit `function`."""
    parameters = function.parameters
    if len(arguments) > len(parameters) or not all(other.has_default for other in parameters[len(arguments) :]):
        return False
    return all(
        type(argument) is not Argument or parameter.kind in (argument.kind, "other")
        for parameter, argument in zip(parameters, arguments, strict=False)
    )


class Evaluator:
    """Evaluates expressions with the local variables of one call."""

    def __init__(self, context: Context, unit: Unit, variables: Variables) -> None:
        """Start with the parameters `variables` in a function of `unit`."""
        self.context = context
        self.unit = unit
        self.variables = variables
        self.line = 0
        self.has_called_kernel = False

    def locate_statement(self) -> Location:
        """Return the location of the current statement."""
        return create_location(self.unit.path, self.line)

    def assign_variable(self, name: str, value: Value = None) -> None:
        """Assign `value` to `name` if that is a local variable."""
        if name in self.variables:
            self.variables[name] = Unknown() if value is None else value

    def evaluate(self, expression: Node) -> Value:
        """Return the value of `expression`."""
        return _EVALUATORS[expression.kind](self, expression)

    def evaluate_condition(self, expression: Node) -> Value:
        """Return the value of `expression`, converted to a condition."""
        value = self.evaluate(expression)
        return value if value is None else convert_to_condition(value, self.locate_statement())

    def _evaluate_name(self, expression: Node) -> Value:
        """Return the value of a variable, of a constant of the repository, or of one of the SDK."""
        if expression.text in self.variables:
            return self.variables[expression.text]
        if expression.text in _KEYWORD_VALUES:
            return _KEYWORD_VALUES[expression.text]
        name = remove_qualifiers(expression.text)
        value = sdk.get_constant(expression.text, name)
        if value is not None and (name != expression.text or name not in self.unit.initializers):
            return value
        unit = self.unit.find_initializer(name)
        return self.context.evaluate_constant(unit, name) if unit else None

    def _evaluate_unary(self, expression: Node) -> Value:
        """Return the result of a prefix operator. A pointer stands for what it points to."""
        if expression.text == "!":
            return negate_value(self.evaluate_condition(expression.children[0]))
        value = self.evaluate(expression.children[0])
        if expression.text == "-" and isinstance(value, int):
            return -value
        return value if expression.text == "*" and not isinstance(value, tuple) else None

    def _evaluate_binary(self, expression: Node) -> Value:
        """Return the result of a binary operator."""
        if expression.text in ("&&", "||"):
            is_disjunction = expression.text == "||"
            left = self.evaluate_condition(expression.children[0])
            if isinstance(left, int) and bool(left) == is_disjunction:
                return int(is_disjunction)
            right = self.evaluate_condition(expression.children[1])
            return choose_value(left, 1, right) if is_disjunction else choose_value(left, right, 0)
        left, right = self.evaluate(expression.children[0]), self.evaluate(expression.children[1])
        return apply_operator(expression.text, left, right, self.locate_statement())

    def _evaluate_conditional(self, expression: Node) -> Value:
        """Return the result of `?:`."""
        test, if_true, if_false = expression.children
        return choose_value(self.evaluate_condition(test), self.evaluate(if_true), self.evaluate(if_false))

    def _evaluate_assignment(self, expression: Node) -> Value:
        """Perform an assignment and return the value, which is unknown for a compound one or an increment."""
        value = self.evaluate(expression.children[1]) if expression.text == "=" else None
        self._assign_target(expression.children[0], value)
        return value

    def _assign_target(self, target: Node, value: Value = None) -> None:
        """Assign `value` to what `target` is, points to or takes the address of."""
        if target.kind == "unary":
            self._assign_target(target.children[0], value)
        elif target.kind == "name":
            self.assign_variable(target.text, value)
        elif target.kind in ("member", "subscript"):
            owner = target.children[0]
            current = self.variables.get(owner.text) if owner.kind == "name" and target.kind == "member" else None
            fields = current.fields | {target.text: value} if type(current) is Structure else None
            self._assign_target(owner, None if fields is None else Structure(fields))
        elif target.kind == "call" and target.text == "std::tie":
            for argument in target.children:
                self._assign_target(argument)

    def _evaluate_member(self, expression: Node) -> Value:
        """Return the result of a method call, a field access or a subscript, which is the method `[]`."""
        name = expression.text or "[]"
        if (platform_property := sdk.get_platform_property(name)) is not None:
            return platform_property
        target, *arguments = map(self.evaluate, expression.children)
        if arguments:
            self._invalidate_addressed(expression.children[1:])
        if name in MUTATING_METHODS:
            self._assign_target(expression.children[0])
        if target is None or type(target) is Unknown:
            return None
        modified = self.context.modified_properties
        location = self.locate_statement()

        def call_method(leaf: Value) -> Value:
            """Return the result for one alternative of the target."""
            if name in sdk.SETTER_SUBJECTS:
                modified.add((leaf, sdk.SETTER_SUBJECTS[name]))
            if name == "GetDataType" and type(leaf) is Argument:
                self.context.inspected_parameters.add(leaf.name)
            if modified and (leaf, sdk.GETTER_SUBJECTS.get(name)) in modified:
                return None
            return sdk.call_method(leaf, name, arguments, location)

        return map_leaves(target, call_method)

    def _invalidate_addressed(self, arguments: tuple[Node, ...]) -> None:
        """Make the variables unknown whose addresses are among the `arguments` of an unknown function."""
        for argument in arguments:
            if _is_address(argument):
                self._assign_target(argument)

    def _evaluate_invocation(self, invocation: Node) -> None:
        """Evaluate the arguments of the call of a function object, whose result is unknown."""
        for argument in invocation.children[1:]:
            self.evaluate(argument)
        self._invalidate_addressed(invocation.children[1:])

    def _evaluate_call(self, call: Node) -> Value:
        """Return the result of a function of the repository or of the SDK."""
        name = remove_qualifiers(call.text)
        arguments = [self.evaluate(argument) for argument in call.children]
        if call.text.startswith(_KERNEL_NAMESPACE):
            self.has_called_kernel |= not _NOT_A_KERNEL.search(name)
        elif not call.text.startswith("std::"):
            overloads = self.unit.find_functions(name)
            if overloads:
                return self._call_overload(overloads, call, arguments)
            if name.startswith("aclnn"):
                return self.context.call_generated(name, arguments)
        self._invalidate_addressed(call.children)
        for argument in call.children if name == "swap" else ():
            self._assign_target(argument)
        return sdk.call_function(name, arguments, self.locate_statement())

    def _call_overload(self, overloads: list[Function], call: Node, arguments: list[Value]) -> Value:
        """Call the only one of `overloads` that accepts `arguments`, and assign its output parameters."""
        functions = [function for function in overloads if _accepts_arguments(function, arguments)]
        exits = self.context.call_function(functions[0], arguments) if len(functions) == 1 else []
        for function in functions:
            for parameter, argument in zip(function.parameters, call.children, strict=False):
                if parameter.is_output_reference() or _is_address(argument):
                    self._assign_target(argument, compute_final_value(exits, parameter.name))
        return compute_result(exits)


_EVALUATORS: dict[str, Callable[[Evaluator, Node], Value]] = {
    **dict.fromkeys(("string", "lambda", "unknown", "uninitialized"), lambda evaluator, node: None),
    **dict.fromkeys(("method", "member", "subscript"), Evaluator._evaluate_member),
    "number": lambda evaluator, number: parse_literal(number.text),
    "name": Evaluator._evaluate_name,
    "list": lambda evaluator, braced: tuple(map(evaluator.evaluate, braced.children)),
    "call": Evaluator._evaluate_call,
    "invocation": Evaluator._evaluate_invocation,
    "unary": Evaluator._evaluate_unary,
    "binary": Evaluator._evaluate_binary,
    "conditional": Evaluator._evaluate_conditional,
    "assignment": Evaluator._evaluate_assignment,
}
