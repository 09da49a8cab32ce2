"""The state that the commands and notebooks of one batch share."""

import contextlib
import functools
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from npubook.errors import NpubookError
from npubook.model.names import NPU_PREFIX_PATTERN, ApiName, normalize_api_name
from npubook.support_docs.index import SupportDocs
from npubook.workflow.analysis import VersionAnalysis
from npubook.workspace.versions import Version, Workspace


def get_fork_server_key(analysis: VersionAnalysis) -> str:
    """Return a text that is equal for versions whose interpreters would import the same packages and torch source."""
    return repr((analysis.version.interpreter, analysis.fingerprints.environment, analysis.fingerprints.torch_source))


class BatchContext:
    """A workspace, with the analyses and docs that have been parsed from it.

    A notebook receives only string parameters, so it inherits the context from its parent process through `_active`.
    The fork servers and the selected devices belong to the workspace's interpreters, and are inherited with them.
    """

    _active: ClassVar["BatchContext | None"] = None
    inherited_fork_servers: ClassVar[dict[str, socket.socket]] = {}
    """The fork servers of the kernel for which this process runs a command, by `get_fork_server_key`."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._analyses: dict[Version, VersionAnalysis] = {}

    @classmethod
    def open_workspace(cls, config: Path | str | None, emulate: str = "") -> "BatchContext":
        """Return the active context if its workspace file is `config`; otherwise read `config` into a new context.

        `emulate` replaces the setting of that name, unless it is empty.
        """
        active = cls._active
        has_same_file = active and str(active.workspace.path or "") == str(config or "")
        if active and has_same_file and emulate in ("", active.workspace.requested_emulation):
            return active
        return cls(Workspace(config, emulate))

    @contextlib.contextmanager
    def share_with_notebooks(self) -> Iterator[None]:
        """Make `open_workspace` return this context, in this process and its forks, until the block ends."""
        previous, BatchContext._active = BatchContext._active, self
        try:
            yield
        finally:
            BatchContext._active = previous

    @property
    def is_shared(self) -> bool:
        """Whether this is the context of a running batch, which owns the fork servers."""
        return self is BatchContext._active

    @functools.cached_property
    def support_docs(self) -> SupportDocs | None:
        """The support pages of torch_npu's master, or None if the workspace sets no `torch_npu`."""
        return SupportDocs(tree) if (tree := self.workspace.torch_npu_master) else None

    @functools.cached_property
    def docs_fingerprint(self) -> str:
        """The digest of the support docs; empty if the workspace has none."""
        return tree.compute_fingerprint("docs", (".md",)) if (tree := self.workspace.torch_npu_master) else ""

    def require_support_docs(self) -> SupportDocs:
        """Return `support_docs`, or raise `NpubookError` if the workspace has none or they cover no version."""
        if self.support_docs is None or not self.support_docs.scope.versions:
            raise NpubookError("no docs to read; set `torch_npu:` in the workspace file to a clone of Ascend/pytorch")
        return self.support_docs

    def get_analysis(self, version: Version) -> VersionAnalysis:
        """Return the static analysis of `version`, which is created on first use."""
        if version not in self._analyses:
            self._analyses[version] = VersionAnalysis(version)
        return self._analyses[version]

    def attach_inherited_fork_server(self, version: Version) -> None:
        """Make the interpreter of `version` use the kernel's fork servers, if they have imported the same files."""
        servers = self.inherited_fork_servers
        if servers and version.interpreter and (server := servers.get(get_fork_server_key(self.get_analysis(version)))):
            version.interpreter.attach_fork_server(server)

    def resolve_api_name(self, requested_name: str) -> str:
        """Return the full dotted name, starting with `torch.`, for a name as the user typed it.

        A short name is completed, or its case corrected, in the first version that has it; if none has, it only gets
        the prefix. An NPU name such as `torch.npu.x` maps to its PyTorch equivalent. A malformed or ambiguous name,
        `torch` itself and a name specific to torch_npu raise `NpubookError`.
        """
        name = normalize_api_name(requested_name)
        if name == "torch":
            raise NpubookError("torch is the whole package; name one of its APIs, such as torch.Tensor.indices")
        if prefix := NPU_PREFIX_PATTERN.match(name):
            return ("torch.cuda." if prefix[0].endswith(".npu.") else "torch.") + name[prefix.end() :]
        if name.startswith("torch."):
            return name
        if ApiName(name).parts[0] == "torch_npu":
            raise NpubookError(f"{name} is torch_npu's own name; give the PyTorch API that it stands for")
        for version in self.workspace.known_versions:
            try:
                index = self.get_analysis(version).symbol_index
                candidates = index.complete_name(name) or list(filter(None, [index.correct_case(f"torch.{name}")]))
            except NpubookError:
                continue  # a misconfigured version is reported when it is requested
            if len(candidates) > 1:
                raise NpubookError(f"{name} is ambiguous; choose one of {', '.join(candidates[:8])}")
            if candidates:
                return candidates[0]
        return f"torch.{name}"
