"""Keeps the native sockets of torch.distributed, which no audit hook sees, on the loopback interface."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from typing import Any

from .audit_hook import is_loopback

_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME")
_STORE_PARAMETERS = ("host_name", "port", "world_size", "is_master")


def restrict_to_loopback(device: str) -> None:
    """Make gloo and TensorPipe use the loopback interface, and on a simulated or CPU `device` also `TCPStore`.

    On those devices, it also disables DNS queries.
    """
    os.environ.update(dict.fromkeys(_INTERFACE_VARIABLES, "lo" if sys.platform == "linux" else "lo0"))
    if device in ("cpu", "rehearsal"):
        # torch looks up the name of `::ffff:127.0.0.1` for its log; with no attempts, glibc asks no DNS server.
        os.environ["RES_OPTIONS"] = "attempts:0"
        import torch

        if hasattr(torch.distributed, "TCPStore"):
            _restrict_store_class(torch.distributed.TCPStore)


def _restrict_store_class(store_class: Any) -> None:
    """Patch the constructor of `store_class`, whose server otherwise listens on all interfaces whatever its host."""
    initialize = store_class.__init__

    def initialize_on_loopback(store: Any, *args: Any, **kwargs: Any) -> None:
        """Raise `PermissionError` for a host other than loopback, and give a server a socket on 127.0.0.1."""
        kwargs = {**dict(zip(_STORE_PARAMETERS, args)), **kwargs}
        extra_args = args[len(_STORE_PARAMETERS) :]
        if not is_loopback(kwargs.get("host_name")):
            raise PermissionError(f"refused by npubook: the host {kwargs.get('host_name')!r} is not loopback")
        if kwargs.get("is_master") and kwargs.get("master_listen_fd") is None:
            # If the port is in use, torch shares a multi-tenant server or raises its own error.
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", kwargs["port"])) as listener:
                kwargs["port"] = listener.getsockname()[1]
                kwargs["master_listen_fd"] = listener.detach()
                kwargs["use_libuv"] = False  # in some releases, the libuv server accepts no socket
        leading_args = [kwargs.pop(name) for name in _STORE_PARAMETERS] if extra_args else []
        initialize(store, *leading_args, *extra_args, **kwargs)

    store_class.__init__ = initialize_on_loopback
