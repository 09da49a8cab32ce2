"""Task: for each API, trace the operators that it calls, generate its test file, or run mutation tests.

torch is imported once. Each API gets a forked process, which forks again for any code that calls the API.
"""

import contextlib
import functools
import importlib
import os
import signal
import sys
import warnings

import torch

from .. import audit_hook, isolation
from ..device_names import get_backend_name
from ..introspection import TORCH_IMPORTED_MODULES, format_root_cause
from ..preloading import preload_lazy_state
from ..protocol import GENERATE_TESTS, GenerationRequest, GenerationResult, GenerationSpec, TaskContext

if not TORCH_IMPORTED_MODULES:
    TORCH_IMPORTED_MODULES.update(sys.modules)
_TABLE_MODULES = ("common_methods_invocations", "common_modules", "common_optimizers")
JOB_TIMEOUT_SECONDS = 900
"""A safety net. No other wall-clock time decides a result."""


def run_job(request: GenerationRequest, job: GenerationSpec) -> GenerationResult:
    """Limit the resources of this process, and return the result of `job`.

    The result is the `not_found` obstacle if the API or the recipes fail to load. Otherwise it is the traced operators
    with `only_operators`, the `doubts` and `body_score` of a `mutation_test`, the file of a `draft` with the authored
    tests added, or else the generated test file.
    """
    from ..testgen import generator
    from ..testgen.distributed import generator as distributed
    from ..testgen.executor import SnippetEnvironment
    from ..testgen.inputs.recipes import Recipes
    from ..testgen.live_api import LiveApi

    isolation.limit_resources()
    try:
        api, recipes = LiveApi(job["api"]), Recipes(request["recipes"], job["test_directory"])
    except Exception as error:
        return {"obstacle": "not_found", "detail": format_root_cause(error)}
    environment = SnippetEnvironment(recipes.data["helpers"])
    device_type = "cpu" if request["device"] == "cpu" else get_backend_name(request["device"])
    if job["draft"]:
        return generator.extend_draft(api, environment, job["draft"], job["authored_tests"])
    if job["is_operator_job"]:
        return generator.generate_operator_tests(api, recipes, environment, job, device_type)
    if request["only_operators"]:
        return generator.find_operators(api, recipes, environment, job["trial"], device_type)
    if spec := job["mutation_test"]:
        if distributed.uses_harness(spec["code"]):
            return distributed.check_authored_tests(api, environment, spec)
        return generator.check_authored_tests(api, recipes, environment, spec)
    if distributed_result := distributed.generate_test_file(api, recipes, environment, job):
        return distributed_result
    result = generator.generate_test_file(api, recipes, environment, job)
    return generator.add_authored_tests(api, environment, "", result)


@GENERATE_TESTS.check_handler
def main(request: GenerationRequest, context: TaskContext[dict[str, GenerationResult]]) -> None:
    """Report the result of each job. A job that crashes has none.

    That of a job which exceeds `JOB_TIMEOUT_SECONDS` or is killed, as for lack of memory, is the obstacle `unfinished`.
    """
    torch.set_num_threads(1)
    audit_hook.install_hook()
    for name in ("MASTER_ADDR", "MASTER_PORT"):  # with them, an API could start a process group by itself
        os.environ.pop(name, None)
    if not request["only_operators"]:
        preload_lazy_state()
        needs_inputs = not all(job["mutation_test"] or job["draft"] for job in request["jobs"])
        for name in _TABLE_MODULES if needs_inputs and len(request["jobs"]) > 1 else ():
            with contextlib.suppress(ImportError):
                importlib.import_module(f"torch.testing._internal.{name}")
    if request["device"] == "cpu":
        isolation.hide_accelerator()
    warnings.simplefilter("ignore")
    isolation.discard_output(1)

    def report_result(job: GenerationSpec) -> None:
        """Run `job`, and report its result under its API name."""
        context.report({job["api"]: run_job(request, job)})

    for job in request["jobs"]:
        exit_code = isolation.run_in_child(functools.partial(report_result, job), JOB_TIMEOUT_SECONDS)
        if -exit_code in (signal.SIGALRM, signal.SIGKILL):
            context.report({job["api"]: {"obstacle": "unfinished"}})
