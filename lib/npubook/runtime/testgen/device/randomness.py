"""The invariants of seeds and generator states. They compare samples with each other, never with literals."""

from .roles import DEVICE_SPELLINGS, EXACT, Invariant, Role

_SEED = (
    Invariant(
        "same_seed_repeats_samples",
        "same_seed",
        "seed",
        """
        $source.$name(7)
        expected = draw_samples($generator)
        $source.$name(7)
        self.assertEqual(draw_samples($generator), expected)
        $source.$name(8)
        self.assertNotEqual(draw_samples($generator), expected)
        """,
    ),
    Invariant(
        "sets_initial_seed",
        "round_trip",
        "effect",
        """
        for seed in (0, 7, 2**40):
            $source.$name(seed)
            self.assertEqual($source.initial_seed(), seed)
        """,
    ),
    Invariant(
        "does_not_seed_cpu_generator",
        "basic",
        "effect",
        """
        cpu_state = torch.get_rng_state()
        $source.$name(7)
        self.assertEqual($source.initial_seed(), 7)
        self.assertEqual(torch.get_rng_state(), cpu_state)
        """,
    ),
)
_RANDOM_SEED = (
    Invariant(
        "replaces_seed",
        "round_trip",
        "effect",
        """
        $source.manual_seed(7)
        $source.$name()
        self.assertNotEqual($source.initial_seed(), 7)
        """,
    ),
    Invariant(
        "new_seed_reproduces_samples",
        "same_seed",
        "seed",
        """
        draw_samples($generator)
        $source.$name()
        expected = draw_samples($generator)
        $source.manual_seed($source.initial_seed())
        self.assertEqual(draw_samples($generator), expected)
        """,
    ),
)
_ALL_SEEDS = Invariant(
    "gives_all_devices_same_seed",
    "same_seed",
    "effect",
    """
    for index, generator in enumerate(device_module.default_generators):
        generator.manual_seed(index)
    $api($seed)
    seeds = {generator.initial_seed() for generator in device_module.default_generators}
    self.assertEqual(seeds, {device_module.initial_seed()})
    """,
)
_INITIAL_SEED = Invariant(
    "returns_last_seed_after_sampling",
    "round_trip",
    "value",
    """
    for seed in (0, 7, 2**40):
        $source.manual_seed(seed)
        draw_samples($generator)
        self.assertEqual($source.initial_seed(), seed)
    """,
    EXACT,
)
_STATE = (
    Invariant(
        "restored_state_repeats_samples",
        "same_seed",
        "seed",
        """
        state = $source.get_$state()
        expected = draw_samples($generator)
        self.assertNotEqual(draw_samples($generator), expected)
        $source.set_$state(state)
        self.assertEqual(draw_samples($generator), expected)
        """,
    ),
    Invariant(
        "state_round_trip",
        "round_trip",
        "value",
        """
        $source.manual_seed(7)
        state = $source.get_$state()
        $source.manual_seed(8)
        $source.set_$state(state)
        self.assertEqual($source.get_$state(), state)
        self.assertEqual($source.initial_seed(), 7)
        """,
    ),
)
_STATE_TYPE = Invariant(
    "state_is_cpu_byte_tensor",
    "basic",
    "dtype",
    """
    state = $source.get_$state()
    self.assertEqual(state.dtype, torch.uint8)
    self.assertEqual(state.device.type, "cpu")
    """,
)
_STATE_COUNT = Invariant(
    "has_one_state_per_device",
    "basic",
    "value",
    """
    expected = [device_module.get_rng_state(index) for index in range(device_module.device_count())]
    self.assertEqual(device_module.get_rng_state_all(), expected)
    """,
    EXACT,
)
_GENERATOR = (
    Invariant(
        "device_matches_constructor_argument",
        "basic",
        "device",
        """
        generator = torch.Generator(device_type)
        self.assertEqual(generator.device.type, device_type)
        self.assertEqual(torch.rand(2, device=generator.device, generator=generator).device.type, device_type)
        self.assertEqual(torch.Generator().device, torch.device("cpu"))
        """,
    ),
    Invariant(
        "generators_are_independent",
        "same_seed",
        "seed",
        """
        first, second = (torch.Generator(device_type).manual_seed(7) for _ in range(2))
        expected = draw_samples(first)
        draw_samples()
        self.assertEqual(draw_samples(second), expected)
        """,
    ),
    Invariant(
        "clone_continues_sequence_independently",
        "same_seed",
        "seed",
        """
        generator = torch.Generator(device_type).manual_seed(7)
        draw_samples(generator)
        clone = generator.clone_state()
        expected = draw_samples(generator)
        self.assertEqual(draw_samples(clone), expected)
        """,
    ),
)

_RESTORE = "self.addCleanup(device_module.set_rng_state_all, device_module.get_rng_state_all())"
_DEFAULT = {"source": "device_module", "generator": "", "state": "rng_state"}
_OWN = {"source": "self.generator", "generator": "self.generator", "state": "state"}
_CREATE = "self.generator = torch.Generator(device_type)"

ROLES = (
    *(
        Role(prefix + pattern, invariants, values, setup)
        for prefix, values, setup in ((r"npu\.", _DEFAULT, _RESTORE), (r"Generator\.", _OWN, _CREATE))
        for pattern, invariants in (("manual_seed", _SEED), ("seed", _RANDOM_SEED), ("initial_seed", (_INITIAL_SEED,)))
    ),
    Role(r"npu\.manual_seed_all", (_ALL_SEEDS, *_SEED), {**_DEFAULT, "seed": "7"}, _RESTORE),
    Role(r"npu\.seed_all", (_ALL_SEEDS, *_RANDOM_SEED), {**_DEFAULT, "seed": ""}, _RESTORE),
    Role(r"npu\.get_rng_state", (*_STATE, _STATE_TYPE, DEVICE_SPELLINGS), _DEFAULT, _RESTORE),
    Role(r"npu\.set_rng_state", _STATE, _DEFAULT, _RESTORE),
    Role(r"npu\.[gs]et_rng_state_all", (*_STATE, _STATE_COUNT), {**_DEFAULT, "state": "rng_state_all"}, _RESTORE),
    Role(r"Generator\.[gs]et_state", (*_STATE, _STATE_TYPE), _OWN, _CREATE),
    Role(r"Generator(\.\w+)?", _GENERATOR),
)
