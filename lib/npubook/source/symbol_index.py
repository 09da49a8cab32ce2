"""Looks up names across torch's source, for same-name definitions, name completion and spelling suggestions."""

import ast
import contextlib
import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from npubook.errors import UnreadableFileError
from npubook.inference.atoms import Atom
from npubook.inference.evaluator import Evaluator
from npubook.inference.evaluator.members import build_function
from npubook.inference.namespaces import Class, Function, Instance, Module
from npubook.inference.native_functions import FUNCTIONS_MODULE, TENSOR_BASE_CLASS
from npubook.inference.resolution import TargetResolver
from npubook.model.base import DefinitionLocation
from npubook.model.names import ApiName, is_dunder
from npubook.source.target import ApiTarget, locate_api, resolve_dotted_path
from npubook.util.python_ast import FUNCTION_NODES, get_last_line

MAX_SAME_NAME_COUNT = 12


def get_module_name(path: str) -> str:
    """Return the dotted module name of a source file, such as `torch.nn` for `torch/nn/__init__.py`."""
    return path.partition(".")[0].removesuffix("/__init__").replace("/", ".")


class SymbolIndex:
    """A text index of torch's Python files, so that a lookup by name parses only the modules that can match."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.program = evaluator.program
        self.resolver = TargetResolver(evaluator)
        self.finding_kinds_by_methods: dict[frozenset[ast.AST], set[str]] = {}
        """The cache of `call_graph`: the kinds of the findings that are reachable from a set of methods."""

    @cached_property
    def _file_contents(self) -> dict[str, bytes]:
        """The content of each readable `.py` file and each stub of `torch._C`, by path."""
        tree, contents = self.program.source_tree, {}
        for path in tree.list_paths("torch", (".py", ".pyi", ".pyi.in")):
            if path.endswith(".py") or path.startswith("torch/_C/"):
                with contextlib.suppress(UnreadableFileError):
                    contents[path] = tree.read_bytes(path)
        return contents

    def find_modules_containing(self, text: str, definition_key: str, prefix: str = "") -> Iterator[Module]:
        """Yield the modules that contain `text` followed by a word boundary, and whose name starts with `prefix`.

        The modules and packages that enclose `definition_key` come first, then the others by increasing depth.
        """
        needle = text.encode()
        pattern = re.compile(re.escape(needle) + rb"\b")
        paths = [path for path, content in self._file_contents.items() if needle in content and pattern.search(content)]
        return self._load_modules((path for path in paths if get_module_name(path).startswith(prefix)), definition_key)

    def _find_modules_defining(self, name: str) -> Iterator[Module]:
        """Yield the modules whose text contains `def name` or `class name`, by increasing depth."""
        return self._load_modules(self._paths_by_defined_name.get(name.encode(), ()))

    @cached_property
    def _paths_by_defined_name(self) -> dict[bytes, list[str]]:
        """Return the paths of the files in which each name follows `def` or `class`, by a text search."""
        paths_by_name: dict[bytes, list[str]] = {}
        for path, content in self._file_contents.items():
            for name in {*re.findall(rb"def (\w+)", content), *re.findall(rb"class (\w+)", content)}:
                paths_by_name.setdefault(name, []).append(path)
        return paths_by_name

    def _load_modules(self, paths: Iterable[str], definition_key: str = "") -> Iterator[Module]:
        """Load the modules at `paths` lazily: those that enclose `definition_key` first, then by depth and name."""
        names = list(map(get_module_name, paths))
        names.sort(key=lambda name: (not definition_key.startswith(f"{name}."), name.count("."), name))
        return filter(None, map(self.program.get_module, names))

    def find_same_name_definitions(self, target: ApiTarget) -> list[DefinitionLocation]:
        """Return up to `MAX_SAME_NAME_COUNT` other public definitions with the short name of `target`.

        The list is empty for a dunder name.
        """
        locations: dict[str, DefinitionLocation] = {}
        name, own_keys = target.name, (target.key, target.symbol and target.symbol.key)
        for module in () if is_dunder(name) else self._find_modules_defining(name):
            if len(locations) >= MAX_SAME_NAME_COUNT:
                break
            if not ApiName(module.name).is_public and not module.is_stub and module.name != "torch._tensor":
                continue
            for parent, node in self._iter_definitions(module, name):
                is_tensor_base = isinstance(parent, Class) and parent.name == TENSOR_BASE_CLASS
                receiver = self.evaluator.tensor_value[0] if is_tensor_base else parent
                if (other := self.resolver.resolve_attribute(receiver, name)) and other.key not in own_keys:
                    other_name = self.resolver.get_public_name(other.key) if isinstance(parent, Module) else other.name
                    if ApiName(other_name).is_public and other.key not in locations:
                        lines = (node.lineno, get_last_line(node))
                        locations[other.key] = DefinitionLocation(name=other_name, file=module.path, lines=lines)
        return list(locations.values())[:MAX_SAME_NAME_COUNT]

    def find_method_modules(self, name: str) -> list[str]:
        """Return the names of the modules whose text has an indented `def name(`, except torch's test support."""
        paths = self._paths_by_defined_name.get(name.encode(), ())
        needle = f"    def {name}(".encode()
        names = (get_module_name(path) for path in paths if needle in self._file_contents[path])
        return sorted(module_name for module_name in names if not module_name.startswith("torch.testing."))

    def find_methods(self, name: str, accepts_module: Callable[[str], bool]) -> list[Function]:
        """Return the methods `name` of the top-level classes in the modules whose name satisfies `accepts_module`."""
        modules = filter(None, map(self.program.get_module, filter(accepts_module, self.find_method_modules(name))))
        parents = [parent for module in modules for parent, _ in self._iter_definitions(module, name)]
        classes = (parent for parent in parents if isinstance(parent, Class) and name in parent.bindings)
        return [
            build_function(cls.bindings[name], cls.scope)
            for cls in classes
            if isinstance(cls.bindings[name][-1], FUNCTION_NODES)
        ]

    def _iter_definitions(self, module: Module, name: str) -> Iterator[tuple[Atom, ast.stmt]]:
        """Yield the parent and the statement of each top-level function, class or method called `name` in `module`."""
        for bound_name, nodes in module.bindings.items():
            node = nodes[-1]
            if bound_name == name and isinstance(node, (*FUNCTION_NODES, ast.ClassDef)):
                yield module, node
            if isinstance(node, ast.ClassDef):
                methods = (child for child in node.body if isinstance(child, FUNCTION_NODES) and child.name == name)
                if method := next(methods, None):
                    yield self.evaluator.infer_attribute((module,), bound_name)[0], method

    def complete_name(self, name: str) -> list[str]:
        """Return the full API names that `name` can mean, given that it lacks its `torch.` prefix or its module.

        The result is sorted, and includes private names only if no public name matches. If `torch.<name>` exists, it is
        the only result. Otherwise each definition appears under one name.
        """
        if locate_api(self.evaluator, f"torch.{name}").symbol:
            return [f"torch.{name}"]
        head, _, tail = name.partition(".")
        prefixes = [
            self.resolver.get_public_name(f"{module.name}.{head}")
            for module in self._find_modules_defining(head)
            if isinstance(module.bindings.get(head, [None])[-1], (*FUNCTION_NODES, ast.ClassDef))
        ]
        if tail:
            prefixes += (module for module in map(get_module_name, self._file_contents) if module.endswith(f".{head}"))
        targets = [locate_api(self.evaluator, f"{prefix}.{tail}" if tail else prefix) for prefix in prefixes]
        apis = list({target.key: target.api for target in reversed(targets) if target.symbol}.values())
        return sorted([api for api in apis if ApiName(api).is_public] or apis)

    def correct_case(self, api: str) -> str | None:
        """Return the API that differs from `api` only in the case of its parent components, or None if there is none.

        For example, `torch.fx.tracer.create_arg` becomes `torch.fx.Tracer.create_arg`. An ambiguous component is kept.
        """
        *parts, name = ApiName(api).parts[1:]
        for index, part in enumerate(parts):
            parent = self._resolve_parent(parts[:index])
            if parent and not next(resolve_dotted_path(self.evaluator, parent, [part]), None):
                matches = [member for member in self._list_member_names(parent) if member.lower() == part.lower()]
                parts[index] = matches[0] if len(matches) == 1 else part
        corrected = ".".join(["torch", *parts, name])
        return corrected if corrected != api and locate_api(self.evaluator, corrected).symbol else None

    def suggest_names(self, api: str) -> list[str]:
        """Return existing names similar to the missing `api`: a case correction, close spellings, then completions."""
        parts = ApiName(api if api.startswith("torch.") else f"torch.{api}").parts
        suggestions = [corrected] if (corrected := self.correct_case(".".join(parts))) else []
        for index in range(len(parts) - 1, 0, -1):
            if parent := self._resolve_parent(parts[1:index]):
                members = {name.lower(): name for name in sorted(self._list_member_names(parent), reverse=True)}
                for match in difflib.get_close_matches(parts[index].lower(), members, 3, 0.7):
                    prefix = ".".join([*parts[:index], members[match]])
                    full_name = ".".join([prefix, *parts[index + 1 :]])
                    suggestions.append(full_name if locate_api(self.evaluator, full_name).symbol else prefix)
                break
        suggestions += self.complete_name(".".join(parts[-2:]))[:2] or self.complete_name(parts[-1])[:2]
        return [name for name in dict.fromkeys(suggestions) if name != api and not api.startswith(name + ".")]

    def _resolve_parent(self, parts: Sequence[str]) -> Atom | None:
        """Return the first module, class or object that the attribute names `parts` lead to from `torch`, or None."""
        return next(resolve_dotted_path(self.evaluator, self.program.torch_module, parts), None)

    def _list_member_names(self, parent: Atom) -> set[str]:
        """Return the attribute names of a module, class or instance, including submodules and native operators."""
        parent = parent.cls if isinstance(parent, Instance) else parent
        if isinstance(parent, Class):
            names = {name for base in parent.source_mro for name in base.bindings}
            native_parent = TENSOR_BASE_CLASS if TENSOR_BASE_CLASS in parent.mro_names else ""
        elif isinstance(parent, Module):
            directory = parent.name.replace(".", "/") + "/"
            paths = (path.removeprefix(directory) for path in self._file_contents if path.startswith(directory))
            names = {re.split("[/.]", path)[0] for path in paths} | parent.bindings.keys()
            native_parent = FUNCTIONS_MODULE if parent.name == "torch" else parent.name
        else:
            return set()
        operator_keys = (key.rpartition(".") for key in self.program.operator_schemas)  # too many to wrap in ApiName
        return names | {name for key_parent, _, name in operator_keys if key_parent == native_parent}
