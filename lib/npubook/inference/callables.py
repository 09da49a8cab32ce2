"""The abstract arguments of a call, and the callable atoms that have no source code of their own."""

from __future__ import annotations

from dataclasses import dataclass, field

from npubook.inference.atoms import ANY, Atom, Value


@dataclass(slots=True, eq=False)
class CallArguments:
    """The values of the arguments of one call, and the line of the call (0 if unknown)."""

    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    varargs: Value = ()
    """The value of any further positional arguments, if their number is unknown."""
    has_unknown_kwargs: bool = False
    """Whether there may be keyword arguments besides `keywords`."""
    line: int = 0

    @classmethod
    def make_unknown(cls) -> CallArguments:
        """Return the arguments of a call about which nothing is known."""
        return cls(varargs=ANY, has_unknown_kwargs=True)

    def get_value(self, index: int, name: str = "") -> Value:
        """Return the positional argument at `index`, else the keyword argument `name`, else `varargs`, else `ANY`."""
        if index < len(self.positional):
            return self.positional[index]
        return self.keywords.get(name) or self.varargs or ANY

    def prepend_positional(self, *values: Value) -> CallArguments:
        """Return a copy with `values` inserted before the positional arguments."""
        positional = [*values, *self.positional]
        return CallArguments(positional, self.keywords, self.varargs, self.has_unknown_kwargs, self.line)

    def drop_positional(self, count: int) -> CallArguments:
        """Return a copy without the first `count` positional arguments."""
        return CallArguments(self.positional[count:], self.keywords, self.varargs, self.has_unknown_kwargs, self.line)


@dataclass(slots=True, eq=False)
class BoundCallable(Atom):
    """A callable with some arguments already bound: a bound method or a `functools.partial`."""

    callee: Atom
    arguments: CallArguments


@dataclass(slots=True, eq=False)
class NativeCallable(Atom):
    """A native callable of torch that has neither Python source nor a stub."""

    name: str
    return_type: str = ""
    """The return type in its schema or docstring; `?` for an operator whose schema is not known."""


@dataclass(slots=True, eq=False)
class ExternalMethod(Atom):
    """A method of an object outside torch, such as `[].append`."""

    receiver: Atom
    name: str
