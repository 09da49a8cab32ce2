"""Builds the `NpuAnalysis` of an API: torch_npu's kernels, monkey patches and commits for it."""

import contextlib
import functools
from collections.abc import Iterator

from npubook.errors import UnreadableFileError
from npubook.inference.evaluator import Evaluator
from npubook.model.base import SourceLine
from npubook.model.names import ApiName
from npubook.model.npu import MergedCommit, MonkeyPatch, NpuAnalysis, NpuOperator
from npubook.model.source import SourceAnalysis
from npubook.npu.commits import CommitRow, index_commits_by_api
from npubook.npu.kernels import KernelRegistry
from npubook.npu.monkey_patches import TRANSFER_TO_NPU_PATH, AssignmentRow, find_npu_equivalent, read_assignments
from npubook.source.target import ApiTarget, find_deepest_module, locate_api
from npubook.storage.cache.keys import AssignmentsKey, HistoryKey
from npubook.storage.cache.store import get_or_compute
from npubook.workspace import git
from npubook.workspace.trees import GitTree, Tree

MAX_COMMIT_COUNT = 3
MAX_REPLACEMENT_COUNT = 8


class TorchNpuInspector:
    """Reads one version of torch_npu.

    `package` contains its code: the installed wheel if there is one, otherwise the same tree as `branch`. Commits
    are reported only if `branch` is a git tree.
    """

    def __init__(self, evaluator: Evaluator, package: Tree, branch: Tree | None, registry: KernelRegistry) -> None:
        self.evaluator = evaluator
        self.package = package
        self.branch = branch
        self._kernel_registry = registry

    def inspect_api(self, target: ApiTarget, source: SourceAnalysis) -> NpuAnalysis:
        """Return what torch_npu does for `target` and for the operators and callees that its `source` lists.

        The result has the dispatch routes, at most `MAX_REPLACEMENT_COUNT` monkey patches (the API's own first), at
        most `MAX_COMMIT_COUNT` commits and, for a `torch.cuda` API, its NPU equivalent.
        """
        npu_name, is_exported = None, False
        if target.api.startswith("torch.cuda."):
            with contextlib.suppress(UnreadableFileError):
                npu_name, is_exported = find_npu_equivalent(self.package, target.api) or (None, False)
        patches = sorted(self._find_monkey_patches(target, source), key=lambda patch: not patch.own)
        operators = tuple(self._resolve_operators(source))
        return NpuAnalysis(
            origin=self.package.origin,
            operators=operators,
            has_full_kernel_list=self._kernel_registry.is_complete if operators else None,
            replacements=tuple(patches[:MAX_REPLACEMENT_COUNT]),
            npu_form=npu_name,
            transferred=is_exported and self.package.has_path(TRANSFER_TO_NPU_PATH),
            commits=tuple(self._find_commits((target.api, *source.aliases)))[:MAX_COMMIT_COUNT],
        )

    def _resolve_operators(self, source: SourceAnalysis) -> list[NpuOperator]:
        """Return the dispatch routes of the API's own overloads, then of the operators that it or they call.

        Called operators without a schema are omitted.
        """
        overloads = [operator.schema_text.partition("(")[0] for operator in source.operators]
        own_names = {overload.partition(".")[0] for overload in overloads}
        called_names = (name.removeprefix("aten::") for name in (*(source.observed_ops or ()), *source.chain_ops))
        other_names = [name for name in dict.fromkeys(called_names) if name not in own_names]
        registry = self._kernel_registry
        operators = registry.resolve_overloads(overloads) + registry.resolve_names(other_names)
        return operators + registry.resolve_decompositions(
            operators, source.trial.decompositions if source.trial else ()
        )

    @functools.cached_property
    def _assignments_by_name(self) -> dict[str, list[AssignmentRow]]:
        """torch_npu's assignments to torch attributes, by each of the last two components of the assigned name."""
        assignments: dict[str, list[AssignmentRow]] = {}
        key = AssignmentsKey(self.package.compute_fingerprint("torch_npu"))
        for row in get_or_compute(key, lambda: read_assignments(self.package)):
            for name in set(ApiName(row[0]).parts[-2:]):
                assignments.setdefault(name, []).append(row)
        return assignments

    def _find_monkey_patches(self, target: ApiTarget, source: SourceAnalysis) -> Iterator[MonkeyPatch]:
        """Yield the assignments that replace `target`, its class, one of its members or a function that it calls."""
        own_keys = {target.key, target.owner.name} if target.owner else {target.key}
        own_names = {target.api, *source.aliases}
        own_names |= {ApiName(name).parent for name in own_names if target.owner}
        short_names = dict.fromkeys(ApiName(key).short_name for key in (target.api, *sorted(own_keys), *source.chain))
        rows = (row for short_name in short_names for row in self._assignments_by_name.get(short_name, ()))
        for name, file, line, code in dict.fromkeys(rows):
            patched = locate_api(self.evaluator, name)
            is_member = patched.owner is not None and patched.owner.name == target.key
            # An assignment to a subclass does not affect its bases, nor one in a module the other modules.
            is_inherited = not target.owner or patched.owner in target.owner.mro
            applies = is_inherited if patched.owner else name in own_names
            is_own = name == target.api or is_member or (patched.key in own_keys and applies and bool(patched.symbol))
            is_callee = not is_own and patched.key not in own_keys and self._affects_chain(patched, source.chain)
            if is_own or (is_callee and not self._is_sibling_member(patched, target, source)):
                location = SourceLine(file=file, line=line, code=code)
                yield MonkeyPatch(target=name, where=location, opt_in=file == TRANSFER_TO_NPU_PATH, own=is_own)

    def _is_sibling_member(self, patched: ApiTarget, target: ApiTarget, source: SourceAnalysis) -> bool:
        """Return whether `patched` is a method that a sibling of the class of `target` inherits from a common base.

        It is not if the call chain in `source` contains a method that the sibling defines.
        """
        member = locate_api(self.evaluator, f"{target.api}.__init__") if source.kind == "class" else target
        owner, sibling = member.owner, patched.owner
        if not (owner and sibling) or sibling in owner.mro or owner in sibling.mro:
            return False
        is_shared = any(patched.key == f"{base.name}.{patched.name}" for base in owner.mro)
        return is_shared and not any(name.startswith(f"{sibling.name}.") for name in source.chain)

    def _affects_chain(self, patched: ApiTarget, chain: tuple[str, ...]) -> bool:
        """Return whether assigning to `patched` replaces a function in `chain` for another function in it.

        A module's name is replaced for the code in that module, and for code that reads it as an attribute of the
        defining module or one of its packages.
        """
        if patched.key not in chain or patched.owner:
            return patched.key in chain
        parent = patched.api_name.parent
        modules = {find_deepest_module(self.evaluator, name) for name in chain if name != patched.key}
        texts = (module.text for module in map(self.evaluator.program.get_module, modules) if module)
        is_exporter = patched.key.startswith(f"{parent}.")
        return parent in modules or (is_exporter and any(f".{patched.name}(" in text for text in texts))

    @functools.cached_property
    def _commits_by_api(self) -> dict[str, list[CommitRow]]:
        """The index of the branch's commits, cached on disk; empty if the branch is not a git tree."""
        if not isinstance(branch := self.branch, GitTree):
            return {}
        key = HistoryKey(branch.commit, git.get_output(branch.root, "rev-list", "--count", branch.commit))
        return get_or_compute(key, lambda: index_commits_by_api(branch))

    def _find_commits(self, apis: tuple[str, ...]) -> Iterator[MergedCommit]:
        """Yield the commits that mention any of `apis`, newest first."""
        rows = {row for api in apis for row in self._commits_by_api.get(api, ())}
        for commit, date, subject in sorted(rows, key=lambda row: (row[1], row[0]), reverse=True):
            assert isinstance(self.branch, GitTree)
            yield MergedCommit(commit=commit, date=date, subject=subject, branch=self.branch.ref)
