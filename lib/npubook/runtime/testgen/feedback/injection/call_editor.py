"""Derives calls whose setup gives an expression of the API's body another value."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ...api_body import is_check_call
from ...assertions import is_mock
from ...call_spec import CallSpec, choose_variable_name, move_inputs_to_setup
from ...executor import STDLIB_MODULES, THIRD_PARTY_MODULES, SnippetExecutor
from ...inputs.candidates import CallGenerator
from ...inputs.definitions import find_imported_names
from ...inputs.samples import format_node
from ...live_api import LiveParameter, get_public_name, is_library_definition
from ...plausibility import matches_annotation
from .data_flow import DataFlow, get_access_path, get_callee_source
from .inferred_values import ValueInference, get_value_name, is_untyped_placeholder
from .records import is_immutable_record, rebuild_record

MAX_STUB_COUNT = 3


def resolve_global(name: str, scope: dict[str, Any]) -> str:
    """Return the source by which a test reads the global or locally imported `name` of `scope`, or raise `KeyError`."""
    if name not in scope and hasattr(builtins, name):
        return name
    if name not in scope:
        source = find_imported_names(scope["__file__"], scope["__package__"])[name]
    else:
        source = scope[name].__name__ if inspect.ismodule(scope[name]) else f"{scope['__name__']}.{name}"
    if source.partition(".")[0] not in ("torch", *STDLIB_MODULES, *THIRD_PARTY_MODULES):
        raise KeyError(name)
    return source


class CallEditor:
    """Edits `call`, whose setup `executor` has run. `flow` describes the API's function, whose globals are `scope`.

    The `node` parameters are expressions of that function after `DataFlow.expand_locals`. A method that cannot
    translate or evaluate its `node` raises an exception.
    """

    def __init__(
        self, generator: CallGenerator, flow: DataFlow, scope: dict[str, Any], call: CallSpec, executor: SnippetExecutor
    ) -> None:
        """Store the arguments, and find the source that `call` has for each parameter."""
        self.generator, self.flow, self.scope, self.call, self._executor = generator, flow, scope, call, executor
        self.values = ValueInference(flow, generator.argument_generator, "\n".join(call.setup))
        self._defaults = {item.name: item.default for signature in generator.signatures[:1] for item in signature}
        self._sources = {name: default for name, default in self._defaults.items() if default}
        self._sources.update(zip(call.argument_names, call.argument_sources))
        if call.receiver:
            self._sources[next(iter(flow.parameters))] = call.receiver

    def translate(self, node: Any) -> str:
        """Return the source that evaluates `node` at the end of the setup."""
        tree = ast.parse(ast.unparse(node), mode="eval")
        for child in ast.walk(tree):
            if isinstance(child, ast.Name):
                is_parameter = child.id in self.flow.parameters
                child.id = self._sources[child.id] if is_parameter else resolve_global(child.id, self.scope)
        return format_node(ast.parse(ast.unparse(tree), mode="eval"))

    def evaluate(self, node: Any) -> Any:
        """Return the value of `node` at the end of the setup."""
        return self._executor.eval_expression(self.translate(node))

    def _find_reference(self, node: Any) -> str:
        """Return the variable that holds the value of `node`, or else its source."""
        value, namespace = self.evaluate(node), self._executor.namespace
        names = (name for name in self.call.setup_variables if namespace[name] is value)
        return next(names, None) or self.translate(node)

    def _is_shared(self, source: str) -> bool:
        """Return whether `source` gives the same object after another run of the setup, so that other tests see it."""
        with SnippetExecutor(self.generator.environment) as executor:
            executor.run_lines(self.call.setup_lines)
            return executor.eval_expression(source) is self._executor.eval_expression(source)

    def is_input(self, node: Any) -> bool:
        """Return whether `node` is a parameter or a part of one."""
        return re.split(r"\W", get_access_path(node))[0] in self.flow.parameters

    def is_double(self, node: Any) -> bool:
        """Return whether the value of `node` is a mock or a namespace."""
        value = self.evaluate(node)
        return is_mock(value) or type(value).__name__ == "SimpleNamespace"

    def _add_statement(self, template: str, value: str, call: CallSpec | None = None) -> CallSpec:
        """Return `call`, by default the edited one, after `template` with the expression of `value` for `VALUE`.

        It replaces an earlier assignment to the same target, or an earlier patch of it.
        """
        call = call or self.call
        *statements, expression = value.split("\n")
        prefix = template.rpartition("VALUE")[0]
        statement = expression.join(template.rsplit("VALUE", 1))
        earlier = [line for line in call.setup if prefix.endswith((" = ", '", ')) and line.startswith(prefix)]
        if earlier and not (statements or re.search(r"(?<![\w\"])[a-z_]", expression)):  # a constant needs no variable
            return call.copy_with(setup=tuple(statement if line in earlier else line for line in call.setup))
        lines = [line for line in call.setup if line not in earlier]
        return call.copy_with(setup=(*lines, *(line for line in statements if line not in lines), statement))

    def _bind_argument(self, name: str, value: str) -> CallSpec:
        """Return the call with `value` for the parameter `name`, and without the variable that it replaces."""
        old_source, call = self._sources.get(name, ""), self.call
        if old_source.isidentifier():
            own_line = re.compile(rf"{old_source}(\.[\w.]+)? = ")
            lines = tuple(line for line in call.setup if not own_line.match(line))
            others = [*lines, value, *(item.value for item in call.arguments or () if item.name != name)]
            if not re.search(rf"(?<![\w.\"]){old_source}\b", "\n".join([*others, call.function])):
                call = call.copy_with(setup=lines)
        return move_inputs_to_setup(call.bind_argument(name, value))

    def list_values(self, node: Any) -> list[str]:
        """Return candidates for `node`. An item with a constant key first gets the recipes' values for that name."""
        key = getattr(getattr(node, "slice", None), "value", None)
        parameters = [LiveParameter(key, "", "...")] if isinstance(key, str) and key.isidentifier() else []
        named_values = [
            value for item in parameters for value in self.generator.argument_generator.generate_values(item)
        ]
        return [*named_values[:1], *self.values.list_values(get_access_path(node))]

    def assign_values(self, node: Any, values: Iterable[str]) -> Iterator[CallSpec]:
        """Yield for each of `values` a call in which the parameter, attribute, item or call `node` has that value."""
        for value in values:
            with contextlib.suppress(Exception):
                yield from self._assign_value(node, value)

    def _is_valid_state(self, node: Any, value: str) -> bool:
        """Return whether the source `value` fits `node`, if that is an attribute of a real object.

        A literal must have the type of the current value. An unset attribute accepts all but an untyped placeholder.
        """
        try:
            if not isinstance(node, ast.Attribute) or value == "None" or self.is_double(node.value):
                return True
            current_value = getattr(self.evaluate(node.value), node.attr, None)
        except Exception:  # the owner does not exist before the call, as in a constructor
            return True
        if current_value is None:
            return not is_untyped_placeholder(get_access_path(node), value)
        try:
            literal = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            is_builtin = isinstance(current_value, (int, float, str, list, tuple, set, dict))
            return not (is_builtin and re.search(rf"(?m)^{re.escape(value.splitlines()[-1])} = (mock|types)\.", value))
        return isinstance(current_value, type(literal)) or matches_annotation(literal, type(current_value))

    def _assign_value(self, node: Any, value: str) -> Iterator[CallSpec]:
        """Yield the calls in which `node` is `value`: by a direct change, then by a change of its owner."""
        path, callee = get_access_path(node), get_callee_source(node)
        if not path or (self.values.is_excluded(path) and value not in ("None", *self.values.list_values(path))):
            return
        if not self._is_valid_state(node, value):
            return
        if isinstance(node, ast.Name) and node.id in self.flow.parameters:
            if node.id in self._defaults or node.id in self.call.argument_names:
                yield self._bind_argument(node.id, value)
        elif isinstance(node, ast.Name):
            module_name, name = resolve_global(node.id, self.scope).rsplit(".", 1)
            yield from self._set_attribute(module_name, name, value)
        elif isinstance(node, ast.Attribute):
            yield from self._assign_attribute(node, value)
        elif isinstance(node, ast.Subscript) and get_callee_source(node.value) == "list":
            *statements, expression = value.split("\n")
            yield from self._assign_value(node.value.args[0], "\n".join([*statements, f"[{expression}]"]))  # type: ignore[attr-defined]
        elif isinstance(node, ast.Subscript) and isinstance(self.evaluate(node.value), list):
            if not self._is_shared(source := self._find_reference(node.value)):
                yield self._add_statement(f"{source}[{self.translate(node.slice)}] = VALUE", value)
        elif isinstance(node, ast.Subscript):
            yield from self.insert_item(node.value, node.slice, value)
        elif callee.endswith((".get", ".pop")) and isinstance(self.evaluate(node.func.value), dict):
            yield from self.insert_item(node.func.value, node.args[0], value)
        elif callee:
            yield from self.stub_callee(node, value)

    def _assign_attribute(self, node: Any, value: str) -> Iterator[CallSpec]:
        """Yield the call that assigns `value` to the attribute `node`, then the one that has a double for its owner."""
        if self.generator.api.is_constructor and node.attr in self._defaults and ast.unparse(node.value) == "self":
            yield self._bind_argument(node.attr, value)
            return
        yield from self._set_attribute(self._find_reference(node.value), node.attr, value)
        is_input = self.is_input(node.value) and self.translate(node.value) != self.call.receiver
        if is_input and not self.is_double(node.value):
            double = self.values.build_double(get_access_path(node.value))
            target = double.rpartition("\n")[2] + f".{node.attr} = "
            *lines, variable = (line for line in double.split("\n") if not line.startswith(target))
            *statements, expression = value.split("\n")
            yield from self._assign_value(node.value, "\n".join([*statements, *lines, target + expression, variable]))

    def _set_attribute(self, owner: str, name: str, value: str) -> Iterator[CallSpec]:
        """Yield the call that assigns `value` to `owner.name`, by a patch if `owner` is shared.

        An immutable `owner` gets it as an argument of its constructor.
        """
        owner_value = self._executor.eval_expression(owner)
        if inspect.isroutine(owner_value) or isinstance(owner_value, torch.Tensor) or owner.endswith(")"):
            return
        if is_immutable_record(owner_value):
            yield from filter(None, [rebuild_record(self.call, owner, owner_value, name, value)])
        elif not self._is_shared(owner):
            yield self._add_statement(f"{owner}.{name} = VALUE", value)
        elif hasattr(owner_value, name) and not callable(getattr(owner_value, name)):
            yield self._add_statement(f'enter_context(self, mock.patch.object({owner}, "{name}", VALUE))', value)

    def insert_item(self, container: Any, key: Any, value: str) -> Iterator[CallSpec]:
        """Yield the call in which `container` has `key`, which a dict maps to `value`."""
        source, key_source, items = self._find_reference(container), self.translate(key), self.evaluate(container)
        if isinstance(items, dict) and is_untyped_placeholder(f"{get_access_path(container)}[]", value):
            return
        if self._is_shared(source):
            if isinstance(items, dict):
                yield self._add_statement(f"patch_dict(self, {source}, {{{key_source}: VALUE}})", value)
        elif isinstance(items, dict):
            yield self._add_statement(f"{source}[{key_source}] = VALUE", value)
            if match := re.fullmatch(r"list\((.*)\)\[0\]", key_source):  # the body may look up each item
                yield self._add_statement(f"{source}.update(dict.fromkeys({match[1]}, VALUE))", value)
        elif isinstance(items, (list, set)):
            yield self._add_statement(f"{source}.{'add' if isinstance(items, set) else 'append'}(VALUE)", key_source)

    def _can_stub(self, callee: Any) -> bool:
        """Return whether `callee` is torch's own code, other than an operator, a module or a query about the host."""
        function, source, recipes = self.evaluate(callee), self.translate(callee), self.generator.recipes
        is_operator = bool(re.fullmatch(r"torch\.(ops\..*|[a-z]\w*)", source)) and not inspect.isfunction(function)
        is_tensor_method = isinstance(getattr(function, "__self__", None), torch.Tensor)
        is_operator = is_operator or isinstance(function, torch.nn.Module)
        is_excluded = any(recipes.matches_rule(rule, source) for rule in ("about_devices", "needs_device", "of_host"))
        is_api = source == self.call.function or (isinstance(function, type) and issubclass(function, BaseException))
        is_excluded = is_excluded or is_check_call(source)
        is_own = is_library_definition(function) or is_library_definition(type(function))
        is_allowed = is_own and not (is_operator or is_tensor_method or is_excluded or is_api)
        return is_allowed and self.call.source.count("patch_with_mock(") < MAX_STUB_COUNT

    def stub_callee(self, node: Any, value: str = "") -> Iterator[CallSpec]:
        """Yield the call in which a mock replaces the function that `node` calls, and returns any `value`."""
        callee, path = node.func, get_access_path(node)
        if not value and self.values.is_inspected(path):
            value = self.values.infer_value(path)
        if is_mock(self.evaluate(callee)):
            yield from [self._add_statement(f"{self._find_reference(callee)}.return_value = VALUE", value)] * bool(
                value
            )
        elif isinstance(callee, (ast.Name, ast.Attribute)) and self._can_stub(callee):
            owner, _, name = self.translate(callee).rpartition(".")
            if isinstance(callee, ast.Attribute) and not (owner in sys.modules or owner.startswith("torch.")):
                owner = self._find_reference(callee.value)
            variable = choose_variable_name(f"mock_{get_value_name(name)}", self.call.source)
            call = self._add_statement(f"{variable} = VALUE", f'patch_with_mock(self, {owner}, "{name}")')
            yield self._add_statement(f"{variable}.return_value = VALUE", value, call) if value else call

    def list_instances(self, path: str, class_node: Any) -> list[str]:
        """Return values for `path` of each class that `class_node`, the second argument of `isinstance`, names."""
        values = []
        for node in getattr(class_node, "elts", [class_node]):
            with contextlib.suppress(Exception):
                cls = self.evaluate(node)
                values += self.values.list_instances(path, cls, get_public_name(cls) or self.translate(node))
        return values
