"""The operations that the audit hook denies."""

import os

import pytest

from npubook.runtime.audit_hook import get_denial_reason


@pytest.mark.parametrize(
    ("event", "arguments", "is_denied"),
    [
        ("socket.connect", (None, ("127.0.0.1", 80)), False),
        ("socket.connect", (None, ("::1", 80, 0, 0)), False),
        ("socket.connect", (None, "/some/unix.socket"), False),
        ("socket.connect", (None, ("192.0.2.1", 80)), True),
        ("socket.bind", (None, ("", 80)), True),
        ("socket.getaddrinfo", ("localhost", 80), False),
        ("socket.getaddrinfo", ("example.invalid", 80), True),
        ("subprocess.Popen", ("ls",), True),
        ("open", ("/elsewhere/file", "r", os.O_RDONLY), False),
        ("open", ("/temp/file", "w", os.O_WRONLY), False),
        ("open", ("/temp/../file", "w", os.O_WRONLY), True),
        ("os.rename", ("/temp/a", "/temp-2/b"), True),
    ],
)
def test_denial_reason_of_audit_event(event, arguments, is_denied):
    """`get_denial_reason` only inspects `arguments`; nothing is opened or connected."""
    reason = get_denial_reason(event, arguments, "/temp")
    assert (reason is not None) is is_denied, reason
