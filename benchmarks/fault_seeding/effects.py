"""The effects of faults. Each takes a `Call`, and returns the result that the faulty device gives."""

import random

import torch

from .calls import is_strided, list_leaves, map_leaves, map_tensors, shares_storage


def raise_error(call):
    """Reject `call`."""
    raise RuntimeError(f"seeded fault: the kernel of {call.api} failed")


def corrupt_tensor(call, tensor, element=None):
    """Change `tensor` in place: all elements, or the one at the flat index `element`, modulo their count.

    A number moves by a quarter of its magnitude and by at least 0.25, an integer by 1. Without `element`, the API and
    the fault seed the choice between all elements and one. A random API has no wrong value, so it raises instead.
    """
    if call.injector.is_random:
        raise_error(call)
    data = tensor.data if is_strided(tensor) else tensor.data._values() if tensor.is_sparse else tensor.data.values()
    if not data.numel():
        return tensor
    values = data.cpu()
    if values.dtype == torch.bool:
        wrong = ~values
    elif values.is_floating_point() or values.is_complex():
        wrong = torch.where(values.isfinite(), values - values.sgn() * values.abs() / 4, 0)
        wrong = torch.where(values.abs() < 1, values + 0.25, wrong)
    else:
        wrong = torch.where(values > 0, values - 1, values + 1)
    generator = random.Random(f"{call.api} {call.injector.fault.name}")
    if element is None and generator.random() < 0.5:
        element = generator.randrange(2**30)
    if element is not None:
        positions = torch.arange(values.numel()).reshape(values.shape)
        wrong = torch.where(positions == element % values.numel(), wrong, values)
    data.copy_(wrong)
    return tensor


def corrupt_result(call, element=None, output_index=0):
    """Return the result with `corrupt_tensor` applied to its non-empty output at `output_index`.

    A Python number changes by 1. A view of an operand is copied first, so that the operand keeps its values.
    """
    outputs = [leaf for leaf in list_leaves(call.result) if isinstance(leaf, (int, float, complex, torch.Tensor))]
    outputs = [leaf for leaf in outputs if not isinstance(leaf, torch.Tensor) or leaf.numel()]

    def corrupt_output(leaf):
        """Return `leaf`, corrupted if it is the chosen output."""
        if not outputs or leaf is not outputs[output_index]:
            return leaf
        if not isinstance(leaf, torch.Tensor):
            return not leaf if isinstance(leaf, bool) else leaf + 1
        is_view = not call.is_in_place and any(shares_storage(leaf, operand) for operand in call.operands)
        is_expanded = is_strided(leaf) and 0 in leaf.stride() and not call.is_in_place
        return corrupt_tensor(call, leaf.clone() if is_view or is_expanded else leaf, element)

    return map_leaves(corrupt_output, call.result)


def map_results(function):
    """Return an effect that replaces each result tensor by `function(tensor)`."""
    return lambda call: map_tensors(function, call.result)


def map_result_values(function):
    """Return an effect that overwrites each floating-point result that is not a view with `function(values)`."""

    def overwrite_results(call):
        """Overwrite the results of `call` in place."""
        for tensor in call.results:
            is_view = not call.is_in_place and any(shares_storage(tensor, operand) for operand in call.operands)
            if tensor.is_floating_point() and not is_view:
                tensor.data.copy_(function(tensor.data.cpu()))
        return call.result

    return overwrite_results


def map_operand_values(function):
    """Return an effect of the stage `before` that computes with `function(values)` for each operand's values."""

    def run_with_values(call):
        """Run `call` on changed copies of its operands; an operand that it writes to is changed itself."""

        def replace_operand(tensor):
            """Return `tensor` or a copy, with the new values."""
            if not is_strided(tensor) or any(tensor is out for out in call.out):
                return tensor
            values = tensor.detach().cpu()
            if (new_values := function(values)) is values:
                return tensor
            target = tensor if call.is_in_place and tensor is call.first else tensor.clone()
            target.data.copy_(new_values)
            return target

        return call.run(*map_tensors(replace_operand, (call.args, call.kwargs)))

    return run_with_values


def corrupt_gradient(select_tensor):
    """Return an effect of the stage `before` that corrupts the gradient of `select_tensor(call)` through this call."""

    def run_with_hook(call):
        """Run `call` with a hook on a view of the selected operand, or on the parameter or in-place operand itself."""
        tensor, injector, fault = select_tensor(call), call.injector, call.injector.fault

        def corrupt_incoming(gradient):
            """Return a corrupted copy of `gradient` while the fault is active."""
            if gradient is None or injector.fault is not fault:
                return gradient
            with injector.suspend_interception():
                return corrupt_tensor(call, gradient.clone())

        if call.is_in_place and tensor is call.first:
            # An in-place call bypasses the hooks of a view.
            (tensor if tensor._base is None else tensor._base).register_hook(corrupt_incoming)
            return call.run()
        alias = tensor if any(tensor is parameter for parameter in call.parameters) else tensor.view_as(tensor)
        alias.register_hook(corrupt_incoming)
        return call.run(*map_tensors(lambda operand: alias if operand is tensor else operand, (call.args, call.kwargs)))

    return run_with_hook


def ignore_option(name):
    """Return an effect of the stage `before` that uses the default of the option `name`.

    The option of a module's constructor cannot be replaced, so it corrupts the result instead.
    """

    def run_with_default(call):
        """Run `call` without the option."""
        argument = call.arguments[name]
        if argument.key is None:
            call.result = call.run()
            return corrupt_result(call)
        if isinstance(argument.key, str):
            return call.run(kwargs={key: value for key, value in call.kwargs.items() if key != argument.key})
        return call.run(*call.replace_argument(name, argument.default))

    return run_with_default


def corrupt_operand(index):
    """Return an effect that leaves the result correct, but changes one element of the operand at `index`."""

    def overwrite_operand(call):
        """Corrupt the operand, unless it is expanded or the result is a view of it."""
        operand = call.strided_operands[index]
        if 0 not in operand.stride() and not any(shares_storage(result, operand) for result in call.results):
            corrupt_tensor(call, operand, element=-1)
        return call.result

    return overwrite_operand


def skip_out_write(call):
    """Compute into new tensors and return them, leaving `out` as it was. This is an effect of the stage `before`."""
    return call.run(kwargs=call.kwargs | {"out": map_tensors(torch.clone, call.kwargs["out"])})


def accept_invalid_call(call):
    """Return a tensor instead of raising `call.error`."""
    return call.first if call.operands else torch.zeros(1)
