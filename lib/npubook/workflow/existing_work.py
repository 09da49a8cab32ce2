"""Searches a branch of torch_npu for tests of an API, and for patches of the API's community tests."""

import re
from pathlib import PurePosixPath

from npubook.errors import UnreadableFileError
from npubook.model.community_test import CommunityTest
from npubook.model.existing_work import ExistingWork
from npubook.model.search import SearchResult, Site
from npubook.model.source import SourceAnalysis
from npubook.npu.patch_files import find_existing_patches
from npubook.runtime.identifiers import split_identifier
from npubook.search.classification import VerdictOverrides, get_search_name
from npubook.search.coverage import build_search_result
from npubook.search.cross_file_callers import CrossFileCallerFinder
from npubook.search.usage_cache import UsageCache
from npubook.source.target import ApiTarget
from npubook.workspace.trees import Tree

_NPU_MODULE = r"\btorch(?:_npu)?\.npu\."
_FILLER_WORDS = {"test", "api", "apis", "npu"}


def build_existing_work(
    cache: UsageCache, upstream_tests: Tree | None, target: ApiTarget, source: SourceAnalysis, search: SearchResult
) -> ExistingWork:
    """Return the tests of `target` in the torch_npu branch of `cache`, and the patches of the tests in `search`.

    For a `torch.cuda` API, a usage of the same name in `torch.npu` or `torch_npu.npu` counts too.
    """
    branch = cache.test_suite.test_tree
    usages = cache.find_usages([get_search_name(target)])
    files = {path: file_usages for path, file_usages in usages.items() if branch.has_path(path)}

    def classify_usages(overrides: VerdictOverrides) -> SearchResult:
        """Return the search result for `files`, with the verdicts of `overrides`."""
        finder = CrossFileCallerFinder(cache)
        return build_search_result(finder, target, source, files, include_opinfo=False, verdict_overrides=overrides)

    result = classify_usages({})
    if npu_sites := [site for site in result.sites if _is_npu_form(site, target)]:
        result = classify_usages({(site.file, site.line): "accepted" for site in npu_sites})
    tests = [test for test in result.tests if branch.has_path(test.test_id.path)]
    upstream_keys = set(map(_get_copy_key, search.tests))
    copies = [test.id for test in tests if _get_copy_key(test) in upstream_keys or _has_test(upstream_tests, test)]
    own_tests = (test for test in tests if test.id not in copies)
    return ExistingWork(
        origin=branch.origin,
        tests=tuple(test.id for test in tests),
        dedicated=tuple(test.id for test in own_tests if test.focus == "named" or _is_in_api_suite(test, target)),
        copies=tuple(copies),
        npu_form=target.api.replace(".cuda.", ".npu.", 1) if any(site.tests for site in npu_sites) else None,
        unconfirmed=len(result.filter_sites("unconfirmed")),
        patches=tuple(find_existing_patches(branch, upstream_tests, search)) if upstream_tests else (),
    )


def _is_npu_form(site: Site, target: ApiTarget) -> bool:
    """Return whether `site` uses the counterpart of the `torch.cuda` API `target` in `torch.npu` or `torch_npu.npu`."""
    if not target.api.startswith("torch.cuda.") or site.verdict == "accepted" or site.reason in ("in_text", "mocked"):
        return False
    pattern = _NPU_MODULE + re.escape(target.api.removeprefix("torch.cuda.")) + r"\b"
    constructor = rf"= {_NPU_MODULE}{re.escape(target.api_name.parent.removeprefix('torch.cuda.'))}\("
    is_npu_instance = target.is_member and re.search(constructor, site.receiver_code)
    return bool(is_npu_instance) or any(re.search(pattern, text) for text in (site.code, *site.resolves_to))


def _get_copy_key(test: CommunityTest) -> tuple[str, str]:
    """Return the lowercase file and method name of `test`, with `npu` in place of `cuda` and `gpu`."""
    names = PurePosixPath(test.test_id.path).name, test.test_id.method_name
    file_name, method_name = (re.sub("cuda|gpu", "npu", name.lower()) for name in names)
    return file_name, method_name


def _has_test(tree: Tree | None, test: CommunityTest) -> bool:
    """Return whether `tree` has a readable file with the path of `test` that defines a function of the same name."""
    path, definition = test.test_id.path, f"def {test.test_id.method_name}(".encode()
    try:
        return bool(tree and tree.has_path(path) and definition in tree.read_bytes(path))
    except UnreadableFileError:
        return False


def _is_in_api_suite(test: CommunityTest, target: ApiTarget) -> bool:
    """Return whether the file or class of `test` is named after `target`, with no word that is not in its full name."""

    def split_words(name: str) -> set[str]:
        """Return the lowercase words of `name`."""
        return {word.lower() for word in split_identifier(name)}

    names = PurePosixPath(test.test_id.path).stem, test.test_id.qualified_name.rpartition(".")[0]
    required_words, allowed_words = split_words(target.name), split_words(target.api) | _FILLER_WORDS
    return any(required_words <= split_words(name) <= allowed_words for name in names)
