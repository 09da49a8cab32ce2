"""Names each test for the inputs and the assertions of its final body, and puts the API's main use first."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...identifiers import to_snake_case
from ...syntax import get_callee_name
from ..cases import CandidateCase
from ..naming import MAX_NAME_LENGTH, PLACEHOLDERS, index_by_name, name_case
from ..outcomes import get_checked_noun
from .call_features import Feature, ObservedCall
from .value_features import Rank

_SEARCHED_SCENARIO = re.compile(r"basic|branch|method|near_miss|message|delegation|parameter|\w+_inputs")
"""The scenarios whose inputs come from a search, so that only the final body shows what is special about them."""
_INPUT_LABEL = re.compile(r"with_|without_|when_|after_|on_second_call|$")
_SEARCHED_ERROR = re.compile(r"raises_|reports_|rejects_")
_EFFECT = re.compile(r"(?:sets|updates|clears|initializes(?!_state$))_(\w+?)(_and_returns_\w+|_inside_block)?")
_BOUNDARY = re.compile(r"with_(empty|negative|zero|none)_")
_BUILTIN_RESULT = re.compile(
    r"returns_(expected|empty|same|working|usable|input|list_of|tuple_of|none|zero|self|tensor|True|False)"
)


class ObservedTest(NamedTuple):
    """A finished `case` with its `call` of the API."""

    case: CandidateCase
    call: ObservedCall


def _list_check_lines(case: CandidateCase) -> list[str]:
    """Return the assertions of `case` that follow its first call of the API, without indentation."""
    index = next((index for index, line in enumerate(case.body) if case.callee_name in line), 0)
    return [line.strip() for line in case.body[index:] if re.match(r"\s*self\.assert(?!Raises|Warns|Logs)", line)]


def _returns_argument(case: CandidateCase) -> bool:
    """Return whether the only assertion of `case` is that the result equals an argument of the call."""
    match = re.search(r"(?m)^result = (.*)\n\nself\.assertEqual\(result, (.*)\)\Z", "\n".join(case.body))
    if not match:
        return False
    arguments = getattr(ast.parse(match[1], mode="eval").body, "args", [])
    return len(arguments) == 1 and ast.unparse(arguments[0]) == match[2].replace('"', "'")


def _verify_outcome(case: CandidateCase) -> str:
    """Return the outcome of `case`, or a plainer one if its assertions lack the attribute or class that it names."""
    lines, outcome = _list_check_lines(case), case.outcome
    text = to_snake_case(" ".join(lines))
    if effect := _EFFECT.fullmatch(outcome):
        if to_snake_case(effect[1]) in text or not lines:
            return outcome
        operands = (re.match(r"self\.assert\w+\(((?!result\b)[\w(]+\.[\w.]+)", line) for line in lines)
        noun = next((get_checked_noun(match[1]) for match in operands if match), "")
        return f"updates_{noun}{effect[2] or ''}" if noun else "returns_expected_values"
    if re.match(r"returns_(expected|(list|tuple)_of)", outcome) and _returns_argument(case):
        return "returns_input_unchanged"
    if outcome.startswith("returns_") and not _BUILTIN_RESULT.match(outcome):
        return outcome if to_snake_case(outcome[len("returns_") :]) in text else "returns_expected_values"
    return outcome


def _list_calls(source: str) -> list[ast.Call]:
    """Return the calls in the statements `source`, the innermost first."""
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)][::-1]


def _describe_construction(feature: Feature, reference: ObservedCall) -> Feature:
    """Return `feature` with words for a call in its `source` that the same input of `reference` lacks, if it has one.

    That is a call with another dtype, one with other integers or words, as in `with_value_ranges_0_5`, or else that of
    another function.
    """
    old_source = "\n".join(item.source for item in reference.features if item.subject == feature.subject)
    for dtype in re.findall(r"torch\.(b?float\d+|u?int\d+)", feature.source):
        if dtype not in old_source:
            return feature._replace(words=f"with_{dtype}_tensors")
    old_calls = _list_calls(old_source)
    calls = [node for node in _list_calls(feature.source) if ast.dump(node) not in map(ast.dump, old_calls)]
    calls = [node for node in calls if get_callee_name(node) not in ("", "tensor", "to", *dir(builtins))]
    for node in calls:
        items = [item for argument in node.args for item in getattr(argument, "elts", [argument])]
        arguments = [str(item.value) for item in items if isinstance(item, ast.Constant)]
        has_words = all(text.isalnum() and text not in PLACEHOLDERS for text in arguments)
        if 0 < len(arguments) == len(items) <= 2 and has_words:
            return feature._replace(words=to_snake_case("_".join(["with", get_callee_name(node), *arguments])))
    members = (node for node in calls if isinstance(node.func, ast.Attribute))  # a helper's name says nothing
    names = [name for name in map(get_callee_name, members) if name not in map(get_callee_name, old_calls)]
    return feature._replace(words=to_snake_case(f"with_{names[0]}")) if names else feature


def _list_differences(call: ObservedCall, reference: ObservedCall, hint: str = "") -> list[Feature]:
    """Return the features by which `call` differs from `reference`, the most informative first.

    The one whose words are `hint` is first. An omitted argument or method call becomes `without_NAME`.
    """
    subjects = {item.subject for item in call.features}
    features = [_describe_construction(item, reference) for item in call.features if item not in reference.features]
    features += [
        Feature(Rank.OMISSION, item.subject, f"without_{to_snake_case(item.subject)}")
        for item in reference.features
        if item.subject not in subjects and (item.subject in dict(reference.arguments) or "after_" in item.words)
    ]
    return sorted(features, key=lambda item: (item.words != hint or item.rank == Rank.SOURCE, item.rank))


def _drop_local_conditions(case: CandidateCase, local_names: Collection[str]) -> CandidateCase:
    """Return `case` without words such as `when_k_is_none`, if they are about one of the API's `local_names`."""
    condition = re.compile(rf"(raises_)?when_(not_)?({'|'.join(name.strip('_') or '_' for name in local_names)})(_|$)")
    label, suffix = (words * (not condition.match(words)) for words in (case.label, case.name_suffix))
    outcome = f"raises_{case.subject}" if condition.match(case.outcome) else case.outcome
    return replace(case, label=label, name_suffix=suffix, outcome=outcome)


def _name_error_case(case: CandidateCase, call: ObservedCall, valid_calls: Sequence[ObservedCall]) -> str:
    """Return the name of the error `case`, by its condition, its message, its invalid input or its exception.

    An input is invalid if it is the only one that differs from one of `valid_calls`, and none has its feature. Its
    class is the cause only of a `TypeError`.
    """
    has_message = case.outcome.startswith("reports_") and "assertRaisesRegex" in "".join(case.body)
    own_features = set(call.features).difference(*(other.features for other in valid_calls))
    has_cause = any(item.words.replace("with", "rejects", 1) == to_snake_case(case.outcome) for item in own_features)
    if has_message or has_cause or case.outcome.startswith("raises_when_"):
        return name_case(case.callee_name, case).name
    candidates = (_list_differences(call, other) for other in valid_calls)
    informative = (features for features in candidates if any(item.rank < Rank.SOURCE for item in features))
    differences = min(informative, key=lambda features: len({item.subject for item in features}), default=[])
    causes = [item for item in differences if item in own_features]
    values = (item for item in causes if item.rank in (Rank.MODE, Rank.KIND))
    is_type_error = case.subject == "TypeError"
    cause = next(
        (item for item in values if item.rank == Rank.MODE or is_type_error or _BOUNDARY.match(item.words)), None
    )
    if cause and cause.words.startswith("with_") and {item.subject for item in differences} == {cause.subject}:
        return name_case(case.callee_name, replace(case, outcome=cause.words.replace("with", "rejects", 1))).name
    label = next((item.words for item in (*causes, *differences) if item.rank < Rank.SOURCE), "")
    return name_case(case.callee_name, replace(case, outcome=f"raises_{case.subject}", label=label)).name


def _name_valid_case(case: CandidateCase, call: ObservedCall, siblings: Sequence[ObservedTest]) -> str:
    """Return the name of `case` for a feature of its `call` that the first of `siblings` lacks, or for a condition.

    `siblings` are the tests of valid calls of its callee, with itself. A feature that no other has is preferred. A
    minor one is used only if the outcome does not tell `case` apart.
    """
    peers = [item for item in siblings if item.case.outcome == case.outcome or case.has_vague_outcome]
    peer_features = {feature for item in peers if item.case is not case for feature in item.call.features}
    differences = _list_differences(call, siblings[0].call, to_snake_case(case.label or case.name_suffix))
    if siblings[0].case is case:  # only an assigned flag or a setting is special about it
        flags = (item for item in call.features if item.rank == Rank.MODE and item.words.endswith(("_true", "_false")))
        differences = [item for item in flags if item.subject not in dict(call.arguments)]
    major = [item for item in differences if item.rank <= Rank.STATE]
    subject = case.subject if case.scenario == "parameter" else next((item.subject for item in major), "")
    major.sort(key=lambda item: (item.subject != subject, item.rank > Rank.MODE and item in peer_features))
    conditions = [words for words in (case.label, case.name_suffix) if words.startswith("when_")]
    labels = [item.words for item in major] + conditions * bool(differences)
    labels += (item.words for item in differences if peers[0].case is not case or case.has_vague_outcome)
    return name_case(case.callee_name, replace(case, label=next(iter(labels), ""), scenario="branch")).name


def _is_searched(case: CandidateCase) -> bool:
    """Return whether the words for the input of `case` are provisional."""
    if case.scenario == "raises":
        return bool(_SEARCHED_ERROR.match(case.outcome)) and (case.is_optional or "rejects" not in case.outcome)
    return bool(_SEARCHED_SCENARIO.fullmatch(case.scenario) and case.outcome and _INPUT_LABEL.match(case.label))


def _build_name(test: ObservedTest, tests: Sequence[ObservedTest]) -> str:
    """Return the name of `test`, which is one of the `tests` of a file. It may not be unique."""
    case, call = test
    siblings = [item for item in tests if item.case.callee_name == case.callee_name and item.case.scenario != "raises"]
    if not _is_searched(case):
        return name_case(case.callee_name, case).name if case.callee_name else case.name
    if case.scenario == "raises":
        return _name_error_case(case, call, [item.call for item in siblings])
    return _name_valid_case(case, call, siblings)


def _make_name_unique(name: str, test: ObservedTest, named_calls: Mapping[str, ObservedCall]) -> str:
    """Return `name`, extended by a feature or the expected message of `test` if `named_calls` has that name."""
    if name not in named_calls:
        return name
    differences = _list_differences(test.call, named_calls[name])
    has_label = re.search(r"_(with|rejects)_", name)
    suffixes = (re.sub("^with_", "and_", item.words) if has_label else item.words for item in differences)
    names = [f"{name}_{suffix}" for suffix in suffixes if suffix.partition("_")[2] not in name]
    for message in re.findall(r'Regex\([\w.]+, "(.*)"\)', "\n".join(test.case.body)):
        names.append(to_snake_case("_".join([name, "about", *re.findall(r"\w{4,}", message)[:3]])))
    return next((other for other in names if other not in named_calls and len(other) <= MAX_NAME_LENGTH + 15), name)


def _is_degenerate(case: CandidateCase) -> bool:
    """Return whether `case` shows only an empty or unchanged result, or uses a test double."""
    is_trivial = case.outcome.startswith(("returns_empty", "returns_input_unchanged", "returns_none"))
    is_empty = any(re.fullmatch(r"self\.assertEqual\(result, (\W|None)*\)", line) for line in case.body[-2:])
    return is_trivial or is_empty or case.uses_test_double


def _move_main_use_first(cases: Mapping[str, CandidateCase]) -> list[str]:
    """Return the names of `cases`, starting with the first that checks a result or an effect and is not degenerate."""
    secondary_scenarios = ("raises", "message", "delegation", "method")
    names = [name for name, case in cases.items() if not (case.scenario in secondary_scenarios or _is_degenerate(case))]
    return list(dict.fromkeys([*names[:1], *cases]))


def finalize_names(
    cases: Mapping[str, CandidateCase], calls: Mapping[str, ObservedCall], local_names: Collection[str]
) -> dict[str, CandidateCase]:
    """Return `cases` by their final names and in their final order. They and their `calls` have provisional keys.

    No name mentions a condition on one of the API's `local_names`.
    """
    cases = {key: replace(case, outcome=_verify_outcome(case)) for key, case in cases.items()}
    cases = {key: _drop_local_conditions(case, local_names) for key, case in cases.items()}
    tests = [ObservedTest(cases[key], calls[key]) for key in _move_main_use_first(cases)]
    named_calls: dict[str, ObservedCall] = {}
    renamed = []
    for test in tests:
        name = _make_name_unique(_build_name(test, tests), test, named_calls)
        named_calls.setdefault(name, test.call)
        renamed.append(replace(test.case, name=name, name_suffix=""))
    return index_by_name(renamed)
