"""Applies the refinements to the selected cases of a file, and validates each case that they add or change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..api_body import ApiBody
from ..cases import CandidateCase
from ..completeness.pipeline import complete_cases
from ..feedback.branch_names import list_local_names
from ..feedback.selection import KillMatrix
from ..feedback.source_mutants import is_major_mutant
from ..formatter import format_test_file
from ..mutation import get_rejection_reasons
from ..naming import index_by_name, name_case
from ..scenarios import ScenarioGenerator
from .call_features import observe_calls
from .compile_cache import isolate_compile_caches
from .contrast import generate_contrast_case, generate_union_case
from .folding import fold_cases
from .idioms import apply_idioms
from .redundancy import drop_redundant_cases
from .renaming import finalize_names
from .repetition import trim_assertions
from .simplification import rewrite_body, simplify_setups
from .tracing import Lines
from .variables import rename_variables


def _select_valid_cases(generator: ScenarioGenerator, cases: Mapping[str, CandidateCase]) -> dict[str, CandidateCase]:
    """Return those of `cases` that pass mutation testing. The case of a member of the API's class only has to pass."""
    if not cases:
        return {}
    api, environment = generator.api, generator.environment
    code = format_test_file(api.name, environment, {name: case.body for name, case in cases.items()}, "")
    is_member = {
        name: api.is_constructor and case.scenario in ("method", "protocol", "raises", "message")
        for name, case in cases.items()
    }
    faults = {name: () if is_member[name] else case.faults for name, case in cases.items()}
    reasons = get_rejection_reasons(api, generator.recipes, environment, code, faults)
    return {name: case for name, case in cases.items() if name not in reasons}


def _select_bodies(
    generator: ScenarioGenerator,
    body: ApiBody,
    cases: Mapping[str, CandidateCase],
    stages: Sequence[Mapping[str, Lines]],
) -> dict[str, Lines]:
    """Return for each of `cases` its body in the first of `stages`, or in a later one if that kills a further mutant.

    `stages` has the bodies by name, from the most to the least edited. Beyond the second, the mutant must be major.
    """
    matrix, bodies = KillMatrix(body, generator.environment), dict(stages[0])
    for previous, stage in zip([{}, *stages], stages) if stages[0] != stages[-1] else ():
        if body.settled_survivors.issuperset(matrix.list_survivors()):
            break
        changed = {
            replace(case, body=stage[name], scenario="basic", spare_assertions=()): name
            for name, case in cases.items()
            if stage[name] != previous.get(name)
        }
        matrix.add_cases(list(changed))
        for mutant, case in matrix.find_first_killers().items():
            if case in changed and (stage is stages[1] or is_major_mutant(body, mutant)):
                bodies[changed[case]] = case.body
    return bodies


def _edit_bodies(
    generator: ScenarioGenerator, body: ApiBody, cases: Mapping[str, CandidateCase]
) -> dict[str, CandidateCase]:
    """Return `cases` with idiomatic and minimal bodies, where these are valid and kill the same mutants of `body`."""
    environment, old_bodies = generator.environment, {name: case.body for name, case in cases.items()}
    idiomatic = apply_idioms(body, environment, {name: rewrite_body(old_bodies[name]) for name in cases})
    simplified = simplify_setups(
        body, environment, {name: replace(cases[name], body=idiomatic[name]) for name in cases}
    )
    trimmed = trim_assertions(cases, simplified)
    bodies = _select_bodies(generator, body, cases, (trimmed, simplified, idiomatic, old_bodies))
    bodies = isolate_compile_caches(environment, bodies)
    rewritten = {name: replace(case, body=rewrite_body(bodies[name])) for name, case in cases.items()}
    changed = {name: case for name, case in rewritten.items() if case.body != old_bodies[name]}
    return {**cases, **_select_valid_cases(generator, changed)}


def _merge_cases(generator: ScenarioGenerator, cases: Mapping[str, CandidateCase]) -> dict[str, CandidateCase]:
    """Return `cases` without those that repeat an earlier body, and with similar ones folded if that is valid."""
    first_names = {case.body: name for name, case in reversed(list(cases.items()))}
    distinct = {name: replace(case, name=name) for name, case in cases.items() if first_names[case.body] == name}
    folded = index_by_name(fold_cases(list(distinct.values())))
    changed = {name: case for name, case in folded.items() if case.body not in first_names}
    return folded if _select_valid_cases(generator, changed) == changed else distinct


def refine_cases(
    generator: ScenarioGenerator, body: ApiBody, cases: Sequence[CandidateCase], is_brief: bool = False
) -> dict[str, CandidateCase]:
    """Return `cases` by name: without redundant ones, with contrasting ones, and with simplified bodies.

    Unless the file `is_brief`, they include the cases that `complete_cases` adds.
    """
    if not cases:
        return {}

    def select_valid(additions: list[CandidateCase]) -> list[CandidateCase]:
        """Return those of the named `additions` that pass mutation testing."""
        return list(_select_valid_cases(generator, index_by_name(additions)).values())

    cases = drop_redundant_cases(generator, body, cases)
    additions = [*generate_contrast_case(generator, body, cases), *generate_union_case(generator, cases)]
    cases += select_valid([name_case(generator.api.short_name, case) for case in additions])
    cases = cases if is_brief else complete_cases(generator, body, cases, select_valid)
    cases.sort(key=lambda case: case.scenario in ("raises", "message"))
    final_cases = _merge_cases(generator, _edit_bodies(generator, body, index_by_name(cases)))
    calls = observe_calls(generator.environment, final_cases)
    return finalize_names(rename_variables(final_cases, calls), calls, list_local_names(body))
