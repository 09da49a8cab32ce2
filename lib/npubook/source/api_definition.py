"""The definition that implements an API, with aliases followed and native code recognized."""

import ast
from typing import cast

from npubook.inference.atoms import UNKNOWN
from npubook.inference.callables import NativeCallable
from npubook.inference.constants import PLAIN_OBJECT
from npubook.inference.evaluator import Evaluator
from npubook.inference.evaluator.members import PROPERTY_DECORATORS, build_function
from npubook.inference.namespaces import Class, Function, Module, Symbol
from npubook.model.source import DefinitionKind
from npubook.runtime.protocol import ResolvedObject
from npubook.source.device_data import has_device_data
from npubook.source.symbol_index import SymbolIndex
from npubook.source.target import ApiTarget
from npubook.util import python_ast
from npubook.util.python_ast import FUNCTION_NODES, get_last_name


class ApiDefinition:
    """What the source and the live object show about the definition of an existing API.

    Attributes:
        live_info: The runtime's description of the object; None if it was not inspected.
        live_owner: The class that defines the live object, if it is a member.
        symbol: The symbol that implements the API, after following `name = other` assignments.
        wrapper_name: The last name on the right of the API's assignment, such as `classmethod` for
            `name = classmethod(function)`; empty if the API is not defined by an assignment.
        module: The module that contains `symbol`.
        atom: The inferred value of `symbol`.
        node: The defining statement. For native code it is the declaration in a stub, or None.
        is_class_valued: The API is a class attribute whose value is another class.
        is_external: The definition is outside torch, as for a method inherited from `dict`.
        is_native: The API is implemented in torch's C++ code.
    """

    def __init__(self, symbol_index: SymbolIndex, target: ApiTarget, live_info: ResolvedObject | None) -> None:
        """Follow `target` to its implementing symbol and statement, and determine whether it is native or external.

        `live_info` is the runtime's description of the object, or None to rely on the source alone.
        """
        self.symbol_index = symbol_index
        self.evaluator = evaluator = symbol_index.evaluator
        self.target = target
        self.live_info, self.live_owner = live_info, live_info["owner"] if live_info else None
        self.symbol = symbol = target.symbol and _resolve_alias(evaluator, target.symbol)
        binding = target.symbol.nodes[-1] if target.symbol and target.symbol.nodes else None
        self.wrapper_name = get_last_name(getattr(binding, "value", None))
        self.module = symbol.owner.scope.module if symbol and symbol.owner else None
        self.atom = evaluator.infer_symbol(symbol)[0] if symbol and not symbol.is_field else UNKNOWN
        self.node = node = find_defining_statement(symbol)
        self.is_class_valued = target.is_member and isinstance(node, ast.Assign) and isinstance(self.atom, Class)
        if self.is_class_valued:  # the API is the attribute, not the class
            self.atom = PLAIN_OBJECT[0]
        is_stub = self.module is not None and self.module.is_stub
        is_placeholder = isinstance(node, FUNCTION_NODES) and python_ast.is_placeholder(node)
        package = (self.live_owner or (symbol.key if symbol and not symbol.owner else "torch")).split(".")[0]
        self.is_external = package != "torch" and not package.startswith("pybind11")
        self.is_native = not self.is_external and bool(
            is_stub
            or isinstance(self.atom, NativeCallable)
            or (live_info and live_info["native"] and (node is None or is_placeholder or isinstance(node, ast.Assign)))
            or (not live_info and is_placeholder and has_device_data(target.owner))
            or (live_info and live_info["kind"] == "class" and node is None)
        )
        if self.is_native and not is_stub:
            self.node = None  # a Python placeholder is not the implementation

    @property
    def kind(self) -> DefinitionKind:
        """The kind of object, as the live object shows it or else as inferred from the source."""
        if self.is_class_valued:
            return "attribute"
        if self.live_info:
            return cast(DefinitionKind, self.live_info["kind"])
        if isinstance(self.atom, Class | Module):
            return "class" if isinstance(self.atom, Class) else "module"
        if isinstance(self.atom, Function) and self.atom.decorators & PROPERTY_DECORATORS:
            return "property"
        if isinstance(self.atom, Function | NativeCallable) or self.is_external:
            return "method" if self.target.is_member else "function"
        return "property" if self.is_native and self.target.is_member else "attribute"

    @property
    def needs_no_instance(self) -> bool:
        """Whether the API is a static method, a class method or an attribute assigned outside any method."""
        decorators = {self.wrapper_name, *self.atom.decorators} if isinstance(self.atom, Function) else set()
        is_assigned = isinstance(self.node, ast.Assign) and self.symbol is not None and not self.symbol.is_field
        return bool(decorators & {"staticmethod", "classmethod"}) or (is_assigned and self.kind == "attribute")


def _resolve_alias(evaluator: Evaluator, symbol: Symbol) -> Symbol:
    """Return the symbol of the code that runs when `symbol` is called, which may be `symbol` itself.

    It follows `name = other` and `name = classmethod(other)`, and skips a definition under `if TYPE_CHECKING:`.
    """
    if not (symbol.owner and symbol.nodes) or symbol.is_field:
        return symbol
    owner, node = symbol.owner, symbol.nodes[-1]
    if isinstance(owner, Module) and len(symbol.nodes) > 1 and node in owner.type_checking_statements:
        runtime_nodes = [statement for statement in symbol.nodes if statement not in owner.type_checking_statements]
        is_function = runtime_nodes and isinstance(runtime_nodes[-1], FUNCTION_NODES)
        return Symbol(symbol.key, owner, runtime_nodes) if is_function else symbol
    value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
    if isinstance(value, ast.Call) and get_last_name(value) in ("classmethod", "staticmethod") and value.args:
        value = value.args[0]
    atom = evaluator.infer_expression(value, owner.scope)[0] if value and python_ast.get_dotted_name(value) else None
    if isinstance(atom, Function) and isinstance(atom.node, FUNCTION_NODES) and atom.scope.function is None:
        namespace = atom.scope.owner or atom.scope.module
        if atom.node.name in namespace.bindings:
            return Symbol(atom.name, namespace, namespace.bindings[atom.node.name])
    return symbol


def find_defining_statement(symbol: Symbol | None) -> ast.stmt | None:
    """Return the statement that defines `symbol`, or None if it is not in torch's source.

    For an instance field it is the first assignment; for an overloaded function in a stub, the first current one.
    """
    if symbol is None or not symbol.nodes or symbol.owner is None:
        return None
    if symbol.is_field:
        body = python_ast.iter_statements(getattr(symbol.nodes[0], "body", []))
        return next(node for node in body if symbol.name in map(get_last_name, python_ast.iter_targets(node)))
    if isinstance(symbol.nodes[-1], FUNCTION_NODES):
        function = build_function(symbol.nodes, symbol.owner.scope)
        is_overloaded_stub = symbol.owner.scope.module.is_stub and function.overloads
        node = min(function.overloads, key=_is_legacy_overload) if is_overloaded_stub else function.node
        return node if isinstance(node, ast.stmt) else None
    return symbol.nodes[-1]


def _is_legacy_overload(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Return whether the stub `node` has a deprecated signature of a function, which calls its `input` `self`."""
    return node.col_offset == 0 and any(argument.arg == "self" for argument in node.args.args)
