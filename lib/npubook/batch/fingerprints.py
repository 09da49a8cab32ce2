"""Fingerprints of a notebook's inputs, so that an up-to-date notebook is skipped."""

import functools
import socket
from pathlib import Path

from npubook.storage.cache.store import get_code_version
from npubook.util.files import compute_digest
from npubook.workflow.context import BatchContext
from npubook.workspace.versions import Version


def get_notebook_template(name: str) -> Path:
    """Return the path of the notebook `name` in the installed package, or else in the source checkout."""
    package = Path(__file__).parents[1]
    packaged = package / "notebooks" / name
    return packaged if packaged.exists() else package.parents[1] / "notebooks" / name


def hash_files(*paths: Path) -> list[str | None]:
    """Return the content digest of each path, or None for one that is not a file."""
    return [compute_digest(path.read_bytes()) if path.is_file() else None for path in paths]


class InputFingerprints:
    """The memoized input fingerprints of one workspace's notebook jobs."""

    def __init__(self, context: BatchContext) -> None:
        self._context = context
        self._version_fingerprints: dict[Version, str] = {}

    @functools.cached_property
    def shared_fingerprint(self) -> str:
        """The digest of npubook's code and notebooks, the workspace settings and the support docs."""
        settings = self._context.workspace.settings.model_dump(exclude={"versions"})
        notebooks = hash_files(get_notebook_template("investigate.ipynb"), get_notebook_template("issue.ipynb"))
        return compute_digest(repr((get_code_version(), notebooks, settings, self._context.docs_fingerprint)))

    def compute_fingerprint(self, version: Version) -> str:
        """Return the digest of `shared_fingerprint` and all inputs of `version`.

        Those are its settings, source, tests, environment and torch_npu.
        The host name is included if the version has an interpreter.
        """
        if version not in self._version_fingerprints:
            host = version.interpreter and socket.gethostname()
            inputs = self._context.get_analysis(version).fingerprints.compute_combined_digest()
            state = self.shared_fingerprint, version.settings, inputs, host
            self._version_fingerprints[version] = compute_digest(repr(state))
        return self._version_fingerprints[version]
