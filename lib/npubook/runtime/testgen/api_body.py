"""The Python functions that implement an API, their syntax trees, and the replacement of their code."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import inspect
import os
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..introspection import unwrap_implementation
from .live_api import LiveApi
from .loop_limits import limit_loops

MAX_HELPER_COUNT = 6
_PLAIN_WORDS = re.compile(r"[A-Za-z](?:[\w ,'`-]|\.(?=[a-z_])){6,58}\w(?!\w)")


def list_plain_phrases(text: str) -> list[str]:
    """Return the runs of several words in `text` that need no escaping in a regular expression, up to any "got"."""
    runs = (re.sub(r",? (but )?got\b.*", "", run) for run in _PLAIN_WORDS.findall(text))
    return [run for run in runs if " " in run]


def is_check_call(name: str) -> bool:
    """Return whether the function `name` is one of torch's replacements of `assert`, such as `torch._check`."""
    return bool(re.search(r"(^|torch\.)_(check|assert)(_(is_size|index|value|type|with))?$", name))


class NodeId(NamedTuple):
    """Identifies a syntax node by the index of its function in `ApiBody.functions` and its index in `ast.walk`."""

    function_index: int
    node_index: int


class BodyFunction:
    """The Python `function` with its `nodes` in the order of `ast.walk`. The first node is its definition."""

    def __init__(self, function: types.FunctionType) -> None:
        """Read and parse the source of `function`. Raises `OSError`, `SyntaxError` or `TypeError` if that fails."""
        self.function, self.code = function, function.__code__
        lines, first_line = inspect.getsourcelines(self.code)
        is_indented = lines[0][0].isspace()
        self._source = "if True:\n" * is_indented + "".join(lines)
        self._line_offset = first_line - 1 - is_indented
        self.nodes = self.parse_nodes()

    def parse_nodes(self) -> list[Any]:
        """Return the nodes of a new syntax tree of the function, with the line numbers of its file."""
        statement = ast.increment_lineno(ast.parse(self._source), self._line_offset).body[0]
        definition = statement.body[0] if isinstance(statement, ast.If) else statement
        if not isinstance(definition, ast.FunctionDef) or definition.name != self.code.co_name:
            raise TypeError(f"{self.code.co_name} is not defined by a def statement")
        definition.decorator_list, definition.returns = [], None
        return list(ast.walk(definition))

    def compile_definition(self, definition: ast.FunctionDef) -> types.CodeType:
        """Return the code of `definition`, a modified tree from `parse_nodes`, with its loops limited."""
        limit_loops(definition)
        # The enclosing scopes reproduce the closure and the name mangling, which ignores the leading underscores of
        # the class name. The dead statement keeps each cell.
        free_names = ", ".join(self.code.co_freevars)
        class_name = ["_", *self.function.__qualname__.split(".")][-2].replace("<locals>", "_")
        module: Any = ast.parse(f"def outer({free_names}):\n    class ___{class_name}: pass")
        definition.body += ast.parse(f"if False: [{free_names}]").body
        module.body[0].body[0].body = [definition]
        flags = self.code.co_flags & __future__.annotations.compiler_flag
        code: types.CodeType = compile(
            ast.fix_missing_locations(module), self.code.co_filename, "exec", flags, dont_inherit=True
        )
        for _ in ("outer", "class", "function"):
            code = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)][-1]
        return code

    def install_code(self, code: types.CodeType) -> None:
        """Make `code` the `__code__` of the function, and clear any cache of its memoizing decorator."""
        self.function.__code__ = code
        owner_name, _, name = self.function.__qualname__.rpartition(".")
        namespace = getattr(self.function.__globals__.get(owner_name), "__dict__", self.function.__globals__)
        member = getattr(namespace.get(name), "__func__", namespace.get(name))
        if inspect.isroutine(member) and hasattr(member, "cache_clear"):
            member.cache_clear()

    def format_location(self, node: Any) -> str:
        """Return `FILE:LINE` for `node`, with the base name of the file."""
        return f"{os.path.basename(self.code.co_filename)}:{node.lineno}"


class ApiBody:
    """The `functions` of `api`: its own, which for a class are the methods that it defines, then its private helpers.

    A native API has none. A helper is a function of the same module or class whose name starts with one underscore.

    Attributes:
        members: For a class, the index in `functions` of each method and property, by name.
        owner: The class that the API is or belongs to, or None.
        settled_survivors: The mutants that survived all candidate cases, on which the selected ones need not run.
        own_count: The number of `functions` that are not helpers.
    """

    def __init__(self, api: LiveApi) -> None:
        """Parse the functions of `api`, and up to `MAX_HELPER_COUNT` helpers, nearest first."""
        self.functions: list[BodyFunction] = []
        self.members: dict[str, int] = {}
        self.settled_survivors: frozenset[object] = frozenset()
        is_class = isinstance(api.raw_object, type)
        self.owner = owner = api.raw_object if is_class else api.owner_class
        for name, member in list(vars(owner).items()) if is_class else [("", api.raw_object)]:
            if self._add_function(member, not is_class) and is_class:
                self.members[name] = len(self.functions) - 1
        if is_class and not self.functions:
            self._add_function(api.raw_object.__init__)
        self.own_count = len(self.functions)
        for function in self.functions:  # breadth first: the list grows
            for helper in _iter_helpers(function, owner):
                if len(self.functions) < self.own_count + MAX_HELPER_COUNT:
                    self._add_function(helper)

    def _add_function(self, member: Any, is_api: bool = False) -> bool:
        """Append the function that `member` wraps, and return True, if it is new and has source.

        It must be torch's own, unless it is the API itself, as a method that `enum` gives a class may be.
        """
        function = unwrap_implementation(member)
        if not (isinstance(function, types.FunctionType) and (is_api or str(function.__module__).startswith("torch"))):
            return False
        with contextlib.suppress(OSError, SyntaxError, TypeError):
            if all(function is not known.function for known in self.functions):
                self.functions.append(BodyFunction(function))
                return True
        return False

    def iter_nodes(self, *node_types: type) -> Iterator[Any]:
        """Yield the nodes of all functions that are instances of `node_types`."""
        return (node for function in self.functions for node in function.nodes if isinstance(node, node_types))

    def mentions(self, pattern: str) -> bool:
        """Return whether the regular expression `pattern` matches a part of a name or a short string of the code."""
        return bool(re.search(pattern, self._words))

    @functools.cached_property
    def _words(self) -> str:
        """The dotted names and the constants without a space in the code, one on each line."""
        texts = map(ast.unparse, self.iter_nodes(ast.Name, ast.Attribute, ast.Constant))
        return "\n".join(text for text in texts if " " not in text)

    def get_node(self, node_id: NodeId) -> Any:
        """Return the syntax node that `node_id` identifies."""
        return self.functions[node_id.function_index].nodes[node_id.node_index]

    def is_internal_assertion(self, node_id: NodeId) -> bool:
        """Return whether `node_id` is an `assert` without a message, on a local variable or in a helper.

        It states an invariant of the implementation, and not a precondition that a caller can rely on.
        """
        node, nodes = self.get_node(node_id), self.functions[node_id.function_index].nodes
        if not isinstance(node, ast.Assert) or node.msg:
            return False
        outer_names = (item for item in nodes if isinstance(item, ast.Name) and item.lineno < node.lineno)
        local_names = {item.id for item in outer_names if isinstance(item.ctx, ast.Store)}
        local_names -= {item.arg for item in nodes if isinstance(item, ast.arg)}
        reads_local = any(getattr(item, "id", None) in local_names for item in ast.walk(node.test))
        return reads_local or node_id.function_index >= self.own_count

    def find_stored_attributes(self) -> frozenset[str]:
        """Return the names of the attributes that the functions assign, delete, index into or call a method of."""
        names = {node.attr for node in self.iter_nodes(ast.Attribute) if not isinstance(node.ctx, ast.Load)}
        containers = [node.value for node in self.iter_nodes(ast.Subscript) if not isinstance(node.ctx, ast.Load)]
        calls = (node.value for node in self.iter_nodes(ast.Expr) if isinstance(node.value, ast.Call))
        containers += (call.func.value for call in calls if isinstance(call.func, ast.Attribute))
        return frozenset(names | {node.attr for node in containers if isinstance(node, ast.Attribute)})

    def find_message_pattern(self, message: str) -> str:
        """Return the first phrase of `message`, long if possible, that a literal of the functions has, or `""`."""
        texts = (node.value for node in self.iter_nodes(ast.Constant) if isinstance(node.value, str))
        runs = (run for text in texts for run in list_plain_phrases(text) if run in message)
        return min(runs, key=lambda run: (len(run) < 16, message.index(run), -len(run)), default="")

    @property
    def is_empty(self) -> bool:
        """Whether the API is a Python function with nothing but a docstring and `pass`."""
        statements = [ast.unparse(node) for node in self.iter_nodes(ast.stmt)][1:]
        return len(self.functions) == 1 and all(text == "pass" or text[0] in "'\"." for text in statements)

    @property
    def always_raises(self) -> bool:
        """Whether the API is a Python function whose last statement is a `raise`, and that has no `return` itself."""
        if self.own_count != 1 or self.members:
            return False
        statements = [node for node in self.functions[0].nodes[0].body if not isinstance(node, ast.FunctionDef)]
        nodes = (node for statement in statements for node in ast.walk(statement))
        has_exit = any(isinstance(node, (ast.Return, ast.Yield)) for node in nodes)
        return bool(statements) and isinstance(statements[-1], ast.Raise) and not has_exit

    @property
    def returns_value(self) -> bool:
        """Whether one of the API's own functions has a `return` with an expression."""
        nodes = (node for function in self.functions[: self.own_count] for node in function.nodes)
        return any(isinstance(node, ast.Return) and node.value for node in nodes)

    @property
    def can_reject(self) -> bool:
        """Whether one of the API's functions has a `raise` or an `assert`."""
        return any(self.iter_nodes(ast.Raise, ast.Assert))

    def restore_code(self) -> None:
        """Give each function its original code."""
        for function in self.functions:
            if function.function.__code__ is not function.code:
                function.install_code(function.code)


def _iter_helpers(function: BodyFunction, owner: type | None) -> Iterator[Any]:
    """Yield the private members of the module of `function`, and of its class `owner`, that it calls by name."""
    for callee in (node.func for node in function.nodes if isinstance(node, ast.Call)):
        match = re.fullmatch(r"(self\.|cls\.)?(_[^\W_]\w*)", ast.unparse(callee))
        if match and match[1]:
            yield inspect.getattr_static(owner, match[2], None)
        elif match:
            helper = function.function.__globals__.get(match[2])
            if getattr(helper, "__module__", None) == function.function.__module__:
                yield helper
