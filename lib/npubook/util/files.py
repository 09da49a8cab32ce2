"""Reading and decoding of input files, atomic writes, and content digests."""

import hashlib
import re
import uuid
from pathlib import Path

from npubook.errors import NpubookError


def write_file_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` to `path` through a temporary file and a rename, creating the parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temp_path.write_bytes(content.encode() if isinstance(content, str) else content)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def read_input_file(path: Path, max_bytes: int) -> bytes:
    """Return the content of `path`; raise `NpubookError` if it is unreadable or larger than `max_bytes`."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise NpubookError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > max_bytes:
        raise NpubookError(f"{path} is larger than {max_bytes // 1_000_000} MB")
    return content


def decode_bytes(content: bytes, source_name: object) -> str:
    """Decode `content` as UTF-8, UTF-16 or GBK, and return it without a BOM and with LF line endings.

    Raises `NpubookError`, which names `source_name`, if it is not text in one of these encodings.
    """
    from charset_normalizer import from_bytes

    matches = from_bytes(content, threshold=1, cp_isolation=["ascii", "utf_8", "utf_16", "gb18030"])
    best_match = min(matches, key=lambda match: match.encoding == "gb18030", default=None)  # UTF-8 is often valid GBK
    if best_match is None or "\0" in str(best_match):
        raise NpubookError(f"{source_name} is not text in UTF-8, UTF-16 or GBK; save it as UTF-8")
    return re.sub(r"\r*\n|\r", "\n", str(best_match).removeprefix("\ufeff"))


def compute_digest(content: str | bytes) -> str:
    """Return the SHA-256 hex digest of `content`. A string is encoded as UTF-8."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()
