"""Adds the cases for documented exceptions, and for the arguments that native code rejects."""

from __future__ import annotations

import ast
import itertools
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..api_body import list_plain_phrases
from ..attempts import CallAttempt, attempt_call
from ..call_spec import CallSpec
from ..cases import CandidateCase, build_error_case
from ..executor import SnippetExecutor, exit_when_blocked, run_in_isolation
from ..live_api import is_library_definition
from ..naming import describe_difference
from .selected_cases import SelectedCases

MAX_ARGUMENT_COUNT = 3
_DOCUMENTED_ERRORS = re.compile(r"(?ms)^\s*(?:Raises|Throws):?\s*$(.*?)(?:^\s*\w+:+$|\Z)|:raises? (\w+)")
_TYPE_COMPLAINT = re.compile(
    r"incompatible (function|constructor) arguments|invalid combination of arguments|must be (an? )?\w+"
    r"|[Ee]xpect(s|ed) (an? )?\w+|cannot be interpreted as"
)
"""The phrase of a native error message that says that an argument has the wrong type."""
_INCIDENTAL_MESSAGE = re.compile(r"(?i)internal|cpu|cuda|device|not implemented|unable to cast|0x")


def list_documented_errors(docstring: str) -> list[str]:
    """Return the names of the exceptions in the `Raises` section and the `:raises` fields of `docstring`."""
    text = " ".join(map("".join, _DOCUMENTED_ERRORS.findall(docstring)))
    return list(dict.fromkeys(re.findall(r"\b[A-Z]\w*Error\b", text)))


def _iter_failures(selected: SelectedCases, calls: Sequence[CallSpec]) -> Iterator[tuple[CallAttempt, bool]]:
    """Yield the outcome of each of `calls` that raises, and whether a `raise` statement of torch is the cause.

    Run it in a forked process.
    """
    exit_when_blocked()
    generator, frames = selected.generator, []

    def evaluate_call(executor: SnippetExecutor, expression: str) -> None:
        """Evaluate `expression`, and record the last frame of any exception."""
        try:
            executor.eval_expression(expression)
        except Exception as error:
            frames.append(traceback.extract_tb(error.__traceback__)[-1])
            raise

    for call in calls:
        attempt = attempt_call(generator.api, generator.environment, call, evaluate_call)
        message = attempt.message.replace(generator.api.short_name, "")
        if attempt.error and frames and not generator.recipes.matches_rule("about_devices", message):
            yield attempt, (frames[-1].line or "").startswith("raise ") and "torch" in frames[-1].filename


def _list_variable_arguments(selected: SelectedCases, call: CallSpec) -> list[str]:
    """Return the first parameters that `call` passes, except those that the recipes restrict, such as a path."""
    is_excluded = selected.generator.call_generator.argument_generator.is_excluded
    names = [item.name for item in selected.parameters if item.name in call.argument_names and not is_excluded(item)]
    return names[:MAX_ARGUMENT_COUNT]


def generate_documented_error_cases(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case for each exception in the API's docstring that `selected` lacks, if an invalid value raises it."""
    generator = selected.generator
    missing = set(list_documented_errors(str(generator.api.callee.__doc__))) - {case.subject for case in selected.cases}
    for base in selected.list_calls()[: bool(missing)]:
        pairs = itertools.product(_list_variable_arguments(selected, base), generator.recipes.data["bad_values"])
        calls = [*itertools.starmap(base.bind_argument, pairs), *(item.call for item in generator.failures[:10])]
        for failure, is_explicit in run_in_isolation(_iter_failures, selected, calls):
            if is_explicit and failure.error in missing:
                missing.remove(failure.error)
                case = build_error_case(failure)
                yield replace(case, is_optional=True, name_suffix=describe_difference(failure.call, base).words)


def generate_rejected_receiver_case(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a case in which an inherited method raises on the usual instance of its class, if only others work."""
    api, setups = selected.generator.api, selected.generator.call_generator.receiver_setups
    calls = [call for call in selected.list_calls() if call.receiver]
    if calls and api.short_name not in vars(api.owner_class) and all(call.setup not in setups for call in calls):
        usual_calls = [calls[0].copy_with(setup=setup) for setup in setups[:1]]
        for failure, _ in run_in_isolation(_iter_failures, selected, usual_calls):
            phrases = list_plain_phrases(failure.message.partition(": ")[2])
            if failure.error == "RuntimeError" and phrases:
                outcome = f"is_unsupported_by_{api.owner_class.__name__}"
                yield replace(build_error_case(failure, phrases[0]), outcome=outcome)


def _is_native(selected: SelectedCases) -> bool:
    """Return whether the API is torch's and has no Python source, or only passes its arguments to `torch._C`."""
    api = selected.generator.api
    if not selected.body.functions:
        return not api.code_object and is_library_definition(getattr(api.callee, "__objclass__", api.callee))
    statements = [ast.unparse(node) for node in selected.body.functions[0].nodes[0].body]
    statements = [text for text in statements if text[0] not in "'\""]
    return len(statements) == 1 and bool(re.fullmatch(r"(return )?(torch\.)?_C\.[\w.]+\([\w, ]+\)", statements[0]))


def _generate_type_error_case(selected: SelectedCases, base: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case for each argument of the valid call `base` whose type the API checks."""
    sources = dict(zip(base.argument_names, base.argument_sources))
    names = {
        base.bind_argument(name, "1.5" if sources[name].startswith('"') else '"invalid"'): name
        for name in _list_variable_arguments(selected, base)
    }
    for failure, _ in run_in_isolation(_iter_failures, selected, list(names)) if names else ():
        if failure.error in ("TypeError", "RuntimeError") and (match := _TYPE_COMPLAINT.search(failure.message)):
            name = re.sub(r"^arg\d$", "argument", names[failure.call]) if len(sources) > 1 else "argument"
            yield replace(build_error_case(failure, match[0]), outcome=f"rejects_{name}_of_wrong_type")


def _generate_value_error_case(selected: SelectedCases, base: CallSpec) -> Iterator[CandidateCase]:
    """Yield a case for each failed trial call that differs from the valid call `base` in the value of one argument."""
    generator = selected.generator
    for failure in generator.failures:
        changes = set(failure.call.arguments or ()) - set(base.arguments or ())
        is_neighbour = len(changes) == 1 and failure.call.argument_names == base.argument_names
        phrases = list_plain_phrases(failure.message.partition(": ")[2])
        is_intended = failure.error in ("RuntimeError", "ValueError") and not _INCIDENTAL_MESSAGE.search(
            failure.message
        )
        if is_neighbour and failure.call.setup == base.setup and phrases and is_intended:
            yield build_error_case(replace(failure, call=failure.call.copy_with(cleanup=base.cleanup)), phrases[0])


def generate_native_error_cases(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield the cases in which a native API rejects a value and a type, if `selected` expects no error."""
    behavior = selected.generator.basic_behavior
    if behavior and _is_native(selected) and not any(case.checks == ("error",) for case in selected.cases):
        base = behavior.call.copy_with(follow_up=())
        if not base.uses_device:  # the kernel of another device may check other conditions
            yield from itertools.islice(_generate_value_error_case(selected, base), 1)
        yield from itertools.islice(_generate_type_error_case(selected, base), 1)
