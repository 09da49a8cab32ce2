"""The invariants of streams, events and graphs. None asserts that work is still pending, which depends on timing."""

from .roles import DEVICE_MODULE, EXACT, REJECTS_CPU, Invariant, Role

_SYNCHRONIZATION = (
    Invariant(
        "completes_work_of_all_streams",
        "ordering",
        "effect",
        """
        streams, results = [device_module.Stream(), device_module.Stream()], []
        for stream in streams:
            with device_module.stream(stream):
                results.append(torch.ones(2, device=device_type) * 2)
        $api()
        self.assertEqual([stream.query() for stream in streams], [True, True])
        self.assertEqual([result.tolist() for result in results], [[2.0, 2.0], [2.0, 2.0]])
        """,
    ),
    Invariant(
        "completes_events_of_given_device",
        "spellings",
        "effect",
        """
        index = device_module.current_device()
        for device in (index, f"{device_type}:{index}", torch.device(device_type, index)):
            torch.ones(2, device=device_type).mul_(2)
            event = device_module.current_stream().record_event()
            $api(device)
            self.assertTrue(event.query())
        """,
    ),
    REJECTS_CPU,
)


def _create_dependency_invariant(name: str, wait_statement: str) -> Invariant:
    """Return the invariant that `wait_statement` orders the stream `consumer` after `producer` and its `event`."""
    code = f"""
    producer, consumer, event = $family.Stream(), $family.Stream(), $family.Event()
    with device_module.stream(producer):
        values = torch.ones(2, device=device_type) * 2
    event.record(producer)
    {wait_statement}
    with device_module.stream(consumer):
        result = values + 1
    consumer.synchronize()
    self.assertTrue(event.query())
    self.assertEqual(result.tolist(), [3.0, 3.0])
    """
    return Invariant(name, "ordering", "effect", code)


_STREAM = (
    Invariant(
        "new_streams_are_distinct",
        "basic",
        "device",
        """
        first, second = $family.Stream(), $family.Stream()
        self.assertEqual(first.device, torch.device(device_type, device_module.current_device()))
        self.assertNotEqual(first.stream_id, second.stream_id)
        self.assertNotEqual(first.stream_id, device_module.default_stream().stream_id)
        """,
    ),
    Invariant(
        "query_is_true_after_synchronize",
        "ordering",
        "effect",
        """
        stream = $family.Stream()
        with device_module.stream(stream):
            result = torch.ones(2, device=device_type) * 2
        stream.synchronize()
        self.assertIs(stream.query(), True)
        self.assertEqual(result.tolist(), [2.0, 2.0])
        """,
    ),
    _create_dependency_invariant("wait_stream_orders_work", "consumer.wait_stream(producer)"),
    _create_dependency_invariant("wait_event_orders_work", "consumer.wait_event(event)"),
    Invariant(
        "record_event_returns_recorded_event",
        "ordering",
        "identity",
        """
        stream, event = $family.Stream(), $family.Event()
        self.assertIs(stream.record_event(event), event)
        new_event = stream.record_event()
        new_event.synchronize()
        self.assertIsNot(new_event, event)
        self.assertTrue(event.query())
        """,
    ),
)
_EVENT = (
    Invariant(
        "query_is_true_before_record",
        "basic",
        "value",
        """
        event = $family.Event()
        self.assertIs(event.query(), True)
        """,
    ),
    Invariant(
        "synchronize_completes_earlier_work",
        "ordering",
        "effect",
        """
        earlier_event, event = $family.Event(), $family.Event()
        result = torch.ones(2, device=device_type) * 2
        device_module.current_stream().record_event(earlier_event)
        event.record()
        event.synchronize()
        self.assertIs(earlier_event.query(), True)
        self.assertIs(event.query(), True)
        self.assertEqual(result.tolist(), [2.0, 2.0])
        """,
    ),
    _create_dependency_invariant("wait_orders_work", "event.wait(consumer)"),
    Invariant(
        "elapsed_time_increases_with_interval",
        "ordering",
        "value",
        """
        start, middle, end = ($family.Event(enable_timing=True) for _ in range(3))
        for event in (start, middle, end):
            torch.ones(2, device=device_type).mul_(2)
            event.record()
        device_module.synchronize()
        self.assertGreaterEqual(start.elapsed_time(middle), 0.0)
        self.assertGreaterEqual(start.elapsed_time(end), start.elapsed_time(middle))
        """,
    ),
    Invariant(
        "elapsed_time_before_record_raises",
        "raises",
        "error",
        """
        start, end = $family.Event(enable_timing=True), $family.Event(enable_timing=True)
        with self.assertRaises((RuntimeError, ValueError)):
            start.elapsed_time(end)
        """,
    ),
)
_GRAPH = (
    Invariant(
        "replay_reads_current_input",
        "replay",
        "value",
        """
        graph, values = device_module.NPUGraph(), torch.ones(2, device=device_type)
        with device_module.graph(graph):
            result = values * 2
        for value in (3.0, 5.0):
            values.fill_(value)
            graph.replay()
            self.assertEqual(result.tolist(), [2 * value, 2 * value])
        """,
    ),
    Invariant(
        "captured_work_runs_once_per_replay",
        "replay",
        "effect",
        """
        graph, stream = device_module.NPUGraph(), device_module.Stream()
        counter = torch.zeros(1, device=device_type)
        device_module.synchronize()
        with device_module.stream(stream):
            graph.capture_begin()
            counter.add_(1)
            graph.capture_end()
        graph.replay()
        graph.replay()
        self.assertEqual(counter.item(), 2.0)
        """,
    ),
    Invariant(
        "stream_is_capturing_only_during_capture",
        "context",
        "value",
        """
        graph, values = device_module.NPUGraph(), torch.ones(2, device=device_type)
        with device_module.graph(graph):
            values.add_(1)
            was_capturing = device_module.is_current_stream_capturing()
        self.assertIs(was_capturing, True)
        self.assertIs(device_module.is_current_stream_capturing(), False)
        """,
    ),
    Invariant(
        "graphs_share_given_pool",
        "basic",
        "value",
        """
        pool, values = device_module.graph_pool_handle(), torch.ones(2, device=device_type)
        graphs = [device_module.NPUGraph(), device_module.NPUGraph()]
        for graph in graphs:
            with device_module.graph(graph, pool=pool):
                values.add_(1)
        self.assertEqual([graph.pool() for graph in graphs], [pool, pool])
        self.assertNotEqual(device_module.graph_pool_handle(), pool)
        """,
    ),
    Invariant(
        "reset_discards_capture",
        "replay",
        "effect",
        """
        graph, values = device_module.NPUGraph(), torch.ones(2, device=device_type)
        with device_module.graph(graph):
            values.add_(1)
        graph.reset()
        with self.assertRaises(RuntimeError):
            graph.replay()
        """,
    ),
)
_GRAPHED_CALLABLE = Invariant(
    "result_follows_argument",
    "replay",
    "value",
    """
    double = $api(lambda values: values * 2, (torch.ones(2, device=device_type),))
    for value in (3.0, 5.0):
        result = double(torch.full((2,), value, device=device_type))
        self.assertEqual(result.tolist(), [2 * value, 2 * value])
    """,
    EXACT,
)

ROLES = (
    Role(DEVICE_MODULE + "synchronize", _SYNCHRONIZATION),
    Role(r"(npu\.)?Stream(\.\w+)?", _STREAM),
    Role(r"(npu\.)?Event(\.\w+)?", _EVENT),
    Role(r"npu\.(NPUGraph(\.\w+)?|graph\w*|\w+_capturing)", _GRAPH),
    Role(r"npu\.\w+_graphed_callables", (_GRAPHED_CALLABLE,)),
)
