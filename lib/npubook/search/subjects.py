"""Decides what a test is about, from the functions that it calls and the order in which its name lists them."""

import functools
import re
from collections.abc import Container, Iterable

from npubook.inference.program import Program
from npubook.runtime.identifiers import split_identifier
from npubook.source.target import ApiTarget

_CALLED_NAME = re.compile(r"(self\.)?(\w+)\(")
_COMPOUND_ATTRIBUTE = re.compile(r"\.(?<!self\.)([a-z]+(?:_[a-z]+)+)\b")
_DEFINED_NAME = re.compile(r"\b(?:def|class) (\w+)")
_SUFFIX = re.compile(r"(?<=\w{3})(ing|ions?|ed|es?|s)$")
_GENERIC_WORDS = frozenset(("test", "tests", "torch", "nn", "utils", "api", "py", "c", "functional", "init"))


@functools.lru_cache(maxsize=50_000)
def split_words(name: str) -> tuple[str, ...]:
    """Split `name` into lowercase words, with digits as separate words."""
    return tuple(word.lower() for word in split_identifier(name, attach_digits=False))


def get_specific_words(name: str) -> frozenset[str]:
    """Return the words of `name`, a dotted name or a path, except those that occur in most names."""
    return frozenset(split_words(name)) - _GENERIC_WORDS


def get_stems(words: Iterable[str]) -> set[str]:
    """Return `words` without a plural, participle or noun suffix, so that `inserting` matches `insertion`."""
    return {_SUFFIX.sub("", word) for word in words}


def count_shared_stems(path: str, target: ApiTarget) -> int:
    """Return the number of specific word stems that the file `path` shares with the name and key of `target`."""
    return len(get_stems(get_specific_words(path)) & get_stems(get_specific_words(f"{target.api}.{target.key}")))


@functools.lru_cache(maxsize=8)
def get_operator_names(program: Program) -> frozenset[str]:
    """Return the names of the aten operators and of `nn.functional` in `program`, as concatenated lowercase words."""
    functional = program.get_module("torch.nn.functional")
    names = [*program.operator_schemas, *(functional.function_names if functional else ())]
    return frozenset("".join(split_words(name.rpartition(".")[2])) for name in names)


def match_names(words: tuple[str, ...], names: Container[str]) -> list[str]:
    """Return those `names` that consecutive `words` spell, from left to right, preferring the longest at each word."""
    matches, start = [], 0
    while start < len(words):
        end = next((end for end in range(len(words), start, -1) if "".join(words[start:end]) in names), None)
        if end:
            matches.append("".join(words[start:end]))
        start = end or start + 1
    return matches


def find_named_callees(method_name: str, code: str) -> tuple[str, ...]:
    """Return the functions that a test's `code` calls and its `method_name` spells, as concatenated lowercase words.

    A name that abbreviates a callee, as `test_int4_mm` does `_weight_int4pack_mm`, is returned whole. An attribute
    whose name has several words counts as a callee. The test's own functions and classes are omitted.
    """
    words = split_words(method_name)[1:]
    local_names = set(_DEFINED_NAME.findall(code))
    calls = set(_CALLED_NAME.findall(code))
    callees = {split_words(name) for prefix, name in calls if not prefix and name not in local_names}
    if words and any(set(words) <= set(callee) for callee in callees):
        return ("".join(words),)
    attributes = map(split_words, set(_COMPOUND_ATTRIBUTE.findall(code)) - local_names)
    return tuple(match_names(words, set(map("".join, (*callees, *attributes)))))


def list_uncalled_names(names: Iterable[str], code: str) -> tuple[str, ...]:
    """Return those `names` from `find_named_callees` that `code` reads as attributes and never calls."""
    attributes = set(_COMPOUND_ATTRIBUTE.findall(code)) - {name for _, name in _CALLED_NAME.findall(code)}
    uncalled_names = {"".join(split_words(name)) for name in attributes}
    return tuple(name for name in names if name in uncalled_names)
