"""Describing the receiver and the arguments of a call by what they are, without the statements that build them."""

import ast
import contextlib
import copy
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from npubook.model.names import is_class_name
from npubook.report.descriptions.values import (
    DEVICE_VARIABLE,
    MAX_OPERAND_LENGTH,
    MAX_VALUE_LENGTH,
    describe_tensor,
    parse_tensor,
)
from npubook.report.descriptions.wording import Wording, quote_code
from npubook.report.markdown import format_code
from npubook.util.python_ast import get_dotted_name, get_last_name, get_root_name, is_literal, list_names

MAX_ARGUMENT_COUNT = 4
_MAX_KEY_COUNT = 3
_MAX_DEPTH = 3
_MAX_EXPANSION_LENGTH = 2000
_CONTAINER_PHRASES: dict[type[ast.expr], str] = {ast.List: "list", ast.Tuple: "tuple", ast.Set: "set"}
_COMPOUND_NODES = (ast.Call, ast.List, ast.Tuple, ast.Dict, ast.Compare, ast.BinOp)
_MOCK_CLASSES = ("Mock", "MagicMock")
RECEIVER_KEY = "."
_IDIOM_PATTERNS = {
    "node": re.compile(r"get_node\([^,]+, '(\w+)'\)"),
    "symbolic_int": re.compile(r"(?:symbolic_int\(|create_size\(.+, '\w+', )(\d+)\)"),
    "traced_graph": re.compile(r"[\w.]*symbolic_trace\((\w+)\)\.graph"),
}
"""The phrase for each expression with which generated tests build a common input."""


def is_constructor(node: ast.AST) -> bool:
    """Return whether `node` calls a name that is capitalized like a class."""
    return isinstance(node, ast.Call) and is_class_name(get_last_name(node.func))


@dataclass
class Variables(ast.NodeTransformer):
    """The variables that a test has assigned so far."""

    definitions: dict[str, ast.expr] = field(default_factory=dict)
    """The latest value of each variable, as it is written."""
    expansions: dict[str, str] = field(default_factory=dict)
    """The source of each of `definitions`, with the earlier variables in it replaced by their values."""

    def assign(self, name: str, value: ast.expr) -> None:
        """Record the assignment of `value` to the variable `name`."""
        self.expansions[name] = self.expand(value)[:_MAX_EXPANSION_LENGTH]
        self.definitions[name] = ast.Name(name) if name in list_names(value) else value

    def resolve(self, node: ast.expr) -> ast.expr:
        """Return the definition of `node` if it is a variable of the test, and otherwise `node`."""
        return self.definitions.get(node.id, node) if isinstance(node, ast.Name) else node

    def expand(self, node: ast.AST) -> str:
        """Return a text that is equal for two expressions if they are built in the same way."""
        return ast.unparse(self.visit(copy.deepcopy(node)))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Return a name that prints as the expansion of the variable `node`."""
        return ast.Name(self.expansions.get(node.id, node.id))


class Input(NamedTuple):
    """The receiver or an argument of a call."""

    node: ast.expr
    expansion: str
    """See `Variables.expand`."""
    text: str
    """A code span or a noun phrase; empty if neither is short."""
    sources: dict[str, str]
    """The function that computes each variable in the value."""


Inputs = dict[str | int, Input]
"""The inputs of a call by `RECEIVER_KEY`, by parameter name, or else by position."""


@dataclass(frozen=True)
class InputDescriber:
    """Words the values that a test passes, given its `variables`."""

    variables: Variables
    wording: Wording

    def list_inputs(self, node: ast.expr, parameter_names: Sequence[str]) -> Inputs:
        """Return the inputs of the call or attribute access `node`."""
        function = node.func if isinstance(node, ast.Call) else node
        nodes: dict[str | int, ast.expr] = {}
        if isinstance(function, ast.Attribute) and self._is_test_object(function.value):
            nodes[RECEIVER_KEY] = function.value
        if isinstance(node, ast.Call):
            arguments = node.args
            if self._is_unbound_call(node):
                nodes[RECEIVER_KEY], *arguments = arguments
            has_names = len(arguments) <= len(parameter_names) and not any(map(_is_unpacked, arguments))
            nodes |= {parameter_names[index] if has_names else index: item for index, item in enumerate(arguments)}
            nodes |= {item.arg or "**": item.value for item in node.keywords}
        return {key: self._build_input(item) for key, item in nodes.items()}

    def _is_unbound_call(self, call: ast.Call) -> bool:
        """Return whether `call` passes a mock, as the receiver, to a method that it reads from a class."""
        owner = get_dotted_name(getattr(call.func, "value", None)).rpartition(".")[2]
        is_mock = bool(call.args) and get_last_name(self.variables.resolve(call.args[0])) in _MOCK_CLASSES
        return is_mock and is_class_name(owner)

    def _build_input(self, node: ast.expr) -> Input:
        """Return the input that the expression `node` passes."""
        sources = {}
        for name in list_names(self.variables.resolve(node)):
            calls = (item for item in ast.walk(self.variables.resolve(ast.Name(name))) if isinstance(item, ast.Call))
            sources[name] = get_last_name(next(calls, None))
        return Input(node, self.variables.expand(node), self.describe_value(node), sources)

    def _is_test_object(self, node: ast.expr) -> bool:
        """Return whether `node` is an object that the test builds, as opposed to a module or a class."""
        return get_root_name(node) in self.variables.definitions or not get_dotted_name(node)

    def describe_value(self, node: ast.expr, depth: int = 0) -> str:
        """Return a code span for a short value and a noun phrase for a longer one; the name if it is a variable."""
        value = self.variables.resolve(node)
        if depth > _MAX_DEPTH:
            return quote_code(node, MAX_VALUE_LENGTH)
        if text := describe_tensor(value, self.wording):
            return text
        if ast.unparse(value) in (DEVICE_VARIABLE, f"torch.device({DEVICE_VARIABLE})"):
            return self.wording.format_phrase("target_device")
        if get_last_name(value) in _MOCK_CLASSES:
            return self.wording.format_phrase("mock")
        for key, pattern in _IDIOM_PATTERNS.items():
            if match := pattern.fullmatch(ast.unparse(value)):
                return self.wording.format_phrase(key, argument=format_code(match[1]))
        if ".call_args" in ast.unparse(value):
            return self.wording.format_phrase("recorded")
        is_on_device = DEVICE_VARIABLE in self.variables.expand(value)
        is_plain = DEVICE_VARIABLE not in list_names(value) and "self" not in list_names(value)
        is_opaque = isinstance(value, ast.Call) and is_constructor(value) and not (value.args or value.keywords)
        has_tensor_variable = isinstance(value, ast.List | ast.Tuple | ast.Dict) and is_on_device
        if is_plain and not (is_opaque or has_tensor_variable) and (text := _quote_value(value)):
            return text
        if value is not node and isinstance(value, ast.Call) and not (is_constructor(value) or _is_transfer(value)):
            return self._add_options(self._describe_origin(node, value), value.keywords)
        return self._describe_long_value(value, is_on_device, depth + 1) or quote_code(node, MAX_VALUE_LENGTH)

    def _describe_origin(self, variable: ast.expr, call: ast.Call) -> str:
        """Return `variable` with the first function in the chain `call` that computes it, unless it is a file path."""
        while isinstance(inner := getattr(call.func, "value", call.func), ast.Call):
            call = inner
        if get_root_name(call) == "os" or not get_last_name(call):
            return quote_code(variable)
        name = format_code(get_last_name(call))
        return self.wording.format_phrase("result_variable", name=name, value=quote_code(variable))

    def _describe_long_value(self, node: ast.expr, is_on_device: bool, depth: int) -> str:
        """Return a noun phrase for the function, container or object that `node` builds; empty for any other value."""
        format_phrase = self.wording.format_phrase
        if isinstance(node, ast.Lambda):
            return format_phrase("callback")
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return self._describe_sequence(node, depth)
        if isinstance(node, ast.Dict):
            keys = [quote_code(key, MAX_VALUE_LENGTH) if key else "" for key in node.keys]
            is_listed = all(keys) and len(keys) <= _MAX_KEY_COUNT
            text = format_phrase("dict_with_keys" if is_listed else "dict", keys=self.wording.join_phrases(keys))
            return format_phrase("with_device_data", value=text) if is_on_device else text
        if not isinstance(node, ast.Call):
            return ""
        if isinstance(node.func, ast.Attribute) and _is_transfer(node):
            base = self.describe_value(node.func.value, depth)
            if base and DEVICE_VARIABLE in map(get_dotted_name, node.args):
                placed = format_phrase("placed", value=base, device=format_phrase("target_device"))
                return self._add_options(placed, node.args[1:])
            return "" if node.args else base
        if not (name := get_last_name(node.func)):
            return ""
        text = format_phrase("object" if is_constructor(node) else "returned_by", name=format_code(name))
        return self._add_options(text, node.keywords)

    def _add_options(self, text: str, arguments: Sequence[ast.expr | ast.keyword]) -> str:
        """Return `text` followed by the first short `arguments`, of which a keyword must have a literal value."""
        shown = (item for item in arguments if not isinstance(item, ast.keyword) or is_literal(item.value))
        options = self.wording.join_phrases(
            [code for item in shown if (code := quote_code(item, MAX_VALUE_LENGTH))][:2]
        )
        return self.wording.format_phrase("with_options", value=text, options=options) if options else text

    def _describe_sequence(self, node: ast.List | ast.Tuple | ast.Set, depth: int) -> str:
        """Return a noun phrase with the number of the items of `node`, and with their kind if they have one."""
        format_phrase = self.wording.format_phrase
        container, items = format_phrase(_CONTAINER_PHRASES[type(node)]), list(map(self.variables.resolve, node.elts))
        if any(map(_is_unpacked, items)):
            return container
        if items and all(describe_tensor(item, self.wording) for item in items):
            is_on_device = all(DEVICE_VARIABLE in list_names(item) for item in items)
            text = format_phrase("tensors" if items[1:] else "one_tensor", count=len(items))
            text = format_phrase("placed", value=text, device=format_phrase("target_device")) if is_on_device else text
            text = format_phrase("made_of", items=text, container=container)
            dtypes = dict.fromkeys(tensor.dtype for tensor in map(parse_tensor, items) if tensor and tensor.dtype)
            options = self.wording.join_phrases(dtypes)
            return format_phrase("with_options", value=text, options=options) if options else text
        if len(items) == 1 and isinstance(items[0], ast.Call) and (item := self.describe_value(items[0], depth)):
            return format_phrase("container_of", item=item, container=container)
        return format_phrase("sized_container", count=len(items), container=container)

    def describe_receiver(self, inputs: Inputs, reference: Inputs) -> str:
        """Return the phrase for the receiver in `inputs`; empty if there is none, or the call `reference` has it."""
        item, other = inputs.get(RECEIVER_KEY), reference.get(RECEIVER_KEY)
        return self._distinguish(item, other) if item and not _is_same(item, other) else ""

    def describe_arguments(self, inputs: Inputs, reference: Inputs) -> str:
        """Return a clause on the arguments in `inputs`, or of many, on those that differ in the call `reference`."""
        format_phrase = self.wording.format_phrase
        arguments = {key: item for key, item in inputs.items() if key != RECEIVER_KEY}
        texts = [item.text for item in arguments.values()]
        is_short = len(texts) == 1 or (all(map(_is_code, texts)) and len("".join(texts)) <= MAX_VALUE_LENGTH)
        keys = [key for key, item in arguments.items() if is_short or not _is_same(item, reference.get(key))]
        is_difference = len(keys) < len(arguments)
        phrases = [
            self._name_argument(key, arguments, self._distinguish(inputs[key], reference.get(key)), is_difference)
            for key in keys[:MAX_ARGUMENT_COUNT]
        ]
        text = self._join_arguments([phrase for phrase in phrases if phrase])
        if text and (keys[MAX_ARGUMENT_COUNT:] or not all(phrases)):
            text = format_phrase("more_arguments", arguments=text)
        key = "pass" if not is_difference else "pass_instead" if reference.keys() & keys else "pass_also"
        is_named = all(isinstance(key, str) and key.isidentifier() for key in arguments)
        omitted = [name for name in reference if name not in inputs and isinstance(name, str) and name.isidentifier()]
        names = self.wording.join_phrases(map(format_code, omitted)) if len(omitted) <= 2 and is_named else ""
        clauses = text and format_phrase(key, arguments=text), names and format_phrase("omit", names=names)
        return self.wording.join_phrases(filter(None, clauses), "clauses")

    def _join_arguments(self, phrases: list[str]) -> str:
        """Join `phrases`, with a count in place of consecutive equal ones other than code."""
        texts = []
        for phrase, group in itertools.groupby(phrases):
            count = len(list(group))
            is_counted = count > 1 and not _is_code(phrase)
            texts += (
                [self.wording.format_phrase("repeated", count=count, value=phrase)] if is_counted else [phrase] * count
            )
        return self.wording.join_phrases(texts)

    def _distinguish(self, item: Input, other: Input | None) -> str:
        """Return the text of `item`, with what is different if the different input `other` has the same text."""
        if not (other and item.text and item.text == other.text) or _is_same(item, other):
            return item.text
        for name, source in item.sources.items():
            if source and source != other.sources.get(name, source) and name in item.text:
                return self.wording.format_phrase(
                    "from_source", value=item.text, name=f"`{name}`", source=f"`{source}`"
                )
        if isinstance(item.node, ast.Name) and item.text == format_code(item.node.id):
            return self.wording.format_phrase("another_variable", value=item.text)
        code = "" if _is_code(item.text) or isinstance(item.node, ast.Lambda) else _quote_difference(item, other)
        return self.wording.format_phrase("built_with", value=item.text, code=code) if code else item.text

    def _name_argument(self, key: str | int, inputs: Inputs, text: str, needs_name: bool) -> str:
        """Return `text`, the phrase for the argument `key` in `inputs`, with its name if short or if `needs_name`."""
        if not (isinstance(key, str) and key.isidentifier()) or (text and re.fullmatch(r"arg\d?", key)):
            return text  # a native function takes no such keyword
        if not text or text == format_code(key):
            return self.wording.format_phrase("given_argument", name=format_code(key))
        value = self.variables.resolve(inputs[key].node)
        if _is_code(text) and (is_literal(value) or (get_dotted_name(value) and (needs_name or len(inputs) > 1))):
            return format_code(f"{key}={text[1:-1]}")
        return self.wording.format_phrase("as_parameter", value=text, name=format_code(key)) if needs_name else text


def _is_same(item: Input, other: Input | None) -> bool:
    """Return whether `item` and `other` are built in the same way."""
    return other is not None and item.expansion == other.expansion


def _quote_difference(item: Input, other: Input) -> str:
    """Return as a code span the outermost short expression that builds `item` and not `other`; empty if none does."""
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(item.expansion, mode="eval")):
            forms = [node] if isinstance(node, _COMPOUND_NODES) else []
            if isinstance(node, ast.Call) and isinstance(getattr(node.func, "value", None), ast.Call):
                forms.append(ast.Call(ast.Name(get_last_name(node)), node.args, node.keywords))  # without its receiver
            for form in forms:
                is_new = (source := ast.unparse(form)) not in other.expansion and source not in ("set()", "[]", "{}")
                if is_new and (code := quote_code(form, MAX_OPERAND_LENGTH)):
                    return code
    return ""


def _is_transfer(node: ast.Call) -> bool:
    """Return whether `node` only moves its receiver to a device or switches it to evaluation mode."""
    return get_last_name(node.func) in ("to", "eval")


def _is_code(text: str) -> bool:
    """Return whether the Markdown `text` is one code span."""
    return text.startswith("`") and text.endswith("`") and text.count("`") == 2


def _is_unpacked(node: ast.expr) -> bool:
    """Return whether `node` is `*items`."""
    return isinstance(node, ast.Starred)


def _quote_value(node: ast.expr) -> str:
    """Return `node` as a code span if it is short and does not record calls or create a tensor; otherwise empty."""
    is_recorder = isinstance(node, ast.Lambda) and get_last_name(node.body) == "append"
    return "" if is_recorder or "torch.tensor(" in ast.unparse(node) else quote_code(node, MAX_OPERAND_LENGTH)
