"""An audit hook that keeps Python code from reaching other hosts and from writing outside a temporary directory.

It prevents accidents, not attacks: audit hooks do not see native code.
"""

from __future__ import annotations

import ipaddress
import os
import sys
from collections.abc import Callable, Collection
from typing import Any

_SOCKET_EVENTS = ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg")
_LOOKUP_EVENTS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
_SUBPROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_WRITTEN_PATH_INDICES = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.chmod", "shutil.rmtree"), (0,)),
    "os.rename": (0, 1),
    "os.link": (1,),
    "os.symlink": (1,),
}
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_checked_events = {*_SOCKET_EVENTS, *_LOOKUP_EVENTS, *_SUBPROCESS_EVENTS, *_WRITTEN_PATH_INDICES, "open"}
_denied_events: set[str] = set()
_temp_directories: dict[str | None, None] = {}
"""The `temp_directory` of each call of `install_hook`, in order."""


def is_loopback(host: object) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address, without a DNS lookup."""
    if isinstance(host, bytes):
        host = host.decode(errors="replace")
    try:
        return host == "localhost" or ipaddress.ip_address(str(host)).is_loopback
    except ValueError:
        return False


def get_denial_reason(event: str, arguments: tuple[Any, ...], temp_directory: str | None) -> str | None:
    """Return why the audit `event` with `arguments` is denied, or None if it is allowed.

    Network access is limited to loopback. With a `temp_directory`, subprocesses are denied too, and so are writes
    outside that directory and `/dev`. Paths given as file descriptors, and `os.mkdir` of an existing directory, are
    allowed.
    """
    if event in _SOCKET_EVENTS:
        address = arguments[1]
        if isinstance(address, tuple) and not is_loopback(address[0]):
            return f"the address {address[0]!r} is not loopback"
    elif event in _LOOKUP_EVENTS:
        if arguments[0] is not None and not is_loopback(arguments[0]):
            return f"the host {arguments[0]!r} is not loopback"
    elif temp_directory is not None:
        if event in _SUBPROCESS_EVENTS:
            return "starting a program"
        indices = (0,) if event == "open" and arguments[2] & _WRITE_FLAGS else _WRITTEN_PATH_INDICES.get(event, ())
        for path in (arguments[index] for index in indices if not isinstance(arguments[index], int)):
            real_path = os.path.realpath(os.fsdecode(path))
            is_no_op = event == "os.mkdir" and os.path.isdir(real_path)
            if not (is_no_op or (real_path + os.sep).startswith((temp_directory + os.sep, "/dev/"))):
                return f"{real_path} is outside the temporary directory"
    return None


def install_hook(temp_directory: str | None = None, denied_events: Collection[str] = ()) -> None:
    """Make this process raise `PermissionError` for what `get_denial_reason` denies. This cannot be undone.

    A `temp_directory` also becomes `$HOME`. `denied_events` are denied whatever their arguments. The restrictions of
    earlier calls remain. All share one hook, since it runs for every event, even for each call of `id`.
    """
    if temp_directory:
        os.environ["HOME"] = temp_directory
    if not _temp_directories:
        sys.addaudithook(_create_hook())
    _temp_directories[temp_directory] = None
    _denied_events.update(denied_events)
    _checked_events.update(denied_events)


def _create_hook() -> Callable[[str, tuple[Any, ...]], None]:
    """Return the audit hook, which holds its own references, because shutdown clears the module's globals."""
    checked_events, is_finalizing = _checked_events, sys.is_finalizing

    def check_event(event: str, arguments: tuple[Any, ...]) -> None:
        """Raise `PermissionError` if `event` is denied, outright or by `get_denial_reason`."""
        if event in checked_events and not is_finalizing():
            reasons = (get_denial_reason(event, arguments, directory) for directory in _temp_directories)
            if reason := next(filter(None, reasons), event in _denied_events and event):
                raise PermissionError(f"refused by npubook: {reason}")

    return check_event
