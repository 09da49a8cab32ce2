"""Writes the sentences of a test file's docstring: why the file exists, and what its cases check."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

import torch

from .cases import INJECTED_MESSAGE, CandidateCase

MAX_NAME_COUNT = 3
_CHECK_PHRASES = {
    "value": "the result",
    "text": "the result",
    "identity": "the result",
    "none": "the result",
    "effect": "side effects",
    "alias": "aliasing",
    "shape": "the result's shape",
    "device": "the result's device",
    "gradient": "gradients",
    "cpu": "agreement with CPU",
    "seed": "reproducibility",
    "statistics": "the distribution of draws",
    "message": "messages",
}
_CASE_PHRASES = {
    **dict.fromkeys(("stores_arguments", "initializes_state", "has_defaults"), "the attributes of a new instance"),
    "accepts": "that valid input is accepted",
    "equality": "equality",
    "is_tuple_with_named_fields": "its fields",
    "runs_hook_until_removed": "that a hook runs until it is removed",
}
"""The words for a case, by its outcome, its label or its scenario."""
_GAP_PHRASES = {"empty": "empty inputs", "slice": "views", "integers": "integer dtypes"}
"""The words for each gap that is neither a parameter nor an exception."""


def _join_phrases(phrases: Iterable[str]) -> str:
    """Return the distinct `phrases` as an enumeration with `and`."""
    items = list(dict.fromkeys(filter(None, phrases)))
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _explain_addition(cases: Sequence[CandidateCase], gaps: Collection[str]) -> str:
    """Return the sentence that says why the file is added: the upstream `gaps` that `cases` close, if there are any."""
    release = f"PyTorch {torch.__version__.partition('+')[0]}"
    if "dedicated" in gaps:
        return f"No test dedicated to this API was found in {release}, so this file is added."
    closed_gaps = [f"`{case.subject}`" for case in cases if case.subject and case.subject in gaps]
    closed_gaps += (
        text for gap, text in _GAP_PHRASES.items() for case in cases if gap in gaps and gap in case.scenario
    )
    if subjects := list(dict.fromkeys(closed_gaps))[:MAX_NAME_COUNT]:
        return (
            f"No test of this API was found in {release} that covers {_join_phrases(subjects)}, so this file is added."
        )
    if any("device_type" in line for case in cases for line in case.body):
        return "This file is added to validate this API directly, with its tensors on the NPU."
    return "This file is added so that the NPU test suite validates this API directly."


def _list_check_phrases(case: CandidateCase) -> list[str]:
    """Return words for what `case` checks, other than an error."""
    outcome, assertions = case.outcome or case.label, "\n".join(case.assertion_lines)
    if case.scenario == "method":
        return []
    if phrase := _CASE_PHRASES.get(outcome or case.scenario):
        return [phrase]
    if outcome.startswith(("controls_", "affects_later_")):
        noun = re.sub("controls_|affects_later_", "", outcome)
        return [f"the effect on {noun.replace('_', ' ') if outcome.startswith('controls_') else f'`{noun}`'}"]
    if case.scenario == "delegation":
        return [f"the call of `{outcome.removeprefix('calls_')}`"]
    phrases = dict(_CHECK_PHRASES)
    if (match := re.match(r"(?:sets|updates|clears|initializes)_(\w+?)(?:_and_|_inside_|$)", outcome)) and (
        attribute := re.search(rf"\b\w*{match[1]}\b", assertions)
    ):
        phrases["effect"] = f"the effect on `{attribute[0]}`"
    return [phrases.get(kind, "") for kind in case.checks if case.scenario != "raises"]


def describe_purpose(cases: Sequence[CandidateCase], gaps: Collection[str], is_abstract: bool) -> str:
    """Return why the file with `cases` exists, given the `gaps` of upstream's tests, and what they check.

    `is_abstract` means that the API is an abstract method.
    """
    phrases = list(dict.fromkeys(phrase for case in cases for phrase in _list_check_phrases(case)))
    effects = [phrase for phrase in phrases if phrase.startswith("the effect on ")]
    phrases = [phrase for phrase in phrases if phrase not in effects[2:] and not (effects and phrase == "side effects")]
    parameters = list(dict.fromkeys(f"`{case.subject}`" for case in cases if case.scenario == "parameter"))
    phrases += [f"the parameter{'s' * bool(parameters[1:])} {', '.join(parameters)}"] * bool(parameters)
    phrases += ["further parameters"] * any(case.scenario == "parameters" for case in cases)
    members = list(dict.fromkeys(f"`{case.subject}`" for case in cases if case.scenario == "method"))
    phrases += members if len(members) <= MAX_NAME_COUNT else [f"{len(members)} members of the class"]
    propagating = [case for case in cases if case.scenario == "raises" and INJECTED_MESSAGE in "".join(case.body)]
    phrases += ["that an exception propagates"] * bool(propagating)
    errors = list(
        dict.fromkeys(case.subject for case in cases if case.scenario == "raises" and case not in propagating)
    )
    phrases += [f"when {' or '.join(errors)} is raised" if len(errors) <= 2 else "the errors"] * bool(errors)
    text = f"{_explain_addition(cases, gaps)} The cases check {_join_phrases(phrases) or 'its definition'}."
    if is_abstract and any(case.scenario != "raises" for case in cases):
        text += " The method is abstract, so they call torch's implementations of it."
    return text
