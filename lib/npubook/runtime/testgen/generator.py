"""The generator's entry points: trace an API's operators, generate its test file, and add the author's own tests."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, Optional

from ..protocol import GenerationResult, GenerationSpec, MutationTestSpec, TrialSpec
from .api_body import ApiBody
from .arrangement import arrange_bodies
from .device.generator import generate_device_tests, select_tested_form
from .draft import DraftResult
from .executor import SnippetEnvironment, run_in_isolation
from .feedback.scoring import score_test_file
from .file_docstring import describe_purpose
from .formatter import format_draft, format_test_file
from .host_facts import generate_host_tests
from .inputs.recipes import Recipes
from .live_api import LiveApi, parse_function
from .mutation import get_rejection_reasons
from .operators.generator import generate_operator_file
from .refinement.pipeline import refine_cases
from .scenarios import ScenarioGenerator
from .suite import SuiteBuilder
from .trial import merge_traces, trace_call

MAX_TRIAL_COUNT = 6
_STORED_CASE_FIELDS = ("scenario", "subject", "checks", "faults", "origin")

SpecializedGenerator = Callable[[LiveApi, Recipes, SnippetEnvironment], Optional[DraftResult]]
SPECIALIZED_GENERATORS: tuple[SpecializedGenerator, ...] = (generate_device_tests,)
"""The generators that precede the exclusion rules, in order. Each returns None for an API that it does not handle."""


def _find_exclusion_rule(api: LiveApi, recipes: Recipes) -> str | None:
    """Return the recipe rule that excludes `api`, by its given name or the name where it is defined, or None."""
    module_name = getattr(api.owner_class or api.callee, "__module__", "")
    class_prefix = f"{api.owner_class.__name__}." if api.owner_class else ""
    names = (api.name, f"{module_name}.{class_prefix}{api.short_name}")
    rules = ("never_call", "needs_device", "of_host")
    return next((rule for rule in rules for name in names if recipes.matches_rule(rule, name)), None)


def find_operators(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, spec: TrialSpec, device_type: str
) -> GenerationResult:
    """Run candidate calls of `api` with tensors on `device_type`, and return their merged traces.

    It traces the first valid call, and up to `MAX_TRIAL_COUNT` while any of the `open_lines` of `spec` has not run. The
    result is empty if no call works, or if `api` matches the rule `never_call` or `needs_device`.
    """
    if _find_exclusion_rule(api, recipes) not in (None, "of_host"):
        return {}
    generator = ScenarioGenerator(api, recipes, environment, [], [])
    for calls in generator.iter_call_groups():
        traces: list[GenerationResult] = []
        for call in generator.find_valid_calls(calls, MAX_TRIAL_COUNT if spec["open_lines"] else 1):
            traces += run_in_isolation(trace_call, environment, call, spec, device_type)
            merged = merge_traces(traces)
            if merged["operators"] or (traces and set(merged["executed_lines"]).issuperset(spec["open_lines"])):
                break
        if traces:
            return merge_traces(traces)
    return {}


def generate_operator_tests(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, job: GenerationSpec, device_type: str
) -> GenerationResult:
    """Return the differential test file of `api` for `job`, validated on `device_type`.

    The result is empty if a rule excludes `api`, if it is not a tensor operator, or if none of its calls can be tested.
    """
    if _find_exclusion_rule(api, recipes):
        return {}
    result = generate_operator_file(api, recipes, environment, job, device_type)
    return add_authored_tests(api, environment, "", result) if result else {}


def generate_test_file(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, job: GenerationSpec
) -> DraftResult:
    """Generate and select the test cases for `api` from the `calls` and `gaps` of `job`, and format a file.

    Returns:
        The file, its cases, the reasons for the `dropped` cases and, unless `job` is brief, its `body_score`. Instead
        an `obstacle` if a rule excludes `api`, or if no case other than those for errors and empty inputs passes
        mutation testing. The first result of `SPECIALIZED_GENERATORS` takes precedence over both.
    """
    for generate_specialized in SPECIALIZED_GENERATORS:
        if (result := generate_specialized(api, recipes, environment)) is not None:
            return result
    if (rule := _find_exclusion_rule(api, recipes)) and not (rule == "needs_device" and recipes.is_tested_on_cpu(api)):
        host_tests = generate_host_tests(api, recipes, environment) if rule == "of_host" else None
        return host_tests or {"obstacle": rule}
    generator = ScenarioGenerator(api, recipes, environment, job["calls"], job["gaps"])
    suite = SuiteBuilder(generator)
    cases = refine_cases(generator, suite.body, suite.build_cases(job["is_brief"]), job["is_brief"])
    if not cases:
        failure = _diagnose_failure(generator, suite.dropped)
        initializer = getattr(api.owner_class, "__init__", None)
        return {**failure, "needs_accelerator": _needs_accelerator(recipes, suite.body, initializer)}
    bodies, failures = arrange_bodies(api, recipes, environment, cases)
    cases = {name: case for name, case in cases.items() if name not in failures}
    purpose = describe_purpose(list(cases.values()), job["gaps"], api.is_abstract)
    code = format_test_file(api.name, environment, bodies, purpose)
    entries = [{"name": name, **{key: getattr(cases[name], key) for key in _STORED_CASE_FIELDS}} for name in cases]
    parts: DraftResult = {"bodies": bodies, "purpose": purpose, "is_abstract": api.is_abstract}
    parts["needs_accelerator"] = _needs_accelerator(recipes, suite.body)
    if not job["is_brief"]:
        parts["body_score"] = score_test_file(suite.body, environment, code, list(cases))
    return {"code": code, "cases": entries, "dropped": suite.dropped | failures, "is_brief": job["is_brief"], **parts}


def _needs_accelerator(recipes: Recipes, body: ApiBody, initializer: Any = None) -> bool:
    """Return whether the API's own functions of `body`, or the `initializer` of its class, use the accelerator."""
    trees = [*(item.nodes[0] for item in body.functions[: body.own_count]), parse_function(initializer)]
    calls = (node for tree in filter(None, trees) for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(recipes.matches_rule("needs_accelerator", ast.unparse(call)) for call in calls)


def check_authored_tests(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, spec: MutationTestSpec
) -> GenerationResult:
    """Return the `doubts` about the tests of `spec`, and any requested `body_score` unless `api` is never called.

    A device API is mutated in the form that the tests call. The NPU form has no score, since it is a stand-in here.
    """
    tested_api = select_tested_form(api, spec["code"])
    result: GenerationResult = {
        "doubts": get_rejection_reasons(tested_api, recipes, environment, spec["code"], spec["faults"])
    }
    # A mutant of a `never_call` API could connect to another address.
    if spec["measures_score"] and _find_exclusion_rule(api, recipes) != "never_call" and tested_api.name == api.name:
        result["body_score"] = score_test_file(ApiBody(api), environment, spec["code"], list(spec["faults"]))
    return result


def _diagnose_failure(generator: ScenarioGenerator, dropped: dict[str, str]) -> DraftResult:
    """Return the `obstacle`, and any `detail` or the `dropped` cases, that explain why `generator` produced no case."""
    if generator.basic_call:
        return {"obstacle": "unproven", "dropped": dropped}
    if getattr(generator.api.raw_object, "__isabstractmethod__", False):
        return {"obstacle": "abstract"}
    if generator.valid_calls:
        return {"obstacle": "nothing_seen"}
    if generator.call_generator.has_receiver and not generator.call_generator.receiver_setups:
        return {"obstacle": "no_receiver"}
    if parameter_name := generator.call_generator.find_missing_argument():
        return {"obstacle": "no_argument", "detail": parameter_name}
    return {"obstacle": "no_call", "detail": next((failure.message for failure in generator.failures), "")[:200]}


def add_authored_tests(
    api: LiveApi, environment: SnippetEnvironment, source: str, result: DraftResult
) -> GenerationResult:
    """Return `result`, of `generate_test_file`, with the author's `def test_...(self)` functions in `source` added.

    An authored test replaces a generated one of the same name. Other statements of `source` precede the test class. The
    parts of the file move to the `draft` of `result`, which is returned if `source` has no test.
    """
    lines, tests, imports, definitions = source.split("\n"), {}, [], []
    for node in ast.parse(source).body:
        first_line = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
        text = "\n".join(lines[first_line - 1 : node.end_lineno])
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
            tests[node.name] = text
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            imports.append(ast.unparse(node))
        else:
            definitions.append(f"\n\n{text}" if isinstance(node, (ast.FunctionDef, ast.ClassDef)) else text)
    draft: DraftResult = {"purpose": "The cases check what the API does.", **result}
    result["draft"] = {"parts": dict(draft), "source": source, "helper_sources": environment.helper_sources}
    result.pop("bodies", None)
    result.pop("purpose", None)
    result.pop("preamble", None)
    result.pop("imports", None)
    if not tests:
        return result
    draft["bodies"] = bodies = {name: body for name, body in draft.get("bodies", {}).items() if name not in tests}
    code = format_draft(api.name, environment, draft, list(tests.values()), "\n".join(definitions).strip(), imports)
    cases = [case for case in result.get("cases", ()) if case["name"] in bodies]
    cases += ({"name": name, "scenario": "authored", "checks": (), "origin": "author"} for name in tests)
    extended: GenerationResult = {"code": code, "cases": cases, "dropped": result.get("dropped", {})}
    extended["draft"], extended["is_brief"] = result["draft"], result.get("is_brief", False)
    if "operator_table" in result:
        extended["operator_table"] = result["operator_table"]
    return extended


def extend_draft(api: LiveApi, environment: SnippetEnvironment, draft: dict[str, Any], source: str) -> GenerationResult:
    """Return the file of `draft`, from an earlier `add_authored_tests`, with the author's tests in `source` added."""
    environment.helper_sources.update(draft["helper_sources"])
    return add_authored_tests(api, environment, f"{draft['source']}\n{source}", draft["parts"])
