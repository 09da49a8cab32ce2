"""The resolution of `receiver.name` to a target that can be cached and compared with an API."""

from typing import NamedTuple

from npubook.inference.atoms import AMBIGUOUS, Atom, ExternalSymbol
from npubook.inference.callables import BoundCallable, ExternalMethod, NativeCallable
from npubook.inference.evaluator import Evaluator
from npubook.inference.models.stdlib import is_torch_free, may_have_member
from npubook.inference.namespaces import Class, Function, Instance, Module, Super, Symbol, resolve_external_member
from npubook.inference.values import get_type_name
from npubook.inference.wrappers import find_wrapped_symbol
from npubook.model.names import ApiName


class ResolvedTarget(NamedTuple):
    """The definition that a usage refers to. `exact` is false if the receiver may belong to a subclass."""

    name: str
    """The public dotted name; empty for an unknown receiver."""
    key: str = ""
    """The key of the definition, which is the same for every alias."""
    mro_names: tuple[str, ...] = ()
    """The receiver's class and its bases."""
    exact: bool = True
    wrapped_key: str = ""
    """For a wrapper in PyTorch's test framework, the key of the function to which it forwards its arguments."""


UNKNOWN_TARGET = ResolvedTarget("")
AMBIGUOUS_TARGET = ResolvedTarget("", "?")
"""Marks the other targets as alternatives between which static analysis cannot decide."""


def _has_dynamic_field(instance: Instance, name: str) -> bool:
    """Return whether `name` was assigned on `instance`, or a test's class of it registers it as an `nn.Module` does."""
    test_classes = (cls for cls in instance.cls.source_mro if not cls.module.is_library)
    return name in (instance.fields or ()) or any(name in cls.registered_names for cls in test_classes)


class TargetResolver:
    """Converts attributes and symbols to `ResolvedTarget`s with public names."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self._public_names: dict[str, str] = {}

    def resolve_attribute(self, atom: Atom, name: str) -> ResolvedTarget | None:
        """Return the target of `atom.name`: `UNKNOWN_TARGET` if undecidable, None if there is no such attribute.

        `AMBIGUOUS` gives `AMBIGUOUS_TARGET`. A name that a torch module does not define still gets a target, under its
        qualified name.
        """
        if isinstance(atom, Super):
            cls = atom.current_class
            return self._resolve_member(cls, name, Class.find_in_bases(cls.mro[1:], name), True)
        if isinstance(atom, Instance | Class):
            cls = atom if isinstance(atom, Class) else atom.cls
            symbol = self.evaluator.resolve_member(cls, name)
            if symbol is None and isinstance(atom, Instance) and _has_dynamic_field(atom, name):
                return ResolvedTarget(self._format_member_name(cls, name), f"{cls.name}.{name}", cls.mro_names)
            return self._resolve_member(cls, name, symbol, isinstance(atom, Class) or atom.exact)
        if isinstance(atom, Module):
            symbol = self.evaluator.program.find_symbol(atom, name)
            qualified_name = f"{atom.name}.{name}"
            if symbol is None:
                return ResolvedTarget(qualified_name, qualified_name) if atom.is_library else UNKNOWN_TARGET
            return self.resolve_symbol(symbol, qualified_name if atom.is_library else "")
        if isinstance(atom, ExternalSymbol) or (isinstance(atom, NativeCallable) and atom.name.startswith("torch.")):
            member = resolve_external_member(atom.name, name) or f"{atom.name}.{name}"
            return UNKNOWN_TARGET if atom.name == "sys.modules" else ResolvedTarget(member, member)
        if isinstance(atom, ExternalMethod) and is_torch_free(atom.receiver):
            atom = atom.receiver
        if type_name := get_type_name(atom):
            member = resolve_external_member(type_name, name) or f"{type_name}.{name}"
            return ResolvedTarget(member, member) if may_have_member(type_name, name) else None
        if isinstance(atom, Function | BoundCallable) and hasattr(self.resolve_attribute, name):
            return ResolvedTarget(f"builtins.function.{name}", f"builtins.function.{name}")
        return AMBIGUOUS_TARGET if atom is AMBIGUOUS else UNKNOWN_TARGET

    def resolve_symbol(self, symbol: Symbol, written_name: str = "") -> ResolvedTarget:
        """Return the target of the module-level `symbol`, with the symbol's key.

        A symbol of a test file is named `test.<name>`, and any other symbol outside torch by its key. A torch symbol is
        named `written_name`, or by its public name if `written_name` is empty.
        """
        if isinstance(symbol.owner, Module) and not symbol.owner.is_library:
            return ResolvedTarget(f"test.{symbol.name}", symbol.key)
        if not symbol.key.startswith("torch."):
            return ResolvedTarget(symbol.key, symbol.key)
        name = written_name or self.get_public_name(symbol.key)
        wrapped = find_wrapped_symbol(self.evaluator.program, symbol)
        return ResolvedTarget(name, symbol.key, wrapped_key=wrapped.key if wrapped else "")

    def _resolve_member(self, cls: Class, name: str, symbol: Symbol | None, exact: bool) -> ResolvedTarget | None:
        """Return the target of `cls.name`, or None if the member cannot exist.

        `symbol` is the member's definition, or None if the lookup failed. `exact` is false if the receiver may belong
        to a subclass of `cls`. Without `symbol`, the result is `UNKNOWN_TARGET` if `cls` has an opaque base or
        `__getattr__`, or if `exact` is false and `cls` is not native. The target is named after the first public class,
        from the base down, that has the member.
        """
        if symbol is None:
            if cls.has_opaque_base or not (exact or cls.module.is_stub) or cls.find_member("__getattr__"):
                return UNKNOWN_TARGET
            if not any(base.module.is_stub for base in cls.source_mro) and not hasattr(object, name):
                return None
            # Stubs leave out members that the native class has.
            library_base = next((base for base in cls.source_mro if base.module.is_library), cls)
            return ResolvedTarget(self._format_member_name(library_base, name), f"?.{name}", cls.mro_names, exact)
        owner = symbol.owner
        if not isinstance(owner, Class):
            is_public = cls.module.is_library and not cls.module.is_stub and self._is_public(cls)
            public_name = self._format_member_name(cls, name) if is_public else symbol.key
            return ResolvedTarget(public_name, symbol.key, cls.mro_names, exact)
        subclasses = [base for base in reversed(cls.source_mro) if owner in base.mro and base.module.is_library]
        public_class = next((base for base in subclasses if self._is_public(base)), owner)
        return ResolvedTarget(self._format_member_name(public_class, name), symbol.key, cls.mro_names, exact)

    def _is_public(self, cls: Class) -> bool:
        """Return whether `cls` is reachable under a public name."""
        is_deleted = cls.module.is_stub and cls.name.endswith("Base")  # torch's __init__ deletes these
        return not is_deleted and ApiName(self.get_public_name(cls.name)).is_public

    def _format_member_name(self, cls: Class, member: str) -> str:
        """Return the public name of `cls.member`; a class of the tests gets the prefix `test.`."""
        return f"{self.get_public_name(cls.name) if cls.module.is_library else 'test.' + cls.node.name}.{member}"

    def get_public_name(self, key: str) -> str:
        """Return the shortest name under which a parent package exports the definition `key`; otherwise `key`."""
        if key not in self._public_names:
            *packages, name = key.split(".")
            self._public_names[key] = key
            for count in range(1, len(packages)):
                module = self.evaluator.program.get_module(".".join(packages[:count]))
                if module and (name in module.text or "import *" in module.text):
                    symbol = self.evaluator.program.find_symbol(module, name)
                    if symbol and symbol.key == key and name not in module.type_checking_bindings:
                        self._public_names[key] = f"{module.name}.{name}"
                        break
        return self._public_names[key]
