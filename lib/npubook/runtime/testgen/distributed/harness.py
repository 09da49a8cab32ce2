"""The helpers that a distributed test file defines, and the assembly of its source."""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Iterable

from ..executor import TORCH_DOTTED_NAME, import_module_prefix

RANK_LAUNCHER = "spawn_ranks"
FAKE_ETCD_CLIENT = "FakeEtcdClient"
STDLIB_MODULES = (
    "datetime",
    "functools",
    "os",
    "socket",
    "subprocess",
    "tempfile",
    "threading",
    "time",
    "types",
    "unittest",
    "uuid",
)
_ETCD_MODULE = "torch.distributed.elastic.rendezvous.etcd_store.etcd"
_MODULE_ALIASES = {"torch.distributed": "dist", "torch.multiprocessing": "mp"}
_RANK_HARNESS = '''\
WORLD_SIZE = 2
BACKEND = {"npu": "hccl", "cuda": "nccl"}.get(device_type, "gloo")


def run_rank(rank, check, directory):
    os.chdir(directory)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", HCCL_WHITELIST_DISABLE="1")
    torch.get_device_module(device_type).set_device(rank)
    torch.distributed.init_process_group(BACKEND, f"file://{directory}/store", world_size=WORLD_SIZE, rank=rank)
    check(TestCase(), rank)
    torch.distributed.barrier()
    if BACKEND != "gloo":  # gloo's destructor can deadlock with its worker thread on the GIL
        torch.distributed.destroy_process_group()


def spawn_ranks(check):
    """Call `check` in one process per rank."""
    if device_type != "cpu" and torch.accelerator.device_count() < WORLD_SIZE:
        raise unittest.SkipTest(f"Multi-NPU {WORLD_SIZE} condition not satisfied")
    start_method = "fork" if device_type == "cpu" else "spawn"
    with tempfile.TemporaryDirectory() as directory:
        torch.multiprocessing.start_processes(run_rank, (check, directory), WORLD_SIZE, start_method=start_method)'''
HELPERS = {
    RANK_LAUNCHER: _RANK_HARNESS,
    "make_linear": """\
def make_linear(offset):
    linear = torch.nn.Linear(2, 2, bias=False)
    linear.weight.data = torch.tensor([[1.0, 2.0], [3.0, 4.0]]) + offset
    return linear.to(device_type)""",
    "Scale": """\
class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2, device=device_type))

    def forward(self, x):
        return x * self.weight""",
    "reduce_gradient": '''\
def reduce_gradient(rank, hook):
    """Return the gradient that DDP computes with `hook`. Its local values are inexact in half precision."""
    model = torch.nn.parallel.DistributedDataParallel(Scale())
    model.register_comm_hook(None, hook)
    model(torch.tensor([[1024.25, 256.5], [2048.5, 256.5]][rank], device=device_type)).sum().backward()
    return model.module.weight.grad''',
    "make_state_dict": '''\
def make_state_dict(value):
    """Return a state dict whose weight has one shard on each rank."""
    mesh = torch.distributed.device_mesh.init_device_mesh(device_type, (WORLD_SIZE,))
    shard = torch.tensor([1.0, 2.0], device=device_type) * value
    return {"weight": torch.distributed.tensor.DTensor.from_local(shard, mesh, [torch.distributed.tensor.Shard(0)])}''',
    "make_worker_loader": '''\
def make_worker_loader(dataset=range(7), num_workers=1, **options):
    """Return a loader whose worker processes send each batch as a list."""
    return torch.utils.data.DataLoader(dataset, num_workers=num_workers, collate_fn=list, **options)''',
    "start_tcp_store": '''\
def start_tcp_store():
    """Return a server and its port. Without `master_listen_fd`, it would listen on all interfaces."""
    os.environ["RES_OPTIONS"] = "attempts:0"  # TCPStore resolves its peer's name for logging; send no DNS query
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    options = {"is_master": True, "master_listen_fd": listener.detach(), "use_libuv": False}
    return torch.distributed.TCPStore("127.0.0.1", port, **options), port''',
    "connect_to_etcd": '''\
@functools.cache
def connect_to_etcd(test_class):
    """Start a server on localhost, which the tests of a class share. It needs python-etcd and etcd's v2 API."""
    server = torch.distributed.elastic.rendezvous.etcd_server.EtcdServer()
    server.start(stderr=subprocess.DEVNULL)
    test_class.addClassCleanup(connect_to_etcd.cache_clear)
    test_class.addClassCleanup(server.stop)
    return server.get_client()''',
    FAKE_ETCD_CLIENT: f'''\
class {FAKE_ETCD_CLIENT}:
    """An in-memory replacement for the python-etcd client, so that the tests need no server."""

    def __init__(self, test):
        self.values = {{}}
        # Without python-etcd, torch has only stubs of these exceptions, which cannot be raised.
        names = ("EtcdAlreadyExist", "EtcdCompareFailed", "EtcdKeyNotFound", "EtcdWatchTimedOut")
        error_classes = {{name: type(name, (Exception,), {{}}) for name in names}}
        patcher = mock.patch.multiple({_ETCD_MODULE}, **error_classes)
        patcher.start()
        test.addCleanup(patcher.stop)

    def get(self, key):
        names = [name for name in list(self.values) if name.startswith(key)]
        nodes = [types.SimpleNamespace(key=name, value=self.values[name]) for name in names]
        if not nodes:
            raise {_ETCD_MODULE}.EtcdKeyNotFound(key)
        return types.SimpleNamespace(key=key, value=self.values.get(key), children=nodes, etcd_index=len(self.values))

    def write(self, key, value, prevExist=None, prev_value=None):
        if prevExist is False and key in self.values:
            raise {_ETCD_MODULE}.EtcdAlreadyExist(key)
        if prev_value not in (None, self.values.get(key)):
            raise {_ETCD_MODULE}.EtcdCompareFailed(key)
        self.values[key] = value
        return self.get(key)

    set = test_and_set = write

    def watch(self, key, timeout, **options):
        time.sleep(min(timeout, 0.05))
        raise {_ETCD_MODULE}.EtcdWatchTimedOut(key)''',
}
"""The source of each helper, by the name through which tests use it."""
HELPER_NAMES = re.findall(r"(?m)^(?:def|class) (\w+)", "\n".join(HELPERS.values()))


def format_test(name: str, lines: Iterable[str], uses_ranks: bool) -> str:
    """Return the source of the test function `name` with the body `lines`, which a function of each rank may hold."""
    body = textwrap.indent("\n".join(lines), "    ")
    if not uses_ranks:
        return f"def {name}(self):\n{body}"
    check_name, body = name.replace("test_", "check_", 1), re.sub(r"\bself\.", "test.", body)
    return f"def {check_name}(test, rank):\n{body}\n\n\ndef {name}(self):\n    {RANK_LAUNCHER}({check_name})"


def collect_helpers(code: str) -> list[str]:
    """Return the source of the helpers that `code` uses, directly or through another helper."""
    sources: list[str] = []
    for name in reversed(HELPERS):
        if re.search(rf"\b{name}\b", "\n".join([code, *sources])):
            sources.insert(0, HELPERS[name])
    return sources


def format_source(tests: Iterable[str]) -> str:
    """Return the imports, the helpers and the functions `tests` as one source, with dotted torch names shortened."""
    code = "\n\n\n".join(tests)
    code = "\n\n\n".join([*collect_helpers(code), code])
    imports = {f"import {name}" for name in STDLIB_MODULES if re.search(rf"(?<![\w.]){name}\.\w", code)}

    def shorten_name(match: re.Match[str]) -> str:
        """Return the matched dotted name relative to an import, which is added to `imports`."""
        module = import_module_prefix(match[0])
        member_path = match[0][len(module) + 1 :]
        if module in _MODULE_ALIASES:
            imports.add(f"import {module} as {_MODULE_ALIASES[module]}")
            return f"{_MODULE_ALIASES[module]}.{member_path}"
        member_name = member_path.partition(".")[0]
        if module.count(".") < 2 or not hasattr(sys.modules[module], member_name):
            return match[0]
        imports.add(f"from {module} import {member_name}")
        return member_path

    code = TORCH_DOTTED_NAME.sub(shorten_name, code)
    return "\n".join([*sorted(imports), code])
