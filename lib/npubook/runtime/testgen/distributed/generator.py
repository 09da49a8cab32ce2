"""The entry points for APIs that need two ranks or a server: generate a test file, and check an edited one."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import itertools
import os
import re
import shutil
import sys
import unittest
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

from ...protocol import GenerationResult, GenerationSpec, MutationTestSpec
from .. import generator as general
from ..draft import DraftResult
from ..executor import TORCH_DOTTED_NAME, SnippetEnvironment, import_module_prefix
from ..inputs.recipes import Recipes
from ..live_api import LiveApi
from ..setup_search.instances import INIT_PROCESS_GROUP
from . import harness, inputs
from .calls import Call, CallBuilder, Snippet
from .cases import Case, build_case, build_error_case, group_cases
from .observation import Observation, observe_snippet
from .sandbox import Report, run_in_sandbox
from .validation import FileValidator

ETCD_INSTALL_COMMAND = "pip install python-etcd && conda install -c conda-forge 'etcd<3.6'"
MAX_METHOD_CASE_COUNT = 2
_DISTRIBUTED_NAME = re.compile(r"torch\.(distributed|_C\._distributed_c10d|nn\.parallel|utils\.data)\.")
_PURPOSES = {
    "": "The cases run on two ranks with different inputs, over HCCL on NPUs and over gloo on CPU.",
    "mixed": "Some cases run in one process, and the others on two ranks, over HCCL on NPUs and over gloo on CPU.",
    "tcp": "The cases use a TCPStore server that listens on 127.0.0.1.",
    "etcd": "The cases use an etcd server that listens on localhost.",
    "workers": "The cases load batches in real worker processes.",
    "fake": "The cases use an in-memory etcd client, so they show nothing about a real etcd server.",
}


def uses_harness(code: str) -> bool:
    """Return whether the test file `code` starts ranks, workers or a server with the helpers of this package."""
    names = (harness.RANK_LAUNCHER, "start_tcp_store", "connect_to_etcd", "make_worker_loader")
    return any(f"def {name}(" in code for name in names) or f"class {harness.FAKE_ETCD_CLIENT}:" in code


def check_authored_tests(api: LiveApi, environment: SnippetEnvironment, spec: MutationTestSpec) -> GenerationResult:
    """Return the `doubts` about the tests of `spec`, whose file uses the harness, and their `body_score`."""
    validator = FileValidator(api, environment, spec["code"])
    doubts = validator.get_rejection_reasons(spec["faults"])
    return {"doubts": doubts, "body_score": validator.score_tests(list(spec["faults"]))}


def generate_test_file(
    api: LiveApi, recipes: Recipes, environment: SnippetEnvironment, job: GenerationSpec
) -> GenerationResult | None:
    """Return the file of `job` with tests on two ranks or a server, or None if `api` needs no such test.

    If no such test is found, the result is that of the general generator. If etcd is missing and the API has no
    in-memory client, it is the obstacle `needs_server`.
    """
    if not (_DISTRIBUTED_NAME.match(api.name) and sys.platform == "linux" and torch.distributed.is_available()):
        return None
    if re.search(inputs.EXCLUDED_APIS, api.name) or not (builder := CallBuilder(api)).is_applicable:
        return None
    if not _select_server(builder):
        obstacle: DraftResult = {"obstacle": "needs_server", "detail": ETCD_INSTALL_COMMAND}
        return general.add_authored_tests(api, environment, "", obstacle)
    cases = _find_cases(builder)
    if builder.server and builder.is_member:
        prefix = f"test_{api.short_name.strip('_')}_"
        cases = {prefix + name.removeprefix("test_"): case for name, case in cases.items()}
    cases = cases | _find_method_cases(api) | _find_dependent_cases(builder) if builder.server else group_cases(cases)
    draft = _generate_single_process_draft(builder, recipes, environment, job) if cases else {}
    draft["purpose"] = _PURPOSES["mixed" if draft else builder.server]

    def format_file() -> GenerationResult:
        """Return the file with `cases`."""
        tests = (harness.format_test(name, case.lines, not builder.server) for name, case in cases.items())
        source = harness.format_source(tests)
        return general.add_authored_tests(api, environment, source, draft.copy())

    validator = FileValidator(api, environment, format_file().get("code", ""))
    dropped = validator.get_rejection_reasons({name: case.faults for name, case in cases.items()})
    cases = {name: case for name, case in cases.items() if name not in dropped}
    if all(case.scenario in ("raises", "non_member") for case in cases.values()):
        draft = general.generate_test_file(api, recipes, environment, job)
        if draft.get("obstacle") == "never_call":  # it was called here, with known arguments
            draft = {"obstacle": "unproven" if dropped else "no_call", "dropped": dropped}
        return general.add_authored_tests(api, environment, "", draft)
    result = format_file()
    for entry in result["cases"]:
        if case := cases.get(entry["name"]):
            entry.update(
                {key: getattr(case, key) for key in ("scenario", "subject", "checks", "faults")}, origin="recipe"
            )
    result["dropped"] = dropped
    result["body_score"] = validator.score_tests([entry["name"] for entry in result["cases"]])
    return result


def _generate_single_process_draft(
    builder: CallBuilder, recipes: Recipes, environment: SnippetEnvironment, job: GenerationSpec
) -> DraftResult:
    """Return the general generator's tests and their cases, if the API of `builder` also works without ranks.

    Tests that start a gloo group are left out: the two-rank tests use the device's own backend.
    """
    is_supported = any(item.name == inputs.SINGLE_PROCESS_PARAMETER for item in builder.parameters)
    draft = general.generate_test_file(builder.api, recipes, environment, job) if is_supported else {}
    bodies = draft.get("bodies", {})
    starters = [f"self.{name}(" for name, body in bodies.items() if INIT_PROCESS_GROUP in body]
    bodies = {
        name: body
        for name, body in bodies.items()
        if not any(starter in "".join(body) for starter in (INIT_PROCESS_GROUP, *starters))
    }
    cases = [case for case in draft.get("cases", ()) if case["name"] in bodies]
    return {"bodies": bodies, "cases": cases} if cases else {}


def _select_server(builder: CallBuilder) -> bool:
    """Return whether the calls of `builder` can run. If they need etcd and it is missing, switch to a fake client."""
    has_program = shutil.which(os.environ.get("TORCHELASTIC_ETCD_BINARY_PATH", "etcd"))
    is_installed = builder.server != "etcd" or (has_program and importlib.util.find_spec("etcd"))
    return bool(is_installed) or builder.use_fake_server()


def _find_method_cases(api: LiveApi) -> dict[str, Case]:
    """Return by test name the first cases of each public Python method that the class `api` defines."""
    members = vars(api.callee) if api.is_constructor and not api.owner_class else {}
    cases = {}
    for name in [name for name, member in members.items() if inspect.isfunction(member) and name[0] != "_"]:
        builder = CallBuilder(LiveApi(f"{api.name}.{name}"))
        if builder.is_applicable and _select_server(builder):
            for case in list(_find_cases(builder).values())[:MAX_METHOD_CASE_COUNT]:
                cases[f"test_{name}_{case.name}"] = case._replace(scenario="method", subject=name, faults=("noop",))
    return cases


def _find_dependent_cases(builder: CallBuilder) -> dict[str, Case]:
    """Return by test name the cases of the receiver's `dependent_methods` whose setup calls the API of `builder`."""
    api, cases = builder.api, {}
    is_used = builder.is_member and any(
        f".{api.short_name}(" in "".join(rule.values) for rule in inputs.SERVER_ARGUMENTS
    )
    for name in builder.receiver.dependent_methods if builder.receiver and is_used else ():
        other_builder = CallBuilder(LiveApi(f"{api.parent_name}.{name}"))
        for case in _find_cases(other_builder).values() if _select_server(other_builder) else ():
            if any(f".{api.short_name}(" in line for line in case.lines):  # without the call, it would block
                cases[f"test_{api.short_name}_applies_to_{name}"] = case._replace(faults=())
    return cases


def _find_cases(builder: CallBuilder) -> dict[str, Case]:
    """Try the calls of `builder`, and return by test name the cases that differ in what they observe."""
    for basic in builder.iter_basic_calls():
        ((snippet, observations, _),) = _observe_calls(builder, [basic])
        if observations:
            break
    else:
        return {}
    cases = {f"test_{case.name}": case for case in [build_case(basic, snippet, observations)]}
    seen = [_summarize_behaviour(basic, observations)]
    calls = [*builder.iter_variations(basic), *builder.iter_invalid_calls(basic)]
    for call, (snippet, observations, error) in zip(calls, _observe_calls(builder, calls)):
        # On ranks, the error of a valid call comes from an unsuitable combination of inputs.
        behaviour = error, call.subject if builder.server else ""
        if error and (builder.server or call.scenario == "raises") and behaviour not in seen:
            case = build_error_case(call, snippet, error)
        elif (
            observations
            and call.scenario != "raises"
            and (behaviour := _summarize_behaviour(call, observations)) not in seen
        ):
            case = build_case(call, snippet, observations)
        else:
            continue
        is_unspecified = call.scenario == "non_member" and not re.match("warns|returns_int", case.name)
        if not (is_unspecified or "not_none" in case.faults):
            seen.append(behaviour)
            name = f"test_{case.name}"
            names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
            cases[next(name for name in names if name not in cases)] = case
    return cases


def _summarize_behaviour(call: Call, observations: Sequence[Observation]) -> Any:
    """Return a value that is equal for two calls if a test of the second would add nothing."""
    return call.renamed, [(item.follow_up, item.expected) for item in observations], call.scenario == "non_member"


def _observe_calls(
    builder: CallBuilder, calls: Sequence[Call]
) -> list[tuple[Snippet, list[Observation], tuple[str, str] | None]]:
    """Run `calls`. Return for each its snippet, the observation of each rank if all passed, and a deliberate error."""
    snippets = list(map(builder.build_snippet, calls))
    code = "\n".join([*harness.HELPERS.values(), *(item.setup + "\n" + item.expression for item in snippets)])
    for name in TORCH_DOTTED_NAME.findall(code):  # once, instead of in each rank
        if builder.server in ("etcd", "fake") or "etcd" not in name:
            import_module_prefix(name)
    observed: dict[int, dict[int, Observation]] = {}
    outcomes: dict[int, bool] = {}
    while (start := len(outcomes)) < len(snippets):
        run_trials = functools.partial(_run_trials, dict(list(enumerate(snippets))[start:]), not builder.server)
        for index, rank, item in run_in_sandbox(run_trials, starts_program=builder.server == "etcd"):
            if rank is None:
                outcomes[index] = item
            else:
                observed.setdefault(index, {})[rank] = item
        if len(outcomes) < len(snippets):
            outcomes[len(outcomes)] = False  # it deadlocked
    results = []
    for index, snippet in enumerate(snippets):
        observations = [item for _, item in sorted(observed.get(index, {}).items())]
        error = next((item.error for item in observations if item.error), None)
        results.append((snippet, observations if outcomes[index] else [], error))
    return results


def _run_trials(snippets: dict[int, Snippet], uses_ranks: bool, report: Report) -> None:
    """Run `snippets` as tests. Report `(index, rank, observation)` from each rank, and `(index, None, has_passed)`."""
    namespace: dict[str, Any] = {name: importlib.import_module(name) for name in ("torch", *harness.STDLIB_MODULES)}
    namespace.update(device_type="cpu", TestCase=unittest.TestCase, mock=mock)
    exec("\n".join(harness.HELPERS.values()), namespace)

    def create_test(index: int) -> Any:
        """Return the test method of the snippet `index`."""

        def run_trial(self: unittest.TestCase, rank: int = 0) -> None:
            """Observe the snippet on `rank`."""
            observation = Observation()
            try:
                observe_snippet(snippets[index], {**namespace, "self": self, "rank": rank}, observation)
            finally:
                report((index, rank, observation))

        return (lambda _: namespace[harness.RANK_LAUNCHER](run_trial)) if uses_ranks else run_trial

    test_class: Any = type("Trials", (unittest.TestCase,), {f"test_{index}": create_test(index) for index in snippets})
    for index in snippets:
        report((index, None, test_class(f"test_{index}").run(unittest.TestResult()).wasSuccessful()))
    test_class.doClassCleanups()
