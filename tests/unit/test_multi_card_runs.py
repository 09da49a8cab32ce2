"""Card declarations, the locks of several cards, and the restriction of `TCPStore` to loopback."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from npubook.execution.runner import count_required_cards
from npubook.runtime import loopback
from npubook.runtime.launcher import devices


@pytest.mark.parametrize(
    ("code", "expected"),
    [("x = 1", 1), ("WORLD_SIZE = 2\n", 2), ("    @skipIfUnsupportMultiNPU(4)\n", 4), ("# WORLD_SIZE = 8", 1)],
)
def test_card_count_comes_from_declarations(code, expected):
    assert count_required_cards(code) == expected


def test_competing_jobs_get_disjoint_ascending_cards_without_deadlock(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "get_cache_directory", lambda: tmp_path)
    held_ids = set()

    def run_job(count):
        with devices.lock_devices("npu", ["10", "9", "2"], count) as locked:
            card_ids = locked.split(",")
            assert card_ids == sorted(card_ids, key=int)
            assert held_ids.isdisjoint(card_ids)
            held_ids.update(card_ids)
            held_ids.difference_update(card_ids)
            return len(card_ids)

    counts = [2, 3, 1, 2] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_job, counts)) == counts


def test_job_for_one_card_queues_behind_a_waiting_job_for_several(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "get_cache_directory", lambda: tmp_path)
    started_counts = []

    def run_job(count):
        with devices.lock_devices("npu", ["0", "1"], count):
            started_counts.append(count)

    with ThreadPoolExecutor(1) as pool:
        with devices.lock_devices("npu", ["0"], 1):
            pool.submit(run_job, 2)
            while not (tmp_path / "devices/npu-1").exists():
                time.sleep(0.01)
        run_job(1)
    assert started_counts == [2, 1]


def test_store_server_gets_loopback_socket_and_other_hosts_are_denied():
    class FakeStore:
        def __init__(self, **options):
            self.options = options

    loopback._restrict_store_class(FakeStore)
    options = FakeStore("localhost", 0, 1, True).options
    with socket.socket(fileno=options["master_listen_fd"]) as listener:
        assert listener.getsockname() == ("127.0.0.1", options["port"])
    with pytest.raises(PermissionError, match="not loopback"):
        FakeStore("store.invalid", 1)
