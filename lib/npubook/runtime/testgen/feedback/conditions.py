"""Derives neighbours of a call, each with one input changed to a value that the conditions of the body test for."""

from __future__ import annotations

import ast
import dis
import inspect
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...introspection import unwrap_implementation
from ..api_body import ApiBody
from ..call_spec import ArgumentSpec, CallSpec, combine_values
from ..inputs.candidates import CallGenerator
from ..inputs.combinations import interleave_groups
from ..literals import TO_DEVICE, TO_META, format_literal
from ..live_api import LiveParameter, find_signatures
from ..setup_search.ambient_state import iter_setting_setups, list_mode_setups
from ..variations import iter_converted_calls, keep_on_cpu, repeat_call, vary_default
from .attributes import assign_attribute, find_assignments, is_plausible_assignment, iter_compared_values
from .edits import iter_edited_calls, iter_integer_edits, list_source_edits
from .values import (
    iter_containers_of_argument,
    iter_enclosing_sequences,
    iter_marked_strings,
    iter_named_constants,
    iter_named_functions,
    iter_related_values,
    join_single_items,
    list_sympy_classes,
)

MAX_SIBLING_COUNT = 5
# Devices that every host can name. A test that used `device_type` would take another branch on the CPU.
_DEVICE_VALUES = ('"meta:1"', 'torch.device("meta", 1)', '"cpu"', 'torch.device("meta")', "1")
_FINITENESS_TEST = re.compile(r"(?:math\.)?is_?(?:finite|inf|nan)\((\w+)\)")
_NAMED_TUPLE = 'collections.namedtuple("Point", ["x", "y"])(1, 2)'


class Neighbour(NamedTuple):
    """A `call` that differs from another in one input."""

    call: CallSpec
    is_plausible: bool = True
    """The input fits the API's signature or conditions. Otherwise the call is of use only if the API rejects it."""


class NeighbourGenerator:
    """Generates the neighbours of calls of the API of `call_generator`, from the conditions in `body`."""

    def __init__(self, call_generator: CallGenerator, body: ApiBody) -> None:
        """Store the arguments, and collect the values, assignments, classes and methods that give neighbours."""
        self.call_generator, self.body, self.api = call_generator, body, call_generator.api
        self._generate_values = call_generator.argument_generator.generate_values
        self._type_tests = list(self._iter_type_tests())
        calls = (ast.unparse(node) for node in body.iter_nodes(ast.Call))
        self._finite_names = {match[1] for source in calls if (match := _FINITENESS_TEST.fullmatch(source))}
        parameters = {item.name: item for signature in reversed(call_generator.signatures) for item in signature}
        self._condition_text = "\n".join(ast.unparse(node.test) for node in body.iter_nodes(ast.If, ast.IfExp))
        self._values = {name: self._list_values(item) for name, item in parameters.items() if self._may_vary(item)}
        self._assignments = find_assignments(body)
        self._edits = list_source_edits(body, call_generator.recipes)
        self._setting_setups = list(iter_setting_setups(body, call_generator.recipes))
        self._setting_setups += list_mode_setups(body, call_generator.recipes)
        kinds = call_generator.recipes.data["tensor_kinds"]
        self._conversions = [kind["make"] for kind in kinds if body.mentions(kind["mentions"])]
        self._optional_names = {name for name, item in parameters.items() if item.default is not None}
        self._is_variadic = any(function.nodes[0].args.vararg for function in body.functions[:1])
        self._sympy_classes = list_sympy_classes(body)
        class_names = dict.fromkeys(ast.unparse(node) for name, node in self._type_tests if name not in parameters)
        groups = (self._generate_values(LiveParameter("_", name, "None"))[:1] for name in list(class_names)[:6])
        self._item_values = list(itertools.chain.from_iterable(groups))
        self._attributes = {node.attr for node in body.iter_nodes(ast.Attribute) if ast.unparse(node.value) == "self"}
        self._sibling_calls = list(self._iter_sibling_calls(self._attributes, 2)) if call_generator.has_receiver else []

    def _may_vary(self, parameter: LiveParameter) -> bool:
        """Return whether `parameter` is public, and the recipes neither exclude it nor forbid values for it."""
        if self.call_generator.recipes.matches_rule("left_alone", parameter.name):
            is_tested = f"{parameter.name} is None" in self._condition_text
            is_compared = bool(re.search(rf"(?<![\w.]){parameter.name} (==|is|!=) torch\.", self._condition_text))
            return is_compared or ("device" in parameter.name and (parameter.default is None or is_tested))
        declaration = f"{parameter.name}: {parameter.annotation}"
        rules = [rule for rule in self.call_generator.argument_generator.rules if re.search(rule["match"], declaration)]
        return not parameter.name.startswith("_") and all(rule["try"] for rule in rules[:1])

    def _list_values(self, parameter: LiveParameter) -> list[str]:
        """Return source for plausible values of `parameter`, those from the conditions first."""
        if "device" in parameter.name:
            return list(_DEVICE_VALUES) if parameter.default is None else ['"meta"']
        values = vary_default(parameter.default)
        values += ["None"] * bool(re.search(rf"(?<![\w.]){parameter.name} is (not )?None", self._condition_text))
        for node in self.body.iter_nodes(ast.Compare):
            if parameter.name in map(ast.unparse, (node.left, *node.comparators)):
                values += [*iter_compared_values(node), *iter_named_constants(self.body, node)]
        if parameter.name in self._finite_names:
            values += ['float("inf")', 'float("nan")']
        values += iter_named_functions(self.body, parameter.name)
        accepts_any = parameter.default is None and re.fullmatch(r"|(typing\.)?Any|object", parameter.annotation)
        for name, class_node in self._type_tests:
            if name == parameter.name or accepts_any:
                class_name = re.sub(r"^(types\.)?FunctionType$", "Callable", ast.unparse(class_node))
                values += self._generate_values(LiveParameter("_", class_name, "None"))[:2]
        if accepts_any and any(node.id == "namedtuple" for node in self.body.iter_nodes(ast.Name)):
            values.append(_NAMED_TUPLE)
        recipe_values = self._generate_values(parameter)[:6]
        values += [*recipe_values, *join_single_items(recipe_values)]
        if f"type({parameter.name})" in map(ast.unparse, self.body.iter_nodes(ast.Call)):
            tensors = [value for value in values if value.endswith(TO_DEVICE) and value.startswith("torch.tensor(")]
            values += [f"{value}.as_subclass(TensorSubclass)" for value in tensors[:1]]
        if not self.call_generator.argument_generator.is_excluded(parameter):
            values += iter_marked_strings(self.body, parameter.name)
            values += ["[1, 1]"] * (not parameter.annotation and parameter.name in dict(self._type_tests))
        return [value for value in dict.fromkeys(values) if value.replace('"', "'") != parameter.default]

    def _is_flag(self, name: str) -> bool:
        """Return whether the body tests the truth of the parameter `name`, and neither its type nor its value."""
        comparisons = (ast.unparse(node.left) for node in self.body.iter_nodes(ast.Compare))
        is_inspected = name in dict(self._type_tests) or name in comparisons
        return not is_inspected and bool(re.search(rf"(?m)(^|(and|or|not) ){name}($| )", self._condition_text))

    def _iter_type_tests(self) -> Iterator[tuple[str, Any]]:
        """Yield the source of the object, and the node of each class, of each `isinstance` call in the body."""
        for node in self.body.iter_nodes(ast.Call):
            if ast.unparse(node.func) == "isinstance":
                yield from ((ast.unparse(node.args[0]), item) for item in getattr(node.args[1], "elts", node.args[1:]))

    def _iter_sibling_calls(self, attributes: set[str], call_count: int) -> Iterator[CallSpec]:
        """Yield `call_count` calls of each public method of the receiver that uses `attributes`, writers first."""
        api, generator = self.api, self.call_generator
        ranks = {}
        for name in dir(api.owner_class):
            member = inspect.getattr_static(api.owner_class, name, None)
            is_public_method = inspect.isfunction(member) and name[0] != "_" and name != api.short_name
            if is_public_method and not generator.recipes.matches_rule("never_call", f"{api.parent_name}.{name}"):
                code = getattr(unwrap_implementation(member), "__code__", member.__code__)
                if shared := attributes.intersection(code.co_names):
                    stored = {item.argval for item in dis.get_instructions(code) if item.opname == "STORE_ATTR"}
                    ranks[name] = -len(shared & stored), -len(shared)
        for name in sorted(ranks, key=ranks.__getitem__)[:MAX_SIBLING_COUNT]:
            signature = find_signatures(getattr(api.owner_class, name), name, is_method=True)[0]
            for arguments in generator.argument_generator.generate_arguments(signature, call_count):
                yield CallSpec(f"{generator.receiver_name}.{name}", arguments)

    def iter_neighbours(self, call: CallSpec) -> Iterator[Neighbour]:
        """Yield the neighbours of `call`: with another argument, in another state, and with an invalid argument."""
        groups = [self.vary_arguments(call), self._vary_state(call), iter_edited_calls(call, self._edits)]
        groups += (iter_converted_calls(call, self._conversions), iter_integer_edits(self.body, call))
        yield from map(Neighbour, filter(None, itertools.chain.from_iterable(itertools.zip_longest(*groups))))
        cpu_call = keep_on_cpu(call) if ".device != " in self._condition_text else call
        for item in cpu_call.arguments or ():
            if re.fullmatch(r"torch\.tensor\([^()]*\)", item.value) and f"{item.name}.device" in self._condition_text:
                yield Neighbour(cpu_call.bind_argument(item.name, item.value + TO_META), False)
        flags = {name for name, values in self._values.items() if {"True", "False"}.issuperset(values or [""])}
        names = [name for name in self._values if name not in flags or name in dict(self._type_tests)]
        for value in self.call_generator.recipes.data["bad_values"]:
            yield from (Neighbour(call.bind_argument(name, value), False) for name in names)

    def iter_method_pairs(self, call: CallSpec) -> Iterator[Neighbour]:
        """Yield copies of `call` after two methods of its receiver, of which the first writes what the second reads.

        The second one takes no arguments, and uses attributes of the body. Then yield it after one method of each
        other receiver.
        """
        for second in (item for item in self._sibling_calls if call.receiver and not item.arguments):
            method = unwrap_implementation(getattr(self.api.owner_class, second.function.partition(".")[2]))
            names = set(getattr(getattr(method, "__code__", None), "co_names", ()))
            for first in self._iter_sibling_calls({name for name in names if name not in dir(self.api.owner_class)}, 4):
                yield Neighbour(_prepend_call(_prepend_call(call, first), second))
        for setup in self.call_generator.receiver_setups[1:3] if call.receiver else ():
            yield from (Neighbour(_prepend_call(call.copy_with(setup=setup), item)) for item in self._sibling_calls)

    def vary_arguments(self, call: CallSpec) -> Iterator[CallSpec]:
        """Yield copies of `call` without one optional argument, or with another value for one parameter in turn.

        A single tensor for `*args` is joined by one of a lower rank.
        """
        arguments = call.arguments or ()
        for argument in arguments:
            if argument.by_keyword and argument.name in self._optional_names:
                yield call.copy_with(arguments=tuple(other for other in arguments if other is not argument))
        if len(arguments) == 1 and arguments[0].value.endswith(TO_DEVICE) and self._is_variadic:
            yield call.copy_with(arguments=(*arguments, ArgumentSpec("row", f"{arguments[0].value}[0]")))
        sources, columns = {argument.name: argument.value for argument in arguments}, []
        for name, values in self._values.items():
            source = sources.get(name, "")
            derived = iter_related_values(source, self._sympy_classes, self._item_values)
            containers = list(iter_containers_of_argument(self.body, name, sources))
            values = [*interleave_groups([containers, values, list(derived)]), *_iter_boundary_values(source)]
            values = [value for value in values if not (source.isdigit() and value in ("True", "False"))]
            if source in ("True", "False") and self._is_flag(name):
                values = [str(source == "False")]
            classes = {ast.unparse(node) for item, node in self._type_tests if item == name}
            if "Path" in classes and source and "Path(" not in source:
                values.append(combine_values("pathlib.Path({})", [source]))
            if classes & {"list", "tuple"}:
                values += iter_enclosing_sequences(source, "tuple" in classes)
            columns.append(
                [(keep_on_cpu(call) if "sparse" in value else call).bind_argument(name, value) for value in values]
            )
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*columns)))

    def _vary_state(self, call: CallSpec) -> Iterator[CallSpec]:
        """Yield copies of `call` on another receiver, or after itself, a setter, a method or an assignment."""
        if call.receiver and call.arguments is not None:
            yield repeat_call(call)
        for setup in self.call_generator.receiver_setups if call.receiver and not self.api.is_operator else ():
            yield call.copy_with(setup=setup)
        flags = [(name, values[0]) for name, values in self._values.items() if values[:1] in (["True"], ["False"])][:2]
        for setup in self.call_generator.receiver_setups[1:4] if call.receiver and not self.api.is_operator else ():
            yield from (call.copy_with(setup=setup).bind_argument(*flag) for flag in flags)
        for setup in self._setting_setups:
            if setup[0] not in call.setup:
                yield call.copy_with(setup=(*call.setup, *setup))
        for sibling in self._sibling_calls if call.receiver else ():
            yield _prepend_call(call, sibling)
        for variable, template, value in self._assignments:
            assigned = assign_attribute(call, variable, template, value)
            if assigned and is_plausible_assignment(self.call_generator.environment, *assigned, value):
                yield assigned[0]


def _prepend_call(call: CallSpec, sibling: CallSpec) -> CallSpec:
    """Return `call` with the call `sibling`, on the same receiver, at the end of its setup."""
    sibling = sibling.copy_with(setup=call.setup)
    return call.copy_with(setup=(*sibling.setup_lines, sibling.expression))


def _iter_boundary_values(source: str) -> Iterator[str]:
    """Yield source for values of the same type that are near the literal `source`; nothing if it is not a literal."""
    try:
        value = ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError):
        return
    values: list[Any] = []
    if type(value) in (list, tuple) and value:
        items = list(value)
        values = list(map(type(value), [[*items, 3, 4], [None, *items[1:]], items[:-1], []]))
    elif type(value) is str:
        values = [f"{value}.0", ""] if value else ["name."]
    elif type(value) in (int, float):
        values = list(map(type(value), [0, 1, -1]))
    elif type(value) is dict:
        values = [{}]
    yield from filter(None, map(format_literal, values))
