"""The client of the test generator, which runs in a version's interpreter: operator traces and test scripts."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from npubook.errors import NpubookError
from npubook.execution.runner import count_required_cards, select_requested_device
from npubook.generation.pruning import remove_tests
from npubook.generation.result_cache import build_result_key, is_result_cacheable
from npubook.model.api_forecast import ApiForecast
from npubook.model.names import ApiName
from npubook.model.plan import BodyScore, GeneratedScript
from npubook.model.search import SearchResult
from npubook.runtime import protocol
from npubook.runtime.device_apis import is_device_api
from npubook.runtime.identifiers import to_snake_case
from npubook.runtime.launcher.devices import DeviceSelection, RehearsalOptions
from npubook.runtime.operator_apis import may_be_tensor_operator
from npubook.runtime.protocol import GenerationRequest, GenerationResult, GenerationSpec, MutationTestSpec, TrialSpec
from npubook.storage.cache.store import load_entry, save_entry
from npubook.util import lint
from npubook.util.redaction import redact_text
from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.trees import Tree, ensure_test_directory

TIMEOUT_SECONDS_PER_API = 910
_UNFINISHED_RESULT = GenerationResult(obstacle="unfinished")
_TEST_DEFINITION = re.compile(r"(?m)^def\s+(test\w*)")
_GAP_KEYWORDS = {"empty": "empty", "view": "slice", "dtype": "integers"}
"""For a kind of scenario in the coverage matrix, the keyword in the names of the generated scenarios that cover it."""
_EXISTENCE_TEST_TEMPLATE = '''\
"""Checks only that the name {api} exists."""

import pkgutil

from torch.testing._internal.common_utils import TestCase, run_tests


class TestName(TestCase):

    def test_name_exists(self):
        self.assertTrue(hasattr(pkgutil.resolve_name("{parent}"), "{name}"))


if __name__ == "__main__":
    run_tests()
'''


@dataclass(frozen=True)
class GenerationJob:
    """The input of the test generator for one API."""

    api: str
    calls: list[dict[str, Any]] = field(default_factory=list)
    """The serialized `ObservedCall`s of upstream tests, from which inputs are built."""
    gaps: list[str] = field(default_factory=list)
    """Keywords of the scenarios that upstream tests do not cover."""
    authored_tests: str = ""
    """The source of the author's own test functions, to add to the generated file."""
    test_directory: str = ""
    """The directory of the upstream tests, from which setups are carved. Empty if the version has none."""
    mutation_test: MutationTestSpec | None = None
    """Run mutation tests on this file instead of generating one."""
    trial: TrialSpec = field(
        default_factory=lambda: TrialSpec(open_lines=[], callback_lines=[], excludes_callees=False)
    )
    """The lines to watch when only operators are traced."""
    is_brief: bool = False
    """Stop the search after simple inputs, if they test a result or an effect and leave few source mutants."""
    is_operator_job: bool = False
    """Generate a table of differential cases if the API is a tensor operator or a module, and otherwise nothing."""
    refused_dtypes: tuple[str, ...] = ()
    """The dtypes that the forecast refuses, which an operator's table omits if no device can emulate the forecast."""
    excluded_dtypes: tuple[str, ...] = ()
    """The dtypes to remove from an operator's table of cases, by their names in torch."""
    excluded_cases: tuple[str, ...] = ()
    """The names of the cases to remove from an operator's table."""
    draft: dict[str, Any] | None = None
    """Add `authored_tests` to this `draft` of an earlier result instead of generating a file."""

    @classmethod
    def from_search(cls, api: str, search: SearchResult | None, authored_tests: str = "") -> "GenerationJob":
        """Build the job for `api` with the observed calls and the uncovered scenarios of `search`."""
        if search is None:
            return cls(api, authored_tests=authored_tests)
        uncovered = (scenario for scenario in search.scenarios if not scenario.tests)
        gaps = [keyword for scenario in uncovered if (keyword := _GAP_KEYWORDS.get(scenario.kind, scenario.subject))]
        gaps += ["dedicated"] * any((item.kind, item.state) == ("dedicated", "missing") for item in search.scenarios)
        return cls(api, [call.model_dump() for call in search.calls], gaps, authored_tests)

    def with_test_tree(self, tests: Tree | None) -> "GenerationJob":
        """Return a copy whose `test_directory` holds the upstream test tree `tests`, or this job if that is None."""
        return replace(self, test_directory=str(ensure_test_directory(tests))) if tests else self

    def with_forecast(self, forecast: ApiForecast | None, family: str | None) -> "GenerationJob":
        """Return a copy whose `refused_dtypes` are those of `forecast` for `family`, if it covers the whole API."""
        if not (forecast and family and forecast.covers_api):
            return self
        return replace(self, refused_dtypes=tuple(forecast.list_dtypes(family, "refused")))

    def to_spec(self) -> GenerationSpec:
        """Convert the job to the form that is sent to the runtime."""
        return GenerationSpec(
            api=self.api,
            calls=self.calls,
            gaps=self.gaps,
            authored_tests=self.authored_tests,
            test_directory=self.test_directory,
            mutation_test=self.mutation_test,
            trial=self.trial,
            is_brief=self.is_brief,
            is_operator_job=self.is_operator_job,
            refused_dtypes=list(self.refused_dtypes),
            excluded_dtypes=list(self.excluded_dtypes),
            excluded_cases=list(self.excluded_cases),
            draft=self.draft,
        )


JobRunner = Callable[[Sequence[GenerationJob], DeviceSelection], dict[str, GenerationResult]]
"""`run_generation_jobs` for one interpreter."""


@functools.cache
def load_recipes() -> Any:
    """Load `recipes.yaml`, the generator's rules for building inputs and excluding APIs."""
    return yaml.load(Path(__file__).with_name("recipes.yaml").read_bytes(), yaml.CSafeLoader)


def run_generation_jobs(
    interpreter: Interpreter,
    jobs: Sequence[GenerationJob],
    selection: DeviceSelection,
    only_operators: bool = False,
    fingerprints: Fingerprints | None = None,
) -> dict[str, GenerationResult]:
    """Run `jobs` on the device of `selection`, and return the redacted result of each API whose job did not crash.

    With `only_operators`, only trace the operators that each API calls. With the `fingerprints` of the interpreter's
    version, results are cached. Raises `NpubookError` if the task fails.
    """
    task = protocol.TRACE_OPERATORS if only_operators else protocol.GENERATE_TESTS
    specs = {job.api: job.to_spec() for job in jobs}
    keys = {api: build_result_key(specs[api], task.name, selection, fingerprints) for api in specs if fingerprints}
    results = {api: result for api, key in keys.items() if (result := load_entry(key)) is not None}
    if not (pending := [spec for api, spec in specs.items() if api not in results]):
        return results
    request = GenerationRequest(
        recipes=load_recipes(), jobs=pending, only_operators=only_operators, device=selection.device
    )
    reply = interpreter.run_task(task, request, 60 + TIMEOUT_SECONDS_PER_API * len(pending), selection.variables)
    if reply.problem:
        raise NpubookError(f"the test generator in {interpreter.python} failed: {reply.problem}")
    placeholders = {reply.scratch: "<scratch>"}
    for api, result in reply.data.items():
        result["detail"] = redact_text(result.get("detail", ""), placeholders)
        for reasons in (result.setdefault("dropped", {}), result.setdefault("doubts", {})):
            reasons.update({name: redact_text(text, placeholders) for name, text in reasons.items()})
        if api in keys and is_result_cacheable(result):
            save_entry(keys[api], result)
    return results | reply.data


def _generate_files(
    run_jobs: JobRunner, jobs: Sequence[GenerationJob], selection: DeviceSelection
) -> dict[str, GenerationResult]:
    """Return the results of `jobs`. A second job adds any authored tests, so that the first is cached without them."""
    results = run_jobs([replace(job, authored_tests="") for job in jobs], selection)
    additions = [
        GenerationJob(job.api, authored_tests=job.authored_tests, draft=draft)
        for job in jobs
        if _TEST_DEFINITION.search(job.authored_tests) and (draft := results.get(job.api, {}).get("draft"))
    ]
    extended_results = run_jobs(additions, selection)
    for job in additions:
        result, extended = results[job.api], extended_results.get(job.api, _UNFINISHED_RESULT)
        authored_names = _TEST_DEFINITION.findall(job.authored_tests)
        generated = {case["name"]: case for case in result.get("cases", ()) if case["name"] not in authored_names}
        cases = [generated.get(case["name"], case) for case in extended.get("cases", ())]
        results[job.api] = {**extended, "cases": cases, "dropped": result["dropped"]}
        results[job.api]["needs_accelerator"] = result.get("needs_accelerator", False)
    return results


def _generate_device_results(
    run_jobs: JobRunner, jobs: Sequence[GenerationJob], select_device: Callable[[], DeviceSelection]
) -> dict[str, GenerationResult]:
    """Run those of `jobs` that are for device APIs on the rehearsal device.

    Return the results that test invariants or are unfinished.
    """
    device_jobs = [job for job in jobs if is_device_api(job.api)]
    if not device_jobs or (selection := select_device()).problem:
        return {}
    return {
        api: result
        for api, result in _generate_files(run_jobs, device_jobs, selection).items()
        if _is_unfinished(result) or "invariant" in (case["origin"] for case in result.get("cases", ()))
    }


def _generate_operator_results(
    run_jobs: JobRunner, jobs: Sequence[GenerationJob], select_device: Callable[[], DeviceSelection]
) -> dict[str, GenerationResult]:
    """Return the results of those of `jobs` that are for tensor operators, validated on the rehearsal device if any."""
    jobs = [
        replace(job, is_operator_job=True, is_brief=False, gaps=[], test_directory="")
        for job in jobs
        if may_be_tensor_operator(job.api)
    ]
    if not jobs:
        return {}
    selection = select_device()
    if selection.problem:
        selection = DeviceSelection("cpu")
    elif not selection.emulated_family:  # torch_npu's own limits need no forecast, and are those of every family
        variables = {name: value for name, value in RehearsalOptions(family="A2").variables.items() if value}
        selection = replace(selection, variables={**selection.variables, **variables})
    results = _generate_files(run_jobs, jobs, selection)
    return {api: result for api, result in results.items() if "code" in result or _is_unfinished(result)}


def _is_unfinished(result: GenerationResult) -> bool:
    """Return whether the job of `result` timed out or was killed, so that another run may give another result."""
    return result.get("obstacle") == "unfinished"


def _build_script(api: ApiName, result: GenerationResult, needs_npu: bool) -> GeneratedScript:
    """Return the formatted script of `result`, or one that only checks that the name `api` exists if it has none."""
    if "code" in result:
        code = lint.format_code(lint.fix_new_violations(result["code"]))
        fields = {"code": code, "strength": "behaviour", "on_device": _uses_device(code), "needs_npu": needs_npu}
    else:
        code = _EXISTENCE_TEST_TEMPLATE.format(api=api, parent=api.parent, name=api.short_name)
        fields = {"code": code, "strength": "exists", "on_device": False, "cases": ()}
    stored_fields = {name: value for name, value in result.items() if name not in ("draft", "needs_accelerator")}
    return GeneratedScript.model_validate({**stored_fields, **fields, "name": get_test_file_name(api)})


def _uses_device(code: str) -> bool:
    """Return whether the generated file `code` selects a device."""
    return "\ndevice_type = " in code


def _run_cases(
    interpreter: Interpreter, scripts: Mapping[str, GeneratedScript], selection: DeviceSelection, measures_score: bool
) -> dict[str, GenerationResult]:
    """Run the cases of `scripts`, by API, on the device of `selection`. The `doubts` of a result are their problems."""
    jobs = []
    for api, script in scripts.items():
        faults = {case.name: () for case in script.cases}
        spec = MutationTestSpec(code=script.code, faults=faults, measures_score=measures_score)
        jobs.append(GenerationJob(api, mutation_test=spec))
    return run_generation_jobs(interpreter, jobs, selection)


def drop_failed_cases(script: GeneratedScript, problems: Mapping[str, str]) -> GeneratedScript:
    """Return `script`, unscored, without the generated cases that `problems` reports as failed.

    It is returned as it is if there are none, or if only cases for errors and messages would remain.
    """
    names = {case.name for case in script.cases if case.origin != "author"}
    failures = {name: text for name, text in problems.items() if name in names and text.startswith("fails")}
    cases = tuple(case for case in script.cases if case.name not in failures)
    if not failures or all(case.scenario in ("raises", "message") for case in cases):
        return script
    code = remove_tests(script.code, failures)
    changes = {"code": code, "cases": cases, "on_device": _uses_device(code), "dropped": script.dropped | failures}
    return script.copy_with(body_score=None, **changes)


def validate_on_device(
    interpreter: Interpreter, scripts: Mapping[str, GeneratedScript], select_device: Callable[[], DeviceSelection]
) -> dict[str, GeneratedScript]:
    """Run the single-process `scripts` that use a device on the rehearsal device.

    Return those that lose cases, and a script with the obstacle `unfinished` for each whose run was cut short.
    """
    scripts = {api: item for api, item in scripts.items() if item.on_device and count_required_cards(item.code) == 1}
    if not scripts or (selection := select_device()).problem:
        return {}
    results = _run_cases(interpreter, scripts, selection, measures_score=False)
    pruned = {api: drop_failed_cases(scripts[api], result["doubts"]) for api, result in results.items()}
    pruned = {api: script for api, script in pruned.items() if script is not scripts[api]}
    scores = _run_cases(interpreter, pruned, DeviceSelection("cpu"), measures_score=True)
    for api, result in (results | scores).items():
        if _is_unfinished(result):
            pruned[api] = _build_script(ApiName(api), result, needs_npu=False)
        elif "body_score" in result:
            pruned[api] = pruned[api].copy_with(body_score=BodyScore.model_validate(result["body_score"]))
    return pruned


def _select_accelerator_script(
    interpreter: Interpreter, api: str, cpu_script: GeneratedScript, result: GenerationResult, device: DeviceSelection
) -> GeneratedScript:
    """Return the script of `result`, from a search beside the rehearsal `device`, if it is better than `cpu_script`.

    It is if `cpu_script` has no test or fails on `device`, or if it has a test that needs `device` and its first does
    not: that one could pin the stand-in. An unfinished search gives a script with that obstacle.
    """

    def list_failures(script: GeneratedScript, selection: DeviceSelection) -> list[str]:
        """Return the tests of `script` that do not pass on the device of `selection`."""
        results = _run_cases(interpreter, {api: script}, selection, measures_score=False)
        return list(results.get(api, {}).get("doubts", ()))

    script = _build_script(ApiName(api), result, needs_npu=True)
    if "code" not in result:
        return script if _is_unfinished(result) else cpu_script
    if not cpu_script.cases or list_failures(cpu_script, device):
        return script
    failures = list_failures(script, DeviceSelection("cpu"))
    return script if failures and script.cases[0].name not in failures else cpu_script


def generate_scripts(
    interpreter: Interpreter,
    jobs: Sequence[GenerationJob],
    select_rehearsal_device: Callable[[], DeviceSelection] | None = None,
    fingerprints: Fingerprints | None = None,
) -> dict[str, GeneratedScript]:
    """Generate a script for each of `jobs` in `interpreter`, and return the scripts by API.

    Device APIs and tensor operators are generated on the device that `select_rehearsal_device` returns, by default the
    rehearsal device without refused dtypes. The other scripts are generated on the CPU, and lose the cases that fail on
    that device. One whose API uses the accelerator is generated again with that device present.
    A job that gives no test or does not finish gets a script that only checks that the API's name exists.
    With the `fingerprints` of the interpreter's version, results are cached. Raises `NpubookError` if a task fails.
    """
    select_default_device = functools.partial(select_requested_device, interpreter, "rehearsal")
    select_device = functools.cache(select_rehearsal_device or select_default_device)
    run_jobs = functools.partial(run_generation_jobs, interpreter, fingerprints=fingerprints)
    device_results = _generate_device_results(run_jobs, jobs, select_device)
    other_jobs = [job for job in jobs if job.api not in device_results]
    results = device_results | _generate_operator_results(run_jobs, other_jobs, select_device)
    cpu_jobs = [job for job in jobs if job.api not in results]
    results |= _generate_files(run_jobs, cpu_jobs, DeviceSelection("cpu"))
    scripts = {
        job.api: _build_script(ApiName(job.api), results.get(job.api, _UNFINISHED_RESULT), job.api in device_results)
        for job in jobs
    }
    for job in cpu_jobs:
        if results.get(job.api, {}).get("needs_accelerator") and not (device := select_device()).problem:
            result = _generate_files(run_jobs, [job], device).get(job.api, _UNFINISHED_RESULT)
            scripts[job.api] = _select_accelerator_script(interpreter, job.api, scripts[job.api], result, device)
    cpu_scripts = {job.api: scripts[job.api] for job in cpu_jobs if not scripts[job.api].needs_npu}
    return scripts | validate_on_device(interpreter, cpu_scripts, select_device)


def get_test_file_name(api: ApiName) -> str:
    """Return the name of the test file of `api`: `torch.Tensor.add_` gives `test_tensor_add_inplace.py`."""
    suffix = "_inplace" if api.endswith("_") and not api.endswith("__") else ""
    return f"test_{to_snake_case('_'.join(api.parts[1:][-2:]))}{suffix}.py"
