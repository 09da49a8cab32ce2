"""Names test methods for the behavior that they check."""

from __future__ import annotations

import ast
import contextlib
import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ..identifiers import to_snake_case
from .call_spec import CallSpec
from .cases import CandidateCase

MAX_NAME_LENGTH = 85
PLACEHOLDERS = ("name", "weight", "other", "extra")
"""The strings that the recipes pass where any string would do."""
_VALUE_WORDS = {
    r"\.requires_grad_\(\)$": "differentiable",
    r"\.as_subclass\(\w+\)$": "subclass",
    r'\.to\("meta"\)$': "non_cpu",
    r"\.long\(\)$": "integer",
    r"\.half\(\)$": "half_precision",
    r"\.flatten\(\)\[0\]$": "scalar",
    r"\[:0\]$": "empty",
    r"symbolic_int\(\d+\) \* 0": "constant",
    r"-symbolic_int": "negated",
    r"^torch\.Tensor\.\w+\.__\w+__$": "property_accessor",
    r"^torch\.Tensor\.\w+$": "tensor_method",
    r"^torch\.ops\.[\w.]+$": "aten_operator",
    r"^operator\.\w+$": "python_operator",
    r"^(int|abs)$": "builtin",
    r"^symbolic_int": "symbolic",
    r"^\w+ [<>]=? \d+$": "relational",
}
"""The adjective for an argument whose source matches the pattern."""
_STRING_WORDS = {
    r"^$": "empty",
    r"\.": "dotted",
    r"^invalid$": "invalid",
    r"^__\w+__$": "dunder",
    r"^[^a-z]+name$": "prefixed",
    r"^name[^a-z]+$": "suffixed",
}
"""The adjective for a string that matches the pattern."""
_SCENARIO_LABELS = {
    **dict.fromkeys(("basic", "branch", "raises", "message", "delegation", "near_miss"), ""),
    **dict.fromkeys(("opinfo_inputs", "moduleinfo_inputs", "optiminfo_inputs"), "with_sample_inputs"),
    "recorded_inputs": "with_typical_inputs",
    "docstring_inputs": "with_documented_example",
    "other_overload": "with_other_argument_types",
    "integers": "with_integer_input",
    "non_contiguous": "with_non_contiguous_input",
    "gradient": "propagates_gradient",
    "matches_cpu": "matches_cpu_on_random_input",
    "same_seed": "is_reproducible_with_seed",
    "statistics": "draws_from_expected_distribution",
    "equality": "compares_by_fields",
}
"""The words for a scenario in a test name, where they differ from `with_SCENARIO`."""


def _describe_kind(source: str) -> str:
    """Return a word for the kind of value that `source` builds, such as `list` or `FloorDiv`, or `""`."""
    expression = source.rpartition("\n")[2]
    with contextlib.suppress(SyntaxError):
        node = ast.parse(expression, mode="eval").body
        if isinstance(node, ast.Constant):
            return type(node.value).__name__
        if isinstance(node, (ast.List, ast.Tuple, ast.Dict, ast.Set, ast.Lambda)):
            return type(node).__name__.lower()
    match = re.fullmatch(r"(?:\w+\.)*([A-Z]\w*|tensor)\([^()]*\)(\.to\(device_type\))?", expression)
    return match[1] if match else ""


def describe_string(name: str, value: str) -> str:
    """Return words for the parameter `name` with the string `value`, or `""` if any string would do."""
    kind = next((word for pattern, word in _STRING_WORDS.items() if re.search(pattern, value)), "")
    return f"{kind}_{name}" if kind else f"{name}_{value}" * (value not in PLACEHOLDERS and value.isidentifier())


def _describe_argument(name: str, source: str) -> str:
    """Return words for the parameter `name` with the value `source`, such as `empty_sizes` or `mode_nearest`.

    The result is empty if the source does not show what is special about the value.
    """
    expression = source.rpartition("\n")[2]
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        value = ast.literal_eval(expression)
        if isinstance(value, (int, float)) and not isinstance(value, bool) and value <= 0:
            return f"{'negative' if value else 'zero'}_{name}"
        if value is None or isinstance(value, bool):
            return f"{name}_{value}"
        if isinstance(value, str):
            return describe_string(name, value)
        return f"none_in_{name}" if "None" in expression else "" if value else f"empty_{name}"
    if kind := next((words for pattern, words in _VALUE_WORDS.items() if re.search(pattern, expression)), ""):
        return f"{kind}_{name}"
    constant = re.fullmatch(r"torch(?:\.\w+)*\.(\w+)", expression)
    return f"{name}_{constant[1]}" if constant else ""


class Difference(NamedTuple):
    """How a call differs from another: in the input `name`, as `words` such as `with_empty_sizes` describe."""

    name: str = ""
    words: str = ""
    is_specific: bool = False
    """The words say what is special about the input, and not only that it is another one."""


def describe_difference(call: CallSpec, reference: CallSpec | None) -> Difference:
    """Describe the last input in which `call` differs from `reference`."""
    if reference is None:
        return Difference()
    has_prefix = call.setup != reference.setup and call.setup[: len(reference.setup)] == reference.setup
    if has_prefix and (method := re.match(rf"{call.receiver}\.(\w+)\(", call.setup[-1])):
        is_repeated = call.function.endswith(f".{method[1]}")
        return Difference("self", "on_second_call" if is_repeated else f"after_{method[1]}", True)
    new_lines = "\n".join(line for line in call.setup_lines if line not in reference.setup_lines)
    if stub := re.search(r'"(\w+)", side_effect=', new_lines):
        return Difference(stub[1], f"when_{stub[1]}_raises", True)
    if setting := re.search(r"""(?m)^torch\.[\w.]*set_(\w+)\(True\)$|config\.patch\("(\w+)", True\)""", new_lines):
        return Difference("self", f"with_{setting[1] or setting[2]}", True)
    changed = [(item.name, item.value) for item in call.arguments or () if item not in (reference.arguments or ())]
    changed += re.findall(r"(?m)^\S+\.(\w+) = (.*)$", new_lines)[:1]
    if changed and changed[-1][0] == "return_value" and (stub := re.search(r"(\w+)\.return_value = ", new_lines)):
        callee = stub[1].removeprefix("mock_")
        return Difference(callee, f"with_mocked_{callee}")
    if call.setup != reference.setup and not has_prefix:
        if flags := [item for item in changed if item[1] in ("True", "False")]:
            return Difference("self", f"with_{_describe_argument(*flags[0])}")
        return Difference("self", f"with_other_{call.receiver or 'state'}")
    omitted = [name for name in reference.argument_names if name not in call.argument_names]
    if omitted and len(call.argument_names) < len(reference.argument_names):  # otherwise it is another overload
        return Difference(omitted[0], f"without_{omitted[0]}", not changed)
    if not changed:
        return Difference("self", f"with_other_{call.receiver or 'state'}" * (call.setup != reference.setup))
    name, words = changed[-1][0], _describe_argument(*changed[-1])
    if any(words == _describe_argument(name, item.value) for item in reference.arguments or () if item.name == name):
        words = ""
    old_kinds = [_describe_kind(item.value) for item in reference.arguments or () if item.name == name]
    if re.match("negative|zero", words) and old_kinds and old_kinds[0] in ("list", "tuple", "dict", "str", "tensor"):
        words = f"numeric_{name}"
    if re.fullmatch(r"arg\d", name):  # the name of a native parameter says nothing
        return Difference(name, "with_other_arguments")
    if not words and old_kinds and (kind := _describe_kind(changed[-1][1])) not in ("", *old_kinds):
        words = kind if name in kind.lower() else f"{kind}_{name}"
    fallback = f"{'other_' * (name in reference.argument_names)}{name}"
    return Difference(name, f"with_{words or fallback}", bool(words) and len(changed) == 1)


def name_case(api_name: str, case: CandidateCase) -> CandidateCase:
    """Return `case` with the name of its test method, for the API or method whose unqualified name is `api_name`.

    It has the outcome and then the input. A long name omits the outcome if it has words for the input.
    """
    default = f"with_{case.subject.removeprefix('with_')}" if case.scenario == "parameter" else f"with_{case.scenario}"
    label = case.label or _SCENARIO_LABELS.get(case.scenario, default if case.outcome else case.scenario)
    outcome = case.outcome
    if case.has_vague_outcome and label and case.scenario in ("branch", "other_inputs", "parameter"):
        outcome = ""
    elif case.has_vague_outcome and label.startswith("with_"):
        outcome, label = "handles", label.removeprefix("with_")
    if outcome == "accepts":
        label = label.removeprefix("with_") if label.startswith("with_") else f"valid_input_{label}"
    name = to_snake_case(f"test_{api_name}_{outcome}_{label}")
    if len(name) > MAX_NAME_LENGTH and label and case.scenario != "raises":
        name = to_snake_case(f"test_{api_name}_{label}")
    return replace(case, name=name, callee_name=api_name)


def index_by_name(cases: Iterable[CandidateCase]) -> dict[str, CandidateCase]:
    """Return `cases` by their names. A repeated name gets its `name_suffix`, its exception, or its ordinal number."""
    named_cases: dict[str, CandidateCase] = {}
    for case in cases:
        words = (case.name_suffix, f"as_{case.subject}" * (case.scenario == "raises"))
        suffixes = itertools.chain(["", *map(to_snake_case, words)], map(str, itertools.count(2)))
        names = (f"{case.name}_{suffix}".rstrip("_") for suffix in suffixes if not (suffix and suffix in case.name))
        named_cases[next(name for name in names if name not in named_cases)] = case
    return named_cases
