"""Access control for a cluster. dask runs any code that it receives, so a non-loopback address needs mutual TLS."""

import logging
from pathlib import Path
from urllib.parse import urlsplit

import dask
from distributed import Security

from npubook.errors import NpubookError
from npubook.runtime.audit_hook import is_loopback

LOOPBACK_HOST = "127.0.0.1"
DASHBOARD_ADDRESS = f"{LOOPBACK_HOST}:0"


def create_security_config(address: str, tls: Path | None) -> Security:
    """Validate `address`, and return dask's security settings with the certificates in the directory `tls`.

    It also disables dask's HTTP routes and logging in this process.

    Raises:
        NpubookError: `address` is malformed, is plain TCP but not loopback, or disagrees with `tls`; or a
            certificate file is missing.
    """
    url = urlsplit(address)
    try:
        is_valid = url.scheme in ("tcp", "tls") and url.hostname and url.port is not None
    except ValueError:
        is_valid = False
    if not is_valid:
        raise NpubookError(f"{address!r} is not an address such as tcp://{LOOPBACK_HOST}:8786")
    if url.scheme == "tcp" and not is_loopback(url.hostname):
        raise NpubookError(f"{address} is not loopback; use a tls:// address with --tls, or an SSH tunnel")
    if (url.scheme == "tls") != bool(tls):
        raise NpubookError("a tls:// address and --tls go together")
    # dask's HTTP servers have no authentication.
    dask.config.set({f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")})
    for name in ("distributed", "tornado", "asyncio", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)  # npubook reports each failure in one line
    if tls is None:
        return Security(require_encryption=False)
    files = {name: tls / f"{name}.pem" for name in ("ca", "cert", "key")}
    if missing := [str(path) for path in files.values() if not path.is_file()]:
        raise NpubookError(f"--tls lacks {', '.join(missing)}")
    roles = ("scheduler", "worker", "client")
    role_files = {f"tls_{role}_{name}": str(files[name]) for role in roles for name in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(files["ca"]), **role_files)


def format_resource_name(hardware: str, version: str) -> str:
    """Return the name of the dask resource that a worker declares and a job requires."""
    return f"{hardware} {version}"
