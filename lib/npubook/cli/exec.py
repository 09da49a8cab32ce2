"""`npubook exec`: runs a script in one version's interpreter, on a chosen device."""

from collections.abc import Sequence
from pathlib import Path

import click

from npubook.errors import NpubookError
from npubook.runtime.device_names import DEVICE_CHOICES, EMULATION_CHOICES

_DEVICE_HELP = "The device. auto is a working NPU, or else the CPU.  [default: rehearsal with --emulate, or else auto]"
_EMULATE_HELP = "The hardware family that the rehearsal device emulates.  [default: as in the workspace file]"


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--config", type=Path, metavar="FILE", help="The workspace file.  [default: npubook.yaml]")
@click.option("--version", "version_name", default="", metavar="NAME", help="The version, if there are several.")
@click.option("--device", type=click.Choice(DEVICE_CHOICES), help=_DEVICE_HELP)
@click.option("--emulate", type=click.Choice(EMULATION_CHOICES), help=_EMULATE_HELP)
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARG]...")
def execute_script(
    config: Path | None,
    version_name: str,
    device: str | None,
    emulate: str | None,
    script: str,
    arguments: Sequence[str],
) -> None:
    """Run a script in one version's interpreter, on a chosen device.

    It runs as `python SCRIPT ARG...` would, after the version's setup scripts. Options after SCRIPT are the script's.
    """
    from npubook.execution.runner import select_requested_device
    from npubook.execution.scripts import describe_device, replace_process
    from npubook.forecast.emulation import get_rehearsal_options
    from npubook.workspace.versions import Workspace

    device = device or ("rehearsal" if emulate else "auto")
    if device != "rehearsal" and emulate not in (None, "none"):
        raise NpubookError(f"--emulate {emulate} needs --device rehearsal, not {device}")
    version = Workspace(config, emulate or "").select_single_version(version_name)
    if version.interpreter is None:
        raise NpubookError(f"{version.name} has no interpreter; set `python:` for this version")
    options = get_rehearsal_options(version) if device == "rehearsal" else None
    selection = select_requested_device(version.interpreter, device, options)
    if selection.problem and device != "auto":
        click.echo(selection.log, err=True, nl=False)
        raise NpubookError(f"{version.name}: {device} does not work here: {selection.problem}")
    if device != "cpu":
        click.echo(describe_device(selection, bool(version.workspace_settings.cann)), err=True)
    replace_process(version.interpreter, selection, script, arguments)
