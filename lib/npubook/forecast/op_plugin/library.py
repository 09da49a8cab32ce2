"""Models of the functions and methods of C++, ATen and torch_npu that op-plugin's code uses.

They assume torch_npu's default settings, the newest CANN, tensors in a base format, and no graph capture.
"""

import re
from collections.abc import Callable

from npubook.forecast.op_plugin.symbolic import (
    NEW_TENSOR_LIST,
    UNKNOWN,
    build_any_element,
    build_choice,
    build_element,
    build_extended_list,
    build_field,
    build_junction,
    build_negation,
    build_operation,
    build_tensor,
    forget_value,
    get_kind,
    get_operation,
    get_type_kind,
    is_annotated,
    is_unknown,
)
from npubook.runtime.operator_rules.dtypes import BOOLEAN, COMPLEX, FLOATING, INTEGRAL
from npubook.runtime.operator_rules.expressions import Expression

Model = Callable[..., Expression]
"""Takes the arguments of a call, the receiver first. It raises `TypeError` for an overload that it does not model."""


def convert_value(value: Expression, type_name: str) -> Expression:
    """Return `value` converted to the C++ type `type_name`."""
    kind = get_type_kind(type_name)
    if is_unknown(value):
        return ("unknown", kind) if kind and not is_annotated(value, kind) else value
    if value == ("list",) and kind not in ("list", "tensor_list"):
        return ("unknown", kind)
    if kind == "scalar" and get_kind(value) != "scalar" and value is not None:
        return ("item", value)
    if kind != "number" or re.search(r"[oO]ptional|[*?]", type_name):
        return value
    if re.search(r"float|double", type_name):
        return build_operation("float", value)
    return (
        build_operation("int", value)
        if get_operation(value) in ("", "float", "*", "/") and "bool" not in type_name
        else value
    )


def _construct_value(type_name: str, arguments: list[Expression]) -> Expression:
    """Return the object of type `type_name` that is constructed from `arguments`."""
    kind = get_type_kind(type_name)
    if not arguments:
        return None if kind == "tensor" else ("unknown", kind)
    if kind == "tensor_list" and is_annotated(arguments[0], kind):  # from an iterator
        return arguments[0]
    is_copy = len(arguments) == 1 and (kind not in ("list", "tensor_list") or get_kind(arguments[0]) == kind)
    return convert_value(arguments[0], type_name) if is_copy and kind else ("unknown", kind)


def _has_category(dtype: Expression, *categories: int) -> Expression:
    """Return whether the category of `dtype` is one of `categories`."""
    return build_operation("in", build_operation("category", dtype), ("list", *categories))


def _is_integral(dtype: Expression, includes_bool: Expression = False) -> Expression:
    """Model `isIntegralType`."""
    return build_choice(includes_bool, _has_category(dtype, BOOLEAN, INTEGRAL), _has_category(dtype, INTEGRAL))


def _get_dtype(tensor: Expression) -> Expression:
    """Return the dtype of a tensor, Scalar or `TensorOptions`."""
    return build_field("dtype", tensor)


def _get_shape(tensor: Expression) -> Expression:
    """Return the shape of `tensor`."""
    return build_field("shape", tensor)


def _get_rank(tensor: Expression) -> Expression:
    """Return the number of dimensions of `tensor`."""
    return build_operation("length", _get_shape(tensor))


def _is_on_device(tensor: Expression, device: str) -> Expression:
    """Return whether `tensor`, which may also be a device, has the device type `device`."""
    return build_operation("==", tensor if get_kind(tensor) == "device" else build_field("device", tensor), device)


def _is_cpu_scalar(tensor: Expression) -> Expression:
    """Model `IsCPUScalar`."""
    return build_junction("and", _is_on_device(tensor, "cpu"), build_operation("==", _get_rank(tensor), 0))


def _is_defined(value: Expression) -> Expression:
    """Return whether the optional or tensor `value` is present."""
    return build_negation(build_operation("is_none", value))


def _get_value_or(value: Expression, default: Expression) -> Expression:
    """Model `optional::value_or`."""
    return default if value is None else build_choice(build_operation("is_none", value), default, value)


def _get_iterator(sequence: Expression) -> Expression:
    """Model `begin` and `data`. An iterator over tensors stands for any range of them."""
    is_tensor_list = get_kind(sequence) == "tensor_list"
    return build_extended_list(NEW_TENSOR_LIST, build_any_element(sequence)) if is_tensor_list else UNKNOWN


def _broadcast_tensors(*values: Expression) -> Expression:
    """Model the functions that return a tuple of their tensor arguments, broadcast to one shape."""
    return ("list", *(_reshape_tensor(value) for value in values if get_kind(value) == "tensor"))


def _merge_options(base: Expression, options: Expression) -> Expression:
    """Model `TensorOptions::merge_in`. A field of `TensorOptions` that is not set is None."""
    names = ("dtype", "device")
    return build_tensor(
        base, **{name: _get_value_or(build_field(name, options), build_field(name, base)) for name in names}
    )


def _convert_tensor(tensor: Expression, *targets: Expression) -> Expression:
    """Model `Tensor::to` and the other casts. `targets` are dtypes, devices, options and flags."""
    fields: dict[str, Expression] = {}
    for target in targets:
        kind = get_kind(target)
        if kind == "tensor":
            options = _merge_options(tensor, target)
            fields = {"dtype": _get_dtype(options), "device": build_field("device", options)}
        elif kind in ("dtype", "device"):
            fields[kind] = target
        elif not kind:
            fields["dtype"] = UNKNOWN
    if "device" not in fields and fields.get("dtype") == "float64":  # torch_npu may substitute float32
        fields["dtype"] = UNKNOWN
    return build_tensor(tensor, **fields)


def _allocate_tensor(first: Expression, *others: Expression) -> Expression:
    """Model the factories, whose arguments are a prototype or a shape, and then a shape, options or other values."""
    is_like = get_kind(first) == "tensor"
    shape = next((value for value in (first, *others) if get_kind(value) == "list"), None)
    if shape is None:
        shape = _get_shape(first) if is_like and all(map(get_kind, others)) else UNKNOWN
    options = next((value for value in reversed(others) if get_kind(value) in ("tensor", "dtype")), None)
    if options is None:
        options = first if is_like and all(map(get_kind, others[1:])) else UNKNOWN
    if get_kind(options) == "dtype":
        return ("tensor", options, shape, UNKNOWN)
    dtype = _get_value_or(_get_dtype(options), "float32")
    return ("tensor", dtype, shape, "cpu" if build_field("device", options) == "cpu" else "npu")


def _access_option(name: str) -> Model:
    """Return the model of a method that reads the field `name`, or sets it in `TensorOptions` if it has an argument."""

    def access_option(receiver: Expression, *values: Expression) -> Expression:
        """Return the field of `receiver`, or `receiver` with the field set to `values[0]`."""
        if not values:
            return build_field(name, receiver)
        return build_tensor(receiver, **{name: values[0]})

    return access_option


def _get_size(value: Expression, *dimension: Expression) -> Expression:
    """Model `Tensor::size`, and `size` of a container."""
    return build_element(_get_shape(value), *dimension) if dimension else build_operation("length", value)


def _reshape_tensor(tensor: Expression, *_: Expression) -> Expression:
    """Model an operation that keeps the dtype and the device of `tensor`, and no other known property."""
    return build_tensor(tensor, shape=UNKNOWN) if get_kind(tensor) == "tensor" else forget_value(tensor)


def _view_tensor(tensor: Expression, target: Expression) -> Expression:
    """Model `Tensor::view`, whose `target` is a shape or a dtype."""
    if get_kind(target) == "list" or get_operation(target) == "list":
        return _reshape_tensor(tensor)
    return build_tensor(tensor, shape=UNKNOWN, dtype=target if get_kind(target) == "dtype" else UNKNOWN)


def _get_real_view(tensor: Expression) -> Expression:
    """Model `view_as_real`, `real` and `imag`."""
    return build_tensor(tensor, shape=UNKNOWN, dtype=build_operation("real_dtype", _get_dtype(tensor)))


def _get_result_dtype(*operands: Expression) -> Expression:
    """Model `result_type`."""
    return build_operation("result_dtype", *operands)


def _list_models(*groups: tuple[str, Model]) -> dict[str, Model]:
    """Return the model of each of the space-separated names in `groups`."""
    return {name: model for names, model in groups for name in names.split()}


_VIEW_NAMES = """
    reshape reshape_as squeeze unsqueeze transpose t permute expand expand_as slice select narrow flatten as_strided
    view_as movedim diagonal unfold reshape_symint expand_symint view_symint _unsafe_view broadcast_to _values values
"""
_COPY_NAMES = "contiguous clone detach conj resolve_conj resolve_neg coalesce"
_TENSOR_OPERATIONS = _list_models(
    (_VIEW_NAMES, _reshape_tensor),
    (_COPY_NAMES, lambda tensor, *_: build_tensor(tensor)),
    ("view_as_real real imag", _get_real_view),
    ("is_complex", lambda tensor: _has_category(_get_dtype(tensor), COMPLEX)),
    ("is_floating_point", lambda tensor: _has_category(_get_dtype(tensor), FLOATING)),
)
METHODS: dict[str, Model] = _TENSOR_OPERATIONS | _list_models(
    ("scalar_type", _get_dtype),
    ("dtype", _access_option("dtype")),
    ("device", _access_option("device")),
    ("layout", lambda value, *layout: value if layout else build_field("layout", value)),
    ("type", lambda value: value if get_kind(value) == "device" else _get_dtype(value)),
    ("options", lambda tensor: build_tensor(tensor, shape=UNKNOWN)),
    (
        "pinned_memory memory_format copy_ value vec toScalarType expect_int guard_int unsafeGetTensorImpl",
        lambda value, *_: value,
    ),
    ("merge_memory_format materialize get", lambda value, *_: value),
    ("merge_in", _merge_options),
    ("begin cbegin data", _get_iterator),
    ("dim ndimension", _get_rank),
    ("sizes sym_sizes", _get_shape),
    ("size sym_size", _get_size),
    ("numel sym_numel", lambda tensor: build_operation("numel", _get_shape(tensor))),
    ("element_size itemsize", lambda tensor: build_operation("byte_count", _get_dtype(tensor))),
    ("_nnz", lambda tensor: build_field("nnz", tensor)),
    ("_indices", lambda tensor: build_tensor(tensor, dtype="int64", shape=UNKNOWN)),
    ("is_contiguous", lambda tensor: build_field("is_contiguous", tensor)),
    ("is_wrapped_number", lambda tensor: build_field("is_wrapped", tensor)),
    ("is_sparse", lambda tensor: build_operation("==", build_field("layout", tensor), "sparse_coo")),
    ("is_cpu", lambda tensor: _is_on_device(tensor, "cpu")),
    ("is_meta is_quantized is_nested is_mkldnn has_names", lambda _: False),
    ("defined has_value", _is_defined),
    ("value_or", _get_value_or),
    ("empty", lambda sequence: build_operation("==", build_operation("length", sequence), 0)),
    ("at", build_element),
    ("front", lambda sequence: build_element(sequence, 0)),
    ("back", lambda sequence: build_element(sequence, -1)),
    ("equals", lambda left, right: build_operation("==", left, right)),
    ("view", _view_tensor),
    ("to toType", _convert_tensor),
    ("type_as", lambda tensor, other: build_tensor(tensor, dtype=_get_dtype(other))),
    ("cpu", lambda tensor: build_tensor(tensor, device="cpu")),
    ("new_empty new_zeros new_ones", _allocate_tensor),
    ("item", lambda tensor: ("unknown", "scalar") if is_unknown(tensor) else ("item", tensor)),
    ("toFloat toDouble", lambda scalar: build_operation("float", scalar)),
    ("toInt toLong", lambda scalar: build_operation("int", scalar)),
    ("isIntegral", lambda scalar, *includes_bool: _is_integral(_get_dtype(scalar), *includes_bool)),
    ("isBoolean", lambda scalar: _has_category(_get_dtype(scalar), BOOLEAN)),
    ("isFloatingPoint", lambda scalar: _has_category(_get_dtype(scalar), FLOATING)),
    ("isComplex", lambda scalar: _has_category(_get_dtype(scalar), COMPLEX)),
)
_FUNCTIONS: dict[str, Model] = {f"at::{name}": model for name, model in _TENSOR_OPERATIONS.items()} | _list_models(
    ("isFloatingType", lambda dtype: _has_category(dtype, FLOATING)),
    ("isComplexType", lambda dtype: _has_category(dtype, COMPLEX)),
    ("isIntegralType", _is_integral),
    ("isQIntType isFloat8Type", lambda _: False),
    ("result_type", _get_result_dtype),
    ("promoteTypes promote_types", lambda *dtypes: build_operation("promote", *dtypes)),
    ("canCast", lambda *dtypes: build_operation("can_cast", *dtypes)),
    ("toRealValueType", lambda dtype: build_operation("real_dtype", dtype)),
    ("toComplexType", lambda dtype: build_operation("complex_dtype", dtype)),
    ("dtype_or_default", lambda dtype: _get_value_or(dtype, "float32")),
    ("get_default_dtype get_default_dtype_as_scalartype", lambda: "float32"),
    ("c10::dtype at::dtype", lambda dtype: ("tensor", dtype, UNKNOWN, None)),
    ("device_or_default", lambda device: _get_value_or(device, "npu")),
    ("at::expand_outplace at::native::_linalg_broadcast_batch_dims", _broadcast_tensors),
    ("at::expand_size", _reshape_tensor),
    ("at::expand_inplace", lambda _, tensor: _reshape_tensor(tensor)),
    ("std::getenv", lambda _: None),
    ("currentStreamCaptureStatusMayInitCtx", lambda: 0),
    ("CheckForbidInternalFormat are_names_equal", lambda *_: True),
    ("TensorOptions", lambda *values: _convert_tensor(("tensor", None, UNKNOWN, None), *values)),
    ("value_or_else borrow_from_optional_tensor", lambda value, *_: value if get_kind(value) == "tensor" else UNKNOWN),
    (
        "std::move make_optional typeMetaToScalarType scalarTypeToTypeMeta toString C10_LIKELY C10_UNLIKELY",
        lambda value: value,
    ),
    ("asIntArrayRefUnchecked C10_AS_INTARRAYREF_SLOW array_to_small_vector std::to_string", lambda value: value),
    ("std::tie std::make_tuple std::forward_as_tuple std::tuple std::make_pair", lambda *values: ("list", *values)),
    ("std::min", lambda *values: build_operation("min", *values)),
    ("std::max", lambda *values: build_operation("max", *values)),
    ("std::abs std::fabs", lambda value: build_operation("abs", value)),
    ("is_npu", lambda tensor: _is_on_device(tensor, "npu")),
    ("IsCPUScalar", _is_cpu_scalar),
    ("is_scalar_wrapped_to_tensor", lambda tensor: build_field("is_wrapped", tensor)),
    ("copy_scalar_to_device", lambda _, dtype, *__: ("tensor", dtype, ("list",), "npu")),
    ("copy_tensor_host_to_device", lambda tensor: build_tensor(tensor, device="npu")),
    (
        "custom_ops::_npu_dtype_cast custom_ops::npu_dtype_cast _npu_dtype_cast npu_dtype_cast",
        lambda tensor, dtype: build_tensor(tensor, dtype=dtype),
    ),
    ("format_contiguous npu_format_cast", lambda tensor, *_: build_tensor(tensor)),
    ("apply_tensor apply_tensor_without_format apply_tensor_with_format apply_tensor_with_sizes", _allocate_tensor),
    (
        "at::empty at::zeros at::ones at::full at::empty_like at::zeros_like at::ones_like at::full_like",
        _allocate_tensor,
    ),
    ("input_same_output_size", _get_shape),
    (
        "check_aclnn_kernel_available IsGteCANNVersion CheckJitDisable IsBaseFormatType IsOpInputBaseFormat",
        lambda *_: True,
    ),
    ("CheckCompatibleImpl CheckCompatibleImplFor", lambda *_: False),
)
_MUTATOR_NAMES = """
    resize_ resize_as_ squeeze_ unsqueeze_ transpose_ t_ as_strided_ set_
    push_back emplace_back emplace pop_back insert erase clear resize assign append
"""
_MUTATORS = frozenset(_MUTATOR_NAMES.split())
_CAST_NAMES = frozenset(("static_cast", "const_cast", "at::native::safe_downcast", "safe_downcast"))
_CONSTRUCTOR_PATTERN = re.compile(
    r"constructor|(\w+::)?(Tensor|Scalar|Device|string|optional|TensorList|\w*ArrayRef|\w*[vV]ector|array"
    r"|u?int(\d+_t)?|float|double|bool)"
)


def apply_function(name: str, template_arguments: str, arguments: list[Expression]) -> list[Expression] | None:
    """Return a list with the result of the library function `name`; None if it is not modelled."""
    if name in _CAST_NAMES and len(arguments) == 1:
        return [convert_value(arguments[0], template_arguments)]
    if name == "std::get" and len(arguments) == 1 and template_arguments.isdecimal():
        return [build_element(arguments[0], int(template_arguments))]
    if _CONSTRUCTOR_PATTERN.fullmatch(name):
        return [_construct_value(f"{name.replace('constructor', '')} {template_arguments}", arguments)]
    model = _FUNCTIONS.get(name) or _FUNCTIONS.get(name.rpartition("::")[2])
    return [apply_model(model, arguments)] if model else None


def apply_model(model: Model, arguments: list[Expression]) -> Expression:
    """Return the result of `model` for `arguments`; unknown if it does not model that overload."""
    try:
        return model(*arguments)
    except TypeError:
        return UNKNOWN


def is_mutator(method: str) -> bool:
    """Return whether the method `method` changes the shape of a tensor or the elements of a container."""
    return method in _MUTATORS


def apply_mutation(method: str, receiver: Expression, arguments: list[Expression]) -> Expression:
    """Return what is known of `receiver` after the call of `method`, for which `is_mutator` holds, with `arguments`."""
    if method in ("push_back", "emplace_back") and get_kind(receiver) == "tensor_list" and len(arguments) == 1:
        return build_extended_list(receiver, arguments[0])
    return _reshape_tensor(receiver) if get_kind(receiver) == "tensor" else forget_value(receiver)
