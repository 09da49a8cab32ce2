"""Redaction of names, addresses and credentials in logs and links."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npubook.util.redaction import redact_text, redact_url, strip_ansi_escapes

REDACTIONS = {
    "(py) [mei@lab-7 mei]$ ls /a/mei/x lab-7_91.json": "(py) [<user>@<host> <user>]$ ls /a/<user>/x <host>_91.json",
    "mei@gpubox:/srv$ ping gpubox.": "<user>@<host>:/srv$ ping <host>.",
    "(mei_py311) /mnt/home/mei/a": "(<user>_py311) /mnt/home/<user>/a",
    "mei@<host>:~$ ls /data/mei": "<user>@<host>:~$ ls /data/<user>",
    "ssh mei@10.0.0.7": "ssh <user>@<address>",
    "mei@MacBook-Air src % ls": "<user>@<host> src % ls",
    "mail mei.lin@example.com": "mail <user>@<host>",
    "0a1b2c3d4e5f# python t.py": "<host># python t.py",
    "  host      : trainer7\nconnect to [trainer7]:29500": "  host      : <host>\nconnect to [<host>]:29500",
    "Linux trainer7 5.10.0 aarch64": "Linux <host> 5.10.0 aarch64",
    "C:\\Users\\Mei Lin\\log.txt /Users/mei/a": "C:\\Users\\<user>\\log.txt ~/a",
    "a=192.168.0.7:80 b-172.20.0.1 100.100.1.1 169.254.3.4.": "a=<address>:80 b-<address> <address> <address>.",
    "[fd00:1::2]:80 fe80::1%eth0 FD12::A: refused": "[<address>]:80 <address> <address>: refused",
    "export HF_TOKEN=abc DB_PASSWORD='a b' X=1": "export HF_TOKEN=<redacted> DB_PASSWORD=<redacted> X=1",
    '{"api_key": "abc", "password": 1234}': '{"api_key": <redacted>, "password": <redacted>}',
    "run --token abc --password=def": "run --token <redacted> --password=<redacted>",
    "Authorization: Bearer abc.def": "Authorization: Bearer <redacted>",
    "http_proxy=http://mei:p@ss/1@proxy.example.com:80/": "http_proxy=http://<redacted>@proxy.example.com:80/",
    "https://abc123@example.com/a?sig=abcdef&b=1": "https://<redacted>@example.com/a?sig=<redacted>&b=1",
    "tcp://trainer7:29500 http://wiki.corp/a": "tcp://<host>:29500 http://<host>/a",
    "key hf_" + "a1" * 15: "key <redacted>",
    "-----BEGIN RSA PRIVATE KEY-----\nQUJD\n-----END RSA PRIVATE KEY-----": "<redacted>",
}
PUBLIC_TEXTS = [
    "CANN 10.0.0.1, nvidia-curand-cu12==10.3.7.77, version: 10.1.2.3, driver 25.2.0.1, libnv.so.10.3.0.26",
    "127.0.0.1 8.8.8.8 172.32.0.1 ::1 10.1.2.3.4 10.1.2.300",
    "at::native::add aten::add.out 09:00:01 0000:61:00.0",
    "    y = query@weight\n    f(a@b)\n    @unittest.skip memcpy@GLIBC_2.14",
    "pre_tokens=65535 pad_token=0 token=None PWD=/srv tokenizer=bert PASS: 3",
    "https://docs.pytest.org/en/stable/ tcp://localhost:29500 threading.local()",
]


@pytest.mark.parametrize("text", REDACTIONS)
def test_redact_removes_private_values(text):
    assert redact_text(text, hostname="this-machine") == REDACTIONS[text]


@pytest.mark.parametrize("text", PUBLIC_TEXTS)
def test_redact_keeps_public_values(text):
    assert redact_text(text, hostname="this-machine") == text


@pytest.mark.parametrize(("user", "host"), [("test", "npu"), ("root", "torch"), ("basic", "910B3"), ("ok", "2")])
def test_redact_keeps_log_vocabulary_equal_to_a_name(user, host):
    log = (
        "python test/test_basic.py\ntest_basic_npu (__main__.T) ... ok\nnpu:0 torch 2.7.1 910B3 root cause\nRan 2 tests"
    )
    assert redact_text(f"[{user}@{host} src]$ {log}", hostname=host) == f"[<user>@<host> src]$ {log}"


@given(st.lists(st.sampled_from([*REDACTIONS, *REDACTIONS.values(), *PUBLIC_TEXTS, *" \n/@:.=", "/root", "\x1b["])))
def test_redact_is_idempotent(parts):
    redacted = redact_text("".join(parts), {"/srv/job": "<scratch>"}, "lab-7")
    assert redact_text(redacted, {"/srv/job": "<scratch>"}, "lab-7") == redacted


@given(st.from_regex(r"zq[a-z0-9]{1,8}", fullmatch=True), st.from_regex(r"xj[a-z]{1,6}(-[0-9]{1,3})?", fullmatch=True))
def test_redact_removes_names_from_prompt_everywhere(user, host):
    redacted = redact_text(f"/data/{user}/a on {host}\n({user}_env) {user}@{host}:/srv$ ls {host}.log\n")
    assert user not in redacted
    assert host not in redacted


@pytest.mark.parametrize("unit", ["a", "a.", "a@", "://a:", "/home/a", "fd12:", "token=", "eyJaaaaaaaa-", "\x1b]"])
def test_redact_time_is_bounded_on_repetitive_text(unit):
    start = time.process_time()
    redact_text(unit * (100_000 // len(unit)))
    assert time.process_time() - start < 5


def test_strip_ansi_escapes_removes_window_title():
    assert strip_ansi_escapes("\x1b]0;mei@lab: ~\x07\x1b[?2004h\x1b[1;32mok\x1b[0m") == "ok"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://mei:p%40ss@example.com/a?id=1&access_token=x#L3", "https://example.com/a?id=1#L3"),
        ("https://example.com/a?X-Amz-Signature=x&private_token=y#id_token=z", "https://example.com/a"),
        ("http://10.1.2.3:8080/job/1", "http://<host>/job/1"),
        ("http://[fd00::1]/a", "http://<host>/a"),
        ("https://wiki.corp/a", "https://<host>/a"),
        ("http://jenkins/a", "http://<host>/a"),
        ("file:///home/mei/a.txt", "file://~/a.txt"),
        ("https://example.com:8443/@mei/a@2?q=a:b", "https://example.com:8443/@mei/a@2?q=a:b"),
    ],
)
def test_redact_url_removes_credentials_and_private_hosts(url, expected):
    assert redact_url(url) == expected
    assert redact_url(expected) == expected
