"""The source of one torch version: module lookup, and the resolution of imports and aliases to definitions."""

import ast
import builtins
import posixpath
import re
import sys
from collections.abc import Sequence
from functools import cache, cached_property

from npubook.inference import native_functions
from npubook.inference.atoms import ANY
from npubook.inference.callables import NativeCallable
from npubook.inference.constants import PLAIN_OBJECT, make_const, make_external_symbol
from npubook.inference.namespaces import Module, Symbol
from npubook.util.files import compute_digest
from npubook.util.python_ast import FUNCTION_NODES, get_dotted_name, get_last_name
from npubook.workspace.trees import Tree

_MODULE_SUFFIXES = ("/__init__.py", ".py", "/__init__.pyi", ".pyi", "/__init__.pyi.in", ".pyi.in")
_DOCSTRING_FILES = {
    "torch/_tensor_docs.py": (native_functions.TENSOR_BASE_CLASS, r'add_docstr_all\(\s*"(\w+)"'),
    "torch/_torch_docs.py": (native_functions.FUNCTIONS_MODULE, r"add_docstr\(\s*torch\.(\w+)"),
}
_NATIVE_MODULES = frozenset(
    f"torch._C._{name}" for name in ("VariableFunctions", "nn", "linalg", "fft", "special", "sparse", "nested")
)


class Program:
    """The modules of the torch source tree `source`, each parsed once, and their symbols."""

    def __init__(self, source: Tree) -> None:
        """Store the torch tree `source`, and record the operator table and docstring files as initial dependencies."""
        self.source_tree = source
        self.dependency_paths = {*native_functions.YAML_PATHS, *_DOCSTRING_FILES}
        """The source files that the results so far may depend on."""
        self._modules: dict[str, Module | None] = {}

    def get_module(self, name: str) -> Module | None:
        """Return the torch module with the dotted `name`, or None if it does not exist."""
        if name not in self._modules:
            self._modules[name] = self._load_module(name)
        return self._modules[name]

    def _load_module(self, name: str) -> Module | None:
        """Create the module `name` from its source, stub or template (empty if native); None if it is missing.

        `torch._VF` gives the module of native functions, to which it forwards every attribute.
        """
        if name == "torch._VF":  # it forwards every attribute
            return self.get_module(native_functions.FUNCTIONS_MODULE)
        stem = name.replace(".", "/")
        # torch.return_types is filled in by native code, so only its stub has the names.
        suffixes = (".pyi", ".py") if name == "torch.return_types" else _MODULE_SUFFIXES
        path = next((stem + suffix for suffix in suffixes if self.source_tree.has_path(stem + suffix)), None)
        if path is None:
            return Module(name, "", str) if name in _NATIVE_MODULES else None
        return Module(name, path, lambda: self._read_source(path))

    @cached_property
    def module_list_digest(self) -> str:
        """A digest of the paths of all of torch's modules and stubs."""
        return compute_digest(repr(self.source_tree.list_paths("torch", (".py", ".pyi", ".pyi.in"))))

    @cached_property
    def operator_schemas(self) -> dict[str, list[native_functions.OperatorSchema]]:
        """The operator schemas of `native_functions.yaml`, by the qualified name of their Python binding."""
        return native_functions.read_operator_schemas(self.source_tree)

    def is_tensor_operator(self, key: str) -> bool:
        """Return whether the binding `key` is an ATen operator whose schema mentions a tensor."""
        return any("Tensor" in schema.text for schema in self.operator_schemas.get(key, ()))

    def _read_source(self, path: str) -> str:
        """Return the text of `path`, with template placeholders replaced by `...`, and record it as a dependency."""
        self.dependency_paths.add(path)
        text = self.source_tree.read_text(path)
        # A git checkout has only the templates of the generated stubs.
        return re.sub(r"\$\{\w+\}", "...", text) if path.endswith(".in") else text

    def resolve_import(self, name: str, importer: Module, level: int = 0) -> Symbol:
        """Return the symbol of the module `name` as imported by `importer`, with `level` leading dots.

        A test file can also import from its own test suite. Any other module is an external symbol or unknown.
        """
        if level:
            package = importer.package.rsplit(".", level - 1)[0]
            name = f"{package}.{name}" if name else package
        root_package = name.partition(".")[0]
        if root_package in ("torch", "functorch") and (module := self.get_module(name)):
            return Symbol(name, value=(module,))
        if root_package == "torch":
            return self.resolve_dotted_name(name) or Symbol(name, value=ANY)
        if importer.find_test_module and (level or root_package not in sys.stdlib_module_names):
            for directory in ("",) if level else (posixpath.dirname(importer.path), "test", ""):
                stem = posixpath.join(directory, name.replace(".", "/"))
                for path in (f"{stem}.py", f"{stem}/__init__.py"):
                    if path != importer.path and (module := importer.find_test_module(path)):
                        return Symbol(name, value=(module,))
        return Symbol(name, value=ANY if level else make_external_symbol(name))

    def resolve_dotted_name(self, name: str, start: Module | None = None) -> Symbol | None:
        """Resolve the dotted `name` through modules, from the globals of `start` or from `torch`; None if it fails.

        If `start` is None, the first component of `name` is taken to be `torch` without being checked.
        """
        first, *rest = name.split(".")
        symbol = self.find_symbol(start, first) if start else Symbol("torch", value=(self.torch_module,))
        for part in rest:
            symbol = symbol and self.find_module_member(symbol, part)
        return symbol

    @cached_property
    def torch_module(self) -> Module:
        """Return the top-level module `torch`, which must exist in the source tree."""
        module = self.get_module("torch")
        assert module
        return module

    def find_module_member(self, parent: Symbol, name: str) -> Symbol | None:
        """Return the member `name` of `parent`, a parsed or external module; None if it is missing or not a module."""
        module = parent.value[0] if parent.value else None
        if isinstance(module, Module):
            return self.find_symbol(module, name)
        if parent.owner is None and parent.value == make_external_symbol(parent.key):
            return Symbol(f"{parent.key}.{name}", value=make_external_symbol(f"{parent.key}.{name}"))
        return None

    def find_symbol(self, module: Module, name: str) -> Symbol | None:
        """Return the definition of `module.name` (a binding, a submodule or a native function), or None."""
        if name not in module.symbols:
            # While the lookup runs, `from . import name` and import cycles see only the submodule.
            module.symbols[name] = fallback = self._find_submodule(module, name)
            symbol = self.resolve_binding(module, name, module.bindings.get(name, ()))
            module.symbols[name] = symbol or fallback or self.find_native_symbol(module.name, name)
            if module.symbols[name] is None:
                del module.symbols[name]
        return module.symbols.get(name)

    def find_global(self, module: Module, name: str) -> Symbol | None:
        """Return the definition of the global `name` in `module`, falling back to the built-ins; None if undefined."""
        if name in module.bindings or not hasattr(builtins, name):
            return self.find_symbol(module, name)
        return _get_builtin_symbol(name)

    def _find_submodule(self, module: Module, name: str) -> Symbol | None:
        """Return the symbol of the submodule `name`; None if it does not exist or `module` is not a package."""
        if module.package != module.name:
            return None
        if module.find_test_module:
            submodule = module.find_test_module(f"{posixpath.dirname(module.path)}/{name}.py")
        else:
            submodule = self.get_module(f"{module.name}.{name}")
        return Symbol(submodule.name, value=(submodule,)) if submodule else None

    def resolve_binding(self, module: Module, name: str, nodes: Sequence[ast.stmt]) -> Symbol | None:
        """Return what the last resolvable statement in `nodes`, or a later star import, binds to `name`; or None."""
        binding_line = nodes[-1].lineno if nodes else 0
        for star in reversed(module.bindings.get("*", ())):
            assert isinstance(star, ast.ImportFrom)
            symbol = self._resolve_star_import(module, star, name) if star.lineno > binding_line else None
            # torch's stub of native functions is star-imported for type checkers only.
            if symbol and not (nodes and symbol.key.startswith(native_functions.FUNCTIONS_MODULE)):
                return symbol
        for count in range(len(nodes), 0, -1):
            node = nodes[count - 1]
            if not isinstance(node, ast.Import | ast.ImportFrom):
                return self._resolve_alias(module, node) or Symbol(f"{module.name}.{name}", module, nodes[:count])
            if symbol := self.resolve_imported_name(module, node, name):
                return symbol
            origin = getattr(node, "module", None) or ""
            if count > 1 and origin.startswith("torch.") and not module.name.startswith("torch"):
                return Symbol(f"{origin}.{name}", value=ANY)  # created at run time; an earlier import is not the same
        return None

    def _resolve_star_import(self, module: Module, star: ast.ImportFrom, name: str) -> Symbol | None:
        """Return the symbol that the star import `star` in `module` binds to `name`; None if it does not bind it."""
        origin = self.resolve_import(star.module or "", module, star.level).value
        source = origin[0] if origin else None
        if not isinstance(source, Module):
            return None
        if source.name == native_functions.FUNCTIONS_MODULE:
            # The operator table answers without the cost of parsing the stub.
            is_defined = f"{source.name}.{name}" in self.operator_schemas or name in source.function_names
            return self.find_symbol(source, name) if is_defined or not source.path else None
        if "*" not in source.bindings and name not in source.bindings:
            return None
        is_exported = not name.startswith("_") if source.exports is None else name in source.exports
        symbol = self.find_symbol(source, name) if is_exported else None
        if symbol and symbol.owner is source and source.path.endswith(".pyi") and not source.is_stub:
            # One stub declares the members that every config module gains at run time, so the key is per module.
            return Symbol(f"{module.name}.{name}", symbol.owner, symbol.nodes)
        return symbol

    def resolve_imported_name(self, module: Module, node: ast.Import | ast.ImportFrom, name: str) -> Symbol | None:
        """Return the symbol that the import statement `node` binds to `name`; None if it cannot be resolved."""
        alias = next(alias for alias in reversed(node.names) if (alias.asname or alias.name.partition(".")[0]) == name)
        if isinstance(node, ast.Import):
            return self.resolve_import(alias.name if alias.asname else name, module)
        return self.find_module_member(self.resolve_import(node.module or "", module, node.level), alias.name)

    def _resolve_alias(self, module: Module, node: ast.stmt) -> Symbol | None:
        """Return the function, class or module that `node` aliases, as in `name = other.name`; otherwise None.

        `_add_docstr(target, ...)` aliases `target`, and an unresolved `name = torch.name` aliases the native function.
        """
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if not (isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(target, ast.Name) and node.value):
            return None
        value = node.value
        if isinstance(node, ast.AnnAssign) and get_last_name(value) != target.id:
            return None  # a variable with an initial value
        if isinstance(value, ast.Call) and get_last_name(value) == "_add_docstr" and value.args:
            value = value.args[0]
        symbol = self.resolve_dotted_name(path, module) if (path := get_dotted_name(value)) else None
        if symbol is None and path == f"torch.{target.id}":  # the native function that this name shadows
            symbol = self.resolve_dotted_name(f"{native_functions.FUNCTIONS_MODULE}.{target.id}")
        is_variable = symbol and symbol.nodes and not isinstance(symbol.nodes[-1], (*FUNCTION_NODES, ast.ClassDef))
        return None if is_variable else symbol

    def find_native_symbol(self, owner: str, name: str) -> Symbol | None:
        """Return `owner.name` if the operator table or torch's docstring files list it, or None. Stubs omit some."""
        if owner not in _NATIVE_MODULES and owner != native_functions.TENSOR_BASE_CLASS:
            return None
        key = f"{owner}.{name}"
        if schemas := self.operator_schemas.get(key):
            return_types = [schema.return_type for schema in schemas]
            returns_tensor = all(text.startswith("Tensor") and "[" not in text for text in return_types)
            return Symbol(key, value=(NativeCallable(key, "Tensor" if returns_tensor else return_types[-1]),))
        if signature := self.docstring_signatures.get(key):
            return Symbol(key, value=(NativeCallable(key, signature.rpartition(" -> ")[2]),))
        return None

    @cached_property
    def docstring_signatures(self) -> dict[str, str]:
        """The first line of the docstring that torch attaches to each native function or Tensor member."""
        signatures: dict[str, str] = {}
        for path, (owner, call_pattern) in _DOCSTRING_FILES.items():
            if self.source_tree.has_path(path):
                pairs = re.findall(call_pattern + r',\s*r?f?"+\s*(.+)', self.source_tree.read_text(path))
                signatures |= {f"{owner}.{name}": line for name, line in pairs}
        return signatures


@cache
def _get_builtin_symbol(name: str) -> Symbol:
    """Return the symbol of the built-in `name`."""
    key, builtin = f"builtins.{name}", getattr(builtins, name)
    if callable(builtin):
        return Symbol(key, value=make_external_symbol(key))
    return Symbol(key, value=make_const(builtin) if name in ("Ellipsis", "NotImplemented") else PLAIN_OBJECT)
