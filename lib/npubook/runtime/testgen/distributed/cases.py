"""Writes the body of a test from a snippet and what each rank observed."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from .calls import Call, Snippet
from .observation import Observation

MAX_RANK_TEST_COUNT = 4
"""Each test starts its own ranks, which takes seconds on an accelerator."""
_RANK_FORMULAS = {("0", "1"): "rank", ("1", "0"): "1 - rank"}
_BEHAVIOURS = {
    "os.path.exists": "waits_for_all_ranks",
    "threading.Timer(": "returns_once_key_is_set",
    "reduce_gradient": "reduces_gradient",
    ".backward()": "computes_gradient",
    "init_process_group": "connects_ranks",
    "loaded = ": "saves_shards",
    "(list(result), [[": "loads_batches",
}
"""The name of a test that contains the text."""
_SINGLETON_ASSERTIONS = {"True": "assertTrue", "False": "assertFalse", "None": "assertIsNone"}


class Case(NamedTuple):
    """A test. The fields after `lines` are those of `model.plan.ScriptCase`."""

    name: str
    lines: list[str]
    scenario: str
    subject: str
    checks: tuple[str, ...]
    faults: tuple[str, ...]


def build_error_case(call: Call, snippet: Snippet, error: tuple[str, str]) -> Case:
    """Return the test that expects `error`, a type and a message pattern, from each rank that makes `call`."""
    check = f'assertRaisesRegex({error[0]}, "{error[1]}")' if error[1] else f"assertRaises({error[0]})"
    code = _restrict_to_rank(f"with self.{check}:\n    {snippet.expression}", snippet.caller_rank)
    name = f"rejects_{call.name}" if call.scenario == "raises" else f"raises_with_{call.name}"
    return Case(name, _split_lines(snippet.setup, code), "raises", error[0].rpartition(".")[2], ("error",), ("noop",))


def build_case(call: Call, snippet: Snippet, observations: Sequence[Observation]) -> Case:
    """Return the test that makes `call` and asserts `observations`, which has one entry for each rank."""
    caller = observations[snippet.caller_rank or 0]
    ranks = [rank for rank in range(len(observations)) if snippet.observed_rank in (None, rank)]
    changed = {name for rank in ranks for name in observations[rank].changed}
    warning = caller.warning if call.scenario == "non_member" else ""
    if warning or "os.path.exists" in "".join(snippet.views):
        changed.update(caller.expected)
        ranks = [0] if warning else ranks
    expected = {rank: {k: v for k, v in observations[rank].expected.items() if k in changed} for rank in ranks}
    if not changed and not (caller.follow_up or caller.is_context_manager):
        expected = {snippet.caller_rank or 0: {"result": "None"}}
    assertions = _format_assertions(expected, len(observations))
    has_result = bool(re.search(r"\bresult\b", assertions))
    statement = f"result = {snippet.expression}" if has_result or caller.follow_up else snippet.expression
    follow_up = snippet.follow_up
    if caller.is_context_manager:
        statement, follow_up = f"with {snippet.expression}:\n{_indent(follow_up or 'pass')}", ""
    elif warning:
        statement = f'with self.assertWarnsRegex(UserWarning, "{warning}"):\n    {statement}'
    code = "\n".join(filter(None, [statement, caller.follow_up]))
    if snippet.peer_expression:
        code = f"{_restrict_to_rank(code, snippet.caller_rank)}\nelse:\n    {snippet.peer_expression}"
    elif assertions.startswith(condition := f"if rank == {snippet.caller_rank}:\n") and not follow_up:
        code, assertions = _restrict_to_rank(code, snippet.caller_rank), assertions.removeprefix(condition)
    else:
        code = _restrict_to_rank(code, snippet.caller_rank)
    faults = ("inert",) if caller.is_context_manager else ("noop",) if changed else ("not_none",)
    is_returned = has_result and bool(changed) and "reduce_gradient" not in code
    checks = ("message",) if warning else ("value",) if has_result else ("effect",)
    lines = _split_lines(snippet.setup, code, follow_up, assertions)
    behaviour = "warns" if warning else _name_behaviour(snippet, caller, sorted(changed), "\n".join(lines))
    name = f"{behaviour}_with_{call.name}" if call.name and "threading." not in snippet.setup else behaviour
    return Case(name, lines, call.scenario, call.subject, checks, faults + ("wrong",) * is_returned)


def group_cases(cases: dict[str, Case]) -> dict[str, Case]:
    """Return at most `MAX_RANK_TEST_COUNT` tests: the basic one, one for each varied parameter, and one for errors."""
    groups: dict[str, list[Case]] = {}
    for case in sorted(cases.values(), key=lambda case: case.subject.endswith("group")):
        groups.setdefault("raises" if case.scenario == "raises" else f"{case.scenario} {case.subject}", []).append(case)
    errors = [groups.pop("raises")] if "raises" in groups else []
    tests = {}
    for first, *others in [*list(groups.values())[: MAX_RANK_TEST_COUNT - len(errors)], *errors]:
        others = [] if '"checkpoint"' in "".join(first.lines) else others[:2]  # they would share the files
        name = first.name
        if others:
            behaviour = name.partition("_with_")[0]
            is_error = first.scenario == "raises"
            name = (
                "rejects_invalid_arguments"
                if is_error
                else f"{behaviour}_for_each_{first.subject.lower() or 'receiver'}"
            )
        lines = [*first.lines, *(line for case in others for line in ("", *case.lines))]
        tests[f"test_{name}"] = first._replace(name=name, lines=lines)
    return tests


def _name_behaviour(snippet: Snippet, caller: Observation, changed: list[str], code: str) -> str:
    """Return what the test `code` of `snippet` checks, as a verb phrase, from the `changed` expressions."""
    if snippet.peer_expression:
        return "transfers_data"
    if behaviour := next((name for text, name in _BEHAVIOURS.items() if text in code), None):
        return behaviour
    if caller.expected.get("result") in ("True", "False"):
        return f"returns_{caller.expected['result'].lower()}"
    if not changed or any(re.search(r"\bresult\b", expression) for expression in changed):
        return (
            "returns_" + re.sub(r"(?<=[a-z])(?=[A-Z])", "_", caller.result_type.strip("_").removesuffix("Type")).lower()
        )
    variable = re.findall(r"\w+", changed[0].rpartition(" in ")[2])[0]
    return f"updates_{'store' if variable == 'peer' else variable}"


def _format_assertions(expected: dict[int, dict[str, str]], rank_count: int) -> str:
    """Return the assertions of the `expected` values by rank: first those of all ranks, then those of each."""
    first = next(iter(expected.values()))
    is_complete = len(expected) == rank_count
    shared = [name for name in first if is_complete and all(name in values for values in expected.values())]
    lines = []
    for name in shared:
        literals = tuple(values[name] for values in expected.values())
        by_rank = _RANK_FORMULAS.get(literals, f"[{', '.join(literals)}][rank]")  # type: ignore[arg-type]
        lines.append(_format_assertion(name, literals[0] if len(set(literals)) == 1 else by_rank))
    for rank, values in expected.items():
        if own_lines := [_format_assertion(name, literal) for name, literal in values.items() if name not in shared]:
            lines.append(_restrict_to_rank("\n".join(own_lines), rank))
    return "\n".join(lines)


def _format_assertion(expression: str, literal: str) -> str:
    """Return the assertion that `expression` equals `literal`."""
    method = _SINGLETON_ASSERTIONS.get(literal)
    if method and (expression != "result" or literal == "None"):
        return f"self.{method}({expression})"
    return f"self.{'assertIs' if method else 'assertEqual'}({expression}, {literal})"


def _restrict_to_rank(code: str, rank: int | None) -> str:
    """Return `code` under the condition that this is `rank`; unchanged for None."""
    return code if rank is None else f"if rank == {rank}:\n{_indent(code)}"


def _indent(code: str) -> str:
    """Indent `code` by one level."""
    return textwrap.indent(code, "    ")


def _split_lines(*blocks: str) -> list[str]:
    """Return the lines of the non-empty `blocks`."""
    return "\n".join(filter(None, blocks)).split("\n")
