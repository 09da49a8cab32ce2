"""Builds calls whose input is the output of the inverse function, as `from_dict` takes that of `to_dict`."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator

from ..attempts import attempt_call
from ..call_spec import CallSpec, choose_variable_name
from ..executor import map_in_isolation
from ..inputs.candidates import CallGenerator
from ..inputs.combinations import interleave_groups
from ..live_api import LiveApi

MAX_ATTEMPT_COUNT, MAX_PRODUCER_COUNT = 30, 2
_INVERSE_NAMES = (
    (r"(^|_)(un|de)(?=[a-z]{3})", r"\1"),
    (r"(^|_)de(?=[a-z]{3})", r"\1en"),
    (r"^(_?)(\w+?)_to_(\w+)$", r"\1\3_to_\2"),
    (r"(^|_)from_", r"\1to_"),
    (r"(^|_)set_", r"\1get_"),
    (r"(^|_)load(s?)(_|$)", r"\1save\3"),
    (r"(^|_)load(s?)(_|$)", r"\1dump\2\3"),
    (r"^load_", ""),
)
"""Patterns for the name of an API, each with the replacement that gives the name of the producer of its input."""


def _iter_producers(generator: CallGenerator) -> Iterator[CallGenerator]:
    """Yield a generator for each safe function in the module or class of the API whose name is that of an inverse."""
    api = generator.api
    for name in dict.fromkeys(re.sub(*pair, api.short_name, count=1) for pair in _INVERSE_NAMES):
        dotted_name = f"{api.parent_name}.{name}"
        function = None if name == api.short_name else getattr(api.parent, name, None)
        if callable(function) and generator.recipes.is_safe_for_setup(dotted_name, function):
            yield CallGenerator(LiveApi(dotted_name), generator.recipes, generator.environment)


def _build_consumer_calls(generator: CallGenerator, producer: CallSpec) -> list[CallSpec]:
    """Return calls of the API after `producer`, in which one parameter gets its result and the others its arguments."""
    variable = choose_variable_name("produced", producer.source)
    setup = (*producer.setup_lines, f"{variable} = {producer.expression}")
    if generator.has_receiver and not producer.receiver:
        return []
    arguments = dict(zip(producer.argument_names, producer.argument_sources))
    required = [item.name for item in generator.signatures[0] if item.default is None]
    groups = []
    for consumer_name in sorted(required, key=arguments.__contains__):
        values = {name: [arguments[name]] if name in arguments else list(arguments.values()) for name in required}
        preferred = {**values, consumer_name: [variable]}
        groups.append(generator.argument_generator.generate_arguments(generator.signatures[0], 6, False, preferred))
    calls = [generator.build_call(row, setup) for row in interleave_groups(groups)]
    uses_result = any(argument.value == variable for call in calls for argument in call.arguments or ())
    effect_setup = (*producer.setup_lines, producer.expression)
    return calls if uses_result else [call.copy_with(setup=effect_setup) for call in calls]


def build_inverse_calls(generator: CallGenerator) -> list[CallSpec]:
    """Return calls of the API of `generator` on the results of valid calls of its inverse functions."""
    groups: list[list[CallSpec]] = []
    for producer in _iter_producers(generator):
        calls = list(itertools.islice(producer.generate_calls(), MAX_ATTEMPT_COUNT))
        run_call = functools.partial(attempt_call, producer.api, generator.environment)
        attempts = map_in_isolation(run_call, calls, lambda attempt: attempt.error is None, MAX_PRODUCER_COUNT)
        groups += (_build_consumer_calls(generator, attempt.call) for attempt in attempts if attempt.error is None)
    return interleave_groups(groups)
