"""The device configuration of a cluster worker. No socket is created."""

import os

import pytest

from npubook import NpubookError
from npubook.cluster.worker import WorkerConfig, run_worker


@pytest.mark.parametrize(
    ("device", "variable"),
    [("npu", "ASCEND_RT_VISIBLE_DEVICES"), ("auto", "ASCEND_RT_VISIBLE_DEVICES"), ("cuda", "CUDA_VISIBLE_DEVICES")],
)
def test_worker_restricts_devices_before_checking_them(device, variable, monkeypatch):
    def report_visible_devices(config):
        raise NpubookError(f"visible: {os.environ[variable]}")

    monkeypatch.setenv(variable, "0,1,2,3")
    monkeypatch.setattr(WorkerConfig, "count_devices", report_visible_devices)
    with pytest.raises(NpubookError, match=r"visible: 2,3$"):
        run_worker(WorkerConfig(None, [], "A2", device, "2,3", None), "tcp://127.0.0.1:8786", None, print)
