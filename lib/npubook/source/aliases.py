"""The other names of an API's definition, and the import statements that re-export it."""

import ast
from collections.abc import Iterator

from npubook.inference.namespaces import Class, Module
from npubook.inference.program import Program
from npubook.model.base import SourceLine
from npubook.model.names import ApiName
from npubook.source.api_definition import ApiDefinition
from npubook.source.symbol_index import SymbolIndex
from npubook.source.target import find_deepest_module, locate_api
from npubook.util import python_ast

MAX_IMPORT_DEPTH = 8


def find_aliases_and_exports(
    symbol_index: SymbolIndex, definition: ApiDefinition
) -> tuple[tuple[str, ...], tuple[SourceLine, ...]]:
    """Return the other dotted names of `definition`, and the imports that lead from the API's module to it.

    Private aliases are included only if the API is private too.
    """
    evaluator, api = symbol_index.evaluator, definition.target.api_name
    module_name = find_deepest_module(evaluator, api)
    top_level_name, *members = api.removeprefix(module_name + ".").split(".")
    imports = list(_trace_imports(evaluator.program, evaluator.program.get_module(module_name), top_level_name))
    symbol = locate_api(evaluator, f"{module_name}.{top_level_name}").symbol
    prefixes = [import_name for import_name, _ in imports]
    if symbol and symbol.key.startswith("torch.") and not symbol.key.startswith("torch._C._VariableFunctions"):
        prefixes += symbol_index.resolver.get_public_name(symbol.key), symbol.key
    names = [".".join([prefix, *members]) for prefix in prefixes]
    names += (f"{api.parent}.{name}" for name in _find_assigned_aliases(definition))
    names = [name for name in names if ApiName(name).is_public or not api.is_public]
    aliases = tuple(name for name in dict.fromkeys(names) if name != api and locate_api(evaluator, name).symbol)
    return aliases, tuple(import_line for _, import_line in imports if import_line)


def _trace_imports(program: Program, module: Module | None, name: str) -> Iterator[tuple[str, SourceLine | None]]:
    """Follow `name` from `module` through at most `MAX_IMPORT_DEPTH` `from ... import` statements to its definition.

    Yields:
        For each importing module, the dotted name that the import binds, and the statement reduced to that name. The
        statement is None for a star import under `if TYPE_CHECKING:`, which stands for an export by other code.
    """
    visited = {module}
    for _ in range(MAX_IMPORT_DEPTH):
        symbol = module and program.find_symbol(module, name)
        if not (module and symbol) or symbol.owner is module:
            return
        for node in reversed([*module.bindings.get("*", ()), *module.bindings.get(name, ())]):
            if isinstance(node, ast.ImportFrom) and not _is_typing_import(module, node, name):
                source = (program.resolve_import(node.module or "", module, node.level).value or [None])[0]
                source_name = next((alias.name for alias in node.names if alias.asname == name), name)
                if not isinstance(source, Module) or source in visited:
                    continue
                if node.names[0].name == "*" and source.exports is not None and name not in source.exports:
                    continue
                is_stub_import = source.is_stub and isinstance(symbol.owner, Module) and symbol.owner is not source
                if program.find_symbol(source, source_name) is symbol and not is_stub_import:
                    alias = next(alias for alias in node.names if (alias.asname or alias.name) in (name, "*"))
                    code = ast.unparse(ast.ImportFrom(node.module, [alias], node.level))
                    line = SourceLine(file=module.path, line=node.lineno, code=code)
                    yield f"{module.name}.{name}", None if node in module.type_checking_statements else line
                    module, name = source, source_name
                    visited.add(module)
                    break
        else:
            return


def _is_typing_import(module: Module, node: ast.ImportFrom, name: str) -> bool:
    """Return whether `node` imports `name` by name under `if TYPE_CHECKING:`, which does not export it at run time."""
    return node in module.type_checking_statements and node in module.bindings.get(name, ())


def _find_assigned_aliases(definition: ApiDefinition) -> list[str]:
    """Return the definition's own short name and each `alias` of an `alias = name` in the same module or class.

    The list is empty for a plain attribute, and for a definition that no module or class of torch owns.
    """
    symbol = definition.symbol
    if not symbol or not isinstance(symbol.owner, Module | Class) or definition.kind == "attribute":
        return []
    bindings = symbol.owner.bindings
    values = {name: nodes[-1].value for name, nodes in bindings.items() if isinstance(nodes[-1], ast.Assign)}
    return [symbol.name, *(name for name, value in values.items() if python_ast.get_dotted_name(value) == symbol.name)]
