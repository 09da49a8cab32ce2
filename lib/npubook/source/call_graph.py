"""The analysis of an API's call graph for evidence of hardware relevance."""

import ast
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from npubook.inference.atoms import UNKNOWN, Atom, ExternalSymbol, Value
from npubook.inference.callables import BoundCallable, CallArguments, NativeCallable
from npubook.inference.evaluator.context import EvaluationListener
from npubook.inference.evaluator.members import PROPERTY_DECORATORS
from npubook.inference.models.torch_api import MODULE_CLASS
from npubook.inference.namespaces import Class, Function, Instance, Module, Scope
from npubook.model.names import ApiName
from npubook.model.source import HardwareFinding, HardwareFindingKind
from npubook.source.device_checks import find_device_checks, names_npu_backend
from npubook.source.device_data import (
    find_type_tested_variables,
    has_device_data,
    infer_tensor_parameters,
    is_module_attribute,
    is_native,
    is_optional_data,
    is_tensor_or_storage,
)
from npubook.source.stubs import classify_stub, is_device_subsystem
from npubook.source.symbol_index import SymbolIndex
from npubook.source.unknown_values import (
    UnknownCallClassifier,
    find_formatted_values,
    find_index_expressions,
    find_overrides,
    is_abstract,
    is_scalar_query,
    is_string_expression,
    may_handle_tensors,
)
from npubook.util.files import compute_digest
from npubook.util.python_ast import FunctionNode, get_dotted_name, get_function_body, get_last_name

MAX_FUNCTION_COUNT = 60
"""The number of functions in an API's summary. Once they show hardware relevance, no others are analyzed."""
MAX_SEARCH_COUNT = 250
"""The number of functions analyzed per API. A larger call graph is never classified as unrelated by reading."""
MAX_FINDING_COUNT = 6
"""The number of findings kept per kind, starting with those closest to the API."""
MAX_HOST_CALL_DEPTH = 2
"""The call depth up to which native code for host values makes an API impure, unless a trial call reaches it."""

_INTROSPECTION_FUNCTIONS = frozenset(
    f"builtins.{name}" for name in ("isinstance", "type", "id", "hasattr", "getattr", "setattr", "callable", "super")
) | {"typing.cast", "weakref.ref"}
_TENSOR_ATTRIBUTES = ("device", "data", "grad", "T")
_METADATA_MEMBERS = frozenset(("size", "shape", "dim", "ndim", "stride", "storage_offset", "layout", "dtype", "numel"))
_FINDING_PRIORITY = {
    "opaque": 0,
    "incidental_call": 1,
    "callback": 2,
    "host_call": 3,
    "unresolved": 4,
    "native_call": 5,
}
"""Each line keeps its finding of highest priority. Unlisted kinds rank highest: they prove hardware relevance."""
_PROOF_PRIORITY = len(_FINDING_PRIORITY)
_CLASS_ATTRIBUTE = re.compile(r"(cls|self\.__class__|[A-Z]\w*)\.\w+")
_ARITHMETIC_DUNDER = re.compile(r"__[ri]?(add|sub|mul|matmul|truediv|floordiv|pow|neg|invert|abs)__")
# Logging, warnings and the protocols by which a mode or subclass takes over a call are not part of an API's behavior.
_IGNORED_NAME = re.compile(
    r"torch\._logging|torch\._utils_internal|_torch_function|handle_sym_dispatch|torch\.overrides\.|\._warn|_log_api_usage"
)
_TRACEBACK_FUNCTION = re.compile(r"\.(gather|symbolize)_tracebacks?$")
_CPU_QUERY = re.compile(r"torch\.(cpu|_C\._cpu)\._is_\w+_supported")

_LocatedNode = ast.expr | ast.stmt


@dataclass(frozen=True)
class CallGraphSummary:
    """The functions that an API can call, the findings in them, and the names of the ATen operators that they use."""

    function_digests: dict[str, str]
    """The digest of the code of each function in the graph, by qualified name."""
    findings: tuple[HardwareFinding, ...]
    """At most `MAX_FINDING_COUNT` per kind, but every `unresolved` one if none proves hardware relevance."""
    operators: tuple[str, ...]
    suspect_findings: tuple[HardwareFinding, ...]
    """The `unresolved` and `native_call` findings that probably involve a device."""


def analyze_call_graph(
    index: SymbolIndex, roots: Iterable[Function], owner: Class | None, is_exhaustive: bool
) -> CallGraphSummary:
    """Follow the calls from `roots`, treating methods as called on `owner`, and return the summary.

    Unless `is_exhaustive`, stop at the first finding that proves hardware relevance. Without such a finding, a call
    with several possible callees is `opaque` if none of them can involve a device, and otherwise `unresolved`.
    """
    walker = _CallGraphWalker(index)
    for function in roots:
        walker.enqueue_root(function, owner)
    walker.walk_graph(is_exhaustive)
    for function, node, candidates in walker.ambiguous_calls:
        kinds = _find_reachable_kinds(index, candidates) if not walker.has_proof else {"unresolved"}
        is_suspect = not kinds <= _FINDING_PRIORITY.keys()
        walker.current_function = function
        is_open = is_suspect or not kinds.isdisjoint(("unresolved", "native_call"))
        is_stub = all(candidate.scope.module.is_stub for candidate in candidates)
        walker.record_finding("unresolved" if is_open else "host_call" if is_stub else "opaque", node, is_suspect)
    return walker.build_summary()


def _find_reachable_kinds(index: SymbolIndex, candidates: list[Function]) -> set[str]:
    """Return the kinds of the findings in the methods `candidates` and in everything that they may call."""
    key = frozenset(candidate.node for candidate in candidates)
    if key not in index.finding_kinds_by_methods:
        walker = _CallGraphWalker(index, follows_candidates=True)
        walker.current_function = candidates[0]
        walker.enqueue_candidates(candidates[0].node, candidates)
        walker.walk_graph(is_exhaustive=False)
        index.finding_kinds_by_methods[key] = {finding.kind for finding in walker.findings.values()}
    return index.finding_kinds_by_methods[key]


@functools.cache
def _compute_code_digest(node: FunctionNode | ast.Lambda, module: Module) -> str:
    """Return a digest of the function's body, ignoring its docstring, comment lines and indentation."""
    body = [] if isinstance(node, ast.Lambda) else get_function_body(node)
    lines = module.lines[(body[0] if body else node).lineno - 1 : node.end_lineno]
    return compute_digest(" ".join(line for line in map(str.strip, lines) if line and line[0] != "#"))[:8]


def _replaces_argument(call: ast.Call, statement: ast.stmt | None) -> bool:
    """Return whether `statement` is `cls.name = wrap(cls.name)`, which wraps a method without calling it."""
    if not (isinstance(statement, ast.Assign) and statement.value is call and call.args):
        return False
    target = get_dotted_name(statement.targets[0])
    return target == get_dotted_name(call.args[0]) and bool(_CLASS_ATTRIBUTE.fullmatch(target))


def _guards_warning(statement: ast.stmt | None) -> bool:
    """Return whether `statement` is an `if` without `else` whose body only warns."""
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    return all(isinstance(node, ast.Expr) and get_last_name(node.value) == "warn" for node in statement.body)


def _is_in_assertion_message(node: ast.expr, statement: ast.stmt | None) -> bool:
    """Return whether `statement` is an `assert` whose message contains `node`."""
    return isinstance(statement, ast.Assert) and statement.msg is not None and node in ast.walk(statement.msg)


class _CallGraphWalker(EvaluationListener):
    """Evaluates functions breadth first, queueing their callees and recording at most one finding per line."""

    def __init__(self, index: SymbolIndex, follows_candidates: bool = False) -> None:
        """Start with an empty queue. With `follows_candidates`, every possible callee of a call is queued."""
        self.index, self.evaluator, self.follows_candidates = index, index.evaluator, follows_candidates
        self.queue: list[tuple[Function, CallArguments]] = []
        self.depths: dict[ast.AST, int] = {}
        """The number of calls between a root and each queued function."""
        self.finding_depths: dict[HardwareFinding, int] = {}
        self.findings: dict[tuple[str, int], HardwareFinding] = {}
        self.suspect_lines: set[tuple[str, int]] = set()
        self.operators: dict[str, None] = {}
        self.ambiguous_calls: list[tuple[Function, _LocatedNode, list[Function]]] = []
        """The calling function, the node and the possible callees of each call that was not followed."""
        self.receivers: dict[ast.AST, Value] = {}
        self.has_proof = False
        self.current_function: Function  # set by `walk_graph` before any callback runs

    def walk_graph(self, is_exhaustive: bool) -> None:
        """Evaluate the queued functions and their callees, replacing the evaluator's listener meanwhile.

        Once a finding proves hardware relevance, it stops: at once, or if `is_exhaustive` after `MAX_FUNCTION_COUNT`
        functions.
        """
        self.evaluator.set_listener(self)
        for count, (function, arguments) in enumerate(self.queue):  # the list grows during iteration
            if self.has_proof and (not is_exhaustive or (count >= MAX_FUNCTION_COUNT and self.depths[function.node])):
                break
            self.current_function = function
            for check in find_device_checks(function.node):
                self.record_finding("device_check", check)
            self.evaluator.analyze_entry_point(lambda: self.evaluator.enter_function(function, arguments))  # noqa: B023
        self.evaluator.set_listener(EvaluationListener())

    def build_summary(self) -> CallGraphSummary:
        """Return the digests, findings and operators.

        Findings that name PrivateUse1 come first. Others are omitted if they are more than one call deeper than the
        nearest proof of hardware relevance, because inference loses precision with each call.
        """
        proof_depths = (
            depth for finding, depth in self.finding_depths.items() if finding.kind not in _FINDING_PRIORITY
        )
        max_depth = min(proof_depths, default=MAX_SEARCH_COUNT) + 1
        findings_by_kind: dict[HardwareFindingKind, list[HardwareFinding]] = {}
        for finding in sorted(self.findings.values(), key=lambda finding: not names_npu_backend(finding.code)):
            if self.finding_depths[finding] <= max_depth or names_npu_backend(finding.code):
                findings_by_kind.setdefault(finding.kind, []).append(finding)
        findings = tuple(
            finding
            for kind, group in findings_by_kind.items()
            for finding in (group if kind == "unresolved" and not self.has_proof else group[:MAX_FINDING_COUNT])
        )
        root_count = sum(not depth for depth in self.depths.values())
        functions = (function for function, _ in self.queue[: max(MAX_FUNCTION_COUNT, root_count)])
        digests = {function.name: _compute_code_digest(function.node, function.scope.module) for function in functions}
        suspects = tuple(finding for location, finding in self.findings.items() if location in self.suspect_lines)
        return CallGraphSummary(digests, findings, tuple(self.operators), suspects)

    def enqueue_root(self, function: Function, owner: Class | None) -> None:
        """Queue `function` with unknown arguments; if it is a method, as called on `owner`."""
        arguments = CallArguments.make_unknown()
        if owner and function.scope.owner and "staticmethod" not in function.decorators:
            arguments = arguments.prepend_positional((owner,) if function.receives_class else owner.exact_instance)
        arguments.keywords = dict.fromkeys(infer_tensor_parameters(function), self.evaluator.tensor_value)
        if function.node not in self.depths:
            self.depths[function.node] = int(self.follows_candidates)
            self.queue.append((function, arguments))

    def enqueue_function(self, function: Function, arguments: CallArguments, node: ast.expr) -> None:
        """Queue `function`, which `node` calls, unless it was visited or is a closure.

        For an abstract function, its overrides are the candidates. A call beyond `MAX_SEARCH_COUNT` is `unresolved`.
        """
        if function.scope.function is not None:
            return
        if is_abstract(function):
            self._analyze_abstract_call(node, function)
        elif function.node in self.depths:
            return
        elif len(self.queue) >= MAX_SEARCH_COUNT:
            self.record_finding("unresolved", node)
        else:
            self.depths[function.node] = self.depths[self.current_function.node] + 1
            self.queue.append((function, arguments))

    def _analyze_abstract_call(self, node: _LocatedNode, function: Function) -> None:
        """Record the call `node` of the abstract `function`, by its declaration and, on `self`, by its overrides."""
        is_on_self = get_dotted_name(getattr(node, "func", None)) == f"self.{function.short_name}"
        is_declared_for_device = classify_stub("", [function.node]) == "device_path"
        if is_scalar_query(function):
            self.record_finding("opaque", node)
        elif is_declared_for_device or may_handle_tensors(function):
            self.record_finding("unresolved", node, is_suspect=True)
        elif is_on_self and (overrides := find_overrides(self.index, function)):
            self.enqueue_candidates(node, overrides)
        else:
            self.record_finding("callback", node)

    def enqueue_candidates(self, node: _LocatedNode, candidates: list[Function]) -> None:
        """Queue the methods `candidates`, one of which `node` may call, or else add the call to `ambiguous_calls`."""
        if not self.follows_candidates:
            self.ambiguous_calls.append((self.current_function, node, candidates))
            return
        for function in candidates:
            if is_native(function):
                self.record_finding(classify_stub(function.name, [function.node], function.scope.owner), node)
            elif is_abstract(function):
                self._analyze_abstract_call(node, function)
            elif len(self.queue) >= MAX_SEARCH_COUNT:
                self.record_finding("unresolved", node)
            else:
                self.enqueue_root(function, function.scope.owner)

    def record_finding(
        self, kind: HardwareFindingKind, node: _LocatedNode, is_suspect: bool = False, native_name: str = ""
    ) -> None:
        """Record a finding of `kind` on the line of `node`, unless that line has one of equal or higher priority.

        `is_suspect` marks a finding that proves nothing as probably involving a device.
        """
        function, module = self.current_function.name, self.current_function.scope.module
        location = module.path, node.lineno
        previous, priority = self.findings.get(location), _FINDING_PRIORITY.get(kind, _PROOF_PRIORITY)
        self.has_proof |= priority == _PROOF_PRIORITY
        if is_suspect:
            self.suspect_lines.add(location)
        if previous is None or priority > _FINDING_PRIORITY.get(previous.kind, _PROOF_PRIORITY):
            code = "".join(module.lines[node.lineno - 1 : node.lineno]).strip()[:160]
            finding = HardwareFinding(
                kind=kind, function=function, file=module.path, line=node.lineno, code=code, native_name=native_name
            )
            self.findings[location] = finding
            self.finding_depths[finding] = self.depths.get(self.current_function.node, 0)

    def _record_native_use(self, node: ast.expr, name: str, stubs: Sequence[ast.AST], owner: Class | None) -> None:
        """Record that `node` uses the native `name`, a member of `owner` if given, with the declarations `stubs`."""
        kind: HardwareFindingKind = classify_stub(name, stubs, owner)
        is_remote = self.depths[self.current_function.node] > MAX_HOST_CALL_DEPTH
        if kind == "host_call" and (is_remote or _TRACEBACK_FUNCTION.search(name)):
            kind = "incidental_call"
        self.record_finding(kind, node, kind == "native_call" and is_device_subsystem(name), name)

    @property
    def _is_in_ignored_code(self) -> bool:
        """Whether the current statement is unreachable or only raises an error."""
        context = self.evaluator.call_context
        return bool(context.unreachable_depth) or isinstance(context.current_statement, ast.Raise)

    @property
    def _has_tensor_return_type(self) -> bool:
        """Whether the current function is annotated to return a tensor, which an unknown attribute may then compute."""
        returns = getattr(self.current_function.node, "returns", None)
        return returns is not None and ast.unparse(returns).strip("'").removeprefix("torch.") == "Tensor"

    def handle_attribute(self, node: ast.expr, name: str, receiver: Value, scope: Scope) -> None:
        """Record findings for `receiver.name` on unknown values, stub modules and instances, except in ignored code."""
        if self._is_in_ignored_code or _is_in_assertion_message(node, self.evaluator.call_context.current_statement):
            return
        self.receivers[node] = receiver
        for atom in receiver:
            if atom is UNKNOWN:
                statement = self.evaluator.call_context.current_statement
                if self._has_tensor_return_type and isinstance(statement, ast.Return):
                    self.record_finding("tensor_op", node)
                elif (
                    name in _TENSOR_ATTRIBUTES
                    or self._has_tensor_return_type
                    or (_ARITHMETIC_DUNDER.fullmatch(name) and self._may_be_tensor_arithmetic(node))
                ):
                    self.record_finding("unresolved" if may_handle_tensors(self.current_function) else "opaque", node)
            elif isinstance(atom, Module) and atom.is_stub and not _IGNORED_NAME.search(name):
                member = self.evaluator.infer_attribute((atom,), name)[0]
                if not isinstance(member, Function | NativeCallable | Class | Module):
                    self._record_native_use(node, f"{atom.name}.{name}", atom.bindings.get(name, ()), None)
            elif has_device_data(atom) and self._is_incidental_tensor_use(node):
                self.record_finding("opaque", node)
            elif isinstance(atom, Instance):
                self._analyze_member_access(node, name, atom)

    def _is_incidental_tensor_use(self, node: ast.expr) -> bool:
        """Return whether the member access `node` involves a tensor only as one of the types that generic code accepts.

        That is an operator on a value with many alternative types, or a callee's read of the metadata of a variable
        whose type it tests. The device counts as metadata if it is only formatted as text.
        """
        if not isinstance(node, ast.Attribute):
            return not is_tensor_or_storage(self.receivers.get(node, ())) and node in self.receivers
        function = self.current_function.node
        is_type_tested = get_dotted_name(node.value) in find_type_tested_variables(function)
        is_metadata = node.attr in _METADATA_MEMBERS or (
            node.attr == "device" and node in find_formatted_values(function)
        )
        return is_metadata and is_type_tested and self.depths[function] > 0

    def _may_be_tensor_arithmetic(self, node: ast.expr) -> bool:
        """Return whether the arithmetic `node` is not a string operation, a slice bound or a counter's `+= 1`."""
        statement = self.evaluator.call_context.current_statement
        is_counter = isinstance(statement, ast.AugAssign) and getattr(statement.value, "value", None) == 1
        operand = statement.value if isinstance(statement, ast.AugAssign) and node is statement.target else node
        is_index = node in find_index_expressions(self.current_function.node)
        return not (is_counter or is_index or is_string_expression(operand))

    def _analyze_member_access(self, node: ast.expr, name: str, instance: Instance) -> None:
        """Record or follow `instance.name` if it involves device data, a property, an operator or native code."""
        symbol = self.evaluator.resolve_member(instance.cls, name)
        is_explicit = isinstance(node, ast.Attribute)
        function = self.evaluator.infer_symbol(symbol)[0] if symbol and not symbol.is_field else None
        if has_device_data(instance) and (name == "device" or not is_explicit):
            self.record_finding("device_path" if is_explicit else "tensor_op", node)
        elif isinstance(function, Function) and (function.decorators & PROPERTY_DECORATORS or not is_explicit):
            self._analyze_call(node, function, CallArguments.make_unknown().prepend_positional((instance,)))
        elif not isinstance(function, Function) and symbol and symbol.owner and symbol.owner.scope.module.is_stub:
            if has_device_data(instance):
                self.record_finding("tensor_op", node)
            else:
                self._record_native_use(node, symbol.key, symbol.nodes, instance.cls)

    def handle_call(self, node: ast.Call, callee: Value, arguments: CallArguments, scope: Scope) -> None:
        """Analyze the call of each atom of `callee`, unless the statement is unreachable or a `raise`."""
        is_on_tensor = any(map(has_device_data, self.receivers.get(node.func, ())))
        if self._is_in_ignored_code or (is_on_tensor and self._is_incidental_tensor_use(node.func)):
            return
        if _replaces_argument(node, self.evaluator.call_context.current_statement):
            arguments = CallArguments.make_unknown()
        is_undeclared = isinstance(node.func, ast.Attribute) and is_module_attribute(callee)
        for atom in callee:
            self._analyze_call(node, UNKNOWN if is_undeclared and isinstance(atom, Instance) else atom, arguments)

    def _is_incidental_call(self, name: str) -> bool:
        """Return whether `name` is a root's test for an override, or a CPU query that only decides on a warning."""
        if _CPU_QUERY.fullmatch(name):
            return _guards_warning(self.evaluator.call_context.current_statement)
        return "._has_torch_function" in name and not self.depths[self.current_function.node]

    def _analyze_call(self, node: ast.expr, atom: Atom, arguments: CallArguments) -> None:
        """Record the finding for calling `atom` at `node`, or queue the callee if it has Python source.

        Nothing is recorded for logging and `__torch_function__` helpers, external functions that take no tensor or
        storage, and container methods. The name of a called ATen operator is added to `operators`.
        """
        while isinstance(atom, BoundCallable):
            arguments, atom = arguments.prepend_positional(*atom.arguments.positional), atom.callee
        takes_data = any(map(is_tensor_or_storage, arguments.positional))
        name = atom.name if isinstance(atom, Function | NativeCallable | Class) else ""
        if self._is_incidental_call(name):
            self.record_finding("incidental_call", node, native_name=name)
        elif _IGNORED_NAME.search(name):
            return
        elif isinstance(atom, Class):
            self._analyze_constructor_call(node, atom, arguments)
        elif isinstance(atom, NativeCallable) or (isinstance(atom, Function) and is_native(atom)):
            is_operator = self.evaluator.program.is_tensor_operator(atom.name)
            returns_data = is_tensor_or_storage(self.evaluator.infer_call((atom,), arguments))
            if is_operator:
                self.operators[ApiName(atom.name).short_name] = None
            declared = (atom.overloads or [atom.node], atom.scope.owner) if isinstance(atom, Function) else ((), None)
            is_tensor_op = is_operator or atom.name.startswith("torch.ops.") or returns_data or takes_data
            if is_tensor_op:
                self.record_finding("tensor_op", node)
            else:
                self._record_native_use(node, atom.name, *declared)
        elif isinstance(atom, Function):
            self.enqueue_function(atom, arguments, node)
        elif isinstance(atom, ExternalSymbol):
            is_certain = any(is_tensor_or_storage(value) and is_optional_data(value) for value in arguments.positional)
            if is_certain and atom.name not in _INTROSPECTION_FUNCTIONS:
                self.record_finding("tensor_op" if atom.name.startswith(("builtins.", "copy.")) else "unresolved", node)
        elif isinstance(atom, Instance):
            method = "forward" if MODULE_CLASS in atom.cls.mro_names else "__call__"
            for callee in () if has_device_data(atom) else self.evaluator.infer_attribute((atom,), method):
                if not isinstance(callee, Instance):
                    self._analyze_call(node, callee, arguments)
        elif atom is UNKNOWN:
            self._analyze_unknown_call(node, takes_data)

    def _analyze_unknown_call(self, node: ast.expr, takes_data: bool) -> None:
        """Record the call `node` of an unknown callee. `takes_data` says whether it receives a tensor or storage."""
        receiver = self.receivers.get(getattr(node, "func", node), ())
        classes = (base for atom in receiver if isinstance(atom, Instance) for base in atom.cls.source_mro)
        result = UnknownCallClassifier(self.index, self.current_function).classify_call(node)
        native_class = next((cls for cls in classes if cls.module.is_stub and not has_device_data(cls)), None)
        if native_class and result not in (None, "callback", "tensor_op"):  # a method that the stub omits
            self._record_native_use(node, f"{native_class.name}.{get_last_name(node)}", (), native_class)
        elif takes_data and result not in (None, "callback", "tensor_op"):
            self.record_finding("unresolved", node, is_suspect=True)
        elif isinstance(result, list):
            self.enqueue_candidates(node, result)
        elif result:
            self.record_finding(result, node)
            if result == "tensor_op":
                self.operators[get_last_name(node)] = None

    def _analyze_constructor_call(self, node: ast.expr, cls: Class, arguments: CallArguments) -> None:
        """Record a finding if `cls` holds device data or has a native base, and queue its Python initializers."""
        if has_device_data(cls):
            self.record_finding("tensor_op", node)
        elif native := next((base for base in cls.source_mro if base.module.is_stub), None):
            self._record_native_use(node, native.name, [native.node], native)
        for name in ("__init__", "__post_init__"):
            symbol = cls.find_member(name)
            function = self.evaluator.infer_symbol(symbol)[0] if symbol else None
            if isinstance(function, Function) and not function.scope.module.is_stub:
                self.enqueue_function(function, arguments.prepend_positional(cls.exact_instance), node)
