"""Finds calls that populate the state that an API reads: its receiver, its module's variables or the environment."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...introspection import get_class_attribute, unwrap_implementation
from ..call_spec import CallSpec, Setup
from ..executor import SnippetExecutor, map_in_isolation
from ..global_state import iter_variable_accessors
from ..inputs.arguments import ArgumentGenerator
from ..inputs.candidates import CallGenerator
from ..inputs.combinations import interleave_groups
from ..literals import TO_DEVICE, quote_string
from ..live_api import LiveParameter, find_signatures, is_context_manager, is_library_definition, parse_function
from .instances import InstanceSearch

MAX_WRITER_COUNT, MAX_CALL_DEPTH = 6, 2
_MUTATING_METHODS = ("add", "append", "extend", "insert", "setdefault", "update")
_ENVIRONMENT_READ = re.compile(r"(?:environ(?:\.get\(|\[)|getenv\()('\w+'|\w+)|('\w+'|\w+) (?:not )?in os\.environ")


class StateAccess(NamedTuple):
    """The attributes of `self` or `cls` and the global names that a function uses, and those that it writes."""

    used: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()


class SequenceSearch:
    """Extends the setups of the calls of `generator` with calls of related functions that are verified to succeed."""

    def __init__(self, generator: CallGenerator, instance_search: InstanceSearch) -> None:
        """Store the arguments, and collect the members of the API's class or module and the restorable variables."""
        self.generator, self.instance_search, self.api = generator, instance_search, generator.api
        self.scope = generator.argument_generator.scope
        owner = self.api.owner_class
        self.class_members = {name: get_class_attribute(owner, name) for name in (dir(owner) if owner else ())}
        self.members = {**({} if generator.has_receiver else self.scope), **self.class_members}
        accessors = iter_variable_accessors(self.api)
        self.cleanups = {accessor.expression.rpartition(".")[2]: accessor.cleanup for accessor in accessors}
        self._setups_by_writer: dict[str, list[Setup]] = {}
        self._accesses: dict[tuple[str, int], StateAccess] = {}

    def _get_dotted_name(self, name: str) -> str:
        """Return the dotted name of the member `name` of the API's class or module."""
        return f"{self.api.parent_name if name in self.class_members else self.scope['__name__']}.{name}"

    def _get_state_name(self, node: Any) -> str | None:
        """Return the attribute of the API's class or the global that `node` is or is a part of, or None."""
        while isinstance(node, ast.Subscript):
            node = node.value
        owner_names = ("self", "cls", getattr(self.api.owner_class, "__name__", ""))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in owner_names:
            return node.attr
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):  # as of a thread-local global
            node = node.value
        return node.id if isinstance(node, ast.Name) and node.id in self.scope else None

    def _analyze_own_access(self, name: str) -> StateAccess:
        """Return the state that the code of the member `name` accesses."""
        used, written = set(), set()
        function = unwrap_implementation(self.members.get(name))
        tree = parse_function(function) if inspect.isfunction(function) else None
        nodes = ast.walk(tree) if tree else ()
        for node in (node for node in nodes if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript))):
            if isinstance(node, ast.Attribute) and node.attr in _MUTATING_METHODS:
                written.add(self._get_state_name(node.value))
            used.add(state_name := self._get_state_name(node))
            if isinstance(node.ctx, ast.Store):
                written.add(state_name)
        return StateAccess(frozenset(filter(None, used)), frozenset(filter(None, written)))

    def _analyze_access(self, name: str, depth: int = MAX_CALL_DEPTH) -> StateAccess:
        """Return the state that the member `name` accesses, itself or through `depth` levels of other members."""
        if (name, depth) not in self._accesses:
            own = self._analyze_access(name, 0) if depth else self._analyze_own_access(name)
            accesses = [self._analyze_access(item, depth - 1) for item in own.used if depth and item in self.members]
            used, written = (frozenset().union(*sets) for sets in zip(own, *accesses))
            self._accesses[name, depth] = StateAccess(used, written)
        return self._accesses[name, depth]

    def list_writers(self) -> list[str]:
        """Return the related functions that write the most of the state that the API uses, public ones first.

        Without Python source, they are the methods whose names say that they add content. A function that has no
        receiver qualifies only if it is a context manager, or a test can restore all the variables that it writes.
        """
        used = self._analyze_access(self.api.short_name).used | {self.api.short_name}
        direct = self._analyze_access(self.api.short_name, 0).used
        ranks, recipes = {}, self.generator.recipes
        for name, member in list(self.members.items()):
            function = unwrap_implementation(member)
            is_function = inspect.isroutine(member) and name != self.api.short_name and not name.startswith("__")
            if not is_function or not recipes.is_safe_for_setup(self._get_dotted_name(name), function):
                continue
            written = self._analyze_access(name).written if is_library_definition(function) else frozenset()
            if self.generator.has_receiver:
                is_native_writer = not inspect.isfunction(function) and recipes.matches_rule("adds_content", name)
                is_writer = bool(written & used or (is_native_writer and not self.api.code_object))
            else:
                is_writer = bool(written & used) and (is_context_manager(member) or written <= self.cleanups.keys())
            if is_writer:
                ranks[name] = (name[0] == "_", -len(written & direct), len(written - used), name)
        return sorted(ranks, key=ranks.__getitem__)[:MAX_WRITER_COUNT]

    def _validate_setup(self, setup: Setup) -> Setup:
        """Return `setup` if it and its cleanups run without an error, otherwise an empty tuple."""
        with contextlib.suppress(Exception, SystemExit), SnippetExecutor(self.generator.environment) as executor:
            executor.run_lines(setup)
            return setup if executor.namespace["self"].doCleanups() else ()
        return ()

    def _append_writer_call(self, setup: Setup, name: str) -> list[Setup]:
        """Return up to two setups that extend `setup` with a successful call of the function `name`."""
        generator, has_receiver = self.generator, self.generator.has_receiver
        dotted_name, is_context = self._get_dotted_name(name), is_context_manager(self.members[name])
        function = getattr(self.api.owner_class, name) if name in self.class_members else self.members[name]
        is_method = has_receiver and not isinstance(self.members[name], (staticmethod, classmethod))
        signatures = find_signatures(function, name, is_method)[:2]
        self.instance_search.find_parameter_instances(dotted_name, function, signatures, 1)
        argument_generator = ArgumentGenerator(generator.recipes, dotted_name, function, generator.argument_rules, 1)
        if not (has_receiver or is_context):
            written = sorted(self._analyze_access(name).written)
            setup = (*setup, *(line for variable in written for line in self.cleanups[variable]))
        callee = f"{generator.receiver_name}.{name}" if has_receiver else dotted_name
        argument_lists = interleave_groups(argument_generator.generate_arguments(item, 16) for item in signatures)
        calls = [CallSpec(callee, arguments, setup) for arguments in argument_lists]
        template = "enter_context(self, {})" if is_context else "{}"
        setups = [(*call.setup_lines, template.format(call.expression)) for call in calls]
        return list(filter(None, map_in_isolation(self._validate_setup, setups, bool, 2)))

    def iter_setup_groups(self, setup: Setup) -> Iterator[list[Setup]]:
        """Yield the extensions of `setup` by a patch, a constructor option or a use, and those by one call."""
        patched = [(line, *setup) for line in self._iter_patches()]
        yield [*patched, *self.iter_constructor_options(setup), *self._list_used_receivers(setup)]
        self._setups_by_writer = {name: self._append_writer_call(setup, name) for name in self.list_writers()}
        yield interleave_groups(self._setups_by_writer.values())

    def list_pair_setups(self) -> list[Setup]:
        """Return extensions by a second call of the first setups that `iter_setup_groups` extended by one."""
        writers = list(self._setups_by_writer)[:4]
        first_steps = [(name, setups[0]) for name, setups in self._setups_by_writer.items() if setups][:2]
        pairs = [(first, name) for first_name, first in first_steps for name in writers if name != first_name]
        return interleave_groups(itertools.starmap(self._append_writer_call, pairs))

    def _list_used_receivers(self, setup: Setup) -> list[Setup]:
        """Return up to two extensions of `setup` that enter its receiver, or run it as its class recipe says."""
        generator = self.generator
        templates = ["enter_context(self, {it})"] * ("__enter__" in self.class_members)
        templates += generator.class_recipe.get("use", ())
        sources = [re.sub(r"(?m)^output = (?=.*{it})", "", template) for template in templates]
        setups = [(*setup, *source.replace("{it}", generator.receiver_name).split("\n")) for source in sources]
        setups = [item for item in setups if generator.has_receiver and "output" not in "".join(item)]
        return list(filter(None, map_in_isolation(self._validate_setup, setups, bool, 2)))

    def iter_constructor_options(self, setup: Setup) -> Iterator[Setup]:
        """If `setup` calls the receiver's constructor, add to that call each option whose attribute the API uses."""
        owner, used = self.api.owner_class, self._analyze_access(self.api.short_name).used
        pattern = re.compile(rf"{self.generator.receiver_name} = [\w.]*\b{getattr(owner, '__name__', '')}\(")
        if (index := next((index for index, line in enumerate(setup) if pattern.match(line)), None)) is None:
            return
        generator = ArgumentGenerator(self.generator.recipes, self.api.parent_name, owner, depth=1)
        constructor = setup[index].removesuffix(TO_DEVICE)[:-1]
        prefix, suffix = constructor + ", " * (constructor[-1] != "("), setup[index][len(constructor) :]
        for parameter in find_signatures(owner, owner.__name__)[0]:
            is_used = parameter.default is not None and {parameter.name, f"_{parameter.name}"} & used
            if is_used and not self.generator.recipes.matches_rule("left_alone", parameter.name):
                values = [value for value in generator.generate_values(parameter) if value != parameter.default]
                for *statements, expression in (value.split("\n") for value in values[:1]):
                    line = f"{prefix}{parameter.name}={expression}{suffix}"
                    yield (*setup[:index], *statements, line, *setup[index + 1 :])

    def _iter_patches(self) -> Iterator[str]:
        """Yield statements that add an item to the dict that has the API, or set the environment variables it reads."""
        if isinstance(self.api.parent, dict):
            yield f'patch_dict(self, {self.api.parent_name}, {{"name": "value"}})'
        helpers = [self.members.get(name) for name in sorted(self._analyze_access(self.api.short_name, 0).used)]
        entry = self.api.callee.__init__ if self.api.is_constructor else self.api.raw_object
        trees = [parse_function(function) for function in (entry, *filter(inspect.isfunction, helpers))]
        keys = ["".join(match) for tree in trees if tree for match in _ENVIRONMENT_READ.findall(ast.unparse(tree))]
        names = dict.fromkeys(key.strip("'") if key[0] == "'" else self.scope.get(key) for key in keys)
        parameter_names = {item.name for signature in self.generator.signatures for item in signature}
        names.update({"name": None} if parameter_names & set(keys) else {})  # the value of a generated string argument
        is_excluded = self.generator.argument_generator.is_excluded
        allowed = [name for name in names if isinstance(name, str) and not is_excluded(LiveParameter(name.lower()))]
        for value in ("1", "0", "2", "name") if allowed else ():
            items = ", ".join(f"{quote_string(name)}: {quote_string(value)}" for name in allowed[:4])
            yield f"patch_dict(self, os.environ, {{{items}}})"
