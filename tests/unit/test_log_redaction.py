"""Redaction of the host's details in a log."""

from npubook.util.redaction import redact_text


def test_redact_text_replaces_paths_host_and_address():
    log = "/home/li/work/a.py on npu-07.lab: npu-07 at 10.1.2.3; /opt/envs/a/lib; /opt/envs/ab; torch 2.7.1 /root/x"
    assert redact_text(log, {"/opt/envs/a": "<env>"}, hostname="npu-07.lab") == (
        "~/work/a.py on <host>: <host> at <address>; <env>/lib; /opt/envs/ab; torch 2.7.1 ~/x"
    )
