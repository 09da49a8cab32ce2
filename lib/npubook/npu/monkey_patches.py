"""Finds the torch attributes that torch_npu monkey-patches, and its equivalents of `torch.cuda` APIs."""

import ast
import contextlib
import re
from collections.abc import Iterator

from npubook.errors import UnreadableFileError
from npubook.inference.namespaces import collect_bindings
from npubook.model.names import ApiName
from npubook.util import python_ast
from npubook.util.python_ast import get_dotted_name, get_last_name, iter_targets
from npubook.workspace.trees import Tree

TRANSFER_TO_NPU_PATH = "torch_npu/contrib/transfer_to_npu.py"
_EXCLUDED_PATH = re.compile(r"/(testing|tests?|torchair|npugraph_ex|op_plugin)/")
_ASSIGNMENT_PATTERN = re.compile(rb"(?m)^ *(?!self\.)\w+(\.\w+)+ = |setattr\(|_device_wrapper|_patches|_REPLACEMENTS")
_SETTER_FUNCTIONS = ("setattr", "_device_wrapper")

AssignmentRow = tuple[str, str, int, str]
"""The dotted name that is assigned to, and the file, line number and code of the assignment."""


def read_assignments(package: Tree) -> list[AssignmentRow]:
    """Return the assignments to torch's attributes in torch_npu's `package`, skipping tests and unparsable files."""
    assignments: list[AssignmentRow] = []
    for path in package.list_paths("torch_npu", ".py"):
        with contextlib.suppress(UnreadableFileError, *python_ast.PARSE_ERRORS):
            if not _EXCLUDED_PATH.search(path) and _ASSIGNMENT_PATTERN.search(package.read_bytes(path)):
                text = package.read_text(path)
                module, lines = python_ast.parse_module(text), text.split("\n")
                names = _find_assigned_names(module, has_tables="patch" in path or path == TRANSFER_TO_NPU_PATH)
                assignments += ((name, path, line, lines[line - 1].strip()[:160]) for name, line in names)
    return assignments


def _find_assigned_names(module: ast.Module, has_tables: bool) -> Iterator[tuple[str, int]]:
    """Yield the dotted name and line number of each torch attribute that `module` replaces.

    It recognizes assignments, calls of `setattr` and `_device_wrapper` and, if `has_tables`, lists of
    `[name relative to torch, replacement]` pairs.
    """
    statements = list(python_ast.iter_statements(module.body, include_nested=True))
    imports = dict(binding for node in statements for binding in _iter_import_bindings(node))
    constants = {get_dotted_name(node.targets[0]): node.value for node in module.body if isinstance(node, ast.Assign)}

    def resolve_name(node: ast.expr) -> str:
        """Return the dotted name of `node` with its root replaced by the imported name, or removed if not imported."""
        root, dot, attributes = get_dotted_name(node).partition(".")
        return imports.get(root, "") + dot + attributes

    for node in statements:
        value = getattr(node, "value", None)
        attributes = (target for target in iter_targets(node) if isinstance(target, ast.Attribute))
        names = [(resolve_name(attribute), node.lineno) for attribute in attributes]
        if isinstance(value, ast.Call) and len(value.args) > 1 and get_last_name(value) in _SETTER_FUNCTIONS:
            literals = _get_string_literals(constants.get(get_dotted_name(value.args[1]), value.args[1]))
            names += ((f"{resolve_name(value.args[0])}.{name}", node.lineno) for name in literals)
        elif has_tables and isinstance(value, ast.List):
            keys = (row.elts[0] for row in value.elts if isinstance(row, ast.List | ast.Tuple) and len(row.elts) == 2)
            names += ((f"torch.{name}", key.lineno) for key in keys for name in _get_string_literals(key))
        yield from ((name, line) for name, line in names if name.startswith("torch."))


def _get_string_literals(node: ast.expr) -> list[str]:
    """Return the strings in a list or tuple literal, or the value of `node` itself if it is a string literal."""
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    return [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]


def _iter_import_bindings(node: ast.stmt) -> Iterator[tuple[str, str]]:
    """Yield each local name that the absolute import `node` binds, with the dotted name that it refers to.

    It yields nothing for a relative import or any other statement.
    """
    if isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)


def find_npu_equivalent(package: Tree, api: str) -> tuple[str, bool] | None:
    """Find the equivalent of the `torch.cuda` API `api` in torch_npu's `package`.

    Returns:
        The name in `torch_npu.npu` (for a member, that of its class) and whether its module lists it in `__all__`,
        or None if there is no equivalent.
    """
    parts = ["torch_npu", "npu", *ApiName(api).parts[2:]]
    for index in range(len(parts) - 1, 1, -1):
        stem, name = "/".join(parts[:index]), parts[index]
        if path := next(filter(package.has_path, (f"{stem}/__init__.py", f"{stem}.py")), None):
            bindings = collect_bindings(python_ast.parse_module(package.read_text(path)).body, {})
            export_lists = (node.value for node in bindings.get("__all__", ()) if isinstance(node, ast.Assign))
            is_exported = any(name in _get_string_literals(export_list) for export_list in export_lists)
            return (".".join(parts[: index + 1]), is_exported) if is_exported or name in bindings else None
    return None
