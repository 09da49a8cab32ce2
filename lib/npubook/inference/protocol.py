"""The interface through which models, annotations and narrowing call back into the evaluator."""

import ast
from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol

from npubook.inference.atoms import Value
from npubook.inference.callables import CallArguments
from npubook.inference.namespaces import Scope, Symbol
from npubook.inference.program import Program


class EvaluatorProtocol(Protocol):
    """The queries that code outside the `evaluator` package may make during evaluation."""

    program: Program

    @abstractmethod
    def infer_expression(self, node: ast.expr, scope: Scope) -> Value:
        """Return the value of the expression `node` in `scope`."""

    @abstractmethod
    def infer_call(self, callee: Value, arguments: CallArguments) -> Value:
        """Return the joined results of calling each atom of `callee`; `ANY` if there is no result."""

    @abstractmethod
    def infer_attribute(self, receiver: Value, name: str) -> Value:
        """Return the value of `receiver.name`. Atoms that lack the attribute add nothing: the access raises."""

    @abstractmethod
    def infer_elements(self, value: Value) -> Value:
        """Return the value of the elements that iterating over `value` yields."""

    @abstractmethod
    def infer_symbol(self, symbol: Symbol) -> Value:
        """Return the value that `symbol` is bound to, and cache it in the symbol."""

    @abstractmethod
    def resolve_name(self, name: str) -> Value:
        """Return the class or function of torch that has the qualified name `name`; `ANY` if there is none."""

    @abstractmethod
    def get_instance(self, name: str, exact: bool = True) -> Value:
        """Return the shared instance of the torch class `name`, or `ANY`. Unless `exact`, it may be of any subclass."""

    @property
    @abstractmethod
    def tensor_value(self) -> Value:
        """The shared instance of `torch.Tensor`."""


CallModel = Callable[[EvaluatorProtocol, CallArguments], Value]
"""A function that computes the result of a call in place of the callee's source."""
