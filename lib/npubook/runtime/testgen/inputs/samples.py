"""Builds candidate calls from upstream's own: recorded calls, samples of its test tables, and docstring examples."""

from __future__ import annotations

import ast
import contextlib
import doctest
import importlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from ..call_spec import ArgumentSpec, CallSpec, Setup
from ..executor import run_in_isolation
from ..literals import TO_DEVICE, format_input, format_range_tensor
from .candidates import CallGenerator
from .recipes import Recipes
from .registrations import find_registered_operator

MAX_SAMPLE_COUNT, MAX_OP_INFO_COUNT = 12, 4
_OPERATOR_TABLE = ("common_methods_invocations", "op_db")
_TENSOR_FACTORY = re.compile(r"(as_)?tensor|ones|zeros|empty|rand(n|int|perm)?|arange|eye|full|linspace|\w+Tensor")
_TRIVIAL_TENSOR = re.compile(r"torch\.empty|torch\.tensor\(\[*[^,\]]*\]*[,)](?! ?[-\dTF])")
_MODULE_ALIASES = {"nn": "torch.nn", "F": "torch.nn.functional", "np": "numpy", "LA": "torch.linalg"}
CallRecord = dict[str, Any]
"""A serialized `ObservedCall` of an upstream test."""


def load_table(module: str, name: str) -> list[Any]:
    """Return the list `name` of `torch.testing._internal.MODULE`, or an empty one if that cannot be imported."""
    try:
        return list(getattr(importlib.import_module(f"torch.testing._internal.{module}"), name))
    except ImportError:  # the tables need packages that torch itself does not
        return []


def _build_call(generator: CallGenerator, args: list[Any], kwargs: Mapping[str, Any], origin: str) -> CallSpec | None:
    """Build a call from the source of its `args`, any receiver first, and `kwargs`. Return None if a source is None."""
    if None in args or None in kwargs.values():
        return None
    setup = generator.build_setup(args.pop(0)) if generator.has_receiver else ()
    signature = next((signature for signature in generator.signatures if len(signature) >= len(args)), ())
    names = itertools.chain((parameter.name for parameter in signature), itertools.repeat("other"))
    arguments = [ArgumentSpec(name, value) for name, value in zip(names, args)]
    arguments += (ArgumentSpec(name, value, by_keyword=True) for name, value in kwargs.items())
    return generator.build_call(tuple(arguments) if generator.api.is_callable else None, setup, origin)


def _select_shortest_calls(calls: Iterable[CallSpec | None]) -> list[CallSpec]:
    """Return the `MAX_SAMPLE_COUNT` shortest distinct `calls`, with those on empty or one-element tensors last."""
    distinct_calls = list(dict.fromkeys(filter(None, calls)))
    distinct_calls.sort(key=lambda call: (bool(_TRIVIAL_TENSOR.search(call.source)), len(call.source)))
    return distinct_calls[:MAX_SAMPLE_COUNT]


def _format_kwargs(kwargs: Mapping[str, Any]) -> dict[str, str | None]:
    """Return `kwargs` with each value replaced by its source, or by None if it has none."""
    return {name: format_input(value) for name, value in kwargs.items()}


def build_table_calls(generator: CallGenerator) -> list[CallSpec]:
    """Return the shortest calls of the API among the samples of its OpInfo, ModuleInfo or OptimizerInfo.

    Reseeds torch with 0. The list is empty if the API is not a module constructor, an optimizer constructor or an
    operator.
    """
    api = generator.api
    torch.manual_seed(0)
    if api.is_constructor and issubclass(api.callee, torch.nn.Module):
        return _select_shortest_calls(_build_module_info_calls(generator))
    if api.is_constructor and issubclass(api.callee, torch.optim.Optimizer):
        return _select_shortest_calls(_build_optimizer_info_calls(generator))
    return _select_shortest_calls(_build_op_info_calls(generator, api.name)) if api.is_operator else []


def build_registered_calls(generator: CallGenerator) -> list[CallSpec]:
    """Return the shortest calls from the OpInfo samples of the operator that the API implements or wraps, if any.

    That is the operator for which a function is registered, or the one that has the name of a tensor method.
    """
    api = generator.api
    torch.manual_seed(0)
    if api.receiver_dtype:
        calls = _select_shortest_calls(_build_op_info_calls(generator, api.short_name))
        return [*(call.copy_with(setup=tuple(map(generator.convert_tensors, call.setup))) for call in calls), *calls]
    if (overload := find_registered_operator(api)) is None:
        return []
    calls = _select_shortest_calls(_build_op_info_calls(generator, overload.overloadpacket.__name__))
    return calls + _select_shortest_calls(run_in_isolation(_iter_dispatched_calls, generator, overload.overloadpacket))


def _iter_samples(info: Any, requires_grad: bool = False) -> Iterator[Any]:
    """Yield the first CPU samples of the OpInfo `info` in the first plain dtype that it supports, until one fails."""
    cpu_dtypes = info.supported_dtypes("cpu")
    with contextlib.suppress(Exception):
        dtype = next(dtype for dtype in (torch.float32, torch.int64, torch.complex64) if dtype in cpu_dtypes)
        yield from itertools.islice(info.sample_inputs("cpu", dtype, requires_grad=requires_grad), 40)


def _build_op_info_calls(generator: CallGenerator, operator_name: str) -> Iterator[CallSpec | None]:
    """Yield a call for each of the first OpInfo samples of `operator_name`, or None if one has no source form."""
    name = re.sub(r"^torch\.(Tensor\.)?|(?<!_)_$", "", operator_name)
    for info in load_table(*_OPERATOR_TABLE):
        if name in (info.name, info.aten_name, *(alias.name for alias in info.aliases)):
            for sample in _iter_samples(info):
                args = [format_input(value) for value in (sample.input, *sample.args)]
                yield _build_call(generator, args, _format_kwargs(sample.kwargs), "opinfo")


def _iter_dispatched_calls(generator: CallGenerator, packet: Any) -> Iterator[CallSpec | None]:
    """Run the samples of the OpInfos with a name like that of the operator `packet`, and yield its dispatched calls.

    The samples of a backward operator are differentiated. Run it in a forked process.
    """
    from torch.utils._python_dispatch import TorchDispatchMode

    calls, is_backward = [], "backward" in packet.__name__

    class CallRecorder(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
        """Adds each call of `packet` to `calls`."""

        def __torch_dispatch__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            """Record the call of `function` if it is an overload of `packet`, and run it."""
            if function.overloadpacket is packet:
                sources = list(map(format_input, args))
                calls.append(_build_call(generator, sources, _format_kwargs(kwargs or {}), "opinfo"))
            return function(*args, **(kwargs or {}))

    for info in _list_similar_op_infos(packet.__name__):
        for sample in itertools.islice(_iter_samples(info, is_backward), 0 if calls else None):
            with contextlib.suppress(Exception), CallRecorder():
                output = info.op(sample.input, *sample.args, **sample.kwargs)
                if is_backward:
                    (output[0] if isinstance(output, (list, tuple)) else output).sum().backward()
    yield from calls


def _list_similar_op_infos(operator_name: str) -> list[Any]:
    """Return the OpInfos whose names share the most words with `operator_name`, and have the fewest others."""
    words, ranked = set(filter(None, operator_name.split("_"))), []
    for info in load_table(*_OPERATOR_TABLE):
        own_words = set(re.split(r"[._]", info.name.removeprefix("nn.functional.")))
        ranked += [((-len(own_words & words), len(own_words)), info)] if own_words & words else []
    return [info for _, info in sorted(ranked, key=lambda item: item[0])[:MAX_OP_INFO_COUNT]]


def _build_module_info_calls(generator: CallGenerator) -> Iterator[CallSpec]:
    """Yield a constructor call for the first samples of the API's ModuleInfo, with the forward pass as follow-up."""
    for info in load_table("common_modules", "module_db"):
        if info.module_cls is generator.api.callee:
            with contextlib.suppress(Exception):
                options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": False}
                for sample in info.module_inputs_func(info, **options)[:20]:
                    args = list(map(format_input, sample.constructor_input.args))
                    call = _build_call(generator, args, _format_kwargs(sample.constructor_input.kwargs), "moduleinfo")
                    inputs = dict(zip(("x", "y", "z", "w"), map(format_input, sample.forward_input.args)))
                    if call and None not in inputs.values() and not sample.forward_input.kwargs:
                        lines = [f"{name} = {value}" for name, value in inputs.items()]
                        yield call.copy_with(follow_up=(*lines, f"output = {{it}}({', '.join(inputs)})"))


def _build_optimizer_info_calls(generator: CallGenerator) -> Iterator[CallSpec | None]:
    """Yield a constructor call for each sample of the API's OptimizerInfo that has options, or None without source."""
    for info in load_table("common_optimizers", "optim_db"):
        if info.optim_cls is generator.api.callee:
            parameters = generator.argument_generator.generate_values(generator.signatures[0][0])[0]
            for sample in info.optim_inputs_func(device="cpu"):
                if sample.kwargs:
                    yield _build_call(generator, [parameters], _format_kwargs(sample.kwargs), "optiminfo")


def _format_recorded_value(recipes: Recipes, description: dict[str, Any]) -> str | None:
    """Return source for a value like the one that `description`, from a recorded call, describes, or None."""
    type_name = description["type"]
    if type_name == "Tensor":
        dtype_name, is_dense = description["dtype"].removeprefix("torch."), description["layout"] == "torch.strided"
        return format_range_tensor(description["shape"], getattr(torch, dtype_name)) if is_dense else None
    if "items" in description:
        items = [_format_recorded_value(recipes, item) for item in description["items"]]
        if len(items) != description["length"] or not all(item and "\n" not in item for item in items):
            return None
        content = ", ".join(map(str, items))
        return f"[{content}]" if type_name == "list" else f"({content}{',' * (len(items) == 1)})"
    if type_name in ("dtype", "layout", "device"):
        return "device_type" if type_name == "device" else str(description["repr"]).replace("float64", "float32")
    with contextlib.suppress(KeyError, ValueError, SyntaxError):
        return format_input(ast.literal_eval(description["repr"]))
    values = recipes.data["types"].get(type_name.rpartition(".")[2])
    return values[0] if values else None


def build_recorded_calls(generator: CallGenerator, records: list[CallRecord]) -> list[CallSpec]:
    """Return the shortest calls that can be rebuilt from `records`, the serialized calls of upstream tests."""
    calls, recipes = [], generator.recipes
    for record in records:
        args = [_format_recorded_value(recipes, description) for description in record["arguments"]]
        kwargs = {name: _format_recorded_value(recipes, value) for name, value in record["keywords"].items()}
        if generator.has_receiver and (record["receiver"] or {}).get("type") == "Tensor":
            args.insert(0, _format_recorded_value(recipes, record["receiver"]))
        elif generator.has_receiver:
            args.insert(0, next(map("\n".join, generator.receiver_setups), None))
        calls.append(_build_call(generator, args, kwargs, "recorded"))
    return _select_shortest_calls(calls)


class ExampleRewriter(ast.NodeTransformer):
    """Expands an example's module aliases, moves its tensors to the device, and makes random tensors constant."""

    def visit_Name(self, node: ast.Name) -> Any:
        """Return `node` with `input` renamed to `x` and a module alias expanded."""
        return ast.Name("x" if node.id == "input" else _MODULE_ALIASES.get(node.id, node.id), node.ctx)

    def visit_Call(self, node: ast.Call) -> Any:
        """Make a keyword-free `randn`, `rand` or `empty` call constant; move another factory's result to the device.

        A factory call that mentions `device` is kept. Raises `ValueError` if a shape is not a literal or is too large.
        """
        self.generic_visit(node)
        name, source = ast.unparse(node.func).removeprefix("torch."), None
        if name in ("randn", "rand", "empty") and not node.keywords:
            args = [ast.literal_eval(argument) for argument in node.args]
            shape = args[0] if isinstance(args[0], (list, tuple)) else args
            source = format_range_tensor(shape, low=-1 if name == "randn" else 0.1)
            if source is None:
                raise ValueError(f"a tensor of shape {shape} is too large for a test")
        elif _TENSOR_FACTORY.fullmatch(name) and "device" not in ast.unparse(node):
            source = ast.unparse(node) + TO_DEVICE
        return ast.parse(source, mode="eval").body if source else node


def build_docstring_calls(generator: CallGenerator) -> list[CallSpec]:
    """Return the shortest safe calls of the API in its docstring examples, each with the assignments that it needs."""
    calls = []
    with contextlib.suppress(ValueError):
        assignments: list[ast.Assign] = []
        for example in doctest.DocTestParser().get_examples(generator.api.callee.__doc__ or ""):
            with contextlib.suppress(SyntaxError, ValueError, IndexError, TypeError):
                statement = ast.parse(ast.unparse(ExampleRewriter().visit(ast.parse(example.source)))).body[0]
                for node in ast.walk(statement):
                    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(f".{generator.api.short_name}"):
                        calls.append(build_example_call(generator, node, _slice_assignments(node, assignments)))
                if isinstance(statement, ast.Assign):
                    assignments.append(statement)
    safe_calls = (call for call in calls if call and not generator.recipes.matches_rule("unsafe_example", call.source))
    return _select_shortest_calls(safe_calls)


def format_node(tree: ast.AST) -> str:
    """Return the source of `tree`, with double quotes for string literals that contain no quote."""
    return re.sub(r"'([^'\"]*)'", r'"\1"', ast.unparse(tree))


def _slice_assignments(node: ast.AST, assignments: list[ast.Assign]) -> Setup:
    """Return the source of those of the preceding `assignments` that `node` depends on."""

    def find_names(tree: ast.AST) -> set[str]:
        """Return the identifiers of all `ast.Name` nodes in `tree`, whether read or assigned."""
        return {child.id for child in ast.walk(tree) if isinstance(child, ast.Name)}

    unbound_names, setup = find_names(node), []
    for statement in reversed(assignments):
        if (assigned_names := find_names(statement.targets[0])) & unbound_names:
            unbound_names = unbound_names - assigned_names | find_names(statement.value)
            setup.append(format_node(statement))
    return tuple(reversed(setup))


def build_example_call(generator: CallGenerator, node: Any, setup: Setup, origin: str = "docstring") -> CallSpec | None:
    """Build the call of the API for the `ast.Call` `node`, after the statements `setup`."""
    args = [format_node(argument) for argument in ([node.func.value] if generator.has_receiver else []) + node.args]
    kwargs = {keyword.arg: format_node(keyword.value) for keyword in node.keywords if keyword.arg}
    call = _build_call(generator, args, kwargs, origin)
    return call and call.copy_with(setup=(*setup, *call.setup))
