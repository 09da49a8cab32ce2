"""The invariants of methods that move data to the device, pin it, or report where it is."""

from .roles import EXACT, Invariant, Role

_DATA = (
    Invariant(
        "copies_values_to_current_device",
        "basic",
        "device",
        """
        source = $on_cpu
        result = source.npu()
        self.assertEqual(result.device, torch.device(device_type, device_module.current_device()))
        self.assertEqual(result.cpu().tolist(), [1, 2, 3])
        self.assertEqual(source.device.type, "cpu")
        """,
        ("noop", "idle"),
    ),
    Invariant(
        "copies_to_given_device",
        "spellings",
        "device",
        """
        index = device_module.device_count() - 1
        for device in (index, torch.device(device_type, index)):
            result = $on_cpu.npu(device)
            self.assertEqual(result.device, torch.device(device_type, index))
        """,
        ("noop", "idle"),
    ),
    Invariant(
        "does_not_copy_data_on_device",
        "basic",
        "alias",
        """
        source = $on_device
        self.assertEqual(source.npu().data_ptr(), source.data_ptr())
        """,
    ),
    Invariant(
        "is_true_only_on_device",
        "basic",
        "value",
        """
        self.assertIs($on_device.is_npu, True)
        self.assertIs($on_cpu.is_npu, False)
        """,
        EXACT,
    ),
    Invariant(
        "returns_device_index",
        "basic",
        "value",
        """
        for index in (0, device_module.device_count() - 1):
            with device_module.device(index):
                source = $on_device
            self.assertEqual(source.get_device(), index)
        """,
        EXACT,
    ),
    Invariant(
        "pinned_copy_keeps_values",
        "basic",
        "value",
        """
        device_module.init()
        source = $on_cpu
        pinned = source.pin_memory($device_argument)
        self.assertIs(pinned.is_pinned($device_argument), True)
        self.assertIs(source.is_pinned($device_argument), False)
        self.assertEqual(pinned.device.type, "cpu")
        self.assertEqual(pinned.tolist(), [1, 2, 3])
        """,
    ),
    Invariant(
        "pinning_twice_does_not_copy",
        "basic",
        "alias",
        """
        device_module.init()
        pinned = $on_cpu.pin_memory($device_argument)
        self.assertEqual(pinned.pin_memory($device_argument).data_ptr(), pinned.data_ptr())
        """,
    ),
    Invariant(
        "values_survive_release_during_use_by_stream",
        "ordering",
        "value",
        """
        stream, source = device_module.Stream(), $on_device
        stream.wait_stream(device_module.current_stream())
        with device_module.stream(stream):
            result = source * 2
        self.assertIsNone(source.record_stream(stream))
        del source
        torch.zeros(3, device=device_type)  # would reuse the released block if it were not reserved for the stream
        stream.synchronize()
        self.assertEqual(result.tolist(), [2, 4, 6])
        """,
        ("not_none",),
    ),
    Invariant(
        "invalid_stream_raises",
        "raises",
        "error",
        """
        with self.assertRaises((RuntimeError, TypeError)):
            $on_device.record_stream("default")
        """,
    ),
)
# torch_npu 2.7.1 raises `TypeError` for a `torch.device` here, so only an index is passed.
_MODULE = (
    Invariant(
        "moves_parameters_and_buffers_in_place",
        "basic",
        "device",
        """
        module = $module
        self.assertIs(module.npu(), module)
        self.assertEqual({tensor.device.type for tensor in module.state_dict().values()}, {device_type})
        """,
        ("noop", "idle"),
    ),
    Invariant(
        "keeps_values_on_given_device",
        "basic",
        "device",
        """
        index = device_module.device_count() - 1
        module = $module.npu(index)
        weight = next(module.parameters())
        self.assertEqual(weight.device, torch.device(device_type, index))
        self.assertEqual(weight.tolist(), [1.0, 1.0])
        self.assertTrue(weight.requires_grad)
        """,
        ("noop", "idle"),
    ),
)
_NESTED_MODULE = "torch.nn.Sequential(torch.nn.BatchNorm1d(2))"

ROLES = (
    *(
        Role(
            rf"(storage\.)?{class_name}\.\w+",
            _DATA,
            {
                "on_cpu": f"torch.tensor({arguments}){accessor}",
                "on_device": f"torch.tensor({arguments}, device=device_type){accessor}",
            },
        )
        for class_name, arguments, accessor in (
            ("Tensor", "[1.0, 2.0, 3.0]", ""),
            ("TypedStorage", "[1.0, 2.0, 3.0]", ".storage()"),
            ("UntypedStorage", "[1, 2, 3], dtype=torch.uint8", ".untyped_storage()"),
        )
    ),
    Role(r"jit\.ScriptModule\.npu", _MODULE, {"module": f"torch.jit.script({_NESTED_MODULE})"}),
    Role(r"nn\.[\w.]*Module\.npu", _MODULE, {"module": _NESTED_MODULE}),
)
