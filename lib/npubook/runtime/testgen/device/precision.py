"""The invariants of autocast and gradient scaling. All expected values are exact in float16."""

from __future__ import annotations

from .roles import Invariant, Role

_MATRIX = "self.matrix = torch.ones(2, 2, device=device_type)"
_AUTOCAST = (
    Invariant(
        "lowers_precision_inside_block_only",
        "context",
        "dtype",
        """
        with $api(${device_argument}dtype=torch.float16):
            result = torch.mm(self.matrix, self.matrix)
            self.assertEqual(torch.get_autocast_dtype(device_type), torch.float16)
        self.assertEqual(result.dtype, torch.float16)
        self.assertEqual(result.tolist(), [[2.0, 2.0], [2.0, 2.0]])
        self.assertEqual(torch.mm(self.matrix, self.matrix).dtype, torch.float32)
        """,
        ("inert",),
    ),
    Invariant(
        "nested_disabled_block_keeps_float32",
        "context",
        "dtype",
        """
        with $api(${device_argument}dtype=torch.float16):
            with $api(${device_argument}enabled=False):
                self.assertEqual(torch.mm(self.matrix, self.matrix).dtype, torch.float32)
            self.assertEqual(torch.mm(self.matrix, self.matrix).dtype, torch.float16)
        """,
        ("inert",),
    ),
    Invariant(
        "restores_after_exception",
        "context",
        "effect",
        """
        with self.assertRaisesRegex(KeyError, "from the block"), $api(${device_argument}cache_enabled=False):
            self.assertTrue(torch.is_autocast_enabled(device_type))
            self.assertFalse(torch.is_autocast_cache_enabled())
            raise KeyError("from the block")
        self.assertFalse(torch.is_autocast_enabled(device_type))
        self.assertTrue(torch.is_autocast_cache_enabled())
        """,
        ("inert",),
    ),
    Invariant(
        "decorates_function",
        "basic",
        "dtype",
        """
        multiply = $api(${device_argument}dtype=torch.float16)(torch.mm)
        self.assertEqual(multiply(self.matrix, self.matrix).dtype, torch.float16)
        self.assertFalse(torch.is_autocast_enabled(device_type))
        """,
    ),
)


def _create_function_invariant(name: str, cast_dtype: str | None) -> Invariant:
    """Return the invariant of an autograd function with `cast_inputs=cast_dtype` and a float16 input under autocast."""
    expected_dtype, is_enabled = cast_dtype or "torch.float16", cast_dtype is None
    code = f"""
    observed = {{}}

    def run_forward(ctx, values):
        observed.update(dtype=values.dtype, forward=torch.is_autocast_enabled(device_type))
        return values * 2

    def run_backward(ctx, gradient):
        observed.update(backward=torch.is_autocast_enabled(device_type))
        return gradient * 2

    class Double(torch.autograd.Function):
        forward = staticmethod($parent.custom_fwd(run_forward, ${{device_argument}}cast_inputs={cast_dtype}))
        backward = staticmethod($parent.custom_bwd(run_backward, $device_argument))

    values = torch.ones(2, dtype=torch.float16, device=device_type, requires_grad=True)
    with torch.autocast(device_type, dtype=torch.float16):
        result = Double.apply(values)
    result.backward(torch.ones_like(result))
    self.assertEqual(observed, {{"dtype": {expected_dtype}, "forward": {is_enabled}, "backward": {is_enabled}}})
    self.assertEqual(values.grad.tolist(), [2.0, 2.0])
    """
    return Invariant(name, "context", "effect", code)


_CUSTOM_FUNCTION = (
    _create_function_invariant("backward_has_autocast_state_of_forward", None),
    _create_function_invariant("cast_inputs_disables_autocast", "torch.float32"),
)
_SCALER = (
    Invariant(
        "scale_multiplies_outputs",
        "basic",
        "value",
        """
        scaler = $constructor(${device_argument}init_scale=4.0)
        loss = torch.tensor([1.0, 2.0], device=device_type)
        self.assertEqual(scaler.scale(loss).tolist(), [4.0, 8.0])
        self.assertEqual([output.tolist() for output in scaler.scale([loss, -loss])], [[4.0, 8.0], [-4.0, -8.0]])
        self.assertEqual(scaler.get_scale(), 4.0)
        self.assertIs(scaler.is_enabled(), True)
        """,
    ),
    Invariant(
        "step_applies_unscaled_gradients_and_scale_grows",
        "basic",
        "effect",
        """
        scaler = $constructor(${device_argument}init_scale=4.0, growth_interval=2)
        weight, optimizer = create_optimizer()
        for expected_weight, expected_scale in (([0.5, 1.5], 4.0), ([0.0, 1.0], 8.0)):
            optimizer.zero_grad()
            scaler.scale(weight.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            self.assertEqual(weight.tolist(), expected_weight)
            self.assertEqual(scaler.get_scale(), expected_scale)
        """,
    ),
    Invariant(
        "overflow_skips_step_and_lowers_scale",
        "basic",
        "effect",
        """
        scaler = $constructor(${device_argument}init_scale=4.0, backoff_factor=0.25)
        weight, optimizer = create_optimizer()
        scaler.scale((weight * 1e38).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        self.assertEqual(weight.tolist(), [1.0, 2.0])
        self.assertEqual(scaler.get_scale(), 1.0)
        """,
    ),
    Invariant(
        "unscale_divides_gradients_once",
        "basic",
        "gradient",
        """
        scaler = $constructor(${device_argument}init_scale=4.0)
        weight, optimizer = create_optimizer()
        scaler.scale(weight.sum()).backward()
        scaler.unscale_(optimizer)
        self.assertEqual(weight.grad.tolist(), [1.0, 1.0])
        with self.assertRaisesRegex(RuntimeError, "already been called"):
            scaler.unscale_(optimizer)
        """,
    ),
    Invariant(
        "state_dict_round_trip",
        "round_trip",
        "effect",
        """
        source = $constructor(${device_argument}init_scale=4.0, growth_factor=3.0, growth_interval=5)
        scaler = $constructor($device_argument)
        scaler.load_state_dict(source.state_dict())
        self.assertEqual(scaler.get_scale(), 4.0)
        self.assertEqual(scaler.state_dict(), source.state_dict())
        """,
    ),
    Invariant(
        "disabled_scaler_changes_nothing",
        "basic",
        "identity",
        """
        scaler = $constructor(${device_argument}enabled=False)
        loss = torch.tensor([1.0, 2.0], device=device_type)
        self.assertIs(scaler.scale(loss), loss)
        self.assertIs(scaler.is_enabled(), False)
        self.assertEqual(scaler.get_scale(), 1.0)
        self.assertEqual(scaler.state_dict(), {})
        """,
    ),
)
_SCALER_OPTION = Invariant(
    "round_trip",
    "round_trip",
    "effect",
    """
    scaler = $constructor($device_argument)
    for value in $samples:
        scaler.set_$option(value)
        self.assertEqual(scaler.get_$option(), value)
        self.assertEqual(scaler.state_dict()["$option"], value)
    """,
)
_AMP = r"(?:(?:npu\.)?amp\.)?"

ROLES = (
    Role(_AMP + "autocast", _AUTOCAST, setup=_MATRIX),
    Role(_AMP + "custom_[fb]wd", _CUSTOM_FUNCTION),
    Role(_AMP + r"GradScaler\.[gs]et_(?P<option>growth_\w+)", (_SCALER_OPTION,), {"samples": "(3, 4)"}),
    Role(_AMP + r"GradScaler\.[gs]et_(?P<option>backoff_\w+)", (_SCALER_OPTION,), {"samples": "(0.25, 0.75)"}),
    Role(_AMP + r"GradScaler(\.\w+)?", _SCALER),
)
