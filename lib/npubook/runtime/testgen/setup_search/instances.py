"""Finds verified instances of a class, from constructors, torch's own constructor calls, factories and stub classes."""

from __future__ import annotations

import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...introspection import get_class_attribute
from ..call_spec import format_call
from ..executor import SnippetEnvironment, SnippetExecutor, map_in_isolation
from ..inputs.arguments import ArgumentGenerator, generate_constructor_calls
from ..inputs.combinations import interleave_groups
from ..inputs.definitions import list_factories, list_subclasses
from ..inputs.recipes import Recipes
from ..live_api import LiveApi, Signature, find_signatures, format_annotation, get_public_name
from .callers import slice_caller_arguments

INIT_PROCESS_GROUP = "init_single_rank_group(self)"
MAX_CLASS_COUNT = 24
"""The limit on the classes that are searched for one API."""
MAX_CANDIDATE_COUNT, MAX_INSTANCE_COUNT, MAX_SOURCE_LENGTH = 80, 4, 700


class InstanceSearch:
    """Builds instances bottom-up: a class's constructor gets arguments that were themselves verified.

    The results are stored in `recipes.instances`, where every `ArgumentGenerator` finds them.
    """

    def __init__(self, api: LiveApi, recipes: Recipes, environment: SnippetEnvironment) -> None:
        """Store the arguments. Factories are also sought in the module of `api`, which itself is never one."""
        self.api, self.recipes, self.environment = api, recipes, environment
        self._visited_classes: set[type] = set()

    def find_parameter_instances(self, name: str, function: Any, signatures: list[Signature], depth: int) -> None:
        """Find instances of the classes that the parameters of `function` need, `depth` levels of constructors deep.

        Below the API's own parameters, only those that are required or default to None are considered.
        """
        generator = ArgumentGenerator(self.recipes, name, function, depth=0)
        for parameter in itertools.chain.from_iterable(signatures):
            if parameter.default is None or (parameter.default == "None" and depth > 1):
                generator.generate_values(parameter)
        self.find_class_instances(list(generator.classes), depth)

    def find_class_instances(self, classes: list[type], depth: int) -> None:
        """Store instances of those of `classes` that were not searched yet, `depth` levels of constructors deep."""
        for cls in classes if depth else ():
            is_known = cls in self.recipes.instances or cls in self._visited_classes or hasattr(cls, "__members__")
            if not is_known and len(self._visited_classes) < MAX_CLASS_COUNT:
                self._visited_classes.add(cls)
                self.recipes.instances[cls] = _list_default_instances(cls) or self.find_instances(cls, depth - 1)

    def find_instances(self, cls: type, depth: int, is_suitable: Callable[[Any], bool] | None = None) -> list[str]:
        """Return source for up to `MAX_INSTANCE_COUNT` instances of `cls` that satisfy `is_suitable`.

        They come from the first kind of source that gives any. Candidates are run in forked processes.
        """

        def validate_source(source: str) -> str:
            """Return `source`, after a process group if it needs one, or `""` if it gives no suitable instance."""
            *statements, expression = source.split("\n")
            try:
                with SnippetExecutor(self.environment) as executor:
                    executor.run_lines(statements)
                    value = executor.eval_expression(expression)
                    return source if cls in type(value).__mro__ and (not is_suitable or is_suitable(value)) else ""
            except (Exception, SystemExit) as error:
                needs_group = self.recipes.matches_rule("needs_group", str(error)) and INIT_PROCESS_GROUP not in source
                return validate_source(f"{INIT_PROCESS_GROUP}\n{source}") if needs_group else ""

        if not self.recipes.is_safe_for_setup(get_public_name(cls) or "", cls):
            return []
        for sources in self._iter_candidate_groups(cls, depth):
            sources = [source for source in sources if len(source) <= MAX_SOURCE_LENGTH][:MAX_CANDIDATE_COUNT]
            if valid := list(filter(None, map_in_isolation(validate_source, sources, bool, MAX_INSTANCE_COUNT))):
                return valid
        return []

    def _iter_candidate_groups(self, cls: type, depth: int) -> Iterator[list[str]]:
        """Yield lists of untested source for a `cls`: its constructor, subclasses, factories, a stub, and the rest.

        The rest are the factories of its first subclasses.
        """
        subclasses = [subclass for subclass in list_subclasses(cls) if not inspect.isabstract(subclass)][:6]
        is_interface = any(getattr(member, "__isabstractmethod__", False) for member in vars(cls).values())
        if not is_interface:
            yield self._generate_constructor_calls(cls, depth)
        for index in range(0, len(subclasses), 2):
            yield interleave_groups(self._generate_constructor_calls(item, depth) for item in subclasses[index:][:2])
        yield interleave_groups(self._iter_factory_calls(cls, depth))
        if is_interface or inspect.isabstract(cls) or getattr(cls, "_is_protocol", False):
            yield self.generate_stub_calls(cls)
        for subclass in subclasses[:2]:
            yield interleave_groups(self._iter_factory_calls(subclass, depth))

    def _generate_constructor_calls(self, cls: type, depth: int) -> list[str]:
        """Return constructor calls of `cls` with generated arguments, alternating with those sliced from callers."""
        name, signatures = get_public_name(cls), find_signatures(cls, cls.__name__)[:3]
        if not name or not self.recipes.is_safe_for_setup(name, cls):
            return []
        self.find_parameter_instances(name, cls, signatures, depth)
        generator = ArgumentGenerator(self.recipes, name, cls, depth=0)
        suffix = self.recipes.get_class_recipe(cls).get("suffix", "")
        sliced = slice_caller_arguments(generator, cls.__name__, signatures[0])
        generated = list(generate_constructor_calls(self.recipes, cls, 0, 16))
        return [
            *generated[:3],
            *interleave_groups([[format_call(name, item) + suffix for item in sliced], generated[3:]]),
        ]

    def _iter_factory_calls(self, cls: type, depth: int) -> Iterator[list[str]]:
        """Yield a list of calls for each of the first factories of `cls` that are safe to call."""
        factories = list_factories(cls, [getattr(self.api.owner_class or self.api.callee, "__module__", None) or ""])
        factories = [item for item in factories if not item.name.endswith(f".{self.api.short_name}")]
        for name, function, owner in [item for item in factories if self.recipes.is_safe_for_setup(*item[:2])][:5]:
            short_name, generator = name.rpartition(".")[2], ArgumentGenerator(self.recipes, name, function, depth=0)
            signatures = find_signatures(function, short_name, bool(owner))[:1]
            self.find_parameter_instances(name, function, signatures, depth)
            callees = [name]
            if owner:
                receivers = self.recipes.data["types"].get(owner.__name__) or self.recipes.instances.get(owner)
                receivers = receivers or (self.find_instances(owner, depth - 1) if depth else [])
                callees = [f"{receiver}.{short_name}" for receiver in receivers[:1]]
            argument_lists = generator.generate_arguments(signatures[0], 8)
            yield [format_call(callee, arguments) for callee in callees for arguments in argument_lists]

    def generate_stub_calls(self, cls: type) -> list[str]:
        """Add a helper class that implements the abstract methods of `cls`, and return calls of its constructor."""
        if not (base_name := get_public_name(cls)):
            return []
        generator = ArgumentGenerator(self.recipes, base_name, cls, depth=0)
        members = {name: get_class_attribute(cls, name) for name in dir(cls)}
        methods = [
            _format_stub_method(generator, name, member)
            for name, member in members.items()
            if getattr(member, "__isabstractmethod__", False)
        ]
        stub_name = f"Minimal{cls.__name__.lstrip('_')}"
        body = "\n\n".join(methods) or "    pass"
        self.environment.helper_sources[stub_name] = f"class {stub_name}({base_name}):\n{body}"
        signatures = [*find_signatures(cls, cls.__name__)[:1], ()]
        return [format_call(stub_name, row) for item in signatures for row in generator.generate_arguments(item, 8)]


def _list_default_instances(cls: type) -> list[str]:
    """Return the dotted names of the public, stateless instances of the abstract class `cls` in its module."""
    variables = vars(sys.modules.get(cls.__module__, sys)) if inspect.isabstract(cls) else {}
    names = [name for name, value in variables.items() if cls in type(value).__mro__ and name[0] != "_"]
    return [f"{cls.__module__}.{name}" for name in names if not getattr(variables[name], "__dict__", True)]


def _format_stub_method(generator: ArgumentGenerator, name: str, member: Any) -> str:
    """Return the indented source of an override of the abstract `member` that returns a value of its return type."""
    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
    signature = inspect.signature(function)
    parameters = [
        item.replace(annotation=item.empty, default=item.empty if item.default is item.empty else None)
        for item in signature.parameters.values()
    ]
    values = generator.generate_for_annotation(format_annotation(signature.return_annotation))
    helper_names = "|".join(["self", "\n", *generator.recipes.data["helpers"]])  # a helper cannot use another
    values = [] if "None" in values else values  # arbitrary data in place of an optional result would be parsed
    value = next((value for value in values if not re.search(helper_names, value)), "None")
    decorator = [f"@{type(member).__name__}"] if type(member) in (property, classmethod, staticmethod) else []
    lines = [*decorator, f"def {name}{inspect.Signature(parameters)}:", f"    return {value}"]
    return "\n".join(f"    {line}" for line in lines)
