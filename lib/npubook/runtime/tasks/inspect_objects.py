"""Task: resolve dotted names to live objects and describe them."""

from __future__ import annotations

import contextlib
import inspect
import os
import re

from .. import audit_hook, introspection
from ..introspection import format_root_cause, get_qualified_name
from ..protocol import INSPECT_OBJECTS, InspectObjectsRequest, ObjectInfoByName, ResolvedObject, TaskContext

_REFERENCE_PATTERN = re.compile(
    r"^\s*(?:[Ss]ee|Alias (?:for|of)|(?:In|Out-of)-place version of) :(?:func|meth|class):`~?([\w.]+)", re.MULTILINE
)
_PYBIND_SIGNATURE_PATTERN = re.compile(r"\w+(\(\w+: .*\) -> .*)\n")


def follow_references(docstring: str | None) -> list[tuple[str, str]]:
    """Return the names and docstrings of the first three APIs in the chain of "See ..." references in `docstring`."""
    references: list[tuple[str, str]] = []
    while docstring and len(references) < 3 and "Args:" not in docstring:
        if not (match := _REFERENCE_PATTERN.search(docstring)):
            break
        name = "torch." + match[1].removeprefix("torch.")
        try:
            docstring = inspect.getdoc(introspection.resolve_object(name)[1])
        except Exception:  # the name may be relative to another module
            break
        references += [(name, docstring)] if docstring else []
    return references


def read_signature(implementation: object) -> str | None:
    """Return the signature of the function or pybind11 class `implementation` as text, or None if it has none."""
    if inspect.isfunction(implementation):
        with contextlib.suppress(Exception):  # the `repr` of a default value may raise anything
            return str(inspect.signature(implementation))
    function = implementation.__init__ if isinstance(implementation, type) else implementation  # type: ignore[misc]
    if inspect.isroutine(function) and (match := _PYBIND_SIGNATURE_PATTERN.match(function.__doc__ or "")):
        return match[1]
    return getattr(implementation, "__text_signature__", None) if inspect.isroutine(implementation) else None


def describe_object(name: str, site_prefix: str) -> ResolvedObject:
    """Describe the object with the dotted `name`. Its file is reported only if the path starts with `site_prefix`."""
    parent, member = introspection.resolve_object(name)
    kind, implementation = introspection.classify_object(parent, member), introspection.unwrap_implementation(member)
    code = getattr(implementation, "__code__", None) if inspect.isfunction(implementation) else None
    classes = (parent if isinstance(parent, type) else type(parent)).__mro__
    owner = next((cls for cls in classes if name.rpartition(".")[2] in vars(cls)), None)
    docstring = None if kind == "attribute" else getattr(member, "__doc__", None)
    docstring = inspect.cleandoc(docstring) if isinstance(docstring, str) else None
    references = follow_references(docstring)
    if name.endswith(".__init__") and isinstance(parent, type) and parent.__doc__:
        references.append((parent.__name__, inspect.cleandoc(parent.__doc__)))
    return {
        "exists": True,
        "kind": kind,
        "native": code is None and kind in ("function", "method", "property"),
        "file": code.co_filename[len(site_prefix) :] if code and code.co_filename.startswith(site_prefix) else None,
        "line": code and code.co_firstlineno,
        "defined_as": get_qualified_name(implementation) if code or kind == "class" else None,
        "owner": get_qualified_name(owner) if owner else None,
        "doc": docstring,
        "references": references,
        "is_read_only": type(member) is property and member.fset is None,
        "text_signature": read_signature(implementation),
    }


@INSPECT_OBJECTS.check_handler
def main(request: InspectObjectsRequest, context: TaskContext[ObjectInfoByName]) -> None:
    """Report a description of each name, or why it does not resolve."""
    audit_hook.install_hook()
    import torch  # outside the `try`: a failure here concerns the host, not one API

    site_prefix = os.path.dirname(os.path.dirname(torch.__file__)) + os.sep
    for name in request["names"]:
        try:
            context.report({name: describe_object(name, site_prefix)})
        except introspection.MissingNameError as error:
            context.report({name: {"exists": False, "reason": "missing", "near": error.args[0]}})
        except introspection.ExternalNameError:
            context.report({name: {"exists": False, "reason": "external"}})
        except Exception as error:
            context.report({name: {"exists": False, "reason": "error", "error": format_root_cause(error)}})
