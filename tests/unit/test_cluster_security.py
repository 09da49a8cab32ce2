"""Validation of scheduler addresses. No socket is created."""

import pytest

from npubook import NpubookError
from npubook.cluster.security import create_security_config


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("tcp://192.0.2.1:8786", "not loopback"),
        ("tcp://0.0.0.0:1", "not loopback"),
        ("tls://a:1", "go together"),
        (":1", "not an address"),
    ],
)
def test_security_config_rejects_unsafe_address(address, message):
    with pytest.raises(NpubookError, match=message):
        create_security_config(address, None)
