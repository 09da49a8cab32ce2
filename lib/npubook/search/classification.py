"""Decides for each usage of a name whether it refers to the API: accepted, excluded or unconfirmed."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from npubook.inference.models.torch_api import MODULE_CLASS
from npubook.inference.resolution import AMBIGUOUS_TARGET, UNKNOWN_TARGET, ResolvedTarget
from npubook.model.names import TestId, is_dunder
from npubook.model.search import Site, Verdict, VerdictReason
from npubook.model.source import SourceAnalysis
from npubook.search.usages import FileUsages, Usage
from npubook.source.target import ApiTarget
from npubook.util.python_ast import FUNCTION_NODES, PARSE_ERRORS, get_last_name, is_placeholder, parse_module

_CONTAINER_METHODS = frozenset(name for cls in (list, dict, set) for name in vars(cls) if not is_dunder(name))
_SCRIPT_MODULE_CLASS = "torch.jit._script.ScriptModule"
_VERDICT_PRIORITY = {"accepted": 0, "unconfirmed": 1, "excluded": 2}

VerdictOverrides = Mapping[tuple[str, int], Verdict]
"""The verdicts from the author's notes, by file and line."""


class ClassifiedUsage(NamedTuple):
    """A usage with its verdict for one API."""

    verdict: Verdict
    reason: VerdictReason
    usage: Usage
    tests: tuple[str, ...]
    """The qualified names of the tests in the same file to which the verdict applies."""
    is_observed: bool
    """A test run confirmed the verdict."""


def get_search_name(target: ApiTarget) -> str:
    """Return the name to collect usages of: the short name of `target`, or `name@word` for some members of classes.

    For a dunder member, `word` marks the code in which implicit usages are collected too. It is the class name, or
    `torch` for Tensor. For any other member, it is the result of `get_scope_word`.
    """
    if is_dunder(target.name) and target.owner:
        class_name = target.owner.node.name
        return f"{target.name}@{'torch' if class_name == 'Tensor' else class_name}"
    return "@".join(filter(None, (target.name, get_scope_word(target))))


def get_scope_word(target: ApiTarget) -> str:
    """Return the text that a file must contain to be searched for `target`; empty if every file is.

    Most files call methods of the built-in containers. For a member that shares the name of one, such as
    `Store.append`, the text is the last word of its class's name, unless the class is Tensor.
    """
    if target.name not in _CONTAINER_METHODS or not target.owner or target.object_name:
        return ""
    class_name = target.owner.node.name
    return "".join(re.findall("[A-Z][a-z]+", class_name)[-1:]) if class_name != "Tensor" else ""


def requires_override(source: SourceAnalysis) -> bool:
    """Return whether the API of `source` is an abstract member, or one that only raises `NotImplementedError`."""
    if source.native or not source.code:
        return False
    try:
        node = parse_module(source.code).body[0]
    except PARSE_ERRORS:
        return False
    if not isinstance(node, FUNCTION_NODES):
        return False
    is_abstract = "abstractmethod" in map(get_last_name, node.decorator_list)
    return is_placeholder(node) and (is_abstract or "NotImplementedError" in source.raises)


class SiteClassifier:
    """Classifies usages by comparing the definitions that they resolve to with one API."""

    def __init__(self, target: ApiTarget, is_override_required: bool = False) -> None:
        """Classify usages of `target`; `is_override_required` is the result of `requires_override` for it."""
        self.is_override_required = is_override_required and target.is_member
        self.key = target.key
        self.is_member = target.is_member
        self.object_name = target.object_name
        self.mro_names = target.owner.mro_names if target.owner else ()
        self._is_eager_member = MODULE_CLASS in self.mro_names and _SCRIPT_MODULE_CLASS not in self.mro_names

    def _is_api(self, resolved: ResolvedTarget) -> bool:
        """Return whether `resolved` has or wraps the API's key and, if the API has a class, that class in its MRO."""
        if resolved.key != self.key:
            return resolved.wrapped_key == self.key
        return not self.mro_names or self.mro_names[0] in resolved.mro_names

    def _is_alternative(self, resolved: ResolvedTarget) -> bool:
        """Return whether `resolved` is another definition than the API. One that a stub omits may not exist."""
        return not self._is_api(resolved) and (resolved.exact or not resolved.key.startswith("?."))

    def _is_override(self, resolved: ResolvedTarget) -> bool:
        """Return whether `resolved` is another definition in a subclass of the class that defines the API."""
        return resolved.key != self.key and self.key.rpartition(".")[0] in resolved.mro_names

    def has_unrelated_target(self, usage: Usage) -> bool:
        """Return whether `usage` may resolve to a definition that is neither the API nor an override of it."""
        targets = (resolved for resolved, _ in usage.targets if resolved.name)
        return any(self._is_alternative(resolved) and not self._is_override(resolved) for resolved in targets)

    def list_target_names(self, line_usages: Sequence[ClassifiedUsage]) -> tuple[str, ...]:
        """Return the sorted names that `line_usages` resolve to. If the API is one, it has only its first name."""
        targets = [resolved for item in line_usages for resolved, _ in item.usage.targets if resolved.name]
        if api_names := sorted(resolved.name for resolved in targets if self._is_api(resolved)):
            return tuple(sorted({api_names[0], *(item.name for item in targets if self._is_alternative(item))}))
        return tuple(sorted({resolved.name for resolved in targets}))

    def _could_be_api(self, resolved: ResolvedTarget) -> bool:
        """Return whether the receiver is known only as an instance of some base of the API's class."""
        return not resolved.exact and resolved.mro_names[0] in self.mro_names[1:]

    def _may_be_overridden(self, usage: Usage) -> bool:
        """Return whether `usage`, which resolves to an API that must be overridden, may refer to an override.

        An override can be in a subclass or be assigned at run time. The usage refers to the API only if it was seen to
        raise `NotImplementedError`, to run native code that implements it, as for `autograd.graph.Node`, or is
        expected to raise on a receiver of exactly the API's class.
        """
        is_observed = any(call.error == "NotImplementedError" or not call.executed for call in usage.calls)
        if not self.is_override_required or is_observed:
            return False
        is_own_class = all(item.exact and item.mro_names[:1] == self.mro_names[:1] for item, _ in usage.targets)
        return not (is_own_class and usage.role == "raises")

    def _explain_exclusion(self, targets: Sequence[ResolvedTarget]) -> VerdictReason:
        """Return the reason for excluding a usage that resolves to `targets`, none of which is the API."""
        if any(resolved.key == self.key for resolved in targets):
            return "other_class"
        is_override = self.mro_names and all(self.mro_names[0] in resolved.mro_names for resolved in targets)
        return "override" if is_override and not self.object_name else "namesake"

    def classify_usage(self, usage: Usage, is_parsed: bool) -> ClassifiedUsage:
        """Return `usage` with its verdict, the reason and the tests to which the verdict applies.

        It is accepted if it resolves to the API or a wrapper of it, and excluded if it is a mock or resolves only to
        other definitions. For a member of one particular object, the receiver must have that object's name. A member of
        an eager module is excluded in TorchScript code. It is unconfirmed if its file could not be parsed (`is_parsed`
        is false), it is in a string, or its receiver is unknown, ambiguous, a possible subclass or one that may
        override the API.
        """
        named_targets = [resolved for resolved, _ in usage.targets if resolved.name]
        unnamed_targets = [resolved for resolved, _ in usage.targets if not resolved.name]
        matching_tests = [tests for resolved, tests in usage.targets if self._is_api(resolved)]  # one group per target
        is_api_observed = bool(usage.observed_targets) and any(map(self._is_api, usage.observed_targets))
        is_ambiguous = AMBIGUOUS_TARGET in unnamed_targets and any(map(self._is_alternative, named_targets))
        # An expected exception may come from an override that rejects the call.
        is_ambiguous |= usage.role == "raises" and any(map(self._is_override, named_targets))
        verdict: Verdict = "unconfirmed"
        reason: VerdictReason
        if not is_parsed or usage.form == "text":
            reason = "in_text" if is_parsed else "unparsed"
        elif usage.form == "mock":
            verdict, reason = "excluded", "mocked" if matching_tests else "namesake"
        elif usage.is_scripted and self._is_eager_member and matching_tests and not is_api_observed:
            verdict, reason = "excluded", "scripted"
        elif self.object_name and usage.receiver_name == self.object_name:
            verdict, reason = "accepted", "reaches"
        elif matching_tests and self.object_name:
            verdict, reason = "excluded", "other_object"
        elif matching_tests and self._may_be_overridden(usage):
            reason = "maybe_overridden"
        elif matching_tests and (is_api_observed or not is_ambiguous):
            is_observed = usage.is_observed and (is_api_observed or not usage.observed_targets)
            reason = "reaches" if any(resolved.key == self.key for resolved in named_targets) else "forwarded"
            return ClassifiedUsage("accepted", reason, usage, _merge_test_names(matching_tests), is_observed)
        elif matching_tests:
            reason = "ambiguous"
        elif not named_targets or UNKNOWN_TARGET in unnamed_targets:
            reason = "unknown_receiver"
        elif any(map(self._could_be_api, named_targets)):
            reason = "maybe_subclass"
        else:
            verdict, reason = "excluded", self._explain_exclusion(named_targets)
        tests = _merge_test_names([group for _, group in usage.targets])
        return ClassifiedUsage(verdict, reason, usage, tests, usage.is_observed and verdict != "unconfirmed")

    def classify_file(self, file_usages: FileUsages, name: str) -> Iterator[list[ClassifiedUsage]]:
        """Yield the classified usages of `name` for each line of a file, ordered accepted, unconfirmed, excluded.

        It omits implicit usages and constructor calls that are not accepted and, for a member, usages of the bare name.
        """
        usages_by_line: dict[int, list[ClassifiedUsage]] = {}
        for usage in file_usages.usages.get(name, ()):
            if not (self.is_member and usage.form == "bare"):
                classified = self.classify_usage(usage, file_usages.error is None)
                # Every `+` is a usage of some `__add__` and every class has an `__init__`, so list only the API's.
                if classified.verdict == "accepted" or not (usage.form == "implicit" or name.startswith("__init__@")):
                    usages_by_line.setdefault(usage.line, []).append(classified)
        for group in usages_by_line.values():
            yield sorted(group, key=lambda item: _VERDICT_PRIORITY[item.verdict]) if len(group) > 1 else group


def _merge_test_names(groups: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Concatenate `groups` without duplicates."""
    return groups[0] if len(groups) == 1 else tuple(dict.fromkeys(itertools.chain(*groups)))


def build_site(
    classifier: SiteClassifier, path: str, line_usages: Sequence[ClassifiedUsage], cross_file_tests: Iterable[str]
) -> Site:
    """Build the record of one line of the test file `path`.

    The first of `line_usages`, which are ordered as by `classifier`, determines the verdict. `cross_file_tests`
    are the IDs of the tests in other files that call the line.
    """
    primary = line_usages[0]
    test_names = {name: None for item in line_usages if item.verdict == primary.verdict for name in item.tests}
    return Site(
        file=path,
        line=primary.usage.line,
        verdict=primary.verdict,
        resolves_to=classifier.list_target_names(line_usages),
        tests=(*(TestId.from_parts(path, name) for name in test_names), *cross_file_tests),
        reason=primary.reason,
        decided_at=primary.usage.receiver_line,
        basis="stated" if primary.reason == "stated" else "observed" if primary.is_observed else "inferred",
        code=primary.usage.code,
        context=primary.usage.context_digest,
        receiver_code=primary.usage.receiver_code,
    )
