"""Symbolic execution of one C++ function body, apart from its calls."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from npubook.forecast.cpp.syntax import Node
from npubook.forecast.op_plugin import library
from npubook.forecast.op_plugin.constants import INTERNAL_FORMAT
from npubook.forecast.op_plugin.definitions import Definition
from npubook.forecast.op_plugin.symbolic import (
    ELEMENT_COUNT,
    MAX_EXPRESSION_LENGTH,
    NEW_TENSOR_LIST,
    UNKNOWN,
    UNLESS_EMPTY,
    build_any_element,
    build_choice,
    build_element,
    build_extended_list,
    build_junction,
    build_negation,
    build_operation,
    build_tensor,
    forget_value,
    get_kind,
    get_type_kind,
    is_annotated,
    is_unknown,
    limit_size,
)
from npubook.runtime.operator_rules import Step
from npubook.runtime.operator_rules.expressions import STRICT_OPERATIONS, Expression
from npubook.workspace.forecast_sources import OP_PLUGIN_NAME

MAX_REPEATED_LOOP_DEPTH = 3
_INTEGER_PATTERN = re.compile(r"(0|[1-9]\d{0,19})[uUlL]*")
_FLOAT_PATTERN = re.compile(r"((?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d{1,2})?)f?", re.IGNORECASE)


_OPERATOR_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "==": "eq", "!=": "ne"}
_OPERATOR_NAMES |= {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "&": "bitwise_and", "|": "bitwise_or"}


def _list_modified_names(node: Node) -> Iterator[str]:
    """Yield the names of the variables that the statement `node` may assign to or resize."""
    if node.kind == "assignment" or (node.kind == "method" and library.is_mutator(node.text)):
        yield from _list_names(node.children[0])
    if node.kind == "opaque":
        yield from (child.text for child in node.children)
    for child in node.children:
        yield from _list_modified_names(child)


def _list_names(target: Node) -> Iterator[str]:
    """Yield the variables of which the assignment target `target` is a part."""
    if target.kind == "name":
        yield target.text
    for child in target.children[: None if target.kind == "call" else 1]:
        yield from _list_names(child)


def _keep_dtype(value: Expression) -> Expression:
    """Return `value` without all but the dtype and device of the tensor that it is, or of those that it lists."""
    if get_kind(value) == "tensor" and not is_unknown(value):
        return build_tensor(value, shape=UNKNOWN)
    if is_annotated(value, "tensor_list"):
        return value if value == NEW_TENSOR_LIST else build_extended_list(NEW_TENSOR_LIST, _keep_dtype(value[1]))
    return forget_value(value)


def _evaluate_loop_part(kind: str, operand: Expression) -> Expression:
    """Return the value of a loop's node of `kind`. If its `operand` is unknown, the whole body is assumed to run."""
    if kind == "any_element":
        return build_any_element(operand)
    if kind == "filter":
        return UNLESS_EMPTY if is_unknown(operand) else operand
    return build_operation(">", ELEMENT_COUNT if is_unknown(operand) else build_operation("length", operand), 0)


def _parse_number(text: str) -> Expression:
    """Return the value of the decimal literal `text`; unknown for any other literal."""
    if match := _INTEGER_PATTERN.fullmatch(text):
        return int(match[1])
    return float(match[1]) if (match := _FLOAT_PATTERN.fullmatch(text)) else UNKNOWN


class Frame(ABC):
    """The execution of one function. It appends to `steps`; an `if` step has the C++ condition as its last item."""

    def __init__(self, function: Definition, variables: dict[str, Expression]) -> None:
        """Start `function` with the parameter values `variables`."""
        self.function = function
        self.variables = variables
        self.steps: list[Step] = []
        self.is_reachable = True
        self._conditions: list[Expression] = []
        self._loop_depth = 0
        self._results: list[tuple[Expression, Expression]] = []

    @abstractmethod
    def evaluate_call(self, node: Node) -> Expression:
        """Return the result of the `call`, `method`, `invocation` or `lambda` node `node`, and add its steps."""

    @abstractmethod
    def evaluate_constant(self, name: str) -> Expression:
        """Return the value of `name`, which is not a local variable."""

    @abstractmethod
    def call_operator(self, node: Node, name: str, arguments: list[Expression]) -> Expression:
        """Return the result of the ATen function `name`, which `node` calls, and add its steps."""

    def cite_node(self, node: Node) -> str:
        """Return the location of `node` as `repository/path:line`."""
        return f"{OP_PLUGIN_NAME}/{self.function.file}:{self.function.get_line(node)}"

    def execute_body(self) -> Expression:
        """Execute the function, and return its result."""
        self.execute_statement(self.function.body)
        result = self._results[-1][1] if self._results else UNKNOWN
        for condition, value in reversed(self._results[:-1]):
            result = limit_size(build_choice(condition, value, result))
        return result

    def add_check(self, condition: Expression, message_parts: list[Expression], node: Node) -> None:
        """Add the step that raises an error at `node` unless `condition` holds."""
        self.steps.append(("check", condition, message_parts, self.cite_node(node), "", ""))
        self.is_reachable = self.is_reachable and condition is not False

    def execute_statement(self, node: Node) -> None:
        """Execute the statement `node`."""
        if node.kind == "block":
            self._execute_block(node.children)
        elif node.kind == "declarations":
            for declaration in node.children:
                self._declare_variable(declaration)
        elif node.kind == "if":
            self._execute_branches(self.evaluate_node(node.children[0]), *node.children[1:], text=node.text)
        elif node.kind == "loop":
            self._execute_loop(*node.children)
        elif node.kind == "opaque":
            self._generalize_variables(set(_list_modified_names(node)), forget_value)
            may_return = any(child.text == "return" for child in node.children)
            self._execute_branches(may_return and UNKNOWN, Node("return", "opaque"), Node("block"), text="")
        elif node.kind == "return":
            value = self.evaluate_node(node.children[0]) if node.children else UNKNOWN
            self._results.append((build_junction("and", *self._conditions), value))
            self.steps += [("compute", "unknown", "", "")] * bool(node.text) + [("return",)]
            self.is_reachable = False
        elif node.kind == "throw":
            self.add_check(False, ["an exception is thrown"], node)
        else:
            self.evaluate_node(node)

    def _declare_variable(self, declaration: Node) -> None:
        """Initialize the variable of `declaration`."""
        initializer = declaration.children[0]
        value = self.evaluate_node(initializer)
        if initializer.kind == "uninitialized" and get_type_kind(declaration.type_name) == "tensor_list":
            value = NEW_TENSOR_LIST
        if initializer.text == "unsafeGetTensorImpl" and initializer.kind == "method":  # its dtype can be replaced
            self.assign_target(initializer.children[0], UNKNOWN)
        self.variables[declaration.text] = limit_size(library.convert_value(value, declaration.type_name))

    def _execute_loop(self, initialization: Node, condition: Node, body: Node, increment: Node) -> None:
        """Execute `body` once, for values that stand for those of every iteration."""
        self.execute_statement(initialization)
        is_entered = self.evaluate_node(condition)
        names = {name for part in (condition, body, increment) for name in _list_modified_names(part)}
        variables, step_count, result_count = self.variables, len(self.steps), len(self._results)
        # The second pass is needed if the body changes a dtype. Its cost doubles with each level of nesting.
        for generalize in (_keep_dtype, forget_value)[self._loop_depth >= MAX_REPEATED_LOOP_DEPTH :]:
            self.variables, self.is_reachable = dict(variables), True
            del self.steps[step_count:], self._results[result_count:]
            initial_values = self._generalize_variables(names, generalize)
            self._loop_depth += 1
            self._execute_branches(is_entered, body, Node("block"), text="")
            self._loop_depth -= 1
            final_values = self._generalize_variables(names, generalize)
            if all(
                value in (final_values[name], NEW_TENSOR_LIST, forget_value(value))
                for name, value in initial_values.items()
            ):
                break

    def _execute_block(self, statements: tuple[Node, ...]) -> None:
        """Execute `statements`, and then restore the variables that their declarations shadow."""
        shadowed: dict[str, Expression] = {}
        for statement in statements:
            if not self.is_reachable:
                break
            if statement.kind == "declarations":
                names = [child.text for child in statement.children if child.text in self.variables]
                shadowed = {name: self.variables[name] for name in names} | shadowed
            self.execute_statement(statement)
        self.variables.update(shadowed)

    def _execute_branches(self, condition: Expression, first: Node, second: Node, *, text: str) -> None:
        """Execute the statement `first` if `condition`, whose source is `text`, holds, and otherwise `second`."""
        if isinstance(condition, int | float):
            self.execute_statement(first if condition else second)
            return
        steps, variables, sides = self.steps, self.variables, []
        for statement, side_condition in ((first, condition), (second, build_negation(condition))):
            self.steps, self.variables, self.is_reachable = [], dict(variables), True
            self._conditions.append(side_condition)
            self.execute_statement(statement)
            self._conditions.pop()
            sides.append((self.steps, self.variables, self.is_reachable))
        (first_steps, first_values, first_continues), (second_steps, second_values, second_continues) = sides
        self.steps, self.is_reachable = steps, first_continues or second_continues
        steps.append(("if", condition, first_steps, second_steps, text))
        for name in variables:
            if first_values[name] is not second_values[name]:
                selector = condition if first_continues == second_continues else first_continues
                variables[name] = limit_size(build_choice(selector, first_values[name], second_values[name]))
        self.variables = variables

    def _generalize_variables(
        self, names: set[str], generalize: Callable[[Expression], Expression]
    ) -> dict[str, Expression]:
        """Apply `generalize` to the values of the variables `names`, and return the new values."""
        values = {name: generalize(self.variables[name]) for name in names & self.variables.keys()}
        self.variables.update(values)
        return values

    def evaluate_node(self, node: Node) -> Expression:
        """Return the value of the expression `node`, and add the steps of its calls."""
        kind, children = node.kind, node.children
        if kind == "name":
            return self.variables[node.text] if node.text in self.variables else self.evaluate_constant(node.text)
        if kind in ("call", "method", "invocation", "lambda"):
            return self.evaluate_call(node)
        if kind in ("string", "number"):
            return node.text if kind == "string" else _parse_number(node.text)
        if kind == "conditional":
            return self._evaluate_conditional(self.evaluate_node(children[0]), children[1], children[2])
        if kind == "binary":
            return self._evaluate_binary(node)
        if kind == "assignment":
            value = limit_size(self.evaluate_node(children[1]))
            self.assign_target(children[0], value)
            return value
        values = [self.evaluate_node(child) for child in children]
        if kind == "list":
            return ("list", *values)
        if kind == "subscript" and len(values) == 2:
            is_tensor = get_kind(values[0]) == "tensor"
            return library.METHODS["select"](values[0]) if is_tensor else build_element(*values)
        if kind in ("any_element", "has_elements", "filter"):
            return _evaluate_loop_part(kind, values[0])
        return self._evaluate_unary(node, values[0]) if kind == "unary" else UNKNOWN

    def _evaluate_unary(self, node: Node, value: Expression) -> Expression:
        """Return the result of the prefix operator `node` for its operand `value`."""
        if node.text == "&":  # the callee may write through the pointer
            self.assign_target(node.children[0], value if get_kind(value) == "tensor" else forget_value(value))
        if node.text == "-":
            return build_operation("-", 0, value)
        return build_negation(value) if node.text == "!" else value if node.text in "*+" else UNKNOWN

    def _evaluate_conditional(self, condition: Expression, first: Node, second: Node) -> Expression:
        """Return the value of `first` if `condition` holds, and otherwise that of `second`."""
        if isinstance(condition, int | float):
            return self.evaluate_node(first if condition else second)
        first_steps, first_value = self._evaluate_separately(first)
        second_steps, second_value = self._evaluate_separately(second)
        if first_steps or second_steps:
            self.steps.append(("if", condition, first_steps, second_steps, ""))
        return build_choice(condition, first_value, second_value)

    def _evaluate_separately(self, node: Node) -> tuple[list[Step], Expression]:
        """Return the steps and the value of the expression `node`, which is not always evaluated."""
        steps, self.steps = self.steps, []
        was_reachable, value = self.is_reachable, self.evaluate_node(node)
        own_steps, self.steps, self.is_reachable = self.steps, steps, was_reachable
        return own_steps, value

    def _evaluate_binary(self, node: Node) -> Expression:
        """Return the value of the binary operator `node`."""
        symbol, left = node.text, self.evaluate_node(node.children[0])
        if symbol in ("&&", "||"):
            condition = left if symbol == "&&" else build_negation(left)
            if condition is False:
                return symbol == "||"
            steps, right = self._evaluate_separately(node.children[1])
            self.steps += [("if", condition, steps, [], "")] if steps else []
            return build_junction("and" if symbol == "&&" else "or", left, right)
        right = self.evaluate_node(node.children[1])
        if get_kind(left) == "tensor" and symbol in _OPERATOR_NAMES and right is not None:
            return self.call_operator(node, _OPERATOR_NAMES[symbol], [left, right])
        if symbol in ("==", "!="):
            is_equal = INTERNAL_FORMAT not in (left, right) and build_operation("==", left, right)
            return is_equal if symbol == "==" else build_negation(is_equal)
        if get_kind(right) == "tensor":
            return self.call_operator(node, "", [right])
        if symbol == "+" and is_annotated(left, "tensor_list"):  # an iterator
            return left
        if symbol == "+" and isinstance(left, str):
            return (left + (right if isinstance(right, str) else ""))[:MAX_EXPRESSION_LENGTH]
        return build_operation(symbol, left, right) if symbol in STRICT_OPERATIONS else UNKNOWN

    def assign_target(self, target: Node, value: Expression) -> None:
        """Assign `value` to `target`. The variable of which `target` is only a part becomes unknown."""
        if target.kind == "name":
            previous = self.variables.get(target.text, UNKNOWN)
            self.variables[target.text] = forget_value(previous) if value == UNKNOWN else value
        elif target.kind == "call" and target.text == "std::tie":
            for index, element in enumerate(target.children):
                self.assign_target(element, build_element(value, index))
        elif target.kind == "subscript" and is_annotated(self.variables.get(target.children[0].text), "tensor_list"):
            self.assign_target(target.children[0], build_extended_list(self.variables[target.children[0].text], value))
        elif target.children:
            self.assign_target(target.children[0], UNKNOWN)
