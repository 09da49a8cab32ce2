"""The variations of a call's shapes: degenerate, large and broadcast tensors, and other ranks."""

from __future__ import annotations

from collections.abc import Iterator

from .calls import OperatorCall, Shape, TensorSpec, format_value
from .variation import Variation

LARGE_ELEMENT_COUNT, HUGE_ELEMENT_COUNT = 5000, 132_000
_SIZE_PARAMETERS = ("size", "shape")
_LENGTH_PARAMETERS = ("n", "steps", "window_length", "end", "M")


def iter_resized_calls(call: OperatorCall, axis: int, size: int) -> Iterator[OperatorCall]:
    """Yield calls whose primary tensor has `size` along `axis`, with more and more of the other arguments adapted."""
    primary = call.primary
    assert primary
    old_size, rank = primary.shape[axis], len(primary.shape)

    def resize_tensor(spec: TensorSpec, axes: list[int]) -> TensorSpec:
        """Return `spec` with `size` along those of `axes` that have `old_size`, and with indices that are in range."""
        shape = tuple(size if index in axes and item == old_size else item for index, item in enumerate(spec.shape))
        return spec if spec.data else spec.copy_with(shape=shape)

    def adapt_indices(_: int, spec: TensorSpec) -> TensorSpec:
        """Return `spec`, with a range that ends at `size` if it is an index."""
        return spec.copy_with(bounds=(0, max(size, 1))) if spec.is_index else spec

    matching_calls = [
        call.map_tensors(lambda _, spec: resize_tensor(spec, [axis] * (len(spec.shape) == rank))),
        call.map_tensors(lambda _, spec: resize_tensor(spec, [axis] * (spec.shape == primary.shape))),
        call.map_tensors(lambda _, spec: resize_tensor(spec, [axis])),
        call.map_tensors(lambda _, spec: resize_tensor(spec, [axis + len(spec.shape) - rank])),
        call.map_tensors(lambda _, spec: resize_tensor(spec, [axis] if spec is primary else [0, 1, 2, 3, 4])),
        call.map_tensors(lambda _, spec: resize_tensor(spec, [0, 1, 2, 3, 4])),
    ]
    yield from matching_calls
    if any(spec.is_index for spec in call.tensors):
        yield from (item.map_tensors(adapt_indices) for item in matching_calls)
    for resized in matching_calls[::4]:
        for argument in call.arguments:
            literal = argument.literal
            if argument.is_for_constructor and (size > 2000 or argument is not call.arguments[0]):
                continue  # the parameters of a module may grow with the product of its sizes
            if type(literal) is int and literal == old_size and "dim" not in argument.name.split("_")[:1]:
                resized = resized.bind_argument(argument.name, str(size))
            elif isinstance(literal, tuple) and old_size in literal and "dim" not in argument.name:
                resized = resized.bind_argument(
                    argument.name, str(tuple(size if item == old_size else item for item in literal))
                )
        yield resized
    yield from _adapt_size_arguments(matching_calls[1])


def _adapt_size_arguments(call: OperatorCall) -> Iterator[OperatorCall]:
    """Yield `call` with a `size` or `shape` argument that fits any number of elements, and with the primary's shape."""
    for name in filter(call.get_argument, _SIZE_PARAMETERS):
        yield call.bind_argument(name, "(-1,)")
        yield call.bind_argument(name, str((2, *call.primary.shape) if call.primary else ()))


def iter_reshaped_calls(call: OperatorCall, prefix: Shape, dropped_count: int) -> Iterator[OperatorCall]:
    """Yield calls in which the primary tensor and some others have `prefix` instead of `dropped_count` leading axes."""
    primary = call.primary
    assert primary
    tensors = call.tensors
    groups = [
        [index for index, spec in enumerate(tensors) if len(spec.shape) == len(primary.shape)],
        [index for index, spec in enumerate(tensors) if spec.shape[:1] == primary.shape[:1]],
        [tensors.index(primary)],
        list(range(len(tensors))),
    ]
    calls = []
    for indices in groups:
        reshaped = call
        for index in (index for index in indices if not tensors[index].data):
            reshaped = reshaped.update_tensors([index], shape=(*prefix, *tensors[index].shape[dropped_count:]))
        calls.append(reshaped)
    yield from calls
    for reshaped in calls[:1] if dropped_count else ():  # make dimensions, counts and indices fit the smaller tensor
        for argument in call.arguments:
            if type(argument.literal) is int:
                reshaped = reshaped.bind_argument(argument.name, "0" if "dim" in argument.name else "1")
        yield reshaped
        yield reshaped.map_tensors(lambda _, spec: spec.copy_with(bounds=(0, 1)) if spec.is_index else spec)
    yield from _adapt_size_arguments(calls[0])


def _list_large_calls(call: OperatorCall, axes: list[int], element_count: int) -> list[OperatorCall]:
    """Return calls whose primary tensor has just over `element_count` elements, and an odd size along one of `axes`.

    Each is followed by a form with positive values, whose sums do not cancel.
    """
    primary, calls = call.primary, []
    assert primary
    for axis in axes:
        size = (element_count * primary.shape[axis] // primary.element_count + 1) | 1
        for resized in iter_resized_calls(call, axis, size):
            if all(spec.element_count <= 4 * element_count for spec in resized.tensors):
                calls += [resized, resized.update_tensors(resized.operand_indices, bounds=(0.1, 0.9))]
    if len(primary.shape) > 1 and primary.shape[-1] == primary.shape[-2]:
        size = int((element_count * primary.shape[-1] ** 2 / primary.element_count) ** 0.5 + 1) | 1
        calls += list(iter_resized_calls(call, len(primary.shape) - 1, size))[5:6]
    return calls


def iter_shape_variations(call: OperatorCall, first_dtype: str) -> Iterator[Variation]:
    """Yield the variations of the shapes of `call`. The largest one applies only to `first_dtype`."""
    yield from _iter_size_argument_variations(call)
    if not ((primary := call.primary) and primary.shape):
        return
    rank, axes = len(primary.shape), list(range(len(primary.shape)))
    yield Variation("zero_dim", "zero_dim", 1, list(iter_reshaped_calls(call, (), rank)))
    for axis in dict.fromkeys([0, rank - 1, *axes]):
        name = "empty" if rank == 1 else f"empty_dim_{axis}"
        yield Variation(
            name, "empty", 1 if axis == 0 else 1.7 if axis == rank - 1 else 3, list(iter_resized_calls(call, axis, 0))
        )
    large_calls = _list_large_calls(call, axes[::-1], LARGE_ELEMENT_COUNT)
    yield Variation("large", "large", 1, large_calls)
    huge_calls = _list_large_calls(call, axes, HUGE_ELEMENT_COUNT)
    yield Variation("very_large", "large", 1.6, huge_calls, dtypes=[first_dtype], has_layouts=False)
    if rank > 1:
        yield Variation(f"rank_{rank - 1}", "rank", 1.5, list(iter_reshaped_calls(call, (), 1)))
    if rank > 2:
        yield Variation("rank_1", "rank", 2.5, list(iter_reshaped_calls(call, (), rank - 1)))
    yield Variation(f"rank_{rank + 1}", "rank", 1.8, list(iter_reshaped_calls(call, (2,), 0)))
    for high_rank, priority in ((6, 1.2), (9, 2.4)):
        prefix = (2, 1, 2, 1, 1, 1, 2, 1)[: max(high_rank - rank, 0)]
        yield Variation(f"rank_{high_rank}", "high_rank", priority, list(iter_reshaped_calls(call, prefix, 0)))
    single_calls = list(iter_reshaped_calls(call, (1,) * rank, rank))
    yield Variation("single_element", "single_element", 2, single_calls)
    for axis in dict.fromkeys([0, rank - 1]):
        yield Variation(f"size_one_dim_{axis}", "size", 2.6 + axis / 10, list(iter_resized_calls(call, axis, 1)))
    if rank > 1:
        yield Variation("aligned_size", "size", 3.2, list(iter_resized_calls(call, rank - 1, 32)))


def _iter_size_argument_variations(call: OperatorCall) -> Iterator[Variation]:
    """Yield the variations of the argument that gives the size of a factory's result."""
    if call.tensors and not call.function.startswith("new_"):
        return
    for name in filter(call.get_argument, _SIZE_PARAMETERS):
        shapes = {
            "zero_dim": (),
            "empty": (0, 3),
            "single_element": (1,),
            "high_rank": (2, 1, 2, 1, 3, 5),
            "large": (3, 23335),
        }
        for input_class, shape in shapes.items():
            yield Variation(f"{input_class}_{name}", input_class, 1, [call.bind_argument(name, str(shape))], name)
    for name in filter(call.get_argument, _LENGTH_PARAMETERS):
        calls = [call.bind_argument(name, size) for size in ("5001", "101")]
        yield Variation(f"large_{name.lower()}", "large", 1, calls, name)


def iter_broadcast_variations(call: OperatorCall) -> Iterator[Variation]:
    """Yield, for each of the first tensors of `call`, forms with axes of size one, and with fewer or more axes."""
    pairs = [
        (index, name, spec) for index, (name, spec) in enumerate(call.named_tensors) if spec.shape and not spec.data
    ]
    names = [name for _, name, _ in pairs]
    for position, (index, name, spec) in enumerate(pairs[:3] if len(pairs) > 1 else ()):
        label = f"{name}_{position}" if names.count(name) > 1 else name
        axes = [axis for axis, size in enumerate(spec.shape) if size > 1]
        axes = axes if position % 2 == 0 else axes[::-1]
        shapes = [(*spec.shape[:axis], 1, *spec.shape[axis + 1 :]) for axis in axes]
        calls = [call.update_tensors([index], shape=shape) for shape in shapes]
        yield Variation(f"broadcast_{label.lower()}", "broadcast", 1.1 + position // 2, calls, name)
        batched_call = call.update_tensors([index], shape=(2, *spec.shape))
        yield Variation(f"batched_{label.lower()}", "broadcast", 1.9 if position == 1 else 2.7, [batched_call], name)
        if len(spec.shape) > 1:
            calls = [call.update_tensors([index], shape=shape) for shape in (spec.shape[1:], spec.shape[:-1])]
            yield Variation(f"lower_rank_{label.lower()}", "broadcast", 3.1, calls, name)


def describe_shapes(call: OperatorCall) -> dict[str, Shape]:
    """Return the shape of the first tensor of each parameter of `call`."""
    return {name: spec.shape for name, spec in reversed(call.named_tensors)}


def describe_options(call: OperatorCall) -> dict[str, str]:
    """Return the source of each argument of `call` that has no tensor and is not taken from the factory."""
    options = {item.name: format_value(item.value) for item in call.arguments if isinstance(item.value, str)}
    return {name: source for name, source in options.items() if not source.startswith("make.")}
