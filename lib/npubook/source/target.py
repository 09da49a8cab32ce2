"""Static resolution of an API's dotted name to the symbol that defines it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npubook.inference.atoms import Atom
from npubook.inference.constants import make_external_symbol
from npubook.inference.evaluator import Evaluator
from npubook.inference.namespaces import Class, Instance, Module, Symbol, resolve_external_member
from npubook.inference.values import get_type_name
from npubook.model.names import ApiName


@dataclass(frozen=True)
class ApiTarget:
    """An API name together with the parent and the symbol that it resolves to in torch's source."""

    api: str
    parent: Atom | None = None
    """The module, class or object that contains the last component; None if an earlier component does not resolve."""
    symbol: Symbol | None = None
    """The definition; None if the source does not declare the name."""
    static_key: str | None = None
    """The key from static resolution, set if the live object showed that the definition is a different one."""

    @property
    def api_name(self) -> ApiName:
        return ApiName(self.api)

    @property
    def name(self) -> str:
        """The last component of `api`."""
        return self.api_name.short_name

    @property
    def owner(self) -> Class | None:
        """The class through which the API is accessed, directly or through an instance; None if there is none."""
        cls = self.parent.cls if isinstance(self.parent, Instance) else self.parent
        return cls if isinstance(cls, Class) else None

    @property
    def is_member(self) -> bool:
        """Whether the parent is anything other than a module."""
        return not isinstance(self.parent, Module)

    @property
    def object_name(self) -> str | None:
        """For a member of one particular object, such as a module-level dict, the name of that object."""
        return None if isinstance(self.parent, Module | Class) else self.api_name.parts[-2]

    @property
    def key(self) -> str:
        """Return the definition key that a usage of the API resolves to.

        Without `static_key` and `symbol`, it is `module.name` if the parent is a module, and otherwise `?.name`.
        """
        if self.static_key:
            return self.static_key
        if self.symbol:
            return self.symbol.key
        return f"{self.parent.name}.{self.name}" if isinstance(self.parent, Module) else f"?.{self.name}"


def locate_api(evaluator: Evaluator, api: str) -> ApiTarget:
    """Resolve the dotted name `api` in torch's source. The result's `symbol` is None if the name is not declared."""
    root, *parts = ApiName(api).parts
    if root != "torch" or not parts:
        return ApiTarget(api)
    parents = resolve_dotted_path(evaluator, evaluator.program.torch_module, parts[:-1])
    targets = [ApiTarget(api, parent, _find_member(evaluator, parent, parts[-1])) for parent in parents]
    return next((target for target in targets if target.symbol), targets[0] if targets else ApiTarget(api))


def find_deepest_module(evaluator: Evaluator, api: str) -> str:
    """Return the longest proper prefix of `api` that is a module, from which a test can import the remainder.

    For a name under `torch._C` it is always `torch`.
    """
    parts = ApiName(api).parts
    if parts[1] == "_C":
        return "torch"  # some submodules of torch._C have a stub but cannot be imported
    prefixes = (".".join(parts[:length]) for length in range(len(parts) - 1, 0, -1))
    return next(filter(evaluator.program.get_module, prefixes))


def resolve_dotted_path(evaluator: Evaluator, start: Atom, parts: Sequence[str]) -> Iterator[Atom]:
    """Yield each module, class or object that the attribute names `parts` can lead to from `start`.

    A function may shadow the submodule of the same name, so both the attribute and the submodule are tried.
    """
    if not parts:
        yield start
        return
    name, candidates = parts[0], list(evaluator.infer_attribute((start,), parts[0]))
    if isinstance(start, Class) and (symbol := start.find_member(name)) and not symbol.is_field:
        candidates = list(evaluator.infer_symbol(symbol))
    if isinstance(start, Module) and (submodule := evaluator.program.get_module(f"{start.name}.{name}")):
        candidates.append(submodule)
    for atom in dict.fromkeys(candidates):
        if isinstance(atom, Module | Class | Instance) or get_type_name(atom) not in ("", "builtins.NoneType"):
            yield from resolve_dotted_path(evaluator, atom, parts[1:])


def _find_member(evaluator: Evaluator, parent: Atom, name: str) -> Symbol | None:
    """Return the symbol of the attribute `name` of a module, class or object, or None if `parent` has none."""
    if isinstance(parent, Module):
        return evaluator.program.find_symbol(parent, name)
    if isinstance(parent, Class | Instance):
        return evaluator.resolve_member(parent if isinstance(parent, Class) else parent.cls, name)
    key = resolve_external_member(get_type_name(parent), name)
    return Symbol(key, value=make_external_symbol(key)) if key else None
