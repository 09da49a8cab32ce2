"""The evaluator's state, grouped by lifetime, its listener interface, and the base class of its layers."""

import ast
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from npubook.inference.atoms import ANY, Value
from npubook.inference.callables import CallArguments
from npubook.inference.models.torch_api import TENSOR_CLASS
from npubook.inference.namespaces import Class, Function, Instance, Module, Scope
from npubook.inference.program import Program
from npubook.inference.protocol import EvaluatorProtocol


class EvaluationListener:
    """Receives the events of evaluation in tracked code. This base class ignores them."""

    module: Module | None = None
    """The tracked module: its functions are evaluated in full whenever tracked code calls them."""
    names: frozenset[str] | None = None
    """The attribute and variable names to report; None reports all."""

    def overlaps_tracked_lines(self, first_line: int, last_line: int) -> bool:
        """Return whether this inclusive range of lines must be evaluated even if it is unreachable or never called.

        The default implementation always returns True.
        """
        return True

    def handle_attribute(self, node: ast.expr, name: str, receiver: Value, scope: Scope) -> None:
        """Handle a read or write of `receiver.name`: explicit, through `getattr`, or implied by an operator."""

    def handle_variable(self, node: ast.Name, scope: Scope) -> None:
        """Handle a read of the variable `node`."""

    def handle_call(self, node: ast.Call, callee: Value, arguments: CallArguments, scope: Scope) -> None:
        """Handle the call `node`, after its callee and arguments are inferred and before the call is evaluated."""


@dataclass(slots=True)
class FileContext:
    """The state that lasts while one listener is set, which is usually the analysis of one file."""

    listener: EvaluationListener
    visited_nodes: set[ast.AST] = field(default_factory=set)
    """The functions entered from reachable code, and the classes whose body was evaluated."""
    cache: dict[object, Value] = field(default_factory=dict)
    """Results that involve a closure or a class of the test file, and so must not outlive the file."""


@dataclass(slots=True)
class CallContext:
    """The state that lasts for one entry point, such as a test, and all the calls that it makes."""

    call_depth: int = 0
    """The number of active calls into untracked code."""
    tracked_stack: list[ast.AST] = field(default_factory=list)
    """The active tracked functions, innermost last."""
    unreachable_depth: int = 0
    """The number of enclosing branches that cannot be taken."""
    raises_depth: int = 0
    """The number of enclosing `assertRaises` blocks and calls."""
    step_count: int = 0
    """The number of tracked statements evaluated so far."""
    current_statement: ast.stmt | None = None
    definitions: list[Function | Class] = field(default_factory=list)
    """The functions and classes that tracked code has defined."""
    cache: dict[object, Value] = field(default_factory=dict)
    """The results of tracked calls, by function and arguments."""


class BaseEvaluator(EvaluatorProtocol):
    """Holds the contexts, and declares the methods of later layers that earlier layers call."""

    def __init__(self, program: Program) -> None:
        """Store `program`, and create empty contexts and caches with a listener that ignores all events."""
        self.program = program
        self.file_context = FileContext(EvaluationListener())
        self.call_context = CallContext()
        self.shared_cache: dict[object, Value] = {}
        """Results that involve only torch, and so are valid for every file."""
        self._name_cache: dict[str, Value] = {}

    @abstractmethod
    def execute_block(self, body: Sequence[ast.stmt], scope: Scope) -> bool:
        """Evaluate the statements `body` in `scope`, and return whether control can reach their end."""

    @abstractmethod
    def assign_target(self, target: ast.expr, value: Value, scope: Scope) -> None:
        """Assign `value` to `target`, which is a name, a tuple or list, an attribute or a subscript."""

    @abstractmethod
    def infer_assigned_field(self, method: Function, instance: Instance, name: str) -> Value:
        """Return the value that `method` assigns to `self.name` when it is called on `instance`."""

    @abstractmethod
    def define_class(self, node: ast.ClassDef, scope: Scope) -> Class:
        """Return the class that the statement `node` defines in `scope`."""

    def resolve_name(self, name: str) -> Value:
        """Return the cached value of the module-level symbol with the qualified `name`; `ANY` if there is none."""
        if name not in self._name_cache:
            module_name, _, short_name = name.rpartition(".")
            module = self.program.get_module(module_name)
            symbol = module and self.program.find_symbol(module, short_name)
            self._name_cache[name] = self.infer_symbol(symbol) if symbol else ANY
        return self._name_cache[name]

    def get_instance(self, name: str, exact: bool = True) -> Value:
        """Return the shared instance of the class `name`, or `ANY`. Unless `exact`, it may be of any subclass."""
        cls = self.resolve_name(name)[0]
        if not isinstance(cls, Class):
            return ANY
        return cls.exact_instance if exact else cls.declared_instance

    @property
    def tensor_value(self) -> Value:
        """Return the shared instance whose class is exactly `torch.Tensor`."""
        return self.get_instance(TENSOR_CLASS)
