"""The evaluator's last layer: entry points, such as a test, and the definitions that they leave uncalled."""

import ast
from collections.abc import Callable

from npubook.inference.callables import CallArguments
from npubook.inference.evaluator.context import CallContext, EvaluationListener, FileContext
from npubook.inference.evaluator.statements import StatementEvaluator
from npubook.inference.models import torch_api
from npubook.inference.namespaces import Class, Function, Instance, Scope
from npubook.util import python_ast


class Evaluator(StatementEvaluator):
    """Evaluates entry points for a listener."""

    def set_listener(self, listener: EvaluationListener) -> None:
        """Start new file and call contexts that report to `listener`. Results that involve only torch stay cached."""
        self.file_context, self.call_context = FileContext(listener), CallContext()

    def analyze_entry_point(self, entry_point: Callable[[], object]) -> None:
        """Call `entry_point` in a new call context, then evaluate the functions and classes that it defined.

        Definitions that were already visited or span no tracked line are skipped. A function gets the arguments from
        `infer_entry_arguments` and a reset step count.
        """
        self.call_context = CallContext()
        entry_point()
        for definition in self.call_context.definitions:  # the list grows during iteration
            if isinstance(definition, Class):
                self._analyze_class_body(definition)
            elif definition.node not in self.file_context.visited_nodes and self._is_tracked_node(definition.node):
                self.call_context.step_count = 0
                self.enter_function(definition, self.infer_entry_arguments(definition))

    def _analyze_class_body(self, cls: Class) -> None:
        """Evaluate the body of `cls` as tracked code, once per file and only if it overlaps tracked lines."""
        if cls.node in self.file_context.visited_nodes or not self._is_tracked_node(cls.node):
            return
        self.file_context.visited_nodes.add(cls.node)
        body = Scope(cls.module, cls.scope.parent, owner=cls, is_tracked=True)
        self.execute_block(cls.node.body, body)

    def _is_tracked_node(self, node: ast.stmt | ast.expr) -> bool:
        """Return whether `node` spans a line that the listener tracks."""
        return self.file_context.listener.overlaps_tracked_lines(node.lineno, python_ast.get_last_line(node))

    def infer_entry_arguments(self, function: Function) -> CallArguments:
        """Return the arguments to assume when no call of `function` is seen.

        A callback of a custom autograd function gets the arguments that torch passes. Otherwise all arguments are
        unknown, except that a non-static method gets its class or a new instance of it as the receiver.
        """
        owner = function.scope.owner
        if modeled := torch_api.infer_callback_arguments(self, function):
            return modeled
        if owner is None or "staticmethod" in function.decorators:
            return CallArguments.make_unknown()
        receiver = owner if function.receives_class else Instance(owner, fields={})
        return CallArguments.make_unknown().prepend_positional((receiver,))
