"""Recognizes the meta functions, decompositions and reference implementations of operators."""

import inspect
import re
from typing import Literal

from npubook.inference.namespaces import Module
from npubook.model.names import ApiName
from npubook.model.purpose import Registration
from npubook.source.api_definition import ApiDefinition
from npubook.source.explanation.relations import read_summary, summarize_docstring
from npubook.source.target import locate_api
from npubook.util.python_ast import get_dotted_name, get_last_name

_DECORATOR_KINDS: dict[str, Literal["meta", "decomposition"]] = {
    "register_meta": "meta",
    "register_decomposition": "decomposition",
}
_REFERENCE_PACKAGE = "torch._refs"
"""Its exported functions and their in-place variants implement the functions and tensor methods of the same names."""
_DOCSTRING_CALLS = {
    "torch": ("torch/_torch_docs.py", r"add_docstr\(\s*torch\.{},"),
    "torch.Tensor": ("torch/_tensor_docs.py", r'add_docstr_all\(\s*"{}",'),
}
"""For the parent of a native function, the file that documents it and the pattern of the text before the docstring."""


def find_registration(definition: ApiDefinition) -> Registration | None:
    """Return the role in which a decorator or the package of references registers `definition`, or None."""
    target, module = definition.target, definition.target.parent
    is_exported = isinstance(module, Module) and not {target.name, target.name.removesuffix("_")}.isdisjoint(
        module.exports or ()
    )
    if is_exported and target.api.startswith(f"{_REFERENCE_PACKAGE}."):
        parent = target.api_name.parent.replace(_REFERENCE_PACKAGE, "torch")
        registration = _add_counterpart(Registration(kind="reference"), definition, parent, target.name)
        if registration.counterpart:
            return registration
    for decorator in getattr(definition.node, "decorator_list", ()):
        if (kind := _DECORATOR_KINDS.get(get_last_name(decorator))) and getattr(decorator, "args", None):
            operators = tuple(map(get_dotted_name, getattr(decorator.args[0], "elts", decorator.args[:1])))
            if operators and all("." in name for name in operators):
                registration = Registration(kind=kind, operators=operators)
                match = re.search(r"\baten\.(\w+)", operators[0])
                return _add_counterpart(registration, definition, "torch", match[1]) if match else registration
    return None


def _add_counterpart(registration: Registration, definition: ApiDefinition, parent: str, name: str) -> Registration:
    """Return `registration` with the public function `name` of the module `parent`, or else that tensor method."""
    for api in map(ApiName, (f"{parent}.{name}", f"torch.Tensor.{name}")):
        if api.is_public and (symbol := locate_api(definition.evaluator, api).symbol):
            is_native = not (symbol.owner and symbol.nodes) or symbol.owner.scope.module.is_stub
            summary = _read_native_summary(definition, api) if is_native else read_summary(symbol.nodes[-1])
            if summary or not registration.counterpart:
                registration = registration.copy_with(counterpart=api, summary=summary)
            if summary:
                break
    return registration


def _read_native_summary(definition: ApiDefinition, api: ApiName) -> str | None:
    """Return the start of the docstring that the source tree of `definition` adds to the native `api`, or None."""
    tree = definition.evaluator.program.source_tree
    path, prefix = _DOCSTRING_CALLS.get(api.parent, ("", ""))
    pattern = prefix.format(api.short_name) + r'\s*r?"""(.*?)"""'
    match = re.search(pattern, tree.read_text(path), re.DOTALL) if path and tree.has_path(path) else None
    summary = summarize_docstring(inspect.cleandoc(match[1]), api.short_name) if match else None
    return summary if summary and "{" not in summary else None
