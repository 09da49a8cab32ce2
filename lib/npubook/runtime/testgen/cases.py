"""Builds the body of a test from an observed behavior or a failed call, and scores it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .api_body import list_plain_phrases
from .assertions import Assertion
from .attempts import CallAttempt
from .call_spec import CallSpec
from .literals import quote_string
from .observer import ObservedBehavior
from .outcomes import describe_outcome

SCORE_EMPTY, SCORE_SHAPE_ONLY, SCORE_UNCHANGED, SCORE_WEAK, SCORE_MAX = range(5)
"""How much a test checks, in order: an empty container; a shape; values that equal the inputs or are not finite;
a default or a private attribute; anything else."""
INJECTED_MESSAGE = "injected failure"
"""The message of an exception that a test raises itself."""
MAX_MESSAGE_WORD_COUNT = 7
"""The length of the longest error message that becomes part of a test's name."""
_INCOMPLETE_PHRASE = re.compile(
    r"^(in|of|is|to)_|_(and|are|at|be|by|does|for|from|has|in|is|must|not|of|on|or|should|to|when|with)$"
)
_TEST_DOUBLE = re.compile(r"\bmock\.(?!patch\.dict)|patch_with_mock|SimpleNamespace")
_VAGUE_OUTCOME = re.compile(
    r"returns_(expected|working|usable|(list|tuple)_of_(int|float|string)s)|computes_|shares_storage|modifies_"
)


@dataclass(frozen=True)
class CandidateCase:
    """A generated test before mutation testing. `model.plan.ScriptCase` describes the fields that are stored."""

    scenario: str
    body: tuple[str, ...]
    """The lines of the test method, unindented."""
    checks: tuple[str, ...]
    faults: tuple[str, ...]
    """The mutations of the API that the test must detect."""
    origin: str = "recipe"
    subject: str = ""
    """The parameter or exception that the scenario is about."""
    score: int = 0
    """One of the `SCORE_*` constants."""
    assertion_lines: frozenset[str] = frozenset()
    """The assertion statements, by which duplicate cases are recognized."""
    spare_assertions: tuple[str, ...] = ()
    """Other statements that held after the call, best first, which are added to `body` if they kill a mutant."""
    label: str = ""
    """Words for the input or the state, which replace the scenario in `name`."""
    outcome: str = ""
    """Words for what the assertions show, which precede `label` in `name`."""
    summary: str = ""
    """The docstring of the test method, if its name cannot say enough."""
    is_optional: bool = False
    """The case is selected only if it kills a further mutant or covers a further branch."""
    name: str = ""
    """The name of the test method, which may not be unique yet."""
    callee_name: str = ""
    """The unqualified name of the API, or of the member of its class, with which `name` starts."""
    name_suffix: str = ""
    """Words that are appended to `name` if another case has it too."""
    call: CallSpec | None = field(default=None, compare=False)
    """The call that the case was built from; None if its body was written from a template."""

    @property
    def has_vague_outcome(self) -> bool:
        """Whether `outcome` says so little that a name omits it if it has words for the input."""
        return bool(_VAGUE_OUTCOME.match(self.outcome))

    @property
    def uses_test_double(self) -> bool:
        """Whether `body` has a mock or another replacement of a real object."""
        return bool(_TEST_DOUBLE.search("".join(self.body)))

    def checks_variable(self, name: str) -> bool:
        """Return whether `name` occurs in an assertion."""
        return any(name in line for line in self.assertion_lines)


def _drop_implied_assertions(assertions: Sequence[Assertion]) -> list[Assertion]:
    """Return `assertions` without duplicates, and without a shape or dtype that a comparison of elements implies.

    A sample of the elements implies only the dtype.
    """
    values = [assertion for assertion in assertions if assertion.kind == "value"]
    implied = {("shape", value.expression) for value in values}
    implied |= {("dtype", value.tensor_expression or value.expression) for value in values}
    return [item for item in dict.fromkeys(assertions) if (item.kind, item.tensor_expression) not in implied]


def _select_result_assertions(behavior: ObservedBehavior) -> list[Assertion]:
    """Return the five most informative assertions on the result, with its type, and its arguments and defaults.

    Private attributes are a last resort.
    """
    call = behavior.call
    assertions = [
        assertion
        for assertion in behavior.result
        # The items of a data loader do not depend on the seed that it draws.
        if not (behavior.is_random and assertion.has_tensor_literal) or assertion.expression.startswith("output[")
        if not assertion.expression.endswith(".training")
    ]
    public = [assertion for assertion in assertions if not assertion.is_private]
    if any(assertion.is_strong for assertion in public):
        assertions = public
    if behavior.is_tensor_like:
        outputs = [assertion for assertion in assertions if assertion.expression.startswith("output")]
        return _drop_implied_assertions(outputs if call.follow_up else assertions)[:5]
    whole_results = [template % call.result_name for template in ("%s", "len(%s)", "[item.name for item in %s]")]

    def get_rank(assertion: Assertion) -> int:
        """Return 0 for the result or output itself, 1 for a stored argument, and more for less informative ones."""
        kind, expression = assertion.kind, assertion.expression
        if kind == "type" or expression.startswith("len(output["):
            return 3
        if re.match(r"(\w+\()?output", expression) or expression in whole_results:
            return 0
        if expression.rpartition(".")[2].lstrip("_") in call.argument_names:
            return 1
        if re.fullmatch(rf"{call.result_name}\[\d\](\.shape)?", expression):  # a short sequence is checked completely
            return 2
        if expression.endswith(".node.hint"):  # False is as informative as True for a symbolic comparison
            return 2
        is_trivial = kind in ("none", "length", "line", "shape", "dtype") or assertion.expects_empty_or("False")
        return 4 if kind == "text" else 3 if is_trivial or assertion.expects_zeros else 2

    ranked = sorted(_drop_implied_assertions(assertions), key=get_rank)
    max_rank = 1 if any(item.reads_output or item.expression == whole_results[-1] for item in ranked) else 2
    preferred = [assertion for assertion in ranked if get_rank(assertion) <= max_rank]
    if call.has_instance_name and sum(get_rank(item) == 1 and item.is_strong for item in ranked) > 1:
        own_names = behavior.stored_attributes | behavior.parameter_names  # other attributes come from a base class
        preferred = [
            item for item in preferred if get_rank(item) < 2 or own_names & {*re.findall(r"\w+", item.expression)}
        ]
    selected = _select_across_items(preferred if any(item.is_strong for item in preferred) else ranked, ranked)
    selected += [item for item in ranked if get_rank(item) == 1 and call.has_instance_name and item.is_strong][:8]
    omitted = behavior.parameter_names.difference(call.argument_names)
    defaults = (item for item in ranked if item.expression.removeprefix(f"{call.result_name}.") in omitted)
    selected += [item for item in defaults if item.kind in ("value", "none")][:4]
    types = [item for item in ranked if item.kind == "type" and item.expression == "result" and max_rank == 2]
    return list(dict.fromkeys([*types, *selected]))


def _select_across_items(assertions: Sequence[Assertion], others: Sequence[Assertion]) -> list[Assertion]:
    """Return the first five of `assertions`, or four for each of two objects in a list, with its size from `others`."""
    items = [match for item in assertions if (match := re.match(r"([\w.]+\.\w+)\[1\]\.", item.expression))]
    if not items:
        return list(assertions[:5])
    sizes = [item for item in others if item.expression == f"len({items[0][1]})"]
    prefixes = [f"{items[0][1]}[{index}]" for index in range(2)]
    groups = ([item for item in assertions if item.expression.startswith(prefix)][:4] for prefix in prefixes)
    rest = [item for item in assertions[:5] if not item.expression.startswith(f"{items[0][1]}[")]
    return [*rest, *sizes, *itertools.chain.from_iterable(groups)]


def _select_effect_assertions(behavior: ObservedBehavior, result: Sequence[Assertion]) -> list[Assertion]:
    """Return the assertions on a hook's recorded calls, or else up to three on other side effects of `behavior`.

    If the assertions `result` check values, select only gradients and changes to existing public variables, since new
    state is mostly caches. A new entry of a registry gets up to six. Otherwise private attributes are a last resort.
    Random tensor values are omitted.
    """
    has_values = any(assertion.kind in ("value", "text") for assertion in result)
    if behavior.result_noun == "bool" and behavior.call.state_expressions:  # the result only reports on the effect
        has_values = False
    input_expressions = {assertion.expression for assertion in behavior.inputs}
    effects = []
    for effect in behavior.effects:
        is_incidental = has_values or effect.expression.endswith((".grad", "_grad", ".training"))
        is_random = behavior.is_random and effect.has_tensor_literal
        is_unrelated = effect.is_diagnostic and not any(
            name in effect.expression for name in behavior.stored_attributes
        )
        if not (is_random or is_unrelated or (effect.kind == "line" and effect.is_private)) and (
            effect.expression in input_expressions or not is_incidental
        ):
            effects.append(effect)
    if not behavior.is_random:
        effects += (item for item in behavior.effects if item.kind == "value" and item.expression.endswith(".grad"))
    if has_values:  # drop global state and nested attributes
        effects = [item for item in effects if not re.match(r"(\w+\()?(torch|\w+\.\w+)\.(?!grad$)", item.expression)]
    public = [effect for effect in effects if not effect.is_private]
    public = [effect for effect in public if effect.has_tensor_literal or len(effect.line) < 150] or public
    if any(effect.expression.startswith("[") for effect in public):  # a view of the whole implies sizes and paths
        public = [effect for effect in public if not re.match(r"\w+\.\w+(\[\d+\])?\.|len\(", effect.expression)]
    public += (item for item in behavior.effects if "assertNotIn(" in item.line)
    max_count = 6 if any("assertIn(" in effect.line for effect in effects) else 3
    hook_calls = [effect for effect in public if effect.expression == "calls"]
    selected = _drop_implied_assertions(public if public or has_values else effects)[:max_count]
    selected += _select_filled_containers(behavior, selected)
    return hook_calls or selected + _select_new_tensors(public, selected)


def _select_new_tensors(effects: Sequence[Assertion], selected: Sequence[Assertion]) -> list[Assertion]:
    """Return those of `effects` that check two tensors in a dict of which `selected` checks only the keys."""
    prefixes = tuple(f"{match[1]}[" for item in selected if (match := re.fullmatch(r"list\((.*)\)", item.expression)))
    assertions = [item for item in _drop_implied_assertions(effects) if item.tensor_expression.startswith(prefixes)]
    tensors = list(dict.fromkeys(item.tensor_expression for item in assertions))[:2]
    return [item for item in assertions if item.tensor_expression in tensors and item not in selected]


def _select_filled_containers(behavior: ObservedBehavior, selected: Sequence[Assertion]) -> list[Assertion]:
    """Return an assertion on each empty dict or list argument that the call of `behavior` fills, unless `selected`."""
    empty_names = {item.expression for item in behavior.inputs if item.expected in ("{}", "[]")}
    return [
        assertion
        for name in behavior.call.argument_sources
        if name in empty_names and not any(name in item.expression for item in selected)
        for assertion in [item for item in behavior.effects if re.fullmatch(rf"(\w+\()?{name}\)?", item.expression)][:1]
    ]


def _list_precondition_lines(behavior: ObservedBehavior, effects: Sequence[Assertion]) -> list[str]:
    """Return an assertion on the state before the call, for the first of `effects` that has a short one.

    Global state has none, since importing a backend may change it. Nor has a call with a follow-up, which the control
    run includes.
    """
    call = behavior.call
    for effect in () if call.follow_up or behavior.is_tensor_like else effects:
        for item in behavior.inputs:
            is_plain = item.kind in ("value", "length", "none") and not item.has_tensor_literal and len(item.line) < 100
            is_portable = not re.search(r"torch\.|\bstr\b", item.expression)
            is_local = is_portable and item.expression not in call.setup_variables
            is_container = item.expected in ("{}", "[]") and re.search(
                rf"{re.escape(item.expression)}\b", effect.expression
            )
            if (item.expression == effect.expression or is_container) and is_plain and is_local:
                return [item.line]
    return []


def build_case(
    scenario: str, behavior: ObservedBehavior, subject: str = "", brief: bool = False
) -> CandidateCase | None:
    """Build and score the case of `scenario` that asserts `behavior`, about the parameter `subject` if one is given.

    With `brief`, the result's device is not checked.
    Return None if the assertions are too weak to detect a broken API: they check no value, effect, shape or returned
    input, or only the private attributes of a new object.
    """
    call, result = behavior.call, _select_result_assertions(behavior)
    devices = [item for item in behavior.result if item.kind == "device" and item.uses_device and not item.is_private]
    result += devices[: any(item.has_tensor_literal for item in result) and not set(devices) & set(result)]
    result = [assertion for assertion in result if not (brief and assertion.kind == "device")]
    effects = _select_effect_assertions(behavior, result)
    if effects and result and result[0].kind == "none":
        result = []
    identities = (item.expected for item in result if item.kind == "identity" and item.expression == call.result_name)
    returned_input = next(identities, None)
    if returned_input and behavior.is_tensor_like and not behavior.is_random:
        expressions = (returned_input, f"{returned_input}.tolist()")
        result += [item for item in behavior.unchanged if item.kind == "value" and item.expression in expressions][:1]
    strong = [item for item in result if item.is_strong and not item.expression.endswith(".device.type")]
    if call.has_instance_name and not behavior.is_tensor_like and all(item.is_private for item in (*strong, *effects)):
        return None  # a new object that only stores its arguments in private attributes
    faults: tuple[str, ...] = ("noop", "wrong")
    has_values = any(assertion.kind == "value" for assertion in (*result, *effects))
    if (behavior.is_tensor_like and (behavior.is_random or not has_values)) or not (strong or effects):
        if not (returned_input or any(assertion.kind == "shape" for assertion in result)):
            return None
        faults = ("noop", "misshapen")
    if call.is_context or (returned_input and returned_input == call.receiver and not behavior.is_tensor_like):
        faults = ("noop", "inert" if call.is_context else "idle")
    kinds = tuple(dict.fromkeys([*(assertion.kind for assertion in result), *["effect"] * bool(effects)]))
    lines = [assertion.line for assertion in (*result, *effects)]
    if any(f"{call.function}(" in assertion.expected for assertion in result):  # the API must not build its expectation
        lines = [line.replace("torch.tensor(", "torch.as_tensor(") for line in lines]
    setup_lines = list_hook_setup_lines(call) if behavior.has_handle else call.setup_lines
    setup_lines += _list_precondition_lines(behavior, effects) if scenario == "basic" else []
    body = (*setup_lines, *[""] * bool(setup_lines), *_build_statements(behavior, lines, bool(result)))
    score = SCORE_SHAPE_ONLY if "misshapen" in faults else _compute_score(behavior, strong, effects)
    spare_lines = _list_spare_assertions(behavior, [item.line for item in (*result, *effects)])
    case = CandidateCase(scenario, body, kinds, faults, call.origin, subject, score, frozenset(lines), spare_lines)
    return replace(case, outcome=describe_outcome(behavior, result, effects), call=call)


def build_weak_case(scenario: str, behavior: ObservedBehavior) -> CandidateCase | None:
    """Build a case that checks only the type or the size of the result of `behavior`, or that it is None.

    Such a case is of use only if it kills source mutants. Return None if there is not even such an assertion.
    """
    call, result = behavior.call, [item for item in _select_result_assertions(behavior) if not item.is_private][:2]
    if not result or call.is_context:
        return None
    lines, kinds = [item.line for item in result], tuple(dict.fromkeys(item.kind for item in result))
    body = (*call.setup_lines, *[""] * bool(call.setup_lines), *_build_statements(behavior, lines, True))
    faults = ("not_none",) if result[0].line == "self.assertIsNone(result)" else ("noop",)
    spare_lines = _list_spare_assertions(behavior, lines)
    outcome = describe_outcome(behavior, result, ())
    case = CandidateCase(scenario, body, kinds, faults, call.origin, spare_assertions=spare_lines)
    return replace(case, outcome=outcome, call=call)


def build_exit_case(behavior: ObservedBehavior) -> CandidateCase:
    """Build the case that the context manager of `behavior` propagates an exception, and restores any state."""
    call, lines = behavior.call, [item.line for item in behavior.after_exit]
    if call.follow_up and not lines:  # the follow-up must then have the effect that it has in the control run
        expressions = [item.expression for item in _select_effect_assertions(behavior, ())[:1]]
        restored = [item.line for item in behavior.inputs if item.expression in expressions and not item.reads_output]
        lines = [*call.follow_up, *restored] if restored else []
    block = [f'with self.assertRaisesRegex(ValueError, "{INJECTED_MESSAGE}"), {call.expression}:']
    if lines and not call.follow_up:
        block += (f"    {item.line}" for item in _select_effect_assertions(behavior, ())[:1])
    block.append(f'    raise ValueError("{INJECTED_MESSAGE}")')
    body = (*call.setup_lines, *[""] * bool(call.setup_lines), *block, *lines)
    outcome = "restores_state_after_exception" if lines else "propagates_exception_from_block"
    return CandidateCase("raises", body, ("error",), ("noop",), call.origin, "ValueError", outcome=outcome)


def list_hook_setup_lines(call: CallSpec) -> list[str]:
    """Return the setup of `call` without the cleanups of dictionaries, which removing its hook restores."""
    return call.copy_with(cleanup=tuple(line for line in call.cleanup if "patch_dict(" not in line)).setup_lines


def _list_spare_assertions(behavior: ObservedBehavior, used_lines: Sequence[str]) -> tuple[str, ...]:
    """Return the first 60 assertions of `behavior` outside `used_lines`, public and short ones first.

    Those on attributes that the API writes have priority. Random tensor values, and paths through more than one private
    attribute, are omitted. The last ones say that a returned list or dict is not an argument.
    """
    assertions = [
        item
        for item in dict.fromkeys([*behavior.result, *behavior.effects])
        if item.line not in used_lines and not (behavior.is_random and item.has_tensor_literal)
        if len(re.findall(r"\._(?!_)", item.expression)) < 2 and not item.is_diagnostic
    ]
    assertions.sort(
        key=lambda item: (item.is_private, item.kind == "text" or "grad" in item.expression, len(item.expression))
    )
    is_stored = behavior.stored_attributes.intersection
    preferred = sorted(assertions, key=lambda item: not is_stored(re.findall(r"(?<=\.)\w+", item.expression)[:1]))[:60]
    lines = [item.line for item in assertions if item in preferred]
    if behavior.result_noun in ("dict", "list") or behavior.result_noun.startswith("list_of"):
        variables = (name for name in behavior.call.argument_sources if name.isidentifier())
        lines += (f"self.assertIsNot({behavior.call.result_name}, {name})" for name in variables)
    return tuple(dict.fromkeys(lines))


def _build_statements(behavior: ObservedBehavior, assertion_lines: list[str], checks_result: bool) -> list[str]:
    """Return the lines after the setup: the call, its follow-up and `assertion_lines`.

    A context manager is entered, and the state is checked after its exit. A hook's handle is removed in a cleanup, and
    recorded `calls` are checked again after `handle.remove()`. Any other result is assigned to a variable only with
    `checks_result`, or if the follow-up uses it.
    """
    call, checks_output = behavior.call, "output" in "".join(assertion_lines)
    follow_up = [line if checks_output else line.removeprefix("output = ") for line in call.follow_up]
    expression, lines = call.wrapped_expression, [*follow_up, *assertion_lines]
    if call.is_context:
        after_exit = (assertion.line for assertion in behavior.after_exit)
        return [f"with {expression}:", *(f"    {line}" for line in lines), *after_exit]
    if behavior.has_handle:
        after_removal = ["", "handle.remove()", *lines] if follow_up and "calls" in assertion_lines[0] else []
        return [f"handle = {expression}", "self.addCleanup(handle.remove)", *lines, *after_removal]
    is_assigned = checks_result or call.follow_up_uses_result
    return [f"{call.result_name} = {expression}" if is_assigned else expression, *follow_up, "", *assertion_lines]


def _compute_score(behavior: ObservedBehavior, result: Sequence[Assertion], effects: Sequence[Assertion]) -> int:
    """Return the `SCORE_*` constant for a case with the strong assertions `result` and with `effects`."""
    input_tensors = {assertion.expected for assertion in behavior.inputs if assertion.has_tensor_literal}
    assertions = [item for item in (*result, *effects) if item.kind != "identity" or not behavior.is_tensor_like]
    may_be_empty = effects or behavior.call.has_instance_name or behavior.call.arguments is None
    if assertions and not may_be_empty and all(item.expects_empty_or("set()", "NotImplemented") for item in assertions):
        return SCORE_EMPTY
    computed = [assertion for assertion in assertions if assertion.expected not in input_tensors]
    if not computed or any(assertion.has_non_finite_literal for assertion in assertions):
        return SCORE_UNCHANGED
    computed = [item for item in computed if not item.is_private and not item.expects_uniform_mask]
    is_informative = any(not item.expects_empty_or("False", "0") for item in computed)
    arguments = [item for item in behavior.call.arguments or () if not item.by_keyword]
    is_degenerate = any(item.value in ("[]", "()") for item in arguments) and behavior.call.origin != "captured"
    return SCORE_MAX if is_informative and not (behavior.follow_up_failed or is_degenerate) else SCORE_WEAK


def build_block_body(call: CallSpec, context: str) -> tuple[str, ...]:
    """Return the setup of `call`, and the call inside a `with` block of the item `context`."""
    return (*call.setup_lines, *[""] * bool(call.setup_lines), f"with {context}:", f"    {call.expression}")


def build_error_case(failure: CallAttempt, pattern: str = "") -> CandidateCase:
    """Build the case that expects the exception of `failure`, with a message that matches any `pattern`."""
    context = f"self.assertRaisesRegex({failure.error}, {quote_string(pattern)})"
    body = build_block_body(failure.call, context if pattern else f"self.assertRaises({failure.error})")
    subject = str(failure.error).rpartition(".")[2]
    phrase = pattern or "".join(list_plain_phrases(failure.message.partition(": ")[2])[:1])
    callee = re.escape(failure.call.function.rpartition(".")[2])
    words = re.findall(r"\w+", re.sub(rf"(?i)^{callee}\b|\b(an?|the)\b|\b(but|got|because)\b.*", "", phrase))
    summary = re.sub(r"(?<=\d)D", "d", "_".join(words))
    is_complete = 1 < len(words) <= MAX_MESSAGE_WORD_COUNT and not _INCOMPLETE_PHRASE.search(summary)
    outcome = f"reports_{summary}" if is_complete else f"raises_{subject}"
    case = CandidateCase("raises", body, ("error",), ("noop",), failure.call.origin, subject)
    return replace(case, outcome=outcome, call=failure.call)
