"""Measure how many of the documented device APIs that torch_npu supports get a test that passes.

    python benchmarks/device_tests.py --config npubook.yaml [--npu-config mock.yaml] [--keep DIR] [API ...]

The workspace needs `torch_npu:`, for the support docs. Each generated file runs on the rehearsal device, and with
`--npu-config` also on the NPU of that workspace, which may be torch_npu on the mock of CANN. A file counts if every
test passes and the run is seen to use the device.
"""

import argparse
import re
from pathlib import Path

from npubook.execution.runner import build_script_target, run_target, select_requested_device
from npubook.generation.client import GenerationJob, generate_scripts
from npubook.model.names import encode_api_directory
from npubook.model.plan import GeneratedScript
from npubook.runtime.device_apis import is_device_api
from npubook.workflow.context import BatchContext
from npubook.workspace.interpreter import Interpreter
from npubook.workspace.versions import Workspace

CUDA_BACKEND_API = re.compile(r"torch\.backends\.cuda\.")


def list_supported_apis(workspace: Workspace, version: str) -> list[str]:
    """Return the device APIs, and those of `torch.backends.cuda`, that the docs of `version` mark as supported."""
    entries = BatchContext(workspace).require_support_docs().iter_entries()
    names = {entry.api for entry in entries if entry.version == version and any(entry.support.values())}
    return sorted(name for name in names if is_device_api(name) or CUDA_BACKEND_API.match(name))


def list_passing_apis(
    interpreter: Interpreter, device: str, scripts: dict[str, GeneratedScript], output_directory: Path
) -> list[str]:
    """Run `scripts` on `device`, save the log of each that does not count, and return the APIs of the others."""
    selection, passing_apis = select_requested_device(interpreter, device), []
    for api, script in scripts.items():
        run, log = run_target(interpreter, selection, build_script_target(script, api))
        if run.status == "passed" and run.used_device and run.reach != "cpu" and not run.caveats:
            passing_apis.append(api)
        else:
            print(f"{device}: {api}: {run.status}, reach {run.reach}, caveats {run.caveats}", flush=True)
            (output_directory / f"{encode_api_directory(api)}.{device}.log").write_text(log, encoding="utf-8")
    return passing_apis


def main() -> None:
    """Generate and run the test files, and print the APIs without a passing test and the totals."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", required=True)
    parser.add_argument("--npu-config")
    parser.add_argument("--version", default="v2.7.1")
    parser.add_argument("--keep", type=Path, default=Path("outputs/device_tests"), help="the output directory")
    parser.add_argument("apis", nargs="*", help="measure these instead of the documented APIs")
    options = parser.parse_args()
    workspace = Workspace(options.config)
    interpreter = workspace.select_single_version(options.version).interpreter
    apis = options.apis or list_supported_apis(workspace, options.version)
    options.keep.mkdir(parents=True, exist_ok=True)
    scripts = {}
    for api, script in generate_scripts(interpreter, list(map(GenerationJob, apis))).items():
        if script.obstacle:
            print(f"no test: {api}: {script.obstacle}")
        else:
            scripts[api] = script
            (options.keep / f"{encode_api_directory(api)}.py").write_text(script.code, encoding="utf-8")
    interpreters = {"rehearsal": interpreter}
    if options.npu_config:
        interpreters["npu"] = Workspace(options.npu_config).select_single_version(options.version).interpreter
    for device, device_interpreter in interpreters.items():
        pass_count = len(list_passing_apis(device_interpreter, device, scripts, options.keep))
        print(f"{device}: {pass_count} of {len(apis)} APIs ({pass_count / len(apis):.0%}) have a passing test")


if __name__ == "__main__":
    main()
