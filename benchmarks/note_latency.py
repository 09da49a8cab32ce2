"""Time the way from saving a note or a `%%verify` cell to the updated issue, against `import torch`.

Usage: python benchmarks/note_latency.py --config WORKSPACE API...

The issue of each API must describe its script, so its plan may not rely on an upstream test. The workspace must have
one version. Its notes directory is replaced with a temporary one.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import yaml
from jupyter_client.manager import run_kernel
from timing import NPUBOOK, measure_command, measure_torch_import

from npubook.storage.output_directory import OutputDirectory
from npubook.workspace.versions import Workspace

EDIT_COUNT = 3
_VERIFY_CELL = '''%%verify
def test_edit_{index}(self):
    """{marker}."""
    self.assertEqual(torch.ones({index} + 1, device=device_type).sum().item(), {index} + 1)
'''


def measure_edits(api: str, config: Path, outputs: OutputDirectory) -> dict[str, list[float]]:
    """Run `api`, and return the seconds of `EDIT_COUNT` edits through each interface. Each must reach the issue."""
    options, samples = ["--config", config, "--out", outputs.root, api], defaultdict(list)
    measure_command([*NPUBOOK, "run", *options], (0, 1))

    def add_sample(interface: str, marker: str, seconds: float) -> None:
        if marker not in outputs.get_issue_path(api).read_text(encoding="utf-8"):
            raise SystemExit(f"{interface} did not update the issue of {api}")
        samples[interface].append(seconds)

    for index in range(EDIT_COUNT):
        marker = f"Edit {index} by the command"
        usage = measure_command([*NPUBOOK, "note", *options, "--description", marker], (0, 1))
        add_sample("npubook note", marker, usage.wall_seconds)
    with run_kernel() as client:

        def measure_cell(code: str) -> float:
            start_time = time.perf_counter()
            client.execute_interactive(code, output_hook=lambda _: None)
            return time.perf_counter() - start_time

        arguments = f"{api!r}, config={str(config)!r}, out={str(outputs.root)!r}"
        measure_cell(f"from npubook import Investigation\nstudy = Investigation({arguments})\nstudy.run()")
        for index in range(EDIT_COUNT):
            marker = f"Edit {index} in a kernel"
            add_sample(
                "note() and export()", marker, measure_cell(f"study.note(description={marker!r}); study.export()")
            )
        for index in range(EDIT_COUNT):
            marker = f"Edit {index} by a cell"
            add_sample("%%verify", marker, measure_cell(_VERIFY_CELL.format(index=index, marker=marker)))
    return samples


def main() -> None:
    """Print the median time of each interface for each API, as a multiple of `import torch`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("apis", nargs="+")
    options = parser.parse_args()
    python = Workspace(options.config).select_single_version("").interpreter.python
    import_seconds = measure_torch_import(python).wall_seconds
    print(f"import torch: {import_seconds:.2f} s")
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        tempfile.NamedTemporaryFile("w", dir=options.config.parent, suffix=".yaml") as config_file,
    ):
        os.environ["NPUBOOK_CACHE"] = str(Path(temp_directory, "cache"))
        settings = yaml.safe_load(options.config.read_bytes()) | {"notes": str(Path(temp_directory, "notes"))}
        yaml.safe_dump(settings, config_file)
        config_file.flush()
        outputs = OutputDirectory(Path(temp_directory, "outputs"))
        for api in options.apis:
            for interface, samples in measure_edits(api, Path(config_file.name), outputs).items():
                seconds = statistics.median(samples)
                print(f"{api}, {interface}: {seconds:.2f} s, {seconds / import_seconds:.1f} times", flush=True)


if __name__ == "__main__":
    main()
