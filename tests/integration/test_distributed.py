"""Tests on two ranks and on loopback servers: their generation, their runs, and the HCCL stand-in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from execution_helpers import create_script_target
from npubook.execution import runner
from npubook.generation.client import GenerationJob, generate_scripts
from npubook.generation.mutation_check import run_mutation_tests
from npubook.model.plan import GeneratedScript, ScriptCase
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.workspace.interpreter import Interpreter

INTERPRETER = Interpreter(Path(sys.executable))
HOOK_API = "torch.distributed.algorithms.ddp_comm_hooks.default_hooks.bf16_compress_hook"
PORT_API = "torch.distributed.TCPStore.port"
ETCD_API = "torch.distributed.elastic.rendezvous.etcd_rendezvous_backend.EtcdRendezvousBackend.get_state"
ETCD_STORE_API = "torch.distributed.elastic.rendezvous.etcd_store.EtcdStore.add"
STAND_IN_SCRIPT = """\
import tempfile, torch, torch.distributed as dist, torch.multiprocessing as mp, unittest

WORLD_SIZE = 2

def check_collectives(rank, path):
    torch.npu.set_device(rank)
    dist.init_process_group("hccl", f"file://{path}", world_size=2, rank=rank)
    values, output = torch.tensor([1.0, 2.0], device="npu") + 2 * rank, torch.zeros(1, device="npu")
    assert values.device.index == rank
    dist.reduce_scatter(output, list(values.chunk(2)), dist.ReduceOp.AVG)
    assert output.tolist() == [2.0 + rank]
    outputs = list(torch.zeros(2, device="npu").chunk(2))
    dist.all_to_all(outputs, list(values.chunk(2)))
    assert torch.cat(outputs).tolist() == [1.0 + rank, 3.0 + rank]
    with unittest.TestCase().assertRaisesRegex(RuntimeError, "device type cpu"):
        dist.all_reduce(torch.ones(1))
    dist.destroy_process_group()

class T(unittest.TestCase):
    def test_collectives(self):
        mp.start_processes(check_collectives, (tempfile.mktemp(),), WORLD_SIZE, start_method="fork")

unittest.main()
"""
HANGING_SCRIPT = """\
import multiprocessing, os, signal, sys, time

def hang(connection):
    try:
        sys.audit("socket.connect", None, ("192.0.2.1", 9))  # only the audit event: there is no socket
    except PermissionError:
        print("DENIED", os.getpid())
    connection.send(None)
    time.sleep(600)

if __name__ == "__main__":
    parent_end, child_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=hang, args=(child_end,)).start()
    parent_end.recv()
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def scripts():
    return generate_scripts(INTERPRETER, [GenerationJob(api) for api in (HOOK_API, PORT_API, ETCD_API, ETCD_STORE_API)])


def test_two_rank_file_reports_device_usage_from_spawned_ranks(scripts, rehearsal_device):
    script = scripts[HOOK_API]
    assert "[1536.0, 256.0]" in script.code  # the mean of both ranks, rounded to bfloat16
    assert all("noop" in case.faults for case in script.cases)
    assert script.body_score.killed_count > 0
    target = runner.build_script_target(script, HOOK_API)
    run, log = runner.run_target(INTERPRETER, rehearsal_device, target)
    assert (run.status, run.on_device) == ("passed", tuple(case.name for case in script.cases)), log


def test_host_with_too_few_cards_skips_two_rank_file(scripts):
    target = runner.build_script_target(scripts[HOOK_API], HOOK_API)
    run, _ = runner.run_target(INTERPRETER, DeviceSelection("npu", cards=("0",)), target)
    assert (run.status, run.required_card_count, run.tests) == ("skipped", 2, 0)


def test_script_that_switches_device_gets_two_cards(rehearsal_device):
    code = """
import torch, unittest
class T(unittest.TestCase):
    def test_last_device(self):
        self.assertEqual(torch.npu.device_count() - 1, 1)
unittest.main()
"""
    cases = (ScriptCase(name="test_last_device", scenario="basic", checks=(), switches_device=True),)
    script = GeneratedScript(name="t.py", code=code, cases=cases, strength="behaviour", on_device=True)
    run, log = runner.run_target(INTERPRETER, rehearsal_device, runner.build_script_target(script))
    assert run.status == "passed", log


def test_edited_server_test_is_mutation_tested(scripts):
    script = scripts[PORT_API]
    assert "self.assertEqual(result, port)" in script.code
    code = script.code.replace("self.assertEqual(result, port)", "self.assertIsNotNone(port)")
    cases = tuple(ScriptCase(name=case.name, scenario="authored", checks=(), origin="author") for case in script.cases)
    checked = run_mutation_tests(INTERPRETER, PORT_API, script.copy_with(code=code, cases=cases), pytest.fail)
    assert set(checked.doubts.values()) == {"blind: noop"}


@pytest.mark.skipif(shutil.which("etcd") is not None, reason="etcd is installed")
def test_missing_etcd_is_named_with_install_command(scripts):
    assert scripts[ETCD_API].obstacle == "needs_server"
    assert "pip install python-etcd" in scripts[ETCD_API].detail


@pytest.mark.skipif(shutil.which("etcd") is not None, reason="etcd is installed")
def test_store_gets_in_memory_client_without_etcd(scripts):
    code = scripts[ETCD_STORE_API].code
    assert "show nothing about a real etcd server" in code
    assert 'result = store.add("key", 3)\n        self.assertEqual(result, 8)' in code


def test_stand_in_emulates_collectives_that_gloo_lacks(rehearsal_device):
    target = create_script_target(STAND_IN_SCRIPT)
    target.request["card_count"] = runner.count_required_cards(STAND_IN_SCRIPT)
    run, log = runner.run_target(INTERPRETER, rehearsal_device, target)
    assert (run.status, run.on_device) == ("passed", ("test_collectives",)), log


def test_spawned_rank_has_audit_hook_and_dies_with_crashed_run():
    run, log = runner.run_target(INTERPRETER, DeviceSelection("cpu"), create_script_target(HANGING_SCRIPT))
    assert run.status == "crashed"
    with pytest.raises(ProcessLookupError):
        os.kill(int(log.partition("DENIED ")[2].split()[0]), 0)


def test_sandbox_cannot_signal_process_outside_its_group():
    code = (
        "import os\nfrom npubook.runtime.testgen.distributed.sandbox import run_in_sandbox\n"
        "process_id = os.getpid()\n"
        "def send_signals(report):\n"
        "    report(os.kill(os.getpid(), 0))\n"
        "    try:\n        os.kill(process_id, 0)\n"
        "    except PermissionError:\n        report('denied')\n"
        "print(run_in_sandbox(send_signals, starts_program=False))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[None, 'denied']"


def test_cpu_run_disables_dns_queries_and_still_resolves_localhost():
    code = """
import os, socket, unittest
class T(unittest.TestCase):
    def test_resolver(self):
        self.assertEqual(os.environ["RES_OPTIONS"], "attempts:0")
        self.assertEqual(socket.gethostbyname("localhost"), "127.0.0.1")
unittest.main()
"""
    script = GeneratedScript(name="t.py", code=code, cases=(), strength="behaviour", on_device=False)
    run, log = runner.run_target(INTERPRETER, DeviceSelection("cpu"), runner.build_script_target(script))
    assert run.status == "passed", log
