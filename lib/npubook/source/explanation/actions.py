"""Reads the name of an undocumented function as a verb and a noun, if other evidence confirms both."""

import ast
import re
from collections.abc import Sequence

from npubook.model.explanation import Explanation
from npubook.model.purpose import Action
from npubook.runtime.identifiers import split_identifier
from npubook.util.python_ast import FunctionNode

MAX_NOUN_WORD_COUNT = 4
MAX_PARAMETER_COUNT = 3
STEM_LENGTH = 4
_RESULT_VERB = re.compile(
    "get|find|compute|infer|create|rebuild|generate|extract|collect|parse|convert|format|resolve|concat|flatten"
    "|unflatten|normalize|reorder|wrap|read|broadcast"
)
"""The verbs that require a result."""
_EFFECT_VERB = re.compile(
    "set|register|add|remove|clear|reset|update|save|load|write|enable|disable|mark|prepare|initialize|configure"
    "|rename|preserve|record|apply"
)
"""The verbs that require a call or an assignment."""
_BOOLEAN_CODE = re.compile(r"True|False|[\w.]*\bis_\w+\([^()]*\)")
_SYNONYMS = {
    **dict.fromkeys(("make", "build"), "create"),
    **dict.fromkeys(("rm", "delete", "erase"), "remove"),
    **dict.fromkeys(("validate", "verify"), "check"),
    "calc": "compute",
    "calculate": "compute",
    "gen": "generate",
    "init": "initialize",
    "lookup": "find",
}
_FUNCTION_WORD = re.compile(r"an?|and|as|at|by|can|for|from|if|in|into|is|not?|of|on|or|to|up|with|without|v\d")
"""The words that give a name a structure other than a verb and a compound noun."""


def read_action(name: str, node: FunctionNode | None, explanation: Explanation, is_member: bool) -> Action | None:
    """Return what the function `name` does according to its name, or None if the evidence does not confirm it.

    The verb must fit the result or the effects in `explanation`. A word of the noun must occur in the body `node`, in
    the declaration, in an observed getter, or in the text of a related definition. A verb without a noun must occur
    there itself, unless the whole body is stated.
    """
    words = [word.lower() for word in split_identifier(name)]
    is_optional = words[:1] == ["maybe"]
    first_word, *nouns = words[is_optional:] or [""]
    verb = _SYNONYMS.get(first_word, first_word)
    parameters = [item.name for item in explanation.parameters or () if item.default is None]
    verb, nouns = ("is_from", nouns[1:]) if [verb, *nouns[:1]] == ["is", "from"] else (verb, nouns)
    is_compound = len(nouns) <= MAX_NOUN_WORD_COUNT and not any(map(_FUNCTION_WORD.fullmatch, nouns))
    if not (is_compound and _fits_verb(verb, node, explanation)):
        return None
    has_known_body = not nouns and bool(explanation.steps)
    if not (has_known_body or _has_any_word(_join_evidence(name, node, explanation), nouns or [first_word])):
        return None
    action = Action(verb=verb, noun=" ".join(nouns), is_optional=is_optional)
    if verb in ("is", "is_from", "has"):
        has_one_subject = len(parameters) == (0 if is_member else 1)
        return action.copy_with(parameters=tuple(parameters)) if nouns and has_one_subject else None
    if not nouns:
        return action.copy_with(parameters=(parameters[0],)) if parameters and not is_member else None
    if "_".join(nouns) in parameters:
        return action.copy_with(noun="", parameters=("_".join(nouns),))
    is_derived = _RESULT_VERB.fullmatch(verb) and len(parameters) <= MAX_PARAMETER_COUNT
    return action.copy_with(parameters=tuple(parameters) if is_derived else ())


def _fits_verb(verb: str, node: FunctionNode | None, explanation: Explanation) -> bool:
    """Return whether the function with the Python body `node`, if any, and `explanation` does what `verb` implies."""
    returns_boolean = explanation.specific_result_type == "bool" or (
        bool(explanation.returns)
        and all(case.kind == "predicate" or _BOOLEAN_CODE.fullmatch(case.code) for case in explanation.returns)
    )
    if verb in ("is", "is_from", "has"):
        return returns_boolean
    if verb == "check":
        warns = any(effect.kind == "warn" for effect in explanation.effects)
        return returns_boolean or warns or bool(explanation.has_raise or explanation.errors)
    if _RESULT_VERB.fullmatch(verb):
        return bool(explanation.returns if node else explanation.specific_result_type)
    has_effect = not node or any(isinstance(item, ast.Call | ast.Assign | ast.Delete) for item in ast.walk(node))
    return has_effect and bool(_EFFECT_VERB.fullmatch(verb))


def _join_evidence(name: str, node: FunctionNode | None, explanation: Explanation) -> str:
    """Return the body `node` and the declaration and relations in `explanation` as lower-case text, without `name`."""
    texts = [ast.unparse(node) if node else "", explanation.result_type]
    texts += [text for item in explanation.parameters or () for text in (item.name, item.type)]
    texts += [text for item in explanation.relations for text in (item.name, item.summary, item.comment)]
    texts += [item.getter for item in explanation.observed_switches]
    return re.sub(rf"\bdef {re.escape(name)}\b", "", " ".join(filter(None, texts))).lower()


def _has_any_word(text: str, words: Sequence[str]) -> bool:
    """Return whether `text` contains the stem of one of `words` that has at least three letters."""
    return any(len(word) > 2 and word[: max(STEM_LENGTH, len(word) - 2)] in text for word in words)
