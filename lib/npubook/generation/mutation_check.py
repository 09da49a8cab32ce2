"""Mutation testing of the tests that the author wrote or edited.

The tests stay in the file regardless of the result.
"""

import ast
import re
from collections.abc import Callable

from npubook.generation.client import GenerationJob, run_generation_jobs
from npubook.generation.test_parser import get_case_names, is_selected, parse_tests
from npubook.model.plan import BodyScore, GeneratedScript
from npubook.runtime.launcher.devices import DeviceSelection
from npubook.runtime.protocol import MutationTestSpec
from npubook.util.python_ast import PARSE_ERRORS, parse_module
from npubook.workspace.fingerprints import Fingerprints
from npubook.workspace.interpreter import Interpreter

UNFINISHED_DOUBT = "fails"
"""The doubt about a test whose job gave no result. Any other failure has a detail."""


def _select_faults(test_dump: str) -> tuple[str, ...]:
    """Return the mutations that the test with the AST dump `test_dump` must detect.

    A comparison of two calls can detect only a mutation of one of them.
    """
    if "attr='compare_with_cpu'" in test_dump:
        return ("wrong_once",)
    return ("noop",) if re.search("assertRaises|attr='run_seeded'", test_dump) else ("noop", "wrong")


def run_mutation_tests(
    interpreter: Interpreter,
    api: str,
    script: GeneratedScript,
    select_rehearsal_device: Callable[[], DeviceSelection],
    fingerprints: Fingerprints | None = None,
) -> GeneratedScript:
    """Run the author's tests in `script` against mutants of `api`, and return `script` with the results.

    Each such case without `faults` gets either `faults` or an entry in `doubts`, and `body_score` is measured for
    all tests. If such a case fails on the CPU, the tests are run on the device that `select_rehearsal_device` returns,
    which may set `needs_npu`. With the `fingerprints` of the interpreter's version, runs without a failure are cached.
    """
    authored_cases = [case for case in script.cases if script.original or case.origin == "author"]
    pending_cases = {case.name for case in authored_cases if not case.faults}
    tests = parse_tests(script.code)[0]
    case_names = get_case_names([name for name in tests if not script.original or is_selected(name, script.selection)])
    faults = {name: _select_faults(tests[name]) for name, case_name in case_names.items() if case_name in pending_cases}
    # A mutant of the source changes the CPU's result too, so a table of differential cases cannot be scored.
    measures_score = script.unedited.operator_table is None
    if not faults and (script.body_score or not authored_cases or not measures_score):
        return script

    def run_on_device(device: DeviceSelection) -> tuple[dict[str, str], BodyScore | None]:
        """Mutation-test the script on `device`. Return the problem with each pending test that has one, and the score.

        If the job does not finish or reports an obstacle, every pending test has the problem `UNFINISHED_DOUBT`.
        """
        all_faults = {name: faults.get(name, ()) for name in case_names if measures_score or name in faults}
        spec = MutationTestSpec(code=script.code, faults=all_faults, measures_score=measures_score)
        job = GenerationJob(api, mutation_test=spec)
        reply = run_generation_jobs(interpreter, [job], device, fingerprints=fingerprints).get(api)
        if not reply or "obstacle" in reply:
            return dict.fromkeys(faults, UNFINISHED_DOUBT), None
        score = BodyScore.model_validate(reply["body_score"]) if "body_score" in reply else None
        return {name: doubt for name, doubt in reply["doubts"].items() if name in faults}, score

    doubts, body_score = run_on_device(DeviceSelection("cpu"))
    failing_tests = [name for name, doubt in doubts.items() if doubt.startswith("fails")]
    needs_npu = bool(failing_tests) and references_npu(script.code)
    if (failing_tests or script.needs_npu) and not (device := select_rehearsal_device()).problem:
        rehearsal_doubts, rehearsal_score = run_on_device(device)
        needs_npu |= any(not rehearsal_doubts.get(name, "").startswith("fails") for name in failing_tests)
        if needs_npu:
            doubts = {name: doubt for name, doubt in doubts.items() if name not in failing_tests}
            doubts |= {name: doubt for name, doubt in rehearsal_doubts.items() if name in failing_tests}
        body_score = rehearsal_score if needs_npu or script.needs_npu else body_score
    doubts = {case_names[name]: doubt for name, doubt in doubts.items()}
    detected_faults = {case_names[name]: kinds for name, kinds in faults.items() if case_names[name] not in doubts}
    cases = tuple(case.copy_with(faults=detected_faults.get(case.name, case.faults)) for case in script.cases)
    return script.copy_with(cases=cases, doubts=doubts, body_score=body_score, needs_npu=needs_npu or script.needs_npu)


def references_npu(code: str) -> bool:
    """Return whether `code` imports torch_npu, or names the NPU as an attribute or a device string."""
    try:
        nodes = ast.walk(parse_module(code))
    except PARSE_ERRORS:
        return False
    fields = (getattr(node, field, None) for node in nodes for field in ("attr", "value", "module", "name"))
    return any(isinstance(text, str) and re.fullmatch(r"npu(:\d+)?|torch_npu[\w.]*", text) for text in fields)
