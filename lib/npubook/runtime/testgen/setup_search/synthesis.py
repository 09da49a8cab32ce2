"""Formats live objects as source that builds equivalent ones from literals, constructors and attribute paths."""

from __future__ import annotations

import ast
import collections
import contextlib
import dataclasses
import inspect
import io
import operator
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..call_spec import Arguments, ArgumentSpec, choose_variable_name, combine_values, format_call
from ..executor import HELPER_MODULE_NAME
from ..inputs.arguments import ArgumentGenerator
from ..inputs.definitions import parse_file
from ..inputs.recipes import Recipes
from ..literals import TO_DEVICE, format_input, format_literal, quote_string
from ..live_api import LiveParameter, find_signatures, get_public_name

MAX_DEPTH, MAX_ITEM_COUNT, MAX_INLINE_LENGTH = 8, 6, 60
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STORAGE_DTYPES = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}
"""The dtype of the elements in the storage of a quantized tensor."""
_DOTTED_PREFIX = re.compile(r"(\w+\.)+")


class Invocation(NamedTuple):
    """A call of `function` with `values` by parameter name. With `is_method`, its first parameter is the receiver."""

    function: Any
    values: Mapping[str, Any]
    is_method: bool


class UnformattableError(Exception):
    """A value has no source form. The argument is its class."""


def _is_default(value: Any, default: Any) -> bool:
    """Return whether `value` is the object `default`, or has the same literal."""
    literal = format_literal(value)
    return value is default or (literal is not None and literal == format_literal(default))


class ObjectFormatter:
    """Formats objects in the form of `ArgumentSpec.value`. An object that occurs twice gets the same source.

    Attributes:
        constructions: The call of `__init__` that built each object, by `id`.
        paths: An expression for each object that the variables of `code` lead to, by `id`.
        substitutes: An expression for some object of each class, which stands for one that has no source form.
    """

    def __init__(
        self,
        recipes: Recipes,
        constructions: Mapping[int, Invocation],
        paths: Mapping[int, str] | None = None,
        substitutes: Mapping[type, str] | None = None,
        code: str = "",
    ) -> None:
        """Store the arguments. New variables get names that `code` does not assign."""
        self.recipes, self.constructions, self._code = recipes, constructions, code
        self.paths, self.substitutes = paths or {}, substitutes or {}
        self._sources: dict[int, tuple[Any, str]] = {}  # it holds each object, so that no `id` is reused

    def bind_variable(self, value: Any, name: str) -> None:
        """Format `value` as the variable `name` from now on."""
        self._sources[id(value)] = value, name
        self._code += f"\n{name} = ..."

    def format_arguments(self, invocation: Invocation, name: str, depth: int = 0) -> Arguments:
        """Return the arguments of `invocation` that differ from their defaults. `name` is the callee's dotted name.

        An optional argument without a source form is omitted, and a required one gets a generated value. Raises
        `UnformattableError` if there is none.
        """
        generator = ArgumentGenerator(self.recipes, name, invocation.function, depth=0)
        declared = {item.name: item for item in find_signatures(invocation.function, name)[0]}
        arguments: list[ArgumentSpec] = []
        for parameter in list(inspect.signature(invocation.function).parameters.values())[invocation.is_method :]:
            value = invocation.values.get(parameter.name, parameter.default)
            is_required = parameter.default is parameter.empty
            entries = [(parameter.name, value)] if is_required or not _is_default(value, parameter.default) else []
            if parameter.kind == parameter.VAR_POSITIONAL:
                entries = [(parameter.name.removesuffix("s"), item) for item in value]
            elif parameter.kind == parameter.VAR_KEYWORD:
                entries, is_required = list(value.items()), False
            by_keyword = not is_required or parameter.kind == parameter.KEYWORD_ONLY
            for key, item in entries:
                source = self._format_argument(generator, declared.get(key, LiveParameter(key)), item, depth)
                if source is None and is_required:
                    source = next(iter(generator.generate_values(declared.get(key, LiveParameter(key)))), None)
                    if source is None:
                        raise UnformattableError(type(item))
                arguments += [ArgumentSpec(key, source, by_keyword)] if source else []
        return tuple(arguments)

    def _format_argument(
        self, generator: ArgumentGenerator, parameter: LiveParameter, value: Any, depth: int
    ) -> str | None:
        """Return source for `value`, or None. A `parameter` that the recipes exclude gets only None or a variable."""
        if generator.is_excluded(parameter) and value is not None:
            return path if (path := self.paths.get(id(value), "")).isidentifier() else None
        names = [name for name, item in generator.scope.items() if item is value and name[:2] != "__"]
        if names and type(value) in (dict, list, set):  # a registry of the callee's module
            return f"{generator.scope['__name__']}.{names[0]}"
        with contextlib.suppress(UnformattableError):
            return self.format_object(value, parameter.name, depth + 1)
        return None

    def format_object(self, value: Any, name: str, depth: int = 0) -> str:
        """Return source for `value`. A mutable or long one is assigned to a variable that is named after `name`.

        Raises `UnformattableError` if `value` has no source form.
        """
        if id(value) in self._sources:
            return self._sources[id(value)][1]
        if isinstance(value, torch.device) or (type(value) is str and value == "cpu"):
            return "device_type" if isinstance(value, str) else "torch.device(device_type)"
        if type(value) is str and _UUID.fullmatch(value):  # `format_literal` refuses one with many digits in a row
            return quote_string(value)
        if source := format_literal(value):
            return f"torch.Size({list(value)})" if isinstance(value, torch.Size) else source
        if source := self.paths.get(id(value)):
            return source
        if depth > MAX_DEPTH:
            raise UnformattableError(type(value))
        source = self._format_definition(value) or self._format_instance(value, name, depth)
        *statements, expression = source.split("\n")
        is_mutable = isinstance(value, (dict, torch.Tensor)) or id(value) in self.constructions
        is_long = len(_DOTTED_PREFIX.sub("", expression)) > MAX_INLINE_LENGTH
        if not expression.isidentifier() and (is_long or (is_mutable and not dataclasses.is_dataclass(value))):
            variable = choose_variable_name(name, "\n".join([self._code, *statements]))
            self._code += f"\n{variable} = ..."
            source = "\n".join([*statements, f"{variable} = {expression}", variable])
        self._sources[id(value)] = value, source
        return source

    def _format_definition(self, value: Any) -> str | None:
        """Return the name of `value` if it is a helper or an operator, or its source if it is a plain lambda."""
        if isinstance(value, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            return f"torch.ops.{value}"
        if not inspect.isroutine(value):
            return None
        name = value.__name__
        if name == "<lambda>":
            return _format_lambda(value)
        if getattr(operator, name, None) is value:
            return f"operator.{name}"
        return name if name in self.recipes.data["helpers"] else None

    def _format_instance(self, value: Any, name: str, depth: int) -> str:
        """Return source that builds `value`, or else another instance of its class. Raises `UnformattableError`."""
        cls = type(value)
        if cls in (torch.Tensor, torch.nn.Parameter) and (source := format_input(value)):
            source += ".requires_grad_()" * (cls is torch.Tensor and value.requires_grad)
            source += ".clone()" * bool(value.grad_fn)
            return source if cls is torch.Tensor else f"torch.nn.Parameter({source})"
        if source := self._format_special_instance(value, name, depth):
            return source
        if cls.__module__ == HELPER_MODULE_NAME and isinstance(value, torch.nn.Module):
            return f"{cls.__name__}(){TO_DEVICE}"
        with contextlib.suppress(Exception):  # a buffer that `torch.save` did not write
            if cls is io.BytesIO and (literal := format_literal(torch.load(cls(value.getvalue()), weights_only=True))):
                return f"serialize_to_buffer({literal})"
        if hasattr(cls, "free_symbols") and hasattr(cls, "func"):
            return self._format_sympy(value)
        if isinstance(value, (list, tuple, set, dict)) and not hasattr(value, "_fields"):
            return self._format_container(value, name.removesuffix("s") + "_item" * (name[-1:] != "s"), depth)
        fallbacks = [*filter(None, [self.substitutes.get(cls)]), *self.recipes.data["types"].get(cls.__name__, ())]
        class_name = get_public_name(cls)
        if not fallbacks or dataclasses.is_dataclass(value):
            invocation = _describe_fields(value) or self.constructions.get(id(value))
            if class_name and invocation and self.recipes.is_safe_for_setup(class_name, cls):
                return format_call(class_name, self.format_arguments(invocation, class_name, depth))
        if not fallbacks:
            raise UnformattableError(cls)
        return str(fallbacks[0])

    def _format_special_instance(self, value: Any, name: str, depth: int) -> str | None:
        """Return source if `value` is a storage, sparse tensor, `grad_fn`, slice, method or empty `OrderedDict`."""
        if isinstance(value, torch.storage.TypedStorage):
            elements = torch.empty(0, dtype=_STORAGE_DTYPES.get(value.dtype, value.dtype)).set_(value._untyped_storage)
            template = f"torch.TypedStorage(wrap_storage={{}}.untyped_storage(), dtype={value.dtype}, _internal=True)"
            return (source := format_input(elements)) and template.format(source)
        if isinstance(value, torch.UntypedStorage) and value.device.type == "cpu":
            return (
                source := format_input(torch.empty(0, dtype=torch.uint8).set_(value))
            ) and f"{source}.untyped_storage()"
        if type(value) is torch.Tensor and value.layout == torch.sparse_coo:
            return (source := format_input(value.to_dense())) and f"{source}.to_sparse()"
        for item, source in self._sources.values():
            if type(item) is torch.Tensor and item.grad_fn is value:
                return f"{source}.grad_fn"
        if isinstance(value, slice):
            bounds = [self.format_object(item, name, depth + 1) for item in (value.start, value.stop, value.step)]
            return combine_values("slice({}, {}, {})", bounds)
        if inspect.ismethod(value) and getattr(value.__self__, value.__name__, None) == value:
            return combine_values(f"{{}}.{value.__name__}", [self.format_object(value.__self__, "owner", depth + 1)])
        return "collections.OrderedDict()" if type(value) is collections.OrderedDict and not value else None

    def _format_container(self, value: Any, item_name: str, depth: int) -> str:
        """Return a display of the list, tuple, set or dict `value`, whose items get variables like `item_name`."""
        if len(value) > MAX_ITEM_COUNT:
            raise UnformattableError(type(value))
        items = [(item, item_name) for item in value]
        if isinstance(value, dict):
            names = [key if isinstance(key, str) and key.isidentifier() else item_name for key in value]
            items = [pair for (key, item), name in zip(value.items(), names) for pair in ((key, "key"), (item, name))]
        sources = [self.format_object(item, name, depth + 1) for item, name in items]
        fields = ", ".join(["{}: {}" if isinstance(value, dict) else "{}"] * len(value))
        if isinstance(value, (dict, set)):
            return combine_values("{{" + fields + "}}", sorted(sources) if isinstance(value, set) else sources)
        return combine_values(
            f"[{fields}]" if isinstance(value, list) else f"({fields}{',' * (len(value) == 1)})", sources
        )

    def _format_sympy(self, value: Any, is_operand: bool = False) -> str:
        """Return source for the sympy expression `value`. With `is_operand`, an integer is a plain literal."""
        sympy = sys.modules["sympy"]
        if value.is_Symbol and (path := self.paths.get(id(value))):
            return path
        if value.is_Symbol:
            options = "".join(f", {key}=True" for key in ("positive", "integer") if getattr(value, f"is_{key}"))
            return f'{value.name} = sympy.Symbol("{value.name}"{options})\n{value.name}'
        if value.is_Integer:
            return str(value) if is_operand else f"sympy.Integer({value})"
        if value.is_Float:
            return str(float(value)) if is_operand else f"sympy.Float({float(value)})"
        if value is sympy.true or value is sympy.false:
            return f"sympy.{str(value).lower()}"
        cls = type(value)
        class_name = f"sympy.{cls.__name__}" if getattr(sympy, cls.__name__, None) is cls else get_public_name(cls)
        if not (class_name and value.args):
            raise UnformattableError(cls)
        operands = [self._format_sympy(item, True) for item in value.args]
        fields = ["{}"] * len(operands)
        if symbol := getattr(value, "rel_op", None) or ("+" if value.is_Add else "*" if value.is_Mul else None):
            if symbol not in ("==", "!="):
                fields = ["({})" if value.is_Mul and item.is_Add else "{}" for item in value.args]
                return combine_values(f" {symbol} ".join(fields), operands)
            class_name = "sympy.Eq" if symbol == "==" else "sympy.Ne"
        return combine_values(f"{class_name}({', '.join(fields)})", operands)


def _format_lambda(function: Any) -> str | None:
    """Return the source of the lambda `function` if it is alone on its line and reads only its parameters, or None."""
    code = function.__code__
    nodes = [node for node in ast.walk(parse_file(code.co_filename)) if isinstance(node, ast.Lambda)]
    nodes = [node for node in nodes if node.lineno == code.co_firstlineno]
    names = {child.id for node in nodes for child in ast.walk(node) if isinstance(child, ast.Name)}
    return ast.unparse(nodes[0]) if len(nodes) == 1 and names <= set(code.co_varnames) else None


def _describe_fields(value: Any) -> Invocation | None:
    """Return the constructor call that has the current fields of the dataclass or named tuple `value`, or None."""
    cls = type(value)
    if hasattr(cls, "_fields"):
        return Invocation(cls, value._asdict(), False)
    if not dataclasses.is_dataclass(value):
        return None
    if not {item.name for item in dataclasses.fields(value)}.issuperset(inspect.signature(cls).parameters):
        return None
    fields = [item for item in dataclasses.fields(value) if item.init and hasattr(value, item.name)]
    values = {item.name: getattr(value, item.name) for item in fields}
    for item in fields:
        if item.default_factory is not dataclasses.MISSING and _is_default(values[item.name], item.default_factory()):
            del values[item.name]
    return Invocation(cls, values, False)
