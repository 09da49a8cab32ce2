"""Digests of the inputs of one version, for cache keys and for deciding whether a notebook is up to date."""

from functools import cached_property

from npubook.util.files import compute_digest
from npubook.workspace.trees import ALL_SUFFIXES, PYTHON_SUFFIXES, Tree
from npubook.workspace.versions import Version


class Fingerprints:
    """The digests of one version's inputs. Each is computed on first use and then cached in this object."""

    def __init__(self, version: Version) -> None:
        self._version = version

    @cached_property
    def torch_source(self) -> str:
        """The digest of the Python files of the torch package."""
        return _fingerprint_tree(self._version.source, PYTHON_SUFFIXES, "torch")

    @cached_property
    def environment(self) -> str:
        """The digest of the installed packages and setup scripts; empty without an interpreter."""
        return self._version.interpreter.fingerprint if self._version.interpreter else ""

    @cached_property
    def upstream_commit(self) -> str:
        """The digest of `torch/` and `tools/` at the version's commit; empty without one."""
        return _fingerprint_tree(self._version.commit_tree, PYTHON_SUFFIXES, "torch", "tools")

    @cached_property
    def tests(self) -> str:
        """The digest of the upstream test files; empty without them."""
        return _fingerprint_tree(self._version.tests, ALL_SUFFIXES, "test")

    @cached_property
    def torch_npu_source(self) -> str:
        """The digests of the torch_npu package, as installed and on the target branch, and of op-plugin and CANN."""
        trees = self._version.npu_package, self._version.npu_branch
        digests = (_fingerprint_tree(tree, (*PYTHON_SUFFIXES, ".yaml"), "torch_npu") for tree in trees)
        return "".join(digests) + self._version.forecast_sources.fingerprint

    @cached_property
    def torch_npu_tests(self) -> str:
        """The target branch's name, the digest of its tests and patches, and the commit of the `ci-test` branch."""
        branch, ci_branch = self._version.target_branch, self._version.ci_branch
        digest = _fingerprint_tree(branch.tree, ALL_SUFFIXES, "test", "test_upstream")
        return branch.name + digest + (ci_branch.commit if ci_branch else "")

    def compute_combined_digest(self) -> str:
        """Return one digest of all the inputs."""
        names = (name for name, member in vars(Fingerprints).items() if isinstance(member, cached_property))
        return compute_digest(repr([getattr(self, name) for name in names]))


def _fingerprint_tree(tree: Tree | None, suffixes: tuple[str, ...], *directories: str) -> str:
    """Return a digest of the origin of `tree` and its files with `suffixes` in `directories`; empty if it is None."""
    if tree is None:
        return ""
    return compute_digest(repr((tree.origin, [tree.compute_fingerprint(name, suffixes) for name in directories])))
