"""Models of torch's classes, functions and test decorators, for values that source and annotations do not reveal."""

from collections.abc import Callable

from npubook.inference.atoms import AMBIGUOUS, ANY, Atom, Map, Seq, Value
from npubook.inference.callables import CallArguments, NativeCallable
from npubook.inference.constants import BOOL, FALSE, FLOAT, INT, NDARRAY, NONE, PLAIN_OBJECT, STR
from npubook.inference.namespaces import Class, Function, Instance, Module
from npubook.inference.protocol import CallModel, EvaluatorProtocol
from npubook.inference.values import join_pair, join_values, make_collection

TENSOR_CLASS = "torch._tensor.Tensor"
MODULE_CLASS = "torch.nn.modules.module.Module"
RETURN_TYPES_MODULE = "torch.return_types"
AUTOGRAD_FUNCTION_CLASS = "torch.autograd.function.Function"
AUTOGRAD_CONTEXT_CLASS = "torch.autograd.function.BackwardCFunction"
OPINFO_CLASS = "torch.testing._internal.opinfo.core.OpInfo"
SAMPLE_INPUT_CLASS = "torch.testing._internal.opinfo.core.SampleInput"
GRAPH_MODULE_CLASS = "torch.fx.graph_module.GraphModule"
_RPC_MODULE = "torch.distributed.rpc.api"
_RREF_CLASS = "torch._C._distributed_rpc.PyRRef"
_SEQUENTIAL_CLASS = "torch.nn.modules.container.Sequential"
MEMBER_SOURCE_CLASSES = {"torch.jit._script.ScriptModule": "torch.jit._script.RecursiveScriptModule"}
"""Maps a class to the class whose members torch copies into it at import time."""
FALSE_PREDICATE_PREFIXES = ("has_torch_function",)
"""Prefixes of the names of functions that return False for ordinary tensors."""
TYPE_PREDICATES = {"is_tensor": TENSOR_CLASS}
"""Maps the name of a function to the class for which it acts as `isinstance`."""
INJECTING_DECORATORS = ("ops", "optims", "modules", "parametrize")
"""The test decorators that `infer_injected_parameters` models."""
_NATIVE_CLASS_ALIASES = {("torch", "Storage"): "torch.FloatStorage"}
_TENSOR_FACTORY_CLASSES = ("torch.autograd.variable.Variable",)

MODELS: dict[str, CallModel] = {}
"""The call models, by qualified function name. An empty result falls back to evaluating the source."""


def register_model(*names: str) -> Callable[[CallModel], CallModel]:
    """Return a decorator that registers a model in `MODELS` for the functions with the qualified `names`."""

    def register_function(model: CallModel) -> CallModel:
        """Add `model` to `MODELS` under each of `names`, and return it unchanged."""
        MODELS.update(dict.fromkeys(names, model))
        return model

    return register_function


def make_tensor_union(evaluator: EvaluatorProtocol) -> Value:
    """Return the value of an arbitrary operator's input or result: a tensor or a tuple of tensors."""
    return (*evaluator.tensor_value, Seq("tuple", evaluator.tensor_value), AMBIGUOUS)


def infer_native_return(evaluator: EvaluatorProtocol, return_type: str) -> Value:
    """Return the value for the `return_type` in a schema or native docstring; `?` means any operator's result.

    A list or tuple of tensors gives a collection of tensors, `Scalar` a float, and an unrecognized type `ANY`.
    """
    if return_type == "?":
        return make_tensor_union(evaluator)
    if return_type.startswith("(") and "Tensor" in return_type:
        return make_collection("torch.return_types.structseq", evaluator.tensor_value)
    if return_type.startswith("Tensor"):
        return make_collection("tuple", evaluator.tensor_value) if "[]" in return_type else evaluator.tensor_value
    scalar_types = {"bool": BOOL, "int": INT, "SymInt": INT, "float": FLOAT, "Scalar": FLOAT, "numpy.ndarray": NDARRAY}
    if return_type.startswith("torch.") and return_type[6:].isidentifier():
        return evaluator.get_instance(return_type)
    return scalar_types.get(return_type, ANY)


def infer_native_class(evaluator: EvaluatorProtocol, module: Module, name: str) -> Value:
    """Return the class for a name that C++ adds to `module`, such as `torch.cuda.FloatTensor`; otherwise `ANY`."""
    if alias := _NATIVE_CLASS_ALIASES.get((module.name, name)):
        return evaluator.resolve_name(alias)
    return evaluator.resolve_name(TENSOR_CLASS) if module.is_library and name.endswith("Tensor") else ANY


def is_tensor_constructor(cls: Class) -> bool:
    """Return whether calling `cls` gives a plain `torch.Tensor` instead of an instance of `cls`."""
    return (cls.module.is_stub and TENSOR_CLASS in cls.mro_names) or cls.name in _TENSOR_FACTORY_CLASSES


def infer_torch_attribute(evaluator: EvaluatorProtocol, instance: Instance, name: str) -> Value:
    """Return the modeled value of `instance.name`; empty if the attribute has no model."""
    mro_names = instance.cls.mro_names
    if "torch._ops._Ops" in mro_names and instance.cls.find_member(name) is None:
        return (NativeCallable(f"torch.ops.{name}", "?"),)
    if AUTOGRAD_CONTEXT_CLASS in mro_names and name == "saved_tensors":
        return make_collection("tuple", evaluator.tensor_value)
    if mro_names[0] == "torch.fx.graph.Graph" and name == "nodes":
        return make_collection("torch.fx.graph._node_list", evaluator.get_instance("torch.fx.node.Node"))
    if GRAPH_MODULE_CLASS in mro_names and name == "graph":
        return evaluator.get_instance("torch.fx.graph.Graph")
    if name == "__dict__" or (mro_names[0] == "torch.fx.node.Node" and name in ("meta", "kwargs")):
        return (Map("dict", STR, ANY),)
    if mro_names[0] == "torch.fx.node.Node" and name == "users":
        return (Map("dict", instance.cls.exact_instance, NONE),)
    if SAMPLE_INPUT_CLASS in mro_names and name == "input":
        return make_tensor_union(evaluator)
    if OPINFO_CLASS in mro_names:
        if name in ("op", "method_variant", "inplace_variant"):
            return (NativeCallable("OpInfo.op", "?"),)
        if name in ("sample_inputs_func", "reference_inputs_func"):
            return evaluator.infer_attribute((instance,), "sample_inputs")
    return ()


for _suffix in ("", "_unary", "_variadic"):
    MODELS[f"torch._C._has_torch_function{_suffix}"] = lambda evaluator, arguments: FALSE
MODELS["torch._C._add_docstr"] = lambda evaluator, arguments: arguments.get_value(0)
MODELS["torch._C.TensorBase.tolist"] = lambda evaluator, arguments: make_collection("list", PLAIN_OBJECT)
MODELS["torch._C.TensorBase.item"] = lambda evaluator, arguments: FLOAT
MODELS["torch._C.TensorBase.numpy"] = MODELS[f"{TENSOR_CLASS}.__array__"] = lambda evaluator, arguments: NDARRAY
MODELS[f"{OPINFO_CLASS}.__call__"] = lambda evaluator, arguments: make_tensor_union(evaluator)
MODELS[f"{_RPC_MODULE}.remote"] = lambda evaluator, arguments: evaluator.get_instance(_RREF_CLASS)
MODELS[f"{_RPC_MODULE}.rpc_async"] = lambda evaluator, arguments: evaluator.get_instance("torch._C.Future")
MODELS[f"{TENSOR_CLASS}.split"] = lambda evaluator, arguments: make_collection("tuple", evaluator.tensor_value)


@register_model(*(f"{OPINFO_CLASS}.{kind}_inputs" for kind in ("sample", "reference", "conjugate_sample")))
def _infer_sample_inputs(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model the input generators of an `OpInfo`, which yield `SampleInput`s."""
    return make_collection("iterator", evaluator.get_instance(SAMPLE_INPUT_CLASS))


@register_model("torch.autograd.function.Function.apply")
def _infer_autograd_apply(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `Function.apply`: call `forward`, with a context unless the class defines `setup_context`."""
    results = []
    for cls in arguments.get_value(0):
        forward_arguments = arguments.drop_positional(1)
        if not (isinstance(cls, Class) and "setup_context" in cls.bindings):
            forward_arguments = forward_arguments.prepend_positional(evaluator.get_instance(AUTOGRAD_CONTEXT_CLASS))
        results.append(evaluator.infer_call(evaluator.infer_attribute((cls,), "forward"), forward_arguments))
    return join_values(results)


def infer_callback_arguments(evaluator: EvaluatorProtocol, function: Function) -> CallArguments | None:
    """Return the arguments that autograd passes to `function`, a context first; None if it receives no context.

    This applies to `backward`, `jvp`, `vjp` and `setup_context` of a `torch.autograd.Function` subclass, and to its
    `forward` unless the class defines `setup_context`.
    """
    owner = function.scope.owner
    if owner and AUTOGRAD_FUNCTION_CLASS in owner.mro_names:
        name = function.short_name
        if name in ("backward", "jvp", "vjp"):
            return CallArguments([evaluator.get_instance(AUTOGRAD_CONTEXT_CLASS)], varargs=evaluator.tensor_value)
        if name == "setup_context" or (name == "forward" and "setup_context" not in owner.bindings):
            return CallArguments([evaluator.get_instance(AUTOGRAD_CONTEXT_CLASS)], varargs=ANY)
    return None


def infer_module_call(evaluator: EvaluatorProtocol, module: Instance, arguments: CallArguments) -> Value:
    """Return the result of calling an `nn.Module`: that of `forward`, or of a `Sequential`'s layers in turn."""
    if _SEQUENTIAL_CLASS in module.cls.mro_names and module.arguments and module.arguments.positional:
        result = arguments.get_value(0)
        for layer in module.arguments.positional:
            result = evaluator.infer_call(layer, CallArguments([result], line=arguments.line))
        return result
    return evaluator.infer_call(evaluator.infer_attribute((module,), "forward"), arguments)


@register_model("torch.nn.modules.module.Module.state_dict")
def _infer_state_dict(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `Module.state_dict`, whose values are tensors or arbitrary extra state."""
    return (Map("collections.OrderedDict", PLAIN_OBJECT, join_pair(evaluator.tensor_value, ANY)),)


@register_model("torch._C.TensorBase.size", "torch._C.TensorBase.stride")
def _infer_size(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `size(dim)` and `stride(dim)` as integers; without `dim`, defer to the stub."""
    return INT if len(arguments.positional) > 1 or arguments.keywords else ()


def get_device_parameters(evaluator: EvaluatorProtocol) -> dict[str, Value]:
    """Return the values that PyTorch's device-generic test framework passes to a test, by parameter name."""
    dtype = evaluator.get_instance("torch.dtype")
    devices, dtypes = make_collection("list", STR), make_collection("tuple", dtype)
    return {"device": STR, "devices": devices, "dtype": dtype, "dtypes": dtypes}


def infer_injected_parameters(
    evaluator: EvaluatorProtocol, decorator: str, arguments: CallArguments
) -> dict[str, Value]:
    """Return the values that the test `decorator`, called with `arguments`, passes to a test, by parameter name.

    `ops` gives `op`, `optims` gives `optim_info`, `modules` gives `module_info`, and `parametrize` gives each listed
    name the join of its values. The result is empty for any other decorator.
    """
    if decorator == "ops":
        return {"op": evaluator.get_instance(OPINFO_CLASS, exact=False)}
    if decorator in ("optims", "modules"):
        return {f"{decorator[:-1]}_info": evaluator.infer_elements(arguments.get_value(0)) or ANY}
    if decorator != "parametrize":
        return {}
    rows = join_values(map(_unwrap_subtest, evaluator.infer_elements(arguments.get_value(1, "arg_values")))) or ANY
    names_text = getattr(arguments.get_value(0)[0], "value", None)
    names = names_text.replace(",", " ").split() if isinstance(names_text, str) else []
    if len(names) == 1:
        return {names[0]: rows}
    row_items = [row.items or () if isinstance(row, Seq) else () for row in rows]
    return {
        name: join_values(items[index] if index < len(items) else ANY for items in row_items)
        for index, name in enumerate(names)
    }


def _unwrap_subtest(atom: Atom) -> Value:
    """Return the parameter values inside a `subtest(...)`, or `atom` itself if it is not one."""
    if isinstance(atom, Instance) and atom.cls.node.name == "subtest" and atom.arguments:
        return atom.arguments.get_value(0)
    return (atom,)
