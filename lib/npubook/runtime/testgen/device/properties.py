"""The invariants of queries about the devices. None names a model, a size or a count."""

from .roles import DEVICE_ARGUMENT, DEVICE_MODULE, EXACT, REJECTS_CPU, Invariant, Role

_TRUE_WHEN_USABLE = Invariant(
    "is_true_after_device_computation",
    "basic",
    "value",
    """
    self.assertEqual((torch.ones(2, device=device_type) * 2).tolist(), [2.0, 2.0])
    self.assertIs($api(), True)
    """,
    EXACT,
)
_INITIALIZATION = Invariant(
    "is_idempotent",
    "basic",
    "effect",
    """
    self.assertIsNone($api())
    self.assertTrue(device_module.is_initialized())
    values = torch.tensor([1.0, 2.0], device=device_type)
    $api()
    self.assertEqual(values.tolist(), [1.0, 2.0])
    """,
    ("not_none",),
)
_COUNT = (
    Invariant(
        "last_index_is_usable",
        "basic",
        "value",
        """
        index = $api() - 1
        self.assertGreaterEqual(index, device_module.current_device())
        self.assertEqual(torch.ones(2, device=torch.device(device_type, index)).device.index, index)
        """,
        EXACT,
    ),
    Invariant(
        "count_is_first_invalid_index",
        "basic",
        "value",
        """
        count = $api()
        with self.assertRaisesRegex(AssertionError, "Invalid device id"):
            device_module.get_device_properties(count)
        """,
    ),
)
_ACCELERATOR = Invariant(
    "names_device_of_streams_and_tensors",
    "basic",
    "device",
    """
    accelerator = $api()
    self.assertNotEqual(accelerator.type, "cpu")
    self.assertIsNone(accelerator.index)
    self.assertEqual(torch.ones(2, device=accelerator).device, device_module.current_stream().device)
    """,
    EXACT,
)
_DESCRIPTION = (
    Invariant(
        "name_matches_properties",
        "basic",
        "value",
        """
        name = device_module.get_device_name()
        self.assertNotEqual(name, "")
        self.assertEqual(device_module.get_device_properties(device_module.current_device()).name, name)
        """,
        EXACT,
    ),
    Invariant(
        "total_memory_covers_reserved_memory",
        "basic",
        "value",
        """
        block = allocate_block(BLOCK_BYTES)
        total_bytes = device_module.get_device_properties(block.device).total_memory
        self.assertGreaterEqual(total_bytes, device_module.memory_reserved())
        """,
    ),
    *DEVICE_ARGUMENT,
    Invariant(
        "index_out_of_range_raises",
        "raises",
        "error",
        """
        with self.assertRaisesRegex(AssertionError, "Invalid device id"):
            $api(device_module.device_count())
        """,
    ),
)
_CAPABILITY = Invariant(
    "returns_major_and_minor_version",
    "basic",
    "type",
    """
    # An NPU has no compute capability, and reports the one in this variable.
    with mock.patch.dict(os.environ, TORCH_NPU_DEVICE_CAPABILITY="8.0"):
        major, minor = $api()
        self.assertEqual($api(device_module.current_device()), (major, minor))
    self.assertIsInstance(major, int)
    self.assertIsInstance(minor, int)
    """,
)
_PEER_ACCESS = (
    Invariant(
        "returns_same_boolean_for_index_and_device",
        "spellings",
        "value",
        """
        index = device_module.device_count() - 1
        can_access = $api(0, index)
        self.assertIsInstance(can_access, bool)
        self.assertIs($api(torch.device(device_type, 0), torch.device(device_type, index)), can_access)
        """,
        ("noop", "wrong_once"),
    ),
    Invariant(
        "index_out_of_range_raises",
        "raises",
        "error",
        """
        count = device_module.device_count()
        for indices in ((count, 0), (0, count)):
            with self.assertRaisesRegex(AssertionError, "Invalid (peer )?device id"):
                $api(*indices)
        """,
    ),
)
_PERCENTAGE = Invariant(
    "is_percentage",
    "basic",
    "value",
    """
    for device in (None, device_module.current_device()):
        self.assertIn($api(device), range(101))
    """,
)
_CONSTANT = Invariant(
    "is_not_changed_by_device_use",
    "basic",
    "type",
    """
    result = $api()
    torch.ones(2, device=device_type)
    self.assertIsInstance(result, $result_type)
    self.assertEqual($api(), result)
    """,
    ("noop", "wrong_once"),
)

ROLES = (
    Role(DEVICE_MODULE + "is_(available|initialized)", (_TRUE_WHEN_USABLE,)),
    Role(DEVICE_MODULE + "init", (_INITIALIZATION,)),
    Role(DEVICE_MODULE + "device_count", _COUNT),
    Role(DEVICE_MODULE + "current_accelerator", (_ACCELERATOR,)),
    Role(r"npu\.get_device_name", _DESCRIPTION),
    Role(r"npu\.get_device_properties", _DESCRIPTION, {"view": ".total_memory"}),
    Role(r"npu\.get_device_capability", (_CAPABILITY,)),
    Role(r"npu\.\w+_peer", _PEER_ACCESS),
    Role(r"npu\.utilization", (_PERCENTAGE, REJECTS_CPU)),
    Role(r"npu\.get_\w+_backend", (_CONSTANT,), {"result_type": "str"}),
    Role(r"npu\.is_\w+_supported", (_CONSTANT,), {"result_type": "bool"}),
)
