"""Models of torch's higher-order functions: the arguments that they pass to a user's function, and their results.

Their source passes the function through too many layers for the evaluator to follow.
"""

from npubook.inference.atoms import AMBIGUOUS, ANY, UNKNOWN, Atom, Seq, Value
from npubook.inference.callables import BoundCallable, CallArguments
from npubook.inference.constants import BOOL, make_external_symbol
from npubook.inference.models import torch_api
from npubook.inference.models.stdlib import CALL_AND_RETURN
from npubook.inference.models.torch_api import GRAPH_MODULE_CLASS, MODULE_CLASS, TENSOR_CLASS, register_model
from npubook.inference.namespaces import Class, Function, Instance, is_instance_of
from npubook.inference.protocol import EvaluatorProtocol
from npubook.inference.values import get_declared_instances, join_values

JIT_SCRIPT_FUNCTION = "torch.jit._script.script"
_INPUT_FORWARDING_PREFIXES = (
    "functorch.",
    "torch._functorch.",
    "torch._higher_order_ops.",
    "torch._vmap_internals.",
    "torch.autograd.functional.",
    "torch.onnx.",
    "torch._dynamo.testing.",
    "torch.testing._internal.jit_utils.",
)
_SAME_RESULT_TRANSFORMS = ("vmap", "_vmap", "functionalize", "aot_function", "aot_module", "memory_efficient_fusion")
_GRADIENT_TRANSFORMS = ("grad", "grad_and_value", "jacrev", "jacfwd", "hessian")
_SCRIPT_FUNCTION_CLASS = "torch._C.ScriptFunction"
_EXPORTED_PROGRAM_CLASS = "torch.export.exported_program.ExportedProgram"


def infer_modeled_call(evaluator: EvaluatorProtocol, function: Function, arguments: CallArguments) -> Value:
    """Return the modeled result of the torch `function`; empty if its source must be evaluated instead.

    A model in `MODELS` takes precedence. Otherwise only functions under `_INPUT_FORWARDING_PREFIXES` are modeled: given
    a callable and no inputs, a transform such as `vmap` or `grad` returns a callable; given both, the callable may be
    evaluated on the inputs, and the result is empty.
    """
    name = function.name
    if model := torch_api.MODELS.get(name):
        return model(evaluator, arguments)
    if not name.startswith(_INPUT_FORWARDING_PREFIXES):
        return ()
    callables = [value for value in arguments.positional if all(map(_is_callable, value))]
    input_values = [value for value in arguments.positional if all(map(_is_tensor_or_sequence, value))]
    short_name = function.short_name
    if callables and not input_values and short_name in _SAME_RESULT_TRANSFORMS:
        return callables[0]
    if callables and not input_values and short_name in _GRADIENT_TRANSFORMS:
        return _make_transformed_function(callables[0], torch_api.make_tensor_union(evaluator))
    for callee in callables if input_values else ():
        if inputs := next((value for value in input_values if isinstance(value[0], Seq)), None):
            _call_with_inputs(evaluator, callee, inputs, arguments.line)
        elif short_name in ("vjp", "linearize", "wrap"):
            evaluator.infer_call(callee, CallArguments(input_values, line=arguments.line))
        elif name.startswith(("torch.autograd.", "torch.onnx.")):
            _call_with_inputs(evaluator, callee, input_values[0], arguments.line)
    return ()


def _is_callable(atom: Atom) -> bool:
    """Return whether `atom` is a Python function, a bound callable, a scripted function or an `nn.Module`."""
    is_instance = is_instance_of(atom, MODULE_CLASS) or is_instance_of(atom, _SCRIPT_FUNCTION_CLASS)
    return is_instance or isinstance(atom, Function | BoundCallable)


def _is_tensor_or_sequence(atom: Atom) -> bool:
    """Return whether `atom` is a tensor or a `Seq`, and so can be the example input of a transform."""
    return is_instance_of(atom, TENSOR_CLASS) or isinstance(atom, Seq)


def _call_with_inputs(evaluator: EvaluatorProtocol, function: Value, inputs: Value, line: int) -> None:
    """Evaluate a call of `function` at `line`, unpacking `inputs` if it is a sequence."""
    for atom in inputs:
        if isinstance(atom, Seq):
            varargs = () if atom.items is not None else atom.element or ANY
            evaluator.infer_call(function, CallArguments(list(atom.items or ()), varargs=varargs, line=line))
        elif atom is not AMBIGUOUS:
            evaluator.infer_call(function, CallArguments([(atom,)], line=line))


def _make_transformed_function(function: Value, result: Value) -> Value:
    """Return a callable that forwards its arguments to `function` and returns `result`."""
    return (BoundCallable(make_external_symbol(CALL_AND_RETURN)[0], CallArguments([function, result])),)


def _make_proxy_instance(evaluator: EvaluatorProtocol, class_name: str, wrapped: Value) -> Value:
    """Return an instance of `class_name` that forwards calls to `wrapped`; `ANY` if the class does not exist."""
    cls = evaluator.resolve_name(class_name)[0]
    return (Instance(cls, wraps=wrapped),) if isinstance(cls, Class) else ANY


def _wrap_callable(evaluator: EvaluatorProtocol, wrapped: Value, module_class: str, function_class: str = "") -> Value:
    """Wrap each module in `wrapped` in a proxy of `module_class`, and each function in one of `function_class`.

    Classes are not wrapped, nor are functions if `function_class` is empty.
    """

    def wrap_atom(atom: Atom) -> Value:
        """Return the proxy of `atom`, or `atom` if it stays unwrapped; `UNKNOWN` unless it is a callable or class."""
        if not _is_callable(atom):
            return (atom if isinstance(atom, Class) else UNKNOWN,)
        name = module_class if is_instance_of(atom, MODULE_CLASS) else function_class
        return _make_proxy_instance(evaluator, name, (atom,)) if name else (atom,)

    return join_values(map(wrap_atom, wrapped))


@register_model(JIT_SCRIPT_FUNCTION)
def _infer_script(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `torch.jit.script`, which returns a script module or function."""
    module_class = "torch.jit._script.RecursiveScriptModule"
    return _wrap_callable(evaluator, arguments.get_value(0), module_class, _SCRIPT_FUNCTION_CLASS)


@register_model("torch.jit._trace.trace")
def _infer_trace(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `torch.jit.trace`, which calls its argument on the example inputs and wraps it."""
    function = arguments.get_value(0)
    _call_with_inputs(evaluator, function, arguments.get_value(1, "example_inputs"), arguments.line)
    return _wrap_callable(evaluator, function, "torch.jit._trace.TopLevelTracedModule", _SCRIPT_FUNCTION_CLASS)


@register_model("torch.testing._internal.jit_utils.JitTestCase.checkScript")
def _infer_check_script(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `JitTestCase.checkScript`, which calls a function on the inputs and returns it scripted."""
    _call_with_inputs(evaluator, arguments.get_value(1), arguments.get_value(2, "inputs"), arguments.line)
    return _infer_script(evaluator, arguments.drop_positional(1))


@register_model("torch.compile", "torch._dynamo.decorators.disable")
def _infer_compile(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `torch.compile` and `torch._dynamo.disable`, both as wrappers and as decorator factories."""
    if not arguments.positional:
        return evaluator.resolve_name("torch.compile")
    return _wrap_callable(evaluator, arguments.get_value(0), "torch._dynamo.eval_frame.OptimizedModule")


@register_model("torch._dynamo.eval_frame.optimize", "torch._dynamo.eval_frame.optimize_assert")
def _infer_optimize(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `torch._dynamo.optimize`, which returns a decorator that acts like `torch.compile`."""
    return evaluator.resolve_name("torch.compile")


@register_model("torch.fx._symbolic_trace.symbolic_trace")
def _infer_symbolic_trace(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `torch.fx.symbolic_trace`, which returns a `GraphModule` that acts like its argument."""
    return _make_proxy_instance(evaluator, GRAPH_MODULE_CLASS, arguments.get_value(0))


@register_model("torch.fx.experimental.proxy_tensor.make_fx")
def _infer_make_fx(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `make_fx`, which returns a function that calls its argument and returns a `GraphModule`."""
    return _make_transformed_function(arguments.get_value(0), _infer_symbolic_trace(evaluator, arguments))


@register_model(*(f"torch.export.{name}" for name in ("export", "export_for_training", "_trace._export")))
def _infer_export(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `torch.export.export`, which calls the module on the example inputs and returns an `ExportedProgram`."""
    _call_with_inputs(evaluator, arguments.get_value(0), arguments.get_value(1, "args"), arguments.line)
    return _make_proxy_instance(evaluator, _EXPORTED_PROGRAM_CLASS, arguments.get_value(0))


@register_model(f"{_EXPORTED_PROGRAM_CLASS}.module")
def _infer_exported_module(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `ExportedProgram.module`, which returns a `GraphModule` that acts like the exported module."""
    wrapped = join_values(getattr(atom, "wraps", ()) or ANY for atom in arguments.get_value(0))
    return _make_proxy_instance(evaluator, GRAPH_MODULE_CLASS, wrapped)


@register_model(f"{_EXPORTED_PROGRAM_CLASS}.run_decompositions")
def _infer_run_decompositions(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `ExportedProgram.run_decompositions` as returning its receiver."""
    return arguments.get_value(0)


@register_model("torch.autograd.gradcheck.gradcheck", "torch.autograd.gradcheck.gradgradcheck")
@register_model("torch.testing._internal.common_utils.gradcheck", "torch.testing._internal.common_utils.gradgradcheck")
def _infer_gradcheck(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `gradcheck` and `gradgradcheck`, which call a function on the inputs and return a bool."""
    _call_with_inputs(evaluator, arguments.get_value(0), arguments.get_value(1, "inputs"), arguments.line)
    return BOOL


@register_model("torch._tensor.Tensor.register_hook", "torch._tensor.Tensor.register_post_accumulate_grad_hook")
def _infer_register_hook(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model the registration of a tensor hook: call the hook with a tensor, and return a handle."""
    evaluator.infer_call(arguments.get_value(1, "hook"), CallArguments([evaluator.tensor_value], line=arguments.line))
    return evaluator.get_instance("torch.utils.hooks.RemovableHandle")


@register_model("torch.utils._pytree.tree_map_only")
def _infer_tree_map_only(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `tree_map_only`, which calls a function on instances of the selected type."""
    leaves = get_declared_instances(arguments.get_value(0))
    evaluator.infer_call(arguments.get_value(1), CallArguments([leaves], line=arguments.line))
    return ANY


@register_model("torch.utils.checkpoint.checkpoint")
def _infer_checkpoint(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `checkpoint` as a call of its first argument with the remaining positional arguments."""
    forwarded = CallArguments(arguments.positional[1:], varargs=arguments.varargs, line=arguments.line)
    return evaluator.infer_call(arguments.get_value(0), forwarded)


@register_model("torch._jit_internal.boolean_dispatch")
def _infer_boolean_dispatch(evaluator: EvaluatorProtocol, arguments: CallArguments) -> Value:
    """Model `boolean_dispatch` as either of the two functions that it dispatches to."""
    return (*arguments.get_value(3, "if_true"), *arguments.get_value(4, "if_false"), AMBIGUOUS)
