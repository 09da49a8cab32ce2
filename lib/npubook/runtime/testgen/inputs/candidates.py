"""Generates candidate calls from an API's signatures and the recipes."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, get_origin

from ...identifiers import split_identifier
from ..call_spec import CallSpec, Setup, choose_variable_name
from ..executor import SnippetEnvironment, SnippetExecutor, map_in_isolation
from ..literals import TO_DEVICE
from ..live_api import LiveApi, LiveParameter, find_signatures
from .arguments import ArgumentGenerator, generate_instances
from .combinations import interleave_groups, select_combinations
from .definitions import list_subclasses
from .keywords import add_keyword_parameters
from .recipes import Recipes
from .registrations import add_schema_types

MAX_CALL_COUNT = 240


class CallGenerator:
    """Builds calls of `api`, which are not yet known to be valid.

    Attributes:
        has_receiver: `api` is accessed on an instance of its class.
        argument_rules: The class recipe's rules for arguments, which may refer to the receiver.
        receiver_setups: The sequences of statements that were verified to build such an instance.
        adapt_call: A function that is applied to each call on a receiver.
        preferred_calls: Calls that come before the generated ones.
        search_results: What the setup search has computed for `api`, by a key of its choice.
    """

    def __init__(self, api: LiveApi, recipes: Recipes, environment: SnippetEnvironment) -> None:
        """Find the class recipe, the signatures and the argument rules of `api`.

        For an instance member, also run candidate setups in forked processes to find `receiver_setups`.
        """
        self.api, self.recipes, self.environment = api, recipes, environment
        self.has_receiver = not (api.owner_class is None or api.is_static or api.is_constructor or api.is_enum_member)
        self.class_recipe = recipes.get_class_recipe(api.owner_class or object)
        if api.receiver_dtype:
            self.class_recipe.update(make=self._list_converted_tensors(), variants={})
        self.receiver_name: str = self.class_recipe["name"]
        if self.receiver_name == "instance" and api.owner_class:
            words = split_identifier(api.owner_class.__name__)[-2:]
            self.receiver_name = choose_variable_name("_".join(words), "")
        signatures = find_signatures(api.callee, api.short_name, self.has_receiver) if api.is_callable else []
        self.signatures = add_keyword_parameters(api, [add_schema_types(api, signature) for signature in signatures])
        rules = [
            {**rule, "try": [value.replace("{it}", self.receiver_name) for value in rule["try"]]}
            for rule in (self.class_recipe["arguments"] if self.has_receiver else ())
        ]
        if isinstance(api.parent, dict):
            rules = [{"match": "^key:", "try": [f"next(iter({api.parent_name}))"]}]
        self.argument_rules = rules
        self.adapt_call: Callable[[CallSpec], CallSpec] = lambda call: call
        self.preferred_calls: list[CallSpec] = []
        self.search_results: dict[Any, Any] = {}
        self.argument_generator = ArgumentGenerator(recipes, api.name, api.callee, rules)
        self.receiver_setups = self._find_receiver_setups() if self.has_receiver else []

    def convert_tensors(self, source: str) -> str:
        """Return `source` with its tensors converted to the dtype of the legacy tensor type that has the API."""
        return source.replace(TO_DEVICE, f".to({self.api.receiver_dtype}){TO_DEVICE}")

    def _list_converted_tensors(self) -> list[str]:
        """Return the class recipe's plain tensors in the receiver's dtype, without negative values if it is unsigned.

        Those that require a gradient are also kept as they are if that dtype cannot have one.
        """
        sources = [source for source in self.class_recipe["make"] if not self.recipes.matches_rule("unusual", source)]
        dtype: Any = self.api.receiver_dtype
        converted = [self.convert_tensors(source) for source in sources if dtype.is_signed or "-" not in source]
        return converted + [source for source in sources if "requires_grad" in source and not dtype.is_floating_point]

    def build_setup(self, source: str) -> Setup:
        """Return statements that assign the receiver. `source` either assigns it or ends with its expression."""
        lines = source.replace("{cls}", self.api.parent_name).split("\n")
        if any(line.startswith(f"{self.receiver_name} = ") for line in lines):
            return tuple(line for line in lines if line != self.receiver_name)
        return self.extend_setup(tuple(lines[:-1]), lines[-1])

    def extend_setup(self, setup: Setup, expression: str) -> Setup:
        """Return `setup`, followed by the assignment of `expression` to the receiver unless it is that variable."""
        return setup if expression == self.receiver_name else (*setup, f"{self.receiver_name} = {expression}")

    def build_deterministic_setup(self, source: str) -> Setup:
        """Return `build_setup(source)`, followed by the class recipe's statements that replace random weights."""
        set_weights = self.class_recipe.get("settle", "").replace("{it}", self.receiver_name).splitlines()
        return (*self.build_setup(source), *set_weights)

    @property
    def recipe_setups(self) -> list[Setup]:
        """The setups of the class recipe, which are not yet known to be valid."""
        return list(map(self.build_setup, self.class_recipe.get("make", ())))

    def _find_receiver_setups(self) -> list[Setup]:
        """Return the valid setups of the recipes for the class or a subclass, or else up to three constructor calls."""
        if valid_setups := self.select_valid_setups(self.recipe_setups, self.api.is_defined_for):
            return [*valid_setups, *self._find_setups_in_context(valid_setups)]
        subclasses = [] if "make" in self.class_recipe else list_subclasses(self.api.owner_class)
        sources = list(self.recipes.data["types"].get(self.api.owner_class.__name__, ()))
        sources += (source for cls in subclasses for source in self.recipes.get_class_recipe(cls).get("make", ()))
        setups = [self.build_setup(source) for source in dict.fromkeys(sources) if "{cls}" not in source]
        if valid_setups := self.select_valid_setups(setups[:8], self.api.is_defined_for):
            return valid_setups
        instances = generate_instances(self.recipes, self.api.owner_class, 2, 40, self.api.parent_name)
        setups = list(map(self.build_deterministic_setup, itertools.islice(instances, 200)))
        return self.select_valid_setups(setups, self.api.is_defined_for, 3)

    def _find_setups_in_context(self, valid_setups: list[Setup]) -> list[Setup]:
        """Return the recipe's setups outside `valid_setups` that are valid in a context of the package of the class."""
        contexts = self.recipes.list_workloads("contexts", self.api.owner_class.__module__)
        setups = [(*lines, *setup) for lines in contexts for setup in self.recipe_setups if setup not in valid_setups]
        return self.select_valid_setups(setups, self.api.is_defined_for)

    def select_valid_setups(
        self, setups: list[Setup], is_suitable: Callable[[Any], bool], max_count: int = 0
    ) -> list[Setup]:
        """Run `setups` in a forked process, and return all, or the first `max_count`, whose receiver `is_suitable`."""

        def validate_setup(setup: Setup) -> Setup:
            """Return `setup` if it builds a suitable receiver, otherwise an empty tuple."""
            with contextlib.suppress(Exception), SnippetExecutor(self.environment) as executor:
                executor.run_lines(setup)
                if is_suitable(executor.eval_expression(self.receiver_name)):
                    return setup
            return ()

        return list(filter(None, map_in_isolation(validate_setup, setups, bool, max_count or len(setups))))

    def build_call(self, arguments: Any, setup: Setup = (), origin: str = "recipe") -> CallSpec:
        """Build the call of the API with `arguments`, or with None its read, on any receiver that `setup` assigns."""
        if not self.has_receiver:
            return CallSpec(self.api.expression, arguments, setup, None, origin)
        name = self.receiver_name
        invariants = tuple(item.replace("{it}", name) for item in self.class_recipe.get("invariants", ()))
        call = CallSpec(f"{name}.{self.api.short_name}", arguments, setup, name, origin, invariants=invariants)
        return self.adapt_call(call)

    def generate_calls(self) -> Iterator[CallSpec]:
        """Yield combinations of receivers and required arguments, then each with one argument that defaults to None.

        For an API that is not callable, yield its read on each receiver, then on the class unless it is a data
        descriptor.
        """
        yield from self.preferred_calls
        setups = self.receiver_setups if self.has_receiver else [()]
        if not self.api.is_callable:
            is_class_alias = self.has_receiver and get_origin(self.api.raw_object)  # it needs no instance
            yield from (self.build_call(None, setup) for setup in setups if not is_class_alias)
            if self.has_receiver and not hasattr(self.api.raw_object, "__set__"):
                yield CallSpec(self.api.expression, None)
            return
        for with_optional in (False, True):
            max_count, generate = MAX_CALL_COUNT // len(self.signatures), self.argument_generator.generate_arguments
            groups = [generate(signature, max_count, with_optional) for signature in self.signatures]
            argument_lists = interleave_groups(groups)
            for setup, arguments in select_combinations([setups, argument_lists], MAX_CALL_COUNT):
                yield self.build_call(arguments, setup)

    def get_omitted_parameters(self, call: CallSpec) -> list[LiveParameter]:
        """Return the public parameters other than `out` that `call` omits, from the first signature that it fits."""
        for signature in self.signatures:
            omitted = [parameter for parameter in signature if parameter.name not in call.argument_names]
            if all(parameter.default is not None for parameter in omitted):
                return [parameter for parameter in omitted if not re.match(r"_|out$", parameter.name)]
        return []

    def prefer_calls(self, calls: list[CallSpec]) -> None:
        """Generate `calls`, which torch itself made, first, and keep later arguments to the kinds that they have."""
        self.preferred_calls = calls
        for call in calls:
            for argument in call.arguments or () if call.origin == "captured" else ():
                self.argument_generator.add_observed_value(argument.name, argument.value)

    def has_guessed_input(self) -> bool:
        """Return whether a required parameter of the API, or of its receiver's constructor, has no known type.

        For a private Python function, the name of a parameter is not evidence of its type.
        """
        is_private = self.api.short_name.startswith("_") and self.api.code_object
        if is_private and any(item.default is None and not item.annotation for row in self.signatures for item in row):
            return True
        pairs = [(self.argument_generator, signature) for signature in self.signatures[:1]]
        if self.has_receiver and "make" not in self.class_recipe:
            owner = self.api.owner_class
            generator = ArgumentGenerator(self.recipes, self.api.parent_name, owner)
            pairs.append((generator, find_signatures(owner, owner.__name__)[0]))
        required = [(generator, item) for generator, signature in pairs for item in signature if item.default is None]
        return any(generator.generate_values(item) == self.recipes.data["types"]["Any"] for generator, item in required)

    def find_missing_argument(self) -> str:
        """Return the name of a required parameter of the first signature that has no candidate value, or `""`."""
        for parameter in self.signatures[0] if self.signatures else ():
            if parameter.default is None and not self.argument_generator.generate_values(parameter):
                return parameter.name
        return ""
