"""Decides which faults apply to an API, without its test file.

A fault applies if the CPU's kernel accepts a sample call that triggers it, and the fault changes what that call shows:
values beyond PyTorch's tolerance, dtype, shape, strides, device, aliasing, operands or gradients.
"""

import contextlib
import itertools
import random
import re

import torch

from .calls import DEVICE, is_strided, list_leaves, list_schemas, list_tensors, map_leaves, shares_storage
from .catalog import create_specific_fault, list_specific_fault_names
from .injection import Injector
from .processes import map_in_forks
from .samples import list_generic_samples, list_module_samples, list_operator_samples
from .transforms import list_argument_variants, list_tensor_transforms

TRANSFORMED_SAMPLE_COUNT = 4
MAX_SPECIFIC_FAULT_COUNTS = {"option": 5, "error": 2}
PROBE_TIMEOUT_SECONDS = 20


def copy_to_device(tensor, requires_grad=False):
    """Return a copy of the CPU `tensor` on the device, with the same strides, offset and conjugate or negative bit."""
    if getattr(tensor, "stays_on_cpu", False):
        return tensor.clone()
    if not is_strided(tensor):
        return tensor.to(DEVICE)
    storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).to(DEVICE)
    copy = storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()
    copy = copy.conj() if tensor.is_conj() else copy._neg_view() if tensor.is_neg() else copy
    return copy.requires_grad_().clone() if requires_grad and copy.is_floating_point() else copy


def _describe_value(value, operands):
    """Return the observable properties of the leaf `value`, as comparable metadata and values."""
    if not isinstance(value, torch.Tensor):
        return repr(value) if isinstance(value, (int, float, complex)) else type(value).__name__, None
    aliases = [(value is operand, shares_storage(value, operand)) for operand in operands]
    metadata = value.dtype, value.shape, value.device, is_strided(value) and value.stride(), aliases
    return metadata, value.detach().to("cpu", copy=True)


def observe_sample(injector, sample, seed=0):
    """Run `sample` on the device. Return what it shows as a list of `(metadata, values)`, or None if it raises."""
    copies = {}

    def move_leaf(leaf):
        """Return the device's form of the argument `leaf`; a tensor that is passed twice is copied once."""
        if isinstance(leaf, torch.Tensor):
            return copies.setdefault(id(leaf), copy_to_device(leaf, sample.runs_backward))
        return DEVICE if isinstance(leaf, (str, torch.device)) and str(leaf) == "cpu" else leaf

    injector.last_call = None
    try:
        with injector.suspend_interception():
            args, kwargs = map_leaves(move_leaf, (sample.args, sample.kwargs))
            function, state = _create_callable(injector, sample)
        operands = list_tensors((args, kwargs))
        torch.default_generator.manual_seed(seed)
        torch.npu.manual_seed(seed)
        leaves = list_leaves(function(*args, **kwargs | ({} if operands else {"device": DEVICE})))
        with injector.suspend_interception():
            if sample.runs_backward:
                leaves += _compute_gradients(list_tensors(leaves), operands + state)
            return [_describe_value(leaf, operands) for leaf in (*leaves, *operands, *state)]
    except Exception:
        return None


def _create_callable(injector, sample):
    """Return the API's function or a new module for `sample`, and the module's parameters and buffers."""
    if not injector.module_class:
        return injector.function, []
    torch.default_generator.manual_seed(0)
    args, kwargs = sample.constructor
    module = injector.module_class(*args, **kwargs).to(DEVICE, sample.module_dtype).train(sample.is_training)
    return module, [*module.parameters(), *module.buffers()]


def _compute_gradients(outputs, inputs):
    """Return the gradients of a weighted sum of `outputs` for those of `inputs` that require one."""
    weights = [torch.linspace(1, 2, output.numel()).reshape(output.shape).to(DEVICE) for output in outputs]
    loss = sum((output * weight).sum() for output, weight in zip(outputs, weights, strict=True) if output.requires_grad)
    sources = [tensor.grad_fn and _find_leaf(tensor) if not tensor.is_leaf else tensor for tensor in inputs]
    return list(torch.autograd.grad(loss, [item for item in sources if item.requires_grad], allow_unused=True))


def _find_leaf(tensor):
    """Return the leaf from which `copy_to_device` cloned `tensor`, which an in-place call may have modified since."""
    node = tensor.grad_fn
    while not hasattr(node, "variable"):
        node = node.next_functions[0][0]
    return node.variable


def is_same_observation(first, second, compares_values=True):
    """Return whether two results of `observe_sample` agree, within PyTorch's default tolerances."""
    if first is None or second is None:
        return first is second
    if [metadata for metadata, _ in first] != [metadata for metadata, _ in second]:
        return False
    try:
        values = [[item for _, item in observation if compares_values] for observation in (first, second)]
        torch.testing.assert_close(*values, equal_nan=True)
    except AssertionError:
        return False
    return True


class _Prober:
    """Runs samples of one API with and without faults."""

    def __init__(self, api, faults):
        """Intercept `api`, and load its samples. `faults` are those to decide on."""
        torch.manual_seed(0)
        random.seed(0)
        self.injector, self.faults, self.applicable_names = Injector(api), faults, set()
        module_class = self.injector.module_class
        self.samples = list_module_samples(module_class) if module_class else list_operator_samples(api, self.injector)
        self.has_values = not re.search("empty|resize", api)  # these return uninitialized memory
        self.is_pointwise = any(
            torch.Tag.pointwise in getattr(getattr(torch.ops.aten, item.name[6:]), item.overload_name or "default").tags
            for item in list_schemas(api)
            if any(argument.name == "self" and str(argument.type) == "Tensor" for argument in item.arguments)
        )

    def classify_sample(self, sample):
        """Return `invalid` if `sample` raises, `random` if its result depends on the seed, and otherwise `valid`."""
        if (observation := observe_sample(self.injector, sample)) is None or not self.injector.last_call:
            return "invalid"
        is_deterministic = self.has_values and is_same_observation(
            observation, observe_sample(self.injector, sample, 1)
        )
        return "valid" if is_deterministic else "random"

    def list_valid_samples(self):
        """Return the samples that run, and set `is_random` if at least a third of them depend on the seed."""
        for samples in (self.samples, list_generic_samples(bool(self.injector.module_class))):
            candidates = [sample for sample in samples if not sample.is_invalid]
            kinds = list(map_in_forks(self.classify_sample, candidates, PROBE_TIMEOUT_SECONDS))
            if valid_samples := [sample for sample, kind in kinds if kind in ("valid", "random")]:
                self.injector.is_random = 3 * sum(kind == "random" for _, kind in kinds) >= len(valid_samples)
                return valid_samples
        return []

    def probe_sample(self, sample, varies_arguments):
        """Return the names of the faults that `sample` newly shows to apply, also with other arguments if asked."""
        injector, names = self.injector, []
        open_faults = (fault for fault in self.faults if fault.name not in self.applicable_names)
        # Other samples can have broadcastable shapes by coincidence.
        injector.watched_faults = [item for item in open_faults if sample.is_broadcast or "broadcast" not in item.name]
        injector.triggered_names = set()
        observation, call = observe_sample(injector, sample), injector.last_call
        faults = [fault for fault in injector.watched_faults if fault.name in injector.triggered_names]
        injector.watched_faults = []
        if not call or (observation is None) != sample.is_invalid:
            return names
        with injector.suspend_interception():
            if not sample.is_invalid or any(sample is upstream_sample for upstream_sample in self.samples):
                faults += map(create_specific_fault, set(list_specific_fault_names(call)) - self.applicable_names)
            variants = list_argument_variants(sample, call) if varies_arguments else []
        for injector.fault in (fault for fault in faults if (fault.stage == "error") == sample.is_invalid):
            if not is_same_observation(observation, observe_sample(injector, sample), self.has_values):
                names.append(injector.fault.name)
        injector.fault = None
        self.applicable_names.update(names)
        return names + [name for variant in variants for name in self.probe_sample(variant, False)]

    def run_probe(self, probe):
        """Return the result of `probe_sample` for `probe`: a sample, its transform or None, and `varies_arguments`."""
        sample, transform, varies_arguments = probe
        try:
            with self.injector.suspend_interception():
                sample = transform(sample) if transform else sample
        except (IndexError, RuntimeError, TypeError, ValueError, ZeroDivisionError):
            return []
        return self.probe_sample(sample, varies_arguments)


def _select_diverse_samples(samples):
    """Return up to `TRANSFORMED_SAMPLE_COUNT` of `samples` with different ranks, preferring non-empty matrices."""
    samples_by_ranks = {}
    for sample in samples:
        tensors = list_tensors((sample.args, sample.kwargs))
        if tensors and all(0 < tensor.numel() < 5000 for tensor in tensors):
            samples_by_ranks.setdefault(tuple(tensor.dim() for tensor in tensors[:2]), sample)
    ranks = sorted(samples_by_ranks, key=lambda key: [(2, 4, 3, 1).index(rank) if 0 < rank < 5 else 4 for rank in key])
    return [samples_by_ranks[key] for key in ranks[:TRANSFORMED_SAMPLE_COUNT]] or samples[-2:]


def find_applicable_faults(api, faults, extra_transforms=()):
    """Return `is_random` and the `faults` that apply to `api` by name, or an empty dictionary if no sample call runs.

    The faults of single options and upstream errors are added, up to `MAX_SPECIFIC_FAULT_COUNTS` of each. This
    replaces the API, so it needs its own process.
    """
    prober = _Prober(api, faults)
    if not (valid_samples := prober.list_valid_samples()):
        return {}
    diverse_samples = _select_diverse_samples(valid_samples)
    transforms = [*list_tensor_transforms(prober.is_pointwise), *extra_transforms]
    probes = [(sample, None, index < 12) for index, sample in enumerate(diverse_samples + valid_samples)]
    probes += [(sample, transform, False) for sample, transform in itertools.product(diverse_samples, transforms)]
    probes += [(sample, None, False) for sample in prober.samples if sample.is_invalid]
    with contextlib.redirect_stderr(None):
        for _, names in map_in_forks(prober.run_probe, probes, PROBE_TIMEOUT_SECONDS):
            prober.applicable_names.update(names or ())
    if "shape: second operand broadcast" not in prober.applicable_names:
        prober.applicable_names.discard("backward: broadcast")
    names = sorted(name for name in prober.applicable_names if " / " not in name)
    for group, max_count in MAX_SPECIFIC_FAULT_COUNTS.items():
        specific_names = sorted(name for name in prober.applicable_names if " / " in name and name.startswith(group))
        names += random.Random(api).sample(specific_names, min(max_count, len(specific_names)))
    return {"is_random": prober.injector.is_random, "faults": names}
