"""Lists the public APIs that torch's modules and classes declare."""

import ast
import fnmatch
from collections.abc import Iterator

from npubook.inference.evaluator import Evaluator
from npubook.inference.namespaces import Class, Module, Symbol
from npubook.inference.native_functions import FUNCTIONS_MODULE, TENSOR_BASE_CLASS
from npubook.model.names import ApiName
from npubook.source.symbol_index import get_module_name
from npubook.source.target import locate_api
from npubook.util.python_ast import FUNCTION_NODES


def list_public_apis(evaluator: Evaluator, parent_name: str) -> list[str]:
    """Return the dotted names of the documented public members of the module or class `parent_name`.

    These are the functions and classes that a module exports, or the methods that a class defines itself. `torch` and
    `torch.Tensor` also include their documented native functions. The list is empty for any other kind of name.
    """
    program = evaluator.program
    module = program.get_module(parent_name)
    symbol = None if module else locate_api(evaluator, parent_name).symbol
    cls = evaluator.infer_symbol(symbol)[0] if symbol and symbol.nodes and not symbol.is_field else None
    if module:
        names = [name for name in _list_exported_names(module) if _is_documented(program.find_symbol(module, name))]
    elif isinstance(cls, Class):
        names = [name for name in cls.bindings if _is_documented(cls.get_own_member(name))]
    else:
        return []
    if native_parent := {"torch": FUNCTIONS_MODULE, "torch.Tensor": TENSOR_BASE_CLASS}.get(parent_name):
        names += (key.short_name for key in map(ApiName, program.docstring_signatures) if key.parent == native_parent)
    return [f"{parent_name}.{name}" for name in dict.fromkeys(names) if not name.startswith("_")]


def find_matching_apis(evaluator: Evaluator, pattern: str) -> Iterator[str]:
    """Yield the public APIs that match a glob such as `torch.fx.*`, each definition once, under its shortest name."""
    prefix = pattern.partition("*")[0].partition("?")[0]
    modules = {get_module_name(path) for path in evaluator.program.source_tree.list_paths("torch", ".py")}
    seen_keys = set()
    for module in sorted(modules, key=lambda name: (name.count("."), name)):
        if (f"{module}.".startswith(prefix) or prefix.startswith(f"{module}.")) and ApiName(module).is_public:
            for name in list_public_apis(evaluator, module):
                for api in (name, *(() if name in modules else list_public_apis(evaluator, name))):
                    if fnmatch.fnmatchcase(api, pattern) and (key := locate_api(evaluator, api).key) not in seen_keys:
                        seen_keys.add(key)
                        yield api


def _list_exported_names(module: Module) -> list[str]:
    """Return the names in `__all__`, or else those that `module` defines or, if a package, imports from within."""
    values = [getattr(node, "value", None) for node in module.bindings.get("__all__", ())]
    if items := [item for value in values if isinstance(value, ast.List | ast.Tuple) for item in value.elts]:
        return [str(item.value) for item in items if isinstance(item, ast.Constant)]
    return [name for name, nodes in module.bindings.items() if _is_own_binding(module, nodes[-1])]


def _is_own_binding(module: Module, node: ast.stmt) -> bool:
    """Return whether `node` is not an import, or is a relative or submodule import in the package `module`."""
    if isinstance(node, ast.ImportFrom):
        return module.package == module.name and (node.level > 0 or (node.module or "").startswith(module.name + "."))
    return not isinstance(node, ast.Import)


def _is_documented(symbol: Symbol | None) -> bool:
    """Return whether `symbol` is a function or class with a docstring, or a non-module of `torch._C` without source."""
    if symbol and not symbol.nodes:
        return symbol.key.startswith("torch._C.") and not isinstance((symbol.value or [None])[0], Module)
    nodes = [node for node in symbol.nodes if isinstance(node, (*FUNCTION_NODES, ast.ClassDef))] if symbol else []
    return any(ast.get_docstring(node, clean=False) for node in nodes)
