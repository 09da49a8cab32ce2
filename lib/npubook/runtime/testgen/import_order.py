"""Merges and sorts the import statements of a generated file, in the default order of isort."""

from __future__ import annotations

import ast
import importlib.machinery
import os
import sys
from collections.abc import Iterable

_STDLIB_PATHS = [os.path.dirname(os.__file__), os.path.join(os.path.dirname(os.__file__), "lib-dynload")]


def _get_section(module: str) -> int:
    """Return the index of the import block of `module`: `__future__`, the standard library, or any other package."""
    package = module.partition(".")[0]
    is_standard = package in sys.builtin_module_names or importlib.machinery.PathFinder.find_spec(
        package, _STDLIB_PATHS
    )
    return 0 if package == "__future__" else 1 if is_standard else 2


def _rank_member(name: str) -> tuple[int, str]:
    """Return the sort key of the imported `name`: constants, then classes, then the other names."""
    return 0 if name.isupper() and len(name) > 1 else 1 if name[0].isupper() else 2, name.lower()


def format_imports(statements: Iterable[str]) -> str:
    """Return `statements` in sorted blocks without duplicates, and with one `from` statement per module."""
    members: dict[tuple[str, str], set[str]] = {}
    lines: set[tuple[int, bool, str, str]] = set()
    for node in ast.parse("\n".join(statements)).body:
        if isinstance(node, ast.Import):
            lines.update(
                (_get_section(item.name), False, item.name.lower(), f"import {ast.unparse(item)}")
                for item in node.names
            )
        elif isinstance(node, ast.ImportFrom):
            for item in node.names:  # an alias or a wildcard has a statement of its own
                key = "." * node.level + (node.module or ""), item.asname or "*" * (item.name == "*")
                members.setdefault(key, set()).add(ast.unparse(item))
    for (module, _), names in members.items():
        statement = f"from {module} import {', '.join(sorted(names, key=_rank_member))}"
        lines.add((_get_section(module), True, module.lower(), statement))
    blocks = ("\n".join(line[-1] for line in sorted(lines) if line[0] == section) for section in range(3))
    return "\n\n".join(filter(None, blocks))
