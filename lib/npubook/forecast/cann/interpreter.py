"""Executes the argument checks of an aclnn function symbolically, for all hardware families at once.

Both alternatives of a condition are executed, and their variables are merged. A function is executed up to its first
unconditional kernel call; what it returns after that is unknown.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from npubook.forecast.cann.control_flow import (
    Branch,
    Exit,
    Jumped,
    Region,
    Returned,
    compute_result,
    contains_jump,
    is_terminated,
)
from npubook.forecast.cann.evaluator import Context, Evaluator, GeneratedCall, Variables, parse_literal
from npubook.forecast.cann.units import Function
from npubook.forecast.cann.values import (
    Argument,
    Structure,
    Test,
    Unknown,
    Value,
    apply_operator,
    choose_value,
)
from npubook.forecast.cpp.lexer import is_identifier, remove_qualifiers, split_tokens
from npubook.forecast.cpp.syntax import UNKNOWN_NODE, MalformedSourceError, Node

_MAX_STATEMENT_COUNT = 4000
_MAX_CALL_DEPTH = 10
_MAX_UNROLLED_COUNT = 12


class Interpreter(Context):
    """Executes the functions of one repository."""

    def __init__(self, call_generated: GeneratedCall) -> None:
        """Create an interpreter. `call_generated` returns the status of an aclnn function that has no C++ source."""
        super().__init__(call_generated)
        self.call_stack: list[Function] = []

    def compute_status(self, function: Function, arguments: list[Value]) -> Value:
        """Return the status that the entry point `function` returns for `arguments`."""
        self.modified_properties = set()
        self.inspected_parameters = set()
        self.statement_count = 0
        self.call_stack = []
        return compute_result(self.call_function(function, arguments))

    def call_function(self, function: Function, arguments: list[Value]) -> list[Exit]:
        """Execute `function` and return the exits of its body. The result of falling through them is unknown."""
        if function in self.call_stack or len(self.call_stack) >= _MAX_CALL_DEPTH:
            return []
        values = [*arguments, *[None] * len(function.parameters)]
        variables = {parameter.name: value for parameter, value in zip(function.parameters, values, strict=False)}
        frame = Frame(self, function, variables)
        self.call_stack.append(function)
        try:
            exits = frame.execute_block(function.iterate_statements(), stops_at_kernel=True)
        except MalformedSourceError as error:
            function.unit.loader.repository.record_problem(function.unit.path, f"in {function.name}: {error}")
            return []
        finally:
            self.call_stack.pop()
        return exits if frame.has_called_kernel or is_terminated(exits) else [*exits, Returned(None, frame.variables)]


def _is_failure(result: Node) -> bool:
    """Return whether `result` is `false`, null or an error code, after which callers ignore output parameters."""
    return result.kind in ("name", "number") and (
        result.text.startswith("ACLNN_ERR") or parse_literal(result.text) == 0
    )


class Frame(Evaluator):
    """The execution of one call."""

    def __init__(self, context: Context, function: Function, variables: Variables) -> None:
        """Start `function` with the parameters `variables`."""
        super().__init__(context, function.unit, variables)
        self._function = function

    def execute_block(self, statements: Iterable[Node], stops_at_kernel: bool = False) -> list[Exit]:
        """Execute `statements` until none is reachable, and return their exits."""
        exits: list[Exit] = []
        for statement in statements:
            self.context.statement_count += 1
            if self.context.statement_count > _MAX_STATEMENT_COUNT:
                self.has_called_kernel = True
                return [*exits, Returned(None)]
            self.line = self._function.get_line(statement)
            if added := _EXECUTORS[statement.kind](self, statement):
                exits += added
                if is_terminated(added):
                    break
            if stops_at_kernel and self.has_called_kernel:
                break
        return exits

    def _execute_evaluation(self, statement: Node) -> None:
        """Evaluate an expression for its side effects."""
        self.evaluate(statement.children[0])

    def _execute_declaration(self, statement: Node) -> None:
        """Create a local variable."""
        value = self.evaluate(statement.children[0])
        if type(value) is tuple or statement.children[0].kind == "uninitialized":
            *_, type_name = filter(is_identifier, split_tokens(statement.type_name))
            fields = self.unit.find_fields(remove_qualifiers(type_name))
            if fields is not None:
                value = Structure(dict(zip(fields, value if isinstance(value, tuple) else (), strict=False)))
        self.variables[statement.text] = Unknown() if value is None else value

    def _execute_return(self, statement: Node) -> list[Exit]:
        """Return from the function."""
        result = statement.children[0] if statement.children else UNKNOWN_NODE
        value = self.evaluate(result)
        return [Returned(value, None if _is_failure(result) else dict(self.variables))]

    def _execute_opaque(self, statement: Node) -> list[Exit]:
        """Assume that the statement modifies each of its variables, and that it may return anything."""
        tokens = set(statement.text.split())
        for name in tokens & self.variables.keys():
            if type(self.variables[name]) is not Argument or "=" in tokens:
                self.assign_variable(name)
        return [] if tokens.isdisjoint(("return", "goto", "break", "continue")) else [Returned(None)]

    def _execute_if(self, statement: Node) -> list[Exit]:
        """Execute the alternatives that the condition allows."""
        test, if_true, if_false = statement.children
        return self._execute_branches(
            self.evaluate_condition(test), lambda: self._execute_scope(if_true), lambda: self._execute_scope(if_false)
        )

    def _execute_scope(self, block: Node) -> list[Exit]:
        """Execute `block`, then restore the variables that its declarations shadow."""
        variables = self.variables
        shadowed = {
            statement.text: variables[statement.text]
            for statement in block.children
            if statement.kind == "declaration" and statement.text in variables
        }
        exits = self.execute_block(block.children)
        self.variables.update(shadowed)
        return exits

    def _execute_branches(
        self, test: Value, execute_true: Callable[[], list[Exit]], execute_false: Callable[[], list[Exit]]
    ) -> list[Exit]:
        """Execute the alternatives of `test`, and merge the variables of those that do not exit."""
        if isinstance(test, int):
            return execute_true() if test else execute_false()
        initial, had_called_kernel = self.variables, self.has_called_kernel
        self.variables = dict(initial)
        if_true = execute_true()
        true_variables, self.variables = self.variables, initial
        true_called_kernel, self.has_called_kernel = self.has_called_kernel, had_called_kernel
        names = list(initial)
        if_false = execute_false()
        if is_terminated(if_false) and not contains_jump(if_false):
            self.variables, self.has_called_kernel = true_variables, true_called_kernel
        elif not is_terminated(if_true) or contains_jump(if_true):
            self.has_called_kernel &= true_called_kernel
            for name in names:
                if true_variables[name] is not self.variables[name]:
                    self.variables[name] = choose_value(test, true_variables[name], self.variables[name])
        return [Branch(test, if_true, if_false)] if if_true or if_false else []

    def _execute_loop(self, loop: Node) -> list[Exit]:
        """Execute the iterations whose condition is known and then, if there may be more, an arbitrary one."""
        exits: list[Exit] = []
        condition, body, modified_names = loop.children
        variable, test = loop.text, self.evaluate(condition)
        if variable and type(test) is tuple and len(test) <= _MAX_UNROLLED_COUNT:
            for element in test:
                self.variables[variable] = element
                exits.append(Region(self._execute_scope(body)))
                if loop.kind == "breakable_loop":
                    break
            else:
                return exits
        elif not variable and (test == 1 or (type(test) is Test and test.variable.subject == "length")):
            exits.append(Region(self._execute_branches(test, lambda: self._execute_scope(body), list)))
        if variable:
            self.variables[variable] = Unknown()
        for name in modified_names.children:
            self.assign_variable(name.text)
        exits.append(Region(self._execute_branches(None, lambda: self._execute_scope(body), list)))
        for name in modified_names.children:
            self.assign_variable(name.text)
        return exits

    def _execute_switch(self, switch: Node) -> list[Exit]:
        """Execute a `switch` statement as a chain of conditions, with the default case last."""
        subject, children = self.evaluate(switch.children[0]), switch.children[1:]
        tests: list[tuple[Value, int]] = []
        default_index = len(children)
        test: Value = 0
        for index, child in enumerate(children):
            if child.kind == "default":
                default_index = index
            elif child.kind == "case":
                is_match = apply_operator("==", subject, self.evaluate(child.children[0]), self.locate_statement())
                test = choose_value(test, 1, is_match)
            elif child.children and test != 0:
                tests.append((test, index))
                test = 0

        def execute_case(index: int) -> list[Exit]:
            """Execute the statements from the child `index` on, falling through labels."""
            blocks = (child for child in children[index:] if child.kind == "block")
            return self.execute_block(statement for block in blocks for statement in block.children)

        def execute_chain(position: int) -> list[Exit]:
            """Execute the conditions from `position` on."""
            if position == len(tests):
                return execute_case(default_index)
            test, index = tests[position]
            return self._execute_branches(test, lambda: execute_case(index), lambda: execute_chain(position + 1))

        return [Region(execute_chain(0))]


_EXECUTORS: dict[str, Callable[[Frame, Node], list[Exit] | None]] = {
    **dict.fromkeys(("break", "continue"), lambda frame, statement: [Jumped()]),
    **dict.fromkeys(("loop", "breakable_loop"), Frame._execute_loop),
    "expression": Frame._execute_evaluation,
    "declaration": Frame._execute_declaration,
    "return": Frame._execute_return,
    "if": Frame._execute_if,
    "switch": Frame._execute_switch,
    "opaque": Frame._execute_opaque,
}
