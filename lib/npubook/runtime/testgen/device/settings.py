"""The invariants of getters, setters and context managers: the current device, the current stream and options.

A test selects the last device, so that it passes with one device and observes a switch with several.
"""

from .roles import DEVICE_ARGUMENT, DEVICE_MODULE, EXACT, REJECTS_CPU, Invariant, Role

_DEVICE = {
    "create": "index = device_module.device_count() - 1",
    "argument": "index",
    "expected": "index",
    "getter": "device_module.current_device",
    "setter": "device_module.set_device",
    "no_change": "-1",
}
_DEVICE_OF_TENSOR = {
    **_DEVICE,
    "create": "values = torch.ones(2, device=torch.device(device_type, device_module.device_count() - 1))",
    "argument": "values",
    "expected": "values.device.index",
    "no_change": "torch.ones(2)",
}
_STREAM = {
    "create": "stream = device_module.Stream()",
    "argument": "stream",
    "expected": "stream.stream_id",
    "getter": "device_module.current_stream",
    "setter": "device_module.set_stream",
    "view": ".stream_id",
    "no_change": "None",
}
_RESTORE = "self.addCleanup($setter, $getter())"

_GETTER = Invariant(
    "follows_setter",
    "round_trip",
    "value",
    """
    previous = $getter()
    $create
    $setter($argument)
    self.assertEqual($api()$view, $expected)
    $setter(previous)
    self.assertEqual($api()$view, previous$view)
    """,
    EXACT,
)
_SETTER = Invariant(
    "switches_and_switches_back",
    "round_trip",
    "effect",
    """
    previous = $getter()
    $create
    $api($argument)
    self.assertEqual($getter()$view, $expected)
    $api(previous)
    self.assertEqual($getter()$view, previous$view)
    """,
)
_CONTEXT = (
    Invariant(
        "switches_and_restores",
        "context",
        "effect",
        """
        previous = $getter()$view
        $create
        with $api($argument):
            self.assertEqual($getter()$view, $expected)
        self.assertEqual($getter()$view, previous)
        """,
        ("inert",),
    ),
    Invariant(
        "restores_after_exception",
        "context",
        "effect",
        """
        previous = $getter()$view
        $create
        with self.assertRaisesRegex(KeyError, "from the block"), $api($argument):
            self.assertEqual($getter()$view, $expected)
            raise KeyError("from the block")
        self.assertEqual($getter()$view, previous)
        """,
        ("inert",),
    ),
    Invariant(
        "nested_context_without_target_changes_nothing",
        "context",
        "effect",
        """
        $create
        with $api($argument):
            with $api($no_change):
                self.assertEqual($getter()$view, $expected)
            self.assertEqual($getter()$view, $expected)
        """,
        ("inert",),
    ),
)
_DEVICE_SETTER = Invariant(
    "selects_device_of_new_tensors",
    "spellings",
    "device",
    """
    index = device_module.device_count() - 1
    for device in (index, f"{device_type}:{index}", torch.device(device_type, index)):
        device_module.set_device(0)
        $api(device)
        self.assertEqual(torch.ones(2, device=device_type).device.index, index)
    """,
)
_DEVICE_GETTER = Invariant(
    "matches_device_of_new_tensors",
    "basic",
    "value",
    "self.assertEqual($api(), torch.ones(2, device=device_type).device.index)",
    EXACT,
)
_DEFAULT_STREAM = Invariant(
    "does_not_follow_current_stream",
    "basic",
    "value",
    """
    initial_stream = device_module.current_stream()
    with device_module.stream(device_module.Stream()):
        self.assertEqual($api(), initial_stream)
        self.assertNotEqual($api().stream_id, device_module.current_stream().stream_id)
    """,
    EXACT,
)
_STREAM_DEVICE = Invariant(
    "belongs_to_requested_device",
    "basic",
    "device",
    """
    index = device_module.device_count() - 1
    self.assertEqual($api(index).device, torch.device(device_type, index))
    """,
    EXACT,
)
_OPTION = (
    Invariant(
        "round_trip",
        "round_trip",
        "effect",
        """
        for value, expected in $samples:
            $setter(value)
            self.assertEqual($getter(), expected)
        """,
    ),
    Invariant(
        "invalid_value_raises_and_keeps_setting",
        "raises",
        "error",
        """
        $setter($valid)
        for value in $invalid:
            with self.assertRaises($error):
                $setter(value)
        self.assertEqual($getter(), $valid)
        """,
    ),
)
_OPTION_VALUES = {
    "sync_debug_mode": {
        "samples": '((1, 1), (2, 2), (0, 0), ("warn", 1), ("error", 2), ("default", 0))',
        "valid": "1",
        "invalid": '("unknown", "")',
        "error": "RuntimeError",
    },
    "per_process_memory_fraction": {
        "samples": "((0.5, 0.5), (0.25, 0.25), (1.0, 1.0))",
        "valid": "0.5",
        "invalid": "(-0.1, 1.1)",
        "error": "ValueError",
    },
}

ROLES = (
    Role(DEVICE_MODULE + r"current_device(_i\w+x)?", (_DEVICE_GETTER, _GETTER), _DEVICE, _RESTORE),
    Role(DEVICE_MODULE + r"set_device(_i\w+x)?", (_SETTER, _DEVICE_SETTER, REJECTS_CPU), _DEVICE, _RESTORE),
    Role(r"npu\.device", (*_CONTEXT, REJECTS_CPU), _DEVICE, _RESTORE),
    Role(r"accelerator\.device_index", _CONTEXT, {**_DEVICE, "no_change": "None"}, _RESTORE),
    Role(r"npu\.device_of", _CONTEXT, _DEVICE_OF_TENSOR, _RESTORE),
    Role(DEVICE_MODULE + "current_stream", (_GETTER, _STREAM_DEVICE, *DEVICE_ARGUMENT), _STREAM, _RESTORE),
    Role(DEVICE_MODULE + "default_stream", (_DEFAULT_STREAM, _STREAM_DEVICE, *DEVICE_ARGUMENT), _STREAM),
    Role(DEVICE_MODULE + "set_stream", (_SETTER,), _STREAM, _RESTORE),
    Role(r"npu\.(stream|StreamContext)", _CONTEXT, _STREAM, _RESTORE),
    *(
        Role(
            rf"npu\.[gs]et_{name}",
            _OPTION,
            {"getter": f"device_module.get_{name}", "setter": f"device_module.set_{name}", **values},
            _RESTORE,
        )
        for name, values in _OPTION_VALUES.items()
    ),
)
