"""Adds cases for the abstract methods of a class, which they call on torch's implementations."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import replace

from ..cases import CandidateCase
from ..live_api import LiveApi
from ..naming import name_case
from ..scenarios import ScenarioGenerator
from .selected_cases import SelectedCases

MAX_METHOD_COUNT = 4


def generate_implementation_cases(selected: SelectedCases) -> Iterator[CandidateCase]:
    """Yield a basic case for the first public abstract methods of the class, if `selected` calls few of its methods."""
    generator, class_name = selected.generator, selected.generator.api.name
    tested_names = {case.subject for case in selected.cases if case.scenario == "method"}
    members = vars(generator.api.callee) if generator.api.is_constructor and len(tested_names) < 2 else {}
    names = [name for name, member in members.items() if inspect.isfunction(member) and name[0] != "_"]
    names = [name for name in names if generator.recipes.is_safe_for_setup(f"{class_name}.{name}")]
    apis = (LiveApi(f"{class_name}.{name}") for name in names if name not in tested_names)
    for api in [api for api in apis if api.is_abstract][:MAX_METHOD_COUNT]:
        case = ScenarioGenerator(api, generator.recipes, generator.environment, [], []).generate_basic_case()
        if case and not case.uses_test_double:
            yield replace(name_case(api.short_name, case), scenario="method", subject=api.short_name)
