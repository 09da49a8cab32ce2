"""What the source of an upstream test shows when the test is not run: its network access and its use of devices."""

import ast
import re

from npubook.patching.source_file import UpstreamTestFile
from npubook.runtime.audit_hook import is_loopback
from npubook.search.test_properties import DOWNLOAD_OR_PROGRAM_PATTERN
from npubook.util.python_ast import FUNCTION_NODES, get_last_name

_NETWORK_OR_BUILD = re.compile(
    rf"{DOWNLOAD_OR_PROGRAM_PATTERN}|https?://|weights=['A-Z]|(?i:etcd)|boto3|s3://"
    r"|gethost|getfqdn|getaddrinfo|get_fq_hostname|create_connection|\.connect\("
    r"|os\.system|os\.exec|elastic_launch|launch\.main"
)
_HOST_LITERAL = re.compile(
    r"\b(\d{1,3}(?:\.\d{1,3}){3})\b|tcp://([\w.-]+)|TCPStore\('([^']*)'"
    r"|(?i:\w*(?:host|hostname|host_name|master_addr|endpoint))(?:'\])? ?[=:] ?f?'([\w.-]+)"
)
_UNRESTRICTED_SOCKET = re.compile(
    r"(?i:rpc|tensorpipe|remote_?module)|(?i:(?<![a-z])(ucc|mpi)(?![a-z]))|WorkerServer|worker_main|create_default_device"
    r"|ParallelStore|SOCKET_IFNAME"
)
_FORKED_WORKER = re.compile(r"num_workers=(?!0\b)|'fork'|os\.fork|\b(mp|multiprocessing)\.(Process|Pool)\(")
_DEVICE_MODULE_MEMBER = re.compile(r"torch\.(cuda|npu)\.(?!is_available)|get_device_module")
_ACCELERATOR_WORD = re.compile(r"(?i)cuda|nccl|hccl|gpu|xpu|\bnpu\b|with_comms|DTensor|FSDP|Sharded|RpcAgent")
_DATA_WORD = re.compile(r"(?i)device|tensor(?!board|pipe)|\bnn\.|model|\btorch\.(?!distributed|multiproc)[a-z_]+\(")


def collect_test_source(file: UpstreamTestFile) -> str:
    """Return the code that runs for the test, without comments and docstrings, with strings in single quotes.

    It comprises the test, its helpers and tables, and the headers, attributes, fixtures and overrides of its class and
    of that class's bases and subclasses in `file`.
    """
    assert file.function_node
    nodes: list[ast.AST] = [file.function_node, *file.find_helpers(), *file.find_tables()]
    classes = file.find_test_classes()
    classes += [node for node in file.classes if classes and classes[0].name in map(get_last_name, node.bases)]
    used_names = {"setUp", "setUpClass", *(getattr(node, "name", "") for node in nodes)}
    for class_node in classes:
        nodes += [*class_node.bases, *class_node.decorator_list]
        for node in class_node.body:
            if isinstance(node, ast.Assign) or (isinstance(node, FUNCTION_NODES) and node.name in used_names):
                nodes.append(node)
    return re.sub(r'(?s)""".*?"""', "", "\n".join(map(ast.unparse, nodes)))


def may_leave_host(path: str, file: UpstreamTestFile) -> bool:
    """Return whether the test in `file`, at `path`, may download, contact another host or start another program.

    Otherwise it uses at most `multiprocessing`, loopback addresses and files.
    """
    source = collect_test_source(file)
    hosts = (host for groups in _HOST_LITERAL.findall(source) for host in groups if host)
    is_remote_path = path.startswith("test/cpp") or re.search("hub|etcd", path)
    return bool(is_remote_path or _NETWORK_OR_BUILD.search(source)) or not all(map(is_loopback, hosts))


def opens_unrestricted_socket(path: str, file: UpstreamTestFile) -> bool:
    """Return whether the test in `file`, at `path`, may open a native socket that npubook cannot keep on loopback."""
    return bool(_UNRESTRICTED_SOCKET.search(f"{path}\n{collect_test_source(file)}"))


def forks_workers(file: UpstreamTestFile) -> bool:
    """Return whether the test's code may fork a process, in which torch_npu refuses to use the device."""
    return bool(_FORKED_WORKER.search(collect_test_source(file)))


def calls_device_module(file: UpstreamTestFile) -> bool:
    """Return whether the test's code uses `torch.cuda` or `torch.npu` for more than asking whether it is available."""
    return bool(_DEVICE_MODULE_MEMBER.search(collect_test_source(file)))


def is_device_free(file: UpstreamTestFile, ignores_cpu_data: bool) -> bool:
    """Return whether the test's code names no accelerator and, unless `ignores_cpu_data`, no tensor or module."""
    source = collect_test_source(file)
    return not (_ACCELERATOR_WORD.search(source) or (not ignores_cpu_data and _DATA_WORD.search(source)))
