"""The static analysis of one file: every usage of some names, and the definitions that each can resolve to."""

import ast
import bisect
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from npubook.inference.atoms import AMBIGUOUS, Value
from npubook.inference.callables import CallArguments
from npubook.inference.evaluator.context import EvaluationListener
from npubook.inference.evaluator.members import build_function
from npubook.inference.models import torch_api
from npubook.inference.namespaces import Class, Instance, Module, Scope, find_defining_scope
from npubook.inference.resolution import UNKNOWN_TARGET, ResolvedTarget, TargetResolver
from npubook.model.community_test import UsageRole
from npubook.model.names import is_dunder
from npubook.model.search import ObservedCall
from npubook.search.assertions import AssertionFinder
from npubook.search.mocks import PatchedAttribute, iter_patched_attributes
from npubook.search.scripted_code import is_scripted_line
from npubook.search.shared_tests import is_shared_path
from npubook.search.test_outline import CodeUnit, FileOutline
from npubook.search.test_properties import StaticTestProperties, get_test_properties
from npubook.util import python_ast
from npubook.util.assertions import get_raising_argument_index, list_raises_contexts
from npubook.util.python_ast import FUNCTION_NODES, get_first_line

MAX_SUBCLASS_COUNT = 6

UsageForm = Literal["attribute", "bare", "implicit", "text", "mock"]
"""The syntax of a usage: `x.name`; an imported `name`; an operator or constructor call; code in a string literal; the
string that names the target of `mock.patch`.
"""


class Usage(NamedTuple):
    """One occurrence of a name in a file, with its inferred targets and any run-time observations."""

    line: int
    form: UsageForm
    code: str
    receiver_line: int
    """The line on which the receiver's variable was last assigned or narrowed; `line` if there is none."""
    receiver_name: str
    """The last name in the receiver expression, such as `b` in `a.b.name`."""
    targets: tuple[tuple[ResolvedTarget, tuple[str, ...]], ...]
    """Each definition that the usage can resolve to, with the names of the tests in which it does."""
    role: UsageRole
    arguments: tuple[int | str, ...]
    """The indexes of the positional arguments and the names of the keyword arguments of the call."""
    context_digest: str
    """A digest of the enclosing code unit."""
    receiver_code: str
    is_observed: bool = False
    observed_targets: frozenset[ResolvedTarget] = frozenset()
    """The members of `targets` that were observed at run time."""
    calls: tuple[ObservedCall, ...] = ()
    is_scripted: bool = False
    """The result of `is_scripted_line`."""


class FileUsages(NamedTuple):
    """The usages in one file by search name, the properties of their tests, and any read or parse error."""

    usages: dict[str, list[Usage]]
    tests: dict[str, StaticTestProperties]
    error: str | None


@dataclass(slots=True)
class _PendingUsage:
    """A usage whose targets are still being collected. `targets` maps each to an ordered set of test names."""

    form: UsageForm
    line: int
    receiver_line: int
    receiver_name: str
    role: UsageRole
    arguments: tuple[int | str, ...] = ()
    targets: dict[ResolvedTarget, dict[str, None]] = field(default_factory=dict)
    is_reachable: bool = False


def list_search_words(search_name: str) -> list[str]:
    """Return the identifiers of which code must contain one to use `search_name`. A constructor needs its class."""
    name, _, word = search_name.partition("@")
    return [name] if not (word and is_dunder(name)) else [word] if name == "__init__" else [name, word]


def is_in_scope(search_name: str, text: str) -> bool:
    """Return whether the file with `text` has the scope word of `search_name`; True without one."""
    name, _, word = search_name.partition("@")
    return not word or is_dunder(name) or word in text


def collect_usages(resolver: TargetResolver, module: Module, names: Iterable[str]) -> FileUsages:
    """Evaluate `module` and return its usages of `names`.

    A name such as `__add__@Tensor` also asks for implicit usages, in code units that mention the word after `@`.
    """
    return _UsageCollector(resolver, module, list(names)).collect_usages()


class _UsageCollector(EvaluationListener):
    """Evaluates the code units of a module that mention the requested names, and records their usages."""

    module: Module
    names: frozenset[str]

    def __init__(self, resolver: TargetResolver, module: Module, search_names: list[str]) -> None:
        """Outline `module`, and track the lines that mention `search_names`, their `as` aliases or their `@` words."""
        self.evaluator = resolver.evaluator
        self.resolver = resolver
        self.module = module
        self.search_names = search_names
        self.outline = FileOutline(module)
        base_names = {name.partition("@")[0] for name in search_names}
        self.implicit_names = set(filter(is_dunder, (name.partition("@")[0] for name in search_names if "@" in name)))
        lines = (line for line in module.lines if " as " in line)
        as_pairs = [pair for line in lines for pair in re.findall(r"(\w+) as (\w+)", line) if "with " not in line]
        self.aliases = {alias: name for name, alias in as_pairs if name in base_names}
        self.names = frozenset(base_names | self.aliases.keys())
        words = {*self.aliases, *(word for name in search_names for word in list_search_words(name))}
        self.tracked_lines = sorted({*self.outline.find_lines_with_words(words), *self._find_constructor_lines(words)})
        self.pending_usages: dict[tuple[str, ast.expr], _PendingUsage] = {}
        self.current_tests: tuple[str, ...] = ()
        self._classes: dict[ast.ClassDef, Class] = {}
        self._subclasses: dict[ast.ClassDef, list[Class]] = {}
        self._assertion_finder = AssertionFinder(module.tree, module.lines)

    def _find_constructor_lines(self, class_names: set[str]) -> list[int]:
        """Return the first line of each `__init__` of a subclass of `class_names`, if a constructor is searched."""
        units = self.outline.units if "__init__" in self.implicit_names else ()
        constructors = ((unit.owner, unit.first_line) for unit in units if "__init__" in unit.defined_names)
        return [
            line for cls, line in constructors if cls and class_names & set(map(python_ast.get_last_name, cls.bases))
        ]

    def overlaps_tracked_lines(self, first_line: int, last_line: int) -> bool:
        """Return whether the inclusive range contains one of `tracked_lines`; always True with `implicit_names`."""
        lines = self.tracked_lines
        return bool(self.implicit_names) or bisect.bisect_left(lines, first_line) < bisect.bisect(lines, last_line)

    def collect_usages(self) -> FileUsages:
        """Evaluate each test that can reach a tracked line, then the remaining units, and return the usages."""
        self.evaluator.set_listener(self)
        units = [unit for unit in dict.fromkeys(map(self.outline.get_unit_at, self.tracked_lines)) if unit]
        units = [unit for unit in units if not isinstance(unit.node, ast.Import | ast.ImportFrom)]
        tests_by_unit = {unit: self.outline.find_calling_tests(unit) for unit in units}
        tests = {test: None for callers in tests_by_unit.values() for test in callers}
        for test in tests:
            self._evaluate_unit(test, [test])
        # Code that no test was seen to call is evaluated on its own and attributed to the tests that mention it.
        for unit in units:
            if not unit.test_name:
                is_visited = unit.node in self.evaluator.file_context.visited_nodes
                self._evaluate_unit(unit, tests_by_unit[unit], skip_body=is_visited)
        self.evaluator.set_listener(EvaluationListener())
        usages = self._finalize_usages()
        test_groups = [names for group in usages.values() for usage in group for _, names in usage.targets]
        test_names = {name for names in test_groups for name in names}
        listed = {test.test_name: test for test in tests if test.test_name and test.test_name in test_names}
        properties = {name: get_test_properties(self.outline, test) for name, test in listed.items()}
        if is_shared_path(self.module.path):
            properties = {name: item._replace(is_runnable=False) for name, item in properties.items()}
        return FileUsages(usages, properties, self.module.parse_error)

    def _resolve_class(self, node: ast.ClassDef) -> Class:
        """Return the class that the top-level statement `node` defines."""
        if node not in self._classes:
            cls = self.evaluator.infer_attribute((self.module,), node.name)[0]
            if not (isinstance(cls, Class) and cls.node is node):  # the name is rebound later in the module
                cls = self.evaluator.define_class(node, self.module.scope)
            self._classes[node] = cls
        return self._classes[node]

    def _evaluate_unit(self, unit: CodeUnit, tests: list[CodeUnit], skip_body: bool = False) -> None:
        """Evaluate `unit` as an entry point, attributing its usages to `tests`; log an evaluator failure and go on.

        With `skip_body`, only the decorators and defaults of a function are evaluated.
        """
        self.current_tests = tuple(test.test_name for test in tests if test.test_name)
        evaluator, node = self.evaluator, unit.node
        outer_scope = self._resolve_class(unit.owner).scope if unit.owner else self.module.scope
        scope = Scope(self.module, outer_scope, is_tracked=True)

        def evaluate_node() -> None:
            """Evaluate a function with its decorators and defaults, a top-level class's header, or a statement."""
            evaluator.call_context.current_statement = node
            if isinstance(node, FUNCTION_NODES):
                injected = self._evaluate_decorators(node, scope)
                for default in (*node.args.defaults, *filter(None, node.args.kw_defaults)):
                    evaluator.infer_expression(default, scope)
                if not skip_body:
                    function = build_function([node], outer_scope)
                    arguments = evaluator.infer_entry_arguments(function)
                    arguments.keywords |= self._get_device_arguments(unit, node) | injected
                    for variant in self._bind_to_subclasses(unit, arguments):
                        evaluator.enter_function(function, variant)
            elif isinstance(node, ast.ClassDef) and not unit.owner:
                for expression in (*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)):
                    evaluator.infer_expression(expression, scope)
            else:
                evaluator.execute_block([node], scope)

        try:
            evaluator.analyze_entry_point(evaluate_node)
        except Exception:  # an evaluator failure on one test must not abort the search
            message = "could not evaluate %s:%d; its usages remain unconfirmed"
            logging.getLogger(__name__).warning(message, self.module.path, unit.first_line, exc_info=True)

    def _bind_to_subclasses(self, unit: CodeUnit, arguments: CallArguments) -> list[CallArguments]:
        """Return `arguments` with an instance of each subclass as `self` if `unit` is a test of a mixin, else as is.

        A mixin has subclasses in the file and no base class. Its tests run only in those subclasses, of which the
        first `MAX_SUBCLASS_COUNT` are used.
        """
        owner = unit.owner if unit.test_name and arguments.positional else None
        if not owner or not set(map(python_ast.get_last_name, owner.bases)) <= {"object", "ABC"}:
            return [arguments]
        if owner not in self._subclasses:
            nodes = self.outline.find_subclasses(owner)[:MAX_SUBCLASS_COUNT]
            self._subclasses[owner] = list(map(self._resolve_class, nodes))
        receivers = [Instance(cls, fields={}) for cls in self._subclasses[owner]]
        return [arguments.drop_positional(1).prepend_positional((receiver,)) for receiver in receivers] or [arguments]

    def _evaluate_decorators(self, node: python_ast.FunctionNode, scope: Scope) -> dict[str, Value]:
        """Evaluate the decorators of `node`, and return the values that they pass to it, by parameter name."""
        injected: dict[str, Value] = {}
        for decorator in node.decorator_list:
            name = python_ast.get_last_name(decorator)
            if self.overlaps_tracked_lines(decorator.lineno, python_ast.get_last_line(decorator)):
                self.evaluator.infer_expression(decorator, scope)
            if isinstance(decorator, ast.Call) and name in torch_api.INJECTING_DECORATORS:
                untracked = Scope(self.module, scope.parent)
                arguments = CallArguments() if name == "ops" else self.evaluator.infer_arguments(decorator, untracked)
                values = torch_api.infer_injected_parameters(self.evaluator, name, arguments)
                if name in ("optims", "modules") and not isinstance(next(iter(decorator.args), None), ast.Name):
                    # Inference does not evaluate the filter of a table, so any entry may be missing.
                    values = {key: (*value, AMBIGUOUS) for key, value in values.items()}
                injected |= values
        return injected

    def _get_device_arguments(self, unit: CodeUnit, node: python_ast.FunctionNode) -> dict[str, Value]:
        """Return the values of the test's `device` and `dtype` parameters, by name; empty if `unit` is not a test."""
        values = torch_api.get_device_parameters(self.evaluator) if unit.test_name else {}
        return {parameter.arg: values[parameter.arg] for parameter in node.args.args if parameter.arg in values}

    def handle_attribute(self, node: ast.expr, name: str, receiver: Value, scope: Scope) -> None:
        """Record a usage of `receiver.name` with its targets; skip an implicit dunder that is not requested."""
        is_explicit = isinstance(node, ast.Attribute) and node.attr == name
        if not is_explicit and name.startswith("__") and name not in self.implicit_names:
            return
        targets = [target for atom in receiver if (target := self.resolver.resolve_attribute(atom, name))]
        form: UsageForm = "implicit" if name.startswith("__") and not is_explicit else "attribute"
        self._record_usage(name, node, form, targets or [UNKNOWN_TARGET], scope)

    def handle_variable(self, node: ast.Name, scope: Scope) -> None:
        """Record a bare usage if `node` refers to an import or a module-level function or class, but not a built-in."""
        defining_scope = find_defining_scope(node.id, scope)
        if defining_scope is None:
            bindings = self.module.bindings.get(node.id)
            symbol = self.evaluator.program.find_global(self.module, node.id)
            if symbol is None or symbol.key.startswith("builtins."):
                return
            is_variable = bindings and not isinstance(bindings[-1], (*FUNCTION_NODES, ast.ClassDef))
            if is_variable and symbol.owner is self.module:
                return
        else:
            symbol = defining_scope.imports.get(node.id)
            if symbol is None or defining_scope.vars[node.id] is not symbol.value:
                return
        name = self.aliases.get(node.id, node.id)
        self._record_usage(name, node, "bare", [self.resolver.resolve_symbol(symbol)], scope)

    def handle_call(self, node: ast.Call, callee: Value, arguments: CallArguments, scope: Scope) -> None:
        """Record a mock or a requested implicit `__init__` or `__call__`, and store the call's argument keys.

        The keys are the positional indexes and keyword names of `node`. Nothing is stored if the call has no usage.
        """
        for patched in iter_patched_attributes(self.evaluator, self.module, node, callee, arguments):
            if patched.name in self.names:
                self._record_patch(patched, scope)
        name = python_ast.get_last_name(node.func)
        usage_node: ast.expr = node.func
        for dunder, kind in (("__init__", Class), ("__call__", Instance)) if self.implicit_names else ():
            if dunder in self.implicit_names and any(isinstance(atom, kind) for atom in callee):
                name, usage_node = dunder, node
                self.handle_attribute(node, dunder, callee, scope)
        if pending := self.pending_usages.get((self.aliases.get(name, name), usage_node)):
            count = next((index for index, arg in enumerate(node.args) if isinstance(arg, ast.Starred)), len(node.args))
            pending.arguments = (*range(count), *(keyword.arg for keyword in node.keywords if keyword.arg))

    def _record_patch(self, patched: PatchedAttribute, scope: Scope) -> None:
        """Record `patched` as a mock if its definition is known, or as an ordinary usage if it is a config setting."""
        targets = [self.resolver.resolve_attribute(atom, patched.name) for atom in patched.receiver]
        if named_targets := [target for target in targets if target and target.name]:
            form: UsageForm = "attribute" if patched.is_setting else "mock"
            self._record_usage(patched.name, patched.node, form, named_targets, scope)

    def _record_usage(
        self, name: str, node: ast.expr, form: UsageForm, targets: list[ResolvedTarget], scope: Scope
    ) -> None:
        """Add `targets`, for the current tests, to the usage of `name` at `node`, creating the usage if it is new.

        The first reachable evaluation discards the targets from unreachable code, and later ones from it are ignored.
        """
        pending = self.pending_usages.get((name, node))
        is_reachable = not self.evaluator.call_context.unreachable_depth
        if pending is None or (is_reachable and not pending.is_reachable):
            line = python_ast.get_last_line(node) if isinstance(node, ast.Attribute) else node.lineno
            receiver = node.value if isinstance(node, ast.Attribute) and node.attr == name else None
            root = python_ast.get_root_name(node)
            defining_scope = find_defining_scope(root, scope) if root != "self" else None
            receiver_line = defining_scope.binding_lines.get(root, line) if defining_scope else line
            receiver_name, role = python_ast.get_last_name(receiver), self._classify_role(node)
            pending = _PendingUsage(form, line, receiver_line, receiver_name, role, is_reachable=is_reachable)
            self.pending_usages[name, node] = pending
        if is_reachable == pending.is_reachable:
            for target in targets:
                pending.targets.setdefault(target, {}).update(dict.fromkeys(self.current_tests))

    def _classify_role(self, node: ast.expr) -> UsageRole:
        """Return the role of the usage `node` in the current statement: `raises`, `asserted` or `scaffolding`.

        Where an exception is expected, its class is `asserted`, the raising expression is `raises`, and any other is
        `scaffolding`. Elsewhere a usage is `asserted` if it is in an assertion or a later assertion checks it.
        """
        context = self.evaluator.call_context
        statement = context.current_statement
        if statement and any(node is call.args[0] for call in list_raises_contexts(statement)):
            return "asserted"
        if context.raises_depth:
            return "raises" if _is_expected_to_raise(node, statement) else "scaffolding"
        unit = self.outline.get_unit_at(node.lineno)
        if unit is None or statement is None:
            return "scaffolding"
        function = next((frame for frame in reversed(context.tracked_stack) if not isinstance(frame, ast.Lambda)), None)
        return self._assertion_finder.classify_role(unit.node, function, statement, node)

    def _finalize_usages(self) -> dict[str, list[Usage]]:
        """Return the usages by requested name in line order, adding those on lines that the evaluator skipped."""
        usages: dict[str, list[Usage]] = {name.partition("@")[0]: [] for name in self.search_names}
        for (name, _), pending in self.pending_usages.items():
            if name in usages:
                usages[name].append(self._build_usage(pending))
        visited = {(name, usage.line) for name, group in usages.items() for usage in group}
        for line in self.tracked_lines:
            for name in set(re.findall(r"\.(\w+)", self.module.lines[line - 1])) & usages.keys():
                if (name, line) not in visited and (form := self._detect_unevaluated_usage(name, line)):
                    unit = self.outline.get_unit_at(line)
                    tests = self.outline.find_calling_tests(unit) if unit else ()
                    test_names = tuple(test.test_name or "" for test in tests)
                    usage = self._build_usage(_PendingUsage(form, line, line, "", "scaffolding"))
                    usages[name].append(usage._replace(targets=((UNKNOWN_TARGET, test_names),)))
        return {name: sorted(usages[name.partition("@")[0]], key=lambda item: item.line) for name in self.search_names}

    def _build_usage(self, pending: _PendingUsage) -> Usage:
        """Convert `pending` to an immutable `Usage`, with the source text of its lines."""
        unit = self.outline.get_unit_at(pending.line)
        return Usage(
            line=pending.line,
            form=pending.form,
            code=self._get_line_text(pending.line),
            receiver_line=pending.receiver_line,
            receiver_name=pending.receiver_name,
            targets=tuple((target, tuple(tests)) for target, tests in pending.targets.items()),
            role=pending.role,
            arguments=pending.arguments,
            context_digest=self.outline.get_digest_at(pending.line),
            receiver_code=self._get_line_text(pending.receiver_line) if pending.receiver_line != pending.line else "",
            is_scripted=bool(unit and is_scripted_line(self.outline, unit, pending.line)),
        )

    def _get_line_text(self, line: int) -> str:
        """Return the stripped and truncated text of the 1-based `line`; empty if it is out of range."""
        return "".join(self.module.lines[line - 1 : line]).strip()[:200]

    def _detect_unevaluated_usage(self, name: str, line: int) -> UsageForm | None:
        """Return the form of a usage of `name` on a `line` that the evaluator skipped; None if the line has none.

        It is `attribute` for an access of `.name`, or for any line of a file with a parse error, and `text` for a call
        of `.name` in a string literal that contains Python code.
        """
        if self.module.parse_error:
            return "attribute"
        unit = self.outline.get_unit_at(line)
        for node in _iter_nodes_at_line(unit.node, line) if unit else ():
            if isinstance(node, ast.Attribute) and node.attr == name and node.end_lineno == line:
                return "attribute"
            text = str(node.value) if isinstance(node, ast.Constant) else ""
            if f".{name}(" in text and re.search(r"^\s*(def|import|from) \w", text, re.MULTILINE):
                return "text"
        return None


def _is_expected_to_raise(node: ast.expr, statement: ast.stmt | None) -> bool:
    """Return whether `node` is the expression that `statement` expects to raise, and not one of its arguments."""
    value = getattr(statement, "value", None)
    if isinstance(value, ast.Call) and (index := get_raising_argument_index(python_ast.get_last_name(value))):
        value = next(iter(value.args[index:]), None)
        value = value.body if isinstance(value, ast.Lambda) else value
    return node is value or (isinstance(value, ast.Call) and value.func is node)


def _iter_nodes_at_line(root: ast.AST, line: int) -> Iterator[ast.AST]:
    """Yield `root` and its descendants that span `line`, except annotations, which call nothing."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        annotations = getattr(node, "annotation", None), getattr(node, "returns", None)
        for child in ast.iter_child_nodes(node):
            first_line = get_first_line(child) if isinstance(child, ast.stmt) else getattr(child, "lineno", line)
            if first_line <= line <= getattr(child, "end_lineno", line) and child not in annotations:
                pending.append(child)
