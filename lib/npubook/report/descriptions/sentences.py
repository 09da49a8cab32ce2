"""Joining the steps of a test into one sentence."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from npubook.report.descriptions.wording import Wording

MAX_SETUP_COUNT = 2
MAX_CHECK_COUNT = 2
MAX_ESSENTIAL_COUNT = 4
MAX_FACET_COUNT = 4
StepKind = Literal["setup", "action", "check", "block", "context"]


@dataclass(frozen=True)
class Step:
    """The description of one statement.

    A `setup` step precedes the first use of the API. A `block` or `context` includes its body, so that the next step
    starts a new part of the sentence.
    """

    kind: StepKind
    text: str
    """A clause. For a check, it is empty if an operand is too long to state."""
    owner: str = ""
    """For a check of the preceding call's result, the noun for that result."""
    facet: str = ""
    """For a check, a noun phrase for the checked part of `owner` or for the checked state; empty for all of `owner`."""
    is_essential: bool = False
    """Whether the check is stated in full in addition to the `MAX_CHECK_COUNT` others."""
    subject: str = ""
    """For a check, the noun phrase for the checked object."""


def join_steps(steps: Sequence[Step], wording: Wording, known_checks: Collection[str] = ()) -> str:
    """Return `steps` as one sentence without final punctuation. Each group of checks ends a part of it.

    Of a long group of checks, those whose text is in `known_checks` are the first to be only named.
    """
    text, previous_kind = "", None
    for kind, group in itertools.groupby(steps, lambda step: step.kind):
        clause = _join_group(kind, list(group), wording, known_checks)
        if previous_kind is None:
            text = clause
        elif previous_kind == "setup":
            text = wording.format_phrase("after_setup", first=text, second=clause)
        elif previous_kind == "action":
            key = "before_check" if kind == "check" else "clauses"
            text = wording.format_phrase(key, first=text, second=clause, steps=text, checks=clause)
        else:
            text = wording.join_phrases([text, clause], "after_context" if previous_kind == "context" else "then")
        previous_kind = kind
    return text


def _join_group(kind: StepKind, steps: list[Step], wording: Wording, known_checks: Collection[str]) -> str:
    """Return the clause for consecutive `steps` of the same `kind`."""
    steps = steps if kind == "action" else list(dict.fromkeys(steps))
    if kind == "check":
        return _join_checks(steps, wording, known_checks)
    if kind in ("block", "context"):
        return wording.join_phrases((step.text for step in steps), "then")
    shown = [step.text for step in (steps[-MAX_SETUP_COUNT:] if kind == "setup" else steps)]
    verb = wording.format_phrase("run", code="").strip()
    text = shown[0]
    for previous, current in itertools.pairwise(shown):
        if all(re.fullmatch(f"{verb} `[^`]+`", clause) for clause in (previous, current)):
            text = wording.join_phrases([text, current.removeprefix(verb).lstrip()])
        else:
            text = wording.join_phrases([text, current], "next" if kind == "action" else "clauses")
    return wording.format_phrase("more_setup", steps=text) if len(shown) < len(steps) else text


def _select_checks(checks: list[Step], known_checks: Collection[str]) -> list[Step]:
    """Return the `checks` to state in full: the essential ones, and the first new ones of different facets."""
    essential = [check for check in checks if check.is_essential][:MAX_ESSENTIAL_COUNT]
    candidates = [check for check in checks if check.text and not check.is_essential]
    if candidates[MAX_CHECK_COUNT:]:
        by_facet: dict[tuple[str, str], Step] = {}
        for check in [check for check in candidates if check.text not in known_checks] or candidates[:1]:
            by_facet.setdefault((check.owner, check.facet), check)
        candidates = list(by_facet.values())[:MAX_CHECK_COUNT]
    return [check for check in checks if check in essential or check in candidates]


def _join_checks(checks: list[Step], wording: Wording, known_checks: Collection[str]) -> str:
    """Return a clause that states the most telling of consecutive `checks`, and names what the others check."""
    stated = _select_checks(checks, known_checks)
    facets = _join_facets([check for check in checks if check not in stated], stated, wording)
    if not stated:
        return wording.format_phrase("check_facets", facets=facets)
    *clauses, last = [stated[0].text, *(_omit_repeated_subject(*pair, wording) for pair in itertools.pairwise(stated))]
    items = wording.join_phrases(filter(None, [wording.join_phrases(clauses, "clauses"), last]), "last_clause")
    text = wording.format_phrase("check", items=items)
    return wording.format_phrase("more_checks", checks=text, facets=facets) if facets else text


def _join_facets(checks: list[Step], stated: list[Step], wording: Wording) -> str:
    """Return a noun phrase for what `checks` check beyond the `stated` ones; empty if there is nothing."""
    stated_keys = {(check.owner, check.facet) for check in stated if check.facet and not check.is_essential}
    keys = [key for key in dict.fromkeys((check.owner, check.facet) for check in checks) if key not in stated_keys]
    keys = [key for key in keys if key[0] or not any(other != key and other[1].startswith(key[1]) for other in keys)]
    has_named_part = any(owner and facet for owner, facet in keys)
    keys = sorted((key for key in keys if key[1] or not has_named_part), key=lambda key: not key[0])
    state_count = sum(1 for owner, _ in keys if not owner)
    own_keys = keys[: len(keys) - state_count][: MAX_FACET_COUNT - min(state_count, MAX_FACET_COUNT // 2)]
    states = [facet for owner, facet in keys if not owner][: MAX_FACET_COUNT - len(own_keys)]
    parts = wording.join_phrases(facet or wording.format_phrase("content") for _, facet in own_keys)
    key = "its" if stated and stated[-1].owner else "member_of"
    result = wording.format_phrase(key, owner=own_keys[0][0], member=parts, rest=parts) if own_keys else ""
    result = own_keys[0][0] if not stated and [facet for _, facet in own_keys] == [""] else result
    text = wording.join_phrases(filter(None, [result, wording.join_phrases(states)]), "both")
    return wording.format_phrase("more_facets", facets=text) if len(own_keys) + len(states) < len(keys) else text


def _omit_repeated_subject(previous: Step, check: Step, wording: Wording) -> str:
    """Return the text of `check`, without its subject if `previous` has the same one, or the same owner."""
    if check.subject == previous.subject != "" and check.text.startswith(check.subject):
        return check.text.removeprefix(check.subject).lstrip()
    variable = re.match(r"`\w+`", check.text)
    noun = variable[0] if variable else check.owner
    if not (noun and previous.text.startswith(noun) and check.text.startswith(noun)):
        return check.text
    possessive = wording.format_phrase("possessive", owner=noun)
    if check.text.startswith(possessive):
        return wording.format_phrase("its", rest=check.text.removeprefix(possessive).lstrip())
    return check.text if previous.text.startswith(possessive) else check.text.removeprefix(noun).lstrip()
