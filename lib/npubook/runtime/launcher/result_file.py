"""The result file of a bundle: one JSON document with an entry per line, to which entries are appended in place."""

from __future__ import annotations

import fcntl
import json
import os
import socket
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

RESULT_FORMAT_VERSION = 1
JsonObject = dict[str, Any]
_HEADER_SUFFIX = b', "results": [\n'


class ResultFileError(Exception):
    """The result file cannot be continued. The message completes a sentence that starts with its path."""


class ResultFile:
    """Appends results to `file`, which is valid JSON after each append. An append does not rewrite earlier entries."""

    def __init__(self, file: BinaryIO, bundle_digest: str, job_count: int) -> None:
        """Lock `file`, which is open for update, and read its results or, if it is empty, start it.

        An entry that an interruption truncated is removed. Raises `ResultFileError` if another process has locked
        `file`, or if its content is not from the bundle with `bundle_digest`.
        """
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ResultFileError("is being written by another process") from None
        self._file, self.entry_count = file, 0
        self.previous_results: list[JsonObject] = []
        """The entries that `file` already had."""
        header = {"npubook_results": RESULT_FORMAT_VERSION, "bundle": bundle_digest, "job_count": job_count}
        prefix = json.dumps(header).encode()[:-1]
        file.seek(0)
        if not (first_line := file.readline()):
            file.write(prefix + b', "host": ' + json.dumps(socket.gethostname()).encode() + _HEADER_SUFFIX)
        elif not (first_line.startswith(prefix) and first_line.endswith(_HEADER_SUFFIX)):
            raise ResultFileError("exists, and is not a result file of this bundle")
        self._end_offset = file.tell()
        self._read_entries()
        self.write_trailer(())

    def _read_entries(self) -> None:
        """Fill `previous_results` from the complete entry lines after the header."""
        for line in self._file.read().split(b"\n")[:-1]:
            try:
                self.previous_results.append(json.loads(line.removeprefix(b",")))
            except ValueError:  # the trailer, or a truncated entry
                break
            self._end_offset += len(line) + 1
            self.entry_count += 1

    def append_result(self, result: JsonObject) -> None:
        """Add the entry `result`, and flush it to the disk."""
        line = (b"," if self.entry_count else b"") + json.dumps(result).encode() + b"\n"
        self._write_tail(line + b"]}\n")
        self._end_offset += len(line)
        self.entry_count += 1

    def write_trailer(self, skipped_jobs: Sequence[Mapping[str, str]]) -> None:
        """End the document with `skipped_jobs` as its `not_run` list. The next append removes that list."""
        self._write_tail(b'], "not_run": ' + json.dumps(list(skipped_jobs), indent=1).encode() + b"}\n")

    def _write_tail(self, content: bytes) -> None:
        """Replace what follows the last entry with `content`."""
        self._file.seek(self._end_offset)
        self._file.write(content)
        self._file.truncate()
        self._file.flush()
        os.fsync(self._file.fileno())
