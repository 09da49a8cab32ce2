"""Assesses how well each community test verifies an API, and orders the tests by that."""

import itertools
from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any, get_args

from npubook.model.community_test import CommunityTest, FaultDetection, TestContext, TestFocus, UsageRole
from npubook.model.names import TestId, is_class_name
from npubook.model.source import SourceAnalysis
from npubook.search.subjects import get_specific_words, get_stems, match_names, split_words
from npubook.search.subsystems import classify_context, get_context_path
from npubook.search.test_properties import StaticTestProperties
from npubook.source.target import ApiTarget
from npubook.util.python_ast import get_last_name

_PORTABILITY_ORDER = ("generic", "double_only", "cpu_only", "cuda_only", "other_device", "skipped")
_DETECTION_RANKS: dict[FaultDetection | None, int] = {"detected": 0, None: 1, "not_runnable": 2}
_EDGE_CASE_WORDS = frozenset(
    ("empty", "zero", "scalar", "large", "extremal", "nan", "overflow", "invalid", "bool", "complex", "without")
)
_REFUTING_TEST_COUNT = 4
_AUXILIARY_WORDS = frozenset(("get", "set", "is", "has", "register", "with"))
"""The words of an API's name that the name of its test may omit."""
_ERROR_SUFFIXES = ("error", "exception")
_CONTEXT_ORDER, _FOCUS_ORDER = get_args(TestContext), get_args(TestFocus)


class TestAssessor:
    """Judges by reading whether tests are about one API, and in which context they use it."""

    __test__ = False  # pytest must not collect it

    def __init__(self, target: ApiTarget, operator_names: Container[str] = ()) -> None:
        """Derive the words of the name of `target`. A constructor has its class's name, and `register_` is ignored.

        A test that is named after one of `operator_names` is about that operator, even if only a helper calls it.
        """
        self._operator_names = operator_names
        name = target.api_name.called_name
        self._is_class = is_class_name(name)
        self._name_words = split_words(name.removeprefix("register_"))
        self._name = "".join(self._name_words)
        self._name_stems = get_stems(self._name_words)
        self._is_distinctive = self._is_class or len(self._name_words) > 1
        self._api_names = (target.api, target.key)
        self._path_words = get_specific_words(f"{target.api}.{target.key}") - {self._name}
        self._owner_name = "".join(split_words(target.api_name.parent.rpartition(".")[2]))
        has_class = is_class_name(target.api_name.parent.short_name)
        bases = getattr(target.symbol.nodes[0], "bases", ()) if target.symbol and target.symbol.nodes else ()
        self._is_enum = any(get_last_name(base).endswith("Enum") for base in bases)
        self._is_function = not (has_class or self._is_class or operator_names)
        is_owner_distinctive = has_class and len(split_words(target.api_name.parent.short_name)) > 1
        self._suite_name = self._owner_name if is_owner_distinctive and not operator_names else None
        """The name, without `Test`, of a test class that is about the API's class."""

    def build_test(
        self, test_id: TestId, properties: StaticTestProperties, roles: Collection[UsageRole], **fields: Any
    ) -> CommunityTest:
        """Build the record of a test whose usages of the API have `roles`; `fields` are further fields of the record.

        The `scaffolding` role is kept only if there is no other.
        """
        checked_roles = set(roles) - {"scaffolding"}
        focus = self._classify_focus(test_id, properties, checked_roles)
        is_named = fields["is_named_after_api"] = focus == "named" or self._has_name_words(test_id)
        is_used_in_body = fields.get("is_used_in_body", True)
        if not (is_named or checked_roles or is_used_in_body):
            focus = "incidental"  # every test of a class reaches the usages in its `setUp` and its shared helpers
        elif is_named and focus == "incidental" and self._is_function and self._is_distinctive:
            focus = "similar"
        elif focus == "incidental" and "asserted" in roles and not (self._is_class or self._operator_names):
            # A test that needs CUDA cannot run with a fault, and a member may only observe something else.
            is_cuda_test = properties.portability == "cuda_only" and properties.is_runnable
            focus = "checked" if is_cuda_test and self._is_function and is_used_in_body else "asserting"
        context, marker = classify_context(get_context_path(test_id), properties.subsystems, self._api_names)
        fields |= {"focus": focus, "dedicated": focus in ("named", "checked"), "context": context}
        fields["context_marker"] = marker
        return properties.build_test(test_id, roles=tuple(sorted(checked_roles or roles)), **fields)

    def _has_name_words(self, test_id: TestId) -> bool:
        """Return whether the method and class of `test_id` have each word of the API's name; True for an operator."""
        required_words = set(self._name_words) - _AUXILIARY_WORDS or self._name_words
        words = split_words(test_id.qualified_name)
        is_spelled = match_names(words, {self._name}) or get_stems(required_words) <= get_stems(words)
        return bool(self._operator_names or is_spelled)

    def _classify_focus(self, test_id: TestId, properties: StaticTestProperties, roles: set[UsageRole]) -> TestFocus:
        """Return how much the test is about the API, given the `roles` in which it checks the API.

        A test whose name first spells another function that it calls is about that one, unless that is a part of the
        API's name, as `quantile` is of `nanquantile`. Each clause of a name with `_and_` has its own subject, unless
        the API's name has that word too.
        """
        name = test_id.method_name.removeprefix("test")
        clauses = list(map(split_words, [name] if "and" in self._name_words[1:] else name.split("_and_")))
        if self._operator_names:  # `test_sin_and_cos_gradient` is about gradients rather than about `cos`
            clauses[1:] = (words for words in clauses[1:] if words[-1:] == self._name_words[-1:])
        subjects = {words: self._find_subject(words, properties) for words in clauses}
        class_words = split_words(test_id.qualified_name.rpartition(".")[0])
        is_named = any(subject == self._name and self._starts_with_name(words) for words, subject in subjects.items())
        if is_named or (self._is_distinctive and match_names(class_words, {self._name})):
            # A common word, as in `test_port_already_in_use`, needs a check or a call too.
            is_used = roles or self._name in properties.named_callees
            return "named" if is_used or self._is_distinctive or self._operator_names else "checked"
        if len(roles) == 2 or self._name in subjects.values() or self._is_spelled(clauses[0], bool(roles)):
            return "checked"
        return self._classify_unnamed_focus(test_id, properties, roles, clauses[0])

    def _classify_unnamed_focus(
        self, test_id: TestId, properties: StaticTestProperties, roles: set[UsageRole], words: tuple[str, ...]
    ) -> TestFocus:
        """Return the focus of a test whose name does not spell the API's. `words` are its first clause."""
        subject = self._find_subject(words, properties)
        class_words = split_words(test_id.qualified_name.rpartition(".")[0])
        if self._is_class and not self._operator_names:
            return self._classify_class_focus(test_id, words, class_words, bool(roles))
        # A test that is named after an attribute of a function's result is about that function.
        is_result_attribute = self._is_function and "asserted" in roles and subject in properties.named_attributes
        has_other_subject = subject not in self._name and not is_result_attribute
        if not has_other_subject and len(set(words) & set(self._name_words)) >= 2:
            return "checked"
        is_similar = not has_other_subject and not get_stems(words).isdisjoint(self._name_stems)
        if not has_other_subject and roles:
            # Tests also use a member to observe something else; only a name shows that this one does not.
            is_connected = is_similar or self._owner_name in "".join(split_words(test_id.qualified_name))
            is_unambiguous = self._is_function or self._operator_names or "raises" in roles
            if is_connected or (is_unambiguous and properties.is_runnable):
                return "checked"
        if "".join(word for word in class_words if word not in ("test", "tests")) == self._suite_name:
            return "checked" if properties.is_runnable else "similar"
        return "similar" if is_similar and not self._operator_names else "incidental"

    def _classify_class_focus(
        self, test_id: TestId, words: tuple[str, ...], class_words: tuple[str, ...], is_checked: bool
    ) -> TestFocus:
        """Return the focus of a test with the name `words`, in a class with `class_words`, on an API that is a class.

        An assertion or a detected fault is not enough: every test that uses a class fails without its constructor.
        """
        if is_checked and self._name.endswith(_ERROR_SUFFIXES):
            return "checked"
        # The members of an enumeration are always arguments of something else.
        if self._is_enum and not get_stems((*words, *class_words)).isdisjoint(self._name_stems):
            return "similar"
        if self._name_words[-1] in class_words:  # `FileStoreTest` is about another class than `HashStore`
            return "incidental"
        is_named = len(set(words) & set(self._name_words)) >= 2 or self._is_own_file(test_id.path)
        return "checked" if is_named else "incidental"

    def _is_spelled(self, words: tuple[str, ...], is_checked: bool) -> bool:
        """Return whether the `words` of a test's name refer to the API, although they may name something else first.

        A long name is not spelled by accident. A short one counts if the test checks the API (`is_checked`) and the API
        is no operator: `test_floordiv_simplify` is about `simplify`, but `test_addmm_gelu` is not about `gelu`.
        """
        is_specific = len(self._name_words) > 3 or (is_checked and not self._operator_names)
        # `test_sparse_dense_dim` abbreviates two names that end in the same word.
        is_abbreviated = is_checked and self._is_distinctive and (*words[:-2], *words[-1:]) == self._name_words
        return is_abbreviated or (is_specific and bool(match_names(words, {self._name})))

    def _find_subject(self, words: tuple[str, ...], properties: StaticTestProperties) -> str:
        """Return the first callee, operator or the API's name that `words` spell; empty if there is none.

        Words of the API's own module and class are no subject, so `test_storage_resize` is about `resize`.
        """
        spelled = match_names(words, {*properties.named_callees, *match_names(words, self._operator_names), self._name})
        subjects = (name for name in spelled if name == self._name or name not in (*self._path_words, self._owner_name))
        return next(subjects, "")

    def _starts_with_name(self, words: tuple[str, ...]) -> bool:
        """Return whether only words of the API's module and class precede its name in `words`."""
        prefix_length = len(list(itertools.takewhile(self._path_words.__contains__, words)))
        return any("".join(words[index:]).startswith(self._name) for index in range(prefix_length + 1))

    def _is_own_file(self, path: str) -> bool:
        """Return whether the name of the test file `path` consists of words of the API's full name."""
        file_words = get_specific_words(path.rpartition("/")[2])
        return bool(file_words & set(self._name_words)) and file_words <= self._path_words | {self._name}

    def compute_distance(self, test_id: TestId, properties: StaticTestProperties) -> tuple[object, ...]:
        """Return a key that breaks ties: the API or a word of it in the name, its words in the path, simplicity."""
        shared_word_count = len(get_specific_words(test_id.path) & self._path_words)
        extra_word_count = len(set(split_words(test_id.method_name)) - self._path_words - set(self._name_words))
        is_unnamed = self._name not in "".join(split_words(test_id.method_name))
        is_dissimilar = get_stems(split_words(test_id.method_name)).isdisjoint(self._name_stems)
        relevance = is_unnamed, is_dissimilar, -shared_word_count
        return *relevance, properties.has_optional_dependency, extra_word_count, properties.line_count, test_id


def is_tensor_operator(target: ApiTarget, source: SourceAnalysis) -> bool:
    """Return whether `target`, whose analysis is `source`, is an aten operator or a function of `nn.functional`."""
    return bool(source.operators) or target.api_name.parent == "torch.nn.functional"


def rank_tests(tests: Iterable[CommunityTest], is_operator: bool) -> list[CommunityTest]:
    """Return `tests` with `unproven` set and the best first. Tests of equal rank keep their order.

    `is_operator` tells whether the API computes a tensor, so that only a test of its result verifies it.
    """
    tests = [test.copy_with(dedicated=True) if _is_promoted(test) else test for test in tests]
    detections = [test.fault_detection for test in tests]
    missed_count = sum(
        test.fault_detection in ("undetected", "one_boolean") and test.focus != "asserting" for test in tests
    )
    # If the assertions that reading found in several tests all miss the fault, those of the others prove nothing.
    is_reading_refuted = "detected" not in detections and missed_count >= _REFUTING_TEST_COUNT

    def is_proven(test: CommunityTest) -> bool:
        """Return whether `test` fails when the API is wrong: by a run or, where that is enough, by reading."""
        if test.fault_detection not in (None, "not_runnable") or (is_operator and any(detections)):
            return test.fault_detection == "detected"
        if test.fault_detection == "not_runnable" and test.focus == "checked":
            return False
        if is_operator:
            return "asserted" in test.roles and test.is_injectable
        return "raises" in test.roles or not (is_reading_refuted and test.is_injectable)

    assessed = (test.copy_with(unproven=True) if test.dedicated and not is_proven(test) else test for test in tests)
    return sorted(assessed, key=_get_sort_key)


def _is_promoted(test: CommunityTest) -> bool:
    """Return whether a run has shown that `test` checks the API, although reading did not."""
    return test.focus in ("similar", "asserting") and test.fault_detection == "detected"


def _get_sort_key(test: CommunityTest) -> tuple[object, ...]:
    """Return a key that sorts by verification, then by context and focus, then by portability to an NPU."""
    return (
        not test.is_conclusive,
        not test.is_reliable,
        not test.is_candidate,
        test.is_candidate and test.roles == ("raises",),
        _DETECTION_RANKS.get(test.fault_detection, 3),
        _CONTEXT_ORDER.index(test.context),
        not test.is_usable,
        not test.dedicated,
        not (test.dedicated or test.is_used_in_body),
        not (test.runnable or test.is_asserted),
        _FOCUS_ORDER.index(test.focus),
        test.focus == "checked" and len(test.roles) < 2,
        not test.runnable,
        test.sweeps,
        "asserted" not in test.roles,
        test.dedicated and not _EDGE_CASE_WORDS.isdisjoint(split_words(test.test_id.method_name)),
        bool(test.disabled_variants or test.recorded_failures),
        _PORTABILITY_ORDER.index(test.portability),
    )


def rank_indirect_tests(
    tests: Mapping[TestId, StaticTestProperties], caller: ApiTarget, target: ApiTarget
) -> list[CommunityTest]:
    """Return records of `tests`, which use `caller`, with the best for testing its callee `target` first.

    They are ranked as tests of `caller`, in the context of `target`. None is dedicated to `target`.
    """
    assessor, caller_assessor = TestAssessor(target), TestAssessor(caller)
    test_ids = sorted(tests, key=lambda test_id: assessor.compute_distance(test_id, tests[test_id]))
    records = (
        assessor.build_test(test_id, tests[test_id], (), through=caller.api).copy_with(
            focus=caller_assessor.build_test(test_id, tests[test_id], ()).focus, dedicated=False
        )
        for test_id in test_ids
    )
    return [test.copy_with(focus="incidental") for test in rank_tests(records, is_operator=False)]
