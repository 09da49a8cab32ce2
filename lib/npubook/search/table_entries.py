"""The entries of PyTorch's OpInfo, ModuleInfo and OptimizerInfo tables, read from source without importing them."""

import ast
import bisect
import functools
import io
import re
import tokenize
from dataclasses import dataclass
from typing import Literal

from npubook.inference.program import Program
from npubook.util.python_ast import get_last_name, parse_module

TableKind = Literal["operator", "module", "optimizer"]

OPERATOR_TABLE_PATH = "torch/testing/_internal/common_methods_invocations.py"
_TABLE_PATHS: dict[str, TableKind] = {
    OPERATOR_TABLE_PATH: "operator",
    "torch/testing/_internal/common_modules.py": "module",
    "torch/testing/_internal/common_optimizers.py": "optimizer",
}
_DEFINITIONS_DIRECTORY = "torch/testing/_internal/opinfo/definitions"
_ENTRY_CLASSES_PATH = "torch/testing/_internal/opinfo/core.py"
_ENTRY_START = re.compile(r"(?:Info|_opinfo)\(\s*(?:#.*\s*)*(?:name=)?(['\"]?)([\w.]+)\1,")
_TABLE_START = re.compile(r"\n(\w+)(?::[^=\n]*)? \+?= ")
_DISABLING_DECORATORS = ("skip", "expectedFailure", "onlyCPU", "onlyCUDA")


@dataclass(frozen=True, eq=False)
class TableEntry:
    """One entry of a table. `text` starts with the entry's constructor call and extends to the next entry."""

    program: Program
    path: str
    line: int
    kind: TableKind
    table: str
    """The name of the top-level list that contains the entry, such as `op_db`."""
    class_name: str
    name: str
    """The `name` of an operator entry, or the expression that names the class of a module or optimizer entry."""
    text: str

    @property
    def location(self) -> str:
        """The `path:line` of the entry."""
        return f"{self.path}:{self.line}"

    @functools.cached_property
    def keywords(self) -> dict[str, ast.expr]:
        """The keyword arguments of the entry's constructor call, by name; empty if the call cannot be parsed."""
        call = _parse_leading_expression(self.text, stop_at_bracket=True)
        return {item.arg: item.value for item in call.keywords if item.arg} if isinstance(call, ast.Call) else {}

    @functools.cached_property
    def aliases(self) -> list[str]:
        """The other names of the operator."""
        match = re.search(r"aliases=[(\[]([^)\]]*)", self.text)
        return re.findall(r"[\w.]+", match[1]) if match else []

    @property
    def variant_name(self) -> str:
        """The entry's name as it occurs in the names of the generated tests."""
        suffix = getattr(self.keywords.get("variant_test_name"), "value", "")
        return "_".join(filter(None, [self.name.removeprefix("torch."), suffix])).replace(".", "_")

    @functools.cached_property
    def classes(self) -> list[ast.ClassDef]:
        """The entry's class and its bases. An operator entry that a factory function builds is an `OpInfo`."""
        known = _index_entry_classes(self.program, _ENTRY_CLASSES_PATH if self.kind == "operator" else self.path)
        classes, name = [], self.class_name if self.class_name in known else "OpInfo"
        while name in known:
            classes.append(known[name])
            name = get_last_name(next(iter(known[name].bases), None))
        return classes

    def find_attribute(self, name: str) -> ast.expr | None:
        """Return the expression that the entry passes for `name`, or else its class's default; None without either."""
        if name in self.keywords:
            return self.keywords[name]
        return next(filter(None, (_find_default(cls, name) for cls in self.classes)), None)

    def get_dtypes_source(self) -> str:
        """Return the source of the entry's `dtypes`, which its factory function may pass; empty if it is unknown."""
        if (node := self.keywords.get("dtypes")) is None:
            factory_source = _index_function_sources(self.program, self.path).get(self.class_name, "")
            if match := re.search(r"(?m)^ {8}dtypes=(.*)", factory_source):
                return match[1]
            node = self.find_attribute("dtypes")
        return ast.unparse(node) if node else ""

    def is_test_disabled(self, class_name: str, method_name: str) -> bool:
        """Return whether the entry skips the test `class_name.method_name`, or expects it to fail, unconditionally.

        A `DecorateInfo` that is limited to some devices or dtypes, or has `active_if`, leaves variants that run.
        """
        return any(cls in (None, class_name) and test in (None, method_name) for cls, test in self._disabled_tests)

    @functools.cached_property
    def _disabled_tests(self) -> list[tuple[object, object]]:
        """The class and method name of each unconditional skip or expected failure; None matches every name."""
        disabled: list[tuple[object, object]] = []
        for item in (item for key in ("skips", "decorators") for item in getattr(self.keywords.get(key), "elts", ())):
            if not (isinstance(item, ast.Call) and get_last_name(item) == "DecorateInfo"):
                disabled += [(None, None)] * (get_last_name(item) in _DISABLING_DECORATORS)
                continue
            arguments = dict(zip(("decorators", "cls_name", "test_name"), item.args, strict=False))
            arguments |= {keyword.arg or "": keyword.value for keyword in item.keywords}
            decorators = getattr(arguments.get("decorators"), "elts", [arguments.get("decorators")])
            is_conditional = arguments.keys() & {"device_type", "dtypes", "active_if"}
            if not is_conditional and any(get_last_name(node) in _DISABLING_DECORATORS for node in decorators):
                cls, test = (getattr(arguments.get(key), "value", None) for key in ("cls_name", "test_name"))
                disabled.append((cls, test))
        return disabled

    def get_function_source(self, keyword: str) -> str:
        """Return the source of the file's top-level functions that the argument `keyword` names, and their callees."""
        functions = _index_function_sources(self.program, self.path)
        source = ast.unparse(self.keywords[keyword]) if keyword in self.keywords else ""
        for _ in range(2):
            source += "".join(functions.get(word, "") for word in sorted(set(re.findall(r"\w+", source))))
        return source


@functools.lru_cache(maxsize=8)
def index_entries(program: Program) -> dict[str, list[TableEntry]]:
    """Return the entries of all tables by name and alias. They are located by a regular expression, without parsing."""
    tree = program.source_tree
    entries: dict[str, list[TableEntry]] = {}
    for path in [*_TABLE_PATHS, *tree.list_paths(_DEFINITIONS_DIRECTORY, ".py")]:
        text = _read_source(program, path)
        tables = list(_TABLE_START.finditer(text))
        table_offsets = [table.start() for table in tables]
        matches = [match for match in _ENTRY_START.finditer(text) if not text.endswith("Decorate", 0, match.start())]
        line, offset = 1, 0
        for match, end in zip(matches, [*(match.start() for match in matches[1:]), len(text)], strict=False):
            line += text.count("\n", offset, match.start())
            offset = match.start()
            prefix = re.split(r"\W", text[max(0, offset - 60) : offset])[-1]
            class_name = prefix + match[0].partition("(")[0]
            name = f"_foreach_{match[2]}" if class_name == "ForeachFuncInfo" else match[2]
            table = tables[index - 1][1] if (index := bisect.bisect(table_offsets, offset)) else ""
            kind = _TABLE_PATHS.get(path, "operator")
            entry = TableEntry(program, path, line, kind, table, class_name, name, prefix + text[offset:end])
            for key in (name, *entry.aliases):
                entries.setdefault(key, []).append(entry)
    return entries


@functools.lru_cache(maxsize=64)
def find_derived_table(program: Program, name: str) -> ast.expr | None:
    """Return the expression that derives the operator table `name`, such as `unary_ufuncs`, from other tables.

    Return None if `name` is not defined in `OPERATOR_TABLE_PATH`, or is a list of entries.
    """
    text = _read_source(program, OPERATOR_TABLE_PATH)
    match = re.search(rf"\n{name}(?::[^=\n]*)? = (?!\[\n\s*(#|\w+Info\())", text)
    return _parse_leading_expression(text[match.end() :], stop_at_bracket=False) if match else None


def _read_source(program: Program, path: str) -> str:
    """Return the text of torch's source file `path`; empty if it does not exist."""
    return program.source_tree.read_text(path) if program.source_tree.has_path(path) else ""


def _parse_leading_expression(text: str, stop_at_bracket: bool) -> ast.expr | None:
    """Parse `text` up to the end of its first logical line or, with `stop_at_bracket`, its first bracket pair.

    Return None if that is not an expression.
    """
    depth = 0
    try:
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            step = (token.string in "([{") - (token.string in ")]}") if token.type == tokenize.OP else 0
            depth += step
            if token.type == tokenize.NEWLINE or (stop_at_bracket and step and not depth):
                row, column = token.end
                lines = text.split("\n", row)[:row]
                return getattr(parse_module("\n".join([*lines[:-1], lines[-1][:column]])).body[0], "value", None)
    except (SyntaxError, tokenize.TokenError):
        pass
    return None


@functools.lru_cache(maxsize=24)
def _index_entry_classes(program: Program, path: str) -> dict[str, ast.ClassDef]:
    """Return the top-level classes of `path`, by name."""
    module = program.get_module(path.removesuffix(".py").replace("/", "."))
    return {node.name: node for node in (module.tree.body if module else ()) if isinstance(node, ast.ClassDef)}


@functools.lru_cache(maxsize=8)
def _index_function_sources(program: Program, path: str) -> dict[str, str]:
    """Return the source text of each top-level function of `path`, by name."""
    matches = re.finditer(r"(?m)^def (\w+).*\n(?:(?:[ \t)#].*)?\n)*", _read_source(program, path))
    return {match[1]: match[0] for match in matches}


def _find_default(cls: ast.ClassDef, name: str) -> ast.expr | None:
    """Return the default of the dataclass field or keyword-only constructor parameter `name` of `cls`, or None."""
    for node in cls.body:
        if isinstance(node, ast.AnnAssign) and get_last_name(node.target) == name:
            return node.value
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            for parameter, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
                if parameter.arg == name:
                    return default
    return None
