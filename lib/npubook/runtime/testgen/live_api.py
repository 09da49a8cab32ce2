"""The API under test as an imported object, and its signatures."""

from __future__ import annotations

import ast
import contextlib
import enum
import functools
import inspect
import itertools
import re
import sys
import textwrap
from dataclasses import dataclass
from typing import Any, get_args

import torch

from ..introspection import MissingNameError, classify_object, resolve_object, unwrap_implementation

_ABSENT = object()
_OPERATOR_NAME = re.compile(r"torch\.((Tensor|nn\.functional|linalg|fft|special|masked|signal\.windows)\.)?[^A-Z.]+")
_FALLBACK_PARAMETER_LISTS = ("", "input", "flag", "key", "index", "input other", "tensors", "input tensors")


@dataclass(frozen=True)
class LiveParameter:
    """A parameter, with its annotation and default as source. `default` is None if the parameter is required."""

    name: str
    annotation: str = ""
    default: str | None = None
    is_keyword_only: bool = False


Signature = tuple[LiveParameter, ...]


class LiveApi:
    """The object that the dotted `name` resolves to in this interpreter, and how a test accesses it.

    Attributes:
        parent: The module, class or other object that has the API as an attribute.
        owner_class: `parent` if it is a class, otherwise None.
        receiver_dtype: The dtype of `parent` if it is a legacy type such as `torch.CharTensor`, whose instances are
            plain tensors. `owner_class` is then `torch.Tensor`.
        raw_object: The attribute before descriptor binding, such as a `property` or a `staticmethod`.
        is_callable: A test calls the API. Otherwise it reads it, as it does an enum or a nested class.
        is_operator: The name has the form of a tensor operator's, such as `torch.add` or `torch.Tensor.abs_`.
        expression: The source that evaluates to the API, or to the class if the API is its `__init__`.
        code_object: The code of the Python implementation, or None if there is none.
    """

    def __init__(self, name: str) -> None:
        """Resolve the dotted `name`, classify its object, and derive the expression by which a test accesses it.

        A name missing from a class is taken as an instance attribute. Any other missing name raises `MissingNameError`.
        """
        self.name = name
        self.parent_name, _, self.short_name = name.rpartition(".")
        self.parent, self.raw_object = _resolve_api(name)
        raw_object, has_owner = self.raw_object, isinstance(self.parent, type)
        kind = classify_object(self.parent, raw_object)
        is_class = kind == "class"
        self.owner_class: Any = self.parent if has_owner else None
        self.receiver_dtype = self.parent.dtype if isinstance(self.parent, type(torch.FloatTensor)) else None
        if self.receiver_dtype:
            self.owner_class = torch.Tensor
        self.is_static = isinstance(raw_object, (staticmethod, classmethod)) or inspect.isbuiltin(raw_object)
        self.is_enum = isinstance(raw_object, enum.EnumMeta) or (is_class and hasattr(raw_object, "__members__"))
        is_property = kind == "property" or isinstance(raw_object, property)
        is_value = self.is_enum or is_property or kind == "module" or (is_class and has_owner)
        is_value = is_value or bool(get_args(raw_object))  # a type alias
        self.is_callable = not is_value and (kind != "attribute" or callable(raw_object))
        self.is_constructor = self.is_callable and (is_class or (self.short_name == "__init__" and has_owner))
        self.is_operator = bool(_OPERATOR_NAME.fullmatch(name))
        self.expression = self._build_expression()
        implementation = unwrap_implementation(raw_object.__init__ if is_class else raw_object)
        self.code_object: Any = getattr(implementation, "__code__", None)

    def _build_expression(self) -> str:
        """Return source that evaluates to the API: `name`, or the name of the class if the API is its `__init__`.

        If `name` cannot be evaluated, as when a function shadows a submodule in it, prefer the object's public name,
        or else import the submodule by its name.
        """
        if self.is_constructor and self.owner_class:
            return self.parent_name
        with contextlib.suppress(AttributeError):
            eval(self.parent_name if self.owner_class else self.name, {"torch": torch})
            return self.name
        public_name = get_public_name(self.raw_object) or self.name
        if public_name == self.name and inspect.ismodule(self.parent):
            return f'importlib.import_module("{self.parent_name}").{self.short_name}'
        return public_name

    @property
    def is_enum_member(self) -> bool:
        """Whether the API is a member of an enumeration."""
        return self.short_name in getattr(self.owner_class, "__members__", ())

    @property
    def callee(self) -> Any:
        """The object that a test calls: the class for a constructor, otherwise the attribute of `parent`."""
        if self.is_constructor and self.owner_class:
            return self.owner_class
        return getattr(self.parent, self.short_name, self.raw_object)

    @functools.cached_property
    def is_abstract(self) -> bool:
        """Whether the API is a method that subclasses must implement: marked so, or raising `NotImplementedError`."""
        if not self.owner_class or self.is_constructor or self.is_static:
            return False
        if getattr(self.raw_object, "__isabstractmethod__", False):
            return True
        if "NotImplementedError" not in getattr(self.code_object, "co_names", ()):
            return False
        tree = parse_function(self.raw_object)
        return bool(tree and isinstance(tree.body[ast.get_docstring(tree) is not None], ast.Raise))

    def is_implemented_by(self, receiver: Any) -> bool:
        """Return whether the API is abstract, and the class of `receiver` has one of torch's implementations of it."""
        if not (self.is_abstract and self.owner_class in type(receiver).__mro__):
            return False
        member = unwrap_implementation(inspect.getattr_static(type(receiver), self.short_name, _ABSENT))
        return inspect.isfunction(member) and is_library_definition(member) and not self.is_defined_for(receiver)

    def is_reached_through(self, receiver: Any) -> bool:
        """Return whether `receiver.NAME` is this API or, if the API is abstract, one of torch's implementations."""
        return self.is_defined_for(receiver) or self.is_implemented_by(receiver)

    def is_defined_for(self, receiver: Any) -> bool:
        """Return whether `receiver.NAME` is this API, and not an override or another object of the same name."""
        if self.owner_class is None or self.is_constructor:
            return getattr(receiver, self.expression.rpartition(".")[2], None) is self.callee or receiver is self.parent
        is_class = isinstance(receiver, type) and self.owner_class not in type(receiver).__mro__[:-1]
        cls = receiver if is_class else type(receiver)
        if self.owner_class not in cls.__mro__:  # a protocol may refuse `issubclass`
            return False
        member = inspect.getattr_static(cls, self.short_name, _ABSENT)
        return unwrap_implementation(member) is unwrap_implementation(self.raw_object)


def _resolve_api(name: str) -> tuple[Any, Any]:
    """Return the parent and the object of `name`. A name missing from a class is taken as an instance attribute."""
    try:
        return resolve_object(name)
    except MissingNameError:
        parent = resolve_object(name.rpartition(".")[0])[1]
        if not isinstance(parent, type):
            raise
        return parent, _ABSENT


def is_library_definition(definition: Any) -> bool:
    """Return whether the class or function `definition` belongs to torch, and not to its test framework."""
    return bool(re.match(r"torch(?!\.testing)(\.|$)", str(getattr(definition, "__module__", ""))))


def is_context_manager(member: Any) -> bool:
    """Return whether `member` is a generator function that a decorator such as `contextmanager` wraps."""
    function = getattr(member, "__func__", member)
    return hasattr(function, "__wrapped__") and inspect.isgeneratorfunction(inspect.unwrap(function))


def parse_function(member: Any) -> ast.FunctionDef | None:
    """Return the shared syntax tree of the Python function that `member` is or wraps, or None if it has no source."""
    code = getattr(unwrap_implementation(member), "__code__", None)
    return _parse_code(code, code.co_filename) if inspect.iscode(code) else None


@functools.cache
def _parse_code(code: Any, _filename: str) -> ast.FunctionDef | None:
    """Return the syntax tree of the definition of `code`, or None. Code objects of different files can be equal."""
    with contextlib.suppress(OSError, TypeError, SyntaxError):
        node = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
        return node if isinstance(node, ast.FunctionDef) else None
    return None


def get_public_name(definition: Any) -> str | None:
    """Return the shortest dotted name of a class or function of torch, or None if no enclosing module exports it."""
    parts, name = str(getattr(definition, "__module__", "")).split("."), getattr(definition, "__name__", "")
    for count in range(1, len(parts) + 1) if parts[0] == "torch" else ():
        module_name = ".".join(parts[:count])
        if vars(sys.modules.get(module_name, sys)).get(name) is definition:
            return f"{module_name}.{name}"
    return None


def find_signatures(function: Any, name: str, is_method: bool = False) -> list[Signature]:
    """Return the signatures of `function`, whose unqualified name is `name`. With `is_method`, omit the receiver.

    They come from `inspect`, or else from the operator schemas and the docstring, or else are common parameter lists.
    """
    if isinstance(function, type) and issubclass(function, type):
        return [(LiveParameter("class_name", "str"), LiveParameter("bases"), LiveParameter("class_namespace"))]
    if fields := _get_keyword_fields(function):
        return [fields]
    # A class may forward `*args` to a base class.
    initializers = [(vars(cls).get("__init__"), True) for cls in getattr(function, "__mro__", ())[:-1]]
    for signatures in itertools.starmap(_inspect_signatures, [(function, is_method), *initializers]):
        if signatures is not None:
            return signatures
    if target := _find_forwarding_target(function):
        return find_signatures(*target)
    if isinstance(function, type) and issubclass(function, BaseException):
        return [(LiveParameter("message", "str"),)]
    init_docstring = vars(function).get("__init__", function).__doc__ if isinstance(function, type) else ""
    signatures = _parse_doc_signatures(f"{function.__doc__}\n{init_docstring}", name)
    module_name = str(getattr(getattr(function, "__objclass__", function), "__module__", ""))
    is_pybind = "(self: torch" in str(function.__doc__)
    is_special_method = name.startswith("__") and inspect.isfunction(function)
    if module_name.startswith("torch") and not (is_pybind or is_special_method or isinstance(function, type)):
        package = re.match(r"torch\._C\._(linalg|fft|special)", module_name)
        signatures = _get_schema_signatures(f"{package[1]}_{name}" if package else name, is_method) + signatures
    named_lengths = {len(item) for item in signatures if item and item[0].name != "arg0"}
    signatures = [item for item in signatures if not (item and item[0].name == "arg0" and len(item) in named_lengths)]
    fallbacks = [tuple(map(LiveParameter, names.split())) for names in _FALLBACK_PARAMETER_LISTS]
    return list(dict.fromkeys(signatures)) or fallbacks


def _get_keyword_fields(cls: Any) -> Signature:
    """Return the annotated attributes of `cls` as keyword parameters, if its constructor takes only `**kwargs`."""
    code = getattr(vars(cls).get("__init__"), "__code__", None) if isinstance(cls, type) else None
    is_keyword_only = code and code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) == inspect.CO_VARKEYWORDS
    if not (code and is_keyword_only and code.co_argcount + code.co_kwonlyargcount == 1):
        return ()
    annotations = vars(cls).get("__annotations__", {})
    return tuple(LiveParameter(name, format_annotation(value), None, True) for name, value in annotations.items())


def _find_forwarding_target(function: Any) -> tuple[Any, str, bool] | None:
    """Return the arguments of `find_signatures` for the Python function to which `function` passes its `*args`."""
    function = unwrap_implementation(function)
    tree = parse_function(function) if inspect.isfunction(function) else None
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Call) and list(map(ast.unparse, node.args)) == ["*args"]:
            expression = ast.unparse(node.func)
            is_method = expression.startswith("self.")
            if re.fullmatch(r"[\w.]+", expression):
                with contextlib.suppress(Exception):
                    scope = {"self": function.__globals__.get(function.__qualname__.partition(".")[0])}
                    target = eval(expression, function.__globals__, scope)
                    if inspect.isfunction(target) and _inspect_signatures(target, is_method):
                        return target, target.__name__, is_method
    return None


def _inspect_signatures(function: Any, is_method: bool) -> list[Signature] | None:
    """Return the signatures that `inspect` gives for `function`, without the first parameter if `is_method`.

    Variadic parameters are omitted, but a function with `*values` has two signatures: with one `value`, and
    without. Return None if `inspect` fails, or finds `*args` and no named parameter.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())[is_method:]
    except (TypeError, ValueError):
        return None
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    signature = tuple(_convert_parameter(parameter) for parameter in parameters if parameter.kind not in variadic_kinds)
    vararg_name = next((parameter.name for parameter in parameters if parameter.kind == parameter.VAR_POSITIONAL), None)
    if any(item.default is not None and not item.is_keyword_only for item in signature):
        return [signature]  # a further positional argument would be bound to that parameter
    if vararg_name and not any(parameter.default is None for parameter in signature):
        if vararg_name == "args" and not signature:
            return None
        return [(LiveParameter(vararg_name.removesuffix("s")), *signature), signature]
    if vararg_name:
        return [signature, (*signature, LiveParameter(vararg_name.removesuffix("s")))]
    return [signature]


def format_annotation(annotation: Any) -> str:
    """Return `annotation` as source, with forward references unquoted and type variables by their plain names."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"ForwardRef|['\"](?![^[]*\])|(?<![^\[ ])[~+](?=\w)", "", text)


def _convert_parameter(parameter: inspect.Parameter) -> LiveParameter:
    """Convert `parameter` to a `LiveParameter`."""
    text = format_annotation("" if parameter.annotation is parameter.empty else parameter.annotation)
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    return LiveParameter(parameter.name, text, default, parameter.kind == parameter.KEYWORD_ONLY)


def _get_schema_signatures(name: str, is_method: bool) -> list[Signature]:
    """Return up to four tensor overloads of `aten::NAME`, those with the fewest required non-tensor parameters first.

    Overloads with `out` or named dimensions are omitted, and with `is_method` so is the parameter `self`.
    """

    def convert_argument(argument: Any) -> LiveParameter:
        """Return the schema `argument` as a `LiveParameter`, with `self` renamed to `input`."""
        default = repr(argument.default_value) if argument.has_default_value() else None
        parameter_name = "input" if argument.name == "self" else argument.name
        return LiveParameter(parameter_name, str(argument.type), default, argument.kwarg_only)

    def count_required_non_tensors(signature: Signature) -> int:
        """Return the number of parameters that have no default and no `Tensor` in their annotation."""
        return sum(parameter.default is None and "Tensor" not in parameter.annotation for parameter in signature)

    signatures = [
        tuple(convert_argument(arg) for arg in schema.arguments if not (is_method and arg.name == "self"))
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}")
        if "Tensor" in str(schema) and not any(arg.is_out or "Dimname" in str(schema) for arg in schema.arguments)
    ]
    return sorted(signatures, key=count_required_non_tensors)[:4]


def _parse_doc_signatures(docstring: str, name: str) -> list[Signature]:
    """Parse the lines such as `name(a, b=1) -> Tensor` with which pybind11 and native torch docstrings start."""
    signatures = []
    for text in re.findall(rf"(?m)^\s*(?:\d\. )?(?:[\w.]+\.)?(?:{name}|__init__)\((.*?)\)(?: ->.*)?$", docstring):
        text = re.sub(r"<[^<>]*>", "None", re.sub(r"(?:\w+::)+", "", text.replace("\\", "")))
        try:
            spec = ast.parse(f"def f({text}): pass").body[0].args  # type: ignore[attr-defined]
        except SyntaxError:
            continue
        positional = spec.posonlyargs + spec.args
        pairs = [*zip(positional, [None] * (len(positional) - len(spec.defaults)) + spec.defaults)]
        pairs += [(spec.vararg, None)] if spec.vararg and spec.vararg.arg != "args" else []
        parameters = []
        for node, default in [*pairs, *zip(spec.kwonlyargs, spec.kw_defaults)]:
            annotation, default = (part and ast.unparse(part) for part in (node.annotation, default))
            parameters.append(LiveParameter(node.arg, annotation or "", default, node in spec.kwonlyargs))
        signatures.append(tuple(parameter for parameter in parameters if parameter.name != "self"))
    return signatures
