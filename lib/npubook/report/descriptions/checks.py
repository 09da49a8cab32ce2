"""Describing what one assertion compares."""

import ast
import itertools
import re
from dataclasses import dataclass, replace

from npubook.report.descriptions.inputs import Variables
from npubook.report.descriptions.sentences import Step
from npubook.report.descriptions.values import (
    MAX_OPERAND_LENGTH,
    MAX_VALUE_LENGTH,
    describe_device,
    describe_tensor,
    parse_tensor,
)
from npubook.report.descriptions.wording import Wording, quote_code
from npubook.report.markdown import format_code
from npubook.util.assertions import Assertion
from npubook.util.python_ast import get_dotted_name, get_last_name, is_literal, list_names

_FACET_ATTRIBUTES = ("shape", "dtype", "grad", "call_count")
_FACET_FUNCTIONS = ("len", "type", "str", "repr")
_TRAVERSAL_FUNCTIONS = ("list", "tuple", "dict", "set", "sorted", "map", "next", "iter", *_FACET_FUNCTIONS)
_TRAVERSAL_METHODS = ("values", "items", "keys", "cpu", "tolist")
_STORAGE_ADDRESS_SUFFIX = ".untyped_storage().data_ptr()"
_CALL_RELATIONS = ("called_once_with", "last_called_with", "called_with")


def has_constant_expectation(assertion: Assertion) -> bool:
    """Return whether the operand of `assertion` must equal a literal, or a tensor of literals."""
    tensor = parse_tensor(assertion.expected) if assertion.expected else None
    expected = tensor.argument if tensor and tensor.content == "data" else assertion.expected
    return assertion.relation in ("equal", "identical") and expected is not None and is_literal(expected)


@dataclass(frozen=True)
class CheckDescriber:
    """Words assertions. The variable `result_name` holds the latest call's result, and is called `result_noun`."""

    wording: Wording
    variables: Variables
    mocked_names: dict[str, str]
    """The name of the function that each variable with a mock replaces."""
    result_name: str | None = None
    result_noun: str = ""

    def describe_check(self, assertion: Assertion, previous: Assertion | None, is_previous_stated: bool) -> Step:
        """Return the step of `assertion`; `previous` compared the same operand with a constant."""
        relation, actual, expected = assertion.relation, assertion.actual, assertion.expected
        if relation in ("contained", "not_contained") and expected:
            actual, expected = expected, actual
        owner, facet = self._find_facet(actual)
        if owner and not facet and (relation == "instance" or (expected and parse_tensor(expected))):
            facet = self.wording.format_phrase("type" if relation == "instance" else "values")
        elif (
            ast.unparse(actual) == self.result_name and isinstance(expected, ast.List | ast.Tuple) and expected.elts[1:]
        ):
            facet = self.wording.format_phrase("all_items", count=len(expected.elts))
        elif not owner and expected and parse_tensor(expected):
            facet = self.wording.format_phrase("member_of", owner=facet, member=self.wording.format_phrase("values"))
        if expected and (placement := self._describe_placement(relation, actual, expected)):
            return replace(placement, owner=owner)
        if relation in ("true", "false") and isinstance(actual, ast.Compare | ast.BoolOp):
            relation = "holds" if relation == "true" else "does_not_hold"
        subject, value = self.describe_operand(actual), self._describe_expected(expected, actual)
        old_value = self._describe_expected(previous.expected, actual) if previous else ""
        if previous and previous.expected and expected and has_constant_expectation(assertion):
            relation = "changed_from" if old_value and not is_previous_stated else "changed"
            relation = "unchanged" if ast.dump(expected) == ast.dump(previous.expected) else relation
        elif relation in _CALL_RELATIONS and (not value or "ANY" in value or value == "`()`"):
            relation, expected = "called_once" if relation == "called_once_with" else "called", None
        elif relation == "identical" and expected and (is_literal(expected) or get_last_name(actual) == "type"):
            relation = "equal"
        elif relation == "equal" and expected and not (is_literal(expected) or get_last_name(actual) == "dtype"):
            relation = "equal_to"
        is_stored_argument = expected is not None and get_dotted_name(expected) == get_last_name(actual) != ""
        value = re.sub(r"^`\((.*)\)`$", r"`\1`", value) if relation in _CALL_RELATIONS else value
        if not subject or (expected and not value and relation != "unchanged") or is_stored_argument:
            return Step("check", "", owner, facet)
        text = self.wording.format_phrase(relation, subject=subject, value=value, old_value=old_value)
        return Step("check", text, owner, facet, subject=subject)

    def describe_operand(self, node: ast.expr) -> str:
        """Return a noun phrase for the checked `node`, such as "the shape of the result"; empty if it is too long."""
        format_phrase, source = self.wording.format_phrase, ast.unparse(node)
        if source == self.result_name:
            return self.result_noun
        if source in self.mocked_names:
            return format_code(self.mocked_names[source])
        if re.fullmatch(r"str\(\w+\.exception\)", source):
            return format_phrase("exception_message")
        if (part := self._split_part(node)) and (owner := self.describe_operand(part[0])):
            return format_phrase("member_of", owner=owner, member=part[1]) if part[1] else owner
        if isinstance(node, ast.ListComp) and (match := re.fullmatch(r"\[(\w+)\.(\w+) for \1 in [\w.]+\]", source)):
            owner = self.describe_operand(node.generators[0].iter)
            return owner and format_phrase("members_of", owner=owner, member=format_code(match[2]))
        if isinstance(node, ast.Tuple) and re.fullmatch(rf"\(({self.result_name}\.\w+(, )?)+\)", source):
            members = self.wording.join_phrases(format_code(get_last_name(item)) for item in node.elts)
            return format_phrase("member_of", owner=self.result_noun, member=members)
        is_derived = self.result_name in list_names(node)
        return "" if is_derived and self.result_name == "result" else quote_code(node, MAX_OPERAND_LENGTH)

    def _split_part(self, node: ast.expr) -> tuple[ast.expr, str] | None:
        """Return the object of which `node` is a part that has a name in prose, and that name; otherwise None."""
        format_phrase = self.wording.format_phrase
        is_result = isinstance(node, ast.Attribute | ast.Subscript) and get_dotted_name(node.value) == self.result_name
        if isinstance(node, ast.Attribute) and node.attr in _FACET_ATTRIBUTES:
            return node.value, format_phrase(node.attr)
        if isinstance(node, ast.Call) and not node.keywords:
            if (name := get_dotted_name(node.func)) in _FACET_FUNCTIONS and len(node.args) == 1:
                return node.args[0], format_phrase(name)
            if isinstance(node.func, ast.Attribute) and node.func.attr in ("cpu", "tolist") and not node.args:
                return node.func.value, format_phrase("content") if node.func.attr == "tolist" else ""
        if is_result and isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            if isinstance(index := node.slice.value, int):
                return node.value, format_phrase("item", number=index + 1)
            return node.value, format_phrase("entry", key=format_code(repr(index)))
        if is_result and isinstance(node, ast.Subscript) and (key := get_dotted_name(node.slice)):
            return node.value, format_phrase("entry", key=format_code(key))
        if isinstance(node, ast.Attribute) and re.fullmatch(rf"{self.result_name}\[\d\]", ast.unparse(node.value)):
            return node.value, format_code(node.attr)
        prefix = f"{self.result_name}."
        if (source := ast.unparse(node)).startswith(prefix) and len(source) - len(prefix) <= MAX_VALUE_LENGTH:
            return ast.Name(prefix[:-1]), format_code(source.removeprefix(prefix))
        return None

    def _find_facet(self, node: ast.expr) -> tuple[str, str]:
        """Return the `owner` and the `facet` of a check of `node`; see `Step`."""
        if (part := self._split_part(node)) and get_dotted_name(part[0]) == self.result_name:
            is_member = isinstance(node, ast.Subscript) or part[1].startswith("`")
            if not is_member:
                return self.result_noun, part[1]
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            return "", self.wording.format_phrase("comparison")
        name = _find_inspected_name(node)
        root, _, members = name.partition(".")
        if root == self.result_name:
            return self.result_noun, members and format_code(members.partition(".")[0])
        if members == "exception":
            return "", self.wording.format_phrase("exception_message")
        if root in self.mocked_names:
            return "", self.wording.format_phrase("calls_of", name=format_code(self.mocked_names[root]))
        shown = name if len(name) <= MAX_VALUE_LENGTH and members.count(".") <= 1 else name.rpartition(".")[2]
        return "", format_code(shown) if shown else self.wording.format_phrase("outcome")

    def _describe_placement(self, relation: str, actual: ast.expr, expected: ast.expr) -> Step | None:
        """Return the check for a comparison of device types or of storage addresses; None for any other."""
        sources, is_equal = (ast.unparse(actual), ast.unparse(expected)), relation in ("equal", "identical")
        if is_equal and sources[0].endswith(".device.type") and not sources[1].endswith(".device.type"):
            subject, value = self._describe_source(sources[0], ".device.type"), describe_device(expected, self.wording)
            key = "on_device"
        elif (is_equal or relation == "not_equal") and all(item.endswith(_STORAGE_ADDRESS_SUFFIX) for item in sources):
            subject, value = (self._describe_source(source, _STORAGE_ADDRESS_SUFFIX) for source in sources)
            key = "shares_storage" if is_equal else "separate_storage"
        else:
            return None
        text = self.wording.format_phrase(key, subject=subject, value=value, device=value)
        return Step("check", text, is_essential=True, subject=subject) if subject and value else None

    def _describe_source(self, source: str, suffix: str) -> str:
        """Return the noun phrase for the expression `source` without its `suffix`."""
        return self.describe_operand(ast.parse(source.removesuffix(suffix), mode="eval").body)

    def _describe_expected(self, node: ast.expr | None, actual: ast.expr) -> str:
        """Return a noun phrase for the value `node` that is expected of `actual`; empty if it is missing or long."""
        if node is None:
            return ""
        if ast.unparse(node) == self.result_name:
            return self.result_noun
        if isinstance(node, ast.Name) and ast.dump(self.variables.resolve(node)) == ast.dump(actual) != ast.dump(node):
            return self.wording.format_phrase("earlier_value")
        if tensor := parse_tensor(node):
            is_flat = "[[" not in ast.unparse(tensor.argument) and quote_code(tensor.argument, MAX_VALUE_LENGTH)
            return describe_tensor(node, self.wording) if is_flat or tensor.content != "data" else ""
        return "" if "torch.tensor(" in ast.unparse(node) else quote_code(node, MAX_VALUE_LENGTH)


def _find_inspected_name(node: ast.AST) -> str:
    """Return the dotted name of the object from which `node` reads items, members or a property; empty if unknown."""
    if name := get_dotted_name(node):
        return name
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return _find_inspected_name(node.generators[0].iter)
    if isinstance(node, ast.Call) and get_dotted_name(node.func) in _TRAVERSAL_FUNCTIONS and node.args:
        return _find_inspected_name(node.args[-1 if get_dotted_name(node.func) == "map" else 0])
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _TRAVERSAL_METHODS:
        return _find_inspected_name(node.func.value)
    if isinstance(node, ast.Call) and (name := get_dotted_name(node.func)):
        return f"{name}()"
    if isinstance(node, ast.Tuple):
        components = zip(*(_find_inspected_name(item).split(".") for item in node.elts), strict=False)
        return ".".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, components))
    children = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
    return next(map(_find_inspected_name, children), "")
