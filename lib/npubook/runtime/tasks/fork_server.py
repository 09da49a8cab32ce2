"""Task: import torch once, and fork a process for each task that is requested on standard input, a Unix socket.

Imports change torch's state, so the servers form a tree. The root has imported torch. Each other server is forked from
its parent when a request first needs it, and adds the next import stage, or the rehearsal device with one set of
options. A request is two bytes, the task's index in `TASK_NAMES` and its stage, with three file descriptors: the task's
temporary directory, the read end of its control pipe, and the write end of a pipe that closes when all of the task's
processes have exited.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Union

from .. import audit_hook
from ..isolation import use_huge_pages
from ..launcher.devices import EMULATED_FAMILY_VARIABLE, REHEARSAL_CARDS_VARIABLE
from ..operator_apis import may_be_tensor_operator
from ..preloading import preload_lazy_state
from ..protocol import FORK_SERVER, EmptyMessage, ForkServerRequest, TargetRequest, TaskContext
from . import dispatch

TASK_NAMES = (
    "inspect_objects",
    "check_device",
    "trace_operators",
    "generate_tests",
    "trace_calls",
    "run_tests",
    "inject_faults",
    "observe_api",
)
"""The tasks that a fork server can run."""
_STAGE_TORCH, _STAGE_DYNAMO, _STAGE_FRAMEWORK, _STAGE_TABLES, _STAGE_UPSTREAM = range(5)
_TABLE_MODULES = ("common_methods_invocations", "common_modules", "common_optimizers", "common_nn", "jit_utils")
_MODULES_BY_LAST_STAGE = {_STAGE_TABLES: _TABLE_MODULES, _STAGE_UPSTREAM: (*_TABLE_MODULES, "common_quantization")}
"""The alternative stages after the framework: for generating an operator's tests, and for running upstream tests."""
_MAX_SMALL_PAGE_RUN_COUNT = 10
"""The `run_tests` tasks that a server forks without huge pages. Each forks twice, and other tasks fork many times."""
ImportStep = Union[int, str]
"""What a server adds to its parent: a stage, or the rehearsal device with its environment variables as JSON."""


def encode_request(task_name: str, request: Mapping[str, Any]) -> bytes:
    """Return the two bytes of a fork request: the index of `task_name` in `TASK_NAMES`, and its import stage."""
    return bytes([TASK_NAMES.index(task_name), _select_stage(task_name, request)])


def _select_stage(task_name: str, request: Mapping[str, Any]) -> int:
    """Return the import stage of a task. It depends only on `request`, so a result does not depend on the batch."""
    if task_name in ("inspect_objects", "check_device"):
        return _STAGE_TORCH
    if task_name == "trace_operators" or (task_name == "run_tests" and _must_import_framework(request["target"])):
        return _STAGE_DYNAMO
    if task_name == "generate_tests":
        new_jobs = (job for job in request["jobs"] if not (job["mutation_test"] or job["draft"]))
        return _STAGE_TABLES if any(may_be_tensor_operator(job["api"]) for job in new_jobs) else _STAGE_FRAMEWORK
    is_script = task_name == "run_tests" and request["target"]["kind"] == "script"
    return _STAGE_FRAMEWORK if is_script or task_name == "observe_api" else _STAGE_UPSTREAM


def _must_import_framework(target: TargetRequest) -> bool:
    """Return whether `target` mentions `torch_npu` or has a `selection`, and so cannot use a preloaded test framework.

    On import, PyTorch's framework must see torch as torch_npu's modules have patched it, and reads the selected tests.
    An upstream test is searched only if it has a replacement `text`.
    """
    code = target["code"] if target["kind"] == "script" else target["text"] or ""
    return "torch_npu" in code or bool(target.get("selection"))


@FORK_SERVER.check_handler
def main(request: ForkServerRequest, _context: TaskContext[EmptyMessage]) -> None:
    """Import torch when the first request arrives, or at once with `preload_test_tables`, and serve the requests.

    All servers exit when the client closes the socket.
    """
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if not (request["preload_test_tables"] or connection.recv(1, socket.MSG_PEEK)):
        os._exit(0)
    audit_hook.install_hook()
    sys.argv[:] = ["test", "-v"]  # some versions of the test framework parse it on import
    gc.disable()
    preloaded_steps = _list_import_steps(_STAGE_UPSTREAM, {})[1:] if request["preload_test_tables"] else ()
    _ForkServer(connection, [_STAGE_TORCH]).serve_requests(preloaded_steps)


def _read_task_variables(directory_descriptor: int) -> dict[str, str]:
    """Return the environment variables of the task whose directory is open as `directory_descriptor`."""
    with open("request.json", "rb", opener=functools.partial(os.open, dir_fd=directory_descriptor)) as file:
        return dict(json.load(file)["variables"])


def _list_import_steps(stage: int, variables: Mapping[str, str]) -> list[ImportStep]:
    """Return the path from the root to the server of a task that has `stage` and the environment `variables`."""
    device_variables = {name: value for name, value in variables.items() if name != REHEARSAL_CARDS_VARIABLE}
    device_steps = [json.dumps(device_variables, sort_keys=True)] if EMULATED_FAMILY_VARIABLE in variables else []
    stages = [item for item in range(_STAGE_DYNAMO, stage + 1) if item <= _STAGE_FRAMEWORK or item == stage]
    return [_STAGE_TORCH, *device_steps, *stages]


def _import_step_modules(step: ImportStep) -> None:
    """Import the modules of `step`. Those of the test framework may be missing."""
    torch = importlib.import_module("torch")
    if isinstance(step, str):
        dispatch.set_environment_variables(json.loads(step))
        importlib.import_module("torch_npu")
    if isinstance(step, str) or step == _STAGE_TORCH:
        importlib.import_module("..introspection", __package__).TORCH_IMPORTED_MODULES.update(sys.modules)
    elif step == _STAGE_DYNAMO:
        importlib.import_module("torch._dynamo")
        torch.ones(1, device="meta").abs()  # the first meta operator imports many modules
        importlib.import_module("..testgen.generator", __package__)
    elif step == _STAGE_FRAMEWORK:
        for name in ("..testgen.distributed.generator", *(f".{task_name}" for task_name in TASK_NAMES)):
            importlib.import_module(name, __package__)
        preload_lazy_state()
    else:
        for name in _MODULES_BY_LAST_STAGE[step]:
            with contextlib.suppress(Exception):  # a task that needs the module reports the error
                importlib.import_module(f"torch.testing._internal.{name}")


class _ForkServer:
    """The server at the path `steps` of the tree, which receives its requests on `connection`."""

    def __init__(self, connection: socket.socket, steps: Sequence[ImportStep]) -> None:
        self._connection, self._steps = connection, steps
        self._children: dict[ImportStep, socket.socket] = {}
        self._run_count, self._uses_huge_pages = 0, False

    def serve_requests(self, preloaded_steps: Sequence[ImportStep] = ()) -> NoReturn:
        """Import this server's modules and start its descendants along `preloaded_steps`, then serve until EOF.

        It forks a task process for each request of its own path, and forwards the others.
        """
        _import_step_modules(self._steps[-1])
        gc.freeze()  # a fork would otherwise copy every page that the collector visits
        if preloaded_steps:
            self._start_child(preloaded_steps, ())
        while True:
            message, descriptors, _, _ = socket.recv_fds(self._connection, 2, 3)
            if not message:
                os._exit(0)
            _reap_children()
            with contextlib.suppress(OSError):  # the client then starts a new interpreter
                self._handle_request(message, descriptors)
            for descriptor in descriptors:
                os.close(descriptor)

    def _handle_request(self, message: bytes, descriptors: Sequence[int]) -> None:
        """Fork the process of the task in `message`, or send the request to the next server on its path."""
        if steps := _list_import_steps(message[1], _read_task_variables(descriptors[0]))[len(self._steps) :]:
            if steps[0] not in self._children:
                self._start_child(steps[:1], descriptors)
            socket.send_fds(self._children[steps[0]], [message], descriptors)
        else:
            task_name, stage = TASK_NAMES[message[0]], message[1]
            if stage >= _STAGE_FRAMEWORK:
                self._prepare_heap(task_name)
            self._fork_process(functools.partial(_run_task_process, task_name, *descriptors[:2]), ())

    def _prepare_heap(self, task_name: str) -> None:
        """Move the heap to huge pages once that is cheaper than the forks of `task_name` and of the tasks before it."""
        self._run_count += 1
        if not self._uses_huge_pages and (task_name != "run_tests" or self._run_count > _MAX_SMALL_PAGE_RUN_COUNT):
            self._uses_huge_pages = True
            use_huge_pages()

    def _start_child(self, steps: Sequence[ImportStep], request_descriptors: Sequence[int]) -> None:
        """Fork the server for the first of `steps`, which preloads the others and closes `request_descriptors`."""
        self._children[steps[0]], child_end = socket.socketpair()
        with child_end:
            child = _ForkServer(child_end, [*self._steps, steps[0]])
            self._fork_process(functools.partial(child.serve_requests, steps[1:]), request_descriptors)

    def _fork_process(self, function: Callable[[], None], unused_descriptors: Sequence[int]) -> None:
        """Call `function` in a fork that has closed this server's sockets and `unused_descriptors`."""
        if os.fork():
            return
        try:
            for inherited_socket in (self._connection, *self._children.values()):
                inherited_socket.close()
            for descriptor in unused_descriptors:
                os.close(descriptor)
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)


def _reap_children() -> None:
    """Wait for the children that have exited. Ignoring SIGCHLD instead would hide their CPU time from `getrusage`."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _run_task_process(task_name: str, directory_descriptor: int, control_descriptor: int) -> None:
    """Give this forked process the session, log and directories of a newly launched one, and run the task."""
    os.setsid()
    os.fchdir(directory_descriptor)
    temp_directory = os.environ["TMPDIR"] = os.getcwd()
    tempfile.tempdir = None
    log_descriptor = os.open("log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log_descriptor, 1)
    os.dup2(log_descriptor, 2)
    os.chdir("work")
    gc.enable()
    dispatch.dispatch_task(task_name, temp_directory, control_descriptor)
