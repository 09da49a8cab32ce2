"""The receivers and argument values of distributed tests, as source in which `rank` and `self` are defined.

Values differ by rank, so that a missing or wrong reduction changes the result. They are small float32 integers, which
HCCL supports in every collective and reduces exactly. `ROOT` stands for the source or destination rank. In a value of
several lines, the last is the expression. `dist`, `dcp` and `dtensor` abbreviate torch's modules.
"""

from __future__ import annotations

from typing import NamedTuple

ABBREVIATIONS = {
    "dist": "torch.distributed",
    "dcp": "torch.distributed.checkpoint",
    "dtensor": "torch.distributed.tensor",
    "ddp_hooks": "torch.distributed.algorithms.ddp_comm_hooks",
}
EXCLUDED_APIS = (
    r"rpc|autograd\.|launch|\.run\b|symmetric_memory|breakpoint|pipelining|debug\.|MPI|NCCL|UCC|XCCL|\.(randn?|empty)$"
    r"|ProcessGroup\.(name$|\w*backend)"
)
"""APIs that open their own connections, need another backend, or return unspecified or backend-specific values."""
REPLACED_APIS = r"\.(gather|gather_object|batch_isend_irecv)$"
"""torch_npu implements these itself, with other errors and warnings, and without the `group_*` parameters."""
GROUP_PARAMETERS = (
    "group",
    "process_group",
    "pg",
    "device_mesh",
    "mesh",
    "mesh_shape",
    "bucket",
    "hook",
    "init_method",
    "group_desc",
)
"""An API with one of these parameters communicates, or depends on the rank."""
SINGLE_PROCESS_PARAMETER = "no_dist"
"""An API with this parameter also works without ranks, so that its file gets single-process tests too."""
SUBGROUP = "dist.new_group([1])"

_VECTOR = "torch.tensor([[1.0, 4.0], [3.0, 2.0]][rank], device=device_type)"
_MATRIX = "torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=device_type) + 10 * rank"
_CHUNKS = f"list(({_MATRIX}).unbind())"
_BUFFERS = "[torch.zeros(2, device=device_type) for _ in range(WORLD_SIZE)]"
_MESH = "dist.device_mesh.init_device_mesh(device_type, (WORLD_SIZE,))"
_PATH = '"checkpoint"'  # relative to the temporary directory of the test
_SAVE = f"dcp.save(make_state_dict(rank + 1), checkpoint_id={_PATH})"
_EXCHANGE = f"""\
tensor = {_VECTOR}
received = torch.zeros(2, device=device_type)
[dist.P2POp(dist.isend, tensor, 1 - rank), dist.P2POp(dist.irecv, received, 1 - rank)]"""
_NEW_RENDEZVOUS = 'dist.destroy_process_group()\n"file://" + os.path.abspath("new_store")'
_SHORT_TIMEOUT = "store.set_timeout(datetime.timedelta(milliseconds=100))"
_KEY_LISTS = ('peer.set("second", "6")\n["key", "second"]', '["key", "other"]')
"""Keys that are all present, and keys of which one is absent."""
_AWAITED_KEY_LISTS = (
    _KEY_LISTS[0],
    f"{_SHORT_TIMEOUT}\n{_KEY_LISTS[1]}",
    'timer = threading.Timer(0.2, peer.set, ("other", "6"))\ntimer.start()\nself.addCleanup(timer.join)\n["other"]',
)
"""Keys that are all present, keys of which one is never set, and a key that is set during the call."""
_LOADER_OPTIONS = (
    "batch_size=2, num_workers=2",
    "batch_size=2, drop_last=True, timeout=30",
    "batch_size=3, persistent_workers=True",
    "dataset=torch.utils.data.datapipes.iter.IterableWrapper(range(3)), num_workers=2",
)
_SUM_HOOK = "ddp_hooks.default_hooks.allreduce_hook"


class ArgumentRule(NamedTuple):
    """The `values` of the parameters whose `name: annotation` starts with a match of `parameter`."""

    parameter: str
    values: tuple[str, ...]
    context: str = ""
    """A pattern for the API's name followed by its parameter names, as in `torch.distributed.send(tensor,dst)`."""
    is_required: bool = False
    """Whether the argument is passed even if it has a default."""
    is_data: bool = False
    """Whether the argument gets a variable, which is compared before and after the call."""
    invalid_values: tuple[str, ...] = ()
    other_values: tuple[tuple[str, str], ...] = ()
    """The names and values of other parameters, without which this one has no effect."""


def _create_data_rule(parameter: str, *values: str, context: str = "", invalid: str = "") -> ArgumentRule:
    """Return the rule of a `parameter` that always gets one of `values` in a variable."""
    return ArgumentRule(parameter, values, context, True, True, (invalid,) if invalid else ())


RANK_ARGUMENTS = (
    _create_data_rule(r"(self|input|tensor|local_tensor):", _MATRIX, context=r"_dim\b|mesh"),
    _create_data_rule(r"(self|input|tensor|input_tensor):", _VECTOR, invalid="[1.0, 2.0]"),
    _create_data_rule(
        r"output(_tensor)?:", *(f"torch.zeros({size}, device=device_type)" for size in (2, 4, 1)), invalid="[0.0]"
    ),
    _create_data_rule(r"(output_)?tensor_list:", _BUFFERS, invalid="[0.0, 0.0]"),
    _create_data_rule(r"(input_list|input_tensor_list|tensors|self|inputs):", _CHUNKS, invalid="[1.0, 2.0]"),
    _create_data_rule(r"gather_list:", f"{_BUFFERS} if rank == ROOT else None"),
    _create_data_rule(r"scatter_list:", f"{_CHUNKS} if rank == ROOT else None"),
    _create_data_rule(r"(obj|object):", '{"rank": rank}'),
    _create_data_rule(r"object_list:", "[None] * WORLD_SIZE", context=r"\bobj\b"),
    _create_data_rule(r"object_list:", '[f"from rank {rank}", {"rank": rank}]'),
    _create_data_rule(r"object_gather_list:", "[None] * WORLD_SIZE if rank == ROOT else None"),
    _create_data_rule(r"scatter_object_output_list:", "[None]", invalid="[]"),
    _create_data_rule(r"scatter_object_input_list:", '["first", {"key": 2}] if rank == ROOT else None'),
    ArgumentRule(r"p2p_op_list:", (_EXCHANGE,)),
    ArgumentRule(r"group_(src|dst|peer):", (), invalid_values=("0",)),
    ArgumentRule(r"init_method:", (_NEW_RENDEZVOUS,), is_required=True),
    ArgumentRule(r"backend:", ("BACKEND",), "init_method", is_required=True),
    ArgumentRule(r"world_size:", ("WORLD_SIZE",), "init_method", is_required=True),
    ArgumentRule(r"rank:", ("rank",), "init_method", is_required=True),
    ArgumentRule(r"(src|dst):", ("ROOT",), is_required=True),
    ArgumentRule(r"op:", ("dist.isend", "dist.irecv"), r"\bpeer\b", invalid_values=("dist.broadcast",)),
    ArgumentRule(r"peer:", ("1 - rank",), is_required=True),
    ArgumentRule(r"op:", tuple(f"dist.ReduceOp.{name}" for name in ("MAX", "MIN", "PRODUCT"))),
    ArgumentRule(r"reduceOp:|reduce_op: str", ('"sum"', '"max"')),
    ArgumentRule(r"(async_op|wait_all_ranks|use_dist):", ("True",)),
    ArgumentRule(r"(gather|scatter)_dim:", ("0", "1")),
    ArgumentRule(r"(in|out)put_split_sizes:", ("[1, 1]",)),
    ArgumentRule(r"src_dst:", ("[1, 0]",)),
    ArgumentRule(r"(group|process_group|pg):", ("dist.group.WORLD",)),
    ArgumentRule(r"(global_rank|coordinator_rank):", ("1", "0")),
    ArgumentRule(r"group_rank:", ("0", "1")),
    ArgumentRule(r"ranks:", ("[0, 1]", "[1]"), invalid_values=("[0, 2]", "[0, 1, 2]")),
    ArgumentRule(r"group_size:", ("2", "1"), is_required=True, invalid_values=("0", "3")),
    ArgumentRule(r"ranks_per_subgroup_list:", ("[[0, 1]]", "[[1], [0]]"), invalid_values=("[]",)),
    ArgumentRule(r"device_type:", ("device_type",)),
    ArgumentRule(r"mesh_shape:", ("(WORLD_SIZE,)", "(1, WORLD_SIZE)")),
    ArgumentRule(r"mesh: .*(Tensor|ArrayLike)", ("[0, 1]", "[[0], [1]]"), invalid_values=("[0, 0]", "[0, 1, 2]")),
    ArgumentRule(r"(device_)?mesh:", (f"mesh = {_MESH}\nmesh",), is_required=True),
    ArgumentRule(r"mesh_dim_names: Union\[str", ('"tp"', '"dp"'), invalid_values=('"missing"',)),
    ArgumentRule(r"mesh_dim_names:", ('("dp",)',), invalid_values=('("dp", "dp")', '("dp", "tp")')),
    ArgumentRule(r"mesh_dim:", ("1", "0", '"tp"'), is_required=True, invalid_values=("None",)),
    ArgumentRule(
        r"placements:",
        ("[dtensor.Shard(1)]", "[dtensor.Shard(0)]", "[dtensor.Replicate()]"),
        is_required=True,
        invalid_values=("[dtensor.Shard(0), dtensor.Shard(1)]",),
    ),
    ArgumentRule(r"size:", ("(4, 2)",)),
    ArgumentRule(r"fill_value:", ("3.0",)),
    ArgumentRule(r"dtype:", ("torch.float16", "torch.bfloat16"), r"\bbucket\b"),
    ArgumentRule(r"(module|model):", ("make_linear(10 * rank)",)),
    ArgumentRule(r"gradient_as_bucket_view:", ("True",)),
    ArgumentRule(r"init_sync:", ("False",)),
    ArgumentRule(r"parallelize_plan:", ("dtensor.parallel.ColwiseParallel()",), is_required=True),
    ArgumentRule(r"bucket:", ("bucket",)),
    ArgumentRule(r"hook:", ("ddp_hooks.debugging_hooks.noop_hook",), r"\bstate\b"),
    ArgumentRule(r"hook:", (_SUM_HOOK,)),
    ArgumentRule(r"state: .*PowerSGDState", ("ddp_hooks.powerSGD_hook.PowerSGDState(None)",)),
    ArgumentRule(r"(state|_):", ("None",)),
    _create_data_rule(r"state_dict:", f"{_SAVE}\nmake_state_dict(0)", context=r"(?i)load\w*\("),
    _create_data_rule(r"state_dict:", "make_state_dict(rank + 1)", context=r"(?i)save\w*\("),
    ArgumentRule(r"storage_writer:", (f"dcp.FileSystemWriter({_PATH})",), is_required=True),
    ArgumentRule(r"storage_reader:", (f"dcp.FileSystemReader({_PATH})",), is_required=True),
    ArgumentRule(r"plan: .*LoadPlan\b", ("reader.prepare_local_plan(planner.create_local_plan())",)),
    ArgumentRule(r"planner: .*LoadPlanner", ("planner",), r"Reader\."),
)
"""The first matching rule applies. An optional parameter without a rule keeps its default."""
SERVER_ARGUMENTS = (
    ArgumentRule(r"host_name:", ('"127.0.0.1"', '"localhost"')),
    ArgumentRule(r"port:", ("port",)),
    ArgumentRule(r"(etcd_)?client:", ("client",)),
    ArgumentRule(r"\w*prefix:", ("prefix", 'prefix + "/"')),
    ArgumentRule(r"run_id:", ('"job"',), invalid_values=('""',)),
    ArgumentRule(r"(key:|arg0: str)", ('"key"', f'{_SHORT_TIMEOUT}\n"other"'), r"\.(get|wait)\("),
    ArgumentRule(r"keys:|arg0: \S*(?i:list|sequence)", _AWAITED_KEY_LISTS, r"\.wait\("),
    ArgumentRule(
        r"override_timeout:", ("datetime.timedelta(milliseconds=100)",), other_values=(("keys", '["other"]'),)
    ),
    ArgumentRule(r"(keys:|arg0: \S*(?i:list|sequence))", ('["key"]', f'{_SHORT_TIMEOUT}\n["other"]'), r"(get|wait)\("),
    ArgumentRule(r"(key:|arg0: str)", ('"key"', '"other"')),
    ArgumentRule(r"keys:|arg0: \S*(?i:list|sequence)", _KEY_LISTS, r"\.check\("),
    ArgumentRule(r"(keys:|arg\d: \S*(?i:list|sequence))", ('["key"]', '["other"]')),
    ArgumentRule(r"b64_keys:", tuple(f'{_SHORT_TIMEOUT}\n[store.prefix + "{key}"]' for key in ("a2V5", "b3RoZXI="))),
    ArgumentRule(r"value:", ('"a2V5"', 'b"NQ=="'), r"decode\w*\(", invalid_values=("7",)),
    ArgumentRule(r"(value:|arg1: str)", ('"7"', '"5"', 'b"8"'), invalid_values=("7",)),
    ArgumentRule(r"arg2: str", ('"9"',)),
    ArgumentRule(r"num:|arg1: \S*(?i:int)", ("3", "-2")),
    ArgumentRule(r"timeout:", ("30",), "DataLoader"),
    ArgumentRule(r"(timeout:|arg\d: \S*timedelta)", ("datetime.timedelta(seconds=45)",)),
    ArgumentRule(r"state: bytes", ('b"new"',)),
    ArgumentRule(r"loader:", tuple(f"make_worker_loader({options})" for options in _LOADER_OPTIONS)),
    ArgumentRule(r"data:", ("_, batch = iterator._get_data()\niterator._tasks_outstanding -= 1\nbatch",)),
    ArgumentRule(r"worker_idx?:", ("0",)),
)
FOLLOW_UPS = {
    r"\binit_method\b": f"tensor = {_VECTOR}\ndist.all_reduce(tensor)",
    r"(?i)save\w*\(.*state_dict": f"loaded = make_state_dict(0)\ndcp.load(loaded, checkpoint_id={_PATH})",
}
"""The statements that make the effect of a call observable, by a pattern like `ArgumentRule.context`."""


class Receiver(NamedTuple):
    """How to create and observe an instance of a class and of its subclasses."""

    name: str
    """The variable that holds the instance."""
    setups: tuple[str, ...]
    """Alternative statements that assign it, last. `CLASS` stands for the API's class."""
    views: tuple[str, ...] = ()
    """The expressions that read its state. `A and B` means `B` if `A` is true, and otherwise `A`."""
    trigger: str = ""
    """The statement that uses it after the call, or inside the context manager that the call returns."""
    server: str = ""
    """`tcp` or `etcd` if it needs that server instead of two ranks, or `workers` if it starts its own processes."""
    only_communicating: bool = False
    """Whether only the methods whose source calls `torch.distributed` need two ranks."""
    dependent_methods: tuple[str, ...] = ()
    """The methods whose cases show the effect of another method, which their setup calls."""
    fake_connection: str = ""
    """The statement that replaces the first line of `setups` if the etcd server is not installed."""


_STORE_VIEWS = (
    *(f'peer.check(["{key}"]) and peer.get("{key}")' for key in ("key", "other")),
    "store.timeout.total_seconds()",
)
_ETCD = 'client, prefix = connect_to_etcd(type(self)), f"/{uuid.uuid4()}"\n'
_BROADCASTING_READER = f"""\
if rank == 0:
    torch.save({{"weight": torch.tensor([1.0, 2.0])}}, {_PATH})
dist.barrier()
state_dict = {{"weight": torch.zeros(2, device=device_type)}}
reader, planner = CLASS({_PATH}), dcp.format_utils.DynamicMetaLoadPlanner()
planner.set_up_planner(state_dict, reader.read_metadata(), rank == 0)
reader.set_up_storage_reader(reader.read_metadata(), rank == 0)"""
RECEIVERS = {
    "DeviceMesh": Receiver(
        "mesh", ('mesh = dist.device_mesh.init_device_mesh(device_type, (1, WORLD_SIZE), mesh_dim_names=("dp", "tp"))',)
    ),
    "DTensor": Receiver(
        "tensor",
        tuple(
            f"mesh = {_MESH}\ntensor = dtensor.DTensor.from_local({_MATRIX}, mesh, [dtensor.{placement}])"
            for placement in ("Shard(0)", "Shard(1)", "Partial()")
        ),
    ),
    "DistributedDataParallel": Receiver(
        "model",
        ("model = CLASS(Scale())",),
        ("model.module.weight.grad",),
        f"model({_VECTOR}).sum().backward()",
    ),
    "ProcessGroup": Receiver("group", ("group = dist.group.WORLD",)),
    "_DistWrapper": Receiver("wrapper", tuple(f"wrapper = CLASS(None, True, {root})" for root in (0, 1))),
    "StorageReader": Receiver("reader", (_BROADCASTING_READER,), ('state_dict["weight"]',), only_communicating=True),
    "TCPStore": Receiver(
        "store",
        tuple(
            f'peer, port = start_tcp_store()\npeer.set("key", "5")\nstore = CLASS("{host}", port)'
            for host in ("127.0.0.1", "localhost")
        ),
        _STORE_VIEWS,
        "store.num_keys()  # waits until the server has handled the requests of this client",
        server="tcp",
        dependent_methods=("get", "wait"),
    ),
    "_MultiProcessingDataLoaderIter": Receiver(
        "iterator",
        tuple(
            f"iterator = CLASS(make_worker_loader({options}))" for options in ("batch_size=2", *_LOADER_OPTIONS[1:3])
        ),
        tuple(f"iterator._{name}" for name in ("send_idx", "tasks_outstanding", "workers_status", "shutdown")),
        server="workers",
    ),
    "EtcdStore": Receiver(
        "store",
        (f'{_ETCD}peer = CLASS(client, prefix)\npeer.set("key", "5")\nstore = CLASS(client, prefix)',),
        _STORE_VIEWS,
        server="etcd",
        dependent_methods=("get", "wait"),
        fake_connection='client, prefix = FakeEtcdClient(self), "/store"',
    ),
    "EtcdRendezvousBackend": Receiver(
        "backend",
        tuple(
            f'{_ETCD}peer = CLASS(client, "job", prefix)\n{line}backend = CLASS(client, "job", prefix)'
            for line in ('peer.set_state(b"old")\n', "")
        ),
        ("peer.get_state() and peer.get_state()[0]",),
        server="etcd",
    ),
}
"""By the name of a class in the MRO."""
