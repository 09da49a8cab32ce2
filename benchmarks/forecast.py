"""Time reading op-plugin and CANN cold and a warm `npubook forecast`, and score the emulating rehearsal device.

python benchmarks/forecast.py WORKSPACE VERSION [SCORER OUTCOMES]

SCORER is a script that runs on the device `npu`, compares its failures with the real Atlas A3 results in the file
OUTCOMES, and prints the score.
"""

import subprocess
import sys
import tempfile

from timing import NPUBOOK, ResourceUsage, compute_median, measure_command, measure_torch_import

from npubook.workspace.versions import Workspace

APIS = ("torch.add", "torch.nn.functional.conv2d", "torch.Tensor.coalesce")
WARM_RUN_COUNT = 5


def print_usage(label: str, usage: ResourceUsage, torch_usage: ResourceUsage) -> None:
    """Print `usage` under `label`, with the ratio of its CPU time to that of `torch_usage`."""
    print(f"{label}: {usage} ({usage.cpu_seconds / torch_usage.cpu_seconds:.1f} times the CPU time of import torch)")


def main(config: str, version_name: str, scorer: str | None = None, outcomes: str | None = None) -> None:
    """Print the timings for `version_name` of the workspace file `config`, and the score if there is a `scorer`."""
    version = Workspace(config).select_single_version(version_name)
    options = ["--config", config, "--version", version.name]
    torch_usage = measure_torch_import(version.interpreter.python)
    print(f"import torch: {torch_usage}")
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [*NPUBOOK, "forecast", *APIS, *options]
        samples = [measure_command(command, NPUBOOK_CACHE=cache_directory) for _ in range(1 + WARM_RUN_COUNT)]
    print_usage("cold forecast", samples[0], torch_usage)
    print_usage("warm forecast", compute_median(samples[1:]), torch_usage)
    if scorer and outcomes:
        sys.stdout.flush()
        subprocess.run([*NPUBOOK, "exec", *options, "--emulate", "A3", scorer, outcomes], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
