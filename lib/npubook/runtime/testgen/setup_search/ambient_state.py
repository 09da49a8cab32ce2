"""Finds statements that change the global state that an API reads, each of which a cleanup undoes."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
from collections.abc import Iterator

from ..api_body import ApiBody
from ..call_spec import ArgumentSpec, CallSpec, Setup, combine_values
from ..global_state import find_config_flag, find_paired_accessor, is_config_module
from ..inputs.arguments import ArgumentGenerator
from ..inputs.candidates import CallGenerator
from ..inputs.recipes import Recipes
from ..live_api import LiveApi, find_signatures, format_annotation, get_public_name, parse_function
from .instances import InstanceSearch

MAX_CONTEXT_COUNT = 3
FIXED_TIME_SECONDS = 100.0
_ACCESSOR_WORDS = frozenset(("", "are", "enabled", "get", "is", "set", "torch", "use"))


def _split_words(name: str) -> set[str]:
    """Return the lowercase words of the last component of the dotted `name`, without those common to accessors."""
    return set(re.findall(r"[a-z]+", re.sub(r"(?=[A-Z])", "_", name.rpartition(".")[2]).lower())) - _ACCESSOR_WORDS


def iter_switch_setups(generator: CallGenerator) -> Iterator[Setup]:
    """Yield calls of each setter in the recipes' `switches` that shares a word with the API, with each flag set."""
    for getter, setter in generator.recipes.data["switches"].items():
        if setter and _split_words(setter) & _split_words(generator.api.short_name) and setter != generator.api.name:
            function = eval(setter, generator.environment.load_globals(setter))
            signature = find_signatures(function, setter.rpartition(".")[2])[0]
            for arguments in ArgumentGenerator(generator.recipes, setter, function).generate_arguments(signature, 2):
                call = CallSpec(setter, arguments, (f"self.addCleanup({setter}, {getter})",))
                flags = [call.bind_argument(item.name, "True") for item in signature if item.default == "False"]
                yield from ((*variant.setup_lines, variant.expression) for variant in (call, *flags))


def iter_variable_setups(generator: CallGenerator, search: InstanceSearch) -> Iterator[Setup]:
    """Yield statements that patch a module variable that the API reads, if it is a flag or is annotated and None."""
    values = generator.argument_generator
    tree = parse_function(generator.api.raw_object)
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)] if tree else []
    for name in dict.fromkeys(name for name in names if name in values.scope and not name.startswith("__")):
        sources = [str(not values.scope[name])] if isinstance(values.scope[name], bool) else []
        if values.scope[name] is None and (annotation := values.scope.get("__annotations__", {}).get(name)):
            values.generate_for_annotation(format_annotation(annotation))
            search.find_class_instances(list(values.classes), 1)
            sources = values.generate_for_annotation(format_annotation(annotation))[:1]
        for source in (source for source in sources if source != "None"):
            *statements, expression = source.split("\n")
            variable = name.strip("_").lower()
            patch = f'enter_context(self, mock.patch.object({values.scope["__name__"]}, "{name}", {variable}))'
            yield (*statements, f"{variable} = {expression}", patch)


def iter_clock_setups(body: ApiBody) -> Iterator[Setup]:
    """Yield a statement that fixes the clock, if `body` reads it."""
    if any(ast.unparse(node) == "time.time()" for node in body.iter_nodes(ast.Call)):
        yield (f'enter_context(self, mock.patch("time.time", return_value={FIXED_TIME_SECONDS}))',)


def iter_setting_setups(body: ApiBody, recipes: Recipes) -> Iterator[Setup]:
    """Yield statements that invert each boolean setting that `body` reads, by a public getter or in a config module."""
    paths = {
        ast.unparse(node): function.function.__globals__
        for function in body.functions
        for node in function.nodes
        if isinstance(node, ast.Attribute) and re.fullmatch(r"(?!self\b)[\w.]+\.[a-z]\w*", ast.unparse(node))
    }
    for path, scope in paths.items():
        prefix, _, name = path.rpartition(".")
        if any(recipes.matches_rule(rule, path) for rule in ("about_devices", "needs_device", "of_host")):
            continue
        with contextlib.suppress(Exception):
            module = eval(prefix, scope)
            if not (inspect.ismodule(module) and module.__name__.startswith("torch")):
                continue
            getter, value = f"{module.__name__}.{name}", getattr(module, name)
            if isinstance(value, bool) and is_config_module(module):
                yield (f'enter_context(self, {module.__name__}.patch("{name}", {not value}))',)
            elif re.match("(get|is)_", name) and "._C" not in getter:
                setter = find_paired_accessor(LiveApi(getter))
                if setter and recipes.is_safe_for_setup(setter) and isinstance(state := value(), bool):
                    yield f"self.addCleanup({setter}, {getter}())", f"{setter}({not state})"


def list_mode_setups(body: ApiBody, recipes: Recipes) -> list[Setup]:
    """Return the statements that enter each mode of `recipes` that the code of `body` mentions."""
    return [tuple(mode["run"].split("\n")) for mode in recipes.data["modes"] if body.mentions(mode["mentions"])]


def build_config_calls(generator: CallGenerator) -> list[CallSpec]:
    """Return calls of a method of a config module that name one of its flags: as a key, in a dict and as a keyword."""
    if not (flag := find_config_flag(generator.api)):
        return []
    rows = [
        (ArgumentSpec("key", f'"{flag}"'), ArgumentSpec("value", "True")),
        (ArgumentSpec("changes", f'{{"{flag}": True}}'),),
        (ArgumentSpec(flag, "True", by_keyword=True),),
    ]
    return list(map(generator.build_call, rows))


def iter_context_setups(generator: CallGenerator, search: InstanceSearch) -> Iterator[Setup]:
    """Yield statements that enter a context manager class of the API's module that shares a word with the API."""
    scope, words = generator.argument_generator.scope, _split_words(generator.api.short_name)
    classes = [value for value in scope.values() if inspect.isclass(value) and hasattr(value, "__enter__")]
    classes = [cls for cls in classes if cls.__module__ == scope["__name__"] and get_public_name(cls)]
    classes.sort(key=lambda cls: -len(_split_words(cls.__name__) & words))
    for cls in [cls for cls in classes if _split_words(cls.__name__) & words][:MAX_CONTEXT_COUNT]:
        for source in search.find_instances(cls, 1)[:1]:
            yield (*combine_values("context = {}", [source]).split("\n"), "enter_context(self, context)")
