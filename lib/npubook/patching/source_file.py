"""Text edits on an upstream test file. Every line that is not edited stays byte for byte the same."""

import ast
import functools
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from npubook.inference.namespaces import Module
from npubook.model.patch import EditKind
from npubook.runtime.instrumentation.pruning import prune_tests
from npubook.search.test_outline import FileOutline
from npubook.util import lint
from npubook.util.python_ast import (
    FUNCTION_NODES,
    get_dotted_name,
    get_first_line,
    get_last_line,
    get_last_name,
    parse_module,
)

NPU_LITERAL = '"npu"'
HAS_NPU = "HAS_NPU"
NPU_OR_CPU = "NPU_OR_CPU"
NPU_OR_CUDA = "NPU_OR_CUDA"
HCCL_OR_NCCL = "HCCL_OR_NCCL"
FLOAT_OR_DOUBLE = "FLOAT_OR_DOUBLE"
_CONSTANT_VALUES = {
    NPU_OR_CPU: ('"npu"', '"cpu"'),
    NPU_OR_CUDA: ('"npu"', '"cuda"'),
    HCCL_OR_NCCL: ('"hccl"', '"nccl"'),
    FLOAT_OR_DOUBLE: ("torch.float", "torch.double"),
}
"""The value of each constant that edits may use, with and without an NPU."""
_NPU_AVAILABLE_EXPRESSION = 'hasattr(torch, "npu") and torch.npu.is_available()'
DECORATOR_MODULE = "torch.testing._internal.common_device_type"
Position = tuple[int, int]
"""A 1-based line number and a 0-based UTF-8 byte offset in that line."""


@dataclass(frozen=True, order=True)
class TextEdit:
    """The replacement of the text from `start` to `end` with `text`."""

    start: Position
    end: Position
    text: str
    kind: EditKind
    required_imports: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Each module and name that `text` needs. A name from torch_npu is imported only if an NPU is available."""
    npu_statement: str = field(default="", compare=False)
    """A statement to execute after the imports if an NPU is available."""


def get_end_position(node: ast.expr | ast.keyword) -> Position:
    """Return the position after the last byte of `node`."""
    return node.end_lineno or 0, node.end_col_offset or 0


def replace_node(node: ast.expr, text: str, kind: EditKind) -> TextEdit:
    """Return an edit that replaces `node` with `text`."""
    return TextEdit((node.lineno, node.col_offset), get_end_position(node), text, kind)


def require_import(edit: TextEdit, module: str, name: str) -> TextEdit:
    """Return `edit` with the requirement that `name`, which may have an `as` clause, is imported from `module`."""
    return replace(edit, required_imports=((module, name),))


def insert_text(position: Position, text: str, kind: EditKind) -> TextEdit:
    """Return an edit that inserts `text` at `position`."""
    return TextEdit(position, position, text, kind)


def _find_classes(node: ast.AST) -> Iterator[ast.ClassDef]:
    """Yield the class definitions at any depth inside `node`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield child
        if not isinstance(child, ast.expr):
            yield from _find_classes(child)


class UpstreamTestFile:
    """A parsed upstream test file, and the test `Class.method` in it that is being adapted.

    `class_node` and `function_node` are None if the file does not define them.
    """

    __test__ = False

    def __init__(self, text: str, test: str) -> None:
        """Parse the source `text` without its other tests, and locate `test`, a `Class.method` or function name.

        The last definition is used; `class_node` and `function_node` are None if there is none. Parse errors propagate.
        """
        self.text = text
        self.lines = text.encode().split(b"\n")
        class_name, method = ["", *test.split(".")][-2:]
        self.tree = prune_tests(text, [method], parse_module)
        self.classes = list(_find_classes(self.tree))
        self.class_node = next((node for node in reversed(self.classes) if node.name == class_name), None)
        methods = [node for node in (self.class_node or self.tree).body if getattr(node, "name", "") == method]
        self.function_node = methods[-1] if methods and isinstance(methods[-1], ast.FunctionDef) else None

    @functools.cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Return the parent of each node of `tree`; the root has no entry."""
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @functools.cached_property
    def _outline(self) -> FileOutline:
        """The outline of the whole file, including the tests that `tree` omits."""
        return FileOutline(Module("", "", lambda: self.text))

    def is_inside_test(self, edit: TextEdit) -> bool:
        """Return whether `edit` starts within the test function, including its decorators."""
        assert self.function_node
        return get_first_line(self.function_node) <= edit.start[0] <= get_last_line(self.function_node)

    def is_in_shared_code(self, edit: TextEdit) -> bool:
        """Return whether `edit` is outside the test function and the definitions that only this test uses."""
        assert self.function_node
        if self.is_inside_test(edit):
            return False
        unit = self._outline.get_unit_at(edit.start[0])
        calling_tests = self._outline.find_calling_tests(unit) if unit else []
        return [test.node.lineno for test in calling_tests] != [self.function_node.lineno]

    def iter_ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes that enclose `node`, the innermost first."""
        while node in self.parents:
            yield (node := self.parents[node])

    def get_source(self, node: ast.expr) -> str:
        """Return the source text of `node`."""
        last_line, last_column = get_end_position(node)
        lines = [*self.lines[node.lineno - 1 : last_line - 1], self.lines[last_line - 1][:last_column]]
        return b"\n".join(lines)[node.col_offset :].decode()

    def find_argument_end(self, call: ast.Call, argument: ast.expr | ast.keyword) -> Position:
        """Return the position after `argument`, the last one of `call`, including any parentheses around it."""
        position = (first_line, first_column) = get_end_position(argument)
        last_line, last_column = get_end_position(call)
        for line_number in range(first_line, last_line + 1):
            start = first_column if line_number == first_line else 0
            stop = last_column - 1 if line_number == last_line else None
            code = self.lines[line_number - 1][start:stop].partition(b"#")[0]
            if b")" in code:
                position = line_number, start + code.rindex(b")") + 1
        return position

    def find_test_classes(self) -> list[ast.ClassDef]:
        """Return the test's class, followed by its direct and indirect bases in the file."""
        classes = [self.class_node] if self.class_node else []
        for class_node in classes:  # the loop appends to `classes`
            bases = set(map(get_last_name, class_node.bases))
            classes += [node for node in self.classes if node.name in bases and node not in classes]
        return classes

    def find_tables(self) -> list[ast.Assign]:
        """Return the module-level assignments to the names that the test and its helpers use."""
        assert self.function_node
        nodes = (node for scope in (self.function_node, *self.find_helpers()) for node in ast.walk(scope))
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        assignments = (node for node in self.tree.body if isinstance(node, ast.Assign))
        return [node for node in assignments if get_dotted_name(node.targets[0]) in names]

    def find_helpers(self) -> list[ast.AST]:
        """Return `setUp` and the file's functions, classes and methods that the test transitively uses by name."""
        assert self.function_node
        classes = self.find_test_classes()[::-1]  # an override replaces the definition of a base
        members = [node for body in (self.tree.body, *(scope.body for scope in classes)) for node in body]
        definitions = [node for node in members if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        unvisited = {node.name: node for node in definitions if node not in (*classes, self.function_node)}
        visited: list[ast.AST] = [self.function_node, *([unvisited.pop("setUp")] if "setUp" in unvisited else [])]
        for definition in visited:  # the loop appends to `visited`
            for node in ast.walk(definition):
                is_self_member = isinstance(node, ast.Attribute) and get_dotted_name(node.value) == "self"
                if (is_self_member or isinstance(node, ast.Name)) and get_last_name(node) in unvisited:
                    visited.append(unvisited.pop(get_last_name(node)))
        return visited[1:]

    def apply_edits(self, edits: Iterable[TextEdit]) -> str:
        """Return the file's text with `edits` applied, the imports and constants that they need added, and new lint
        violations fixed.
        """
        unique_edits, lines = set(map(self._inline_flag, edits)), list(self.lines)
        for edit in sorted([*unique_edits, *self._build_preamble_edits(unique_edits)], reverse=True):
            (first_line, first_column), (last_line, last_column) = edit.start, edit.end
            prefix, suffix = lines[first_line - 1][:first_column], lines[last_line - 1][last_column:]
            lines[first_line - 1 : last_line] = [prefix + edit.text.encode() + suffix]
        return lint.fix_new_violations(b"\n".join(lines).decode(), self.text)

    @functools.cached_property
    def _leading_imports(self) -> list[ast.Import | ast.ImportFrom]:
        """The module-level imports that precede the first function or class."""
        statements = itertools.takewhile(
            lambda node: not isinstance(node, (*FUNCTION_NODES, ast.ClassDef)), self.tree.body
        )
        return [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]

    def _inline_flag(self, edit: TextEdit) -> TextEdit:
        """Return `edit` with `HAS_NPU` expanded if it is among the imports, where a definition would violate E402."""
        if edit.kind == "cuda_guard" and any(node.lineno > edit.start[0] for node in self._leading_imports):
            return replace(edit, text=edit.text.replace(HAS_NPU, f"({_NPU_AVAILABLE_EXPRESSION})"))
        return edit

    def _build_preamble_edits(self, edits: set[TextEdit]) -> Iterator[TextEdit]:
        """Yield the edits that add the imports and constants which `edits` need and the file lacks."""
        dependent_edits = (edit for edit in edits if edit.text and _NPU_AVAILABLE_EXPRESSION not in edit.text)
        first_edited_line = min((edit.start[0] for edit in dependent_edits), default=len(self.lines))
        imports = [node for node in self._leading_imports if node.lineno < first_edited_line]
        imported_names = {alias.asname or alias.name.partition(".")[0] for node in imports for alias in node.names}
        line_after_import = {getattr(node, "module", None): get_last_line(node) + 1 for node in imports}
        preamble_line = get_last_line(imports[-1]) + 1 if imports else get_first_line(self.tree.body[0])
        ordinary_imports = (node for node in imports if getattr(node, "module", None) != "__future__")
        first_import_line = next((node.lineno for node in ordinary_imports), preamble_line)
        npu_statements = []
        for module, name in sorted({pair for edit in edits for pair in edit.required_imports}):
            statement = f"from {module} import {name}"
            if module.startswith("torch_npu"):
                npu_statements.append(statement + "  # noqa: F401" * (name == "transfer_to_npu"))
            elif name not in imported_names:
                default_line = preamble_line if module.startswith("torch") else first_import_line
                yield insert_text((line_after_import.get(module, default_line), 0), f"{statement}\n", "dtypes")
        npu_statements += sorted({edit.npu_statement for edit in edits} - {""})
        new_text = " ".join(edit.text for edit in edits)
        needs_flag = bool(npu_statements) or HAS_NPU in new_text
        if statements := self._list_missing_statements(new_text, npu_statements, needs_flag):
            if needs_flag and (flag_definition := re.search(f"(?m)^{HAS_NPU} = ", self.text)):
                preamble_line = self.text.count("\n", 0, flag_definition.start()) + 2
            torch_import = "" if "torch" in imported_names else "import torch\n"
            yield insert_text((preamble_line, 0), "\n".join([torch_import, *statements, ""]), "transfer_to_npu")

    def _list_missing_statements(self, new_text: str, npu_statements: list[str], needs_flag: bool) -> list[str]:
        """Return the definitions of the constants in `new_text`, and `npu_statements` under a condition.

        `needs_flag` adds the definition of `HAS_NPU`. What a previous npubook patch of the file added is omitted.
        """
        condition = HAS_NPU if needs_flag else _NPU_AVAILABLE_EXPRESSION
        values = {HAS_NPU: _NPU_AVAILABLE_EXPRESSION} if needs_flag else {}
        for name, (npu_value, other_value) in _CONSTANT_VALUES.items():
            values |= {name: f"{npu_value} if {condition} else {other_value}"} if name in new_text else {}
        statements = [f"{name} = {value}" for name, value in values.items() if f"\n{name} = " not in self.text]
        blocks = [textwrap.indent(statement, "    ") for statement in npu_statements]
        if missing_blocks := [block for block in blocks if f"\n{block}\n" not in self.text]:
            statements += [f"if {HAS_NPU}:", *missing_blocks]
        return statements
