"""Describing one test by its inputs, its calls and its checks, in their order of execution."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from npubook.model.names import is_class_name
from npubook.report.descriptions.checks import CheckDescriber, has_constant_expectation
from npubook.report.descriptions.inputs import RECEIVER_KEY, InputDescriber, Inputs, Variables, is_constructor
from npubook.report.descriptions.sentences import Step, join_steps
from npubook.report.descriptions.statements import ParsedTest, get_assigned_name, has_assertion, is_cleanup
from npubook.report.descriptions.values import DEVICE_VARIABLE
from npubook.report.descriptions.wording import Wording, quote_code, quote_or_name
from npubook.report.markdown import format_code
from npubook.util.assertions import Assertion, parse_assertion
from npubook.util.python_ast import (
    FUNCTION_NODES,
    FunctionNode,
    get_dotted_name,
    get_function_body,
    get_last_name,
    get_root_name,
    is_literal,
    list_names,
)

MAX_LOOP_VALUE_COUNT = 6
_EXPECTATIONS = {
    "assertRaises": "raises",
    "assertRaisesRegex": "raises",
    "assertWarns": "warns",
    "assertWarnsRegex": "warns",
    "assertLogs": "logs",
    "assertNoLogs": "no_logs",
}
"""The phrase for each assertion that is a context manager."""
_PATCH_PATTERN = re.compile(r"mock\.patch(\.object)?$|^patch\w*_mock$")
_INCIDENTAL_FUNCTIONS = ("torch.manual_seed", "warnings.simplefilter")
_COLLECTING_FUNCTIONS = ("list", "tuple", "dict", "set", "sorted")


@dataclass(frozen=True)
class TableContext:
    """What the descriptions of the tests of one file share."""

    api_name: str
    """The name by which the tests call the API."""
    parameter_names: Sequence[str]
    """The API's positional parameters; empty if they are not known."""
    wording: Wording
    first_inputs: dict[str, Inputs] = field(default_factory=dict)
    """The inputs of the first described call of each function. A later call states only how it differs."""
    prepared_names: set[str] = field(default_factory=set)
    """The functions whose first described call follows setup steps."""


@dataclass
class StepDescriber:
    """Describes one test. The statements that only build a value are described where a call takes that value."""

    test: ParsedTest
    context: TableContext
    variables: Variables = field(default_factory=Variables)
    mocked_names: dict[str, str] = field(default_factory=dict)
    """The name of the function that each variable with a mock replaces."""
    functions: dict[str, FunctionNode] = field(default_factory=dict)
    """The functions that the test defines."""
    expectations: dict[str, tuple[Assertion, bool]] = field(default_factory=dict)
    """The latest assertion that compared an expression with a constant, and whether it has a step, by its source."""
    calls: set[str] = field(default_factory=set)
    """The expansions of the calls that have a step."""
    has_setup: bool = False
    """Whether the test has a setup step."""
    is_past_setup: bool = False
    """Whether the test has made one of these calls, or has used the API in another way."""
    previous_inputs: Inputs = field(default_factory=dict)
    """The inputs of the latest of `calls`."""
    result_name: str | None = None
    """The variable that holds the result of the latest step other than a check."""
    result_noun: str = ""
    """The noun for the value of `result_name`."""
    cpu_result_name: str | None = None
    """The variable that holds the result of the same computation on the CPU."""

    @property
    def wording(self) -> Wording:
        """The phrases of the output language."""
        return self.context.wording

    def describe_test(self) -> list[Step]:
        """Return the steps of the test."""
        return self._describe_block(self.test.list_statements())

    def _describe_block(self, statements: list[ast.stmt]) -> list[Step]:
        """Return the steps of `statements`."""
        following = [statements[index + 1 :] for index in range(len(statements))]
        return [step for pair in zip(statements, following, strict=True) for step in self._describe_statement(*pair)]

    def _describe_conditional_body(self, statements: list[ast.stmt]) -> str:
        """Return the sentence for a block that runs any number of times, so that no earlier value is known in it."""
        self.expectations, self.result_name = {}, None
        text = join_steps(self._describe_block(statements), self.wording)
        self.expectations, self.result_name = {}, None
        return text

    def _describe_statement(self, statement: ast.stmt, following: list[ast.stmt]) -> list[Step]:
        """Return the steps of `statement`, which precedes `following` in its block."""
        if assertion := parse_assertion(statement):
            return self._describe_assertion(assertion, statement, following)
        if isinstance(statement, ast.With):
            return self._describe_with(statement)
        if isinstance(statement, ast.For | ast.If):
            is_relevant = has_assertion(statement) or self._find_api_use(statement)
            return self._describe_control_flow(statement) if is_relevant else []
        if isinstance(statement, ast.Try):
            return self._describe_block(statement.body)
        if isinstance(statement, FUNCTION_NODES):
            self.functions[statement.name] = statement
        if isinstance(statement, ast.Assign):
            return self._describe_assignment(statement, following)
        if isinstance(statement, ast.Raise) and statement.exc:
            return [
                Step("action", self.wording.format_phrase("raise", error=quote_or_name(_get_callee(statement.exc))))
            ]
        if isinstance(statement, ast.Expr | ast.Return) and statement.value and not is_cleanup(statement):
            return self._describe_expression(statement.value)
        return [self._build_action("delete", quote_or_name(statement))] if isinstance(statement, ast.Delete) else []

    def _build_action(self, key: str, code: str, **fields: str) -> Step:
        """Return the step with the phrase `key` on `code`: a setup step before the first call, otherwise an action."""
        self.has_setup |= not self.is_past_setup
        return Step("action" if self.is_past_setup else "setup", self.wording.format_phrase(key, code=code, **fields))

    def _find_api_use(self, node: ast.AST) -> ast.expr | None:
        """Return the outermost call of the API or access to it in `node`, judged by its last name; None if none."""
        uses = (child for child in ast.walk(node) if isinstance(child, ast.Call | ast.Attribute | ast.Name))
        return next((use for use in uses if self._is_api(use)), None)

    def _is_api(self, node: ast.expr) -> bool:
        """Return whether `node` is a call of the API or an access to it, judged by its last name."""
        target = _get_callee(node)
        is_variable = isinstance(target, ast.Name) and target.id in self.variables.definitions
        is_name = isinstance(target, ast.Attribute) or (isinstance(target, ast.Name) and not is_variable)
        return is_name and get_last_name(target) == self.context.api_name

    def _is_method_of_api(self, node: ast.expr) -> bool:
        """Return whether `node` calls a method of a variable that holds an instance of the API."""
        receiver = node.func.value if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None
        value = self.variables.resolve(receiver) if receiver else node
        return bool(receiver) and is_constructor(value) and self._is_api(value)

    def _describe_expression(self, node: ast.expr) -> list[Step]:
        """Return the steps of the statement `node`, whose value is not used."""
        self.result_name = None
        if isinstance(node, ast.Call) and (delegate := self.test.find_delegate(node)):
            test = replace(self.test, method=delegate, helpers={})
            body = join_steps(StepDescriber(test, self.context).describe_test(), self.wording)
            key = "on_each_rank" if "rank" in (parameter.arg for parameter in delegate.args.args) else "delegated"
            return [Step("block", self.wording.format_phrase(key, launcher=quote_or_name(node.func), body=body))]
        if isinstance(node, ast.Call) and "self" in map(get_dotted_name, node.args[:1]):
            return self._describe_fixture(node)
        use = self._find_api_use(node)
        if get_last_name(node) == "backward" and use is not node:
            return [*([self._describe_call(use)] if use else []), self._build_action("backward", "")]
        if use is node or self._is_method_of_api(node) or (use and get_last_name(node) in _COLLECTING_FUNCTIONS):
            return [self._describe_call(use if use and not self._is_method_of_api(node) else node)]
        is_incidental = get_dotted_name(_get_callee(node)) in _INCIDENTAL_FUNCTIONS or not isinstance(node, ast.Call)
        return [] if is_incidental else [self._build_action("run", quote_or_name(node))]

    def _describe_fixture(self, call: ast.Call) -> list[Step]:
        """Return the step of a helper that takes the test case and changes something until the end of the test."""
        arguments = call.args[1:]
        if patch := _find_patch(call):
            return [self._describe_patch(patch)]
        if len(arguments) == 1 and isinstance(arguments[0], ast.Call) and "context" in get_last_name(call):
            return [self._build_action("enter", quote_or_name(arguments[0]))]
        if len(arguments) == 2 and isinstance(arguments[1], ast.Dict):
            return [self._build_action("add_entries", quote_or_name(arguments[0]))]
        return []

    def _describe_patch(self, call: ast.Call) -> Step:
        """Return the step of `call`, which replaces an attribute with a constant or a mock."""
        name = _get_patched_name(call)
        name = format_code(self._qualify_patched_name(call) if name == self.context.api_name else name)
        if call.args[2:] and get_last_name(call) == "object" and is_literal(call.args[2]):
            return self._build_action("assign", name, value=quote_or_name(call.args[2]))
        result = next((quote_code(item.value) for item in call.keywords if item.arg == "return_value"), "")
        return self._build_action("mocked_result" if result else "mocked", name, value=result)

    def _qualify_patched_name(self, call: ast.Call) -> str:
        """Return the attribute that `call` replaces, after its owner if that is a class or it has the API's name."""
        name, node = _get_patched_name(call), next(item for item in call.args if get_dotted_name(item) != "self")
        owner = get_last_name(node) if isinstance(node, ast.Name | ast.Attribute) else ""
        return f"{owner}.{name}" if is_class_name(owner) or (owner and name == self.context.api_name) else name

    def _describe_call(self, node: ast.expr) -> Step:
        """Return the step of the call or attribute access `node`, with the inputs that are new to the reader."""
        format_phrase, name = self.wording.format_phrase, get_last_name(node)
        is_repeated = (expansion := self.variables.expand(node)) in self.calls
        self.calls.add(expansion)
        self.is_past_setup = True
        if is_repeated or not name:
            return Step("action", format_phrase("call_again" if is_repeated else "call", name=quote_or_name(node)))
        is_result_call = isinstance(node, ast.Call) and name == self.result_name == get_root_name(node)
        describer = InputDescriber(self.variables, self.wording)
        parameter_names = self.context.parameter_names if self._is_api(node) else ()
        inputs = describer.list_inputs(node, parameter_names)
        reference = self.context.first_inputs.get(name, {})
        receiver = describer.describe_receiver(inputs, self.previous_inputs or reference)
        is_unprepared = name in self.context.prepared_names and not (self.has_setup or self.previous_inputs)
        if is_unprepared and not receiver and (item := inputs.get(RECEIVER_KEY)):
            is_new = is_constructor(self.variables.resolve(item.node))
            receiver = format_phrase("new", value=item.text) if is_new else receiver
        self.context.prepared_names.update([name] if self.has_setup and not reference else [])
        self.context.first_inputs.setdefault(name, inputs)
        self.previous_inputs = inputs
        label, arguments = format_code(name), describer.describe_arguments(inputs, reference)
        if not (parameter_names or is_result_call) and (code := _quote_literal_call(node)):
            label, arguments = code, ""
        if is_result_call:
            key = "call_result"
        elif isinstance(node, ast.Call):
            key = "construct" if is_constructor(node) else "call_on" if receiver else "call"
        else:
            key = "read_of" if receiver else "read"
        is_implied = key == "call" and arguments and self._is_api(node) and not self.has_setup
        clauses = "" if is_implied else format_phrase(key, name=label, receiver=receiver), arguments
        return Step("action", self.wording.join_phrases(filter(None, clauses), "clauses"))

    def _describe_assertion(self, assertion: Assertion, statement: ast.stmt, following: list[ast.stmt]) -> list[Step]:
        """Return the steps of `assertion`. One that precedes the API's call is stated only as an old value."""
        source = ast.unparse(assertion.actual)
        previous, is_stated = self.expectations.pop(source, (None, False))
        is_precondition = not (self.is_past_setup or self._find_api_use(statement)) and any(
            map(self._find_api_use, following)
        )
        if has_constant_expectation(assertion):
            self.expectations[source] = assertion, not is_precondition
        if is_precondition:
            return []
        if self.cpu_result_name and self.cpu_result_name == get_dotted_name(assertion.expected):
            return [Step("check", self.wording.format_phrase("matches_cpu"), is_essential=True)]
        if assertion.relation == "not_contained" and "catch_warnings" in self.variables.expand(statement):
            return [Step("check", self.wording.format_phrase("no_warnings"), is_essential=True)]
        describer = CheckDescriber(self.wording, self.variables, self.mocked_names, self.result_name, self.result_noun)
        step = describer.describe_check(assertion, previous, is_stated)
        if not step.text and isinstance(use := self._find_api_use(assertion.actual), ast.Call):
            key = {"true": "objects_equal", "false": "objects_differ"}.get(assertion.relation)
            if key and is_constructor(use) and re.fullmatch(rf"\w+ == {re.escape(ast.unparse(use))}", source):
                return [self._describe_call(use), Step("check", self.wording.format_phrase(key), is_essential=True)]
            actual = ast.parse(source.replace(ast.unparse(use), "result"), mode="eval").body
            describer = replace(describer, result_name="result", result_noun=self.wording.format_phrase("call_value"))
            return [self._describe_call(use), describer.describe_check(replace(assertion, actual=actual), None, False)]
        if self._is_api(assertion.actual) and step.text and not previous:
            step = replace(step, facet=self.wording.format_phrase("other_inputs"), is_essential=True)
        self.is_past_setup |= bool(self._find_api_use(statement))
        return [step]

    def _describe_assignment(self, statement: ast.Assign, following: list[ast.stmt]) -> list[Step]:
        """Return the steps of `statement`: none for the definition of an input, one for a call that is checked."""
        name, target, value = get_assigned_name(statement), statement.targets[0], statement.value
        assigned = set(list_names(target)) if name or isinstance(target, ast.Tuple) else set()
        kept = {key: old for key, old in self.expectations.items() if assigned.isdisjoint(list_names(old[0].actual))}
        self.expectations = kept
        if function := self._find_compared_function(statement):
            body = self._describe_conditional_body(get_function_body(function))
            self.result_name, self.result_noun = list_names(target)[0], self.wording.format_phrase("device_value")
            self.cpu_result_name = list_names(target)[1]
            return [Step("action", self.wording.format_phrase("on_both_devices", body=body))]
        if isinstance(target, ast.Attribute | ast.Subscript):
            return [self._describe_state_change(target, value)]
        steps = []
        if name and isinstance(value, ast.Call) and (patch := _find_patch(value)):
            self.mocked_names[name] = self._qualify_patched_name(patch)
            steps = [self._describe_patch(patch)]
        elif call := self._find_checked_call(statement, following):
            steps = [self._describe_call(call)]
            kind = (
                "read"
                if isinstance(call, ast.Attribute | ast.Name)
                else "constructed"
                if is_constructor(call)
                else "call"
            )
            is_collected = call is not value and get_last_name(value) in _COLLECTING_FUNCTIONS
            self.result_name = name if call is value or is_collected else None
            self.result_noun = self.wording.format_phrase("collected_value" if is_collected else f"{kind}_value")
        elif self.result_name in assigned:
            self.result_name = None
        for variable in assigned:
            self.variables.assign(variable, value if name else ast.Name(variable))
        return steps

    def _find_checked_call(self, statement: ast.Assign, following: list[ast.stmt]) -> ast.expr | None:
        """Return the call or attribute access in `statement` that the test is about; None if it builds an input."""
        name, value, use = get_assigned_name(statement), statement.value, self._find_api_use(statement.value)
        if isinstance(value, ast.Call) and get_last_name(value) in _COLLECTING_FUNCTIONS and len(value.args) == 1:
            value = value.args[0] if isinstance(value.args[0], ast.Call) else value
        is_checked = bool(following and parse_assertion(following[0]) and name in list_names(following[0]))
        if use and is_constructor(use) and not is_checked and name != "result":
            actions = (item for later in following for item in getattr(later, "body", [later]))
            callees = (get_dotted_name(getattr(getattr(item, "value", None), "func", None)) for item in actions)
            return None if any(callee.startswith(f"{name}.") for callee in callees) else use
        is_input = any(name in list_names(later) for later in following) and any(map(self._find_api_use, following))
        if is_input and not is_checked and name != "result" and not any(map(parse_assertion, following[:2])):
            return None
        is_call = isinstance(value, ast.Call) and not (get_last_name(value) == "type" and value.args[1:])
        is_observation = is_call and is_checked and (self.is_past_setup or self._is_method_of_api(value))
        return value if use is value or name == "result" or is_observation else use

    def _describe_state_change(self, target: ast.Attribute | ast.Subscript, value: ast.expr) -> Step:
        """Return the step of the assignment of `value` to the attribute or item `target`."""
        self.result_name = None
        text = InputDescriber(self.variables, self.wording).describe_value(value)
        if isinstance(target, ast.Attribute) and target.attr in ("return_value", "side_effect"):
            name = get_last_name(target.value)
            return self._build_action("mocked", format_code(self.mocked_names.get(name, name)))
        self.is_past_setup |= self._is_api(target)
        return self._build_action("assign" if text else "modify", quote_or_name(target), value=text)

    def _find_compared_function(self, node: ast.Assign) -> FunctionNode | None:
        """Return `f` if `node` is `a, b = f(device_type, ...), f("cpu", ...)` for a nested function; otherwise None."""
        match = re.fullmatch(rf"\((\w+)\({DEVICE_VARIABLE}(.*)\), \1\('cpu'\2\)\)", ast.unparse(node.value))
        return self.functions.get(match[1]) if match and len(list_names(node.targets[0])) == 2 else None

    def _describe_control_flow(self, statement: ast.For | ast.If) -> list[Step]:
        """Return the step of a loop or a conditional, with its bodies."""
        body = self._describe_conditional_body(statement.body)
        if isinstance(statement, ast.For):
            values = self._describe_loop_values(statement)
            name = self.wording.join_phrases(map(format_code, list_names(statement.target)[:1]))
            is_listed = isinstance(self.variables.resolve(statement.iter), ast.Tuple | ast.List)
            key = "long_loop" if not values else "loop" if is_listed else "iteration"
            text = self.wording.format_phrase(key, name=name, values=values, body=body)
        else:
            text = self.wording.format_phrase("conditional", condition=quote_or_name(statement.test), body=body)
        texts = [body and text, self._describe_conditional_body(statement.orelse)]
        key = "then" if isinstance(statement, ast.For) else "otherwise"
        return [Step("block", self.wording.join_phrases(filter(None, texts), key))] if any(texts) else []

    def _describe_loop_values(self, loop: ast.For) -> str:
        """Return the values of the first variable of `loop`; empty if they are many or long."""
        iterable = self.variables.resolve(loop.iter)
        if not isinstance(iterable, ast.Tuple | ast.List):
            return "" if isinstance(loop.target, ast.Tuple) else quote_code(iterable)
        items = iterable.elts
        if isinstance(loop.target, ast.Tuple):
            items = [item.elts[0] for item in items if isinstance(item, ast.Tuple) and item.elts]
        texts = list(map(quote_code, items))
        return (
            self.wording.join_phrases(texts)
            if all(texts) and len(iterable.elts) == len(texts) <= MAX_LOOP_VALUE_COUNT
            else ""
        )

    def _describe_with(self, statement: ast.With) -> list[Step]:
        """Return the steps of a `with` statement: its mocks, its body in the other contexts, and its expectations."""
        mocks, contexts, expectations = [], [], []
        for item in statement.items:
            node, variable = item.context_expr, get_dotted_name(item.optional_vars)
            if get_last_name(node) in _EXPECTATIONS:
                expectations.append(node)
            elif isinstance(node, ast.Call) and _find_patch(node):
                name = _get_patched_name(node)
                self.mocked_names |= {variable: self._qualify_patched_name(node)} if variable else {}
                is_spy = any(get_last_name(keyword.value) == name for keyword in node.keywords)
                mocks += [] if is_spy else [self._describe_patch(node)]
            elif get_last_name(node) == "catch_warnings":
                self.variables.assign(variable, node)
            elif get_last_name(node) != "subTest":
                contexts.append(node)
        self.is_past_setup |= any(map(self._find_api_use, contexts))
        steps = self._describe_block(statement.body)
        if expectations and steps and steps[-1].kind == "setup":
            steps[-1] = replace(steps[-1], kind="action")
        ends_with_raise = isinstance(statement.body[-1], ast.Raise)
        steps += [self._describe_expectation(node, ends_with_raise) for node in expectations]
        if contexts and steps:
            names, body = self.wording.join_phrases(map(quote_or_name, contexts)), join_steps(steps, self.wording)
            steps = [Step("context", self.wording.format_phrase("in_context", contexts=names, body=body))]
        elif contexts:
            steps = [Step("action", self.wording.format_phrase("enter_and_exit", code=quote_or_name(contexts[0])))]
        return mocks + steps

    def _describe_expectation(self, node: ast.expr, ends_with_raise: bool) -> Step:
        """Return the check for the context manager `node`, which expects an exception, a warning or a log record."""
        key, arguments = _EXPECTATIONS[get_last_name(node)], node.args if isinstance(node, ast.Call) else []
        classes = arguments[0].elts if arguments and isinstance(arguments[0], ast.Tuple) else arguments[:1]
        error = self.wording.join_phrases(map(quote_or_name, classes), "alternatives")
        text = self.wording.format_phrase("propagates" if key == "raises" and ends_with_raise else key, error=error)
        if get_last_name(node).endswith("Regex") and not ends_with_raise:
            pattern = getattr(arguments[-1], "value", None) if arguments[1:] else None
            is_plain = isinstance(pattern, str) and re.fullmatch(r"[\w ,:'-]{1,48}", pattern)
            key = "with_text" if is_plain else "with_message"
            text = self.wording.format_phrase(key, check=text, text=format_code(str(pattern)))
        return Step("check", text, is_essential=True)


def _quote_literal_call(node: ast.expr) -> str:
    """Return the short call `node` without its receiver as a code span if its arguments are literals; else empty."""
    if not (isinstance(node, ast.Call) and all(map(is_literal, [*node.args, *(item.value for item in node.keywords)]))):
        return ""
    is_bare_class = is_constructor(node) and not (node.args or node.keywords)
    return "" if is_bare_class else quote_code(ast.Call(ast.Name(get_last_name(node)), node.args, node.keywords))


def _get_callee(node: ast.expr) -> ast.expr:
    """Return the function that `node` calls, or `node` if it is no call."""
    return node.func if isinstance(node, ast.Call) else node


def _find_patch(node: ast.Call) -> ast.Call | None:
    """Return `node`, or the call among its arguments, that replaces a named attribute with a mock; None if none."""
    calls = (item for item in (node, *node.args) if isinstance(item, ast.Call) and _get_patched_name(item))
    return next((call for call in calls if _PATCH_PATTERN.search(get_dotted_name(call.func))), None)


def _get_patched_name(call: ast.Call) -> str:
    """Return the last component of the first string among the arguments of `call`; empty if there is none."""
    texts = (item.value for item in call.args if isinstance(item, ast.Constant) and isinstance(item.value, str))
    return next(texts, "").rpartition(".")[2]
