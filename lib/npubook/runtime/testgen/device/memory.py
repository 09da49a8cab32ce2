"""The invariants of memory statistics and of the caching allocator. None depends on how an allocator rounds sizes."""

from .roles import DEVICE_ARGUMENT, DEVICE_MODULE, EXACT, REJECTS_CPU, Invariant, Role

_SETUP = """
gc.collect()
device_module.synchronize()
device_module.empty_cache()
device_module.reset_peak_memory_stats()
"""

_GIVEN_DEVICE = Invariant(
    "includes_allocation_on_given_device",
    "counter",
    "value",
    """
    index = device_module.device_count() - 1
    with device_module.device(index):
        block = allocate_block(BLOCK_BYTES)
    self.assertGreaterEqual($api(index), block.nbytes)
    """,
)
_COUNTER = (
    Invariant(
        "includes_new_allocation",
        "counter",
        "value",
        """
        allocated_before = device_module.memory_allocated()
        block = allocate_block(BLOCK_BYTES)
        self.assertGreaterEqual($api(), allocated_before + block.nbytes)
        """,
    ),
    Invariant(
        "decreases_after_release",
        "counter",
        "value",
        """
        block = allocate_block(BLOCK_BYTES)
        with_block = $api()
        del block
        device_module.empty_cache()
        self.assertLess($api(), with_block)
        """,
    ),
    Invariant(
        "ignores_views_and_cpu_tensors",
        "counter",
        "value",
        """
        tensors = [allocate_block(BLOCK_BYTES)]
        expected = $api()
        tensors += [tensors[0][1:], torch.empty(BLOCK_BYTES, dtype=torch.uint8)]
        self.assertEqual($api(), expected)
        """,
        ("wrong_once",),
    ),
    Invariant(
        "matches_memory_stats",
        "counter",
        "value",
        """
        blocks = [allocate_block(BLOCK_BYTES), allocate_block(1)]
        del blocks[0]
        self.assertEqual($api(), device_module.memory_stats()["${quantity}_bytes.all.current"])
        """,
        EXACT,
    ),
    _GIVEN_DEVICE,
)
_PEAK = (
    Invariant(
        "includes_simultaneous_allocations",
        "peak",
        "value",
        """
        allocated_before = device_module.memory_allocated()
        blocks = [allocate_block(BLOCK_BYTES) for _ in range(2)]
        self.assertGreaterEqual($api(), allocated_before + len(blocks) * BLOCK_BYTES)
        """,
    ),
    Invariant(
        "keeps_peak_after_release",
        "peak",
        "value",
        """
        block = allocate_block(BLOCK_BYTES)
        peak = $api()
        del block
        device_module.empty_cache()
        self.assertEqual($api(), peak)
        self.assertGreater(peak, device_module.memory_$quantity())
        """,
    ),
    Invariant(
        "equals_current_usage_after_reset",
        "peak",
        "value",
        """
        blocks = [allocate_block(BLOCK_BYTES) for _ in range(2)]
        del blocks[0]
        device_module.empty_cache()
        device_module.reset_peak_memory_stats()
        self.assertEqual($api(), device_module.memory_$quantity())
        """,
        EXACT,
    ),
    _GIVEN_DEVICE,
)
_PEAK_RESET = (
    Invariant(
        "lowers_peak_to_current_usage",
        "peak",
        "effect",
        """
        blocks = [allocate_block(BLOCK_BYTES) for _ in range(2)]
        del blocks[0]
        device_module.empty_cache()
        previous_peak = device_module.max_memory_$quantity()
        $api()
        self.assertLess(device_module.max_memory_$quantity(), previous_peak)
        self.assertEqual(device_module.max_memory_$quantity(), device_module.memory_$quantity())
        """,
    ),
    Invariant(
        "resets_all_peaks_of_given_device",
        "peak",
        "effect",
        """
        index = device_module.current_device()
        for device in (index, f"{device_type}:{index}", torch.device(device_type, index)):
            allocate_block(BLOCK_BYTES)
            device_module.empty_cache()
            $api(device)
            self.assertEqual(device_module.max_memory_allocated(), device_module.memory_allocated())
            self.assertEqual(device_module.max_memory_reserved(), device_module.memory_reserved())
        """,
    ),
    REJECTS_CPU,
)
_TOTAL_RESET = Invariant(
    "clears_totals_and_keeps_current_usage",
    "counter",
    "effect",
    """
    blocks = [allocate_block(BLOCK_BYTES) for _ in range(2)]
    del blocks[0]
    $api()
    stats = device_module.memory_stats()
    self.assertEqual(stats["allocated_bytes.all.allocated"], 0)
    self.assertEqual(stats["allocated_bytes.all.freed"], 0)
    self.assertGreaterEqual(stats["allocated_bytes.all.current"], BLOCK_BYTES)
    """,
)
_STATISTICS = (
    Invariant(
        "counts_allocation_and_release",
        "counter",
        "value",
        """
        before = $api()
        block = allocate_block(BLOCK_BYTES)
        during = $api()
        del block
        after = $api()
        self.assertEqual(during$count, before$count + 1)
        self.assertGreaterEqual(during$size, before$size + BLOCK_BYTES)
        self.assertEqual(after$count, before$count)
        self.assertEqual(after$size, before$size)
        """,
    ),
    Invariant(
        "matches_memory_allocated",
        "counter",
        "value",
        """
        blocks = [allocate_block(BLOCK_BYTES), allocate_block(1)]
        del blocks[0]
        self.assertEqual($api()$size, device_module.memory_allocated())
        """,
    ),
    *DEVICE_ARGUMENT,
)
_SUMMARY = (
    Invariant(
        "reflects_allocation",
        "counter",
        "text",
        """
        before = $api()
        allocate_block(BLOCK_BYTES)
        self.assertIn("Allocated memory", before)
        self.assertNotEqual($api(), before)
        """,
        EXACT,
    ),
    Invariant(
        "abbreviated_omits_pools",
        "basic",
        "text",
        """
        self.assertIn("large pool", $api())
        self.assertNotIn("large pool", $api(abbreviated=True))
        """,
        EXACT,
    ),
)
_CAPACITY = Invariant(
    "total_covers_free_and_reserved_memory",
    "counter",
    "value",
    """
    block = allocate_block(BLOCK_BYTES)
    free_bytes, total_bytes = $api()
    self.assertGreaterEqual(free_bytes, 0)
    self.assertLessEqual(free_bytes, total_bytes)
    self.assertGreaterEqual(total_bytes, max(block.nbytes, device_module.memory_reserved()))
    """,
)
_CACHE_RELEASE = Invariant(
    "releases_cached_blocks",
    "counter",
    "effect",
    """
    allocate_block(BLOCK_BYTES)
    reserved_before = device_module.memory_reserved()
    $api()
    self.assertLess(device_module.memory_reserved(), reserved_before)
    """,
)
_KEEPS_TENSORS = Invariant(
    "keeps_live_tensors",
    "basic",
    "effect",
    """
    values = torch.tensor([1.0, 2.0, 3.0], device=device_type)
    allocated_before = device_module.memory_allocated()
    self.assertIsNone($api())
    self.assertEqual(device_module.memory_allocated(), allocated_before)
    self.assertEqual(values.tolist(), [1.0, 2.0, 3.0])
    """,
    ("not_none",),
)
_RAW_ALLOCATION = (
    Invariant(
        "allocates_and_releases_block",
        "counter",
        "effect",
        """
        allocated_before = device_module.memory_allocated()
        address = device_module.caching_allocator_alloc(BLOCK_BYTES)
        allocated_with_block = device_module.memory_allocated()
        device_module.caching_allocator_delete(address)
        self.assertGreaterEqual(allocated_with_block, allocated_before + BLOCK_BYTES)
        self.assertEqual(device_module.memory_allocated(), allocated_before)
        """,
    ),
    Invariant(
        "blocks_on_stream_do_not_overlap",
        "counter",
        "effect",
        """
        index, stream = device_module.current_device(), device_module.Stream()
        allocated_before = device_module.memory_allocated()
        first, second = (device_module.caching_allocator_alloc(BLOCK_BYTES, index, stream) for _ in range(2))
        device_module.caching_allocator_delete(first)
        device_module.caching_allocator_delete(second)
        self.assertGreaterEqual(abs(first - second), BLOCK_BYTES)
        self.assertEqual(device_module.memory_allocated(), allocated_before)
        """,
    ),
    Invariant(
        "invalid_stream_raises",
        "raises",
        "error",
        """
        with self.assertRaisesRegex(TypeError, "Invalid type for stream"):
            device_module.caching_allocator_alloc(BLOCK_BYTES, stream="default")
        """,
    ),
)
_PINNED_STATISTICS = (
    Invariant(
        "includes_pinned_allocation",
        "counter",
        "value",
        """
        block = torch.empty(BLOCK_BYTES, dtype=torch.uint8).pin_memory()
        stats = device_module.host_memory_stats()
        self.assertGreaterEqual(stats["allocated_bytes.current"], block.nbytes)
        self.assertGreaterEqual(stats["allocated_bytes.peak"], stats["allocated_bytes.current"])
        """,
    ),
    Invariant(
        "peak_equals_current_usage_after_reset",
        "peak",
        "effect",
        """
        torch.empty(BLOCK_BYTES, dtype=torch.uint8).pin_memory()
        self.assertGreaterEqual(device_module.host_memory_stats()["allocated_bytes.peak"], BLOCK_BYTES)
        device_module.reset_peak_host_memory_stats()
        stats = device_module.host_memory_stats()
        self.assertEqual(stats["allocated_bytes.peak"], stats["allocated_bytes.current"])
        """,
    ),
)
_RESERVED = {"quantity": "reserved"}
_FLAT_KEYS = {"count": '["allocation.all.current"]', "size": '["allocated_bytes.all.current"]'}
_NESTED_KEYS = {name: key.replace(".", '"]["') for name, key in _FLAT_KEYS.items()}

ROLES = tuple(
    Role(DEVICE_MODULE + pattern, invariants, values, _SETUP)
    for pattern, invariants, values in (
        ("memory_(?P<quantity>allocated|reserved)", (*_COUNTER, *DEVICE_ARGUMENT), {}),
        ("memory_cached", (*_COUNTER, *DEVICE_ARGUMENT), _RESERVED),
        ("max_memory_(?P<quantity>allocated|reserved)", (*_PEAK, *DEVICE_ARGUMENT), {}),
        ("max_memory_cached", (*_PEAK, *DEVICE_ARGUMENT), _RESERVED),
        ("reset_(peak_memory_stats|max_memory_allocated)", _PEAK_RESET, {"quantity": "allocated"}),
        ("reset_max_memory_cached", _PEAK_RESET, _RESERVED),
        ("reset_accumulated_memory_stats", (_TOTAL_RESET, REJECTS_CPU), {}),
        ("memory_stats", _STATISTICS, _FLAT_KEYS),
        ("memory_stats_as_nested_dict", _STATISTICS, _NESTED_KEYS),
        ("memory_summary", (*_SUMMARY, *DEVICE_ARGUMENT), {}),
        ("(mem_get|get_memory)_info", (_CAPACITY, *DEVICE_ARGUMENT), {"view": "[1]"}),
        ("empty_cache", (_CACHE_RELEASE, _KEEPS_TENSORS), {}),
        (r"\w+_collect", (_KEEPS_TENSORS,), {}),
        (r"caching_allocator_\w+", _RAW_ALLOCATION, {}),
        (r"\w*host_memory_stats", _PINNED_STATISTICS, {}),
    )
)
